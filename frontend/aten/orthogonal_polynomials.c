/* The classical orthogonal polynomials, by their three-term recurrences in float64. */
#include "frontend/aten/special_functions.h"
#include "ir/graph/control.h"

enum {
    CHEBYSHEV_T,
    CHEBYSHEV_U,
    CHEBYSHEV_V,
    CHEBYSHEV_W,
    HERMITE_H,
    HERMITE_HE,
    LAGUERRE,
    LEGENDRE,
    FAMILY_COUNT
};
enum { SHIFTED = FAMILY_COUNT }; /* Added to a family: its interval is [0, 1]. */
/* Past this, eager gives NaN for Hermite's, and has a quicker formula for Chebyshev's. */
enum { HIGHEST_DEGREE = 128 };

static int family_of(const bl_lowering *call) {
    return call->rule->variant % FAMILY_COUNT;
}

static bl_node *first_degree(bl_lowering *call, bl_node *x) {
    static const double slopes[FAMILY_COUNT] = {1, 2, 2, 2, 2, 1, -1, 1};
    static const double intercepts[FAMILY_COUNT] = {[CHEBYSHEV_V] = -1, [CHEBYSHEV_W] = 1, [LAGUERRE] = 1};
    bl_node *line = multiply_constant(call, x, slopes[family_of(call)]);
    return intercepts[family_of(call)] == 0 ? line : add_constant(call, line, intercepts[family_of(call)]);
}

/* The polynomial of degree k + 1, from those of degrees k and k - 1. */
static bl_node *next_degree(bl_lowering *call, bl_node *x, bl_node *k, bl_node *last, bl_node *before) {
    int family = family_of(call);
    if (family <= CHEBYSHEV_W)
        return multiply_add(call, add(call, x, x), last, negate(call, before));
    bl_node *odd = add_constant(call, add(call, k, k), 1);
    bl_node *factor = family == LAGUERRE   ? subtract(call, odd, x)
                      : family == LEGENDRE ? multiply(call, odd, x)
                                           : x;
    bl_node *result = multiply_add(call, factor, last, multiply(call, negate(call, k), before));
    if (family == LAGUERRE || family == LEGENDRE)
        return multiply(call, result, reciprocal(call, add_constant(call, k, 1)));
    return family == HERMITE_H ? add(call, result, result) : result;
}

static bl_node *of_one_degree(bl_lowering *call, bl_node *x, int degree) {
    bl_node *before = constant(call, x, 1), *last = first_degree(call, x);
    for (int k = 1; k < degree; k++) {
        bl_node *next = next_degree(call, x, constant(call, x, k), last, before);
        before = last;
        last = next;
    }
    return degree > 0 ? last : before;
}

/* A loop runs up to the highest degree, and each element stops at its own. */
static bl_node *of_each_degree(bl_lowering *call, bl_node *x, bl_node *degrees) {
    enum { GOES_ON, DEGREE, LAST, BEFORE, CARRIED_COUNT };
    enum { STEPS_IN_A_TRIP = 8 };
    bl_node *one = constant(call, x, 1),
            *start = where(call, less_than(call, degrees, 1), one, first_degree(call, x));
    bl_node *highest = reshape(call, reduce(call, degrees, BL_OP_MAXIMUM, axes_below(shape_of(degrees).rank)),
                               &(bl_shape){0});
    bl_defer_unless(call, less_equal(call, highest, constant(call, highest, HIGHEST_DEGREE)),
                    "a degree is too high");
    if (bl_has_failed(call) || start == NULL)
        return NULL;
    bl_node *operands[] = {greater_than(call, highest, 1), one, start, broadcast(call, one, &start->shape)};
    bl_node *state[CARRIED_COUNT], *outputs[CARRIED_COUNT];
    bl_loop_parts loop = {.first_node = call->graph->nodes.count,
                          .carried_count = CARRIED_COUNT,
                          .parameters = state,
                          .operands = operands,
                          .outputs = outputs};
    for (int index = 0; index < CARRIED_COUNT; index++)
        state[index] = bl_graph_parameter(call->graph, dtype_of(operands[index]),
                                          index < LAST ? &(bl_shape){0} : &start->shape);
    memcpy((void *)outputs, (const void *)state, sizeof state);
    for (int step = 0; step < STEPS_IN_A_TRIP; step++) {
        bl_node *next = next_degree(call, x, outputs[DEGREE], outputs[LAST], outputs[BEFORE]);
        outputs[BEFORE] = outputs[LAST];
        outputs[LAST] = where(call, less(call, outputs[DEGREE], degrees), next, outputs[LAST]);
        outputs[DEGREE] = add_constant(call, outputs[DEGREE], 1);
    }
    outputs[GOES_ON] = less(call, outputs[DEGREE], highest);
    return bl_has_failed(call) ? NULL : bl_graph_result(call->graph, bl_graph_loop(call->graph, &loop), LAST);
}

/* Eager drops a degree's fraction, and gives zero for a negative one. */
static bl_node *orthogonal_polynomial(bl_lowering *call, bl_node *x, bl_node *n) {
    enum { HEADROOM = 1024 }; /* Near overflow, eager's own steps give an infinity or NaN. */
    x = cast(call, x, BL_FLOAT64);
    if (call->rule->variant >= SHIFTED)
        x = add_constant(call, add(call, x, x), -1);
    bl_node *degrees = unary(call, BL_OP_TRUNC, cast(call, n, BL_FLOAT64));
    if (degrees == NULL || is_empty(call, &degrees->shape))
        return degrees;
    bool is_known = degrees->op == BL_OP_CONSTANT;
    if (is_known && !(fabs(degrees->constant.real) <= HIGHEST_DEGREE))
        return bl_decline(call, "its degree is high");
    bl_node *result =
        is_known ? of_one_degree(call, x, (int)degrees->constant.real) : of_each_degree(call, x, degrees);
    result = fill_where(call, less_than(call, degrees, 0), 0, result);
    bl_node *is_moderate =
        less_than(call, absolute(call, result), bl_largest_finite(widened(call->common_dtype)) / HEADROOM);
    bl_defer_unless(call, is_moderate, "a polynomial overflows or is NaN");
    return result;
}

#define FAMILY(name, family) SPECIAL(name, "Operand x, Operand n", orthogonal_polynomial, .variant = (family))

const bl_aten_rule bl_orthogonal_polynomial_rules[] = {
    FAMILY("special_chebyshev_polynomial_t", CHEBYSHEV_T),
    FAMILY("special_chebyshev_polynomial_u", CHEBYSHEV_U),
    FAMILY("special_chebyshev_polynomial_v", CHEBYSHEV_V),
    FAMILY("special_chebyshev_polynomial_w", CHEBYSHEV_W),
    FAMILY("special_shifted_chebyshev_polynomial_t", SHIFTED + CHEBYSHEV_T),
    FAMILY("special_shifted_chebyshev_polynomial_u", SHIFTED + CHEBYSHEV_U),
    FAMILY("special_shifted_chebyshev_polynomial_v", SHIFTED + CHEBYSHEV_V),
    FAMILY("special_shifted_chebyshev_polynomial_w", SHIFTED + CHEBYSHEV_W),
    FAMILY("special_hermite_polynomial_h", HERMITE_H),
    FAMILY("special_hermite_polynomial_he", HERMITE_HE),
    FAMILY("special_laguerre_polynomial_l", LAGUERRE),
    FAMILY("special_legendre_polynomial_p", LEGENDRE),
    {0},
};
