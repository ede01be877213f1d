/* Sampling an image at the positions that a grid gives. */
#include "frontend/aten/taps.h"

/* Values of `interpolation_mode` and `padding_mode`. */
enum { LINEAR, NEAREST, CUBIC };
enum { ZEROS, BORDER, REFLECTION };
enum { FEWEST_CHANNELS = 6, MOST_COORDINATES = 4096 };

/* Brings a position into the image, unless what lies outside is zeros. */
static bl_node *apply_padding(bl_lowering *call, bl_node *position, bl_node *extent) {
    int64_t padding = integer_at(call, "padding_mode");
    bl_node *last = add_constant(call, extent, -1);
    if (padding == REFLECTION) {
        /* The mirrors stand on the outermost pixels, or else half a pixel beyond. */
        double margin = flag_at(call, "align_corners") ? 0 : 0.5;
        bl_node *period =
            multiply_constant(call, margin == 0 ? maximum(call, last, constant(call, last, 1)) : extent, 2);
        bl_node *distance = absolute(call, add_constant(call, position, margin));
        bl_node *rest = subtract(
            call, distance, multiply(call, unary(call, BL_OP_TRUNC, divide(call, distance, period)), period));
        position = add_constant(call, minimum(call, rest, subtract(call, period, rest)), -margin);
    }
    return padding == ZEROS ? position : bl_clamp(call, position, constant(call, position, 0), last);
}

/* Each step rounds as eager's does, so that a position halfway between two pixels picks the same. */
static bl_node *position_of(bl_lowering *call, bl_node *coordinate, bl_node *extent) {
    bl_node *shifted = add_constant(call, coordinate, 1);
    if (flag_at(call, "align_corners"))
        return multiply(call, shifted, multiply_constant(call, add_constant(call, extent, -1), 0.5));
    return multiply_add(call, shifted, multiply_constant(call, extent, 0.5), constant(call, extent, -0.5));
}

static taps taps_along(bl_lowering *call, bl_node *coordinate, const bl_size *size, bl_node **is_inside) {
    int64_t mode = integer_at(call, "interpolation_mode");
    bl_node *extent = size_node(call, size, dtype_of(coordinate)),
            *position = position_of(call, coordinate, extent);
    bl_defer_unless(call, less_than(call, absolute(call, position), INT32_MAX),
                    "a sampling grid is not finite");
    if (mode != CUBIC)
        position = apply_padding(call, position, extent);
    bl_node *base = unary(call, mode == NEAREST ? BL_OP_ROUND : BL_OP_FLOOR, position);
    bl_node *fraction = subtract(call, position, base);
    taps result = {
        mode == NEAREST ? 1 : 2, {base, add_constant(call, base, 1)}, {one_minus(call, fraction), fraction}};
    if (mode == CUBIC) {
        for (result.count = 0; result.count < MAX_TAPS; result.count++) {
            result.indices[result.count] =
                apply_padding(call, add_constant(call, base, result.count - 1), extent);
            result.weights[result.count] = cubic_tap_weight(call, fraction, result.count);
        }
    }
    for (int tap = 0; tap < result.count; tap++) {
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
    int64_t mode = integer_at(call, "interpolation_mode"), padding = integer_at(call, "padding_mode");
    if (mode < LINEAR || mode > (rank == 2 ? CUBIC : NEAREST) || padding < ZEROS || padding > REFLECTION ||
        is_half(image->dtype))
        bl_decline(call, "its mode is unknown, or it takes half precision");
    if (!expect(call, rank >= 1 && rank <= BL_MAX_SPATIAL_RANK && !is_empty(call, &image->shape) &&
                          same_size(call, grid->sizes[0], image->shape.sizes[0]) &&
                          size_is(call, grid->sizes[grid->rank - 1], rank)))
        return;
    /* With few channels to share them, working out the positions is most of the work. */
    if (rank == 2 && (mode == NEAREST || (mode == LINEAR && padding == REFLECTION)) &&
        size_less(call, image->shape.sizes[1], constant_size(call, FEWEST_CHANNELS)))
        bl_leave_to_eager_above(call, element_count(call, grid), constant_size(call, MOST_COORDINATES));
    bl_shape result = image->shape;
    bl_access planes = image->layout;
    taps along[BL_MAX_SPATIAL_RANK];
    bl_node *is_inside[BL_MAX_SPATIAL_RANK][MAX_TAPS];
    int corner_count = 1;
    for (int axis = 0; axis < rank; axis++) {
        result.sizes[axis + 2] = grid->sizes[axis + 1];
        planes.strides[axis + 2] = constant_size(call, 0);
        bl_node *coordinate = narrow(call, value_at(call, "grid"), rank + 1,
                                     constant_size(call, rank - 1 - axis), constant_size(call, 1));
        coordinate = bl_unsqueeze(call, bl_squeeze(call, coordinate, 2U << rank), 1);
        along[axis] = taps_along(call, coordinate, image->shape.sizes[axis + 2], is_inside[axis]);
        corner_count *= along[axis].count;
    }
    bl_node *total = bl_graph_real(call->graph, image->dtype, 0);
    for (int corner = 0; corner < corner_count; corner++) {
        bl_node *weight = constant(call, total, 1);
        bl_node *counts = bl_graph_integer(call->graph, BL_BOOL, 1);
        bl_node *displacement = bl_graph_integer(call->graph, BL_INT64, 0);
        for (int axis = 0, rest = corner; axis < rank; rest /= along[axis++].count) {
            int tap = rest % along[axis].count;
            weight = multiply(call, weight, along[axis].weights[tap]);
            counts = bitwise_and(call, counts, is_inside[axis][tap]);
            displacement =
                multiply_add(call, along[axis].indices[tap],
                             size_node(call, image->layout.strides[axis + 2], BL_INT64), displacement);
        }
        bl_node *taken = zero_unless(call, counts,
                                     bl_graph_gather(call->graph, image->storage->contents,
                                                     broadcast(call, displacement, &result), &planes));
        total = mode == NEAREST ? taken : multiply_add(call, taken, weight, total);
    }
    bl_output(call, total, image->dtype, NULL);
}

const bl_aten_rule bl_grid_sampling_rules[] = {
    BL_RULE("grid_sampler_2d",
            "Tensor input, Tensor grid, int interpolation_mode, int padding_mode, bool align_corners",
            sample_grid),
    BL_RULE("grid_sampler_3d",
            "Tensor input, Tensor grid, int interpolation_mode, int padding_mode, bool align_corners",
            sample_grid),
    {0},
};
