/* What the code generator knows of a kind of CPU. codegen/target/ has the rows, one file an instruction set.
 */
#ifndef BL_CODEGEN_TARGET_H
#define BL_CODEGEN_TARGET_H

#include <stdbool.h>

#include "support/os/caches.h"
#include "support/status.h"

typedef struct bl_target {
    const char *name, *alias;
    const char *triple, *cpu, *features; /* As LLVM spells them. */
    const struct bl_instruction_set *instructions;
    int level; /* Among the targets of its instruction set. Each has all that the lower ones have. */

    int vector_bytes, vector_registers;
    const struct bl_gemm_format *formats; /* The microkernel table. */
    /* The `runs_here` of the rows that an exported object also has code for, or NULL. */
    bool (*extension)(void);
    const char *extended_name;
    bl_caches caches; /* What is assumed where the machine is not known. */
    /* The bytes that a quantized GEMV prefetches ahead, if the machine keeps so many lines in flight that one
     * stream is quickest. Otherwise 0. */
    int deep_prefetch_bytes;
    int least_masked_bytes;  /* The narrowest element that has masked loads and stores, or 0 if none has. */
    bool has_mask_registers; /* A masked operation costs what a plain one does. */
    bool has_fma, has_float16_conversions;
    bool multiplies_by_lane; /* A multiplication can take one factor from any lane of a register. */
    int scaled_lanes; /* Of float32, in the instruction that multiplies by a power of two. 0 if there is none.
                       */
} bl_target;

static inline bool bl_target_has_masked_moves(const bl_target *target, int element_bytes) {
    return target->least_masked_bytes > 0 && element_bytes >= target->least_masked_bytes;
}

#endif
