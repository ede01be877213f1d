/* How a contraction is cut into tasks. A task is one panel for one block of rows, or for attention the whole
 * block. A kernel joins the tasks of its range into blocks again, so small tasks cost few threads nothing. */
#include <math.h>

#include "codegen/gemm/attention.h"
#include "codegen/gemm/band.h"
#include "codegen/gemm/blocking.h"
#include "codegen/gemm/convolution.h"
#include "codegen/gemm/gemm.h"
#include "codegen/gemm/microkernels.h"
#include "codegen/gemm/planar.h"
#include "codegen/gemm/quantized.h"
#include "codegen/gemm/stages.h"
#include "codegen/gemm/winograd.h"

enum {
    MANY_THREADS = 16, /* The tasks suit these too, since a plan may outlive a thread count or be exported. */
    FEWEST_SPLIT_ROWS = 24,
    FEWEST_NARROWING_THREADS = 4,
    /* What it costs a block to get its panels, in rows. With fewer rows than that, a GEMM waits on memory. */
    PACKING_ROWS = 12,
    GATHERING_ROWS = 36,
    FETCHING_ROWS = 3,
    AMORTIZING_ROWS = 16 * PACKING_ROWS, /* With these, that cost is small. */
    EXP_WORK = 24,
    MOST_SHALLOW_K = 128,
    MOST_SHALLOW_NC = 256,
    MOST_FUSED_K = 192,
    FEWEST_FUSED_RESULTS = 16 << 10,
    MOST_SLIDING_WIDTH = 9, /* Its taps are unrolled. */
    WINOGRAD_ROWS = 102,
    KNOWN_WINOGRAD_ROWS = 30,
    TRANSFORMING_ROWS = 4,       /* What it costs to transform a point of the filters. */
    FEWEST_UNSTALLED_TILES = 15, /* Fewer wait for transformed filters to come from memory. */
    MOST_LARGE_TILE_WEIGHTS = 1 << 20,
    WINOGRAD_NC = 64,
    LEAST_WINOGRAD_KC = 64,
    MOST_WINOGRAD_KC = 256,
    WINOGRAD_PACKED_CHANNELS = 16,
};

static const bl_size *plan_walk(bl_planner *planner, const bl_loop_group *group, int bytes, bl_walk *walk) {
    const bl_size *count = bl_count_of(planner->algebra, &group->loops);
    walk->rank = group->loops.rank;
    walk->count = bl_plan_size(planner, count);
    for (int loop = 0; loop < walk->rank; loop++) {
        walk->extents[loop] = bl_plan_size(planner, group->loops.sizes[loop]);
        walk->strides[loop] = bl_plan_size(planner, bl_scaled(planner->algebra, group->strides[loop], bytes));
    }
    return count;
}

/* What the choice of row blocks depends on. */
typedef struct row_split {
    int64_t most_rows;
    int64_t block_tasks; /* For each block, through the whole batch. */
    int64_t overhead_rows;
    double row_work; /* Through the whole batch. */
} row_split;

/* The processor time of `threads` threads, in rows of a task, until the last of them is done. */
static double cost_on(int64_t threads, const bl_gemm_problem *problem, const row_split *split,
                      int64_t blocks) {
    double affordable = split->row_work * (double)problem->m->value / BL_WORK_PER_THREAD;
    if ((double)threads > affordable)
        threads = affordable > 1 ? (int64_t)affordable : 1;
    double rows = (double)problem->m->value / (double)blocks;
    return (double)bl_round_up(blocks * split->block_tasks, threads) * (rows + (double)split->overhead_rows);
}

static int64_t count_fixed_blocks(const bl_planner *planner, const bl_gemm_problem *problem,
                                  const row_split *split) {
    int64_t tiles = bl_divide_up(problem->m->value, problem->mr);
    int64_t fewest = bl_divide_up(tiles, bl_divide_up(split->most_rows, problem->mr)), best = fewest;
    int64_t threads = planner->schedule->thread_count;
    double least = 0;
    for (int64_t blocks = fewest; blocks < fewest + MANY_THREADS + threads; blocks++) {
        if (blocks > fewest && blocks * FEWEST_SPLIT_ROWS > problem->m->value)
            break;
        double cost =
            3 * cost_on(threads, problem, split, blocks) + cost_on(MANY_THREADS, problem, split, blocks);
        if (blocks == fewest || cost < least) {
            least = cost;
            best = blocks;
        }
    }
    return best;
}

const bl_size *bl_matrices_read(bl_planner *planner, const bl_gemm_problem *problem) {
    const bl_size *count = bl_count_of(planner->algebra, problem->batch);
    return problem->ragged != NULL ? bl_smaller(planner->algebra, count, problem->m) : count;
}

/* Only the kernel sees the runs. This is the most blocks that they can have, and the rest are empty. */
static const bl_size *plan_runs(bl_planner *planner, bl_gemm_problem *problem, const row_split *split,
                                bl_contraction *contraction) {
    bl_algebra *algebra = planner->algebra;
    int64_t rows =
        bl_size_is_constant(problem->m) ? bl_clamp(problem->m->value, 1, split->most_rows) : split->most_rows;
    problem->mc = bl_round_up(rows, problem->mr);
    contraction->runs = (bl_runs){.ends = bl_plan_address(planner, &problem->ragged->operands[BL_RUN_ENDS]),
                                  .count = bl_plan_argument(planner, problem->batch->sizes[0]),
                                  .block_tiles = bl_plan_number(planner, problem->mc / problem->mr)};
    const bl_size *further =
        bl_plus(algebra, bl_blocks_of(algebra, problem->m, problem->mc), bl_number(algebra, -1));
    return bl_smaller(
        algebra, problem->m,
        bl_plus(algebra, problem->batch->sizes[0], bl_at_least(algebra, further, algebra->zero)));
}

/* Sets MC, and returns the count of blocks. */
static const bl_size *plan_row_blocks(bl_planner *planner, bl_gemm_problem *problem, const row_split *split,
                                      bl_contraction *contraction) {
    bl_algebra *algebra = planner->algebra;
    const bl_size *blocks;
    if (problem->ragged != NULL) {
        blocks = plan_runs(planner, problem, split, contraction);
    } else if (bl_size_is_constant(problem->m)) {
        blocks = bl_number(algebra, count_fixed_blocks(planner, problem, split));
        int64_t tiles =
            bl_divide_up(bl_divide_up(problem->m->value, problem->mr), blocks->value > 0 ? blocks->value : 1);
        problem->mc = bl_clamp(tiles * problem->mr, 1, problem->m->value);
    } else {
        /* More than the caches ask for, if there are rows enough and the threads would lack tasks. */
        int64_t wanted = bl_divide_up(2L * planner->schedule->thread_count,
                                      split->block_tasks > 0 ? split->block_tasks : 1);
        problem->mc = bl_round_up(split->most_rows, problem->mr);
        blocks = bl_at_least(
            algebra, bl_blocks_of(algebra, problem->m, problem->mc),
            bl_at_most(algebra, bl_blocks_of(algebra, problem->m, 2L * FEWEST_SPLIT_ROWS), wanted));
    }
    contraction->mr = problem->mr;
    contraction->row_blocks = bl_plan_gemm_size(planner, problem, blocks);
    return blocks;
}

static int64_t count_packing_rows(const bl_gemm_problem *problem) {
    /* Of the elements that it turns, a packer of windows stores only the taps. */
    if (problem->tap_places != NULL)
        return PACKING_ROWS * bl_divide_up(BL_MOST_LANES, problem->tap_places->count);
    return problem->gathering != NULL && bl_choose_packer(problem).packing == BL_PACK_STRIDED ? GATHERING_ROWS
                                                                                              : PACKING_ROWS;
}

/* With short blocks every thread would pack every panel, and use it for a few rows only. */
static bool gains_from_sharing_out_panels(const bl_planner *planner, const bl_gemm_problem *problem) {
    int64_t threads = planner->schedule->thread_count;
    return threads >= FEWEST_NARROWING_THREADS && problem->n->hint > problem->nr &&
           problem->m->hint < threads * AMORTIZING_ROWS;
}

/* For a kernel whose tasks are panels. */
static row_split split_for_panels(bl_planner *planner, const bl_gemm_problem *problem, int64_t most_rows) {
    int64_t batch = bl_count_of(planner->algebra, problem->batch)->hint;
    bool is_packed =
        problem->is_prepacked || (problem->keeps_panels && !gains_from_sharing_out_panels(planner, problem));
    return (row_split){.most_rows = most_rows,
                       .block_tasks = batch * bl_divide_up(problem->n->hint, problem->nr),
                       .overhead_rows = is_packed ? FETCHING_ROWS : count_packing_rows(problem),
                       .row_work = (double)batch * (double)problem->n->hint * (double)problem->k->hint};
}

/* Sets the tasks, and sets aside C for blocks of `rows` by `nc`. */
static void plan_panel_tasks(bl_planner *planner, const bl_gemm_problem *problem, const bl_size *row_blocks,
                             const bl_size *rows, const bl_size *nc, bl_contraction *contraction) {
    bl_algebra *algebra = planner->algebra;
    int nr = contraction->gemm.nr;
    const bl_size *panels = bl_blocks_of(algebra, problem->n, nr);
    if (bl_size_is_constant(problem->n))
        nc = bl_at_most(algebra, nc, problem->n->value);
    contraction->panel_count = bl_plan_gemm_size(planner, problem, panels);
    contraction->last_block = bl_plan_scratch(planner, bl_number(algebra, sizeof(int64_t)));
    contraction->block_panels = bl_plan_argument(planner, bl_blocks_of(algebra, nc, nr));
    bl_plan_c(planner, problem, &contraction->gemm, rows, nc);
    if (problem->ragged == NULL)
        row_blocks = bl_times(algebra, bl_count_of(algebra, problem->batch), row_blocks);
    planner->task_count = bl_times(algebra, row_blocks, panels);
}

void bl_plan_panel_tasks(bl_planner *planner, bl_gemm_problem *problem, int64_t most_rows, int64_t nc,
                         bl_contraction *contraction) {
    row_split split = split_for_panels(planner, problem, most_rows);
    const bl_size *row_blocks = plan_row_blocks(planner, problem, &split, contraction);
    plan_panel_tasks(planner, problem, row_blocks,
                     bl_number(planner->algebra, bl_round_up(problem->mc, problem->mr)),
                     bl_number(planner->algebra, nc), contraction);
}

/* With a short K, moving C costs as much as computing it. So a block is small enough to stay in L1, and as
 * wide as it can be, so that the epilogue meets long rows. Returns MC. */
static int64_t fit_block_to_l1(const bl_planner *planner, const bl_gemm_problem *problem, int64_t *nc) {
    /* Fused tiles keep C out of memory. */
    int64_t scale = problem->fused_tile != NULL ? 4 : 1;
    int64_t panels = bl_divide_up(problem->n->hint, problem->nr);
    panels = bl_divide_up(panels, bl_divide_up(panels, bl_divide_up(scale * MOST_SHALLOW_NC, problem->nr)));
    *nc = panels * problem->nr;
    int64_t rows =
        planner->schedule->caches.level1_bytes * scale / 2 / (panels * bl_panel_row_bytes(problem));
    return bl_clamp(rows, FEWEST_SPLIT_ROWS, bl_most_block_rows(planner, problem));
}

/* The windows of a convolution, for blocks of up to `rows` of them. */
typedef struct windows {
    const bl_size *counts[BL_MAX_SPATIAL_RANK];
    int64_t taps[BL_MAX_SPATIAL_RANK], strides[BL_MAX_SPATIAL_RANK];
    int64_t rows;
} windows;

static windows windows_of(const bl_node *node, int64_t rows) {
    windows result = {.rows = rows};
    for (int axis = 0; axis < node->shape.rank - 2; axis++) {
        result.counts[axis] = node->shape.sizes[axis + 2];
        result.taps[axis] = node->operands[1]->shape.sizes[axis + 2]->value;
        result.strides[axis] = node->window.strides[axis];
    }
    return result;
}

static bl_indirection plan_indirection(bl_planner *planner, const bl_stage *stage, const windows *wanted) {
    bl_algebra *algebra = planner->algebra;
    const bl_node *node = stage->node;
    const bl_shape *image = &node->operands[0]->shape;
    int rank = image->rank - 2, bytes = bl_dtype_table[stage->format->a].bytes;
    bl_indirection result = {
        .geometry = bl_plan_argument(planner, bl_scaled(algebra, stage->image.strides[0], bytes))};
    int64_t taps = 1;
    for (int axis = 0; axis < rank; axis++) {
        const bl_size *words[BL_AXIS_WORDS] = {
            [BL_AXIS_RESULTS] = wanted->counts[axis],
            [BL_AXIS_TAPS] = bl_number(algebra, wanted->taps[axis]),
            [BL_AXIS_STRIDE] = bl_number(algebra, wanted->strides[axis]),
            [BL_AXIS_DILATION] = bl_number(algebra, node->window.dilations[axis]),
            [BL_AXIS_PADDING] = bl_number(algebra, node->window.padding[axis]),
            [BL_AXIS_PIXELS] = image->sizes[axis + 2],
            [BL_AXIS_PIXEL_STRIDE] = bl_scaled(algebra, stage->image.strides[axis + 2], bytes),
        };
        for (int word = 0; word < BL_AXIS_WORDS; word++)
            bl_plan_argument(planner, words[word]);
        taps *= wanted->taps[axis];
    }
    int64_t tap_stride =
        (bl_round_up(wanted->rows, BL_TABLE_LANES) + BL_TABLE_LANES) * (int64_t)sizeof(int64_t);
    result.fill = bl_plan_microkernel(planner, BL_MICROKERNEL_INDIRECTION, BL_INT64,
                                      (bl_microkernel){.spatial_rank = rank});
    result.zeros = bl_plan_zeros(planner, bl_round_up(image->sizes[1]->value * bytes, BL_LINE_BYTES));
    result.tap_stride = bl_plan_number(planner, tap_stride);
    result.table = bl_plan_scratch(planner, bl_number(algebra, (taps + rank + 1) * tap_stride));
    return result;
}

static void plan_row_indirection(bl_planner *planner, const bl_stage *stage, int64_t rows,
                                 bl_contraction *contraction) {
    windows wanted = windows_of(stage->node, rows);
    contraction->indirection = plan_indirection(planner, stage, &wanted);
    contraction->gemm.row_offsets = contraction->indirection.table;
    contraction->gemm.tap_stride = contraction->indirection.tap_stride;
}

/* Makes the blocks of rows those of a band, of about MC each. Returns their count, and sets their most rows.
 */
static const bl_size *plan_band(bl_planner *planner, const bl_stage *stage, bl_gemm_problem *problem,
                                bl_contraction *contraction, const bl_size **block_rows) {
    bl_algebra *algebra = planner->algebra;
    const bl_size *channels = stage->node->operands[1]->shape.sizes[1];
    bl_band_layout layout =
        bl_lay_out_band(algebra, stage->node,
                        (bl_band_request){.most_results = problem->mc,
                                          .fewest_results = AMORTIZING_ROWS / 2,
                                          .channels = channels->value,
                                          .most_bytes = planner->schedule->caches.level2_bytes / 2});
    bl_loop_group rows = {0}, depth = {0};
    for (int index = 0; index < layout.rank; index++) {
        const bl_band_axis *axis = &layout.axes[index];
        bl_add_gemm_loop(algebra, &rows, axis->block, bl_scaled(algebra, axis->stride, axis->advance));
        axis = &layout.axes[stage->filter_order[index] - 1];
        if (axis == layout.axes)
            bl_add_gemm_loop(algebra, &depth, channels, layout.channel_stride);
        else
            bl_add_gemm_loop(algebra, &depth, bl_number(algebra, axis->taps),
                             axis->period > 1 ? axis->plane_stride
                                              : bl_scaled(algebra, axis->stride, axis->shift));
    }
    int bytes = bl_dtype_table[stage->node->dtype].bytes;
    *block_rows = plan_walk(planner, &rows, bytes, &contraction->band_rows);
    plan_walk(planner, &depth, bytes, &contraction->k);
    contraction->band = bl_plan_band(planner, stage, &layout, channels->value, channels->value);
    contraction->band_channels = bl_plan_argument(planner, channels);
    contraction->row_blocks = bl_plan_gemm_size(planner, problem, layout.block_count);
    problem->mc = bl_clamp((*block_rows)->hint, 1, INT32_MAX);
    return layout.block_count;
}

/* Each of these plans the tasks, and returns the work for one row. */

static const bl_size *plan_gemm(bl_planner *planner, const bl_stage *stage, bl_gemm_problem *problem,
                                bl_contraction *contraction) {
    bl_algebra *algebra = planner->algebra;
    int64_t most_rows = bl_most_block_rows(planner, problem), shallow_nc = 0;
    if (bl_panels_fit_l2(planner, problem) && problem->ragged == NULL) {
        if (problem->k->value <= MOST_SHALLOW_K || problem->fused_tile != NULL)
            most_rows = fit_block_to_l1(planner, problem, &shallow_nc);
        problem->keeps_panels = !problem->is_prepacked && !stage->is_swapped &&
                                (problem->fused_tile != NULL || problem->m->hint > 2 * most_rows);
        if (!problem->is_prepacked &&
            (!problem->keeps_panels || gains_from_sharing_out_panels(planner, problem))) {
            most_rows = bl_most_block_rows(planner, problem);
            shallow_nc = 0;
        }
    }
    row_split split = split_for_panels(planner, problem, most_rows);
    const bl_size *row_blocks = plan_row_blocks(planner, problem, &split, contraction);
    const bl_size *rows = bl_at_most(algebra, problem->m, problem->mc);
    if (stage->has_band)
        row_blocks = plan_band(planner, stage, problem, contraction, &rows);
    const bl_size *nc = bl_plan_gemm(planner, problem, &contraction->gemm);
    if (stage->is_indirect)
        plan_row_indirection(planner, stage, problem->mc, contraction);
    else if (stage->has_band && !bl_size_is_constant(rows))
        contraction->gemm.row_offsets = bl_plan_scratch(planner, bl_scaled(algebra, rows, sizeof(int64_t)));
    plan_panel_tasks(planner, problem, row_blocks, rows, shallow_nc > 0 ? bl_number(algebra, shallow_nc) : nc,
                     contraction);
    return bl_times(algebra, problem->k, problem->n);
}

/* The window's width if each result's pixels are its neighbour's, moved by one. Otherwise zero. */
static int sliding_width(const bl_node *node) {
    int last = node->shape.rank - 3;
    const bl_size *const *filters = node->operands[1]->shape.sizes;
    int64_t width = filters[last + 2]->value;
    bool slides = filters[1]->value == 1 && filters[0]->value == node->window.groups &&
                  node->window.strides[last] == 1 && node->window.dilations[last] == 1;
    return slides && width > 1 && width <= MOST_SLIDING_WIDTH ? (int)width : 0;
}

static const bl_size *plan_depthwise(bl_planner *planner, const bl_stage *stage, bl_gemm_problem *problem,
                                     bl_contraction *contraction) {
    enum { TAP_WORK = 2 };
    bl_algebra *algebra = planner->algebra;
    int64_t nc;
    problem->keeps_panels = !problem->is_prepacked;
    problem->segment = 0;
    row_split split = split_for_panels(planner, problem, fit_block_to_l1(planner, problem, &nc));
    const bl_size *row_blocks = plan_row_blocks(planner, problem, &split, contraction);
    bl_plan_panels(planner, problem, &contraction->gemm, 0);
    plan_row_indirection(planner, stage, problem->mc, contraction);
    int64_t channels = stage->node->operands[1]->shape.sizes[1]->value;
    bl_microkernel microkernel = {.has_tail = problem->n->value % problem->nr != 0,
                                  .group_channels = (int32_t)channels,
                                  .group_filters = (int32_t)(problem->n->value / stage->node->window.groups),
                                  .has_taps_first = stage->has_taps_first,
                                  .spatial_rank = stage->node->shape.rank - 2,
                                  .window_width = sliding_width(stage->node)};
    contraction->depthwise =
        bl_plan_format_microkernel(planner, problem, BL_MICROKERNEL_DEPTHWISE, microkernel);
    contraction->taps = bl_plan_number(planner, problem->k->value / channels);
    plan_panel_tasks(planner, problem, row_blocks, bl_number(algebra, bl_round_up(problem->mc, problem->mr)),
                     bl_number(algebra, nc), contraction);
    return bl_scaled(algebra, bl_times(algebra, problem->k, problem->n), TAP_WORK);
}

/* Room for a matrix for each point. They lie an odd number of lines apart, so as to visit every set of the
 * cache. */
static bl_kernel_word plan_point_matrices(bl_planner *planner, const bl_winograd *winograd, int64_t bytes,
                                          bl_kernel_word *stride) {
    bytes = bl_round_up(bytes, BL_LINE_BYTES) | BL_LINE_BYTES;
    *stride = bl_plan_number(planner, bytes);
    return bl_plan_scratch(planner,
                           bl_number(planner->algebra, bl_winograd_points(winograd->result_side) * bytes));
}

/* Filters that the kernel transforms: it finds a panel in the scratch if there is a packer, or else in place.
 * Returns the lines to prefetch in each trip of a tile. */
static int plan_raw_filters(bl_planner *planner, const bl_gemm_problem *problem, int64_t channels, int64_t kc,
                            bl_contraction *contraction) {
    bl_winograd *winograd = &contraction->winograd;
    bool packs = contraction->gemm.pack.is_argument;
    int64_t row_bytes = bl_panel_row_bytes(problem), part = packs ? WINOGRAD_PACKED_CHANNELS : channels;
    const bl_size *step =
        packs ? bl_number(planner->algebra, row_bytes)
              : bl_scaled(planner->algebra, problem->b.access.strides[problem->batch->rank], sizeof(float));
    winograd->packed_channels = bl_plan_number(planner, part);
    winograd->channel_stride = bl_plan_argument(planner, bl_scaled(planner->algebra, step, problem->taps));
    winograd->tap_stride =
        bl_plan_argument(planner, bl_scaled(planner->algebra, step, problem->taps > 1 ? 1 : part));
    if (packs)
        winograd->packed = bl_plan_scratch(
            planner, bl_number(planner->algebra, problem->k->value / channels * part * row_bytes));
    winograd->transform_filters = bl_plan_microkernel(
        planner, BL_MICROKERNEL_WINOGRAD_FILTERS, BL_FLOAT32,
        (bl_microkernel){.vectors = problem->vectors, .result_side = winograd->result_side});
    winograd->b = plan_point_matrices(planner, winograd, kc * row_bytes, &winograd->b_stride);
    bl_prefetch_plan filters = {kc * problem->taps, problem->k->value / problem->segment,
                                bl_winograd_points(winograd->result_side),
                                kc / bl_plain_tiles(planner->schedule->target, problem).steps};
    return bl_plan_prefetch(planner, problem, filters, &winograd->prefetch_offsets,
                            &winograd->prefetch_lines);
}

/* The same for filters that were transformed ahead. */
static int plan_transformed_filters(bl_planner *planner, const bl_gemm_problem *problem, bl_buffer *filters,
                                    int64_t kc, bl_winograd *winograd) {
    bl_algebra *algebra = planner->algebra;
    bl_gemm_problem points = *problem;
    points.b = (bl_buffer_view){
        filters, {algebra->zero, {algebra->zero, bl_number(algebra, problem->nr), algebra->one}}};
    points.k = bl_blocks_of(algebra, filters->count,
                            problem->batch->sizes[0]->value * bl_round_up(problem->n->value, problem->nr));
    winograd->transformed = bl_plan_address(planner, &points.b);
    winograd->transformed_panel_stride =
        bl_plan_number(planner, points.k->value * bl_panel_row_bytes(problem));
    winograd->b_stride = bl_plan_number(planner, kc * bl_panel_row_bytes(problem));
    return bl_plan_prefetch(
        planner, &points,
        (bl_prefetch_plan){kc, 1, 1, kc / bl_plain_tiles(planner->schedule->target, problem).steps},
        &winograd->prefetch_offsets, &winograd->prefetch_lines);
}

/* Large tiles' filters take four times the memory of the plain ones. */
static bool transforms_ahead(const bl_gemm_problem *problem, int result_side) {
    return bl_has_known_filters(problem) &&
           (result_side == BL_WINOGRAD_SMALL || problem->k->value <= MOST_LARGE_TILE_WEIGHTS /
                                                                         problem->n->value /
                                                                         problem->batch->sizes[0]->value);
}

static void plan_winograd_points(bl_planner *planner, const bl_gemm_problem *problem, int64_t channels,
                                 bl_contraction *contraction) {
    bl_winograd *winograd = &contraction->winograd;
    int64_t row_bytes = bl_panel_row_bytes(problem);
    bool is_ahead = transforms_ahead(problem, winograd->result_side);
    /* A panel should fit in L1. If the kernel makes them, one for every point should fit in half of L2. */
    bl_caches caches = planner->schedule->caches;
    int64_t kc = (is_ahead ? caches.level1_bytes
                           : caches.level2_bytes / 2 / bl_winograd_points(winograd->result_side)) /
                 row_bytes;
    kc = bl_clamp(kc / BL_MOST_LANES * BL_MOST_LANES, LEAST_WINOGRAD_KC, MOST_WINOGRAD_KC);
    kc = bl_round_up(bl_divide_up(channels, bl_divide_up(channels, kc)), BL_MOST_LANES);
    int64_t a_row_bytes = bl_round_up(channels * (int64_t)sizeof(float), BL_LINE_BYTES);
    a_row_bytes += a_row_bytes % BL_CONFLICTING_BYTES == 0 ? BL_LINE_BYTES : 0;
    winograd->channels = bl_plan_number(planner, channels);
    winograd->channel_block = bl_plan_number(planner, kc);
    winograd->row_stride = bl_plan_number(planner, a_row_bytes);
    winograd->row_offsets =
        bl_plan_scratch(planner, bl_number(planner->algebra, problem->mc * (int64_t)sizeof(int64_t)));
    winograd->a = plan_point_matrices(planner, winograd, problem->mc * a_row_bytes, &winograd->a_stride);
    winograd->c = plan_point_matrices(planner, winograd, problem->mc * row_bytes, &winograd->c_stride);

    bl_microkernel tiles = bl_plain_tiles(planner->schedule->target, problem);
    bl_buffer *transformed =
        is_ahead ? bl_transform_known_filters(planner, problem, channels, kc, winograd->result_side) : NULL;
    tiles.has_tail = channels % tiles.steps != 0;
    tiles.prefetches = transformed != NULL
                           ? plan_transformed_filters(planner, problem, transformed, kc, winograd)
                           : plan_raw_filters(planner, problem, channels, kc, contraction);
    winograd->tiles = bl_plan_format_microkernel(planner, problem, BL_MICROKERNEL_TILES, tiles);
    int lanes = problem->nr / problem->vectors;
    winograd->transform_image = bl_plan_microkernel(
        planner, BL_MICROKERNEL_WINOGRAD_IMAGE, BL_FLOAT32,
        (bl_microkernel){.has_tail = channels % lanes != 0, .result_side = winograd->result_side});
    winograd->transform_result = bl_plan_microkernel(
        planner, BL_MICROKERNEL_WINOGRAD_RESULT, BL_FLOAT32,
        (bl_microkernel){.vectors = problem->vectors, .result_side = winograd->result_side});
}

/* For one channel and one panel, in the time of a tile's product at one point. */
static double winograd_cost(const bl_node *node, const bl_gemm_problem *problem, int result_side) {
    double tiles = (double)node->shape.sizes[0]->hint;
    for (int axis = 2; axis < node->shape.rank; axis++)
        tiles *= (double)bl_divide_up(node->shape.sizes[axis]->hint, result_side);
    if (transforms_ahead(problem, result_side))
        return bl_winograd_points(result_side) * fmax(tiles + FETCHING_ROWS, FEWEST_UNSTALLED_TILES);
    return bl_winograd_points(result_side) * (tiles + TRANSFORMING_ROWS) + BL_WINOGRAD_TAPS * PACKING_ROWS;
}

static int choose_result_side(const bl_node *node, const bl_gemm_problem *problem) {
    return winograd_cost(node, problem, BL_WINOGRAD_LARGE) < winograd_cost(node, problem, BL_WINOGRAD_SMALL)
               ? BL_WINOGRAD_LARGE
               : BL_WINOGRAD_SMALL;
}

/* Each block of rows packs or transforms the filters again, so threads that lack tasks get narrower panels.
 */
static void narrow_panels_for_threads(const bl_planner *planner, bl_gemm_problem *problem, int64_t block_rows,
                                      int fewest_vectors) {
    int64_t blocks = bl_clamp(problem->m->hint / block_rows, 1, BL_MOST_THREADS);
    int64_t threads = planner->schedule->thread_count;
    while (threads >= FEWEST_NARROWING_THREADS && problem->vectors % (2 * fewest_vectors) == 0 &&
           blocks * bl_divide_up(problem->n->hint, problem->nr) < threads) {
        problem->vectors /= 2;
        problem->nr /= 2;
    }
}

/* The problem is that of the plain convolution, which takes up to one row of a block's pixels. Its M becomes
 * the count of tiles. */
static const bl_size *plan_winograd(bl_planner *planner, const bl_stage *stage, bl_gemm_problem *problem,
                                    bl_contraction *contraction) {
    bl_algebra *algebra = planner->algebra;
    bl_winograd *winograd = &contraction->winograd;
    const bl_size *const *sizes = stage->node->shape.sizes;
    int64_t channels = stage->node->operands[1]->shape.sizes[1]->value;
    int side = winograd->result_side = choose_result_side(stage->node, problem);
    windows tiles = {.taps = {bl_winograd_side(side), bl_winograd_side(side)}, .strides = {side, side}};
    problem->m = sizes[0];
    problem->has_any_rows = true;
    winograd->tile_counts[0] = bl_plan_argument(planner, sizes[0]);
    for (int axis = 0; axis < 2; axis++) {
        tiles.counts[axis] = bl_blocks_of(algebra, sizes[axis + 2], side);
        winograd->tile_counts[axis + 1] = bl_plan_argument(planner, tiles.counts[axis]);
        winograd->result_extents[axis] = bl_plan_argument(planner, sizes[axis + 2]);
        problem->m = bl_times(algebra, problem->m, tiles.counts[axis]);
    }
    contraction->m = (bl_walk){.count = bl_plan_size(planner, problem->m)};
    narrow_panels_for_threads(planner, problem, FEWEST_SPLIT_ROWS, 1);
    /* Many tiles spread the cost of transforming the filters. Few stay in L2. */
    bool is_ahead = transforms_ahead(problem, side);
    row_split split = split_for_panels(planner, problem, is_ahead ? KNOWN_WINOGRAD_ROWS : WINOGRAD_ROWS);
    split.overhead_rows = is_ahead ? FETCHING_ROWS : PACKING_ROWS;
    const bl_size *row_blocks = plan_row_blocks(planner, problem, &split, contraction);
    tiles.rows = problem->mc;
    winograd->indirection = plan_indirection(planner, stage, &tiles);
    bl_gemm_problem repair = *problem;
    repair.mc = side * problem->mc;
    repair.is_rare = true;
    bl_plan_gemm(planner, &repair, &contraction->gemm);
    plan_row_indirection(planner, stage, repair.mc, contraction);
    plan_winograd_points(planner, problem, channels, contraction);
    int64_t nc = bl_round_up(WINOGRAD_NC, problem->nr);
    plan_panel_tasks(planner, problem, row_blocks, bl_number(algebra, repair.mc), bl_number(algebra, nc),
                     contraction);
    /* Their rows are as far apart as those of C, which may have a spare line. */
    winograd->pixels =
        bl_plan_scratch(planner, bl_number(algebra, (int64_t)side * side * problem->mc *
                                                        (nc * (int64_t)sizeof(float) + BL_LINE_BYTES)));
    return bl_scaled(algebra, problem->n, bl_winograd_points(winograd->result_side) * channels);
}

static const bl_size *plan_attention(bl_planner *planner, const bl_stage *stage, bl_gemm_problem *scores,
                                     bl_contraction *contraction) {
    bl_algebra *algebra = planner->algebra;
    const bl_size *batch = bl_count_of(algebra, &stage->batch);
    const bl_size *row_work = bl_times(
        algebra, bl_plus(algebra, bl_plus(algebra, scores->k, stage->columns), bl_number(algebra, EXP_WORK)),
        stage->keys);
    bool is_causal = stage->node->attention_flags & BL_ATTENTION_CAUSAL;
    /* A causal block computes the whole square on the diagonal, and hides half of it. */
    row_split split = {.most_rows = bl_most_block_rows(planner, scores) * 3 / (is_causal ? 8 : 4),
                       .block_tasks = batch->hint,
                       .overhead_rows = PACKING_ROWS / 2,
                       .row_work = (double)batch->hint * (double)row_work->hint};
    planner->task_count = bl_times(algebra, batch, plan_row_blocks(planner, scores, &split, contraction));
    const bl_size *rows = bl_at_most(algebra, scores->m, scores->mc);
    bl_plan_gemm(planner, scores, &contraction->gemm);
    /* Each block of keys starts at a panel. */
    int64_t key_block = bl_round_up(BL_KEY_BLOCK, contraction->gemm.nr);
    if (bl_size_is_constant(stage->keys))
        key_block = bl_clamp(stage->keys->value, 1, key_block);
    bl_plan_c(planner, scores, &contraction->gemm, rows, bl_number(algebra, key_block));

    bl_plan_softmax(planner, stage, scores->mc, contraction);
    bl_gemm_problem values = {.format = bl_find_plain_format(planner->schedule->target, stage->node->dtype,
                                                             stage->operands[BL_VALUES].buffer->dtype),
                              .b = stage->operands[BL_VALUES],
                              .batch = &stage->batch,
                              .m = scores->m,
                              .n = stage->columns,
                              .k = stage->keys,
                              .is_a_dense = true,
                              .has_any_rows = scores->mc < scores->m->hint,
                              .may_stop_early = is_causal || contraction->skips_hidden_end,
                              .mc = scores->mc};
    bl_choose_tile(planner, &values);
    bl_pack_known_weights(planner, &values);
    bl_plan_gemm(planner, &values, &contraction->values);
    bl_plan_c(planner, &values, &contraction->values, rows, stage->columns);

    contraction->key_block = bl_plan_number(planner, key_block);
    return row_work;
}

static bl_gemm_problem plan_a(bl_planner *planner, const bl_stage *stage, bl_contraction *contraction) {
    bl_algebra *algebra = planner->algebra;
    const bl_buffer_view *a = &stage->operands[BL_LEFT];
    const bl_loop_group *k = &stage->depth;
    int bytes = bl_dtype_table[a->buffer->dtype].bytes;
    contraction->batch_rank = stage->batch.rank;
    contraction->a.base = bl_plan_address(planner, a);
    for (int axis = 0; axis < stage->batch.rank; axis++) {
        contraction->batch_extents[axis] = bl_plan_size(planner, stage->batch.sizes[axis]);
        contraction->a.strides[axis] =
            bl_plan_size(planner, bl_scaled(algebra, a->access.strides[axis], bytes));
    }
    contraction->n = bl_plan_size(planner, stage->columns);
    bl_gemm_problem problem = {.format = stage->format,
                               .b = stage->operands[BL_RIGHT],
                               .dequantizing = stage->node->op == BL_OP_DEQUANTIZING_MATMUL &&
                                                       stage->operand_count > BL_FIRST_GROUP_TABLE
                                                   ? stage
                                                   : NULL,
                               .batch = &stage->batch,
                               .is_prepacked = stage->has_panels,
                               .tap_places = stage->tap_places,
                               .gathering = stage->gathering,
                               .streamed_a_stride = stage->is_swapped ? stage->rows.strides[0] : NULL,
                               .m = bl_count_of(algebra, &stage->rows.loops),
                               .n = stage->kind == BL_STAGE_ATTENTION ? stage->keys : stage->columns,
                               .k = bl_count_of(algebra, &k->loops)};
    if (bl_node_run_ends(stage->node) != NULL) {
        problem.ragged = stage;
        problem.has_any_rows = true;
    }
    if (stage->is_indirect) {
        int64_t channels = stage->node->operands[1]->shape.sizes[1]->value / stage->format->kr;
        contraction->m.count = bl_plan_size(planner, problem.m);
        contraction->k.count = bl_plan_argument(planner, problem.k);
        problem.is_a_dense = true;
        problem.needs_full_nr =
            stage->kind == BL_STAGE_DEPTHWISE && problem.n->value > stage->node->window.groups;
        problem.segment = stage->has_taps_first ? channels : problem.k->value;
        problem.taps = problem.segment / channels;
        problem.skips_padding = stage->kind == BL_STAGE_GEMM && bl_gains_from_skipping_padding(stage->node);
    } else if (stage->has_band) {
        contraction->m.count = bl_plan_size(planner, problem.m);
        problem.has_any_rows = true;
    } else {
        plan_walk(planner, &stage->rows, bytes, &contraction->m);
        plan_walk(planner, k, bytes, &contraction->k);
        problem.rereads_b = stage->rereads_right;
        problem.may_use_gemv = problem.is_a_dense =
            k->loops.rank == 1 && bl_size_is(k->strides[0], stage->format->kr);
    }
    return problem;
}

static void plan_gathering(bl_planner *planner, const bl_gemm_problem *problem, bl_contraction *contraction) {
    bl_algebra *algebra = planner->algebra;
    const bl_gathering *gathering = problem->gathering;
    bl_gemm *gemm = &contraction->gemm;
    int bytes = bl_dtype_table[problem->format->b].bytes;
    const bl_size *rows = plan_walk(planner, &gathering->depth, bytes, &contraction->b_k);
    const bl_size *columns = plan_walk(planner, &gathering->columns, bytes, &contraction->b_n);
    rows = bl_plus(algebra, rows, bl_number(algebra, BL_GATHERED_ROWS_AHEAD));
    gemm->gathers = true;
    gemm->b_k_offsets = bl_plan_scratch(planner, bl_scaled(algebra, rows, sizeof(int64_t)));
    gemm->b_n_offsets = bl_plan_scratch(planner, bl_scaled(algebra, columns, sizeof(int64_t)));
    gemm->run =
        contraction->b_k.extents[gathering->depth.loops.rank > 0 ? gathering->depth.loops.rank - 1 : 0];
}

/* Fused tiles cost some milliseconds to compile, and save a few cycles for each vector of results. */
static bool gains_from_fused_tiles(bl_planner *planner, const bl_stage *stage,
                                   const bl_gemm_problem *problem) {
    /* Such a tile takes one run along K, so it cannot take several taps, in either order. */
    bool is_one_run =
        problem->segment == 0 || (problem->taps == 1 && bl_size_is(problem->k, problem->segment));
    bool is_short = stage->kind == BL_STAGE_DEPTHWISE ||
                    (stage->kind == BL_STAGE_GEMM && bl_panels_fit_l2(planner, problem) &&
                     problem->k->value <= MOST_FUSED_K && is_one_run && !problem->skips_padding);
    return is_short && problem->ragged == NULL && problem->format->features == NULL &&
           problem->n->value % problem->nr == 0 && problem->m->hint >= FEWEST_SPLIT_ROWS &&
           problem->m->hint >= FEWEST_FUSED_RESULTS / problem->n->value &&
           bl_is_simple_epilogue(planner, stage->body);
}

static const bl_size *plan_tasks(bl_planner *planner, const bl_stage *stage, bl_gemm_problem *problem,
                                 bl_kernel *kernel) {
    switch (stage->kind) {
    case BL_STAGE_ATTENTION:
        kernel->kind = BL_KERNEL_ATTENTION;
        return plan_attention(planner, stage, problem, &kernel->contraction);
    case BL_STAGE_WINOGRAD:
        kernel->kind = BL_KERNEL_WINOGRAD;
        return plan_winograd(planner, stage, problem, &kernel->contraction);
    case BL_STAGE_DEPTHWISE:
        kernel->kind = BL_KERNEL_DEPTHWISE;
        return plan_depthwise(planner, stage, problem, &kernel->contraction);
    default:
        kernel->kind = BL_KERNEL_GEMM;
        return plan_gemm(planner, stage, problem, &kernel->contraction);
    }
}

static void plan_tiled(bl_planner *planner, const bl_stage *stage, bl_kernel *kernel) {
    bl_algebra *algebra = planner->algebra;
    kernel->dtype = stage->node->dtype;
    bl_gemm_problem problem = plan_a(planner, stage, &kernel->contraction);
    const bl_size *results = bl_times(algebra, problem.m, stage->columns);
    if (problem.gathering != NULL)
        plan_gathering(planner, &problem, &kernel->contraction);
    if (stage->channel_stride != NULL && stage->format->kr > 1)
        kernel->contraction.gemm.element_stride = bl_plan_argument(
            planner, bl_scaled(algebra, stage->channel_stride, bl_dtype_table[stage->format->b].bytes));
    bl_choose_tile(planner, &problem);
    if (stage->kind == BL_STAGE_GEMM && stage->node->op == BL_OP_CONVOLUTION && !problem.b.buffer->is_known)
        narrow_panels_for_threads(planner, &problem, AMORTIZING_ROWS, 2);
    /* In a loop the weights stay in the caches, from which a GEMV reads them faster than one row of tiles. */
    bool is_repeated_gemv =
        planner->register_count > 0 && stage->kind == BL_STAGE_GEMM && bl_has_gemv_rows(problem.m);
    if (stage->kind != BL_STAGE_WINOGRAD && problem.ragged == NULL && !is_repeated_gemv)
        bl_pack_known_weights(planner, &problem);
    bool is_beyond_l2 =
        results->hint > planner->schedule->caches.level2_bytes / bl_dtype_table[kernel->dtype].bytes;
    if (gains_from_fused_tiles(planner, stage, &problem)) {
        problem.fused_tile = &kernel->microkernel;
        kernel->contraction.prefetches_results = is_beyond_l2;
    } else if (stage->kind == BL_STAGE_GEMM) {
        kernel->nest.prefetches_rows = is_beyond_l2;
    }
    const bl_size *row_work = plan_tasks(planner, stage, &problem, kernel);
    const bl_gemm *last =
        stage->kind == BL_STAGE_ATTENTION ? &kernel->contraction.values : &kernel->contraction.gemm;
    int element_work = bl_plan_epilogue(planner, stage->body, kernel->dtype, last->nr, &kernel->nest);
    const bl_size *work =
        bl_plus(algebra, bl_times(algebra, problem.m, row_work), bl_scaled(algebra, results, element_work));
    if (problem.ragged == NULL)
        work = bl_times(algebra, work, bl_count_of(algebra, &stage->batch));
    const bl_size *packing_work = bl_times(algebra, bl_matrices_read(planner, &problem), row_work);
    planner->work = bl_plus(algebra, work, bl_scaled(algebra, packing_work, PACKING_ROWS));
}

void bl_plan_contraction(bl_planner *planner, const bl_stage *stage, bl_kernel *kernel) {
    switch (stage->kind) {
    case BL_STAGE_QUANTIZED:
        bl_plan_quantized_gemm(planner, stage, kernel);
        break;
    case BL_STAGE_PLANAR:
        bl_plan_planar_convolution(planner, stage, kernel);
        break;
    case BL_STAGE_DECODING:
        bl_plan_decoding(planner, stage, kernel);
        break;
    case BL_STAGE_MERGING:
        bl_plan_merging(planner, stage, kernel);
        break;
    default:
        plan_tiled(planner, stage, kernel);
        if (stage->score_function != NULL)
            bl_plan_score_function(planner, stage, kernel);
    }
}
