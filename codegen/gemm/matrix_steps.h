/* For formats with an instruction that multiplies small matrices, such as Arm's smmla and bfmmla. A vector
 * has four lanes, and one instruction takes two steps along K for two rows and two columns:
 *
 *     a     row 0 step 0,    row 0 step 1,    row 1 step 0,    row 1 step 1
 *     b     column 0 step 0, column 0 step 1, column 1 step 0, column 1 step 1
 *     sum   row 0 column 0,  row 0 column 1,  row 1 column 0,  row 1 column 1
 *
 * A packer interleaves the vectors of each two steps, so that the first holds the b of columns 0 and 1, and
 * the second that of columns 2 and 3. The sums of two rows by four columns are two such blocks. */
#ifndef BL_CODEGEN_GEMM_MATRIX_STEPS_H
#define BL_CODEGEN_GEMM_MATRIX_STEPS_H

#include "codegen/llvm/emitter.h"

/* From the vectors of two steps to two b. */
static inline void bl_interleave_steps(const bl_emitter *emitter, LLVMValueRef *steps) {
    LLVMValueRef first = bl_shuffle(emitter, steps[0], steps[1], (int[]){0, 4, 1, 5}, 4);
    steps[1] = bl_shuffle(emitter, steps[0], steps[1], (int[]){2, 6, 3, 7}, 4);
    steps[0] = first;
}

/* Transposes pairs of lanes: from four steps of two rows to two a, and between two rows of sums and their two
 * blocks. */
static inline void bl_exchange_halves(const bl_emitter *emitter, LLVMValueRef *vectors) {
    LLVMTypeRef type = LLVMTypeOf(vectors[0]), halves = bl_type(emitter, BL_INT64, 2);
    LLVMValueRef upper = LLVMBuildBitCast(emitter->builder, vectors[0], halves, "");
    LLVMValueRef lower = LLVMBuildBitCast(emitter->builder, vectors[1], halves, "");
    for (int half = 0; half < 2; half++)
        vectors[half] =
            LLVMBuildBitCast(emitter->builder, bl_extract_lanes(emitter, upper, lower, half, 2, 2), type, "");
}

/* The same for two variables. */
static inline void bl_exchange_halves_of(const bl_emitter *emitter, LLVMValueRef upper, LLVMValueRef lower) {
    LLVMValueRef vectors[] = {bl_get(emitter, upper), bl_get(emitter, lower)};
    bl_exchange_halves(emitter, vectors);
    bl_set(emitter, upper, vectors[0]);
    bl_set(emitter, lower, vectors[1]);
}

#endif
