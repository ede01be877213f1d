/* Entering a compiled or a disabled function: the thread's flags, its stack, signals and profilers. */
#ifndef BL_FRONTEND_PYTHON_MODULE_ENTRY_H
#define BL_FRONTEND_PYTHON_MODULE_ENTRY_H

#include "frontend/python/module/compiled.h"

PyObject *bl_run_compiled(bl_compiled *compiled, const bl_call *call);
/* Runs a call as plain Python, with is_compiling() false. */
PyObject *bl_run_disabled(const bl_call *call);
/* For this thread. */
bool bl_is_compiling(void);
/* The innermost compiled function that this thread is in, or NULL. */
bl_compiled *bl_running_compiled(void);

#endif
