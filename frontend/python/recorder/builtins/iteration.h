/* Handlers for starting and advancing iterators. */
#ifndef BL_FRONTEND_PYTHON_RECORDER_BUILTINS_ITERATION_H
#define BL_FRONTEND_PYTHON_RECORDER_BUILTINS_ITERATION_H

#include "frontend/python/recorder/builtins/calls.h"

BL_HANDLER(range);
BL_HANDLER(iter);
BL_HANDLER(fold);      /* min and max. Reads `polyfill`. */
BL_HANDLER(iter_slot); /* __iter__ and __reversed__ of a builtin container. */
BL_HANDLER(next);
BL_HANDLER(advance);
BL_HANDLER(send);
BL_HANDLER(parts);
BL_HANDLER(take_count);

#endif
