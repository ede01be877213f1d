/* Activation functions and their derivatives. A derivative's first operand is the incoming gradient. */
#include "frontend/aten/builders.h"
#include "frontend/aten/layout.h"

static const double GELU_CUBIC = 0.044715;
static const double GELU_SLOPE = M_SQRT2 * M_2_SQRTPI / 2;

static bl_node *relu(bl_lowering *call, bl_node *const *x) {
    return replace(call, under(call, x[0], 0), 0, x[0]);
}

static bl_node *threshold(bl_lowering *call, bl_node *const *x) {
    bl_node *value = widen(call, bl_checked_operand(call, &call->arguments[2], call->common_dtype));
    return choose(call, at_most(call, x[0], x[1]), value, x[0]);
}

static bl_node *threshold_backward(bl_lowering *call, bl_node *const *x) {
    return replace(call, at_most(call, x[1], x[2]), 0, x[0]);
}

static bl_node *leaky_relu(bl_lowering *call, bl_node *const *x) {
    return choose(call, above(call, x[0], 0), x[0], multiply(call, x[0], x[1]));
}

static bl_node *leaky_relu_backward(bl_lowering *call, bl_node *const *x) {
    return choose(call, above(call, x[1], 0), x[0], multiply(call, x[0], x[2]));
}

static bl_node *hardtanh(bl_lowering *call, bl_node *const *x) {
    if (!is_float(x[0]->dtype) || bl_real_at(call, 1) > bl_real_at(call, 2))
        return bl_decline(call, "it clamps integers, or its bounds cross");
    return bl_clamp(call, x[0], x[1], x[2]);
}

static bl_node *hardtanh_backward(bl_lowering *call, bl_node *const *x) {
    return replace(call, either(call, at_most(call, x[1], x[2]), at_most(call, x[3], x[1])), 0, x[0]);
}

static bl_node *logistic(bl_lowering *call, bl_node *const *x) {
    return sigmoid(call, x[0]);
}

static bl_node *sigmoid_backward(bl_lowering *call, bl_node *const *x) {
    return multiply(call, multiply(call, x[0], one_minus(call, x[1])), x[1]);
}

static bl_node *tanh_backward(bl_lowering *call, bl_node *const *x) {
    return multiply(call, x[0], one_minus(call, square(call, x[1])));
}

static bl_node *silu(bl_lowering *call, bl_node *const *x) {
    return divide(call, x[0], shift(call, exponential(call, negate(call, x[0])), 1));
}

static bl_node *silu_backward(bl_lowering *call, bl_node *const *x) {
    bl_node *gate = sigmoid(call, x[1]);
    return multiply(call, multiply(call, x[0], gate),
                    shift(call, multiply(call, x[1], one_minus(call, gate)), 1));
}

/* (1 + tanh u) / 2 is 1 / (1 + exp(-2u)), which costs less and does not cancel. This is the divisor. */
static bl_node *gelu_divisor(bl_lowering *call, bl_node *x) {
    bl_node *factor = multiply_add(call, square(call, x), constant(call, x, -2 * GELU_SLOPE * GELU_CUBIC),
                                   constant(call, x, -2 * GELU_SLOPE));
    return shift(call, exponential(call, multiply(call, x, factor)), 1);
}

static bl_node *normal_distribution(bl_lowering *call, bl_node *x) {
    bl_node *half = constant(call, x, 0.5);
    return multiply_add(call, unary(call, BL_OP_ERF, scale(call, x, M_SQRT1_2)), half, half);
}

static bl_node *gelu(bl_lowering *call, bl_node *const *x) {
    if (text_is(call, 1, "tanh"))
        return divide(call, x[0], gelu_divisor(call, x[0]));
    return multiply(call, x[0], normal_distribution(call, x[0]));
}

static bl_node *gelu_backward(bl_lowering *call, bl_node *const *x) {
    bl_node *squared = square(call, x[1]);
    if (!text_is(call, 2, "tanh")) {
        bl_node *density = scale(call, exponential(call, scale(call, squared, -0.5)), GELU_SLOPE / 2);
        return multiply(call, x[0], multiply_add(call, x[1], density, normal_distribution(call, x[1])));
    }
    bl_node *gate = reciprocal(call, gelu_divisor(call, x[1]));
    bl_node *inner = shift(call, scale(call, squared, 6 * GELU_SLOPE * GELU_CUBIC), 2 * GELU_SLOPE);
    bl_node *slope = multiply(call, multiply(call, gate, one_minus(call, gate)), inner);
    return multiply(call, x[0], multiply_add(call, x[1], slope, gate));
}

static bl_node *elu(bl_lowering *call, bl_node *const *x) {
    bl_node *curve = unary(call, BL_OP_EXPM1, multiply(call, x[0], x[3]));
    return choose(call, above(call, x[0], 0), multiply(call, x[0], x[2]),
                  multiply(call, curve, multiply(call, x[1], x[2])));
}

static bl_node *celu(bl_lowering *call, bl_node *const *x) {
    bl_node *input_scale = constant(call, x[0], 1 / bl_real_at(call, 1));
    return elu(call, (bl_node *[]){x[0], x[1], constant(call, x[0], 1), input_scale});
}

static bl_node *elu_backward(bl_lowering *call, bl_node *const *x) {
    bl_node *depth = multiply(call, x[1], x[2]);
    bl_node *curve = flag_at(call, 4) ? add(call, x[5], depth)
                                      : multiply(call, depth, exponential(call, multiply(call, x[5], x[3])));
    bl_node *is_curved = at_most(call, x[5], constant(call, x[5], 0));
    return multiply(call, x[0], choose(call, is_curved, multiply(call, x[3], curve), x[2]));
}

static bl_node *log_one_plus_exp(bl_lowering *call, bl_node *x) {
    return unary(call, BL_OP_LOG1P, exponential(call, x));
}

static bl_node *softplus(bl_lowering *call, bl_node *const *x) {
    bl_node *scaled = multiply(call, x[0], x[1]);
    return choose(call, less(call, x[2], scaled), x[0], divide(call, log_one_plus_exp(call, scaled), x[1]));
}

static bl_node *softplus_backward(bl_lowering *call, bl_node *const *x) {
    bl_node *scaled = multiply(call, x[1], x[2]);
    return choose(call, less(call, x[3], scaled), x[0], multiply(call, x[0], sigmoid(call, scaled)));
}

static bl_node *mish(bl_lowering *call, bl_node *const *x) {
    return multiply(call, x[0], unary(call, BL_OP_TANH, log_one_plus_exp(call, x[0])));
}

static bl_node *mish_backward(bl_lowering *call, bl_node *const *x) {
    bl_node *gate = unary(call, BL_OP_TANH, log_one_plus_exp(call, x[1]));
    bl_node *slope =
        multiply(call, multiply(call, x[1], sigmoid(call, x[1])), one_minus(call, square(call, gate)));
    return multiply(call, x[0], add(call, gate, slope));
}

static bl_node *ramp(bl_lowering *call, bl_node *x) {
    return bl_clamp(call, shift(call, x, 3), constant(call, x, 0), constant(call, x, 6));
}

static bl_node *hardsigmoid(bl_lowering *call, bl_node *const *x) {
    return divide(call, ramp(call, x[0]), constant(call, x[0], 6));
}

static bl_node *hardsigmoid_backward(bl_lowering *call, bl_node *const *x) {
    return keep(call, under(call, absolute(call, x[1]), 3), scale(call, x[0], 1.0F / 6));
}

static bl_node *hardswish(bl_lowering *call, bl_node *const *x) {
    return divide(call, multiply(call, x[0], ramp(call, x[0])), constant(call, x[0], 6));
}

static bl_node *hardswish_backward(bl_lowering *call, bl_node *const *x) {
    bl_node *slope = shift(call, divide(call, x[1], constant(call, x[1], 3)), 0.5);
    bl_node *rising = choose(call, under(call, x[1], 3), multiply(call, x[0], slope), x[0]);
    return replace(call, at_most(call, x[1], constant(call, x[1], -3)), 0, rising);
}

static bl_node *is_shrunk(bl_lowering *call, bl_node *x, bl_node *bound) {
    return at_most(call, absolute(call, x), round_to(call, bound, call->common_dtype));
}

static bl_node *hardshrink(bl_lowering *call, bl_node *const *x) {
    return replace(call, is_shrunk(call, x[0], x[1]), 0, x[0]);
}

static bl_node *softshrink(bl_lowering *call, bl_node *const *x) {
    bl_node *bound = constant(call, x[0], bl_real_at(call, 1));
    bl_node *moved = subtract(call, x[0], binary(call, BL_OP_COPYSIGN, bound, x[0]));
    return choose(call, at_most(call, absolute(call, x[0]), bound), scale(call, x[0], 0), moved);
}

static bl_node *shrink_backward(bl_lowering *call, bl_node *const *x) {
    return replace(call, is_shrunk(call, x[1], x[2]), 0, x[0]);
}

/* The second result is scratch space that the derivative reads. */
static void log_sigmoid(bl_lowering *call) {
    bl_node *x = wide_at(call, 0);
    bl_node *decay = exponential(call, negate(call, absolute(call, x)));
    bl_node *result = subtract(call, minimum(call, x, constant(call, x, 0)), unary(call, BL_OP_LOG1P, decay));
    bl_give(call, result, tensor_at(call, 0)->dtype, NULL);
    bl_give(call, decay, tensor_at(call, 0)->dtype, NULL);
}

static bl_node *log_sigmoid_backward(bl_lowering *call, bl_node *const *x) {
    return multiply(call, x[0], sigmoid(call, negate(call, x[1])));
}

/* The two halves of a tensor along an axis. */
static bool halve(bl_lowering *call, bl_traced_tensor *tensor, int axis, bl_traced_tensor *halves) {
    const bl_size *half = over(call, tensor->shape.sizes[axis], fixed(call, 2));
    if (!expect(call, same_size(call, plus(call, half, half), tensor->shape.sizes[axis])))
        return false;
    halves[0] = (bl_traced_tensor){tensor->storage, tensor->dtype, tensor->shape, tensor->layout, NULL, NULL};
    halves[0].shape.sizes[axis] = half;
    halves[1] = halves[0];
    halves[1].layout.offset =
        plus(call, tensor->layout.offset, times(call, half, tensor->layout.strides[axis]));
    return true;
}

static bl_node *read_half(bl_lowering *call, const bl_traced_tensor *half) {
    return widen(call, bl_graph_view(call->graph, half->storage->contents, &half->shape, &half->layout));
}

static void glu(bl_lowering *call) {
    bl_traced_tensor *self = tensor_at(call, 0);
    bl_traced_tensor halves[2];
    if (!halve(call, self, axis_at(call, 1, self->shape.rank), halves))
        return;
    bl_access layout = bl_layout_iterated(call, &halves[0].shape, halves, 2);
    bl_node *gate = sigmoid(call, read_half(call, &halves[1]));
    bl_give(call, multiply(call, read_half(call, &halves[0]), gate), self->dtype, &layout);
}

static void glu_backward(bl_lowering *call) {
    bl_traced_tensor *self = tensor_at(call, 1);
    int axis = axis_at(call, 2, self->shape.rank);
    bl_traced_tensor halves[2];
    if (!halve(call, self, axis, halves))
        return;
    bl_node *gate = sigmoid(call, read_half(call, &halves[1]));
    bl_node *passed = multiply(call, wide_at(call, 0), gate);
    bl_node *parts[] = {
        passed, multiply(call, passed, multiply(call, read_half(call, &halves[0]), one_minus(call, gate)))};
    bl_give(call, bl_graph_concatenate(call->graph, parts, 2, axis), self->dtype, NULL);
}

static bl_node *dropout_backward(bl_lowering *call, bl_node *const *x) {
    return multiply(call, multiply(call, x[0], x[1]), x[2]);
}

static void prelu_backward(bl_lowering *call) {
    bl_node *gradient = wide_at(call, 0);
    bl_node *x = wide_at(call, 1);
    bl_node *is_positive = above(call, x, 0);
    bl_node *of_input = choose(call, is_positive, gradient, multiply(call, gradient, wide_at(call, 2)));
    bl_access layout = bl_layout_preserved(call, tensor_at(call, 1));
    bl_give(call, of_input, tensor_at(call, 1)->dtype, &layout);
    bl_give(call, replace(call, is_positive, 0, multiply(call, x, gradient)), tensor_at(call, 1)->dtype,
            &layout);
}

const bl_aten_rule bl_activation_rules[] = {
    BL_POINTWISE("relu", "O", relu, 0, 0),
    BL_POINTWISE("threshold", "ONN", threshold, 0, 0),
    BL_POINTWISE("threshold_backward", "OON", threshold_backward, 0, BL_RULE_REVERSED),
    BL_POINTWISE("leaky_relu", "ON", leaky_relu, 0, 0),
    BL_POINTWISE("leaky_relu_backward", "OONB", leaky_relu_backward, 0, BL_RULE_REVERSED),
    BL_POINTWISE("_prelu_kernel", "OO", leaky_relu, 0, BL_RULE_LIKE_SELF),
    BL_POINTWISE("hardtanh", "ONN", hardtanh, 0, BL_RULE_LIKE_SELF),
    BL_POINTWISE("hardtanh_backward", "OONN", hardtanh_backward, 0, 0),
    BL_POINTWISE("sigmoid", "O", logistic, 0, BL_RULE_TO_FLOAT),
    BL_POINTWISE("sigmoid_backward", "OO", sigmoid_backward, 0, 0),
    BL_POINTWISE("tanh_backward", "OO", tanh_backward, 0, 0),
    BL_POINTWISE("silu", "O", silu, 0, 0),
    BL_POINTWISE("silu_backward", "OO", silu_backward, 0, 0),
    BL_POINTWISE("gelu", "OS", gelu, 0, BL_RULE_DENSE_OUT),
    BL_POINTWISE("gelu_backward", "OOS", gelu_backward, 0, 0),
    BL_POINTWISE("elu", "ONNN", elu, 0, 0),
    BL_POINTWISE("celu", "ON", celu, 0, 0),
    BL_POINTWISE("elu_backward", "ONNNBO", elu_backward, 0, 0),
    BL_POINTWISE("softplus", "ONN", softplus, 0, 0),
    BL_POINTWISE("softplus_backward", "OONN", softplus_backward, 0, 0),
    BL_POINTWISE("mish", "O", mish, 0, 0),
    BL_POINTWISE("mish_backward", "OO", mish_backward, 0, 0),
    BL_POINTWISE("hardsigmoid", "O", hardsigmoid, 0, 0),
    BL_POINTWISE("hardsigmoid_backward", "OO", hardsigmoid_backward, 0, 0),
    BL_POINTWISE("hardswish", "O", hardswish, 0, 0),
    BL_POINTWISE("hardswish_backward", "OO", hardswish_backward, 0, 0),
    BL_POINTWISE("hardshrink", "ON", hardshrink, 0, 0),
    BL_POINTWISE("hardshrink_backward", "OON", shrink_backward, 0, 0),
    BL_POINTWISE("softshrink", "ON", softshrink, 0, 0),
    BL_POINTWISE("softshrink_backward", "OON", shrink_backward, 0, 0),
    BL_RULE("log_sigmoid_forward", "T", log_sigmoid),
    BL_POINTWISE("log_sigmoid_backward", "OOO", log_sigmoid_backward, 0, BL_RULE_LIKE_SELF),
    BL_RULE("glu", "TI", glu),
    BL_RULE("glu_backward", "TTI", glu_backward),
    BL_POINTWISE("native_dropout_backward", "OON", dropout_backward, 0, BL_RULE_TO_FLOAT),
    BL_RULE("_prelu_kernel_backward", "TTT", prelu_backward),
    {0},
};
