/* Custom autograd Functions, and hooks on gradients. See brushless/_polyfills/autograd.py. */
#ifndef BL_FRONTEND_PYTHON_RECORDER_BUILTINS_AUTOGRAD_H
#define BL_FRONTEND_PYTHON_RECORDER_BUILTINS_AUTOGRAD_H

#include "frontend/python/recorder/builtins/rules.h"

BL_HANDLER(join);
/* `register_hook` and `retain_grad` are effects. So the tensor leaves the segment, and gets an autograd node
 * of its own, which runs the hook as in eager. */
BL_HANDLER(watch_gradient);

#endif
