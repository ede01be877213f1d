#include "frontend/python/recorder/builtins/autograd.h"

#include "frontend/python/cpython/bytecode/flow.h"
#include "frontend/python/recorder/builtins/torch_calls.h"
#include "frontend/python/recorder/core/effects.h"
#include "frontend/python/recorder/core/names.h"
#include "frontend/python/recorder/core/sources.h"
#include "frontend/python/recorder/core/stops.h"
#include "frontend/python/recorder/core/values.h"

BL_HANDLER(join) {
    return recorder->transform_depth == 0 ? bl_record_torch_call(recorder, call, BL_TORCH_OPERATOR)
                                          : bl_split_at_call(recorder, call);
}

BL_HANDLER(watch_gradient) {
    const bl_activation *top = bl_interpreter_top(recorder->interpreter);
    bool gives_handle = PyFunction_Check(call->callable);
    Py_ssize_t count = gives_handle ? 2 : 1;
    /* An exit cannot rebuild the handle, and a body or a transform has no exit. */
    bool is_effect = bl_call_takes(call, count, count) && bl_can_write_exit(recorder) &&
                     (!gives_handle || (top != NULL && bl_discards_result(top->bytecode, top->offset))) &&
                     (PyObject *)bl_type_of(recorder, call->arguments[0]) == bl_object_at("torch:Tensor") &&
                     !bl_has_torch_function(recorder, call->arguments[0]) &&
                     bl_tensors_watch_gradient(recorder->tensors, call->arguments[0]);
    if (!is_effect)
        return bl_split_at_call(recorder, call);
    bl_step step = bl_step_of(bl_call_run(call));
    if (step.kind != BL_STEP_VALUE)
        return step;
    Py_DECREF(step.value);
    bl_add_call_effect(recorder, call);
    return bl_step_borrowing(Py_None);
}
