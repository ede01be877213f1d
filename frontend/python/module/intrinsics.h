/* The private functions that polyfills and checks are made of, as they behave when they run for real.
 * _native.pyi describes each, and recorder/rules.c says how each is recorded. */
#ifndef BL_FRONTEND_PYTHON_MODULE_INTRINSICS_H
#define BL_FRONTEND_PYTHON_MODULE_INTRINSICS_H

#include <Python.h>

extern PyMethodDef bl_intrinsics[];

#endif
