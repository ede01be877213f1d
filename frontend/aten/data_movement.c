/* Operators that move elements into new memory, by a pattern that depends on sizes alone. */
#include "frontend/aten/builders.h"
#include "frontend/aten/layout.h"

enum { NAME_CAPACITY = 48 };

static void clone_tensor(bl_lowering *call) {
    bl_access layout = bl_layout_formatted(call, tensor_at(call, "self"));
    bl_output(call, value_at(call, "self"), tensor_at(call, "self")->dtype, &layout);
}

static void to_copy(bl_lowering *call) {
    bl_access layout = bl_layout_formatted(call, tensor_at(call, "self"));
    bl_output(call, value_at(call, "self"), bl_dtype_of_options(call, tensor_at(call, "self")->dtype),
              &layout);
}

/* vmap converts the number in `x / 2` like a tensor. */
static void number_to_copy(bl_lowering *call) {
    bl_dtype dtype = bl_dtype_of_options(call, BL_FLOAT64);
    if (expect(call, is_given(call, "dtype")))
        bl_output(call, operand_at(call, "self", dtype), dtype, NULL);
}

static void copy(bl_lowering *call) {
    const bl_traced_tensor *self = tensor_at(call, "self");
    bl_access layout = bl_layout_preserved(call, self);
    bl_output(call, broadcast(call, operand_at(call, "src", self->dtype), &self->shape), self->dtype,
              &layout);
}

/* The view operator that the rule builds on: "slice" for slice_copy, slice_scatter and slice_backward. */
static const char *view_name(const bl_lowering *call, char *name) {
    const char *own = call->rule->name;
    (void)snprintf(name, NAME_CAPACITY, "%.*s", (int)(strrchr(own, '_') - own), own);
    return name;
}

static void copy_of_view(bl_lowering *call) {
    char name[NAME_CAPACITY];
    bl_aten_value view = bl_delegate(call, view_name(call, name), call->arguments, call->argument_count);
    if (view.kind == BL_ATEN_TENSOR)
        bl_output(call, read_tensor(call, view.tensor), view.tensor->dtype, NULL);
    call->returns_list = view.kind == BL_ATEN_LIST;
    for (int index = 0; call->returns_list && index < view.list.count; index++)
        bl_output(call, read_tensor(call, view.list.items[index].tensor), tensor_at(call, "self")->dtype,
                  NULL);
}

/* Writes `part` to a view of `whole`, and outputs `whole`. The arguments after the first two are those of the
 * view. */
static void output_with_part(bl_lowering *call, bl_traced_tensor *whole, bl_node *part) {
    enum { MAX_VIEW_ARGUMENTS = 5 };
    bl_aten_value arguments[MAX_VIEW_ARGUMENTS] = {tensor_value(whole)};
    for (int position = 2; position < call->argument_count; position++)
        arguments[position - 1] = call->arguments[position];
    char name[NAME_CAPACITY];
    bl_aten_value view = bl_delegate(call, view_name(call, name), arguments, call->argument_count - 1);
    if (view.kind != BL_ATEN_TENSOR || part == NULL ||
        !expect(call, bl_same_shape(call, &view.tensor->shape, &part->shape)))
        return;
    bl_traced_write(call->trace, view.tensor, cast(call, part, whole->dtype));
    whole->storage->write_count = 0;
    bl_output_tensor(call, whole);
}

static void scatter_into_view(bl_lowering *call) {
    const bl_traced_tensor *self = tensor_at(call, "self");
    bl_access layout = bl_layout_preserved(call, self);
    output_with_part(call, bl_traced_new(call->trace, value_at(call, "self"), layout.strides),
                     value_at(call, "src"));
}

static void view_backward(bl_lowering *call) {
    bl_shape shape = bl_shape_at(call, "input_sizes");
    bl_node *zeros = filled(call, tensor_at(call, "grad_output")->dtype, &shape, 0);
    output_with_part(call, bl_traced_new(call->trace, zeros, NULL), value_at(call, "grad_output"));
}

static void narrow_copy(bl_lowering *call) {
    const bl_traced_tensor *self = tensor_at(call, "self");
    int axis = axis_at(call, "dim", self->shape.rank);
    const bl_size *size = self->shape.sizes[axis];
    const bl_size *start = size_at(call, "start");
    const bl_size *length = size_at(call, "length");
    if (is_negative(call, start))
        start = plus(call, start, size);
    if (expect(call, !is_negative(call, start) && !is_negative(call, length) &&
                         !size_less(call, size, plus(call, start, length))))
        bl_output(call, narrow(call, value_at(call, "self"), axis, start, length), self->dtype, NULL);
}

static bl_dtype promote_list(const bl_lowering *call) {
    bl_dtype dtype = BL_BOOL;
    for (int index = 0; index < length_at(call, "tensors"); index++)
        dtype = bl_promote(dtype, item_at(call, "tensors", index)->tensor->dtype);
    return dtype;
}

static void output_concatenated(bl_lowering *call, bl_node **parts, int count, int axis, bool channels_last) {
    bl_shape first = shape_of(parts[0]);
    first = bl_without_axes(&first, 1U << axis);
    for (int index = 1; index < count; index++) {
        bl_shape other = shape_of(parts[index]);
        other = bl_without_axes(&other, 1U << axis);
        expect(call, bl_same_shape(call, &first, &other));
    }
    if (bl_has_failed(call))
        return;
    bl_node *joined = bl_graph_concatenate(call->graph, parts, count, axis);
    bl_shape shape = shape_of(joined);
    bl_access layout = bl_layout_image(call, &shape, channels_last);
    bl_output(call, joined, dtype_of(joined), &layout);
}

static void concatenate(bl_lowering *call) {
    bl_node **parts = (bl_node **)bl_scratch(call, (size_t)length_at(call, "tensors"), sizeof(bl_node *));
    if (parts == NULL)
        return;
    bl_dtype dtype = promote_list(call);
    bool channels_last = true;
    int count = 0;
    for (int index = 0; index < length_at(call, "tensors"); index++) {
        const bl_aten_value *item = item_at(call, "tensors", index);
        channels_last = channels_last && bl_suggests_channels_last(call, item->tensor);
        /* For compatibility, eager skips a 1-D empty tensor whatever the other shapes are. */
        if (item->tensor->shape.rank != 1 || !is_empty(call, &item->tensor->shape))
            parts[count++] = bl_operand(call, item, dtype);
    }
    if (count == 0)
        bl_output(call, filled(call, dtype, &(bl_shape){1, {constant_size(call, 0)}}, 0), dtype, NULL);
    else
        output_concatenated(call, parts, count, axis_at(call, "dim", shape_of(parts[0]).rank), channels_last);
}

/* Eager concatenates along the axis and splits it. Only a new last axis is added to each tensor first. */
static void stack(bl_lowering *call) {
    int count = length_at(call, "tensors");
    bl_node **parts = (bl_node **)bl_scratch(call, (size_t)count, sizeof(bl_node *));
    if (parts == NULL || !expect(call, count > 0))
        return;
    bl_dtype dtype = promote_list(call);
    bl_shape joined = item_at(call, "tensors", 0)->tensor->shape;
    int axis = axis_at(call, "dim", joined.rank + 1);
    bool is_last = axis == joined.rank, channels_last = true;
    for (int index = 0; index < count; index++) {
        bl_aten_value arguments[] = {*item_at(call, "tensors", index), *bl_argument_at(call, "dim")};
        bl_aten_value part = bl_delegate(call, "unsqueeze", arguments, 2);
        if (part.kind != BL_ATEN_TENSOR ||
            !expect(call, bl_same_shape(call, &joined, &arguments[0].tensor->shape)))
            return;
        channels_last =
            channels_last && bl_suggests_channels_last(call, is_last ? part.tensor : arguments[0].tensor);
        parts[index] = bl_operand(call, &part, dtype);
    }
    if (is_last || !channels_last) {
        output_concatenated(call, parts, count, axis, channels_last);
        return;
    }
    const bl_size *length = joined.sizes[axis];
    joined.sizes[axis] = times(call, length, constant_size(call, count));
    bl_access layout = bl_layout_image(call, &joined, true);
    bl_insert_axis(call, &joined, &layout, axis, constant_size(call, count),
                   times(call, length, layout.strides[axis]));
    bl_output(call, bl_graph_concatenate(call->graph, parts, count, axis), dtype, &layout);
}

/* Amounts come in pairs, for the last axis first. The other axes get NULL. */
static bool read_padding(bl_lowering *call, const char *name, int rank, const bl_size **before,
                         const bl_size **after) {
    int count = length_at(call, name) / 2;
    for (int pair = 0; pair < count && count <= rank; pair++) {
        before[rank - 1 - pair] = item_at(call, name, 2 * pair)->integer;
        after[rank - 1 - pair] = item_at(call, name, 2 * pair + 1)->integer;
    }
    return expect(call, count <= rank);
}

static void output_like_image(bl_lowering *call, bl_node *value, const bl_traced_tensor *image) {
    bl_shape shape = shape_of(value);
    bl_access layout = bl_layout_image(call, &shape, bl_suggests_channels_last(call, image));
    bl_output(call, value, image->dtype, &layout);
}

static void constant_pad(bl_lowering *call) {
    const bl_traced_tensor *self = tensor_at(call, "self");
    const bl_size *before[BL_MAX_RANK] = {0};
    const bl_size *after[BL_MAX_RANK] = {0};
    if (!read_padding(call, "pad", self->shape.rank, before, after))
        return;
    /* One guard on each axis, which holds even if "same" padding moves from one side to the other. */
    bool grows = false;
    for (int axis = 0; axis < self->shape.rank && !grows; axis++) {
        if (before[axis] == NULL)
            continue;
        bool is_cut = is_negative(call, before[axis]) || is_negative(call, after[axis]);
        grows = size_less(call, constant_size(call, 0),
                          is_cut ? bl_size_maximum(call->shapes, before[axis], after[axis])
                                 : plus(call, before[axis], after[axis]));
    }
    bl_node *fill = bl_checked_operand(call, bl_argument_at(call, "value"), self->dtype);
    bl_node *padded = bl_pad(call, value_at(call, "self"), before, after, fill);
    if (grows) {
        output_like_image(call, padded, self);
    } else if (padded != NULL) {
        bl_traced_tensor cut = {.shape = padded->shape, .layout = self->layout};
        bl_access layout = bl_layout_preserved(call, &cut);
        bl_output(call, padded, self->dtype, &layout);
    }
}

enum { REPLICATE, REFLECT };

static bool can_pad_edges(bl_lowering *call, const bl_shape *shape, int axis, const bl_size *before,
                          const bl_size *after) {
    const bl_size *size = shape->sizes[axis];
    bl_shape one = bl_without_axes(shape, axis > 1 ? 1 : 0);
    return expect(call,
                  !is_empty(call, &one) &&
                      size_less(call, constant_size(call, 0), plus(call, size, plus(call, before, after))) &&
                      (call->rule->variant != REFLECT ||
                       (size_less(call, before, size) && size_less(call, after, size))));
}

/* For each position on the padded axis, the one that it copies. */
static bl_node *edge_sources(bl_lowering *call, const bl_shape *shape, int axis, const bl_size *before,
                             const bl_size *after) {
    if (!can_pad_edges(call, shape, axis, before, after))
        return NULL;
    const bl_size *size = shape->sizes[axis];
    const bl_size *padded = plus(call, size, plus(call, before, after));
    bl_node *last = size_node(call, minus(call, size, constant_size(call, 1)), BL_INT64);
    bl_node *index =
        subtract(call, bl_iota_along(call, padded, axis, shape->rank), size_node(call, before, BL_INT64));
    if (call->rule->variant == REFLECT)
        return subtract(call, last, absolute(call, subtract(call, last, absolute(call, index))));
    return bl_clamp(call, index, constant(call, index, 0), last);
}

/* The padding at one end of the axis. */
static bl_node *margin(bl_lowering *call, bl_node *x, int axis, const bl_size *width, bool is_after) {
    bl_shape shape = shape_of(x);
    const bl_size *one = constant_size(call, 1), *last = minus(call, shape.sizes[axis], one);
    if (call->rule->variant == REFLECT)
        return bl_flip(call, narrow(call, x, axis, is_after ? minus(call, last, width) : one, width),
                       1U << axis);
    shape.sizes[axis] = width;
    return broadcast(call, narrow(call, x, axis, is_after ? last : constant_size(call, 0), one), &shape);
}

/* Concatenating slices is far faster than a gather, so only negative padding gathers. */
static bl_node *pad_edges(bl_lowering *call, bl_node *x, int axis, const bl_size *before,
                          const bl_size *after) {
    const bl_shape *shape = &tensor_at(call, "self")->shape;
    if (is_negative(call, before) || is_negative(call, after))
        return bl_take_along(call, x, axis, edge_sources(call, shape, axis, before, after));
    if (x == NULL || !can_pad_edges(call, shape, axis, before, after))
        return NULL;
    bl_node *parts[3];
    int count = 0;
    if (!size_is(call, before, 0))
        parts[count++] = margin(call, x, axis, before, false);
    parts[count++] = x;
    if (!size_is(call, after, 0))
        parts[count++] = margin(call, x, axis, after, true);
    return bl_graph_concatenate(call->graph, parts, count, axis);
}

static void edge_pad(bl_lowering *call) {
    const bl_traced_tensor *self = tensor_at(call, "self");
    const bl_size *before[BL_MAX_RANK] = {0};
    const bl_size *after[BL_MAX_RANK] = {0};
    read_padding(call, "padding", self->shape.rank, before, after);
    bl_node *x = value_at(call, "self");
    for (int axis = 0; axis < self->shape.rank; axis++)
        if (before[axis] != NULL)
            x = pad_edges(call, x, axis, before[axis], after[axis]);
    if (self->shape.rank == length_at(call, "padding") / 2 + 2)
        output_like_image(call, x, self);
    else
        bl_output(call, x, self->dtype, NULL);
}

static void edge_pad_backward(bl_lowering *call) {
    const bl_traced_tensor *self = tensor_at(call, "self");
    const bl_size *before[BL_MAX_RANK] = {0};
    const bl_size *after[BL_MAX_RANK] = {0};
    read_padding(call, "padding", self->shape.rank, before, after);
    bl_node *x = widened_at(call, "grad_output");
    for (int axis = 0; axis < self->shape.rank; axis++)
        if (before[axis] != NULL)
            x = bl_scatter_add_along(call, x, axis,
                                     edge_sources(call, &self->shape, axis, before[axis], after[axis]),
                                     self->shape.sizes[axis]);
    output_like_image(call, x, self);
}

static void flip(bl_lowering *call) {
    const bl_traced_tensor *self = tensor_at(call, "self");
    bl_access layout = bl_layout_preserved(call, self);
    bl_output(call, bl_flip(call, value_at(call, "self"), bl_axes_at(call, "dims", self->shape.rank)),
              self->dtype, &layout);
}

static bl_node *rotate(bl_lowering *call, bl_node *x, int axis, const bl_size *amount) {
    const bl_size *size = shape_of(x).sizes[axis];
    const bl_size *start = bl_size_modulo(call->shapes, minus(call, size, amount), size);
    bl_node *parts[] = {narrow(call, x, axis, start, minus(call, size, start)),
                        narrow(call, x, axis, constant_size(call, 0), start)};
    return bl_graph_concatenate(call->graph, parts, 2, axis);
}

static void roll(bl_lowering *call) {
    const bl_traced_tensor *self = tensor_at(call, "self");
    bl_node *x = value_at(call, "self");
    int count = length_at(call, "dims");
    if (!expect(call, length_at(call, "shifts") == (count > 0 ? count : 1)))
        return;
    if (is_empty(call, &self->shape)) {
        bl_access layout = bl_layout_preserved(call, self);
        bl_output(call, x, self->dtype, &layout);
    } else if (count == 0) {
        x = rotate(call, bl_along_axis(call, x, 0, 1), 0, item_at(call, "shifts", 0)->integer);
        bl_output(call, reshape(call, x, &self->shape), self->dtype, NULL);
    } else {
        for (int index = 0; index < count; index++)
            x = rotate(call, x, bl_wrap_axis(call, item_at(call, "dims", index)->integer, self->shape.rank),
                       item_at(call, "shifts", index)->integer);
        output_like_image(call, x, self);
    }
}

static void repeat(bl_lowering *call) {
    const bl_traced_tensor *self = tensor_at(call, "self");
    bl_shape repeats = bl_shape_at(call, "repeats");
    bl_shape result = {.rank = repeats.rank};
    bl_shape tiled = {0};
    bl_access access = {.offset = self->layout.offset};
    for (int axis = 0; axis < repeats.rank; axis++) {
        int own = axis - (repeats.rank - self->shape.rank);
        result.sizes[axis] = repeats.sizes[axis];
        if (!bl_size_is(repeats.sizes[axis], 1))
            bl_insert_axis(call, &tiled, &access, tiled.rank, repeats.sizes[axis], constant_size(call, 0));
        if (own < 0 || bl_size_is(self->shape.sizes[own], 1))
            continue;
        result.sizes[axis] = times(call, repeats.sizes[axis], self->shape.sizes[own]);
        bl_insert_axis(call, &tiled, &access, tiled.rank, self->shape.sizes[own], self->layout.strides[own]);
    }
    bl_node *tiles = bl_graph_view(call->graph, self->storage->contents, &tiled, &access);
    bl_output(call, reshape(call, tiles, &result), self->dtype, NULL);
}

enum { LOWER, UPPER };

static void triangle(bl_lowering *call) {
    const bl_shape *shape = &tensor_at(call, "self")->shape;
    if (!expect(call, shape->rank >= 2))
        return;
    bl_node *rows = bl_iota_along(call, shape->sizes[shape->rank - 2], 0, 2);
    bl_node *distance = subtract(call, bl_iota_along(call, shape->sizes[shape->rank - 1], 1, 2), rows);
    bl_node *diagonal = operand_at(call, "diagonal", BL_INT64);
    bl_node *inside = call->rule->variant == LOWER ? less_equal(call, distance, diagonal)
                                                   : less_equal(call, diagonal, distance);
    bl_output(call, zero_unless(call, inside, value_at(call, "self")), tensor_at(call, "self")->dtype, NULL);
}

static void diagonal_embed(bl_lowering *call) {
    const bl_traced_tensor *self = tensor_at(call, "self");
    int rank = self->shape.rank + 1;
    int first = axis_at(call, "dim1", rank);
    int second = axis_at(call, "dim2", rank);
    if (!expect(call, rank >= 2 && first != second))
        return;
    int64_t offset = integer_at(call, "offset");
    const bl_size *side =
        plus(call, self->shape.sizes[rank - 2], constant_size(call, offset < 0 ? -offset : offset));
    bl_shape shape = self->shape;
    shape.rank--;
    bl_insert_axis(call, &shape, NULL, first < second ? first : second, side, NULL);
    bl_insert_axis(call, &shape, NULL, first < second ? second : first, side, NULL);
    bl_traced_tensor *whole = bl_traced_new(call->trace, filled(call, self->dtype, &shape, 0), NULL);
    bl_aten_value arguments[] = {tensor_value(whole), *bl_argument_at(call, "self"),
                                 *bl_argument_at(call, "offset"), *bl_argument_at(call, "dim1"),
                                 *bl_argument_at(call, "dim2")};
    bl_output_value(call, bl_delegate(call, "diagonal_scatter", arguments, BL_COUNT_OF(arguments)));
}

/* Splits the last three axes into `parts`, reorders those, and merges them into `merged`. */
static void output_shuffled(bl_lowering *call, const bl_shape *parts, const int *order,
                            const bl_size *const *merged) {
    const bl_traced_tensor *self = tensor_at(call, "self");
    int batch = self->shape.rank - 3;
    bl_shape split = {1, {bl_count_over(call, &self->shape, axes_below(batch))}};
    bl_shape result = self->shape;
    for (int axis = 0; axis < parts->rank; axis++)
        split.sizes[split.rank++] = parts->sizes[axis];
    for (int axis = 0; axis < 3; axis++)
        result.sizes[batch + axis] = merged[axis];
    bl_node *moved = bl_graph_permute(call->graph, reshape(call, value_at(call, "self"), &split), order);
    output_like_image(call, reshape(call, moved, &result), self);
}

static void pixel_shuffle(bl_lowering *call) {
    const bl_shape *shape = &tensor_at(call, "self")->shape;
    const bl_size *const *sizes = shape->sizes + shape->rank - 3;
    const bl_size *factor = constant_size(call, integer_at(call, "upscale_factor"));
    const bl_size *channels = floor_quotient(call, sizes[0], times(call, factor, factor));
    expect(call, same_size(call, times(call, channels, times(call, factor, factor)), sizes[0]));
    output_shuffled(
        call, &(bl_shape){5, {channels, factor, factor, sizes[1], sizes[2]}}, (int[]){0, 1, 4, 2, 5, 3},
        (const bl_size *[]){channels, times(call, sizes[1], factor), times(call, sizes[2], factor)});
}

static void pixel_unshuffle(bl_lowering *call) {
    const bl_shape *shape = &tensor_at(call, "self")->shape;
    const bl_size *const *sizes = shape->sizes + shape->rank - 3;
    const bl_size *factor = constant_size(call, integer_at(call, "downscale_factor"));
    const bl_size *height = floor_quotient(call, sizes[1], factor);
    const bl_size *width = floor_quotient(call, sizes[2], factor);
    expect(call, same_size(call, times(call, height, factor), sizes[1]) &&
                     same_size(call, times(call, width, factor), sizes[2]));
    output_shuffled(call, &(bl_shape){5, {sizes[0], height, factor, width, factor}},
                    (int[]){0, 1, 3, 5, 2, 4},
                    (const bl_size *[]){times(call, sizes[0], times(call, factor, factor)), height, width});
}

static void channel_shuffle(bl_lowering *call) {
    const bl_traced_tensor *self = tensor_at(call, "self");
    const bl_shape *shape = &self->shape;
    const bl_size *groups = constant_size(call, integer_at(call, "groups"));
    const bl_size *group_size = floor_quotient(call, shape->sizes[1], groups);
    bl_shape split = {4, {shape->sizes[0], groups, group_size, bl_count_over(call, shape, ~3U)}};
    if (expect(call,
               !is_empty(call, shape) && same_size(call, times(call, groups, group_size), shape->sizes[1])))
        output_like_image(
            call,
            reshape(call, bl_swap_axes(call, reshape(call, value_at(call, "self"), &split), 1, 2), shape),
            self);
}

static void rotate_quarters(bl_lowering *call) {
    const bl_traced_tensor *self = tensor_at(call, "self");
    if (!expect(call, length_at(call, "dims") == 2))
        return;
    int first = bl_wrap_axis(call, item_at(call, "dims", 0)->integer, self->shape.rank);
    int second = bl_wrap_axis(call, item_at(call, "dims", 1)->integer, self->shape.rank);
    int64_t quarters = integer_at(call, "k") & 3;
    unsigned reversed =
        (quarters >= 2 ? 1U << first : 0) | (quarters == 1 || quarters == 2 ? 1U << second : 0);
    bl_node *x = bl_flip(call, value_at(call, "self"), reversed);
    bl_access layout =
        quarters == 0 ? bl_layout_contiguous(call, &self->shape) : bl_layout_preserved(call, self);
    if (quarters % 2 == 1) {
        x = bl_swap_axes(call, x, first, second);
        const bl_size *stride = layout.strides[first];
        layout.strides[first] = layout.strides[second];
        layout.strides[second] = stride;
    }
    bl_output(call, x, self->dtype, &layout);
}

static bl_shape as_matrix(bl_lowering *call, int index) {
    bl_shape shape = item_at(call, "tensors", index)->tensor->shape;
    while (shape.rank < 2)
        bl_insert_axis(call, &shape, NULL, 0, constant_size(call, 1), NULL);
    return shape;
}

static void block_diagonal(bl_lowering *call) {
    bl_shape whole = {2, {constant_size(call, 0), constant_size(call, 0)}};
    for (int index = 0; index < length_at(call, "tensors"); index++)
        for (int axis = 0; axis < 2; axis++)
            whole.sizes[axis] = plus(call, whole.sizes[axis], as_matrix(call, index).sizes[axis]);
    bl_dtype dtype = promote_list(call);
    bl_node *result = filled(call, dtype, &whole, 0);
    bl_access corner = bl_access_dense(call->shapes, &whole);
    for (int index = 0; index < length_at(call, "tensors"); index++) {
        bl_shape shape = as_matrix(call, index);
        bl_node *block = reshape(call, bl_operand(call, item_at(call, "tensors", index), dtype), &shape);
        result = bl_graph_update(call->graph, result, block, &corner);
        corner.offset = plus(call, corner.offset,
                             plus(call, times(call, shape.sizes[0], whole.sizes[1]), shape.sizes[1]));
    }
    bl_output(call, result, dtype, NULL);
}

static void unfold_backward(bl_lowering *call) {
    bl_shape shape = bl_shape_at(call, "input_sizes");
    bl_node *gradient = widened_at(call, "grad_in");
    if (gradient == NULL || !expect(call, shape.rank > 0 && gradient->shape.rank == shape.rank + 1))
        return;
    int axis = axis_at(call, "dim", shape.rank);
    bl_access windows = bl_access_dense(call->shapes, &shape);
    windows.strides[shape.rank] = windows.strides[axis];
    windows.strides[axis] = times(call, windows.strides[axis], size_at(call, "step"));
    bl_node *result = bl_graph_scatter(call->graph, filled(call, gradient->dtype, &shape, 0), gradient,
                                       filled(call, BL_INT64, &gradient->shape, 0), &windows, BL_OP_ADD);
    bl_output(call, result, tensor_at(call, "grad_in")->dtype, NULL);
}

static void copy_bits(bl_lowering *call) {
    bl_dtype from = tensor_at(call, "self")->dtype, to = dtype_at(call, "dtype", from);
    if (bl_dtype_table[from].bytes != bl_dtype_table[to].bytes || from == BL_BOOL || to == BL_BOOL)
        bl_decline(call, "it changes the size of an element, or involves bools");
    else
        bl_output(call, bl_graph_bitcast(call->graph, value_at(call, "self"), to), to, NULL);
}

const bl_aten_rule bl_data_movement_rules[] = {
    {.name = "view_copy", .schema = "Tensor self, ScalarType dtype", .lower = copy_bits},
    BL_RULE("clone", "Tensor self, MemoryFormat? memory_format", clone_tensor),
    BL_RULE("lift_fresh_copy", "Tensor self", clone_tensor),
    BL_RULE("_to_copy", "Tensor self, " BL_TENSOR_OPTIONS ", bool non_blocking, MemoryFormat? memory_format",
            to_copy),
    BL_RULE("_to_copy", "Scalar self, " BL_TENSOR_OPTIONS ", bool non_blocking, MemoryFormat? memory_format",
            number_to_copy),
    BL_RULE("copy", "Tensor self, Tensor|Scalar src, bool non_blocking", copy, .flags = BL_RULE_ELEMENTWISE),
    BL_RULE("cat", "Tensor[] tensors, int dim", concatenate),
    BL_RULE("stack", "Tensor[] tensors, int dim", stack),
    BL_RULE("constant_pad_nd", "Tensor self, int[] pad, Scalar value", constant_pad),
    BL_RULE("reflection_pad1d", "Tensor self, int[] padding", edge_pad, .variant = REFLECT),
    BL_RULE("reflection_pad2d", "Tensor self, int[] padding", edge_pad, .variant = REFLECT),
    BL_RULE("reflection_pad3d", "Tensor self, int[] padding", edge_pad, .variant = REFLECT),
    BL_RULE("replication_pad1d", "Tensor self, int[] padding", edge_pad, .variant = REPLICATE),
    BL_RULE("replication_pad2d", "Tensor self, int[] padding", edge_pad, .variant = REPLICATE),
    BL_RULE("replication_pad3d", "Tensor self, int[] padding", edge_pad, .variant = REPLICATE),
    BL_RULE("reflection_pad1d_backward", "Tensor grad_output, Tensor self, int[] padding", edge_pad_backward,
            .variant = REFLECT),
    BL_RULE("reflection_pad2d_backward", "Tensor grad_output, Tensor self, int[] padding", edge_pad_backward,
            .variant = REFLECT),
    BL_RULE("reflection_pad3d_backward", "Tensor grad_output, Tensor self, int[] padding", edge_pad_backward,
            .variant = REFLECT),
    BL_RULE("replication_pad1d_backward", "Tensor grad_output, Tensor self, int[] padding", edge_pad_backward,
            .variant = REPLICATE),
    BL_RULE("replication_pad2d_backward", "Tensor grad_output, Tensor self, int[] padding", edge_pad_backward,
            .variant = REPLICATE),
    BL_RULE("replication_pad3d_backward", "Tensor grad_output, Tensor self, int[] padding", edge_pad_backward,
            .variant = REPLICATE),
    BL_RULE("flip", "Tensor self, int[] dims", flip),
    BL_RULE("roll", "Tensor self, int[] shifts, int[] dims", roll),
    BL_RULE("repeat", "Tensor self, int[] repeats", repeat),
    BL_RULE("tril", "Tensor self, int diagonal", triangle, .variant = LOWER),
    BL_RULE("triu", "Tensor self, int diagonal", triangle, .variant = UPPER),
    BL_RULE("diag_embed", "Tensor self, int offset, int dim1, int dim2", diagonal_embed),
    BL_RULE("pixel_shuffle", "Tensor self, int upscale_factor", pixel_shuffle),
    BL_RULE("pixel_unshuffle", "Tensor self, int downscale_factor", pixel_unshuffle),
    BL_RULE("channel_shuffle", "Tensor self, int groups", channel_shuffle),
    BL_RULE("narrow_copy", "Tensor self, int dim, int start, int length", narrow_copy,
            .flags = BL_RULE_DENSE_OUT),
    BL_RULE("alias_copy", "Tensor self", copy_of_view),
    BL_RULE("view_copy", "Tensor self, int[] size", copy_of_view),
    BL_RULE("t_copy", "Tensor self", copy_of_view),
    BL_RULE("transpose_copy", "Tensor self, int dim0, int dim1", copy_of_view),
    BL_RULE("permute_copy", "Tensor self, int[] dims", copy_of_view),
    BL_RULE("expand_copy", "Tensor self, int[] size, bool implicit", copy_of_view),
    BL_RULE("slice_copy", "Tensor self, int dim, int? start, int? end, int step", copy_of_view),
    BL_RULE("select_copy", "Tensor self, int dim, int index", copy_of_view),
    BL_RULE("unsqueeze_copy", "Tensor self, int dim", copy_of_view),
    BL_RULE("squeeze_copy", "Tensor self", copy_of_view),
    BL_RULE("squeeze_copy", "Tensor self, Any dim", copy_of_view),
    BL_RULE("as_strided_copy", "Tensor self, int[] size, int[] stride, int? storage_offset", copy_of_view),
    BL_RULE("diagonal_copy", "Tensor self, int offset, int dim1, int dim2", copy_of_view),
    BL_RULE("unfold_copy", "Tensor self, int dimension, int size, int step", copy_of_view),
    BL_RULE("unbind_copy", "Tensor self, int dim", copy_of_view),
    BL_RULE("split_copy", "Tensor self, int split_size, int dim", copy_of_view),
    BL_RULE("split_with_sizes_copy", "Tensor self, int[] split_sizes, int dim", copy_of_view),
    BL_RULE("slice_scatter", "Tensor self, Tensor src, int dim, int? start, int? end, int step",
            scatter_into_view),
    BL_RULE("select_scatter", "Tensor self, Tensor src, int dim, int index", scatter_into_view),
    BL_RULE("diagonal_scatter", "Tensor self, Tensor src, int offset, int dim1, int dim2", scatter_into_view),
    BL_RULE("slice_backward", "Tensor grad_output, int[] input_sizes, int dim, int start, int end, int step",
            view_backward),
    BL_RULE("select_backward", "Tensor grad_output, int[] input_sizes, int dim, int index", view_backward),
    BL_RULE("diagonal_backward", "Tensor grad_output, int[] input_sizes, int offset, int dim1, int dim2",
            view_backward),
    BL_RULE("rot90", "Tensor self, int k, int[] dims", rotate_quarters),
    BL_RULE("block_diag", "Tensor[] tensors", block_diagonal),
    BL_RULE("unfold_backward", "Tensor grad_in, int[] input_sizes, int dim, int size, int step",
            unfold_backward),
    {0},
};
