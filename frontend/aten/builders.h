/* The vocabulary of rules: arguments, sizes and nodes. All of it takes NULL after a failure. */
#ifndef BL_FRONTEND_ATEN_BUILDERS_H
#define BL_FRONTEND_ATEN_BUILDERS_H

#include <math.h>
#include <string.h>

#include "frontend/aten/rule.h"
#include "ir/views.h"

/* Dtypes. */

static inline bool is_float(bl_dtype dtype) {
    return bl_dtype_table[dtype].kind == BL_KIND_FLOAT;
}

static inline bool is_half(bl_dtype dtype) {
    return dtype == BL_FLOAT16 || dtype == BL_BFLOAT16;
}

/* The dtype that arithmetic on this one is done in. */
static inline bl_dtype widened(bl_dtype dtype) {
    return is_half(dtype) ? BL_FLOAT32 : dtype;
}

bl_dtype bl_promote(bl_dtype left, bl_dtype right);
/* As torch.result_type, over the tensors and numbers among `values`. */
bl_dtype bl_result_type(const bl_lowering *call, const bl_aten_value *values, int count);
double bl_largest_finite(bl_dtype dtype);

/* Sizes. A question adds the guard that keeps its answer. */

static inline const bl_size *fixed(bl_lowering *call, int64_t value) {
    return bl_size_constant(call->shapes, value);
}

static inline const bl_size *plus(bl_lowering *call, const bl_size *left, const bl_size *right) {
    return bl_size_add(call->shapes, left, right);
}

static inline const bl_size *minus(bl_lowering *call, const bl_size *left, const bl_size *right) {
    return bl_size_subtract(call->shapes, left, right);
}

static inline const bl_size *times(bl_lowering *call, const bl_size *left, const bl_size *right) {
    return bl_size_multiply(call->shapes, left, right);
}

static inline const bl_size *over(bl_lowering *call, const bl_size *left, const bl_size *right) {
    return bl_size_floor_divide(call->shapes, left, right);
}

static inline const bl_size *over_rounding_up(bl_lowering *call, const bl_size *left, const bl_size *right) {
    return over(call, plus(call, left, minus(call, right, fixed(call, 1))), right);
}

static inline bool same_size(bl_lowering *call, const bl_size *left, const bl_size *right) {
    return left != NULL && right != NULL &&
           (left == right || bl_shapes_decide(call->shapes, left, BL_EQUAL, right));
}

static inline bool size_is(bl_lowering *call, const bl_size *size, int64_t value) {
    return bl_size_is_constant(size) ? size->value == value : same_size(call, size, fixed(call, value));
}

static inline bool below(bl_lowering *call, const bl_size *left, const bl_size *right) {
    return left != NULL && right != NULL && bl_shapes_decide(call->shapes, left, BL_LESS, right);
}

static inline bool is_negative(bl_lowering *call, const bl_size *size) {
    return below(call, size, fixed(call, 0));
}

static inline int64_t specialize(bl_lowering *call, const bl_size *size) {
    return size != NULL ? bl_shapes_specialize(call->shapes, size) : 0;
}

static inline const bl_size *element_count(bl_lowering *call, const bl_shape *shape) {
    return bl_shape_element_count(call->shapes, shape);
}

static inline bool is_empty(bl_lowering *call, const bl_shape *shape) {
    return bl_traced_is_empty(call->shapes, shape);
}

/* For what eager demands of sizes. It held in the recorded call, and asking adds its guard. */
static inline bool expect(bl_lowering *call, bool condition) {
    if (!condition)
        bl_decline(call, "its sizes are outside what the rule covers");
    return condition;
}

/* Eager refuses a tensor whose element count overflows, even one that no kernel of ours would ever fill. */
static inline void expect_countable(bl_lowering *call, const bl_shape *shape) {
    expect(call, below(call, element_count(call, shape), fixed(call, INT64_MAX / 8)));
}

bool bl_same_shape(bl_lowering *call, const bl_shape *left, const bl_shape *right);
/* Widens `shape` to cover `other`. */
void bl_broadcast_shape(bl_lowering *call, bl_shape *shape, const bl_shape *other);
/* `layout` may be NULL. Inserting declines at the largest rank. */
void bl_insert_axis(bl_lowering *call, bl_shape *shape, bl_access *layout, int axis, const bl_size *size,
                    const bl_size *stride);
void bl_remove_axis(bl_shape *shape, bl_access *layout, int axis);
bl_shape bl_without_axes(const bl_shape *shape, unsigned axes);
/* The product of the sizes on these axes. */
const bl_size *bl_count_over(bl_lowering *call, const bl_shape *shape, unsigned axes);

static inline unsigned axes_below(int rank) {
    return (1U << rank) - 1;
}

static inline bool has_axis(unsigned axes, int axis) {
    return (axes >> axis & 1) != 0;
}

/* Arguments, by their place in the schema. */

static inline bool is_number(const bl_aten_value *value) {
    return value->kind == BL_ATEN_BOOL || value->kind == BL_ATEN_INTEGER || value->kind == BL_ATEN_REAL;
}

static inline bl_aten_value tensor_value(bl_traced_tensor *tensor) {
    return (bl_aten_value){.kind = tensor != NULL ? BL_ATEN_TENSOR : BL_ATEN_NONE, .tensor = tensor};
}

static inline bool is_given(const bl_lowering *call, int place) {
    return place < call->argument_count && call->arguments[place].kind != BL_ATEN_NONE;
}

/* NULL unless the argument is a tensor. */
static inline bl_traced_tensor *tensor_at(const bl_lowering *call, int place) {
    return call->arguments[place].kind == BL_ATEN_TENSOR ? call->arguments[place].tensor : NULL;
}

static inline const bl_size *size_at(const bl_lowering *call, int place) {
    return call->arguments[place].integer;
}

static inline int64_t integer_at(bl_lowering *call, int place) {
    return specialize(call, size_at(call, place));
}

static inline bool flag_at(const bl_lowering *call, int place) {
    return is_given(call, place) && call->arguments[place].boolean;
}

static inline bool text_is(const bl_lowering *call, int place, const char *text) {
    return is_given(call, place) && strcmp(call->arguments[place].text, text) == 0;
}

static inline bl_dtype dtype_at(const bl_lowering *call, int place, bl_dtype otherwise) {
    return is_given(call, place) ? call->arguments[place].dtype : otherwise;
}

static inline int length_at(const bl_lowering *call, int place) {
    return is_given(call, place) ? call->arguments[place].list.count : 0;
}

static inline const bl_aten_value *item_at(const bl_lowering *call, int place, int index) {
    return &call->arguments[place].list.items[index];
}

/* Counts a negative axis from the end. A tensor of rank 0 takes 0 and -1, and both give 0. */
int bl_wrap_axis(bl_lowering *call, const bl_size *axis, int rank);

static inline int axis_at(bl_lowering *call, int place, int rank) {
    return bl_wrap_axis(call, size_at(call, place), rank);
}

/* One axis or a list of them, as bits. None gives no bits. */
unsigned bl_axes_at(bl_lowering *call, int place, int rank);
bl_shape bl_sizes_at(bl_lowering *call, int place);
/* The sizes of a new tensor, which eager wants to be at least zero. */
bl_shape bl_shape_at(bl_lowering *call, int place);
/* One constant for each of `count` axes, where a list of one stands for all. */
void bl_integers_at(bl_lowering *call, int place, int count, int64_t *values);
/* A number's value, which is guarded from here on. */
double bl_real_at(bl_lowering *call, int place);
/* Whether the argument is a number that is `value` in every call. Adds no guard. */
bool bl_always_is(const bl_lowering *call, int place, double value);
/* A tensor or a number, converted as by a cast. NULL for anything else. */
bl_node *bl_operand(bl_lowering *call, const bl_aten_value *value, bl_dtype dtype);
/* The same, where eager refuses a number that does not fit the dtype. */
bl_node *bl_checked_operand(bl_lowering *call, const bl_aten_value *value, bl_dtype dtype);
/* Declines unless BL_OPTIONS, from this place on, ask for an ordinary CPU tensor. Returns their dtype. */
bl_dtype bl_options_at(bl_lowering *call, int place, bl_dtype otherwise);

/* Nodes. */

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

static inline bl_node *value_at(bl_lowering *call, int place) {
    return read_tensor(call, tensor_at(call, place));
}

static inline bl_node *wide_at(bl_lowering *call, int place) {
    return widen(call, value_at(call, place));
}

static inline bl_node *operand_at(bl_lowering *call, int place, bl_dtype dtype) {
    return bl_operand(call, &call->arguments[place], dtype);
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
BL_UNARY_BUILDER(invert, NOT)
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
BL_BINARY_BUILDER(both, AND)
BL_BINARY_BUILDER(either, OR)
BL_BINARY_BUILDER(equal, EQUAL)
BL_BINARY_BUILDER(unequal, NOT_EQUAL)
BL_BINARY_BUILDER(less, LESS)
BL_BINARY_BUILDER(at_most, LESS_EQUAL)

static inline bl_node *choose(bl_lowering *call, bl_node *condition, bl_node *if_true, bl_node *if_false) {
    return bl_graph_ternary(call->graph, BL_OP_SELECT, condition, if_true, if_false);
}

/* `value` where the condition holds, and `x` elsewhere. */
static inline bl_node *replace(bl_lowering *call, bl_node *condition, double value, bl_node *x) {
    return choose(call, condition, constant(call, x, value), x);
}

/* `x` where the condition holds, and zero elsewhere. */
static inline bl_node *keep(bl_lowering *call, bl_node *condition, bl_node *x) {
    return choose(call, condition, x, constant(call, x, 0));
}

static inline bl_node *multiply_add(bl_lowering *call, bl_node *left, bl_node *right, bl_node *addend) {
    if (!is_float(dtype_of(left)))
        return add(call, multiply(call, left, right), addend);
    return bl_graph_ternary(call->graph, BL_OP_MULTIPLY_ADD, left, right, addend);
}

static inline bl_node *scale(bl_lowering *call, bl_node *x, double factor) {
    return multiply(call, x, constant(call, x, factor));
}

static inline bl_node *shift(bl_lowering *call, bl_node *x, double amount) {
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

static inline bl_node *under(bl_lowering *call, bl_node *x, double bound) {
    return less(call, x, constant(call, x, bound));
}

static inline bl_node *above(bl_lowering *call, bl_node *x, double bound) {
    return less(call, constant(call, x, bound), x);
}

static inline bl_node *is_nan(bl_lowering *call, bl_node *x) {
    return is_float(dtype_of(x)) ? unequal(call, x, x) : bl_graph_integer(call->graph, BL_BOOL, 0);
}

static inline bl_node *finite_or_zero(bl_lowering *call, bl_node *x) {
    return keep(call, under(call, absolute(call, x), INFINITY), x);
}

/* -1, 0 or 1. NaN gives 0. */
static inline bl_node *sign_of(bl_lowering *call, bl_node *x) {
    return subtract(call, cast(call, above(call, x, 0), dtype_of(x)),
                    cast(call, under(call, x, 0), dtype_of(x)));
}

static inline bl_node *sigmoid(bl_lowering *call, bl_node *x) {
    return reciprocal(call, shift(call, exponential(call, negate(call, x)), 1));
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

/* On bools, the combiners that stand for arithmetic become AND and OR. */
bl_op bl_combiner_for(bl_op combiner, bl_dtype dtype);

/* Reduced axes stay, with size 1. */
static inline bl_node *reduce(bl_lowering *call, bl_node *x, bl_op combiner, unsigned axes) {
    return axes == 0 ? x : bl_graph_reduce(call->graph, x, bl_combiner_for(combiner, dtype_of(x)), axes);
}

static inline bl_node *sum(bl_lowering *call, bl_node *x, unsigned axes) {
    return reduce(call, x, BL_OP_ADD, axes);
}

bl_node *bl_average(bl_lowering *call, bl_node *x, unsigned axes);
/* Scales each term before adding it. That is less accurate, but the sum does not overflow. */
bl_node *bl_estimate_average(bl_lowering *call, bl_node *x, unsigned axes);
/* In float64, and exact when all the elements are equal. A mean that is subtracted needs this, since a
 * division by a small deviation magnifies its last bit. */
bl_node *bl_precise_average(bl_lowering *call, bl_node *x, unsigned axes);
bl_node *bl_norm(bl_lowering *call, bl_node *x, double order, unsigned axes);
/* Drops axes of size 1. */
bl_node *bl_squeeze(bl_lowering *call, bl_node *x, unsigned axes);
bl_node *bl_unsqueeze(bl_lowering *call, bl_node *x, int axis);
bl_node *bl_swap_axes(bl_lowering *call, bl_node *x, int first, int second);
/* Swaps the last two axes. */
bl_node *bl_transpose_matrices(bl_lowering *call, bl_node *x);
/* Of any numbers. Batch axes broadcast. */
bl_node *bl_matrix_product(bl_lowering *call, bl_node *left, bl_node *right);
/* The largest element, or zero where that is infinite: what to subtract before taking exponentials. */
bl_node *bl_finite_peak(bl_lowering *call, bl_node *x, unsigned axes);
bl_node *bl_flip(bl_lowering *call, bl_node *x, unsigned axes);
/* Lays the elements of `x` along one axis of this rank, so that it broadcasts over the others. */
bl_node *bl_along(bl_lowering *call, bl_node *x, int axis, int rank);
/* 0, 1, ..., count - 1, laid along an axis. */
bl_node *bl_positions(bl_lowering *call, const bl_size *count, int axis, int rank);
/* A negative amount cuts. */
bl_node *bl_pad(bl_lowering *call, bl_node *x, const bl_size *const *before, const bl_size *const *after,
                bl_node *fill);
/* Either bound may be NULL. NaN in any operand comes through, and a zero keeps its sign. */
bl_node *bl_clamp(bl_lowering *call, bl_node *x, bl_node *low, bl_node *high);
/* The value that no other is below: -infinity for a float. */
bl_node *bl_lowest(bl_lowering *call, bl_dtype dtype);
/* An index from data, as int64. The run fails if it is out of range, and the result never is. */
bl_node *bl_checked_index(bl_lowering *call, bl_node *index, const bl_size *size, bool from_end);
/* Replaces an axis of `x` by the one that `index` has. The index is in range, and has the rank of `x`. The
 * two broadcast on the other axes. */
bl_node *bl_take_along(bl_lowering *call, bl_node *x, int axis, bl_node *index);
/* The reverse: sums `x` into zeros whose axis has this size. */
bl_node *bl_add_along(bl_lowering *call, bl_node *x, int axis, bl_node *index, const bl_size *size);

#endif
