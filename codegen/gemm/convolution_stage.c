/* The stage of a convolution: a product whose rows are pixels, and whose depth is the channels and the
 * window. */
#include <stdlib.h>

#include "codegen/gemm/band.h"
#include "codegen/gemm/blocking.h"
#include "codegen/gemm/convolution.h"
#include "codegen/gemm/stages.h"
#include "codegen/loops/fuse.h"
#include "ir/graph/builder.h"
#include "ir/graph/stride_guess.h"

/* Fewer do not repay a copy of the filters. */
enum { FEWEST_PIXELS_FOR_STEPS = 48 };

/* Orders the axes of one filter as they lie. Returns their common stride, or NULL if they have gaps. */
static const bl_size *order_filter_axes(bl_algebra *algebra, const bl_shape *shape, const bl_access *access,
                                        int *order) {
    bl_order_by_stride(access->strides + 1, shape->rank - 1, order);
    bl_loop_group joined = {0};
    for (int index = 0; index < shape->rank - 1; index++) {
        order[index]++;
        bl_add_gemm_loop(algebra, &joined, shape->sizes[order[index]], access->strides[order[index]]);
    }
    if (joined.loops.rank > 1)
        return NULL;
    return joined.loops.rank == 1 ? joined.strides[0] : algebra->one;
}

/* A derivative's filters have their first two axes exchanged. The copy reads them as they lie. */
static bl_buffer_view join_filter_axes(bl_schedule *schedule, bl_node *filters, const bl_access *access) {
    if (filters->op != BL_OP_VIEW || access->strides[0]->hint >= access->strides[1]->hint)
        return bl_place_densely(schedule, filters);
    int order[BL_MAX_RANK];
    for (int axis = 0; axis < filters->shape.rank; axis++)
        order[axis] = (axis + 1) % filters->shape.rank;
    return bl_copy_in_order(schedule, filters, order);
}

static void order_channels_last(int rank, int *order) {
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
    order_channels_last(rank, order);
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
    order_channels_last(image->shape.rank, order);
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

/* An indirection table has its taps in the order of the axes, and the channels are all before or all after
 * them. Returns false if `order` is neither. */
static bool note_tap_order(bl_stage *stage, const bl_shape *filters, const int *order) {
    int last = 0;
    bool has_channels = false, has_taps_before = false, has_taps_after = false;
    for (int index = 0; index < filters->rank - 1; index++) {
        int axis = order[index];
        if (bl_size_is(filters->sizes[axis], 1))
            continue;
        if (axis > 1 && axis < last)
            return false;
        has_channels |= axis == 1;
        has_taps_before |= axis > 1 && !has_channels;
        has_taps_after |= axis > 1 && has_channels;
        last = axis > 1 ? axis : last;
    }
    stage->has_taps_first = has_channels && has_taps_before;
    return !(has_taps_before && has_taps_after);
}

static bool list_tap_places(const bl_shape *shape, const bl_access *access, bl_tap_places *places) {
    *places = (bl_tap_places){.count = 1};
    for (int axis = shape->rank - 1; axis > 1; axis--) {
        const bl_size *stride = access->strides[axis];
        int count = places->count;
        if (!bl_size_is_constant(stride) || !bl_size_is_constant(shape->sizes[axis]) ||
            shape->sizes[axis]->value == 0 || shape->sizes[axis]->value > BL_MOST_LISTED_TAPS / count ||
            llabs(stride->value) > INT16_MAX / BL_MAX_SPATIAL_RANK / shape->sizes[axis]->value)
            return false;
        for (; places->count < count * shape->sizes[axis]->value; places->count++)
            places->offsets[places->count] =
                (int16_t)(places->offsets[places->count - count] + stride->value);
    }
    return true;
}

/* Lets the packer pick the taps of live filters from where they lie, in the order [channel][tap]. That serves
 * the flipped ones of a transposed convolution, and steps of two channels. Returns the stride along K, or
 * NULL if it cannot. */
static const bl_size *pick_taps(bl_schedule *schedule, bl_stage *stage, const bl_shape *shape, int kr,
                                int *order) {
    bl_algebra *algebra = &schedule->algebra;
    bl_buffer_view *layout = &stage->operands[BL_RIGHT];
    bl_tap_places *places = bl_schedule_allocate(schedule, sizeof *places);
    if (places == NULL || stage->kind == BL_STAGE_DEPTHWISE || layout->buffer->is_known || kr > 2 ||
        !list_tap_places(shape, &layout->access, places))
        return NULL;
    const bl_size *k_stride =
        bl_exact_quotient(algebra, layout->access.strides[1], bl_number(algebra, places->count));
    const bl_size *n_stride = bl_exact_quotient(algebra, layout->access.strides[0], bl_number(algebra, kr));
    if (k_stride == NULL || n_stride == NULL || n_stride == algebra->one)
        return NULL;
    layout->access.strides[0] = n_stride;
    for (int axis = 1; axis < shape->rank; axis++)
        order[axis - 1] = axis;
    stage->has_taps_first = false;
    stage->tap_places = places;
    return k_stride;
}

/* Returns the stride along K, or NULL after a failure. */
static const bl_size *place_filters(bl_schedule *schedule, bl_stage *stage, bl_node *filters, int *order) {
    bl_algebra *algebra = &schedule->algebra;
    bl_buffer_view *layout = &stage->operands[BL_RIGHT];
    *layout = bl_place_gemm_operand(schedule, filters, true);
    for (int attempt = 0; attempt < 2 && !bl_algebra_has_failed(algebra); attempt++) {
        const bl_size *stride = order_filter_axes(algebra, &filters->shape, &layout->access, order);
        if (stride != NULL && (!stage->is_indirect || note_tap_order(stage, &filters->shape, order)))
            return stride;
        if ((stride = pick_taps(schedule, stage, &filters->shape, 1, order)) != NULL)
            return stride;
        *layout = join_filter_axes(schedule, filters, &layout->access);
    }
    bl_algebra_expect(algebra, false);
    return NULL;
}

static bool was_cast_from(const bl_node *node, bl_dtype dtype) {
    return node->op == BL_OP_CAST && node->operands[0]->dtype == dtype;
}

/* The row of the target's table whose steps take several channels at once, or NULL if none suits. */
static const bl_gemm_format *find_format_of_steps(const bl_schedule *schedule, const bl_node *node) {
    const bl_size *channels = node->operands[1]->shape.sizes[1];
    if (!bl_size_is_constant(channels) ||
        bl_shape_hinted_count(&node->shape) < FEWEST_PIXELS_FOR_STEPS * (double)node->shape.sizes[1]->hint)
        return NULL;
    for (const bl_gemm_format *format = schedule->target->formats; format->microkernels != NULL; format++)
        if (format->kr > 1 && format->multiply_matrices == NULL && format->accumulator == node->dtype &&
            channels->value % format->kr == 0 && was_cast_from(node->operands[0], format->a) &&
            was_cast_from(node->operands[1], format->b) && bl_may_use_format(schedule, format))
            return format;
    return NULL;
}

/* Best as [filter][window][channels], with no gaps. The strides between filters and along K then count steps.
 */
static const bl_size *place_filters_in_steps(bl_schedule *schedule, bl_stage *stage, bl_node *filters,
                                             int *order) {
    bl_algebra *algebra = &schedule->algebra;
    const bl_shape *shape = &filters->shape;
    int wanted[BL_MAX_RANK];
    order_channels_last(shape->rank, wanted);
    memcpy(order, wanted + 1, (size_t)(shape->rank - 1) * sizeof *order);
    bl_access dense = bl_access_in_order(algebra, shape, wanted);
    bl_buffer_view *layout = &stage->operands[BL_RIGHT];
    bool is_found = bl_find_in_memory(schedule, filters, false, layout), is_ready = is_found;
    for (int axis = 0; is_ready && axis < shape->rank; axis++)
        is_ready = bl_size_is(shape->sizes[axis], 1) || layout->access.strides[axis] == dense.strides[axis];
    const bl_size *k_stride =
        is_found && !is_ready ? pick_taps(schedule, stage, shape, stage->format->kr, order) : NULL;
    if (k_stride != NULL)
        return k_stride;
    if (!is_ready)
        *layout = bl_copy_in_order(schedule, filters, wanted);
    layout->access.strides[0] =
        bl_blocks_of(algebra, bl_product_of(algebra, shape->sizes + 1, shape->rank - 1), stage->format->kr);
    note_tap_order(stage, shape, order);
    return algebra->one;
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
    stage->operands[BL_RIGHT] = bl_place_gemm_operand(schedule, node->operands[1], false);
    if (bl_algebra_has_failed(&schedule->algebra))
        return;
    stage->image = stage->operands[BL_LEFT].access;
    stage->format = bl_plain_format_of(schedule, stage, node);
    bl_access dense = bl_access_in_order(&schedule->algebra, &node->shape, NULL);
    bl_append_with_epilogue(schedule, stage, node, &node->shape, &dense, &dense);
}

/* A depthwise one counts as a single group. */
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
    int *order = stage->filter_order, kr = stage->format != NULL ? stage->format->kr : 1;
    bl_buffer_view image = kr > 1 ? place_channels_last(schedule, node->operands[0]->operands[0])
                                  : place_image(schedule, stage, node);
    const bl_size *k_stride =
        kr > 1 ? place_filters_in_steps(schedule, stage, node->operands[1]->operands[0], order)
               : place_filters(schedule, stage, node->operands[1], order);
    if (k_stride == NULL || bl_algebra_has_failed(algebra))
        return;
    const bl_size *const *strides = image.access.strides;
    int rank = node->shape.rank;
    for (int index = 0; index < rank - 1; index++) {
        int axis = order[index];
        bl_add_gemm_loop(algebra, &stage->depth,
                         bl_blocks_of(algebra, filter_shape->sizes[axis], axis > 1 ? 1 : kr),
                         bl_scaled(algebra, strides[axis], axis > 1 ? node->window.dilations[axis - 2] : kr));
    }
    bl_add_gemm_loop(algebra, &stage->rows, node->shape.sizes[0], strides[0]);
    for (int axis = 2; axis < rank; axis++)
        bl_add_gemm_loop(algebra, &stage->rows, node->shape.sizes[axis],
                         bl_scaled(algebra, strides[axis], node->window.strides[axis - 2]));
    int64_t groups = stage->kind == BL_STAGE_DEPTHWISE ? 1 : node->window.groups;
    const bl_size *columns = bl_blocks_of(algebra, filter_shape->sizes[0], groups);
    bl_access *filters = &stage->operands[BL_RIGHT].access;
    *filters = (bl_access){filters->offset,
                           {bl_times(algebra, filters->strides[0], columns), k_stride, filters->strides[0]}};
    stage->operands[BL_LEFT] = (bl_buffer_view){
        image.buffer, {image.access.offset, {bl_times(algebra, strides[1], filter_shape->sizes[1])}}};
    stage->image = image.access;
    stage->batch = (bl_shape){1, {bl_number(algebra, groups)}};
    if (kr == 1)
        stage->format = bl_plain_format_of(schedule, stage, node);
    finish_convolution(schedule, stage, node, columns);
}
