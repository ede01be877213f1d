/* Which objects count as constants, and when two constants are the same. Nothing here needs a recording.
 *
 * An *atom* is an object that is guarded as soon as it is read, and so is always a constant: None, a bool, a
 * class, a module, a builtin function, a dtype. */
#ifndef BL_FRONTEND_PYTHON_RECORDER_CACHED_CONSTANTS_H
#define BL_FRONTEND_PYTHON_RECORDER_CACHED_CONSTANTS_H

#include "frontend/python/interpreter/interpreter.h"

/* Nested data is followed this far. */
enum { BL_MAX_DATA_DEPTH = 32 };

/* An exact int, float or str. */
static inline bool bl_is_scalar(PyObject *value) {
    return PyLong_CheckExact(value) || PyFloat_CheckExact(value) || PyUnicode_CheckExact(value);
}

static inline bool bl_is_nan(PyObject *value) {
    return PyFloat_CheckExact(value) && isnan(PyFloat_AS_DOUBLE(value));
}

static inline uint64_t bl_bits_of_double(double real) {
    uint64_t bits;
    memcpy(&bits, &real, sizeof bits);
    return bits;
}

bool bl_is_atom(PyObject *value);
/* A scalar, an atom, or tuples and frozensets of those, whatever their origin. */
bool bl_is_frozen_constant(PyObject *value);
/* True if a value that was guarded as `expected` may be replaced by `actual`. Runs no Python. */
bool bl_is_same_constant(PyObject *actual, PyObject *expected);

#endif
