/* A plan as code. It does what runtime/executor.c does with the same plan. */
#include "codegen/export/exporter.h"
#include "codegen/llvm/sizes.h"

/* The words that a run shares with `launch` and its workers. The last four belong to one launch. */
enum {
    WORDS,
    SCRATCH,
    SCRATCH_BYTES,
    THREAD_COUNT,
    HOST,
    KERNEL,
    TASK_COUNT,
    WORKER_COUNT,
    HAS_FAILED,
    SHARED_WORDS
};

static LLVMValueRef call_libc(bl_emitter *emitter, const char *name, LLVMTypeRef result,
                              LLVMValueRef *arguments, int count) {
    return bl_call_function(emitter, bl_library_function(emitter, name, result, arguments, count), arguments);
}

static LLVMValueRef load_pointer(bl_emitter *emitter, LLVMValueRef words, size_t index) {
    return bl_load_field(emitter, emitter->module->pointer, words, index * sizeof(int64_t));
}

/* A bl_task over the workers' numbers. Its caller ignores the status. */
#define WORKERS_PARAMETERS(X)                                                                                \
    X(WORKERS_BEGIN, INTEGER)                                                                                \
    X(WORKERS_END, INTEGER)                                                                                  \
    X(WORKERS_SHARED, POINTER)
BL_DECLARE_PROTOTYPE(workers_prototype, WORKERS_PARAMETERS);

static LLVMValueRef emit_workers(bl_emitter *emitter) {
    LLVMBuilderRef builder = emitter->builder;
    LLVMValueRef function = bl_export_begin_function(emitter, "run_workers", &workers_prototype);
    LLVMValueRef shared = bl_parameter(emitter, WORKERS_SHARED);
    LLVMValueRef tasks[2];
    for (int side = WORKERS_BEGIN; side <= WORKERS_END; side++) {
        LLVMValueRef scaled = LLVMBuildMul(builder, bl_load_nth_word(emitter, shared, TASK_COUNT),
                                           bl_parameter(emitter, side), "");
        tasks[side] = LLVMBuildSDiv(builder, scaled, bl_load_nth_word(emitter, shared, WORKER_COUNT), "");
    }
    LLVMValueRef done = bl_int32(emitter, BL_OK);
    bl_return_if(emitter, bl_compare(emitter, tasks[0], LLVMIntSGE, tasks[1]), done);
    LLVMValueRef offset = LLVMBuildMul(builder, bl_parameter(emitter, WORKERS_BEGIN),
                                       bl_load_nth_word(emitter, shared, SCRATCH_BYTES), "");
    LLVMValueRef scratch =
        LLVMBuildGEP2(builder, emitter->module->int8, load_pointer(emitter, shared, SCRATCH), &offset, 1, "");
    LLVMValueRef result =
        BL_CALL_ADDRESS(emitter, emitter->module->int32, load_pointer(emitter, shared, KERNEL),
                        load_pointer(emitter, shared, WORDS), tasks[0], tasks[1], scratch);
    bl_return_if(emitter, LLVMBuildIsNull(builder, result, ""), done);
    LLVMValueRef flag = bl_field_address(emitter, shared, HAS_FAILED * sizeof(int64_t));
    LLVMValueRef store = LLVMBuildStore(builder, bl_int(emitter, 1), flag);
    LLVMSetAlignment(store, sizeof(int64_t));
    LLVMSetOrdering(store, LLVMAtomicOrderingMonotonic);
    LLVMBuildRet(builder, done);
    return function;
}

/* Runs one kernel, and returns nonzero if it fails. */
#define LAUNCH_PARAMETERS(X)                                                                                 \
    X(LAUNCH_SHARED, POINTER)                                                                                \
    X(LAUNCH_KERNEL, POINTER)                                                                                \
    X(LAUNCH_TASK_COUNT, INTEGER)                                                                            \
    X(LAUNCH_WORK, INTEGER)
BL_DECLARE_PROTOTYPE(launch_prototype, LAUNCH_PARAMETERS);

static LLVMValueRef emit_launch(bl_emitter *emitter) {
    LLVMBuilderRef builder = emitter->builder;
    LLVMValueRef workers = emit_workers(emitter);
    LLVMValueRef function = bl_export_begin_function(emitter, "launch", &launch_prototype);
    LLVMValueRef shared = bl_parameter(emitter, LAUNCH_SHARED);
    LLVMValueRef task_count = bl_parameter(emitter, LAUNCH_TASK_COUNT);
    LLVMValueRef zero = bl_int(emitter, 0);
    LLVMValueRef one = bl_int(emitter, 1);
    LLVMValueRef count =
        LLVMBuildSDiv(builder, bl_parameter(emitter, LAUNCH_WORK), bl_int(emitter, BL_WORK_PER_THREAD), "");
    count = bl_int_minimum(emitter, count, bl_load_nth_word(emitter, shared, THREAD_COUNT));
    count = bl_int_maximum(emitter, bl_int_minimum(emitter, count, task_count), one);
    bl_store_nth_word(emitter, shared, KERNEL, bl_parameter(emitter, LAUNCH_KERNEL));
    bl_store_nth_word(emitter, shared, TASK_COUNT, task_count);
    bl_store_nth_word(emitter, shared, WORKER_COUNT, count);
    bl_store_nth_word(emitter, shared, HAS_FAILED, zero);

    LLVMBasicBlockRef after = bl_if(emitter, bl_compare(emitter, count, LLVMIntEQ, one));
    bl_call_function(emitter, workers, (LLVMValueRef[]){zero, one, shared});
    bl_end_if(emitter, after);
    after = bl_if(emitter, bl_compare(emitter, count, LLVMIntSGT, one));
    LLVMValueRef host = load_pointer(emitter, shared, HOST);
    LLVMValueRef context = bl_load_field(emitter, emitter->module->pointer, host, offsetof(bl_host, context));
    BL_CALL_ADDRESS(emitter, LLVMVoidTypeInContext(emitter->module->context),
                    bl_load_field(emitter, emitter->module->pointer, host, offsetof(bl_host, parallel_for)),
                    context, count, workers, shared);
    bl_end_if(emitter, after);
    LLVMBuildRet(builder, LLVMBuildTrunc(builder, bl_load_nth_word(emitter, shared, HAS_FAILED),
                                         emitter->module->int32, ""));
    return function;
}

typedef struct run {
    bl_exporter *exporter;
    bl_emitter *emitter;
    const bl_export_trace *trace;
    const bl_plan *plan;
    const LLVMValueRef *functions, *constants;
    /* On the stack, so that no value has to be kept in a register through hundreds of calls. */
    LLVMValueRef values, slot_offsets, words, shared, arena, failed_step;
    LLVMValueRef host;
} run;

static LLVMValueRef amount_of(const run *state, bl_amount amount) {
    const bl_size *size = state->plan->sizes.items[amount];
    return bl_size_is_constant(size) ? bl_int(state->emitter, size->value)
                                     : bl_load_nth_word(state->emitter, state->values, (size_t)amount);
}

static LLVMValueRef measure_slot(const run *state, const bl_arena_slot *slot, LLVMValueRef *failed) {
    bl_emitter *emitter = state->emitter;
    LLVMValueRef bytes = bl_int(emitter, 0);
    for (int index = 0; index < slot->size_count; index++)
        bytes = bl_int_maximum(emitter, amount_of(state, slot->sizes[index]), bytes);
    bytes = bl_emit_checked(emitter, LLVMAdd, bytes, bl_int(emitter, BL_BUFFER_ALIGNMENT - 1), failed);
    return LLVMBuildAnd(emitter->builder, bytes, bl_int(emitter, -BL_BUFFER_ALIGNMENT), "");
}

static LLVMValueRef host_field(const run *state, size_t offset) {
    return bl_load_field(state->emitter, state->emitter->module->pointer, state->host, offset);
}

/* A host of zeros stands in for none. */
static void read_host(run *state) {
    bl_emitter *emitter = state->emitter;
    LLVMBuilderRef builder = emitter->builder;
    LLVMValueRef absent = bl_stack_words(emitter, sizeof(bl_host) / sizeof(int64_t));
    for (size_t index = 0; index < sizeof(bl_host) / sizeof(int64_t); index++)
        bl_store_nth_word(emitter, absent, index, bl_int(emitter, 0));
    LLVMValueRef given = bl_parameter(emitter, BL_RUN_STEPS_HOST);
    state->host = LLVMBuildSelect(builder, LLVMBuildIsNull(builder, given, ""), absent, given, "");
    LLVMValueRef one = bl_int(emitter, 1);
    LLVMValueRef count =
        bl_load_field(emitter, emitter->module->int32, state->host, offsetof(bl_host, thread_count));
    count = bl_int_maximum(emitter, LLVMBuildSExt(builder, count, emitter->module->int64, ""), one);
    LLVMValueRef is_serial = LLVMBuildIsNull(builder, host_field(state, offsetof(bl_host, parallel_for)), "");
    bl_store_nth_word(emitter, state->shared, THREAD_COUNT,
                      LLVMBuildSelect(builder, is_serial, one, count, ""));
    bl_store_nth_word(emitter, state->shared, HOST, state->host);
    bl_store_nth_word(emitter, state->shared, WORDS, state->words);
}

/* Returns the arena's size. The last slot offset is that of the scratch. */
static LLVMValueRef lay_out(const run *state) {
    bl_emitter *emitter = state->emitter;
    const bl_plan *plan = state->plan;
    LLVMValueRef failed = LLVMConstNull(emitter->module->int1);
    for (size_t index = 0; index < plan->sizes.count; index++)
        if (!bl_size_is_constant(plan->sizes.items[index]))
            bl_store_nth_word(emitter, state->values, index,
                              bl_emit_size(emitter, plan->sizes.items[index],
                                           bl_parameter(emitter, BL_RUN_STEPS_SYMBOLS), &failed));
    LLVMValueRef offset = bl_int(emitter, 0);
    for (size_t index = 0; index < plan->slots.count; index++) {
        bl_store_nth_word(emitter, state->slot_offsets, index, offset);
        offset = bl_emit_checked(emitter, LLVMAdd, offset,
                                 measure_slot(state, &plan->slots.items[index], &failed), &failed);
    }
    bl_store_nth_word(emitter, state->slot_offsets, plan->slots.count, offset);
    LLVMValueRef scratch = measure_slot(state, &plan->scratch, &failed);
    LLVMValueRef gap = LLVMBuildMul(emitter->builder,
                                    bl_int_minimum(emitter, scratch, bl_int(emitter, BL_MOST_GAPPED_BYTES)),
                                    bl_int(emitter, BL_SCRATCH_GAP_RATIO), "");
    scratch = bl_emit_checked(emitter, LLVMAdd, scratch, gap, &failed);
    bl_store_nth_word(emitter, state->shared, SCRATCH_BYTES, scratch);
    scratch = bl_emit_checked(emitter, LLVMMul, scratch,
                              bl_load_nth_word(emitter, state->shared, THREAD_COUNT), &failed);
    LLVMValueRef bytes =
        bl_emit_checked(emitter, LLVMAdd, offset, LLVMBuildSub(emitter->builder, scratch, gap, ""), &failed);
    bl_return_if(emitter, failed, bl_int32(emitter, BL_OVERFLOW));
    return bl_int_maximum(emitter, bytes, bl_int(emitter, BL_BUFFER_ALIGNMENT));
}

static LLVMValueRef is_lent(const run *state) {
    return LLVMBuildIsNotNull(state->emitter->builder, host_field(state, offsetof(bl_host, allocate)), "");
}

static LLVMValueRef slot_address(const run *state, size_t slot) {
    return LLVMBuildAdd(state->emitter->builder, bl_load_nth_word(state->emitter, state->arena, 0),
                        bl_load_nth_word(state->emitter, state->slot_offsets, slot), "");
}

static void allocate_arena(const run *state, LLVMValueRef bytes) {
    bl_emitter *emitter = state->emitter;
    LLVMBasicBlockRef after = bl_if(emitter, is_lent(state));
    bl_store_nth_word(emitter, state->arena, 0,
                      BL_CALL_ADDRESS(emitter, emitter->module->pointer,
                                      host_field(state, offsetof(bl_host, allocate)),
                                      host_field(state, offsetof(bl_host, context)), bytes));
    bl_end_if(emitter, after);
    after = bl_if(emitter, LLVMBuildNot(emitter->builder, is_lent(state), ""));
    bl_store_nth_word(emitter, state->arena, 0,
                      call_libc(emitter, "aligned_alloc", emitter->module->pointer,
                                (LLVMValueRef[]){bl_int(emitter, BL_BUFFER_ALIGNMENT), bytes}, 2));
    bl_end_if(emitter, after);
    bl_return_if(emitter, LLVMBuildIsNull(emitter->builder, load_pointer(emitter, state->arena, 0), ""),
                 bl_int32(emitter, BL_OUT_OF_MEMORY));
    bl_store_nth_word(emitter, state->shared, SCRATCH, slot_address(state, state->plan->slots.count));
}

static void release_arena(const run *state) {
    bl_emitter *emitter = state->emitter;
    LLVMTypeRef nothing = LLVMVoidTypeInContext(emitter->module->context);
    LLVMValueRef arena = load_pointer(emitter, state->arena, 0);
    LLVMValueRef release = host_field(state, offsetof(bl_host, release));
    LLVMValueRef can_release = LLVMBuildIsNotNull(emitter->builder, release, "");
    LLVMValueRef was_lent = is_lent(state);
    LLVMBasicBlockRef after = bl_if(emitter, LLVMBuildAnd(emitter->builder, was_lent, can_release, ""));
    BL_CALL_ADDRESS(emitter, nothing, release, host_field(state, offsetof(bl_host, context)), arena);
    bl_end_if(emitter, after);
    after = bl_if(emitter, LLVMBuildNot(emitter->builder, was_lent, ""));
    call_libc(emitter, "free", nothing, &arena, 1);
    bl_end_if(emitter, after);
}

static LLVMValueRef address_of(const run *state, const bl_argument *argument) {
    bl_emitter *emitter = state->emitter;
    int port = 0;
    switch (argument->place) {
    case BL_PLACE_INPUT:
        while (state->trace->inputs[port].index != argument->index)
            port++;
        break;
    case BL_PLACE_OUTPUT:
        port = state->trace->input_count + argument->index;
        break;
    case BL_PLACE_SLOT:
        return slot_address(state, (size_t)argument->index);
    case BL_PLACE_CONSTANT:
        return LLVMBuildPtrToInt(emitter->builder, state->constants[argument->index], emitter->module->int64,
                                 "");
    case BL_PLACE_FUNCTION:
        return LLVMBuildPtrToInt(emitter->builder, state->functions[argument->index], emitter->module->int64,
                                 "");
    default:
        return bl_int(emitter, 0);
    }
    return bl_load_nth_word(emitter, bl_parameter(emitter, BL_RUN_STEPS_SPANS), 2 * (size_t)port);
}

/* Returns whether it failed, or NULL if it cannot. */
static LLVMValueRef emit_step(const run *state, const bl_plan_step *step) {
    bl_emitter *emitter = state->emitter;
    for (int index = 0; index < step->argument_count; index++) {
        const bl_argument *argument = &step->arguments[index];
        LLVMValueRef word = LLVMBuildAdd(emitter->builder, address_of(state, argument),
                                         amount_of(state, argument->amount), "");
        bl_store_nth_word(emitter, state->words, (size_t)index, word);
    }
    if (step->kind == BL_PLAN_STEP_KERNEL) {
        LLVMValueRef arguments[] = {state->shared, state->functions[step->function],
                                    amount_of(state, step->task_count), amount_of(state, step->work)};
        LLVMValueRef result = bl_call_function(emitter, state->exporter->launch, arguments);
        return step->message != NULL ? LLVMBuildIsNotNull(emitter->builder, result, "") : NULL;
    }
    LLVMValueRef bytes = bl_load_nth_word(emitter, state->words, 2);
    LLVMBasicBlockRef after = bl_if(emitter, bl_compare(emitter, bytes, LLVMIntSGT, bl_int(emitter, 0)));
    LLVMBuildMemCpy(emitter->builder, load_pointer(emitter, state->words, 0), 1,
                    load_pointer(emitter, state->words, 1), 1, bytes);
    bl_end_if(emitter, after);
    return NULL;
}

static void emit_steps(const run *state) {
    bl_emitter *emitter = state->emitter;
    const bl_plan *plan = state->plan;
    LLVMBasicBlockRef failure = bl_new_block(emitter);
    for (size_t index = 0; index < plan->steps.count; index++) {
        LLVMValueRef has_failed = emit_step(state, &plan->steps.items[index]);
        if (has_failed == NULL)
            continue;
        LLVMBasicBlockRef after = bl_if(emitter, has_failed);
        bl_store_nth_word(emitter, state->failed_step, 0, bl_int(emitter, (int64_t)index));
        LLVMBuildBr(emitter->builder, failure);
        bl_end_if(emitter, after);
    }
    release_arena(state);
    LLVMBuildRet(emitter->builder, bl_int32(emitter, BL_OK));

    LLVMPositionBuilderAtEnd(emitter->builder, failure);
    for (size_t index = plan->undo.count; index-- > 0;) {
        LLVMValueRef undone = bl_int(emitter, plan->undo.items[index].undone_step);
        LLVMValueRef failed_step = bl_load_nth_word(emitter, state->failed_step, 0);
        LLVMBasicBlockRef after = bl_if(emitter, bl_compare(emitter, undone, LLVMIntSLT, failed_step));
        emit_step(state, &plan->undo.items[index]);
        bl_end_if(emitter, after);
    }
    release_arena(state);
    LLVMBuildRet(emitter->builder, bl_int32(emitter, BL_BAD_DATA));
}

LLVMValueRef bl_export_emit_run(bl_exporter *exporter, const bl_export_trace *trace, const bl_plan *plan,
                                const LLVMValueRef *functions, const LLVMValueRef *constants) {
    bl_emitter *emitter = &exporter->emitter;
    if (exporter->launch == NULL)
        exporter->launch = emit_launch(emitter);
    LLVMValueRef function = bl_export_begin_function(emitter, "run_steps", &bl_run_steps_prototype);
    run state = {.exporter = exporter,
                 .emitter = emitter,
                 .trace = trace,
                 .plan = plan,
                 .functions = functions,
                 .constants = constants};
    state.values = bl_stack_words(emitter, plan->sizes.count);
    state.slot_offsets = bl_stack_words(emitter, plan->slots.count + 1);
    state.words = bl_stack_words(emitter, BL_MAX_KERNEL_ARGUMENTS);
    state.shared = bl_stack_words(emitter, SHARED_WORDS);
    state.arena = bl_stack_words(emitter, 1);
    state.failed_step = bl_stack_words(emitter, 1);
    read_host(&state);
    allocate_arena(&state, lay_out(&state));
    emit_steps(&state);
    return function;
}
