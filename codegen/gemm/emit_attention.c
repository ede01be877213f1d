/* Attention as two GEMMs for each block of keys. A task is a block of queries. */
#include "codegen/gemm/attention.h"

static void emit_key_block(const bl_softmax *state, const bl_kernel *kernel) {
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
    if (kernel->score_function.value_count > 0)
        bl_emit_nest_on_block(emitter, &kernel->score_function, kernel->dtype,
                              &(bl_block){state->rows.flat_first, state->rows.count, state->first_key,
                                          state->key_count, operands.c,
                                          bl_kernel_integer(emitter, scores->c_stride)});
    LLVMValueRef has_sums = bl_int_less(emitter, bl_int(emitter, 0), state->first_key);
    bl_emit_softmax_block(state, has_sums);
    operands.a = operands.c;
    operands.c = bl_scratch_at(emitter, values->c);
    operands.b =
        bl_advance(emitter, bl_emit_b_matrix(emitter, contraction, values, &state->rows),
                   bl_int_multiply(emitter, state->first_key, bl_kernel_integer(emitter, values->k_stride)));
    operands.next_b = operands.b;
    operands.k = state->key_count;
    operands.n = bl_kernel_integer(emitter, contraction->n);
    operands.accumulates = has_sums;
    bl_emit_gemm(emitter, kernel, values, &operands);
}

void bl_emit_attention_kernel(bl_emitter *emitter, const bl_kernel *kernel) {
    const bl_contraction *contraction = &kernel->contraction;
    const bl_gemm *scores = &contraction->gemm, *values = &contraction->values;
    bl_softmax state = {.emitter = emitter, .contraction = contraction, .dtype = kernel->dtype};
    /* Two vectors at a time hide the latency of exp. The rows of scores are padded to whole panels. */
    state.lanes = bl_whole_vector(emitter, kernel->dtype).count;
    if (scores->nr % (2 * state.lanes) == 0)
        state.lanes *= 2;
    LLVMValueRef zero = bl_int(emitter, 0);
    LLVMValueRef key_block = bl_kernel_integer(emitter, contraction->key_block);
    bl_emit_k_offsets(emitter, contraction);

    bl_loop tasks = bl_loop_enter(emitter, bl_parameter(emitter, BL_PARAMETER_BEGIN),
                                  bl_parameter(emitter, BL_PARAMETER_END));
    state.rows = bl_emit_row_block(emitter, contraction, tasks.index);
    bl_emit_row_offsets(emitter, contraction, &state.rows);
    bl_emit_offsets(emitter, &(bl_walk){.rank = 1, .strides = {scores->c_stride}}, zero, state.rows.count,
                    bl_scratch_at(emitter, values->row_offsets));
    LLVMValueRef key_count = bl_emit_needed_keys(&state);
    if (contraction->is_causal)
        key_count =
            bl_int_minimum(emitter, key_count, bl_int_add(emitter, state.rows.first, state.rows.count));
    bl_loop keys = bl_loop_enter(emitter, zero, key_count);
    state.first_key = keys.index;
    state.key_count = bl_int_minimum(emitter, key_block, bl_int_subtract(emitter, key_count, keys.index));
    emit_key_block(&state, kernel);
    bl_loop_end(emitter, &keys, key_block);
    bl_emit_attention_results(&state, kernel);
    bl_loop_end(emitter, &tasks, bl_int(emitter, 1));
}
