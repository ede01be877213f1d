/* Runs a plan inside an exported object. */
#include "runtime/executor.h"

#if __STDC_HOSTED__
#include <stdlib.h>
#else
void *aligned_alloc(size_t alignment, size_t bytes);
void free(void *memory);
#endif

bl_status bl_run_standalone(const bl_step_table *table, int64_t *layout, void *const *inputs,
                            void *const *outputs, const bl_host *host) {
    bl_run run = {.inputs = inputs, .outputs = outputs, .host = host};
    bl_execution state;
    if (!bl_lay_out_slots(table, layout) || !bl_execution_start(&state, table, &run, layout))
        return BL_OVERFLOW;
    size_t bytes = state.arena_bytes > 0 ? (size_t)state.arena_bytes : BL_BUFFER_ALIGNMENT;
    bool is_lent = host != NULL && host->allocate != NULL;
    void *arena = is_lent ? host->allocate(host->context, bytes) : aligned_alloc(BL_BUFFER_ALIGNMENT, bytes);
    if (arena == NULL)
        return BL_OUT_OF_MEMORY;
    intptr_t words[BL_MAX_KERNEL_ARGUMENTS];
    bl_execution_place(&state, arena, words);
    bl_status status = bl_execution_run(&state, NULL);
    if (status != BL_OK)
        bl_execution_undo(&state);
    if (!is_lent)
        free(arena);
    else if (host->release != NULL)
        host->release(host->context, arena);
    return status;
}
