/* Loss functions and their derivatives. */
#include "frontend/aten/builders.h"
#include "frontend/aten/layout.h"

/* The values of the `reduction` argument. */
enum { NO_REDUCTION, MEAN, SUM };

/* Converts the arguments as a formula wants them, and returns the dtype of the result. */
static bl_dtype read_operands(bl_lowering *call, bl_node **x) {
    bl_dtype dtype = tensor_at(call, "self")->dtype;
    for (int position = 0; position < call->argument_count; position++) {
        const bl_traced_tensor *tensor = positional_tensor(call, position);
        if (tensor != NULL && (tensor->dtype != dtype || !is_float(dtype)))
            bl_decline(call, "its operands are not all of one float dtype");
        x[position] = bl_operand(call, &call->arguments[position], widened(dtype));
    }
    return dtype;
}

enum { STRIDES_OF_BOTH, STRIDES_OF_TARGET };

static void elementwise_loss(bl_lowering *call) {
    bl_node *x[BL_MAX_SCHEMA_LENGTH] = {0};
    bl_dtype dtype = read_operands(call, x);
    if (bl_has_failed(call))
        return;
    bl_node *losses = round_to(call, bl_apply_formula(call, x, 0), dtype);
    bl_shape shape = shape_of(losses);
    unsigned axes = axes_below(shape.rank);
    int64_t reduction = integer_at(call, "reduction");
    if (reduction != NO_REDUCTION) {
        bl_node *total = reduction == MEAN ? bl_mean_over(call, losses, axes) : sum(call, losses, axes);
        bl_output(call, bl_squeeze(call, total, axes), dtype, NULL);
        return;
    }
    bl_traced_tensor operands[] = {*tensor_at(call, "self"), *tensor_at(call, "target")};
    int skipped = call->rule->variant == STRIDES_OF_TARGET ? 1 : 0;
    bl_access layout = bl_layout_iterated(call, &shape, operands + skipped, 2 - skipped);
    bl_output(call, losses, dtype, &layout);
}

/* The formula is the derivative of the loss, and takes the arguments after `grad_output`. */
static void elementwise_loss_backward(bl_lowering *call) {
    bl_node *x[BL_MAX_SCHEMA_LENGTH] = {0};
    bl_dtype dtype = read_operands(call, x);
    if (bl_has_failed(call))
        return;
    const bl_shape *shape = &tensor_at(call, "self")->shape;
    bl_node *gradient = x[0];
    if (integer_at(call, "reduction") == MEAN)
        gradient = divide(call, gradient, size_node(call, element_count(call, shape), gradient->dtype));
    bl_output(call, broadcast(call, multiply(call, bl_apply_formula(call, x, 1), gradient), shape), dtype,
              NULL);
}

/* Rounds an intermediate result to the dtype of the input, as eager does. */
static bl_node *rounded(bl_lowering *call, bl_node *x) {
    return round_to(call, x, tensor_at(call, "self")->dtype);
}

static bl_node *squared_error(bl_lowering *call, bl_node *self, bl_node *target) {
    return square(call, rounded(call, subtract(call, self, target)));
}

static bl_node *squared_error_derivative(bl_lowering *call, bl_node *self, bl_node *target) {
    return multiply_constant(call, subtract(call, self, target), 2);
}

/* For a loss whose steps eager rounds in only one of the two half dtypes. */
static bl_dtype steps_dtype(const bl_lowering *call, bl_dtype half) {
    bl_dtype dtype = tensor_at(call, "self")->dtype;
    return dtype == half ? dtype : widened(dtype);
}

static bl_node *smooth_l1(bl_lowering *call, bl_node *self, bl_node *target) {
    bl_dtype steps = steps_dtype(call, BL_FLOAT16);
    bl_node *beta = round_to(call, constant(call, self, bl_real_at(call, "beta")), steps);
    bl_node *gap = absolute(call, round_to(call, subtract(call, self, target), steps));
    bl_node *curve = round_to(call, multiply_constant(call, square(call, gap), 0.5), steps);
    return where(call, less(call, gap, beta), divide(call, curve, beta),
                 subtract(call, gap, multiply_constant(call, beta, 0.5)));
}

static bl_node *smooth_l1_derivative(bl_lowering *call, bl_node *self, bl_node *target, bl_node *beta) {
    if (bl_real_at(call, "beta") == 0)
        return bl_decline(call, "its beta is zero");
    return bl_clamp(call, divide(call, subtract(call, self, target), beta), constant(call, self, -1),
                    constant(call, self, 1));
}

static bl_node *huber(bl_lowering *call, bl_node *self, bl_node *target) {
    bl_dtype steps = steps_dtype(call, BL_BFLOAT16);
    bl_node *delta = round_to(call, constant(call, self, bl_real_at(call, "delta")), steps);
    bl_node *gap = absolute(call, round_to(call, subtract(call, self, target), steps));
    return where(call, less(call, gap, delta), multiply_constant(call, square(call, gap), 0.5),
                 multiply(call, delta,
                          round_to(call, subtract(call, gap, multiply_constant(call, delta, 0.5)), steps)));
}

static bl_node *huber_derivative(bl_lowering *call, bl_node *self, bl_node *target, bl_node *delta) {
    return bl_clamp(call, subtract(call, self, target), negate(call, delta), delta);
}

static bl_node *soft_margin(bl_lowering *call, bl_node *self, bl_node *target) {
    bl_node *margin = rounded(call, multiply(call, self, target));
    return unary(call, BL_OP_LOG1P, rounded(call, exponential(call, negate(call, margin))));
}

static bl_node *weighted(bl_lowering *call, bl_node *x, bl_node *weight) {
    return weight != NULL && x != NULL ? multiply(call, x, broadcast(call, weight, &x->shape)) : x;
}

static bl_node *binary_cross_entropy(bl_lowering *call, bl_node *self, bl_node *target, bl_node *weight) {
    expect(call, bl_same_shape(call, &self->shape, &target->shape));
    bl_node *probabilities[] = {self, target};
    for (int index = 0; index < 2; index++)
        bl_require(
            call,
            equal(call, probabilities[index],
                  bl_clamp(call, probabilities[index], constant(call, self, 0), constant(call, self, 1))),
            "a probability is not between 0 and 1");
    bl_node *floor = constant(call, self, -100);
    bl_node *if_false = rounded(call, maximum(call, unary(call, BL_OP_LOG1P, negate(call, self)), floor));
    bl_node *if_true = rounded(call, maximum(call, logarithm(call, self), floor));
    if_false = rounded(call, multiply(call, rounded(call, add_constant(call, target, -1)), if_false));
    if_true = rounded(call, multiply(call, target, if_true));
    return weighted(call, rounded(call, subtract(call, if_false, if_true)), weight);
}

static bl_node *binary_cross_entropy_derivative(bl_lowering *call, bl_node *self, bl_node *target,
                                                bl_node *weight) {
    bl_node *spread =
        maximum(call, multiply(call, one_minus(call, self), self), constant(call, self, 1e-12F));
    return weighted(call, divide(call, subtract(call, self, target), spread), weight);
}

static bl_node *cross_entropy_of_logits(bl_lowering *call, bl_node *self, bl_node *target, bl_node *weight,
                                        bl_node *pos_weight) {
    expect(call, bl_same_shape(call, &self->shape, &target->shape));
    bl_node *tail = unary(call, BL_OP_LOG1P, exponential(call, negate(call, absolute(call, self))));
    bl_node *log_probability =
        rounded(call, subtract(call, minimum(call, self, constant(call, self, 0)), tail));
    if (pos_weight != NULL) {
        bl_node *excess =
            rounded(call, multiply(call, rounded(call, add_constant(call, pos_weight, -1)), target));
        log_probability =
            rounded(call, weighted(call, log_probability, rounded(call, add_constant(call, excess, 1))));
    }
    bl_node *if_false = rounded(call, multiply(call, rounded(call, one_minus(call, target)), self));
    return weighted(call, rounded(call, subtract(call, if_false, log_probability)), weight);
}

/* The targets of a likelihood loss, with the rank of its input and size 1 on the axis of classes. */
typedef struct targets {
    int axis;
    bl_node *classes, *is_counted, *weights; /* An ignored target has class 0 and weight 0. */
} targets;

static targets read_targets(bl_lowering *call) {
    const bl_traced_tensor *input = tensor_at(call, "self");
    targets result = {.axis = input->shape.rank > 1 ? 1 : 0};
    const bl_size *class_count = input->shape.sizes[result.axis];
    bl_shape each = bl_without_axes(&input->shape, 1U << result.axis);
    if (!expect(call, !is_empty(call, &input->shape) &&
                          bl_same_shape(call, &each, &tensor_at(call, "target")->shape)))
        return result;
    bl_node *given = bl_unsqueeze(call, operand_at(call, "target", BL_INT64), result.axis);
    result.is_counted = not_equal(call, given, operand_at(call, "ignore_index", BL_INT64));
    result.classes = bl_checked_index(call, zero_unless(call, result.is_counted, given), class_count, false);
    result.weights = cast(call, result.is_counted, widened(input->dtype));
    if (is_given(call, "weight") &&
        expect(call, same_size(call, element_count(call, &tensor_at(call, "weight")->shape), class_count))) {
        bl_node *table = bl_along_axis(call, widened_at(call, "weight"), result.axis, input->shape.rank);
        result.weights =
            zero_unless(call, result.is_counted, bl_take_along(call, table, result.axis, result.classes));
    }
    return result;
}

static void nll_loss(bl_lowering *call) {
    const bl_traced_tensor *input = tensor_at(call, "self");
    targets wanted = read_targets(call);
    bl_node *picked = bl_take_along(call, widened_at(call, "self"), wanted.axis, wanted.classes);
    bl_node *losses =
        zero_unless(call, wanted.is_counted, negate(call, multiply(call, picked, wanted.weights)));
    int64_t reduction = integer_at(call, "reduction");
    if (reduction == NO_REDUCTION && input->shape.rank > 1) {
        bl_output(call, bl_squeeze(call, losses, 1U << wanted.axis), input->dtype, NULL);
        bl_output(call, constant(call, losses, 0), input->dtype, NULL);
        return;
    }
    unsigned axes = axes_below(input->shape.rank);
    bl_node *total = bl_squeeze(call, sum(call, losses, axes), axes);
    bl_node *total_weight = bl_squeeze(call, sum(call, wanted.weights, axes), axes);
    bl_output(call, reduction == MEAN ? divide(call, total, total_weight) : total, input->dtype, NULL);
    bl_output(call, total_weight, input->dtype, NULL);
}

static void nll_loss_backward(bl_lowering *call) {
    const bl_traced_tensor *input = tensor_at(call, "self");
    targets wanted = read_targets(call);
    int64_t reduction = integer_at(call, "reduction");
    bl_node *gradient = widened_at(call, "grad_output");
    if (reduction == MEAN)
        gradient = divide(call, gradient, widened_at(call, "total_weight"));
    else if (reduction == NO_REDUCTION && input->shape.rank > 1)
        gradient = bl_unsqueeze(call, gradient, wanted.axis);
    gradient = zero_unless(call, wanted.is_counted, negate(call, multiply(call, gradient, wanted.weights)));
    bl_node *classes = bl_iota_along(call, input->shape.sizes[wanted.axis], wanted.axis, input->shape.rank);
    bl_output(call, zero_unless(call, equal(call, classes, wanted.classes), gradient), input->dtype, NULL);
}

static void multi_margin(bl_lowering *call) {
    const bl_traced_tensor *input = tensor_at(call, "self");
    const bl_shape *given = &tensor_at(call, "target")->shape;
    const bl_size *classes =
        input->shape.rank > 0 ? input->shape.sizes[input->shape.rank - 1] : constant_size(call, 1);
    bl_shape shape = {2, {element_count(call, given), classes}};
    if (!expect(call, !is_empty(call, &shape) &&
                          same_size(call, element_count(call, &shape), element_count(call, &input->shape))))
        return;
    bl_node *x = reshape(call, widened_at(call, "self"), &shape);
    bl_node *wanted =
        bl_along_axis(call, bl_checked_index(call, value_at(call, "target"), classes, false), 0, 2);
    bl_node *margin = constant(call, x, bl_real_at(call, "margin"));
    bl_node *excess = add(call, subtract(call, margin, bl_take_along(call, x, 1, wanted)), x);
    bl_node *counts = bitwise_and(call, greater_than(call, excess, 0),
                                  not_equal(call, bl_iota_along(call, classes, 1, 2), wanted));
    if (bl_real_at(call, "p") == 2)
        excess = square(call, excess);
    if (is_given(call, "weight") &&
        expect(call, same_size(call, element_count(call, &tensor_at(call, "weight")->shape), classes)))
        excess =
            multiply(call, excess,
                     bl_take_along(call, bl_along_axis(call, widened_at(call, "weight"), 1, 2), 1, wanted));
    bl_node *losses = bl_mean_over(call, zero_unless(call, counts, excess), 1U << 1);
    int64_t reduction = integer_at(call, "reduction");
    if (reduction != NO_REDUCTION)
        losses = reduction == MEAN ? bl_mean_over(call, losses, 1) : sum(call, losses, 1);
    bl_output(call, bl_squeeze(call, losses, reduction == NO_REDUCTION && input->shape.rank == 2 ? 2 : 3),
              input->dtype, NULL);
}

#define LOSS(name, schema, function, ...)                                                                    \
    BL_RULE(name, schema, elementwise_loss, .formula = BL_FORMULA(function), __VA_ARGS__)
#define LOSS_BACKWARD(name, schema, function)                                                                \
    BL_RULE(name, schema, elementwise_loss_backward, .formula = BL_FORMULA(function))

const bl_aten_rule bl_loss_rules[] = {
    LOSS("mse_loss", "Tensor self, Tensor target, int reduction", squared_error),
    LOSS_BACKWARD("mse_loss_backward", "Tensor grad_output, Tensor self, Tensor target, int reduction",
                  squared_error_derivative),
    LOSS("smooth_l1_loss", "Tensor self, Tensor target, int reduction, float beta", smooth_l1),
    LOSS_BACKWARD("smooth_l1_loss_backward",
                  "Tensor grad_output, Tensor self, Tensor target, int reduction, float beta",
                  smooth_l1_derivative),
    LOSS("huber_loss", "Tensor self, Tensor target, int reduction, float delta", huber),
    LOSS_BACKWARD("huber_loss_backward",
                  "Tensor grad_output, Tensor self, Tensor target, int reduction, float delta",
                  huber_derivative),
    LOSS("soft_margin_loss", "Tensor self, Tensor target, int reduction", soft_margin),
    LOSS("binary_cross_entropy", "Tensor self, Tensor target, Tensor? weight, int reduction",
         binary_cross_entropy),
    LOSS_BACKWARD("binary_cross_entropy_backward",
                  "Tensor grad_output, Tensor self, Tensor target, Tensor? weight, int reduction",
                  binary_cross_entropy_derivative),
    LOSS("binary_cross_entropy_with_logits",
         "Tensor self, Tensor target, Tensor? weight, Tensor? pos_weight, int reduction",
         cross_entropy_of_logits, .variant = STRIDES_OF_TARGET),
    BL_RULE("nll_loss_forward", "Tensor self, Tensor target, Tensor? weight, int reduction, int ignore_index",
            nll_loss),
    BL_RULE("nll_loss2d_forward",
            "Tensor self, Tensor target, Tensor? weight, int reduction, int ignore_index", nll_loss),
    BL_RULE("nll_loss_backward",
            "Tensor grad_output, Tensor self, Tensor target, Tensor? weight, int reduction, "
            "int ignore_index, Tensor total_weight",
            nll_loss_backward),
    BL_RULE("nll_loss2d_backward",
            "Tensor grad_output, Tensor self, Tensor target, Tensor? weight, int reduction, "
            "int ignore_index, Tensor total_weight",
            nll_loss_backward),
    BL_RULE("multi_margin_loss",
            "Tensor self, Tensor target, Scalar p, Scalar margin, Tensor? weight, int reduction",
            multi_margin),
    {0},
};
