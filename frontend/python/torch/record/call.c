/* Records one torch call. For `x.relu()`:
 *
 * 1. x is looked up by identity, and becomes a guarded input if it is new (call_operands.c).
 * 2. The call runs for real, once. The program goes on with that result.
 * 3. It runs again on a proxy for x, and aten.relu is lowered into the graph (replay.c).
 * 4. The traced result's dtype, layout and aliasing are compared with the real one's (call_verify.c).
 * 5. The result is entered in the recording (call_commit.c).
 *
 * If step 3 or 4 fails, the graph is rewound and the call is tried as a host call. If that fails too, the
 * segment ends here. */
#include "frontend/python/torch/record/call.h"

#include "frontend/python/cpython/signals.h"
#include "frontend/python/torch/abi/overrides.h"
#include "frontend/python/torch/abi/settings.h"
#include "frontend/python/torch/record/autograd.h"
#include "frontend/python/torch/record/determinism.h"
#include "frontend/python/torch/record/host_calls.h"
#include "frontend/python/torch/record/replay.h"
#include "frontend/python/torch/record/transforms.h"
#include "frontend/python/torch/record/warnings.h"
#include "frontend/python/torch/record/wrappers.h"
#include "frontend/python/torch/run/random.h"

static bool attempt(bl_recorded_call *call, bool (*trace)(bl_recorded_call *)) {
    bl_tensor_recording *recording = call->recording;
    bl_tensor_mark mark = bl_tensor_trace_mark(&recording->trace);
    size_t tape_length = bl_tape_length(recording), step_count = recording->host_steps.count;
    size_t node_count = recording->trace.graph != NULL ? recording->trace.graph->nodes.count : 0;
    if (trace(call) && bl_verify_call(call) && bl_commit_call(call)) {
        bl_add_call_cost(call, node_count);
        return true;
    }
    bl_tensor_trace_rewind(&recording->trace, mark);
    bl_shapes_clear_error(recording->shapes);
    bl_tape_truncate(recording, tape_length);
    call->rebased.count = 0;
    while (recording->host_steps.count > step_count)
        bl_host_step_destroy(recording->host_steps.items[--recording->host_steps.count]);
    for (size_t index = 0; index < call->outputs.count; index++)
        call->outputs.items[index].traced = NULL;
    for (size_t index = 0; index < call->operands.count; index++)
        call->operands.items[index].record->traced->layout = call->operands.items[index].layout.access;
    return false;
}

static bool has_wrappers(const bl_recorded_call *call) {
    return call->wrappers.count > 0 || call->made_wrappers.count > 0 || call->treatment == BL_TREAT_CONSTRUCT;
}

static bool trace_natively(bl_recorded_call *call) {
    if (call->treatment == BL_TREAT_JOIN)
        return bl_tape_add_join(call);
    if (call->recording->transform != NULL)
        return bl_replay_in_transform(call);
    if (has_wrappers(call))
        return bl_replay(call);
    if (call->treatment == BL_TREAT_ALIAS)
        return bl_trace_alias(call);
    return call->treatment == BL_TREAT_LITERAL ? bl_trace_literal(call) : bl_replay(call);
}

/* Some of DTensor's work has a native form at constant sizes only. A collective has none. */
static bool attempt_natively(bl_recorded_call *call) {
    if (attempt(call, trace_natively))
        return true;
    call->operator_count = 0;
    return !PyErr_Occurred() && call->cause->reason != BL_REASON_IRREVERSIBLE_OPERATOR &&
           call->recording->transform == NULL && bl_specialize_for_wrappers(call) &&
           attempt(call, trace_natively);
}

static bool leaves_memory_unwritten(const bl_recorded_call *call) {
    return call->treatment == BL_TREAT_LEGACY_EMPTY || strstr(call->name, "empty") != NULL ||
           strstr(call->name, "resize") != NULL;
}

static bool record_effects(bl_recorded_call *call, bool warned) {
    bl_tensor_recording *recording = call->recording;
    if (!bl_gather_outputs(call) || !bl_tape_admit(call))
        return false;
    if (recording->body != NULL && call->is_differentiable)
        return bl_blame(call->cause, BL_REASON_CONTROL_FLOW, "%s needs a gradient", call->name);
    bl_note_origin(call);
    size_t step_count = recording->host_steps.count;
    if (warned) {
        bl_blame(call->cause, BL_REASON_NO_LOWERING, "%s, which warns", call->name);
    } else if (recording->is_deterministic && leaves_memory_unwritten(call)) {
        bl_blame(call->cause, BL_REASON_NO_LOWERING, "%s, which deterministic mode fills", call->name);
    } else if (bl_operator_is_off(call->name)) {
        bl_blame(call->cause, BL_REASON_NO_LOWERING, "%s, which has failed the self-test", call->name);
    } else if (attempt_natively(call)) {
        recording->operation_count += call->operator_count > 0;
        recording->native_count += call->operator_count;
        if (recording->host_steps.count > step_count) {
            bl_blame(call->cause, BL_REASON_RANDOM_OPERATOR, "the mask of %s", call->name);
            recording->hooks.note(recording->hooks.context, call->cause);
        }
        return true;
    }
    if (PyErr_Occurred() || recording->body != NULL ||
        bl_reason_table[call->cause->reason].consequence != BL_HOST_CALL)
        return false;
    /* A wrapper's dispatch may do what cannot be undone, and only eager knows a host call's gradient. */
    if (has_wrappers(call) || call->is_differentiable || call->is_unrepeatable ||
        recording->transform != NULL) {
        call->cause->reason = BL_REASON_OPAQUE_OPERATOR;
        return false;
    }
    bl_cause why = *call->cause;
    if (!attempt(call, bl_trace_host_call)) {
        if (call->cause->reason == BL_REASON_REPLAY_MISMATCH)
            call->cause->reason = BL_REASON_OPAQUE_OPERATOR;
        return false;
    }
    recording->operation_count++;
    recording->hooks.note(recording->hooks.context, &why);
    return true;
}

static bool record_effects_and_leaf(bl_recorded_call *call, bool warned) {
    PyObject *given = call->keywords, *without_gradient = bl_tape_begin_factory(call);
    if (without_gradient == NULL)
        return record_effects(call, warned);
    call->keywords = without_gradient;
    bool is_recorded = record_effects(call, warned);
    call->keywords = given;
    Py_DECREF(without_gradient);
    return bl_tape_end_factory(call, is_recorded);
}

/* Long attention takes little memory in the recorded call too, unless hooks see what it saves. */
static PyObject *real_callable(const bl_recorded_call *call) {
    bool is_attention = strcmp(call->name, "scaled_dot_product_attention") == 0 ||
                        strcmp(call->name, "long_multi_head_attention") == 0;
    bool is_restated =
        is_attention && bl_can_compile_gradients() && call->recording->recomputation.number == 0;
    return is_restated ? PyMethod_New(PyDict_GetItemString(bl_torch.restated, call->name), call->callable)
                       : Py_NewRef(call->callable);
}

/* Returns whether the call has reached a kernel from torch.library. */
static bool run_for_real(bl_recorded_call *call) {
    PyObject *after, *drawn = bl_draws_find(call->recording->draws, ++call->recording->call_count, &after);
    call->random_state = drawn != NULL ? Py_NewRef(drawn) : bl_random_state();
    PyObject *callable = call->recording->body != NULL ? bl_watched_callable(call) : real_callable(call);
    if (callable != NULL && call->recording->body == NULL)
        Py_SETREF(callable, bl_random_redrawing(callable, drawn, after));
    bool is_overridden = bl_is_overridden(call->name);
    if (callable != NULL && bl_overrides_fingerprint() != 0)
        call->result = bl_call_noting_python(callable, call->arguments, call->keywords, &is_overridden);
    else if (callable != NULL)
        call->result = PyObject_Call(callable, call->arguments, call->keywords);
    Py_XDECREF(callable);
    return is_overridden;
}

/* Whether the real call has had no side effect, so that it can be run a second time. */
static bool had_no_effect(const bl_recorded_call *call) {
    for (size_t index = 0; index < call->operands.count; index++) {
        if (bl_may_have_written(call, &call->operands.items[index]))
            return false;
    }
    /* A checkpoint's hooks have counted what it saved. */
    return call->recording->recomputation.number == 0 && call->treatment != BL_TREAT_JOIN &&
           call->cause->reason != BL_REASON_IRREVERSIBLE_OPERATOR && !bl_random_has_moved(call->random_state);
}

/* Torch issues some warnings once in a process, and a cached call has no need to repeat those. */
static bool warns_every_time(const bl_recorded_call *call) {
    if (has_wrappers(call) || !had_no_effect(call) || (bl_is_grad_enabled() && !bl_can_compile_gradients()))
        return true;
    bl_warning_watch watch;
    bl_warnings_watch(&watch, true);
    PyObject *result = PyObject_CallFunctionObjArgs(bl_torch.call_from_here, call->callable, call->arguments,
                                                    call->keywords, NULL);
    bool warned = bl_warnings_unwatch(&watch) || result == NULL;
    Py_XDECREF(result);
    bl_clear_own_error();
    return warned;
}

static bl_tensor_outcome record_operator(bl_recorded_call *call) {
    bl_tensor_recording *recording = call->recording;
    if (!bl_gather_arguments(call) || (recording->is_deterministic && !bl_prepare_to_run_again(call)))
        return BL_TENSOR_REFUSED;
    if (recording->options.exports)
        bl_keep_originals(call);
    bl_warning_watch watch;
    bl_warnings_watch(&watch, false);
    bool is_overridden = run_for_real(call);
    bool warned = bl_warnings_unwatch(&watch);
    if (call->result == NULL) {
        bl_blame(call->cause, BL_REASON_EXCEPTION, "%s", call->name);
        if (recording->body != NULL)
            bl_blame_refusal_in_body(call);
    } else if (is_overridden) {
        bl_blame(call->cause, BL_REASON_IRREVERSIBLE_OPERATOR, "%s, with a kernel from torch.library",
                 call->name);
    } else if (bl_below_transform(call, record_effects_and_leaf, warned && warns_every_time(call))) {
        recording->is_incomparable |= leaves_memory_unwritten(call);
        bl_note_stale_casts(call);
        return BL_TENSOR_RECORDED;
    } else if (PyErr_Occurred()) {
        Py_CLEAR(call->result);
    } else if (recording->is_deterministic && !warned && had_no_effect(call)) {
        /* It runs again after the segment, on the results of the kernels. */
        Py_CLEAR(call->result);
        recording->call_count--;
        return BL_TENSOR_REFUSED;
    }
    for (size_t index = 0; index < call->operands.count; index++) {
        const bl_tensor_operand *operand = &call->operands.items[index];
        recording->is_incomparable |= bl_operand_version_moved(operand) || operand->record->is_inference ||
                                      call->treatment == BL_TREAT_STATISTICS || has_wrappers(call);
    }
    return BL_TENSOR_RAN_OUTSIDE;
}

static bool is_refused(bl_recorded_call *call) {
    static const struct {
        bl_treatment treatment;
        bl_reason reason;
    } refusals[] = {
        {BL_TREAT_BRANCH, BL_REASON_TENSOR_BRANCH},
        {BL_TREAT_NUMBER, BL_REASON_DATA_DEPENDENT},
        {BL_TREAT_ESCAPE, BL_REASON_TENSOR_ESCAPE},
        {BL_TREAT_OPAQUE, BL_REASON_OPAQUE_OPERATOR},
        {BL_TREAT_IRREVERSIBLE, BL_REASON_IRREVERSIBLE_OPERATOR},
    };
    if (call->treatment == BL_TREAT_LEVEL && call->recording->transform == NULL)
        return !bl_blame(call->cause, BL_REASON_OPAQUE_OPERATOR, "%s", call->name);
    for (size_t index = 0; index < BL_COUNT_OF(refusals); index++) {
        if (refusals[index].treatment == call->treatment)
            return !bl_blame(call->cause, refusals[index].reason, "%s", call->name);
    }
    if (call->recording->body != NULL && call->treatment == BL_TREAT_SET_REQUIRES_GRAD)
        return !bl_blame(call->cause, BL_REASON_CONTROL_FLOW, "%s", call->name);
    return false;
}

/* `named` is the callable, or the descriptor that it is a method of. */
static bl_tensor_outcome record_call(bl_recorded_call *call, PyObject *named, PyObject **result) {
    call->treatment = bl_callable_treatment(named, call->name, sizeof call->name);
    /* With no argument, `type` is a query. */
    if (strcmp(call->name, "type") == 0 && bl_call_argument(call, 1, "dtype") == NULL)
        call->treatment = BL_TREAT_GUARDED;
    if (call->treatment == BL_TREAT_LEGACY) {
        call->treatment = bl_legacy_treatment(call);
        call->is_unrepeatable = true;
    }
    *result = bl_read_known_tensor(call);
    if (*result == NULL && call->treatment == BL_TREAT_NUMBER)
        *result = bl_read_counter(call);
    if (*result != NULL)
        return BL_TENSOR_RECORDED;
    if (is_refused(call))
        return BL_TENSOR_REFUSED;
    bl_recording_sweep(call->recording);
    int32_t functions = bl_torch_disable_functions();
    bl_thread_state_read(&call->thread_state);
    bl_tensor_outcome outcome = call->treatment == BL_TREAT_LEVEL ? bl_record_level_call(call)
                                : bl_is_query(call->treatment)    ? bl_record_query(call)
                                                                  : record_operator(call);
    bl_torch_restore_functions(functions);
    bl_free(call->operands.items);
    bl_free(call->varyings.items);
    bl_free(call->outputs.items);
    bl_free(call->rebased.items);
    Py_XDECREF(call->random_state);
    bl_release_wrappers(call);
    *result = call->result;
    return outcome;
}

bl_tensor_outcome bl_tensors_call(bl_tensor_recording *recording, PyObject *callable, PyObject *arguments,
                                  PyObject *keywords, PyObject **result, bl_cause *cause) {
    bl_recorded_call call = {.recording = recording,
                             .callable = callable,
                             .arguments = arguments,
                             .keywords = keywords,
                             .cause = cause};
    return record_call(&call, callable, result);
}

bl_tensor_outcome bl_read_attribute(bl_tensor_recording *recording, PyObject *descriptor, PyObject *tensor,
                                    PyObject **result, bl_cause *cause) {
    bl_recorded_call call = {.recording = recording, .cause = cause};
    call.callable = PyObject_GetAttrString(descriptor, "__get__");
    call.arguments = call.callable != NULL ? PyTuple_Pack(1, tensor) : NULL;
    bl_tensor_outcome outcome = BL_TENSOR_REFUSED;
    if (call.arguments != NULL) {
        outcome = record_call(&call, descriptor, result);
    } else {
        bl_clear_own_error();
        bl_blame_memory(cause);
    }
    Py_XDECREF(call.callable);
    Py_XDECREF(call.arguments);
    return outcome;
}
