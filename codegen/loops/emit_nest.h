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
/* Returns whether a requirement failed. */
LLVMValueRef bl_emit_nest_on_block(bl_emitter *emitter, const bl_nest *nest, bl_dtype dtype,
                                   const bl_block *block);

static inline void bl_emit_epilogue(bl_emitter *emitter, const bl_kernel *kernel, const bl_block *block) {
    bl_emit_nest_on_block(emitter, &kernel->nest, kernel->dtype, block);
}

/* For a nest of just rows and columns: one vector of columns in each of `count` rows, whose products are
 * given. */
void bl_emit_epilogue_of_vectors(bl_emitter *emitter, const bl_nest *nest, LLVMValueRef first_row,
                                 LLVMValueRef column, const LLVMValueRef *products, int count);

/* Dense rows that an epilogue writes. The stride counts bytes. */
typedef struct bl_stored_rows {
    LLVMValueRef first, stride;
    bl_dtype dtype;
} bl_stored_rows;
/* Those of its first such store, from this row and column on. `first` is NULL if it has none, or has loops
 * besides rows and columns. */
bl_stored_rows bl_find_stored_rows(bl_emitter *emitter, const bl_nest *nest, LLVMValueRef row,
                                   LLVMValueRef column);

#endif
