#include "ir/graph/scalar.h"

#include <float.h>
#include <math.h>
#include <string.h>

static uint32_t bits_of(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static float float_of(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static uint16_t to_bfloat16(float value) {
    uint32_t bits = bits_of(value);
    return isnan(value) ? 0x7fc0 : (uint16_t)((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

static uint16_t to_float16(float value) {
    uint32_t sign = bits_of(value) >> 16 & 0x8000;
    float magnitude = fabsf(value);
    if (isnan(value))
        return (uint16_t)(sign | 0x7e00);
    if (magnitude >= 65520.0F)
        return (uint16_t)(sign | 0x7c00);
    if (magnitude < 0x1p-14F)
        return (uint16_t)(sign | (uint32_t)nearbyintf(magnitude * 0x1p24F));
    uint32_t rebiased = bits_of(magnitude) - ((127U - 15U) << 23);
    return (uint16_t)(sign | (rebiased + 0xfff + (rebiased >> 13 & 1)) >> 13);
}

static float from_float16(uint16_t bits) {
    int exponent = bits >> 10 & 0x1f;
    int fraction = bits & 0x3ff;
    float magnitude = ldexpf((float)(fraction | (exponent > 0) << 10), (exponent > 0 ? exponent : 1) - 25);
    if (exponent == 0x1f)
        magnitude = fraction == 0 ? INFINITY : NAN;
    return bits & 0x8000 ? -magnitude : magnitude;
}

/* One element of any dtype. */
typedef union element {
    uint8_t uint8;
    int8_t int8;
    int16_t int16;
    uint16_t half;
    int32_t int32;
    int64_t int64;
    float float32;
    double float64;
} element;

static bl_scalar unpack(bl_dtype dtype, element packed) {
    switch (dtype) {
    case BL_BOOL:
        return (bl_scalar){.integer = packed.uint8 != 0};
    case BL_UINT8:
        return (bl_scalar){.integer = packed.uint8};
    case BL_INT8:
        return (bl_scalar){.integer = packed.int8};
    case BL_INT16:
        return (bl_scalar){.integer = packed.int16};
    case BL_INT32:
        return (bl_scalar){.integer = packed.int32};
    case BL_FLOAT16:
        return (bl_scalar){.real = from_float16(packed.half)};
    case BL_BFLOAT16:
        return (bl_scalar){.real = float_of((uint32_t)packed.half << 16)};
    case BL_FLOAT32:
        return (bl_scalar){.real = packed.float32};
    case BL_FLOAT64:
        return (bl_scalar){.real = packed.float64};
    default:
        return (bl_scalar){.integer = packed.int64};
    }
}

/* A double reaches a half by way of float, as in torch. */
static element pack(bl_dtype dtype, bl_scalar value) {
    switch (dtype) {
    case BL_BOOL:
        return (element){.uint8 = value.integer & 1};
    case BL_UINT8:
    case BL_INT8:
        return (element){.uint8 = (uint8_t)value.integer};
    case BL_INT16:
        return (element){.int16 = (int16_t)value.integer};
    case BL_INT32:
        return (element){.int32 = (int32_t)value.integer};
    case BL_FLOAT16:
        return (element){.half = to_float16((float)value.real)};
    case BL_BFLOAT16:
        return (element){.half = to_bfloat16((float)value.real)};
    case BL_FLOAT32:
        return (element){.float32 = (float)value.real};
    case BL_FLOAT64:
        return (element){.float64 = value.real};
    default:
        return (element){.int64 = value.integer};
    }
}

static bl_scalar narrow(bl_dtype dtype, bl_scalar value) {
    return unpack(dtype, pack(dtype, value));
}

bl_scalar bl_scalar_load(bl_dtype dtype, const void *elements, int64_t position) {
    if (dtype == BL_FLOAT32)
        return (bl_scalar){.real = ((const float *)elements)[position]};
    int bytes = bl_dtype_table[dtype].bytes;
    element packed = {.int64 = 0};
    memcpy(&packed, (const char *)elements + position * bytes, (size_t)bytes);
    return unpack(dtype, packed);
}

void bl_scalar_store(bl_dtype dtype, void *elements, int64_t position, bl_scalar value) {
    int bytes = bl_dtype_table[dtype].bytes;
    element packed = pack(dtype, value);
    memcpy((char *)elements + position * bytes, &packed, (size_t)bytes);
}

/* torch converts to uint8 through int64, and to the other narrow types through int32. */
static int64_t truncate_real(double value, bl_dtype to) {
    int64_t greatest = to == BL_INT64 || to == BL_UINT8 ? INT64_MAX : INT32_MAX;
    double bound = -(double)(-greatest - 1);
    if (value >= -bound && value < bound)
        return (int64_t)value;
    if (!BL_CASTS_SATURATE || value < 0)
        return -greatest - 1;
    return isnan(value) ? 0 : greatest;
}

bl_scalar bl_scalar_cast(bl_scalar value, bl_dtype from, bl_dtype to) {
    bool from_float = bl_dtype_is_float(from);
    if (to == BL_BOOL)
        return (bl_scalar){.integer = from_float ? value.real != 0 : value.integer != 0};
    if (from_float && !bl_dtype_is_float(to))
        value = (bl_scalar){.integer = truncate_real(value.real, to)};
    else if (!from_float && bl_dtype_is_float(to))
        value = (bl_scalar){.real = to == BL_FLOAT64 ? (double)value.integer : (float)value.integer};
    return narrow(to, value);
}

/* lgamma itself writes a global. */
static double log_gamma(double value) {
    int sign;
    return lgamma_r(value, &sign);
}

static double (*const unary_functions[BL_OP_COUNT])(double) = {
    [BL_OP_ABS] = fabs,        [BL_OP_FLOOR] = floor, [BL_OP_CEIL] = ceil, [BL_OP_TRUNC] = trunc,
    [BL_OP_ROUND] = nearbyint, [BL_OP_SQRT] = sqrt,   [BL_OP_EXP] = exp,   [BL_OP_LOG] = log,
    [BL_OP_TANH] = tanh,       [BL_OP_ERF] = erf,     [BL_OP_SIN] = sin,   [BL_OP_COS] = cos,
    [BL_OP_EXPM1] = expm1,     [BL_OP_LOG1P] = log1p, [BL_OP_EXP2] = exp2, [BL_OP_LOG2] = log2,
    [BL_OP_LOG10] = log10,     [BL_OP_TAN] = tan,     [BL_OP_ASIN] = asin, [BL_OP_ACOS] = acos,
    [BL_OP_ATAN] = atan,       [BL_OP_SINH] = sinh,   [BL_OP_COSH] = cosh, [BL_OP_ASINH] = asinh,
    [BL_OP_ACOSH] = acosh,     [BL_OP_ATANH] = atanh, [BL_OP_ERFC] = erfc, [BL_OP_LGAMMA] = log_gamma,
};

static double (*const binary_functions[BL_OP_COUNT])(double, double) = {
    [BL_OP_POWER] = pow,         [BL_OP_ATAN2] = atan2,    [BL_OP_HYPOT] = hypot,
    [BL_OP_COPYSIGN] = copysign, [BL_OP_REMAINDER] = fmod,
};

/* A double has over twice a float's digits, so rounding its result gives float's own + - * / and sqrt. */
static double apply_real(bl_op op, bool is_single, double left, double right, double third) {
    switch (op) {
    case BL_OP_NEGATE:
        return -left;
    case BL_OP_ADD:
        return left + right;
    case BL_OP_SUBTRACT:
        return left - right;
    case BL_OP_MULTIPLY:
        return left * right;
    case BL_OP_DIVIDE:
        return left / right;
    case BL_OP_MINIMUM:
        return isnan(left) || left < right ? left : right;
    case BL_OP_MAXIMUM:
        return isnan(left) || left > right ? left : right;
    case BL_OP_NEXTAFTER:
        return is_single ? nextafterf((float)left, (float)right) : nextafter(left, right);
    case BL_OP_MULTIPLY_ADD:
        return is_single ? fmaf((float)left, (float)right, (float)third) : fma(left, right, third);
    default:
        return unary_functions[op] != NULL ? unary_functions[op](left) : binary_functions[op](left, right);
    }
}

static uint64_t apply_integer(bl_op op, int width, int64_t left, int64_t right) {
    uint64_t first = (uint64_t)left;
    uint64_t second = (uint64_t)right;
    bool shifts_all = right < 0 || right >= width;
    switch (op) {
    case BL_OP_NEGATE:
        return -first;
    case BL_OP_ABS:
        return left < 0 ? -first : first;
    case BL_OP_NOT:
        return ~first;
    case BL_OP_ADD:
        return first + second;
    case BL_OP_SUBTRACT:
        return first - second;
    case BL_OP_MULTIPLY:
        return first * second;
    case BL_OP_MINIMUM:
        return left < right ? first : second;
    case BL_OP_MAXIMUM:
        return left > right ? first : second;
    case BL_OP_AND:
        return first & second;
    case BL_OP_OR:
        return first | second;
    case BL_OP_XOR:
        return first ^ second;
    case BL_OP_DIVIDE:
        return right == 0 || right == -1 ? first * second : (uint64_t)(left / right);
    case BL_OP_REMAINDER:
        return right == 0 || right == -1 ? 0 : (uint64_t)(left % right);
    case BL_OP_SHIFT_LEFT:
        return shifts_all ? 0 : first << right;
    default:
        return (uint64_t)(left >> (shifts_all ? 63 : right));
    }
}

static bool compare(bl_op op, bool is_less, bool is_equal) {
    if (op == BL_OP_EQUAL || op == BL_OP_NOT_EQUAL)
        return is_equal == (op == BL_OP_EQUAL);
    return is_less || (is_equal && op == BL_OP_LESS_EQUAL);
}

bl_scalar bl_scalar_apply(bl_op op, bl_dtype dtype, const bl_scalar operands[3]) {
    bl_scalar left = operands[0];
    bl_scalar right = operands[1];
    bl_scalar result;
    if (bl_op_table[op].flags & BL_COMPARISON) {
        result.integer = bl_dtype_is_float(dtype)
                             ? compare(op, left.real < right.real, left.real == right.real)
                             : compare(op, left.integer < right.integer, left.integer == right.integer);
        return result;
    }
    if (bl_dtype_is_float(dtype))
        result.real = apply_real(op, dtype == BL_FLOAT32, left.real, right.real, operands[2].real);
    else
        result.integer =
            (int64_t)apply_integer(op, 8 * bl_dtype_table[dtype].bytes, left.integer, right.integer);
    return narrow(dtype, result);
}

bool bl_scalar_is_subnormal(bl_scalar value, bl_dtype dtype) {
    return bl_dtype_is_float(dtype) && value.real != 0 &&
           fabs(value.real) < (dtype == BL_FLOAT64 ? DBL_MIN : FLT_MIN);
}

bl_scalar bl_scalar_identity(bl_op combiner, bl_dtype dtype) {
    bool is_extremum = combiner == BL_OP_MINIMUM || combiner == BL_OP_MAXIMUM;
    if (bl_dtype_is_float(dtype) && is_extremum)
        return (bl_scalar){.real = combiner == BL_OP_MINIMUM ? INFINITY : -INFINITY};
    if (bl_dtype_is_float(dtype))
        return (bl_scalar){.real = combiner == BL_OP_MULTIPLY};
    if (is_extremum && bl_dtype_table[dtype].kind == BL_KIND_SIGNED) {
        int64_t greatest = INT64_MAX >> (64 - 8 * bl_dtype_table[dtype].bytes);
        return (bl_scalar){.integer = combiner == BL_OP_MINIMUM ? greatest : -greatest - 1};
    }
    if (combiner == BL_OP_AND || combiner == BL_OP_MINIMUM)
        return narrow(dtype, (bl_scalar){.integer = -1});
    return (bl_scalar){.integer = combiner == BL_OP_MULTIPLY};
}
