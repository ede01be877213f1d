/* The GEMM of a quantized layer. Its weights are read as they are stored: a few rows multiply them packed,
 * and many rows unpack KC groups of a panel first. */
#ifndef BL_CODEGEN_GEMM_QUANTIZED_H
#define BL_CODEGEN_GEMM_QUANTIZED_H

#include <stddef.h>

#include "codegen/gemm/microkernels.h"
#include "codegen/loops/planner.h"
#include "ir/graph/quantized.h"

/* The columns of a task: two stored panels, and one group for an epilogue that rounds its results. */
enum { BL_QUANTIZED_NR = BL_GROUP_SIZE };

/* An unpacked group is these fields, each a word for every column. A step has a byte for each weight.
 *
 * For blocks of two rows by two columns, a vector of scales or zeros has two columns twice. Those of every
 * other block are in the last fields. */
enum { BL_UNPACKED_SCALES, BL_UNPACKED_ZEROS, BL_UNPACKED_STEPS };
enum {
    BL_UNPACKED_OTHER_SCALES = BL_UNPACKED_STEPS + BL_GROUP_SIZE / 4,
    BL_UNPACKED_OTHER_ZEROS,
    BL_UNPACKED_FIELDS
};

static inline int64_t bl_unpacked_group_bytes(const bl_gemm_format *format) {
    return (int64_t)sizeof(int32_t) * BL_QUANTIZED_NR *
           (format->multiply_matrices != NULL ? BL_UNPACKED_FIELDS : BL_UNPACKED_OTHER_SCALES);
}

/* Memory may serve several long streams faster than one. At 4 bits, to take turns costs more than that gains.
 */
static inline int bl_gemv_streams(const bl_target *target, int bits) {
    return bits == 8 && target->deep_prefetch_bytes == 0 ? 4 : 1;
}

/* Some groups of a whole stored panel, into one half of the columns of unpacked groups. */
#define BL_UNPACK_PARAMETERS(X)                                                                              \
    X(BL_UNPACK_PANEL, POINTER)                                                                              \
    X(BL_UNPACK_ALL_GROUPS, INTEGER)                                                                         \
    X(BL_UNPACK_FIRST, INTEGER)                                                                              \
    X(BL_UNPACK_COUNT, INTEGER)                                                                              \
    X(BL_UNPACK_TARGET, POINTER)
BL_DECLARE_PROTOTYPE(bl_unpack_prototype, BL_UNPACK_PARAMETERS);

/* Swapped tiles have this in its place. Up to MR rows become turned groups: the leading words of a
 * bl_rounded_group, each for every row. */
#define BL_TURN_PARAMETERS(X)                                                                                \
    X(BL_TURN_A, POINTER)                                                                                    \
    X(BL_TURN_A_STRIDE, INTEGER)                                                                             \
    X(BL_TURN_M, INTEGER)                                                                                    \
    X(BL_TURN_GROUPS, INTEGER)                                                                               \
    X(BL_TURN_TARGET, POINTER)
BL_DECLARE_PROTOTYPE(bl_turn_prototype, BL_TURN_PARAMETERS);

enum { BL_TURNED_FIELDS = offsetof(bl_rounded_group, sum) / sizeof(int32_t) };

static inline int64_t bl_turned_group_bytes(const bl_gemm_format *format) {
    return (int64_t)sizeof(int32_t) * BL_TURNED_FIELDS * format->mr;
}

static inline bool bl_has_swapped_tiles(const bl_gemm_format *format) {
    return format->microkernels == &bl_swapped_quantized_microkernels;
}

/* Multiplies M rows of rounded groups by B, into a C with room for whole tiles. B is unpacked groups for the
 * tiles, and a whole stored panel for swapped tiles, whose A is turned. With each group, either prefetches
 * some addresses that lie a gap apart, and then moves on by a step. */
#define BL_QUANTIZED_PARAMETERS(X)                                                                           \
    X(BL_QUANTIZED_A, POINTER)                                                                               \
    X(BL_QUANTIZED_A_STRIDE, INTEGER)                                                                        \
    X(BL_QUANTIZED_M, INTEGER)                                                                               \
    X(BL_QUANTIZED_B, POINTER)                                                                               \
    X(BL_QUANTIZED_GROUPS, INTEGER)                                                                          \
    X(BL_QUANTIZED_C, POINTER)                                                                               \
    X(BL_QUANTIZED_C_STRIDE, INTEGER)                                                                        \
    X(BL_QUANTIZED_FIRST_GROUP, INTEGER)                                                                     \
    X(BL_QUANTIZED_IS_LAST, INTEGER) /* This and the next are for swapped tiles. */                          \
    X(BL_QUANTIZED_HEADER_WORDS, INTEGER)                                                                    \
    X(BL_QUANTIZED_PREFETCH, POINTER)                                                                        \
    X(BL_QUANTIZED_PREFETCH_GAP, INTEGER)                                                                    \
    X(BL_QUANTIZED_PREFETCH_STEP, INTEGER)
BL_DECLARE_PROTOTYPE(bl_quantized_prototype, BL_QUANTIZED_PARAMETERS);

/* The GEMV multiplies by whole stored panels: one in each `gap` of the first `end`. */
#define BL_QUANTIZED_GEMV_PARAMETERS(X)                                                                      \
    X(BL_QUANTIZED_GEMV_A, POINTER)                                                                          \
    X(BL_QUANTIZED_GEMV_A_STRIDE, INTEGER)                                                                   \
    X(BL_QUANTIZED_GEMV_M, INTEGER)                                                                          \
    X(BL_QUANTIZED_GEMV_B, POINTER)                                                                          \
    X(BL_QUANTIZED_GEMV_PANEL_BYTES, INTEGER)                                                                \
    X(BL_QUANTIZED_GEMV_GAP, INTEGER)                                                                        \
    X(BL_QUANTIZED_GEMV_END, INTEGER)                                                                        \
    X(BL_QUANTIZED_GEMV_GROUPS, INTEGER)                                                                     \
    X(BL_QUANTIZED_GEMV_C, POINTER)                                                                          \
    X(BL_QUANTIZED_GEMV_C_STRIDE, INTEGER)
BL_DECLARE_PROTOTYPE(bl_quantized_gemv_prototype, BL_QUANTIZED_GEMV_PARAMETERS);

bl_microkernel_emitter bl_emit_quantized_gemv;

/* Fills in the stage's operands, loops and format. */
void bl_place_quantized_operands(bl_schedule *schedule, bl_stage *stage, bl_node *node);
void bl_plan_quantized_gemm(bl_planner *planner, const bl_stage *stage, bl_kernel *kernel);
void bl_emit_quantized_kernel(bl_emitter *emitter, const bl_kernel *kernel);

#endif
