/* C functions that are described by how they use each argument. */
#ifndef BL_FRONTEND_PYTHON_RECORDER_BUILTINS_USAGE_H
#define BL_FRONTEND_PYTHON_RECORDER_BUILTINS_USAGE_H

#include "frontend/python/recorder/builtins/calls.h"

#define BL_USES(X)                                                                                           \
    X(STORED)     /* Passed on or stored, and never looked at. */                                            \
    X(TYPE)       /* Only its type is looked at. */                                                          \
    X(VALUE)      /* Plain data, whose value matters. */                                                     \
    X(INDEX)      /* A value that the function first makes an int, or a slice of those. */                   \
    X(ANNOTATION) /* Part of a type annotation, which becomes a constant. */                                 \
    X(KEY)        /* Hashed and compared. */                                                                 \
    X(CONTAINER)  /* A builtin container whose elements are moved, but not looked at. */                     \
    X(MUTATED)    /* The same, and it is changed. Only for the first argument. */                            \
    X(ITEMS)      /* Any iterable, read to its end first. Its items are moved. */                            \
    X(KEYS)       /* The same, and its items are keys. */                                                    \
    X(VALUES)     /* The same, and its items are values. */                                                  \
    X(SOME_ITEMS) /* As ITEMS, but it may be read only in part. An iterator causes a split. */               \
    X(SOME_KEYS)  /* Likewise for KEYS. */                                                                   \
    X(LAZY_ITEMS) /* A builtin iterable that is kept, and read later. */                                     \
    X(LOCAL)      /* An object that was created in this segment. */

#define BL_USE_ENUM(name) BL_USE_##name,
typedef enum bl_use { BL_END_OF_USAGE, BL_USES(BL_USE_ENUM) } bl_use;

/* A usage has a use for each positional argument, and the last one repeats. Keyword arguments are values,
 * unless the whole usage is STORED or TYPE.
 * `list.insert(index, item)` has BL_USAGE(BL_USE_MUTATED, BL_USE_VALUE, BL_USE_STORED). A polyfill has each
 * use as a bytes object of one byte, and writes USE_MUTATED + USE_VALUE + USE_STORED. */
#define BL_USAGE(...) ((const char[]){__VA_ARGS__, BL_END_OF_USAGE})

/* Guards the arguments as their uses require, and makes the call. */
bl_step bl_record_usage(bl_recorder *recorder, const bl_call *call, const char *usage);

BL_HANDLER(usage);
BL_HANDLER(local_only); /* The same, for a receiver that was created in the segment. */
BL_HANDLER(checked);    /* The intrinsic `checked(usage, function, *arguments)`. */
BL_HANDLER(allows);     /* The intrinsic `allows(use, argument)`, which declares the use if it can. */

#endif
