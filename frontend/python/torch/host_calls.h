/* Torch calls that a compiled segment makes for real, on tensors laid over the plan's buffers. */
#ifndef BL_FRONTEND_PYTHON_TORCH_HOST_CALLS_H
#define BL_FRONTEND_PYTHON_TORCH_HOST_CALLS_H

#include "frontend/python/torch/call.h"

/* Appends a step to the recording, and gives the call's products their traced tensors. */
bool bl_trace_host_call(bl_recorded_call *call);
/* The same for one operator inside a replay, which overwrites the proxy that is its first argument. The other
 * arguments are constants. */
bool bl_trace_host_fill(const bl_recorded_call *outer, PyObject *function, PyObject *arguments,
                        bl_traced_tensor *target);
/* The parameters are those of bl_host_call. False with an exception, or if a result is not as recorded. */
bool bl_host_step_run(const bl_host_step *step, const int64_t *symbols, void *const *operands,
                      void *const *results, int result_count);
void bl_host_step_destroy(bl_host_step *step);

/* The state of the default generator, or NULL with no exception. */
PyObject *bl_random_state(void);
/* Keeps any pending exception. */
void bl_random_restore(PyObject *state);

#endif
