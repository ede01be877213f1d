/* What the rest of the bridge needs of ambient state, beyond bridge.h. */
#ifndef BL_FRONTEND_PYTHON_TORCH_AMBIENT_H
#define BL_FRONTEND_PYTHON_TORCH_AMBIENT_H

#include "frontend/python/torch/settings.h"

int bl_ambient_initialize(void);
bl_settings bl_ambient_settings(const bl_ambient *ambient);
/* Puts the thread in the state in which a recorded call ran, with torch function handling off. `saved` is for
 * bl_ambient_leave. */
void bl_ambient_enter(const bl_ambient *recorded, bl_ambient *saved);
void bl_ambient_leave(const bl_ambient *saved);
/* The state for a replay: inference mode would leave operators undecomposed, and no_dispatch() would hand the
 * proxies to real kernels. */
bl_ambient bl_ambient_for_replay(const bl_ambient *ambient);

/* The state in which operators from the tape run again: they have been through autocast already. */
bl_ambient bl_ambient_for_autograd(const bl_ambient *ambient);
/* True if nothing changes what an operator does: no autocast, inference mode, foreign transform or
 * replaced kernel. */
bool bl_ambient_is_plain(const bl_ambient *ambient);

#endif
