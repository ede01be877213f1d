#include "frontend/aten/dtypes.h"

#include <float.h>
#include <math.h>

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
        return bl_dtype_of_parts(value->tensor->dtype);
    if (value->kind == BL_ATEN_REAL || value->kind == BL_ATEN_COMPLEX)
        return call->default_dtype;
    return value->kind == BL_ATEN_INTEGER ? BL_INT64 : BL_BOOL;
}

bl_dtype bl_result_type(const bl_lowering *call, const bl_aten_value *values, int count) {
    /* Tensors with axes outrank those of rank 0, which outrank numbers. A lower-ranking operand matters only
     * if its category is higher. Bool never changes a promotion. */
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
