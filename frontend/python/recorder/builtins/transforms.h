/* The transforms of torch.func, with brushless/_polyfills/transforms.py. torch/record/transforms.h says how
 * they work. */
#ifndef BL_FRONTEND_PYTHON_RECORDER_BUILTINS_TRANSFORMS_H
#define BL_FRONTEND_PYTHON_RECORDER_BUILTINS_TRANSFORMS_H

#include "frontend/python/recorder/builtins/calls.h"

BL_HANDLER(begin_transform); /* Reads `helper`. */
BL_HANDLER(end_transform);
/* These two are for a Python function that is a split outside a transform. Inside one, the first enters it,
 * and the second records it as one torch call. */
BL_HANDLER(enter_in_transform);
BL_HANDLER(call_in_transform);

/* Says in the cause that the transform around it is left to torch. */
void bl_blame_open_transform(bl_recorder *recorder);

#endif
