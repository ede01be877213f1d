/* Reads and writes at indices that come from data. Both go straight to the tensor's storage. */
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
        bl_insert_axis(call, &chosen.shape, &chosen.access, 0, fixed(call, 1), fixed(call, 1));
    return chosen;
}

static bl_node *displace(bl_lowering *call, const selection *whole, int axis, bl_node *index, bool from_end) {
    return multiply(call, bl_checked_index(call, index, whole->shape.sizes[axis], from_end),
                    size_node(call, whole->access.strides[axis], BL_INT64));
}

/* Whole slices, one for each element of a vector of indices. */
static selection select_slices(bl_lowering *call, const bl_traced_tensor *tensor, int axis, bl_node *index,
                               bool from_end) {
    selection chosen = select_all(call, tensor);
    bl_shape count = shape_of(index);
    chosen.displacement =
        bl_along(call, displace(call, &chosen, axis, index, from_end), axis, chosen.shape.rank);
    chosen.shape.sizes[axis] = element_count(call, &count);
    chosen.access.strides[axis] = fixed(call, 0);
    return chosen;
}

/* One element for each index, as in gather and scatter. The axis and the index are arguments 1 and 2. */
static selection select_elements(bl_lowering *call, const bl_traced_tensor *tensor) {
    selection chosen = select_all(call, tensor);
    bl_shape shape = select_all(call, tensor_at(call, 2)).shape;
    int axis = axis_at(call, 1, tensor->shape.rank);
    if (!expect(call, shape.rank == chosen.shape.rank))
        return chosen;
    for (int other = 0; other < shape.rank; other++)
        expect(call, other == axis || !below(call, chosen.shape.sizes[other], shape.sizes[other]));
    chosen.displacement = displace(call, &chosen, axis, value_at(call, 2), false);
    chosen.shape = shape;
    chosen.access.strides[axis] = fixed(call, 0);
    return chosen;
}

/* Advanced indexing by the list in argument 1. `first` gets the place of the axes that the indices span. */
static selection select_advanced(bl_lowering *call, const bl_traced_tensor *tensor, int *first,
                                 bl_shape *spanned) {
    selection whole = {tensor->shape, tensor->layout, NULL};
    selection chosen = whole;
    *spanned = (bl_shape){0};
    *first = 0;
    int next = -1;
    if (!expect(call, length_at(call, 1) <= tensor->shape.rank))
        return chosen;
    for (int axis = length_at(call, 1) - 1; axis >= 0; axis--) {
        if (item_at(call, 1, axis)->kind != BL_ATEN_TENSOR)
            continue;
        bl_traced_tensor *index = item_at(call, 1, axis)->tensor;
        if (index->dtype != BL_INT64 && index->dtype != BL_INT32) {
            bl_decline(call, "a mask makes its size depend on data");
            return chosen;
        }
        bl_broadcast_shape(call, spanned, &index->shape);
        bl_node *term = displace(call, &whole, axis, read_tensor(call, index), true);
        chosen.displacement = next < 0 ? term : add(call, term, chosen.displacement);
        bl_remove_axis(&chosen.shape, &chosen.access, axis);
        /* Indices that are not neighbours put their axes in front. */
        *first = next < 0 || (next == axis + 1 && *first == next) ? axis : 0;
        next = axis;
    }
    bl_shape aligned = *spanned;
    for (int axis = *first; axis < chosen.shape.rank; axis++)
        bl_insert_axis(call, &aligned, NULL, aligned.rank, fixed(call, 1), NULL);
    for (int axis = 0; axis < spanned->rank; axis++)
        bl_insert_axis(call, &chosen.shape, &chosen.access, *first + axis, spanned->sizes[axis],
                       fixed(call, 0));
    chosen.displacement = reshape(call, chosen.displacement, &aligned);
    return chosen;
}

static bl_node *fetch(bl_lowering *call, const bl_traced_tensor *tensor, const selection *chosen) {
    if (bl_has_failed(call))
        return NULL;
    return bl_graph_gather(call->graph, tensor->storage->contents,
                           broadcast(call, chosen->displacement, &chosen->shape), &chosen->access);
}

static void deposit(bl_lowering *call, bl_traced_tensor *tensor, const selection *chosen, bl_node *value,
                    bl_op combiner) {
    if (combiner != BL_OVERWRITE && is_half(tensor->dtype))
        bl_decline(call, "it accumulates in half precision");
    if (bl_has_failed(call))
        return;
    if (bl_traced_scatter(call->trace, tensor, broadcast(call, value, &chosen->shape),
                          broadcast(call, chosen->displacement, &chosen->shape), &chosen->access,
                          bl_combiner_for(combiner, tensor->dtype)) != BL_OK)
        bl_decline(call, "its write could not be built");
    bl_give_tensor(call, tensor);
}

static void embedding(bl_lowering *call) {
    const bl_traced_tensor *table = tensor_at(call, 0);
    if (!expect(call, table->shape.rank == 2))
        return;
    selection whole = select_all(call, table);
    selection chosen = {tensor_at(call, 1)->shape, {.offset = table->layout.offset}, NULL};
    int rank = chosen.shape.rank;
    for (int axis = 0; axis < rank; axis++)
        chosen.access.strides[axis] = fixed(call, 0);
    bl_insert_axis(call, &chosen.shape, &chosen.access, rank, table->shape.sizes[1],
                   table->layout.strides[1]);
    chosen.displacement = bl_unsqueeze(call, displace(call, &whole, 0, value_at(call, 1), false), rank);
    bl_give(call, fetch(call, table, &chosen), table->dtype, NULL);
}

static void embedding_backward(bl_lowering *call) {
    const bl_traced_tensor *gradient = tensor_at(call, 0);
    if (flag_at(call, 4) || gradient->shape.rank == 0) {
        bl_decline(call, "it scales by frequency");
        return;
    }
    bl_shape shape = {
        2,
        {element_count(call, &tensor_at(call, 1)->shape), gradient->shape.sizes[gradient->shape.rank - 1]}};
    bl_node *index = bl_along(call, bl_checked_index(call, value_at(call, 1), size_at(call, 2), false), 0, 2);
    bl_node *rows = reshape(call, wide_at(call, 0), &shape);
    if (!is_negative(call, size_at(call, 3)))
        rows = replace(call, equal(call, index, operand_at(call, 3, BL_INT64)), 0, rows);
    bl_give(call, bl_add_along(call, rows, 0, index, size_at(call, 2)), gradient->dtype, NULL);
}

/* The bag of each of `count` indices, from the offsets at which the bags start. */
static bl_node *find_bags(bl_lowering *call, bl_node *offsets, const bl_size *count) {
    const bl_size *zero = fixed(call, 0), *one = fixed(call, 1);
    const bl_size *later = minus(call, shape_of(offsets).sizes[0], one);
    bl_node *is_sorted =
        at_most(call, narrow(call, offsets, 0, zero, later), narrow(call, offsets, 0, one, later));
    bl_require(call, equals(call, narrow(call, offsets, 0, zero, one), 0), "the first offset is not zero");
    bl_require(call, is_sorted, "the offsets go down");
    const bl_size *places = plus(call, count, one);
    bl_node *starts = bl_add_along(call, filled(call, BL_INT64, &offsets->shape, 1), 0,
                                   bl_checked_index(call, offsets, places, false), places);
    return shift(call, bl_graph_scan(call->graph, narrow(call, starts, 0, zero, count), BL_OP_ADD, 0), -1);
}

/* The results after the first are for eager's derivative. */
static void embedding_bag(bl_lowering *call) {
    enum { INDICES = 1, OFFSETS, BY_FREQUENCY, MODE, SPARSE, WEIGHTS, HAS_LAST_OFFSET, PADDING };
    enum { SUM, MEAN, MAXIMUM };
    enum { MOST_ELEMENTS = 1 << 16 };
    const bl_traced_tensor *table = tensor_at(call, 0), *weights = tensor_at(call, WEIGHTS);
    const bl_shape *indices = &tensor_at(call, INDICES)->shape, *offsets = &tensor_at(call, OFFSETS)->shape;
    bl_dtype index_dtype = tensor_at(call, INDICES)->dtype;
    int64_t mode = integer_at(call, MODE), padding = integer_at(call, PADDING);
    if (mode == MAXIMUM || flag_at(call, HAS_LAST_OFFSET) || is_half(table->dtype) ||
        index_dtype != tensor_at(call, OFFSETS)->dtype)
        bl_decline(call, "it takes maxima, halves, a last offset, or indices of two dtypes");
    expect(call, table->shape.rank == 2 && indices->rank == 1 && offsets->rank == 1 &&
                     !is_empty(call, indices) && !is_empty(call, offsets) &&
                     (weights == NULL || bl_same_shape(call, &weights->shape, indices)));
    bl_node *index = operand_at(call, INDICES, BL_INT64), *starts = operand_at(call, OFFSETS, BL_INT64);
    if (bl_has_failed(call))
        return;
    if (below(call, fixed(call, MOST_ELEMENTS), times(call, indices->sizes[0], table->shape.sizes[1])))
        bl_decline(call, "eager sums so many rows faster");
    bl_node *bags = find_bags(call, starts, indices->sizes[0]);
    selection chosen = select_slices(call, table, 0, index, false);
    bl_node *rows = fetch(call, table, &chosen);
    if (weights != NULL)
        rows = multiply(call, rows, bl_along(call, value_at(call, WEIGHTS), 0, 2));
    bl_node *is_counted = filled(call, BL_BOOL, indices, 1);
    if (padding >= 0) {
        is_counted = unequal(call, index, operand_at(call, PADDING, BL_INT64));
        rows = keep(call, bl_along(call, is_counted, 0, 2), rows);
    }
    bl_node *totals = bl_add_along(call, rows, 0, bl_along(call, bags, 0, 2), offsets->sizes[0]);
    bl_node *counts = filled(call, BL_INT64, offsets, 0);
    if (mode == MEAN) {
        counts = bl_add_along(call, cast(call, is_counted, BL_INT64), 0, bags, offsets->sizes[0]);
        bl_node *divisor = cast(call, maximum(call, counts, constant(call, counts, 1)), table->dtype);
        totals = divide(call, totals, bl_along(call, divisor, 0, 2));
    }
    bool skips_bags = mode == SUM && padding < 0 && table->dtype == BL_FLOAT32 &&
                      size_is(call, table->layout.strides[1], 1) &&
                      (weights == NULL || size_is(call, weights->layout.strides[0], 1));
    bl_give(call, totals, table->dtype, NULL);
    bl_give(call, skips_bags ? filled(call, BL_INT64, &(bl_shape){1, {fixed(call, 0)}}, 0) : bags,
            index_dtype, NULL);
    bl_give(call, counts, index_dtype, NULL);
    bl_give(call, counts, index_dtype, NULL);
}

static void index_select(bl_lowering *call) {
    const bl_traced_tensor *self = tensor_at(call, 0);
    selection chosen =
        select_slices(call, self, axis_at(call, 1, self->shape.rank), value_at(call, 2), false);
    bl_node *result = fetch(call, self, &chosen);
    if (self->shape.rank == 0 && expect(call, size_is(call, chosen.shape.sizes[0], 1)))
        result = reshape(call, result, &self->shape);
    bl_give(call, result, self->dtype, NULL);
}

static void gather(bl_lowering *call) {
    const bl_traced_tensor *self = tensor_at(call, 0);
    selection chosen = select_elements(call, self);
    bl_give(call, reshape(call, fetch(call, self, &chosen), &tensor_at(call, 2)->shape), self->dtype, NULL);
}

static void take(bl_lowering *call) {
    const bl_traced_tensor *self = tensor_at(call, 0);
    bl_node *index = bl_checked_index(call, value_at(call, 1), element_count(call, &self->shape), true);
    bl_node *taken =
        bl_take_along(call, bl_along(call, value_at(call, 0), 0, 1), 0, bl_along(call, index, 0, 1));
    bl_give(call, reshape(call, taken, &tensor_at(call, 1)->shape), self->dtype, NULL);
}

static void index_advanced(bl_lowering *call) {
    const bl_traced_tensor *self = tensor_at(call, 0);
    int first;
    bl_shape spanned;
    selection chosen = select_advanced(call, self, &first, &spanned);
    if (bl_has_failed(call))
        return;
    /* Eager iterates over the source and the indices together, and their strides decide the result's. */
    bl_traced_tensor operands[BL_MAX_RANK + 1] = {{.shape = chosen.shape, .layout = chosen.access}};
    int count = 1;
    for (int axis = 0; axis < length_at(call, 1); axis++) {
        if (item_at(call, 1, axis)->kind != BL_ATEN_TENSOR)
            continue;
        bl_traced_tensor *operand = &operands[count++];
        *operand = *item_at(call, 1, axis)->tensor;
        for (int after = first + spanned.rank; after < chosen.shape.rank; after++)
            bl_insert_axis(call, &operand->shape, &operand->layout, operand->shape.rank, fixed(call, 1),
                           fixed(call, 1));
    }
    bl_access layout = bl_layout_iterated(call, &chosen.shape, operands, count);
    bl_give(call, fetch(call, self, &chosen), self->dtype, &layout);
}

/* x[mask] = number, with the mask on the axes from `first` on, has a size that does not depend on data. */
static void put_under_mask(bl_lowering *call, int first) {
    bl_traced_tensor *self = tensor_at(call, 0);
    bl_traced_tensor *mask = item_at(call, 1, first)->tensor;
    bl_shape covered = bl_without_axes(&self->shape, ~(axes_below(mask->shape.rank) << first));
    if (flag_at(call, 3) || !size_is(call, element_count(call, &tensor_at(call, 2)->shape), 1) ||
        !bl_same_shape(call, &covered, &mask->shape)) {
        bl_decline(call, "a mask makes its size depend on data");
        return;
    }
    bl_node *condition = read_tensor(call, mask);
    for (int axis = first + mask->shape.rank; axis < self->shape.rank; axis++)
        condition = bl_unsqueeze(call, condition, axis - first);
    bl_node *value = reshape(call, operand_at(call, 2, self->dtype), &(bl_shape){0});
    bl_access layout = bl_layout_preserved(call, self);
    bl_give(call, choose(call, condition, value, value_at(call, 0)), self->dtype, &layout);
}

static bl_traced_tensor *destination_like_self(bl_lowering *call) {
    bl_access layout = bl_layout_preserved(call, tensor_at(call, 0));
    return bl_destination(call, &layout);
}

static void index_put(bl_lowering *call) {
    int count = 0;
    int last = 0;
    for (int axis = 0; axis < length_at(call, 1); axis++) {
        if (item_at(call, 1, axis)->kind == BL_ATEN_TENSOR) {
            count++;
            last = axis;
        }
    }
    if (count == 1 && item_at(call, 1, last)->tensor->dtype == BL_BOOL) {
        put_under_mask(call, last);
        return;
    }
    bl_traced_tensor *target = destination_like_self(call);
    if (target == NULL)
        return;
    int first;
    bl_shape spanned;
    selection chosen = select_advanced(call, target, &first, &spanned);
    deposit(call, target, &chosen, operand_at(call, 2, target->dtype),
            flag_at(call, 3) ? BL_OP_ADD : BL_OVERWRITE);
}

/* The arguments: self, axis, index, source, and for index_add a factor. */
static void write_slices(bl_lowering *call) {
    bl_traced_tensor *target = bl_destination(call, NULL);
    if (target == NULL)
        return;
    selection chosen =
        select_slices(call, target, axis_at(call, 1, target->shape.rank), value_at(call, 2), false);
    bl_shape source = select_all(call, tensor_at(call, 3)).shape;
    expect(call, bl_same_shape(call, &source, &chosen.shape));
    bl_node *value = value_at(call, 3);
    if (is_given(call, 4) && !bl_always_is(call, 4, 1))
        value = binary(call, bl_combiner_for(BL_OP_MULTIPLY, target->dtype), value,
                       bl_checked_operand(call, &call->arguments[4], target->dtype));
    deposit(call, target, &chosen, value, (bl_op)call->rule->variant);
}

static void index_fill(bl_lowering *call) {
    bl_traced_tensor *target = destination_like_self(call);
    if (target == NULL)
        return;
    if (tensor_at(call, 3) != NULL && tensor_at(call, 3)->dtype != target->dtype)
        bl_decline(call, "its value may not fit the tensor's dtype");
    selection chosen =
        select_slices(call, target, axis_at(call, 1, target->shape.rank), value_at(call, 2), true);
    deposit(call, target, &chosen, bl_checked_operand(call, &call->arguments[3], target->dtype),
            BL_OVERWRITE);
}

/* The corner of argument 3 that the index covers, or the number that it is. */
static bl_node *scattered_source(bl_lowering *call, const bl_shape *shape) {
    const bl_traced_tensor *source = tensor_at(call, 3);
    if (source == NULL)
        return bl_checked_operand(call, &call->arguments[3], tensor_at(call, 0)->dtype);
    selection whole = select_all(call, source);
    bool fits = whole.shape.rank == shape->rank;
    for (int axis = 0; fits && axis < shape->rank; axis++)
        fits = !below(call, whole.shape.sizes[axis], shape->sizes[axis]);
    return expect(call, fits) ? bl_graph_view(call->graph, source->storage->contents, shape, &whole.access)
                              : NULL;
}

static void scatter(bl_lowering *call) {
    bl_traced_tensor *target = bl_destination(call, NULL);
    if (target == NULL)
        return;
    selection chosen = select_elements(call, target);
    deposit(call, target, &chosen, scattered_source(call, &chosen.shape), (bl_op)call->rule->variant);
}

static bl_node *combine_into(bl_lowering *call, bl_node *base, const selection *chosen, bl_node *value,
                             bl_op combiner) {
    return bl_graph_scatter(call->graph, base, broadcast(call, value, &chosen->shape),
                            broadcast(call, chosen->displacement, &chosen->shape), &chosen->access,
                            bl_combiner_for(combiner, dtype_of(base)));
}

/* `result` is the first argument with the chosen elements changed. In place, only those may be stored. */
static bl_node *only_where_chosen(bl_lowering *call, const selection *chosen, bl_node *result) {
    const bl_traced_tensor *self = tensor_at(call, 0);
    if (!call->rule->in_place || self->storage->input == NULL)
        return result;
    bl_node *none = filled(call, BL_BOOL, &self->shape, 0);
    bl_node *is_chosen = combine_into(call, none, chosen, constant(call, none, 1), BL_OVERWRITE);
    return choose(call, is_chosen, result, value_at(call, 0));
}

enum { BY_ELEMENTS, BY_SLICES };

/* The arguments: self, axis, index, source, the reduction's name, and whether self takes part. */
static void scatter_reduce(bl_lowering *call) {
    bl_traced_tensor *dense = bl_traced_new(call->trace, value_at(call, 0), NULL);
    if (dense == NULL || is_half(dense->dtype) || dense->dtype == BL_BOOL) {
        bl_decline(call, "it reduces halves or bools");
        return;
    }
    selection chosen;
    if (call->rule->variant == BY_ELEMENTS) {
        chosen = select_elements(call, dense);
    } else {
        chosen = select_slices(call, dense, axis_at(call, 1, dense->shape.rank), value_at(call, 2), false);
        bl_shape given = select_all(call, tensor_at(call, 3)).shape;
        expect(call, bl_same_shape(call, &given, &chosen.shape));
    }
    bl_node *source = scattered_source(call, &chosen.shape);
    if (bl_has_failed(call))
        return;
    bl_node *result = value_at(call, 0);
    bool includes_self = !is_given(call, 5) || flag_at(call, 5);
    bl_op combiner = text_is(call, 4, "prod") || text_is(call, 4, "multiply") ? BL_OP_MULTIPLY : BL_OP_ADD;
    bl_node *neutral = constant(call, result, combiner == BL_OP_MULTIPLY);
    if (text_is(call, 4, "amax") || text_is(call, 4, "amin")) {
        combiner = text_is(call, 4, "amax") ? BL_OP_MAXIMUM : BL_OP_MINIMUM;
        neutral = source; /* Any of the values will do, since taking one twice changes nothing. */
    }
    if (!includes_self)
        result = combine_into(call, result, &chosen, neutral, BL_OVERWRITE);
    result = combine_into(call, result, &chosen, source, combiner);
    if (text_is(call, 4, "mean")) {
        if (!is_float(dense->dtype))
            bl_decline(call, "it averages integers");
        bl_node *one = constant(call, result, 1);
        bl_node *counts = filled(call, dense->dtype, &dense->shape, includes_self);
        result =
            divide(call, result, maximum(call, combine_into(call, counts, &chosen, one, BL_OP_ADD), one));
    } else {
        result = only_where_chosen(call, &chosen, result);
    }
    bl_give(call, result, dense->dtype, NULL);
}

static void masked_scatter(bl_lowering *call) {
    const bl_traced_tensor *self = tensor_at(call, 0);
    bl_shape shape = self->shape;
    bl_broadcast_shape(call, &shape, &tensor_at(call, 1)->shape);
    bl_node *mask = bl_along(call, broadcast(call, value_at(call, 1), &shape), 0, 1);
    bl_node *taken = bl_graph_scan(call->graph, cast(call, mask, BL_INT64), BL_OP_ADD, 0);
    bl_node *index = bl_checked_index(call, keep(call, mask, shift(call, taken, -1)),
                                      element_count(call, &tensor_at(call, 2)->shape), false);
    bl_node *values = bl_take_along(call, bl_along(call, value_at(call, 2), 0, 1), 0, index);
    bl_give(call, choose(call, value_at(call, 1), reshape(call, values, &shape), value_at(call, 0)),
            self->dtype, NULL);
}

static void put(bl_lowering *call) {
    const bl_traced_tensor *self = tensor_at(call, 0);
    bl_node *index = bl_checked_index(call, value_at(call, 1), element_count(call, &self->shape), true);
    selection chosen = {{1, {element_count(call, &tensor_at(call, 1)->shape)}},
                        {fixed(call, 0), {fixed(call, 0)}},
                        bl_along(call, index, 0, 1)};
    expect(call, same_size(call, chosen.shape.sizes[0], element_count(call, &tensor_at(call, 2)->shape)));
    bl_node *result = combine_into(call, value_at(call, 0), &chosen, bl_along(call, value_at(call, 2), 0, 1),
                                   flag_at(call, 3) ? BL_OP_ADD : BL_OVERWRITE);
    bl_access layout = bl_layout_preserved(call, self);
    bl_give(call, only_where_chosen(call, &chosen, result), self->dtype, &layout);
}

const bl_aten_rule bl_indexing_rules[] = {
    BL_RULE("embedding", "TTIBB", embedding),
    BL_RULE("embedding_dense_backward", "TTIIB", embedding_backward),
    BL_RULE("_embedding_bag", "TTTBIBtBI", embedding_bag),
    BL_RULE("_embedding_bag_forward_only", "TTTBIBtBI", embedding_bag),
    BL_RULE("index_select", "TIT", index_select),
    BL_RULE("gather", "TITB", gather),
    BL_RULE("take", "TT", take),
    BL_RULE("index", "TV", index_advanced),
    BL_RULE("_unsafe_index", "TV", index_advanced),
    BL_RULE("index_put", "TVTB", index_put),
    BL_RULE("_unsafe_index_put", "TVTB", index_put),
    BL_RULE("_index_put_impl", "TVTBB", index_put),
    BL_RULE("index_copy", "TITT", write_slices, BL_OVERWRITE),
    BL_RULE("index_add", "TITTN", write_slices, BL_OP_ADD),
    BL_RULE("index_fill", "TITO", index_fill),
    BL_RULE("index_reduce", "TITTSB", scatter_reduce, BY_SLICES),
    BL_RULE("scatter", "TITO", scatter, BL_OVERWRITE),
    BL_RULE("scatter", "TITOS", scatter_reduce, BY_ELEMENTS),
    BL_RULE("scatter_add", "TITT", scatter, BL_OP_ADD),
    BL_RULE("scatter_reduce", "TITTSB", scatter_reduce, BY_ELEMENTS),
    BL_RULE("masked_scatter", "TTT", masked_scatter),
    BL_RULE("put", "TTTB", put),
    {0},
};
