/* The elementwise operators, with the meaning that ir/graph/scalar.c gives them, on any number of lanes. */
#ifndef BL_CODEGEN_LOOPS_OPERATIONS_H
#define BL_CODEGEN_LOOPS_OPERATIONS_H

#include "codegen/llvm/emitter.h"

/* Any but CAST and BITCAST. `dtype` is that of the last operand. All have the same lanes. */
LLVMValueRef bl_emit_operation(bl_emitter *emitter, bl_op op, bl_dtype dtype, LLVMValueRef *operands);
LLVMValueRef bl_emit_binary(bl_emitter *emitter, bl_op op, bl_dtype dtype, LLVMValueRef left,
                            LLVMValueRef right);
LLVMValueRef bl_emit_cast(bl_emitter *emitter, LLVMValueRef value, bl_dtype from, bl_dtype to);
LLVMValueRef bl_emit_multiply_add(const bl_emitter *emitter, LLVMValueRef left, LLVMValueRef right,
                                  LLVMValueRef addend);
/* Combines the lanes into a scalar, as a tree. */
LLVMValueRef bl_emit_across_lanes(bl_emitter *emitter, bl_op combiner, bl_dtype dtype, LLVMValueRef value);

/* codegen/loops/round_groups.c: from 32 floats to the int16 of a bl_rounded_group. */
LLVMValueRef bl_emit_round_groups(bl_emitter *emitter, LLVMValueRef values, bool is_rotated);

/* codegen/loops/math.c: the transcendentals, and the remainder of floats. */
LLVMValueRef bl_emit_math(bl_emitter *emitter, bl_op op, bl_dtype dtype, LLVMValueRef *operands);
/* exp of a value that is not positive. A result that would be subnormal may be zero. */
LLVMValueRef bl_emit_softmax_exp(bl_emitter *emitter, bl_dtype dtype, LLVMValueRef value);
/* erf of float32, for a sum with one. Near zero it has only the digits that such a sum keeps. */
LLVMValueRef bl_emit_erf_beside_one(bl_emitter *emitter, LLVMValueRef value);

#endif
