/* Guards on values. A number or a str from outside is guarded only when its value decides something.
 * recorder.h has an example. */
#ifndef BL_FRONTEND_PYTHON_RECORDER_CORE_VALUES_H
#define BL_FRONTEND_PYTHON_RECORDER_CORE_VALUES_H

#include "frontend/python/recorder/core/recorder.h"

/* An atom, a specialized or literal scalar, or a tuple of such. Adds no guard. */
bool bl_is_constant(const bl_recorder *recorder, PyObject *value);

/* Specializes plain data to any depth, so C code may compare, hash and print it. False if it is not plain. */
bool bl_specialize(bl_recorder *recorder, PyObject *value);
/* Specializes a str and returns its original, or returns NULL if the value is no exact str. */
PyObject *bl_specialize_name(bl_recorder *recorder, PyObject *value);

/* A new reference to the int or float in a NumPy scalar, which is lazy if the scalar has a source. NULL when
 * the recording is abandoned. */
PyObject *bl_number_in(bl_recorder *recorder, PyObject *scalar);

/* Whether the value of a scalar has differed between traces. */
bool bl_varies(bl_recorder *recorder, bl_source *source);
void bl_specialize_source(bl_recorder *recorder, bl_source *source);

bool bl_is_deferred(const bl_recorder *recorder, PyObject *value);
bl_step bl_record_identity(bl_recorder *recorder, PyObject *left, PyObject *right);

/* A subclass of Tensor with a __torch_dispatch__ of its own. None of its code is interpreted. */
bool bl_is_wrapper_class(bl_recorder *recorder, PyTypeObject *type);

#endif
