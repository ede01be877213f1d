/* Recording a call of anything. Python functions are entered; everything else needs a rule. */
#ifndef BL_FRONTEND_PYTHON_RECORDER_CALLS_H
#define BL_FRONTEND_PYTHON_RECORDER_CALLS_H

#include "frontend/python/recorder/recorder.h"

/* `detail` is the last column of the rule. A method's receiver is the first argument. */
#define BL_HANDLER(name)                                                                                     \
    bl_step bl_handle_##name(bl_recorder *recorder, const bl_call *call, const char *detail)

typedef struct bl_rule {
    const char *path;
    bl_step (*handle)(bl_recorder *recorder, const bl_call *call, const char *detail);
    const char *detail;
} bl_rule;

/* Resolves the table. Returns -1 with an exception. */
int bl_rules_initialize(void);
/* For a C function, method, slot or type. NULL if there is none. */
const bl_rule *bl_rule_of(PyObject *callable);
const bl_rule *bl_rule_of_function(PyObject *function, bl_bytecode *bytecode);

bl_step bl_record_call(bl_recorder *recorder, const bl_call *call);
bl_step bl_record_function(bl_recorder *recorder, PyObject *function, PyObject *const *arguments,
                           Py_ssize_t count);
/* Calls `callable` with `first` and then the arguments of `call`. */
bl_step bl_record_prepended(bl_recorder *recorder, const bl_call *call, PyObject *callable,
                            PyObject *const *first, Py_ssize_t first_count);
bl_step bl_record_unpacked(bl_recorder *recorder, PyObject *callable, PyObject *arguments,
                           PyObject *keywords);
/* Enters a Python function, whatever its rule. */
bl_step bl_record_entry(bl_recorder *recorder, const bl_call *call);

/* The descriptor that a bound C method or slot came from, or NULL. Both results are borrowed. */
PyObject *bl_unbind(PyObject *method, PyObject **receiver);
/* Ends the segment before a call that will raise, or that takes a rare form. */
bl_step bl_stop_for_real(bl_recorder *recorder, const bl_call *call);
bl_step bl_stop_at_unknown(bl_recorder *recorder, const bl_call *call);
const char *bl_callable_name(PyObject *callable);

BL_HANDLER(polyfill); /* Calls the polyfill named by `detail`, with the callable and then its arguments. */
BL_HANDLER(pure);
BL_HANDLER(purely); /* The intrinsic `purely(function, *arguments)`. */
BL_HANDLER(for_real);
BL_HANDLER(unknown);
BL_HANDLER(read); /* It has no effect, and reads nothing that a segment can write. */

#endif
