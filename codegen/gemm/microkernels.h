/* The inner loops of every contraction. They take all sizes as parameters, so a process compiles few of them.
 * Strides and offsets count bytes. */
#ifndef BL_CODEGEN_GEMM_MICROKERNELS_H
#define BL_CODEGEN_GEMM_MICROKERNELS_H

#include "codegen/llvm/emitter.h"

/* Multiplies rows by one panel. Element (r, k) of the left is at left + row_offsets[r] + depth_offsets[k].
 * Dense rows need no depth offsets. Meanwhile the tiles fetch the lines of the next panel, each its share. */
#define BL_TILES_SIGNATURE "ppipipipiippi"
enum {
    BL_TILES_LEFT,
    BL_TILES_ROW_OFFSETS,
    BL_TILES_ROWS,
    BL_TILES_DEPTH_OFFSETS,
    BL_TILES_DEPTH,
    BL_TILES_PANEL,
    BL_TILES_PANEL_STRIDE,
    BL_TILES_RESULT,
    BL_TILES_RESULT_STRIDE,
    BL_TILES_ACCUMULATES,
    BL_TILES_UPCOMING, /* What the prefetch offsets are relative to. */
    BL_TILES_PREFETCH_OFFSETS,
    BL_TILES_PREFETCH_LINES,
    BL_TILES_PARAMETER_COUNT,
};

/* Copies up to a panel of columns. The rest of the panel gets finite or repeated values. */
#define BL_PACK_SIGNATURE "piiiip"
enum {
    BL_PACK_SOURCE,
    BL_PACK_DEPTH_STRIDE,
    BL_PACK_COLUMN_STRIDE,
    BL_PACK_DEPTH,
    BL_PACK_COLUMNS,
    BL_PACK_PANEL,
    BL_PACK_PARAMETER_COUNT
};

/* Both multiply a few dense rows by any number of columns, and may write up to 16 columns too many. The right
 * operand runs along the depth for `dot`, and along the columns for `stream`. The stride is its other one. */
#define BL_DOT_SIGNATURE "pppiiipi"
enum {
    BL_DOT_LEFT,
    BL_DOT_ROW_OFFSETS,
    BL_DOT_RIGHT,
    BL_DOT_STRIDE,
    BL_DOT_DEPTH,
    BL_DOT_COLUMNS,
    BL_DOT_RESULT,
    BL_DOT_RESULT_STRIDE,
    BL_DOT_PARAMETER_COUNT,
};

/* Up to a vector of rows, each up to a vector long, become columns. */
#define BL_TRANSPOSE_SIGNATURE "piiipi"
enum {
    BL_TRANSPOSE_SOURCE,
    BL_TRANSPOSE_SOURCE_STRIDE,
    BL_TRANSPOSE_ROWS,
    BL_TRANSPOSE_COLUMNS,
    BL_TRANSPOSE_TARGET,
    BL_TRANSPOSE_TARGET_STRIDE,
    BL_TRANSPOSE_PARAMETER_COUNT
};

void bl_call_routine(bl_emitter *emitter, bl_term routine, const char *signature, LLVMValueRef *arguments);

void bl_emit_transpose(bl_emitter *emitter, const bl_kernel *kernel);
void bl_emit_tiles(bl_emitter *emitter, const bl_kernel *kernel);
void bl_emit_pack(bl_emitter *emitter, const bl_kernel *kernel);
void bl_emit_dot(bl_emitter *emitter, const bl_kernel *kernel);
void bl_emit_stream(bl_emitter *emitter, const bl_kernel *kernel);

/* What they share. */

enum { BL_MOST_LANES = 16 };

LLVMValueRef bl_parameter(const bl_emitter *emitter, int index);
bl_lanes bl_whole_vector(const bl_emitter *emitter, bl_dtype dtype);
LLVMValueRef bl_step_by(const bl_emitter *emitter, LLVMValueRef address, LLVMValueRef count,
                        LLVMValueRef stride);
LLVMValueRef bl_vector_at(const bl_emitter *emitter, LLVMValueRef address, int vector);
/* Past the last column, this is the last column again. */
LLVMValueRef bl_column_at(const bl_emitter *emitter, LLVMValueRef first, LLVMValueRef column,
                          LLVMValueRef columns, LLVMValueRef stride);
/* Loads from the right operand, and widens to the kernel's dtype. */
LLVMValueRef bl_load_source(bl_emitter *emitter, const bl_kernel *kernel, LLVMValueRef address,
                            bl_lanes lanes);

#endif
