/* One call of a compiled function: from segment to segment, recording where none fits. */
#ifndef BL_FRONTEND_PYTHON_MODULE_DRIVER_H
#define BL_FRONTEND_PYTHON_MODULE_DRIVER_H

#include "frontend/python/module/compiled.h"

PyObject *bl_run_compiled(bl_compiled *compiled, const bl_call *call);
/* Runs a call as plain Python, with is_compiling() false. */
PyObject *bl_run_disabled(const bl_call *call);
/* For this thread. */
bool bl_is_compiling(void);
/* Imports torch and resolves the tables, once. False, after one warning, if something is missing. */
bool bl_frontend_is_ready(void);

#endif
