/* The tape: the aten operators of a segment that autograd must know of. See brushless/_autograd/tape.py. */
#ifndef BL_FRONTEND_PYTHON_AUTOGRAD_TAPE_H
#define BL_FRONTEND_PYTHON_AUTOGRAD_TAPE_H

#include "frontend/python/torch/record/autograd.h"

/* A brushless._autograd.tape.Layout. */
PyObject *bl_tape_layout(bl_shapes *shapes, const bl_tensor_layout *layout);

#endif
