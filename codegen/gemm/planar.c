#include "codegen/gemm/planar.h"

#include <math.h>

#include "codegen/gemm/band.h"
#include "codegen/gemm/blocking.h"
#include "codegen/gemm/microkernels.h"
#include "ir/graph/builder.h"

enum {
    RUN_CHANNELS = 8, /* These are summed from zero, so they decide the order of a sum. */
    MOST_SUMS = 8 << 10,
    MOST_RESULTS = 2048,
    FEWEST_RESULTS = 256,
    SHORT_TASK_ELEMENTS = 4096,
    USUAL_VECTORS = 4,
    FEWEST_BUSY_ROWS = 4,
    PACKING_WORK = 4, /* For each element of the image, in multiply-adds. */
};

static bl_band_layout choose_band(const bl_planner *planner, const bl_node *node, int64_t filters,
                                  int64_t channels) {
    double results = bl_shape_hinted_count(&node->shape) / (double)filters;
    double share =
        fmin(results / (2.0 * planner->schedule->thread_count), (double)MOST_SUMS / (double)filters);
    return bl_lay_out_band(
        planner->algebra, node,
        (bl_band_request){.most_results = bl_clamp((int64_t)share, FEWEST_RESULTS, MOST_RESULTS),
                          .fewest_results = FEWEST_RESULTS,
                          .channels = channels,
                          .most_bytes = planner->schedule->caches.level1_bytes,
                          .has_pixel_lanes = true});
}

/* Small groups share a band if that fills the vectors that are turned, or spreads the cost of a short task.
 */
static int64_t count_run_groups(const bl_stage *stage, const bl_band_layout *layout, int64_t channels) {
    int64_t most = bl_band_is_turned(stage)
                       ? BL_MOST_LANES
                       : bl_clamp(SHORT_TASK_ELEMENTS / layout->channel_stride->hint, 1, BL_MOST_LANES);
    return channels > RUN_CHANNELS ? 1 : bl_clamp(most / channels, 1, stage->node->window.groups);
}

/* A step holds the sums, the pixels and one weight in registers. With one row it needs no more than sums. */
static bl_microkernel choose_tile(const bl_target *target, const bl_gemm_format *format, int64_t filters,
                                  int64_t pixels) {
    int mr = (int)bl_clamp(filters, 1, BL_MOST_MR);
    for (int rows = mr - 1; rows >= FEWEST_BUSY_ROWS; rows--)
        if (bl_round_up(filters, rows) < bl_round_up(filters, mr))
            mr = rows;
    int64_t most = mr == 1 ? BL_MOST_PIXEL_VECTORS
                           : bl_clamp((target->vector_registers - 1) / (mr + 1), 1, USUAL_VECTORS);
    int64_t needed = bl_divide_up(pixels, target->vector_bytes / bl_dtype_table[format->accumulator].bytes);
    return (bl_microkernel){.format = (int32_t)(format - target->formats),
                            .mr = mr,
                            .vectors = (int32_t)bl_clamp(needed, 1, most)};
}

static void plan_taps(bl_planner *planner, const bl_stage *stage, const bl_band_layout *layout,
                      bl_planar *planar) {
    bl_algebra *algebra = planner->algebra;
    const bl_size *const *strides = stage->operands[BL_RIGHT].access.strides;
    int bytes = bl_dtype_table[stage->node->dtype].bytes;
    int64_t taps = 1;
    for (int index = 1; index < layout->rank; index++) {
        const bl_band_axis *axis = &layout->axes[index];
        planar->tap_counts[index - 1] = bl_plan_number(planner, axis->taps);
        planar->periods[index - 1] = bl_plan_number(planner, axis->period);
        planar->plane_strides[index - 1] =
            bl_plan_argument(planner, bl_scaled(algebra, axis->plane_stride, bytes));
        planar->shift_strides[index - 1] =
            bl_plan_argument(planner, bl_scaled(algebra, axis->stride, axis->shift * bytes));
        planar->tap_strides[index - 1] =
            bl_plan_argument(planner, bl_scaled(algebra, strides[index + 2], bytes));
        taps *= axis->taps;
    }
    planar->taps = bl_plan_number(planner, taps);
    planar->tap_offsets = bl_plan_scratch(planner, bl_number(algebra, 2 * taps * (int64_t)sizeof(int64_t)));
}

void bl_plan_planar_convolution(bl_planner *planner, const bl_stage *stage, bl_kernel *kernel) {
    bl_algebra *algebra = planner->algebra;
    const bl_node *node = stage->node;
    const bl_shape *weights = &node->operands[1]->shape;
    const bl_buffer_view *image = &stage->operands[BL_LEFT], *filters = &stage->operands[BL_RIGHT];
    bl_planar *planar = &kernel->planar;
    kernel->kind = BL_KERNEL_PLANAR;
    kernel->dtype = node->dtype;
    int bytes = bl_dtype_table[node->dtype].bytes, lanes = planner->schedule->target->vector_bytes / bytes;
    int64_t filter_count = weights->sizes[0]->value / node->window.groups,
            channels = weights->sizes[1]->value;
    int64_t run = bl_clamp(channels, 1, bl_band_is_turned(stage) ? BL_MOST_LANES : RUN_CHANNELS);
    bl_band_layout layout = choose_band(planner, node, filter_count, run);
    int64_t run_groups = count_run_groups(stage, &layout, channels);
    planar->band = bl_plan_band(planner, stage, &layout, run * run_groups,
                                run_groups > 1 ? channels * node->window.groups : channels);
    plan_taps(planner, stage, &layout, planar);

    const bl_size *pitch = layout.axes[layout.rank - 1].length;
    const bl_size *pixels = bl_times(algebra, layout.axes[layout.rank - 2].block, pitch);
    bl_microkernel tiles = choose_tile(planner->schedule->target, stage->format, filter_count, pixels->hint);
    planar->tiles = bl_plan_microkernel(planner, BL_MICROKERNEL_PLANAR, node->dtype, tiles);
    planar->image = bl_plan_address(planner, image);
    planar->filters = bl_plan_address(planner, filters);
    planar->group_stride = bl_plan_argument(planner, bl_scaled(algebra, filters->access.strides[0], bytes));
    planar->filter_stride = bl_plan_argument(planner, bl_scaled(algebra, filters->access.strides[1], bytes));
    planar->channel_stride = bl_plan_argument(planner, bl_scaled(algebra, filters->access.strides[2], bytes));
    planar->groups = bl_plan_argument(planner, bl_number(algebra, node->window.groups));
    planar->filter_count = bl_plan_argument(planner, bl_number(algebra, filter_count));
    planar->channels = bl_plan_argument(planner, weights->sizes[1]);
    planar->run_groups = bl_plan_argument(planner, bl_number(algebra, run_groups));
    planar->run_channels = bl_plan_argument(planner, bl_number(algebra, run));
    planar->pitch = bl_plan_argument(planner, pitch);
    /* A tile may pass the last pixel, and the epilogue reads whole vectors. */
    const bl_size *stride = bl_scaled(
        algebra,
        bl_plus(algebra, bl_blocks_of(algebra, pixels, lanes), bl_number(algebra, tiles.vectors + 1)),
        (int64_t)lanes * bytes);
    planar->sums_stride = bl_plan_argument(planner, stride);
    planar->sums = bl_plan_scratch(planner, bl_scaled(algebra, stride, bl_round_up(filter_count, tiles.mr)));

    int element_work = bl_plan_epilogue(planner, stage->body, node->dtype, lanes, &kernel->nest);
    const bl_size *depth = bl_product_of(algebra, weights->sizes + 1, weights->rank - 1);
    int64_t block_tasks = bl_divide_up(node->window.groups, run_groups);
    planar->block_tasks = bl_plan_number(planner, block_tasks);
    planner->task_count = bl_scaled(algebra, layout.block_count, block_tasks);
    planner->work =
        bl_plus(algebra,
                bl_times(algebra, bl_count_of(algebra, &node->shape),
                         bl_plus(algebra, depth, bl_number(algebra, element_work))),
                bl_scaled(algebra, bl_count_of(algebra, &node->operands[0]->shape), PACKING_WORK));
}
