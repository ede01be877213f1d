#include "codegen/loops/operations.h"

#include "ir/graph/scalar.h"

LLVMValueRef bl_emit_multiply_add(const bl_emitter *emitter, LLVMValueRef left, LLVMValueRef right,
                                  LLVMValueRef addend) {
    const char *name = emitter->module->target->has_fma ? "llvm.fma" : "llvm.fmuladd";
    return bl_intrinsic(emitter, name, (LLVMValueRef[]){left, right, addend}, 3);
}

/* The first select is the machine's own instruction, which lets a NaN through only from `right`. The test of
 * `left` folds away for a constant, and is off the critical path of an accumulator passed as `right`. */
static LLVMValueRef real_extremum(const bl_emitter *emitter, LLVMRealPredicate picks_left, LLVMValueRef left,
                                  LLVMValueRef right) {
    if (LLVMIsConstant(right) && !LLVMIsConstant(left))
        return real_extremum(emitter, picks_left, right, left);
    LLVMValueRef picked =
        bl_select(emitter, LLVMBuildFCmp(emitter->builder, picks_left, left, right, ""), left, right);
    return bl_select(emitter, LLVMBuildFCmp(emitter->builder, LLVMRealUNO, left, left, ""), left, picked);
}

static LLVMValueRef on_reals(bl_emitter *emitter, bl_op op, bl_dtype dtype, LLVMValueRef *operands) {
    static const char *const intrinsics[BL_OP_COUNT] = {
        [BL_OP_ABS] = "llvm.fabs",         [BL_OP_FLOOR] = "llvm.floor",     [BL_OP_CEIL] = "llvm.ceil",
        [BL_OP_TRUNC] = "llvm.trunc",      [BL_OP_ROUND] = "llvm.roundeven", [BL_OP_SQRT] = "llvm.sqrt",
        [BL_OP_COPYSIGN] = "llvm.copysign"};
    static const LLVMOpcode opcodes[BL_OP_COUNT] = {[BL_OP_ADD] = LLVMFAdd,
                                                    [BL_OP_SUBTRACT] = LLVMFSub,
                                                    [BL_OP_MULTIPLY] = LLVMFMul,
                                                    [BL_OP_DIVIDE] = LLVMFDiv};
    static const LLVMRealPredicate predicates[BL_OP_COUNT] = {
        [BL_OP_EQUAL] = LLVMRealOEQ,      [BL_OP_NOT_EQUAL] = LLVMRealUNE, [BL_OP_LESS] = LLVMRealOLT,
        [BL_OP_LESS_EQUAL] = LLVMRealOLE, [BL_OP_MINIMUM] = LLVMRealOLT,   [BL_OP_MAXIMUM] = LLVMRealOGT};
    if (intrinsics[op] != NULL)
        return bl_intrinsic(emitter, intrinsics[op], operands, bl_op_table[op].operand_count);
    if (opcodes[op] != 0)
        return LLVMBuildBinOp(emitter->builder, opcodes[op], operands[0], operands[1], "");
    if (bl_op_table[op].flags & BL_COMPARISON)
        return LLVMBuildFCmp(emitter->builder, predicates[op], operands[0], operands[1], "");
    switch (op) {
    case BL_OP_NEGATE:
        return LLVMBuildFNeg(emitter->builder, operands[0], "");
    case BL_OP_MINIMUM:
    case BL_OP_MAXIMUM:
        return real_extremum(emitter, predicates[op], operands[0], operands[1]);
    case BL_OP_MULTIPLY_ADD:
        return bl_emit_multiply_add(emitter, operands[0], operands[1], operands[2]);
    default:
        return bl_emit_math(emitter, op, dtype, operands);
    }
}

/* Dividing by 0 or -1 could trap. Either way the quotient is the product, and the remainder is zero. */
static LLVMValueRef divide(const bl_emitter *emitter, bl_op op, bool is_signed, LLVMValueRef left,
                           LLVMValueRef right) {
    LLVMBuilderRef builder = emitter->builder;
    LLVMValueRef one = bl_integer_like(right, 1);
    LLVMValueRef is_special =
        is_signed ? LLVMBuildICmp(builder, LLVMIntULE, LLVMBuildAdd(builder, right, one, ""), one, "")
                  : LLVMBuildIsNull(builder, right, "");
    LLVMValueRef divisor = bl_select(emitter, is_special, one, right);
    if (op == BL_OP_REMAINDER)
        return LLVMBuildBinOp(builder, is_signed ? LLVMSRem : LLVMURem, left, divisor, "");
    return bl_select(emitter, is_special, LLVMBuildMul(builder, left, right, ""),
                     LLVMBuildBinOp(builder, is_signed ? LLVMSDiv : LLVMUDiv, left, divisor, ""));
}

static LLVMValueRef shift(const bl_emitter *emitter, bl_op op, bl_dtype dtype, LLVMValueRef value,
                          LLVMValueRef count) {
    LLVMBuilderRef builder = emitter->builder;
    LLVMValueRef most = bl_integer_like(count, 8 * bl_dtype_table[dtype].bytes - 1);
    LLVMValueRef is_within = LLVMBuildICmp(builder, LLVMIntULE, count, most, "");
    count = bl_select(emitter, is_within, count, most);
    if (op == BL_OP_SHIFT_RIGHT && bl_dtype_table[dtype].kind == BL_KIND_SIGNED)
        return LLVMBuildAShr(builder, value, count, "");
    return bl_select(emitter, is_within,
                     LLVMBuildBinOp(builder, op == BL_OP_SHIFT_LEFT ? LLVMShl : LLVMLShr, value, count, ""),
                     bl_integer_like(value, 0));
}

static LLVMValueRef on_integers(const bl_emitter *emitter, bl_op op, bl_dtype dtype, LLVMValueRef *operands) {
    static const LLVMOpcode opcodes[BL_OP_COUNT] = {
        [BL_OP_ADD] = LLVMAdd, [BL_OP_SUBTRACT] = LLVMSub, [BL_OP_MULTIPLY] = LLVMMul,
        [BL_OP_AND] = LLVMAnd, [BL_OP_OR] = LLVMOr,        [BL_OP_XOR] = LLVMXor};
    static const LLVMIntPredicate predicates[BL_OP_COUNT][2] = {
        [BL_OP_EQUAL] = {LLVMIntEQ, LLVMIntEQ},     [BL_OP_NOT_EQUAL] = {LLVMIntNE, LLVMIntNE},
        [BL_OP_LESS] = {LLVMIntULT, LLVMIntSLT},    [BL_OP_LESS_EQUAL] = {LLVMIntULE, LLVMIntSLE},
        [BL_OP_MINIMUM] = {LLVMIntULT, LLVMIntSLT}, [BL_OP_MAXIMUM] = {LLVMIntUGT, LLVMIntSGT}};
    LLVMBuilderRef builder = emitter->builder;
    bool is_signed = bl_dtype_table[dtype].kind == BL_KIND_SIGNED;
    LLVMValueRef left = operands[0];
    if (opcodes[op] != 0)
        return LLVMBuildBinOp(builder, opcodes[op], left, operands[1], "");
    if (predicates[op][0] != 0) {
        LLVMValueRef holds = LLVMBuildICmp(builder, predicates[op][is_signed], left, operands[1], "");
        return bl_op_table[op].flags & BL_COMPARISON ? holds : bl_select(emitter, holds, left, operands[1]);
    }
    switch (op) {
    case BL_OP_NEGATE:
        return LLVMBuildNeg(builder, left, "");
    case BL_OP_NOT:
        return LLVMBuildNot(builder, left, "");
    case BL_OP_ABS:
        return is_signed ? bl_int_maximum(emitter, left, LLVMBuildNeg(builder, left, "")) : left;
    case BL_OP_DIVIDE:
    case BL_OP_REMAINDER:
        return divide(emitter, op, is_signed, left, operands[1]);
    default:
        return shift(emitter, op, dtype, left, operands[1]);
    }
}

LLVMValueRef bl_emit_operation(bl_emitter *emitter, bl_op op, bl_dtype dtype, LLVMValueRef *operands) {
    if (op == BL_OP_SELECT)
        return bl_select(emitter, operands[0], operands[1], operands[2]);
    return bl_dtype_is_float(dtype) ? on_reals(emitter, op, dtype, operands)
                                    : on_integers(emitter, op, dtype, operands);
}

LLVMValueRef bl_emit_binary(bl_emitter *emitter, bl_op op, bl_dtype dtype, LLVMValueRef left,
                            LLVMValueRef right) {
    return bl_emit_operation(emitter, op, dtype, (LLVMValueRef[]){left, right, NULL});
}

LLVMValueRef bl_emit_across_lanes(bl_emitter *emitter, bl_op combiner, bl_dtype dtype, LLVMValueRef value) {
    for (int half = bl_lane_count(value) / 2; half > 0; half /= 2)
        value = bl_emit_binary(emitter, combiner, dtype, bl_extract_lanes(emitter, value, NULL, 0, 1, half),
                               bl_extract_lanes(emitter, value, NULL, half, 1, half));
    return value;
}
