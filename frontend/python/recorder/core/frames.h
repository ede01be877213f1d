/* Frames and generators that are older than the segment, whose variables are sources. */
#ifndef BL_FRONTEND_PYTHON_RECORDER_CORE_FRAMES_H
#define BL_FRONTEND_PYTHON_RECORDER_CORE_FRAMES_H

#include "frontend/python/recorder/core/recorder.h"

/* A slot is fetched when it is first read, so that most are never guarded. `source` may be NULL. */
void bl_touch_slot(bl_recorder *recorder, bl_source *source, int slot);
/* Call it before a store. The old value needs no guard, unless dropping it runs code. */
void bl_overwrite_slot(bl_recorder *recorder, const bl_activation *activation, int slot);

/* The top frame was on the stack when the segment began, and is about to run. */
void bl_adopt_entry_frame(bl_recorder *recorder);
/* Empties the frames that were on the stack when the segment began and have returned, as CPython would. */
void bl_release_returned_frames(bl_recorder *recorder);
/* Call it once a frame has been pushed. */
void bl_note_entered_frame(bl_recorder *recorder);
bl_step bl_record_resume(bl_recorder *recorder, PyObject *generator, PyObject *value, bl_ending ending);
/* The class and the receiver that super() would take from the current frame. False if it has none. */
bool bl_read_implicit_super(bl_recorder *recorder, PyObject *arguments[2]);
/* Guards that no except block which began before the segment is running. False if one is. */
bool bl_handles_no_outside_exception(bl_recorder *recorder);
/* The offset at which a generator would resume. Negative if resuming it cannot be recorded. */
int bl_generator_position(PyObject *generator);
/* False for a generator that would run nothing if it were dropped. */
bool bl_finalizer_matters(PyObject *object);

/* For a generator that the segment has created and dropped. True, with the guards that this needs, if closing
 * it would only test `except` clauses that GeneratorExit does not match, as in Sequence.__iter__. */
bool bl_closes_without_effect(bl_recorder *recorder, PyObject *object);
/* The frame's globals or builtins, by their offset in its function. NULL if they are no plain dict from
 * outside. */
PyObject *bl_read_namespace(bl_recorder *recorder, const bl_frame *frame, size_t offset);

#endif
