/* Reading from outside the segment. Each read makes a source once, and returns its traced value, borrowed.
 * Given an object that was created in the segment, a reader just reads. */
#ifndef BL_FRONTEND_PYTHON_RECORDER_CORE_SOURCES_H
#define BL_FRONTEND_PYTHON_RECORDER_CORE_SOURCES_H

#include "frontend/python/recorder/core/recorder.h"

/* Adds a source that is not yet fetched. NULL when the recording is abandoned. */
bl_source *bl_source_add(bl_recorder *recorder, bl_fetch fetch, bl_source *parent, intptr_t word,
                         PyObject *key);
/* Gives a source its value, which may be NULL, and returns the traced value. With no source, returns the
 * value. */
PyObject *bl_source_fetch(bl_recorder *recorder, bl_source *source, PyObject *object);
/* The traced value of a place that now holds `current`. */
PyObject *bl_source_read(bl_recorder *recorder, bl_source *place, PyObject *current);
/* The one source for a place in a parent. */
bl_source *bl_source_place(bl_recorder *recorder, bl_fetch fetch, bl_source *parent, intptr_t word);
/* For an atom, a specialized value, or an object that only a constant leads to. */
bl_source *bl_source_constant(bl_recorder *recorder, PyObject *object);
/* The source of a traced value or an atom. NULL for an object created in the segment. */
bl_source *bl_source_outside(bl_recorder *recorder, PyObject *object);
void bl_sources_release(bl_recorder *recorder);

/* The object that a stand-in stands for, or else the value itself. */
PyObject *bl_original(const bl_recorder *recorder, PyObject *value);
/* The type, guarded. */
PyTypeObject *bl_type_of(bl_recorder *recorder, PyObject *value);
void bl_specialize_identity(bl_recorder *recorder, PyObject *value);
/* Whether the program could notice that it dies. It may be NULL. */
bool bl_has_finalizer(PyObject *object);
void bl_time_finalizer(bl_recorder *recorder, PyObject *object);

/* The object's type must be guarded. NULL for an empty field. */
PyObject *bl_read_field(bl_recorder *recorder, PyObject *object, size_t offset);
/* NULL if the object can have none. Unless it `is_needed`, also for a tensor that has none yet. */
PyObject *bl_read_instance_dict(bl_recorder *recorder, PyObject *object, bool is_needed);

/* A source for `function(*operands)` on the state at the segment's entry. Each operand is a traced value or a
 * constant. A new source is not yet fetched. The check makes the call, so it must run no Python. */
bl_source *bl_source_call(bl_recorder *recorder, PyObject *function, bl_source *const *operands, int count);
/* Moves the call before the check, and specializes its operands. False if that cannot be done. */
bool bl_make_python_read(bl_recorder *recorder, bl_source *call);
/* Makes the call and returns a new reference to the result's traced value. Nothing that it reads may have
 * been written in this segment. If it raises, the step is left to run unrecorded. */
bl_step bl_read_call(bl_recorder *recorder, PyObject *function, PyObject *const *operands, int count);

PyObject *bl_read_type_entry(bl_recorder *recorder, PyTypeObject *type, PyObject *name, PyObject *base_class);
PyObject *bl_lookup(bl_recorder *recorder, PyTypeObject *type, const char *name);
bool bl_is_subtype(bl_recorder *recorder, PyTypeObject *type, PyTypeObject *base_class);

#endif
