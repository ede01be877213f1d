/* Text that shows a tensor. It is deferred: the exit makes it, once the kernels have run. */
#ifndef BL_FRONTEND_PYTHON_RECORDER_BUILTINS_FORMATTING_H
#define BL_FRONTEND_PYTHON_RECORDER_BUILTINS_FORMATTING_H

#include "frontend/python/recorder/builtins/calls.h"

/* Tensor.__format__ and __repr__. */
BL_HANDLER(tensor_text);
/* str.format and %. */
BL_HANDLER(interpolate);

#endif
