/* The loop nest of a GEMM, for one block of rows: over K in blocks of KC, and within that over the panels. */
#include "codegen/gemm/emit.h"

static LLVMValueRef group_words(const bl_emitter *emitter, const bl_gemm *gemm) {
    return bl_element(emitter, BL_INT64, bl_parameter(emitter, BL_PARAMETER_WORDS),
                      bl_int(emitter, gemm->groups.value));
}

static LLVMValueRef offsets_from(bl_emitter *emitter, const bl_gemm *gemm, bl_kernel_word table,
                                 LLVMValueRef first) {
    return gemm->gathers ? bl_element(emitter, BL_INT64, bl_scratch_at(emitter, table), first)
                         : LLVMConstNull(emitter->module->pointer);
}

void bl_emit_packing(bl_emitter *emitter, const bl_gemm *gemm, const bl_panel_block *block,
                     LLVMValueRef panel) {
    LLVMValueRef arguments[BL_MOST_PARAMETERS] = {
        [BL_PACK_B] = block->b,
        [BL_PACK_K_STRIDE] = bl_kernel_integer(emitter, gemm->k_stride),
        [BL_PACK_N_STRIDE] = bl_kernel_integer(emitter, gemm->n_stride),
        [BL_PACK_K] = block->k,
        [BL_PACK_N] = bl_int_minimum(emitter, block->columns_left, bl_int(emitter, gemm->nr)),
        [BL_PACK_PANEL] = panel,
        [BL_PACK_GROUPS] = group_words(emitter, gemm),
        [BL_PACK_FIRST_K] = block->first_k,
        [BL_PACK_FIRST_COLUMN] = block->first_column,
        [BL_PACK_K_OFFSETS] = offsets_from(emitter, gemm, gemm->b_k_offsets, block->first_k),
        [BL_PACK_N_OFFSETS] = offsets_from(emitter, gemm, gemm->b_n_offsets, block->first_column),
        [BL_PACK_RUN] = bl_kernel_integer(emitter, gemm->run),
        [BL_PACK_ELEMENT_STRIDE] = bl_kernel_integer(emitter, gemm->element_stride),
    };
    bl_call_microkernel(emitter, gemm->pack, &bl_pack_prototype, arguments);
}

static LLVMValueRef first_column_of(const bl_emitter *emitter, const bl_gemm_operands *operands) {
    return operands->first_column != NULL ? operands->first_column : bl_int(emitter, 0);
}

/* Points the tiles at the block, or at a packed copy of it. */
static void choose_panel(bl_emitter *emitter, const bl_kernel *kernel, const bl_gemm *gemm,
                         const bl_gemm_operands *operands, const bl_panel_block *block, LLVMValueRef *tiles) {
    LLVMValueRef nr = bl_int(emitter, gemm->nr);
    LLVMValueRef row_bytes = bl_int(emitter, (int64_t)gemm->nr * bl_dtype_table[kernel->dtype].bytes);
    tiles[BL_TILES_PANEL] = block->b;
    tiles[BL_TILES_PANEL_STRIDE] = bl_kernel_integer(emitter, gemm->k_stride);
    tiles[BL_TILES_UNPACKED] = LLVMConstNull(emitter->module->pointer);
    if (gemm->panel_source == BL_PANELS_KEPT)
        tiles[BL_TILES_PANEL] = bl_step_by(
            emitter, bl_step_by(emitter, operands->kept, block->first_k, row_bytes),
            bl_int_divide(emitter, block->first_column, nr), bl_kernel_integer(emitter, gemm->kept_stride));
    if (gemm->panel_source == BL_PANELS_KEPT || !gemm->pack.is_argument)
        return;
    LLVMValueRef panel = tiles[BL_TILES_PANEL] = bl_scratch_at(emitter, gemm->panels);
    LLVMValueRef is_partial = bl_int_less(emitter, block->columns_left, nr),
                 packs = LLVMConstAllOnes(emitter->module->int1);
    if (gemm->panel_source == BL_PANELS_IN_PLACE) {
        packs = is_partial;
        tiles[BL_TILES_PANEL] = bl_select(emitter, packs, panel, block->b);
        tiles[BL_TILES_PANEL_STRIDE] = bl_select(emitter, packs, row_bytes, tiles[BL_TILES_PANEL_STRIDE]);
    } else if (gemm->tiles_pack) {
        packs = LLVMBuildOr(emitter->builder, is_partial,
                            bl_int_less(emitter, operands->m, bl_int(emitter, BL_MOST_MR)), "");
        tiles[BL_TILES_UNPACKED] = bl_select(emitter, packs, tiles[BL_TILES_UNPACKED], block->b);
    }
    LLVMBasicBlockRef pending = bl_if(emitter, packs);
    bl_panel_block placed = *block;
    placed.first_column = bl_int_add(emitter, block->first_column, first_column_of(emitter, operands));
    bl_emit_packing(emitter, gemm, &placed, panel);
    bl_end_if(emitter, pending);
}

/* Sets the tiles' arguments for A, from step `first` along K on. Returns the steps of that block. */
static LLVMValueRef choose_a(bl_emitter *emitter, const bl_kernel *kernel, const bl_gemm *gemm,
                             const bl_gemm_operands *operands, LLVMValueRef first, LLVMValueRef *tiles) {
    LLVMValueRef row_offsets = bl_scratch_at(emitter, gemm->row_offsets), end = operands->k;
    LLVMValueRef taps = bl_int(emitter, 1), tap_stride = bl_kernel_integer(emitter, gemm->tap_stride);
    if (gemm->segment.is_argument) {
        end = bl_kernel_integer(emitter, gemm->segment);
        LLVMValueRef segment = bl_int_divide(emitter, first, end);
        first = bl_int_subtract(emitter, first, bl_int_multiply(emitter, segment, end));
        row_offsets = bl_step_by(emitter, row_offsets, segment, tap_stride);
        taps = bl_kernel_integer(emitter, gemm->taps);
    }
    LLVMValueRef k =
        bl_int_minimum(emitter, bl_int_subtract(emitter, end, first), bl_kernel_integer(emitter, gemm->kc));
    tiles[BL_TILES_A] = gemm->has_k_offsets ? operands->a
                                            : bl_element(emitter, kernel->dtype, operands->a,
                                                         bl_int_divide(emitter, first, taps));
    tiles[BL_TILES_ROW_OFFSETS] = row_offsets;
    tiles[BL_TILES_M] = operands->m;
    tiles[BL_TILES_K_OFFSETS] = bl_element(emitter, BL_INT64, bl_scratch_at(emitter, gemm->k_offsets), first);
    tiles[BL_TILES_K] = bl_int_divide(emitter, k, taps);
    tiles[BL_TILES_TAPS] = taps;
    tiles[BL_TILES_TAP_STRIDE] = tap_stride;
    return k;
}

/* The next KC steps of these rows, or else the first of the rows below. */
static void prefetch_a(bl_emitter *emitter, const bl_kernel *kernel, const bl_gemm_operands *operands,
                       const bl_panel_block *block, LLVMValueRef *tiles) {
    const bl_gemm *gemm = &kernel->contraction.gemm;
    LLVMValueRef top =
        bl_advance(emitter, operands->a, bl_load_nth_word(emitter, tiles[BL_TILES_ROW_OFFSETS], 0));
    LLVMValueRef next_k = bl_int_add(emitter, block->first_k, block->k);
    tiles[BL_TILES_NEXT_PANEL] = bl_select(
        emitter, bl_int_less(emitter, next_k, operands->k), bl_element(emitter, kernel->dtype, top, next_k),
        bl_step_by(emitter, top, operands->m, bl_kernel_integer(emitter, kernel->contraction.m.strides[0])));
    LLVMValueRef panel = bl_int_divide(emitter, block->first_column, bl_int(emitter, gemm->nr));
    tiles[BL_TILES_PREFETCH_OFFSETS] =
        bl_element(emitter, BL_INT64, bl_kernel_address(emitter, gemm->prefetch_offsets),
                   bl_int_multiply(emitter, panel, tiles[BL_TILES_PREFETCH_LINES]));
}

/* The last block along K prefetches for the epilogue. */
static void choose_results(bl_emitter *emitter, const bl_gemm_operands *operands, const bl_panel_block *block,
                           LLVMValueRef *tiles) {
    const bl_stored_rows *results = &operands->results;
    tiles[BL_TILES_RESULTS] = tiles[BL_TILES_C];
    tiles[BL_TILES_RESULT_STRIDE] = tiles[BL_TILES_C_STRIDE];
    if (results->first == NULL)
        return;
    LLVMValueRef is_early = bl_int_less(emitter, bl_int_add(emitter, block->first_k, block->k), operands->k);
    tiles[BL_TILES_RESULTS] =
        bl_select(emitter, is_early, tiles[BL_TILES_C],
                  bl_element(emitter, results->dtype, results->first, block->first_column));
    tiles[BL_TILES_RESULT_STRIDE] = bl_select(emitter, is_early, tiles[BL_TILES_C_STRIDE], results->stride);
}

static void multiply_by_tiles(bl_emitter *emitter, const bl_kernel *kernel, const bl_gemm *gemm,
                              const bl_gemm_operands *operands) {
    LLVMValueRef zero = bl_int(emitter, 0), nr = bl_int(emitter, gemm->nr);
    LLVMValueRef k_stride = bl_kernel_integer(emitter, gemm->k_stride);
    LLVMValueRef tiles[BL_MOST_PARAMETERS] = {
        [BL_TILES_C_STRIDE] = bl_kernel_integer(emitter, gemm->c_stride),
        [BL_TILES_PREFETCH_OFFSETS] = bl_kernel_address(emitter, gemm->prefetch_offsets),
        [BL_TILES_PREFETCH_LINES] = bl_kernel_integer(emitter, gemm->prefetch_lines),
    };

    /* With a K of zero, one round still writes the zeros. */
    bl_loop steps = bl_loop_enter(emitter, zero, operands->k);
    bl_panel_block block = {.first_k = steps.index,
                            .k = choose_a(emitter, kernel, gemm, operands, steps.index, tiles)};
    LLVMValueRef first = bl_step_by(emitter, operands->b, steps.index, k_stride);
    LLVMValueRef below =
        bl_select(emitter, bl_int_less(emitter, bl_int_add(emitter, steps.index, block.k), steps.end),
                  bl_step_by(emitter, first, block.k, k_stride), operands->next_b);
    LLVMValueRef accumulates =
        LLVMBuildOr(emitter->builder, bl_int_less(emitter, zero, steps.index), operands->accumulates, "");
    tiles[BL_TILES_ACCUMULATES] = LLVMBuildZExt(emitter->builder, accumulates, emitter->module->int64, "");
    LLVMValueRef cursor = bl_variable(emitter, first);

    bl_loop columns = bl_loop_begin(emitter, zero, operands->n);
    block.b = bl_get(emitter, cursor);
    block.first_column = columns.index;
    block.columns_left = bl_int_subtract(emitter, columns.end, columns.index);
    LLVMValueRef beside = bl_advance(emitter, block.b, bl_kernel_integer(emitter, gemm->panel_stride));
    bl_set(emitter, cursor, beside);
    tiles[BL_TILES_C] = bl_element(emitter, kernel->dtype, operands->c, columns.index);
    tiles[BL_TILES_NEXT_PANEL] =
        bl_select(emitter, bl_int_less(emitter, nr, block.columns_left), beside, below);
    if (gemm->prefetches_a)
        prefetch_a(emitter, kernel, operands, &block, tiles);
    choose_results(emitter, operands, &block, tiles);
    choose_panel(emitter, kernel, gemm, operands, &block, tiles);
    bl_call_microkernel(emitter, gemm->tiles, &bl_tiles_prototype, tiles);
    bl_loop_end(emitter, &columns, nr);
    bl_loop_end(emitter, &steps, block.k);
}

static void multiply_by_gemv(bl_emitter *emitter, const bl_gemm *gemm, const bl_gemm_operands *operands) {
    LLVMValueRef arguments[BL_MOST_PARAMETERS] = {
        [BL_GEMV_A] = operands->a,
        [BL_GEMV_ROW_OFFSETS] = bl_scratch_at(emitter, gemm->row_offsets),
        [BL_GEMV_B] = operands->b,
        [BL_GEMV_B_STRIDE] =
            bl_kernel_integer(emitter, gemm->is_b_transposed ? gemm->n_stride : gemm->k_stride),
        [BL_GEMV_M] = operands->m,
        [BL_GEMV_K] = operands->k,
        [BL_GEMV_N] = operands->n,
        [BL_GEMV_C] = operands->c,
        [BL_GEMV_C_STRIDE] = bl_kernel_integer(emitter, gemm->c_stride),
        [BL_GEMV_GROUPS] = group_words(emitter, gemm),
        [BL_GEMV_FIRST_COLUMN] = first_column_of(emitter, operands),
    };
    bl_call_microkernel(emitter, gemm->gemv, &bl_gemv_prototype, arguments);
}

void bl_emit_gemm(bl_emitter *emitter, const bl_kernel *kernel, const bl_gemm *gemm,
                  const bl_gemm_operands *operands) {
    if (gemm->panel_source == BL_PANELS_NONE) {
        multiply_by_gemv(emitter, gemm, operands);
    } else if (!gemm->gemv.is_argument) {
        multiply_by_tiles(emitter, kernel, gemm, operands);
    } else {
        LLVMValueRef is_gemv =
            kernel->contraction.runs.ends.is_argument
                ? bl_int_less(emitter, operands->m, bl_int(emitter, BL_GEMV_ROWS + 1))
                : LLVMBuildIsNotNull(emitter->builder, bl_kernel_integer(emitter, gemm->is_gemv), "");
        LLVMBasicBlockRef pending = bl_if(emitter, is_gemv);
        multiply_by_gemv(emitter, gemm, operands);
        pending = bl_else(emitter, pending);
        multiply_by_tiles(emitter, kernel, gemm, operands);
        bl_end_if(emitter, pending);
    }
}

/* Leaves the trip with its first few rows: none, or enough to keep the microkernel's tiles busy. */
static void finish_whole_tiles(bl_emitter *emitter, const bl_kernel *kernel, bl_gemm_trip *trip) {
    enum { FEWEST_BUSY_ROWS = 3 };
    const bl_gemm *gemm = &kernel->contraction.gemm;
    LLVMValueRef mr = bl_int(emitter, kernel->contraction.mr), arguments[BL_MOST_PARAMETERS] = {NULL};
    LLVMValueRef rest = LLVMBuildURem(emitter->builder, trip->rows.count, mr, "");
    LLVMValueRef is_idle = bl_compare(emitter, bl_int_subtract(emitter, rest, bl_int(emitter, 1)), LLVMIntULT,
                                      bl_int(emitter, FEWEST_BUSY_ROWS - 1));
    rest = bl_int_minimum(emitter, bl_select(emitter, is_idle, bl_int_add(emitter, rest, mr), rest),
                          trip->rows.count);

    choose_a(emitter, kernel, gemm, &trip->operands, bl_int(emitter, 0), arguments);
    bl_emit_fused_tiles(emitter, kernel, trip, rest, bl_emit_one_tile, arguments);
    trip->operands.m = trip->block.row_count = rest;
}

void bl_emit_gemm_kernel(bl_emitter *emitter, const bl_kernel *kernel) {
    const bl_contraction *contraction = &kernel->contraction;
    bl_gemm_trip trip = bl_begin_gemm_trips(emitter, contraction);
    LLVMBasicBlockRef pending = bl_if(emitter, trip.has_new_rows);
    bl_emit_row_offsets(emitter, contraction, &trip.rows);
    bl_end_if(emitter, pending);
    if (bl_has_fused_tiles(kernel))
        finish_whole_tiles(emitter, kernel, &trip);
    pending = bl_if(emitter, LLVMBuildIsNotNull(emitter->builder, trip.block.row_count, ""));
    trip.operands.results =
        bl_find_stored_rows(emitter, &kernel->nest, trip.block.first_row, trip.block.first_column);
    bl_emit_gemm(emitter, kernel, &contraction->gemm, &trip.operands);
    bl_emit_epilogue(emitter, kernel, &trip.block);
    bl_end_if(emitter, pending);
    bl_end_gemm_trips(emitter, &trip);
}
