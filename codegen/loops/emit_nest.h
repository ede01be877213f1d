/* Loop nests, as kernels of their own and as epilogues. */
#ifndef BL_CODEGEN_LOOPS_EMIT_NEST_H
#define BL_CODEGEN_LOOPS_EMIT_NEST_H

#include "codegen/llvm/emitter.h"

/* Returns whether a requirement failed. */
LLVMValueRef bl_emit_loops(bl_emitter *emitter, const bl_nest *nest);

/* A block of a product. Rows are counted through every loop but the last. It is never empty. */
typedef struct bl_block {
    LLVMValueRef first_row, row_count, first_column, column_count;
    LLVMValueRef elements, row_bytes; /* Padded to whole vectors. */
} bl_block;
void bl_emit_epilogue(bl_emitter *emitter, const bl_kernel *kernel, const bl_block *block);
/* For a nest of just rows and columns: one vector of columns in each of `count` rows, whose products are
 * given. */
void bl_emit_epilogue_of_vectors(bl_emitter *emitter, const bl_nest *nest, LLVMValueRef first_row,
                                 LLVMValueRef column, const LLVMValueRef *products, int count);
/* For the same kind of nest: claims the lines that it will store for these results. They may be in another
 * core's cache, and stores alone would wait for a few at a time. */
void bl_prefetch_epilogue_stores(bl_emitter *emitter, const bl_nest *nest, LLVMValueRef first_row,
                                 LLVMValueRef first_column, int rows, int columns);

#endif
