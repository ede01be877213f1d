/* Choosing a target. */
#ifndef BL_CODEGEN_TARGET_TARGETS_H
#define BL_CODEGEN_TARGET_TARGETS_H

#include "codegen/target.h"

extern const struct bl_instruction_set bl_x86_64, bl_aarch64;

/* The widest target that this machine runs, or the narrower one that BRUSHLESS_TARGET names. */
bl_status bl_target_host(const bl_target **target, bl_error *error);
/* By name or alias: x86-64-v2 (sse4), x86-64-v3 (avx2), x86-64-v4 (avx512), aarch64 (neon). */
bl_status bl_target_find(const char *name, const bl_target **target, bl_error *error);
bool bl_target_runs_here(const bl_target *target);

#endif
