/* Shorthand for the emitters of transcendentals, on float32 or float64 of any lanes. */
#ifndef BL_CODEGEN_LOOPS_REALS_H
#define BL_CODEGEN_LOOPS_REALS_H

#include <math.h>

#include "codegen/loops/operations.h"

static inline bl_dtype dtype_of(LLVMValueRef value) {
    LLVMTypeRef type = bl_lane_count(value) > 1 ? LLVMGetElementType(LLVMTypeOf(value)) : LLVMTypeOf(value);
    return LLVMGetTypeKind(type) == LLVMFloatTypeKind ? BL_FLOAT32 : BL_FLOAT64;
}

static inline LLVMValueRef over(const bl_emitter *emitter, LLVMValueRef left, LLVMValueRef right) {
    return LLVMBuildFDiv(emitter->builder, left, right, "");
}

static inline LLVMValueRef plus(const bl_emitter *emitter, LLVMValueRef left, LLVMValueRef right) {
    return LLVMBuildFAdd(emitter->builder, left, right, "");
}

static inline LLVMValueRef minus(const bl_emitter *emitter, LLVMValueRef left, LLVMValueRef right) {
    return LLVMBuildFSub(emitter->builder, left, right, "");
}

static inline LLVMValueRef times(const bl_emitter *emitter, LLVMValueRef left, LLVMValueRef right) {
    return LLVMBuildFMul(emitter->builder, left, right, "");
}

/* value * factor + addend */
static inline LLVMValueRef scale_add(const bl_emitter *emitter, LLVMValueRef value, double factor,
                                     LLVMValueRef addend) {
    return bl_emit_multiply_add(emitter, value, bl_real_like(value, factor), addend);
}

static inline LLVMValueRef is(const bl_emitter *emitter, LLVMValueRef value, LLVMRealPredicate predicate,
                              double bound) {
    return LLVMBuildFCmp(emitter->builder, predicate, value, bl_real_like(value, bound), "");
}

/* Both keep a NaN. */
static inline LLVMValueRef at_most(bl_emitter *emitter, LLVMValueRef value, double bound) {
    return bl_emit_binary(emitter, BL_OP_MINIMUM, dtype_of(value), value, bl_real_like(value, bound));
}

static inline LLVMValueRef at_least(bl_emitter *emitter, LLVMValueRef value, double bound) {
    return bl_emit_binary(emitter, BL_OP_MAXIMUM, dtype_of(value), value, bl_real_like(value, bound));
}

static inline LLVMValueRef magnitude_of(const bl_emitter *emitter, LLVMValueRef value) {
    return bl_intrinsic(emitter, "llvm.fabs", &value, 1);
}

static inline LLVMValueRef with_sign_of(const bl_emitter *emitter, LLVMValueRef value, LLVMValueRef sign) {
    return bl_intrinsic(emitter, "llvm.copysign", (LLVMValueRef[]){value, sign}, 2);
}

static inline LLVMValueRef as(const bl_emitter *emitter, LLVMValueRef value, bl_dtype dtype) {
    return LLVMBuildBitCast(emitter->builder, value, bl_type(emitter, dtype, bl_lane_count(value)), "");
}

static inline LLVMValueRef on_bits(const bl_emitter *emitter, LLVMOpcode opcode, LLVMValueRef bits,
                                   int64_t number) {
    return LLVMBuildBinOp(emitter->builder, opcode, bits, bl_integer_like(bits, number), "");
}

static inline LLVMValueRef polynomial(const bl_emitter *emitter, LLVMValueRef value,
                                      const double *coefficients, size_t count) {
    LLVMValueRef sum = bl_real_like(value, coefficients[count - 1]);
    for (size_t index = count - 1; index-- > 0;)
        sum = bl_emit_multiply_add(emitter, sum, value, bl_real_like(value, coefficients[index]));
    return sum;
}

static inline LLVMValueRef with_log_limits(const bl_emitter *emitter, LLVMValueRef value,
                                           LLVMValueRef result) {
    result = bl_select(emitter, is(emitter, value, LLVMRealOLT, INFINITY), result, value);
    result = bl_select(emitter, is(emitter, value, LLVMRealOLT, 0), bl_real_like(value, NAN), result);
    return bl_select(emitter, is(emitter, value, LLVMRealOEQ, 0), bl_real_like(value, -INFINITY), result);
}

/* codegen/loops/math_wide.c: computes in float64, with the digits that `dtype` needs. NULL if it has no
 * formula. It may give NaN for any case that is hard, and then sets `needs_libm`. */
LLVMValueRef bl_emit_wide_math(bl_emitter *emitter, bl_op op, bl_dtype dtype, LLVMValueRef *operands,
                               bool *needs_libm);

#endif
