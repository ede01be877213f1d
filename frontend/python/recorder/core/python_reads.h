/* Reads that run Python, such as `logger.isEnabledFor(level)`.
 *
 * A check holds borrowed pointers, which any Python could free by letting another thread in. So these reads
 * are made before the check. Their operands are constants, and the check only loads their results. */
#ifndef BL_FRONTEND_PYTHON_RECORDER_CORE_PYTHON_READS_H
#define BL_FRONTEND_PYTHON_RECORDER_CORE_PYTHON_READS_H

#include "frontend/python/recorder/core/recorder.h"

/* Whether a check may make this call itself: it runs no Python, and keeps the GIL. */
bool bl_is_native_read(PyObject *function, PyObject *const *operands, int count);
bool bl_hashes_natively(PyObject *key);
/* An OrderedDict hashes its keys as it is iterated. */
bool bl_iterates_natively(PyObject *container);
/* Whether the class has Tensor's hash, which is written in Python and gives the object's address. */
bool bl_hashes_as_tensor(PyTypeObject *type);

#endif
