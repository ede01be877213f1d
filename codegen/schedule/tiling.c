/* How a contraction is cut into tasks, blocks and panels.
 *
 * A panel is a few vectors of the right operand's columns. A block of its depth is copied to scratch, where
 * it stays in the first cache while register tiles run down the rows. The left operand is never copied. */
#include <stdlib.h>

#include "codegen/schedule/planner.h"
#include "ir/scalar.h"

enum {
    DEPTH_STEP = 32, /* Depth blocks are multiples of this: whole vectors and whole lines. */
    MOST_BLOCK_ROWS = 256,
    MOST_ATTENTION_ROWS = 96,
    KEY_BLOCK = 256,
    RESULT_BYTES = 128 << 10,
    LEAST_PREFETCHED_BYTES = 128 << 10,
    MOST_PREFETCH_OFFSETS = 4096,
    LEAST_ROW_WORK = 12, /* With fewer rows than this, a product waits on memory. */
    EXP_WORK = 24,
    DOT_COLUMNS = 256,
    STREAMED_COLUMNS = 4096,
    MOST_DEPTH = 256,
    FEW_ROWS = 64,
    FEW_ROWS_COLUMNS = 64,
    MANY_ROWS_COLUMNS = 128,
    FEW_SYMBOLIC_ROWS = 16, /* Prefetching is paced for these, when the rows may be any number. */
    DOT_PANEL_COLUMNS = 16,
};

/* One product, as its planning sees it. */
typedef struct problem {
    bl_dtype dtype;
    bl_layout right;
    const bl_shape *batch;
    bool is_paired;
    const bl_size *all_rows, *depth, *columns;
    int64_t rows; /* Of a block, at most. */
    bool has_fixed_rows, has_dense_rows, may_use_dot;
    bool may_stop_early; /* Anywhere in the depth. */
} problem;

/* A pair of halves moves as one float32 would. */
static bl_dtype source_dtype_of(const problem *task) {
    return task->is_paired ? BL_FLOAT32 : task->right.buffer->dtype;
}

static int64_t round_up(int64_t value, int64_t step) {
    return (value + step - 1) / step * step;
}

static const bl_size *count_of(bl_algebra *algebra, const bl_shape *shape) {
    return bl_product_of(algebra, shape->sizes, shape->rank);
}

/* A narrow tile loads more for each multiply-add, but may waste fewer columns. */
static int choose_vectors(const bl_target *target, const bl_size *columns, int lanes) {
    static const double slowness[] = {0, 1.8, 1.2, 1.05, 1};
    int best = target->vector_registers >= 32 ? 4 : 2;
    int64_t needed = round_up(columns->hint, lanes) / lanes;
    if (!bl_size_is_constant(columns))
        return needed <= 2 ? 2 : best;
    for (int vectors = best - 1; vectors > 0; vectors--)
        if ((double)round_up(needed, vectors) * slowness[vectors] <
            (double)round_up(needed, best) * slowness[best])
            best = vectors;
    return best;
}

/* Equal blocks, so that the last is not a sliver. */
static int64_t balance_depth(const bl_size *depth, int64_t most) {
    if (!bl_size_is_constant(depth) || depth->value == 0)
        return most;
    int64_t blocks = round_up(depth->value, most + most / 4) / (most + most / 4);
    return blocks == 1 ? round_up(depth->value, DEPTH_STEP) : most;
}

/* Some matrices of known weights, and the width of their panels. Strides count elements. */
typedef struct packing {
    int64_t offset, count, depth, columns, matrix_stride, depth_stride, column_stride, width;
} packing;

/* A few columns at a time, since the lines of many could all fall in one set of the cache. */
static void pack_panel(const packing *part, const char *source, char *target, int64_t columns,
                       int64_t bytes) {
    int64_t run = part->column_stride == 1 ? columns : 8;
    for (int64_t first = 0; first < columns; first += run) {
        int64_t count = columns - first < run ? columns - first : run;
        for (int64_t step = 0; step < part->depth; step++) {
            char *to = target + (step * part->width + first) * bytes;
            const char *from = source + (step * part->depth_stride + first * part->column_stride) * bytes;
            int64_t stride = part->column_stride * bytes;
            for (int64_t column = 0; bytes == sizeof(float) && column < count; column++)
                memcpy(to + column * bytes, from + column * stride, sizeof(float));
            for (int64_t column = 0; bytes == sizeof(double) && column < count; column++)
                memcpy(to + column * bytes, from + column * stride, sizeof(double));
        }
    }
}

/* As [matrix][panel][depth][column]. NULL when memory ran out. */
static bl_buffer *pack_matrices(bl_planner *planner, bl_buffer *source, const packing *part) {
    if (source->packed != NULL && memcmp(source->packed->data, part, sizeof *part) == 0)
        return source->packed;
    int64_t bytes = bl_dtype_table[source->dtype].bytes;
    int64_t count = part->count * round_up(part->columns, part->width) * part->depth;
    bl_buffer *packed =
        bl_schedule_new_buffer(planner->schedule, source->dtype, bl_number(planner->algebra, count));
    char *target = packed != NULL ? bl_plan_constant(planner, packed, count * bytes) : NULL;
    packing *kept = bl_schedule_allocate(planner->schedule, sizeof *kept);
    if (target == NULL || kept == NULL)
        return NULL;
    *kept = *part;
    packed->data = kept;
    for (int64_t matrix = 0; matrix < part->count; matrix++) {
        for (int64_t first = 0; first < part->columns; first += part->width) {
            int64_t start = part->offset + matrix * part->matrix_stride + first * part->column_stride;
            int64_t columns = part->columns - first < part->width ? part->columns - first : part->width;
            pack_panel(part, (const char *)source->data + start * bytes, target, columns, bytes);
            target += part->depth * part->width * bytes;
        }
    }
    return source->packed = packed;
}

/* Known weights are packed once, if they vary along at most the last axis of the batch. */
static bool pack_constant(bl_planner *planner, problem *task, int64_t width) {
    bl_algebra *algebra = planner->algebra;
    bl_buffer *source = task->right.buffer;
    const bl_size **strides = task->right.access.strides;
    int rank = task->batch->rank;
    bool is_batched = rank > 0 && strides[rank - 1] != algebra->zero;
    const bl_size *count = is_batched ? task->batch->sizes[rank - 1] : algebra->one;
    bool is_known = source->data != NULL && source->dtype == task->dtype &&
                    bl_size_is_constant(task->right.access.offset) && bl_size_is_constant(task->depth) &&
                    bl_size_is_constant(task->columns) && bl_size_is_constant(count);
    for (int axis = 0; axis < rank + 2; axis++)
        is_known &= axis < rank - 1 ? strides[axis] == algebra->zero : bl_size_is_constant(strides[axis]);
    if (!is_known)
        return false;
    packing part = {task->right.access.offset->value,
                    count->value,
                    task->depth->value,
                    task->columns->value,
                    is_batched ? strides[rank - 1]->value : 0,
                    strides[rank]->value,
                    strides[rank + 1]->value,
                    width};
    bl_buffer *packed = pack_matrices(planner, source, &part);
    if (packed == NULL)
        return false;
    task->right.buffer = packed;
    task->right.access.offset = algebra->zero;
    if (is_batched)
        strides[rank - 1] = bl_number(algebra, packed->count->value / part.count);
    strides[rank] = bl_number(algebra, width);
    strides[rank + 1] = algebra->one;
    return true;
}

static void plan_right_operand(bl_planner *planner, const problem *task, bl_product *product,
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

static const bl_size *depth_stride_of(const problem *task) {
    return task->right.access.strides[task->batch->rank];
}

static const bl_size *column_stride_of(const problem *task) {
    return task->right.access.strides[task->batch->rank + 1];
}

static bool runs_along_depth(const problem *task) {
    return bl_size_is(depth_stride_of(task), 1) && !bl_size_is(column_stride_of(task), 1);
}

/* Whether the right operand is likely to come from beyond the second cache. */
static bool is_far(const problem *task) {
    return (double)task->depth->hint * (double)task->columns->hint *
               bl_dtype_table[source_dtype_of(task)].bytes >
           LEAST_PREFETCHED_BYTES;
}

static bool may_have_tail(bl_planner *planner, bl_dtype dtype, const bl_size *size) {
    int lanes = planner->schedule->target->vector_bytes / bl_dtype_table[dtype].bytes;
    return bl_exact_quotient(planner->algebra, size, bl_number(planner->algebra, lanes)) == NULL;
}

/* A few rows use each weight so little that all that matters is to read them in the order that they lie. */
static void plan_few_rows(bl_planner *planner, const problem *task, bl_product *product) {
    if (!task->may_use_dot || !task->has_fixed_rows || task->rows > BL_DOT_ROWS)
        return;
    bl_routine routine = {.rows = (int32_t)task->rows, .source_dtype = source_dtype_of(task)};
    if (runs_along_depth(task)) {
        routine.has_tail = may_have_tail(planner, task->dtype, task->depth);
        routine.prefetches = is_far(task) && task->rows > 1;
        product->runs_along_depth = true;
        product->dot = bl_plan_routine(planner, BL_ROUTINE_DOT, task->dtype, routine);
    } else if (bl_size_is(column_stride_of(task), 1) && is_far(task) && task->columns->hint >= DOT_COLUMNS &&
               bl_size_is_constant(task->depth) && task->depth->value % BL_STREAMED_ROWS == 0) {
        routine.has_tail = may_have_tail(planner, task->dtype, task->columns);
        routine.prefetches = task->rows > 1;
        product->dot = bl_plan_routine(planner, BL_ROUTINE_STREAM, task->dtype, routine);
    }
    if (product->dot.is_argument)
        product->method = BL_METHOD_FEW_ROWS;
}

static void plan_packing(bl_planner *planner, const problem *task, bl_product *product, int vectors,
                         int64_t depth_block) {
    bl_routine routine = {.vectors = vectors, .source_dtype = source_dtype_of(task)};
    routine.packing = bl_size_is(column_stride_of(task), 1) ? BL_PACK_ROWS : BL_PACK_STRIDED;
    if (runs_along_depth(task)) {
        routine.packing = BL_PACK_TRANSPOSED;
        routine.has_tail = may_have_tail(planner, task->dtype, task->depth);
    }
    product->pack = bl_plan_routine(planner, BL_ROUTINE_PACK, task->dtype, routine);
    product->panel =
        bl_plan_scratch(planner, bl_number(planner->algebra,
                                           depth_block * vectors * planner->schedule->target->vector_bytes));
}

/* While the tiles work on one panel they fetch the next. Returns the lines for each trip of their loop. */
static int plan_prefetch(bl_planner *planner, const problem *task, bl_product *product, int64_t depth_block,
                         int steps) {
    const bl_size *depth_stride = depth_stride_of(task), *column_stride = column_stride_of(task);
    bool is_transposed = runs_along_depth(task);
    if (!is_far(task) || !bl_size_is_constant(depth_stride) || !bl_size_is_constant(column_stride) ||
        !(is_transposed || bl_size_is(column_stride, 1)))
        return 0;
    int64_t bytes = bl_dtype_table[source_dtype_of(task)].bytes;
    int64_t segments = is_transposed ? product->panel_columns : depth_block;
    int64_t segment_bytes = (is_transposed ? depth_block : product->panel_columns) * bytes;
    int64_t stride_bytes = (is_transposed ? column_stride : depth_stride)->value * bytes;
    int64_t segment_lines = round_up(segment_bytes, BL_LINE_BYTES) / BL_LINE_BYTES;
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

static void plan_tiles(bl_planner *planner, const problem *task, bl_product *product, bool is_prepacked) {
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

    int64_t most_depth = round_up(target->level1_bytes / row_bytes, DEPTH_STEP);
    int64_t depth_block = balance_depth(task->depth, most_depth < MOST_DEPTH ? most_depth : MOST_DEPTH);
    /* One tile reads each weight once, so it may as well read a few rows of them from end to end. */
    if (is_direct && !is_compact && is_far(task))
        depth_block = DEPTH_STEP;
    product->depth_block = bl_plan_number(planner, depth_block);
    product->has_depth_offsets = !task->has_dense_rows;
    if (product->has_depth_offsets)
        product->depth_offsets = bl_plan_scratch(planner, bl_scaled(algebra, task->depth, 8));
    if (!is_direct || !(is_prepacked || bl_exact_quotient(algebra, task->columns, bl_number(algebra, width))))
        plan_packing(planner, task, product, vectors, depth_block);

    /* A narrow tile has so few multiply-adds in a step that the loop's own instructions would hold them up.
     */
    int steps = vectors <= 2 ? 4 : 2;
    bl_routine routine = {.vectors = vectors,
                          .rows = is_one_tile ? (int32_t)task->rows : 0,
                          .steps = steps,
                          .has_tail =
                              task->may_stop_early ||
                              bl_exact_quotient(algebra, task->depth, bl_number(algebra, steps)) == NULL,
                          .prefetches = plan_prefetch(planner, task, product, depth_block, steps),
                          .has_dense_rows = task->has_dense_rows,
                          .has_dense_panel = !is_direct || bl_size_is(depth_stride, width),
                          .is_paired = task->is_paired};
    product->tiles = bl_plan_routine(planner, BL_ROUTINE_TILES, task->dtype, routine);
}

/* Returns the most panels that a block should have. */
static int64_t plan_product(bl_planner *planner, problem *task, bl_product *product) {
    const bl_target *target = planner->schedule->target;
    int bytes = bl_dtype_table[task->dtype].bytes;
    int lanes = target->vector_bytes / bytes;
    product->panel_columns = choose_vectors(target, task->columns, lanes) * lanes;
    bool is_prepacked = pack_constant(planner, task, product->panel_columns);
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

static void plan_result(bl_planner *planner, const problem *task, bl_product *product,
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

static const bl_size *plan_walk(bl_planner *planner, const bl_loop_group *group, int bytes, bl_walk *walk) {
    const bl_size *count = count_of(planner->algebra, &group->loops);
    walk->rank = group->loops.rank;
    walk->count = bl_plan_size(planner, count);
    for (int loop = 0; loop < walk->rank; loop++) {
        walk->extents[loop] = bl_plan_size(planner, group->loops.sizes[loop]);
        walk->strides[loop] = bl_plan_size(planner, bl_scaled(planner->algebra, group->strides[loop], bytes));
    }
    return count;
}

/* Returns the count of blocks. With few other tasks there are more, so that threads get equal shares. */
static const bl_size *plan_row_blocks(bl_algebra *algebra, const bl_size *rows, int64_t most,
                                      int64_t other_tasks, problem *task) {
    if (other_tasks < 8 && other_tasks % 2 != 0)
        most /= 2;
    task->has_fixed_rows = bl_size_is_constant(rows);
    task->rows = most;
    if (!task->has_fixed_rows)
        return bl_blocks_of(algebra, rows, most);
    int64_t blocks = round_up(rows->value, most) / most;
    if (other_tasks % 2 != 0 && (blocks > 1 || (other_tasks < 8 && rows->value >= 48)))
        blocks = round_up(blocks, blocks > 4 ? 4 : 2);
    task->rows = round_up(rows->value, blocks) / blocks;
    return bl_number(algebra, blocks);
}

/* A constant, even if the size is not. */
static const bl_size *bound_of(bl_algebra *algebra, const bl_size *size, int64_t limit) {
    return bl_size_is_constant(size) && size->value < limit ? size : bl_number(algebra, limit);
}

/* Both return the work for one row. */
static const bl_size *plan_matmul(bl_planner *planner, const bl_stage *stage, problem *task,
                                  bl_contraction *contraction) {
    bl_algebra *algebra = planner->algebra;
    int64_t block_panels = plan_product(planner, task, &contraction->product);
    int width = contraction->product.panel_columns;
    const bl_size *panels = bl_blocks_of(algebra, stage->columns, width);
    contraction->panels = bl_plan_size(planner, panels);
    contraction->block_panels = bl_plan_number(planner, block_panels);
    plan_result(planner, task, &contraction->product,
                bound_of(algebra, stage->columns, block_panels * width));
    planner->task_count = bl_times(algebra, planner->task_count, panels);
    return bl_times(algebra, task->depth, stage->columns);
}

static const bl_size *plan_attention(bl_planner *planner, const bl_stage *stage, problem *scores,
                                     bl_contraction *contraction) {
    bl_algebra *algebra = planner->algebra;

    scores->columns = stage->keys;
    plan_product(planner, scores, &contraction->product);
    /* Each block of keys starts at a panel. */
    const bl_size *key_block =
        bound_of(algebra, stage->keys, round_up(KEY_BLOCK, contraction->product.panel_columns));
    plan_result(planner, scores, &contraction->product, key_block);
    problem values = *scores;
    values.right = stage->operands[BL_VALUES];
    values.depth = stage->keys;
    values.columns = stage->columns;
    values.has_dense_rows = true;
    values.may_use_dot = false;
    values.may_stop_early = stage->node->causal;
    plan_product(planner, &values, &contraction->values);
    plan_result(planner, &values, &contraction->values, stage->columns);
    contraction->keys = bl_plan_size(planner, stage->keys);
    contraction->key_block = bl_plan_number(planner, key_block->hint > 0 ? key_block->hint : 1);
    contraction->scale = bl_plan_address(planner, &stage->operands[BL_SCALE]);
    contraction->statistics = bl_plan_scratch(planner, bl_number(algebra, scores->rows * 16));
    contraction->is_causal = stage->node->causal;
    contraction->has_mask = stage->operand_count > BL_MASK;
    if (contraction->has_mask) {
        const bl_layout *mask = &stage->operands[BL_MASK];
        contraction->mask.base = bl_plan_address(planner, mask);
        for (int axis = 0; axis < stage->batch.rank + 2; axis++)
            contraction->mask.strides[axis] = bl_plan_size(planner, mask->access.strides[axis]);
    }
    const bl_size *per_key =
        bl_plus(algebra, bl_plus(algebra, scores->depth, stage->columns), bl_number(algebra, EXP_WORK));
    return bl_times(algebra, per_key, stage->keys);
}

void bl_plan_contraction(bl_planner *planner, const bl_stage *stage, bl_kernel *kernel) {
    bl_algebra *algebra = planner->algebra;
    bl_contraction *contraction = &kernel->contraction;
    bl_dtype dtype = stage->node->dtype;
    int bytes = bl_dtype_table[stage->operands[BL_LEFT].buffer->dtype].bytes;
    bool is_attention = stage->kind == BL_STAGE_ATTENTION;
    kernel->kind = is_attention ? BL_KERNEL_ATTENTION : BL_KERNEL_PRODUCT;
    kernel->dtype = dtype;
    int element_work = bl_plan_epilogue(planner, stage->program, dtype, &kernel->nest);

    const bl_layout *left = &stage->operands[BL_LEFT];
    contraction->batch_rank = stage->batch.rank;
    contraction->left.base = bl_plan_address(planner, left);
    for (int axis = 0; axis < stage->batch.rank; axis++) {
        contraction->batch_extents[axis] = bl_plan_size(planner, stage->batch.sizes[axis]);
        contraction->left.strides[axis] =
            bl_plan_size(planner, bl_scaled(algebra, left->access.strides[axis], bytes));
    }
    contraction->columns = bl_plan_size(planner, stage->columns);
    const bl_size *rows = plan_walk(planner, &stage->rows, bytes, &contraction->rows);
    problem task = {.dtype = dtype,
                    .right = stage->operands[BL_RIGHT],
                    .batch = &stage->batch,
                    .is_paired = stage->is_paired,
                    .depth = plan_walk(planner, &stage->depth, bytes, &contraction->depth),
                    .all_rows = rows,
                    .columns = stage->columns,
                    .may_use_dot = stage->depth.loops.rank == 1 && stage->depth.strides[0] == algebra->one};
    task.has_dense_rows = task.may_use_dot || (stage->is_paired && stage->depth.loops.rank == 1);
    const bl_size *batch = count_of(algebra, &stage->batch);
    int64_t other_tasks = batch->hint * (is_attention ? 1 : round_up(stage->columns->hint, 64) / 64);
    const bl_size *row_blocks = plan_row_blocks(
        algebra, rows, is_attention ? MOST_ATTENTION_ROWS : MOST_BLOCK_ROWS, other_tasks, &task);
    contraction->row_blocks = bl_plan_size(planner, row_blocks);
    planner->task_count = bl_times(algebra, batch, row_blocks);
    const bl_size *row_work = is_attention ? plan_attention(planner, stage, &task, contraction)
                                           : plan_matmul(planner, stage, &task, contraction);
    const bl_size *work =
        bl_times(algebra, bl_plus(algebra, rows, bl_number(algebra, LEAST_ROW_WORK)), row_work);
    work = bl_plus(algebra, work, bl_scaled(algebra, bl_times(algebra, rows, stage->columns), element_work));
    planner->work = bl_times(algebra, work, batch);
}
