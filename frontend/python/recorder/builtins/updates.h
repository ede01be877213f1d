/* Handlers for methods on state that threads may share. See core/sharing.h. */
#ifndef BL_FRONTEND_PYTHON_RECORDER_BUILTINS_UPDATES_H
#define BL_FRONTEND_PYTHON_RECORDER_BUILTINS_UPDATES_H

#include "frontend/python/recorder/builtins/calls.h"

/* As BL_HANDLER(polyfill), for a method that is an update of its receiver. */
BL_HANDLER(update);
/* The same, for one that the program's next instructions may go on from: `counts[key] += 1`. */
BL_HANDLER(begin_update);
/* A Python method that reads a synchronisation object. No tensor work may come before it in its segment. */
BL_HANDLER(synchronize);
/* A Python function that is not safe beside other threads, where the polyfill takes its place. */
BL_HANDLER(beside_threads);

#endif
