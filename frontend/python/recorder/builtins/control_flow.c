#include "frontend/python/recorder/builtins/control_flow.h"

#include "frontend/python/cpython/signals.h"
#include "frontend/python/recorder/core/names.h"
#include "frontend/python/recorder/core/stops.h"
#include "frontend/python/recorder/core/values.h"
#include "frontend/python/recorder/exits/program_state.h"
#include "frontend/python/recorder/exits/safe_point.h"

static bl_step stop(bl_recorder *recorder, const char *why) {
    return bl_stop(recorder, BL_REASON_CONTROL_FLOW, "%s", why);
}

static bl_open_body *innermost(const bl_recorder *recorder) {
    return &recorder->bodies.items[recorder->bodies.count - 1];
}

static void release(bl_open_body *body) {
    bl_program_state_free(body->state);
    Py_XDECREF(body->roots);
}

BL_HANDLER(begin_body) {
    if (recorder->options->compiles_nothing)
        return bl_step_of(PyLong_FromLong(0));
    if (recorder->modes.modes.count > 0)
        return stop(recorder, "a torch function mode is active");
    if (recorder->transform_depth > 0)
        return stop(recorder, "it is inside a torch.func transform");
    if (recorder->bodies.count == 0)
        bl_mark_safe_point(recorder);
    recorder->has_used_tensors = true;
    bl_open_body body = {Py_NewRef(call->arguments[0]),
                         bl_capture_program_state(recorder, call->arguments[0]),
                         recorder->interpreter->defers_signals};
    PyObject *watcher =
        body.state != NULL ? PyObject_CallOneArg(bl_object_at(rule->helper), call->arguments[1]) : NULL;
    bool is_open = watcher != NULL && BL_APPEND(recorder->bodies, body);
    if (is_open && !bl_tensors_begin_body(recorder->tensors, watcher))
        bl_abandon(recorder);
    Py_XDECREF(watcher);
    if (!is_open) {
        release(&body);
        bl_clear_own_error();
        return stop(recorder, "its function holds an object whose changes cannot be seen");
    }
    /* What a handler raises would be taken for a failure of the body. */
    recorder->interpreter->defers_signals = true;
    recorder->must_interpret_bodies = recorder->bodies.count > 1;
    return bl_step_of(PyLong_FromSize_t(recorder->bodies.count));
}

BL_HANDLER(is_speculating) {
    (void)call;
    return bl_step_of_bool(recorder->bodies.count > 0);
}

BL_HANDLER(give_up_body) {
    (void)call;
    return stop(recorder, "its function raises an exception, or returns what does not fit");
}

/* Returns the tensors if they are in the recording, and otherwise drops them. */
static bl_step step_for(PyObject *tensors, bool are_recorded) {
    if (are_recorded)
        return bl_step_of(tensors);
    Py_XDECREF(tensors);
    return (bl_step){.kind = BL_STEP_STOP};
}

BL_HANDLER(body_parameters) {
    if (!bl_tensors_can_enter_body(recorder->tensors, call->arguments[0], &recorder->cause))
        return (bl_step){.kind = BL_STEP_STOP};
    PyObject *copies = PyObject_CallOneArg(bl_object_at(rule->helper), call->arguments[0]);
    if (copies == NULL)
        return bl_step_of(NULL);
    return step_for(copies, bl_tensors_add_parameters(recorder->tensors, copies, &recorder->cause));
}

BL_HANDLER(cut_arm) {
    return step_for(Py_NewRef(Py_None),
                    bl_tensors_cut_arm(recorder->tensors, call->arguments[0], &recorder->cause));
}

/* The level differs if the program has caught an exception from an inner body. */
static bool can_end(bl_recorder *recorder, PyObject *level) {
    bool is_same = PyLong_AsSize_t(level) == recorder->bodies.count;
    if (is_same) {
        bl_program_state *state = bl_capture_program_state(recorder, innermost(recorder)->roots);
        is_same = state != NULL && bl_program_states_agree(innermost(recorder)->state, state);
        bl_program_state_free(state);
    }
    if (!is_same)
        (void)stop(recorder, "its function has side effects");
    return is_same;
}

static void end_body(bl_recorder *recorder) {
    recorder->interpreter->defers_signals = innermost(recorder)->deferred_signals;
    release(innermost(recorder));
    recorder->bodies.count--;
    bl_tensors_end_body(recorder->tensors);
}

/* The graph has the loop or the branch. The recorded call gets its results from torch. */
static bl_step end_with_results(bl_recorder *recorder, const bl_call *call, const bl_rule *rule) {
    bool is_real = recorder->bodies.count == 1;
    /* The program's own loop may never end. */
    if (is_real)
        bl_signals_allow();
    PyObject *results =
        PyObject_CallFunction(bl_object_at(rule->helper), "OO", call->arguments[1],
                              is_real && recorder->must_interpret_bodies ? Py_True : Py_False);
    (void)bl_signals_hold();
    if (results == NULL) {
        recorder->is_abandoned = true;
        if (is_real)
            end_body(recorder);
        return bl_step_of(NULL);
    }
    bool are_recorded = bl_tensors_add_results(recorder->tensors, results, &recorder->cause);
    if (are_recorded)
        end_body(recorder);
    return step_for(results, are_recorded);
}

BL_HANDLER(end_branch) {
    return can_end(recorder, call->arguments[0]) &&
                   bl_tensors_add_branch(recorder->tensors, call->arguments[2], &recorder->cause)
               ? end_with_results(recorder, call, rule)
               : (bl_step){.kind = BL_STEP_STOP};
}

BL_HANDLER(end_loop) {
    PyObject *const *arguments = call->arguments;
    bool is_reversed = bl_specialize(recorder, arguments[5]) && PyObject_IsTrue(arguments[5]) > 0;
    return can_end(recorder, arguments[0]) &&
                   bl_tensors_add_loop(recorder->tensors, arguments[2], arguments[3], arguments[4],
                                       is_reversed, &recorder->cause)
               ? end_with_results(recorder, call, rule)
               : (bl_step){.kind = BL_STEP_STOP};
}

BL_HANDLER(end_in_line) {
    if (!can_end(recorder, call->arguments[0]))
        return (bl_step){.kind = BL_STEP_STOP};
    end_body(recorder);
    return bl_step_borrowing(Py_None);
}

void bl_blame_open_body(bl_recorder *recorder) {
    bl_cause cause = recorder->cause;
    const bl_reason_info *reason = &bl_reason_table[cause.reason];
    if (cause.reason != BL_REASON_CONTROL_FLOW && reason->consequence != BL_GRAPH_BREAK &&
        reason->consequence != BL_FALLBACK)
        (void)bl_stop(recorder, BL_REASON_CONTROL_FLOW, "%s%s%s", reason->text,
                      cause.detail[0] != '\0' ? ": " : "", cause.detail);
}

void bl_release_open_bodies(bl_recorder *recorder) {
    for (size_t index = 0; index < recorder->bodies.count; index++)
        release(&recorder->bodies.items[index]);
    bl_free(recorder->bodies.items);
}

void bl_abandon_bodies(bl_interpreter *interpreter, const bl_step *outcome) {
    if (outcome != NULL)
        Py_XDECREF(outcome->value);
    else
        (void)bl_begin_instruction(bl_interpreter_top(interpreter));
    bl_clear_own_error();
    PyErr_SetNone(bl_object_at(".control_flow:Abandoned"));
    bl_interpreter_complete(interpreter, bl_step_of(NULL));
}
