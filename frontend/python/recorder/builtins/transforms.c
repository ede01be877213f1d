#include "frontend/python/recorder/builtins/transforms.h"

#include "frontend/python/recorder/builtins/torch_calls.h"
#include "frontend/python/recorder/core/stops.h"
#include "frontend/python/recorder/exits/safe_point.h"

BL_HANDLER(begin_transform) {
    (void)call;
    if (recorder->transform_depth == 0) {
        if (recorder->modes.modes.count > 0 || recorder->bodies.count > 0)
            return bl_step_of_bool(false);
        Py_XDECREF(PyObject_CallNoArgs(bl_object_at(rule->helper)));
        bl_clear_own_error();
        if (PyErr_Occurred())
            return bl_step_of(NULL);
        bl_mark_safe_point(recorder);
        recorder->has_used_tensors = true;
        if (!bl_tensors_begin_transform(recorder->tensors, recorder->has_traces_to_spare))
            return bl_step_of_bool(false);
    }
    recorder->transform_depth++;
    return bl_step_of_bool(true);
}

BL_HANDLER(end_transform) {
    (void)call;
    /* It may have begun in an earlier segment. */
    if (recorder->transform_depth > 0 && --recorder->transform_depth == 0)
        recorder->is_abandoned |= !bl_tensors_end_transform(recorder->tensors);
    return bl_step_borrowing(Py_None);
}

BL_HANDLER(enter_in_transform) {
    return recorder->transform_depth > 0 ? bl_record_entry(recorder, call) : bl_split_at_call(recorder, call);
}

BL_HANDLER(call_in_transform) {
    return recorder->transform_depth > 0 && recorder->modes.modes.count == 0
               ? bl_record_torch_call(recorder, call, BL_TORCH_OPERATOR)
               : bl_split_at_call(recorder, call);
}

void bl_blame_open_transform(bl_recorder *recorder) {
    bl_cause cause = recorder->cause;
    if (recorder->transform_depth > 0)
        (void)bl_stop(recorder, cause.reason, "%s%sso torch runs the whole torch.func transform",
                      cause.detail, cause.detail[0] != '\0' ? ", " : "");
}
