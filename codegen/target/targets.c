#include "codegen/target/targets.h"

#include <stdlib.h>
#include <string.h>

#include "codegen/llvm/instruction_set.h"

static const bl_instruction_set *const instruction_sets[] = {&bl_x86_64, &bl_aarch64};

bool bl_target_runs_here(const bl_target *target) {
    return target->instructions->runs_here(target);
}

bl_status bl_target_find(const char *name, const bl_target **target, bl_error *error) {
    for (size_t index = 0; index < BL_COUNT_OF(instruction_sets); index++)
        for (*target = instruction_sets[index]->targets; (*target)->name != NULL; ++*target)
            if (strcmp(name, (*target)->name) == 0 || strcmp(name, (*target)->alias) == 0)
                return BL_OK;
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
    for (size_t index = 0; index < BL_COUNT_OF(instruction_sets); index++)
        for (*target = instruction_sets[index]->targets; (*target)->name != NULL; ++*target)
            if (bl_target_runs_here(*target))
                return BL_OK;
    return bl_fail(error, BL_UNSUPPORTED, "this CPU has neither SSE 4.2 nor NEON");
}
