/* Attribute access, as CPython's descriptor protocol defines it. */
#ifndef BL_FRONTEND_PYTHON_RECORDER_BUILTINS_ATTRIBUTES_H
#define BL_FRONTEND_PYTHON_RECORDER_BUILTINS_ATTRIBUTES_H

#include "frontend/python/recorder/builtins/calls.h"

/* What `descriptor.__get__(instance, owner)` gives. `instance` is NULL for an access through the class. */
bl_step bl_get_through(bl_recorder *recorder, PyObject *descriptor, PyObject *instance, PyTypeObject *owner);
/* Calls a method that was found on the receiver's type, with the arguments of `call`. */
bl_step bl_call_special(bl_recorder *recorder, PyObject *method, PyObject *receiver, const bl_call *call);
/* The same for one that writes or deletes. The result is None, whatever it returns. */
bl_step bl_call_setter(bl_recorder *recorder, PyObject *method, PyObject *receiver, const bl_call *call);

BL_HANDLER(getattr); /* Reads `only_tests`. */
BL_HANDLER(setattr); /* Also delattr. Reads `special_method`. */
BL_HANDLER(object_getattribute);
BL_HANDLER(type_getattribute);
BL_HANDLER(module_getattribute);
BL_HANDLER(method_getattribute);
BL_HANDLER(super_getattribute);
BL_HANDLER(local_getattribute);
BL_HANDLER(object_setattr); /* Reads `deletes`. */
BL_HANDLER(descriptor_get); /* Also the intrinsic `read_descriptor`. */
BL_HANDLER(descriptor_set); /* Reads `deletes`. */
BL_HANDLER(super);
BL_HANDLER(special);
BL_HANDLER(lookup);

#endif
