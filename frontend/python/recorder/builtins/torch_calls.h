/* Calls into torch: through modes and __torch_function__ overrides, and on to the tensor recording. */
#ifndef BL_FRONTEND_PYTHON_RECORDER_BUILTINS_TORCH_CALLS_H
#define BL_FRONTEND_PYTHON_RECORDER_BUILTINS_TORCH_CALLS_H

#include "frontend/python/recorder/builtins/calls.h"

bl_torch_callable bl_classify_torch_callable(bl_recorder *recorder, PyObject *callable);
bl_step bl_record_torch_call(bl_recorder *recorder, const bl_call *call, bl_torch_callable kind);
/* Reads one of Tensor's C attributes, or sets it if `value` is not NULL. */
bl_step bl_record_tensor_attribute(bl_recorder *recorder, PyObject *descriptor, PyObject *tensor,
                                   PyObject *value);
/* A copy that later writes leave alone. */
bl_step bl_record_snapshot(bl_recorder *recorder, PyObject *tensor);
/* Whether a torch call on this value would reach a mode or an override. */
bool bl_has_torch_function(bl_recorder *recorder, PyObject *value);

BL_HANDLER(has_torch_function); /* Reads `takes_sequence`. */
BL_HANDLER(is_of_tensor_type);  /* isinstance(x, torch.FloatTensor) */
BL_HANDLER(push_mode);
BL_HANDLER(pop_mode);
BL_HANDLER(count_modes);
BL_HANDLER(mode_at);
BL_HANDLER(modes_are_enabled);
BL_HANDLER(is_compiling); /* Reads `is_from_torch`. */
BL_HANDLER(graph_break);  /* Likewise. */
BL_HANDLER(scripted);
BL_HANDLER(forward_mode);
BL_HANDLER(torch_disable);
BL_HANDLER(for_dynamo); /* A decorator's wrapper that only changes how Dynamo traces. */
BL_HANDLER(for_torch);  /* A polyfill if torch itself calls the function, which is otherwise entered. */
/* A polyfill that stands for a function of torch's. If its part is off, that function runs unrecorded. */
BL_HANDLER(without_overrides);
BL_HANDLER(restated);

#endif
