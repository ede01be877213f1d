/* Operators that move elements into new memory, by a pattern that depends on sizes alone. */
#include "frontend/aten/builders.h"
#include "frontend/aten/layout.h"

enum { NAME_CAPACITY = 48 };

static void duplicate(bl_lowering *call) {
    bl_access layout = bl_layout_formatted(call, tensor_at(call, 0), 1);
    bl_give(call, value_at(call, 0), tensor_at(call, 0)->dtype, &layout);
}

static void to_copy(bl_lowering *call) {
    bl_access layout = bl_layout_formatted(call, tensor_at(call, 0), 6);
    bl_give(call, value_at(call, 0), bl_options_at(call, 1, tensor_at(call, 0)->dtype), &layout);
}

static void copy(bl_lowering *call) {
    const bl_traced_tensor *self = tensor_at(call, 0);
    bl_access layout = bl_layout_preserved(call, self);
    bl_give(call, broadcast(call, operand_at(call, 1, self->dtype), &self->shape), self->dtype, &layout);
}

/* The name of the view that the rule is about: its own, up to the last underscore. */
static const char *view_name(const bl_lowering *call, char *name) {
    const char *own = call->rule->name;
    (void)snprintf(name, NAME_CAPACITY, "%.*s", (int)(strrchr(own, '_') - own), own);
    return name;
}

static void copy_of_view(bl_lowering *call) {
    char name[NAME_CAPACITY];
    bl_aten_value view = bl_delegate(call, view_name(call, name), call->arguments, call->argument_count);
    if (view.kind == BL_ATEN_TENSOR)
        bl_give(call, read_tensor(call, view.tensor), view.tensor->dtype, NULL);
    call->returns_list = view.kind == BL_ATEN_LIST;
    for (int index = 0; call->returns_list && index < view.list.count; index++)
        bl_give(call, read_tensor(call, view.list.items[index].tensor), tensor_at(call, 0)->dtype, NULL);
}

/* Gives `whole`, after writing `part` to the view that the arguments from the third on describe. */
static void give_with_part(bl_lowering *call, bl_traced_tensor *whole, bl_node *part) {
    enum { MAX_VIEW_ARGUMENTS = 5 };
    bl_aten_value arguments[MAX_VIEW_ARGUMENTS] = {tensor_value(whole)};
    for (int place = 2; place < call->argument_count; place++)
        arguments[place - 1] = call->arguments[place];
    char name[NAME_CAPACITY];
    bl_aten_value view = bl_delegate(call, view_name(call, name), arguments, call->argument_count - 1);
    if (view.kind != BL_ATEN_TENSOR || part == NULL ||
        !expect(call, bl_same_shape(call, &view.tensor->shape, &part->shape)))
        return;
    bl_traced_write(call->trace, view.tensor, cast(call, part, whole->dtype));
    whole->storage->write_count = 0;
    bl_give_tensor(call, whole);
}

static void scatter_into_view(bl_lowering *call) {
    const bl_traced_tensor *self = tensor_at(call, 0);
    bl_access layout = bl_layout_preserved(call, self);
    give_with_part(call, bl_traced_new(call->trace, value_at(call, 0), layout.strides), value_at(call, 1));
}

static void view_backward(bl_lowering *call) {
    bl_shape shape = bl_shape_at(call, 1);
    bl_node *zeros = filled(call, tensor_at(call, 0)->dtype, &shape, 0);
    give_with_part(call, bl_traced_new(call->trace, zeros, NULL), value_at(call, 0));
}

static void narrow_copy(bl_lowering *call) {
    const bl_traced_tensor *self = tensor_at(call, 0);
    int axis = axis_at(call, 1, self->shape.rank);
    const bl_size *size = self->shape.sizes[axis];
    const bl_size *start = size_at(call, 2);
    const bl_size *length = size_at(call, 3);
    if (is_negative(call, start))
        start = plus(call, start, size);
    if (expect(call, !is_negative(call, start) && !is_negative(call, length) &&
                         !below(call, size, plus(call, start, length))))
        bl_give(call, narrow(call, value_at(call, 0), axis, start, length), self->dtype, NULL);
}

static bl_dtype promote_list(const bl_lowering *call) {
    bl_dtype dtype = BL_BOOL;
    for (int index = 0; index < length_at(call, 0); index++)
        dtype = bl_promote(dtype, item_at(call, 0, index)->tensor->dtype);
    return dtype;
}

static void give_joined(bl_lowering *call, bl_node **parts, int count, int axis, bool channels_last) {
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
    bl_give(call, joined, dtype_of(joined), &layout);
}

static void concatenate(bl_lowering *call) {
    bl_node **parts = (bl_node **)bl_scratch(call, (size_t)length_at(call, 0), sizeof(bl_node *));
    if (parts == NULL)
        return;
    bl_dtype dtype = promote_list(call);
    bool channels_last = true;
    int count = 0;
    for (int index = 0; index < length_at(call, 0); index++) {
        const bl_aten_value *item = item_at(call, 0, index);
        channels_last = channels_last && bl_suggests_channels_last(call, item->tensor);
        /* An empty vector joins tensors of any shape. */
        if (item->tensor->shape.rank != 1 || !is_empty(call, &item->tensor->shape))
            parts[count++] = bl_operand(call, item, dtype);
    }
    if (count == 0)
        bl_give(call, filled(call, dtype, &(bl_shape){1, {fixed(call, 0)}}, 0), dtype, NULL);
    else
        give_joined(call, parts, count, axis_at(call, 1, shape_of(parts[0]).rank), channels_last);
}

static void stack(bl_lowering *call) {
    int count = length_at(call, 0);
    bl_node **parts = (bl_node **)bl_scratch(call, (size_t)count, sizeof(bl_node *));
    if (parts == NULL || !expect(call, count > 0))
        return;
    bl_dtype dtype = promote_list(call);
    int axis = axis_at(call, 1, item_at(call, 0, 0)->tensor->shape.rank + 1);
    bool channels_last = true;
    for (int index = 0; index < count; index++) {
        bl_aten_value arguments[] = {*item_at(call, 0, index), call->arguments[1]};
        bl_aten_value part = bl_delegate(call, "unsqueeze", arguments, 2);
        if (part.kind != BL_ATEN_TENSOR)
            return;
        channels_last = channels_last && bl_suggests_channels_last(call, part.tensor);
        parts[index] = bl_operand(call, &part, dtype);
    }
    give_joined(call, parts, count, axis, channels_last);
}

/* Amounts come in pairs, for the last axis first. The other axes get NULL. */
static bool read_padding(bl_lowering *call, int place, int rank, const bl_size **before,
                         const bl_size **after) {
    int count = length_at(call, place) / 2;
    for (int pair = 0; pair < count && count <= rank; pair++) {
        before[rank - 1 - pair] = item_at(call, place, 2 * pair)->integer;
        after[rank - 1 - pair] = item_at(call, place, 2 * pair + 1)->integer;
    }
    return expect(call, count <= rank);
}

static void give_like_image(bl_lowering *call, bl_node *value, const bl_traced_tensor *image) {
    bl_shape shape = shape_of(value);
    bl_access layout = bl_layout_image(call, &shape, bl_suggests_channels_last(call, image));
    bl_give(call, value, image->dtype, &layout);
}

static void constant_pad(bl_lowering *call) {
    const bl_traced_tensor *self = tensor_at(call, 0);
    const bl_size *before[BL_MAX_RANK] = {0};
    const bl_size *after[BL_MAX_RANK] = {0};
    if (!read_padding(call, 1, self->shape.rank, before, after))
        return;
    bool grows = false;
    for (int index = 0; index < length_at(call, 1); index++)
        grows = grows || below(call, fixed(call, 0), item_at(call, 1, index)->integer);
    bl_node *fill = bl_checked_operand(call, &call->arguments[2], self->dtype);
    bl_node *padded = bl_pad(call, value_at(call, 0), before, after, fill);
    if (grows) {
        give_like_image(call, padded, self);
    } else if (padded != NULL) {
        bl_traced_tensor cut = {.shape = padded->shape, .layout = self->layout};
        bl_access layout = bl_layout_preserved(call, &cut);
        bl_give(call, padded, self->dtype, &layout);
    }
}

enum { REPLICATE, REFLECT };

static bool can_pad_edges(bl_lowering *call, const bl_shape *shape, int axis, const bl_size *before,
                          const bl_size *after) {
    const bl_size *size = shape->sizes[axis];
    bl_shape one = bl_without_axes(shape, axis > 1 ? 1 : 0);
    return expect(call, !is_empty(call, &one) &&
                            below(call, fixed(call, 0), plus(call, size, plus(call, before, after))) &&
                            (call->rule->variant != REFLECT ||
                             (below(call, before, size) && below(call, after, size))));
}

/* For each position on the padded axis, the one that it copies. */
static bl_node *edge_sources(bl_lowering *call, const bl_shape *shape, int axis, const bl_size *before,
                             const bl_size *after) {
    if (!can_pad_edges(call, shape, axis, before, after))
        return NULL;
    const bl_size *size = shape->sizes[axis];
    const bl_size *padded = plus(call, size, plus(call, before, after));
    bl_node *last = size_node(call, minus(call, size, fixed(call, 1)), BL_INT64);
    bl_node *index =
        subtract(call, bl_positions(call, padded, axis, shape->rank), size_node(call, before, BL_INT64));
    if (call->rule->variant == REFLECT)
        return subtract(call, last, absolute(call, subtract(call, last, absolute(call, index))));
    return bl_clamp(call, index, constant(call, index, 0), last);
}

/* What lies beyond one end of the axis. */
static bl_node *margin(bl_lowering *call, bl_node *x, int axis, const bl_size *width, bool is_after) {
    bl_shape shape = shape_of(x);
    const bl_size *one = fixed(call, 1), *last = minus(call, shape.sizes[axis], one);
    if (call->rule->variant == REFLECT)
        return bl_flip(call, narrow(call, x, axis, is_after ? minus(call, last, width) : one, width),
                       1U << axis);
    shape.sizes[axis] = width;
    return broadcast(call, narrow(call, x, axis, is_after ? last : fixed(call, 0), one), &shape);
}

/* Copies are far quicker than a gather, which is left for negative padding. */
static bl_node *pad_edges(bl_lowering *call, bl_node *x, int axis, const bl_size *before,
                          const bl_size *after) {
    const bl_shape *shape = &tensor_at(call, 0)->shape;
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
    const bl_traced_tensor *self = tensor_at(call, 0);
    const bl_size *before[BL_MAX_RANK] = {0};
    const bl_size *after[BL_MAX_RANK] = {0};
    read_padding(call, 1, self->shape.rank, before, after);
    bl_node *x = value_at(call, 0);
    for (int axis = 0; axis < self->shape.rank; axis++)
        if (before[axis] != NULL)
            x = pad_edges(call, x, axis, before[axis], after[axis]);
    if (self->shape.rank == length_at(call, 1) / 2 + 2)
        give_like_image(call, x, self);
    else
        bl_give(call, x, self->dtype, NULL);
}

static void edge_pad_backward(bl_lowering *call) {
    const bl_traced_tensor *self = tensor_at(call, 1);
    const bl_size *before[BL_MAX_RANK] = {0};
    const bl_size *after[BL_MAX_RANK] = {0};
    read_padding(call, 2, self->shape.rank, before, after);
    bl_node *x = wide_at(call, 0);
    for (int axis = 0; axis < self->shape.rank; axis++)
        if (before[axis] != NULL)
            x = bl_add_along(call, x, axis, edge_sources(call, &self->shape, axis, before[axis], after[axis]),
                             self->shape.sizes[axis]);
    give_like_image(call, x, self);
}

static void flip(bl_lowering *call) {
    const bl_traced_tensor *self = tensor_at(call, 0);
    bl_access layout = bl_layout_preserved(call, self);
    bl_give(call, bl_flip(call, value_at(call, 0), bl_axes_at(call, 1, self->shape.rank)), self->dtype,
            &layout);
}

static bl_node *rotate(bl_lowering *call, bl_node *x, int axis, const bl_size *amount) {
    const bl_size *size = shape_of(x).sizes[axis];
    const bl_size *start = bl_size_modulo(call->shapes, minus(call, size, amount), size);
    bl_node *parts[] = {narrow(call, x, axis, start, minus(call, size, start)),
                        narrow(call, x, axis, fixed(call, 0), start)};
    return bl_graph_concatenate(call->graph, parts, 2, axis);
}

static void roll(bl_lowering *call) {
    const bl_traced_tensor *self = tensor_at(call, 0);
    bl_node *x = value_at(call, 0);
    int count = length_at(call, 2);
    if (!expect(call, length_at(call, 1) == (count > 0 ? count : 1)))
        return;
    if (is_empty(call, &self->shape)) {
        bl_access layout = bl_layout_preserved(call, self);
        bl_give(call, x, self->dtype, &layout);
    } else if (count == 0) {
        x = rotate(call, bl_along(call, x, 0, 1), 0, item_at(call, 1, 0)->integer);
        bl_give(call, reshape(call, x, &self->shape), self->dtype, NULL);
    } else {
        for (int index = 0; index < count; index++)
            x = rotate(call, x, bl_wrap_axis(call, item_at(call, 2, index)->integer, self->shape.rank),
                       item_at(call, 1, index)->integer);
        give_like_image(call, x, self);
    }
}

static void repeat(bl_lowering *call) {
    const bl_traced_tensor *self = tensor_at(call, 0);
    bl_shape repeats = bl_shape_at(call, 1);
    bl_shape result = {.rank = repeats.rank};
    bl_shape tiled = {0};
    bl_access access = {.offset = self->layout.offset};
    for (int axis = 0; axis < repeats.rank; axis++) {
        int own = axis - (repeats.rank - self->shape.rank);
        result.sizes[axis] = repeats.sizes[axis];
        if (!bl_size_is(repeats.sizes[axis], 1))
            bl_insert_axis(call, &tiled, &access, tiled.rank, repeats.sizes[axis], fixed(call, 0));
        if (own < 0 || bl_size_is(self->shape.sizes[own], 1))
            continue;
        result.sizes[axis] = times(call, repeats.sizes[axis], self->shape.sizes[own]);
        bl_insert_axis(call, &tiled, &access, tiled.rank, self->shape.sizes[own], self->layout.strides[own]);
    }
    bl_node *tiles = bl_graph_view(call->graph, self->storage->contents, &tiled, &access);
    bl_give(call, reshape(call, tiles, &result), self->dtype, NULL);
}

enum { LOWER, UPPER };

static void triangle(bl_lowering *call) {
    const bl_shape *shape = &tensor_at(call, 0)->shape;
    if (!expect(call, shape->rank >= 2))
        return;
    bl_node *rows = bl_positions(call, shape->sizes[shape->rank - 2], 0, 2);
    bl_node *distance = subtract(call, bl_positions(call, shape->sizes[shape->rank - 1], 1, 2), rows);
    bl_node *diagonal = operand_at(call, 1, BL_INT64);
    bl_node *inside =
        call->rule->variant == LOWER ? at_most(call, distance, diagonal) : at_most(call, diagonal, distance);
    bl_give(call, keep(call, inside, value_at(call, 0)), tensor_at(call, 0)->dtype, NULL);
}

static void diagonal_embed(bl_lowering *call) {
    const bl_traced_tensor *self = tensor_at(call, 0);
    int rank = self->shape.rank + 1;
    int first = axis_at(call, 2, rank);
    int second = axis_at(call, 3, rank);
    if (!expect(call, rank >= 2 && first != second))
        return;
    int64_t offset = integer_at(call, 1);
    const bl_size *side = plus(call, self->shape.sizes[rank - 2], fixed(call, offset < 0 ? -offset : offset));
    bl_shape shape = self->shape;
    shape.rank--;
    bl_insert_axis(call, &shape, NULL, first < second ? first : second, side, NULL);
    bl_insert_axis(call, &shape, NULL, first < second ? second : first, side, NULL);
    bl_traced_tensor *whole = bl_traced_new(call->trace, filled(call, self->dtype, &shape, 0), NULL);
    bl_aten_value arguments[] = {tensor_value(whole), call->arguments[0], call->arguments[1],
                                 call->arguments[2], call->arguments[3]};
    bl_give_value(call, bl_delegate(call, "diagonal_scatter", arguments, BL_COUNT_OF(arguments)));
}

/* Splits the last three axes into `parts`, reorders those, and merges them into `merged`. */
static void give_shuffled(bl_lowering *call, const bl_shape *parts, const int *order,
                          const bl_size *const *merged) {
    const bl_traced_tensor *self = tensor_at(call, 0);
    int batch = self->shape.rank - 3;
    bl_shape split = {1, {bl_count_over(call, &self->shape, axes_below(batch))}};
    bl_shape result = self->shape;
    for (int axis = 0; axis < parts->rank; axis++)
        split.sizes[split.rank++] = parts->sizes[axis];
    for (int axis = 0; axis < 3; axis++)
        result.sizes[batch + axis] = merged[axis];
    if (!expect(call, !is_empty(call, &self->shape) &&
                          same_size(call, element_count(call, &split), element_count(call, &self->shape))))
        return;
    bl_node *moved = bl_graph_permute(call->graph, reshape(call, value_at(call, 0), &split), order);
    give_like_image(call, reshape(call, moved, &result), self);
}

static void pixel_shuffle(bl_lowering *call) {
    const bl_shape *shape = &tensor_at(call, 0)->shape;
    const bl_size *const *sizes = shape->sizes + shape->rank - 3;
    const bl_size *factor = fixed(call, integer_at(call, 1));
    const bl_size *channels = over(call, sizes[0], times(call, factor, factor));
    give_shuffled(
        call, &(bl_shape){5, {channels, factor, factor, sizes[1], sizes[2]}}, (int[]){0, 1, 4, 2, 5, 3},
        (const bl_size *[]){channels, times(call, sizes[1], factor), times(call, sizes[2], factor)});
}

static void pixel_unshuffle(bl_lowering *call) {
    const bl_shape *shape = &tensor_at(call, 0)->shape;
    const bl_size *const *sizes = shape->sizes + shape->rank - 3;
    const bl_size *factor = fixed(call, integer_at(call, 1));
    const bl_size *height = over(call, sizes[1], factor);
    const bl_size *width = over(call, sizes[2], factor);
    give_shuffled(call, &(bl_shape){5, {sizes[0], height, factor, width, factor}}, (int[]){0, 1, 3, 5, 2, 4},
                  (const bl_size *[]){times(call, sizes[0], times(call, factor, factor)), height, width});
}

static void channel_shuffle(bl_lowering *call) {
    const bl_traced_tensor *self = tensor_at(call, 0);
    const bl_shape *shape = &self->shape;
    const bl_size *groups = fixed(call, integer_at(call, 1));
    const bl_size *members = over(call, shape->sizes[1], groups);
    bl_shape split = {4, {shape->sizes[0], groups, members, bl_count_over(call, shape, ~3U)}};
    if (expect(call,
               !is_empty(call, shape) && same_size(call, times(call, groups, members), shape->sizes[1])))
        give_like_image(
            call, reshape(call, bl_swap_axes(call, reshape(call, value_at(call, 0), &split), 1, 2), shape),
            self);
}

static void rotate_quarters(bl_lowering *call) {
    const bl_traced_tensor *self = tensor_at(call, 0);
    if (!expect(call, length_at(call, 2) == 2))
        return;
    int first = bl_wrap_axis(call, item_at(call, 2, 0)->integer, self->shape.rank);
    int second = bl_wrap_axis(call, item_at(call, 2, 1)->integer, self->shape.rank);
    int64_t quarters = integer_at(call, 1) & 3;
    unsigned reversed =
        (quarters >= 2 ? 1U << first : 0) | (quarters == 1 || quarters == 2 ? 1U << second : 0);
    bl_node *x = bl_flip(call, value_at(call, 0), reversed);
    bl_access layout =
        quarters == 0 ? bl_layout_contiguous(call, &self->shape) : bl_layout_preserved(call, self);
    if (quarters % 2 == 1) {
        x = bl_swap_axes(call, x, first, second);
        const bl_size *stride = layout.strides[first];
        layout.strides[first] = layout.strides[second];
        layout.strides[second] = stride;
    }
    bl_give(call, x, self->dtype, &layout);
}

static bl_shape as_matrix(bl_lowering *call, int index) {
    bl_shape shape = item_at(call, 0, index)->tensor->shape;
    while (shape.rank < 2)
        bl_insert_axis(call, &shape, NULL, 0, fixed(call, 1), NULL);
    return shape;
}

static void block_diagonal(bl_lowering *call) {
    bl_shape whole = {2, {fixed(call, 0), fixed(call, 0)}};
    for (int index = 0; index < length_at(call, 0); index++)
        for (int axis = 0; axis < 2; axis++)
            whole.sizes[axis] = plus(call, whole.sizes[axis], as_matrix(call, index).sizes[axis]);
    bl_dtype dtype = promote_list(call);
    bl_node *result = filled(call, dtype, &whole, 0);
    bl_access corner = bl_access_dense(call->shapes, &whole);
    for (int index = 0; index < length_at(call, 0); index++) {
        bl_shape shape = as_matrix(call, index);
        bl_node *block = reshape(call, bl_operand(call, item_at(call, 0, index), dtype), &shape);
        result = bl_graph_update(call->graph, result, block, &corner);
        corner.offset = plus(call, corner.offset,
                             plus(call, times(call, shape.sizes[0], whole.sizes[1]), shape.sizes[1]));
    }
    bl_give(call, result, dtype, NULL);
}

static void unfold_backward(bl_lowering *call) {
    bl_shape shape = bl_shape_at(call, 1);
    bl_node *gradient = wide_at(call, 0);
    if (gradient == NULL || !expect(call, shape.rank > 0 && gradient->shape.rank == shape.rank + 1))
        return;
    int axis = axis_at(call, 2, shape.rank);
    bl_access windows = bl_access_dense(call->shapes, &shape);
    windows.strides[shape.rank] = windows.strides[axis];
    windows.strides[axis] = times(call, windows.strides[axis], size_at(call, 4));
    bl_node *result = bl_graph_scatter(call->graph, filled(call, gradient->dtype, &shape, 0), gradient,
                                       filled(call, BL_INT64, &gradient->shape, 0), &windows, BL_OP_ADD);
    bl_give(call, result, tensor_at(call, 0)->dtype, NULL);
}

const bl_aten_rule bl_copy_rules[] = {
    BL_RULE("clone", "Ts", duplicate),
    BL_RULE("lift_fresh_copy", "T", duplicate),
    BL_RULE("_to_copy", "T" BL_OPTIONS "Bs", to_copy),
    BL_RULE("copy", "TOB", copy, 0, BL_RULE_ELEMENTWISE),
    BL_RULE("cat", "VI", concatenate),
    BL_RULE("stack", "VI", stack),
    BL_RULE("constant_pad_nd", "TLN", constant_pad),
    BL_RULE("reflection_pad1d", "TL", edge_pad, REFLECT),
    BL_RULE("reflection_pad2d", "TL", edge_pad, REFLECT),
    BL_RULE("reflection_pad3d", "TL", edge_pad, REFLECT),
    BL_RULE("replication_pad1d", "TL", edge_pad, REPLICATE),
    BL_RULE("replication_pad2d", "TL", edge_pad, REPLICATE),
    BL_RULE("replication_pad3d", "TL", edge_pad, REPLICATE),
    BL_RULE("reflection_pad1d_backward", "TTL", edge_pad_backward, REFLECT),
    BL_RULE("reflection_pad2d_backward", "TTL", edge_pad_backward, REFLECT),
    BL_RULE("reflection_pad3d_backward", "TTL", edge_pad_backward, REFLECT),
    BL_RULE("replication_pad1d_backward", "TTL", edge_pad_backward, REPLICATE),
    BL_RULE("replication_pad2d_backward", "TTL", edge_pad_backward, REPLICATE),
    BL_RULE("replication_pad3d_backward", "TTL", edge_pad_backward, REPLICATE),
    BL_RULE("flip", "TL", flip),
    BL_RULE("roll", "TLL", roll),
    BL_RULE("repeat", "TL", repeat),
    BL_RULE("tril", "TI", triangle, LOWER),
    BL_RULE("triu", "TI", triangle, UPPER),
    BL_RULE("diag_embed", "TIII", diagonal_embed),
    BL_RULE("pixel_shuffle", "TI", pixel_shuffle),
    BL_RULE("pixel_unshuffle", "TI", pixel_unshuffle),
    BL_RULE("channel_shuffle", "TI", channel_shuffle),
    BL_RULE("narrow_copy", "TIII", narrow_copy, 0, BL_RULE_DENSE_OUT),
    BL_RULE("alias_copy", "T", copy_of_view),
    BL_RULE("view_copy", "TL", copy_of_view),
    BL_RULE("t_copy", "T", copy_of_view),
    BL_RULE("transpose_copy", "TII", copy_of_view),
    BL_RULE("permute_copy", "TL", copy_of_view),
    BL_RULE("expand_copy", "TLB", copy_of_view),
    BL_RULE("slice_copy", "TIiiI", copy_of_view),
    BL_RULE("select_copy", "TII", copy_of_view),
    BL_RULE("unsqueeze_copy", "TI", copy_of_view),
    BL_RULE("squeeze_copy", "T", copy_of_view),
    BL_RULE("squeeze_copy", "T*", copy_of_view),
    BL_RULE("as_strided_copy", "TLLi", copy_of_view),
    BL_RULE("diagonal_copy", "TIII", copy_of_view),
    BL_RULE("unfold_copy", "TIII", copy_of_view),
    BL_RULE("unbind_copy", "TI", copy_of_view),
    BL_RULE("split_copy", "TII", copy_of_view),
    BL_RULE("split_with_sizes_copy", "TLI", copy_of_view),
    BL_RULE("slice_scatter", "TTIiiI", scatter_into_view),
    BL_RULE("select_scatter", "TTII", scatter_into_view),
    BL_RULE("diagonal_scatter", "TTIII", scatter_into_view),
    BL_RULE("slice_backward", "TLIIII", view_backward),
    BL_RULE("select_backward", "TLII", view_backward),
    BL_RULE("diagonal_backward", "TLIII", view_backward),
    BL_RULE("rot90", "TIL", rotate_quarters),
    BL_RULE("block_diag", "V", block_diagonal),
    BL_RULE("unfold_backward", "TLIII", unfold_backward),
    {0},
};
