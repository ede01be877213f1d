/* The inner loops of every contraction. They take all sizes as parameters, so a process compiles few of them.
 * Strides and offsets count bytes. */
#ifndef BL_CODEGEN_GEMM_MICROKERNELS_H
#define BL_CODEGEN_GEMM_MICROKERNELS_H

#include "codegen/loops/transpose.h"

/* Multiplies rows by one panel. Element (r, k) of the left is at left + row_offsets[r] + depth_offsets[k].
 * Dense rows need no depth offsets. Meanwhile the tiles fetch the lines of the next panel, each its share. */
#define BL_TILES_PARAMETERS(X)                                                                               \
    X(BL_TILES_LEFT, POINTER)                                                                                \
    X(BL_TILES_ROW_OFFSETS, POINTER)                                                                         \
    X(BL_TILES_ROWS, INTEGER)                                                                                \
    X(BL_TILES_DEPTH_OFFSETS, POINTER)                                                                       \
    X(BL_TILES_DEPTH, INTEGER)                                                                               \
    X(BL_TILES_PANEL, POINTER)                                                                               \
    X(BL_TILES_PANEL_STRIDE, INTEGER)                                                                        \
    X(BL_TILES_RESULT, POINTER)                                                                              \
    X(BL_TILES_RESULT_STRIDE, INTEGER)                                                                       \
    X(BL_TILES_ACCUMULATES, INTEGER)                                                                         \
    X(BL_TILES_UPCOMING, POINTER) /* What the prefetch offsets are relative to. */                           \
    X(BL_TILES_PREFETCH_OFFSETS, POINTER)                                                                    \
    X(BL_TILES_PREFETCH_LINES, INTEGER)
BL_DECLARE_PROTOTYPE(bl_tiles_prototype, BL_TILES_PARAMETERS);

/* Copies up to a panel of columns. The rest of the panel gets finite or repeated values. */
#define BL_PACK_PARAMETERS(X)                                                                                \
    X(BL_PACK_SOURCE, POINTER)                                                                               \
    X(BL_PACK_DEPTH_STRIDE, INTEGER)                                                                         \
    X(BL_PACK_COLUMN_STRIDE, INTEGER)                                                                        \
    X(BL_PACK_DEPTH, INTEGER)                                                                                \
    X(BL_PACK_COLUMNS, INTEGER)                                                                              \
    X(BL_PACK_PANEL, POINTER)
BL_DECLARE_PROTOTYPE(bl_pack_prototype, BL_PACK_PARAMETERS);

/* Both multiply a few dense rows by any number of columns, and may write up to 16 columns too many. The right
 * operand runs along the depth for `dot`, and along the columns for `stream`. The stride is its other one. */
#define BL_DOT_PARAMETERS(X)                                                                                 \
    X(BL_DOT_LEFT, POINTER)                                                                                  \
    X(BL_DOT_ROW_OFFSETS, POINTER)                                                                           \
    X(BL_DOT_RIGHT, POINTER)                                                                                 \
    X(BL_DOT_STRIDE, INTEGER)                                                                                \
    X(BL_DOT_DEPTH, INTEGER)                                                                                 \
    X(BL_DOT_COLUMNS, INTEGER)                                                                               \
    X(BL_DOT_RESULT, POINTER)                                                                                \
    X(BL_DOT_RESULT_STRIDE, INTEGER)
BL_DECLARE_PROTOTYPE(bl_dot_prototype, BL_DOT_PARAMETERS);

void bl_emit_tiles(bl_emitter *emitter, const bl_kernel *kernel);
void bl_emit_pack(bl_emitter *emitter, const bl_kernel *kernel);
void bl_emit_dot(bl_emitter *emitter, const bl_kernel *kernel);
void bl_emit_stream(bl_emitter *emitter, const bl_kernel *kernel);

/* What they share. */

LLVMValueRef bl_vector_at(const bl_emitter *emitter, LLVMValueRef address, int vector);
/* Loads from the right operand, and widens to the kernel's dtype. */
LLVMValueRef bl_load_source(bl_emitter *emitter, const bl_kernel *kernel, LLVMValueRef address,
                            bl_lanes lanes);

#endif
