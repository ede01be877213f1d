/* Runs a plan in this process: finds memory for the executor, words its failures, and cleans up after it. */
#include <stdalign.h>

#include "runtime/executor.h"
#include "runtime/steps.h"
#include "runtime/workspace.h"
#include "support/os/fence.h"
#include "support/os/unwind.h"

enum { STACK_ARENA_BYTES = 16 << 10, STACK_LAYOUT_WORDS = 512 };

typedef struct plan_run {
    const bl_plan *plan;
    const bl_run *run;
    bl_execution execution;

    /* What it must free. */
    int64_t *heap_layout, *fenced_offsets;
    size_t fenced_bytes;
    bool owns_arena;
} plan_run;

/* Enough for a small run, which then allocates nothing. */
typedef struct stack_memory {
    alignas(BL_BUFFER_ALIGNMENT) char arena[STACK_ARENA_BYTES];
    intptr_t words[BL_MAX_KERNEL_ARGUMENTS];
    int64_t layout[STACK_LAYOUT_WORDS];
} stack_memory;

/* After the slots come two more parts: the scratch, and the words of a step. */
static bl_status take_fenced_arena(plan_run *state, bl_error *error) {
    const bl_step_table *table = &state->plan->table;
    bl_execution *execution = &state->execution;
    size_t count = table->slot_count;
    int64_t *parts = state->fenced_offsets = bl_allocate((count + 2) * sizeof *parts);
    if (parts == NULL)
        return bl_fail(error, BL_OUT_OF_MEMORY, "no memory for a plan's layout");
    for (size_t index = 0; index < count; index++)
        parts[index] = bl_arena_slot_bytes(&table->slots[index], execution->values);
    parts[count] = execution->scratch_bytes;
    parts[count + 1] = table->word_count * (int64_t)sizeof *execution->words;
    execution->arena = bl_fenced_arena_create(parts, count + 2, &state->fenced_bytes);
    if (execution->arena == NULL)
        return bl_fail(error, BL_OUT_OF_MEMORY, "no memory for a fenced arena");
    state->owns_arena = true;
    execution->slot_offsets = parts;
    execution->scratch = execution->arena + parts[count];
    execution->words = (intptr_t *)(execution->arena + parts[count + 1]);
    return BL_OK;
}

static bl_status take_arena(plan_run *state, stack_memory *stack, bl_error *error) {
    const bl_host *host = state->run->host;
    size_t bytes = (size_t)state->execution.arena_bytes;
    void *arena = stack->arena;
    if (bytes > STACK_ARENA_BYTES) {
        arena = host != NULL && host->allocate != NULL ? host->allocate(host->context, bytes)
                                                       : bl_workspace_take(bytes);
        if (arena == NULL)
            return bl_fail(error, BL_OUT_OF_MEMORY, "no memory for an arena of %zu bytes", bytes);
        state->owns_arena = true;
    }
    bl_execution_place(&state->execution, arena, stack->words);
    return BL_OK;
}

static void release_arena(const plan_run *state) {
    const bl_host *host = state->run->host;
    char *arena = state->execution.arena;
    if (state->plan->is_fenced)
        bl_fenced_arena_destroy(arena, state->fenced_bytes);
    else if (host == NULL || host->allocate == NULL)
        bl_workspace_return(arena);
    else if (host->release != NULL)
        host->release(host->context, arena);
}

static bl_status lay_out(plan_run *state, stack_memory *stack, const int64_t **result, bl_error *error) {
    size_t count = bl_layout_words(&state->plan->table);
    int64_t *layout = stack->layout;
    if (count > STACK_LAYOUT_WORDS)
        layout = state->heap_layout = bl_allocate(count * sizeof *layout);
    if (layout == NULL)
        return bl_fail(error, BL_OUT_OF_MEMORY, "no memory for a plan's layout");
    *result = layout;
    return bl_plan_lay_out(state->plan, state->run->symbols, layout, error);
}

static bl_status execute(plan_run *state, stack_memory *stack, bl_error *error) {
    const bl_plan *plan = state->plan;
    bl_execution *execution = &state->execution;
    if (plan->summary.host_call_count > 0 && state->run->host_call == NULL)
        return bl_fail(error, BL_INVALID_ARGUMENT, "the plan makes host calls, and the run has no host");
    const int64_t *layout = plan->fixed_layout;
    if (layout == NULL)
        BL_TRY(lay_out(state, stack, &layout, error));
    if (!bl_execution_start(execution, &plan->table, state->run, layout))
        return bl_fail(error, BL_OVERFLOW, "the arena's size does not fit in 64 bits");
    BL_TRY(plan->is_fenced ? take_fenced_arena(state, error) : take_arena(state, stack, error));
    bl_status status = bl_execution_run(execution, error);
    if (execution->has_bad_data)
        return bl_fail(error, status, "%s", plan->steps.items[execution->step_index].message);
    return status;
}

/* Ends a run, however far it got. */
static void finish(void *argument) {
    const plan_run *state = argument;
    size_t done = state->execution.step_index;
    if (done > 0 && done < state->plan->steps.count)
        bl_execution_undo(&state->execution);
    if (state->owns_arena)
        release_arena(state);
    if (state->plan->is_fenced)
        bl_free(state->fenced_offsets);
    if (state->heap_layout != NULL)
        bl_free(state->heap_layout);
}

bl_status bl_plan_run(const bl_plan *plan, const bl_run *run, bl_error *error) {
    stack_memory stack;
    /* Only what `finish` always reads. To zero the whole would add a tenth to the time of a small call. */
    plan_run state;
    state.plan = plan;
    state.run = run;
    state.execution.step_index = 0;
    state.heap_layout = state.fenced_offsets = NULL;
    state.owns_arena = false;
    if (run->host_call_may_unwind) {
        BL_FINALLY(finish, &state);
        return execute(&state, &stack, error);
    }
    bl_status status = execute(&state, &stack, error);
    finish(&state);
    return status;
}
