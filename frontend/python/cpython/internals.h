/* What is used of CPython's objects below its public API, and how that differs between versions. Frames and
 * generators are in frame.h, and the iterators of itertools in iterator_fields.h. */
#ifndef BL_FRONTEND_PYTHON_CPYTHON_INTERNALS_H
#define BL_FRONTEND_PYTHON_CPYTHON_INTERNALS_H

#include <Python.h>

#include <stdbool.h>
#include <stddef.h>

#include "frontend/python/cpython/features.h"

#ifdef Py_GIL_DISABLED
#error "brushless relies on the GIL, and cannot be built for a free-threaded CPython"
#endif

/* Returns -1 with an exception. probes.h then tests that this CPython is as the rest of this file says. */
int bl_cpython_initialize(void);

/* Versions. For as long as a dict or a class holds the word that these return, it is the same object with the
 * same entries. No object holds BL_NO_VERSION, which they return for one whose changes cannot be followed. */
enum { BL_NO_VERSION = -1 };
int64_t bl_dict_version(PyObject *dict);
int64_t bl_type_version(PyTypeObject *type);

/* The word has had several names, and always follows the length. */
enum { BL_DICT_VERSION_OFFSET = offsetof(PyDictObject, ma_used) + sizeof(Py_ssize_t) };

static inline int64_t *bl_dict_version_word(PyObject *dict) {
    return (int64_t *)((char *)dict + BL_DICT_VERSION_OFFSET);
}

/* Borrowed, and made if need be. From then on the attributes live in it alone. NULL with an exception. */
PyObject *bl_instance_dict(PyObject *object);
/* The word that leads to it, in an instance of a Python class. Otherwise NULL. */
PyObject **bl_managed_dict_address(PyObject *object);
int bl_set_instance_dict(PyObject *object, PyObject *dict);
/* Borrowed. */
PyObject *bl_type_dict(PyTypeObject *type);
/* With a name, what the type's MRO holds, after `base_class` if that is given. Without one, whether the type
 * derives from `base_class`. Borrowed. */
PyObject *bl_type_entry(PyTypeObject *type, PyObject *name, PyObject *base_class);
/* An equal int, even where CPython would share one. */
PyObject *bl_copy_integer(PyObject *integer);
/* The list that decides about a warning in this context. A new reference, or NULL with an exception. */
PyObject *bl_warning_filters(void);

static inline bool bl_has_weak_references(PyObject *object) {
    Py_ssize_t offset = Py_TYPE(object)->tp_weaklistoffset;
    return offset != 0 && *(PyObject **)((char *)object + offset) != NULL;
}

static inline bool bl_has_other_threads(const PyThreadState *thread) {
    return thread->prev != NULL || thread->next != NULL;
}

static inline bool bl_is_text(PyObject *string, const char *text) {
    return PyUnicode_CompareWithASCIIString(string, text) == 0;
}

/* Like PyDict_Next, and it runs no Python. */
bool bl_set_next(PyObject *set, Py_ssize_t *cursor, PyObject **member);
/* Whether the set holds this very object, which has this hash. It runs no Python. */
bool bl_set_holds(PyObject *set, PyObject *member, Py_hash_t hash);
/* New bytes that say where in its table a set holds each member, and under which hash. */
PyObject *bl_set_layout(PyObject *set);
/* Gives a new set that table. The members are equal to the first set's, and in its order. */
int bl_set_fill(PyObject *set, PyObject *layout, PyObject *const *members);

/* A bound slot, such as `x.__add__`. */
typedef struct bl_bound_slot {
    PyObject_HEAD PyObject *descriptor, *receiver;
} bl_bound_slot;

extern PyTypeObject *bl_bound_slot_type;

/* The descriptor that a bound C method or slot came from, or NULL. Both results are borrowed. */
PyObject *bl_unbind(PyObject *method, PyObject **receiver);

/* From 3.13 on, the functions of `re` have a zero of a class of its own as a default. Otherwise NULL. */
extern PyObject *bl_zero_of_re;

typedef struct bl_super {
    PyObject_HEAD PyObject *class, *receiver, *receiver_class;
} bl_super;

/* The start of a range. */
typedef struct bl_range_object {
    PyObject_HEAD PyObject *start, *stop, *step;
} bl_range_object;

/* The getter of a named tuple's field begins like this. */
typedef struct bl_tuple_getter {
    PyObject_HEAD Py_ssize_t index;
} bl_tuple_getter;

/* The start of a dict's view, and of a mapping proxy. */
typedef struct bl_mapping_view {
    PyObject_HEAD PyObject *mapping;
} bl_mapping_view;

/* The start of an enumerate. A sequence's iterator and a reversed begin the same way. */
typedef struct bl_counting_iterator {
    PyObject_HEAD Py_ssize_t index;
    PyObject *source, *reused_pair, *large_index;
} bl_counting_iterator;

/* The start of functools' cache object, and of the links in a bounded one. */
typedef struct bl_cache_link {
    PyObject_HEAD void *previous, *next;
    Py_hash_t hash;
    PyObject *key, *result;
} bl_cache_link;

typedef struct bl_function_cache {
    bl_cache_link root;
    void *call;
    int is_typed;
    PyObject *entries;
    Py_ssize_t hits;
    PyObject *function;
    Py_ssize_t capacity, misses;
    PyObject *keyword_mark;
} bl_function_cache;

/* The offsets of the fields that a new function can be given, ending with 0. */
extern const size_t bl_function_fields[];
/* Whether asking for its __annotations__ would run the program's code. */
bool bl_has_lazy_annotations(PyObject *function);

/* Takes a function's annotations, or since 3.14 the function that computes them. */
bool bl_annotate(PyFunctionObject *function, PyObject *annotations);

/* Exported by every version, but declared in an internal header since 3.13. */
#if BL_PYTHON_FROM(13)
PyAPI_FUNC(PyObject *) _PyObject_FunctionStr(PyObject *); /* NOLINT(bugprone-reserved-identifier) */
#endif

/* Both classes are heap types of one layout. False without memory. The current exception stays as it is. */
bool bl_set_class(PyObject *object, PyTypeObject *type);

#endif
