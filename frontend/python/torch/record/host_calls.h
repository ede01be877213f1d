/* Records a torch call that has no lowering as a host call (run/host_step.h). */
#ifndef BL_FRONTEND_PYTHON_TORCH_RECORD_HOST_CALLS_H
#define BL_FRONTEND_PYTHON_TORCH_RECORD_HOST_CALLS_H

#include "frontend/python/torch/record/call.h"

/* Whether the call's name and arguments say that it writes this operand. */
bool bl_is_named_as_written(const bl_recorded_call *call, const bl_tensor_operand *operand);
/* After the real call: whether it may have written the operand. */
bool bl_may_have_written(const bl_recorded_call *call, const bl_tensor_operand *operand);
/* Appends a step to the recording, and gives the call's outputs their traced tensors. */
bool bl_trace_host_call(bl_recorded_call *call);
/* The same for one operator inside a replay, which overwrites the proxy that is its first argument. The other
 * arguments are constants. */
bool bl_trace_host_fill(const bl_recorded_call *outer, PyObject *function, PyObject *arguments,
                        bl_traced_tensor *target);
#endif
