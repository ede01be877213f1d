#include "frontend/python/recorder/builtins/recomputation.h"

#include "frontend/python/cpython/signals.h"
#include "frontend/python/recorder/core/stops.h"
#include "frontend/python/recorder/exits/program_state.h"
#include "frontend/python/recorder/exits/safe_point.h"

BL_HANDLER(begin_recomputed) {
    if (recorder->recomputed_depth == 0) {
        if (recorder->modes.modes.count > 0 || recorder->options->export != NULL)
            return bl_stop(recorder, BL_REASON_CHECKPOINT, "%s", "");
        recorder->has_used_tensors = true;
        if (!bl_tensors_can_recompute(recorder->tensors))
            return bl_stop(recorder, BL_REASON_CHECKPOINT, "saved-tensor hooks are active");
        bl_mark_safe_point(recorder);
    }
    bl_program_state *state =
        recorder->recomputed_depth == 0 ? bl_capture_program_state(recorder, call->arguments[0]) : NULL;
    if (state == NULL && recorder->recomputed_depth == 0)
        return bl_stop(recorder, BL_REASON_CHECKPOINT, "%s", "");
    /* The recorded call itself saves memory, as eager does. */
    PyObject *generator = PyObject_CallOneArg(bl_object_at(rule->helper), call->arguments[0]);
    if (generator == NULL || generator == Py_None) {
        bl_program_state_free(state);
        Py_XDECREF(generator);
        bl_clear_own_error();
        return bl_stop(recorder, BL_REASON_CHECKPOINT, "%s", "");
    }
    if (recorder->recomputed_depth++ == 0) {
        recorder->state_before = state;
        if (!bl_tensors_begin_recomputed(recorder->tensors, call->arguments[2]))
            bl_abandon(recorder);
    }
    if (call->arguments[1] != Py_True)
        bl_tensors_forbid_draws(recorder->tensors);
    return bl_step_of(generator);
}

BL_HANDLER(end_recomputed) {
    if (recorder->recomputed_depth == 0)
        return bl_stop(recorder, BL_REASON_CHECKPOINT, "%s", "");
    if (recorder->recomputed_depth == 1) {
        bl_program_state *state = bl_capture_program_state(recorder, call->arguments[0]);
        bool is_same = state != NULL && bl_program_states_agree(recorder->state_before, state);
        bl_program_state_free(state);
        if (!is_same)
            return bl_stop(recorder, BL_REASON_CHECKPOINT, "the function has side effects");
        if (!bl_tensors_end_recomputed(recorder->tensors, &recorder->cause))
            return (bl_step){.kind = BL_STEP_STOP};
        bl_program_state_free(recorder->state_before);
        recorder->state_before = NULL;
    }
    recorder->recomputed_depth--;
    return bl_step_of(bl_call_run(call));
}
