/* Softmax and the norm layers, with their derivatives. */
#include "frontend/aten/builders.h"
#include "frontend/aten/layout.h"

enum { PLAIN, LOGARITHMIC, SAFE };

static void softmax(bl_lowering *call) {
    const bl_traced_tensor *self = tensor_at(call, 0);
    int variant = call->rule->variant;
    bl_dtype dtype = variant == SAFE ? dtype_at(call, 2, self->dtype) : self->dtype;
    unsigned axis = bl_axes_at(call, 1, self->shape.rank);
    bl_node *x = widen(call, operand_at(call, 0, dtype));
    bl_node *peak = reduce(call, x, BL_OP_MAXIMUM, axis);
    bl_node *lowered = subtract(call, x, peak);
    bl_node *weights = exponential(call, lowered);
    bl_node *total = sum(call, weights, axis);
    /* Along the last axis, eager keeps the total and its logarithm in the dtype of the result. */
    bl_dtype kept = axis << 1 == 1U << self->shape.rank ? dtype : widened(dtype);
    bl_node *log_total = round_to(call, logarithm(call, round_to(call, total, kept)), kept);
    bl_node *result = variant == LOGARITHMIC ? subtract(call, lowered, log_total)
                                             : multiply(call, weights, reciprocal(call, total));
    if (variant == SAFE)
        result = replace(call, equals(call, peak, -INFINITY), 0, result);
    bl_give(call, result, dtype, NULL);
}

static void softmax_backward(bl_lowering *call) {
    bl_node *gradient = wide_at(call, 0);
    bl_node *output = wide_at(call, 1);
    unsigned axis = bl_axes_at(call, 2, tensor_at(call, 0)->shape.rank);
    bl_node *result =
        call->rule->variant == LOGARITHMIC
            ? subtract(call, gradient, multiply(call, exponential(call, output), sum(call, gradient, axis)))
            : multiply(call, output,
                       subtract(call, gradient, sum(call, multiply(call, gradient, output), axis)));
    bl_give(call, result, tensor_at(call, 0)->dtype, NULL);
}

typedef struct moments {
    bl_node *mean, *centred, *variance, *inverse_deviation;
} moments;

static bl_node *inverse_deviation(bl_lowering *call, bl_node *variance, int epsilon) {
    return reciprocal(call,
                      square_root(call, add(call, variance, operand_at(call, epsilon, dtype_of(variance)))));
}

/* The corrected two-pass algorithm. The second pass also averages the residuals, which is the rounding error
 * of the first pass's mean. Left in, it would be multiplied by 1 / sqrt(eps) in a row of equal elements. */
static moments measure(bl_lowering *call, bl_node *x, unsigned axes, int epsilon) {
    bl_node *estimate = bl_estimate_average(call, x, axes);
    bl_node *residuals = subtract(call, x, estimate);
    bl_node *error = finite_or_zero(call, bl_average(call, residuals, axes));
    moments result = {.mean = add(call, estimate, error)};
    result.centred = subtract(call, x, result.mean);
    bl_node *variance = subtract(call, bl_average(call, square(call, residuals), axes),
                                 finite_or_zero(call, square(call, error)));
    result.variance = replace(call, under(call, variance, 0), 0, variance);
    result.inverse_deviation = inverse_deviation(call, result.variance, epsilon);
    return result;
}

/* Either of the two may be NULL. */
static bl_node *affine(bl_lowering *call, bl_node *x, bl_node *weight, bl_node *bias) {
    if (weight != NULL && bias != NULL)
        return multiply_add(call, x, weight, bias);
    if (weight != NULL)
        return multiply(call, x, weight);
    return bias != NULL ? add(call, x, bias) : x;
}

/* Statistics have the dtype of the first parameter among these places, not that of the input. */
static bl_dtype parameter_dtype(const bl_lowering *call, int first, int last, bl_dtype otherwise) {
    for (int place = first; place <= last; place++)
        if (tensor_at(call, place) != NULL)
            return tensor_at(call, place)->dtype;
    return otherwise;
}

/* The gradient of the input of a normalization, from that of its result. */
static bl_node *through_normalization(bl_lowering *call, bl_node *gradient, bl_node *normalized,
                                      bl_node *inverse, unsigned axes) {
    bl_node *along = bl_average(call, multiply(call, gradient, normalized), axes);
    bl_node *centred = subtract(call, gradient, bl_average(call, gradient, axes));
    return multiply(call, subtract(call, centred, multiply(call, normalized, along)), inverse);
}

static unsigned trailing_axes(bl_lowering *call, const bl_shape *shape, int place) {
    bl_shape wanted = bl_sizes_at(call, place);
    if (!expect(call, wanted.rank <= shape->rank && !is_empty(call, &wanted)))
        return 0;
    unsigned leading = axes_below(shape->rank - wanted.rank);
    bl_shape trailing = bl_without_axes(shape, leading);
    expect(call, bl_same_shape(call, &trailing, &wanted));
    for (int other = place + 1; other <= place + 2; other++)
        expect(call, !is_given(call, other) || bl_same_shape(call, &tensor_at(call, other)->shape, &wanted));
    return axes_below(shape->rank) & ~leading;
}

static void layer_norm(bl_lowering *call) {
    const bl_traced_tensor *input = tensor_at(call, 0);
    moments row = measure(call, wide_at(call, 0), trailing_axes(call, &input->shape, 1), 4);
    bl_node *normalized = multiply(call, row.centred, row.inverse_deviation);
    bl_give(call, affine(call, normalized, wide_at(call, 2), wide_at(call, 3)), input->dtype, NULL);
    bl_dtype dtype = parameter_dtype(call, 2, 3, input->dtype);
    bl_give(call, row.mean, dtype, NULL);
    bl_give(call, row.inverse_deviation, dtype, NULL);
}

static void layer_norm_backward(bl_lowering *call) {
    const bl_traced_tensor *input = tensor_at(call, 1);
    unsigned leading = axes_below(input->shape.rank - length_at(call, 2));
    unsigned axes = axes_below(input->shape.rank) & ~leading;
    bl_node *gradient = wide_at(call, 0);
    bl_node *inverse = wide_at(call, 4);
    bl_node *normalized = multiply(call, subtract(call, wide_at(call, 1), wide_at(call, 3)), inverse);
    bl_node *weighted = affine(call, gradient, wide_at(call, 5), NULL);
    bl_dtype dtype = parameter_dtype(call, 5, 6, input->dtype);
    bl_give_if_wanted(call, through_normalization(call, weighted, normalized, inverse, axes), input->dtype,
                      NULL);
    bl_give_if_wanted(call,
                      bl_squeeze(call, sum(call, multiply(call, gradient, normalized), leading), leading),
                      dtype, NULL);
    bl_give_if_wanted(call, bl_squeeze(call, sum(call, gradient, leading), leading), dtype, NULL);
}

/* Group norm sees its input as [batch, groups, channels in a group, the rest]. */
enum { WITHIN_GROUP = 1U << 2 | 1U << 3, BESIDE_CHANNELS = 1U << 0 | 1U << 3 };

/* The arguments from `place` on are the batch size, the channels, the rest and the groups. */
static bl_shape grouped_shape(bl_lowering *call, const bl_traced_tensor *input, int place) {
    const bl_size *groups = fixed(call, integer_at(call, place + 3));
    const bl_size *members = over(call, size_at(call, place + 1), groups);
    bl_shape shape = {4, {size_at(call, place), groups, members, size_at(call, place + 2)}};
    expect(call, !is_empty(call, &input->shape) &&
                     same_size(call, element_count(call, &shape), element_count(call, &input->shape)));
    return shape;
}

static bl_node *grouped_parameter(bl_lowering *call, int place, const bl_shape *shape) {
    bl_shape spread = {3, {shape->sizes[1], shape->sizes[2], fixed(call, 1)}};
    if (!is_given(call, place) ||
        !expect(call, same_size(call, element_count(call, &spread),
                                element_count(call, &tensor_at(call, place)->shape))))
        return NULL;
    return reshape(call, wide_at(call, place), &spread);
}

static void group_norm(bl_lowering *call) {
    const bl_traced_tensor *input = tensor_at(call, 0);
    bl_shape shape = grouped_shape(call, input, 3);
    if (bl_has_failed(call))
        return;
    moments group = measure(call, reshape(call, wide_at(call, 0), &shape), WITHIN_GROUP, 7);
    bl_node *result = affine(call, multiply(call, group.centred, group.inverse_deviation),
                             grouped_parameter(call, 1, &shape), grouped_parameter(call, 2, &shape));
    bl_access layout = bl_layout_image(call, &input->shape, bl_suggests_channels_last(call, input));
    bl_give(call, reshape(call, result, &input->shape), input->dtype, &layout);
    bl_dtype dtype = parameter_dtype(call, 1, 2, input->dtype);
    bl_give(call, bl_squeeze(call, group.mean, WITHIN_GROUP), dtype, NULL);
    bl_give(call, bl_squeeze(call, group.inverse_deviation, WITHIN_GROUP), dtype, NULL);
}

static void group_norm_backward(bl_lowering *call) {
    const bl_traced_tensor *input = tensor_at(call, 1);
    bl_shape shape = grouped_shape(call, input, 5);
    if (bl_has_failed(call))
        return;
    bl_shape each_group = {4, {shape.sizes[0], shape.sizes[1], fixed(call, 1), fixed(call, 1)}};
    bl_node *gradient = reshape(call, wide_at(call, 0), &shape);
    bl_node *inverse = reshape(call, wide_at(call, 3), &each_group);
    bl_node *centred =
        subtract(call, reshape(call, wide_at(call, 1), &shape), reshape(call, wide_at(call, 2), &each_group));
    bl_node *normalized = multiply(call, centred, inverse);
    bl_node *weighted = affine(call, gradient, grouped_parameter(call, 4, &shape), NULL);
    bl_node *result = through_normalization(call, weighted, normalized, inverse, WITHIN_GROUP);
    bl_access layout = bl_layout_image(call, &input->shape, bl_suggests_channels_last(call, input));
    bl_dtype dtype = parameter_dtype(call, 4, 4, input->dtype);
    bl_give_if_wanted(call, reshape(call, result, &input->shape), input->dtype, &layout);
    bl_give_if_wanted(call,
                      bl_along(call, sum(call, multiply(call, gradient, normalized), BESIDE_CHANNELS), 0, 1),
                      dtype, NULL);
    bl_give_if_wanted(call, bl_along(call, sum(call, gradient, BESIDE_CHANNELS), 0, 1), dtype, NULL);
}

/* NULL if the argument is None. */
static bl_node *per_channel(bl_lowering *call, int place, const bl_shape *shape) {
    if (!is_given(call, place) ||
        !expect(call, same_size(call, element_count(call, &tensor_at(call, place)->shape), shape->sizes[1])))
        return NULL;
    return bl_along(call, wide_at(call, place), 1, shape->rank);
}

enum { DECLARED_WRITES, HIDDEN_WRITES };

static void update_running(bl_lowering *call, int place, bl_node *observed, int momentum_place) {
    bl_traced_tensor *running = tensor_at(call, place);
    if (running == NULL || observed == NULL)
        return;
    for (int other = 0; other < momentum_place; other++)
        if (other != place && tensor_at(call, other) != NULL &&
            bl_traced_overlap(call->shapes, running, tensor_at(call, other)))
            bl_decline(call, "its running statistics share memory with an operand");
    if (!expect(call, running->shape.rank == 1 && !bl_traced_overlaps_itself(call->shapes, running) &&
                          same_size(call, running->shape.sizes[0], element_count(call, &observed->shape))))
        return;
    bl_node *momentum = operand_at(call, momentum_place, observed->dtype);
    bl_node *blended = add(call, multiply(call, momentum, bl_along(call, observed, 0, 1)),
                           multiply(call, one_minus(call, momentum), wide_at(call, place)));
    /* Eager moves the version counter only where the schema admits to the write. */
    if (bl_traced_write(call->trace, running, cast(call, blended, running->dtype)) == BL_OK &&
        call->rule->variant == HIDDEN_WRITES)
        running->storage->write_count--;
}

static bl_access batch_norm_layout(bl_lowering *call, const bl_traced_tensor *input) {
    bool channels_last = !bl_is_contiguous(call, input) &&
                         (bl_is_channels_last(call, input) || bl_suggests_channels_last(call, input));
    return bl_layout_image(call, &input->shape, channels_last);
}

/* The arguments: input, weight, bias, [running mean, running variance,] [training,] momentum, epsilon. */
static void batch_norm(bl_lowering *call) {
    const bl_traced_tensor *input = tensor_at(call, 0);
    const bl_shape *shape = &input->shape;
    int epsilon = call->argument_count - 1;
    bool has_running = call->rule->signature[3] != 'B';
    bool training = call->rule->signature[epsilon - 2] == 'B' && flag_at(call, epsilon - 2);
    if (!expect(call, shape->rank >= 2 && !is_empty(call, shape) && (training || has_running)))
        return;
    bl_node *x = wide_at(call, 0);
    unsigned axes = axes_below(shape->rank) & ~2U;
    bl_dtype dtype = parameter_dtype(call, 1, has_running ? 4 : 2, input->dtype);
    moments batch = {0};
    if (training) {
        /* Eager's batch norm sums in float64, so it has a mean where a float32 sum would overflow. */
        bl_node *mean = cast(call, bl_precise_average(call, x, axes), dtype_of(x));
        batch.variance = bl_average(call, square(call, subtract(call, x, mean)), axes);
        batch.mean = round_to(call, mean, dtype);
        batch.inverse_deviation = round_to(call, inverse_deviation(call, batch.variance, epsilon), dtype);
    } else {
        batch.mean = per_channel(call, 3, shape);
        batch.inverse_deviation = inverse_deviation(call, per_channel(call, 4, shape), epsilon);
    }
    bl_node *gain = affine(call, batch.inverse_deviation, per_channel(call, 1, shape), NULL);
    bl_node *bias = per_channel(call, 2, shape);
    /* Folding the mean into the bias saves a subtraction, and loses accuracy when the mean is large. Eager
     * folds it for dense inputs, and we follow only in inference. */
    bool folds_mean = !training && (bl_is_contiguous(call, input) || bl_is_channels_last(call, input));
    bl_node *result = folds_mean ? affine(call, x, gain, affine(call, negate(call, batch.mean), gain, bias))
                                 : affine(call, subtract(call, x, batch.mean), gain, bias);
    bl_access layout = batch_norm_layout(call, input);
    bl_give(call, result, input->dtype, &layout);

    bl_node *nothing = filled(call, dtype, &(bl_shape){1, {fixed(call, 0)}}, 0);
    bl_give(call, training ? bl_along(call, batch.mean, 0, 1) : nothing, dtype, NULL);
    bl_give(call, training ? bl_along(call, batch.inverse_deviation, 0, 1) : nothing, dtype, NULL);
    if (training && has_running) {
        bl_node *count = size_node(call, bl_count_over(call, shape, axes), dtype_of(x));
        update_running(call, 3, batch.mean, epsilon - 1);
        update_running(call, 4, multiply(call, batch.variance, divide(call, count, shift(call, count, -1))),
                       epsilon - 1);
    }
}

static void batch_norm_backward(bl_lowering *call) {
    const bl_traced_tensor *input = tensor_at(call, 1);
    const bl_shape *shape = &input->shape;
    bool training = flag_at(call, 7);
    unsigned axes = axes_below(shape->rank) & ~2U;
    bl_node *gradient = wide_at(call, 0);
    bl_node *inverse =
        training ? per_channel(call, 6, shape) : inverse_deviation(call, per_channel(call, 4, shape), 8);
    bl_node *normalized =
        multiply(call, subtract(call, wide_at(call, 1), per_channel(call, training ? 5 : 3, shape)), inverse);
    bl_node *gain = affine(call, inverse, per_channel(call, 2, shape), NULL);
    bl_node *result = training ? through_normalization(call, gradient, normalized, gain, axes)
                               : multiply(call, gradient, gain);
    bl_access layout = bl_layout_image(call, shape, bl_suggests_channels_last(call, input));
    bl_dtype dtype = parameter_dtype(call, 2, 6, input->dtype);
    bl_give_if_wanted(call, result, input->dtype, &layout);
    bl_give_if_wanted(call, bl_along(call, sum(call, multiply(call, gradient, normalized), axes), 0, 1),
                      dtype, NULL);
    bl_give_if_wanted(call, bl_along(call, sum(call, gradient, axes), 0, 1), dtype, NULL);
}

static void weight_norm(bl_lowering *call) {
    const bl_traced_tensor *direction = tensor_at(call, 0);
    const bl_traced_tensor *gain = tensor_at(call, 1);
    int rank = direction->shape.rank;
    bl_node *x = wide_at(call, 0);
    bl_node *norms =
        square_root(call, sum(call, square(call, x), axes_below(rank) & ~bl_axes_at(call, 2, rank)));
    if (norms == NULL || !expect(call, bl_same_shape(call, &norms->shape, &gain->shape)))
        return;
    bl_access layout = bl_layout_preserved(call, gain);
    bl_give(call, multiply(call, x, divide(call, wide_at(call, 1), norms)), direction->dtype, NULL);
    bl_give(call, norms, widened(gain->dtype), &layout);
}

static void renorm(bl_lowering *call) {
    const bl_traced_tensor *self = tensor_at(call, 0);
    int rank = self->shape.rank;
    bl_node *x = wide_at(call, 0);
    bl_node *norms = bl_norm(call, x, bl_real_at(call, 1), axes_below(rank) & ~bl_axes_at(call, 2, rank));
    bl_node *limit = constant(call, x, bl_real_at(call, 3));
    bl_node *factors = choose(call, less(call, limit, norms), divide(call, limit, shift(call, norms, 1e-7)),
                              constant(call, x, 1));
    expect(call, !is_empty(call, &self->shape));
    bl_give(call, multiply(call, x, round_to(call, factors, self->dtype)), self->dtype, NULL);
}

static void weight_norm_backward(bl_lowering *call) {
    const bl_traced_tensor *gain = tensor_at(call, 2);
    int rank = tensor_at(call, 1)->shape.rank;
    bl_node *gradient = wide_at(call, 0);
    bl_node *unit = divide(call, wide_at(call, 1), wide_at(call, 3));
    bl_node *of_gain =
        sum(call, multiply(call, gradient, unit), axes_below(rank) & ~bl_axes_at(call, 4, rank));
    bl_node *across = subtract(call, gradient, multiply(call, unit, of_gain));
    bl_give(call, multiply(call, across, divide(call, wide_at(call, 2), wide_at(call, 3))),
            tensor_at(call, 1)->dtype, NULL);
    bl_give(call, reshape(call, of_gain, &gain->shape), gain->dtype, NULL);
}

const bl_aten_rule bl_normalization_rules[] = {
    BL_RULE("_softmax", "TIB", softmax, PLAIN),
    BL_RULE("_log_softmax", "TIB", softmax, LOGARITHMIC),
    BL_RULE("_safe_softmax", "TId", softmax, SAFE),
    BL_RULE("_softmax_backward_data", "TTID", softmax_backward, PLAIN),
    BL_RULE("_log_softmax_backward_data", "TTID", softmax_backward, LOGARITHMIC),
    BL_RULE("native_layer_norm", "TLttN", layer_norm),
    BL_RULE("native_layer_norm_backward", "TTLTTtt*", layer_norm_backward),
    BL_RULE("native_group_norm", "TttIIIIN", group_norm),
    BL_RULE("native_group_norm_backward", "TTTTtIIII*", group_norm_backward),
    BL_RULE("native_batch_norm", "TttttBNN", batch_norm, HIDDEN_WRITES),
    BL_RULE("_native_batch_norm_legit", "TttTTBNN", batch_norm, DECLARED_WRITES),
    BL_RULE("_native_batch_norm_legit", "TttBNN", batch_norm),
    BL_RULE("_native_batch_norm_legit_no_training", "TttTTNN", batch_norm),
    BL_RULE("native_batch_norm_backward", "TTtttttBN*", batch_norm_backward),
    BL_RULE("_weight_norm_interface", "TTI", weight_norm),
    BL_RULE("renorm", "TNIN", renorm),
    BL_RULE("_weight_norm_interface_backward", "TTTTI", weight_norm_backward),
    {0},
};
