/* How the CPython versions differ, by name. Code outside cpython/ tests one of these, and never a version.
 * The polyfills have their own list, in brushless/_polyfills/features.py. */
#ifndef BL_FRONTEND_PYTHON_CPYTHON_FEATURES_H
#define BL_FRONTEND_PYTHON_CPYTHON_FEATURES_H

#include <Python.h>

#define BL_PYTHON_FROM(minor) (PY_MINOR_VERSION >= (minor))

enum {
    BL_HAS_BATCHED = BL_PYTHON_FROM(12),
    BL_INVERTING_BOOL_WARNS = BL_PYTHON_FROM(12),
    /* `classmethod(descriptor)` passes the class on to the descriptor's __get__. */
    BL_CLASSMETHOD_CHAINS = !BL_PYTHON_FROM(13),
    /* As a function does. In 3.13 it has a __get__ that only warns of this. */
    BL_PARTIAL_BINDS = BL_PYTHON_FROM(14),
    /* As in `complex(1j, 2)`. */
    BL_COMPLEX_PART_WARNS = BL_PYTHON_FROM(14),
    BL_UNION_IS_SUBSCRIPTABLE = BL_PYTHON_FROM(14),
    BL_WARNINGS_HAVE_LOCK = BL_PYTHON_FROM(14),
    /* The bit of MAKE_FUNCTION's argument that says that the function is annotated. */
    BL_ANNOTATIONS_FLAG = BL_PYTHON_FROM(14) ? 16 : 4,
};

#define BL_DEQUE_ITERATOR_NAME                                                                               \
    (BL_PYTHON_FROM(12) ? "collections._deque_iterator" : "_collections._deque_iterator")

#endif
