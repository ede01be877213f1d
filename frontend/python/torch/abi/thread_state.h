/* What the rest of the bridge needs of thread-local state, beyond bridge.h. */
#ifndef BL_FRONTEND_PYTHON_TORCH_ABI_THREAD_STATE_H
#define BL_FRONTEND_PYTHON_TORCH_ABI_THREAD_STATE_H

#include "frontend/python/torch/abi/settings.h"

int bl_thread_state_initialize(void);
bl_settings bl_thread_state_settings(const bl_thread_state *thread_state);
/* Puts the thread in the state in which a recorded call ran, with torch function handling off. `saved` is for
 * bl_thread_state_leave. */
void bl_thread_state_enter(const bl_thread_state *recorded, bl_thread_state *saved);
void bl_thread_state_leave(const bl_thread_state *saved);
/* The state for a replay: inference mode would leave operators undecomposed, and no_dispatch() would hand the
 * proxies to real kernels. */
bl_thread_state bl_thread_state_for_replay(const bl_thread_state *thread_state);

/* The state in which operators from the tape run again: they have been through autocast already. */
bl_thread_state bl_thread_state_for_autograd(const bl_thread_state *thread_state);
/* True if nothing changes what an operator does: no autocast, inference mode, foreign transform or
 * replaced kernel. */
bool bl_thread_state_is_plain(const bl_thread_state *thread_state);

#endif
