/* Compiles backward passes. */
#ifndef BL_FRONTEND_PYTHON_AUTOGRAD_BACKWARD_H
#define BL_FRONTEND_PYTHON_AUTOGRAD_BACKWARD_H

#include "frontend/python/torch/bridge.h"

/* A Python callable that compiles functions of tensors under these shapes, as `Services` in
 * _autograd/saved.py describes. */
PyObject *bl_backward_compiler(bl_shapes *shapes, const bl_thread_state *thread_state, bool verifies);

#endif
