/* Values: what is constant, what must be specialized, and what stays lazy.
 *
 * A number or a str from outside is guarded only when its value decides something; until then it is lazy.
 * To *specialize* a value is to guard it, which makes it a constant from then on. */
#ifndef BL_FRONTEND_PYTHON_RECORDER_VALUES_H
#define BL_FRONTEND_PYTHON_RECORDER_VALUES_H

#include "frontend/python/recorder/recorder.h"

static inline bool bl_is_nan(PyObject *value) {
    return PyFloat_CheckExact(value) && isnan(PyFloat_AS_DOUBLE(value));
}

bool bl_is_atom(PyObject *value);
/* A scalar, an atom, or tuples and frozensets of those, whatever their origin. */
bool bl_is_frozen_constant(PyObject *value);
/* True if a value that was guarded as `expected` may be replaced by `actual`. Runs no Python. */
bool bl_is_same_constant(PyObject *actual, PyObject *expected);
/* An atom, a specialized or literal scalar, or a tuple of such. Adds no guard. */
bool bl_is_constant(const bl_recorder *recorder, PyObject *value);

/* Specializes plain data to any depth, so C code may compare, hash and print it. False if it is not plain. */
bool bl_specialize(bl_recorder *recorder, PyObject *value);
/* Specializes a str and returns its original, or returns NULL if the value is no exact str. */
PyObject *bl_specialize_name(bl_recorder *recorder, PyObject *value);

/* Whether the value of a scalar has differed between traces. */
bool bl_varies(bl_recorder *recorder, bl_source *source);
void bl_specialize_source(bl_recorder *recorder, bl_source *source);

bool bl_is_deferred(const bl_recorder *recorder, PyObject *value);
bl_step bl_record_identity(bl_recorder *recorder, PyObject *left, PyObject *right);

#endif
