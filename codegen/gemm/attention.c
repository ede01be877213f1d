#include "codegen/gemm/attention.h"

#include <math.h>

#include "codegen/gemm/blocking.h"
#include "codegen/loops/fuse.h"
#include "ir/graph/builder.h"

enum {
    MOST_DECODING_ROWS = 16,
    FEWEST_KEYS_FOR_EACH_ROW = 8,
    FEWEST_KEYS_TO_SPLIT = 128,
    MOST_PARTS = 16,
    FEW_THREADS = 2,
    MANY_THREADS = 32,
    WIDEST_HEAD = 1024,
    LIKELY_THREADS = 8, /* Of a program that runs an exported object. */
    SHORT_RUN_KEYS = 8,
    RUN_BYTES = 2048,
    READING_ROWS = 12, /* What it costs to read a key from memory. */
};

bl_stage *bl_new_attention_stage(bl_schedule *schedule, bl_node *node) {
    if (!(node->attention_flags & BL_ATTENTION_MASK_IS_SCORES))
        return bl_schedule_new_stage(schedule, BL_STAGE_ATTENTION, BL_ATTENTION_OPERANDS);
    bl_loop_body *body = bl_schedule_allocate(schedule, sizeof *body);
    if (body == NULL)
        return NULL;
    bl_inliner inliner;
    bl_inliner_start(&inliner, schedule, body, &node->operands[BL_MASK]->shape, 0);
    body->is_epilogue = inliner.has_scores = true;
    int value;
    if (!bl_inline_nodes(&inliner, &node->operands[BL_MASK], 1, &value))
        return NULL;
    bl_loop_body_add(body, bl_value_make(BL_OP_SCORES, node->dtype, value, BL_NO_VALUE, BL_NO_VALUE), NULL);
    bl_stage *stage =
        bl_schedule_new_stage(schedule, BL_STAGE_ATTENTION, BL_ATTENTION_OPERANDS + body->access_count);
    if (stage != NULL) {
        stage->score_function = body;
        memcpy(&stage->operands[BL_ATTENTION_OPERANDS], body->accesses,
               (size_t)body->access_count * sizeof *body->accesses);
    }
    return stage;
}

/* Looks for a last step of `where(mask, scores, -infinity)`, either way round, whose mask reads no score. */
static void find_masking(const bl_nest *function, bl_contraction *contraction) {
    bool reads_scores[BL_MAX_VALUES] = {false};
    int last = 0;
    for (int index = 0; index < function->value_count; index++) {
        const bl_value *value = &function->values[index];
        reads_scores[index] = value->op == BL_OP_MATMUL;
        for (int position = 0; position < 3 && value->operands[position] != BL_NO_VALUE; position++)
            reads_scores[index] |= reads_scores[value->operands[position]];
        if (value->op == BL_OP_SCORES)
            last = value->operands[0];
    }
    const bl_value *masking = &function->values[last];
    for (int way = 1; masking->op == BL_OP_SELECT && !reads_scores[masking->operands[0]] && way <= 2; way++) {
        const bl_value *chosen = &function->values[masking->operands[way]];
        if (chosen->op == BL_OP_CONSTANT && chosen->constant.real == -INFINITY) {
            contraction->masking_value = last;
            contraction->hiding_operand = way;
        }
    }
}

void bl_plan_score_function(bl_planner *planner, const bl_stage *stage, bl_kernel *kernel) {
    bl_loop_body *body = stage->score_function;
    /* Assigning storage may have given the stage other buffers to read. */
    memcpy(body->accesses, &stage->operands[BL_ATTENTION_OPERANDS],
           (size_t)body->access_count * sizeof *body->accesses);
    bl_plan_epilogue(planner, body, kernel->dtype, kernel->contraction.gemm.nr, &kernel->score_function);
    /* The kernel tests the values of a hidden block where they lie. Known ones may have been packed. */
    const bl_buffer_view *values = &stage->operands[BL_VALUES];
    if (!values->buffer->is_known && bl_size_is(values->access.strides[stage->batch.rank + 1], 1) &&
        (!bl_size_is_constant(stage->keys) || stage->keys->value > BL_KEY_BLOCK)) {
        kernel->contraction.value_dtype = (int32_t)values->buffer->dtype;
        find_masking(&kernel->score_function, &kernel->contraction);
    }
}

static bool is_whole_vectors(const bl_schedule *schedule, const bl_size *size) {
    return bl_size_is_constant(size) && size->value <= WIDEST_HEAD &&
           size->value % (schedule->target->vector_bytes / (int)sizeof(float)) == 0;
}

static bool is_decoding(const bl_schedule *schedule, const bl_stage *stage, const bl_node *node) {
    int last = node->shape.rank - 1;
    const bl_size *rows = node->shape.sizes[last - 1];
    /* The keys' matrix is transposed by now. */
    return node->dtype == BL_FLOAT32 && !(node->attention_flags & BL_ATTENTION_CAUSAL) &&
           stage->score_function == NULL && bl_size_is_constant(rows) && rows->value <= MOST_DECODING_ROWS &&
           (!bl_size_is_constant(stage->keys) ||
            stage->keys->value >= FEWEST_KEYS_FOR_EACH_ROW * rows->value) &&
           is_whole_vectors(schedule, node->operands[0]->shape.sizes[last]) &&
           is_whole_vectors(schedule, node->shape.sizes[last]) &&
           bl_size_is(stage->operands[BL_LEFT].access.strides[last], 1) &&
           bl_size_is(stage->operands[BL_RIGHT].access.strides[last - 1], 1) &&
           bl_size_is(stage->operands[BL_VALUES].access.strides[last], 1);
}

/* The fewest parts, in steps of `step`, that keep the threads busy for nine tenths of the time. */
static int count_balanced_parts(int64_t batch, int64_t threads, int step) {
    int parts = step;
    while (parts < MOST_PARTS && 10 * batch * parts < 9 * bl_round_up(batch * parts, threads))
        parts += step;
    return parts;
}

void bl_choose_decoding(const bl_schedule *schedule, bl_stage *stage, const bl_node *node) {
    if (!is_decoding(schedule, stage, node))
        return;
    int64_t batch = (int64_t)bl_shape_hinted_count(&stage->batch);
    int64_t keys = bl_size_is_constant(stage->keys) ? stage->keys->value : INT64_MAX;
    int fewest = keys < FEWEST_KEYS_TO_SPLIT ? 1 : count_balanced_parts(batch, FEW_THREADS, 1);
    int most = (int)bl_clamp(keys / BL_FEWEST_PART_KEYS / fewest * fewest, fewest,
                             count_balanced_parts(batch, MANY_THREADS, fewest));
    int64_t threads = schedule->stays_here ? schedule->thread_count : LIKELY_THREADS;
    int wanted = count_balanced_parts(batch, threads, 1);
    stage->kind = BL_STAGE_DECODING;
    /* With either of these counts, no task has more parts than another, but for those that have none. */
    stage->parts = (bl_key_parts){fewest, most, .tasks = wanted == 1 ? 1 : wanted == fewest ? fewest : most};
}

/* A tensor from outside, into which the graph writes some keys. Its end is likely not filled yet. */
static bool is_cache(const bl_node *keys) {
    while (keys->op == BL_OP_VIEW || keys->op == BL_OP_CAST)
        keys = keys->operands[0];
    const bl_node *root = bl_node_chain_root(keys);
    return root != keys && root->op == BL_OP_INPUT && !root->is_extended;
}

void bl_plan_softmax(bl_planner *planner, const bl_stage *stage, int64_t rows, bl_contraction *contraction) {
    unsigned flags = stage->node->attention_flags;
    const bl_buffer_view *mask = &stage->operands[BL_MASK];
    contraction->keys = bl_plan_size(planner, stage->keys);
    contraction->scale = bl_plan_address(planner, &stage->operands[BL_SCALE]);
    contraction->statistics = bl_plan_scratch(
        planner, bl_number(planner->algebra, rows * BL_STATISTIC_COUNT * (int64_t)sizeof(double)));
    contraction->is_causal = (flags & BL_ATTENTION_CAUSAL) != 0;
    contraction->mask_replaces = (flags & BL_ATTENTION_MASK_REPLACES) != 0;
    contraction->masked_rows_are_nan = (flags & BL_ATTENTION_MASKED_ROWS_ARE_NAN) != 0;
    contraction->has_mask = mask->buffer != NULL;
    if (!contraction->has_mask)
        return;
    contraction->mask.base = bl_plan_address(planner, mask);
    for (int axis = 0; axis < stage->batch.rank + 2; axis++)
        contraction->mask.strides[axis] = bl_plan_size(planner, mask->access.strides[axis]);
    contraction->skips_hidden_end = !contraction->is_causal && is_cache(stage->node->operands[BL_RIGHT]) &&
                                    bl_size_is(mask->access.strides[stage->batch.rank + 1], 1);
}

static bl_kernel_word plan_floats(bl_planner *planner, int64_t count) {
    return bl_plan_scratch(planner, bl_number(planner->algebra, count * (int64_t)sizeof(float)));
}

static void plan_rows_of_c(bl_planner *planner, int64_t rows, int64_t columns, bl_gemm *gemm) {
    gemm->c_stride = bl_plan_number(planner, columns * (int64_t)sizeof(float));
    gemm->c = plan_floats(planner, rows * columns);
}

/* Sets the strides of the batch, and returns that from row to row. All count bytes. */
static bl_kernel_word plan_matrices(bl_planner *planner, const bl_stage *stage, int operand, int row_axis,
                                    bl_stream *stream) {
    const bl_buffer_view *view = &stage->operands[operand];
    int bytes = bl_dtype_table[view->buffer->dtype].bytes;
    stream->base = bl_plan_address(planner, view);
    for (int axis = 0; axis < stage->batch.rank; axis++)
        stream->strides[axis] =
            bl_plan_size(planner, bl_scaled(planner->algebra, view->access.strides[axis], bytes));
    return bl_plan_size(planner, bl_scaled(planner->algebra, view->access.strides[row_axis], bytes));
}

static void plan_cache(bl_planner *planner, const bl_stage *stage, int side, bl_cache_stream *cache) {
    int operand = BL_RIGHT + side, last = stage->batch.rank + 1;
    const bl_buffer_view *past = &stage->operands[BL_PAST_KEYS + side];
    cache->dtype = stage->operands[operand].buffer->dtype;
    cache->width = (int32_t)stage->node->operands[operand]->shape.sizes[last]->value;
    cache->row_stride =
        plan_matrices(planner, stage, operand, operand == BL_RIGHT ? last : last - 1, &cache->matrices);
    if (past->buffer != NULL) {
        cache->past = bl_plan_address(planner, past);
        cache->past_count = bl_plan_size(planner, stage->past_counts[side]);
        cache->past_pitch = bl_plan_size(planner, bl_scaled(planner->algebra, past->access.strides[0],
                                                            bl_dtype_table[cache->dtype].bytes));
    }
}

void bl_plan_decoding(bl_planner *planner, const bl_stage *stage, bl_kernel *kernel) {
    bl_algebra *algebra = planner->algebra;
    bl_contraction *contraction = &kernel->contraction;
    bl_decoding *decoding = &contraction->decoding;
    int rank = stage->batch.rank;
    int64_t rows = stage->node->shape.sizes[rank]->value;
    kernel->kind = BL_KERNEL_DECODING;
    kernel->dtype = BL_FLOAT32;
    contraction->batch_rank = rank;
    for (int axis = 0; axis < rank; axis++)
        contraction->batch_extents[axis] = bl_plan_size(planner, stage->batch.sizes[axis]);
    contraction->mr = decoding->rows = (int32_t)rows;
    contraction->m.count = (bl_kernel_word){.value = (int16_t)rows};
    contraction->m.strides[0] = plan_matrices(planner, stage, BL_LEFT, rank, &contraction->a);
    contraction->row_blocks = (bl_kernel_word){.value = 1};
    contraction->n = bl_plan_size(planner, stage->node->shape.sizes[rank + 1]);
    decoding->parts = stage->parts;
    plan_cache(planner, stage, 0, &decoding->keys);
    plan_cache(planner, stage, 1, &decoding->values);
    bl_plan_softmax(planner, stage, rows, contraction);
    /* Long runs spend less on the softmax, and short ones keep memory busier. */
    bool has_long_rows =
        SHORT_RUN_KEYS * decoding->keys.width * bl_dtype_table[decoding->keys.dtype].bytes >= RUN_BYTES;
    decoding->run_keys = has_long_rows ? SHORT_RUN_KEYS : 2 * SHORT_RUN_KEYS;
    plan_rows_of_c(planner, rows, 2L * decoding->run_keys, &contraction->gemm);
    int64_t columns = bl_round_up(stage->columns->value, 2L * BL_MOST_LANES);
    plan_rows_of_c(planner, rows, columns, &contraction->values);
    if (stage->parts.most > 1 && stage->parts.tasks == 1) {
        decoding->merged_sums = plan_floats(planner, rows * columns);
        decoding->merged_statistics = plan_floats(planner, rows * BL_STATISTIC_COUNT);
    }
    bl_plan_epilogue(planner, stage->body, BL_FLOAT32, 2 * BL_MOST_LANES, &kernel->nest);
    const bl_size *batch = bl_count_of(algebra, &stage->batch);
    planner->task_count = bl_scaled(algebra, batch, stage->parts.tasks);
    planner->work = bl_scaled(algebra, bl_times(algebra, batch, stage->keys),
                              (rows + READING_ROWS) * (decoding->keys.width + decoding->values.width));
}

void bl_plan_merging(bl_planner *planner, const bl_stage *stage, bl_kernel *kernel) {
    bl_algebra *algebra = planner->algebra;
    bl_contraction *contraction = &kernel->contraction;
    int64_t rows = stage->node->shape.sizes[stage->batch.rank]->value, columns = stage->columns->value;
    kernel->kind = BL_KERNEL_MERGING;
    kernel->dtype = BL_FLOAT32;
    contraction->decoding.rows = (int32_t)rows;
    contraction->decoding.values.width = (int32_t)columns;
    contraction->decoding.parts = stage->parts;
    contraction->a.base = bl_plan_address(planner, &stage->operands[BL_LEFT]);
    contraction->n = bl_plan_size(planner, stage->columns);
    contraction->masked_rows_are_nan = (stage->node->attention_flags & BL_ATTENTION_MASKED_ROWS_ARE_NAN) != 0;
    contraction->statistics = plan_floats(planner, rows * BL_STATISTIC_COUNT);
    plan_rows_of_c(planner, rows, bl_round_up(columns, 2L * BL_MOST_LANES), &contraction->values);
    int element_work = bl_plan_epilogue(planner, stage->body, BL_FLOAT32, 2 * BL_MOST_LANES, &kernel->nest);
    planner->task_count = bl_count_of(algebra, &stage->batch);
    planner->work =
        bl_scaled(algebra, planner->task_count, rows * columns * (stage->parts.most + element_work));
}
