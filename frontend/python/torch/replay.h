/* Runs a torch call again on proxies, under a dispatch mode that lowers each aten operator it is shown. */
#ifndef BL_FRONTEND_PYTHON_TORCH_REPLAY_H
#define BL_FRONTEND_PYTHON_TORCH_REPLAY_H

#include "frontend/python/torch/call.h"

int bl_replay_initialize(void);
/* Gives the call's products their traced tensors. On failure the cause says why, the caller rewinds the
 * trace, and an exception is set only if it must not be swallowed. */
bool bl_replay(bl_recorded_call *call);
/* A tensor with this one's dtype, sizes and strides, and no data. */
PyObject *bl_proxy_create(bl_shapes *shapes, const bl_traced_tensor *traced, bool requires_grad);

#endif
