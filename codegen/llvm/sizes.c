#include "codegen/llvm/sizes.h"

/* Adds or multiplies two i64s, and ors overflow into the i1 at `failed`. */
static LLVMValueRef emit_checked(bl_emitter *emitter, LLVMOpcode opcode, LLVMValueRef left,
                                 LLVMValueRef right, LLVMValueRef *failed) {
    const char *intrinsic = opcode == LLVMAdd ? "llvm.sadd.with.overflow" : "llvm.smul.with.overflow";
    LLVMValueRef arguments[] = {left, right};
    LLVMValueRef pair = bl_call_intrinsic(emitter, intrinsic, &emitter->module->int64, 1, arguments, 2);
    *failed =
        LLVMBuildOr(emitter->builder, LLVMBuildExtractValue(emitter->builder, pair, 1, ""), *failed, "");
    return LLVMBuildExtractValue(emitter->builder, pair, 0, "");
}

static LLVMValueRef equals(bl_emitter *emitter, LLVMValueRef value, int64_t other) {
    return bl_compare(emitter, value, LLVMIntEQ, bl_int(emitter, other));
}

static LLVMValueRef divide(bl_emitter *emitter, bl_size_kind kind, LLVMValueRef left, LLVMValueRef right,
                           LLVMValueRef *failed) {
    LLVMBuilderRef builder = emitter->builder;
    LLVMValueRef by_zero = equals(emitter, right, 0);
    LLVMValueRef overflows =
        LLVMBuildAnd(builder, equals(emitter, left, INT64_MIN), equals(emitter, right, -1), "");
    LLVMValueRef traps = LLVMBuildOr(builder, by_zero, overflows, "");
    *failed = LLVMBuildOr(builder, kind == BL_SIZE_MODULO ? by_zero : traps, *failed, "");
    right = LLVMBuildSelect(builder, traps, bl_int(emitter, 1), right, "");

    /* C truncates. Python's answer differs when a remainder's sign is not the divisor's. */
    LLVMValueRef remainder = LLVMBuildSRem(builder, left, right, "");
    LLVMValueRef signs_differ = LLVMBuildICmp(
        builder, LLVMIntSLT, LLVMBuildXor(builder, remainder, right, ""), bl_int(emitter, 0), "");
    LLVMValueRef adjusts =
        LLVMBuildAnd(builder, signs_differ, LLVMBuildNot(builder, equals(emitter, remainder, 0), ""), "");
    if (kind == BL_SIZE_MODULO)
        return LLVMBuildSelect(builder, adjusts, LLVMBuildAdd(builder, remainder, right, ""), remainder, "");
    return LLVMBuildSub(builder, LLVMBuildSDiv(builder, left, right, ""),
                        LLVMBuildZExt(builder, adjusts, emitter->module->int64, ""), "");
}

LLVMValueRef bl_emit_size(bl_emitter *emitter, const bl_size *size, LLVMValueRef symbols,
                          LLVMValueRef *failed) {
    LLVMValueRef result = bl_int(emitter, size->value);
    if (size->kind == BL_SIZE_CONSTANT)
        return result;
    if (size->kind == BL_SIZE_SYMBOL)
        return bl_load_nth_word(emitter, symbols, (size_t)size->value);
    if (size->kind == BL_SIZE_SUM || size->kind == BL_SIZE_PRODUCT) {
        bool is_sum = size->kind == BL_SIZE_SUM;
        LLVMOpcode opcode = is_sum ? LLVMAdd : LLVMMul;
        for (int index = 0; index < size->operand_count; index++) {
            LLVMValueRef operand = bl_emit_size(emitter, size->operands[index], symbols, failed);
            bool is_first = index == 0 && size->value == (is_sum ? 0 : 1);
            result = is_first ? operand : emit_checked(emitter, opcode, result, operand, failed);
        }
        return result;
    }
    LLVMValueRef left = bl_emit_size(emitter, size->operands[0], symbols, failed);
    LLVMValueRef right = bl_emit_size(emitter, size->operands[1], symbols, failed);
    if (size->kind == BL_SIZE_FLOOR_DIVIDE || size->kind == BL_SIZE_MODULO)
        return divide(emitter, size->kind, left, right, failed);
    return size->kind == BL_SIZE_MINIMUM ? bl_int_minimum(emitter, left, right)
                                         : bl_int_maximum(emitter, left, right);
}
