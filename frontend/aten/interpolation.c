/* Resampling, one axis at a time. Each result is a weighted sum of a few taps along that axis. */
#include "frontend/aten/builders.h"
#include "frontend/aten/layout.h"

enum { NEAREST, NEAREST_EXACT, LINEAR, CUBIC };
enum { MOST_TAPS = 4 };

typedef struct taps {
    int count;
    bl_node *indices[MOST_TAPS];
    bl_node *weights[MOST_TAPS]; /* NULL for a single tap. */
} taps;

/* The last arguments are align_corners, for the smooth kinds, and a scale for each axis. */
static bool aligns_corners(const bl_lowering *call) {
    return call->rule->variant >= LINEAR && flag_at(call, call->argument_count - length_at(call, 1) - 1);
}

/* Zero if there is none. */
static double given_scale(bl_lowering *call, int spatial_axis) {
    int place = call->argument_count - length_at(call, 1) + spatial_axis;
    return is_given(call, place) ? fmax(bl_real_at(call, place), 0) : 0;
}

/* The distance in the source between neighbours in the result. */
static bl_node *step_of(bl_lowering *call, const bl_size *from, const bl_size *to, double factor,
                        bl_dtype dtype) {
    if (aligns_corners(call)) {
        if (size_is(call, to, 1))
            return bl_graph_real(call->graph, dtype, 0);
        from = minus(call, from, fixed(call, 1));
        to = minus(call, to, fixed(call, 1));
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
        weight = shift(call, multiply(call, weight, distance), coefficients[is_outer][power]);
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
    bl_node *place = cast(call, bl_positions(call, to, axis, source->rank), dtype);
    if (kind == NEAREST || aligns_corners(call))
        place = multiply(call, place, step);
    else
        place = multiply_add(call, shift(call, place, 0.5), step,
                             constant(call, step, kind == NEAREST_EXACT ? 0 : -0.5));
    if (kind == LINEAR)
        place = maximum(call, place, constant(call, place, 0));
    bl_node *last = size_node(call, minus(call, from, fixed(call, 1)), BL_INT64);
    bl_node *base = cast(call, unary(call, BL_OP_FLOOR, cast(call, place, BL_FLOAT32)), BL_INT64);
    base = bl_clamp(call, base, constant(call, base, kind == CUBIC ? -1 : 0), last);
    if (kind < LINEAR)
        return (taps){1, {base}, {NULL}};
    bl_node *past = bl_clamp(call, subtract(call, place, cast(call, base, dtype)), constant(call, place, 0),
                             constant(call, place, 1));
    if (kind == LINEAR && same_size(call, from, to))
        return (taps){2, {base, base}, {one_minus(call, past), past}};
    if (kind == LINEAR)
        return (taps){2, {base, minimum(call, shift(call, base, 1), last)}, {one_minus(call, past), past}};
    taps result = {.count = MOST_TAPS};
    for (int tap = 0; tap < MOST_TAPS; tap++) {
        result.indices[tap] = bl_clamp(call, shift(call, base, tap - 1), constant(call, base, 0), last);
        result.weights[tap] =
            cubic_weight(call, absolute(call, shift(call, past, 1 - tap)), tap == 0 || tap == 3);
    }
    return result;
}

/* Nearest neighbours at a power of two are a view, and their derivative is a sum. Returns the ratio, or 0. */
static int64_t repetition(bl_lowering *call, const bl_size *from, const bl_size *to, int axis) {
    if (call->rule->variant >= LINEAR || from == NULL || to == NULL)
        return 0;
    int64_t ratio = to->hint / from->hint;
    double factor = given_scale(call, axis - 2);
    bool is_exact = ratio > 0 && (ratio & (ratio - 1)) == 0 && (factor == 0 || factor == (double)ratio);
    return is_exact && same_size(call, times(call, from, fixed(call, ratio)), to) ? ratio : 0;
}

static bl_node *resample(bl_lowering *call, bl_node *x, int axis, const bl_size *to) {
    bl_shape shape = x->shape;
    int64_t ratio = repetition(call, shape.sizes[axis], to, axis);
    if (ratio > 0) {
        bl_shape repeated = shape;
        bl_insert_axis(call, &repeated, NULL, axis + 1, fixed(call, ratio), NULL);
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

static void give_resampled(bl_lowering *call, bl_node *value) {
    bl_shape shape = shape_of(value);
    bl_access layout = bl_layout_image(call, &shape, bl_suggests_channels_last(call, tensor_at(call, 0)));
    bl_give(call, value, tensor_at(call, 0)->dtype, &layout);
}

static void forward(bl_lowering *call) {
    const bl_traced_tensor *image = tensor_at(call, 0);
    bl_shape sizes = bl_shape_at(call, 1);
    if (call->rule->variant >= LINEAR && !is_float(image->dtype))
        bl_decline(call, "it blends integers");
    if (!expect(call, sizes.rank + 2 == image->shape.rank && !is_empty(call, &image->shape) &&
                          !is_empty(call, &sizes)))
        return;
    bl_node *x = wide_at(call, 0);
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
    give_resampled(call, x);
}

static bl_node *spread_back(bl_lowering *call, bl_node *x, const bl_shape *source, int axis) {
    bl_shape shape = x->shape;
    int64_t ratio = repetition(call, source->sizes[axis], shape.sizes[axis], axis);
    if (ratio > 0) {
        shape.sizes[axis] = fixed(call, ratio);
        bl_insert_axis(call, &shape, NULL, axis, source->sizes[axis], NULL);
        return bl_squeeze(call, sum(call, reshape(call, x, &shape), 2U << axis), 2U << axis);
    }
    taps along =
        taps_of(call, source, shape.sizes[axis], axis, call->rule->variant < LINEAR ? BL_FLOAT32 : x->dtype);
    bl_node *result = NULL;
    for (int tap = 0; tap < along.count; tap++) {
        bl_node *share = along.count == 1 ? x : multiply(call, x, along.weights[tap]);
        share = bl_add_along(call, share, axis, along.indices[tap], source->sizes[axis]);
        result = tap == 0 ? share : add(call, result, share);
    }
    return result;
}

static void backward(bl_lowering *call) {
    bl_shape source = bl_shape_at(call, 2);
    bl_node *x = wide_at(call, 0);
    expect(call, source.rank == tensor_at(call, 0)->shape.rank && !is_empty(call, &source));
    for (int axis = 2; axis < source.rank && !bl_has_failed(call); axis++)
        x = spread_back(call, x, &source, axis);
    give_resampled(call, x);
}

/* A grid's coordinates along one axis of the image, as the two neighbours and their weights. */
static taps grid_taps(bl_lowering *call, bl_node *coordinate, const bl_size *size, bl_node **is_inside) {
    enum { BORDER = 1 };
    bl_node *extent = size_node(call, size, dtype_of(coordinate));
    bl_node *last = shift(call, extent, -1);
    bool aligned = flag_at(call, 4);
    bl_node *place = multiply_add(call, shift(call, coordinate, 1), scale(call, aligned ? last : extent, 0.5),
                                  constant(call, extent, aligned ? 0 : -0.5));
    bl_require(call, under(call, absolute(call, place), INT32_MAX), "a sampling grid is not finite");
    if (integer_at(call, 3) == BORDER)
        place = bl_clamp(call, place, constant(call, place, 0), last);
    bl_node *base = unary(call, BL_OP_FLOOR, place);
    bl_node *past = subtract(call, place, base);
    taps result = {2, {base, shift(call, base, 1)}, {one_minus(call, past), past}};
    for (int tap = 0; tap < 2; tap++) {
        bl_node *index = cast(call, result.indices[tap], BL_INT64);
        is_inside[tap] =
            both(call, above(call, index, -1), less(call, index, size_node(call, size, BL_INT64)));
        result.indices[tap] = keep(call, is_inside[tap], index);
    }
    return result;
}

static void sample_grid(bl_lowering *call) {
    const bl_traced_tensor *image = tensor_at(call, 0);
    const bl_shape *grid = &tensor_at(call, 1)->shape;
    int rank = image->shape.rank - 2;
    if (integer_at(call, 2) != 0 || integer_at(call, 3) > 1 || is_half(image->dtype))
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
        planes.strides[axis + 2] = fixed(call, 0);
        bl_node *coordinate =
            narrow(call, value_at(call, 1), rank + 1, fixed(call, rank - 1 - axis), fixed(call, 1));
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
            counts = both(call, counts, is_inside[axis][tap]);
            displacement =
                multiply_add(call, along[axis].indices[tap],
                             size_node(call, image->layout.strides[axis + 2], BL_INT64), displacement);
        }
        bl_node *taken = bl_graph_gather(call->graph, image->storage->contents,
                                         broadcast(call, displacement, &result), &planes);
        total = multiply_add(call, keep(call, counts, taken), weight, total);
    }
    bl_give(call, total, image->dtype, NULL);
}

const bl_aten_rule bl_interpolation_rules[] = {
    BL_RULE("upsample_nearest1d", "TLn", forward, NEAREST),
    BL_RULE("upsample_nearest2d", "TLnn", forward, NEAREST),
    BL_RULE("upsample_nearest3d", "TLnnn", forward, NEAREST),
    BL_RULE("_upsample_nearest_exact1d", "TLn", forward, NEAREST_EXACT),
    BL_RULE("_upsample_nearest_exact2d", "TLnn", forward, NEAREST_EXACT),
    BL_RULE("_upsample_nearest_exact3d", "TLnnn", forward, NEAREST_EXACT),
    BL_RULE("upsample_linear1d", "TLBn", forward, LINEAR),
    BL_RULE("upsample_bilinear2d", "TLBnn", forward, LINEAR),
    BL_RULE("upsample_trilinear3d", "TLBnnn", forward, LINEAR),
    BL_RULE("upsample_bicubic2d", "TLBnn", forward, CUBIC),
    BL_RULE("upsample_nearest1d_backward", "TLLn", backward, NEAREST),
    BL_RULE("upsample_nearest2d_backward", "TLLnn", backward, NEAREST),
    BL_RULE("upsample_nearest3d_backward", "TLLnnn", backward, NEAREST),
    BL_RULE("upsample_linear1d_backward", "TLLBn", backward, LINEAR),
    BL_RULE("upsample_bilinear2d_backward", "TLLBnn", backward, LINEAR),
    BL_RULE("upsample_trilinear3d_backward", "TLLBnnn", backward, LINEAR),
    BL_RULE("upsample_bicubic2d_backward", "TLLBnn", backward, CUBIC),
    BL_RULE("grid_sampler_2d", "TTIIB", sample_grid),
    BL_RULE("grid_sampler_3d", "TTIIB", sample_grid),
    BL_RULE("_upsample_nearest_exact1d_backward", "TLLn", backward, NEAREST_EXACT),
    BL_RULE("_upsample_nearest_exact2d_backward", "TLLnn", backward, NEAREST_EXACT),
    BL_RULE("_upsample_nearest_exact3d_backward", "TLLnnn", backward, NEAREST_EXACT),
    {0},
};
