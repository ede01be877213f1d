/* The kernels for matmul, convolution and attention: loops over blocks, which call the shared microkernels.
 */
#ifndef BL_CODEGEN_GEMM_EMIT_H
#define BL_CODEGEN_GEMM_EMIT_H

#include "codegen/gemm/microkernels.h"
#include "codegen/loops/emit_nest.h"

void bl_emit_gemm_kernel(bl_emitter *emitter, const bl_kernel *kernel);
void bl_emit_attention_kernel(bl_emitter *emitter, const bl_kernel *kernel);
void bl_emit_decoding_kernel(bl_emitter *emitter, const bl_kernel *kernel);
void bl_emit_merging_kernel(bl_emitter *emitter, const bl_kernel *kernel);
void bl_emit_winograd_kernel(bl_emitter *emitter, const bl_kernel *kernel);
void bl_emit_depthwise_kernel(bl_emitter *emitter, const bl_kernel *kernel);
void bl_emit_planar_kernel(bl_emitter *emitter, const bl_kernel *kernel);

/* codegen/gemm/emit_band.c */

/* A block of a convolution's results, by the axes of its band. */
typedef struct bl_box {
    LLVMValueRef corner[BL_BAND_AXES], extents[BL_BAND_AXES];
    LLVMValueRef first, count; /* Counted through all axes. */
} bl_box;

bl_box bl_emit_box(bl_emitter *emitter, const bl_band *band, LLVMValueRef number);
void bl_emit_band_packing(bl_emitter *emitter, const bl_band *band, const bl_box *box, LLVMValueRef image,
                          LLVMValueRef first_channel, LLVMValueRef channels);

/* codegen/gemm/emit_tasks.c */

/* The rows that a task works on. */
typedef struct bl_row_block {
    LLVMValueRef matrix, batch[BL_MAX_RANK]; /* Its place in the batch: flat, and by axis. */
    LLVMValueRef first, count;
    LLVMValueRef flat_first; /* Counted through the batch. */
    LLVMValueRef a;          /* The start of its matrix. */
    bl_box box;              /* If they are read from a band. */
} bl_row_block;

bl_row_block bl_emit_row_block(bl_emitter *emitter, const bl_contraction *contraction, LLVMValueRef number);
LLVMValueRef bl_emit_b_matrix(bl_emitter *emitter, const bl_contraction *contraction, const bl_gemm *gemm,
                              const bl_row_block *rows);

/* These fill tables of offsets: for `count` steps of a walk from step `first` on, for the windows of some
 * rows, and for the rows and for K of the contraction's first GEMM. */
void bl_emit_offsets(bl_emitter *emitter, const bl_walk *walk, LLVMValueRef first, LLVMValueRef count,
                     LLVMValueRef table);
void bl_emit_window_offsets(bl_emitter *emitter, const bl_indirection *indirection, const bl_row_block *rows);
void bl_emit_row_offsets(bl_emitter *emitter, const bl_contraction *contraction, const bl_row_block *rows);
void bl_emit_k_offsets(bl_emitter *emitter, const bl_contraction *contraction);

typedef struct bl_gemm_operands {
    LLVMValueRef a, b, c;
    LLVMValueRef m, n, k;
    LLVMValueRef accumulates;  /* An i1. */
    LLVMValueRef next_b;       /* That of the next block. */
    LLVMValueRef first_column; /* Of these, in all of B. It may be NULL unless B is dequantized. */
    LLVMValueRef kept;         /* The first panel, if they are kept. */
    bl_stored_rows results;    /* Where the epilogue will put C, if that is known. */
} bl_gemm_operands;

/* One trip of the loop over a kernel's tasks. A task is one panel for one block of rows, and a trip takes as
 * many as the blocking allows. */
typedef struct bl_gemm_trip {
    bl_loop loop;
    LLVMValueRef panel_count;
    LLVMValueRef has_new_rows; /* An i1: whether they are not those of the thread's trip before. */
    bl_row_block rows;
    bl_gemm_operands operands;
    bl_block block; /* Where C is. */
} bl_gemm_trip;
bl_gemm_trip bl_begin_gemm_trips(bl_emitter *emitter, const bl_contraction *contraction);
void bl_end_gemm_trips(bl_emitter *emitter, const bl_gemm_trip *trip);

/* codegen/gemm/emit_gemm.c */

/* Some rows of one panel. */
typedef struct bl_panel_block {
    LLVMValueRef b, first_k, k, first_column, columns_left;
} bl_panel_block;

/* The block's first row and column count through all of B. */
void bl_emit_packing(bl_emitter *emitter, const bl_gemm *gemm, const bl_panel_block *block,
                     LLVMValueRef panel);
/* The GEMM's tables of offsets must be filled. */
void bl_emit_gemm(bl_emitter *emitter, const bl_kernel *kernel, const bl_gemm *gemm,
                  const bl_gemm_operands *operands);

/* codegen/gemm/emit_fused_tiles.c */

static inline bool bl_has_fused_tiles(const bl_kernel *kernel) {
    return kernel->microkernel.mr > 0;
}

/* Finishes the trip's rows from `first_row` on, which are whole tiles. Its panels are whole, and ready. */
void bl_emit_fused_tiles(bl_emitter *emitter, const bl_kernel *kernel, const bl_gemm_trip *trip,
                         LLVMValueRef first_row, bl_tile_emitter *emit_tile, LLVMValueRef *arguments);

#endif
