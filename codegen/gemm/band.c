#include "codegen/gemm/band.h"

#include "codegen/gemm/blocking.h"
#include "codegen/gemm/microkernels.h"

enum {
    WIDEST_RECTANGLE = 256,
    MOST_REPEATED_TAPS = 31,  /* A plane for each of more would not stay in the caches. */
    MOST_SYMBOLIC_LINES = 12, /* A run may have far longer ones than the plan expects. */
    SPARE_ELEMENTS = BL_MOST_PIXEL_VECTORS * BL_MOST_LANES
};

static const bl_size *results_along(const bl_node *node, int axis) {
    return node->shape.sizes[axis > 0 ? axis + 1 : 0];
}

/* The length of even blocks of at most `most`, a multiple of `unit`. */
static int64_t even_block(int64_t size, int64_t most, int64_t unit) {
    size = size > 0 ? size : 1;
    return size <= most ? size : bl_round_up(bl_divide_up(size, bl_divide_up(size, most)), unit);
}

/* Returns the room that is left for the axes before it. A block starts at a whole vector, for the epilogue.
 */
static int64_t cut_lines(bl_algebra *algebra, const bl_size *width, bool is_rectangle, bool is_signal,
                         int64_t room, bl_band_axis *axis) {
    int64_t most = is_rectangle && !is_signal && room > WIDEST_RECTANGLE ? WIDEST_RECTANGLE : room;
    if (bl_size_is_constant(width)) {
        axis->block = bl_number(algebra, even_block(width->value, most, BL_MOST_LANES));
        axis->block_count = bl_blocks_of(algebra, width, axis->block->value);
        return is_rectangle || axis->block == width ? room / axis->block->value : 1;
    }
    bool is_cut = is_rectangle || is_signal || 2 * width->hint > room;
    axis->block = is_cut ? bl_at_most(algebra, width, most) : width;
    axis->block_count = is_cut ? bl_blocks_of(algebra, width, most) : bl_at_most(algebra, width, 1);
    if (is_cut && (is_signal || !is_rectangle))
        return 1;
    return bl_clamp(room / bl_clamp(axis->block->hint, 1, room), 1, MOST_SYMBOLIC_LINES);
}

/* A block takes in the next axis only if it has all of those after it. Only its width is ever symbolic. */
static void choose_block(bl_algebra *algebra, const bl_node *node, bool is_rectangle, int64_t room,
                         bl_band_layout *layout) {
    int last = layout->rank - 1;
    room = cut_lines(algebra, results_along(node, last), is_rectangle, last == 1, room, &layout->axes[last]);
    layout->block_count = layout->axes[last].block_count;
    for (int index = last - 1; index >= 0; index--) {
        bl_band_axis *axis = &layout->axes[index];
        const bl_size *size = results_along(node, index);
        axis->block = bl_number(algebra, is_rectangle && index == 0 ? 1 : even_block(size->hint, room, 1));
        axis->block_count = bl_blocks_of(algebra, size, axis->block->value);
        layout->block_count = bl_times(algebra, layout->block_count, axis->block_count);
        room = axis->block == size && !is_rectangle ? room / size->value : 1;
    }
}

static int64_t overhang_of(const bl_band_axis *axis) {
    return (axis->taps - 1) / axis->period * axis->shift;
}

/* Taps share their elements unless a plane for each takes less, as under a wide dilation. Where lanes are
 * pixels, they also compute what lies between the lines, so that must be short. */
static void choose_planes(const bl_node *node, int index, bool has_pixel_lanes, bl_band_axis *axis) {
    int64_t stride = node->window.strides[index - 1], dilation = node->window.dilations[index - 1];
    axis->taps = node->operands[1]->shape.sizes[index + 1]->value;
    axis->step = has_pixel_lanes ? stride : 1;
    axis->advance = stride / axis->step;
    while (axis->period < axis->taps && axis->period * dilation % axis->step != 0)
        axis->period++;
    axis->shift = axis->period * dilation / axis->step;
    double results = (double)axis->block->hint, overhang = (double)overhang_of(axis);
    bool is_last = index == node->shape.rank - 2;
    if ((double)axis->period * ((results - 1) * (double)axis->advance + 1 + overhang) >
            (double)axis->taps * results ||
        (has_pixel_lanes && is_last && index > 1 && 2 * overhang > results &&
         axis->taps <= MOST_REPEATED_TAPS)) {
        axis->period = axis->taps;
        axis->advance = 1;
        axis->step = stride;
    }
}

static bl_band_layout lay_out(bl_algebra *algebra, const bl_node *node, bool has_pixel_lanes,
                              int64_t most_results) {
    bl_band_layout layout = {.rank = node->shape.rank - 1};
    for (int axis = 0; axis < layout.rank; axis++)
        layout.axes[axis] = (bl_band_axis){.taps = 1, .period = 1, .advance = 1, .step = 1};
    choose_block(algebra, node, has_pixel_lanes, bl_round_up(most_results, BL_MOST_LANES), &layout);
    const bl_size *count = algebra->one;
    for (int index = layout.rank - 1; index >= 0; index--) {
        bl_band_axis *axis = &layout.axes[index];
        if (index > 0)
            choose_planes(node, index, has_pixel_lanes, axis);
        axis->length = bl_plus(algebra, bl_scaled(algebra, axis->block, axis->advance),
                               bl_number(algebra, 1 - axis->advance + overhang_of(axis)));
        axis->stride = count;
        count = bl_times(algebra, count, axis->length);
    }
    for (int index = layout.rank - 1; index >= 0; index--) {
        layout.axes[index].plane_stride = count;
        count = bl_scaled(algebra, count, layout.axes[index].period);
    }
    /* An odd number of lines, so that the channels visit every set of the cache. */
    int64_t line = BL_LINE_BYTES / bl_dtype_table[node->dtype].bytes;
    count = bl_plus(algebra, count, bl_number(algebra, has_pixel_lanes ? SPARE_ELEMENTS : BL_MOST_LANES));
    layout.channel_stride =
        bl_plus(algebra, bl_scaled(algebra, bl_blocks_of(algebra, count, 2 * line), 2 * line),
                bl_number(algebra, line));
    return layout;
}

bl_band_layout bl_lay_out_band(bl_algebra *algebra, const bl_node *node, bl_band_request request) {
    int64_t most_elements = request.most_bytes / request.channels / bl_dtype_table[node->dtype].bytes;
    for (int64_t results = request.most_results;; results = results * 3 / 4) {
        bl_band_layout layout = lay_out(algebra, node, request.has_pixel_lanes, results);
        if (layout.channel_stride->hint <= most_elements || results * 3 / 4 < request.fewest_results)
            return layout;
    }
}

static bool is_dense_along(const bl_access *access, const bl_shape *shape, int axis) {
    return bl_size_is(access->strides[axis], 1) || bl_size_is(shape->sizes[axis], 1);
}

bool bl_can_pack_band(const bl_target *target, const bl_buffer_view *image, const bl_shape *shape,
                      bl_dtype dtype) {
    if (image->buffer == NULL)
        return false;
    bl_dtype stored = image->buffer->dtype;
    return (stored == dtype || bl_target_has_masked_moves(target, bl_dtype_table[stored].bytes)) &&
           (is_dense_along(&image->access, shape, shape->rank - 1) ||
            is_dense_along(&image->access, shape, 1));
}

bool bl_band_is_turned(const bl_stage *stage) {
    return !is_dense_along(&stage->image, &stage->node->operands[0]->shape, stage->node->shape.rank - 1);
}

static bl_kernel_word plan_geometry(bl_planner *planner, const bl_stage *stage,
                                    const bl_band_layout *layout) {
    bl_algebra *algebra = planner->algebra;
    const bl_node *node = stage->node;
    int bytes = bl_dtype_table[stage->operands[BL_LEFT].buffer->dtype].bytes;
    bl_kernel_word first = bl_plan_argument(planner, bl_scaled(algebra, stage->image.strides[1], bytes));
    for (int index = 0; index < layout->rank; index++) {
        const bl_band_axis *axis = &layout->axes[index];
        int own = index > 0 ? index + 1 : 0;
        const bl_size *words[BL_BAND_WORDS] = {
            [BL_BAND_PIXELS] = node->operands[0]->shape.sizes[own],
            [BL_BAND_PIXEL_STRIDE] = bl_scaled(algebra, stage->image.strides[own], bytes),
            [BL_BAND_PADDING] = bl_number(algebra, index > 0 ? node->window.padding[index - 1] : 0),
            [BL_BAND_STRIDE] = bl_number(algebra, index > 0 ? node->window.strides[index - 1] : 1),
            [BL_BAND_DILATION] = bl_number(algebra, index > 0 ? node->window.dilations[index - 1] : 1),
            [BL_BAND_PLANES] = bl_number(algebra, axis->period),
            [BL_BAND_STEP] = bl_number(algebra, axis->step),
            [BL_BAND_LENGTH] = axis->length,
        };
        for (int word = 0; word < BL_BAND_WORDS; word++)
            bl_plan_argument(planner, words[word]);
    }
    return first;
}

bl_band bl_plan_band(bl_planner *planner, const bl_stage *stage, const bl_band_layout *layout,
                     int64_t channels, int64_t all_channels) {
    bl_algebra *algebra = planner->algebra;
    const bl_node *node = stage->node;
    int bytes = bl_dtype_table[node->dtype].bytes, lanes = planner->schedule->target->vector_bytes / bytes;
    bl_band band = {.rank = layout->rank, .geometry = plan_geometry(planner, stage, layout)};
    for (int axis = 0; axis < layout->rank; axis++) {
        band.results[axis] = bl_plan_argument(planner, results_along(node, axis));
        band.blocks[axis] = bl_plan_argument(planner, layout->axes[axis].block);
        band.block_counts[axis] = bl_plan_argument(planner, layout->axes[axis].block_count);
    }
    bl_microkernel packer = {.spatial_rank = layout->rank - 1,
                             .source_dtype = stage->operands[BL_LEFT].buffer->dtype};
    if (bl_band_is_turned(stage)) {
        packer.packing = BL_PACK_TRANSPOSED;
        packer.group_channels = (int32_t)bl_clamp(channels, 1, lanes);
        packer.has_tail = all_channels % packer.group_channels != 0 || channels % packer.group_channels != 0;
        channels = bl_round_up(channels, packer.group_channels);
        band.zeros = bl_plan_zeros(planner, BL_LINE_BYTES);
    } else {
        int64_t step = layout->axes[layout->rank - 1].step;
        packer.packing = step <= BL_WIDEST_SHUFFLED_STRIDE ? BL_PACK_ROWS : BL_PACK_STRIDED;
        packer.steps = packer.packing == BL_PACK_ROWS ? (int32_t)step : 0;
    }
    band.pack = bl_plan_microkernel(planner, BL_MICROKERNEL_BAND, node->dtype, packer);
    const bl_size *stride = bl_scaled(algebra, layout->channel_stride, bytes);
    band.channel_stride = bl_plan_argument(planner, stride);
    band.place = bl_plan_scratch(planner, bl_scaled(algebra, stride, channels));
    return band;
}
