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
        bl_choose(emitter, LLVMBuildFCmp(emitter->builder, picks_left, left, right, ""), left, right);
    return bl_choose(emitter, LLVMBuildFCmp(emitter->builder, LLVMRealUNO, left, left, ""), left, picked);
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
    LLVMValueRef divisor = bl_choose(emitter, is_special, one, right);
    if (op == BL_OP_REMAINDER)
        return LLVMBuildBinOp(builder, is_signed ? LLVMSRem : LLVMURem, left, divisor, "");
    return bl_choose(emitter, is_special, LLVMBuildMul(builder, left, right, ""),
                     LLVMBuildBinOp(builder, is_signed ? LLVMSDiv : LLVMUDiv, left, divisor, ""));
}

static LLVMValueRef shift(const bl_emitter *emitter, bl_op op, bl_dtype dtype, LLVMValueRef value,
                          LLVMValueRef count) {
    LLVMBuilderRef builder = emitter->builder;
    LLVMValueRef most = bl_integer_like(count, 8 * bl_dtype_table[dtype].bytes - 1);
    LLVMValueRef is_within = LLVMBuildICmp(builder, LLVMIntULE, count, most, "");
    count = bl_choose(emitter, is_within, count, most);
    if (op == BL_OP_SHIFT_RIGHT && bl_dtype_table[dtype].kind == BL_KIND_SIGNED)
        return LLVMBuildAShr(builder, value, count, "");
    return bl_choose(emitter, is_within,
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
        return bl_op_table[op].flags & BL_COMPARISON ? holds : bl_choose(emitter, holds, left, operands[1]);
    }
    switch (op) {
    case BL_OP_NEGATE:
        return LLVMBuildNeg(builder, left, "");
    case BL_OP_NOT:
        return LLVMBuildNot(builder, left, "");
    case BL_OP_ABS:
        return is_signed ? bl_greatest(emitter, left, LLVMBuildNeg(builder, left, "")) : left;
    case BL_OP_DIVIDE:
    case BL_OP_REMAINDER:
        return divide(emitter, op, is_signed, left, operands[1]);
    default:
        return shift(emitter, op, dtype, left, operands[1]);
    }
}

LLVMValueRef bl_emit_operation(bl_emitter *emitter, bl_op op, bl_dtype dtype, LLVMValueRef *operands) {
    if (op == BL_OP_SELECT)
        return bl_choose(emitter, operands[0], operands[1], operands[2]);
    return bl_dtype_is_float(dtype) ? on_reals(emitter, op, dtype, operands)
                                    : on_integers(emitter, op, dtype, operands);
}

LLVMValueRef bl_emit_binary(bl_emitter *emitter, bl_op op, bl_dtype dtype, LLVMValueRef left,
                            LLVMValueRef right) {
    return bl_emit_operation(emitter, op, dtype, (LLVMValueRef[]){left, right, NULL});
}

LLVMValueRef bl_emit_across_lanes(bl_emitter *emitter, bl_op combiner, bl_dtype dtype, LLVMValueRef value) {
    for (int half = bl_lane_count(value) / 2; half > 0; half /= 2)
        value = bl_emit_binary(emitter, combiner, dtype, bl_pick(emitter, value, NULL, 0, 1, half),
                               bl_pick(emitter, value, NULL, half, 1, half));
    return value;
}

static LLVMValueRef convert(const bl_emitter *emitter, LLVMOpcode opcode, LLVMValueRef value, bl_dtype to) {
    return LLVMBuildCast(emitter->builder, opcode, value, bl_type(emitter, to, bl_lane_count(value)), "");
}

static LLVMValueRef with_number(const bl_emitter *emitter, LLVMOpcode opcode, LLVMValueRef value,
                                int64_t number) {
    return LLVMBuildBinOp(emitter->builder, opcode, value, bl_integer_like(value, number), "");
}

static LLVMTypeRef half_type(const bl_emitter *emitter, int lanes) {
    LLVMTypeRef half = LLVMHalfTypeInContext(emitter->module->context);
    return lanes == 1 ? half : LLVMVectorType(half, lanes);
}

static LLVMValueRef widen_half(const bl_emitter *emitter, LLVMValueRef value, bl_dtype from) {
    LLVMBuilderRef builder = emitter->builder;
    if (from == BL_FLOAT16 && emitter->module->target->unit != BL_UNIT_SSE4)
        return convert(emitter, LLVMFPExt,
                       LLVMBuildBitCast(builder, value, half_type(emitter, bl_lane_count(value)), ""),
                       BL_FLOAT32);
    LLVMValueRef bits = convert(emitter, LLVMZExt, value, BL_INT32);
    if (from == BL_BFLOAT16)
        return convert(emitter, LLVMBitCast, with_number(emitter, LLVMShl, bits, 16), BL_FLOAT32);
    /* Shifted into place, the bits are a float that is too small by the difference of the biases. */
    LLVMValueRef magnitude = with_number(emitter, LLVMShl, with_number(emitter, LLVMAnd, bits, 0x7fff), 13);
    LLVMValueRef small = convert(emitter, LLVMBitCast, magnitude, BL_FLOAT32);
    LLVMValueRef finite = convert(emitter, LLVMBitCast,
                                  LLVMBuildFMul(builder, small, bl_real_like(small, 0x1p112), ""), BL_INT32);
    magnitude = bl_choose(emitter, bl_int_less(emitter, magnitude, bl_integer_like(bits, 0x7c00 << 13)),
                          finite, with_number(emitter, LLVMOr, magnitude, 0x7f800000));
    LLVMValueRef sign = with_number(emitter, LLVMShl, with_number(emitter, LLVMAnd, bits, 0x8000), 16);
    return convert(emitter, LLVMBitCast, LLVMBuildOr(builder, magnitude, sign, ""), BL_FLOAT32);
}

/* Drops the low bits, rounding to nearest even. */
static LLVMValueRef round_off(const bl_emitter *emitter, LLVMValueRef bits, int count) {
    LLVMValueRef is_odd = with_number(emitter, LLVMAnd, with_number(emitter, LLVMLShr, bits, count), 1);
    LLVMValueRef raised =
        with_number(emitter, LLVMAdd, bl_int_add(emitter, bits, is_odd), (1 << (count - 1)) - 1);
    return with_number(emitter, LLVMLShr, raised, count);
}

static LLVMValueRef narrow_to_half(const bl_emitter *emitter, LLVMValueRef value, bl_dtype to) {
    LLVMBuilderRef builder = emitter->builder;
    if (to == BL_FLOAT16 && emitter->module->target->unit != BL_UNIT_SSE4)
        return convert(emitter, LLVMBitCast,
                       LLVMBuildFPTrunc(builder, value, half_type(emitter, bl_lane_count(value)), ""), to);
    LLVMValueRef bits = convert(emitter, LLVMBitCast, value, BL_INT32);
    LLVMValueRef is_nan = LLVMBuildFCmp(builder, LLVMRealUNO, value, value, "");
    if (to == BL_BFLOAT16)
        return convert(
            emitter, LLVMTrunc,
            bl_choose(emitter, is_nan, bl_integer_like(bits, 0x7fc0), round_off(emitter, bits, 16)), to);
    LLVMValueRef magnitude = with_number(emitter, LLVMAnd, bits, 0x7fffffff);
    LLVMValueRef normal = round_off(emitter, with_number(emitter, LLVMSub, magnitude, (127 - 15) << 23), 13);
    /* Adding a half leaves a subnormal's bits, rounded, at the bottom of the float. */
    LLVMValueRef sum = LLVMBuildFAdd(builder, convert(emitter, LLVMBitCast, magnitude, BL_FLOAT32),
                                     bl_real_like(value, 0.5), "");
    LLVMValueRef subnormal =
        with_number(emitter, LLVMSub, convert(emitter, LLVMBitCast, sum, BL_INT32), 126 << 23);
    LLVMValueRef result =
        bl_choose(emitter, bl_int_less(emitter, magnitude, bl_integer_like(bits, (127 - 14) << 23)),
                  subnormal, bl_least(emitter, normal, bl_integer_like(bits, 0x7c00)));
    result = bl_choose(emitter, is_nan, bl_integer_like(bits, 0x7e00), result);
    LLVMValueRef sign = with_number(emitter, LLVMAnd, with_number(emitter, LLVMLShr, bits, 16), 0x8000);
    return convert(emitter, LLVMTrunc, LLVMBuildOr(builder, result, sign, ""), to);
}

static LLVMValueRef truncate_real(const bl_emitter *emitter, LLVMValueRef value, bl_dtype to) {
    bool is_wide = to == BL_INT64 || to == BL_UINT8;
    LLVMValueRef magnitude = bl_intrinsic(emitter, "llvm.fabs", &value, 1);
    LLVMValueRef fits = LLVMBuildFCmp(emitter->builder, LLVMRealOLT, magnitude,
                                      bl_real_like(value, is_wide ? 0x1p63 : 0x1p31), "");
    LLVMValueRef whole = convert(emitter, LLVMFPToSI, value, is_wide ? BL_INT64 : BL_INT32);
    whole = bl_choose(emitter, fits, whole, bl_integer_like(whole, is_wide ? INT64_MIN : INT32_MIN));
    return LLVMBuildIntCast2(emitter->builder, whole, bl_type(emitter, to, bl_lane_count(value)), true, "");
}

LLVMValueRef bl_emit_cast(bl_emitter *emitter, LLVMValueRef value, bl_dtype from, bl_dtype to) {
    LLVMBuilderRef builder = emitter->builder;
    LLVMTypeRef type = bl_type(emitter, to, bl_lane_count(value));
    bool is_signed = bl_dtype_table[from].kind == BL_KIND_SIGNED;
    if (from == to)
        return value;
    if (from == BL_FLOAT16 || from == BL_BFLOAT16)
        return bl_emit_cast(emitter, widen_half(emitter, value, from), BL_FLOAT32, to);
    if (to == BL_FLOAT16 || to == BL_BFLOAT16)
        return narrow_to_half(emitter, bl_emit_cast(emitter, value, from, BL_FLOAT32), to);
    if (to == BL_BOOL)
        return bl_emit_binary(emitter, BL_OP_NOT_EQUAL, from, value, LLVMConstNull(LLVMTypeOf(value)));
    if (bl_dtype_is_float(from))
        return bl_dtype_is_float(to) ? LLVMBuildFPCast(builder, value, type, "")
                                     : truncate_real(emitter, value, to);
    if (bl_dtype_is_float(to))
        return convert(emitter, is_signed ? LLVMSIToFP : LLVMUIToFP, value, to);
    return LLVMBuildIntCast2(builder, value, type, is_signed, "");
}
