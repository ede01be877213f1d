/* Recording a call of anything. Python functions are entered; everything else needs a rule. */
#ifndef BL_FRONTEND_PYTHON_RECORDER_BUILTINS_CALLS_H
#define BL_FRONTEND_PYTHON_RECORDER_BUILTINS_CALLS_H

#include "frontend/python/recorder/builtins/rules.h"

bl_step bl_record_call(bl_recorder *recorder, const bl_call *call);
bl_step bl_record_function(bl_recorder *recorder, PyObject *function, PyObject *const *arguments,
                           Py_ssize_t count);
/* Calls `callable` with `first` and then the arguments of `call`. */
bl_step bl_record_prepended(bl_recorder *recorder, const bl_call *call, PyObject *callable,
                            PyObject *const *first, Py_ssize_t first_count);
bl_step bl_record_unpacked(bl_recorder *recorder, PyObject *callable, PyObject *arguments,
                           PyObject *keywords);
/* Calls the polyfill at `path` with the callable, and then its arguments. */
bl_step bl_record_polyfill(bl_recorder *recorder, const bl_call *call, const char *path);
/* Enters a Python function, whatever its rule. */
bl_step bl_record_entry(bl_recorder *recorder, const bl_call *call);

BL_HANDLER(enter); /* For a rule that is only there for its fields. */
BL_HANDLER(polyfill);
BL_HANDLER(pure);
BL_HANDLER(purely);  /* The intrinsic `purely(function, *arguments)`. */
BL_HANDLER(entered); /* Likewise. */
BL_HANDLER(unrecorded);
BL_HANDLER(unknown);
BL_HANDLER(draw);
/* DTensor.from_local is an operator, except on the result of a collective. Reads `polyfill`. */
BL_HANDLER(from_local);
BL_HANDLER(with_gradients); /* Reads `polyfill`, which serves if gradients are on and no mode is. */
BL_HANDLER(torch_operator); /* For a Python function that is recorded as one torch call. */
BL_HANDLER(read);           /* It has no effect, and reads nothing that a segment can write. */

#endif
