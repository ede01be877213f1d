/* Pointwise arithmetic, comparisons, logic and mathematical functions. */
#include "frontend/aten/builders.h"
#include "frontend/aten/layout.h"

static bl_op op_of(const bl_lowering *call) {
    return (bl_op)call->rule->variant;
}

static bl_node *apply_unary(bl_lowering *call, bl_node *self) {
    return unary(call, op_of(call), self);
}

static bl_node *apply_binary(bl_lowering *call, bl_node *self, bl_node *other) {
    return binary(call, bl_combiner_for(op_of(call), self->dtype), self, other);
}

static bl_node *apply_swapped(bl_lowering *call, bl_node *self, bl_node *other) {
    return binary(call, op_of(call), other, self);
}

static bl_node *apply_logical(bl_lowering *call, bl_node *self, bl_node *other) {
    bl_node *left = cast(call, self, BL_BOOL);
    return binary(call, op_of(call), left, cast(call, other, BL_BOOL));
}

static bl_node *logical_not(bl_lowering *call, bl_node *self) {
    return bitwise_not(call, cast(call, self, BL_BOOL));
}

static bl_node *identity(bl_lowering *call, bl_node *self) {
    (void)call;
    return self;
}

static bl_node *round_to_integer(bl_lowering *call, bl_node *self) {
    return is_float(self->dtype) ? unary(call, op_of(call), self) : self;
}

static bl_node *round_decimals(bl_lowering *call, bl_node *self) {
    int64_t decimals = integer_at(call, "decimals");
    bl_node *factor = constant(call, self, pow(10, fabs((double)decimals)));
    if (decimals < 0)
        return multiply(call, unary(call, BL_OP_ROUND, divide(call, self, factor)), factor);
    return divide(call, unary(call, BL_OP_ROUND, multiply(call, self, factor)), factor);
}

/* Eager rounds it to the dtype of the result. */
static bl_node *rounded_alpha(bl_lowering *call) {
    return widen(call, bl_checked_operand(call, bl_argument_at(call, "alpha"), call->common_dtype));
}

static bool is_write_into_zeros(const bl_node *x) {
    if (x->op != BL_OP_UPDATE && (x->op != BL_OP_SCATTER || x->combiner != BL_OP_ADD))
        return false;
    const bl_node *base = x->operands[0];
    return is_float(base->dtype) && base->op == BL_OP_CONSTANT && base->constant.real == 0;
}

/* The gradient of x[i] is as large as x, and zero outside row i. Adding only that row keeps a loop over i
 * linear in time and memory. It can change the sign of a zero, so only a backward pass does it. */
static bl_node *add_unscaled(bl_lowering *call, bl_node *total, bl_node *term) {
    if (!call->trace->is_backward || !is_write_into_zeros(term) ||
        !bl_same_shape(call, &total->shape, &term->shape))
        return add(call, total, term);
    bl_node *part = term->operands[1];
    if (term->op == BL_OP_SCATTER)
        return bl_graph_scatter(call->graph, total, part, term->operands[2], &term->access, BL_OP_ADD);
    bl_node *before = bl_graph_view(call->graph, total, &part->shape, &term->access);
    return bl_graph_update(call->graph, total, add(call, before, part), &term->access);
}

static bl_node *add_scaled(bl_lowering *call, bl_node *self, bl_node *other, bl_node *alpha) {
    if (self->dtype == BL_BOOL)
        return bitwise_or(call, self, bitwise_and(call, other, alpha));
    if (bl_is_constant_at(call, "alpha", 1))
        return add_unscaled(call, self, other);
    return multiply_add(call, other, rounded_alpha(call), self);
}

static bl_node *subtract_scaled(bl_lowering *call, bl_node *self, bl_node *other) {
    if (bl_is_constant_at(call, "alpha", 1))
        return subtract(call, self, other);
    return multiply_add(call, other, negate(call, rounded_alpha(call)), self);
}

static bl_node *subtract_from(bl_lowering *call, bl_node *self, bl_node *other) {
    return subtract_scaled(call, other, self);
}

static bl_node *checked_divisor(bl_lowering *call, bl_node *dividend, bl_node *divisor) {
    /* With nothing to divide, eager does not look at the divisor. */
    if (!is_float(divisor->dtype) &&
        !bl_size_is(bl_shape_element_count(call->graph->shapes, &dividend->shape), 0))
        bl_require(call, cast(call, divisor, BL_BOOL), "an integer is divided by zero");
    return divisor;
}

static bl_node *truncated_remainder(bl_lowering *call, bl_node *self, bl_node *other) {
    return binary(call, BL_OP_REMAINDER, self, checked_divisor(call, self, other));
}

/* True where the truncated quotient is one above the floored one. */
static bl_node *was_rounded_up(bl_lowering *call, bl_node *rest, bl_node *divisor) {
    return bitwise_and(call, cast(call, rest, BL_BOOL),
                       not_equal(call, less_than(call, rest, 0), less_than(call, divisor, 0)));
}

static bl_node *floored_remainder(bl_lowering *call, bl_node *self, bl_node *other) {
    bl_node *rest = truncated_remainder(call, self, other);
    return where(call, was_rounded_up(call, rest, other), add(call, rest, other), rest);
}

/* Eager rounds each step of a half-precision division, unless the divisor is a single element. */
static bl_node *division_step(bl_lowering *call, bl_node *x) {
    const bl_traced_tensor *divisor = tensor_at(call, "other");
    bool is_rounded = is_half(call->common_dtype) && divisor != NULL &&
                      !size_is(call, element_count(call, &divisor->shape), 1);
    return is_rounded ? round_to(call, x, call->common_dtype) : x;
}

static bl_node *floored_quotient(bl_lowering *call, bl_node *self, bl_node *other) {
    bl_node *rest = truncated_remainder(call, self, other);
    bl_node *excess = cast(call, was_rounded_up(call, rest, other), self->dtype);
    bl_node *plain = divide(call, self, other);
    if (!is_float(self->dtype))
        return subtract(call, plain, excess);
    /* Python's algorithm: divide (dividend - remainder), and round the nearly integral quotient. */
    bl_node *multiple = division_step(call, subtract(call, self, rest));
    bl_node *near =
        division_step(call, subtract(call, division_step(call, divide(call, multiple, other)), excess));
    bl_node *whole = unary(call, BL_OP_FLOOR, near);
    whole = where(call, greater_than(call, subtract(call, near, whole), 0.5), add_constant(call, whole, 1),
                  whole);
    bl_node *zero = binary(call, BL_OP_COPYSIGN, constant(call, plain, 0), plain);
    return where(call, equals(call, other, 0), plain, where(call, equals(call, near, 0), zero, whole));
}

static bl_node *rounded_quotient(bl_lowering *call, bl_node *self, bl_node *other) {
    if (text_is(call, "rounding_mode", "floor"))
        return floored_quotient(call, self, other);
    bl_node *quotient = divide(call, self, checked_divisor(call, self, other));
    return is_float(self->dtype) ? unary(call, BL_OP_TRUNC, division_step(call, quotient)) : quotient;
}

static bl_node *power(bl_lowering *call, bl_node *self, bl_node *exponent) {
    if (is_float(self->dtype))
        return binary(call, BL_OP_POWER, self, exponent);
    /* Only the parity of a negative exponent matters, and only for a base of 1 or -1. */
    bl_node *result = constant(call, self, 1);
    bl_node *factor = self;
    for (int bit = 0; bit < 8 * bl_dtype_table[self->dtype].bytes; bit++) {
        bl_node *shifted = binary(call, BL_OP_SHIFT_RIGHT, exponent, constant(call, exponent, bit));
        bl_node *is_set = cast(call, bitwise_and(call, shifted, constant(call, exponent, 1)), BL_BOOL);
        result = where(call, is_set, multiply(call, result, factor), result);
        factor = square(call, factor);
    }
    bl_node *is_unit = equals(call, absolute(call, self), 1);
    return fill_where(call, bitwise_and(call, less_than(call, exponent, 0), bitwise_not(call, is_unit)), 0,
                      result);
}

/* Eager special-cases some exponents, with results that differ from pow at -0 and -infinity. */
static bl_node *power_of_number(bl_lowering *call, bl_node *self, bl_node *exponent) {
    if (!is_float(self->dtype)) {
        double number = bl_real_at(call, "exponent");
        if (self->dtype == BL_BOOL || number < 0 || number > INT32_MAX)
            return bl_decline(call, "its exponent is out of the rule's range");
        return bl_integer_power(call, self, (int64_t)number);
    }
    for (int number = -2; number <= 3; number++) {
        if (!bl_is_constant_at(call, "exponent", number))
            continue;
        if (number == -2 && call->common_dtype == BL_BFLOAT16)
            return reciprocal(call, round_to(call, square(call, self), BL_BFLOAT16));
        if (number == 3 && call->common_dtype == BL_BFLOAT16)
            return multiply(call, round_to(call, square(call, self), BL_BFLOAT16), self);
        return number < 0 ? reciprocal(call, bl_integer_power(call, self, -number))
                          : bl_integer_power(call, self, number);
    }
    bl_node *general = binary(call, BL_OP_POWER, self, exponent);
    if (is_half(call->common_dtype))
        bl_checked_operand(call, bl_argument_at(call, "exponent"), call->common_dtype);
    if (call->common_dtype == BL_FLOAT16)
        return general;
    bl_node *root = square_root(call, self);
    if (bl_is_constant_at(call, "exponent", 0.5))
        return root;
    if (bl_is_constant_at(call, "exponent", -0.5))
        return reciprocal(call, root);
    general = where(call, equals(call, exponent, -0.5), reciprocal(call, root), general);
    return where(call, equals(call, exponent, 0.5), root, general);
}

static bl_node *inverse(bl_lowering *call, bl_node *self) {
    return reciprocal(call, self);
}

static bl_node *inverse_root(bl_lowering *call, bl_node *self) {
    return reciprocal(call, square_root(call, self));
}

static bl_node *sign(bl_lowering *call, bl_node *self) {
    return self->dtype == BL_BOOL ? self : sign_of(call, self);
}

static bl_node *sign_bit(bl_lowering *call, bl_node *self) {
    if (!is_float(self->dtype))
        return less_than(call, self, 0);
    return less_than(call, binary(call, BL_OP_COPYSIGN, constant(call, self, 1), self), 0);
}

static bl_node *fraction(bl_lowering *call, bl_node *self) {
    return subtract(call, self, unary(call, BL_OP_TRUNC, self));
}

static bl_node *angle(bl_lowering *call, bl_node *self) {
    return where(call, is_nan(call, self), self,
                 zero_unless(call, less_than(call, self, 0), constant(call, self, M_PI)));
}

static bl_node *not_a_number(bl_lowering *call, bl_node *self) {
    return is_nan(call, self);
}

/* The variant is the sign to look for, or zero for either. */
static bl_node *infinite(bl_lowering *call, bl_node *self) {
    if (!is_float(self->dtype))
        return bl_graph_integer(call->graph, BL_BOOL, 0);
    int wanted = call->rule->variant;
    return equals(call, wanted == 0 ? absolute(call, self) : self, wanted < 0 ? -INFINITY : INFINITY);
}

static bl_node *nan_to_number(bl_lowering *call, bl_node *self, bl_node *nan, bl_node *posinf,
                              bl_node *neginf) {
    if (!is_float(self->dtype))
        return self;
    bl_node *given[] = {nan, posinf, neginf};
    double largest = bl_largest_finite(call->common_dtype);
    const double defaults[] = {0, largest, -largest};
    bl_node *found[] = {is_nan(call, self), equals(call, self, INFINITY), equals(call, self, -INFINITY)};
    bl_node *result = self;
    for (int kind = 0; kind < 3; kind++)
        result = where(call, found[kind],
                       given[kind] != NULL ? given[kind] : constant(call, self, defaults[kind]), result);
    return result;
}

static bl_node *extreme_ignoring_nan(bl_lowering *call, bl_node *self, bl_node *other) {
    return where(call, is_nan(call, self), other,
                 where(call, is_nan(call, other), self, apply_binary(call, self, other)));
}

static bl_node *clamp(bl_lowering *call, bl_node *self, bl_node *min, bl_node *max) {
    /* Eager raises if a bound does not fit the dtype, where any other operand would wrap. */
    const bl_aten_value *bounds[] = {bl_argument_at(call, "min"), bl_argument_at(call, "max")};
    for (size_t index = 0; index < BL_COUNT_OF(bounds); index++)
        if (is_number(bounds[index]))
            bl_checked_operand(call, bounds[index], call->common_dtype);
    return bl_clamp(call, self, min, max);
}

static bl_node *clamp_min(bl_lowering *call, bl_node *self, bl_node *min) {
    return clamp(call, self, min, NULL);
}

static bl_node *clamp_max(bl_lowering *call, bl_node *self, bl_node *max) {
    return clamp(call, self, NULL, max);
}

static bl_node *select_by_condition(bl_lowering *call, bl_node *condition, bl_node *self, bl_node *other) {
    return where(call, cast(call, condition, BL_BOOL), self, other);
}

static bl_node *masked_fill(bl_lowering *call, bl_node *self, bl_node *mask, bl_node *value) {
    if (value->dtype != self->dtype && bl_promote(value->dtype, self->dtype) != self->dtype)
        return bl_decline(call, "its value may not fit the tensor's dtype");
    return where(call, mask, cast(call, value, self->dtype), self);
}

/* Works from the nearer end, so that weights of 0 and 1 are exact. */
static bl_node *interpolate(bl_lowering *call, bl_node *self, bl_node *end, bl_node *weight) {
    bl_node *is_near_start = less_than(call, absolute(call, weight), 0.5);
    bl_node *factor = where(call, is_near_start, weight, add_constant(call, weight, -1));
    return multiply_add(call, factor, subtract(call, end, self), where(call, is_near_start, self, end));
}

static bl_node *add_combined(bl_lowering *call, bl_node *self, bl_node *tensor1, bl_node *tensor2,
                             bl_node *value) {
    return add(call, self, binary(call, op_of(call), multiply(call, value, tensor1), tensor2));
}

static bl_node *times_logarithm(bl_lowering *call, bl_node *self, bl_node *other) {
    bl_node *product =
        multiply(call, self, round_to(call, unary(call, op_of(call), other), call->common_dtype));
    return where(call, is_nan(call, other), other, fill_where(call, equals(call, self, 0), 0, product));
}

static bl_node *log_add_exp(bl_lowering *call, bl_node *self, bl_node *other) {
    bl_node *gap = negate(call, absolute(call, subtract(call, self, other)));
    bl_node *rest = unary(call, BL_OP_LOG1P, unary(call, op_of(call), gap));
    if (op_of(call) == BL_OP_EXP2)
        rest = multiply_constant(call, rest, M_LOG2E);
    bl_node *same_infinity =
        bitwise_and(call, equal(call, self, other), equals(call, absolute(call, self), INFINITY));
    return where(call, same_infinity, self, add(call, maximum(call, self, other), rest));
}

static bl_node *logit(bl_lowering *call, bl_node *self, bl_node *eps) {
    bl_node *probability = self;
    if (eps != NULL && bl_real_at(call, "eps") >= 0) {
        bl_node *low = round_to(call, eps, call->common_dtype);
        bl_node *high = round_to(call, one_minus(call, low), call->common_dtype);
        if (bl_real_at(call, "eps") > 0.5)
            return bl_decline(call, "its bounds cross");
        probability = bl_clamp(call, probability, low, high);
    }
    bl_node *rest = round_to(call, one_minus(call, probability), call->common_dtype);
    return logarithm(call, round_to(call, divide(call, probability, rest), call->common_dtype));
}

static bl_node *sinc(bl_lowering *call, bl_node *self) {
    bl_node *turned = multiply_constant(call, self, M_PI);
    return fill_where(call, equals(call, self, 0), 1, divide(call, unary(call, BL_OP_SIN, turned), turned));
}

static bl_node *entropy(bl_lowering *call, bl_node *self) {
    bl_node *inside =
        multiply(call, negate(call, self), round_to(call, logarithm(call, self), call->common_dtype));
    return fill_where(call, less_than(call, self, 0), -INFINITY,
                      fill_where(call, equals(call, self, 0), 0, inside));
}

static bl_node *heaviside(bl_lowering *call, bl_node *self, bl_node *values) {
    return where(call, equals(call, self, 0), values, cast(call, greater_than(call, self, 0), self->dtype));
}

static bl_node *to_radians(bl_lowering *call, bl_node *self) {
    return multiply_constant(call, self, M_PI / 180);
}

static bl_node *to_degrees(bl_lowering *call, bl_node *self) {
    return multiply_constant(call, self, 180 / M_PI);
}

static bl_node *multivariate_log_gamma(bl_lowering *call, bl_node *self) {
    enum { MAX_VARIABLES = 16 };
    int64_t count = integer_at(call, "p");
    if (count > MAX_VARIABLES || is_half(call->common_dtype))
        return bl_decline(call, "it has many variables, or takes half precision");
    bl_node *total = constant(call, self, (double)(count * (count - 1)) * log(M_PI) / 4);
    for (int64_t index = 0; index < count; index++)
        total = add(call, total, unary(call, BL_OP_LGAMMA, add_constant(call, self, (double)index * -0.5)));
    return total;
}

static bl_node *times_power_of_two(bl_lowering *call, bl_node *self, bl_node *other) {
    if (tensor_at(call, "other") == NULL || tensor_at(call, "other")->dtype != call->common_dtype)
        return bl_decline(call, "its exponent has another dtype");
    return multiply(call, self, round_to(call, unary(call, BL_OP_EXP2, other), call->common_dtype));
}

/* Works on the bits of a float64, which holds every narrower float as a normal number. */
static void split_exponent(bl_lowering *call) {
    enum { FRACTION_BITS = 52, EXPONENT_OF_HALF = 1022, LIFT = 64 };
    const bl_traced_tensor *self = tensor_at(call, "self");
    bl_node *x = operand_at(call, "self", BL_FLOAT64), *size = absolute(call, x),
            *is_small = less_than(call, size, 1);
    bl_node *bits = bl_graph_bitcast(
        call->graph, where(call, is_small, multiply_constant(call, size, ldexp(1, LIFT)), size), BL_INT64);
    bl_node *shift = constant(call, bits, FRACTION_BITS);
    bl_node *exponent = add_constant(call, binary(call, BL_OP_SHIFT_RIGHT, bits, shift), -EXPONENT_OF_HALF);
    bl_node *mantissa = bl_graph_bitcast(
        call->graph, subtract(call, bits, binary(call, BL_OP_SHIFT_LEFT, exponent, shift)), BL_FLOAT64);
    bl_node *is_ordinary = bitwise_and(call, greater_than(call, size, 0), less_than(call, size, INFINITY));
    bl_access layout = bl_layout_preserved(call, self);
    bl_output(call, where(call, is_ordinary, binary(call, BL_OP_COPYSIGN, mantissa, x), x), self->dtype,
              &layout);
    bl_output(
        call,
        zero_unless(call, is_ordinary, where(call, is_small, add_constant(call, exponent, -LIFT), exponent)),
        BL_INT32, &layout);
}

#define MATH(name, op)                                                                                       \
    BL_POINTWISE(name, "Operand self", apply_unary, .variant = BL_OP_##op, .flags = BL_RULE_TO_FLOAT)
#define BINARY(name, op, ...)                                                                                \
    BL_POINTWISE(name, "Operand self, Operand other", apply_binary, .variant = BL_OP_##op, __VA_ARGS__)
#define BINARY_IN_PLACE(name, op)                                                                            \
    BL_IN_PLACE_RULE(name, "Operand self, Operand other", bl_lower_pointwise, .variant = BL_OP_##op,         \
                     .formula = BL_FORMULA(apply_binary))

const bl_aten_rule bl_arithmetic_rules[] = {
    BL_POINTWISE("add", "Operand self, Operand other, Scalar alpha", add_scaled),
    BL_POINTWISE("sub", "Operand self, Operand other, Scalar alpha", subtract_scaled),
    BL_POINTWISE("rsub", "Operand self, Operand other, Scalar alpha", subtract_from,
                 .flags = BL_RULE_REVERSED),
    BINARY("mul", MULTIPLY, .flags = BL_RULE_WIDE_SCALAR),
    BINARY("div", DIVIDE, .flags = BL_RULE_TO_FLOAT | BL_RULE_WIDE_SCALAR),
    BL_POINTWISE("div", "Operand self, Operand other, str rounding_mode", rounded_quotient,
                 .flags = BL_RULE_WIDE_SCALAR),
    BL_POINTWISE("div", "Operand self, Operand other, str? rounding_mode", apply_binary,
                 .variant = BL_OP_DIVIDE, .flags = BL_RULE_TO_FLOAT | BL_RULE_WIDE_SCALAR),
    BL_POINTWISE("floor_divide", "Operand self, Operand other", floored_quotient,
                 .flags = BL_RULE_WIDE_SCALAR),
    BL_POINTWISE("remainder", "Operand self, Operand other", floored_remainder),
    BL_POINTWISE("fmod", "Operand self, Operand other", truncated_remainder),
    BL_POINTWISE("pow", "Operand self, ScalarOperand exponent", power_of_number),
    BL_POINTWISE("pow", "ScalarOperand self, Operand exponent", power, .flags = BL_RULE_CONTIGUOUS),
    BL_POINTWISE("pow", "Operand self, Operand exponent", power),
    BL_POINTWISE("addcmul", "Operand self, Operand tensor1, Operand tensor2, Scalar value", add_combined,
                 .variant = BL_OP_MULTIPLY),
    BL_POINTWISE("addcdiv", "Operand self, Operand tensor1, Operand tensor2, Scalar value", add_combined,
                 .variant = BL_OP_DIVIDE),
    BL_POINTWISE("lerp", "Operand self, Operand end, Scalar weight", interpolate),
    BL_POINTWISE("lerp", "Operand self, Operand end, Operand weight", interpolate),

    BL_POINTWISE("neg", "Operand self", apply_unary, .variant = BL_OP_NEGATE),
    BL_POINTWISE("abs", "Operand self", apply_unary, .variant = BL_OP_ABS),
    BL_POINTWISE("sign", "Operand self", sign),
    BL_POINTWISE("sgn", "Operand self", sign),
    BL_POINTWISE("signbit", "Operand self", sign_bit, .flags = BL_RULE_TO_BOOL),
    BL_POINTWISE("conj_physical", "Operand self", identity, .flags = BL_RULE_NO_ARITHMETIC),
    BL_POINTWISE("_conj_physical", "Operand self", identity,
                 .flags = BL_RULE_NO_ARITHMETIC | BL_RULE_LIKE_SELF),
    BL_POINTWISE("angle", "Operand self", angle, .flags = BL_RULE_TO_FLOAT),
    BL_POINTWISE("floor", "Operand self", round_to_integer, .variant = BL_OP_FLOOR),
    BL_POINTWISE("ceil", "Operand self", round_to_integer, .variant = BL_OP_CEIL),
    BL_POINTWISE("trunc", "Operand self", round_to_integer, .variant = BL_OP_TRUNC),
    BL_POINTWISE("round", "Operand self", round_to_integer, .variant = BL_OP_ROUND),
    BL_POINTWISE("round", "Operand self, int decimals", round_decimals),
    BL_POINTWISE("frac", "Operand self", fraction),

    BINARY("maximum", MAXIMUM),
    BINARY("minimum", MINIMUM),
    BL_POINTWISE("fmax", "Operand self, Operand other", extreme_ignoring_nan, .variant = BL_OP_MAXIMUM),
    BL_POINTWISE("fmin", "Operand self, Operand other", extreme_ignoring_nan, .variant = BL_OP_MINIMUM),
    BL_POINTWISE("clamp", "Operand self, ScalarOperand? min, ScalarOperand? max", clamp),
    BL_POINTWISE("clamp", "Operand self, Operand? min, Operand? max", clamp),
    BL_POINTWISE("clamp_min", "Operand self, ScalarOperand min", clamp_min),
    BL_POINTWISE("clamp_min", "Operand self, Operand min", clamp_min),
    BL_POINTWISE("clamp_max", "Operand self, ScalarOperand max", clamp_max),
    BL_POINTWISE("clamp_max", "Operand self, Operand max", clamp_max),
    BL_POINTWISE("where", "Tensor condition, Operand self, Operand other", select_by_condition,
                 .flags = BL_RULE_NO_ARITHMETIC),
    BL_POINTWISE("masked_fill", "Operand self, Tensor mask, Scalar value", masked_fill,
                 .flags = BL_RULE_NO_ARITHMETIC | BL_RULE_CONTIGUOUS),
    BL_POINTWISE("masked_fill", "Operand self, Tensor mask, Tensor value", masked_fill,
                 .flags = BL_RULE_NO_ARITHMETIC | BL_RULE_CONTIGUOUS),
    BL_POINTWISE("nan_to_num", "Operand self, float? nan, float? posinf, float? neginf", nan_to_number,
                 .flags = BL_RULE_LIKE_SELF),
    BL_POINTWISE("heaviside", "Operand self, Operand values", heaviside),

    BINARY("eq", EQUAL, .flags = BL_RULE_TO_BOOL),
    BINARY("ne", NOT_EQUAL, .flags = BL_RULE_TO_BOOL),
    BINARY("lt", LESS, .flags = BL_RULE_TO_BOOL),
    BINARY("le", LESS_EQUAL, .flags = BL_RULE_TO_BOOL),
    BL_POINTWISE("gt", "Operand self, Operand other", apply_swapped, .variant = BL_OP_LESS,
                 .flags = BL_RULE_TO_BOOL),
    BL_POINTWISE("ge", "Operand self, Operand other", apply_swapped, .variant = BL_OP_LESS_EQUAL,
                 .flags = BL_RULE_TO_BOOL),
    BL_POINTWISE("isnan", "Operand self", not_a_number, .flags = BL_RULE_TO_BOOL),
    BL_POINTWISE("isinf", "Operand self", infinite, .flags = BL_RULE_TO_BOOL),
    BL_POINTWISE("isposinf", "Operand self", infinite, .variant = 1, .flags = BL_RULE_TO_BOOL),
    BL_POINTWISE("isneginf", "Operand self", infinite, .variant = -1, .flags = BL_RULE_TO_BOOL),

    BL_POINTWISE("logical_not", "Operand self", logical_not, .flags = BL_RULE_TO_BOOL),
    BL_POINTWISE("logical_and", "Operand self, Operand other", apply_logical, .variant = BL_OP_AND,
                 .flags = BL_RULE_TO_BOOL),
    BL_POINTWISE("logical_or", "Operand self, Operand other", apply_logical, .variant = BL_OP_OR,
                 .flags = BL_RULE_TO_BOOL),
    BL_POINTWISE("logical_xor", "Operand self, Operand other", apply_logical, .variant = BL_OP_XOR,
                 .flags = BL_RULE_TO_BOOL),
    BL_POINTWISE("bitwise_not", "Operand self", apply_unary, .variant = BL_OP_NOT),
    BINARY("bitwise_and", AND),
    BINARY("bitwise_or", OR),
    BINARY("bitwise_xor", XOR),
    BINARY("bitwise_left_shift", SHIFT_LEFT),
    BINARY("bitwise_right_shift", SHIFT_RIGHT),
    BINARY("__lshift__", SHIFT_LEFT),
    BINARY("__rshift__", SHIFT_RIGHT),
    BINARY_IN_PLACE("__ilshift__", SHIFT_LEFT),
    BINARY_IN_PLACE("__irshift__", SHIFT_RIGHT),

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
    BINARY("atan2", ATAN2, .flags = BL_RULE_TO_FLOAT),
    BINARY("hypot", HYPOT),
    BINARY("copysign", COPYSIGN, .flags = BL_RULE_TO_FLOAT),
    BINARY("nextafter", NEXTAFTER, .flags = BL_RULE_NO_ARITHMETIC),
    BL_POINTWISE("reciprocal", "Operand self", inverse, .flags = BL_RULE_TO_FLOAT),
    BL_POINTWISE("rsqrt", "Operand self", inverse_root, .flags = BL_RULE_TO_FLOAT),
    BL_POINTWISE("xlogy", "Operand self, Operand other", times_logarithm, .variant = BL_OP_LOG,
                 .flags = BL_RULE_TO_FLOAT),
    BL_POINTWISE("special_xlog1py", "Operand self, Operand other", times_logarithm, .variant = BL_OP_LOG1P,
                 .flags = BL_RULE_TO_FLOAT),
    BL_POINTWISE("special_entr", "Operand self", entropy, .flags = BL_RULE_TO_FLOAT),
    BL_POINTWISE("logaddexp", "Operand self, Operand other", log_add_exp, .variant = BL_OP_EXP),
    BL_POINTWISE("logaddexp2", "Operand self, Operand other", log_add_exp, .variant = BL_OP_EXP2),
    BL_POINTWISE("logit", "Operand self, float? eps", logit, .flags = BL_RULE_TO_FLOAT),
    BL_POINTWISE("sinc", "Operand self", sinc, .flags = BL_RULE_TO_FLOAT),
    BL_POINTWISE("deg2rad", "Operand self", to_radians, .flags = BL_RULE_TO_FLOAT | BL_RULE_LIKE_SELF),
    BL_POINTWISE("rad2deg", "Operand self", to_degrees, .flags = BL_RULE_TO_FLOAT | BL_RULE_LIKE_SELF),
    BL_POINTWISE("mvlgamma", "Operand self, int p", multivariate_log_gamma,
                 .flags = BL_RULE_TO_FLOAT | BL_RULE_CONTIGUOUS),
    BL_POINTWISE("ldexp", "Operand self, Operand other", times_power_of_two, .flags = BL_RULE_TO_FLOAT),
    BL_RULE("frexp", "Tensor self", split_exponent),
    {0},
};
