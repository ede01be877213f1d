/* A tensor that grows by `cat` from segment to segment is kept with spare room along that axis, so that a
 * step writes only what it adds. Its values are right, but its strides are not eager's. So a *roomy* tensor
 * exists only inside one compiled call, and is *settled*, which is to say copied to eager's layout, before
 * anything can tell:
 *
 * - by the driver, before it records, runs a signal handler or returns;
 * - by the driver, unless only the call's own frames can reach it, before code runs unrecorded, and after
 *   each segment if the process has other threads;
 * - by the check of a segment that looks at it for any other purpose;
 * - by its class, `_torch/roomy.py`, if code that comes upon it all the same gives it to torch.
 *
 * A *lineage* is one such tensor through its steps. It gets room at its second step, or at its first if the
 * segment went on with a lineage last time. It gets none once it has often been settled, since each time
 * costs a second copy, and none while another thread could reach it. */
#ifndef BL_FRONTEND_PYTHON_TORCH_RUN_ROOMY_TENSORS_H
#define BL_FRONTEND_PYTHON_TORCH_RUN_ROOMY_TENSORS_H

#include "frontend/python/torch/abi/layout.h"

static inline bool bl_is_roomy(PyObject *object) {
    return (PyObject *)Py_TYPE(object) == bl_torch.roomy_class;
}

/* The strides of a dense tensor of these sizes, but with `capacity` along the axis. */
void bl_fill_roomy_strides(const int64_t *sizes, int rank, int axis, int64_t capacity, int64_t *strides);

/* Whether the next step of this plain tensor should make room. It runs no Python. */
bool bl_deserves_room(PyObject *tensor, bool is_likely_to_grow_on);
/* A roomy tensor of the past's memory and strides that nothing else knows of, or NULL. The caller owns it. */
PyObject *bl_take_spare_tensor(PyObject *past);
/* Call it once the new tensor has all its values. Returns whether the past had a lineage. If eager gives a
 * view of all of the grown tensor, `view_state` is the state that it is made in, and else NULL. */
bool bl_continue_lineage(PyObject *past, PyObject *grown, const bl_thread_state *view_state);
/* A check's helper, for an object that is no plain Tensor. It returns zero or the label. */
intptr_t bl_recheck_tensor_class(PyObject *object, intptr_t keeps_room, intptr_t label);

#endif
