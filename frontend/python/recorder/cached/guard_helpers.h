/* What checks call for anything that takes more than loads and comparisons. None of it runs Python or gives
 * up the GIL. */
#ifndef BL_FRONTEND_PYTHON_RECORDER_CACHED_GUARD_HELPERS_H
#define BL_FRONTEND_PYTHON_RECORDER_CACHED_GUARD_HELPERS_H

#include "frontend/python/interpreter/interpreter.h"
#include "frontend/python/torch/bridge.h"

/* The argument of every check. */
typedef struct bl_roots {
    PyObject *callable;
    PyObject *const *arguments;
    const bl_activation *activations;
    size_t activation_count;
    PyObject **python_results;
    PyObject **owned; /* What the check has computed, for its caller to release. */
    size_t owned_count;
} bl_roots;

typedef enum bl_expectation { BL_EXPECT_ABSENT, BL_EXPECT_PRESENT, BL_EXPECT_CONSTANT } bl_expectation;

typedef struct bl_group_entry {
    PyObject *key, *base_class;
    Py_hash_t hash; /* Of the key, whose __hash__ may be Python. */
    bl_expectation expectation;
    int32_t label;
    PyObject *constant;
} bl_group_entry;

/* All that is read from one dict or class. While the version matches, none of it is looked up again. */
typedef struct bl_group {
    PyObject *keys; /* All of a dict's, in order, if they are guarded. */
    int32_t keys_label;
    size_t entry_count;
    bl_group_entry *entries;
    /* A check reads only the rest, which therefore lies together. */
    int64_t version;
    PyObject *values[]; /* Of the entries that must be present, borrowed for as long as the version stands. */
} bl_group;

/* These return 0 to pass, or a label. */
intptr_t bl_recheck_dict(bl_group *group, PyObject *dict);
intptr_t bl_recheck_type(bl_group *group, PyTypeObject *type);
intptr_t bl_recheck_constant(PyObject *actual, PyObject *expected, intptr_t label);

/* These return 0 or 1. */
intptr_t bl_has_thread_state(const bl_thread_state *expected, intptr_t mode_count);
intptr_t bl_is_only_thread(void);
intptr_t bl_has_attributes(PyObject *object);
/* Whether each of the first `leading` kept words that `indices` names differs from all the others. */
intptr_t bl_are_distinct(const intptr_t *kept, const int32_t *indices, intptr_t leading, intptr_t count);

/* These return NULL on failure, which fails the check. */
PyObject *bl_fetch_instance_dict(PyObject *object);
PyObject *bl_fetch_call(bl_roots *roots, PyObject *function, PyObject *const *arguments, intptr_t count);
PyObject *bl_fetch_integer(bl_roots *roots, intptr_t value);
/* INT64_MIN if it does not fit, which the range of every symbol rejects. */
intptr_t bl_integer_value(PyObject *integer);

#endif
