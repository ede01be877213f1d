/* Iteration. Builtin iterators are the real objects, so the recorder looks inside them by __reduce__, or by
 * their fields. */
#ifndef BL_FRONTEND_PYTHON_RECORDER_ITERATORS_H
#define BL_FRONTEND_PYTHON_RECORDER_ITERATORS_H

#include "frontend/python/recorder/calls.h"

/* An exact builtin whose iteration runs no Python. Guards the type. */
bool bl_is_builtin_iterable(bl_recorder *recorder, PyObject *value);
/* False for a set of objects that hash by address, which has another order in every call. */
bool bl_has_steady_order(bl_recorder *recorder, PyObject *set);
/* Makes its items known. False if they, or their order, cannot be. */
bool bl_prepare_iteration(bl_recorder *recorder, PyObject *iterable);
/* An iterator made here that only moves known objects, so that C code may advance it. */
bool bl_is_closed_iterator(const bl_recorder *recorder, PyObject *value);

bool bl_is_reducible(PyObject *object);
/* As __reduce__, but an iterator over a dict or a set stays one. */
PyObject *bl_reduce(PyObject *object);
/* The item that lies `ahead` of the next one, or BL_MISSING. A new reference. */
PyObject *bl_peek(PyObject *iterator, Py_ssize_t ahead);
/* The container that a builtin iterator walks, or None. Borrowed. */
PyObject *bl_container_of(PyObject *iterator);

BL_HANDLER(iter);
BL_HANDLER(iter_slot); /* __iter__ and __reversed__ of a builtin container. */
BL_HANDLER(next);
BL_HANDLER(advance);
BL_HANDLER(send);
BL_HANDLER(parts);
BL_HANDLER(take_count);

#endif
