/* How a contraction is cut into tasks, each a block of rows. */
#include "codegen/gemm/blocking.h"
#include "codegen/gemm/gemm.h"
#include "ir/graph/scalar.h"

enum {
    MOST_BLOCK_ROWS = 256,
    MOST_ATTENTION_ROWS = 96,
    KEY_BLOCK = 256,
    LEAST_ROW_WORK = 12, /* With fewer rows than this, a product waits on memory. */
    EXP_WORK = 24,
    MOST_WINOGRAD_ROWS = 30,
    WINOGRAD_COLUMNS = 64,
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

/* Returns the count of blocks. With few other tasks there are more, so that threads get equal shares. */
static const bl_size *plan_row_blocks(bl_algebra *algebra, const bl_size *rows, int64_t most,
                                      int64_t other_tasks, bl_gemm_problem *task) {
    if (other_tasks < 8 && other_tasks % 2 != 0)
        most /= 2;
    task->has_fixed_rows = bl_size_is_constant(rows);
    task->rows = most;
    if (!task->has_fixed_rows)
        return bl_blocks_of(algebra, rows, most);
    int64_t blocks = bl_round_up(rows->value, most) / most;
    if (other_tasks % 2 != 0 && (blocks > 1 || (other_tasks < 8 && rows->value >= 48)))
        blocks = bl_round_up(blocks, blocks > 4 ? 4 : 2);
    task->rows = bl_round_up(rows->value, blocks) / blocks;
    return bl_number(algebra, blocks);
}

/* A constant, even if the size is not. */
static const bl_size *bound_of(bl_algebra *algebra, const bl_size *size, int64_t limit) {
    return bl_size_is_constant(size) && size->value < limit ? size : bl_number(algebra, limit);
}

/* Both return the work for one row. */
static const bl_size *plan_matmul(bl_planner *planner, const bl_stage *stage, bl_gemm_problem *task,
                                  bl_contraction *contraction) {
    bl_algebra *algebra = planner->algebra;
    int64_t block_panels = bl_plan_gemm(planner, task, &contraction->product);
    int width = contraction->product.panel_columns;
    const bl_size *panels = bl_blocks_of(algebra, stage->columns, width);
    contraction->panels = bl_plan_size(planner, panels);
    contraction->block_panels = bl_plan_number(planner, block_panels);
    bl_plan_result(planner, task, &contraction->product,
                   bound_of(algebra, stage->columns, block_panels * width));
    planner->task_count = bl_times(algebra, planner->task_count, panels);
    return bl_times(algebra, task->depth, stage->columns);
}

static const bl_size *plan_attention(bl_planner *planner, const bl_stage *stage, bl_gemm_problem *scores,
                                     bl_contraction *contraction) {
    bl_algebra *algebra = planner->algebra;

    scores->columns = stage->keys;
    bl_plan_gemm(planner, scores, &contraction->product);
    /* Each block of keys starts at a panel. */
    const bl_size *key_block =
        bound_of(algebra, stage->keys, bl_round_up(KEY_BLOCK, contraction->product.panel_columns));
    bl_plan_result(planner, scores, &contraction->product, key_block);
    bl_gemm_problem values = *scores;
    values.right = stage->operands[BL_VALUES];
    values.depth = stage->keys;
    values.columns = stage->columns;
    values.has_dense_rows = true;
    values.may_use_dot = false;
    values.may_stop_early = stage->node->causal;
    bl_plan_gemm(planner, &values, &contraction->values);
    bl_plan_result(planner, &values, &contraction->values, stage->columns);
    contraction->keys = bl_plan_size(planner, stage->keys);
    contraction->key_block = bl_plan_number(planner, key_block->hint > 0 ? key_block->hint : 1);
    contraction->scale = bl_plan_address(planner, &stage->operands[BL_SCALE]);
    contraction->statistics = bl_plan_scratch(planner, bl_number(algebra, scores->rows * 16));
    contraction->is_causal = stage->node->causal;
    contraction->has_mask = stage->operand_count > BL_MASK;
    if (contraction->has_mask) {
        const bl_buffer_view *mask = &stage->operands[BL_MASK];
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
    kernel->kind = is_attention ? BL_KERNEL_ATTENTION : BL_KERNEL_GEMM;
    kernel->dtype = dtype;
    int element_work = bl_plan_epilogue(planner, stage->body, dtype, &kernel->nest);

    const bl_buffer_view *left = &stage->operands[BL_LEFT];
    contraction->batch_rank = stage->batch.rank;
    contraction->left.base = bl_plan_address(planner, left);
    for (int axis = 0; axis < stage->batch.rank; axis++) {
        contraction->batch_extents[axis] = bl_plan_size(planner, stage->batch.sizes[axis]);
        contraction->left.strides[axis] =
            bl_plan_size(planner, bl_scaled(algebra, left->access.strides[axis], bytes));
    }
    contraction->columns = bl_plan_size(planner, stage->columns);
    const bl_size *rows = plan_walk(planner, &stage->rows, bytes, &contraction->rows);
    bl_gemm_problem task = {.dtype = dtype,
                            .right = stage->operands[BL_RIGHT],
                            .batch = &stage->batch,
                            .is_paired = stage->is_paired,
                            .depth = plan_walk(planner, &stage->depth, bytes, &contraction->depth),
                            .all_rows = rows,
                            .columns = stage->columns,
                            .may_use_dot =
                                stage->depth.loops.rank == 1 && stage->depth.strides[0] == algebra->one};
    task.has_dense_rows = task.may_use_dot || (stage->is_paired && stage->depth.loops.rank == 1);
    const bl_size *batch = bl_count_of(algebra, &stage->batch);
    int64_t other_tasks = batch->hint * (is_attention ? 1 : bl_round_up(stage->columns->hint, 64) / 64);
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

/* Returns the count of tiles. */
static const bl_size *plan_image(bl_planner *planner, const bl_stage *stage, bl_winograd *winograd) {
    bl_algebra *algebra = planner->algebra;
    const bl_node *node = stage->node;
    const bl_size *const *image_sizes = node->operands[0]->shape.sizes;
    const bl_size *const *strides = stage->operands[BL_LEFT].access.strides;
    const bl_size *count = node->shape.sizes[0];
    winograd->tiles[0] = bl_plan_size(planner, count);
    winograd->image_strides[0] = bl_plan_size(planner, strides[0]);
    for (int side = 0; side < 2; side++) {
        const bl_size *tiles = bl_blocks_of(algebra, node->shape.sizes[side + 2], 2);
        winograd->tiles[side + 1] = bl_plan_size(planner, tiles);
        winograd->image_strides[side + 1] = bl_plan_size(planner, strides[side + 2]);
        winograd->image_extents[side] = bl_plan_size(planner, image_sizes[side + 2]);
        winograd->result_extents[side] = bl_plan_size(planner, node->shape.sizes[side + 2]);
        winograd->padding[side] = bl_plan_number(planner, node->window.padding[side]);
        count = bl_times(algebra, count, tiles);
    }
    return count;
}

/* An odd number of lines, so that steps of this size visit every set of the cache. */
static int64_t spread_over_cache(int64_t bytes) {
    return bl_round_up(bytes, BL_LINE_BYTES) | BL_LINE_BYTES;
}

void bl_plan_winograd(bl_planner *planner, const bl_stage *stage, bl_kernel *kernel) {
    enum { BYTES = sizeof(float) };
    bl_algebra *algebra = planner->algebra;
    bl_contraction *contraction = &kernel->contraction;
    bl_gemm *product = &contraction->product;
    bl_winograd *winograd = &contraction->winograd;
    kernel->kind = BL_KERNEL_WINOGRAD;
    kernel->dtype = BL_FLOAT32;
    bl_plan_epilogue(planner, stage->body, BL_FLOAT32, &kernel->nest);
    bl_gemm_problem task = {.dtype = BL_FLOAT32,
                            .right = stage->operands[BL_RIGHT],
                            .batch = &stage->batch,
                            .all_rows = plan_image(planner, stage, winograd),
                            .depth = stage->depth.loops.sizes[0],
                            .columns = stage->columns,
                            .has_dense_rows = true,
                            .cycles_batch = true};
    int64_t channels = task.depth->value, filters = task.columns->value;
    /* Threads can also share a block by its panels, so any count of blocks will do. */
    const bl_size *row_blocks = plan_row_blocks(algebra, task.all_rows, MOST_WINOGRAD_ROWS, 0, &task);
    bl_plan_gemm(planner, &task, product);
    int64_t block_panels = bl_round_up(WINOGRAD_COLUMNS, product->panel_columns) / product->panel_columns;
    const bl_size *panels = bl_blocks_of(algebra, task.columns, product->panel_columns);
    int64_t point_row_bytes = spread_over_cache(channels * BYTES);
    int64_t result_row_bytes = block_panels * product->panel_columns * BYTES;
    int64_t left_bytes = spread_over_cache(task.rows * point_row_bytes);
    int64_t result_bytes = spread_over_cache(task.rows * result_row_bytes);

    contraction->left.base = bl_plan_address(planner, &stage->operands[BL_LEFT]);
    contraction->rows = (bl_walk){.rank = 1, .count = bl_plan_size(planner, task.all_rows)};
    contraction->rows.strides[0] = bl_plan_number(planner, point_row_bytes);
    contraction->depth.count = bl_plan_size(planner, task.depth);
    contraction->columns = bl_plan_size(planner, task.columns);
    contraction->row_blocks = bl_plan_size(planner, row_blocks);
    contraction->panels = bl_plan_number(planner, panels->value);
    contraction->block_panels = bl_plan_number(planner, block_panels);
    product->result_stride = bl_plan_number(planner, result_row_bytes);
    product->result = bl_plan_scratch(planner, bl_number(algebra, BL_WINOGRAD_POINTS * result_bytes));
    winograd->has_tail = channels % kernel->nest.lanes != 0;
    winograd->zeros = bl_plan_zeros(planner, point_row_bytes);
    winograd->points = bl_plan_scratch(planner, bl_number(algebra, BL_WINOGRAD_POINTS * left_bytes));
    winograd->pixels = bl_plan_scratch(planner, bl_number(algebra, 4 * task.rows * result_row_bytes));
    winograd->left_bytes = bl_plan_number(planner, left_bytes);
    winograd->result_bytes = bl_plan_number(planner, result_bytes);
    planner->task_count = bl_times(algebra, row_blocks, panels);
    planner->work = bl_scaled(algebra, task.all_rows, BL_WINOGRAD_POINTS * channels * filters);
}
