#include "frontend/python/recorder/builtins/output.h"

#include "frontend/python/recorder/builtins/snapshots.h"
#include "frontend/python/recorder/cached/builders.h"
#include "frontend/python/recorder/core/effects.h"
#include "frontend/python/recorder/core/names.h"
#include "frontend/python/recorder/core/sources.h"
#include "frontend/python/recorder/core/stops.h"

/* The frames that a callee can look at: the caller alone, unless it may skip some. */
static PyObject *describe_callers(bl_recorder *recorder, bool may_skip) {
    const bl_interpreter *interpreter = recorder->interpreter;
    const bl_activation *top = bl_interpreter_visible_top(interpreter);
    PyObject *callers = PyList_New(0);
    may_skip |= top != NULL && top->frame->f_globals == PyModule_GetDict(bl_object_at("logging:"));
    for (const bl_activation *activation = interpreter->stack.items;
         callers != NULL && top != NULL && activation <= top; activation++) {
        if (activation->bytecode->kind == BL_POLYFILL_CODE || (activation != top && !may_skip))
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
    if (bl_snapshot_arguments(recorder, &effect, first + 3)) {
        step = run_with_originals(recorder, call);
        recorder->ran_outside = step.kind == BL_STEP_RAISED;
        (void)bl_stop(recorder, BL_REASON_EXCEPTION, "%s", bl_callable_name(call->callable));
    } else {
        bl_clear_own_error();
        step = bl_stop(recorder, BL_REASON_UNRECORDED, "%s is given an object that may change",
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

/* After a write such as `sys.stderr = buffer`, output may go to an object that the segment reads later. */
static bool has_written_to(const bl_recorder *recorder, const char *module) {
    const bl_source *namespace = bl_source_of(recorder, PyModule_GetDict(bl_object_at(module)));
    return namespace != NULL && namespace->contents.is_written;
}

BL_HANDLER(print) {
    return stop_for_output(recorder, call);
}

BL_HANDLER(log) {
    if (call->count == 0 || bl_source_of(recorder, call->arguments[0]) == NULL ||
        has_written_to(recorder, "sys:") || !is_plain(recorder, rule->helper, call->arguments, 1))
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
        !is_plain(recorder, rule->helper, NULL, 0))
        return stop_for_output(recorder, call);
    recorder->warning_log = warning_log();
    return record_output(recorder, call, 0, bl_call_total(call) > 2 || bl_call_keyword_count(call) > 0);
}
