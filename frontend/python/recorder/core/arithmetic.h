/* Pure calls on lazy values. Their results are sources of their own, or symbolic sizes. */
#ifndef BL_FRONTEND_PYTHON_RECORDER_CORE_ARITHMETIC_H
#define BL_FRONTEND_PYTHON_RECORDER_CORE_ARITHMETIC_H

#include "frontend/python/recorder/core/recorder.h"

/* NULL, with the value specialized, if it is too large. */
const bl_size *bl_size_of(bl_recorder *recorder, PyObject *integer);
/* A new reference to the int that stands for this size. */
PyObject *bl_integer_of(bl_recorder *recorder, const bl_size *size);

/* A function of its arguments' values alone. Its result is lazy if they are. */
bl_step bl_call_pure(bl_recorder *recorder, const bl_call *call);
/* Takes `result` over, and returns a stand-in that an exit computes as `function(*values)`. */
bl_step bl_defer(bl_recorder *recorder, PyObject *function, PyObject *const *values, Py_ssize_t count,
                 PyObject *result);

#endif
