/* What joins a compiled segment to autograd. brushless/_nodes.py makes the nodes. */
#ifndef BL_FRONTEND_PYTHON_TORCH_GRADIENTS_H
#define BL_FRONTEND_PYTHON_TORCH_GRADIENTS_H

#include "frontend/python/torch/program.h"

/* gradients.c: adds the tensors that backward passes need to the exit, and makes what a run calls to join its
 * results to autograd. *wiring is NULL if no result has a history. The trace is at the exit's mark. */
bl_status bl_wire_gradients(bl_tensor_recording *recording, bl_tensor_exit *exit, PyObject **wiring,
                            bl_error *error);
/* `tensors` has one for each recipe. False with an exception. */
bool bl_connect_gradients(const bl_tensor_program *program, const int64_t *symbols, PyObject **tensors);

/* backward.c: a Python callable that compiles functions of tensors under these shapes, as `Services` in
 * _saved.py describes. */
PyObject *bl_backward_compiler(bl_shapes *shapes, const bl_thread_state *thread_state, bool verifies);

#endif
