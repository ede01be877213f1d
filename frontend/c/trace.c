/* Calling a function on proxies, and the questions that it can ask meanwhile. */
#include "frontend/c/modes.h"
#include "frontend/c/recording.h"
#include "support/os/unwind.h"

static bl_register load_pointer(bl_check *check, bl_register base, size_t offset) {
    return bl_check_load(check, base, (int64_t)offset, sizeof(void *));
}

static bl_register argument_address(bl_check *check, int parameter) {
    bl_register addresses = load_pointer(check, BL_CHECK_ARGUMENT, offsetof(bl_c_frame, arguments));
    return load_pointer(check, addresses, (size_t)parameter * sizeof(void *));
}

static bl_register argument_handle(bl_check *check, int parameter) {
    return load_pointer(check, argument_address(check, parameter), 0);
}

/* A mode's fields are guarded beside its address, which another mode may come to have. */
static void guard_modes(bl_c_recording *recording) {
    bl_check *check = recording->check;
    int64_t count = (int64_t)recording->modes.entry.count;
    int32_t label = bl_check_label(check, "the stack of %lld modes changed", (long long)count);
    bl_c_recording_guard(recording, BL_CHECK_ARGUMENT, offsetof(bl_c_frame, mode_count), &count, sizeof count,
                         label);
    bl_register modes = load_pointer(check, BL_CHECK_ARGUMENT, offsetof(bl_c_frame, modes));
    for (size_t index = 0; index < recording->modes.entry.count; index++) {
        void *mode = recording->modes.entry.items[index];
        bl_c_recording_guard(recording, modes, index * sizeof mode, (const void *)&mode, sizeof mode, label);
        bl_c_recording_guard(recording, bl_check_address(check, mode), 0, mode, sizeof(bl_mode), label);
    }
}

static bl_status describe_handle(bl_c_recording *recording, int parameter, bl_handle *handle,
                                 bl_aten_value *value, bl_error *error) {
    bl_check *check = recording->check;
    if (handle == NULL || handle->form.kind == BL_HANDLE_TRACED) {
        /* The function may allow a null handle, so a plain call decides. */
        bl_c_recording_blame(recording, BL_REASON_UNKNOWN_OBJECT, "a null handle");
        return bl_fail(error, BL_INVALID_ARGUMENT, "argument %d is a null handle", parameter);
    }
    bl_register place = argument_handle(check, parameter);
    bool is_number = handle->form.kind != BL_HANDLE_MEMORY;
    int32_t label = is_number ? bl_check_label(check, "argument %d is another number", parameter)
                              : bl_check_label(check, "argument %d is no longer a %s %s tensor of rank %d",
                                               parameter, handle->form.is_row_major ? "row-major" : "strided",
                                               bl_dtype_table[handle->form.dtype].text, handle->form.rank);
    bl_check_guard(check, place, BL_NOT_EQUAL, bl_check_constant(check, 0), label);
    bl_c_recording_guard(recording, place, offsetof(bl_handle, form), &handle->form, sizeof handle->form,
                         label);
    if (!is_number)
        return bl_c_recording_add_input(recording, handle, parameter, place, value, error);
    if (handle->form.kind == BL_HANDLE_INTEGER) {
        const bl_size *symbol =
            bl_c_recording_bind_if_varying(recording, parameter, BL_NUMBER_KEY, place,
                                           offsetof(bl_handle, number), handle->number.integer, false);
        *value = (bl_aten_value){BL_ATEN_INTEGER, .integer = symbol};
        if (symbol != NULL)
            return BL_OK;
    }
    bl_c_recording_guard(recording, place, offsetof(bl_handle, number), &handle->number,
                         sizeof handle->number, label);
    return bl_c_recording_value(recording, handle, value, error);
}

static bl_status make_proxy(bl_c_recording *recording, const bl_signature *signature,
                            const bl_c_argument *arguments, int parameter, bl_error *error) {
    bl_check *check = recording->check;
    bl_handle *handle = arguments[parameter].pointer;
    for (int earlier = 0; earlier < parameter && handle != NULL && !recording->has_free_outputs; earlier++) {
        if (recording->proxies[earlier] == NULL || arguments[earlier].pointer != handle)
            continue;
        int32_t label =
            bl_check_label(check, "arguments %d and %d are no longer one handle", earlier, parameter);
        bl_check_guard(check, argument_handle(check, earlier), BL_EQUAL, argument_handle(check, parameter),
                       label);
        recording->proxies[parameter] = recording->proxies[earlier];
        return BL_OK;
    }
    bl_handle *proxy = bl_handle_temporary(BL_HANDLE_TRACED);
    if (proxy == NULL)
        return bl_fail(error, BL_OUT_OF_MEMORY, "no memory for a handle");
    proxy->recording = recording;
    recording->proxies[parameter] = proxy;
    if (recording->has_free_outputs && signature->letters[parameter] == BL_OUTPUT_LETTER)
        return BL_OK;
    return describe_handle(recording, parameter, handle, &proxy->traced, error);
}

static bl_status call_on_proxies(bl_c_recording *recording, bl_c_function function,
                                 const bl_signature *signature, const bl_c_argument *arguments,
                                 bl_error *error) {
    bl_c_argument passed[BL_MAX_PARAMETERS];
    guard_modes(recording);
    for (int index = 0; index < signature->count; index++) {
        passed[index] = arguments[index];
        if (bl_letter_is_tensor(signature->letters[index])) {
            BL_TRY(make_proxy(recording, signature, arguments, index, error));
            passed[index].pointer = recording->proxies[index];
        } else {
            int32_t label = bl_check_label(recording->check, "argument %d changed value", index);
            bl_c_recording_guard(recording, argument_address(recording->check, index), 0, &arguments[index],
                                 signature->types[index]->size, label);
        }
    }
    bl_status status = (bl_status)bl_signature_call(signature, function, passed);
    if (recording->failure.status != BL_OK)
        return bl_fail(error, recording->failure.status, "%s", recording->failure.message);
    return status == BL_OK ? BL_OK : bl_fail(error, status, "the function returned status %d", (int)status);
}

static bl_status read_outputs(bl_c_recording *recording, const bl_signature *signature, bl_node **outputs,
                              bl_error *error) {
    for (int index = 0; index < signature->count; index++) {
        if (signature->letters[index] != BL_OUTPUT_LETTER)
            continue;
        if (recording->proxies[index]->traced.kind == BL_ATEN_NONE)
            return bl_fail(error, BL_INVALID_ARGUMENT, "nothing is assigned to argument %d", index);
        BL_TRY(bl_c_recording_read(recording, recording->proxies[index], outputs++, error));
    }
    return BL_OK;
}

static bl_status keep_mode_effect(bl_c_recording *recording, bl_error *error) {
    bl_mode_effect effect = bl_mode_stack_effect(&recording->modes);
    recording->popped_mode_count = effect.pop_count;
    for (size_t index = 0; index < effect.push_count; index++)
        if (!BL_APPEND(recording->pushed_modes, effect.pushed[index]))
            return bl_fail(error, BL_OUT_OF_MEMORY, "no memory for a change of modes");
    return BL_OK;
}

/* Leaves the thread as the call found it. */
static void stop_tracing(void *argument) {
    bl_c_recording *recording = argument;
    bl_this_thread()->recording = NULL;
    bl_end_scopes(recording->scope - 1);
    bl_mode_stack *stack = &recording->modes;
    stack->modes.count = stack->entry.count;
    for (size_t index = 0; index < stack->entry.count; index++)
        stack->modes.items[index] = stack->entry.items[index];
    bl_mode_stack_restore(stack, &bl_c_real_modes);
}

bl_status bl_c_trace(bl_c_recording *recording, bl_c_function function, const bl_signature *signature,
                     const bl_c_argument *arguments, bl_node **outputs, bl_error *error) {
    bl_thread *thread = bl_this_thread();
    recording->check = bl_check_create(recording->shapes);
    if (recording->check == NULL || !bl_mode_stack_capture(&recording->modes, &bl_c_real_modes))
        return bl_fail(error, BL_OUT_OF_MEMORY, "no memory to start a trace");
    recording->has_free_outputs = outputs != NULL;
    recording->scope = ++thread->scope_depth;
    thread->recording = recording;
    BL_FINALLY(stop_tracing, recording);
    BL_TRY(call_on_proxies(recording, function, signature, arguments, error));
    if (outputs != NULL)
        BL_TRY(read_outputs(recording, signature, outputs, error));
    BL_TRY(keep_mode_effect(recording, error));
    return bl_c_recording_add_write_backs(recording, error);
}

bl_status bl_watch(const void *address, size_t bytes) {
    bl_c_recording *recording = bl_this_thread()->recording;
    if (address == NULL)
        return bl_fail_scope_new(BL_INVALID_ARGUMENT, "bl_watch is given a null address");
    if (recording != NULL) {
        int32_t label =
            bl_check_label(recording->check, "the %zu watched bytes at %p changed", bytes, address);
        bl_c_recording_guard(recording, bl_check_address(recording->check, address), 0, address, bytes,
                             label);
    }
    return BL_OK;
}

/* Gives the traced shape, which is NULL in a plain call and for a number. Returns the rank, or -1. */
static int find_shape(bl_handle *x, const char *function, const bl_shape **shape) {
    bl_c_recording *recording = bl_this_thread()->recording;
    *shape = NULL;
    if (!bl_handle_is_usable(x, function))
        return -1;
    if (recording == NULL)
        return x->form.rank;
    bl_aten_value traced;
    bl_error error;
    if (bl_c_recording_value(recording, x, &traced, &error) != BL_OK) {
        bl_fail_scope(&error);
        return -1;
    }
    *shape = traced.kind == BL_ATEN_TENSOR ? &traced.tensor->shape : NULL;
    return *shape != NULL ? (*shape)->rank : 0;
}

int bl_rank(bl_handle *x) {
    const bl_shape *shape;
    return find_shape(x, "rank", &shape);
}

/* Gives the size's value, and in a trace the size itself. */
static bool find_size(bl_handle *x, int axis, const char *function, int64_t *value, const bl_size **size) {
    const bl_shape *shape;
    int rank = find_shape(x, function, &shape);
    if (rank < 0)
        return false;
    if (axis < -rank || axis >= rank) {
        bl_fail_scope_new(BL_INVALID_ARGUMENT, "bl_%s: rank %d has no axis %d", function, rank, axis);
        return false;
    }
    axis += axis < 0 ? rank : 0;
    *size = shape != NULL ? shape->sizes[axis] : NULL;
    *value = shape != NULL ? shape->sizes[axis]->hint : x->sizes[axis];
    return true;
}

int64_t bl_length(bl_handle *x, int axis) {
    int64_t value;
    const bl_size *size;
    if (!find_size(x, axis, "length", &value, &size))
        return -1;
    return size != NULL ? bl_shapes_specialize(bl_this_thread()->recording->shapes, size) : value;
}

bool bl_is_shorter(bl_handle *x, int axis, int64_t bound) {
    int64_t value;
    const bl_size *size;
    if (!find_size(x, axis, "is_shorter", &value, &size))
        return false;
    if (size != NULL) {
        bl_shapes *shapes = bl_this_thread()->recording->shapes;
        bl_shapes_decide(shapes, size, BL_LESS, bl_size_constant(shapes, bound));
    }
    return value < bound;
}

bl_handle *bl_extent(bl_handle *x, int axis) {
    int64_t value;
    const bl_size *size;
    if (!find_size(x, axis, "extent", &value, &size))
        return NULL;
    bl_handle *handle = bl_integer(value);
    if (handle != NULL && size != NULL) {
        handle->form.kind = BL_HANDLE_TRACED;
        handle->recording = bl_this_thread()->recording;
        handle->traced = (bl_aten_value){BL_ATEN_INTEGER, .integer = size};
    }
    return handle;
}
