/* Takes wrapper subclasses apart through torch's __tensor_flatten__. A wrapper's *form* is everything about
 * it but its inner tensors. */
#ifndef BL_FRONTEND_PYTHON_TORCH_ABI_FLATTEN_H
#define BL_FRONTEND_PYTHON_TORCH_ABI_FLATTEN_H

#include "frontend/python/torch/abi/api.h"

/* Calls a function of brushless._torch.wrappers. NULL, with no exception, if it raised. */
PyObject *bl_wrappers_call(const char *function, const char *format, ...);
bool bl_is_pure_wrapper(PyTypeObject *type);
/* A pair of the wrapper's form and a tuple of its tensors, or NULL. */
PyObject *bl_wrapper_flatten(PyObject *wrapper);

static inline PyObject *bl_flattened_form(PyObject *flattened) {
    return PyTuple_GET_ITEM(flattened, 0);
}

static inline PyObject *bl_flattened_tensors(PyObject *flattened) {
    return PyTuple_GET_ITEM(flattened, 1);
}

bool bl_forms_equal(PyObject *actual, PyObject *expected);
bool bl_is_dtensor_class(PyTypeObject *type);

#endif
