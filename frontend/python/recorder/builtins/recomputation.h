/* Activation checkpointing. Eager runs the function again in the backward pass. If the function has no side
 * effect, it is recorded in line, and the backward pass recomputes its tensors natively. Otherwise the
 * segment ends before it. */
#ifndef BL_FRONTEND_PYTHON_RECORDER_BUILTINS_RECOMPUTATION_H
#define BL_FRONTEND_PYTHON_RECORDER_BUILTINS_RECOMPUTATION_H

#include "frontend/python/recorder/builtins/calls.h"

BL_HANDLER(begin_recomputed);
BL_HANDLER(end_recomputed);

#endif
