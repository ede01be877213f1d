/* Dequantizing B as a microkernel reads it: a weight is (integer - zero point) * scale, and then rounded. */
#ifndef BL_CODEGEN_GEMM_DEQUANTIZE_H
#define BL_CODEGEN_GEMM_DEQUANTIZE_H

#include "codegen/gemm/microkernels.h"

/* The words that a microkernel's GROUPS parameter points at: the steps along K that make a group, and then
 * these for the scales and again for the zero points. */
enum { BL_GROUP_SIZE_WORD, BL_FIRST_GROUP_WORD };
enum { BL_GROUP_ADDRESS, BL_GROUP_STRIDE, BL_GROUP_COLUMN_STRIDE, BL_GROUP_WORDS };

/* Where the scales, or the zero points, lie. */
typedef struct bl_group_table {
    bl_dtype dtype;
    LLVMValueRef address, group_stride, column_stride;
} bl_group_table;

typedef struct bl_groups {
    int table_count; /* 0, 1 with scales, or 2 with zero points too. */
    bl_dtype rounding;
    /* To bfloat16, in half the instructions. A weight above 2^111 may then come out infinite or NaN, and a
     * subnormal one may keep more digits. */
    bool rounds_quickly;
    bool has_short_products; /* Before it is rounded, a weight has at most 16 significant bits. */
    LLVMValueRef size;
    bl_group_table tables[BL_MOST_GROUP_TABLES];
} bl_groups;

/* The tables' columns count from `first_column`. */
bl_groups bl_load_groups(bl_emitter *emitter, const bl_kernel *kernel, LLVMValueRef words,
                         LLVMValueRef first_column);
/* Makes float32 of what was loaded from a table. */
LLVMValueRef bl_widen_group_entries(bl_emitter *emitter, const bl_groups *groups, int table,
                                    LLVMValueRef entries);
/* All are float32 vectors. `entries` has one from each table. */
LLVMValueRef bl_dequantize(bl_emitter *emitter, const bl_groups *groups, LLVMValueRef integers,
                           const LLVMValueRef *entries);
/* An i1, for this many columns of zero points that are bytes and lie as [N][groups]. */
LLVMValueRef bl_are_zero_points_zero(bl_emitter *emitter, const bl_groups *groups, LLVMValueRef columns);

#endif
