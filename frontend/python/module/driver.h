/* One call of a compiled function: from segment to segment, recording where none fits. */
#ifndef BL_FRONTEND_PYTHON_MODULE_DRIVER_H
#define BL_FRONTEND_PYTHON_MODULE_DRIVER_H

#include "frontend/python/module/compiled.h"

/* Signals must be held. `is_compiling` is the thread's flag, which is false during an unrecorded step. */
PyObject *bl_drive(bl_compiled *called, const bl_call *call, bool *is_compiling);

#endif
