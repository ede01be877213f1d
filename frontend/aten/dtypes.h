/* Kinds of dtypes, and eager's type promotion. */
#ifndef BL_FRONTEND_ATEN_DTYPES_H
#define BL_FRONTEND_ATEN_DTYPES_H

#include "frontend/aten/rule.h"

static inline bool is_float(bl_dtype dtype) {
    return bl_dtype_table[dtype].kind == BL_KIND_FLOAT;
}

static inline bool is_half(bl_dtype dtype) {
    return dtype == BL_FLOAT16 || dtype == BL_BFLOAT16;
}

/* The dtype of arithmetic on this one: torch's opmath type. */
static inline bl_dtype widened(bl_dtype dtype) {
    return is_half(dtype) ? BL_FLOAT32 : dtype;
}

bl_dtype bl_promote(bl_dtype left, bl_dtype right);
/* As torch.result_type, over the tensors and numbers among `values`. Of a complex result, it gives the parts'
 * dtype. */
bl_dtype bl_result_type(const bl_lowering *call, const bl_aten_value *values, int count);
double bl_largest_finite(bl_dtype dtype);

#endif
