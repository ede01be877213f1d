/* Attention as two GEMMs for each block of keys. A task is a block of queries. */
#include "codegen/gemm/attention.h"
#include "codegen/loops/operations.h"

static LLVMValueRef values_of_block(const bl_softmax *state) {
    bl_emitter *emitter = state->emitter;
    const bl_gemm *values = &state->contraction->values;
    return bl_step_by(emitter, bl_emit_b_matrix(emitter, state->contraction, values, &state->rows),
                      state->first_key, bl_kernel_integer(emitter, values->k_stride));
}

/* Runs the score function's mask alone, as a requirement that it hides, until a row fails that. */
static LLVMValueRef sees_any_key(const bl_softmax *state, const bl_kernel *kernel) {
    bl_emitter *emitter = state->emitter;
    const bl_contraction *contraction = state->contraction;
    bl_nest test = kernel->score_function;
    bl_value *masking = &test.values[contraction->masking_value];
    int mask = masking->operands[0],
        hides = contraction->hiding_operand == 1 ? mask : contraction->masking_value;
    *masking = bl_value_make(BL_OP_NOT, BL_BOOL, mask, BL_NO_VALUE, BL_NO_VALUE);
    masking->varies = test.values[mask].varies;
    for (int index = 0; index < test.value_count; index++) {
        if (test.values[index].op == BL_OP_SCORES) {
            test.values[index].op = BL_OP_REQUIRE;
            test.values[index].operands[0] = (int16_t)hides;
        }
    }
    LLVMValueRef one = bl_int(emitter, 1), sees = bl_variable(emitter, LLVMConstNull(emitter->module->int1));
    bl_loop rows = bl_loop_enter(emitter, bl_int(emitter, 0), state->rows.count);
    bl_block row = {bl_int_add(emitter, state->rows.flat_first, rows.index),
                    one,
                    state->first_key,
                    state->key_count,
                    bl_scratch_at(emitter, contraction->gemm.c),
                    bl_int(emitter, 0)};
    bl_set(emitter, sees, bl_emit_nest_on_block(emitter, &test, kernel->dtype, &row));
    bl_loop_end(emitter, &rows, bl_select(emitter, bl_get(emitter, sees), state->rows.count, one));
    return bl_get(emitter, sees);
}

/* A weight of zero makes NaN of such a value, as in eager, so its block cannot be skipped. */
static LLVMValueRef has_value_that_is_not_finite(const bl_softmax *state) {
    bl_emitter *emitter = state->emitter;
    const bl_contraction *contraction = state->contraction;
    bl_dtype stored = (bl_dtype)contraction->value_dtype;
    int lanes = bl_whole_vector(emitter, state->dtype).count;
    LLVMValueRef zero = bl_int(emitter, 0), zeros = LLVMConstNull(bl_type(emitter, state->dtype, lanes));
    LLVMValueRef first = values_of_block(state), total = bl_variable(emitter, zeros);
    bl_loop keys = bl_loop_enter(emitter, zero, state->key_count);
    LLVMValueRef row =
        bl_step_by(emitter, first, keys.index, bl_kernel_integer(emitter, contraction->values.k_stride));
    LLVMValueRef sums = bl_variable(emitter, zeros);
    for (bl_vector_loop columns =
             bl_vector_loop_over(zero, bl_kernel_integer(emitter, contraction->n), lanes, true);
         bl_vector_loop_next(emitter, &columns);) {
        LLVMValueRef loaded =
            bl_load(emitter, stored, bl_element(emitter, stored, row, columns.index), columns.lanes);
        bl_set(emitter, sums,
               bl_emit_multiply_add(emitter, bl_emit_cast(emitter, loaded, stored, state->dtype), zeros,
                                    bl_get(emitter, sums)));
    }
    bl_set(emitter, total,
           bl_emit_binary(emitter, BL_OP_ADD, state->dtype, bl_get(emitter, total), bl_get(emitter, sums)));
    bl_loop_end(emitter, &keys, bl_int(emitter, 1));
    LLVMValueRef sum = bl_emit_across_lanes(emitter, BL_OP_ADD, state->dtype, bl_get(emitter, total));
    return LLVMBuildFCmp(emitter->builder, LLVMRealUNO, sum, sum, "");
}

/* Queries that see nothing still take the last block, which starts their sums. */
static LLVMValueRef needs_key_block(const bl_softmax *state, const bl_kernel *kernel,
                                    LLVMValueRef must_start) {
    bl_emitter *emitter = state->emitter;
    LLVMValueRef needs =
        bl_variable(emitter, LLVMBuildOr(emitter->builder, must_start, sees_any_key(state, kernel), ""));
    LLVMBasicBlockRef pending = bl_if(emitter, LLVMBuildNot(emitter->builder, bl_get(emitter, needs), ""));
    bl_set(emitter, needs, has_value_that_is_not_finite(state));
    bl_end_if(emitter, pending);
    return bl_get(emitter, needs);
}

static void emit_key_block(const bl_softmax *state, const bl_kernel *kernel, LLVMValueRef has_sums) {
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
    bl_emit_softmax_block(state, has_sums);
    operands.a = operands.c;
    operands.c = bl_scratch_at(emitter, values->c);
    operands.b = values_of_block(state);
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
    LLVMValueRef has_sums = bl_variable(emitter, LLVMConstNull(emitter->module->int1));
    bl_loop keys = bl_loop_enter(emitter, zero, key_count);
    state.first_key = keys.index;
    state.key_count = bl_int_minimum(emitter, key_block, bl_int_subtract(emitter, key_count, keys.index));
    LLVMBasicBlockRef pending = NULL;
    if (contraction->masking_value != 0) {
        LLVMValueRef has_more = bl_int_less(emitter, bl_int_add(emitter, keys.index, key_block), key_count);
        LLVMValueRef may_skip = LLVMBuildOr(emitter->builder, has_more, bl_get(emitter, has_sums), "");
        pending =
            bl_if(emitter, needs_key_block(&state, kernel, LLVMBuildNot(emitter->builder, may_skip, "")));
    }
    emit_key_block(&state, kernel, bl_get(emitter, has_sums));
    bl_set(emitter, has_sums, LLVMConstAllOnes(emitter->module->int1));
    if (pending != NULL)
        bl_end_if(emitter, pending);
    bl_loop_end(emitter, &keys, key_block);
    bl_emit_attention_results(&state, kernel);
    bl_loop_end(emitter, &tasks, bl_int(emitter, 1));
}
