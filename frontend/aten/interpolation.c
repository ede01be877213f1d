/* Resampling, one axis at a time. Each result is a weighted sum of a few taps along that axis. */
#include "frontend/aten/builders.h"
#include "frontend/aten/layout.h"

enum { NEAREST, NEAREST_EXACT, LINEAR, CUBIC };
enum { MAX_TAPS = 4 };

typedef struct taps {
    int count;
    bl_node *indices[MAX_TAPS];
    bl_node *weights[MAX_TAPS]; /* NULL for a single tap. */
} taps;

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

/* Keys's kernel with a = -0.75, at a distance within 1, or between 1 and 2. */
static bl_node *cubic_weight(bl_lowering *call, bl_node *distance, bool is_outer) {
    static const double coefficients[2][4] = {{1.25, -2.25, 0, 1}, {-0.75, 3.75, -6, 3}};
    bl_node *weight = constant(call, distance, coefficients[is_outer][0]);
    for (int power = 1; power < 4; power++)
        weight = add_constant(call, multiply(call, weight, distance), coefficients[is_outer][power]);
    return weight;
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
        result.weights[tap] =
            cubic_weight(call, absolute(call, add_constant(call, fraction, 1 - tap)), tap == 0 || tap == 3);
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

static bl_node *resample(bl_lowering *call, bl_node *x, int axis, const bl_size *to) {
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

/* Values of grid_sampler's `interpolation_mode` and `padding_mode`. */
enum { BILINEAR_MODE = 0 };
enum { BORDER_PADDING = 1 };

/* A grid's coordinates along one axis of the image, as the two neighbours and their weights. */
static taps grid_taps(bl_lowering *call, bl_node *coordinate, const bl_size *size, bl_node **is_inside) {
    bl_node *extent = size_node(call, size, dtype_of(coordinate));
    bl_node *last = add_constant(call, extent, -1);
    bool aligned = flag_at(call, "align_corners");
    bl_node *position = multiply_add(call, add_constant(call, coordinate, 1),
                                     multiply_constant(call, aligned ? last : extent, 0.5),
                                     constant(call, extent, aligned ? 0 : -0.5));
    bl_defer_unless(call, less_than(call, absolute(call, position), INT32_MAX),
                    "a sampling grid is not finite");
    if (integer_at(call, "padding_mode") == BORDER_PADDING)
        position = bl_clamp(call, position, constant(call, position, 0), last);
    bl_node *base = unary(call, BL_OP_FLOOR, position);
    bl_node *fraction = subtract(call, position, base);
    taps result = {2, {base, add_constant(call, base, 1)}, {one_minus(call, fraction), fraction}};
    for (int tap = 0; tap < 2; tap++) {
        bl_node *index = cast(call, result.indices[tap], BL_INT64);
        is_inside[tap] = bitwise_and(call, greater_than(call, index, -1),
                                     less(call, index, size_node(call, size, BL_INT64)));
        result.indices[tap] = zero_unless(call, is_inside[tap], index);
    }
    return result;
}

static void sample_grid(bl_lowering *call) {
    const bl_traced_tensor *image = tensor_at(call, "input");
    const bl_shape *grid = &tensor_at(call, "grid")->shape;
    int rank = image->shape.rank - 2;
    if (integer_at(call, "interpolation_mode") != BILINEAR_MODE ||
        integer_at(call, "padding_mode") > BORDER_PADDING || is_half(image->dtype))
        bl_decline(call, "it is not linear sampling of full floats, with zeros or the border outside");
    if (!expect(call, rank <= BL_MAX_SPATIAL_RANK && !is_empty(call, &image->shape) &&
                          same_size(call, grid->sizes[0], image->shape.sizes[0]) &&
                          size_is(call, grid->sizes[grid->rank - 1], rank)))
        return;
    bl_shape result = image->shape;
    bl_access planes = image->layout;
    taps along[BL_MAX_SPATIAL_RANK];
    bl_node *is_inside[BL_MAX_SPATIAL_RANK][2];
    for (int axis = 0; axis < rank; axis++) {
        result.sizes[axis + 2] = grid->sizes[axis + 1];
        planes.strides[axis + 2] = constant_size(call, 0);
        bl_node *coordinate = narrow(call, value_at(call, "grid"), rank + 1,
                                     constant_size(call, rank - 1 - axis), constant_size(call, 1));
        coordinate = bl_unsqueeze(call, bl_squeeze(call, coordinate, 2U << rank), 1);
        along[axis] = grid_taps(call, coordinate, image->shape.sizes[axis + 2], is_inside[axis]);
    }
    bl_node *total = bl_graph_real(call->graph, image->dtype, 0);
    for (unsigned corner = 0; corner < 1U << rank; corner++) {
        bl_node *weight = constant(call, total, 1);
        bl_node *counts = bl_graph_integer(call->graph, BL_BOOL, 1);
        bl_node *displacement = bl_graph_integer(call->graph, BL_INT64, 0);
        for (int axis = 0; axis < rank; axis++) {
            int tap = has_axis(corner, axis);
            weight = multiply(call, weight, along[axis].weights[tap]);
            counts = bitwise_and(call, counts, is_inside[axis][tap]);
            displacement =
                multiply_add(call, along[axis].indices[tap],
                             size_node(call, image->layout.strides[axis + 2], BL_INT64), displacement);
        }
        bl_node *taken = bl_graph_gather(call->graph, image->storage->contents,
                                         broadcast(call, displacement, &result), &planes);
        total = multiply_add(call, zero_unless(call, counts, taken), weight, total);
    }
    bl_output(call, total, image->dtype, NULL);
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
    BL_RULE("grid_sampler_2d",
            "Tensor input, Tensor grid, int interpolation_mode, int padding_mode, bool align_corners",
            sample_grid),
    BL_RULE("grid_sampler_3d",
            "Tensor input, Tensor grid, int interpolation_mode, int padding_mode, bool align_corners",
            sample_grid),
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
    {0},
};
