/* Special functions, computed in float64 and rounded once.
 *
 * Each table holds a polynomial, highest power first. Unless it is a series, it interpolates its function at
 * Chebyshev points to a relative error below 1e-8, which is too coarse for a float64 result. */
#include "frontend/aten/special_functions.h"

#include <float.h>

bl_node *bl_polynomial(bl_lowering *call, bl_node *x, const double *coefficients, size_t count) {
    bl_node *total = constant(call, x, coefficients[0]);
    for (size_t index = 1; index < count; index++)
        total = multiply_add(call, total, x, constant(call, x, coefficients[index]));
    return total;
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

static bl_node *negative_power(bl_lowering *call, bl_node *base, bl_node *exponent) {
    enum { HIGHEST_MULTIPLIED = 64 };
    double number = exponent != NULL && exponent->op == BL_OP_CONSTANT ? exponent->constant.real : 0;
    if (number >= 1 && number <= HIGHEST_MULTIPLIED && number == trunc(number))
        return bl_integer_power(call, reciprocal(call, base), (int64_t)number);
    return exponential(call, multiply(call, negate(call, exponent), logarithm(call, base)));
}

/* The sum of (q + k)^-s for a positive q: a few terms, and then Euler and Maclaurin's formula. */
static bl_node *hurwitz_sum(bl_lowering *call, bl_node *s, bl_node *q) {
    enum { DIRECT_TERMS = 7 };
    /* The Bernoulli numbers B(2k) / (2k)!, from k = 5 down. */
    static const double WEIGHTS[] = {1.0 / 47900160, -1.0 / 1209600, 1.0 / 30240, -1.0 / 720, 1.0 / 12};
    bl_node *end = add_constant(call, q, DIRECT_TERMS), *inverse = reciprocal(call, end);
    bl_node *tail = constant(call, q, WEIGHTS[0]);
    for (int index = 1, k = BL_COUNT_OF(WEIGHTS) - 1; k > 0; index++, k--) {
        bl_node *rise = multiply(call, add_constant(call, s, 2 * k - 1), add_constant(call, s, 2 * k));
        tail = multiply_add(call, tail, multiply(call, rise, square(call, inverse)),
                            constant(call, q, WEIGHTS[index]));
    }
    tail = multiply_add(call, tail, multiply(call, s, inverse),
                        add_constant(call, divide(call, end, add_constant(call, s, -1)), 0.5));
    bl_node *last = negative_power(call, end, s),
            *total = fill_where(call, equals(call, last, 0), 0, multiply(call, tail, last));
    for (int k = DIRECT_TERMS - 1; k >= 0; k--)
        total = add(call, total, negative_power(call, add_constant(call, q, k), s));
    return total;
}

static bl_node *zeta(bl_lowering *call, bl_node *self, bl_node *other) {
    bl_node *s = as_float64(call, self), *q = as_float64(call, other), *whole = unary(call, BL_OP_FLOOR, q);
    bl_node *is_pole = bitwise_and(call, less_than(call, q, 1), equal(call, q, whole));
    bl_node *is_usual = bitwise_or(call, bitwise_or(call, greater_than(call, q, 0), is_pole),
                                   not_equal(call, s, unary(call, BL_OP_FLOOR, s)));
    bl_node *is_finite = bitwise_and(call, less_than(call, s, INFINITY), less_than(call, q, INFINITY));
    bl_defer_unless(
        call,
        bitwise_or(call, less_equal(call, s, constant(call, s, 1)), bitwise_and(call, is_usual, is_finite)),
        "zeta has a whole exponent and a negative offset, or an operand that is not finite");
    bl_node *result = fill_where(call, less_than(call, s, 1), NAN,
                                 fill_where(call, is_pole, INFINITY, hurwitz_sum(call, s, q)));
    return fill_where(call, equals(call, s, 1), INFINITY, result);
}

enum { HIGHEST_DERIVATIVE = 16 };

/* The sum of (x + k)^-s over all whole k. It is pi cot(pi x) for s = 1, and each next is a derivative of the
 * last, so a polynomial in that cotangent. */
static bl_node *lattice_sum(bl_lowering *call, bl_node *x, int s) {
    double lowest_first[HIGHEST_DERIVATIVE + 3] = {0, M_PI}, coefficients[HIGHEST_DERIVATIVE + 2];
    for (int degree = 1; degree < s; degree++) {
        double below = 0;
        for (int power = 0; power <= degree + 1; power++) {
            double own = lowest_first[power];
            lowest_first[power] =
                M_PI / degree * ((power + 1) * lowest_first[power + 1] + (power - 1) * below);
            below = own;
        }
    }
    for (int power = 0; power <= s; power++)
        coefficients[s - power] = lowest_first[power];
    bl_node *angle = multiply_constant(call, subtract(call, x, unary(call, BL_OP_ROUND, x)), M_PI);
    return bl_polynomial(call, divide(call, unary(call, BL_OP_COS, angle), unary(call, BL_OP_SIN, angle)),
                         coefficients, (size_t)s + 1);
}

static bl_node *polygamma(bl_lowering *call, bl_node *self) {
    int64_t n = integer_at(call, "n");
    if (n == 0)
        return digamma(call, self);
    if (n < 0 || n > HIGHEST_DERIVATIVE || is_half(call->common_dtype))
        return bl_decline(call, "its order is high, or it takes half precision");
    bl_node *x = as_float64(call, self), *is_reflected = less_than(call, x, 0.5), *whole;
    if (n == 1) {
        /* Eager rounds the angle, so that it is finite at the negative poles. */
        bl_node *sine = unary(call, BL_OP_SIN, cast(call, multiply_constant(call, self, M_PI), BL_FLOAT64));
        whole = divide(call, constant(call, x, M_PI * M_PI), square(call, sine));
    } else {
        whole = fill_where(call, equal(call, x, unary(call, BL_OP_FLOOR, x)), INFINITY,
                           lattice_sum(call, x, (int)n + 1));
    }
    double sign = n % 2 == 0 ? -1 : 1;
    bl_node *total =
        hurwitz_sum(call, constant(call, x, (double)n + 1), where(call, is_reflected, one_minus(call, x), x));
    total = where(call, is_reflected, multiply_add(call, total, constant(call, x, -sign), whole), total);
    if (n > 1)
        total = fill_where(call, equals(call, x, INFINITY), NAN, total);
    return multiply_constant(call, total, sign * tgamma((double)n + 1));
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

static bl_node *modified_bessel_with_one_zero(bl_lowering *call, bl_node *self) {
    return add_constant(call, modified_bessel(call, self), 0);
}

const bl_aten_rule bl_special_function_rules[] = {
    SPECIAL("digamma", "Operand self", digamma),
    SPECIAL("erfinv", "Operand self", inverse_erf),
    SPECIAL("special_ndtri", "Operand self", normal_quantile),
    SPECIAL("special_erfcx", "Operand self", scaled_erfc),
    SPECIAL("special_log_ndtr", "Operand self", log_normal_cdf),
    SPECIAL("i0", "Operand self", modified_bessel),
    SPECIAL("special_i0e", "Operand self", modified_bessel, .variant = SCALED),
    SPECIAL("special_i1", "Operand self", modified_bessel, .variant = FIRST_ORDER),
    SPECIAL("special_i1e", "Operand self", modified_bessel, .variant = FIRST_ORDER | SCALED),
    SPECIAL("special_modified_bessel_i0", "Operand self", modified_bessel),
    SPECIAL("special_modified_bessel_i1", "Operand self", modified_bessel_with_one_zero,
            .variant = FIRST_ORDER),
    SPECIAL("special_zeta", "Operand self, Operand other", zeta),
    SPECIAL("polygamma", "int n, Operand self", polygamma),
    BL_IN_PLACE_RULE("polygamma_", "Operand self, int n", bl_lower_pointwise,
                     .formula = BL_FORMULA(polygamma)),
    {0},
};
