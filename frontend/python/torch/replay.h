/* Runs a torch call again on proxies, under a dispatch mode that lowers each aten operator it is shown. */
#ifndef BL_FRONTEND_PYTHON_TORCH_REPLAY_H
#define BL_FRONTEND_PYTHON_TORCH_REPLAY_H

#include "frontend/python/torch/call.h"

int bl_replay_initialize(void);
/* Gives the call's products their traced tensors. On failure the cause says why, the caller rewinds the
 * trace, and an exception is set only if it must not be swallowed. */
bool bl_replay(bl_recorded_call *call);
/* Runs the call's callable on proxies alone. It returns a tuple of tensors, and of None, which gives NULL. */
bool bl_replay_function(bl_recorded_call *call, bl_traced_tensor *const *inputs, size_t count,
                        bl_traced_tensor ***results, size_t *result_count);
/* A tensor with this one's dtype, sizes and strides, and no data. */
PyObject *bl_proxy_create(bl_shapes *shapes, const bl_traced_tensor *traced, bool requires_grad);

#endif
