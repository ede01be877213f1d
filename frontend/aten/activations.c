/* Activation functions and their derivatives. */
#include "frontend/aten/builders.h"
#include "frontend/aten/layout.h"

static const double GELU_CUBIC = 0.044715;
static const double GELU_SLOPE = M_SQRT2 * M_2_SQRTPI / 2;

static bl_node *relu(bl_lowering *call, bl_node *self) {
    return fill_where(call, less_than(call, self, 0), 0, self);
}

static bl_node *threshold(bl_lowering *call, bl_node *self, bl_node *threshold) {
    bl_node *value = widen(call, bl_checked_operand(call, bl_argument_at(call, "value"), call->common_dtype));
    return where(call, less_equal(call, self, threshold), value, self);
}

static bl_node *threshold_backward(bl_lowering *call, bl_node *grad_output, bl_node *self,
                                   bl_node *threshold) {
    return fill_where(call, less_equal(call, self, threshold), 0, grad_output);
}

static bl_node *leaky_relu(bl_lowering *call, bl_node *self, bl_node *negative_slope) {
    return where(call, greater_than(call, self, 0), self, multiply(call, self, negative_slope));
}

static bl_node *leaky_relu_backward(bl_lowering *call, bl_node *grad_output, bl_node *self,
                                    bl_node *negative_slope) {
    return where(call, greater_than(call, self, 0), grad_output, multiply(call, grad_output, negative_slope));
}

static bl_node *hardtanh(bl_lowering *call, bl_node *self, bl_node *min_val, bl_node *max_val) {
    if (!is_float(self->dtype) || bl_real_at(call, "min_val") > bl_real_at(call, "max_val"))
        return bl_decline(call, "it clamps integers, or its bounds cross");
    return bl_clamp(call, self, min_val, max_val);
}

static bl_node *hardtanh_backward(bl_lowering *call, bl_node *grad_output, bl_node *self, bl_node *min_val,
                                  bl_node *max_val) {
    return fill_where(call,
                      bitwise_or(call, less_equal(call, self, min_val), less_equal(call, max_val, self)), 0,
                      grad_output);
}

static bl_node *logistic(bl_lowering *call, bl_node *self) {
    return sigmoid(call, self);
}

static bl_node *sigmoid_backward(bl_lowering *call, bl_node *grad_output, bl_node *output) {
    return multiply(call, multiply(call, grad_output, one_minus(call, output)), output);
}

static bl_node *tanh_backward(bl_lowering *call, bl_node *grad_output, bl_node *output) {
    return multiply(call, grad_output, one_minus(call, square(call, output)));
}

static bl_node *silu(bl_lowering *call, bl_node *self) {
    return divide(call, self, add_constant(call, exponential(call, negate(call, self)), 1));
}

static bl_node *silu_backward(bl_lowering *call, bl_node *grad_output, bl_node *self) {
    bl_node *gate = sigmoid(call, self);
    return multiply(call, multiply(call, grad_output, gate),
                    add_constant(call, multiply(call, self, one_minus(call, gate)), 1));
}

/* (1 + tanh u) / 2 is 1 / (1 + exp(-2u)), which costs less and does not cancel. Returns the denominator. */
static bl_node *gelu_denominator(bl_lowering *call, bl_node *x) {
    bl_node *factor = multiply_add(call, square(call, x), constant(call, x, -2 * GELU_SLOPE * GELU_CUBIC),
                                   constant(call, x, -2 * GELU_SLOPE));
    return add_constant(call, exponential(call, multiply(call, x, factor)), 1);
}

static bl_node *normal_cdf(bl_lowering *call, bl_node *x) {
    bl_node *half = constant(call, x, 0.5);
    return multiply_add(call, unary(call, BL_OP_ERF, multiply_constant(call, x, M_SQRT1_2)), half, half);
}

static bl_node *gelu(bl_lowering *call, bl_node *self) {
    if (text_is(call, "approximate", "tanh"))
        return divide(call, self, gelu_denominator(call, self));
    return multiply(call, self, normal_cdf(call, self));
}

static bl_node *gelu_backward(bl_lowering *call, bl_node *grad_output, bl_node *self) {
    bl_node *squared = square(call, self);
    if (!text_is(call, "approximate", "tanh")) {
        bl_node *density = multiply_constant(call, exponential(call, multiply_constant(call, squared, -0.5)),
                                             GELU_SLOPE / 2);
        return multiply(call, grad_output, multiply_add(call, self, density, normal_cdf(call, self)));
    }
    bl_node *gate = reciprocal(call, gelu_denominator(call, self));
    bl_node *inner =
        add_constant(call, multiply_constant(call, squared, 6 * GELU_SLOPE * GELU_CUBIC), 2 * GELU_SLOPE);
    bl_node *slope = multiply(call, multiply(call, gate, one_minus(call, gate)), inner);
    return multiply(call, grad_output, multiply_add(call, self, slope, gate));
}

static bl_node *elu(bl_lowering *call, bl_node *self, bl_node *alpha, bl_node *scale, bl_node *input_scale) {
    bl_node *curve = unary(call, BL_OP_EXPM1, multiply(call, self, input_scale));
    return where(call, greater_than(call, self, 0), multiply(call, self, scale),
                 multiply(call, curve, multiply(call, alpha, scale)));
}

static bl_node *celu(bl_lowering *call, bl_node *self, bl_node *alpha) {
    bl_node *input_scale = constant(call, self, 1 / bl_real_at(call, "alpha"));
    return elu(call, self, alpha, constant(call, self, 1), input_scale);
}

static bl_node *elu_backward(bl_lowering *call, bl_node *grad_output, bl_node *alpha, bl_node *scale,
                             bl_node *input_scale, bl_node *self_or_result) {
    bl_node *depth = multiply(call, alpha, scale);
    bl_node *curve =
        flag_at(call, "is_result")
            ? add(call, self_or_result, depth)
            : multiply(call, depth, exponential(call, multiply(call, self_or_result, input_scale)));
    bl_node *is_curved = less_equal(call, self_or_result, constant(call, self_or_result, 0));
    return multiply(call, grad_output, where(call, is_curved, multiply(call, input_scale, curve), scale));
}

static bl_node *log_one_plus_exp(bl_lowering *call, bl_node *x) {
    return unary(call, BL_OP_LOG1P, exponential(call, x));
}

static bl_node *softplus(bl_lowering *call, bl_node *self, bl_node *beta, bl_node *threshold) {
    bl_node *scaled = multiply(call, self, beta);
    return where(call, less(call, threshold, scaled), self,
                 divide(call, log_one_plus_exp(call, scaled), beta));
}

static bl_node *softplus_backward(bl_lowering *call, bl_node *grad_output, bl_node *self, bl_node *beta,
                                  bl_node *threshold) {
    bl_node *scaled = multiply(call, self, beta);
    return where(call, less(call, threshold, scaled), grad_output,
                 multiply(call, grad_output, sigmoid(call, scaled)));
}

static bl_node *mish(bl_lowering *call, bl_node *self) {
    return multiply(call, self, unary(call, BL_OP_TANH, log_one_plus_exp(call, self)));
}

static bl_node *mish_backward(bl_lowering *call, bl_node *grad_output, bl_node *self) {
    bl_node *gate = unary(call, BL_OP_TANH, log_one_plus_exp(call, self));
    bl_node *slope =
        multiply(call, multiply(call, self, sigmoid(call, self)), one_minus(call, square(call, gate)));
    return multiply(call, grad_output, add(call, gate, slope));
}

static bl_node *ramp(bl_lowering *call, bl_node *x) {
    return bl_clamp(call, add_constant(call, x, 3), constant(call, x, 0), constant(call, x, 6));
}

static bl_node *hardsigmoid(bl_lowering *call, bl_node *self) {
    return divide(call, ramp(call, self), constant(call, self, 6));
}

static bl_node *hardsigmoid_backward(bl_lowering *call, bl_node *grad_output, bl_node *self) {
    return zero_unless(call, less_than(call, absolute(call, self), 3),
                       multiply_constant(call, grad_output, 1.0F / 6));
}

static bl_node *hardswish(bl_lowering *call, bl_node *self) {
    return divide(call, multiply(call, self, ramp(call, self)), constant(call, self, 6));
}

static bl_node *hardswish_backward(bl_lowering *call, bl_node *grad_output, bl_node *self) {
    bl_node *slope = add_constant(call, divide(call, self, constant(call, self, 3)), 0.5);
    bl_node *rising = where(call, less_than(call, self, 3), multiply(call, grad_output, slope), grad_output);
    return fill_where(call, less_equal(call, self, constant(call, self, -3)), 0, rising);
}

static bl_node *is_shrunk(bl_lowering *call, bl_node *x, bl_node *bound) {
    return less_equal(call, absolute(call, x), round_to(call, bound, call->common_dtype));
}

static bl_node *hardshrink(bl_lowering *call, bl_node *self, bl_node *lambd) {
    return fill_where(call, is_shrunk(call, self, lambd), 0, self);
}

static bl_node *softshrink(bl_lowering *call, bl_node *self) {
    bl_node *bound = constant(call, self, bl_real_at(call, "lambd"));
    bl_node *moved = subtract(call, self, binary(call, BL_OP_COPYSIGN, bound, self));
    return where(call, less_equal(call, absolute(call, self), bound), multiply_constant(call, self, 0),
                 moved);
}

static bl_node *shrink_backward(bl_lowering *call, bl_node *grad_output, bl_node *self, bl_node *lambd) {
    return fill_where(call, is_shrunk(call, self, lambd), 0, grad_output);
}

/* The second result is the buffer that eager's backward reads. */
static void log_sigmoid(bl_lowering *call) {
    bl_node *x = widened_at(call, "self");
    bl_node *decay = exponential(call, negate(call, absolute(call, x)));
    bl_node *result = subtract(call, minimum(call, x, constant(call, x, 0)), unary(call, BL_OP_LOG1P, decay));
    bl_output(call, result, tensor_at(call, "self")->dtype, NULL);
    bl_output(call, decay, tensor_at(call, "self")->dtype, NULL);
}

static bl_node *log_sigmoid_backward(bl_lowering *call, bl_node *grad_output, bl_node *self) {
    return multiply(call, grad_output, sigmoid(call, negate(call, self)));
}

/* The two halves of a tensor along an axis. */
static bool halve(bl_lowering *call, bl_traced_tensor *tensor, int axis, bl_traced_tensor *halves) {
    const bl_size *half = floor_quotient(call, tensor->shape.sizes[axis], constant_size(call, 2));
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
    bl_traced_tensor *self = tensor_at(call, "self");
    bl_traced_tensor halves[2];
    if (!halve(call, self, axis_at(call, "dim", self->shape.rank), halves))
        return;
    bl_access layout = bl_layout_iterated(call, &halves[0].shape, halves, 2);
    bl_node *gate = sigmoid(call, read_half(call, &halves[1]));
    bl_output(call, multiply(call, read_half(call, &halves[0]), gate), self->dtype, &layout);
}

static void glu_backward(bl_lowering *call) {
    bl_traced_tensor *self = tensor_at(call, "self");
    int axis = axis_at(call, "dim", self->shape.rank);
    bl_traced_tensor halves[2];
    if (!halve(call, self, axis, halves))
        return;
    bl_node *gate = sigmoid(call, read_half(call, &halves[1]));
    bl_node *passed = multiply(call, widened_at(call, "grad_output"), gate);
    bl_node *parts[] = {
        passed, multiply(call, passed, multiply(call, read_half(call, &halves[0]), one_minus(call, gate)))};
    bl_output(call, bl_graph_concatenate(call->graph, parts, 2, axis), self->dtype, NULL);
}

static bl_node *dropout_backward(bl_lowering *call, bl_node *grad_output, bl_node *mask, bl_node *scale) {
    return multiply(call, multiply(call, grad_output, mask), scale);
}

static void prelu_backward(bl_lowering *call) {
    bl_node *gradient = widened_at(call, "grad_output");
    bl_node *x = widened_at(call, "self");
    bl_node *is_positive = greater_than(call, x, 0);
    bl_node *of_input =
        where(call, is_positive, gradient, multiply(call, gradient, widened_at(call, "weight")));
    bl_access layout = bl_layout_preserved(call, tensor_at(call, "self"));
    bl_output(call, of_input, tensor_at(call, "self")->dtype, &layout);
    bl_output(call, fill_where(call, is_positive, 0, multiply(call, x, gradient)),
              tensor_at(call, "self")->dtype, &layout);
}

const bl_aten_rule bl_activation_rules[] = {
    BL_POINTWISE("relu", "Operand self", relu),
    BL_POINTWISE("threshold", "Operand self, Scalar threshold, Scalar value", threshold),
    BL_POINTWISE("threshold_backward", "Operand grad_output, Operand self, Scalar threshold",
                 threshold_backward, .flags = BL_RULE_REVERSED),
    BL_POINTWISE("leaky_relu", "Operand self, Scalar negative_slope", leaky_relu),
    BL_POINTWISE("leaky_relu_backward",
                 "Operand grad_output, Operand self, Scalar negative_slope, bool self_is_result",
                 leaky_relu_backward, .flags = BL_RULE_REVERSED),
    BL_POINTWISE("_prelu_kernel", "Operand self, Operand weight", leaky_relu, .flags = BL_RULE_LIKE_SELF),
    BL_POINTWISE("hardtanh", "Operand self, Scalar min_val, Scalar max_val", hardtanh,
                 .flags = BL_RULE_LIKE_SELF),
    BL_POINTWISE("hardtanh_backward", "Operand grad_output, Operand self, Scalar min_val, Scalar max_val",
                 hardtanh_backward),
    BL_POINTWISE("sigmoid", "Operand self", logistic, .flags = BL_RULE_TO_FLOAT),
    BL_POINTWISE("sigmoid_backward", "Operand grad_output, Operand output", sigmoid_backward),
    BL_POINTWISE("tanh_backward", "Operand grad_output, Operand output", tanh_backward),
    BL_POINTWISE("silu", "Operand self", silu),
    BL_POINTWISE("silu_backward", "Operand grad_output, Operand self", silu_backward),
    BL_POINTWISE("gelu", "Operand self, str approximate", gelu, .flags = BL_RULE_DENSE_OUT),
    BL_POINTWISE("gelu_backward", "Operand grad_output, Operand self, str approximate", gelu_backward),
    BL_POINTWISE("elu", "Operand self, Scalar alpha, Scalar scale, Scalar input_scale", elu),
    BL_POINTWISE("celu", "Operand self, Scalar alpha", celu),
    BL_POINTWISE("elu_backward",
                 "Operand grad_output, Scalar alpha, Scalar scale, Scalar input_scale, bool is_result, "
                 "Operand self_or_result",
                 elu_backward),
    BL_POINTWISE("softplus", "Operand self, Scalar beta, Scalar threshold", softplus),
    BL_POINTWISE("softplus_backward", "Operand grad_output, Operand self, Scalar beta, Scalar threshold",
                 softplus_backward),
    BL_POINTWISE("mish", "Operand self", mish),
    BL_POINTWISE("mish_backward", "Operand grad_output, Operand self", mish_backward),
    BL_POINTWISE("hardsigmoid", "Operand self", hardsigmoid),
    BL_POINTWISE("hardsigmoid_backward", "Operand grad_output, Operand self", hardsigmoid_backward),
    BL_POINTWISE("hardswish", "Operand self", hardswish),
    BL_POINTWISE("hardswish_backward", "Operand grad_output, Operand self", hardswish_backward),
    BL_POINTWISE("hardshrink", "Operand self, Scalar lambd", hardshrink),
    BL_POINTWISE("hardshrink_backward", "Operand grad_out, Operand self, Scalar lambd", shrink_backward),
    BL_POINTWISE("softshrink", "Operand self, Scalar lambd", softshrink),
    BL_POINTWISE("softshrink_backward", "Operand grad_output, Operand self, Scalar lambd", shrink_backward),
    BL_RULE("log_sigmoid_forward", "Tensor self", log_sigmoid),
    BL_POINTWISE("log_sigmoid_backward", "Operand grad_output, Operand self, Operand buffer",
                 log_sigmoid_backward, .flags = BL_RULE_LIKE_SELF),
    BL_RULE("glu", "Tensor self, int dim", glu),
    BL_RULE("glu_backward", "Tensor grad_output, Tensor self, int dim", glu_backward),
    BL_POINTWISE("native_dropout_backward", "Operand grad_output, Operand mask, float scale",
                 dropout_backward, .flags = BL_RULE_TO_FLOAT),
    BL_RULE("_prelu_kernel_backward", "Tensor grad_output, Tensor self, Tensor weight", prelu_backward),
    {0},
};
