/* Builds graph nodes for the rules. Every function accepts NULL after a failure. */
#ifndef BL_FRONTEND_ATEN_BUILDERS_H
#define BL_FRONTEND_ATEN_BUILDERS_H

#include <math.h>

#include "frontend/aten/arguments.h"
#include "frontend/aten/dtypes.h"
#include "ir/graph/views.h"

static inline bl_dtype dtype_of(const bl_node *node) {
    return node != NULL ? node->dtype : BL_FLOAT32;
}

static inline bl_shape shape_of(const bl_node *node) {
    return node != NULL ? node->shape : (bl_shape){0};
}

static inline bl_node *cast(bl_lowering *call, bl_node *x, bl_dtype dtype) {
    return x == NULL || x->dtype == dtype ? x : bl_graph_cast(call->graph, x, dtype);
}

static inline bl_node *widen(bl_lowering *call, bl_node *x) {
    return cast(call, x, widened(dtype_of(x)));
}

/* Rounds an intermediate result that eager keeps in this dtype. */
static inline bl_node *round_to(bl_lowering *call, bl_node *x, bl_dtype dtype) {
    return widen(call, cast(call, x, dtype));
}

static inline bl_node *read_tensor(bl_lowering *call, bl_traced_tensor *tensor) {
    return bl_traced_read(call->trace, tensor);
}

static inline bl_node *read_widened(bl_lowering *call, bl_traced_tensor *tensor) {
    return widen(call, read_tensor(call, tensor));
}

static inline bl_node *value_at(bl_lowering *call, const char *name) {
    return read_tensor(call, tensor_at(call, name));
}

static inline bl_node *widened_at(bl_lowering *call, const char *name) {
    return read_widened(call, tensor_at(call, name));
}

static inline bl_node *operand_at(bl_lowering *call, const char *name, bl_dtype dtype) {
    return bl_operand(call, bl_argument_at(call, name), dtype);
}

/* Of rank 0, with the dtype of `like`. */
static inline bl_node *constant(bl_lowering *call, const bl_node *like, double value) {
    return bl_graph_real(call->graph, dtype_of(like), value);
}

static inline bl_node *size_node(bl_lowering *call, const bl_size *size, bl_dtype dtype) {
    return cast(call, bl_graph_size(call->graph, size), dtype);
}

static inline bl_node *unary(bl_lowering *call, bl_op op, bl_node *x) {
    return bl_graph_unary(call->graph, op, x);
}

static inline bl_node *binary(bl_lowering *call, bl_op op, bl_node *left, bl_node *right) {
    return bl_graph_binary(call->graph, op, left, right);
}

#define BL_UNARY_BUILDER(name, op)                                                                           \
    static inline bl_node *name(bl_lowering *call, bl_node *x) {                                             \
        return unary(call, BL_OP_##op, x);                                                                   \
    }
BL_UNARY_BUILDER(negate, NEGATE)
BL_UNARY_BUILDER(absolute, ABS)
BL_UNARY_BUILDER(bitwise_not, NOT)
BL_UNARY_BUILDER(square_root, SQRT)
BL_UNARY_BUILDER(exponential, EXP)
BL_UNARY_BUILDER(logarithm, LOG)

#define BL_BINARY_BUILDER(name, op)                                                                          \
    static inline bl_node *name(bl_lowering *call, bl_node *left, bl_node *right) {                          \
        return binary(call, BL_OP_##op, left, right);                                                        \
    }
BL_BINARY_BUILDER(add, ADD)
BL_BINARY_BUILDER(subtract, SUBTRACT)
BL_BINARY_BUILDER(multiply, MULTIPLY)
BL_BINARY_BUILDER(divide, DIVIDE)
BL_BINARY_BUILDER(minimum, MINIMUM)
BL_BINARY_BUILDER(maximum, MAXIMUM)
BL_BINARY_BUILDER(bitwise_and, AND)
BL_BINARY_BUILDER(bitwise_or, OR)
BL_BINARY_BUILDER(equal, EQUAL)
BL_BINARY_BUILDER(not_equal, NOT_EQUAL)
BL_BINARY_BUILDER(less, LESS)
BL_BINARY_BUILDER(less_equal, LESS_EQUAL)

static inline bl_node *where(bl_lowering *call, bl_node *condition, bl_node *if_true, bl_node *if_false) {
    return bl_graph_ternary(call->graph, BL_OP_SELECT, condition, if_true, if_false);
}

/* `value` where the condition holds, and `x` elsewhere. */
static inline bl_node *fill_where(bl_lowering *call, bl_node *condition, double value, bl_node *x) {
    return where(call, condition, constant(call, x, value), x);
}

/* `x` where the condition holds, and zero elsewhere. */
static inline bl_node *zero_unless(bl_lowering *call, bl_node *condition, bl_node *x) {
    return where(call, condition, x, constant(call, x, 0));
}

static inline bl_node *multiply_add(bl_lowering *call, bl_node *left, bl_node *right, bl_node *addend) {
    if (!is_float(dtype_of(left)))
        return add(call, multiply(call, left, right), addend);
    return bl_graph_ternary(call->graph, BL_OP_MULTIPLY_ADD, left, right, addend);
}

static inline bl_node *multiply_constant(bl_lowering *call, bl_node *x, double factor) {
    return multiply(call, x, constant(call, x, factor));
}

static inline bl_node *add_constant(bl_lowering *call, bl_node *x, double amount) {
    return add(call, x, constant(call, x, amount));
}

static inline bl_node *square(bl_lowering *call, bl_node *x) {
    return multiply(call, x, x);
}

static inline bl_node *reciprocal(bl_lowering *call, bl_node *x) {
    return divide(call, constant(call, x, 1), x);
}

static inline bl_node *one_minus(bl_lowering *call, bl_node *x) {
    return subtract(call, constant(call, x, 1), x);
}

static inline bl_node *equals(bl_lowering *call, bl_node *x, double value) {
    return equal(call, x, constant(call, x, value));
}

static inline bl_node *less_than(bl_lowering *call, bl_node *x, double bound) {
    return less(call, x, constant(call, x, bound));
}

static inline bl_node *greater_than(bl_lowering *call, bl_node *x, double bound) {
    return less(call, constant(call, x, bound), x);
}

static inline bl_node *is_nan(bl_lowering *call, bl_node *x) {
    return is_float(dtype_of(x)) ? not_equal(call, x, x) : bl_graph_integer(call->graph, BL_BOOL, 0);
}

static inline bl_node *finite_or_zero(bl_lowering *call, bl_node *x) {
    return zero_unless(call, less_than(call, absolute(call, x), INFINITY), x);
}

/* -1, 0 or 1. NaN gives 0. */
static inline bl_node *sign_of(bl_lowering *call, bl_node *x) {
    return subtract(call, cast(call, greater_than(call, x, 0), dtype_of(x)),
                    cast(call, less_than(call, x, 0), dtype_of(x)));
}

static inline bl_node *sigmoid(bl_lowering *call, bl_node *x) {
    return reciprocal(call, add_constant(call, exponential(call, negate(call, x)), 1));
}

static inline bl_node *broadcast(bl_lowering *call, bl_node *x, const bl_shape *shape) {
    return bl_graph_broadcast(call->graph, x, shape);
}

static inline bl_node *reshape(bl_lowering *call, bl_node *x, const bl_shape *shape) {
    return bl_graph_reshape(call->graph, x, shape);
}

static inline bl_node *filled(bl_lowering *call, bl_dtype dtype, const bl_shape *shape, double value) {
    return broadcast(call, bl_graph_real(call->graph, dtype, value), shape);
}

static inline bl_node *narrow(bl_lowering *call, bl_node *x, int axis, const bl_size *start,
                              const bl_size *count) {
    return bl_graph_slice(call->graph, x, axis, start, count, 1);
}

/* Fails the run unless every element is true. Eager then raises its own exception. */
void bl_require(bl_lowering *call, bl_node *condition, const char *message);

/* The same, for data on which only eager knows its answer, be that a result or an exception. */
void bl_defer_unless(bl_lowering *call, bl_node *condition, const char *message);

/* On bools, ADD and MAXIMUM become OR, and MULTIPLY and MINIMUM become AND. */
bl_op bl_combiner_for(bl_op combiner, bl_dtype dtype);

/* Reduced axes stay, with size 1. */
static inline bl_node *reduce(bl_lowering *call, bl_node *x, bl_op combiner, unsigned axes) {
    return axes == 0 ? x : bl_graph_reduce(call->graph, x, bl_combiner_for(combiner, dtype_of(x)), axes);
}

static inline bl_node *sum(bl_lowering *call, bl_node *x, unsigned axes) {
    return reduce(call, x, BL_OP_ADD, axes);
}

/* By repeated squaring. The exponent is not negative. */
bl_node *bl_integer_power(bl_lowering *call, bl_node *base, int64_t exponent);
bl_node *bl_mean_over(bl_lowering *call, bl_node *x, unsigned axes);
/* Scales each term before adding it. That is less accurate, but the sum does not overflow. */
bl_node *bl_estimate_mean(bl_lowering *call, bl_node *x, unsigned axes);
/* In float64, and exact when all the elements are equal. A mean that is subtracted needs this, since a
 * division by a small deviation magnifies its last bit. */
bl_node *bl_precise_mean(bl_lowering *call, bl_node *x, unsigned axes);
bl_node *bl_norm(bl_lowering *call, bl_node *x, double order, unsigned axes);
/* Drops axes of size 1. */
bl_node *bl_squeeze(bl_lowering *call, bl_node *x, unsigned axes);
bl_node *bl_unsqueeze(bl_lowering *call, bl_node *x, int axis);
bl_node *bl_swap_axes(bl_lowering *call, bl_node *x, int first, int second);
/* Swaps the last two axes. */
bl_node *bl_transpose_matrices(bl_lowering *call, bl_node *x);
/* For floats and integers. Batch axes broadcast. */
bl_node *bl_batched_matmul(bl_lowering *call, bl_node *left, bl_node *right);
/* The largest element, or zero where that is infinite: what to subtract before taking exponentials. */
bl_node *bl_finite_max(bl_lowering *call, bl_node *x, unsigned axes);
bl_node *bl_flip(bl_lowering *call, bl_node *x, unsigned axes);
/* Lays the elements of `x` along one axis of this rank, so that it broadcasts over the others. */
bl_node *bl_along_axis(bl_lowering *call, bl_node *x, int axis, int rank);
/* 0, 1, ..., count - 1, laid along an axis. */
bl_node *bl_iota_along(bl_lowering *call, const bl_size *count, int axis, int rank);
/* A negative amount crops. */
bl_node *bl_pad(bl_lowering *call, bl_node *x, const bl_size *const *before, const bl_size *const *after,
                bl_node *fill);
/* Either bound may be NULL. NaN in any operand comes through, and a zero keeps its sign. */
bl_node *bl_clamp(bl_lowering *call, bl_node *x, bl_node *low, bl_node *high);
/* The lowest value of the dtype: -infinity for a float. */
bl_node *bl_lowest(bl_lowering *call, bl_dtype dtype);
/* Bounds-checks an index from data, and converts it to int64. If it is out of range the run fails, and the
 * result is zero, so it is always safe to use. */
bl_node *bl_checked_index(bl_lowering *call, bl_node *index, const bl_size *size, bool from_end);
/* As take_along_dim. `index` must be in range and have the rank of `x`. The two broadcast on the other axes.
 */
bl_node *bl_take_along(bl_lowering *call, bl_node *x, int axis, bl_node *index);
/* Its transpose: scatter-adds `x` into zeros whose axis has this size. */
bl_node *bl_scatter_add_along(bl_lowering *call, bl_node *x, int axis, bl_node *index, const bl_size *size);

#endif
