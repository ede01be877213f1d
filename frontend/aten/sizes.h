/* Arithmetic on symbolic sizes and shapes. A comparison is decided on the recorded sizes, and adds a guard on
 * its outcome. Every function accepts NULL after a failure. */
#ifndef BL_FRONTEND_ATEN_SIZES_H
#define BL_FRONTEND_ATEN_SIZES_H

#include "frontend/aten/rule.h"
#include "ir/graph/views.h"

static inline const bl_size *constant_size(bl_lowering *call, int64_t value) {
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

static inline const bl_size *floor_quotient(bl_lowering *call, const bl_size *left, const bl_size *right) {
    return bl_size_floor_divide(call->shapes, left, right);
}

static inline const bl_size *ceiling_quotient(bl_lowering *call, const bl_size *left, const bl_size *right) {
    return floor_quotient(call, plus(call, left, minus(call, right, constant_size(call, 1))), right);
}

static inline bool same_size(bl_lowering *call, const bl_size *left, const bl_size *right) {
    return left != NULL && right != NULL &&
           (left == right || bl_shapes_decide(call->shapes, left, BL_EQUAL, right));
}

static inline bool size_is(bl_lowering *call, const bl_size *size, int64_t value) {
    return bl_size_is_constant(size) ? size->value == value
                                     : same_size(call, size, constant_size(call, value));
}

static inline bool size_less(bl_lowering *call, const bl_size *left, const bl_size *right) {
    return left != NULL && right != NULL && bl_shapes_decide(call->shapes, left, BL_LESS, right);
}

static inline bool is_negative(bl_lowering *call, const bl_size *size) {
    return size_less(call, size, constant_size(call, 0));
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

/* Declines unless a condition that eager checks on sizes holds. It held in the recorded call, so the point is
 * the guard that evaluating it adds. */
static inline bool expect(bl_lowering *call, bool condition) {
    if (!condition)
        bl_decline(call, "its sizes are outside what the rule covers");
    return condition;
}

/* Eager refuses a tensor whose element count overflows, even one that no kernel of ours would ever fill. */
static inline void expect_countable(bl_lowering *call, const bl_shape *shape) {
    expect(call, size_less(call, element_count(call, shape), constant_size(call, INT64_MAX / 8)));
}

bool bl_same_shape(bl_lowering *call, const bl_shape *left, const bl_shape *right);
/* Broadcasts `shape` with `other`, in place. */
void bl_broadcast_shape(bl_lowering *call, bl_shape *shape, const bl_shape *other);
/* `layout` may be NULL. Declines if the rank would pass BL_MAX_RANK. */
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

#endif
