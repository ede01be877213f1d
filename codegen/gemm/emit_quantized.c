/* The loop nest of a quantized GEMM. K is counted in groups. */
#include "codegen/gemm/emit.h"
#include "codegen/gemm/quantized.h"

typedef struct nest {
    bl_emitter *emitter;
    const bl_contraction *contraction;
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

/* While a panel is multiplied, the next is fetched at an even pace. */
static void multiply_by_gemv(nest *state) {
    bl_emitter *emitter = state->emitter;
    const bl_gemm_operands *operands = &state->trip->operands;
    LLVMValueRef *arguments = state->arguments;
    LLVMValueRef step =
        bl_int_divide(emitter, state->panel_bytes, bl_int_multiply(emitter, operands->k, operands->m));
    arguments[BL_QUANTIZED_GROUPS] = operands->k;
    arguments[BL_QUANTIZED_ACCUMULATES] = bl_int(emitter, 0);
    arguments[BL_QUANTIZED_PREFETCH_STEP] = step;
    arguments[BL_QUANTIZED_PREFETCH_GAP] =
        bl_int_divide(emitter, step, bl_int(emitter, bl_lines_per_group(state->contraction->quantized.bits)));
    bl_loop columns = bl_loop_enter(emitter, bl_int(emitter, 0), operands->n);
    arguments[BL_QUANTIZED_B] = readable_panel(state, columns.index);
    arguments[BL_QUANTIZED_C] = bl_element(emitter, BL_FLOAT32, operands->c, columns.index);
    arguments[BL_QUANTIZED_PREFETCH] =
        bl_advance(emitter, stored_panel(state, columns.index), state->panel_bytes);
    bl_call_microkernel(emitter, state->contraction->gemm.gemv, &bl_quantized_prototype, arguments);
    bl_loop_end(emitter, &columns, bl_int(emitter, BL_PANEL_ROWS));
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
    LLVMValueRef words =
        bl_int_add(emitter, bl_kernel_integer(emitter, weights->header_words),
                   bl_int_multiply(emitter, group, bl_int(emitter, BL_GROUP_SIZE * weights->bits / 32)));
    return bl_select(emitter, LLVMBuildIsNull(emitter->builder, group, ""), group,
                     bl_int_multiply(emitter, words, bl_int(emitter, BL_PANEL_ROWS * sizeof(int32_t))));
}

/* The tiles fetch what is unpacked after them: the panels beside, or else the first ones further along K, or
 * else those of the next trip. */
static void multiply_by_tiles(nest *state, int tile_area) {
    bl_emitter *emitter = state->emitter;
    const bl_gemm *gemm = &state->contraction->gemm;
    const bl_gemm_operands *operands = &state->trip->operands;
    LLVMValueRef *arguments = state->arguments, a = arguments[BL_QUANTIZED_A];
    LLVMValueRef zero = bl_int(emitter, 0), nr = bl_int(emitter, BL_QUANTIZED_NR);
    bl_loop groups = bl_loop_enter(emitter, zero, operands->k);
    LLVMValueRef end = bl_int_minimum(
        emitter, bl_int_add(emitter, groups.index, bl_kernel_integer(emitter, gemm->kc)), groups.end);
    LLVMValueRef count = bl_int_subtract(emitter, end, groups.index);
    LLVMValueRef offset = group_offset(state, groups.index), end_offset = group_offset(state, end);
    LLVMValueRef below = bl_select(emitter, bl_int_less(emitter, end, groups.end),
                                   bl_advance(emitter, operands->b, end_offset), operands->next_b);
    LLVMValueRef step = bl_int_divide(
        emitter,
        bl_int_multiply(emitter, bl_int_subtract(emitter, end_offset, offset), bl_int(emitter, tile_area)),
        bl_int_multiply(emitter, bl_int_multiply(emitter, operands->m, nr), count));
    arguments[BL_QUANTIZED_A] =
        bl_step_by(emitter, a, groups.index, bl_int(emitter, sizeof(bl_rounded_group)));
    arguments[BL_QUANTIZED_B] = bl_scratch_at(emitter, gemm->panels);
    arguments[BL_QUANTIZED_GROUPS] = count;
    arguments[BL_QUANTIZED_ACCUMULATES] = groups.index;
    arguments[BL_QUANTIZED_PREFETCH_GAP] = state->panel_bytes;
    arguments[BL_QUANTIZED_PREFETCH_STEP] = bl_int_minimum(
        emitter, bl_int_add(emitter, step, bl_int(emitter, 1)), bl_int(emitter, BL_LINE_BYTES));

    bl_loop columns = bl_loop_enter(emitter, zero, operands->n);
    unpack_panels(state, columns.index, groups.index, count);
    LLVMValueRef beside = bl_int_add(emitter, columns.index, nr);
    arguments[BL_QUANTIZED_C] = bl_element(emitter, BL_FLOAT32, operands->c, columns.index);
    arguments[BL_QUANTIZED_PREFETCH] =
        bl_select(emitter, bl_int_less(emitter, beside, columns.end),
                  bl_advance(emitter, stored_panel(state, beside), offset), below);
    bl_call_microkernel(emitter, gemm->tiles, &bl_quantized_prototype, arguments);
    bl_loop_end(emitter, &columns, nr);
    bl_loop_end(emitter, &groups, count);
}

void bl_emit_quantized_kernel(bl_emitter *emitter, const bl_kernel *kernel) {
    const bl_contraction *contraction = &kernel->contraction;
    const bl_gemm *gemm = &contraction->gemm;
    bl_gemm_trip trip = bl_begin_gemm_trips(emitter, contraction);
    LLVMBasicBlockRef has_rows = bl_if(emitter, LLVMBuildIsNotNull(emitter->builder, trip.rows.count, ""));
    LLVMValueRef a_stride =
        bl_int_multiply(emitter, trip.operands.k, bl_int(emitter, sizeof(bl_rounded_group)));
    nest state = {emitter,
                  contraction,
                  &trip,
                  bl_int_multiply(emitter, bl_kernel_integer(emitter, contraction->quantized.row_words),
                                  bl_int(emitter, BL_PANEL_ROWS * sizeof(int32_t))),
                  {[BL_QUANTIZED_A] = bl_step_by(emitter, trip.operands.a, trip.rows.first, a_stride),
                   [BL_QUANTIZED_A_STRIDE] = a_stride,
                   [BL_QUANTIZED_M] = trip.rows.count,
                   [BL_QUANTIZED_C_STRIDE] = bl_kernel_integer(emitter, gemm->c_stride)}};
    LLVMBasicBlockRef pending = NULL;
    if (gemm->gemv.is_argument && gemm->tiles.is_argument)
        pending = bl_if(emitter, bl_int_less(emitter, trip.rows.count, bl_int(emitter, BL_GEMV_ROWS + 1)));
    if (gemm->gemv.is_argument)
        multiply_by_gemv(&state);
    if (pending != NULL)
        pending = bl_else(emitter, pending);
    if (gemm->tiles.is_argument)
        multiply_by_tiles(&state, contraction->mr * contraction->quantized.tile_columns);
    if (pending != NULL)
        bl_end_if(emitter, pending);
    bl_emit_epilogue(emitter, kernel, &trip.block);
    bl_end_if(emitter, has_rows);
    bl_end_gemm_trips(emitter, &trip);
}
