/* Writes. One to an object from outside is an *effect*, which an exit repeats. */
#ifndef BL_FRONTEND_PYTHON_RECORDER_CORE_EFFECTS_H
#define BL_FRONTEND_PYTHON_RECORDER_CORE_EFFECTS_H

#include "frontend/python/recorder/core/recorder.h"

/* These also make the write now, and give None. A NULL value deletes what has been read as present. */
bl_step bl_write_entry(bl_recorder *recorder, PyObject *dict, PyObject *key, PyObject *value,
                       bool is_ordered);
bl_step bl_write_field(bl_recorder *recorder, PyObject *object, size_t offset, PyObject *value);
bl_step bl_append(bl_recorder *recorder, PyObject *list, PyObject *item);

void bl_add_effect(bl_recorder *recorder, bl_builder build, intptr_t detail, PyObject *const *operands,
                   Py_ssize_t count);
/* An effect that repeats a call. Earlier writes must have happened by then. */
void bl_add_call_effect(bl_recorder *recorder, const bl_call *call);

/* Which of its operands it changes. */
Py_ssize_t bl_effect_target(const bl_effect *effect);

#endif
