/* The loop nest of a quantized GEMM. K is counted in groups. */
#include "codegen/gemm/emit.h"
#include "codegen/gemm/quantized.h"

typedef struct nest {
    bl_emitter *emitter;
    const bl_contraction *contraction;
    const bl_gemm_format *format;
    const bl_gemm_trip *trip;
    LLVMValueRef panel_bytes; /* Of a stored panel. */
    LLVMValueRef arguments[BL_MOST_PARAMETERS];
} nest;

/* Columns are counted from the trip's first. */
static LLVMValueRef stored_panel(const nest *state, LLVMValueRef column) {
    bl_emitter *emitter = state->emitter;
    return bl_step_by(emitter, state->trip->operands.b,
                      bl_int_divide(emitter, column, bl_int(emitter, BL_PANEL_ROWS)), state->panel_bytes);
}

/* The panel where it lies, or else a copy with room for whole groups of all its rows. */
static LLVMValueRef readable_panel(const nest *state, LLVMValueRef column) {
    bl_emitter *emitter = state->emitter;
    const bl_quantized_weights *weights = &state->contraction->quantized;
    LLVMValueRef panel = stored_panel(state, column);
    if (!weights->rows_in_place.is_argument)
        return panel;
    LLVMValueRef zero = bl_int(emitter, 0), one = bl_int(emitter, 1), whole = bl_int(emitter, BL_PANEL_ROWS);
    LLVMValueRef copy = bl_scratch_at(emitter, weights->padded);
    LLVMValueRef width =
        bl_int_minimum(emitter, bl_int_subtract(emitter, state->trip->operands.n, column), whole);
    LLVMValueRef is_copied = bl_compare(emitter, bl_int_add(emitter, state->trip->block.first_column, column),
                                        LLVMIntSGE, bl_kernel_integer(emitter, weights->rows_in_place));
    LLVMBasicBlockRef pending = bl_if(emitter, is_copied);
    bl_loop words = bl_loop_enter(emitter, zero, bl_kernel_integer(emitter, weights->row_words));
    bl_lanes lanes = bl_first_lanes(emitter, BL_PANEL_ROWS, width);
    LLVMValueRef source = bl_element(emitter, BL_INT32, panel, bl_int_multiply(emitter, words.index, width));
    bl_store(emitter, BL_INT32,
             bl_element(emitter, BL_INT32, copy, bl_int_multiply(emitter, words.index, whole)),
             bl_load(emitter, BL_INT32, source, lanes), (bl_lanes){BL_PANEL_ROWS, NULL});
    bl_loop_end(emitter, &words, one);
    bl_end_if(emitter, pending);
    return bl_select(emitter, is_copied, copy, panel);
}

/* Panels that must be copied go one by one. */
static void multiply_by_gemv(const nest *state) {
    int streams = bl_gemv_streams(state->emitter->module->target, state->format->weight_bits);
    bl_emitter *emitter = state->emitter;
    const bl_gemm_operands *operands = &state->trip->operands;
    bl_kernel_word rows_in_place = state->contraction->quantized.rows_in_place;
    LLVMValueRef one = bl_int(emitter, 1), width = bl_int(emitter, BL_PANEL_ROWS);
    LLVMValueRef count =
        bl_int_divide(emitter, bl_int_add(emitter, operands->n, bl_int(emitter, BL_PANEL_ROWS - 1)), width);
    LLVMValueRef gap = bl_int_divide(emitter, bl_int_add(emitter, count, bl_int(emitter, streams - 1)),
                                     bl_int(emitter, streams));
    if (rows_in_place.is_argument)
        gap = bl_select(emitter,
                        bl_int_less(emitter, bl_kernel_integer(emitter, rows_in_place),
                                    bl_int_add(emitter, state->trip->block.first_column, operands->n)),
                        count, gap);
    bl_loop panels = bl_loop_enter(emitter, bl_int(emitter, 0), gap);
    LLVMValueRef column = bl_int_multiply(emitter, panels.index, width);
    LLVMValueRef arguments[BL_MOST_PARAMETERS] = {
        [BL_QUANTIZED_GEMV_A] = state->arguments[BL_QUANTIZED_A],
        [BL_QUANTIZED_GEMV_A_STRIDE] = state->arguments[BL_QUANTIZED_A_STRIDE],
        [BL_QUANTIZED_GEMV_M] = state->arguments[BL_QUANTIZED_M],
        [BL_QUANTIZED_GEMV_PANEL_BYTES] = state->panel_bytes,
        [BL_QUANTIZED_GEMV_GAP] = gap,
        [BL_QUANTIZED_GEMV_END] = bl_int_subtract(emitter, count, panels.index),
        [BL_QUANTIZED_GEMV_GROUPS] = operands->k,
        [BL_QUANTIZED_GEMV_C] = bl_element(emitter, BL_FLOAT32, operands->c, column),
        [BL_QUANTIZED_GEMV_C_STRIDE] = state->arguments[BL_QUANTIZED_C_STRIDE],
    };
    arguments[BL_QUANTIZED_GEMV_B] = readable_panel(state, column);
    bl_call_microkernel(emitter, state->contraction->gemm.gemv, &bl_quantized_gemv_prototype, arguments);
    bl_loop_end(emitter, &panels, one);
}

static void unpack_panels(const nest *state, LLVMValueRef first_column, LLVMValueRef first_group,
                          LLVMValueRef count) {
    bl_emitter *emitter = state->emitter;
    const bl_gemm *gemm = &state->contraction->gemm;
    LLVMValueRef width =
        bl_int_minimum(emitter, bl_int_subtract(emitter, state->trip->operands.n, first_column),
                       bl_int(emitter, BL_QUANTIZED_NR));
    bl_loop columns = bl_loop_enter(emitter, bl_int(emitter, 0), width);
    LLVMValueRef arguments[BL_MOST_PARAMETERS] = {[BL_UNPACK_ALL_GROUPS] = state->trip->operands.k,
                                                  [BL_UNPACK_FIRST] = first_group,
                                                  [BL_UNPACK_COUNT] = count};
    arguments[BL_UNPACK_PANEL] = readable_panel(state, bl_int_add(emitter, first_column, columns.index));
    arguments[BL_UNPACK_TARGET] =
        bl_element(emitter, BL_INT32, bl_scratch_at(emitter, gemm->panels), columns.index);
    bl_call_microkernel(emitter, gemm->pack, &bl_unpack_prototype, arguments);
    bl_loop_end(emitter, &columns, bl_int(emitter, BL_PANEL_ROWS));
}

/* Where a group's weights start in a stored panel. The first is taken with the header. */
static LLVMValueRef group_offset(const nest *state, LLVMValueRef group) {
    bl_emitter *emitter = state->emitter;
    const bl_quantized_weights *weights = &state->contraction->quantized;
    LLVMValueRef words = bl_int_add(
        emitter, bl_kernel_integer(emitter, weights->header_words),
        bl_int_multiply(emitter, group, bl_int(emitter, BL_GROUP_SIZE * state->format->weight_bits / 32)));
    return bl_select(emitter, LLVMBuildIsNull(emitter->builder, group, ""), group,
                     bl_int_multiply(emitter, words, bl_int(emitter, BL_PANEL_ROWS * sizeof(int32_t))));
}

/* KC groups, and where they lie in a stored panel. */
typedef struct k_block {
    bl_loop loop;
    LLVMValueRef count, is_last, offset, end_offset;
} k_block;

/* The tiles take `trips` trips along the block, in which they fetch as much of what comes after it. */
static k_block begin_k_blocks(nest *state, LLVMValueRef trips) {
    bl_emitter *emitter = state->emitter;
    const bl_gemm *gemm = &state->contraction->gemm;
    k_block block = {.loop = bl_loop_enter(emitter, bl_int(emitter, 0), state->trip->operands.k)};
    LLVMValueRef end = bl_int_minimum(
        emitter, bl_int_add(emitter, block.loop.index, bl_kernel_integer(emitter, gemm->kc)), block.loop.end);
    block.count = bl_int_subtract(emitter, end, block.loop.index);
    block.is_last = bl_compare(emitter, end, LLVMIntEQ, block.loop.end);
    block.offset = group_offset(state, block.loop.index);
    block.end_offset = group_offset(state, end);
    LLVMValueRef step = bl_int_divide(emitter, bl_int_subtract(emitter, block.end_offset, block.offset),
                                      bl_int_multiply(emitter, trips, block.count));
    state->arguments[BL_QUANTIZED_FIRST_GROUP] = block.loop.index;
    state->arguments[BL_QUANTIZED_GROUPS] = block.count;
    state->arguments[BL_QUANTIZED_PREFETCH_GAP] = state->panel_bytes;
    state->arguments[BL_QUANTIZED_PREFETCH_STEP] = bl_int_minimum(
        emitter, bl_int_add(emitter, step, bl_int(emitter, 1)), bl_int(emitter, BL_LINE_BYTES));
    return block;
}

/* The weights that come next: those from this column on, or else the first ones further along K, or else
 * `after`. */
static LLVMValueRef upcoming_weights(const nest *state, const k_block *block, LLVMValueRef column,
                                     LLVMValueRef after) {
    bl_emitter *emitter = state->emitter;
    const bl_gemm_operands *operands = &state->trip->operands;
    return bl_select(
        emitter, bl_int_less(emitter, column, operands->n),
        bl_advance(emitter, stored_panel(state, column), block->offset),
        bl_select(emitter, block->is_last, after, bl_advance(emitter, operands->b, block->end_offset)));
}

static void multiply_by_tiles(nest *state) {
    bl_emitter *emitter = state->emitter;
    const bl_gemm *gemm = &state->contraction->gemm;
    const bl_gemm_operands *operands = &state->trip->operands;
    LLVMValueRef *arguments = state->arguments, a = arguments[BL_QUANTIZED_A],
                 nr = bl_int(emitter, BL_QUANTIZED_NR);
    LLVMValueRef tiles =
        bl_int_divide(emitter, bl_int_add(emitter, operands->m, bl_int(emitter, state->format->mr - 1)),
                      bl_int(emitter, state->format->mr));
    k_block block = begin_k_blocks(
        state, bl_int_multiply(emitter, tiles, bl_int(emitter, BL_QUANTIZED_NR / state->format->nr)));
    arguments[BL_QUANTIZED_A] =
        bl_step_by(emitter, a, block.loop.index, bl_int(emitter, sizeof(bl_rounded_group)));
    arguments[BL_QUANTIZED_B] = bl_scratch_at(emitter, gemm->panels);
    bl_loop columns = bl_loop_enter(emitter, bl_int(emitter, 0), operands->n);
    unpack_panels(state, columns.index, block.loop.index, block.count);
    arguments[BL_QUANTIZED_C] = bl_element(emitter, BL_FLOAT32, operands->c, columns.index);
    arguments[BL_QUANTIZED_PREFETCH] =
        upcoming_weights(state, &block, bl_int_add(emitter, columns.index, nr), operands->next_b);
    bl_call_microkernel(emitter, gemm->tiles, &bl_quantized_prototype, arguments);
    bl_loop_end(emitter, &columns, nr);
    bl_loop_end(emitter, &block.loop, block.count);
}

static void multiply_by_swapped_tiles(nest *state) {
    bl_emitter *emitter = state->emitter;
    const bl_gemm *gemm = &state->contraction->gemm;
    const bl_gemm_operands *operands = &state->trip->operands;
    LLVMValueRef *arguments = state->arguments, zero = bl_int(emitter, 0);
    LLVMValueRef mr = bl_int(emitter, state->format->mr), width = bl_int(emitter, BL_PANEL_ROWS);
    bl_loop rows = bl_loop_enter(emitter, zero, operands->m);
    LLVMValueRef rows_left = bl_int_subtract(emitter, rows.end, rows.index);
    LLVMValueRef a =
        bl_step_by(emitter, arguments[BL_QUANTIZED_A], rows.index, arguments[BL_QUANTIZED_A_STRIDE]);
    LLVMValueRef c = bl_step_by(emitter, operands->c, rows.index, arguments[BL_QUANTIZED_C_STRIDE]);
    k_block block = begin_k_blocks(state, width);
    LLVMValueRef turn[BL_MOST_PARAMETERS] = {
        [BL_TURN_A] = bl_step_by(emitter, a, block.loop.index, bl_int(emitter, sizeof(bl_rounded_group))),
        [BL_TURN_A_STRIDE] = arguments[BL_QUANTIZED_A_STRIDE],
        [BL_TURN_M] = bl_int_minimum(emitter, rows_left, mr),
        [BL_TURN_GROUPS] = block.count,
        [BL_TURN_TARGET] = bl_scratch_at(emitter, gemm->panels),
    };
    bl_call_microkernel(emitter, gemm->pack, &bl_turn_prototype, turn);
    arguments[BL_QUANTIZED_A] = turn[BL_TURN_TARGET];
    arguments[BL_QUANTIZED_M] = turn[BL_TURN_M];
    arguments[BL_QUANTIZED_IS_LAST] =
        LLVMBuildZExt(emitter->builder, block.is_last, emitter->module->int64, "");
    bl_loop columns = bl_loop_enter(emitter, zero, operands->n);
    arguments[BL_QUANTIZED_B] = readable_panel(state, columns.index);
    arguments[BL_QUANTIZED_C] = bl_element(emitter, BL_FLOAT32, c, columns.index);
    arguments[BL_QUANTIZED_PREFETCH] = upcoming_weights(
        state, &block, bl_int_add(emitter, columns.index, width),
        bl_select(emitter, bl_int_less(emitter, mr, rows_left), operands->b, operands->next_b));
    bl_call_microkernel(emitter, gemm->tiles, &bl_quantized_prototype, arguments);
    bl_loop_end(emitter, &columns, width);
    bl_loop_end(emitter, &block.loop, block.count);
    bl_loop_end(emitter, &rows, mr);
}

void bl_emit_quantized_kernel(bl_emitter *emitter, const bl_kernel *kernel) {
    const bl_contraction *contraction = &kernel->contraction;
    const bl_gemm *gemm = &contraction->gemm;
    bl_gemm_trip trip = bl_begin_gemm_trips(emitter, contraction);
    LLVMBasicBlockRef has_rows = bl_if(emitter, LLVMBuildIsNotNull(emitter->builder, trip.rows.count, ""));
    LLVMValueRef a_stride =
        bl_int_multiply(emitter, trip.operands.k, bl_int(emitter, sizeof(bl_rounded_group)));
    nest state = {
        emitter,
        contraction,
        &emitter->module->target->formats[contraction->quantized.format],
        &trip,
        bl_int_multiply(emitter, bl_kernel_integer(emitter, contraction->quantized.row_words),
                        bl_int(emitter, BL_PANEL_ROWS * sizeof(int32_t))),
        {[BL_QUANTIZED_A] = bl_step_by(emitter, trip.operands.a, trip.rows.first, a_stride),
         [BL_QUANTIZED_A_STRIDE] = a_stride,
         [BL_QUANTIZED_M] = trip.rows.count,
         [BL_QUANTIZED_IS_LAST] = bl_int(emitter, 1),
         [BL_QUANTIZED_HEADER_WORDS] = bl_kernel_integer(emitter, contraction->quantized.header_words),
         [BL_QUANTIZED_C_STRIDE] = bl_kernel_integer(emitter, gemm->c_stride)}};
    LLVMBasicBlockRef pending = NULL;
    if (gemm->gemv.is_argument && gemm->tiles.is_argument)
        pending = bl_if(emitter, bl_int_less(emitter, trip.rows.count, bl_int(emitter, BL_GEMV_ROWS + 1)));
    if (gemm->gemv.is_argument)
        multiply_by_gemv(&state);
    if (pending != NULL)
        pending = bl_else(emitter, pending);
    if (gemm->tiles.is_argument)
        (bl_has_swapped_tiles(state.format) ? multiply_by_swapped_tiles : multiply_by_tiles)(&state);
    if (pending != NULL)
        bl_end_if(emitter, pending);
    bl_emit_epilogue(emitter, kernel, &trip.block);
    bl_end_if(emitter, has_rows);
    bl_end_gemm_trips(emitter, &trip);
}
