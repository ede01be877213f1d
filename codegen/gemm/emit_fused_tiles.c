/* Register tiles within a kernel, whose epilogue takes the sums straight from the registers. With a short K,
 * to store C and load it again would cost a third of the time. The code is large, so it is only for whole
 * tiles of cheap epilogues, and the shared microkernel takes the rows that are left over. */
#include "codegen/gemm/emit.h"

void bl_emit_fused_tiles(bl_emitter *emitter, const bl_kernel *kernel, const bl_gemm_trip *trip,
                         LLVMValueRef first_row, bl_tile_emitter *emit_tile, LLVMValueRef *arguments) {
    const bl_gemm *gemm = &kernel->contraction.gemm;
    const bl_microkernel *shape = &kernel->microkernel;
    bool is_kept = gemm->panel_source == BL_PANELS_KEPT;
    LLVMValueRef panel_stride = bl_kernel_integer(emitter, is_kept ? gemm->kept_stride : gemm->panel_stride);
    bl_loop rows = bl_loop_begin(emitter, first_row, trip->rows.count);
    LLVMValueRef cursor = bl_variable(emitter, is_kept ? trip->operands.kept : trip->operands.b);
    bl_loop columns = bl_loop_enter(emitter, bl_int(emitter, 0), trip->operands.n);
    bl_register_tile tile = {
        .first_row = rows.index, .first_column = columns.index, .panel = bl_get(emitter, cursor)};
    bl_set(emitter, cursor, bl_advance(emitter, tile.panel, panel_stride));
    LLVMValueRef row = bl_int_add(emitter, trip->block.first_row, rows.index);
    LLVMValueRef column = bl_int_add(emitter, trip->block.first_column, columns.index);
    bl_stored_rows below = bl_find_stored_rows(emitter, &kernel->nest,
                                               bl_int_add(emitter, row, bl_int(emitter, shape->mr)), column);
    if (kernel->contraction.prefetches_results && below.first != NULL)
        bl_prefetch_tile(emitter, kernel, below.first, below.stride, shape->mr);
    emit_tile(emitter, kernel, arguments, &tile);
    for (int vector = 0; vector < shape->vectors; vector++) {
        LLVMValueRef sums[BL_MOST_MR];
        for (int index = 0; index < shape->mr; index++)
            sums[index] = bl_get(emitter, tile.sums[index][vector]);
        bl_emit_epilogue_of_vectors(
            emitter, &kernel->nest, row,
            bl_int_add(emitter, column, bl_int(emitter, (int64_t)vector * kernel->nest.lanes)), sums,
            shape->mr);
    }
    bl_loop_end(emitter, &columns, bl_int(emitter, gemm->nr));
    bl_loop_end(emitter, &rows, bl_int(emitter, shape->mr));
}
