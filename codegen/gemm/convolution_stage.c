/* The stage of a convolution: a product whose rows are pixels, and whose depth is the channels and the
 * window. */
#include "codegen/gemm/band.h"
#include "codegen/gemm/blocking.h"
#include "codegen/gemm/convolution.h"
#include "codegen/gemm/filters.h"
#include "codegen/gemm/stages.h"
#include "codegen/loops/fuse.h"
#include "ir/graph/builder.h"
#include "ir/graph/stride_guess.h"

/* Fewer do not repay pairing the filters' channels. */
enum { FEWEST_PIXELS_FOR_STEPS = 48 };

void bl_order_channels_last(int rank, int *order) {
    order[0] = 0;
    for (int axis = 2; axis < rank; axis++)
        order[axis - 1] = axis;
    order[rank - 1] = 1;
}

/* The loops are the groups, the pixels, and the filters of a group. The result has its channels last. */
static void finish_convolution(bl_schedule *schedule, bl_stage *stage, const bl_node *node,
                               const bl_size *columns) {
    bl_algebra *algebra = &schedule->algebra;
    const bl_size *groups = stage->batch.sizes[0];
    int rank = node->shape.rank, order[BL_MAX_RANK];
    bl_order_channels_last(rank, order);
    bl_access by_axis = bl_access_in_order(algebra, &node->shape, order);
    bl_shape loops = {rank + 1, {groups}};
    bl_access written = {algebra->zero, {groups == algebra->one ? algebra->zero : columns}};
    for (int index = 0; index < rank; index++) {
        int axis = order[index];
        loops.sizes[index + 1] = axis == 1 ? columns : node->shape.sizes[axis];
        written.strides[index + 1] =
            loops.sizes[index + 1] == algebra->one ? algebra->zero : by_axis.strides[axis];
    }
    bl_append_with_epilogue(schedule, stage, node, &loops, &written, &by_axis);
}

/* The kernel loads runs of channels. */
static bl_buffer_view place_channels_last(bl_schedule *schedule, bl_node *image) {
    bl_buffer_view layout = bl_place_node(schedule, image);
    if (layout.buffer == NULL || layout.access.strides[1] == schedule->algebra.one)
        return layout;
    int order[BL_MAX_RANK];
    bl_order_channels_last(image->shape.rank, order);
    return bl_copy_in_order(schedule, image, order);
}

static bl_buffer_view place_for_bands(bl_schedule *schedule, bl_node *image) {
    bl_buffer_view layout;
    for (int attempt = 0; attempt < 2; attempt++) {
        layout = attempt == 0 ? bl_place_gemm_operand(schedule, image, true) : bl_place_node(schedule, image);
        if (bl_can_pack_band(schedule->target, &layout, &image->shape, image->dtype))
            return layout;
    }
    return bl_place_densely(schedule, image);
}

static bl_buffer_view place_image(bl_schedule *schedule, const bl_stage *stage, bl_node *node) {
    bl_node *image = node->operands[0];
    if (stage->is_indirect)
        return place_channels_last(schedule, image);
    if (stage->has_band)
        return place_for_bands(schedule, image);
    const bl_size *const *filters = node->operands[1]->shape.sizes;
    bl_buffer_view layout = bl_place_gemm_operand(schedule, image, false);
    bool turns = node->window.groups == 1 &&
                 bl_is_worth_turning(&layout, 1, filters[1], layout.access.strides[1], filters[0]);
    return turns ? place_channels_last(schedule, image) : layout;
}

static bool was_cast_from(const bl_node *node, bl_dtype dtype) {
    return node->op == BL_OP_CAST && node->operands[0]->dtype == dtype;
}

/* The row of the target's table whose steps take two channels at once, or NULL if none suits. */
static const bl_gemm_format *find_format_of_steps(const bl_schedule *schedule, const bl_node *node) {
    const bl_size *channels = node->operands[1]->shape.sizes[1];
    if (!bl_size_is_constant(channels) ||
        bl_shape_hinted_count(&node->shape) < FEWEST_PIXELS_FOR_STEPS * (double)node->shape.sizes[1]->hint)
        return NULL;
    for (const bl_gemm_format *format = schedule->target->formats; format->microkernels != NULL; format++)
        if (format->kr == 2 && format->multiply_matrices == NULL && format->accumulator == node->dtype &&
            channels->value % format->kr == 0 && was_cast_from(node->operands[0], format->a) &&
            was_cast_from(node->operands[1], format->b) && bl_may_use_format(schedule, format))
            return format;
    return NULL;
}

static bool is_planar(bl_schedule *schedule, bl_node *image) {
    int last = image->shape.rank - 1;
    bl_buffer_view layout;
    return bl_find_in_memory(schedule, image, true, &layout) ? bl_size_is(layout.access.strides[last], 1)
                                                             : bl_is_likely_dense_along(image, last);
}

static void schedule_planar(bl_schedule *schedule, bl_stage *stage, bl_node *node) {
    stage->kind = BL_STAGE_PLANAR;
    stage->operands[BL_LEFT] = place_for_bands(schedule, node->operands[0]);
    stage->operands[BL_RIGHT] =
        bl_place_filters_by_group(schedule, node->operands[1], node->window.groups, false);
    if (bl_algebra_has_failed(&schedule->algebra))
        return;
    stage->image = stage->operands[BL_LEFT].access;
    stage->format = bl_plain_format_of(schedule, stage, node);
    bl_access dense = bl_access_in_order(&schedule->algebra, &node->shape, NULL);
    bl_append_with_epilogue(schedule, stage, node, &node->shape, &dense, &dense);
}

void bl_schedule_convolution(bl_schedule *schedule, bl_stage *stage, bl_node *node) {
    bl_algebra *algebra = &schedule->algebra;
    const bl_shape *filter_shape = &node->operands[1]->shape;
    const bl_gemm_format *steps = find_format_of_steps(schedule, node);
    bl_convolution_method method = bl_choose_convolution_method(
        algebra, node, schedule->target->vector_bytes / bl_dtype_table[node->dtype].bytes,
        is_planar(schedule, node->operands[0]), steps != NULL);
    if (method == BL_CONVOLVE_PLANAR) {
        schedule_planar(schedule, stage, node);
        return;
    }
    stage->has_band = method == BL_CONVOLVE_IN_BANDS;
    stage->is_indirect = method >= BL_CONVOLVE_INDIRECTLY;
    if (method == BL_CONVOLVE_BY_WINOGRAD || method == BL_CONVOLVE_DEPTHWISE)
        stage->kind = method == BL_CONVOLVE_BY_WINOGRAD ? BL_STAGE_WINOGRAD : BL_STAGE_DEPTHWISE;
    stage->format = stage->kind == BL_STAGE_GEMM && !stage->has_band ? steps : NULL;
    int kr = stage->format != NULL ? stage->format->kr : 1;
    bl_buffer_view image = kr > 1 ? place_channels_last(schedule, node->operands[0]->operands[0])
                                  : place_image(schedule, stage, node);
    bl_place_filters(schedule, stage, node);
    if (bl_algebra_has_failed(algebra))
        return;
    const bl_size *const *strides = image.access.strides;
    int rank = node->shape.rank;
    for (int index = 0; index < rank - 1; index++) {
        int axis = stage->filter_order[index];
        bl_add_gemm_loop(algebra, &stage->depth,
                         bl_blocks_of(algebra, filter_shape->sizes[axis], axis > 1 ? 1 : kr),
                         bl_scaled(algebra, strides[axis], axis > 1 ? node->window.dilations[axis - 2] : kr));
    }
    bl_add_gemm_loop(algebra, &stage->rows, node->shape.sizes[0], strides[0]);
    for (int axis = 2; axis < rank; axis++)
        bl_add_gemm_loop(algebra, &stage->rows, node->shape.sizes[axis],
                         bl_scaled(algebra, strides[axis], node->window.strides[axis - 2]));
    stage->operands[BL_LEFT] = (bl_buffer_view){
        image.buffer, {image.access.offset, {bl_times(algebra, strides[1], filter_shape->sizes[1])}}};
    stage->image = image.access;
    if (kr == 1)
        stage->format = bl_plain_format_of(schedule, stage, node);
    finish_convolution(schedule, stage, node,
                       bl_blocks_of(algebra, filter_shape->sizes[0], stage->batch.sizes[0]->value));
}
