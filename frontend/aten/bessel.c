/* Bessel and Airy functions, in float64: by their power series near zero, and by Hankel's expansion beyond.
 * The formulas are those of Abramowitz and Stegun, chapters 9 and 10.4. Both are good to about 1e-8 where
 * they meet. */
#include "frontend/aten/special_functions.h"

enum { MEETING_POINT = 9, SERIES_TERMS = 26, HANKEL_TERMS = 18 };
/* The variants are sums of these. Without SECOND_KIND the function is J, and with it Y, or K if it is
 * MODIFIED. */
enum { FIRST_ORDER = 1, SECOND_KIND = 2, MODIFIED = 4, SCALED = 8 };

static const double EULER_GAMMA = 0.5772156649015329;

/* The sum of t^k / (k! Gamma(k + order + 1)). With `by_digamma`, for a whole order, each term is weighted by
 * the mean of digamma(k + 1) and digamma(k + order + 1). */
static bl_node *power_series(bl_lowering *call, bl_node *t, double order, bool by_digamma) {
    double coefficients[SERIES_TERMS], term = 1 / tgamma(order + 1), digamma = -EULER_GAMMA;
    for (int k = 0; k < SERIES_TERMS; k++) {
        coefficients[SERIES_TERMS - 1 - k] = by_digamma ? term * (digamma + order / (2 * k + 2)) : term;
        term /= (k + 1) * (k + 1 + order);
        digamma += 1.0 / (k + 1);
    }
    return POLYNOMIAL(call, t, coefficients);
}

/* The even and the odd terms of Hankel's series in 1 / z. With `sign` -1 they are his P and Q. */
static void hankel_sums(bl_lowering *call, bl_node *z, double order, double sign, bl_node **sums) {
    double coefficients[2][HANKEL_TERMS / 2], term = 1;
    for (int k = 0; k < HANKEL_TERMS; k++) {
        coefficients[k % 2][HANKEL_TERMS / 2 - 1 - k / 2] = term;
        term *= (4 * order * order - (2 * k + 1) * (2 * k + 1)) / (8 * (k + 1));
    }
    bl_node *inverse = reciprocal(call, z), *step = multiply_constant(call, square(call, inverse), sign);
    sums[0] = POLYNOMIAL(call, step, coefficients[0]);
    sums[1] = multiply(call, inverse, POLYNOMIAL(call, step, coefficients[1]));
}

/* P cos(z - lag) - Q sin(z - lag). The lag is never subtracted, since a huge z would swallow it. */
static bl_node *oscillation(bl_lowering *call, bl_node *z, double order, double lag) {
    bl_node *sums[2];
    hankel_sums(call, z, order, -1, sums);
    bl_node *of_cosine =
        add(call, multiply_constant(call, sums[0], cos(lag)), multiply_constant(call, sums[1], sin(lag)));
    bl_node *of_sine = subtract(call, multiply_constant(call, sums[0], sin(lag)),
                                multiply_constant(call, sums[1], cos(lag)));
    return multiply_add(call, of_cosine, unary(call, BL_OP_COS, z),
                        multiply(call, of_sine, unary(call, BL_OP_SIN, z)));
}

static bl_node *decay(bl_lowering *call, bl_node *z, double order) {
    bl_node *sums[2];
    hankel_sums(call, z, order, 1, sums);
    return add(call, sums[0], sums[1]);
}

static bl_node *near_zero(bl_lowering *call, bl_node *x) {
    int variant = call->rule->variant, order = variant & FIRST_ORDER;
    bl_node *half = multiply_constant(call, x, 0.5), *factor = order ? half : constant(call, x, 1);
    bl_node *t = variant & MODIFIED ? square(call, half) : negate(call, square(call, half));
    bl_node *first_kind = power_series(call, t, order, false);
    if (!(variant & SECOND_KIND))
        return multiply(call, factor, first_kind);
    bl_node *rest =
        subtract(call, multiply(call, logarithm(call, half), first_kind), power_series(call, t, order, true));
    rest = multiply(call, factor, rest);
    if (variant & MODIFIED)
        rest = order ? add(call, rest, reciprocal(call, x)) : negate(call, rest);
    else
        rest = multiply_constant(call, order ? subtract(call, rest, reciprocal(call, x)) : rest, M_2_PI);
    rest = fill_where(call, equals(call, x, 0), variant & MODIFIED ? INFINITY : -INFINITY, rest);
    return variant & SCALED ? multiply(call, rest, exponential(call, x)) : rest;
}

static bl_node *far_out(bl_lowering *call, bl_node *x) {
    int variant = call->rule->variant, order = variant & FIRST_ORDER;
    bl_node *z = variant & SECOND_KIND ? x : absolute(call, x);
    bl_node *size =
        square_root(call, divide(call, constant(call, z, variant & MODIFIED ? M_PI_2 : M_2_PI), z));
    if (variant & MODIFIED)
        return multiply(call, decay(call, z, order),
                        variant & SCALED ? size : multiply(call, size, exponential(call, negate(call, z))));
    double lag = M_PI_4 + M_PI_2 * (order + (variant & SECOND_KIND ? 1 : 0));
    return multiply(call, oscillation(call, z, order, lag),
                    order ? binary(call, BL_OP_COPYSIGN, size, x) : size);
}

static bl_node *bessel(bl_lowering *call, bl_node *self) {
    bl_node *x = as_float64(call, self);
    bl_node *size = call->rule->variant & SECOND_KIND ? x : absolute(call, x);
    return where(call, less_than(call, size, MEETING_POINT), near_zero(call, x), far_out(call, x));
}

static bl_node *airy(bl_lowering *call, bl_node *self) {
    bl_node *x = as_float64(call, self), *root = square_root(call, absolute(call, x));
    bl_node *z = multiply_constant(call, multiply(call, absolute(call, x), root), 2.0 / 3);
    bl_node *t = multiply_constant(call, multiply(call, square(call, x), x), 1.0 / 9);
    bl_node *near = subtract(
        call, multiply_constant(call, power_series(call, t, -1.0 / 3, false), pow(3, -2.0 / 3)),
        multiply(call, multiply_constant(call, x, pow(3, -4.0 / 3)), power_series(call, t, 1.0 / 3, false)));
    bl_node *right = multiply_constant(
        call, multiply(call, decay(call, z, 1.0 / 3), exponential(call, negate(call, z))), 0.5);
    bl_node *far = where(call, less_than(call, x, 0), oscillation(call, z, 1.0 / 3, M_PI_4), right);
    far = divide(call, far, square_root(call, multiply_constant(call, root, M_PI)));
    return where(call, less_than(call, z, MEETING_POINT), near,
                 fill_where(call, equals(call, x, INFINITY), NAN, far));
}

static bl_node *spherical_bessel(bl_lowering *call, bl_node *x) {
    bl_node *quotient = fill_where(call, equals(call, x, 0), 1, divide(call, unary(call, BL_OP_SIN, x), x));
    return fill_where(call, equals(call, absolute(call, x), INFINITY), 0, quotient);
}

const bl_aten_rule bl_bessel_rules[] = {
    SPECIAL("special_bessel_j0", "Operand self", bessel),
    SPECIAL("special_bessel_j1", "Operand self", bessel, .variant = FIRST_ORDER),
    SPECIAL("special_bessel_y0", "Operand self", bessel, .variant = SECOND_KIND),
    SPECIAL("special_bessel_y1", "Operand self", bessel, .variant = SECOND_KIND | FIRST_ORDER),
    SPECIAL("special_modified_bessel_k0", "Operand self", bessel, .variant = SECOND_KIND | MODIFIED),
    SPECIAL("special_modified_bessel_k1", "Operand self", bessel,
            .variant = SECOND_KIND | MODIFIED | FIRST_ORDER),
    SPECIAL("special_scaled_modified_bessel_k0", "Operand x", bessel,
            .variant = SECOND_KIND | MODIFIED | SCALED),
    SPECIAL("special_scaled_modified_bessel_k1", "Operand x", bessel,
            .variant = SECOND_KIND | MODIFIED | SCALED | FIRST_ORDER),
    SPECIAL("special_airy_ai", "Operand x", airy),
    SPECIAL("special_spherical_bessel_j0", "Operand x", spherical_bessel),
    {0},
};
