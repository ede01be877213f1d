/* GEMM blocking. Rows, columns and depth are M, N and K, and a register tile is MR by NR.
 *
 * A panel is a few vectors of the right operand's columns. A block of its depth is copied to scratch, where
 * it stays in the first cache while register tiles run down the rows. The left operand is never copied. */
#include "codegen/gemm/blocking.h"

#include <stdlib.h>

#include "ir/graph/scalar.h"

enum {
    DEPTH_STEP = 32, /* Depth blocks are multiples of this: whole vectors and whole lines. */
    MOST_DEPTH = 256,
    RESULT_BYTES = 128 << 10,
    LEAST_PREFETCHED_BYTES = 128 << 10,
    MOST_CYCLED_BYTES = 512 << 10, /* Weights up to this size stay in the second cache between blocks. */
    MOST_PREFETCH_OFFSETS = 4096,
    DOT_COLUMNS = 256,
    DOT_PANEL_COLUMNS = 16,
    STREAMED_COLUMNS = 4096,
    MOST_UNPACKED_ROWS = 2,
    FEW_ROWS = 64,
    FEW_ROWS_COLUMNS = 64,
    MANY_ROWS_COLUMNS = 128,
    FEW_SYMBOLIC_ROWS = 16, /* Prefetching is paced for these, when the rows may be any number. */
};

/* Two bfloat16 that are neighbours along K are packed and loaded as one 32-bit element. */
static bl_dtype source_dtype_of(const bl_gemm_problem *task) {
    return task->is_paired ? BL_FLOAT32 : task->right.buffer->dtype;
}

/* A narrow tile loads more for each multiply-add, but may waste fewer columns. */
static int choose_vectors(const bl_target *target, const bl_size *columns, int lanes) {
    static const double slowness[] = {0, 1.8, 1.2, 1.05, 1};
    int best = target->vector_registers >= 32 ? 4 : 2;
    int64_t needed = bl_round_up(columns->hint, lanes) / lanes;
    if (!bl_size_is_constant(columns))
        return needed <= 2 ? 2 : best;
    for (int vectors = best - 1; vectors > 0; vectors--)
        if ((double)bl_round_up(needed, vectors) * slowness[vectors] <
            (double)bl_round_up(needed, best) * slowness[best])
            best = vectors;
    return best;
}

/* Equal blocks, so that the last is not a sliver. */
static int64_t balance_depth(const bl_size *depth, int64_t most) {
    if (!bl_size_is_constant(depth) || depth->value == 0)
        return most;
    int64_t blocks = bl_round_up(depth->value, most + most / 4) / (most + most / 4);
    return blocks == 1 ? bl_round_up(depth->value, DEPTH_STEP) : most;
}

static void plan_right_operand(bl_planner *planner, const bl_gemm_problem *task, bl_gemm *product,
                               bool is_prepacked) {
    bl_algebra *algebra = planner->algebra;
    const bl_size *const *strides = task->right.access.strides;
    int bytes = bl_dtype_table[source_dtype_of(task)].bytes;
    product->right.base = bl_plan_address(planner, &task->right);
    for (int axis = 0; axis < task->batch->rank; axis++)
        product->right.strides[axis] = bl_plan_size(planner, bl_scaled(algebra, strides[axis], bytes));
    product->depth_stride = bl_plan_size(planner, bl_scaled(algebra, strides[task->batch->rank], bytes));
    product->column_stride = bl_plan_size(planner, bl_scaled(algebra, strides[task->batch->rank + 1], bytes));
    const bl_size *step = is_prepacked ? task->depth : strides[task->batch->rank + 1];
    product->panel_stride =
        bl_plan_size(planner, bl_scaled(algebra, step, (int64_t)product->panel_columns * bytes));
}

static const bl_size *depth_stride_of(const bl_gemm_problem *task) {
    return task->right.access.strides[task->batch->rank];
}

static const bl_size *column_stride_of(const bl_gemm_problem *task) {
    return task->right.access.strides[task->batch->rank + 1];
}

static bool runs_along_depth(const bl_gemm_problem *task) {
    return bl_size_is(depth_stride_of(task), 1) && !bl_size_is(column_stride_of(task), 1);
}

/* Whether the right operand is likely to come from beyond L2. */
static bool is_beyond_l2(const bl_gemm_problem *task) {
    double bytes =
        (double)task->depth->hint * (double)task->columns->hint * bl_dtype_table[source_dtype_of(task)].bytes;
    if (task->cycles_batch)
        return bytes * (double)task->batch->sizes[0]->hint > MOST_CYCLED_BYTES;
    return bytes > LEAST_PREFETCHED_BYTES;
}

static bool may_have_tail(bl_planner *planner, bl_dtype dtype, const bl_size *size) {
    int lanes = planner->schedule->target->vector_bytes / bl_dtype_table[dtype].bytes;
    return bl_exact_quotient(planner->algebra, size, bl_number(planner->algebra, lanes)) == NULL;
}

static bool has_few_rows(const bl_gemm_problem *task) {
    return task->may_use_dot && task->has_fixed_rows && task->rows <= BL_DOT_ROWS;
}

/* A tile of one or two rows has too few sums in flight, so dot products beat even ready panels. */
static bool gains_from_panels(const bl_gemm_problem *task) {
    return !has_few_rows(task) || task->rows > MOST_UNPACKED_ROWS || !runs_along_depth(task);
}

/* A few rows use each weight so little that all that matters is to read them in the order that they lie. */
static void plan_few_rows(bl_planner *planner, const bl_gemm_problem *task, bl_gemm *product) {
    if (!has_few_rows(task))
        return;
    bl_microkernel microkernel = {.rows = (int32_t)task->rows, .source_dtype = source_dtype_of(task)};
    if (runs_along_depth(task)) {
        microkernel.has_tail = may_have_tail(planner, task->dtype, task->depth);
        microkernel.prefetches = is_beyond_l2(task) && task->rows > 1;
        product->runs_along_depth = true;
        product->dot = bl_plan_microkernel(planner, BL_MICROKERNEL_DOT, task->dtype, microkernel);
    } else if (bl_size_is(column_stride_of(task), 1) && is_beyond_l2(task) &&
               task->columns->hint >= DOT_COLUMNS && bl_size_is_constant(task->depth) &&
               task->depth->value % BL_STREAMED_ROWS == 0) {
        microkernel.has_tail = may_have_tail(planner, task->dtype, task->columns);
        microkernel.prefetches = task->rows > 1;
        product->dot = bl_plan_microkernel(planner, BL_MICROKERNEL_STREAM, task->dtype, microkernel);
    }
    if (product->dot.is_argument)
        product->method = BL_METHOD_FEW_ROWS;
}

static void plan_packing(bl_planner *planner, const bl_gemm_problem *task, bl_gemm *product, int vectors,
                         int64_t depth_block) {
    bl_microkernel microkernel = {.vectors = vectors, .source_dtype = source_dtype_of(task)};
    microkernel.packing = bl_size_is(column_stride_of(task), 1) ? BL_PACK_ROWS : BL_PACK_STRIDED;
    if (runs_along_depth(task)) {
        microkernel.packing = BL_PACK_TRANSPOSED;
        microkernel.has_tail = may_have_tail(planner, task->dtype, task->depth);
    }
    product->pack = bl_plan_microkernel(planner, BL_MICROKERNEL_PACK, task->dtype, microkernel);
    product->panel =
        bl_plan_scratch(planner, bl_number(planner->algebra,
                                           depth_block * vectors * planner->schedule->target->vector_bytes));
}

/* While the tiles work on one panel they fetch the next. Returns the lines for each trip of their loop. */
static int plan_prefetch(bl_planner *planner, const bl_gemm_problem *task, bl_gemm *product,
                         int64_t depth_block, int steps) {
    const bl_size *depth_stride = depth_stride_of(task), *column_stride = column_stride_of(task);
    bool is_transposed = runs_along_depth(task);
    if (!is_beyond_l2(task) || !bl_size_is_constant(depth_stride) || !bl_size_is_constant(column_stride) ||
        !(is_transposed || bl_size_is(column_stride, 1)))
        return 0;
    int64_t bytes = bl_dtype_table[source_dtype_of(task)].bytes;
    int64_t segments = is_transposed ? product->panel_columns : depth_block;
    int64_t segment_bytes = (is_transposed ? depth_block : product->panel_columns) * bytes;
    int64_t stride_bytes = (is_transposed ? column_stride : depth_stride)->value * bytes;
    int64_t segment_lines = bl_round_up(segment_bytes, BL_LINE_BYTES) / BL_LINE_BYTES;
    int64_t lines = segments * segment_lines, trips = depth_block / steps;
    int64_t rows = task->has_fixed_rows ? task->rows : FEW_SYMBOLIC_ROWS;
    int per_trip = 1;
    while (per_trip * trips * (rows > BL_TILE_ROWS ? rows : BL_TILE_ROWS) < lines * BL_TILE_ROWS)
        per_trip *= 2;
    int64_t offsets[MOST_PREFETCH_OFFSETS], count = lines + per_trip * trips;
    if (count > MOST_PREFETCH_OFFSETS)
        return 0;
    for (int64_t index = 0; index < count; index++) {
        int64_t line = index < lines ? index : lines - 1;
        offsets[index] = line / segment_lines * stride_bytes + line % segment_lines * BL_LINE_BYTES;
    }
    product->prefetch_offsets = bl_plan_table(planner, offsets, count);
    product->prefetch_lines = bl_plan_number(planner, lines);
    return per_trip;
}

static void plan_tiles(bl_planner *planner, const bl_gemm_problem *task, bl_gemm *product,
                       bool is_prepacked) {
    bl_algebra *algebra = planner->algebra;
    const bl_target *target = planner->schedule->target;
    const bl_size *depth_stride = depth_stride_of(task);
    int64_t width = product->panel_columns;
    int64_t row_bytes = width * bl_dtype_table[task->dtype].bytes;
    int vectors = (int)(row_bytes / target->vector_bytes);
    bool is_one_tile = task->has_fixed_rows && task->rows <= BL_TILE_ROWS;
    bool is_compact = bl_size_is_constant(depth_stride) && llabs(depth_stride->value) <= 2 * width;
    bool is_direct = column_stride_of(task) == algebra->one && source_dtype_of(task) == task->dtype &&
                     (is_one_tile || is_compact);
    product->method = is_direct ? BL_METHOD_DIRECT : BL_METHOD_PACKED;

    int64_t most_depth = bl_round_up(target->level1_bytes / row_bytes, DEPTH_STEP);
    int64_t depth_block = balance_depth(task->depth, most_depth < MOST_DEPTH ? most_depth : MOST_DEPTH);
    /* One tile reads each weight once, so it may as well read a few rows of them from end to end. */
    if (is_direct && !is_compact && is_beyond_l2(task))
        depth_block = DEPTH_STEP;
    product->depth_block = bl_plan_number(planner, depth_block);
    product->has_depth_offsets = !task->has_dense_rows;
    if (product->has_depth_offsets)
        product->depth_offsets = bl_plan_scratch(planner, bl_scaled(algebra, task->depth, 8));
    if (!is_direct || !(is_prepacked || bl_exact_quotient(algebra, task->columns, bl_number(algebra, width))))
        plan_packing(planner, task, product, vectors, depth_block);

    /* In a narrow tile, the loop's own instructions would hold up the few multiply-adds of a step. */
    int steps = vectors <= 2 ? 4 : 2;
    bl_microkernel microkernel = {
        .vectors = vectors,
        .rows = is_one_tile ? (int32_t)task->rows : 0,
        .steps = steps,
        .has_tail = task->may_stop_early ||
                    bl_exact_quotient(algebra, task->depth, bl_number(algebra, steps)) == NULL,
        .prefetches = plan_prefetch(planner, task, product, depth_block, steps),
        .has_dense_rows = task->has_dense_rows,
        .has_dense_panel = !is_direct || bl_size_is(depth_stride, width),
        .is_paired = task->is_paired};
    product->tiles = bl_plan_microkernel(planner, BL_MICROKERNEL_TILES, task->dtype, microkernel);
}

int64_t bl_plan_gemm(bl_planner *planner, bl_gemm_problem *task, bl_gemm *product) {
    const bl_target *target = planner->schedule->target;
    int bytes = bl_dtype_table[task->dtype].bytes;
    int lanes = target->vector_bytes / bytes;
    product->panel_columns = choose_vectors(target, task->columns, lanes) * lanes;
    bool is_prepacked =
        gains_from_panels(task) && bl_pack_known_weights(planner, task, product->panel_columns);
    product->row_offsets = bl_plan_scratch(planner, bl_number(planner->algebra, task->rows * 8));
    if (!is_prepacked)
        plan_few_rows(planner, task, product);
    if (product->method == BL_METHOD_FEW_ROWS)
        product->panel_columns = DOT_PANEL_COLUMNS;
    else
        plan_tiles(planner, task, product, is_prepacked);
    plan_right_operand(planner, task, product, is_prepacked);
    if (product->method == BL_METHOD_FEW_ROWS)
        return (runs_along_depth(task) ? DOT_COLUMNS : STREAMED_COLUMNS) / DOT_PANEL_COLUMNS;

    /* Few rows stream the weights in the order that they lie. Many rows reuse the left operand instead. */
    int64_t columns = RESULT_BYTES / (task->rows * bytes);
    int64_t most = task->rows <= FEW_ROWS ? FEW_ROWS_COLUMNS : MANY_ROWS_COLUMNS;
    if ((runs_along_depth(task) || (is_prepacked && task->rows <= FEW_ROWS)) && columns > most)
        columns = most;
    return columns > product->panel_columns ? columns / product->panel_columns : 1;
}

void bl_plan_result(bl_planner *planner, const bl_gemm_problem *task, bl_gemm *product,
                    const bl_size *columns) {
    bl_algebra *algebra = planner->algebra;
    int width = product->panel_columns;
    const bl_size *stride = bl_scaled(algebra, bl_blocks_of(algebra, columns, width),
                                      (int64_t)width * bl_dtype_table[task->dtype].bytes);
    /* Rows a power of two apart would all fall in the same few sets of the cache. */
    if (bl_size_is_constant(stride) && stride->value % BL_CONFLICTING_BYTES == 0)
        stride = bl_number(algebra, stride->value + BL_LINE_BYTES);
    product->result_stride = bl_plan_size(planner, stride);
    product->result =
        bl_plan_scratch(planner, bl_times(algebra, stride, bl_at_most(algebra, task->all_rows, task->rows)));
}
