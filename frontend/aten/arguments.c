/* Reading a rule's arguments, and eager's type promotion. */
#include "frontend/aten/builders.h"

#include <float.h>

/* Bools, integers, floats. */
static int category(bl_dtype dtype) {
    if (dtype == BL_BOOL)
        return 0;
    return is_float(dtype) ? 2 : 1;
}

bl_dtype bl_promote(bl_dtype left, bl_dtype right) {
    if (left == right)
        return left;
    if (category(left) != category(right))
        return category(left) > category(right) ? left : right;
    if (bl_dtype_table[left].bytes == bl_dtype_table[right].bytes)
        return is_float(left) ? BL_FLOAT32 : BL_INT16;
    return bl_dtype_table[left].bytes > bl_dtype_table[right].bytes ? left : right;
}

static bl_dtype own_dtype(const bl_lowering *call, const bl_aten_value *value) {
    if (value->kind == BL_ATEN_TENSOR)
        return value->tensor->dtype;
    if (value->kind == BL_ATEN_REAL)
        return call->default_dtype;
    return value->kind == BL_ATEN_INTEGER ? BL_INT64 : BL_BOOL;
}

bl_dtype bl_result_type(const bl_lowering *call, const bl_aten_value *values, int count) {
    /* A weaker operand counts only if it is of a higher category. Bool never changes a promotion. */
    enum { WITH_AXES, WITHOUT_AXES, NUMBER, STRENGTHS };
    bl_dtype promoted[STRENGTHS] = {BL_BOOL, BL_BOOL, BL_BOOL};
    for (int index = 0; index < count; index++) {
        int strength = NUMBER;
        if (values[index].kind == BL_ATEN_TENSOR)
            strength = values[index].tensor->shape.rank > 0 ? WITH_AXES : WITHOUT_AXES;
        promoted[strength] = bl_promote(promoted[strength], own_dtype(call, &values[index]));
    }
    bl_dtype result = BL_BOOL;
    for (int strength = 0; strength < STRENGTHS; strength++)
        if (category(promoted[strength]) > category(result))
            result = promoted[strength];
    return result;
}

double bl_largest_finite(bl_dtype dtype) {
    switch (dtype) {
    case BL_FLOAT16:
        return 0x1.ffcp15;
    case BL_BFLOAT16:
        return 0x1.fep127;
    case BL_FLOAT32:
        return FLT_MAX;
    case BL_FLOAT64:
        return DBL_MAX;
    default:
        return ldexp(1, 8 * bl_dtype_table[dtype].bytes - (bl_dtype_table[dtype].kind == BL_KIND_SIGNED)) - 1;
    }
}

int bl_wrap_axis(bl_lowering *call, const bl_size *axis, int rank) {
    int64_t value = specialize(call, axis);
    int64_t limit = rank > 0 ? rank : 1;
    if (!expect(call, value >= -limit && value < limit))
        return 0;
    return (int)(value < 0 ? value + limit : value);
}

unsigned bl_axes_at(bl_lowering *call, int place, int rank) {
    unsigned axes = 0;
    if (is_given(call, place) && call->arguments[place].kind == BL_ATEN_INTEGER)
        axes = 1U << axis_at(call, place, rank);
    else
        for (int index = 0; index < length_at(call, place); index++)
            axes |= 1U << bl_wrap_axis(call, item_at(call, place, index)->integer, rank);
    return axes & axes_below(rank);
}

bl_shape bl_sizes_at(bl_lowering *call, int place) {
    bl_shape shape = {0};
    for (int axis = 0; axis < length_at(call, place); axis++)
        bl_insert_axis(call, &shape, NULL, shape.rank, item_at(call, place, axis)->integer, NULL);
    return shape;
}

bl_shape bl_shape_at(bl_lowering *call, int place) {
    bl_shape shape = bl_sizes_at(call, place);
    for (int axis = 0; axis < shape.rank; axis++)
        expect(call, !is_negative(call, shape.sizes[axis]));
    return shape;
}

void bl_integers_at(bl_lowering *call, int place, int count, int64_t *values) {
    int length = length_at(call, place);
    bool fits = expect(call, length == 1 || length == count);
    for (int axis = 0; axis < count; axis++)
        values[axis] = fits ? specialize(call, item_at(call, place, length == 1 ? 0 : axis)->integer) : 1;
}

static double pinned(bl_lowering *call, const bl_aten_value *value) {
    if (value->kind == BL_ATEN_BOOL)
        return value->boolean;
    if (value->kind == BL_ATEN_INTEGER)
        return (double)specialize(call, value->integer);
    if (value->real.pinned != NULL)
        *value->real.pinned = true;
    return value->real.hint;
}

double bl_real_at(bl_lowering *call, int place) {
    return pinned(call, &call->arguments[place]);
}

bool bl_always_is(const bl_lowering *call, int place, double value) {
    const bl_aten_value *number = &call->arguments[place];
    if (number->kind == BL_ATEN_BOOL)
        return number->boolean == value;
    if (number->kind == BL_ATEN_INTEGER)
        return bl_size_is_constant(number->integer) && (double)number->integer->value == value;
    return number->kind == BL_ATEN_REAL && number->real.pinned == NULL && number->real.hint == value;
}

bl_node *bl_operand(bl_lowering *call, const bl_aten_value *value, bl_dtype dtype) {
    switch (value->kind) {
    case BL_ATEN_TENSOR:
        return cast(call, read_tensor(call, value->tensor), dtype);
    case BL_ATEN_BOOL:
        return bl_graph_integer(call->graph, dtype, value->boolean);
    case BL_ATEN_INTEGER:
        return size_node(call, value->integer, dtype);
    case BL_ATEN_REAL:
        if (value->real.pinned == NULL)
            return bl_graph_real(call->graph, dtype, value->real.hint);
        return cast(call, value->real.node, dtype);
    default:
        return NULL;
    }
}

bl_node *bl_checked_operand(bl_lowering *call, const bl_aten_value *value, bl_dtype dtype) {
    double largest = bl_largest_finite(dtype);
    if (value->kind == BL_ATEN_INTEGER && dtype != BL_BOOL && largest < 0x1p62) {
        const bl_size *number = value->integer;
        if (below(call, fixed(call, (int64_t)largest), number) ||
            below(call, number, fixed(call, -(int64_t)largest)))
            specialize(call, number);
    } else if (value->kind == BL_ATEN_REAL && value->real.pinned != NULL && dtype != BL_FLOAT64) {
        if (!is_float(dtype) || (isfinite(value->real.hint) && fabs(value->real.hint) > largest))
            return bl_graph_real(call->graph, dtype, pinned(call, value));
        bl_node *magnitude = absolute(call, value->real.node);
        bl_node *overflows = both(call, above(call, magnitude, largest), under(call, magnitude, INFINITY));
        bl_require(call, invert(call, overflows), "a number does not fit the tensor's dtype");
    }
    return bl_operand(call, value, dtype);
}

bl_dtype bl_options_at(bl_lowering *call, int place, bl_dtype otherwise) {
    if ((is_given(call, place + 1) && !text_is(call, place + 1, "strided")) ||
        (is_given(call, place + 2) && !text_is(call, place + 2, "cpu")) || flag_at(call, place + 3))
        bl_decline(call, "its result is not an ordinary CPU tensor");
    return dtype_at(call, place, otherwise);
}
