/* Torch calls that a compiled segment makes for real, on tensors laid over the plan's buffers. */
#ifndef BL_FRONTEND_PYTHON_TORCH_HOST_CALLS_H
#define BL_FRONTEND_PYTHON_TORCH_HOST_CALLS_H

#include "frontend/python/torch/call.h"

/* Whether the call's name and arguments say that it writes this operand. */
bool bl_is_named_as_written(const bl_recorded_call *call, const bl_operand *operand);
/* After the real call: whether it may have written the operand. */
bool bl_may_have_written(const bl_recorded_call *call, const bl_operand *operand);
/* Appends a step to the recording, and gives the call's products their traced tensors. */
bool bl_trace_host_call(bl_recorded_call *call);
/* The same for one operator inside a replay, which overwrites the proxy that is its first argument. The other
 * arguments are constants. */
bool bl_trace_host_fill(const bl_recorded_call *outer, PyObject *function, PyObject *arguments,
                        bl_traced_tensor *target);
/* The parameters are those of bl_host_call, and the run's log of draws. False, with no exception, if the call
 * raised or a result is not as recorded. */
bool bl_host_step_run(const bl_host_step *step, const int64_t *symbols, void *const *operands,
                      void *const *results, int result_count, PyObject **draws);
bool bl_host_step_is_random(const bl_host_step *step);
/* Until this is called, a run repeats the draws of the recorded call. */
void bl_host_step_forget_draws(bl_host_step *step);
void bl_host_step_destroy(bl_host_step *step);

#endif
