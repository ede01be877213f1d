/* Handlers for builtins that need more than a usage or a polyfill: numbers, identity, types and construction.
 * Most take a common case at once, and leave the rest to the rule's polyfill. */
#ifndef BL_FRONTEND_PYTHON_RECORDER_BUILTINS_OBJECTS_H
#define BL_FRONTEND_PYTHON_RECORDER_BUILTINS_OBJECTS_H

#include "frontend/python/recorder/builtins/calls.h"

BL_HANDLER(scalars);   /* Pure if every argument is a number or a string. */
BL_HANDLER(constants); /* Pure if every argument is a constant already. */
BL_HANDLER(scalar_method);
BL_HANDLER(is);    /* Reads `negates`. */
BL_HANDLER(truth); /* Reads `negates`. */
BL_HANDLER(type);
BL_HANDLER(isinstance);
BL_HANDLER(subclass_check);
BL_HANDLER(callable);
BL_HANDLER(id);
BL_HANDLER(new); /* The __new__ of a builtin base. Reads `usage`. */
BL_HANDLER(construct);
BL_HANDLER(cached_call);
BL_HANDLER(first_argument);
BL_HANDLER(copy);
BL_HANDLER(globals);
BL_HANDLER(weak_reference);
BL_HANDLER(handled_exception);

#endif
