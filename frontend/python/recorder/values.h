/* Values: what is constant, what must be pinned, and what stays lazy.
 *
 * A number or a str from outside is guarded only when its value decides something; until then it is lazy.
 * To *pin* a value is to guard it, which makes it a constant from then on. */
#ifndef BL_RECORDER_VALUES_H
#define BL_RECORDER_VALUES_H

#include "frontend/python/recorder/recorder.h"

bool bl_is_atom(PyObject *value);
/* True if a value that was guarded as `expected` may be replaced by `actual`. Runs no Python. */
bool bl_is_same_constant(PyObject *actual, PyObject *expected);
/* An atom, a pinned or literal scalar, or a tuple of such. Adds no guard. */
bool bl_is_constant(const bl_recorder *recorder, PyObject *value);

/* Pins plain data to any depth, so C code may compare, hash and print it. False if it is not plain. */
bool bl_pin(bl_recorder *recorder, PyObject *value);
/* Pins a str and returns its original, or returns NULL if the value is no exact str. */
PyObject *bl_pin_name(bl_recorder *recorder, PyObject *value);

typedef enum bl_key_kind {
    BL_KEY_CONSTANT,
    BL_KEY_OUTSIDE, /* Hashed by identity, and it has a source. */
    BL_KEY_MADE,    /* Fit only for containers made in this segment. */
    BL_KEY_OPAQUE,  /* Hashing or comparing it would run unknown code. */
} bl_key_kind;

/* Declares that C code will hash the value and compare it with other keys. */
bl_key_kind bl_use_as_key(bl_recorder *recorder, PyObject *key);
/* Whether it is a result of id(). The source may be NULL. */
bool bl_is_id(const bl_source *source);
/* An id that is a key stays lazy. When the segment ends, this guards which of the pinned ints it equals. */
void bl_guard_ids(bl_recorder *recorder);

/* Whether the value of a scalar has differed between traces. */
bool bl_varies(bl_recorder *recorder, bl_source *source);
void bl_pin_source(bl_recorder *recorder, bl_source *source);

bool bl_is_deferred(const bl_recorder *recorder, PyObject *value);
bl_step bl_record_identity(bl_recorder *recorder, PyObject *left, PyObject *right);

#endif
