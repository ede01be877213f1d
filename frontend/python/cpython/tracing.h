/* Debuggers and coverage tools follow a program line by line, and only CPython reports lines to them. */
#ifndef BL_FRONTEND_PYTHON_CPYTHON_TRACING_H
#define BL_FRONTEND_PYTHON_CPYTHON_TRACING_H

#include <Python.h>

#include <stdbool.h>

/* True under a trace function, and while a tool of sys.monitoring listens to the whole process. Profilers do
 * not count. Leaves a pending exception alone. */
bool bl_is_traced(const PyThreadState *thread);

#endif
