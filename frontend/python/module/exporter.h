/* brushless._native.Exporter, which records calls for an object file. */
#ifndef BL_FRONTEND_PYTHON_MODULE_EXPORTER_H
#define BL_FRONTEND_PYTHON_MODULE_EXPORTER_H

#include <Python.h>

extern PyTypeObject bl_exporter_type;

#endif
