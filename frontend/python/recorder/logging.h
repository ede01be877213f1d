/* Logger calls, print and warnings.warn are effects. What they are given is neither guarded nor formatted
 * until the effect runs. */
#ifndef BL_RECORDER_LOGGING_H
#define BL_RECORDER_LOGGING_H

#include "frontend/python/recorder/calls.h"

BL_HANDLER(log);
/* For these two, `detail` names the function that a check asks whether they could raise. */
BL_HANDLER(print);
BL_HANDLER(warn);
/* Tensor.__format__ and __repr__. The text is deferred until the kernels have run. */
BL_HANDLER(tensor_text);
/* str.format and %. If they are given tensors, their text is deferred too. */
BL_HANDLER(interpolate);

#endif
