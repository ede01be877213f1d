/* Copies of the arguments of a call that an exit makes later, such as a log call. By then the program may
 * have changed the originals. */
#ifndef BL_FRONTEND_PYTHON_RECORDER_BUILTINS_SNAPSHOTS_H
#define BL_FRONTEND_PYTHON_RECORDER_BUILTINS_SNAPSHOTS_H

#include "frontend/python/recorder/core/recorder.h"

/* What will print later as the value does now. NULL if printing it could run the program's code, or show a
 * later state. */
PyObject *bl_snapshot(bl_recorder *recorder, PyObject *value);
/* Replaces each argument from `first` on. False if one has no snapshot. */
bool bl_snapshot_arguments(bl_recorder *recorder, bl_owned_call *copy, Py_ssize_t first);

#endif
