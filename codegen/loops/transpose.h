/* Transposing a square of elements in registers. */
#ifndef BL_CODEGEN_LOOPS_TRANSPOSE_H
#define BL_CODEGEN_LOOPS_TRANSPOSE_H

#include "codegen/llvm/emitter.h"

enum { BL_MOST_LANES = 16, BL_LANE_GROUP_BYTES = 16 /* Shuffles are cheapest within these. */ };

/* `vectors` holds as many as each has lanes. */
void bl_transpose_vectors(const bl_emitter *emitter, bl_dtype dtype, LLVMValueRef *vectors, int lanes);

/* The microkernel: up to `mr` rows, each up to that long, become columns. Strides count bytes. */
#define BL_TRANSPOSE_PARAMETERS(X)                                                                           \
    X(BL_TRANSPOSE_SOURCE, POINTER)                                                                          \
    X(BL_TRANSPOSE_SOURCE_STRIDE, INTEGER)                                                                   \
    X(BL_TRANSPOSE_ROWS, INTEGER)                                                                            \
    X(BL_TRANSPOSE_COLUMNS, INTEGER)                                                                         \
    X(BL_TRANSPOSE_TARGET, POINTER)                                                                          \
    X(BL_TRANSPOSE_TARGET_STRIDE, INTEGER)
BL_DECLARE_PROTOTYPE(bl_transpose_prototype, BL_TRANSPOSE_PARAMETERS);

void bl_emit_transpose(bl_emitter *emitter, const bl_kernel *kernel);

#endif
