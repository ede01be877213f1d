/* Reads and writes at indices that come from data. Both address the tensor's storage. */
#include "frontend/aten/builders.h"
#include "frontend/aten/layout.h"

/* The elements that an operator visits: element i is at access(i) + displacement[i] in the storage. */
typedef struct selection {
    bl_shape shape;
    bl_access access;
    bl_node *displacement; /* Broadcasts to the shape. */
} selection;

/* A tensor of rank 0 is indexed as a vector of one element. */
static selection select_all(bl_lowering *call, const bl_traced_tensor *tensor) {
    selection chosen = {tensor->shape, tensor->layout, NULL};
    if (chosen.shape.rank == 0)
        bl_insert_axis(call, &chosen.shape, &chosen.access, 0, constant_size(call, 1),
                       constant_size(call, 1));
    return chosen;
}

static bl_node *index_displacement(bl_lowering *call, const selection *whole, int axis, bl_node *index,
                                   bool from_end) {
    return multiply(call, bl_checked_index(call, index, whole->shape.sizes[axis], from_end),
                    size_node(call, whole->access.strides[axis], BL_INT64));
}

/* Whole slices, one for each element of a vector of indices. */
static selection select_slices(bl_lowering *call, const bl_traced_tensor *tensor, int axis, bl_node *index,
                               bool from_end) {
    selection chosen = select_all(call, tensor);
    bl_shape count = shape_of(index);
    chosen.displacement = bl_along_axis(call, index_displacement(call, &chosen, axis, index, from_end), axis,
                                        chosen.shape.rank);
    chosen.shape.sizes[axis] = element_count(call, &count);
    chosen.access.strides[axis] = constant_size(call, 0);
    return chosen;
}

/* One element for each index, as in gather and scatter.  */
static selection select_elements(bl_lowering *call, const bl_traced_tensor *tensor) {
    selection chosen = select_all(call, tensor);
    bl_shape shape = select_all(call, tensor_at(call, "index")).shape;
    int axis = axis_at(call, "dim", tensor->shape.rank);
    if (!expect(call, shape.rank == chosen.shape.rank))
        return chosen;
    for (int other = 0; other < shape.rank; other++)
        expect(call, other == axis || !size_less(call, chosen.shape.sizes[other], shape.sizes[other]));
    chosen.displacement = index_displacement(call, &chosen, axis, value_at(call, "index"), false);
    chosen.shape = shape;
    chosen.access.strides[axis] = constant_size(call, 0);
    return chosen;
}

/* Advanced indexing. `spanned` gets the broadcast shape of the indices, and `first` the axis of the result
 * where it starts. */
static selection select_advanced(bl_lowering *call, const bl_traced_tensor *tensor, int *first,
                                 bl_shape *spanned) {
    selection whole = {tensor->shape, tensor->layout, NULL};
    selection chosen = whole;
    *spanned = (bl_shape){0};
    *first = 0;
    int next = -1;
    if (!expect(call, length_at(call, "indices") <= tensor->shape.rank))
        return chosen;
    for (int axis = length_at(call, "indices") - 1; axis >= 0; axis--) {
        if (item_at(call, "indices", axis)->kind != BL_ATEN_TENSOR)
            continue;
        bl_traced_tensor *index = item_at(call, "indices", axis)->tensor;
        if (index->dtype != BL_INT64 && index->dtype != BL_INT32) {
            bl_decline(call, "a mask makes its size depend on data");
            return chosen;
        }
        bl_broadcast_shape(call, spanned, &index->shape);
        bl_node *term = index_displacement(call, &whole, axis, read_tensor(call, index), true);
        chosen.displacement = next < 0 ? term : add(call, term, chosen.displacement);
        bl_remove_axis(&chosen.shape, &chosen.access, axis);
        /* Indices that are not neighbours put their axes in front. */
        *first = next < 0 || (next == axis + 1 && *first == next) ? axis : 0;
        next = axis;
    }
    bl_shape aligned = *spanned;
    for (int axis = *first; axis < chosen.shape.rank; axis++)
        bl_insert_axis(call, &aligned, NULL, aligned.rank, constant_size(call, 1), NULL);
    for (int axis = 0; axis < spanned->rank; axis++)
        bl_insert_axis(call, &chosen.shape, &chosen.access, *first + axis, spanned->sizes[axis],
                       constant_size(call, 0));
    chosen.displacement = reshape(call, chosen.displacement, &aligned);
    return chosen;
}

static bl_node *gather_selection(bl_lowering *call, const bl_traced_tensor *tensor, const selection *chosen) {
    if (bl_has_failed(call))
        return NULL;
    return bl_graph_gather(call->graph, tensor->storage->contents,
                           broadcast(call, chosen->displacement, &chosen->shape), &chosen->access);
}

static void scatter_selection(bl_lowering *call, bl_traced_tensor *tensor, const selection *chosen,
                              bl_node *value, bl_op combiner) {
    if (combiner != BL_OVERWRITE && is_half(tensor->dtype))
        bl_decline(call, "it accumulates in half precision");
    if (bl_has_failed(call))
        return;
    if (bl_traced_scatter(call->trace, tensor, broadcast(call, value, &chosen->shape),
                          broadcast(call, chosen->displacement, &chosen->shape), &chosen->access,
                          bl_combiner_for(combiner, tensor->dtype)) != BL_OK)
        bl_decline(call, "its write could not be built");
    bl_output_tensor(call, tensor);
}

static void embedding(bl_lowering *call) {
    const bl_traced_tensor *table = tensor_at(call, "weight");
    if (!expect(call, table->shape.rank == 2))
        return;
    selection whole = select_all(call, table);
    selection chosen = {tensor_at(call, "indices")->shape, {.offset = table->layout.offset}, NULL};
    int rank = chosen.shape.rank;
    for (int axis = 0; axis < rank; axis++)
        chosen.access.strides[axis] = constant_size(call, 0);
    bl_insert_axis(call, &chosen.shape, &chosen.access, rank, table->shape.sizes[1],
                   table->layout.strides[1]);
    chosen.displacement =
        bl_unsqueeze(call, index_displacement(call, &whole, 0, value_at(call, "indices"), false), rank);
    bl_output(call, gather_selection(call, table, &chosen), table->dtype, NULL);
}

static void embedding_backward(bl_lowering *call) {
    const bl_traced_tensor *gradient = tensor_at(call, "grad_output");
    if (flag_at(call, "scale_grad_by_freq") || gradient->shape.rank == 0) {
        bl_decline(call, "it scales by frequency");
        return;
    }
    bl_shape shape = {2,
                      {element_count(call, &tensor_at(call, "indices")->shape),
                       gradient->shape.sizes[gradient->shape.rank - 1]}};
    bl_node *index = bl_along_axis(
        call, bl_checked_index(call, value_at(call, "indices"), size_at(call, "num_weights"), false), 0, 2);
    bl_node *rows = reshape(call, widened_at(call, "grad_output"), &shape);
    if (!is_negative(call, size_at(call, "padding_idx")))
        rows = fill_where(call, equal(call, index, operand_at(call, "padding_idx", BL_INT64)), 0, rows);
    bl_output(call, bl_scatter_add_along(call, rows, 0, index, size_at(call, "num_weights")), gradient->dtype,
              NULL);
}

/* The bag of each of `count` indices, from the offsets at which the bags start. */
static bl_node *find_bags(bl_lowering *call, bl_node *offsets, const bl_size *count) {
    const bl_size *zero = constant_size(call, 0), *one = constant_size(call, 1);
    const bl_size *later = minus(call, shape_of(offsets).sizes[0], one);
    bl_node *is_sorted =
        less_equal(call, narrow(call, offsets, 0, zero, later), narrow(call, offsets, 0, one, later));
    bl_require(call, equals(call, narrow(call, offsets, 0, zero, one), 0), "the first offset is not zero");
    bl_require(call, is_sorted, "the offsets go down");
    const bl_size *places = plus(call, count, one);
    bl_node *starts = bl_scatter_add_along(call, filled(call, BL_INT64, &offsets->shape, 1), 0,
                                           bl_checked_index(call, offsets, places, false), places);
    return add_constant(call, bl_graph_scan(call->graph, narrow(call, starts, 0, zero, count), BL_OP_ADD, 0),
                        -1);
}

/* The results after the first are for eager's backward. */
static void embedding_bag(bl_lowering *call) {
    enum { SUM, MEAN, MAXIMUM };
    enum { MAX_ELEMENTS = 1 << 16 };
    const bl_traced_tensor *table = tensor_at(call, "weight"),
                           *weights = tensor_at(call, "per_sample_weights");
    const bl_shape *indices = &tensor_at(call, "indices")->shape,
                   *offsets = &tensor_at(call, "offsets")->shape;
    bl_dtype index_dtype = tensor_at(call, "indices")->dtype;
    int64_t mode = integer_at(call, "mode"), padding = integer_at(call, "padding_idx");
    if (mode == MAXIMUM || flag_at(call, "include_last_offset") || is_half(table->dtype) ||
        index_dtype != tensor_at(call, "offsets")->dtype)
        bl_decline(call, "it takes maxima, half precision, a last offset, or indices of two dtypes");
    expect(call, table->shape.rank == 2 && indices->rank == 1 && offsets->rank == 1 &&
                     !is_empty(call, indices) && !is_empty(call, offsets) &&
                     (weights == NULL || bl_same_shape(call, &weights->shape, indices)));
    bl_node *index = operand_at(call, "indices", BL_INT64), *starts = operand_at(call, "offsets", BL_INT64);
    if (bl_has_failed(call))
        return;
    if (size_less(call, constant_size(call, MAX_ELEMENTS),
                  times(call, indices->sizes[0], table->shape.sizes[1])))
        bl_decline(call, "eager sums so many rows faster");
    bl_node *bags = find_bags(call, starts, indices->sizes[0]);
    selection chosen = select_slices(call, table, 0, index, false);
    bl_node *rows = gather_selection(call, table, &chosen);
    if (weights != NULL)
        rows = multiply(call, rows, bl_along_axis(call, value_at(call, "per_sample_weights"), 0, 2));
    bl_node *is_counted = filled(call, BL_BOOL, indices, 1);
    if (padding >= 0) {
        is_counted = not_equal(call, index, operand_at(call, "padding_idx", BL_INT64));
        rows = zero_unless(call, bl_along_axis(call, is_counted, 0, 2), rows);
    }
    bl_node *totals = bl_scatter_add_along(call, rows, 0, bl_along_axis(call, bags, 0, 2), offsets->sizes[0]);
    bl_node *counts = filled(call, BL_INT64, offsets, 0);
    if (mode == MEAN) {
        counts = bl_scatter_add_along(call, cast(call, is_counted, BL_INT64), 0, bags, offsets->sizes[0]);
        bl_node *divisor = cast(call, maximum(call, counts, constant(call, counts, 1)), table->dtype);
        totals = divide(call, totals, bl_along_axis(call, divisor, 0, 2));
    }
    bool skips_bags = mode == SUM && padding < 0 && table->dtype == BL_FLOAT32 &&
                      size_is(call, table->layout.strides[1], 1) &&
                      (weights == NULL || size_is(call, weights->layout.strides[0], 1));
    bl_output(call, totals, table->dtype, NULL);
    bl_output(call, skips_bags ? filled(call, BL_INT64, &(bl_shape){1, {constant_size(call, 0)}}, 0) : bags,
              index_dtype, NULL);
    bl_output(call, counts, index_dtype, NULL);
    bl_output(call, counts, index_dtype, NULL);
}

static void index_select(bl_lowering *call) {
    const bl_traced_tensor *self = tensor_at(call, "self");
    selection chosen =
        select_slices(call, self, axis_at(call, "dim", self->shape.rank), value_at(call, "index"), false);
    bl_node *result = gather_selection(call, self, &chosen);
    if (self->shape.rank == 0 && expect(call, size_is(call, chosen.shape.sizes[0], 1)))
        result = reshape(call, result, &self->shape);
    bl_output(call, result, self->dtype, NULL);
}

static void gather(bl_lowering *call) {
    const bl_traced_tensor *self = tensor_at(call, "self");
    const bl_shape *shape = &tensor_at(call, "index")->shape;
    /* With no indices, eager looks at no other size. */
    if (is_empty(call, shape)) {
        axis_at(call, "dim", self->shape.rank);
        bl_output(call, filled(call, self->dtype, shape, 0), self->dtype, NULL);
        return;
    }
    selection chosen = select_elements(call, self);
    bl_output(call, reshape(call, gather_selection(call, self, &chosen), shape), self->dtype, NULL);
}

static void take(bl_lowering *call) {
    const bl_traced_tensor *self = tensor_at(call, "self");
    bl_node *index = bl_checked_index(call, value_at(call, "index"), element_count(call, &self->shape), true);
    bl_node *taken = bl_take_along(call, bl_along_axis(call, value_at(call, "self"), 0, 1), 0,
                                   bl_along_axis(call, index, 0, 1));
    bl_output(call, reshape(call, taken, &tensor_at(call, "index")->shape), self->dtype, NULL);
}

static void index_advanced(bl_lowering *call) {
    const bl_traced_tensor *self = tensor_at(call, "self");
    int first;
    bl_shape spanned;
    selection chosen = select_advanced(call, self, &first, &spanned);
    if (bl_has_failed(call))
        return;
    /* Eager iterates over the source and the indices together, and their strides decide the result's. */
    bl_traced_tensor operands[BL_MAX_RANK + 1] = {{.shape = chosen.shape, .layout = chosen.access}};
    int count = 1;
    for (int axis = 0; axis < length_at(call, "indices"); axis++) {
        if (item_at(call, "indices", axis)->kind != BL_ATEN_TENSOR)
            continue;
        bl_traced_tensor *operand = &operands[count++];
        *operand = *item_at(call, "indices", axis)->tensor;
        for (int after = first + spanned.rank; after < chosen.shape.rank; after++)
            bl_insert_axis(call, &operand->shape, &operand->layout, operand->shape.rank,
                           constant_size(call, 1), constant_size(call, 1));
    }
    bl_access layout = bl_layout_iterated(call, &chosen.shape, operands, count);
    bl_output(call, gather_selection(call, self, &chosen), self->dtype, &layout);
}

/* x[mask] = number, with the mask on the axes from `first` on, has a size that does not depend on data. */
static void put_under_mask(bl_lowering *call, int first) {
    bl_traced_tensor *self = tensor_at(call, "self");
    bl_traced_tensor *mask = item_at(call, "indices", first)->tensor;
    bl_shape covered = bl_without_axes(&self->shape, ~(axes_below(mask->shape.rank) << first));
    if (flag_at(call, "accumulate") ||
        !size_is(call, element_count(call, &tensor_at(call, "values")->shape), 1) ||
        !bl_same_shape(call, &covered, &mask->shape)) {
        bl_decline(call, "a mask makes its size depend on data");
        return;
    }
    bl_node *condition = read_tensor(call, mask);
    for (int axis = first + mask->shape.rank; axis < self->shape.rank; axis++)
        condition = bl_unsqueeze(call, condition, axis - first);
    bl_node *value = reshape(call, operand_at(call, "values", self->dtype), &(bl_shape){0});
    bl_access layout = bl_layout_preserved(call, self);
    bl_output(call, where(call, condition, value, value_at(call, "self")), self->dtype, &layout);
}

static bl_traced_tensor *destination_like_self(bl_lowering *call) {
    bl_access layout = bl_layout_preserved(call, tensor_at(call, "self"));
    return bl_destination(call, &layout);
}

static void index_put(bl_lowering *call) {
    int count = 0;
    int last = 0;
    for (int axis = 0; axis < length_at(call, "indices"); axis++) {
        if (item_at(call, "indices", axis)->kind == BL_ATEN_TENSOR) {
            count++;
            last = axis;
        }
    }
    if (count == 1 && item_at(call, "indices", last)->tensor->dtype == BL_BOOL) {
        put_under_mask(call, last);
        return;
    }
    bl_traced_tensor *target = destination_like_self(call);
    if (target == NULL)
        return;
    int first;
    bl_shape spanned;
    selection chosen = select_advanced(call, target, &first, &spanned);
    scatter_selection(call, target, &chosen, operand_at(call, "values", target->dtype),
                      flag_at(call, "accumulate") ? BL_OP_ADD : BL_OVERWRITE);
}

/* index_copy and index_add. */
static void write_slices(bl_lowering *call) {
    bl_traced_tensor *target = bl_destination(call, NULL);
    if (target == NULL)
        return;
    selection chosen =
        select_slices(call, target, axis_at(call, "dim", target->shape.rank), value_at(call, "index"), false);
    bl_shape source = select_all(call, tensor_at(call, "source")).shape;
    expect(call, bl_same_shape(call, &source, &chosen.shape));
    bl_node *value = value_at(call, "source");
    if (is_given(call, "alpha") && !bl_is_constant_at(call, "alpha", 1))
        value = binary(call, bl_combiner_for(BL_OP_MULTIPLY, target->dtype), value,
                       bl_checked_operand(call, bl_argument_at(call, "alpha"), target->dtype));
    scatter_selection(call, target, &chosen, value, (bl_op)call->rule->variant);
}

static void index_fill(bl_lowering *call) {
    bl_traced_tensor *target = destination_like_self(call);
    if (target == NULL)
        return;
    if (tensor_at(call, "value") != NULL && tensor_at(call, "value")->dtype != target->dtype)
        bl_decline(call, "its value may not fit the tensor's dtype");
    selection chosen =
        select_slices(call, target, axis_at(call, "dim", target->shape.rank), value_at(call, "index"), true);
    scatter_selection(call, target, &chosen,
                      bl_checked_operand(call, bl_argument_at(call, "value"), target->dtype), BL_OVERWRITE);
}

/* The part of a source tensor that the index covers, or the number that is scattered. */
static bl_node *scattered_source(bl_lowering *call, const bl_aten_value *argument, const bl_shape *shape) {
    const bl_traced_tensor *source = as_tensor(argument);
    if (source == NULL)
        return bl_checked_operand(call, argument, tensor_at(call, "self")->dtype);
    selection whole = select_all(call, source);
    bool fits = whole.shape.rank == shape->rank;
    for (int axis = 0; fits && axis < shape->rank; axis++)
        fits = !size_less(call, whole.shape.sizes[axis], shape->sizes[axis]);
    return expect(call, fits) ? bl_graph_view(call->graph, source->storage->contents, shape, &whole.access)
                              : NULL;
}

static void scatter(bl_lowering *call) {
    bl_traced_tensor *target = bl_destination(call, NULL);
    if (target == NULL)
        return;
    selection chosen = select_elements(call, target);
    scatter_selection(call, target, &chosen,
                      scattered_source(call, bl_argument_at(call, "src"), &chosen.shape),
                      (bl_op)call->rule->variant);
}

static bl_node *combine_into(bl_lowering *call, bl_node *base, const selection *chosen, bl_node *value,
                             bl_op combiner) {
    return bl_graph_scatter(call->graph, base, broadcast(call, value, &chosen->shape),
                            broadcast(call, chosen->displacement, &chosen->shape), &chosen->access,
                            bl_combiner_for(combiner, dtype_of(base)));
}

/* `result` is `self` with the chosen elements changed. In place, only those may be stored. */
static bl_node *only_where_chosen(bl_lowering *call, const selection *chosen, bl_node *result) {
    const bl_traced_tensor *self = tensor_at(call, "self");
    if (!call->rule->in_place || self->storage->input == NULL)
        return result;
    bl_node *none = filled(call, BL_BOOL, &self->shape, 0);
    bl_node *is_chosen = combine_into(call, none, chosen, constant(call, none, 1), BL_OVERWRITE);
    return where(call, is_chosen, result, value_at(call, "self"));
}

enum { BY_ELEMENTS, BY_SLICES };

static void scatter_reduce(bl_lowering *call) {
    bl_traced_tensor *dense = bl_traced_new(call->trace, value_at(call, "self"), NULL);
    if (dense == NULL || is_half(dense->dtype) || dense->dtype == BL_BOOL) {
        bl_decline(call, "it reduces half precision or bools");
        return;
    }
    selection chosen;
    if (call->rule->variant == BY_ELEMENTS) {
        chosen = select_elements(call, dense);
    } else {
        chosen = select_slices(call, dense, axis_at(call, "dim", dense->shape.rank), value_at(call, "index"),
                               false);
        bl_shape given = select_all(call, tensor_at(call, "source")).shape;
        expect(call, bl_same_shape(call, &given, &chosen.shape));
    }
    bl_node *source = scattered_source(
        call, bl_argument_at(call, call->rule->variant == BY_ELEMENTS ? "src" : "source"), &chosen.shape);
    if (bl_has_failed(call))
        return;
    bl_node *result = value_at(call, "self");
    bool includes_self = !is_given(call, "include_self") || flag_at(call, "include_self");
    bl_op combiner =
        text_is(call, "reduce", "prod") || text_is(call, "reduce", "multiply") ? BL_OP_MULTIPLY : BL_OP_ADD;
    bl_node *neutral = constant(call, result, combiner == BL_OP_MULTIPLY);
    if (text_is(call, "reduce", "amax") || text_is(call, "reduce", "amin")) {
        combiner = text_is(call, "reduce", "amax") ? BL_OP_MAXIMUM : BL_OP_MINIMUM;
        neutral = source; /* These are idempotent, so any source value can be the start. */
    }
    if (!includes_self)
        result = combine_into(call, result, &chosen, neutral, BL_OVERWRITE);
    result = combine_into(call, result, &chosen, source, combiner);
    if (text_is(call, "reduce", "mean")) {
        if (!is_float(dense->dtype))
            bl_decline(call, "it averages integers");
        bl_node *one = constant(call, result, 1);
        bl_node *counts = filled(call, dense->dtype, &dense->shape, includes_self);
        result =
            divide(call, result, maximum(call, combine_into(call, counts, &chosen, one, BL_OP_ADD), one));
    } else {
        result = only_where_chosen(call, &chosen, result);
    }
    bl_output(call, result, dense->dtype, NULL);
}

static void masked_scatter(bl_lowering *call) {
    const bl_traced_tensor *self = tensor_at(call, "self");
    bl_shape shape = self->shape;
    bl_broadcast_shape(call, &shape, &tensor_at(call, "mask")->shape);
    bl_node *mask = bl_along_axis(call, broadcast(call, value_at(call, "mask"), &shape), 0, 1);
    bl_node *taken = bl_graph_scan(call->graph, cast(call, mask, BL_INT64), BL_OP_ADD, 0);
    bl_node *index = bl_checked_index(call, zero_unless(call, mask, add_constant(call, taken, -1)),
                                      element_count(call, &tensor_at(call, "source")->shape), false);
    bl_node *values = bl_take_along(call, bl_along_axis(call, value_at(call, "source"), 0, 1), 0, index);
    bl_output(call,
              where(call, value_at(call, "mask"), reshape(call, values, &shape), value_at(call, "self")),
              self->dtype, NULL);
}

static void put(bl_lowering *call) {
    const bl_traced_tensor *self = tensor_at(call, "self");
    bl_node *index = bl_checked_index(call, value_at(call, "index"), element_count(call, &self->shape), true);
    selection chosen = {{1, {element_count(call, &tensor_at(call, "index")->shape)}},
                        {constant_size(call, 0), {constant_size(call, 0)}},
                        bl_along_axis(call, index, 0, 1)};
    expect(call,
           same_size(call, chosen.shape.sizes[0], element_count(call, &tensor_at(call, "source")->shape)));
    bl_node *result = combine_into(call, value_at(call, "self"), &chosen,
                                   bl_along_axis(call, value_at(call, "source"), 0, 1),
                                   flag_at(call, "accumulate") ? BL_OP_ADD : BL_OVERWRITE);
    bl_access layout = bl_layout_preserved(call, self);
    bl_output(call, only_where_chosen(call, &chosen, result), self->dtype, &layout);
}

/* For `max_norm`. A row that is named twice is given the same value twice. */
static void embedding_renorm(bl_lowering *call) {
    bl_traced_tensor *table = tensor_at(call, "self");
    if (!expect(call, table->shape.rank == 2 && !is_half(table->dtype)))
        return;
    selection chosen = select_slices(call, table, 0, value_at(call, "indices"), false);
    bl_node *rows = gather_selection(call, table, &chosen);
    bl_node *norms = cast(call, bl_norm(call, rows, bl_real_at(call, "norm_type"), 1U << 1), BL_FLOAT64);
    bl_node *limit = operand_at(call, "max_norm", BL_FLOAT64);
    bl_node *scales = cast(call, divide(call, limit, add_constant(call, norms, 1e-7)), table->dtype);
    scatter_selection(call, table, &chosen,
                      where(call, less(call, limit, norms), multiply(call, rows, scales), rows),
                      BL_OVERWRITE);
}

/* Each element that counts sends its position to its place among them, and the others send theirs to a spare
 * place. */
static void nonzero_static(bl_lowering *call) {
    const bl_shape *shape = &tensor_at(call, "self")->shape;
    const bl_size *count = size_at(call, "size"), *zero = constant_size(call, 0);
    if (!expect(call, !is_negative(call, count)))
        return;
    bl_node *counts = bl_along_axis(call, operand_at(call, "self", BL_BOOL), 0, 1),
            *spare = size_node(call, count, BL_INT64);
    bl_node *places =
        add_constant(call, bl_graph_scan(call->graph, cast(call, counts, BL_INT64), BL_OP_ADD, 0), -1);
    bl_node *positions = bl_graph_scatter(
        call->graph, filled(call, BL_INT64, &(bl_shape){1, {plus(call, count, constant_size(call, 1))}}, -1),
        bl_graph_iota(call->graph, element_count(call, shape)),
        where(call, counts, minimum(call, places, spare), spare), &(bl_access){zero, {zero}}, BL_OVERWRITE);
    positions = bl_along_axis(call, narrow(call, positions, 0, zero, count), 0, 2);
    bl_node *columns[BL_MAX_RANK] = {filled(call, BL_INT64, &(bl_shape){2, {count, zero}}, 0)},
            *rest = positions;
    for (int axis = shape->rank - 1; axis >= 0; axis--) {
        bl_node *size = size_node(call, shape->sizes[axis], BL_INT64);
        columns[axis] = where(call, less_than(call, positions, 0), operand_at(call, "fill_value", BL_INT64),
                              axis > 0 ? binary(call, BL_OP_REMAINDER, rest, size) : rest);
        rest = divide(call, rest, size);
    }
    bl_output(call, bl_graph_concatenate(call->graph, columns, shape->rank > 0 ? shape->rank : 1, 1),
              BL_INT64, NULL);
}

const bl_aten_rule bl_indexing_rules[] = {
    BL_RULE("embedding",
            "Tensor weight, Tensor indices, int padding_idx, bool scale_grad_by_freq, bool sparse",
            embedding),
    BL_RULE("embedding_dense_backward",
            "Tensor grad_output, Tensor indices, int num_weights, int padding_idx, bool scale_grad_by_freq",
            embedding_backward),
    BL_RULE("_embedding_bag",
            "Tensor weight, Tensor indices, Tensor offsets, bool scale_grad_by_freq, int mode, "
            "bool sparse, Tensor? per_sample_weights, bool include_last_offset, int padding_idx",
            embedding_bag),
    BL_RULE("_embedding_bag_forward_only",
            "Tensor weight, Tensor indices, Tensor offsets, bool scale_grad_by_freq, int mode, "
            "bool sparse, Tensor? per_sample_weights, bool include_last_offset, int padding_idx",
            embedding_bag),
    BL_RULE("index_select", "Tensor self, int dim, Tensor index", index_select),
    BL_RULE("gather", "Tensor self, int dim, Tensor index, bool sparse_grad", gather),
    BL_RULE("take", "Tensor self, Tensor index", take),
    BL_RULE("index", "Tensor self, Tensor?[] indices", index_advanced),
    BL_RULE("_unsafe_index", "Tensor self, Tensor?[] indices", index_advanced),
    BL_RULE("index_put", "Tensor self, Tensor?[] indices, Tensor values, bool accumulate", index_put),
    BL_RULE("_unsafe_index_put", "Tensor self, Tensor?[] indices, Tensor values, bool accumulate", index_put),
    BL_RULE("_index_put_impl", "Tensor self, Tensor?[] indices, Tensor values, bool accumulate, bool unsafe",
            index_put),
    BL_RULE("index_copy", "Tensor self, int dim, Tensor index, Tensor source", write_slices,
            .variant = BL_OVERWRITE),
    BL_RULE("index_add", "Tensor self, int dim, Tensor index, Tensor source, Scalar alpha", write_slices,
            .variant = BL_OP_ADD),
    BL_RULE("index_fill", "Tensor self, int dim, Tensor index, Tensor|Scalar value", index_fill),
    BL_RULE("index_reduce",
            "Tensor self, int dim, Tensor index, Tensor source, str reduce, bool include_self",
            scatter_reduce, .variant = BY_SLICES),
    BL_RULE("scatter", "Tensor self, int dim, Tensor index, Tensor|Scalar src", scatter,
            .variant = BL_OVERWRITE),
    BL_RULE("scatter", "Tensor self, int dim, Tensor index, Tensor|Scalar src, str reduce", scatter_reduce,
            .variant = BY_ELEMENTS),
    BL_RULE("scatter_add", "Tensor self, int dim, Tensor index, Tensor src", scatter, .variant = BL_OP_ADD),
    BL_RULE("scatter_reduce", "Tensor self, int dim, Tensor index, Tensor src, str reduce, bool include_self",
            scatter_reduce, .variant = BY_ELEMENTS),
    BL_RULE("masked_scatter", "Tensor self, Tensor mask, Tensor source", masked_scatter),
    BL_RULE("put", "Tensor self, Tensor index, Tensor source, bool accumulate", put),
    BL_IN_PLACE_RULE("embedding_renorm_", "Tensor self, Tensor indices, float max_norm, float norm_type",
                     embedding_renorm),
    BL_RULE("nonzero_static", "Tensor self, int size, int fill_value", nonzero_static),
    {0},
};
