#include "frontend/python/recorder/logging.h"

#include "frontend/python/recorder/arithmetic.h"
#include "frontend/python/recorder/builders.h"
#include "frontend/python/recorder/builtins.h"
#include "frontend/python/recorder/containers.h"
#include "frontend/python/recorder/effects.h"
#include "frontend/python/recorder/sources.h"
#include "frontend/python/recorder/stand_ins.h"
#include "frontend/python/recorder/torch_calls.h"

enum { MAX_DEPTH = 8 };

static PyObject *snapshot(bl_recorder *recorder, PyObject *value, int depth);

static PyObject *snapshot_entries(bl_recorder *recorder, PyObject *contents, int depth) {
    PyObject *copy = PyDict_New();
    for (Py_ssize_t index = 0; copy != NULL && index < PyTuple_GET_SIZE(contents); index += 2) {
        PyObject *key = PyTuple_GET_ITEM(contents, index);
        PyObject *value = snapshot(recorder, PyTuple_GET_ITEM(contents, index + 1), depth + 1);
        if (value == NULL || !bl_is_constant(recorder, key) || PyDict_SetItem(copy, key, value) < 0)
            Py_CLEAR(copy);
        Py_XDECREF(value);
    }
    return copy;
}

static PyObject *snapshot_items(bl_recorder *recorder, PyObject *contents, int depth) {
    PyObject *copy = PyList_New(0);
    for (Py_ssize_t index = 0; copy != NULL && index < PyTuple_GET_SIZE(contents); index++) {
        PyObject *item = snapshot(recorder, PyTuple_GET_ITEM(contents, index), depth + 1);
        if (item == NULL || PyList_Append(copy, item) < 0)
            Py_CLEAR(copy);
        Py_XDECREF(item);
    }
    return copy;
}

static PyObject *snapshot_container(bl_recorder *recorder, PyObject *container, int depth) {
    PyObject *contents = bl_open(recorder, container) ? bl_contents_of(container) : NULL;
    if (contents == NULL)
        return NULL;
    PyObject *copy = PyDict_Check(container) ? snapshot_entries(recorder, contents, depth)
                                             : snapshot_items(recorder, contents, depth);
    Py_DECREF(contents);
    if (copy != NULL && PyTuple_Check(container))
        Py_SETREF(copy, PyObject_CallOneArg((PyObject *)Py_TYPE(container), copy));
    return copy;
}

/* What will print later as the value does now. NULL if printing it could run the program's code, or show a
 * later state. */
static PyObject *snapshot(bl_recorder *recorder, PyObject *value, int depth) {
    if (bl_is_scalar(value) || bl_is_atom(value))
        return Py_NewRef(value);
    PyObject *type = (PyObject *)bl_type_of(recorder, value);
    if (type == bl_object_at("torch:Tensor") || type == bl_object_at("torch.nn:Parameter"))
        /* An effect runs under the modes that the segment began with, and they would see it print. */
        return recorder->entry_mode_count > 0 || bl_has_torch_function(recorder, value)
                   ? NULL
                   : bl_record_snapshot(recorder, value).value;
    bool is_container = PyTuple_CheckExact(value) || PyList_CheckExact(value) || PyDict_CheckExact(value) ||
                        type == bl_object_at("torch:Size");
    return is_container && depth < MAX_DEPTH ? snapshot_container(recorder, value, depth) : NULL;
}

static bool is_keyword(const bl_call *call, Py_ssize_t index, const char *name) {
    return index >= call->count &&
           bl_is_text(PyTuple_GET_ITEM(call->keyword_names, index - call->count), name);
}

static bool snapshot_arguments(bl_recorder *recorder, bl_owned_call *copy, Py_ssize_t first) {
    PyObject **values = PySequence_Fast_ITEMS(copy->values);
    for (Py_ssize_t index = first; index < bl_call_total(&copy->call); index++) {
        if (is_keyword(&copy->call, index, "exc_info") || is_keyword(&copy->call, index, "stack_info"))
            return false;
        PyObject *value = snapshot(recorder, values[index], 0);
        if (value == NULL)
            return false;
        Py_SETREF(values[index], value);
    }
    return true;
}

/* The frames that a callee can look at: the caller alone, unless it may skip some. */
static PyObject *describe_callers(bl_recorder *recorder, bool may_skip) {
    const bl_machine *machine = recorder->machine;
    const bl_activation *top = bl_machine_visible_top(machine);
    PyObject *callers = PyList_New(0);
    may_skip |= top != NULL && top->frame->f_globals == PyModule_GetDict(bl_object_at("logging:"));
    for (const bl_activation *activation = machine->stack.items;
         callers != NULL && top != NULL && activation <= top; activation++) {
        if (activation->bytecode->author == BL_POLYFILL || (activation != top && !may_skip))
            continue;
        const bl_frame *frame = activation->frame;
        PyObject *function = (PyObject *)bl_frame_function(frame);
        /* One code object can run under many globals, and each has its own registry of warnings. */
        if (bl_source_of(recorder, function) != NULL)
            (void)bl_read_field(recorder, function, offsetof(PyFunctionObject, func_globals));
        else
            (void)bl_source_constant(recorder, frame->f_globals);
        PyObject *place = Py_BuildValue("OOi", bl_frame_code(frame), frame->f_globals, bl_frame_unit(frame));
        if (place == NULL || PyList_Append(callers, place) < 0)
            Py_CLEAR(callers);
        Py_XDECREF(place);
    }
    if (callers != NULL)
        Py_SETREF(callers, PyList_AsTuple(callers));
    return callers;
}

static bl_step run_with_originals(const bl_recorder *recorder, const bl_call *call) {
    bl_owned_call real;
    if (bl_call_copy(call, &real) < 0)
        return bl_step_of(NULL);
    PyObject **values = PySequence_Fast_ITEMS(real.values);
    for (Py_ssize_t index = 0; index < bl_call_total(call); index++)
        Py_SETREF(values[index], Py_NewRef(bl_original(recorder, values[index])));
    bl_step step = bl_step_of(bl_call_run(&real.call));
    bl_owned_call_release(&real);
    return step;
}

/* The arguments before `first` are passed as they are. */
static bl_step record_output(bl_recorder *recorder, const bl_call *call, Py_ssize_t first, bool may_skip) {
    PyObject *callers = describe_callers(recorder, may_skip);
    PyObject *prefix[] = {callers, call->callable,
                          call->keyword_names != NULL ? call->keyword_names : Py_None};
    bl_owned_call effect;
    if (callers == NULL || bl_call_prepend(call, NULL, prefix, 3, &effect) < 0) {
        Py_XDECREF(callers);
        return bl_step_of(NULL);
    }
    bl_step step;
    if (snapshot_arguments(recorder, &effect, first + 3)) {
        step = run_with_originals(recorder, call);
        recorder->ran_outside = step.kind == BL_STEP_RAISED;
        recorder->cause = (bl_cause){.reason = BL_REASON_EXCEPTION};
    } else {
        bl_clear_own_error();
        step = bl_stop(recorder, BL_REASON_FOR_REAL, "%s is given an object that may change",
                       bl_callable_name(call->callable));
    }
    if (step.kind == BL_STEP_VALUE) {
        bl_add_effect(recorder, bl_build_call_from, recorder->entry_visible_count, effect.call.arguments,
                      bl_call_total(&effect.call));
        recorder->observed_effects = recorder->effects.count;
    }
    bl_owned_call_release(&effect);
    Py_DECREF(callers);
    return step;
}

static bl_step stop_for_output(bl_recorder *recorder, const bl_call *call) {
    return bl_stop(recorder, BL_REASON_OUTPUT, "%s", bl_callable_name(call->callable));
}

/* Guards the answer that the function gives at entry. The segment's own writes may have changed it since. */
static bool is_plain(bl_recorder *recorder, const char *path, PyObject *const *operands, int count) {
    bl_step at_entry = bl_read_call(recorder, bl_object_at(path), operands, count);
    PyObject *now = at_entry.value == Py_True
                        ? PyObject_Vectorcall(bl_object_at(path), operands, (size_t)count, NULL)
                        : NULL;
    bl_clear_own_error();
    Py_XDECREF(at_entry.value);
    Py_XDECREF(now);
    return now == Py_True;
}

/* The segment may have sent the output to an object that it made, or that it goes on to read. */
static bool has_written_to(const bl_recorder *recorder, const char *module) {
    const bl_source *namespace = bl_source_of(recorder, PyModule_GetDict(bl_object_at(module)));
    return namespace != NULL && namespace->is_written;
}

BL_HANDLER(print) {
    (void)detail;
    return stop_for_output(recorder, call);
}

BL_HANDLER(log) {
    if (call->count == 0 || bl_source_of(recorder, call->arguments[0]) == NULL ||
        has_written_to(recorder, "sys:") || !is_plain(recorder, detail, call->arguments, 1))
        return stop_for_output(recorder, call);
    return record_output(recorder, call, 1, bl_call_keyword_count(call) > 0);
}

/* The list of catch_warnings(record=True), or NULL. */
static PyObject *warning_log(void) {
    PyObject *show = PyDict_GetItemString(PyModule_GetDict(bl_object_at("warnings:")), "_showwarnmsg_impl");
    PyObject *log;
    return show != NULL && bl_unbind(show, &log) == bl_object_at("builtins:list.append") ? log : NULL;
}

BL_HANDLER(warn) {
    if (has_written_to(recorder, "warnings:") || has_written_to(recorder, "sys:") ||
        !is_plain(recorder, detail, NULL, 0))
        return stop_for_output(recorder, call);
    recorder->warning_log = warning_log();
    return record_output(recorder, call, 0, bl_call_total(call) > 2 || bl_call_keyword_count(call) > 0);
}

BL_HANDLER(tensor_text) {
    (void)detail;
    if (!bl_call_takes(call, 1, 2) || (call->count == 2 && !bl_specialize(recorder, call->arguments[1])))
        return bl_stop_for_real(recorder, call);
    PyObject *operands[] = {snapshot(recorder, call->arguments[0], 0), call->arguments[call->count - 1]};
    if (operands[0] == NULL) {
        bl_clear_own_error();
        return bl_stop(recorder, BL_REASON_DATA_DEPENDENT, "a tensor is formatted");
    }
    bl_step step = bl_defer(recorder, call->callable, operands, call->count, bl_call_run(call));
    Py_DECREF(operands[0]);
    return step;
}

static bool shows_tensor(const bl_recorder *recorder, PyObject *const *values, Py_ssize_t count, int depth) {
    for (Py_ssize_t index = 0; index < count; index++) {
        PyObject *value = values[index];
        if (bl_torch_is_tensor(value) || bl_is_deferred(recorder, value) ||
            (PyTuple_CheckExact(value) && depth < MAX_DEPTH &&
             shows_tensor(recorder, PySequence_Fast_ITEMS(value), PyTuple_GET_SIZE(value), depth + 1)))
            return true;
    }
    return false;
}

/* Whether a field, such as {0.name}, reads an attribute. */
static bool has_attribute_field(PyObject *template) {
    for (const char *field = strchr(bl_text_of(template), '{'); field != NULL; field = strchr(field + 1, '{'))
        if (field[1 + strcspn(field + 1, ".!:{}")] == '.')
            return true;
    return false;
}

/* Whether the text could depend on more of an argument than its guards or its snapshot hold. */
static bool reads_unguarded(bl_recorder *recorder, const bl_call *call) {
    bool has_object = false;
    for (Py_ssize_t index = 1; index < bl_call_total(call); index++) {
        /* It can be renamed. */
        if (PyType_Check(call->arguments[index]))
            return true;
        has_object |= !bl_is_scalar(call->arguments[index]);
    }
    return has_object && call->callable == bl_object_at("builtins:str.format") &&
           (bl_specialize_name(recorder, call->arguments[0]) == NULL ||
            has_attribute_field(call->arguments[0]));
}

static bool fails_on_some_data(const bl_call *call) {
    if (call->callable == bl_object_at("builtins:str.format"))
        return false;
    PyObject *answer =
        PyObject_Vectorcall(bl_object_at(".output:fails_on_nan"), call->arguments, (size_t)call->count, NULL);
    Py_XDECREF(answer);
    return answer != Py_False;
}

BL_HANDLER(interpolate) {
    if (reads_unguarded(recorder, call))
        return bl_stop_for_real(recorder, call);
    if (bl_call_keyword_count(call) > 0 || !shows_tensor(recorder, call->arguments + 1, call->count - 1, 0))
        return bl_handle_scalar_method(recorder, call, detail);
    bl_owned_call copy;
    if (bl_call_copy(call, &copy) < 0)
        return bl_step_of(NULL);
    bool can_defer = bl_specialize_name(recorder, call->arguments[0]) != NULL &&
                     snapshot_arguments(recorder, &copy, 1) && !fails_on_some_data(call);
    bl_clear_own_error();
    bl_step step =
        can_defer ? bl_defer(recorder, call->callable, copy.call.arguments, call->count, bl_call_run(call))
                  : bl_stop_for_real(recorder, call);
    bl_owned_call_release(&copy);
    return step;
}
