/* Transcendentals. For float32 the common ones are a range reduction and a minimax polynomial. Most others
 * are computed in float64, and what is left calls libm for each lane. */
#include <math.h>
#include <stdio.h>

#include "codegen/llvm/instruction_set.h"
#include "codegen/loops/polynomials.h"
#include "codegen/loops/reals.h"

/* Adding this leaves the nearest integer in the low bits of a float. */
static const double ROUNDER = 0x1.8p23;
/* The first part has so few bits that its product with an exponent is exact. */
static const double LN2_HIGH = 0x1.62e4p-1, LN2_LOW = 0x1.7f7d1cf79abcap-20;

/* A whole number, and the float whose low bits hold it. */
typedef struct exponent {
    LLVMValueRef whole, shifted;
} exponent;

static exponent round_product(const bl_emitter *emitter, LLVMValueRef value, double factor) {
    LLVMValueRef rounder = bl_real_like(value, ROUNDER);
    LLVMValueRef shifted = scale_add(emitter, value, factor, rounder);
    return (exponent){minus(emitter, shifted, rounder), shifted};
}

static LLVMValueRef less_ln2_times(const bl_emitter *emitter, LLVMValueRef value, LLVMValueRef whole) {
    return scale_add(emitter, whole, -LN2_LOW, scale_add(emitter, whole, -LN2_HIGH, value));
}

/* Two to the power of the low bits plus `change`, which must be a normal number. */
static LLVMValueRef power_of_two(const bl_emitter *emitter, LLVMValueRef bits, int change) {
    return as(emitter, on_bits(emitter, LLVMShl, on_bits(emitter, LLVMAdd, bits, 127 + change), 23),
              BL_FLOAT32);
}

static LLVMValueRef scale_natively(const bl_emitter *emitter, LLVMValueRef value, LLVMValueRef whole) {
    int lanes = bl_lane_count(value);
    if (lanes > emitter->module->target->scaled_lanes) {
        LLVMValueRef halves[2];
        for (int half = 0; half < 2; half++)
            halves[half] = scale_natively(
                emitter, bl_extract_lanes(emitter, value, NULL, half * lanes / 2, 1, lanes / 2),
                bl_extract_lanes(emitter, whole, NULL, half * lanes / 2, 1, lanes / 2));
        return bl_extract_lanes(emitter, halves[0], halves[1], 0, 1, lanes);
    }
    return emitter->module->target->instructions->emit_scale(emitter, value, whole);
}

static bool scales_natively(const bl_emitter *emitter, LLVMValueRef value) {
    int lanes = emitter->module->target->scaled_lanes;
    return lanes > 0 && bl_lane_count(value) >= lanes;
}

/* Rounds once, even to a subnormal. The exponent must be within 250 of zero, unless it scales natively. */
static LLVMValueRef scale_by(const bl_emitter *emitter, LLVMValueRef value, exponent power) {
    if (scales_natively(emitter, value))
        return scale_natively(emitter, value, power.whole);
    LLVMValueRef bits = as(emitter, power.shifted, BL_INT32);
    LLVMValueRef half = on_bits(emitter, LLVMAShr, bits, 1);
    value = times(emitter, value, power_of_two(emitter, half, 0));
    return times(emitter, value, power_of_two(emitter, bl_int_subtract(emitter, bits, half), 0));
}

static LLVMValueRef emit_exp(bl_emitter *emitter, LLVMValueRef value) {
    /* Underflowing to zero is slow on some machines, and a masked softmax does little else. */
    LLVMValueRef vanishes = is(emitter, value, LLVMRealOLT, -104);
    value = at_most(emitter, scales_natively(emitter, value) ? value : at_least(emitter, value, -104), 89);
    exponent power = round_product(emitter, value, M_LOG2E);
    LLVMValueRef near = polynomial(emitter, less_ln2_times(emitter, value, power.whole), exp_polynomial,
                                   BL_COUNT_OF(exp_polynomial));
    return scale_by(emitter, bl_select(emitter, vanishes, bl_real_like(value, 0), near), power);
}

static LLVMValueRef exp2_of_fraction(const bl_emitter *emitter, LLVMValueRef fraction) {
    return polynomial(emitter, fraction, exp2_polynomial, BL_COUNT_OF(exp2_polynomial));
}

static LLVMValueRef emit_exp2(bl_emitter *emitter, LLVMValueRef value) {
    value = at_most(emitter, at_least(emitter, value, -152), 129);
    exponent power = round_product(emitter, value, 1);
    return scale_by(emitter, exp2_of_fraction(emitter, minus(emitter, value, power.whole)), power);
}

/* (exp(value) - 1) * 2^change */
static LLVMValueRef scaled_expm1(const bl_emitter *emitter, LLVMValueRef value, int change) {
    exponent power = round_product(emitter, value, M_LOG2E);
    LLVMValueRef rest = less_ln2_times(emitter, value, power.whole);
    LLVMValueRef near = bl_emit_multiply_add(
        emitter, times(emitter, rest, rest),
        polynomial(emitter, rest, expm1_polynomial, BL_COUNT_OF(expm1_polynomial)), rest);
    LLVMValueRef scale = power_of_two(emitter, as(emitter, power.shifted, BL_INT32), change);
    return bl_emit_multiply_add(emitter, scale, near,
                                minus(emitter, scale, bl_real_like(value, ldexp(1, change))));
}

static LLVMValueRef emit_expm1(bl_emitter *emitter, LLVMValueRef value) {
    LLVMValueRef half = scaled_expm1(emitter, at_most(emitter, at_least(emitter, value, -20), 89), -1);
    return bl_select(emitter, is(emitter, magnitude_of(emitter, value), LLVMRealOLT, 0x1p-25), value,
                     plus(emitter, half, half));
}

static LLVMValueRef emit_tanh(bl_emitter *emitter, LLVMValueRef value) {
    LLVMValueRef magnitude = at_most(emitter, magnitude_of(emitter, value), 10);
    LLVMValueRef grown = scaled_expm1(emitter, plus(emitter, magnitude, magnitude), 0);
    return with_sign_of(
        emitter, LLVMBuildFDiv(emitter->builder, grown, plus(emitter, grown, bl_real_like(value, 2)), ""),
        value);
}

static LLVMValueRef one_minus_exp2(const bl_emitter *emitter, LLVMValueRef logarithm) {
    exponent power = round_product(emitter, logarithm, 1);
    LLVMValueRef fraction = exp2_of_fraction(emitter, minus(emitter, logarithm, power.whole));
    LLVMValueRef scale =
        LLVMBuildFNeg(emitter->builder, power_of_two(emitter, as(emitter, power.shifted, BL_INT32), 0), "");
    return bl_emit_multiply_add(emitter, scale, fraction, bl_real_like(logarithm, 1));
}

static LLVMValueRef emit_erf(bl_emitter *emitter, LLVMValueRef value) {
    LLVMValueRef magnitude = at_most(emitter, magnitude_of(emitter, value), 4);
    LLVMValueRef ratio = polynomial(emitter, times(emitter, magnitude, magnitude), erf_polynomial,
                                    BL_COUNT_OF(erf_polynomial));
    LLVMValueRef logarithm =
        polynomial(emitter, magnitude, log2_erfc_polynomial, BL_COUNT_OF(log2_erfc_polynomial));
    LLVMValueRef result = bl_select(emitter, is(emitter, magnitude, LLVMRealOLT, 1),
                                    bl_emit_multiply_add(emitter, ratio, magnitude, magnitude),
                                    one_minus_exp2(emitter, logarithm));
    return with_sign_of(emitter, result, value);
}

LLVMValueRef bl_emit_erf_beside_one(bl_emitter *emitter, LLVMValueRef value) {
    LLVMValueRef magnitude = at_most(emitter, magnitude_of(emitter, value), 4);
    LLVMValueRef logarithm = polynomial(emitter, magnitude, log2_erfc_from_zero_polynomial,
                                        BL_COUNT_OF(log2_erfc_from_zero_polynomial));
    return with_sign_of(emitter, one_minus_exp2(emitter, logarithm), value);
}

/* value = 2^whole * (1 + fraction), with 1 + fraction between the roots of a half and of two. */
static LLVMValueRef split_binade(bl_emitter *emitter, LLVMValueRef value, LLVMValueRef *whole) {
    enum { ROOT_OF_HALF = 0x3f3504f3 };
    LLVMValueRef is_subnormal = is(emitter, value, LLVMRealOLT, 0x1p-126);
    LLVMValueRef bits = as(
        emitter, bl_select(emitter, is_subnormal, times(emitter, value, bl_real_like(value, 0x1p23)), value),
        BL_INT32);
    LLVMValueRef power = on_bits(emitter, LLVMAShr, on_bits(emitter, LLVMSub, bits, ROOT_OF_HALF), 23);
    bits = bl_int_subtract(emitter, bits, on_bits(emitter, LLVMShl, power, 23));
    *whole =
        bl_emit_cast(emitter, bl_select(emitter, is_subnormal, on_bits(emitter, LLVMSub, power, 23), power),
                     BL_INT32, BL_FLOAT32);
    return minus(emitter, as(emitter, bits, BL_FLOAT32), bl_real_like(value, 1));
}

/* log(value) + correction, for a correction that is tiny or NULL. */
static LLVMValueRef corrected_log(bl_emitter *emitter, LLVMValueRef value, LLVMValueRef correction) {
    LLVMValueRef whole;
    LLVMValueRef fraction = split_binade(emitter, value, &whole);
    LLVMValueRef small = correction != NULL ? scale_add(emitter, whole, LN2_LOW, correction)
                                            : times(emitter, whole, bl_real_like(value, LN2_LOW));
    small = bl_emit_multiply_add(emitter, times(emitter, fraction, fraction),
                                 polynomial(emitter, fraction, log_polynomial, BL_COUNT_OF(log_polynomial)),
                                 small);
    return with_log_limits(emitter, value,
                           scale_add(emitter, whole, LN2_HIGH, plus(emitter, small, fraction)));
}

static LLVMValueRef emit_log(bl_emitter *emitter, LLVMValueRef value) {
    return corrected_log(emitter, value, NULL);
}

static LLVMValueRef emit_log1p(bl_emitter *emitter, LLVMValueRef value) {
    LLVMValueRef one = bl_real_like(value, 1);
    LLVMValueRef sum = plus(emitter, value, one);
    LLVMValueRef lost = minus(emitter, value, minus(emitter, sum, one));
    LLVMValueRef result = corrected_log(emitter, sum, LLVMBuildFDiv(emitter->builder, lost, sum, ""));
    return bl_select(emitter, is(emitter, value, LLVMRealOEQ, 0), value, result);
}

static LLVMValueRef call_libm_once(bl_emitter *emitter, bl_op op, bl_dtype dtype, LLVMValueRef *operands) {
    int count = bl_op_table[op].operand_count;
    LLVMTypeRef real = bl_type(emitter, dtype, 1);
    LLVMValueRef arguments[] = {operands[0], operands[1]};
    char name[32];
    (void)snprintf(name, sizeof name, "%s%s%s", op == BL_OP_REMAINDER ? "fmod" : bl_op_table[op].text,
                   dtype == BL_FLOAT32 ? "f" : "", op == BL_OP_LGAMMA ? "_r" : "");
    /* lgamma itself writes a global. */
    if (op == BL_OP_LGAMMA)
        arguments[count++] = bl_stack_slot(emitter, emitter->module->int32);
    LLVMValueRef function = bl_library_function(emitter, name, real, arguments, count);
    bl_add_attribute(emitter, function, "nobuiltin");
    return bl_call_function(emitter, function, arguments);
}

static LLVMValueRef call_libm(bl_emitter *emitter, bl_op op, bl_dtype dtype, LLVMValueRef *operands) {
    int count = bl_op_table[op].operand_count;
    int lanes = bl_lane_count(operands[0]);
    if (lanes == 1)
        return call_libm_once(emitter, op, dtype, (LLVMValueRef[]){operands[0], operands[count - 1]});
    LLVMValueRef first = bl_variable(emitter, operands[0]);
    LLVMValueRef second = count > 1 ? bl_variable(emitter, operands[1]) : first;
    bl_lanes one = {1, NULL};
    bl_loop loop = bl_loop_enter(emitter, bl_int(emitter, 0), bl_int(emitter, lanes));
    LLVMValueRef address = bl_element(emitter, dtype, first, loop.index);
    LLVMValueRef scalars[] = {bl_load(emitter, dtype, address, one),
                              bl_load(emitter, dtype, bl_element(emitter, dtype, second, loop.index), one)};
    bl_store(emitter, dtype, address, call_libm_once(emitter, op, dtype, scalars), one);
    bl_loop_end(emitter, &loop, bl_int(emitter, 1));
    return bl_get(emitter, first);
}

/* Replaces the lanes that are `is_hard` with libm's answers. It is called only if there are any. */
static LLVMValueRef defer_to_libm(bl_emitter *emitter, bl_op op, bl_dtype dtype, LLVMValueRef *operands,
                                  LLVMValueRef is_hard, LLVMValueRef easy) {
    LLVMValueRef result = bl_variable(emitter, easy);
    LLVMTypeRef bits = LLVMIntTypeInContext(emitter->module->context, bl_lane_count(is_hard));
    LLVMBasicBlockRef pending =
        bl_if(emitter, LLVMBuildIsNotNull(emitter->builder,
                                          LLVMBuildBitCast(emitter->builder, is_hard, bits, ""), ""));
    bl_set(emitter, result, bl_select(emitter, is_hard, call_libm(emitter, op, dtype, operands), easy));
    bl_end_if(emitter, pending);
    return bl_get(emitter, result);
}

/* The angle is reduced in float64, which is exact enough for a million. */
static LLVMValueRef emit_sine(bl_emitter *emitter, bl_op op, LLVMValueRef value) {
    LLVMValueRef wide = bl_emit_cast(emitter, value, BL_FLOAT32, BL_FLOAT64);
    LLVMValueRef rounder = bl_real_like(wide, 0x1.8p52);
    LLVMValueRef shifted = scale_add(emitter, wide, M_2_PI, rounder);
    LLVMValueRef turns = minus(emitter, shifted, rounder);
    wide =
        scale_add(emitter, turns, -0x1.0b4611a626331p-34, scale_add(emitter, turns, -0x1.921fb544p0, wide));
    LLVMValueRef angle = bl_emit_cast(emitter, wide, BL_FLOAT64, BL_FLOAT32);
    LLVMValueRef quadrant = bl_emit_cast(emitter, as(emitter, shifted, BL_INT64), BL_INT64, BL_INT32);
    quadrant = on_bits(emitter, LLVMAdd, quadrant, op == BL_OP_COS);

    LLVMValueRef square = times(emitter, angle, angle);
    LLVMValueRef odd = bl_emit_multiply_add(
        emitter,
        times(emitter, square, polynomial(emitter, square, sin_polynomial, BL_COUNT_OF(sin_polynomial))),
        angle, angle);
    LLVMValueRef result =
        bl_select(emitter, LLVMBuildIsNull(emitter->builder, on_bits(emitter, LLVMAnd, quadrant, 1), ""), odd,
                  polynomial(emitter, square, cos_polynomial, BL_COUNT_OF(cos_polynomial)));
    LLVMValueRef sign = on_bits(emitter, LLVMShl, on_bits(emitter, LLVMAnd, quadrant, 2), 30);
    result = as(emitter, LLVMBuildXor(emitter->builder, as(emitter, result, BL_INT32), sign, ""), BL_FLOAT32);
    if (op == BL_OP_SIN)
        result = bl_select(emitter, is(emitter, value, LLVMRealOEQ, 0), value, result);
    return defer_to_libm(emitter, op, BL_FLOAT32, &value,
                         is(emitter, magnitude_of(emitter, value), LLVMRealOGT, 1e6), result);
}

LLVMValueRef bl_emit_math(bl_emitter *emitter, bl_op op, bl_dtype dtype, LLVMValueRef *operands) {
    static LLVMValueRef (*const inlined[BL_OP_COUNT])(bl_emitter *, LLVMValueRef) = {
        [BL_OP_EXP] = emit_exp,    [BL_OP_EXP2] = emit_exp2, [BL_OP_EXPM1] = emit_expm1,
        [BL_OP_TANH] = emit_tanh,  [BL_OP_ERF] = emit_erf,   [BL_OP_LOG] = emit_log,
        [BL_OP_LOG1P] = emit_log1p};
    if (dtype == BL_FLOAT32 && inlined[op] != NULL)
        return inlined[op](emitter, operands[0]);
    if (dtype == BL_FLOAT32 && (op == BL_OP_SIN || op == BL_OP_COS))
        return emit_sine(emitter, op, operands[0]);
    bool needs_libm = false;
    LLVMValueRef result = bl_emit_wide_math(emitter, op, dtype, operands, &needs_libm);
    if (result == NULL)
        return call_libm(emitter, op, dtype, operands);
    return needs_libm
               ? defer_to_libm(emitter, op, dtype, operands, is(emitter, result, LLVMRealUNO, 0), result)
               : result;
}

LLVMValueRef bl_emit_softmax_exp(bl_emitter *emitter, bl_dtype dtype, LLVMValueRef value) {
    enum { EXPONENT_BIAS = 127, FRACTION_BITS = 23 };
    if (dtype != BL_FLOAT32)
        return bl_emit_math(emitter, BL_OP_EXP, dtype, &value);
    /* Here the biased exponent rounds to zero, and so does the power of two. */
    value = at_least(emitter, value, -88);
    LLVMValueRef rounder = bl_real_like(value, ROUNDER + EXPONENT_BIAS);
    LLVMValueRef shifted = scale_add(emitter, value, M_LOG2E, rounder);
    LLVMValueRef near = polynomial(emitter, less_ln2_times(emitter, value, minus(emitter, shifted, rounder)),
                                   exp_polynomial, BL_COUNT_OF(exp_polynomial));
    return times(
        emitter, near,
        as(emitter, on_bits(emitter, LLVMShl, as(emitter, shifted, BL_INT32), FRACTION_BITS), BL_FLOAT32));
}
