/* Special functions, computed in float64 and rounded once.
 *
 * Each table holds a polynomial, highest power first. Unless it is a series, it interpolates its function at
 * Chebyshev points to a relative error below 1e-8, which is too coarse for a float64 result. */
#include "frontend/aten/builders.h"

#include <float.h>

#define POLYNOMIAL(call, x, coefficients) polynomial(call, x, coefficients, BL_COUNT_OF(coefficients))

static bl_node *polynomial(bl_lowering *call, bl_node *x, const double *coefficients, size_t count) {
    bl_node *total = constant(call, x, coefficients[0]);
    for (size_t index = 1; index < count; index++)
        total = multiply_add(call, total, x, constant(call, x, coefficients[index]));
    return total;
}

static bl_node *as_float64(bl_lowering *call, bl_node *x) {
    if (call->common_dtype == BL_FLOAT64)
        return bl_decline(call, "the rule is not exact enough for float64");
    return cast(call, x, BL_FLOAT64);
}

static bl_node *digamma(bl_lowering *call, bl_node *self) {
    enum { STEPS = 10 };
    /* The Bernoulli numbers B(2k) / 2k, from k = 7 down. */
    static const double SERIES[] = {1.0 / 12,  -691.0 / 32760, 1.0 / 132, -1.0 / 240,
                                    1.0 / 252, -1.0 / 120,     1.0 / 12,  0};
    bl_node *x = cast(call, self, BL_FLOAT64);
    bl_node *is_reflected = less_than(call, x, 0);
    bl_node *positive = where(call, is_reflected, one_minus(call, x), x);
    bl_node *shifted = add_constant(call, positive, STEPS);
    bl_node *inverse = reciprocal(call, shifted);
    bl_node *result =
        subtract(call, subtract(call, logarithm(call, shifted), multiply_constant(call, inverse, 0.5)),
                 POLYNOMIAL(call, square(call, inverse), SERIES));
    /* The recurrence subtracts the sum of 1 / (positive + i), computed as one fraction. The bound keeps its
     * denominator finite, and beyond it the sum is negligible. */
    bl_node *bounded = minimum(call, positive, constant(call, x, 1e20));
    bl_node *numerator = constant(call, x, 1);
    bl_node *denominator = bounded;
    for (int step = 1; step < STEPS; step++) {
        bl_node *term = add_constant(call, bounded, step);
        numerator = multiply_add(call, numerator, term, denominator);
        denominator = multiply(call, denominator, term);
    }
    result = subtract(call, result, divide(call, numerator, denominator));
    bl_node *part = subtract(call, x, unary(call, BL_OP_ROUND, x));
    bl_node *angle = multiply_constant(call, part, M_PI);
    bl_node *cotangent = divide(call, unary(call, BL_OP_COS, angle), unary(call, BL_OP_SIN, angle));
    bl_node *reflected = subtract(call, result, multiply_constant(call, cotangent, M_PI));
    return where(call, is_reflected, fill_where(call, equals(call, part, 0), NAN, reflected), result);
}

/* erfinv(x), given also 1 - x^2 without cancellation. With w = -log(1 - x^2), the first table is erfinv(x) /
 * x for w up to 5, and the second is erfinv(x) / (x sqrt(w)) in terms of 1 / sqrt(w), for w up to 104. */
static bl_node *inverse_erf_of(bl_lowering *call, bl_node *x, bl_node *complement) {
    static const double CENTRE[] = {4.6719320471e-10, -2.041884084e-08, 3.440101369e-07,   -2.6965333969e-06,
                                    6.531430557e-06,  3.8981637899e-05, -0.00012002570208, -0.0023400270752,
                                    0.011550900732,   0.23201347311,    0.88622692944};
    static const double TAIL[] = {4360350.838009638,   -16704503.630114086, 29081997.607902948,
                                  -30459511.497803945, 21420218.57562863,   -10691744.796229782,
                                  3904678.863225137,   -1059709.0338566029, 214736.2540944418,
                                  -32320.160887415335, 3551.612503638152,   -274.032167723196,
                                  13.415992922949947,  -0.4893655078887852, 1.0069247821066223};
    bl_node *w = negate(call, logarithm(call, complement));
    bl_node *root = square_root(call, w);
    bl_node *tail = multiply(call, root, POLYNOMIAL(call, reciprocal(call, root), TAIL));
    return multiply(call, x, where(call, less_than(call, w, 5), POLYNOMIAL(call, w, CENTRE), tail));
}

static bl_node *inverse_erf(bl_lowering *call, bl_node *self) {
    bl_node *x = as_float64(call, self);
    return inverse_erf_of(call, x, one_minus(call, square(call, x)));
}

static bl_node *normal_quantile(bl_lowering *call, bl_node *self) {
    bl_node *probability = as_float64(call, self);
    bl_node *complement =
        multiply_constant(call, multiply(call, probability, one_minus(call, probability)), 4);
    return multiply_constant(
        call,
        inverse_erf_of(call, add_constant(call, multiply_constant(call, probability, 2), -1), complement),
        M_SQRT2);
}

/* Maps [0, infinity] onto [-1, 1], given 1 / (x + middle). */
static bl_node *compressed(bl_lowering *call, bl_node *inverse, double middle) {
    return multiply_add(call, inverse, constant(call, inverse, -2 * middle), constant(call, inverse, 1));
}

/* erfcx(|x|). The table is (x + 3) erfcx(x). */
static bl_node *scaled_erfc_of_magnitude(bl_lowering *call, bl_node *x) {
    static const double SCALED_ERFC[] = {
        -1.0686319096e-05, 1.9630951484e-05, 9.989217217e-05, -0.0002649144623, -0.00054392588531,
        0.0030273550902,   -0.0012136620901, -0.026825339533, 0.11952791479,    -0.31046749483,
        0.59022835165,     -0.88339444491,   1.0740069071};
    bl_node *inverse = reciprocal(call, add_constant(call, absolute(call, x), 3));
    return multiply(call, inverse, POLYNOMIAL(call, compressed(call, inverse, 3), SCALED_ERFC));
}

static bl_node *scaled_erfc(bl_lowering *call, bl_node *self) {
    bl_node *x = as_float64(call, self);
    bl_node *right = scaled_erfc_of_magnitude(call, x);
    bl_node *left = subtract(call, multiply_constant(call, exponential(call, square(call, x)), 2), right);
    return where(call, less_than(call, x, 0), left, right);
}

static bl_node *log_normal_cdf(bl_lowering *call, bl_node *self) {
    bl_node *x = as_float64(call, self);
    bl_node *factor =
        multiply_constant(call, scaled_erfc_of_magnitude(call, multiply_constant(call, x, M_SQRT1_2)), 0.5);
    bl_node *exponent = multiply_constant(call, square(call, x), -0.5);
    bl_node *tail = multiply(call, factor, exponential(call, exponent));
    return where(call, less_than(call, x, 0), add(call, logarithm(call, factor), exponent),
                 unary(call, BL_OP_LOG1P, negate(call, tail)));
}

enum { FIRST_ORDER = 1, SCALED = 2 };

/* The tables are sqrt(x + 4) i0e(x), and (x + 4)^1.5 i1e(x) / x. */
static bl_node *modified_bessel(bl_lowering *call, bl_node *self) {
    static const double BESSEL_0[] = {
        0.0031908404461, 0.0010278649137, -0.018682714275, -0.0075273945472, 0.048358404015,  0.025511498137,
        -0.072899103538, -0.054202427994, 0.070596932681,  0.084391113924,   -0.045618703648, -0.11142783683,
        0.026441640681,  0.14658466312,   -0.068264513212, -0.18124136484,   0.34085102034,   -0.35714085555,
        0.33000748955,   -0.34650412012,  0.58548984886};
    static const double BESSEL_1[] = {0.00070317034327, -0.0025800552129, -0.0066341294053, 0.014263214765,
                                      0.026854538707,   -0.032710734462,  -0.063561399345,  0.036532814136,
                                      0.10085015069,    -0.0072805432489, -0.1181705404,    -0.046834525721,
                                      0.11631680688,    0.10677834452,    -0.12887630278,   -0.16588698766,
                                      0.24861076981,    0.14564230027,    -0.72720132472,   1.140379864,
                                      -1.2494205999,    1.0111674479};
    bl_node *x = as_float64(call, self);
    bl_node *inverse = reciprocal(call, add_constant(call, absolute(call, x), 4));
    bl_node *position = compressed(call, inverse, 4);
    bl_node *result = square_root(call, inverse);
    if (call->rule->variant & FIRST_ORDER) {
        bl_node *share = bl_clamp(call, x, constant(call, x, -DBL_MAX), constant(call, x, DBL_MAX));
        result = multiply(call, multiply(call, result, multiply(call, share, inverse)),
                          POLYNOMIAL(call, position, BESSEL_1));
    } else {
        result = multiply(call, result, POLYNOMIAL(call, position, BESSEL_0));
    }
    if (call->rule->variant & SCALED)
        return result;
    /* Eager overflows where the exponential does in float32, a little before the product would. */
    return multiply(call, result, cast(call, exponential(call, absolute(call, self)), BL_FLOAT64));
}

#define SPECIAL(name, formula, ...)                                                                          \
    BL_POINTWISE(name, "Operand self", formula, .flags = BL_RULE_TO_FLOAT, __VA_ARGS__)

const bl_aten_rule bl_special_function_rules[] = {
    SPECIAL("digamma", digamma),
    SPECIAL("erfinv", inverse_erf),
    SPECIAL("special_ndtri", normal_quantile),
    SPECIAL("special_erfcx", scaled_erfc),
    SPECIAL("special_log_ndtr", log_normal_cdf),
    SPECIAL("i0", modified_bessel),
    SPECIAL("special_i0e", modified_bessel, .variant = SCALED),
    SPECIAL("special_i1", modified_bessel, .variant = FIRST_ORDER),
    SPECIAL("special_i1e", modified_bessel, .variant = FIRST_ORDER | SCALED),
    {0},
};
