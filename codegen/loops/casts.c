/* Conversions between dtypes. float16 and bfloat16 go by way of float32. */
#include "codegen/loops/operations.h"
#include "ir/graph/scalar.h"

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
    if (from == BL_FLOAT16 && emitter->module->target->has_float16_conversions)
        return convert(emitter, LLVMFPExt,
                       LLVMBuildBitCast(builder, value, half_type(emitter, bl_lane_count(value)), ""),
                       BL_FLOAT32);
    LLVMValueRef bits = convert(emitter, LLVMZExt, value, BL_INT32);
    if (from == BL_BFLOAT16)
        return convert(emitter, LLVMBitCast, with_number(emitter, LLVMShl, bits, 16), BL_FLOAT32);
    /* A subnormal is its bits times 2^-24. Made that way, it survives a thread that flushes subnormals. */
    LLVMValueRef unsigned_bits = with_number(emitter, LLVMAnd, bits, 0x7fff);
    LLVMValueRef count = convert(emitter, LLVMSIToFP, unsigned_bits, BL_FLOAT32);
    LLVMValueRef subnormal = convert(
        emitter, LLVMBitCast, LLVMBuildFMul(builder, count, bl_real_like(count, 0x1p-24), ""), BL_INT32);
    LLVMValueRef magnitude = with_number(emitter, LLVMShl, unsigned_bits, 13);
    LLVMValueRef finite =
        bl_select(emitter, bl_int_less(emitter, unsigned_bits, bl_integer_like(bits, 0x400)), subnormal,
                  with_number(emitter, LLVMAdd, magnitude, (127 - 15) << 23));
    magnitude = bl_select(emitter, bl_int_less(emitter, magnitude, bl_integer_like(bits, 0x7c00 << 13)),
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
    if (to == BL_FLOAT16 && emitter->module->target->has_float16_conversions)
        return convert(emitter, LLVMBitCast,
                       LLVMBuildFPTrunc(builder, value, half_type(emitter, bl_lane_count(value)), ""), to);
    LLVMValueRef bits = convert(emitter, LLVMBitCast, value, BL_INT32);
    LLVMValueRef is_nan = LLVMBuildFCmp(builder, LLVMRealUNO, value, value, "");
    if (to == BL_BFLOAT16)
        return convert(
            emitter, LLVMTrunc,
            bl_select(emitter, is_nan, bl_integer_like(bits, 0x7fc0), round_off(emitter, bits, 16)), to);
    LLVMValueRef magnitude = with_number(emitter, LLVMAnd, bits, 0x7fffffff);
    LLVMValueRef normal = round_off(emitter, with_number(emitter, LLVMSub, magnitude, (127 - 15) << 23), 13);
    /* Adding a half leaves a subnormal's bits, rounded, at the bottom of the float. */
    LLVMValueRef sum = LLVMBuildFAdd(builder, convert(emitter, LLVMBitCast, magnitude, BL_FLOAT32),
                                     bl_real_like(value, 0.5), "");
    LLVMValueRef subnormal =
        with_number(emitter, LLVMSub, convert(emitter, LLVMBitCast, sum, BL_INT32), 126 << 23);
    LLVMValueRef result =
        bl_select(emitter, bl_int_less(emitter, magnitude, bl_integer_like(bits, (127 - 14) << 23)),
                  subnormal, bl_int_minimum(emitter, normal, bl_integer_like(bits, 0x7c00)));
    result = bl_select(emitter, is_nan, bl_integer_like(bits, 0x7e00), result);
    LLVMValueRef sign = with_number(emitter, LLVMAnd, with_number(emitter, LLVMLShr, bits, 16), 0x8000);
    return convert(emitter, LLVMTrunc, LLVMBuildOr(builder, result, sign, ""), to);
}

static LLVMValueRef truncate_real(const bl_emitter *emitter, LLVMValueRef value, bl_dtype to) {
    bool is_wide = to == BL_INT64 || to == BL_UINT8;
    if (BL_CASTS_SATURATE) {
        LLVMTypeRef types[] = {bl_type(emitter, is_wide ? BL_INT64 : BL_INT32, bl_lane_count(value)),
                               LLVMTypeOf(value)};
        LLVMValueRef nearest =
            bl_call_intrinsic(emitter, "llvm.fptosi.sat", types, BL_COUNT_OF(types), &value, 1);
        return LLVMBuildIntCast2(emitter->builder, nearest, bl_type(emitter, to, bl_lane_count(value)), true,
                                 "");
    }
    LLVMValueRef magnitude = bl_intrinsic(emitter, "llvm.fabs", &value, 1);
    LLVMValueRef fits = LLVMBuildFCmp(emitter->builder, LLVMRealOLT, magnitude,
                                      bl_real_like(value, is_wide ? 0x1p63 : 0x1p31), "");
    LLVMValueRef whole = convert(emitter, LLVMFPToSI, value, is_wide ? BL_INT64 : BL_INT32);
    whole = bl_select(emitter, fits, whole, bl_integer_like(whole, is_wide ? INT64_MIN : INT32_MIN));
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
