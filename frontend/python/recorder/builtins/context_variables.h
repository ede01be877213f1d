/* Handlers for context variables. A polyfill may set one, and if the segment resets it too, neither is an
 * effect. Any other `set` or `reset` is a split. */
#ifndef BL_FRONTEND_PYTHON_RECORDER_BUILTINS_CONTEXT_VARIABLES_H
#define BL_FRONTEND_PYTHON_RECORDER_BUILTINS_CONTEXT_VARIABLES_H

#include "frontend/python/recorder/builtins/calls.h"

BL_HANDLER(context_get);
BL_HANDLER(context_set);
BL_HANDLER(context_reset);

#endif
