/* The kernels for matmul, convolution and attention: loops over blocks, which call the shared microkernels.
 */
#ifndef BL_CODEGEN_GEMM_EMIT_H
#define BL_CODEGEN_GEMM_EMIT_H

#include "codegen/loops/emit_nest.h"

void bl_emit_gemm_kernel(bl_emitter *emitter, const bl_kernel *kernel);
void bl_emit_attention_kernel(bl_emitter *emitter, const bl_kernel *kernel);
void bl_emit_winograd_kernel(bl_emitter *emitter, const bl_kernel *kernel);

/* The rows that a task works on. */
typedef struct bl_row_block {
    LLVMValueRef batch[BL_MAX_RANK];
    LLVMValueRef first, count;
    LLVMValueRef flat_first; /* Counted through the batch. */
    LLVMValueRef left;       /* The start of its matrix. */
} bl_row_block;

/* Also fills the row offsets of the contraction's first product. */
bl_row_block bl_emit_row_block(bl_emitter *emitter, const bl_contraction *contraction, LLVMValueRef number);
LLVMValueRef bl_emit_right_matrix(bl_emitter *emitter, const bl_contraction *contraction,
                                  const bl_gemm *product, const bl_row_block *rows);
LLVMValueRef bl_scratch_at(bl_emitter *emitter, bl_kernel_word offset);
/* Fills a table with the offsets of `count` steps of a walk, from step `first` on. */
void bl_emit_offsets(bl_emitter *emitter, const bl_walk *walk, LLVMValueRef first, LLVMValueRef count,
                     LLVMValueRef table);

typedef struct bl_factors {
    LLVMValueRef left, right, result;
    LLVMValueRef rows, depth, columns;
    LLVMValueRef accumulates; /* An i1. */
    LLVMValueRef upcoming;    /* The right operand of the next block. */
} bl_factors;
/* The product's tables of offsets must be filled. */
void bl_emit_block_product(bl_emitter *emitter, const bl_kernel *kernel, const bl_gemm *product,
                           const bl_factors *factors);

/* One trip of the loop over a kernel's tasks: some panels of columns, for one block of rows. */
typedef struct bl_product_trip {
    bl_loop loop;
    LLVMValueRef panel_count;
    bl_row_block rows;
    bl_factors factors;
    bl_block block; /* Where the factors put their product. */
} bl_product_trip;
bl_product_trip bl_begin_product_trips(bl_emitter *emitter, const bl_contraction *contraction);
void bl_end_product_trips(bl_emitter *emitter, const bl_product_trip *trip);

#endif
