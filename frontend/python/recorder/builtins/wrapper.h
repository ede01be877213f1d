/* What the objects that compile() and disable() return begin with. module/compiled.c has their types. */
#ifndef BL_FRONTEND_PYTHON_RECORDER_BUILTINS_WRAPPER_H
#define BL_FRONTEND_PYTHON_RECORDER_BUILTINS_WRAPPER_H

#include "frontend/python/cpython/internals.h"

/* A callable that stands for another, and binds as a method. */
typedef struct bl_wrapper {
    PyObject_HEAD vectorcallfunc vectorcall;
    PyObject *target;
    PyObject *dict, *weak_references;
} bl_wrapper;

#endif
