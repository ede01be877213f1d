/* Loss functions and their derivatives. */
#include "frontend/aten/builders.h"
#include "frontend/aten/layout.h"

/* The values of the `reduction` argument. */
enum { EACH, MEAN, SUM };

/* The reduction is the only integer among the arguments, or the first. */
static int64_t reduction_of(bl_lowering *call) {
    return integer_at(call, (int)(strchr(call->rule->signature, 'I') - call->rule->signature));
}

/* Converts the arguments as a formula wants them, and returns the dtype of the result. */
static bl_dtype read_operands(bl_lowering *call, bl_node **x) {
    bl_dtype dtype = tensor_at(call, 0)->dtype;
    for (int place = 0; place < call->argument_count; place++) {
        if (tensor_at(call, place) != NULL && (tensor_at(call, place)->dtype != dtype || !is_float(dtype)))
            bl_decline(call, "its operands are not all of one float dtype");
        x[place] = operand_at(call, place, widened(dtype));
    }
    return dtype;
}

enum { MOST_ARGUMENTS = 6 };

/* The variant is 1 if the target alone decides the strides. */
static void elementwise_loss(bl_lowering *call) {
    bl_node *x[MOST_ARGUMENTS] = {0};
    bl_dtype dtype = read_operands(call, x);
    if (bl_has_failed(call))
        return;
    bl_node *losses = round_to(call, call->rule->formula(call, x), dtype);
    bl_shape shape = shape_of(losses);
    unsigned axes = axes_below(shape.rank);
    int64_t reduction = reduction_of(call);
    if (reduction != EACH) {
        bl_node *total = reduction == MEAN ? bl_average(call, losses, axes) : sum(call, losses, axes);
        bl_give(call, bl_squeeze(call, total, axes), dtype, NULL);
        return;
    }
    bl_traced_tensor operands[] = {*tensor_at(call, 0), *tensor_at(call, 1)};
    bl_access layout =
        bl_layout_iterated(call, &shape, operands + call->rule->variant, 2 - call->rule->variant);
    bl_give(call, losses, dtype, &layout);
}

/* The formula is the slope of the loss, and sees the arguments after the incoming gradient. */
static void elementwise_loss_backward(bl_lowering *call) {
    bl_node *x[MOST_ARGUMENTS] = {0};
    bl_dtype dtype = read_operands(call, x);
    if (bl_has_failed(call))
        return;
    const bl_shape *shape = &tensor_at(call, 1)->shape;
    bl_node *gradient = x[0];
    if (reduction_of(call) == MEAN)
        gradient = divide(call, gradient, size_node(call, element_count(call, shape), gradient->dtype));
    bl_give(call, broadcast(call, multiply(call, call->rule->formula(call, x + 1), gradient), shape), dtype,
            NULL);
}

/* One step of a loss that eager computes in the dtype of its input. */
static bl_node *rounded(bl_lowering *call, bl_node *x) {
    return round_to(call, x, tensor_at(call, 0)->dtype);
}

static bl_node *squared_error(bl_lowering *call, bl_node *const *x) {
    return square(call, rounded(call, subtract(call, x[0], x[1])));
}

static bl_node *squared_error_slope(bl_lowering *call, bl_node *const *x) {
    return scale(call, subtract(call, x[0], x[1]), 2);
}

/* For a loss whose steps eager rounds in only one of the two half dtypes. */
static bl_dtype steps_dtype(const bl_lowering *call, bl_dtype half) {
    bl_dtype dtype = tensor_at(call, 0)->dtype;
    return dtype == half ? dtype : widened(dtype);
}

static bl_node *smooth_l1(bl_lowering *call, bl_node *const *x) {
    bl_dtype steps = steps_dtype(call, BL_FLOAT16);
    bl_node *beta = round_to(call, constant(call, x[0], bl_real_at(call, 3)), steps);
    bl_node *gap = absolute(call, round_to(call, subtract(call, x[0], x[1]), steps));
    bl_node *curve = round_to(call, scale(call, square(call, gap), 0.5), steps);
    return choose(call, less(call, gap, beta), divide(call, curve, beta),
                  subtract(call, gap, scale(call, beta, 0.5)));
}

static bl_node *smooth_l1_slope(bl_lowering *call, bl_node *const *x) {
    if (bl_real_at(call, 4) == 0)
        return bl_decline(call, "its beta is zero");
    return bl_clamp(call, divide(call, subtract(call, x[0], x[1]), x[3]), constant(call, x[0], -1),
                    constant(call, x[0], 1));
}

static bl_node *huber(bl_lowering *call, bl_node *const *x) {
    bl_dtype steps = steps_dtype(call, BL_BFLOAT16);
    bl_node *delta = round_to(call, constant(call, x[0], bl_real_at(call, 3)), steps);
    bl_node *gap = absolute(call, round_to(call, subtract(call, x[0], x[1]), steps));
    return choose(call, less(call, gap, delta), scale(call, square(call, gap), 0.5),
                  multiply(call, delta, round_to(call, subtract(call, gap, scale(call, delta, 0.5)), steps)));
}

static bl_node *huber_slope(bl_lowering *call, bl_node *const *x) {
    return bl_clamp(call, subtract(call, x[0], x[1]), negate(call, x[3]), x[3]);
}

static bl_node *soft_margin(bl_lowering *call, bl_node *const *x) {
    bl_node *margin = rounded(call, multiply(call, x[0], x[1]));
    return unary(call, BL_OP_LOG1P, rounded(call, exponential(call, negate(call, margin))));
}

static bl_node *weighted(bl_lowering *call, bl_node *x, bl_node *weight) {
    return weight != NULL && x != NULL ? multiply(call, x, broadcast(call, weight, &x->shape)) : x;
}

static bl_node *binary_cross_entropy(bl_lowering *call, bl_node *const *x) {
    expect(call, bl_same_shape(call, &x[0]->shape, &x[1]->shape));
    for (int place = 0; place < 2; place++)
        bl_require(
            call,
            equal(call, x[place], bl_clamp(call, x[place], constant(call, x[0], 0), constant(call, x[0], 1))),
            "a probability is not between 0 and 1");
    bl_node *floor = constant(call, x[0], -100);
    bl_node *if_false = rounded(call, maximum(call, unary(call, BL_OP_LOG1P, negate(call, x[0])), floor));
    bl_node *if_true = rounded(call, maximum(call, logarithm(call, x[0]), floor));
    if_false = rounded(call, multiply(call, rounded(call, shift(call, x[1], -1)), if_false));
    if_true = rounded(call, multiply(call, x[1], if_true));
    return weighted(call, rounded(call, subtract(call, if_false, if_true)), x[2]);
}

static bl_node *binary_cross_entropy_slope(bl_lowering *call, bl_node *const *x) {
    bl_node *spread =
        maximum(call, multiply(call, one_minus(call, x[0]), x[0]), constant(call, x[0], 1e-12F));
    return weighted(call, divide(call, subtract(call, x[0], x[1]), spread), x[2]);
}

static bl_node *cross_entropy_of_logits(bl_lowering *call, bl_node *const *x) {
    expect(call, bl_same_shape(call, &x[0]->shape, &x[1]->shape));
    bl_node *tail = unary(call, BL_OP_LOG1P, exponential(call, negate(call, absolute(call, x[0]))));
    bl_node *log_chance = rounded(call, subtract(call, minimum(call, x[0], constant(call, x[0], 0)), tail));
    if (x[3] != NULL) {
        bl_node *excess = rounded(call, multiply(call, rounded(call, shift(call, x[3], -1)), x[1]));
        log_chance = rounded(call, weighted(call, log_chance, rounded(call, shift(call, excess, 1))));
    }
    bl_node *if_false = rounded(call, multiply(call, rounded(call, one_minus(call, x[1])), x[0]));
    return weighted(call, rounded(call, subtract(call, if_false, log_chance)), x[2]);
}

/* The targets of a likelihood loss, with the rank of its input and size 1 on the axis of classes. */
typedef struct targets {
    int axis;
    bl_node *classes, *counts, *weights; /* Where a target does not count, its class and its weight are 0. */
} targets;

/* The arguments from `place` on are input, target, weight, reduction and the class to ignore. */
static targets read_targets(bl_lowering *call, int place) {
    const bl_traced_tensor *input = tensor_at(call, place);
    targets result = {.axis = input->shape.rank > 1 ? 1 : 0};
    const bl_size *class_count = input->shape.sizes[result.axis];
    bl_shape each = bl_without_axes(&input->shape, 1U << result.axis);
    if (!expect(call, !is_empty(call, &input->shape) &&
                          bl_same_shape(call, &each, &tensor_at(call, place + 1)->shape)))
        return result;
    bl_node *given = bl_unsqueeze(call, operand_at(call, place + 1, BL_INT64), result.axis);
    result.counts = unequal(call, given, operand_at(call, place + 4, BL_INT64));
    result.classes = bl_checked_index(call, keep(call, result.counts, given), class_count, false);
    result.weights = cast(call, result.counts, widened(input->dtype));
    if (is_given(call, place + 2) &&
        expect(call, same_size(call, element_count(call, &tensor_at(call, place + 2)->shape), class_count))) {
        bl_node *table = bl_along(call, wide_at(call, place + 2), result.axis, input->shape.rank);
        result.weights = keep(call, result.counts, bl_take_along(call, table, result.axis, result.classes));
    }
    return result;
}

static void negative_likelihood(bl_lowering *call) {
    const bl_traced_tensor *input = tensor_at(call, 0);
    targets wanted = read_targets(call, 0);
    bl_node *picked = bl_take_along(call, wide_at(call, 0), wanted.axis, wanted.classes);
    bl_node *losses = keep(call, wanted.counts, negate(call, multiply(call, picked, wanted.weights)));
    int64_t reduction = reduction_of(call);
    if (reduction == EACH && input->shape.rank > 1) {
        bl_give(call, bl_squeeze(call, losses, 1U << wanted.axis), input->dtype, NULL);
        bl_give(call, constant(call, losses, 0), input->dtype, NULL);
        return;
    }
    unsigned axes = axes_below(input->shape.rank);
    bl_node *total = bl_squeeze(call, sum(call, losses, axes), axes);
    bl_node *total_weight = bl_squeeze(call, sum(call, wanted.weights, axes), axes);
    bl_give(call, reduction == MEAN ? divide(call, total, total_weight) : total, input->dtype, NULL);
    bl_give(call, total_weight, input->dtype, NULL);
}

static void negative_likelihood_backward(bl_lowering *call) {
    const bl_traced_tensor *input = tensor_at(call, 1);
    targets wanted = read_targets(call, 1);
    int64_t reduction = reduction_of(call);
    bl_node *gradient = wide_at(call, 0);
    if (reduction == MEAN)
        gradient = divide(call, gradient, wide_at(call, 6));
    else if (reduction == EACH && input->shape.rank > 1)
        gradient = bl_unsqueeze(call, gradient, wanted.axis);
    gradient = keep(call, wanted.counts, negate(call, multiply(call, gradient, wanted.weights)));
    bl_node *classes = bl_positions(call, input->shape.sizes[wanted.axis], wanted.axis, input->shape.rank);
    bl_give(call, keep(call, equal(call, classes, wanted.classes), gradient), input->dtype, NULL);
}

static void multi_margin(bl_lowering *call) {
    const bl_traced_tensor *input = tensor_at(call, 0);
    const bl_shape *given = &tensor_at(call, 1)->shape;
    const bl_size *classes =
        input->shape.rank > 0 ? input->shape.sizes[input->shape.rank - 1] : fixed(call, 1);
    bl_shape shape = {2, {element_count(call, given), classes}};
    if (!expect(call, !is_empty(call, &shape) &&
                          same_size(call, element_count(call, &shape), element_count(call, &input->shape))))
        return;
    bl_node *x = reshape(call, wide_at(call, 0), &shape);
    bl_node *wanted = bl_along(call, bl_checked_index(call, value_at(call, 1), classes, false), 0, 2);
    bl_node *margin = constant(call, x, bl_real_at(call, 3));
    bl_node *excess = add(call, subtract(call, margin, bl_take_along(call, x, 1, wanted)), x);
    bl_node *counts =
        both(call, above(call, excess, 0), unequal(call, bl_positions(call, classes, 1, 2), wanted));
    if (bl_real_at(call, 2) == 2)
        excess = square(call, excess);
    if (is_given(call, 4) &&
        expect(call, same_size(call, element_count(call, &tensor_at(call, 4)->shape), classes)))
        excess =
            multiply(call, excess, bl_take_along(call, bl_along(call, wide_at(call, 4), 1, 2), 1, wanted));
    bl_node *losses = bl_average(call, keep(call, counts, excess), 1U << 1);
    int64_t reduction = reduction_of(call);
    if (reduction != EACH)
        losses = reduction == MEAN ? bl_average(call, losses, 1) : sum(call, losses, 1);
    bl_give(call, bl_squeeze(call, losses, reduction == EACH && input->shape.rank == 2 ? 2 : 3), input->dtype,
            NULL);
}

#define LOSS(name, signature, formula) BL_RULE(name, signature, elementwise_loss, 0, 0, formula)
#define SLOPE(name, signature, formula) BL_RULE(name, signature, elementwise_loss_backward, 0, 0, formula)

const bl_aten_rule bl_loss_rules[] = {
    LOSS("mse_loss", "TTI", squared_error),
    SLOPE("mse_loss_backward", "TTTI", squared_error_slope),
    LOSS("smooth_l1_loss", "TTIN", smooth_l1),
    SLOPE("smooth_l1_loss_backward", "TTTIN", smooth_l1_slope),
    LOSS("huber_loss", "TTIN", huber),
    SLOPE("huber_loss_backward", "TTTIN", huber_slope),
    LOSS("soft_margin_loss", "TTI", soft_margin),
    LOSS("binary_cross_entropy", "TTtI", binary_cross_entropy),
    SLOPE("binary_cross_entropy_backward", "TTTtI", binary_cross_entropy_slope),
    BL_RULE("binary_cross_entropy_with_logits", "TTttI", elementwise_loss, 1, 0, cross_entropy_of_logits),
    BL_RULE("nll_loss_forward", "TTtII", negative_likelihood),
    BL_RULE("nll_loss2d_forward", "TTtII", negative_likelihood),
    BL_RULE("nll_loss_backward", "TTTtIIT", negative_likelihood_backward),
    BL_RULE("nll_loss2d_backward", "TTTtIIT", negative_likelihood_backward),
    BL_RULE("multi_margin_loss", "TTNNtI", multi_margin),
    {0},
};
