#include "codegen/target.h"

#include <stdlib.h>
#include <string.h>

#include "codegen/target/x86_64_cpuid.h"

#define X86_TRIPLE "x86_64-unknown-linux-gnu"

/* Widest first. */
static const bl_target targets[] = {
    {"x86-64-v4", "avx512", X86_TRIPLE, "x86-64-v4", "-prefer-256-bit", BL_UNIT_AVX512, 64, 32, true,
     32 << 10},
    {"x86-64-v3", "avx2", X86_TRIPLE, "x86-64-v3", "", BL_UNIT_AVX2, 32, 16, true, 32 << 10},
    {"x86-64-v2", "sse4", X86_TRIPLE, "x86-64-v2", "", BL_UNIT_SSE4, 16, 16, false, 32 << 10},
    {"aarch64", "neon", "aarch64-unknown-linux-gnu", "generic", "+neon", BL_UNIT_NEON, 16, 32, true,
     32 << 10},
};

bool bl_target_runs_here(const bl_target *target) {
#if defined(__aarch64__)
    return target->unit == BL_UNIT_NEON;
#else
    return target->unit != BL_UNIT_NEON && bl_x86_supports(target->unit);
#endif
}

bool bl_target_has_masked_moves(const bl_target *target, int element_bytes) {
    return target->unit == BL_UNIT_AVX512 || (target->unit == BL_UNIT_AVX2 && element_bytes >= 4);
}

bool bl_target_has_paired_products(const bl_target *target) {
    return target->unit == BL_UNIT_AVX512 && bl_x86_supports_bfloat16();
}

bl_status bl_target_find(const char *name, const bl_target **target, bl_error *error) {
    for (size_t index = 0; index < BL_COUNT_OF(targets); index++) {
        if (strcmp(name, targets[index].name) == 0 || strcmp(name, targets[index].alias) == 0) {
            *target = &targets[index];
            return BL_OK;
        }
    }
    return bl_fail(error, BL_INVALID_ARGUMENT,
                   "unknown target '%s': expected x86-64-v2, x86-64-v3, x86-64-v4 or aarch64", name);
}

bl_status bl_target_host(const bl_target **target, bl_error *error) {
    const char *forced = getenv("BRUSHLESS_TARGET");
    if (forced != NULL && forced[0] != '\0') {
        BL_TRY(bl_target_find(forced, target, error));
        if (!bl_target_runs_here(*target))
            return bl_fail(error, BL_UNSUPPORTED, "BRUSHLESS_TARGET is '%s', which this CPU cannot run",
                           forced);
        return BL_OK;
    }
    for (size_t index = 0; index < BL_COUNT_OF(targets); index++) {
        if (bl_target_runs_here(&targets[index])) {
            *target = &targets[index];
            return BL_OK;
        }
    }
    return bl_fail(error, BL_UNSUPPORTED, "this CPU has neither SSE 4.2 nor NEON");
}
