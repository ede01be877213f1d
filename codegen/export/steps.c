/* A plan as code. It does what runtime/plan.c does with the same plan. */
#include "codegen/llvm/sizes.h"
#include "codegen/export/exporter.h"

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

static LLVMValueRef load_pointer(const bl_module *module, LLVMValueRef words, size_t index) {
    return bl_export_load(module, module->pointer, words, index * sizeof(int64_t));
}

static LLVMValueRef call_pointer(const bl_module *module, LLVMValueRef function, LLVMTypeRef result,
                                 const char *parameters, LLVMValueRef *arguments) {
    LLVMTypeRef type = bl_export_type(module, result, parameters);
    return LLVMBuildCall2(module->builder, type, function, arguments, LLVMCountParamTypes(type), "");
}

static LLVMValueRef call_libc(const bl_module *module, const char *name, LLVMTypeRef result,
                              const char *parameters, LLVMValueRef *arguments) {
    LLVMValueRef function = LLVMGetNamedFunction(module->module, name);
    if (function == NULL)
        function = LLVMAddFunction(module->module, name, bl_export_type(module, result, parameters));
    return bl_export_call(module, function, arguments);
}

static LLVMValueRef extreme(const bl_module *module, LLVMValueRef left, LLVMIntPredicate picks_left,
                            LLVMValueRef right) {
    return LLVMBuildSelect(module->builder, bl_export_compare(module, left, picks_left, right), left, right,
                           "");
}

/* (begin, end, shared): a bl_task. Its caller ignores the status. */
static LLVMValueRef emit_workers(bl_module *module) {
    LLVMBuilderRef builder = module->builder;
    LLVMValueRef function = bl_export_begin_function(module, "run_workers", "iip");
    LLVMValueRef shared = bl_export_parameter(module, 2);
    LLVMValueRef tasks[2];
    for (unsigned side = 0; side < 2; side++) {
        LLVMValueRef scaled = LLVMBuildMul(builder, bl_export_load_word(module, shared, TASK_COUNT),
                                           bl_export_parameter(module, side), "");
        tasks[side] = LLVMBuildSDiv(builder, scaled, bl_export_load_word(module, shared, WORKER_COUNT), "");
    }
    LLVMValueRef done = bl_export_status(module, BL_OK);
    bl_export_return_if(module, bl_export_compare(module, tasks[0], LLVMIntSGE, tasks[1]), done);
    LLVMValueRef offset = LLVMBuildMul(builder, bl_export_parameter(module, 0),
                                       bl_export_load_word(module, shared, SCRATCH_BYTES), "");
    LLVMValueRef scratch =
        LLVMBuildGEP2(builder, module->int8, load_pointer(module, shared, SCRATCH), &offset, 1, "");
    LLVMValueRef result =
        call_pointer(module, load_pointer(module, shared, KERNEL), module->int32, "piip",
                     (LLVMValueRef[]){load_pointer(module, shared, WORDS), tasks[0], tasks[1], scratch});
    bl_export_return_if(module, LLVMBuildIsNull(builder, result, ""), done);
    LLVMValueRef flag = bl_export_field(module, shared, HAS_FAILED * sizeof(int64_t));
    LLVMValueRef store = LLVMBuildStore(builder, bl_export_word(module, 1), flag);
    LLVMSetAlignment(store, sizeof(int64_t));
    LLVMSetOrdering(store, LLVMAtomicOrderingMonotonic);
    LLVMBuildRet(builder, done);
    return function;
}

/* (shared, kernel, task count, work): nonzero if the kernel fails. */
static LLVMValueRef emit_launch(bl_module *module) {
    LLVMBuilderRef builder = module->builder;
    LLVMValueRef workers = emit_workers(module);
    LLVMValueRef function = bl_export_begin_function(module, "launch", "ppii");
    LLVMValueRef shared = bl_export_parameter(module, 0);
    LLVMValueRef task_count = bl_export_parameter(module, 2);
    LLVMValueRef zero = bl_export_word(module, 0);
    LLVMValueRef one = bl_export_word(module, 1);
    LLVMValueRef count = LLVMBuildSDiv(builder, bl_export_parameter(module, 3),
                                       bl_export_word(module, BL_WORK_PER_THREAD), "");
    count = extreme(module, count, LLVMIntSLT, bl_export_load_word(module, shared, THREAD_COUNT));
    count = extreme(module, extreme(module, count, LLVMIntSLT, task_count), LLVMIntSGT, one);
    bl_export_store_word(module, shared, KERNEL, bl_export_parameter(module, 1));
    bl_export_store_word(module, shared, TASK_COUNT, task_count);
    bl_export_store_word(module, shared, WORKER_COUNT, count);
    bl_export_store_word(module, shared, HAS_FAILED, zero);

    LLVMBasicBlockRef after = bl_export_if(module, bl_export_compare(module, count, LLVMIntEQ, one));
    bl_export_call(module, workers, (LLVMValueRef[]){zero, one, shared});
    bl_export_end_if(module, after);
    after = bl_export_if(module, bl_export_compare(module, count, LLVMIntSGT, one));
    LLVMValueRef host = load_pointer(module, shared, HOST);
    LLVMValueRef context = bl_export_load(module, module->pointer, host, offsetof(bl_host, context));
    call_pointer(module, bl_export_load(module, module->pointer, host, offsetof(bl_host, parallel_for)),
                 LLVMVoidTypeInContext(module->context), "pipp",
                 (LLVMValueRef[]){context, count, workers, shared});
    bl_export_end_if(module, after);
    LLVMBuildRet(builder,
                 LLVMBuildTrunc(builder, bl_export_load_word(module, shared, HAS_FAILED), module->int32, ""));
    return function;
}

typedef struct run {
    bl_exporter *exporter;
    bl_module *module;
    const bl_export_trace *trace;
    const bl_plan *plan;
    const LLVMValueRef *functions, *constants;
    /* On the stack, so that no value has to be kept in a register through hundreds of calls. */
    LLVMValueRef values, slot_offsets, words, shared, arena, failed_step;
    LLVMValueRef host;
} run;

static LLVMValueRef amount_of(const run *state, bl_amount amount) {
    const bl_size *size = state->plan->sizes.items[amount];
    return bl_size_is_constant(size) ? bl_export_word(state->module, size->value)
                                     : bl_export_load_word(state->module, state->values, (size_t)amount);
}

static LLVMValueRef measure_slot(const run *state, const bl_slot *slot, LLVMValueRef *failed) {
    bl_module *module = state->module;
    LLVMValueRef bytes = bl_export_word(module, 0);
    for (int index = 0; index < slot->size_count; index++)
        bytes = extreme(module, amount_of(state, slot->sizes[index]), LLVMIntSGT, bytes);
    bytes = bl_emit_checked(module, LLVMAdd, bytes, bl_export_word(module, BL_BUFFER_ALIGNMENT - 1), failed);
    return LLVMBuildAnd(module->builder, bytes, bl_export_word(module, -BL_BUFFER_ALIGNMENT), "");
}

static LLVMValueRef host_field(const run *state, size_t offset) {
    return bl_export_load(state->module, state->module->pointer, state->host, offset);
}

/* A host of zeros stands in for none. */
static void read_host(run *state) {
    const bl_module *module = state->module;
    LLVMBuilderRef builder = module->builder;
    LLVMValueRef absent = bl_export_stack_words(module, sizeof(bl_host) / sizeof(int64_t));
    for (size_t index = 0; index < sizeof(bl_host) / sizeof(int64_t); index++)
        bl_export_store_word(module, absent, index, bl_export_word(module, 0));
    LLVMValueRef given = bl_export_parameter(module, 2);
    state->host = LLVMBuildSelect(builder, LLVMBuildIsNull(builder, given, ""), absent, given, "");
    LLVMValueRef one = bl_export_word(module, 1);
    LLVMValueRef count = bl_export_load(module, module->int32, state->host, offsetof(bl_host, thread_count));
    count = extreme(module, LLVMBuildSExt(builder, count, module->int64, ""), LLVMIntSGT, one);
    LLVMValueRef is_serial = LLVMBuildIsNull(builder, host_field(state, offsetof(bl_host, parallel_for)), "");
    bl_export_store_word(module, state->shared, THREAD_COUNT,
                         LLVMBuildSelect(builder, is_serial, one, count, ""));
    bl_export_store_word(module, state->shared, HOST, state->host);
    bl_export_store_word(module, state->shared, WORDS, state->words);
}

/* Returns the arena's size. The last slot offset is that of the scratch. */
static LLVMValueRef lay_out(const run *state) {
    bl_module *module = state->module;
    const bl_plan *plan = state->plan;
    LLVMValueRef failed = LLVMConstNull(module->int1);
    for (size_t index = 0; index < plan->sizes.count; index++)
        if (!bl_size_is_constant(plan->sizes.items[index]))
            bl_export_store_word(
                module, state->values, index,
                bl_emit_size(module, plan->sizes.items[index], bl_export_parameter(module, 0), &failed));
    LLVMValueRef offset = bl_export_word(module, 0);
    for (size_t index = 0; index < plan->slots.count; index++) {
        bl_export_store_word(module, state->slot_offsets, index, offset);
        offset = bl_emit_checked(module, LLVMAdd, offset,
                                 measure_slot(state, &plan->slots.items[index], &failed), &failed);
    }
    bl_export_store_word(module, state->slot_offsets, plan->slots.count, offset);
    LLVMValueRef scratch = measure_slot(state, &plan->scratch, &failed);
    LLVMValueRef gap = LLVMBuildMul(
        module->builder, extreme(module, scratch, LLVMIntSLT, bl_export_word(module, BL_MOST_GAPPED_BYTES)),
        bl_export_word(module, BL_SCRATCH_GAP_RATIO), "");
    scratch = bl_emit_checked(module, LLVMAdd, scratch, gap, &failed);
    bl_export_store_word(module, state->shared, SCRATCH_BYTES, scratch);
    scratch = bl_emit_checked(module, LLVMMul, scratch,
                              bl_export_load_word(module, state->shared, THREAD_COUNT), &failed);
    LLVMValueRef bytes =
        bl_emit_checked(module, LLVMAdd, offset, LLVMBuildSub(module->builder, scratch, gap, ""), &failed);
    bl_export_return_if(module, failed, bl_export_status(module, BL_OVERFLOW));
    return extreme(module, bytes, LLVMIntSGT, bl_export_word(module, BL_BUFFER_ALIGNMENT));
}

static LLVMValueRef is_lent(const run *state) {
    return LLVMBuildIsNotNull(state->module->builder, host_field(state, offsetof(bl_host, allocate)), "");
}

static LLVMValueRef slot_address(const run *state, size_t slot) {
    return LLVMBuildAdd(state->module->builder, bl_export_load_word(state->module, state->arena, 0),
                        bl_export_load_word(state->module, state->slot_offsets, slot), "");
}

static void allocate_arena(const run *state, LLVMValueRef bytes) {
    const bl_module *module = state->module;
    LLVMBasicBlockRef after = bl_export_if(module, is_lent(state));
    bl_export_store_word(
        module, state->arena, 0,
        call_pointer(module, host_field(state, offsetof(bl_host, allocate)), module->pointer, "pi",
                     (LLVMValueRef[]){host_field(state, offsetof(bl_host, context)), bytes}));
    bl_export_end_if(module, after);
    after = bl_export_if(module, LLVMBuildNot(module->builder, is_lent(state), ""));
    bl_export_store_word(module, state->arena, 0,
                         call_libc(module, "aligned_alloc", module->pointer, "ii",
                                   (LLVMValueRef[]){bl_export_word(module, BL_BUFFER_ALIGNMENT), bytes}));
    bl_export_end_if(module, after);
    bl_export_return_if(module, LLVMBuildIsNull(module->builder, load_pointer(module, state->arena, 0), ""),
                        bl_export_status(module, BL_OUT_OF_MEMORY));
    bl_export_store_word(module, state->shared, SCRATCH, slot_address(state, state->plan->slots.count));
}

static void release_arena(const run *state) {
    const bl_module *module = state->module;
    LLVMTypeRef nothing = LLVMVoidTypeInContext(module->context);
    LLVMValueRef arena = load_pointer(module, state->arena, 0);
    LLVMValueRef release = host_field(state, offsetof(bl_host, release));
    LLVMValueRef can_release = LLVMBuildIsNotNull(module->builder, release, "");
    LLVMValueRef was_lent = is_lent(state);
    LLVMBasicBlockRef after = bl_export_if(module, LLVMBuildAnd(module->builder, was_lent, can_release, ""));
    call_pointer(module, release, nothing, "pp",
                 (LLVMValueRef[]){host_field(state, offsetof(bl_host, context)), arena});
    bl_export_end_if(module, after);
    after = bl_export_if(module, LLVMBuildNot(module->builder, was_lent, ""));
    call_libc(module, "free", nothing, "p", &arena);
    bl_export_end_if(module, after);
}

static LLVMValueRef address_of(const run *state, const bl_argument *argument) {
    const bl_module *module = state->module;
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
        return LLVMBuildPtrToInt(module->builder, state->constants[argument->index], module->int64, "");
    case BL_PLACE_FUNCTION:
        return LLVMBuildPtrToInt(module->builder, state->functions[argument->index], module->int64, "");
    default:
        return bl_export_word(module, 0);
    }
    return bl_export_load_word(module, bl_export_parameter(module, 1), 2 * (size_t)port);
}

/* Returns whether it failed, or NULL if it cannot. */
static LLVMValueRef emit_step(const run *state, const bl_step *step) {
    const bl_module *module = state->module;
    for (int index = 0; index < step->argument_count; index++) {
        const bl_argument *argument = &step->arguments[index];
        LLVMValueRef word = LLVMBuildAdd(module->builder, address_of(state, argument),
                                         amount_of(state, argument->amount), "");
        bl_export_store_word(module, state->words, (size_t)index, word);
    }
    if (step->kind == BL_STEP_KERNEL) {
        LLVMValueRef arguments[] = {state->shared, state->functions[step->function],
                                    amount_of(state, step->task_count), amount_of(state, step->work)};
        LLVMValueRef result = bl_export_call(module, state->exporter->launch, arguments);
        return step->message != NULL ? LLVMBuildIsNotNull(module->builder, result, "") : NULL;
    }
    LLVMValueRef bytes = bl_export_load_word(module, state->words, 2);
    LLVMBasicBlockRef after =
        bl_export_if(module, bl_export_compare(module, bytes, LLVMIntSGT, bl_export_word(module, 0)));
    LLVMBuildMemCpy(module->builder, load_pointer(module, state->words, 0), 1,
                    load_pointer(module, state->words, 1), 1, bytes);
    bl_export_end_if(module, after);
    return NULL;
}

static void emit_steps(const run *state) {
    const bl_module *module = state->module;
    const bl_plan *plan = state->plan;
    LLVMBasicBlockRef failure = bl_export_block(module);
    for (size_t index = 0; index < plan->steps.count; index++) {
        LLVMValueRef has_failed = emit_step(state, &plan->steps.items[index]);
        if (has_failed == NULL)
            continue;
        LLVMBasicBlockRef after = bl_export_if(module, has_failed);
        bl_export_store_word(module, state->failed_step, 0, bl_export_word(module, (int64_t)index));
        LLVMBuildBr(module->builder, failure);
        bl_export_end_if(module, after);
    }
    release_arena(state);
    LLVMBuildRet(module->builder, bl_export_status(module, BL_OK));

    LLVMPositionBuilderAtEnd(module->builder, failure);
    for (size_t index = plan->undo.count; index-- > 0;) {
        LLVMValueRef undone = bl_export_word(module, plan->undo.items[index].undone_step);
        LLVMValueRef failed_step = bl_export_load_word(module, state->failed_step, 0);
        LLVMBasicBlockRef after =
            bl_export_if(module, bl_export_compare(module, undone, LLVMIntSLT, failed_step));
        emit_step(state, &plan->undo.items[index]);
        bl_export_end_if(module, after);
    }
    release_arena(state);
    LLVMBuildRet(module->builder, bl_export_status(module, BL_BAD_DATA));
}

LLVMValueRef bl_export_emit_run(bl_exporter *exporter, const bl_export_trace *trace, const bl_plan *plan,
                                const LLVMValueRef *functions, const LLVMValueRef *constants) {
    bl_module *module = &exporter->module;
    if (exporter->launch == NULL)
        exporter->launch = emit_launch(module);
    LLVMValueRef function = bl_export_begin_function(module, "run_steps", "ppp");
    run state = {.exporter = exporter,
                 .module = module,
                 .trace = trace,
                 .plan = plan,
                 .functions = functions,
                 .constants = constants};
    state.values = bl_export_stack_words(module, plan->sizes.count);
    state.slot_offsets = bl_export_stack_words(module, plan->slots.count + 1);
    state.words = bl_export_stack_words(module, BL_MAX_KERNEL_ARGUMENTS);
    state.shared = bl_export_stack_words(module, SHARED_WORDS);
    state.arena = bl_export_stack_words(module, 1);
    state.failed_step = bl_export_stack_words(module, 1);
    read_host(&state);
    allocate_arena(&state, lay_out(&state));
    emit_steps(&state);
    return function;
}
