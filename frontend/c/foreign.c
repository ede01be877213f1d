#include "frontend/c/foreign.h"

#include <string.h>

#include "frontend/c/recording.h"
#include "support/os/unwind.h"

/* The run has evaluated each of these sizes, or is about to fail on it. */
static int64_t measure(const bl_foreign_tensor *tensor, const int64_t *symbols, int64_t *sizes) {
    int64_t bytes = bl_dtype_table[tensor->dtype].bytes;
    for (int axis = 0; axis < tensor->shape.rank; axis++)
        if (!bl_size_evaluate(tensor->shape.sizes[axis], symbols, &sizes[axis]) ||
            __builtin_mul_overflow(bytes, sizes[axis], &bytes))
            return -1;
    return bytes;
}

typedef struct caller {
    int scope_depth, mode_count, mode_floor;
} caller;

static void return_to_caller(void *argument) {
    const caller *saved = argument;
    bl_thread *thread = bl_this_thread();
    bl_end_scopes(saved->scope_depth);
    thread->mode_count = saved->mode_count;
    thread->mode_floor = saved->mode_floor;
}

/* The function starts as a new thread would, with no scope or mode of ours in sight. */
static int call_in_fresh_scope(const bl_foreign_call *call, bl_c_argument *arguments) {
    bl_thread *thread = bl_this_thread();
    caller saved = {thread->scope_depth++, thread->mode_count, thread->mode_floor};
    BL_FINALLY(return_to_caller, &saved);
    thread->mode_floor = thread->mode_count;
    return bl_signature_call(&call->signature, call->function, arguments);
}

static int invoke(const bl_foreign_call *call, const int64_t *symbols, void *const *operands, void *result) {
    bl_c_argument arguments[BL_MAX_PARAMETERS];
    bl_tensor tensors[BL_MAX_PARAMETERS];
    int64_t sizes[BL_MAX_PARAMETERS][BL_MAX_RANK];
    for (int index = 0; index < call->signature.count; index++) {
        char letter = call->signature.letters[index];
        arguments[index] = call->arguments[index];
        if (!bl_letter_is_tensor(letter))
            continue;
        const bl_foreign_tensor *tensor = arguments[index].pointer;
        measure(tensor, symbols, sizes[index]);
        tensors[index] = (bl_tensor){.data = letter == BL_OUTPUT_LETTER ? result : *operands++,
                                     .device = {BL_CPU, 0},
                                     .ndim = tensor->shape.rank,
                                     .dtype = bl_dtype_to_public(tensor->dtype),
                                     .shape = sizes[index]};
        arguments[index].pointer = &tensors[index];
    }
    return call_in_fresh_scope(call, arguments);
}

static void *allocate_for(const bl_foreign_tensor *tensor, const int64_t *symbols) {
    int64_t sizes[BL_MAX_RANK];
    int64_t bytes = measure(tensor, symbols, sizes);
    return bytes >= 0 ? bl_reallocate(NULL, (size_t)bytes) : NULL;
}

typedef struct host_context {
    const bl_foreign_calls *foreign;
    const int64_t *symbols;
} host_context;

static bl_status make_host_call(void *context, int number, void *const *operands, void *const *results,
                                int result_count, bl_error *error) {
    const host_context *host = context;
    const bl_foreign_call *call = host->foreign->calls.items[number];
    /* The function has somewhere to write even if nothing reads its result. */
    void *unread = NULL;
    if (result_count == 0 || results[0] == NULL) {
        const char *letter = memchr(call->signature.letters, BL_OUTPUT_LETTER, (size_t)call->signature.count);
        unread = allocate_for(call->arguments[letter - call->signature.letters].pointer, host->symbols);
        if (unread == NULL)
            return bl_fail(error, BL_OUT_OF_MEMORY, "no memory for a host call's result");
    }
    BL_FINALLY(bl_free, unread);
    int result = invoke(call, host->symbols, operands, unread != NULL ? unread : results[0]);
    return result == 0 ? BL_OK : bl_fail(error, BL_HOST_CALL_FAILED, "a host call returned %d", result);
}

static bool allocate_snapshots(const bl_foreign_calls *foreign, const int64_t *symbols, void **outputs) {
    for (size_t number = 0; number < foreign->calls.count; number++) {
        const bl_foreign_call *call = foreign->calls.items[number];
        for (int index = 0; call->is_effect && index < call->signature.count; index++)
            if (call->signature.letters[index] == BL_INPUT_LETTER &&
                (*outputs++ = allocate_for(call->arguments[index].pointer, symbols)) == NULL)
                return false;
    }
    return true;
}

/* The list ends with NULL. */
static void free_snapshots(void *list) {
    for (void **snapshot = (void **)list; snapshot != NULL && *snapshot != NULL; snapshot++)
        bl_free(*snapshot);
    bl_free(list);
}

bl_status bl_foreign_run(const bl_foreign_calls *foreign, bl_engine engine, const void *program, bl_run run,
                         bl_error *error) {
    run.host_call = make_host_call;
    run.host_call_context = &(host_context){foreign, run.symbols};
    run.host_call_may_unwind = true;
    void **snapshots = NULL;
    if (foreign->output_count > 0)
        run.outputs = snapshots =
            (void **)bl_allocate(((size_t)foreign->output_count + 1) * sizeof *snapshots);
    BL_FINALLY(free_snapshots, (void *)snapshots);
    if (foreign->output_count > 0 &&
        (snapshots == NULL || !allocate_snapshots(foreign, run.symbols, snapshots)))
        return bl_fail(error, BL_OUT_OF_MEMORY, "no memory for the tensors of an effect");
    BL_TRY(engine(program, &run, error));
    for (size_t number = 0; number < foreign->calls.count; number++) {
        const bl_foreign_call *call = foreign->calls.items[number];
        if (call->is_effect)
            invoke(call, run.symbols, snapshots != NULL ? snapshots + call->first_output : NULL, NULL);
    }
    return BL_OK;
}

void bl_foreign_free(bl_foreign_calls *foreign) {
    bl_free((void *)foreign->calls.items);
    bl_arena_free(&foreign->arena);
    *foreign = (bl_foreign_calls){0};
}

/* One call, as the program asked for it. */
typedef struct request {
    const char *name;
    bl_c_function function;
    const char *signature;
    bl_handle *like; /* NULL for an effect. */
    va_list *list;
} request;

static bl_status no_memory(bl_error *error) {
    return bl_fail(error, BL_OUT_OF_MEMORY, "no memory to record a call");
}

/* Replaces the handles and strings among the arguments with what a later call can use. */
static bl_status keep_arguments(bl_c_recording *recording, const request *asked, bl_foreign_call *call,
                                bl_node **nodes, bl_error *error) {
    bl_arena *arena = &recording->foreign.arena;
    for (int index = 0; index < call->signature.count; index++) {
        char letter = call->signature.letters[index];
        void **pointer = &call->arguments[index].pointer;
        if (letter == BL_STRING_LETTER && *pointer != NULL) {
            *pointer = bl_arena_copy(arena, *pointer, strlen(*pointer) + 1);
        } else if (bl_letter_is_tensor(letter)) {
            bl_handle *handle = letter == BL_OUTPUT_LETTER ? asked->like : *pointer;
            if (!bl_handle_is_usable(handle, asked->name))
                return bl_fail(error, BL_INVALID_ARGUMENT, "%s", bl_last_error());
            BL_TRY(bl_c_recording_read(recording, handle, &nodes[index], error));
            bl_foreign_tensor tensor = {nodes[index]->dtype, nodes[index]->shape};
            *pointer = bl_arena_copy(arena, &tensor, sizeof tensor);
        } else {
            continue;
        }
        if (*pointer == NULL)
            return no_memory(error);
    }
    return BL_OK;
}

static bl_status record_call(bl_c_recording *recording, const void *context, bl_aten_value *result,
                             bl_error *error) {
    const request *asked = context;
    bl_foreign_calls *foreign = &recording->foreign;
    bl_graph *graph = recording->trace.graph;
    bl_foreign_call *call = bl_arena_allocate(&foreign->arena, sizeof *call);
    if (call == NULL || !BL_APPEND(foreign->calls, call))
        return no_memory(error);
    *call = (bl_foreign_call){
        .function = asked->function, .is_effect = asked->like == NULL, .first_output = foreign->output_count};
    BL_TRY(bl_signature_parse(&call->signature, asked->signature,
                              call->is_effect ? BL_EFFECT_LETTERS : BL_HOST_CALL_LETTERS,
                              call->is_effect ? &ffi_type_void : &ffi_type_sint, error));
    const char *output = strchr(asked->signature, BL_OUTPUT_LETTER);
    if (asked->function == NULL)
        return bl_fail(error, BL_INVALID_ARGUMENT, "bl_%s is given a null function", asked->name);
    if (!call->is_effect && (output == NULL || strchr(output + 1, BL_OUTPUT_LETTER) != NULL))
        return bl_fail(error, BL_INVALID_ARGUMENT, "the signature \"%s\" needs one o", asked->signature);
    bl_signature_read(&call->signature, *asked->list, call->arguments);
    bl_node *nodes[BL_MAX_PARAMETERS], *operands[BL_MAX_PARAMETERS];
    BL_TRY(keep_arguments(recording, asked, call, nodes, error));
    int count = 0;
    for (int index = 0; index < call->signature.count; index++)
        if (call->signature.letters[index] == BL_INPUT_LETTER)
            operands[count++] = nodes[index];
    if (call->is_effect) {
        for (int index = 0; index < count; index++)
            bl_graph_add_output(graph, operands[index]);
        foreign->output_count += count;
    } else {
        const bl_node *like = nodes[output - asked->signature];
        bl_node *host = bl_graph_host(graph, (int)foreign->calls.count - 1, operands, count);
        bl_node *value = bl_graph_host_result(graph, host, 0, like->dtype, &like->shape);
        *result = (bl_aten_value){BL_ATEN_TENSOR, .tensor = bl_traced_new(&recording->trace, value, NULL)};
    }
    return bl_c_recording_status(recording, error);
}

bl_status bl_call_effect(bl_c_function function, const char *signature, ...) {
    va_list list;
    va_start(list, signature);
    bl_status status =
        bl_perform(record_call, &(request){"call_effect", function, signature, NULL, &list}, NULL);
    va_end(list);
    return status;
}

bl_handle *bl_call_host(bl_c_function function, bl_handle *like, const char *signature, ...) {
    if (!bl_handle_is_usable(like, "call_host"))
        return NULL;
    va_list list;
    va_start(list, signature);
    bl_handle *result = NULL;
    bl_perform(record_call, &(request){"call_host", function, signature, like, &list}, &result);
    va_end(list);
    return result;
}
