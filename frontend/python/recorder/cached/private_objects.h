/* Objects that only the running call can reach, such as the cache that `generate` has made in an earlier
 * segment.
 *
 * They are found as a garbage collector finds garbage. Starting from the frames, each reference is counted.
 * An object whose references have all been counted is private, and those that it holds are counted in turn.
 * Nothing here runs Python, and the collector must be off. */
#ifndef BL_FRONTEND_PYTHON_RECORDER_CACHED_PRIVATE_OBJECTS_H
#define BL_FRONTEND_PYTHON_RECORDER_CACHED_PRIVATE_OBJECTS_H

#include "frontend/python/recorder/cached/guard_helpers.h"
#include "support/map.h"

/* Adds each to the map, as its own value. */
void bl_list_private_objects(const bl_interpreter *interpreter, bl_map *objects);
/* Settles the growing tensors that are not private. The last `exposed_slots` of the top frame count as
 * shared. */
void bl_settle_tensors_unless_private(const bl_interpreter *interpreter, int exposed_slots);
/* The slots that hold the object, in these frames and in that of `owner`, which may be NULL. */
Py_ssize_t bl_count_slots_holding(const bl_activation *activations, size_t depth, PyObject *owner,
                                  PyObject *object);
/* For a check: zero if the object is private, and else the label. */
intptr_t bl_recheck_privacy(const bl_roots *roots, PyObject *owner, PyObject *object, intptr_t label);

#endif
