#include "frontend/aten/arguments.h"

#include "frontend/aten/builders.h"

const bl_aten_value *bl_argument_at(const bl_lowering *call, const char *name) {
    static const bl_aten_value none = {.kind = BL_ATEN_NONE};
    size_t length = strlen(name);
    for (int index = 0; index < call->argument_count; index++)
        if (call->parameters[index].name_length == length &&
            memcmp(call->parameters[index].name, name, length) == 0)
            return &call->arguments[index];
    return &none;
}

int bl_wrap_axis(bl_lowering *call, const bl_size *axis, int rank) {
    int64_t value = specialize(call, axis);
    int64_t limit = rank > 0 ? rank : 1;
    if (!expect(call, value >= -limit && value < limit))
        return 0;
    return (int)(value < 0 ? value + limit : value);
}

unsigned bl_axes_at(bl_lowering *call, const char *name, int rank) {
    unsigned axes = 0;
    if (is_given(call, name) && bl_argument_at(call, name)->kind == BL_ATEN_INTEGER)
        axes = 1U << axis_at(call, name, rank);
    else
        for (int index = 0; index < length_at(call, name); index++)
            axes |= 1U << bl_wrap_axis(call, item_at(call, name, index)->integer, rank);
    return axes & axes_below(rank);
}

bl_shape bl_sizes_at(bl_lowering *call, const char *name) {
    bl_shape shape = {0};
    for (int axis = 0; axis < length_at(call, name); axis++)
        bl_insert_axis(call, &shape, NULL, shape.rank, item_at(call, name, axis)->integer, NULL);
    return shape;
}

bl_shape bl_shape_at(bl_lowering *call, const char *name) {
    bl_shape shape = bl_sizes_at(call, name);
    for (int axis = 0; axis < shape.rank; axis++)
        expect(call, !is_negative(call, shape.sizes[axis]));
    return shape;
}

void bl_integers_at(bl_lowering *call, const char *name, int count, int64_t *values) {
    int length = length_at(call, name);
    bool fits = expect(call, length == 1 || length == count);
    for (int axis = 0; axis < count; axis++)
        values[axis] = fits ? specialize(call, item_at(call, name, length == 1 ? 0 : axis)->integer) : 1;
}

static double specialize_number(bl_lowering *call, const bl_aten_value *value) {
    if (value->kind == BL_ATEN_BOOL)
        return value->boolean;
    if (value->kind == BL_ATEN_INTEGER)
        return (double)specialize(call, value->integer);
    if (value->real.pinned != NULL)
        *value->real.pinned = true;
    return value->real.hint;
}

double bl_real_at(bl_lowering *call, const char *name) {
    return specialize_number(call, bl_argument_at(call, name));
}

bool bl_is_constant_at(const bl_lowering *call, const char *name, double value) {
    const bl_aten_value *number = bl_argument_at(call, name);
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
        if (size_less(call, constant_size(call, (int64_t)largest), number) ||
            size_less(call, number, constant_size(call, -(int64_t)largest)))
            specialize(call, number);
    } else if (value->kind == BL_ATEN_REAL && value->real.pinned != NULL && dtype != BL_FLOAT64) {
        if (!is_float(dtype) || (isfinite(value->real.hint) && fabs(value->real.hint) > largest))
            return bl_graph_real(call->graph, dtype, specialize_number(call, value));
        bl_node *magnitude = absolute(call, value->real.node);
        bl_node *overflows =
            bitwise_and(call, greater_than(call, magnitude, largest), less_than(call, magnitude, INFINITY));
        bl_require(call, bitwise_not(call, overflows), "a number does not fit the tensor's dtype");
    }
    return bl_operand(call, value, dtype);
}

bl_dtype bl_dtype_of_options(bl_lowering *call, bl_dtype otherwise) {
    if ((is_given(call, "layout") && !text_is(call, "layout", "strided")) ||
        (is_given(call, "device") && !text_is(call, "device", "cpu")) || flag_at(call, "pin_memory"))
        bl_decline(call, "its result is not an ordinary CPU tensor");
    return dtype_at(call, "dtype", otherwise);
}
