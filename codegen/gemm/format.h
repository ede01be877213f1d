/* A GEMM format: one row of a target's microkernel table. It is all that C = A B knows of number formats and
 * instructions. The blocking and the loop nests of matmul, convolution and attention only read the row.
 *
 * A lane of the accumulator takes KR products in one step, so KR neighbours along K fill one lane of a panel:
 * one float32, two bfloat16, or four int8. K is counted in such steps from the stage on.
 *
 * To add a format, give it rows in codegen/target/, and write whichever microkernels the existing ones cannot
 * stand in for. */
#ifndef BL_CODEGEN_GEMM_FORMAT_H
#define BL_CODEGEN_GEMM_FORMAT_H

#include "codegen/llvm/emitter.h"
#include "ir/graph/quantized.h"

enum { BL_MOST_MR = 6, BL_MOST_NR_VECTORS = 6 };

typedef void bl_microkernel_emitter(bl_emitter *emitter, const bl_kernel *kernel);

/* codegen/gemm/microkernels.h has their parameters. A format needs only `pack` and `tiles`. */
typedef struct bl_gemm_microkernels {
    bl_microkernel_emitter *pack, *tiles, *dot, *axpy;
} bl_gemm_microkernels;

typedef struct bl_gemm_format {
    bl_dtype a, b; /* As they lie in memory. B is widened to A's type as it is read. */
    bl_dtype accumulator;
    int scale_group; /* The elements along K that share a scale. 0 if there are none. */
    int mr, nr, kr;  /* The largest register tile. Narrower ones have fewer whole vectors. */
    /* What it needs beyond the target, as LLVM spells it, and whether this machine has that. Such a row
     * serves only code that runs where it is compiled. Both are NULL if it needs nothing. */
    const char *features;
    bool (*runs_here)(void);
    /* One step: sum + a b, on vectors of the accumulator's type. */
    LLVMValueRef (*multiply_add)(const bl_emitter *emitter, LLVMValueRef a, LLVMValueRef b, LLVMValueRef sum);
    /* If it is not NULL, tiles take it in place of that, and K is a multiple of four steps. See
     * matrix_steps.h. */
    LLVMValueRef (*multiply_matrices)(const bl_emitter *emitter, LLVMValueRef a, LLVMValueRef b,
                                      LLVMValueRef sum);

    /* A row with a scale group is for ir/graph/quantized.h, whose A is signed bytes and B unsigned ones. */
    int weight_bits;
    bool centers_weights; /* Its step takes B as signed too, so 128 is taken off each weight first. */
    bool takes_lanes;     /* Its step takes A from a lane of a register, of four. It needs signed weights. */
    /* In place of a step: the products, added in neighbouring pairs into int16, those into int32, and either
     * to a sum. */
    LLVMValueRef (*multiply_pairs)(const bl_emitter *emitter, LLVMValueRef a, LLVMValueRef b);
    LLVMValueRef (*add_pairs)(const bl_emitter *emitter, LLVMValueRef pairs);
    LLVMValueRef (*accumulate)(const bl_emitter *emitter, LLVMValueRef sum, LLVMValueRef term);

    const bl_gemm_microkernels *microkernels; /* NULL ends the table. Earlier rows are preferred. */
} bl_gemm_format;

/* For numbers that are multiplied one at a time, and for bytes that stand for such floats. */
extern const bl_gemm_microkernels bl_fma_microkernels, bl_dequantizing_microkernels;
/* For formats whose lanes hold several floats, or several integers. */
extern const bl_gemm_microkernels bl_dot_product_microkernels, bl_integer_microkernels;

LLVMValueRef bl_emit_integer_multiply_add(const bl_emitter *emitter, LLVMValueRef a, LLVMValueRef b,
                                          LLVMValueRef sum);

/* The rows that every target has: one multiply-add a lane, on a tile of `mr_` rows by `nr_bytes`. */
#define BL_FMA_FORMATS(mr_, nr_bytes)                                                                        \
    BL_FMA_FORMAT(BL_FLOAT32, BL_FLOAT32, mr_, (nr_bytes) / 4, bl_emit_multiply_add, bl_fma_microkernels),   \
        BL_FMA_FORMAT(BL_FLOAT32, BL_BFLOAT16, mr_, (nr_bytes) / 4, bl_emit_multiply_add,                    \
                      bl_fma_microkernels),                                                                  \
        BL_FMA_FORMAT(BL_FLOAT32, BL_FLOAT16, mr_, (nr_bytes) / 4, bl_emit_multiply_add,                     \
                      bl_fma_microkernels),                                                                  \
        BL_FMA_FORMAT(BL_FLOAT64, BL_FLOAT64, mr_, (nr_bytes) / 8, bl_emit_multiply_add,                     \
                      bl_fma_microkernels),                                                                  \
        BL_FMA_FORMAT(BL_FLOAT32, BL_INT8, mr_, (nr_bytes) / 4, bl_emit_multiply_add,                        \
                      bl_dequantizing_microkernels),                                                         \
        BL_FMA_FORMAT(BL_FLOAT32, BL_UINT8, mr_, (nr_bytes) / 4, bl_emit_multiply_add,                       \
                      bl_dequantizing_microkernels),                                                         \
        BL_FMA_FORMAT(BL_INT32, BL_INT32, mr_, (nr_bytes) / 4, bl_emit_integer_multiply_add,                 \
                      bl_fma_microkernels),                                                                  \
        BL_FMA_FORMAT(BL_INT32, BL_INT8, mr_, (nr_bytes) / 4, bl_emit_integer_multiply_add,                  \
                      bl_fma_microkernels)
#define BL_FMA_FORMAT(a_, b_, mr_, nr_, multiply_add_, microkernels_)                                        \
    {.a = (a_),                                                                                              \
     .b = (b_),                                                                                              \
     .accumulator = (a_),                                                                                    \
     .mr = (mr_),                                                                                            \
     .nr = (nr_),                                                                                            \
     .kr = 1,                                                                                                \
     .multiply_add = (multiply_add_),                                                                        \
     .microkernels = &(microkernels_)}

/* A row that multiplies pairs of bfloat16. Further fields follow by name. */
#define BL_BFLOAT16_FORMAT(mr_, nr_, ...)                                                                    \
    {.a = BL_BFLOAT16,                                                                                       \
     .b = BL_BFLOAT16,                                                                                       \
     .accumulator = BL_FLOAT32,                                                                              \
     .mr = (mr_),                                                                                            \
     .nr = (nr_),                                                                                            \
     .kr = 2,                                                                                                \
     .microkernels = &bl_dot_product_microkernels,                                                           \
     __VA_ARGS__}

/* A row that multiplies int8 exactly, with a lane full of A's elements in each step. */
#define BL_INTEGER_FORMAT(a_, kr_, mr_, nr_, ...)                                                            \
    {.a = (a_),                                                                                              \
     .b = BL_INT8,                                                                                           \
     .accumulator = BL_INT32,                                                                                \
     .mr = (mr_),                                                                                            \
     .nr = (nr_),                                                                                            \
     .kr = (kr_),                                                                                            \
     .microkernels = &bl_integer_microkernels,                                                               \
     .multiply_add = __VA_ARGS__}

extern const bl_gemm_microkernels bl_quantized_microkernels, bl_swapped_quantized_microkernels;

/* Further fields follow by name. NR divides 32. */
#define BL_QUANTIZED_FORMAT(...) BL_QUANTIZED_FORMAT_OF(bl_quantized_microkernels, __VA_ARGS__)
#define BL_QUANTIZED_FORMAT_OF(microkernels_, bits, mr_, nr_, ...)                                           \
    {.a = BL_INT8,                                                                                           \
     .b = BL_UINT8,                                                                                          \
     .accumulator = BL_INT32,                                                                                \
     .scale_group = BL_GROUP_SIZE,                                                                           \
     .mr = (mr_),                                                                                            \
     .nr = (nr_),                                                                                            \
     .kr = 4,                                                                                                \
     .weight_bits = (bits),                                                                                  \
     .microkernels = &(microkernels_),                                                                       \
     __VA_ARGS__}
#define BL_QUANTIZED_FORMATS(...) BL_QUANTIZED_FORMAT(8, __VA_ARGS__), BL_QUANTIZED_FORMAT(4, __VA_ARGS__)

/* The step of a quantized row, for a CPU with no instruction to help. */
LLVMValueRef bl_emit_plain_byte_dot(const bl_emitter *emitter, LLVMValueRef a, LLVMValueRef b,
                                    LLVMValueRef sum);

/* The target's row that multiplies one element at a time, with A in the accumulator's type. It has one for
 * every B that widens to that. */
static inline const bl_gemm_format *bl_find_plain_format(const bl_target *target, bl_dtype accumulator,
                                                         bl_dtype b) {
    const bl_gemm_format *format = target->formats;
    while (format->a != accumulator || format->b != b || format->accumulator != accumulator)
        format++;
    return format;
}

/* The type as which one step of B is read. Several elements move together, as the bits of one lane or of half
 * of one. */
static inline bl_dtype bl_step_dtype(const bl_gemm_format *format) {
    if (format->kr == 1)
        return format->b;
    return format->kr * bl_dtype_table[format->b].bytes == 2 ? BL_INT16 : format->accumulator;
}

static inline const bl_gemm_format *bl_format_of(const bl_emitter *emitter, const bl_kernel *kernel) {
    return &emitter->module->target->formats[kernel->microkernel.format];
}

#endif
