/* Softmax and the norm layers, with their derivatives. */
#include "frontend/aten/builders.h"
#include "frontend/aten/layout.h"
#include "ir/graph/stride_guess.h"

enum { PLAIN, LOGARITHMIC, SAFE };

static void softmax(bl_lowering *call) {
    const bl_traced_tensor *self = tensor_at(call, "self");
    int variant = call->rule->variant;
    bl_dtype dtype = dtype_at(call, "dtype", self->dtype);
    unsigned axis = bl_axes_at(call, "dim", self->shape.rank);
    bl_node *x = widen(call, operand_at(call, "self", dtype));
    bl_node *largest = reduce(call, x, BL_OP_MAXIMUM, axis);
    bl_node *shifted = subtract(call, x, largest);
    bl_node *weights = exponential(call, shifted);
    bl_node *total = sum(call, weights, axis);
    /* Along the last axis, eager keeps the total and its logarithm in the dtype of the result. */
    bl_dtype kept = axis << 1 == 1U << self->shape.rank ? dtype : widened(dtype);
    bl_node *log_total = round_to(call, logarithm(call, round_to(call, total, kept)), kept);
    bl_node *result = variant == LOGARITHMIC ? subtract(call, shifted, log_total)
                                             : multiply(call, weights, reciprocal(call, total));
    if (variant == SAFE)
        result = fill_where(call, equals(call, largest, -INFINITY), 0, result);
    bl_output(call, result, dtype, NULL);
}

static void softmax_backward(bl_lowering *call) {
    bl_node *gradient = widened_at(call, "grad_output");
    bl_node *output = widened_at(call, "output");
    unsigned axis = bl_axes_at(call, "dim", tensor_at(call, "grad_output")->shape.rank);
    bl_node *result =
        call->rule->variant == LOGARITHMIC
            ? subtract(call, gradient, multiply(call, exponential(call, output), sum(call, gradient, axis)))
            : multiply(call, output,
                       subtract(call, gradient, sum(call, multiply(call, gradient, output), axis)));
    bl_output(call, result, tensor_at(call, "grad_output")->dtype, NULL);
}

typedef struct moments {
    bl_node *mean, *centred, *variance, *reciprocal_std;
} moments;

static bl_node *reciprocal_std(bl_lowering *call, bl_node *variance) {
    return reciprocal(call,
                      square_root(call, add(call, variance, operand_at(call, "eps", dtype_of(variance)))));
}

/* The corrected two-pass algorithm. The second pass also averages the residuals, which is the rounding error
 * of the first pass's mean. Left in, it would be multiplied by 1 / sqrt(eps) in a row of equal elements. */
static moments compute_moments(bl_lowering *call, bl_node *x, unsigned axes) {
    bl_node *estimate = bl_estimate_mean(call, x, axes);
    bl_node *residuals = subtract(call, x, estimate);
    bl_node *error = finite_or_zero(call, bl_mean_over(call, residuals, axes));
    moments result = {.mean = add(call, estimate, error)};
    result.centred = subtract(call, x, result.mean);
    bl_node *variance = subtract(call, bl_mean_over(call, square(call, residuals), axes),
                                 finite_or_zero(call, square(call, error)));
    result.variance = fill_where(call, less_than(call, variance, 0), 0, variance);
    result.reciprocal_std = reciprocal_std(call, result.variance);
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

/* Statistics have the dtype of the parameters, which may be float32 when the input is half precision. */
static bl_dtype parameter_dtype(const bl_lowering *call, bl_dtype otherwise) {
    static const char *const names[] = {"weight",      "bias",      "running_mean",
                                        "running_var", "save_mean", "save_invstd"};
    for (size_t index = 0; index < BL_COUNT_OF(names); index++)
        if (is_given(call, names[index]))
            return tensor_at(call, names[index])->dtype;
    return otherwise;
}

/* The gradient of the input of a normalization, from that of its result. */
static bl_node *normalization_backward(bl_lowering *call, bl_node *gradient, bl_node *normalized,
                                       bl_node *rstd, unsigned axes) {
    bl_node *along = bl_mean_over(call, multiply(call, gradient, normalized), axes);
    bl_node *centred = subtract(call, gradient, bl_mean_over(call, gradient, axes));
    return multiply(call, subtract(call, centred, multiply(call, normalized, along)), rstd);
}

static unsigned trailing_axes(bl_lowering *call, const bl_shape *shape) {
    bl_shape wanted = bl_sizes_at(call, "normalized_shape");
    if (!expect(call, wanted.rank <= shape->rank && !is_empty(call, &wanted)))
        return 0;
    unsigned leading = axes_below(shape->rank - wanted.rank);
    bl_shape trailing = bl_without_axes(shape, leading);
    expect(call, bl_same_shape(call, &trailing, &wanted));
    const bl_traced_tensor *weight = tensor_at(call, "weight"), *bias = tensor_at(call, "bias");
    expect(call, weight == NULL || bl_same_shape(call, &weight->shape, &wanted));
    expect(call, bias == NULL || bl_same_shape(call, &bias->shape, &wanted));
    return axes_below(shape->rank) & ~leading;
}

static void layer_norm(bl_lowering *call) {
    const bl_traced_tensor *input = tensor_at(call, "input");
    moments row = compute_moments(call, widened_at(call, "input"), trailing_axes(call, &input->shape));
    bl_node *normalized = multiply(call, row.centred, row.reciprocal_std);
    bl_output(call, affine(call, normalized, widened_at(call, "weight"), widened_at(call, "bias")),
              input->dtype, NULL);
    bl_dtype dtype = parameter_dtype(call, input->dtype);
    bl_output(call, row.mean, dtype, NULL);
    bl_output(call, row.reciprocal_std, dtype, NULL);
}

static void layer_norm_backward(bl_lowering *call) {
    const bl_traced_tensor *input = tensor_at(call, "input");
    unsigned leading = axes_below(input->shape.rank - length_at(call, "normalized_shape"));
    unsigned axes = axes_below(input->shape.rank) & ~leading;
    bl_node *gradient = widened_at(call, "grad_out");
    bl_node *rstd = widened_at(call, "rstd");
    bl_node *normalized =
        multiply(call, subtract(call, widened_at(call, "input"), widened_at(call, "mean")), rstd);
    bl_node *weighted = affine(call, gradient, widened_at(call, "weight"), NULL);
    bl_dtype dtype = parameter_dtype(call, input->dtype);
    bl_output_if_requested(call, normalization_backward(call, weighted, normalized, rstd, axes), input->dtype,
                           NULL);
    bl_output_if_requested(
        call, bl_squeeze(call, sum(call, multiply(call, gradient, normalized), leading), leading), dtype,
        NULL);
    bl_output_if_requested(call, bl_squeeze(call, sum(call, gradient, leading), leading), dtype, NULL);
}

/* Group norm sees its input as [batch, groups, channels in a group, HxW]. */
enum { WITHIN_GROUP = 1U << 2 | 1U << 3, BESIDE_CHANNELS = 1U << 0 | 1U << 3 };

static bl_shape grouped_shape(bl_lowering *call, const bl_traced_tensor *input) {
    const bl_size *groups = constant_size(call, integer_at(call, "group"));
    const bl_size *group_size = floor_quotient(call, size_at(call, "C"), groups);
    bl_shape shape = {4, {size_at(call, "N"), groups, group_size, size_at(call, "HxW")}};
    bl_shape sample = bl_without_axes(&shape, 1);
    expect(call, !is_empty(call, &sample) &&
                     same_size(call, times(call, groups, group_size), size_at(call, "C")) &&
                     same_size(call, element_count(call, &shape), element_count(call, &input->shape)));
    return shape;
}

static bl_node *grouped_parameter(bl_lowering *call, const char *name, const bl_shape *shape) {
    bl_shape spread = {3, {shape->sizes[1], shape->sizes[2], constant_size(call, 1)}};
    if (!is_given(call, name) || !expect(call, same_size(call, element_count(call, &spread),
                                                         element_count(call, &tensor_at(call, name)->shape))))
        return NULL;
    return reshape(call, widened_at(call, name), &spread);
}

/* Each channel's copy of its group's value. A gather is stored, so loops can run along all channels at once,
 * which a broadcast would cut into groups. */
static bl_node *spread_over_channels(bl_lowering *call, bl_node *values, const bl_shape *grouped) {
    const bl_size *zero = constant_size(call, 0), *const *sizes = grouped->sizes;
    bl_shape flat = {2, {sizes[0], times(call, sizes[1], sizes[2])}};
    bl_node *groups = bl_graph_binary(call->graph, BL_OP_DIVIDE, bl_graph_iota(call->graph, flat.sizes[1]),
                                      size_node(call, sizes[2], BL_INT64));
    bl_node *copies = bl_graph_gather(call->graph, values, broadcast(call, groups, &flat),
                                      &(bl_access){zero, {sizes[1], zero}});
    return reshape(call, copies, &(bl_shape){4, {sizes[0], sizes[1], sizes[2], constant_size(call, 1)}});
}

/* The variance of equal parts together is the mean of their variances plus the variance of their means. */
static moments pool_moments(bl_lowering *call, moments parts, unsigned axes) {
    moments whole = compute_moments(call, parts.mean, axes);
    whole.variance = add(call, whole.variance, bl_mean_over(call, parts.variance, axes));
    whole.reciprocal_std = reciprocal_std(call, whole.variance);
    return whole;
}

/* Short runs of pixels stay in the cache from the first pass to the second, where a whole image would not. */
static moments compute_channel_moments(bl_lowering *call, bl_node *x) {
    enum { PIXELS = 1U << 3, RUNS = PIXELS, WITHIN_RUN = 1U << 4, SHORTEST_RUN = 16, LONGEST_RUN = 64 };
    const bl_size *const *sizes = x->shape.sizes;
    int64_t run = LONGEST_RUN;
    while (sizes[3]->hint % run != 0)
        run--;
    if (!bl_size_is_constant(sizes[3]) || run < SHORTEST_RUN || sizes[3]->value <= LONGEST_RUN)
        return compute_moments(call, x, PIXELS);
    bl_shape runs = {
        5,
        {sizes[0], sizes[1], sizes[2], constant_size(call, sizes[3]->value / run), constant_size(call, run)}};
    moments channel = pool_moments(call, compute_moments(call, reshape(call, x, &runs), WITHIN_RUN), RUNS);
    return (moments){.mean = bl_squeeze(call, channel.mean, WITHIN_RUN),
                     .variance = bl_squeeze(call, channel.variance, WITHIN_RUN)};
}

/* Where channels lie last, a group is too few of them to fill vectors. So each gets moments of its own. */
static moments compute_moments_by_channel(bl_lowering *call, bl_node *x) {
    enum { CHANNELS = 1U << 2 };
    moments group = pool_moments(call, compute_channel_moments(call, x), CHANNELS);
    group.centred = subtract(call, x, spread_over_channels(call, group.mean, &x->shape));
    return group;
}

static void group_norm(bl_lowering *call) {
    const bl_traced_tensor *input = tensor_at(call, "input");
    bl_shape shape = grouped_shape(call, input);
    if (bl_has_failed(call))
        return;
    bl_node *image = widened_at(call, "input"), *x = reshape(call, image, &shape);
    bool by_channel = x != NULL && shape.sizes[3]->hint > 1 && bl_is_likely_dense_along(image, 1);
    moments group = by_channel ? compute_moments_by_channel(call, x) : compute_moments(call, x, WITHIN_GROUP);
    bl_node *weight = grouped_parameter(call, "weight", &shape),
            *bias = grouped_parameter(call, "bias", &shape);
    bl_node *result =
        by_channel
            ? affine(call, group.centred,
                     affine(call, spread_over_channels(call, group.reciprocal_std, &shape), weight, NULL),
                     bias)
            : affine(call, multiply(call, group.centred, group.reciprocal_std), weight, bias);
    bl_access layout = bl_layout_image(call, &input->shape, bl_suggests_channels_last(call, input));
    bl_output(call, reshape(call, result, &input->shape), input->dtype, &layout);
    bl_dtype dtype = parameter_dtype(call, input->dtype);
    bl_output(call, bl_squeeze(call, group.mean, WITHIN_GROUP), dtype, NULL);
    bl_output(call, bl_squeeze(call, group.reciprocal_std, WITHIN_GROUP), dtype, NULL);
}

static void group_norm_backward(bl_lowering *call) {
    const bl_traced_tensor *input = tensor_at(call, "input");
    bl_shape shape = grouped_shape(call, input);
    if (bl_has_failed(call))
        return;
    bl_shape each_group = {4,
                           {shape.sizes[0], shape.sizes[1], constant_size(call, 1), constant_size(call, 1)}};
    bl_node *gradient = reshape(call, widened_at(call, "grad_out"), &shape);
    bl_node *rstd = reshape(call, widened_at(call, "rstd"), &each_group);
    bl_node *centred = subtract(call, reshape(call, widened_at(call, "input"), &shape),
                                reshape(call, widened_at(call, "mean"), &each_group));
    bl_node *normalized = multiply(call, centred, rstd);
    bl_node *weighted = affine(call, gradient, grouped_parameter(call, "weight", &shape), NULL);
    bl_node *result = normalization_backward(call, weighted, normalized, rstd, WITHIN_GROUP);
    bl_access layout = bl_layout_image(call, &input->shape, bl_suggests_channels_last(call, input));
    bl_dtype dtype = parameter_dtype(call, input->dtype);
    bl_output_if_requested(call, reshape(call, result, &input->shape), input->dtype, &layout);
    bl_output_if_requested(
        call, bl_along_axis(call, sum(call, multiply(call, gradient, normalized), BESIDE_CHANNELS), 0, 1),
        dtype, NULL);
    bl_output_if_requested(call, bl_along_axis(call, sum(call, gradient, BESIDE_CHANNELS), 0, 1), dtype,
                           NULL);
}

/* NULL if the argument is None. */
static bl_node *per_channel(bl_lowering *call, const char *name, const bl_shape *shape) {
    if (!is_given(call, name) ||
        !expect(call, same_size(call, element_count(call, &tensor_at(call, name)->shape), shape->sizes[1])))
        return NULL;
    return bl_along_axis(call, widened_at(call, name), 1, shape->rank);
}

/* Whether the aten schema marks the running statistics as mutated. */
enum { DECLARED_WRITES, HIDDEN_WRITES };

static void update_running(bl_lowering *call, const char *name, bl_node *observed) {
    bl_traced_tensor *running = tensor_at(call, name);
    if (running == NULL || observed == NULL)
        return;
    for (int other = 0; other < call->argument_count; other++)
        if (&call->arguments[other] != bl_argument_at(call, name) && positional_tensor(call, other) != NULL &&
            bl_traced_overlap(call->shapes, running, positional_tensor(call, other)))
            bl_decline(call, "its running statistics share memory with an operand");
    if (!expect(call, running->shape.rank == 1 && !bl_traced_overlaps_itself(call->shapes, running) &&
                          same_size(call, running->shape.sizes[0], element_count(call, &observed->shape))))
        return;
    bl_node *momentum = operand_at(call, "momentum", observed->dtype);
    bl_node *blended = add(call, multiply(call, momentum, bl_along_axis(call, observed, 0, 1)),
                           multiply(call, one_minus(call, momentum), widened_at(call, name)));
    /* Eager moves the version counter only for a write that the schema declares. */
    if (bl_traced_write(call->trace, running, cast(call, blended, running->dtype)) == BL_OK &&
        call->rule->variant == HIDDEN_WRITES)
        running->storage->write_count--;
}

static bl_access batch_norm_layout(bl_lowering *call, const bl_traced_tensor *input) {
    bool channels_last = !bl_is_contiguous(call, input) &&
                         (bl_is_channels_last(call, input) || bl_suggests_channels_last(call, input));
    return bl_layout_image(call, &input->shape, channels_last);
}

static void batch_norm(bl_lowering *call) {
    const bl_traced_tensor *input = tensor_at(call, "input");
    const bl_shape *shape = &input->shape;
    bool training = flag_at(call, "training");
    if (!expect(call,
                shape->rank >= 2 && !is_empty(call, shape) && (training || is_given(call, "running_mean"))))
        return;
    bl_node *x = widened_at(call, "input");
    unsigned axes = axes_below(shape->rank) & ~2U;
    bl_dtype dtype = parameter_dtype(call, input->dtype);
    moments batch = {0};
    if (training) {
        /* Eager's batch norm sums in float64, so it has a mean where a float32 sum would overflow. */
        bl_node *mean = cast(call, bl_precise_mean(call, x, axes), dtype_of(x));
        batch.variance = bl_mean_over(call, square(call, subtract(call, x, mean)), axes);
        batch.mean = round_to(call, mean, dtype);
        batch.reciprocal_std = round_to(call, reciprocal_std(call, batch.variance), dtype);
    } else {
        batch.mean = per_channel(call, "running_mean", shape);
        batch.reciprocal_std = reciprocal_std(call, per_channel(call, "running_var", shape));
    }
    bl_node *gain = affine(call, batch.reciprocal_std, per_channel(call, "weight", shape), NULL);
    bl_node *bias = per_channel(call, "bias", shape);
    /* Folding the mean into the bias saves a subtraction, and loses accuracy when the mean is large. Eager
     * folds it for dense inputs, and we follow only in inference. */
    bool folds_mean = !training && (bl_is_contiguous(call, input) || bl_is_channels_last(call, input));
    bl_node *result = folds_mean ? affine(call, x, gain, affine(call, negate(call, batch.mean), gain, bias))
                                 : affine(call, subtract(call, x, batch.mean), gain, bias);
    bl_access layout = batch_norm_layout(call, input);
    bl_output(call, result, input->dtype, &layout);

    bl_node *nothing = filled(call, dtype, &(bl_shape){1, {constant_size(call, 0)}}, 0);
    bl_output(call, training ? bl_along_axis(call, batch.mean, 0, 1) : nothing, dtype, NULL);
    bl_output(call, training ? bl_along_axis(call, batch.reciprocal_std, 0, 1) : nothing, dtype, NULL);
    if (training) {
        bl_node *count = size_node(call, bl_count_over(call, shape, axes), dtype_of(x));
        update_running(call, "running_mean", batch.mean);
        update_running(call, "running_var",
                       multiply(call, batch.variance, divide(call, count, add_constant(call, count, -1))));
    }
}

static void batch_norm_backward(bl_lowering *call) {
    const bl_traced_tensor *input = tensor_at(call, "input");
    const bl_shape *shape = &input->shape;
    bool training = flag_at(call, "train");
    unsigned axes = axes_below(shape->rank) & ~2U;
    bl_node *gradient = widened_at(call, "grad_out");
    bl_node *rstd = training ? per_channel(call, "save_invstd", shape)
                             : reciprocal_std(call, per_channel(call, "running_var", shape));
    bl_node *normalized =
        multiply(call,
                 subtract(call, widened_at(call, "input"),
                          per_channel(call, training ? "save_mean" : "running_mean", shape)),
                 rstd);
    bl_node *gain = affine(call, rstd, per_channel(call, "weight", shape), NULL);
    bl_node *result = training ? normalization_backward(call, gradient, normalized, gain, axes)
                               : multiply(call, gradient, gain);
    bl_access layout = bl_layout_image(call, shape, bl_suggests_channels_last(call, input));
    bl_dtype dtype = parameter_dtype(call, input->dtype);
    bl_output_if_requested(call, result, input->dtype, &layout);
    bl_output_if_requested(
        call, bl_along_axis(call, sum(call, multiply(call, gradient, normalized), axes), 0, 1), dtype, NULL);
    bl_output_if_requested(call, bl_along_axis(call, sum(call, gradient, axes), 0, 1), dtype, NULL);
}

static void weight_norm(bl_lowering *call) {
    const bl_traced_tensor *direction = tensor_at(call, "v");
    const bl_traced_tensor *gain = tensor_at(call, "g");
    int rank = direction->shape.rank;
    bl_node *x = widened_at(call, "v");
    bl_node *norms =
        square_root(call, sum(call, square(call, x), axes_below(rank) & ~bl_axes_at(call, "dim", rank)));
    if (norms == NULL || !expect(call, bl_same_shape(call, &norms->shape, &gain->shape)))
        return;
    bl_access layout = bl_layout_preserved(call, gain);
    bl_output(call, multiply(call, x, divide(call, widened_at(call, "g"), norms)), direction->dtype, NULL);
    bl_output(call, norms, widened(gain->dtype), &layout);
}

static void renorm(bl_lowering *call) {
    const bl_traced_tensor *self = tensor_at(call, "self");
    int rank = self->shape.rank;
    bl_node *x = widened_at(call, "self");
    bl_node *norms =
        bl_norm(call, x, bl_real_at(call, "p"), axes_below(rank) & ~bl_axes_at(call, "dim", rank));
    bl_node *limit = constant(call, x, bl_real_at(call, "maxnorm"));
    bl_node *factors = where(call, less(call, limit, norms),
                             divide(call, limit, add_constant(call, norms, 1e-7)), constant(call, x, 1));
    expect(call, !is_empty(call, &self->shape));
    bl_output(call, multiply(call, x, round_to(call, factors, self->dtype)), self->dtype, NULL);
}

static void weight_norm_backward(bl_lowering *call) {
    const bl_traced_tensor *gain = tensor_at(call, "saved_g");
    int rank = tensor_at(call, "saved_v")->shape.rank;
    bl_node *gradient = widened_at(call, "grad_w");
    bl_node *unit = divide(call, widened_at(call, "saved_v"), widened_at(call, "saved_norms"));
    bl_node *of_gain =
        sum(call, multiply(call, gradient, unit), axes_below(rank) & ~bl_axes_at(call, "dim", rank));
    bl_node *across = subtract(call, gradient, multiply(call, unit, of_gain));
    bl_output(
        call,
        multiply(call, across, divide(call, widened_at(call, "saved_g"), widened_at(call, "saved_norms"))),
        tensor_at(call, "saved_v")->dtype, NULL);
    bl_output(call, reshape(call, of_gain, &gain->shape), gain->dtype, NULL);
}

const bl_aten_rule bl_normalization_rules[] = {
    BL_RULE("_softmax", "Tensor self, int dim, bool half_to_float", softmax, .variant = PLAIN),
    BL_RULE("_log_softmax", "Tensor self, int dim, bool half_to_float", softmax, .variant = LOGARITHMIC),
    BL_RULE("_safe_softmax", "Tensor self, int dim, ScalarType? dtype", softmax, .variant = SAFE),
    BL_RULE("_softmax_backward_data", "Tensor grad_output, Tensor output, int dim, ScalarType input_dtype",
            softmax_backward, .variant = PLAIN),
    BL_RULE("_log_softmax_backward_data",
            "Tensor grad_output, Tensor output, int dim, ScalarType input_dtype", softmax_backward,
            .variant = LOGARITHMIC),
    BL_RULE("native_layer_norm",
            "Tensor input, int[] normalized_shape, Tensor? weight, Tensor? bias, float eps", layer_norm),
    BL_RULE("native_layer_norm_backward",
            "Tensor grad_out, Tensor input, int[] normalized_shape, Tensor mean, Tensor rstd, "
            "Tensor? weight, Tensor? bias, bool[] output_mask",
            layer_norm_backward),
    BL_RULE("native_group_norm",
            "Tensor input, Tensor? weight, Tensor? bias, int N, int C, int HxW, int group, float eps",
            group_norm),
    BL_RULE("native_group_norm_backward",
            "Tensor grad_out, Tensor input, Tensor mean, Tensor rstd, Tensor? weight, int N, int C, "
            "int HxW, int group, bool[] output_mask",
            group_norm_backward),
    BL_RULE("native_batch_norm",
            "Tensor input, Tensor? weight, Tensor? bias, Tensor? running_mean, Tensor? running_var, "
            "bool training, float momentum, float eps",
            batch_norm, .variant = HIDDEN_WRITES),
    BL_RULE("_native_batch_norm_legit",
            "Tensor input, Tensor? weight, Tensor? bias, Tensor running_mean, Tensor running_var, "
            "bool training, float momentum, float eps",
            batch_norm, .variant = DECLARED_WRITES),
    BL_RULE("_native_batch_norm_legit",
            "Tensor input, Tensor? weight, Tensor? bias, bool training, float momentum, float eps",
            batch_norm),
    BL_RULE("_native_batch_norm_legit_no_training",
            "Tensor input, Tensor? weight, Tensor? bias, Tensor running_mean, Tensor running_var, "
            "float momentum, float eps",
            batch_norm),
    BL_RULE("native_batch_norm_backward",
            "Tensor grad_out, Tensor input, Tensor? weight, Tensor? running_mean, Tensor? running_var, "
            "Tensor? save_mean, Tensor? save_invstd, bool train, float eps, bool[] output_mask",
            batch_norm_backward),
    BL_RULE("_weight_norm_interface", "Tensor v, Tensor g, int dim", weight_norm),
    BL_RULE("renorm", "Tensor self, Scalar p, int dim, Scalar maxnorm", renorm),
    BL_RULE("_weight_norm_interface_backward",
            "Tensor grad_w, Tensor saved_v, Tensor saved_g, Tensor saved_norms, int dim",
            weight_norm_backward),
    {0},
};
