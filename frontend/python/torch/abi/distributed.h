/* What is known of DTensor by name, since importing it would take seconds. */
#ifndef BL_FRONTEND_PYTHON_TORCH_ABI_DISTRIBUTED_H
#define BL_FRONTEND_PYTHON_TORCH_ABI_DISTRIBUTED_H

#include <Python.h>
#include <stdbool.h>

/* Meshes and placements are immutable, and so can be constants. */
bool bl_is_mesh_class(PyTypeObject *type);
bool bl_is_placement_class(PyTypeObject *type);
/* A Python function that is recorded whole, like a wrapper's constructor. Its planning code need not be
 * traced, since it depends on the arguments' metadata alone. */
bool bl_is_dtensor_function(PyObject *function);

#endif
