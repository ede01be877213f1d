/* Runs a plan: takes an arena, calls the steps in order, and undoes their writes to inputs if one fails. */
#include <stdalign.h>
#include <string.h>

#include "runtime/steps.h"
#include "runtime/work_stealing.h"
#include "runtime/workspace.h"
#include "support/os/fence.h"
#include "support/os/unwind.h"

enum { STACK_ARENA_BYTES = 16 << 10, STACK_LAYOUT_WORDS = 512 };

typedef struct execution {
    const bl_plan *plan;
    const bl_run *run;
    const int64_t *values, *slot_offsets;
    char *arena, *scratch;
    int64_t scratch_bytes; /* From one worker's to the next. */
    int thread_count;
    intptr_t *words;
    size_t step_index;

    /* What it must free. */
    int64_t *heap_layout, *fenced_offsets;
    size_t fenced_bytes;
    bool owns_arena;
} execution;

static intptr_t address_of(const execution *state, const bl_argument *argument) {
    switch (argument->place) {
    case BL_PLACE_INPUT:
        return (intptr_t)state->run->inputs[argument->index];
    case BL_PLACE_OUTPUT:
        return (intptr_t)state->run->outputs[argument->index];
    case BL_PLACE_SLOT:
        if (state->plan->has_outside_slots)
            return (intptr_t)state->run->slots[argument->index];
        return (intptr_t)(state->arena + state->slot_offsets[argument->index]);
    case BL_PLACE_CONSTANT:
        return (intptr_t)state->plan->constants.items[argument->index].data;
    case BL_PLACE_FUNCTION:
        return (intptr_t)state->plan->functions[argument->index];
    default:
        return 0;
    }
}

static bool run_kernel(const execution *state, const bl_plan_step *step) {
    bl_kernel_function kernel = (bl_kernel_function)state->plan->functions[step->function];
    int64_t task_count = state->values[step->task_count];
    int64_t worker_count = state->values[step->work] / BL_WORK_PER_THREAD;
    if (worker_count > state->thread_count)
        worker_count = state->thread_count;
    if (worker_count > task_count)
        worker_count = task_count;
    if (worker_count <= 1)
        return task_count <= 0 || kernel(state->words, 0, task_count, state->scratch) == 0;
    bl_launch launch = {kernel,       state->words,   task_count,          state->values[step->work],
                        worker_count, state->scratch, state->scratch_bytes};
    return bl_share_tasks(state->run->host, &launch);
}

static bl_status run_step(const execution *state, const bl_plan_step *step, bl_error *error) {
    for (int index = 0; index < step->argument_count; index++) {
        const bl_argument *argument = &step->arguments[index];
        state->words[index] = address_of(state, argument) + state->values[argument->amount];
    }
    if (step->kind == BL_PLAN_STEP_KERNEL)
        return run_kernel(state, step) ? BL_OK : bl_fail(error, BL_BAD_DATA, "%s", step->message);
    void *const *pointers = (void *const *)state->words;
    if (step->kind == BL_PLAN_STEP_COPY) {
        if (state->words[2] > 0)
            memcpy(pointers[0], pointers[1], (size_t)state->words[2]);
        return BL_OK;
    }
    const bl_run *run = state->run;
    if (run->host_call == NULL)
        return bl_fail(error, BL_INVALID_ARGUMENT, "the plan makes host calls, and the run has no host");
    return run->host_call(run->host_call_context, step->function, pointers, pointers + step->operand_count,
                          step->argument_count - step->operand_count, error);
}

static void undo_earlier_steps(const execution *state) {
    const bl_plan *plan = state->plan;
    for (size_t undo = plan->undo.count; undo-- > 0;)
        if ((size_t)plan->undo.items[undo].undone_step < state->step_index)
            run_step(state, &plan->undo.items[undo], NULL);
}

static bl_status run_steps(execution *state, bl_error *error) {
    const bl_plan *plan = state->plan;
    const bl_run *run = state->run;
    for (size_t index = 0; index < plan->steps.count; index = ++state->step_index) {
        if (run->reach_step != NULL)
            run->reach_step(run->watcher, index);
        if (run->prepare_step != NULL)
            BL_TRY(run->prepare_step(run->preparer, index, error));
        BL_TRY(run_step(state, &plan->steps.items[index], error));
    }
    if (run->reach_step != NULL)
        run->reach_step(run->watcher, plan->steps.count);
    return BL_OK;
}

/* After the slots come two more parts: the scratch, and the words of a step. */
static bl_status run_fenced(execution *state, int64_t scratch_bytes, bl_error *error) {
    const bl_plan *plan = state->plan;
    size_t count = plan->slots.count;
    int64_t *parts = state->fenced_offsets = bl_allocate((count + 2) * sizeof *parts);
    if (parts == NULL)
        return bl_fail(error, BL_OUT_OF_MEMORY, "no memory for a plan's layout");
    for (size_t index = 0; index < count; index++)
        parts[index] = bl_arena_slot_bytes(&plan->slots.items[index], state->values);
    parts[count] = scratch_bytes;
    parts[count + 1] = plan->most_arguments * (int64_t)sizeof *state->words;
    state->arena = bl_fenced_arena_create(parts, count + 2, &state->fenced_bytes);
    if (state->arena == NULL)
        return bl_fail(error, BL_OUT_OF_MEMORY, "no memory for a fenced arena");
    state->owns_arena = true;
    state->slot_offsets = parts;
    state->scratch = state->arena + parts[count];
    state->words = (intptr_t *)(state->arena + parts[count + 1]);
    return run_steps(state, error);
}

/* Enough for a small run, which then allocates nothing. */
typedef struct stack_memory {
    alignas(BL_BUFFER_ALIGNMENT) char arena[STACK_ARENA_BYTES];
    intptr_t words[BL_MAX_KERNEL_ARGUMENTS];
    int64_t layout[STACK_LAYOUT_WORDS];
} stack_memory;

static void *take_arena(const bl_host *host, size_t bytes) {
    return host != NULL && host->allocate != NULL ? host->allocate(host->context, bytes)
                                                  : bl_workspace_take(bytes);
}

static bl_status run_with_layout(execution *state, const int64_t *layout, stack_memory *stack,
                                 bl_error *error) {
    const bl_plan *plan = state->plan;
    const bl_host *host = state->run->host;
    bool has_threads =
        plan->may_use_threads && host != NULL && host->parallel_for != NULL && host->thread_count > 1;
    state->values = layout;
    state->slot_offsets = layout + plan->sizes.count;
    state->scratch_bytes = layout[bl_plan_layout_words(plan) - 1];
    state->thread_count = has_threads ? host->thread_count : 1;
    /* Only a host call can have more arguments than the stack holds. They go at the end of the arena. */
    int64_t word_bytes = plan->most_arguments > BL_MAX_KERNEL_ARGUMENTS ? plan->most_arguments * 8 : 0;
    int64_t slot_bytes = plan->has_outside_slots ? 0 : state->slot_offsets[plan->slots.count];
    int64_t gap = BL_SCRATCH_GAP_RATIO *
                  (state->scratch_bytes < BL_MOST_GAPPED_BYTES ? state->scratch_bytes : BL_MOST_GAPPED_BYTES);
    int64_t bytes;
    if (__builtin_add_overflow(state->scratch_bytes, gap, &state->scratch_bytes) ||
        __builtin_mul_overflow(state->scratch_bytes, state->thread_count, &bytes) ||
        __builtin_add_overflow(bytes - gap, slot_bytes, &bytes) ||
        __builtin_add_overflow(bytes, word_bytes, &bytes))
        return bl_fail(error, BL_OVERFLOW, "the arena's size does not fit in 64 bits");
    if (plan->is_fenced)
        return run_fenced(state, bytes - slot_bytes - word_bytes, error);

    state->arena = bytes <= STACK_ARENA_BYTES ? stack->arena : take_arena(host, (size_t)bytes);
    if (state->arena == NULL)
        return bl_fail(error, BL_OUT_OF_MEMORY, "no memory for an arena of %lld bytes", (long long)bytes);
    state->owns_arena = bytes > STACK_ARENA_BYTES;
    state->scratch = state->arena + slot_bytes;
    state->words = word_bytes > 0 ? (intptr_t *)(state->arena + bytes - word_bytes) : stack->words;
    return run_steps(state, error);
}

static bl_status execute(execution *state, stack_memory *stack, bl_error *error) {
    const bl_plan *plan = state->plan;
    if (plan->fixed_layout != NULL)
        return run_with_layout(state, plan->fixed_layout, stack, error);
    int64_t *layout = stack->layout;
    if (bl_plan_layout_words(plan) > STACK_LAYOUT_WORDS)
        layout = state->heap_layout = bl_allocate(bl_plan_layout_words(plan) * sizeof *layout);
    if (layout == NULL)
        return bl_fail(error, BL_OUT_OF_MEMORY, "no memory for a plan's layout");
    BL_TRY(bl_plan_lay_out(plan, state->run->symbols, layout, error));
    return run_with_layout(state, layout, stack, error);
}

static void release_arena(const execution *state) {
    const bl_host *host = state->run->host;
    if (state->plan->is_fenced)
        bl_fenced_arena_destroy(state->arena, state->fenced_bytes);
    else if (host == NULL || host->allocate == NULL)
        bl_workspace_return(state->arena);
    else if (host->release != NULL)
        host->release(host->context, state->arena);
}

/* Ends a run, however far it got. */
static void finish(void *argument) {
    const execution *state = argument;
    if (state->step_index < state->plan->steps.count)
        undo_earlier_steps(state);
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
    execution state;
    state.plan = plan;
    state.run = run;
    state.step_index = 0;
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
