#include "frontend/python/recorder/builtins/torch_calls.h"

#include "frontend/python/cpython/bytecode/flow.h"
#include "frontend/python/cpython/signals.h"
#include "frontend/python/recorder/builtins/numpy_calls.h"
#include "frontend/python/recorder/core/changing_loops.h"
#include "frontend/python/recorder/core/containers.h"
#include "frontend/python/recorder/core/effects.h"
#include "frontend/python/recorder/core/names.h"
#include "frontend/python/recorder/core/sources.h"
#include "frontend/python/recorder/core/stand_ins.h"
#include "frontend/python/recorder/core/stops.h"
#include "frontend/python/recorder/core/values.h"
#include "frontend/python/recorder/exits/safe_point.h"
#include "frontend/python/recorder/exits/writer.h"
#include "frontend/python/torch/abi/api.h"
#include "frontend/python/torch/abi/parts.h"
#include "frontend/python/torch/abi/probes.h"

enum { MAX_ARGUMENT_DEPTH = 16 };

static bool modes_are_enabled(const bl_recorder *recorder) {
    return recorder->modes.modes.count > 0 && bl_torch_allows_modes();
}

static bool overrides_torch_function(bl_recorder *recorder, PyObject *value) {
    PyTypeObject *type = bl_type_of(recorder, value);
    if ((PyObject *)type == bl_object_at("torch:Tensor") ||
        (PyObject *)type == bl_object_at("torch.nn:Parameter"))
        return false;
    PyObject *method = bl_lookup(recorder, type, "__torch_function__");
    return method != NULL && method != bl_object_at("torch._C:_disabled_torch_function_impl") &&
           bl_torch_allows_overrides();
}

bool bl_has_torch_function(bl_recorder *recorder, PyObject *value) {
    return modes_are_enabled(recorder) || overrides_torch_function(recorder, value);
}

bl_torch_callable bl_classify_torch_callable(bl_recorder *recorder, PyObject *callable) {
    if (PyType_Check(callable) && bl_is_wrapper_class(recorder, (PyTypeObject *)callable))
        return BL_TORCH_OPERATOR;
    return bl_torch_classify(callable);
}

/* What the arguments of a torch call hold. */
typedef struct survey {
    PyObject *overriders; /* A list. */
    PyObject *obstacle;   /* An argument that the tensor recording cannot take. */
    PyObject *array;      /* The last that is a constant. */
} survey;

static void survey_argument(bl_recorder *recorder, PyObject *value, survey *result, int depth) {
    if (bl_is_scalar(value) || bl_is_atom(value)) {
        if (PyRange_Check(value))
            bl_note_working_loop(recorder);
        bool is_lazy = !PyUnicode_CheckExact(value) && !bl_is_deferred(recorder, value);
        if (!is_lazy && !bl_specialize(recorder, value))
            result->obstacle = value;
    } else if (overrides_torch_function(recorder, value)) {
        if (PyList_Append(result->overriders, value) < 0)
            result->obstacle = value;
    } else if (PyTuple_Check(value) || PyList_Check(value) || PySlice_Check(value)) {
        PyObject *items =
            depth < MAX_ARGUMENT_DEPTH && bl_track_elements(recorder, value) ? bl_contents_of(value) : NULL;
        for (Py_ssize_t index = 0; items != NULL && index < PyTuple_GET_SIZE(items); index++)
            survey_argument(recorder, PyTuple_GET_ITEM(items, index), result, depth + 1);
        if (items == NULL)
            result->obstacle = value;
        Py_XDECREF(items);
    } else if (bl_is_constant_array(recorder, value)) {
        result->array = value;
    } else if (!bl_torch_is_tensor(value) && !bl_is_numpy_number(value)) {
        result->obstacle = value;
    }
}

static bl_step step_of(bl_recorder *recorder, bl_tensor_outcome outcome, PyObject *result) {
    if (outcome != BL_TENSOR_RECORDED)
        bl_qualify_tensor_method(&recorder->cause);
    if (outcome == BL_TENSOR_REFUSED)
        return (bl_step){.kind = BL_STEP_STOP};
    if (outcome == BL_TENSOR_RAN_OUTSIDE) {
        recorder->ran_outside = true;
        bl_tensors_note_outside_call(recorder->tensors);
    }
    return bl_step_of(result);
}

static void prepare_tensors(bl_recorder *recorder) {
    recorder->has_used_tensors = true;
    if (!recorder->options->tensors.debug)
        return;
    const char *file;
    int line;
    bl_user_line(recorder->interpreter, &file, &line);
    bl_shapes_set_location(recorder->shapes, file, line);
}

/* torch looks for overrides only in some arguments: not in the data of `torch.as_tensor`, for one. */
static bool asks_an_overrider(PyObject *types, PyObject *overriders) {
    for (Py_ssize_t index = 0; index < PySequence_Fast_GET_SIZE(overriders); index++)
        for (Py_ssize_t place = 0; PyTuple_Check(types) && place < PyTuple_GET_SIZE(types); place++)
            if (PyTuple_GET_ITEM(types, place) ==
                (PyObject *)Py_TYPE(PySequence_Fast_GET_ITEM(overriders, index)))
                return true;
    return false;
}

/* Only torch knows which function and arguments it passes to __torch_function__ for this call. So the call
 * is made under a mode of ours, which captures them and runs nothing. */
static bl_step dispatch_to_handlers(bl_recorder *recorder, const bl_call *call, PyObject *overriders,
                                    bool is_thread_state) {
    if (!bl_part_is_on(BL_PART_MODES))
        return bl_split_at_call(recorder, call);
    bl_owned_call capture;
    if (bl_call_prepend(call, bl_object_at(".modes:capture"), &call->callable, 1, &capture) < 0)
        return bl_step_of(NULL);
    PyObject *outcome = bl_call_run(&capture.call);
    bl_owned_call_release(&capture);
    /* torch raised, or ran the call, without asking any mode. */
    if (outcome == NULL || PyTuple_GET_SIZE(outcome) == 1) {
        bl_tensor_outcome kind = is_thread_state ? BL_TENSOR_RECORDED : BL_TENSOR_RAN_OUTSIDE;
        (void)bl_stop(recorder, outcome == NULL ? BL_REASON_EXCEPTION : BL_REASON_OPAQUE_OPERATOR, "%s",
                      bl_callable_name(call->callable));
        bl_step step =
            step_of(recorder, kind, outcome != NULL ? Py_NewRef(PyTuple_GET_ITEM(outcome, 0)) : NULL);
        Py_XDECREF(outcome);
        return step;
    }
    if (!modes_are_enabled(recorder) && !asks_an_overrider(PyTuple_GET_ITEM(outcome, 1), overriders)) {
        Py_DECREF(outcome);
        return bl_split_at_call(recorder, call);
    }
    PyObject *function = PyTuple_GET_ITEM(outcome, 0);
    if (bl_source_outside(recorder, function) == NULL)
        (void)bl_source_constant(recorder, function);
    bl_step step = bl_record_function(
        recorder, bl_object_at(".modes:dispatch"),
        (PyObject *[]){is_thread_state ? Py_None : call->callable, outcome, overriders}, 3);
    Py_DECREF(outcome);
    return step;
}

/* These never consult a mode or an override. */
static bool never_dispatches(PyObject *callable) {
    return PyType_Check(callable) || callable == bl_object_at("torch:Tensor.as_subclass") ||
           callable == bl_object_at("torch:from_numpy") ||
           strcmp(bl_callable_name(callable), "__new__") == 0 ||
           strcmp(bl_callable_name(callable), "__instancecheck__") == 0 ||
           (PyCFunction_Check(callable) &&
            strncmp(bl_callable_name(callable), "_make_", strlen("_make_")) == 0);
}

static bool converts_arrays(PyObject *callable) {
    bool converts = PySequence_Contains(bl_object_at(".arrays:CONVERTERS"), callable) == 1;
    bl_clear_own_error();
    return converts;
}

/* BL_STEP_VALUE with no value if the call can go to the tensor recording. `*array` is then a constant array
 * among the arguments, or NULL. */
static bl_step intercept(bl_recorder *recorder, const bl_call *call, PyObject **array) {
    survey found = {.overriders = PyList_New(0)};
    if (found.overriders == NULL)
        return bl_step_of(NULL);
    for (Py_ssize_t index = 0; index < bl_call_total(call); index++)
        survey_argument(recorder, call->arguments[index], &found, 0);
    bl_clear_own_error();
    bl_step step = {.kind = BL_STEP_VALUE};
    bool has_handlers = modes_are_enabled(recorder) || PyList_GET_SIZE(found.overriders) > 0;
    bool is_array = found.obstacle != NULL && bl_numpy_kind_of(found.obstacle) == BL_NUMPY_ARRAY;
    *array = found.array;
    if (is_array && !has_handlers && converts_arrays(call->callable)) {
        step = bl_record_polyfill(recorder, call, ".arrays:convert");
    } else if (found.obstacle != NULL &&
               (is_array || !PyType_Check(call->callable) ||
                !bl_is_wrapper_class(recorder, (PyTypeObject *)call->callable)) &&
               call->callable != bl_object_at("torch:Size")) {
        step = bl_stop(recorder, BL_REASON_OPAQUE_OPERATOR, "%s is given a %s",
                       bl_callable_name(call->callable), Py_TYPE(found.obstacle)->tp_name);
        bl_qualify_tensor_method(&recorder->cause);
    } else if (has_handlers && !never_dispatches(call->callable)) {
        step = dispatch_to_handlers(recorder, call, found.overriders, false);
    }
    Py_DECREF(found.overriders);
    return step;
}

/* `if tensor: raise ...` needs no branch: the plan tests the tensor, and fails if the program would raise.
 * This is for a call that the tensor recording has refused. */
static bl_step assume_truth(bl_recorder *recorder, const bl_call *call) {
    const bl_step refusal = {.kind = BL_STEP_STOP};
    const bl_activation *top = bl_interpreter_top(recorder->interpreter);
    bool is_expected = top->bytecode->rule != NULL && top->bytecode->rule->expects_truth, raising = false;
    bl_reason reason = recorder->cause.reason;
    if ((reason != BL_REASON_TENSOR_BRANCH && reason != BL_REASON_DATA_DEPENDENT) ||
        !bl_call_takes(call, 1, 1) ||
        (!is_expected && !bl_finds_raising_truth(top->bytecode, top->offset, &raising)))
        return refusal;
    if (is_expected)
        recorder->cause.reason = BL_REASON_DATA_DEPENDENT;
    /* The body of a branch also runs where the program would not take it. */
    if (recorder->assumes_nothing || recorder->bodies.count > 0)
        return refusal;
    bool is_negated = bl_instruction_call(recorder->interpreter).callable == bl_object_at("operator:not_");
    bool truth = raising == is_negated;
    bl_assumption assumption =
        bl_tensors_assume(recorder->tensors, call->callable, call->arguments[0], truth);
    if (assumption == BL_ASSUMED)
        return bl_step_of_bool(truth);
    recorder->has_failed_assumption = assumption == BL_ASSUMPTION_FALSE;
    return recorder->has_failed_assumption && !is_expected
               ? bl_stop(recorder, BL_REASON_EXCEPTION, "a check on tensor data has failed")
               : refusal;
}

/* A buffer such as `self.is_initialized` is a setting rather than data, so the check reads it. */
static bl_step read_flag(bl_recorder *recorder, const bl_call *call) {
    const bl_source *source = bl_source_of(recorder, call->arguments[0]);
    bl_cause cause = recorder->cause;
    if (source == NULL || recorder->options->export != NULL ||
        bl_tensors_have_written_input(recorder->tensors) ||
        !recorder->hooks.is_module_state(recorder->hooks.context, source->id))
        return (bl_step){.kind = BL_STEP_STOP};
    bl_step step = bl_read_call(recorder, bl_object_at("brushless._native:flag_value"), call->arguments, 1);
    if (step.kind == BL_STEP_VALUE && step.value != Py_None)
        return step;
    if (step.kind == BL_STEP_VALUE)
        Py_XDECREF(step.value);
    recorder->cause = cause;
    return (bl_step){.kind = BL_STEP_STOP};
}

/* The array's dtype and shape can be read. Its elements are the tensor's, so they are no constants. */
static bl_step view_as_array(bl_recorder *recorder, const bl_call *call) {
    bl_mark_safe_point(recorder);
    PyObject *array = bl_call_run(call);
    if (array == NULL) {
        bl_clear_own_error();
        return (bl_step){.kind = BL_STEP_STOP};
    }
    bl_lend_array(recorder, array);
    return bl_step_of(array);
}

/* `lengths.tolist()` is so many calls of `item` in one split. */
static bool lists_integers(const bl_call *call) {
    PyObject *tensor = call->arguments[0];
    bl_dtype dtype;
    return strcmp(bl_callable_name(call->callable), "tolist") == 0 && bl_torch_is_tensor(tensor) &&
           bl_impl_is_plain(bl_impl(tensor), &dtype) && (dtype == BL_INT64 || dtype == BL_INT32) &&
           bl_body(bl_impl(tensor))->rank <= 1;
}

static bl_step call_operator(bl_recorder *recorder, const bl_call *call);

/* For a call that the tensor recording has refused. */
static bl_step avoid_break(bl_recorder *recorder, const bl_call *call) {
    bl_step step = assume_truth(recorder, call);
    bl_reason reason = recorder->cause.reason;
    if (step.kind != BL_STEP_STOP || bl_reason_table[reason].consequence != BL_GRAPH_BREAK ||
        !bl_call_takes(call, 1, 1))
        return step;
    /* In deterministic mode the tensor adopts other memory when the segment ends, and would leave the array.
     */
    if (strcmp(bl_callable_name(call->callable), "numpy") == 0 && recorder->modes.modes.count == 0 &&
        !bl_thread_state_is_deterministic(&recorder->entry_thread_state) &&
        bl_is_known_tensor(recorder->tensors, call->arguments[0]))
        return view_as_array(recorder, call);
    /* A trace for each size is the last resort. */
    if (recorder->options->fullgraph && bl_tensors_make_known(recorder->tensors, call->arguments[0]))
        return call_operator(recorder, call);
    if (lists_integers(call))
        return bl_stop(recorder, BL_REASON_DATA_DEPENDENT, "tolist");
    return reason == BL_REASON_TENSOR_BRANCH ? read_flag(recorder, call) : step;
}

static bool unbinds_changing_axis(bl_recorder *recorder, const bl_call *call) {
    if (strcmp(bl_callable_name(call->callable), "unbind") != 0 || call->count == 0 ||
        (PyObject *)bl_type_of(recorder, call->arguments[0]) != bl_object_at("torch:Tensor"))
        return false;
    PyObject *axis = bl_call_total(call) == 2 ? call->arguments[1] : NULL, *size = NULL;
    PyObject *arguments = axis != NULL && PyLong_CheckExact(axis)
                              ? PyTuple_Pack(2, call->arguments[0], axis)
                              : Py_BuildValue("Oi", call->arguments[0], 0);
    prepare_tensors(recorder);
    bl_cause cause;
    bool changes = arguments != NULL &&
                   bl_tensors_call(recorder->tensors, bl_object_at("torch:Tensor.size"), arguments, NULL,
                                   &size, &cause) == BL_TENSOR_RECORDED &&
                   bl_length_keeps_changing(recorder, size);
    Py_XDECREF(arguments);
    Py_XDECREF(size);
    bl_clear_own_error();
    return changes;
}

/* In `if mask != None`, torch's parser declines by the type alone. */
static bool compares_with_none(bl_recorder *recorder, const bl_call *call) {
    return bl_call_takes(call, 2, 2) && call->arguments[1] == Py_None &&
           (call->callable == bl_object_at("torch:Tensor.__base__.__eq__") ||
            call->callable == bl_object_at("torch:Tensor.__base__.__ne__")) &&
           bl_torch_is_tensor(call->arguments[0]) && !bl_has_torch_function(recorder, call->arguments[0]);
}

static bl_step call_operator(bl_recorder *recorder, const bl_call *call) {
    if (compares_with_none(recorder, call))
        return bl_step_borrowing(Py_NotImplemented);
    if ((call->count > 0 && bl_has_collected_trips(recorder, call->arguments[0])) ||
        unbinds_changing_axis(recorder, call))
        return bl_stop_for_changing_loop(recorder);
    if (bl_takes_changing_list(recorder, call))
        return bl_stop_for_changing_list(recorder, call);
    PyObject *array;
    bl_step step = intercept(recorder, call, &array);
    if (step.kind != BL_STEP_VALUE || step.value != NULL)
        return step;
    Py_ssize_t array_references = array != NULL ? Py_REFCNT(array) : 0;
    PyObject *arguments = bl_tuple_of(call->arguments, call->count), *result = NULL;
    PyObject *keywords = bl_call_keyword_count(call) > 0 ? bl_call_keywords(call) : NULL;
    step = bl_step_of(NULL);
    if (!PyErr_Occurred()) {
        prepare_tensors(recorder);
        bl_tensor_outcome outcome = bl_tensors_call(recorder->tensors, call->callable, arguments, keywords,
                                                    &result, &recorder->cause);
        step = step_of(recorder, outcome, result);
        if (outcome == BL_TENSOR_REFUSED)
            step = avoid_break(recorder, call);
    }
    Py_XDECREF(arguments);
    Py_XDECREF(keywords);
    /* A result that shares an array's memory holds the array. */
    if (array != NULL && Py_REFCNT(array) > array_references)
        bl_lend_array(recorder, array);
    return step;
}

/* A parameter's gradient is a place in an outside object, like any attribute. Clearing it is an effect. */
static bl_step access_gradient(bl_recorder *recorder, const bl_call *access, bl_source *parameter) {
    bl_source *operands[] = {bl_source_constant(recorder, access->arguments[0]), parameter};
    bl_source *place =
        bl_source_call(recorder, bl_object_at("brushless._native:read_descriptor"), operands, 2);
    bl_step step = bl_step_of(bl_call_run(access));
    parameter->contents.is_read = true;
    if (step.kind != BL_STEP_VALUE || place == NULL)
        return step;
    if (access->count == 2) {
        Py_SETREF(step.value, Py_NewRef(bl_source_read(recorder, place, step.value)));
    } else {
        parameter->contents.is_written = true;
        place->place.write_count++;
        bl_add_call_effect(recorder, access);
    }
    return step;
}

bl_step bl_record_tensor_attribute(bl_recorder *recorder, PyObject *descriptor, PyObject *tensor,
                                   PyObject *value) {
    PyObject *operands[] = {descriptor, tensor, value}, *result = NULL;
    PyObject *access = bl_object_at(value != NULL ? "types:GetSetDescriptorType.__set__"
                                                  : "types:GetSetDescriptorType.__get__");
    bl_call call = {access, operands, value != NULL ? 3 : 2, NULL};
    PyObject *array;
    bl_step step = intercept(recorder, &call, &array);
    if (step.kind != BL_STEP_VALUE || step.value != NULL)
        return step;
    bl_source *source = bl_source_of(recorder, tensor);
    if (source != NULL && recorder->entry_mode_count == 0 && (value == NULL || value == Py_None) &&
        (PyObject *)Py_TYPE(tensor) == bl_object_at("torch.nn:Parameter") &&
        descriptor == bl_object_at("torch:Tensor.grad"))
        return access_gradient(recorder, &call, source);
    prepare_tensors(recorder);
    bl_tensor_outcome outcome =
        bl_tensors_attribute(recorder->tensors, descriptor, tensor, value, &result, &recorder->cause);
    return step_of(recorder, outcome, result);
}

bl_step bl_record_snapshot(bl_recorder *recorder, PyObject *tensor) {
    PyObject *result = NULL;
    prepare_tensors(recorder);
    bl_tensor_outcome outcome = bl_tensors_snapshot(recorder->tensors, tensor, &result, &recorder->cause);
    if (outcome == BL_TENSOR_RECORDED)
        return bl_step_of(result);
    Py_XDECREF(result);
    bl_clear_own_error();
    return (bl_step){.kind = BL_STEP_STOP};
}

static bool is_called_by_torch(const bl_recorder *recorder) {
    const bl_activation *caller = bl_interpreter_visible_top(recorder->interpreter);
    return caller != NULL && caller->bytecode->kind == BL_TORCH_CODE;
}

/* Leaving the outermost autocast block clears torch's cache of cast weights. A cached call adds nothing to
 * that cache, so the clearing only matters if the block began before the segment, or the user asks for it. */
static bool drops_older_casts(const bl_recorder *recorder, const bl_call *call) {
    return call->callable == bl_object_at("torch:clear_autocast_cache") &&
           (bl_thread_state_is_in_autocast_block(&recorder->entry_thread_state) ||
            !is_called_by_torch(recorder));
}

/* The whole thread-local state is guarded at entry, and an exit sets what has changed. */
static bl_step call_thread_state(bl_recorder *recorder, const bl_call *call) {
    for (Py_ssize_t index = 0; index < bl_call_total(call); index++) {
        PyObject *argument = call->arguments[index];
        bool is_own_guard =
            index == 0 && bl_source_of(recorder, argument) == NULL && !bl_can_rebuild(argument);
        bool is_exception = index > 0 && (PyExceptionInstance_Check(argument) || PyTraceBack_Check(argument));
        if (!is_own_guard && !is_exception && !bl_specialize(recorder, argument))
            return bl_split_at_call(recorder, call);
    }
    if (drops_older_casts(recorder, call))
        return bl_split_at_call(recorder, call);
    if (PyType_Check(call->callable))
        bl_mark_safe_point(recorder);
    if (!modes_are_enabled(recorder))
        return bl_step_of(bl_call_run(call));
    /* A few, such as _set_grad_enabled, are shown to modes. */
    PyObject *no_overriders = PyTuple_New(0);
    bl_step step = dispatch_to_handlers(recorder, call, no_overriders, true);
    Py_DECREF(no_overriders);
    return step;
}

bl_step bl_record_torch_call(bl_recorder *recorder, const bl_call *call, bl_torch_callable kind) {
    bl_specialize_identity(recorder, call->callable);
    if (kind == BL_TORCH_SETTER)
        return bl_split_at_call(recorder, call);
    if (kind == BL_TORCH_SETTING)
        return bl_handle_read(recorder, call, NULL);
    /* What is recorded after another thread has changed a setting does not hold under the guarded ones. */
    bool had_settings = bl_thread_state_has_current_settings(&recorder->entry_thread_state);
    bl_step step =
        kind == BL_TORCH_OPERATOR ? call_operator(recorder, call) : call_thread_state(recorder, call);
    recorder->is_abandoned |=
        !had_settings || !bl_thread_state_has_current_settings(&recorder->entry_thread_state);
    return step;
}

BL_HANDLER(is_of_tensor_type) {
    if (!bl_call_takes(call, 2, 2))
        return bl_split_at_call(recorder, call);
    (void)bl_type_of(recorder, call->arguments[1]);
    /* For any other object, torch would ask isinstance whether it is a Tensor. */
    return bl_torch_is_tensor(call->arguments[1]) ? call_operator(recorder, call)
                                                  : bl_record_polyfill(recorder, call, rule->polyfill);
}

BL_HANDLER(has_torch_function) {
    PyObject *const *values = call->arguments;
    Py_ssize_t count = call->count;
    if (rule->takes_sequence) {
        PyObject *sequence = count == 1 ? values[0] : Py_None;
        if ((!PyTuple_Check(sequence) && !PyList_Check(sequence)) || !bl_track_elements(recorder, sequence))
            return bl_split_at_call(recorder, call);
        values = PySequence_Fast_ITEMS(sequence);
        count = PySequence_Fast_GET_SIZE(sequence);
    }
    for (Py_ssize_t index = 0; index < count; index++)
        if (bl_has_torch_function(recorder, values[index]))
            return bl_step_of_bool(true);
    return bl_step_of_bool(false);
}

BL_HANDLER(push_mode) {
    PyObject *mode = bl_call_takes(call, 1, 1) ? call->arguments[0] : Py_None;
    if (mode == Py_None || bl_needs_stand_in(mode) || !bl_mode_stack_push(&recorder->modes, mode))
        return bl_split_at_call(recorder, call);
    (void)bl_type_of(recorder, Py_NewRef(mode));
    return bl_step_borrowing(Py_None);
}

BL_HANDLER(pop_mode) {
    PyObject *mode = bl_call_takes(call, 0, 0) ? bl_mode_stack_pop(&recorder->modes) : NULL;
    return mode != NULL ? bl_step_of(mode)
                        : bl_stop(recorder, BL_REASON_EXCEPTION, "no torch function mode is active");
}

BL_HANDLER(count_modes) {
    (void)call;
    return bl_step_of(PyLong_FromSize_t(recorder->modes.modes.count));
}

BL_HANDLER(mode_at) {
    bool has_index = bl_call_takes(call, 1, 1) && PyLong_CheckExact(call->arguments[0]) &&
                     bl_specialize(recorder, call->arguments[0]);
    size_t index = has_index ? (size_t)PyNumber_AsSsize_t(call->arguments[0], NULL) : SIZE_MAX;
    return index < recorder->modes.modes.count ? bl_step_borrowing(recorder->modes.modes.items[index])
                                               : bl_split_at_call(recorder, call);
}

BL_HANDLER(modes_are_enabled) {
    (void)call;
    return bl_step_of_bool(modes_are_enabled(recorder));
}

BL_HANDLER(is_compiling) {
    if (!bl_call_takes(call, 0, 0))
        return bl_split_at_call(recorder, call);
    recorder->must_interpret_bodies = true;
    return bl_step_of_bool(!rule->is_from_torch || !is_called_by_torch(recorder));
}

BL_HANDLER(graph_break) {
    (void)call;
    if (rule->is_from_torch && is_called_by_torch(recorder))
        return bl_step_borrowing(Py_None);
    return bl_stop(recorder, BL_REASON_REQUESTED, "%s", "");
}

BL_HANDLER(scripted) {
    return bl_stop(recorder, BL_REASON_SCRIPTED, "%s",
                   call->count > 0 ? bl_object_name(recorder, call->arguments[0]) : "");
}

BL_HANDLER(forward_mode) {
    return bl_stop_at(recorder, BL_REASON_FORWARD_MODE, call->callable);
}

BL_HANDLER(without_overrides) {
    return bl_part_is_on(BL_PART_MODES) ? bl_record_polyfill(recorder, call, rule->polyfill)
                                        : bl_split_at_call(recorder, call);
}

BL_HANDLER(restated) {
    return bl_torch_may_restate(rule->path) ? bl_record_polyfill(recorder, call, rule->polyfill)
                                            : bl_split_at_call(recorder, call);
}

BL_HANDLER(for_torch) {
    return is_called_by_torch(recorder) && bl_torch_may_restate(rule->path)
               ? bl_record_polyfill(recorder, call, rule->polyfill)
               : bl_record_entry(recorder, call);
}

/* Its closure has `func`, and then the context manager. */
BL_HANDLER(for_dynamo) {
    const PyCodeObject *code = (PyCodeObject *)PyFunction_GET_CODE(call->callable);
    if (code->co_nfreevars != 2 ||
        !bl_is_text(PyTuple_GET_ITEM(code->co_localsplusnames, code->co_nlocalsplus - 2), "func"))
        return bl_record_entry(recorder, call);
    PyObject *cells = bl_read_field(recorder, call->callable, offsetof(PyFunctionObject, func_closure));
    PyObject *cell = bl_read_field(recorder, cells, offsetof(PyTupleObject, ob_item));
    return bl_record_prepended(recorder, call, bl_read_field(recorder, cell, offsetof(PyCellObject, ob_ref)),
                               NULL, 0);
}

BL_HANDLER(torch_disable) {
    PyObject *dict = bl_read_instance_dict(recorder, call->callable, true);
    PyObject *wrapped = dict != NULL ? bl_read_entry(recorder, dict, bl_name("__wrapped__")) : NULL;
    if (wrapped != NULL && bl_code_kind_of(wrapped) == BL_TORCH_CODE)
        return bl_record_prepended(recorder, call, wrapped, NULL, 0);
    return bl_stop(recorder, BL_REASON_DISABLED, "%s",
                   bl_callable_name(wrapped != NULL ? wrapped : call->callable));
}
