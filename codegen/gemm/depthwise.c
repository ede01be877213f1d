/* Depthwise convolution, over an image whose channels lie last. It is cut into tasks as a GEMM is: pixels are
 * rows, channels are columns, and the taps are K. But each column of B meets only its own column of A. */
#include "codegen/gemm/emit.h"
#include "codegen/gemm/microkernels.h"

/* MR pixels by one panel of channels, of which `remaining` are there. NULL if all are. */
static void emit_tile(bl_emitter *emitter, const bl_kernel *kernel, LLVMValueRef first_row,
                      LLVMValueRef first_column, LLVMValueRef panel, LLVMValueRef remaining) {
    const bl_gemm_format *format = bl_format_of(emitter, kernel);
    bl_dtype dtype = kernel->dtype;
    int vectors = kernel->microkernel.vectors;
    bl_lanes whole = bl_whole_vector(emitter, dtype), lanes[BL_MOST_NR_VECTORS];
    LLVMValueRef sums[BL_MOST_MR][BL_MOST_NR_VECTORS], weights[BL_MOST_NR_VECTORS];
    for (int vector = 0; vector < vectors; vector++) {
        lanes[vector] = remaining == NULL
                            ? whole
                            : bl_first_lanes(emitter, whole.count,
                                             bl_int_subtract(emitter, remaining,
                                                             bl_int(emitter, (int64_t)vector * whole.count)));
        for (int row = 0; row < kernel->microkernel.mr; row++)
            sums[row][vector] = bl_variable(emitter, LLVMConstNull(bl_type(emitter, dtype, whole.count)));
    }
    LLVMValueRef image = bl_element(emitter, dtype, bl_parameter(emitter, BL_DEPTHWISE_A), first_column);
    LLVMValueRef table = bl_element(emitter, BL_INT64, bl_parameter(emitter, BL_DEPTHWISE_TABLE), first_row);
    bl_loop taps = bl_loop_enter(emitter, bl_int(emitter, 0), bl_parameter(emitter, BL_DEPTHWISE_TAPS));
    table = bl_step_by(emitter, table, taps.index, bl_parameter(emitter, BL_DEPTHWISE_TAP_STRIDE));
    panel = bl_step_by(emitter, panel, taps.index,
                       bl_int(emitter, (int64_t)vectors * emitter->module->target->vector_bytes));
    for (int vector = 0; vector < vectors; vector++)
        weights[vector] = bl_load(emitter, dtype, bl_vector_at(emitter, panel, vector), whole);
    for (int row = 0; row < kernel->microkernel.mr; row++) {
        LLVMValueRef pixel = bl_advance(emitter, image, bl_load_word(emitter, table, bl_int(emitter, row)));
        for (int vector = 0; vector < vectors; vector++) {
            LLVMValueRef values =
                bl_load(emitter, dtype, bl_vector_at(emitter, pixel, vector), lanes[vector]);
            bl_set(
                emitter, sums[row][vector],
                format->multiply_add(emitter, values, weights[vector], bl_get(emitter, sums[row][vector])));
        }
    }
    bl_loop_end(emitter, &taps, bl_int(emitter, 1));
    LLVMValueRef stride = bl_parameter(emitter, BL_DEPTHWISE_C_STRIDE);
    LLVMValueRef result =
        bl_step_by(emitter, bl_element(emitter, dtype, bl_parameter(emitter, BL_DEPTHWISE_C), first_column),
                   first_row, stride);
    for (int row = 0; row < kernel->microkernel.mr; row++, result = bl_advance(emitter, result, stride))
        for (int vector = 0; vector < vectors; vector++)
            bl_store(emitter, dtype, bl_vector_at(emitter, result, vector),
                     bl_get(emitter, sums[row][vector]), whole);
}

void bl_emit_depthwise(bl_emitter *emitter, const bl_kernel *kernel) {
    LLVMValueRef zero = bl_int(emitter, 0);
    LLVMValueRef nr =
        bl_int(emitter, (int64_t)kernel->microkernel.vectors * bl_whole_vector(emitter, kernel->dtype).count);
    bl_loop rows = bl_loop_enter(emitter, zero, bl_parameter(emitter, BL_DEPTHWISE_M));
    LLVMValueRef cursor = bl_variable(emitter, bl_parameter(emitter, BL_DEPTHWISE_PANELS));
    bl_loop columns = bl_loop_enter(emitter, zero, bl_parameter(emitter, BL_DEPTHWISE_N));
    LLVMValueRef panel = bl_get(emitter, cursor);
    bl_set(emitter, cursor, bl_advance(emitter, panel, bl_parameter(emitter, BL_DEPTHWISE_PANEL_STRIDE)));
    LLVMBasicBlockRef pending = NULL;
    if (kernel->microkernel.has_tail) {
        LLVMValueRef remaining = bl_int_subtract(emitter, columns.end, columns.index);
        pending = bl_if(emitter, bl_int_less(emitter, remaining, nr));
        emit_tile(emitter, kernel, rows.index, columns.index, panel, remaining);
        pending = bl_else(emitter, pending);
    }
    emit_tile(emitter, kernel, rows.index, columns.index, panel, NULL);
    if (pending != NULL)
        bl_end_if(emitter, pending);
    bl_loop_end(emitter, &columns, nr);
    bl_loop_end(emitter, &rows, bl_int(emitter, kernel->microkernel.mr));
}

/* Returns the block's first panel. */
static LLVMValueRef pack_filters(bl_emitter *emitter, const bl_gemm *gemm, const bl_gemm_operands *operands) {
    LLVMValueRef nr = bl_int(emitter, gemm->nr);
    LLVMBasicBlockRef pending = bl_if(emitter, operands->must_pack);
    bl_loop columns = bl_loop_enter(emitter, bl_int(emitter, 0), operands->n);
    LLVMValueRef panel = bl_int_divide(emitter, columns.index, nr);
    bl_emit_packing(
        emitter, gemm,
        bl_step_by(emitter, operands->b, panel, bl_kernel_integer(emitter, gemm->panel_stride)), operands->k,
        bl_int_subtract(emitter, columns.end, columns.index),
        bl_step_by(emitter, operands->kept, panel, bl_kernel_integer(emitter, gemm->kept_stride)));
    bl_loop_end(emitter, &columns, nr);
    bl_end_if(emitter, pending);
    return operands->kept;
}

void bl_emit_depthwise_kernel(bl_emitter *emitter, const bl_kernel *kernel) {
    const bl_contraction *contraction = &kernel->contraction;
    const bl_gemm *gemm = &contraction->gemm;
    bl_gemm_trip trip = bl_begin_gemm_trips(emitter, contraction);
    LLVMBasicBlockRef pending = bl_if(emitter, trip.has_new_rows);
    bl_emit_row_offsets(emitter, contraction, &trip.rows);
    bl_end_if(emitter, pending);
    bool is_kept = gemm->panel_source == BL_PANELS_KEPT;
    LLVMValueRef panels = is_kept ? pack_filters(emitter, gemm, &trip.operands) : trip.operands.b;
    LLVMValueRef arguments[BL_MOST_PARAMETERS] = {
        [BL_DEPTHWISE_A] = bl_element(emitter, kernel->dtype, trip.operands.a, trip.block.first_column),
        [BL_DEPTHWISE_TABLE] = bl_scratch_at(emitter, contraction->indirection.table),
        [BL_DEPTHWISE_TAP_STRIDE] = bl_kernel_integer(emitter, contraction->indirection.tap_stride),
        [BL_DEPTHWISE_TAPS] = trip.operands.k,
        [BL_DEPTHWISE_M] = trip.operands.m,
        [BL_DEPTHWISE_N] = trip.operands.n,
        [BL_DEPTHWISE_PANELS] = panels,
        [BL_DEPTHWISE_PANEL_STRIDE] =
            bl_kernel_integer(emitter, is_kept ? gemm->kept_stride : gemm->panel_stride),
        [BL_DEPTHWISE_C] = trip.operands.c,
        [BL_DEPTHWISE_C_STRIDE] = trip.block.row_bytes,
    };
    bl_call_microkernel(emitter, contraction->depthwise, &bl_depthwise_prototype, arguments);
    bl_emit_epilogue(emitter, &kernel->nest, &trip.block);
    bl_end_gemm_trips(emitter, &trip);
}
