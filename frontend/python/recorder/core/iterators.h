/* The builtin iterators. A recording uses the real objects, and looks inside them by __reduce__ or by their
 * fields. */
#ifndef BL_FRONTEND_PYTHON_RECORDER_CORE_ITERATORS_H
#define BL_FRONTEND_PYTHON_RECORDER_CORE_ITERATORS_H

#include "frontend/python/recorder/core/recorder.h"

typedef enum bl_iterator_kind {
    BL_ITERATOR_OPAQUE,
    BL_ITERATOR_INDEXED,   /* Reduces to a sequence and an index. */
    BL_ITERATOR_HASHED,    /* Walks a dict or a set, and reduces to a list of what is left. */
    BL_ITERATOR_CLOSED,    /* Recorded only if it was made from builtin iterables. */
    BL_ITERATOR_COMPOSITE, /* Made from any iterators. A polyfill advances it. */
    BL_ITERATOR_STATEFUL, /* The same, and its parts change as it advances. Only one created in the segment is
                             recorded. */
} bl_iterator_kind;

/* `polyfill` may be NULL. Otherwise it gets the path of the one that advances this iterator, if any. */
bl_iterator_kind bl_iterator_kind_of(PyObject *value, const char **polyfill);

/* An exact builtin whose iteration runs no Python. Guards the type. */
bool bl_is_builtin_iterable(bl_recorder *recorder, PyObject *value);
/* False for a set of objects that hash by address, which has another order in every call. */
bool bl_has_steady_order(bl_recorder *recorder, PyObject *set);
/* Gives its items sources. False if they, or their order, cannot be guarded. */
bool bl_prepare_iteration(bl_recorder *recorder, PyObject *iterable);
/* An iterator created in the segment that only moves known objects, so that C code may advance it. */
bool bl_is_closed_iterator(const bl_recorder *recorder, PyObject *value);

bool bl_is_reducible(PyObject *object);
/* As __reduce__, but an iterator over a dict or a set stays one. */
PyObject *bl_reduce(PyObject *object);
/* The item that lies `ahead` of the next one, or BL_MISSING. A new reference. */
PyObject *bl_peek(PyObject *iterator, Py_ssize_t ahead);
/* The container that a builtin iterator walks, or None. Borrowed. */
PyObject *bl_container_of(PyObject *iterator);

#endif
