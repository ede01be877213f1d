#include "frontend/aten/builders.h"

void bl_require(bl_lowering *call, bl_node *condition, const char *message) {
    if (condition == NULL)
        return;
    /* The graph does not deduplicate effects, and every layer of a model may check the same index. */
    for (size_t id = (size_t)condition->id; id < call->graph->nodes.count; id++) {
        const bl_node *node = call->graph->nodes.items[id];
        if (node->op == BL_OP_REQUIRE && node->operands[0] == condition)
            return;
    }
    bl_graph_require(call->graph, condition, message);
}

void bl_defer_unless(bl_lowering *call, bl_node *condition, const char *message) {
    call->trace->may_defer = true;
    bl_require(call, condition, message);
}

bl_op bl_combiner_for(bl_op combiner, bl_dtype dtype) {
    if (dtype != BL_BOOL)
        return combiner;
    if (combiner == BL_OP_ADD || combiner == BL_OP_MAXIMUM)
        return BL_OP_OR;
    return combiner == BL_OP_MULTIPLY || combiner == BL_OP_MINIMUM ? BL_OP_AND : combiner;
}

bl_node *bl_integer_power(bl_lowering *call, bl_node *base, int64_t exponent) {
    if (exponent <= 1)
        return exponent == 1 ? base : constant(call, base, 1);
    bl_node *even = square(call, bl_integer_power(call, base, exponent / 2));
    return exponent % 2 == 0 ? even : multiply(call, even, base);
}

bl_node *bl_mean_over(bl_lowering *call, bl_node *x, unsigned axes) {
    if (x == NULL)
        return NULL;
    return divide(call, sum(call, x, axes), size_node(call, bl_count_over(call, &x->shape, axes), x->dtype));
}

bl_node *bl_estimate_mean(bl_lowering *call, bl_node *x, unsigned axes) {
    if (x == NULL)
        return NULL;
    bl_node *count = size_node(call, bl_count_over(call, &x->shape, axes), x->dtype);
    return sum(call, multiply(call, x, reciprocal(call, count)), axes);
}

bl_node *bl_precise_mean(bl_lowering *call, bl_node *x, unsigned axes) {
    if (dtype_of(x) != BL_FLOAT64)
        return bl_mean_over(call, cast(call, x, BL_FLOAT64), axes);
    /* There is no wider type, so a second pass measures the error of the first. */
    bl_node *estimate = bl_estimate_mean(call, x, axes);
    bl_node *error = bl_mean_over(call, subtract(call, x, estimate), axes);
    return add(call, estimate, finite_or_zero(call, error));
}

bl_node *bl_norm(bl_lowering *call, bl_node *x, double order, unsigned axes) {
    if (order == 2 && axes != 0)
        return square_root(call, sum(call, square(call, x), axes));
    if (order == 0)
        return sum(call, cast(call, cast(call, x, BL_BOOL), dtype_of(x)), axes);
    x = absolute(call, x);
    if (order == 1 || axes == 0)
        return sum(call, x, axes);
    if (isinf(order))
        return reduce(call, x, order > 0 ? BL_OP_MAXIMUM : BL_OP_MINIMUM, axes);
    bl_node *total = sum(call, binary(call, BL_OP_POWER, x, constant(call, x, order)), axes);
    /* Eager rounds the order first, so one beyond float32 takes the power zero. */
    double root = dtype_of(x) == BL_FLOAT32 ? 1 / (float)order : 1 / order;
    return binary(call, BL_OP_POWER, total, constant(call, x, root));
}

bl_node *bl_squeeze(bl_lowering *call, bl_node *x, unsigned axes) {
    if (x == NULL)
        return NULL;
    bl_shape shape = bl_without_axes(&x->shape, axes);
    return reshape(call, x, &shape);
}

bl_node *bl_unsqueeze(bl_lowering *call, bl_node *x, int axis) {
    if (x == NULL)
        return NULL;
    bl_shape shape = x->shape;
    bl_insert_axis(call, &shape, NULL, axis, constant_size(call, 1), NULL);
    return reshape(call, x, &shape);
}

bl_node *bl_swap_axes(bl_lowering *call, bl_node *x, int first, int second) {
    int order[BL_MAX_RANK];
    for (int axis = 0; axis < BL_MAX_RANK; axis++)
        order[axis] = axis;
    order[first] = second;
    order[second] = first;
    return bl_graph_permute(call->graph, x, order);
}

bl_node *bl_transpose_matrices(bl_lowering *call, bl_node *x) {
    return x != NULL ? bl_swap_axes(call, x, x->shape.rank - 2, x->shape.rank - 1) : NULL;
}

static bl_node *with_batch(bl_lowering *call, bl_node *matrices, bl_shape batch) {
    for (int axis = matrices->shape.rank - 2; axis < matrices->shape.rank; axis++)
        batch.sizes[batch.rank++] = matrices->shape.sizes[axis];
    return broadcast(call, matrices, &batch);
}

bl_node *bl_batched_matmul(bl_lowering *call, bl_node *left, bl_node *right) {
    if (left == NULL || right == NULL)
        return NULL;
    int rank = left->shape.rank;
    if (rank < 2 || rank != right->shape.rank)
        return bl_decline(call, "its operands are not matrices of one rank");
    if (!expect(call, same_size(call, left->shape.sizes[rank - 1], right->shape.sizes[rank - 2])))
        return NULL;
    if (!is_float(left->dtype) && left->dtype != BL_INT32) {
        bl_node *terms = multiply(call, bl_unsqueeze(call, left, rank), bl_unsqueeze(call, right, rank - 2));
        return bl_squeeze(call, sum(call, terms, 1U << (rank - 1)), 1U << (rank - 1));
    }
    bl_shape batch = bl_without_axes(&left->shape, 3U << (rank - 2));
    bl_shape other = bl_without_axes(&right->shape, 3U << (rank - 2));
    bl_broadcast_shape(call, &batch, &other);
    return bl_graph_matmul(call->graph, with_batch(call, left, batch), with_batch(call, right, batch));
}

bl_node *bl_finite_max(bl_lowering *call, bl_node *x, unsigned axes) {
    bl_node *largest = reduce(call, x, BL_OP_MAXIMUM, axes);
    return fill_where(call, equals(call, absolute(call, largest), INFINITY), 0, largest);
}

bl_node *bl_flip(bl_lowering *call, bl_node *x, unsigned axes) {
    if (x == NULL || is_empty(call, &x->shape))
        return x;
    bl_access access = bl_access_dense(call->shapes, &x->shape);
    for (int axis = 0; axis < x->shape.rank; axis++) {
        if (!has_axis(axes, axis))
            continue;
        const bl_size *last = minus(call, x->shape.sizes[axis], constant_size(call, 1));
        access.offset = plus(call, access.offset, times(call, last, access.strides[axis]));
        access.strides[axis] = minus(call, constant_size(call, 0), access.strides[axis]);
    }
    return bl_graph_view(call->graph, x, &x->shape, &access);
}

bl_node *bl_along_axis(bl_lowering *call, bl_node *x, int axis, int rank) {
    if (x == NULL)
        return NULL;
    bl_shape shape = {.rank = rank};
    for (int other = 0; other < rank; other++)
        shape.sizes[other] = other == axis ? element_count(call, &x->shape) : constant_size(call, 1);
    return reshape(call, x, &shape);
}

bl_node *bl_iota_along(bl_lowering *call, const bl_size *count, int axis, int rank) {
    return bl_along_axis(call, bl_graph_iota(call->graph, count), axis, rank);
}

bl_node *bl_pad(bl_lowering *call, bl_node *x, const bl_size *const *before, const bl_size *const *after,
                bl_node *fill) {
    const bl_size *zero = constant_size(call, 0);
    const bl_size *added_before[BL_MAX_RANK];
    const bl_size *added_after[BL_MAX_RANK];
    bl_shape shape = shape_of(x);
    bool grows = false;
    for (int axis = 0; axis < shape.rank; axis++) {
        added_before[axis] = before[axis] == NULL || is_negative(call, before[axis]) ? zero : before[axis];
        added_after[axis] = after[axis] == NULL || is_negative(call, after[axis]) ? zero : after[axis];
        grows = grows || added_before[axis] != zero || added_after[axis] != zero;
        const bl_size *cut_before =
            before[axis] != NULL ? minus(call, added_before[axis], before[axis]) : zero;
        const bl_size *cut_after = after[axis] != NULL ? minus(call, added_after[axis], after[axis]) : zero;
        const bl_size *left = minus(call, shape.sizes[axis], plus(call, cut_before, cut_after));
        if (!expect(call, !is_negative(call, left)))
            return NULL;
        if (left != shape.sizes[axis])
            x = narrow(call, x, axis, cut_before, left);
    }
    return grows ? bl_graph_pad(call->graph, x, added_before, added_after, fill) : x;
}

/* Whether the bound replaces the value. With a constant bound, this is one comparison. */
static bl_node *or_nan(bl_lowering *call, bl_node *exceeded, bl_node *bound) {
    if (!is_float(bound->dtype) || (bound->op == BL_OP_CONSTANT && !isnan(bound->constant.real)))
        return exceeded;
    return bitwise_or(call, exceeded, is_nan(call, bound));
}

bl_node *bl_clamp(bl_lowering *call, bl_node *x, bl_node *low, bl_node *high) {
    if (low != NULL)
        x = where(call, or_nan(call, less(call, x, low), low), low, x);
    if (high != NULL)
        x = where(call, or_nan(call, less(call, high, x), high), high, x);
    return x;
}

bl_node *bl_lowest(bl_lowering *call, bl_dtype dtype) {
    if (is_float(dtype))
        return bl_graph_real(call->graph, dtype, -INFINITY);
    if (bl_dtype_table[dtype].kind != BL_KIND_SIGNED)
        return bl_graph_integer(call->graph, dtype, 0);
    return bl_graph_integer(call->graph, dtype, -(INT64_MAX >> (64 - 8 * bl_dtype_table[dtype].bytes)) - 1);
}

/* Finds the least and greatest value of an index that is built only from iotas and sizes. */
static bool find_bounds(bl_lowering *call, const bl_node *index, int depth, const bl_size **bounds) {
    enum { DEPTH_LIMIT = 6, MAGNITUDE_LIMIT = INT32_MAX };
    if (depth > DEPTH_LIMIT || index->dtype != BL_INT64)
        return false;
    const bl_size *other[2];
    switch (index->op) {
    case BL_OP_CONSTANT:
    case BL_OP_SIZE:
        bounds[0] = index->op == BL_OP_SIZE ? index->size : constant_size(call, index->constant.integer);
        bounds[1] = bounds[0];
        return bounds[0] != NULL && bounds[0]->hint > -MAGNITUDE_LIMIT && bounds[0]->hint < MAGNITUDE_LIMIT;
    case BL_OP_IOTA:
        bounds[0] = constant_size(call, 0);
        bounds[1] = minus(call, element_count(call, &index->shape), constant_size(call, 1));
        return true;
    case BL_OP_VIEW:
        return find_bounds(call, index->operands[0], depth + 1, bounds);
    case BL_OP_ADD:
        if (!find_bounds(call, index->operands[0], depth + 1, bounds) ||
            !find_bounds(call, index->operands[1], depth + 1, other))
            return false;
        bounds[0] = plus(call, bounds[0], other[0]);
        bounds[1] = plus(call, bounds[1], other[1]);
        return true;
    default:
        return false;
    }
}

bl_node *bl_checked_index(bl_lowering *call, bl_node *index, const bl_size *size, bool from_end) {
    if (index == NULL)
        return NULL;
    if (size_is(call, size, 0))
        return is_empty(call, &index->shape) ? cast(call, index, BL_INT64)
                                             : bl_decline(call, "it indexes an empty axis");
    index = cast(call, index, BL_INT64);
    /* A guard on sizes is cheaper than a test of each element, and cannot fail a run half way. */
    const bl_size *bounds[2];
    if (index != NULL && find_bounds(call, index, 0, bounds) && !is_negative(call, bounds[0]) &&
        size_less(call, bounds[1], size))
        return index;
    bl_node *count = size_node(call, size, BL_INT64);
    if (from_end)
        index = where(call, less_than(call, index, 0), add(call, index, count), index);
    bl_node *in_range =
        bitwise_and(call, less_equal(call, constant(call, index, 0), index), less(call, index, count));
    bl_require(call, in_range, "an index is out of range");
    return zero_unless(call, in_range, index);
}

/* The access to a dense value of shape `whole`, with stride zero on `axis`. Scales `index` into the
 * displacement along that axis. */
static bl_access access_beside(bl_lowering *call, const bl_shape *whole, int axis, bl_node **index) {
    bl_access access = bl_access_dense(call->shapes, whole);
    *index = multiply(call, *index, size_node(call, access.strides[axis], BL_INT64));
    for (int other = 0; other < whole->rank; other++)
        if (other == axis || size_is(call, whole->sizes[other], 1))
            access.strides[other] = constant_size(call, 0);
    return access;
}

bl_node *bl_take_along(bl_lowering *call, bl_node *x, int axis, bl_node *index) {
    if (x == NULL || index == NULL)
        return NULL;
    bl_shape shape = x->shape;
    shape.sizes[axis] = constant_size(call, 1);
    bl_broadcast_shape(call, &shape, &index->shape);
    bl_access access = access_beside(call, &x->shape, axis, &index);
    return bl_graph_gather(call->graph, x, broadcast(call, index, &shape), &access);
}

bl_node *bl_scatter_add_along(bl_lowering *call, bl_node *x, int axis, bl_node *index, const bl_size *size) {
    if (x == NULL)
        return NULL;
    bl_shape whole = x->shape;
    whole.sizes[axis] = size;
    bl_access access = access_beside(call, &whole, axis, &index);
    return bl_graph_scatter(call->graph, filled(call, x->dtype, &whole, 0), x,
                            broadcast(call, index, &x->shape), &access, BL_OP_ADD);
}
