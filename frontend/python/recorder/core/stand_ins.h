/* Making stand-ins, and putting the originals back. recorder.h says why they exist. */
#ifndef BL_FRONTEND_PYTHON_RECORDER_CORE_STAND_INS_H
#define BL_FRONTEND_PYTHON_RECORDER_CORE_STAND_INS_H

#include "frontend/python/recorder/core/recorder.h"

/* An empty str or tuple cannot be copied, and is an atom. */
static inline bool bl_needs_stand_in(PyObject *value) {
    return bl_is_scalar(value) || PyTuple_CheckExact(value);
}

/* An equal object that nothing else refers to. */
PyObject *bl_stand_in_create(PyObject *original);

/* Restores the originals in all that the program can still reach, and in `*result` unless that is NULL. */
void bl_restore_originals(bl_recorder *recorder, PyObject **result);

#endif
