/* Attention. A task is a block of queries. It meets the keys a block at a time, and rescales what it has
 * summed whenever a row's greatest score rises, so only one block of scores ever exists. That is the
 * online softmax of Milakov and Gimelshein (2018), as in Dao et al., "FlashAttention" (2022). */
#include <math.h>

#include "codegen/gemm/emit.h"
#include "codegen/loops/operations.h"

typedef struct attention {
    bl_emitter *emitter;
    const bl_contraction *contraction;
    bl_dtype dtype;
    int lanes;
    bl_row_block rows;
    LLVMValueRef first_key, key_count;
} attention;

static const bl_lanes SCALAR = {1, NULL};

static LLVMValueRef real(const attention *state, double value, int lanes) {
    return bl_constant_of(state->emitter, state->dtype, (bl_scalar){.real = value}, lanes);
}

static LLVMValueRef apply(const attention *state, bl_op op, LLVMValueRef left, LLVMValueRef right) {
    return bl_emit_binary(state->emitter, op, state->dtype, left, right);
}

/* It may drop a NaN, which reaches the sum all the same. */
static LLVMValueRef greater(const attention *state, LLVMValueRef left, LLVMValueRef right) {
    return bl_select(state->emitter, apply(state, BL_OP_LESS, right, left), left, right);
}

static LLVMValueRef result_row(const attention *state, const bl_gemm *gemm, LLVMValueRef row) {
    bl_emitter *emitter = state->emitter;
    return bl_advance(emitter, bl_scratch_at(emitter, gemm->c),
                      bl_int_multiply(emitter, row, bl_kernel_integer(emitter, gemm->c_stride)));
}

enum { PEAK, TOTAL };

static LLVMValueRef statistic(const attention *state, LLVMValueRef row, int which) {
    bl_emitter *emitter = state->emitter;
    LLVMValueRef index = bl_int_add(emitter, bl_int_add(emitter, row, row), bl_int(emitter, which));
    return bl_element(emitter, state->dtype, bl_scratch_at(emitter, state->contraction->statistics), index);
}

static void scale_output(const attention *state, LLVMValueRef row, LLVMValueRef factor) {
    bl_emitter *emitter = state->emitter;
    bl_lanes whole = bl_whole_vector(emitter, state->dtype);
    LLVMValueRef start = result_row(state, &state->contraction->values, row);
    bl_loop columns =
        bl_loop_begin(emitter, bl_int(emitter, 0), bl_kernel_integer(emitter, state->contraction->n));
    LLVMValueRef address = bl_element(emitter, state->dtype, start, columns.index);
    LLVMValueRef scaled = apply(state, BL_OP_MULTIPLY, bl_load(emitter, state->dtype, address, whole),
                                bl_splat(emitter, factor, whole.count));
    bl_store(emitter, state->dtype, address, scaled, whole);
    bl_loop_end(emitter, &columns, bl_int(emitter, whole.count));
}

static LLVMValueRef load_mask(const attention *state, LLVMValueRef query, const bl_vector_loop *sweep) {
    bl_emitter *emitter = state->emitter;
    const bl_stream *mask = &state->contraction->mask;
    int rank = state->contraction->batch_rank;
    LLVMValueRef indices[] = {query, bl_int_add(emitter, state->first_key, sweep->index)};
    LLVMValueRef address = bl_element(emitter, state->dtype, bl_kernel_address(emitter, mask->base),
                                      bl_distance(emitter, state->rows.batch, mask->strides, rank));
    address =
        bl_element(emitter, state->dtype, address, bl_distance(emitter, indices, mask->strides + rank, 2));
    return bl_load_strided(emitter, state->dtype, address, mask->strides[rank + 1], NULL, sweep->lanes);
}

static LLVMValueRef apply_mask(const attention *state, LLVMValueRef score, LLVMValueRef mask) {
    if (!state->contraction->mask_replaces)
        return apply(state, BL_OP_ADD, score, mask);
    return bl_select(state->emitter, apply(state, BL_OP_EQUAL, mask, mask), mask, score);
}

/* Scales and masks a row of scores, with -infinity in the lanes past its end. Returns the greatest. */
static LLVMValueRef finish_scores(const attention *state, LLVMValueRef row) {
    bl_emitter *emitter = state->emitter;
    const bl_contraction *contraction = state->contraction;
    bl_lanes whole = {state->lanes, NULL};
    LLVMValueRef scores = result_row(state, &contraction->gemm, row);
    LLVMValueRef query = bl_int_add(emitter, state->rows.first, row);
    LLVMValueRef seen = state->key_count;
    if (contraction->is_causal)
        seen = bl_int_minimum(
            emitter, seen,
            bl_int_subtract(emitter, bl_int_add(emitter, query, bl_int(emitter, 1)), state->first_key));
    LLVMValueRef scale = bl_splat(
        emitter, bl_load(emitter, state->dtype, bl_kernel_address(emitter, contraction->scale), SCALAR),
        state->lanes);
    LLVMValueRef nothing = real(state, -INFINITY, state->lanes);
    LLVMValueRef peaks = bl_variable(emitter, nothing);
    for (bl_vector_loop sweep = bl_vector_loop_over(bl_int(emitter, 0), state->key_count, state->lanes, true);
         bl_vector_loop_next(emitter, &sweep);) {
        LLVMValueRef address = bl_element(emitter, state->dtype, scores, sweep.index);
        LLVMValueRef score =
            apply(state, BL_OP_MULTIPLY, bl_load(emitter, state->dtype, address, whole), scale);
        if (contraction->has_mask)
            score = apply_mask(state, score, load_mask(state, query, &sweep));
        bl_lanes visible =
            contraction->is_causal
                ? bl_first_lanes(emitter, state->lanes, bl_int_subtract(emitter, seen, sweep.index))
                : sweep.lanes;
        score = bl_select(emitter, bl_lane_mask(emitter, visible), score, nothing);
        bl_store(emitter, state->dtype, address, score, whole);
        bl_set(emitter, peaks, greater(state, score, bl_get(emitter, peaks)));
    }
    LLVMValueRef peak = bl_get(emitter, peaks);
    for (int half = state->lanes / 2; half > 0; half /= 2)
        peak = greater(state, bl_extract_lanes(emitter, peak, NULL, 0, 1, half),
                       bl_extract_lanes(emitter, peak, NULL, half, 1, half));
    return peak;
}

/* A row that has seen only -infinity gets weights of zero. */
static LLVMValueRef weight_of(const attention *state, LLVMValueRef score, LLVMValueRef peak) {
    LLVMValueRef is_blind = apply(state, BL_OP_EQUAL, peak, real(state, -INFINITY, 1));
    peak = bl_splat(state->emitter, bl_select(state->emitter, is_blind, real(state, 0, 1), peak),
                    bl_lane_count(score));
    return bl_emit_softmax_exp(state->emitter, state->dtype, apply(state, BL_OP_SUBTRACT, score, peak));
}

/* Two loops over the rows, since short bodies let the machine overlap one row's latencies with the next's. */
static void emit_softmax(const attention *state) {
    bl_emitter *emitter = state->emitter;
    bl_dtype dtype = state->dtype;
    bl_lanes whole = {state->lanes, NULL};
    LLVMValueRef zero = bl_int(emitter, 0), one = bl_int(emitter, 1);
    bl_loop rows = bl_loop_enter(emitter, zero, state->rows.count);
    LLVMValueRef peak_address = statistic(state, rows.index, PEAK);
    LLVMValueRef total_address = statistic(state, rows.index, TOTAL);
    LLVMValueRef peak = finish_scores(state, rows.index);
    LLVMBasicBlockRef pending = bl_if(emitter, bl_int_less(emitter, zero, state->first_key));
    LLVMValueRef old_peak = bl_load(emitter, dtype, peak_address, SCALAR);
    LLVMValueRef new_peak = greater(state, peak, old_peak);
    LLVMValueRef decay = weight_of(state, old_peak, new_peak);
    bl_store(emitter, dtype, peak_address, new_peak, SCALAR);
    bl_store(emitter, dtype, total_address,
             apply(state, BL_OP_MULTIPLY, bl_load(emitter, dtype, total_address, SCALAR), decay), SCALAR);
    scale_output(state, rows.index, decay);
    pending = bl_else(emitter, pending);
    bl_store(emitter, dtype, peak_address, peak, SCALAR);
    bl_store(emitter, dtype, total_address, real(state, 0, 1), SCALAR);
    bl_end_if(emitter, pending);
    bl_loop_end(emitter, &rows, one);

    rows = bl_loop_enter(emitter, zero, state->rows.count);
    peak = bl_load(emitter, dtype, statistic(state, rows.index, PEAK), SCALAR);
    LLVMValueRef scores = result_row(state, &state->contraction->gemm, rows.index);
    LLVMValueRef sums = bl_variable(emitter, real(state, 0, state->lanes));
    bl_loop keys = bl_loop_begin(emitter, zero, state->key_count);
    LLVMValueRef address = bl_element(emitter, dtype, scores, keys.index);
    LLVMValueRef weights = weight_of(state, bl_load(emitter, dtype, address, whole), peak);
    bl_store(emitter, dtype, address, weights, whole);
    bl_set(emitter, sums, apply(state, BL_OP_ADD, bl_get(emitter, sums), weights));
    bl_loop_end(emitter, &keys, bl_int(emitter, state->lanes));
    total_address = statistic(state, rows.index, TOTAL);
    LLVMValueRef sum = bl_emit_across_lanes(emitter, BL_OP_ADD, dtype, bl_get(emitter, sums));
    bl_store(emitter, dtype, total_address,
             apply(state, BL_OP_ADD, bl_load(emitter, dtype, total_address, SCALAR), sum), SCALAR);
    bl_loop_end(emitter, &rows, one);
}

static void normalize(const attention *state) {
    bl_emitter *emitter = state->emitter;
    bl_loop rows = bl_loop_enter(emitter, bl_int(emitter, 0), state->rows.count);
    LLVMValueRef total = bl_load(emitter, state->dtype, statistic(state, rows.index, TOTAL), SCALAR);
    /* A masked row has summed zeros, and its factor is infinite. */
    LLVMValueRef factor = apply(state, BL_OP_DIVIDE, real(state, 1, 1), total);
    if (!state->contraction->masked_rows_are_nan)
        factor = bl_select(emitter, apply(state, BL_OP_EQUAL, total, real(state, 0, 1)), total, factor);
    scale_output(state, rows.index, factor);
    bl_loop_end(emitter, &rows, bl_int(emitter, 1));
}

static void emit_key_block(const attention *state, const bl_kernel *kernel) {
    bl_emitter *emitter = state->emitter;
    const bl_contraction *contraction = state->contraction;
    const bl_gemm *scores = &contraction->gemm, *values = &contraction->values;
    LLVMValueRef panel = bl_int_divide(emitter, state->first_key, bl_int(emitter, scores->nr));
    LLVMValueRef keys =
        bl_advance(emitter, bl_emit_b_matrix(emitter, contraction, scores, &state->rows),
                   bl_int_multiply(emitter, panel, bl_kernel_integer(emitter, scores->panel_stride)));
    bl_gemm_operands operands = {.a = state->rows.a,
                                 .b = keys,
                                 .c = bl_scratch_at(emitter, scores->c),
                                 .m = state->rows.count,
                                 .k = bl_kernel_integer(emitter, contraction->k.count),
                                 .n = state->key_count,
                                 .accumulates = LLVMConstNull(emitter->module->int1),
                                 .next_b = keys};
    bl_emit_gemm(emitter, kernel, scores, &operands);
    emit_softmax(state);
    operands.a = operands.c;
    operands.c = bl_scratch_at(emitter, values->c);
    operands.b =
        bl_advance(emitter, bl_emit_b_matrix(emitter, contraction, values, &state->rows),
                   bl_int_multiply(emitter, state->first_key, bl_kernel_integer(emitter, values->k_stride)));
    operands.next_b = operands.b;
    operands.k = state->key_count;
    operands.n = bl_kernel_integer(emitter, contraction->n);
    operands.accumulates = bl_int_less(emitter, bl_int(emitter, 0), state->first_key);
    bl_emit_gemm(emitter, kernel, values, &operands);
}

void bl_emit_attention_kernel(bl_emitter *emitter, const bl_kernel *kernel) {
    const bl_contraction *contraction = &kernel->contraction;
    const bl_gemm *scores = &contraction->gemm, *values = &contraction->values;
    attention state = {.emitter = emitter, .contraction = contraction, .dtype = kernel->dtype};
    /* Two vectors at a time hide the latency of exp. The rows of scores are padded to whole panels. */
    state.lanes = bl_whole_vector(emitter, kernel->dtype).count;
    if (scores->nr % (2 * state.lanes) == 0)
        state.lanes *= 2;
    LLVMValueRef zero = bl_int(emitter, 0);
    LLVMValueRef key_block = bl_kernel_integer(emitter, contraction->key_block);
    LLVMValueRef key_count = bl_kernel_integer(emitter, contraction->keys);
    bl_emit_k_offsets(emitter, contraction);

    bl_loop tasks = bl_loop_enter(emitter, bl_parameter(emitter, BL_PARAMETER_BEGIN),
                                  bl_parameter(emitter, BL_PARAMETER_END));
    state.rows = bl_emit_row_block(emitter, contraction, tasks.index);
    bl_emit_row_offsets(emitter, contraction, &state.rows);
    bl_emit_offsets(emitter, &(bl_walk){.rank = 1, .strides = {scores->c_stride}}, zero, state.rows.count,
                    bl_scratch_at(emitter, values->row_offsets));
    if (contraction->is_causal)
        key_count =
            bl_int_minimum(emitter, key_count, bl_int_add(emitter, state.rows.first, state.rows.count));
    bl_loop keys = bl_loop_enter(emitter, zero, key_count);
    state.first_key = keys.index;
    state.key_count = bl_int_minimum(emitter, key_block, bl_int_subtract(emitter, key_count, keys.index));
    emit_key_block(&state, kernel);
    bl_loop_end(emitter, &keys, key_block);
    normalize(&state);
    bl_block block = {.first_row = state.rows.flat_first,
                      .row_count = state.rows.count,
                      .first_column = zero,
                      .column_count = bl_kernel_integer(emitter, contraction->n),
                      .elements = bl_scratch_at(emitter, values->c),
                      .row_bytes = bl_kernel_integer(emitter, values->c_stride)};
    bl_emit_epilogue(emitter, kernel, &block);
    bl_loop_end(emitter, &tasks, bl_int(emitter, 1));
}
