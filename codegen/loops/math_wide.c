/* Transcendentals in float64, from Taylor series. They serve float64 itself, and the rarer functions of
 * float32, for which the spare digits make the textbook formulas exact enough. */
#include <math.h>

#include "codegen/loops/reals.h"

enum { MOST_TERMS = 12 };

static const double ROUNDER = 0x1.8p52;
static const double LN2_HIGH = 0x1.62e42feep-1, LN2_LOW = 0x1.a39ef35793c76p-33;

typedef struct wide {
    bl_emitter *emitter;
    bool is_single; /* The result is rounded to float32. */
    LLVMValueRef first, second, one;
} wide;

static LLVMValueRef number(const wide *state, double value) {
    return bl_real_like(state->one, value);
}

static LLVMValueRef root(const wide *state, LLVMValueRef value) {
    return bl_intrinsic(state->emitter, "llvm.sqrt", &value, 1);
}

static LLVMValueRef whole_part(const wide *state, LLVMValueRef value) {
    return bl_intrinsic(state->emitter, "llvm.trunc", &value, 1);
}

/* The sum over k of sign^k * value^k / (first + k * step)! */
static LLVMValueRef factorial_series(const wide *state, LLVMValueRef value, int first, int step, double sign,
                                     int count) {
    double coefficients[MOST_TERMS];
    double factorial = 1, term_sign = 1;
    for (int index = 0, factor = 1; index < count; index++) {
        for (; factor <= first + index * step; factor++)
            factorial *= factor;
        coefficients[index] = term_sign / factorial;
        term_sign *= sign;
    }
    return polynomial(state->emitter, value, coefficients, count);
}

/* value / 3 + value^2 / 5 + value^3 / 7 + ... */
static LLVMValueRef odd_series(const wide *state, LLVMValueRef value, int count) {
    double coefficients[MOST_TERMS];
    for (int index = 0; index < count; index++)
        coefficients[index] = 1.0 / (2 * index + 3);
    return times(state->emitter, value, polynomial(state->emitter, value, coefficients, count));
}

static LLVMValueRef power_of_two(const wide *state, LLVMValueRef bits, int change) {
    return as(state->emitter,
              on_bits(state->emitter, LLVMShl, on_bits(state->emitter, LLVMAdd, bits, 1023 + change), 52),
              BL_FLOAT64);
}

/* exp(value) = 2^n * (1 + result), with n in the low bits of `bits`. */
static LLVMValueRef reduce_exp(const wide *state, LLVMValueRef value, double least, double most,
                               LLVMValueRef *bits) {
    bl_emitter *emitter = state->emitter;
    value = at_most(emitter, at_least(emitter, value, least), most);
    LLVMValueRef shifted = scale_add(emitter, value, M_LOG2E, number(state, ROUNDER));
    LLVMValueRef whole = minus(emitter, shifted, number(state, ROUNDER));
    LLVMValueRef rest = scale_add(emitter, whole, -LN2_LOW, scale_add(emitter, whole, -LN2_HIGH, value));
    *bits = as(emitter, shifted, BL_INT64);
    return bl_emit_multiply_add(emitter, times(emitter, rest, rest),
                                factorial_series(state, rest, 2, 1, 1, state->is_single ? 8 : 12), rest);
}

static LLVMValueRef exp_of(const wide *state, LLVMValueRef value) {
    bl_emitter *emitter = state->emitter;
    LLVMValueRef bits;
    LLVMValueRef near =
        plus(emitter,
             reduce_exp(state, value, state->is_single ? -200 : -746, state->is_single ? 200 : 710, &bits),
             state->one);
    if (state->is_single)
        return times(emitter, near, power_of_two(state, bits, 0));
    LLVMValueRef half = on_bits(emitter, LLVMLShr, bits, 1);
    return times(emitter, times(emitter, near, power_of_two(state, half, 0)),
                 power_of_two(state, bl_int_subtract(emitter, bits, half), 0));
}

static LLVMValueRef expm1_of(const wide *state, LLVMValueRef value) {
    bl_emitter *emitter = state->emitter;
    LLVMValueRef bits;
    LLVMValueRef near = reduce_exp(state, value, -40, 710, &bits);
    LLVMValueRef scale = power_of_two(state, bits, -1);
    LLVMValueRef half = bl_emit_multiply_add(emitter, scale, near, minus(emitter, scale, number(state, 0.5)));
    return bl_select(emitter, is(emitter, magnitude_of(emitter, value), LLVMRealOLT, 0x1p-54), value,
                     plus(emitter, half, half));
}

/* log(value) + correction, for a tiny correction. */
static LLVMValueRef corrected_log(const wide *state, LLVMValueRef value, LLVMValueRef correction) {
    static const int64_t ROOT_OF_HALF = 0x3fe6a09e667f3bcd;
    bl_emitter *emitter = state->emitter;
    LLVMValueRef normal = value, lift = number(state, 0);
    if (!state->is_single) {
        LLVMValueRef is_subnormal = is(emitter, value, LLVMRealOLT, 0x1p-1022);
        normal = bl_select(emitter, is_subnormal, times(emitter, value, number(state, 0x1p52)), value);
        lift = bl_select(emitter, is_subnormal, number(state, 52), lift);
    }
    LLVMValueRef bits = as(emitter, normal, BL_INT64);
    LLVMValueRef power = on_bits(emitter, LLVMAShr, on_bits(emitter, LLVMSub, bits, ROOT_OF_HALF), 52);
    LLVMValueRef whole = minus(
        emitter,
        bl_emit_cast(emitter, bl_emit_cast(emitter, power, BL_INT64, BL_INT32), BL_INT32, BL_FLOAT64), lift);
    LLVMValueRef fraction =
        minus(emitter,
              as(emitter, bl_int_subtract(emitter, bits, on_bits(emitter, LLVMShl, power, 52)), BL_FLOAT64),
              state->one);
    /* log(1 + f) = 2 atanh(s) = f - s * (f - 2 * (s^2 / 3 + ...)), for s = f / (2 + f). */
    LLVMValueRef ratio = over(emitter, fraction, plus(emitter, fraction, number(state, 2)));
    LLVMValueRef series = odd_series(state, times(emitter, ratio, ratio), state->is_single ? 6 : 10);
    LLVMValueRef small =
        bl_emit_multiply_add(emitter, ratio, minus(emitter, plus(emitter, series, series), fraction),
                             scale_add(emitter, whole, LN2_LOW, correction));
    return with_log_limits(emitter, value,
                           scale_add(emitter, whole, LN2_HIGH, plus(emitter, small, fraction)));
}

static LLVMValueRef log_of(const wide *state, LLVMValueRef value) {
    return corrected_log(state, value, number(state, 0));
}

static LLVMValueRef log1p_of(const wide *state, LLVMValueRef value) {
    bl_emitter *emitter = state->emitter;
    LLVMValueRef sum = plus(emitter, value, state->one);
    LLVMValueRef lost = minus(emitter, value, minus(emitter, sum, state->one));
    return bl_select(emitter, is(emitter, value, LLVMRealOEQ, 0), value,
                     corrected_log(state, sum, over(emitter, lost, sum)));
}

/* sin(value + quarters * pi / 2). Past a million it gives NaN, for libm to replace. */
static LLVMValueRef sine_of(const wide *state, LLVMValueRef value, int quarters) {
    static const double quarter_turn[] = {0x1.921fb544p0, 0x1.0b4611a6p-34, 0x1.3198a2e037073p-69};
    bl_emitter *emitter = state->emitter;
    LLVMValueRef shifted = scale_add(emitter, value, M_2_PI, number(state, ROUNDER));
    LLVMValueRef turns = minus(emitter, shifted, number(state, ROUNDER));
    LLVMValueRef angle = bl_select(emitter, is(emitter, magnitude_of(emitter, value), LLVMRealOGT, 1e6),
                                   number(state, NAN), value);
    for (size_t part = 0; part < BL_COUNT_OF(quarter_turn); part++)
        angle = scale_add(emitter, turns, -quarter_turn[part], angle);
    int count = state->is_single ? 5 : 8;
    LLVMValueRef square = times(emitter, angle, angle), negated = LLVMBuildFNeg(emitter->builder, square, "");
    LLVMValueRef odd = bl_emit_multiply_add(
        emitter, times(emitter, negated, factorial_series(state, square, 3, 2, -1, count)), angle, angle);
    LLVMValueRef even =
        bl_emit_multiply_add(emitter, negated, factorial_series(state, square, 2, 2, -1, count), state->one);
    LLVMValueRef quadrant = on_bits(emitter, LLVMAdd, as(emitter, shifted, BL_INT64), quarters);
    LLVMValueRef result = bl_select(
        emitter, LLVMBuildIsNull(emitter->builder, on_bits(emitter, LLVMAnd, quadrant, 1), ""), odd, even);
    LLVMValueRef sign = on_bits(emitter, LLVMShl, on_bits(emitter, LLVMAnd, quadrant, 2), 62);
    result = as(emitter, LLVMBuildXor(emitter->builder, as(emitter, result, BL_INT64), sign, ""), BL_FLOAT64);
    return quarters == 0 ? bl_select(emitter, is(emitter, value, LLVMRealOEQ, 0), value, result) : result;
}

static LLVMValueRef has_sign(const wide *state, LLVMValueRef value) {
    LLVMValueRef bits = as(state->emitter, value, BL_INT64);
    return bl_int_less(state->emitter, bits, bl_integer_like(bits, 0));
}

/* atan2. Symmetries reduce the angle to within pi / 8 of zero. Two zeros or two infinities give NaN, for libm
 * to replace. */
static LLVMValueRef angle_of(const wide *state, LLVMValueRef rise, LLVMValueRef run) {
    bl_emitter *emitter = state->emitter;
    LLVMValueRef height = magnitude_of(emitter, rise), width = magnitude_of(emitter, run);
    LLVMValueRef is_steep = is(emitter, minus(emitter, height, width), LLVMRealOGT, 0);
    LLVMValueRef lesser = bl_select(emitter, is_steep, width, height),
                 greater = bl_select(emitter, is_steep, height, width);
    LLVMValueRef is_diagonal = is(emitter, scale_add(emitter, greater, 1 - M_SQRT2, lesser), LLVMRealOGT, 0);
    LLVMValueRef slope =
        over(emitter, bl_select(emitter, is_diagonal, minus(emitter, lesser, greater), lesser),
             bl_select(emitter, is_diagonal, plus(emitter, lesser, greater), greater));
    LLVMValueRef series =
        odd_series(state, LLVMBuildFNeg(emitter->builder, times(emitter, slope, slope), ""), 10);
    LLVMValueRef angle = bl_emit_multiply_add(emitter, slope, series, slope);
    angle = bl_select(emitter, is_diagonal, plus(emitter, angle, number(state, M_PI_4)), angle);
    angle = bl_select(emitter, is_steep, minus(emitter, number(state, M_PI_2), angle), angle);
    return with_sign_of(
        emitter, bl_select(emitter, has_sign(state, run), minus(emitter, number(state, M_PI), angle), angle),
        rise);
}

static LLVMValueRef is_whole(const wide *state, LLVMValueRef value) {
    return LLVMBuildFCmp(state->emitter->builder, LLVMRealOEQ, whole_part(state, value), value, "");
}

static LLVMValueRef power_of(const wide *state, LLVMValueRef base, LLVMValueRef exponent) {
    bl_emitter *emitter = state->emitter;
    LLVMValueRef magnitude =
        exp_of(state, times(emitter, exponent, log_of(state, magnitude_of(emitter, base))));
    LLVMValueRef odd = bl_select(emitter, is_whole(state, exponent),
                                 LLVMBuildFNeg(emitter->builder, magnitude, ""), number(state, NAN));
    LLVMValueRef of_negative =
        bl_select(emitter, is_whole(state, times(emitter, exponent, number(state, 0.5))), magnitude, odd);
    return bl_select(emitter, has_sign(state, base), of_negative, magnitude);
}

/* Exact while the quotient and the divisor fit in a float64 together. */
static LLVMValueRef remainder_of(const wide *state, LLVMValueRef dividend, LLVMValueRef divisor) {
    bl_emitter *emitter = state->emitter;
    LLVMValueRef quotient = whole_part(state, over(emitter, dividend, divisor));
    LLVMValueRef rest =
        with_sign_of(emitter, minus(emitter, dividend, times(emitter, quotient, divisor)), dividend);
    return bl_select(emitter, is(emitter, magnitude_of(emitter, quotient), LLVMRealOLT, 0x1p28), rest,
                     number(state, NAN));
}

static LLVMValueRef hyperbolic(const wide *state, bl_op op, LLVMValueRef value) {
    bl_emitter *emitter = state->emitter;
    LLVMValueRef one = state->one, half = number(state, 0.5);
    LLVMValueRef size = magnitude_of(emitter, value), square = times(emitter, value, value), grown;
    switch (op) {
    case BL_OP_TANH:
        size = at_most(emitter, size, 20);
        grown = expm1_of(state, plus(emitter, size, size));
        return with_sign_of(emitter, over(emitter, grown, plus(emitter, grown, number(state, 2))), value);
    case BL_OP_SINH:
        grown = expm1_of(state, at_most(emitter, size, 100));
        return with_sign_of(
            emitter,
            times(emitter, half, plus(emitter, grown, over(emitter, grown, plus(emitter, grown, one)))),
            value);
    case BL_OP_COSH:
        grown = exp_of(state, size);
        return times(emitter, half, plus(emitter, grown, over(emitter, one, grown)));
    case BL_OP_ASINH:
        grown = over(emitter, square, plus(emitter, one, root(state, plus(emitter, one, square))));
        return with_sign_of(emitter, log1p_of(state, plus(emitter, size, grown)), value);
    case BL_OP_ACOSH:
        grown = plus(emitter, value, root(state, minus(emitter, square, one)));
        return log_of(state,
                      bl_select(emitter, is(emitter, value, LLVMRealOLT, 1), number(state, NAN), grown));
    default:
        grown = over(emitter, plus(emitter, size, size), minus(emitter, one, size));
        return with_sign_of(emitter, times(emitter, half, log1p_of(state, grown)), value);
    }
}

static LLVMValueRef compute(const wide *state, bl_op op) {
    bl_emitter *emitter = state->emitter;
    LLVMValueRef first = state->first, second = state->second;
    switch (op) {
    case BL_OP_EXP:
        return exp_of(state, first);
    case BL_OP_EXPM1:
        return expm1_of(state, first);
    case BL_OP_LOG:
        return log_of(state, first);
    case BL_OP_LOG1P:
        return log1p_of(state, first);
    case BL_OP_LOG2:
    case BL_OP_LOG10:
        return times(emitter, log_of(state, first), number(state, op == BL_OP_LOG2 ? M_LOG2E : M_LOG10E));
    case BL_OP_SIN:
    case BL_OP_COS:
        return sine_of(state, first, op == BL_OP_COS);
    case BL_OP_TAN:
        return over(emitter, sine_of(state, first, 0), sine_of(state, first, 1));
    case BL_OP_ASIN:
    case BL_OP_ACOS:
        second = root(state, minus(emitter, state->one, times(emitter, first, first)));
        return op == BL_OP_ASIN ? angle_of(state, first, second) : angle_of(state, second, first);
    case BL_OP_ATAN:
        return angle_of(state, first, state->one);
    case BL_OP_ATAN2:
        return angle_of(state, first, second);
    case BL_OP_POWER:
        return power_of(state, first, second);
    case BL_OP_HYPOT:
        return root(state, bl_emit_multiply_add(emitter, first, first, times(emitter, second, second)));
    case BL_OP_REMAINDER:
        return remainder_of(state, first, second);
    default:
        return hyperbolic(state, op, first);
    }
}

LLVMValueRef bl_emit_wide_math(bl_emitter *emitter, bl_op op, bl_dtype dtype, LLVMValueRef *operands,
                               bool *needs_libm) {
    enum { SINGLE = 1, DOUBLE = 2, NEEDS_LIBM = 4 };
    static const unsigned char formulas[BL_OP_COUNT] = {
        [BL_OP_EXP] = DOUBLE,
        [BL_OP_EXPM1] = DOUBLE,
        [BL_OP_LOG] = DOUBLE,
        [BL_OP_LOG1P] = DOUBLE,
        [BL_OP_TANH] = DOUBLE,
        [BL_OP_SIN] = DOUBLE | NEEDS_LIBM,
        [BL_OP_COS] = DOUBLE | NEEDS_LIBM,
        [BL_OP_LOG2] = SINGLE,
        [BL_OP_LOG10] = SINGLE,
        [BL_OP_TAN] = SINGLE | NEEDS_LIBM,
        [BL_OP_ASIN] = SINGLE,
        [BL_OP_ACOS] = SINGLE,
        [BL_OP_ATAN] = SINGLE,
        [BL_OP_SINH] = SINGLE,
        [BL_OP_COSH] = SINGLE,
        [BL_OP_ASINH] = SINGLE | NEEDS_LIBM,
        [BL_OP_ACOSH] = SINGLE,
        [BL_OP_ATANH] = SINGLE,
        [BL_OP_ATAN2] = SINGLE | NEEDS_LIBM,
        [BL_OP_POWER] = SINGLE | NEEDS_LIBM,
        [BL_OP_HYPOT] = SINGLE | NEEDS_LIBM,
        [BL_OP_REMAINDER] = SINGLE | NEEDS_LIBM,
    };
    wide state = {.emitter = emitter, .is_single = dtype == BL_FLOAT32};
    if (!(formulas[op] & (state.is_single ? SINGLE : DOUBLE)))
        return NULL;
    *needs_libm = formulas[op] & NEEDS_LIBM;
    state.first = bl_emit_cast(emitter, operands[0], dtype, BL_FLOAT64);
    state.second =
        bl_op_table[op].operand_count > 1 ? bl_emit_cast(emitter, operands[1], dtype, BL_FLOAT64) : NULL;
    state.one = bl_real_like(state.first, 1);
    return bl_emit_cast(emitter, compute(&state, op), BL_FLOAT64, dtype);
}
