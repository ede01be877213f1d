/* NumPy's pure functions, which brushless/_polyfills/arrays.py lists.
 *
 * On constants they just run, so an array that the segment makes is a constant too. That ends when it is
 * *lent* to a tensor, whose writes it would see. No exit can rebuild an array. On numbers that change, the
 * common functions have polyfills in Python's own arithmetic, since a check must not call NumPy: that can
 * warn, and give up the GIL. A small array from outside is *shared*: it counts as a constant for a call that
 * only reads it, and the check compares its elements. */
#ifndef BL_FRONTEND_PYTHON_RECORDER_BUILTINS_NUMPY_CALLS_H
#define BL_FRONTEND_PYTHON_RECORDER_BUILTINS_NUMPY_CALLS_H

#include "frontend/python/recorder/builtins/calls.h"

/* Adds those of the modules that have been imported since the last call. */
void bl_find_numpy_functions(void);
bool bl_is_numpy_function(PyObject *callable);
bl_step bl_record_numpy_call(bl_recorder *recorder, const bl_call *call);
/* Reads a C attribute of an array, a scalar or a dtype. */
bl_step bl_record_numpy_attribute(bl_recorder *recorder, PyObject *descriptor, PyObject *instance);

bool bl_is_constant_array(const bl_recorder *recorder, PyObject *value);
void bl_lend_array(bl_recorder *recorder, PyObject *array);

BL_HANDLER(borrow); /* The intrinsic `borrow(array)`. */

#endif
