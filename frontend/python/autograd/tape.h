/* The tape: the aten operators of a segment that autograd must know of. See brushless/_autograd/tape.py. */
#ifndef BL_FRONTEND_PYTHON_AUTOGRAD_TAPE_H
#define BL_FRONTEND_PYTHON_AUTOGRAD_TAPE_H

#include "frontend/python/torch/record/autograd.h"

/* A brushless._autograd.tape.Layout. */
PyObject *bl_tape_layout(bl_shapes *shapes, const bl_tensor_layout *layout);
/* A Value for the tensor as it is now. The history is NULL unless gradients flow from it. */
PyObject *bl_tape_new_value(bl_tensor_recording *recording, const bl_traced_tensor *traced,
                            const bl_history_entry *history);
/* For a result. `base` is NULL unless it is a view. */
bl_history_entry *bl_tape_new_history(bl_tensor_recording *recording, bl_traced_tensor *traced,
                                      bl_history_entry *base);
/* Takes the references to all but the function. They may be NULL. */
bool bl_tape_append(bl_tensor_recording *recording, PyObject *function, PyObject *arguments,
                    PyObject *keywords, PyObject *result);

/* leaves.c. Whether the call has written the memory of a leaf that the segment made. */
bool bl_tape_writes_new_leaf(const bl_recorded_call *call);

/* sharded.c. Why the tape cannot take a differentiable call on wrappers, or NULL. */
const char *bl_sharded_obstacle(const bl_recorded_call *call);
/* For a DTensor of a proxy, with a new reference to its Outside. NULL for both otherwise. */
bl_traced_tensor *bl_tape_local_of(const bl_tape_writer *writer, PyObject *wrapper, PyObject **outside);
/* Takes the reference to `outside`, which may be NULL. False if the value is NULL. */
bool bl_tape_give_outside(PyObject *value, PyObject *outside);

#endif
