/* Resampling, one axis at a time. Each result is a weighted sum of a few taps along that axis. */
#include "frontend/aten/layout.h"
#include "frontend/aten/taps.h"

enum { NEAREST, NEAREST_EXACT, LINEAR, CUBIC, ANTIALIASED_LINEAR, ANTIALIASED_CUBIC };

/* Zero if there is none. */
static double given_scale(bl_lowering *call, int spatial_axis) {
    int rank = length_at(call, "output_size");
    const char *names[] = {"scales_d", "scales_h", rank == 1 ? "scales" : "scales_w"};
    const char *name = names[(int)BL_COUNT_OF(names) - rank + spatial_axis];
    return is_given(call, name) ? fmax(bl_real_at(call, name), 0) : 0;
}

/* The distance in the source between neighbours in the result. */
static bl_node *step_of(bl_lowering *call, const bl_size *from, const bl_size *to, double factor,
                        bl_dtype dtype) {
    if (flag_at(call, "align_corners")) {
        if (size_is(call, to, 1))
            return bl_graph_real(call->graph, dtype, 0);
        from = minus(call, from, constant_size(call, 1));
        to = minus(call, to, constant_size(call, 1));
    } else if (factor > 0) {
        return bl_graph_real(call->graph, dtype, 1 / factor);
    }
    return divide(call, size_node(call, from, dtype), size_node(call, to, dtype));
}

static taps taps_of(bl_lowering *call, const bl_shape *source, const bl_size *to, int axis, bl_dtype dtype) {
    int kind = call->rule->variant;
    const bl_size *from = source->sizes[axis];
    double factor = given_scale(call, axis - 2);
    /* Some of eager's kernels ignore the scale at these two ratios, and some do not. */
    if (factor > 0 && ((factor != 1 && same_size(call, to, from)) ||
                       (factor != 2 && kind == NEAREST && same_size(call, to, plus(call, from, from)))))
        bl_decline(call, "its scale disagrees with its sizes");
    bl_node *step = step_of(call, from, to, factor, dtype);
    bl_node *position = cast(call, bl_iota_along(call, to, axis, source->rank), dtype);
    if (kind == NEAREST || flag_at(call, "align_corners"))
        position = multiply(call, position, step);
    else
        position = multiply_add(call, add_constant(call, position, 0.5), step,
                                constant(call, step, kind == NEAREST_EXACT ? 0 : -0.5));
    if (kind == LINEAR)
        position = maximum(call, position, constant(call, position, 0));
    bl_node *last = size_node(call, minus(call, from, constant_size(call, 1)), BL_INT64);
    bl_node *base = cast(call, unary(call, BL_OP_FLOOR, cast(call, position, BL_FLOAT32)), BL_INT64);
    base = bl_clamp(call, base, constant(call, base, kind == CUBIC ? -1 : 0), last);
    if (kind < LINEAR)
        return (taps){1, {base}, {NULL}};
    bl_node *fraction = bl_clamp(call, subtract(call, position, cast(call, base, dtype)),
                                 constant(call, position, 0), constant(call, position, 1));
    if (kind == LINEAR && same_size(call, from, to))
        return (taps){2, {base, base}, {one_minus(call, fraction), fraction}};
    if (kind == LINEAR)
        return (taps){2,
                      {base, minimum(call, add_constant(call, base, 1), last)},
                      {one_minus(call, fraction), fraction}};
    taps result = {.count = MAX_TAPS};
    for (int tap = 0; tap < MAX_TAPS; tap++) {
        result.indices[tap] =
            bl_clamp(call, add_constant(call, base, tap - 1), constant(call, base, 0), last);
        result.weights[tap] = cubic_tap_weight(call, fraction, tap);
    }
    return result;
}

/* Nearest-neighbour upsampling by a power of two is a broadcast, and its derivative a sum. Returns the ratio,
 * or 0. */
static int64_t repetition(bl_lowering *call, const bl_size *from, const bl_size *to, int axis) {
    if (call->rule->variant >= LINEAR || from == NULL || to == NULL)
        return 0;
    int64_t ratio = to->hint / from->hint;
    double factor = given_scale(call, axis - 2);
    bool is_exact = ratio > 0 && (ratio & (ratio - 1)) == 0 && (factor == 0 || factor == (double)ratio);
    return is_exact && same_size(call, times(call, from, constant_size(call, ratio)), to) ? ratio : 0;
}

/* An antialiasing filter widens as the image shrinks, so its taps lie along an axis of their own, after
 * `axis`. */
typedef struct wide_taps {
    bl_node *indices, *weights, *is_used;
} wide_taps;

static wide_taps wide_taps_of(bl_lowering *call, const bl_shape *source, const bl_size *to, int axis,
                              bl_dtype dtype) {
    enum { MOST_SHRINKING = 64 };
    int radius = call->rule->variant == ANTIALIASED_CUBIC ? 2 : 1, rank = source->rank + 1;
    const bl_size *from = source->sizes[axis], *one = constant_size(call, 1);
    double factor = flag_at(call, "align_corners") ? 0 : given_scale(call, axis - 2);
    if (factor > 0 && factor < 1.0 / MOST_SHRINKING)
        bl_decline(call, "it shrinks too much");
    const bl_size *trim = constant_size(call, flag_at(call, "align_corners") && !size_is(call, to, 1));
    const bl_size *span =
        factor > 0
            ? constant_size(call, (int64_t)(2 * radius / fmax(factor, 1.0 / MOST_SHRINKING)))
            : floor_quotient(call,
                             times(call, minus(call, from, trim), constant_size(call, 2 * (int64_t)radius)),
                             minus(call, to, trim));
    const bl_size *count =
        plus(call, bl_size_maximum(call->shapes, span, constant_size(call, 2 * (int64_t)radius)), one);
    bl_node *step = step_of(call, from, to, factor, dtype),
            *width = maximum(call, step, constant(call, step, 1));
    bl_node *centre =
        multiply(call, add_constant(call, cast(call, bl_iota_along(call, to, axis, rank), dtype), 0.5), step);
    bl_node *reach = multiply_constant(call, width, radius),
            *last = size_node(call, minus(call, from, one), dtype);
    bl_node *first = unary(call, BL_OP_TRUNC, add_constant(call, subtract(call, centre, reach), 0.5));
    bl_node *end = unary(call, BL_OP_TRUNC, add_constant(call, add(call, centre, reach), 0.5));
    bl_node *places = add(call, maximum(call, first, constant(call, first, 0)),
                          cast(call, bl_iota_along(call, count, axis + 1, rank), dtype));
    bl_node *distance =
        absolute(call, divide(call, add_constant(call, subtract(call, places, centre), 0.5), width));
    bl_node *weights =
        radius == 1 ? one_minus(call, distance)
                    : where(call, less_than(call, distance, 1), cubic_weight(call, distance, -0.5, false),
                            cubic_weight(call, distance, -0.5, true));
    bl_node *is_used = bitwise_and(call, less(call, places, end), less_equal(call, places, last));
    weights = zero_unless(call, bitwise_and(call, is_used, less_than(call, distance, radius)), weights);
    bl_node *total = sum(call, weights, 2U << axis);
    return (wide_taps){cast(call, minimum(call, places, last), BL_INT64),
                       divide(call, weights, fill_where(call, equals(call, total, 0), 1, total)), is_used};
}

static bl_node *resample_widely(bl_lowering *call, bl_node *x, int axis, const bl_size *to) {
    if (same_size(call, x->shape.sizes[axis], to))
        return x;
    wide_taps along = wide_taps_of(call, &x->shape, to, axis, x->dtype);
    bl_node *taken = bl_take_along(call, bl_unsqueeze(call, x, axis + 1), axis, along.indices);
    return bl_squeeze(
        call, sum(call, multiply(call, zero_unless(call, along.is_used, taken), along.weights), 2U << axis),
        2U << axis);
}

static bl_node *resample(bl_lowering *call, bl_node *x, int axis, const bl_size *to) {
    if (call->rule->variant >= ANTIALIASED_LINEAR)
        return resample_widely(call, x, axis, to);
    bl_shape shape = x->shape;
    int64_t ratio = repetition(call, shape.sizes[axis], to, axis);
    if (ratio > 0) {
        bl_shape repeated = shape;
        bl_insert_axis(call, &repeated, NULL, axis + 1, constant_size(call, ratio), NULL);
        shape.sizes[axis] = to;
        return reshape(call, broadcast(call, bl_unsqueeze(call, x, axis + 1), &repeated), &shape);
    }
    taps along = taps_of(call, &shape, to, axis, x->dtype == BL_FLOAT64 ? BL_FLOAT64 : BL_FLOAT32);
    bl_node *result = NULL;
    for (int tap = 0; tap < along.count; tap++) {
        bl_node *taken = bl_take_along(call, x, axis, along.indices[tap]);
        if (along.count == 1)
            return taken;
        result = tap == 0 ? multiply(call, taken, along.weights[tap])
                          : multiply_add(call, taken, along.weights[tap], result);
    }
    return result;
}

static void output_resampled(bl_lowering *call, bl_node *value, const bl_traced_tensor *input) {
    bl_shape shape = shape_of(value);
    bl_access layout = bl_layout_image(call, &shape, bl_suggests_channels_last(call, input));
    bl_output(call, value, input->dtype, &layout);
}

static void forward(bl_lowering *call) {
    const bl_traced_tensor *image = tensor_at(call, "self");
    bl_shape sizes = bl_shape_at(call, "output_size");
    if (call->rule->variant >= LINEAR && !is_float(image->dtype))
        bl_decline(call, "it blends integers");
    if (!expect(call, sizes.rank + 2 == image->shape.rank && !is_empty(call, &image->shape) &&
                          !is_empty(call, &sizes)))
        return;
    bl_node *x = widened_at(call, "self");
    /* Any order is right. Outer axes that shrink go first, so that no row is resampled only to be dropped. */
    unsigned finished = 0;
    for (int axis = 2; axis < image->shape.rank - 1 && !bl_has_failed(call); axis++) {
        if (sizes.sizes[axis - 2]->hint < image->shape.sizes[axis]->hint) {
            x = resample(call, x, axis, sizes.sizes[axis - 2]);
            finished |= 1U << axis;
        }
    }
    for (int axis = image->shape.rank - 1; axis >= 2 && !bl_has_failed(call); axis--)
        if (!has_axis(finished, axis))
            x = resample(call, x, axis, sizes.sizes[axis - 2]);
    output_resampled(call, x, image);
}

static bl_node *resample_backward(bl_lowering *call, bl_node *x, const bl_shape *source, int axis) {
    bl_shape shape = x->shape;
    if (call->rule->variant >= ANTIALIASED_LINEAR) {
        wide_taps along = wide_taps_of(call, source, shape.sizes[axis], axis, x->dtype);
        bl_node *shares =
            zero_unless(call, along.is_used, multiply(call, bl_unsqueeze(call, x, axis + 1), along.weights));
        bl_node *indices = bl_along_axis(call, along.indices, axis, shape.rank);
        shape.sizes[axis] = shape_of(indices).sizes[axis];
        return bl_scatter_add_along(call, reshape(call, shares, &shape), axis, indices, source->sizes[axis]);
    }
    int64_t ratio = repetition(call, source->sizes[axis], shape.sizes[axis], axis);
    if (ratio > 0) {
        shape.sizes[axis] = constant_size(call, ratio);
        bl_insert_axis(call, &shape, NULL, axis, source->sizes[axis], NULL);
        return bl_squeeze(call, sum(call, reshape(call, x, &shape), 2U << axis), 2U << axis);
    }
    taps along =
        taps_of(call, source, shape.sizes[axis], axis, call->rule->variant < LINEAR ? BL_FLOAT32 : x->dtype);
    bl_node *result = NULL;
    for (int tap = 0; tap < along.count; tap++) {
        bl_node *share = along.count == 1 ? x : multiply(call, x, along.weights[tap]);
        share = bl_scatter_add_along(call, share, axis, along.indices[tap], source->sizes[axis]);
        result = tap == 0 ? share : add(call, result, share);
    }
    return result;
}

static void backward(bl_lowering *call) {
    bl_shape source = bl_shape_at(call, "input_size");
    bl_node *x = widened_at(call, "grad_output");
    expect(call, source.rank == tensor_at(call, "grad_output")->shape.rank && !is_empty(call, &source));
    for (int axis = 2; axis < source.rank && !bl_has_failed(call); axis++)
        x = resample_backward(call, x, &source, axis);
    output_resampled(call, x, tensor_at(call, "grad_output"));
}

const bl_aten_rule bl_interpolation_rules[] = {
    BL_RULE("upsample_nearest1d", "Tensor self, int[] output_size, float? scales", forward,
            .variant = NEAREST),
    BL_RULE("upsample_nearest2d", "Tensor self, int[] output_size, float? scales_h, float? scales_w", forward,
            .variant = NEAREST),
    BL_RULE("upsample_nearest3d",
            "Tensor self, int[] output_size, float? scales_d, float? scales_h, float? scales_w", forward,
            .variant = NEAREST),
    BL_RULE("_upsample_nearest_exact1d", "Tensor self, int[] output_size, float? scales", forward,
            .variant = NEAREST_EXACT),
    BL_RULE("_upsample_nearest_exact2d", "Tensor self, int[] output_size, float? scales_h, float? scales_w",
            forward, .variant = NEAREST_EXACT),
    BL_RULE("_upsample_nearest_exact3d",
            "Tensor self, int[] output_size, float? scales_d, float? scales_h, float? scales_w", forward,
            .variant = NEAREST_EXACT),
    BL_RULE("upsample_linear1d", "Tensor self, int[] output_size, bool align_corners, float? scales", forward,
            .variant = LINEAR),
    BL_RULE("upsample_bilinear2d",
            "Tensor self, int[] output_size, bool align_corners, float? scales_h, float? scales_w", forward,
            .variant = LINEAR),
    BL_RULE("upsample_trilinear3d",
            "Tensor self, int[] output_size, bool align_corners, float? scales_d, float? scales_h, "
            "float? scales_w",
            forward, .variant = LINEAR),
    BL_RULE("upsample_bicubic2d",
            "Tensor self, int[] output_size, bool align_corners, float? scales_h, float? scales_w", forward,
            .variant = CUBIC),
    BL_RULE("upsample_nearest1d_backward",
            "Tensor grad_output, int[] output_size, int[] input_size, float? scales", backward,
            .variant = NEAREST),
    BL_RULE("upsample_nearest2d_backward",
            "Tensor grad_output, int[] output_size, int[] input_size, float? scales_h, float? scales_w",
            backward, .variant = NEAREST),
    BL_RULE("upsample_nearest3d_backward",
            "Tensor grad_output, int[] output_size, int[] input_size, float? scales_d, float? scales_h, "
            "float? scales_w",
            backward, .variant = NEAREST),
    BL_RULE("upsample_linear1d_backward",
            "Tensor grad_output, int[] output_size, int[] input_size, bool align_corners, float? scales",
            backward, .variant = LINEAR),
    BL_RULE("upsample_bilinear2d_backward",
            "Tensor grad_output, int[] output_size, int[] input_size, bool align_corners, float? scales_h, "
            "float? scales_w",
            backward, .variant = LINEAR),
    BL_RULE("upsample_trilinear3d_backward",
            "Tensor grad_output, int[] output_size, int[] input_size, bool align_corners, float? scales_d, "
            "float? scales_h, float? scales_w",
            backward, .variant = LINEAR),
    BL_RULE("upsample_bicubic2d_backward",
            "Tensor grad_output, int[] output_size, int[] input_size, bool align_corners, float? scales_h, "
            "float? scales_w",
            backward, .variant = CUBIC),
    BL_RULE("_upsample_nearest_exact1d_backward",
            "Tensor grad_output, int[] output_size, int[] input_size, float? scales", backward,
            .variant = NEAREST_EXACT),
    BL_RULE("_upsample_nearest_exact2d_backward",
            "Tensor grad_output, int[] output_size, int[] input_size, float? scales_h, float? scales_w",
            backward, .variant = NEAREST_EXACT),
    BL_RULE("_upsample_nearest_exact3d_backward",
            "Tensor grad_output, int[] output_size, int[] input_size, float? scales_d, float? scales_h, "
            "float? scales_w",
            backward, .variant = NEAREST_EXACT),
    BL_RULE("_upsample_bilinear2d_aa",
            "Tensor self, int[] output_size, bool align_corners, float? scales_h, float? scales_w", forward,
            .variant = ANTIALIASED_LINEAR),
    BL_RULE("_upsample_bilinear2d_aa_backward",
            "Tensor grad_output, int[] output_size, int[] input_size, bool align_corners, float? scales_h, "
            "float? scales_w",
            backward, .variant = ANTIALIASED_LINEAR),
    BL_RULE("_upsample_bicubic2d_aa",
            "Tensor self, int[] output_size, bool align_corners, float? scales_h, float? scales_w", forward,
            .variant = ANTIALIASED_CUBIC),
    BL_RULE("_upsample_bicubic2d_aa_backward",
            "Tensor grad_output, int[] output_size, int[] input_size, bool align_corners, float? scales_h, "
            "float? scales_w",
            backward, .variant = ANTIALIASED_CUBIC),
    {0},
};
