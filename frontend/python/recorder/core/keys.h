/* Keys: what must be guarded before C code may hash a value, and compare it with others. */
#ifndef BL_FRONTEND_PYTHON_RECORDER_CORE_KEYS_H
#define BL_FRONTEND_PYTHON_RECORDER_CORE_KEYS_H

#include "frontend/python/recorder/core/recorder.h"

typedef enum bl_key_kind {
    BL_KEY_CONSTANT,
    BL_KEY_OUTSIDE, /* Hashed by identity, and it has a source. */
    BL_KEY_LOCAL,   /* Fit only for containers created in this segment. */
    BL_KEY_OPAQUE,  /* Hashing or comparing it would run unknown code. */
} bl_key_kind;

/* Declares that C code will hash the value and compare it with other keys. */
bl_key_kind bl_use_as_key(bl_recorder *recorder, PyObject *key);

/* For an int or a str that has changed between calls, or a tuple of constants and such, the source of an
 * equal key that a check computes. Otherwise NULL. */
bl_source *bl_changing_key(bl_recorder *recorder, PyObject *key);
/* Whether it holds a symbolic size of a tensor. */
bool bl_key_holds_size(const bl_recorder *recorder, PyObject *key);

/* Whether it is a result of id(). The source may be NULL. */
bool bl_is_id(const bl_source *source);
/* An id that is a key stays lazy. When the segment ends, this guards which of the specialized ints it equals.
 */
void bl_guard_ids(bl_recorder *recorder);

#endif
