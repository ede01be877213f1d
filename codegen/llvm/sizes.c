#include "codegen/llvm/sizes.h"

static LLVMValueRef constant(const bl_module *module, int64_t value) {
    return LLVMConstInt(module->int64, (unsigned long long)value, true);
}

LLVMValueRef bl_emit_checked(bl_module *module, LLVMOpcode opcode, LLVMValueRef left, LLVMValueRef right,
                             LLVMValueRef *failed) {
    const char *intrinsic = opcode == LLVMAdd ? "llvm.sadd.with.overflow" : "llvm.smul.with.overflow";
    LLVMValueRef arguments[] = {left, right};
    LLVMValueRef pair = bl_module_call_intrinsic(module, intrinsic, &module->int64, 1, arguments, 2);
    *failed = LLVMBuildOr(module->builder, LLVMBuildExtractValue(module->builder, pair, 1, ""), *failed, "");
    return LLVMBuildExtractValue(module->builder, pair, 0, "");
}

static LLVMValueRef equals(const bl_module *module, LLVMValueRef value, int64_t other) {
    return LLVMBuildICmp(module->builder, LLVMIntEQ, value, constant(module, other), "");
}

static LLVMValueRef divide(bl_module *module, bl_size_kind kind, LLVMValueRef left, LLVMValueRef right,
                           LLVMValueRef *failed) {
    LLVMBuilderRef builder = module->builder;
    LLVMValueRef by_zero = equals(module, right, 0);
    LLVMValueRef overflows =
        LLVMBuildAnd(builder, equals(module, left, INT64_MIN), equals(module, right, -1), "");
    LLVMValueRef traps = LLVMBuildOr(builder, by_zero, overflows, "");
    *failed = LLVMBuildOr(builder, kind == BL_SIZE_MODULO ? by_zero : traps, *failed, "");
    right = LLVMBuildSelect(builder, traps, constant(module, 1), right, "");

    /* C truncates. Python's answer differs when a remainder's sign is not the divisor's. */
    LLVMValueRef remainder = LLVMBuildSRem(builder, left, right, "");
    LLVMValueRef signs_differ = LLVMBuildICmp(
        builder, LLVMIntSLT, LLVMBuildXor(builder, remainder, right, ""), constant(module, 0), "");
    LLVMValueRef adjusts =
        LLVMBuildAnd(builder, signs_differ, LLVMBuildNot(builder, equals(module, remainder, 0), ""), "");
    if (kind == BL_SIZE_MODULO)
        return LLVMBuildSelect(builder, adjusts, LLVMBuildAdd(builder, remainder, right, ""), remainder, "");
    return LLVMBuildSub(builder, LLVMBuildSDiv(builder, left, right, ""),
                        LLVMBuildZExt(builder, adjusts, module->int64, ""), "");
}

LLVMValueRef bl_emit_size(bl_module *module, const bl_size *size, LLVMValueRef symbols,
                          LLVMValueRef *failed) {
    LLVMBuilderRef builder = module->builder;
    LLVMValueRef result = constant(module, size->value);
    if (size->kind == BL_SIZE_CONSTANT)
        return result;
    if (size->kind == BL_SIZE_SYMBOL)
        return LLVMBuildLoad2(builder, module->int64,
                              LLVMBuildGEP2(builder, module->int64, symbols, &result, 1, ""), "");
    if (size->kind == BL_SIZE_SUM || size->kind == BL_SIZE_PRODUCT) {
        bool is_sum = size->kind == BL_SIZE_SUM;
        LLVMOpcode opcode = is_sum ? LLVMAdd : LLVMMul;
        for (int index = 0; index < size->operand_count; index++) {
            LLVMValueRef operand = bl_emit_size(module, size->operands[index], symbols, failed);
            bool is_first = index == 0 && size->value == (is_sum ? 0 : 1);
            result = is_first ? operand : bl_emit_checked(module, opcode, result, operand, failed);
        }
        return result;
    }
    LLVMValueRef left = bl_emit_size(module, size->operands[0], symbols, failed);
    LLVMValueRef right = bl_emit_size(module, size->operands[1], symbols, failed);
    if (size->kind == BL_SIZE_FLOOR_DIVIDE || size->kind == BL_SIZE_MODULO)
        return divide(module, size->kind, left, right, failed);
    LLVMIntPredicate picks_left = size->kind == BL_SIZE_MINIMUM ? LLVMIntSLT : LLVMIntSGT;
    return LLVMBuildSelect(builder, LLVMBuildICmp(builder, picks_left, left, right, ""), left, right, "");
}
