/* The private functions that polyfills and checks are made of, as they behave when they run unrecorded.
 * _native.pyi describes each, and recorder/builtins/rules.c says how each is recorded. */
#ifndef BL_FRONTEND_PYTHON_MODULE_INTRINSICS_H
#define BL_FRONTEND_PYTHON_MODULE_INTRINSICS_H

#include <Python.h>

/* Adds them to the module, with the constants that they take. Returns -1 with an exception. */
int bl_add_intrinsics(PyObject *module);

#endif
