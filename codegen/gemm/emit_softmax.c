/* Attention's softmax. Queries meet the keys a block at a time, and rescale what they have summed whenever a
 * row's greatest score rises, so only one block of scores ever exists. That is the online softmax of Milakov
 * and Gimelshein (2018), as in Dao et al., "FlashAttention" (2022). */
#include <math.h>

#include "codegen/gemm/attention.h"
#include "codegen/loops/operations.h"

static const bl_lanes SCALAR = {1, NULL};

static LLVMValueRef real(const bl_softmax *softmax, double value, int lanes) {
    return bl_constant_of(softmax->emitter, softmax->dtype, (bl_scalar){.real = value}, lanes);
}

static LLVMValueRef apply(const bl_softmax *softmax, bl_op op, LLVMValueRef left, LLVMValueRef right) {
    return bl_emit_binary(softmax->emitter, op, softmax->dtype, left, right);
}

LLVMValueRef bl_greater_score(const bl_softmax *softmax, LLVMValueRef left, LLVMValueRef right) {
    return bl_select(softmax->emitter, apply(softmax, BL_OP_LESS, right, left), left, right);
}

LLVMValueRef bl_c_row(bl_emitter *emitter, const bl_gemm *gemm, LLVMValueRef row) {
    return bl_advance(emitter, bl_scratch_at(emitter, gemm->c),
                      bl_int_multiply(emitter, row, bl_kernel_integer(emitter, gemm->c_stride)));
}

LLVMValueRef bl_statistic_address(const bl_softmax *softmax, LLVMValueRef row, int statistic) {
    bl_emitter *emitter = softmax->emitter;
    LLVMValueRef index = bl_int_add(emitter, bl_int_add(emitter, row, row), bl_int(emitter, statistic));
    return bl_element(emitter, softmax->dtype, bl_scratch_at(emitter, softmax->contraction->statistics),
                      index);
}

static void scale_output(const bl_softmax *softmax, LLVMValueRef row, LLVMValueRef factor) {
    bl_emitter *emitter = softmax->emitter;
    bl_lanes whole = bl_whole_vector(emitter, softmax->dtype);
    LLVMValueRef start = bl_c_row(emitter, &softmax->contraction->values, row);
    bl_loop columns =
        bl_loop_begin(emitter, bl_int(emitter, 0), bl_kernel_integer(emitter, softmax->contraction->n));
    LLVMValueRef address = bl_element(emitter, softmax->dtype, start, columns.index);
    LLVMValueRef scaled = apply(softmax, BL_OP_MULTIPLY, bl_load(emitter, softmax->dtype, address, whole),
                                bl_splat(emitter, factor, whole.count));
    bl_store(emitter, softmax->dtype, address, scaled, whole);
    bl_loop_end(emitter, &columns, bl_int(emitter, whole.count));
}

LLVMValueRef bl_key_position(const bl_softmax *softmax, LLVMValueRef key) {
    bl_emitter *emitter = softmax->emitter;
    LLVMValueRef position = bl_int_add(emitter, softmax->first_key, key);
    if (softmax->gap == NULL)
        return position;
    return bl_select(emitter, bl_int_less(emitter, key, bl_int(emitter, softmax->lanes)), position,
                     bl_int_add(emitter, position, softmax->gap));
}

static LLVMValueRef mask_address(const bl_softmax *softmax, LLVMValueRef query, LLVMValueRef key) {
    bl_emitter *emitter = softmax->emitter;
    const bl_stream *mask = &softmax->contraction->mask;
    int rank = softmax->contraction->batch_rank;
    LLVMValueRef indices[] = {query, key};
    LLVMValueRef address = bl_element(emitter, softmax->dtype, bl_kernel_address(emitter, mask->base),
                                      bl_distance(emitter, softmax->rows.batch, mask->strides, rank));
    return bl_element(emitter, softmax->dtype, address,
                      bl_distance(emitter, indices, mask->strides + rank, 2));
}

static LLVMValueRef load_mask(const bl_softmax *softmax, LLVMValueRef query, const bl_vector_loop *sweep) {
    const bl_contraction *contraction = softmax->contraction;
    LLVMValueRef address = mask_address(softmax, query, bl_key_position(softmax, sweep->index));
    return bl_load_strided(softmax->emitter, softmax->dtype, address,
                           contraction->mask.strides[contraction->batch_rank + 1], NULL, sweep->lanes);
}

/* The end of the last run of keys in which the query sees one. A query that sees none needs them all, since
 * finite masks then give them equal weights. */
static LLVMValueRef find_visible_end(const bl_softmax *softmax, LLVMValueRef query, LLVMValueRef keys,
                                     int run) {
    /* Programs hide a key by -infinity, or by the least float32 or bfloat16. */
    static const double HIDING = -3e38;
    bl_emitter *emitter = softmax->emitter;
    LLVMValueRef zero = bl_int(emitter, 0), step = bl_int(emitter, run), found = bl_variable(emitter, keys);
    bl_loop passed = bl_loop_enter(emitter, zero, keys);
    LLVMValueRef end = bl_int_subtract(emitter, keys, passed.index);
    LLVMValueRef first = bl_int_maximum(emitter, bl_int_subtract(emitter, end, step), zero);
    LLVMValueRef mask =
        bl_load(emitter, softmax->dtype, mask_address(softmax, query, first), (bl_lanes){run, NULL});
    LLVMValueRef visible = LLVMBuildFCmp(emitter->builder, LLVMRealUGT, mask, bl_real_like(mask, HIDING), "");
    LLVMValueRef sees_any = bl_intrinsic(emitter, "llvm.vector.reduce.or", &visible, 1);
    bl_set(emitter, found, bl_select(emitter, sees_any, end, keys));
    bl_loop_end(emitter, &passed, bl_select(emitter, sees_any, keys, step));
    return bl_get(emitter, found);
}

LLVMValueRef bl_emit_needed_keys(const bl_softmax *softmax) {
    enum { RUN = 32 };
    bl_emitter *emitter = softmax->emitter;
    const bl_contraction *contraction = softmax->contraction;
    LLVMValueRef keys = bl_kernel_integer(emitter, contraction->keys);
    if (!contraction->skips_hidden_end)
        return keys;
    LLVMValueRef zero = bl_int(emitter, 0), one = bl_int(emitter, 1), needed = bl_variable(emitter, keys);
    bool rows_are_alike = bl_kernel_word_is(contraction->mask.strides[contraction->batch_rank], 0);
    LLVMBasicBlockRef pending = bl_if(emitter, bl_int_less(emitter, bl_int(emitter, RUN), keys));
    bl_set(emitter, needed, zero);
    bl_loop rows = bl_loop_enter(emitter, zero, rows_are_alike ? one : softmax->rows.count);
    LLVMValueRef end =
        find_visible_end(softmax, bl_int_add(emitter, softmax->rows.first, rows.index), keys, RUN);
    bl_set(emitter, needed, bl_int_maximum(emitter, bl_get(emitter, needed), end));
    bl_loop_end(emitter, &rows, one);
    bl_end_if(emitter, pending);
    return bl_get(emitter, needed);
}

static LLVMValueRef apply_mask(const bl_softmax *softmax, LLVMValueRef score, LLVMValueRef mask) {
    if (!softmax->contraction->mask_replaces)
        return apply(softmax, BL_OP_ADD, score, mask);
    return bl_select(softmax->emitter, apply(softmax, BL_OP_EQUAL, mask, mask), mask, score);
}

/* Scales and masks a row of scores, with -infinity in the lanes past its end. Returns the greatest. */
static LLVMValueRef finish_scores(const bl_softmax *softmax, LLVMValueRef row) {
    bl_emitter *emitter = softmax->emitter;
    const bl_contraction *contraction = softmax->contraction;
    bl_lanes whole = {softmax->lanes, NULL};
    LLVMValueRef scores = bl_c_row(emitter, &contraction->gemm, row);
    LLVMValueRef query = bl_int_add(emitter, softmax->rows.first, row);
    LLVMValueRef seen = softmax->key_count;
    if (contraction->is_causal)
        seen = bl_int_minimum(
            emitter, seen,
            bl_int_subtract(emitter, bl_int_add(emitter, query, bl_int(emitter, 1)), softmax->first_key));
    LLVMValueRef scale = bl_splat(
        emitter, bl_load(emitter, softmax->dtype, bl_kernel_address(emitter, contraction->scale), SCALAR),
        softmax->lanes);
    LLVMValueRef nothing = real(softmax, -INFINITY, softmax->lanes);
    LLVMValueRef peaks = bl_variable(emitter, nothing);
    for (bl_vector_loop sweep =
             bl_vector_loop_over(bl_int(emitter, 0), softmax->key_count, softmax->lanes, true);
         bl_vector_loop_next(emitter, &sweep);) {
        LLVMValueRef address = bl_element(emitter, softmax->dtype, scores, sweep.index);
        LLVMValueRef score =
            apply(softmax, BL_OP_MULTIPLY, bl_load(emitter, softmax->dtype, address, whole), scale);
        if (contraction->has_mask)
            score = apply_mask(softmax, score, load_mask(softmax, query, &sweep));
        bl_lanes visible =
            contraction->is_causal
                ? bl_first_lanes(emitter, softmax->lanes, bl_int_subtract(emitter, seen, sweep.index))
                : sweep.lanes;
        score = bl_select(emitter, bl_lane_mask(emitter, visible), score, nothing);
        bl_store(emitter, softmax->dtype, address, score, whole);
        bl_set(emitter, peaks, bl_greater_score(softmax, score, bl_get(emitter, peaks)));
    }
    LLVMValueRef peak = bl_get(emitter, peaks);
    for (int half = softmax->lanes / 2; half > 0; half /= 2)
        peak = bl_greater_score(softmax, bl_extract_lanes(emitter, peak, NULL, 0, 1, half),
                                bl_extract_lanes(emitter, peak, NULL, half, 1, half));
    return peak;
}

LLVMValueRef bl_weight_of_score(const bl_softmax *softmax, LLVMValueRef score, LLVMValueRef peak) {
    LLVMValueRef is_blind = apply(softmax, BL_OP_EQUAL, peak, real(softmax, -INFINITY, 1));
    peak = bl_splat(softmax->emitter, bl_select(softmax->emitter, is_blind, real(softmax, 0, 1), peak),
                    bl_lane_count(score));
    return bl_emit_softmax_exp(softmax->emitter, softmax->dtype, apply(softmax, BL_OP_SUBTRACT, score, peak));
}

/* Two loops over the rows, since short bodies let the machine overlap one row's latencies with the next's. */
void bl_emit_softmax_block(const bl_softmax *softmax, LLVMValueRef has_sums) {
    bl_emitter *emitter = softmax->emitter;
    bl_dtype dtype = softmax->dtype;
    bl_lanes whole = {softmax->lanes, NULL};
    LLVMValueRef zero = bl_int(emitter, 0), one = bl_int(emitter, 1);
    bl_loop rows = bl_loop_enter(emitter, zero, softmax->rows.count);
    LLVMValueRef peak_address = bl_statistic_address(softmax, rows.index, BL_PEAK);
    LLVMValueRef total_address = bl_statistic_address(softmax, rows.index, BL_TOTAL);
    LLVMValueRef peak = finish_scores(softmax, rows.index);
    LLVMBasicBlockRef pending = bl_if(emitter, has_sums);
    LLVMValueRef old_peak = bl_load(emitter, dtype, peak_address, SCALAR);
    LLVMBasicBlockRef rises = bl_if(emitter, apply(softmax, BL_OP_LESS, old_peak, peak));
    LLVMValueRef decay = bl_weight_of_score(softmax, old_peak, peak);
    bl_store(emitter, dtype, peak_address, peak, SCALAR);
    bl_store(emitter, dtype, total_address,
             apply(softmax, BL_OP_MULTIPLY, bl_load(emitter, dtype, total_address, SCALAR), decay), SCALAR);
    scale_output(softmax, rows.index, decay);
    bl_end_if(emitter, rises);
    pending = bl_else(emitter, pending);
    bl_store(emitter, dtype, peak_address, peak, SCALAR);
    bl_store(emitter, dtype, total_address, real(softmax, 0, 1), SCALAR);
    bl_end_if(emitter, pending);
    bl_loop_end(emitter, &rows, one);

    rows = bl_loop_enter(emitter, zero, softmax->rows.count);
    peak = bl_load(emitter, dtype, bl_statistic_address(softmax, rows.index, BL_PEAK), SCALAR);
    LLVMValueRef scores = bl_c_row(emitter, &softmax->contraction->gemm, rows.index);
    LLVMValueRef sums = bl_variable(emitter, real(softmax, 0, softmax->lanes));
    bl_loop keys = bl_loop_begin(emitter, zero, softmax->key_count);
    LLVMValueRef address = bl_element(emitter, dtype, scores, keys.index);
    LLVMValueRef weights = bl_weight_of_score(softmax, bl_load(emitter, dtype, address, whole), peak);
    bl_store(emitter, dtype, address, weights, whole);
    bl_set(emitter, sums, apply(softmax, BL_OP_ADD, bl_get(emitter, sums), weights));
    bl_loop_end(emitter, &keys, bl_int(emitter, softmax->lanes));
    total_address = bl_statistic_address(softmax, rows.index, BL_TOTAL);
    LLVMValueRef sum = bl_emit_across_lanes(emitter, BL_OP_ADD, dtype, bl_get(emitter, sums));
    bl_store(emitter, dtype, total_address,
             apply(softmax, BL_OP_ADD, bl_load(emitter, dtype, total_address, SCALAR), sum), SCALAR);
    bl_loop_end(emitter, &rows, one);
}

void bl_emit_attention_results(const bl_softmax *softmax, const bl_kernel *kernel) {
    bl_emitter *emitter = softmax->emitter;
    bl_loop rows = bl_loop_enter(emitter, bl_int(emitter, 0), softmax->rows.count);
    LLVMValueRef total =
        bl_load(emitter, softmax->dtype, bl_statistic_address(softmax, rows.index, BL_TOTAL), SCALAR);
    /* A masked row has summed zeros, and its factor is infinite. */
    LLVMValueRef factor = apply(softmax, BL_OP_DIVIDE, real(softmax, 1, 1), total);
    if (!softmax->contraction->masked_rows_are_nan)
        factor = bl_select(emitter, apply(softmax, BL_OP_EQUAL, total, real(softmax, 0, 1)), total, factor);
    scale_output(softmax, rows.index, factor);
    bl_loop_end(emitter, &rows, bl_int(emitter, 1));
    const bl_gemm *values = &softmax->contraction->values;
    bl_block block = {.first_row = softmax->rows.flat_first,
                      .row_count = softmax->rows.count,
                      .first_column = bl_int(emitter, 0),
                      .column_count = bl_kernel_integer(emitter, softmax->contraction->n),
                      .elements = bl_scratch_at(emitter, values->c),
                      .row_bytes = bl_kernel_integer(emitter, values->c_stride)};
    bl_emit_epilogue(emitter, kernel, &block);
}
