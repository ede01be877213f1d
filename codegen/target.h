/* The machines that code is generated for. Every width, register count and cache size comes from here. */
#ifndef BL_CODEGEN_TARGET_H
#define BL_CODEGEN_TARGET_H

#include <stdbool.h>

#include "support/status.h"

typedef enum bl_vector_unit { BL_UNIT_SSE4, BL_UNIT_AVX2, BL_UNIT_AVX512, BL_UNIT_NEON } bl_vector_unit;

typedef struct bl_target {
    const char *name, *alias;
    const char *triple, *cpu, *features; /* As LLVM spells them. */
    bl_vector_unit unit;
    int vector_bytes, vector_registers;
    bool has_fma;
    int level1_bytes; /* The first data cache, as far as it can be counted on. */
} bl_target;

/* The widest target that this machine runs, or the narrower one that BRUSHLESS_TARGET names. */
bl_status bl_target_host(const bl_target **target, bl_error *error);
/* By name or alias: x86-64-v2 (sse4), x86-64-v3 (avx2), x86-64-v4 (avx512), aarch64 (neon). */
bl_status bl_target_find(const char *name, const bl_target **target, bl_error *error);
bool bl_target_runs_here(const bl_target *target);
bool bl_target_has_masked_moves(const bl_target *target, int element_bytes);

/* Whether this machine also has the dot product of pairs of bfloat16, which no target promises. */
bool bl_target_has_paired_products(const bl_target *target);

#endif
