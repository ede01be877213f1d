/* Runs a torch call again on proxies, and pairs what comes out with the real result. */
#ifndef BL_FRONTEND_PYTHON_TORCH_RECORD_REPLAY_H
#define BL_FRONTEND_PYTHON_TORCH_RECORD_REPLAY_H

#include "frontend/python/torch/record/dispatch.h"

/* Gives the call's outputs their traced tensors. On failure the cause says why, the caller rewinds the
 * trace, and an exception is set only if it must not be swallowed. */
bool bl_replay(bl_recorded_call *call);
/* The same in parts, for calls that share their proxies. The state must be ended even if it could not be
 * begun. */
bool bl_replay_begin(bl_replay_state *state, bl_tensor_recording *recording);
bool bl_replay_with(bl_replay_state *state, bl_recorded_call *call);
void bl_replay_end(bl_replay_state *state);
/* Runs the call's callable on proxies alone. It returns a tuple of tensors, and of None, which gives NULL. */
bool bl_replay_function(bl_recorded_call *call, bl_traced_tensor *const *inputs, size_t count,
                        bl_traced_tensor ***results, size_t *result_count);

#endif
