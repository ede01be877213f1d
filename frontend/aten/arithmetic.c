/* Pointwise arithmetic, comparisons, logic and mathematical functions. */
#include "frontend/aten/builders.h"

static bl_op op_of(const bl_lowering *call) {
    return (bl_op)call->rule->variant;
}

static bl_node *apply_unary(bl_lowering *call, bl_node *const *x) {
    return unary(call, op_of(call), x[0]);
}

static bl_node *apply_binary(bl_lowering *call, bl_node *const *x) {
    return binary(call, bl_combiner_for(op_of(call), x[0]->dtype), x[0], x[1]);
}

static bl_node *apply_swapped(bl_lowering *call, bl_node *const *x) {
    return binary(call, op_of(call), x[1], x[0]);
}

static bl_node *apply_logical(bl_lowering *call, bl_node *const *x) {
    bl_node *left = cast(call, x[0], BL_BOOL);
    return x[1] == NULL ? invert(call, left) : binary(call, op_of(call), left, cast(call, x[1], BL_BOOL));
}

static bl_node *identity(bl_lowering *call, bl_node *const *x) {
    (void)call;
    return x[0];
}

static bl_node *to_whole(bl_lowering *call, bl_node *const *x) {
    return is_float(x[0]->dtype) ? unary(call, op_of(call), x[0]) : x[0];
}

static bl_node *round_decimals(bl_lowering *call, bl_node *const *x) {
    int64_t decimals = integer_at(call, 1);
    bl_node *factor = constant(call, x[0], pow(10, fabs((double)decimals)));
    if (decimals < 0)
        return multiply(call, unary(call, BL_OP_ROUND, divide(call, x[0], factor)), factor);
    return divide(call, unary(call, BL_OP_ROUND, multiply(call, x[0], factor)), factor);
}

/* The `alpha` of add and sub, in the dtype of the result. */
static bl_node *second_factor(bl_lowering *call) {
    return widen(call, bl_checked_operand(call, &call->arguments[2], call->common_dtype));
}

static bool is_part_among_zeros(const bl_node *x) {
    if (x->op != BL_OP_UPDATE && (x->op != BL_OP_SCATTER || x->combiner != BL_OP_ADD))
        return false;
    const bl_node *base = x->operands[0];
    return is_float(base->dtype) && base->op == BL_OP_CONSTANT && base->constant.real == 0;
}

/* A loop over x[i] gives a gradient of all of x for each i. Adding only the parts keeps their sum linear in
 * time and memory. That can change the sign of a zero, so a forward pass does not do it. */
static bl_node *add_unscaled(bl_lowering *call, bl_node *total, bl_node *term) {
    if (!call->trace->is_backward || !is_part_among_zeros(term) ||
        !bl_same_shape(call, &total->shape, &term->shape))
        return add(call, total, term);
    bl_node *part = term->operands[1];
    if (term->op == BL_OP_SCATTER)
        return bl_graph_scatter(call->graph, total, part, term->operands[2], &term->access, BL_OP_ADD);
    bl_node *before = bl_graph_view(call->graph, total, &part->shape, &term->access);
    return bl_graph_update(call->graph, total, add(call, before, part), &term->access);
}

static bl_node *add_scaled(bl_lowering *call, bl_node *const *x) {
    if (x[0]->dtype == BL_BOOL)
        return either(call, x[0], both(call, x[1], x[2]));
    if (bl_always_is(call, 2, 1))
        return add_unscaled(call, x[0], x[1]);
    return multiply_add(call, x[1], second_factor(call), x[0]);
}

static bl_node *subtract_scaled(bl_lowering *call, bl_node *const *x) {
    if (bl_always_is(call, 2, 1))
        return subtract(call, x[0], x[1]);
    return multiply_add(call, x[1], negate(call, second_factor(call)), x[0]);
}

static bl_node *subtract_from(bl_lowering *call, bl_node *const *x) {
    return subtract_scaled(call, (bl_node *[]){x[1], x[0], x[2]});
}

static bl_node *checked_divisor(bl_lowering *call, bl_node *const *x) {
    bl_node *divisor = x[1];
    /* With nothing to divide, eager does not look at the divisor. */
    if (!is_float(divisor->dtype) &&
        !bl_size_is(bl_shape_element_count(call->graph->shapes, &x[0]->shape), 0))
        bl_require(call, cast(call, divisor, BL_BOOL), "an integer is divided by zero");
    return divisor;
}

static bl_node *truncated_remainder(bl_lowering *call, bl_node *const *x) {
    return binary(call, BL_OP_REMAINDER, x[0], checked_divisor(call, x));
}

/* Where truncating and flooring differ. */
static bl_node *was_rounded_up(bl_lowering *call, bl_node *rest, bl_node *divisor) {
    return both(call, cast(call, rest, BL_BOOL),
                unequal(call, under(call, rest, 0), under(call, divisor, 0)));
}

static bl_node *floored_remainder(bl_lowering *call, bl_node *const *x) {
    bl_node *rest = truncated_remainder(call, x);
    return choose(call, was_rounded_up(call, rest, x[1]), add(call, rest, x[1]), rest);
}

/* Eager rounds each step of a division of halves, unless the divisor is a single element. */
static bl_node *division_step(bl_lowering *call, bl_node *x) {
    const bl_traced_tensor *divisor = tensor_at(call, 1);
    bool is_rounded = is_half(call->common_dtype) && divisor != NULL &&
                      !size_is(call, element_count(call, &divisor->shape), 1);
    return is_rounded ? round_to(call, x, call->common_dtype) : x;
}

static bl_node *floored_quotient(bl_lowering *call, bl_node *const *x) {
    bl_node *rest = truncated_remainder(call, x);
    bl_node *excess = cast(call, was_rounded_up(call, rest, x[1]), x[0]->dtype);
    bl_node *plain = divide(call, x[0], x[1]);
    if (!is_float(x[0]->dtype))
        return subtract(call, plain, excess);
    /* As in Python: without its remainder the dividend gives a nearly whole quotient. */
    bl_node *multiple = division_step(call, subtract(call, x[0], rest));
    bl_node *near =
        division_step(call, subtract(call, division_step(call, divide(call, multiple, x[1])), excess));
    bl_node *whole = unary(call, BL_OP_FLOOR, near);
    whole = choose(call, above(call, subtract(call, near, whole), 0.5), shift(call, whole, 1), whole);
    bl_node *zero = binary(call, BL_OP_COPYSIGN, constant(call, plain, 0), plain);
    return choose(call, equals(call, x[1], 0), plain, choose(call, equals(call, near, 0), zero, whole));
}

static bl_node *rounded_quotient(bl_lowering *call, bl_node *const *x) {
    if (text_is(call, 2, "floor"))
        return floored_quotient(call, x);
    bl_node *quotient = divide(call, x[0], checked_divisor(call, x));
    return is_float(x[0]->dtype) ? unary(call, BL_OP_TRUNC, division_step(call, quotient)) : quotient;
}

static bl_node *whole_power(bl_lowering *call, bl_node *base, int64_t exponent) {
    if (exponent <= 1)
        return exponent == 1 ? base : constant(call, base, 1);
    bl_node *even = square(call, whole_power(call, base, exponent / 2));
    return exponent % 2 == 0 ? even : multiply(call, even, base);
}

static bl_node *power(bl_lowering *call, bl_node *const *x) {
    if (is_float(x[0]->dtype))
        return binary(call, BL_OP_POWER, x[0], x[1]);
    /* Only the parity of a negative exponent matters, and only for a base of 1 or -1. */
    bl_node *result = constant(call, x[0], 1);
    bl_node *factor = x[0];
    for (int bit = 0; bit < 8 * bl_dtype_table[x[0]->dtype].bytes; bit++) {
        bl_node *shifted = binary(call, BL_OP_SHIFT_RIGHT, x[1], constant(call, x[1], bit));
        bl_node *is_set = cast(call, both(call, shifted, constant(call, x[1], 1)), BL_BOOL);
        result = choose(call, is_set, multiply(call, result, factor), result);
        factor = square(call, factor);
    }
    bl_node *is_unit = equals(call, absolute(call, x[0]), 1);
    return replace(call, both(call, under(call, x[1], 0), invert(call, is_unit)), 0, result);
}

/* The exponents that eager treats apart, with results that differ from pow at -0 and -infinity. */
static bl_node *power_of_number(bl_lowering *call, bl_node *const *x) {
    if (!is_float(x[0]->dtype)) {
        double exponent = bl_real_at(call, 1);
        if (x[0]->dtype == BL_BOOL || exponent < 0 || exponent > INT32_MAX)
            return bl_decline(call, "its exponent is out of the rule's range");
        return whole_power(call, x[0], (int64_t)exponent);
    }
    for (int exponent = -2; exponent <= 3; exponent++) {
        if (!bl_always_is(call, 1, exponent))
            continue;
        if (exponent == -2 && call->common_dtype == BL_BFLOAT16)
            return reciprocal(call, round_to(call, square(call, x[0]), BL_BFLOAT16));
        if (exponent == 3 && call->common_dtype == BL_BFLOAT16)
            return multiply(call, round_to(call, square(call, x[0]), BL_BFLOAT16), x[0]);
        return exponent < 0 ? reciprocal(call, whole_power(call, x[0], -exponent))
                            : whole_power(call, x[0], exponent);
    }
    bl_node *general = binary(call, BL_OP_POWER, x[0], x[1]);
    if (is_half(call->common_dtype))
        bl_checked_operand(call, &call->arguments[1], call->common_dtype);
    if (call->common_dtype == BL_FLOAT16)
        return general;
    bl_node *root = square_root(call, x[0]);
    if (bl_always_is(call, 1, 0.5))
        return root;
    if (bl_always_is(call, 1, -0.5))
        return reciprocal(call, root);
    general = choose(call, equals(call, x[1], -0.5), reciprocal(call, root), general);
    return choose(call, equals(call, x[1], 0.5), root, general);
}

static bl_node *inverse(bl_lowering *call, bl_node *const *x) {
    return reciprocal(call, x[0]);
}

static bl_node *inverse_root(bl_lowering *call, bl_node *const *x) {
    return reciprocal(call, square_root(call, x[0]));
}

static bl_node *sign(bl_lowering *call, bl_node *const *x) {
    return x[0]->dtype == BL_BOOL ? x[0] : sign_of(call, x[0]);
}

static bl_node *sign_bit(bl_lowering *call, bl_node *const *x) {
    if (!is_float(x[0]->dtype))
        return under(call, x[0], 0);
    return under(call, binary(call, BL_OP_COPYSIGN, constant(call, x[0], 1), x[0]), 0);
}

static bl_node *fraction(bl_lowering *call, bl_node *const *x) {
    return subtract(call, x[0], unary(call, BL_OP_TRUNC, x[0]));
}

static bl_node *angle(bl_lowering *call, bl_node *const *x) {
    return choose(call, is_nan(call, x[0]), x[0],
                  keep(call, under(call, x[0], 0), constant(call, x[0], M_PI)));
}

static bl_node *not_a_number(bl_lowering *call, bl_node *const *x) {
    return is_nan(call, x[0]);
}

/* The variant is the sign to look for, or zero for either. */
static bl_node *infinite(bl_lowering *call, bl_node *const *x) {
    if (!is_float(x[0]->dtype))
        return bl_graph_integer(call->graph, BL_BOOL, 0);
    int wanted = call->rule->variant;
    return equals(call, wanted == 0 ? absolute(call, x[0]) : x[0], wanted < 0 ? -INFINITY : INFINITY);
}

static bl_node *nan_to_number(bl_lowering *call, bl_node *const *x) {
    if (!is_float(x[0]->dtype))
        return x[0];
    double largest = bl_largest_finite(call->common_dtype);
    const double defaults[] = {0, largest, -largest};
    bl_node *found[] = {is_nan(call, x[0]), equals(call, x[0], INFINITY), equals(call, x[0], -INFINITY)};
    bl_node *result = x[0];
    for (int kind = 0; kind < 3; kind++)
        result = choose(call, found[kind],
                        x[kind + 1] != NULL ? x[kind + 1] : constant(call, x[0], defaults[kind]), result);
    return result;
}

static bl_node *extreme_ignoring_nan(bl_lowering *call, bl_node *const *x) {
    return choose(call, is_nan(call, x[0]), x[1],
                  choose(call, is_nan(call, x[1]), x[0], apply_binary(call, x)));
}

static bl_node *clamp(bl_lowering *call, bl_node *const *x) {
    /* A bound that does not fit raises, where an operand would wrap. */
    for (int place = 1; place < call->argument_count; place++)
        if (is_number(&call->arguments[place]))
            bl_checked_operand(call, &call->arguments[place], call->common_dtype);
    if (op_of(call) == BL_OP_MINIMUM)
        return bl_clamp(call, x[0], NULL, x[1]);
    return bl_clamp(call, x[0], x[1], x[2]);
}

static bl_node *where(bl_lowering *call, bl_node *const *x) {
    return choose(call, cast(call, x[0], BL_BOOL), x[1], x[2]);
}

static bl_node *masked_fill(bl_lowering *call, bl_node *const *x) {
    if (x[2]->dtype != x[0]->dtype && bl_promote(x[2]->dtype, x[0]->dtype) != x[0]->dtype)
        return bl_decline(call, "its value may not fit the tensor's dtype");
    return choose(call, x[1], cast(call, x[2], x[0]->dtype), x[0]);
}

/* Exact at both ends. */
static bl_node *interpolate(bl_lowering *call, bl_node *const *x) {
    bl_node *is_near_start = under(call, absolute(call, x[2]), 0.5);
    bl_node *weight = choose(call, is_near_start, x[2], shift(call, x[2], -1));
    return multiply_add(call, weight, subtract(call, x[1], x[0]), choose(call, is_near_start, x[0], x[1]));
}

static bl_node *add_combined(bl_lowering *call, bl_node *const *x) {
    return add(call, x[0], binary(call, op_of(call), multiply(call, x[3], x[1]), x[2]));
}

static bl_node *times_logarithm(bl_lowering *call, bl_node *const *x) {
    bl_node *product =
        multiply(call, x[0], round_to(call, unary(call, op_of(call), x[1]), call->common_dtype));
    return choose(call, is_nan(call, x[1]), x[1], replace(call, equals(call, x[0], 0), 0, product));
}

static bl_node *log_add_exp(bl_lowering *call, bl_node *const *x) {
    bl_node *gap = negate(call, absolute(call, subtract(call, x[0], x[1])));
    bl_node *rest = unary(call, BL_OP_LOG1P, unary(call, op_of(call), gap));
    if (op_of(call) == BL_OP_EXP2)
        rest = scale(call, rest, M_LOG2E);
    bl_node *same_infinity =
        both(call, equal(call, x[0], x[1]), equals(call, absolute(call, x[0]), INFINITY));
    return choose(call, same_infinity, x[0], add(call, maximum(call, x[0], x[1]), rest));
}

static bl_node *logit(bl_lowering *call, bl_node *const *x) {
    bl_node *chance = x[0];
    if (x[1] != NULL && bl_real_at(call, 1) >= 0) {
        bl_node *low = round_to(call, x[1], call->common_dtype);
        bl_node *high = round_to(call, one_minus(call, low), call->common_dtype);
        if (bl_real_at(call, 1) > 0.5)
            return bl_decline(call, "its bounds cross");
        chance = bl_clamp(call, chance, low, high);
    }
    bl_node *rest = round_to(call, one_minus(call, chance), call->common_dtype);
    return logarithm(call, round_to(call, divide(call, chance, rest), call->common_dtype));
}

static bl_node *sinc(bl_lowering *call, bl_node *const *x) {
    bl_node *turned = scale(call, x[0], M_PI);
    return replace(call, equals(call, x[0], 0), 1, divide(call, unary(call, BL_OP_SIN, turned), turned));
}

static bl_node *entropy(bl_lowering *call, bl_node *const *x) {
    bl_node *inside =
        multiply(call, negate(call, x[0]), round_to(call, logarithm(call, x[0]), call->common_dtype));
    return replace(call, under(call, x[0], 0), -INFINITY, replace(call, equals(call, x[0], 0), 0, inside));
}

static bl_node *heaviside(bl_lowering *call, bl_node *const *x) {
    return choose(call, equals(call, x[0], 0), x[1], cast(call, above(call, x[0], 0), x[0]->dtype));
}

static bl_node *to_radians(bl_lowering *call, bl_node *const *x) {
    return scale(call, x[0], M_PI / 180);
}

static bl_node *to_degrees(bl_lowering *call, bl_node *const *x) {
    return scale(call, x[0], 180 / M_PI);
}

static bl_node *multivariate_log_gamma(bl_lowering *call, bl_node *const *x) {
    enum { MOST_VARIABLES = 16 };
    int64_t count = integer_at(call, 1);
    if (count > MOST_VARIABLES || is_half(call->common_dtype))
        return bl_decline(call, "it has many variables, or takes halves");
    bl_node *total = constant(call, x[0], (double)(count * (count - 1)) * log(M_PI) / 4);
    for (int64_t index = 0; index < count; index++)
        total = add(call, total, unary(call, BL_OP_LGAMMA, shift(call, x[0], (double)index * -0.5)));
    return total;
}

static bl_node *times_power_of_two(bl_lowering *call, bl_node *const *x) {
    if (tensor_at(call, 1) == NULL || tensor_at(call, 1)->dtype != call->common_dtype)
        return bl_decline(call, "its exponent has another dtype");
    return multiply(call, x[0], round_to(call, unary(call, BL_OP_EXP2, x[1]), call->common_dtype));
}

#define MATH(name, op) BL_POINTWISE(name, "O", apply_unary, BL_OP_##op, BL_RULE_TO_FLOAT)
#define BINARY(name, op, flags) BL_POINTWISE(name, "OO", apply_binary, BL_OP_##op, flags)

const bl_aten_rule bl_arithmetic_rules[] = {
    BL_POINTWISE("add", "OON", add_scaled, 0, 0),
    BL_POINTWISE("sub", "OON", subtract_scaled, 0, 0),
    BL_POINTWISE("rsub", "OON", subtract_from, 0, BL_RULE_REVERSED),
    BINARY("mul", MULTIPLY, BL_RULE_WIDE_SCALAR),
    BINARY("div", DIVIDE, BL_RULE_TO_FLOAT | BL_RULE_WIDE_SCALAR),
    BL_POINTWISE("div", "OOS", rounded_quotient, 0, BL_RULE_WIDE_SCALAR),
    BL_POINTWISE("div", "OOs", apply_binary, BL_OP_DIVIDE, BL_RULE_TO_FLOAT | BL_RULE_WIDE_SCALAR),
    BL_POINTWISE("floor_divide", "OO", floored_quotient, 0, BL_RULE_WIDE_SCALAR),
    BL_POINTWISE("remainder", "OO", floored_remainder, 0, 0),
    BL_POINTWISE("fmod", "OO", truncated_remainder, 0, 0),
    BL_POINTWISE("pow", "OP", power_of_number, 0, 0),
    BL_POINTWISE("pow", "PO", power, 0, BL_RULE_CONTIGUOUS),
    BL_POINTWISE("pow", "OO", power, 0, 0),
    BL_POINTWISE("addcmul", "OOON", add_combined, BL_OP_MULTIPLY, 0),
    BL_POINTWISE("addcdiv", "OOON", add_combined, BL_OP_DIVIDE, 0),
    BL_POINTWISE("lerp", "OON", interpolate, 0, 0),
    BL_POINTWISE("lerp", "OOO", interpolate, 0, 0),

    BL_POINTWISE("neg", "O", apply_unary, BL_OP_NEGATE, 0),
    BL_POINTWISE("abs", "O", apply_unary, BL_OP_ABS, 0),
    BL_POINTWISE("sign", "O", sign, 0, 0),
    BL_POINTWISE("sgn", "O", sign, 0, 0),
    BL_POINTWISE("signbit", "O", sign_bit, 0, BL_RULE_TO_BOOL),
    BL_POINTWISE("conj_physical", "O", identity, 0, BL_RULE_MOVES),
    BL_POINTWISE("angle", "O", angle, 0, BL_RULE_TO_FLOAT),
    BL_POINTWISE("floor", "O", to_whole, BL_OP_FLOOR, 0),
    BL_POINTWISE("ceil", "O", to_whole, BL_OP_CEIL, 0),
    BL_POINTWISE("trunc", "O", to_whole, BL_OP_TRUNC, 0),
    BL_POINTWISE("round", "O", to_whole, BL_OP_ROUND, 0),
    BL_POINTWISE("round", "OI", round_decimals, 0, 0),
    BL_POINTWISE("frac", "O", fraction, 0, 0),

    BINARY("maximum", MAXIMUM, 0),
    BINARY("minimum", MINIMUM, 0),
    BL_POINTWISE("fmax", "OO", extreme_ignoring_nan, BL_OP_MAXIMUM, 0),
    BL_POINTWISE("fmin", "OO", extreme_ignoring_nan, BL_OP_MINIMUM, 0),
    BL_POINTWISE("clamp", "Opp", clamp, 0, 0),
    BL_POINTWISE("clamp", "Ooo", clamp, 0, 0),
    BL_POINTWISE("clamp_min", "OP", clamp, BL_OP_MAXIMUM, 0),
    BL_POINTWISE("clamp_min", "OO", clamp, BL_OP_MAXIMUM, 0),
    BL_POINTWISE("clamp_max", "OP", clamp, BL_OP_MINIMUM, 0),
    BL_POINTWISE("clamp_max", "OO", clamp, BL_OP_MINIMUM, 0),
    BL_POINTWISE("where", "TOO", where, 0, BL_RULE_MOVES),
    BL_POINTWISE("masked_fill", "OTN", masked_fill, 0, BL_RULE_MOVES | BL_RULE_CONTIGUOUS),
    BL_POINTWISE("masked_fill", "OTT", masked_fill, 0, BL_RULE_MOVES | BL_RULE_CONTIGUOUS),
    BL_POINTWISE("nan_to_num", "Onnn", nan_to_number, 0, BL_RULE_LIKE_SELF),
    BL_POINTWISE("heaviside", "OO", heaviside, 0, 0),

    BINARY("eq", EQUAL, BL_RULE_TO_BOOL),
    BINARY("ne", NOT_EQUAL, BL_RULE_TO_BOOL),
    BINARY("lt", LESS, BL_RULE_TO_BOOL),
    BINARY("le", LESS_EQUAL, BL_RULE_TO_BOOL),
    BL_POINTWISE("gt", "OO", apply_swapped, BL_OP_LESS, BL_RULE_TO_BOOL),
    BL_POINTWISE("ge", "OO", apply_swapped, BL_OP_LESS_EQUAL, BL_RULE_TO_BOOL),
    BL_POINTWISE("isnan", "O", not_a_number, 0, BL_RULE_TO_BOOL),
    BL_POINTWISE("isinf", "O", infinite, 0, BL_RULE_TO_BOOL),
    BL_POINTWISE("isposinf", "O", infinite, 1, BL_RULE_TO_BOOL),
    BL_POINTWISE("isneginf", "O", infinite, -1, BL_RULE_TO_BOOL),

    BL_POINTWISE("logical_not", "O", apply_logical, 0, BL_RULE_TO_BOOL),
    BL_POINTWISE("logical_and", "OO", apply_logical, BL_OP_AND, BL_RULE_TO_BOOL),
    BL_POINTWISE("logical_or", "OO", apply_logical, BL_OP_OR, BL_RULE_TO_BOOL),
    BL_POINTWISE("logical_xor", "OO", apply_logical, BL_OP_XOR, BL_RULE_TO_BOOL),
    BL_POINTWISE("bitwise_not", "O", apply_unary, BL_OP_NOT, 0),
    BINARY("bitwise_and", AND, 0),
    BINARY("bitwise_or", OR, 0),
    BINARY("bitwise_xor", XOR, 0),
    BINARY("bitwise_left_shift", SHIFT_LEFT, 0),
    BINARY("bitwise_right_shift", SHIFT_RIGHT, 0),
    BINARY("__lshift__", SHIFT_LEFT, 0),
    BINARY("__rshift__", SHIFT_RIGHT, 0),
    {"__ilshift__", true, "OO", bl_lower_pointwise, BL_OP_SHIFT_LEFT, BL_RULE_ELEMENTWISE, apply_binary},
    {"__irshift__", true, "OO", bl_lower_pointwise, BL_OP_SHIFT_RIGHT, BL_RULE_ELEMENTWISE, apply_binary},

    MATH("sqrt", SQRT),
    MATH("exp", EXP),
    MATH("exp2", EXP2),
    MATH("expm1", EXPM1),
    MATH("log", LOG),
    MATH("log2", LOG2),
    MATH("log10", LOG10),
    MATH("log1p", LOG1P),
    MATH("sin", SIN),
    MATH("cos", COS),
    MATH("tan", TAN),
    MATH("asin", ASIN),
    MATH("acos", ACOS),
    MATH("atan", ATAN),
    MATH("sinh", SINH),
    MATH("cosh", COSH),
    MATH("tanh", TANH),
    MATH("asinh", ASINH),
    MATH("acosh", ACOSH),
    MATH("atanh", ATANH),
    MATH("erf", ERF),
    MATH("erfc", ERFC),
    MATH("lgamma", LGAMMA),
    BINARY("atan2", ATAN2, BL_RULE_TO_FLOAT),
    BINARY("hypot", HYPOT, 0),
    BINARY("copysign", COPYSIGN, BL_RULE_TO_FLOAT),
    BINARY("nextafter", NEXTAFTER, BL_RULE_MOVES),
    BL_POINTWISE("reciprocal", "O", inverse, 0, BL_RULE_TO_FLOAT),
    BL_POINTWISE("rsqrt", "O", inverse_root, 0, BL_RULE_TO_FLOAT),
    BL_POINTWISE("xlogy", "OO", times_logarithm, BL_OP_LOG, BL_RULE_TO_FLOAT),
    BL_POINTWISE("special_xlog1py", "OO", times_logarithm, BL_OP_LOG1P, BL_RULE_TO_FLOAT),
    BL_POINTWISE("special_entr", "O", entropy, 0, BL_RULE_TO_FLOAT),
    BL_POINTWISE("logaddexp", "OO", log_add_exp, BL_OP_EXP, 0),
    BL_POINTWISE("logaddexp2", "OO", log_add_exp, BL_OP_EXP2, 0),
    BL_POINTWISE("logit", "On", logit, 0, BL_RULE_TO_FLOAT),
    BL_POINTWISE("sinc", "O", sinc, 0, BL_RULE_TO_FLOAT),
    BL_POINTWISE("deg2rad", "O", to_radians, 0, BL_RULE_TO_FLOAT | BL_RULE_LIKE_SELF),
    BL_POINTWISE("rad2deg", "O", to_degrees, 0, BL_RULE_TO_FLOAT | BL_RULE_LIKE_SELF),
    BL_POINTWISE("mvlgamma", "OI", multivariate_log_gamma, 0, BL_RULE_TO_FLOAT | BL_RULE_CONTIGUOUS),
    BL_POINTWISE("ldexp", "OO", times_power_of_two, 0, BL_RULE_TO_FLOAT),
    {0},
};
