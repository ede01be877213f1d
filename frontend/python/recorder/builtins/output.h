/* Output. It runs in its place, between two segments, if it can fail or can run the program's code. A log
 * record or a warning that only the standard library handles can do neither, and is an effect. What it is
 * given is neither guarded nor formatted until the effect runs. */
#ifndef BL_FRONTEND_PYTHON_RECORDER_BUILTINS_OUTPUT_H
#define BL_FRONTEND_PYTHON_RECORDER_BUILTINS_OUTPUT_H

#include "frontend/python/recorder/builtins/calls.h"

BL_HANDLER(print);
/* For these two, the rule's `helper` tells whether they may be effects. */
BL_HANDLER(log);
BL_HANDLER(warn);
#endif
