#include "runtime/executor.h"

#include "runtime/region.h"

enum {
    /* A core's prefetchers run many strides past its scratch, and would take lines from the next core's. So
     * the two lie this many times their size apart, up to a limit. */
    SCRATCH_GAP_RATIO = 3,
    MOST_GAPPED_BYTES = 32 << 10,
};

int64_t bl_arena_slot_bytes(const bl_arena_slot *slot, const int64_t *values) {
    int64_t greatest = 0;
    for (int64_t index = 0; index < slot->size_count; index++)
        if (values[slot->sizes[index]] > greatest)
            greatest = values[slot->sizes[index]];
    return greatest;
}

static bool measure_slot(const bl_arena_slot *slot, const int64_t *values, int64_t *bytes) {
    if (__builtin_add_overflow(bl_arena_slot_bytes(slot, values), BL_BUFFER_ALIGNMENT - 1, bytes))
        return false;
    *bytes &= -BL_BUFFER_ALIGNMENT;
    return true;
}

bool bl_lay_out_slots(const bl_step_table *table, int64_t *layout) {
    int64_t *offsets = layout + table->size_count;
    offsets[0] = 0;
    for (size_t index = 0; index < table->slot_count; index++) {
        int64_t bytes;
        if (!measure_slot(&table->slots[index], layout, &bytes) ||
            __builtin_add_overflow(offsets[index], bytes, &offsets[index + 1]))
            return false;
    }
    return measure_slot(&table->scratch, layout, &offsets[table->slot_count + 1]);
}

/* Host calls and loops can need more words than a kernel may have. Those go at the end of the arena. */
static int64_t spilled_word_bytes(const bl_step_table *table) {
    return table->word_count > BL_MAX_KERNEL_ARGUMENTS ? table->word_count * (int64_t)sizeof(intptr_t) : 0;
}

bool bl_execution_start(bl_execution *state, const bl_step_table *table, const bl_run *run,
                        const int64_t *layout) {
    const bl_host *host = run->host;
    bool has_threads =
        table->may_use_threads && host != NULL && host->parallel_for != NULL && host->thread_count > 1;
    state->table = table;
    state->run = run;
    state->values = layout;
    state->slot_offsets = layout + table->size_count;
    state->step_index = 0;
    state->has_bad_data = false;
    state->thread_count = has_threads ? (int)bl_least(host->thread_count, BL_MOST_THREADS) : 1;
    state->slot_bytes = table->has_outside_slots ? 0 : state->slot_offsets[table->slot_count];
    int64_t scratch = state->slot_offsets[table->slot_count + 1];
    int64_t gap = SCRATCH_GAP_RATIO * bl_least(scratch, MOST_GAPPED_BYTES);
    if (__builtin_add_overflow(scratch, gap, &state->scratch_stride) ||
        __builtin_mul_overflow(state->scratch_stride, state->thread_count, &state->scratch_bytes))
        return false;
    state->scratch_bytes -= gap;
    return !__builtin_add_overflow(state->slot_bytes, state->scratch_bytes, &state->arena_bytes) &&
           !__builtin_add_overflow(state->arena_bytes, spilled_word_bytes(table), &state->arena_bytes);
}

void bl_execution_place(bl_execution *state, void *arena, intptr_t *words) {
    state->arena = arena;
    state->scratch = state->arena + state->slot_bytes;
    state->words =
        spilled_word_bytes(state->table) > 0 ? (intptr_t *)(state->scratch + state->scratch_bytes) : words;
}

static inline intptr_t *register_at(const bl_execution *state, int index) {
    return &state->words[state->table->word_count - 1 - index];
}

static inline intptr_t address_of(const bl_execution *state, const bl_argument *argument) {
    switch (argument->place) {
    case BL_PLACE_INPUT:
        return (intptr_t)state->run->inputs[argument->index];
    case BL_PLACE_OUTPUT:
        return (intptr_t)state->run->outputs[argument->index];
    case BL_PLACE_SLOT:
        if (state->table->has_outside_slots)
            return (intptr_t)state->run->slots[argument->index];
        return (intptr_t)(state->arena + state->slot_offsets[argument->index]);
    case BL_PLACE_CONSTANT:
        return (intptr_t)state->table->constants[argument->index].data;
    case BL_PLACE_FUNCTION:
        return (intptr_t)state->table->functions[argument->index];
    case BL_PLACE_REGISTER:
        return *register_at(state, argument->index);
    default:
        return 0;
    }
}

static inline void bind_arguments(const bl_execution *state, const bl_plan_step *step) {
    for (int index = 0; index < step->argument_count; index++) {
        const bl_argument *argument = &step->arguments[index];
        state->words[index] = address_of(state, argument) + state->values[argument->amount];
    }
}

static bl_launch launch_of(const bl_execution *state, const bl_plan_step *step) {
    return (bl_launch){(bl_kernel_function)state->table->functions[step->function], state->words,
                       state->values[step->task_count], state->values[step->work]};
}

static bool is_shared(const bl_execution *state, const bl_plan_step *step) {
    if (state->thread_count == 1 || step->kind != BL_PLAN_STEP_KERNEL)
        return false;
    bl_launch launch = launch_of(state, step);
    return bl_launch_threads(&launch, state->thread_count) > 1;
}

/* Runs a kernel or a copy on this thread. False if the data fails a requirement. */
static inline bool run_alone(const bl_execution *state, const bl_plan_step *step, void *scratch) {
    if (step->kind == BL_PLAN_STEP_KERNEL) {
        bl_launch launch = launch_of(state, step);
        return launch.task_count <= 0 ||
               launch.kernel(launch.arguments, 0, launch.task_count, scratch, false) == 0;
    }
    if (state->words[2] > 0 && state->words[0] != state->words[1])
        __builtin_memcpy((void *)state->words[0], (const void *)state->words[1], (size_t)state->words[2]);
    return true;
}

static bool is_jump(const bl_plan_step *step) {
    return step->kind == BL_PLAN_STEP_JUMP || step->kind == BL_PLAN_STEP_JUMP_IF_ZERO ||
           step->kind == BL_PLAN_STEP_JUMP_IF_FALSE;
}

static void jump(bl_execution *state, const bl_plan_step *step) {
    bool is_taken = true;
    if (step->kind == BL_PLAN_STEP_JUMP_IF_ZERO)
        is_taken = state->words[0] == 0;
    else if (step->kind == BL_PLAN_STEP_JUMP_IF_FALSE)
        is_taken = *(const char *)state->words[0] == 0;
    else
        for (int index = 0; index < step->argument_count; index++)
            *register_at(state, step->first_register + index) = state->words[index];
    state->step_index = is_taken ? (size_t)step->target : state->step_index + 1;
}

/* Whether only the thread that started the run can go on. */
static bool needs_caller(const bl_execution *state) {
    const bl_run *run = state->run;
    size_t index = state->step_index;
    return index == state->table->step_count || state->table->steps[index].kind == BL_PLAN_STEP_HOST ||
           run->watcher != NULL ||
           (run->prepare_step != NULL &&
            (run->needs_preparing == NULL || run->needs_preparing(run->preparer, index)));
}

/* A bl_region's `advance`. */
static bool advance_to_shared_step(void *context, void *scratch, bl_launch *next) {
    bl_execution *state = context;
    for (state->step_index++; !needs_caller(state);) {
        const bl_plan_step *step = &state->table->steps[state->step_index];
        bind_arguments(state, step);
        if (is_shared(state, step)) {
            *next = launch_of(state, step);
            return true;
        }
        if (is_jump(step)) {
            jump(state, step);
        } else if (run_alone(state, step, scratch)) {
            state->step_index++;
        } else {
            state->has_bad_data = true;
            break;
        }
    }
    return false;
}

/* Runs this step, and those after it until one needs the caller. */
static bool run_region(bl_execution *state, const bl_plan_step *step) {
    bl_region region = {state->run->host,      state->thread_count,    state->scratch,
                        state->scratch_stride, advance_to_shared_step, state};
    bl_launch first = launch_of(state, step);
    return bl_run_region(&region, &first) && !state->has_bad_data;
}

static bool run_native_step(bl_execution *state, const bl_plan_step *step) {
    const bl_run *run = state->run;
    bool succeeded;
    if (run->watcher != NULL && run->watcher->launch != NULL && step->kind == BL_PLAN_STEP_KERNEL) {
        bl_launch launch = launch_of(state, step);
        succeeded = run->watcher->launch(run->watcher, &launch, state->scratch);
    } else if (is_shared(state, step)) {
        return run_region(state, step);
    } else {
        succeeded = run_alone(state, step, state->scratch);
    }
    state->step_index += succeeded;
    return succeeded;
}

bl_status bl_execution_run(bl_execution *state, bl_error *error) {
    const bl_run *run = state->run;
    while (state->step_index < state->table->step_count) {
        const bl_plan_step *step = &state->table->steps[state->step_index];
        if (run->watcher != NULL)
            run->watcher->reach_step(run->watcher, state->step_index);
        if (run->prepare_step != NULL)
            BL_TRY(run->prepare_step(run->preparer, state->step_index, error));
        bind_arguments(state, step);
        if (step->kind == BL_PLAN_STEP_HOST) {
            void *const *pointers = (void *const *)state->words;
            BL_TRY(run->host_call(run->host_call_context, step->function, pointers,
                                  pointers + step->operand_count, step->argument_count - step->operand_count,
                                  error));
            state->step_index++;
        } else if (is_jump(step)) {
            jump(state, step);
        } else if (!run_native_step(state, step)) {
            state->has_bad_data = true;
            return BL_BAD_DATA;
        }
    }
    if (run->watcher != NULL)
        run->watcher->reach_step(run->watcher, state->step_index);
    return BL_OK;
}

void bl_execution_undo(const bl_execution *state) {
    for (size_t index = state->table->undo_count; index-- > 0;) {
        const bl_plan_step *step = &state->table->undo[index];
        if ((size_t)step->undone_step >= state->step_index)
            continue;
        bind_arguments(state, step);
        run_alone(state, step, state->scratch);
    }
}
