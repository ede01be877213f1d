/* aten kernels that the program has replaced through torch.library. A call that reaches one is a split. */
#ifndef BL_FRONTEND_PYTHON_TORCH_ABI_OVERRIDES_H
#define BL_FRONTEND_PYTHON_TORCH_ABI_OVERRIDES_H

#include "frontend/python/torch/abi/api.h"

/* Call it once, when nothing else in the initialization can fail. */
int bl_overrides_initialize(void);
/* A hash of the replaced kernels that a CPU tensor can reach, or zero if there are none. It runs no Python.
 */
uint32_t bl_overrides_fingerprint(void);
/* Whether an overload of the aten operator with this name has one. */
bool bl_is_overridden(const char *name);
/* PyObject_Call. `*has_run_python` tells of a replaced kernel at any depth, even inside another kernel. */
PyObject *bl_call_noting_python(PyObject *callable, PyObject *arguments, PyObject *keywords,
                                bool *has_run_python);

#endif
