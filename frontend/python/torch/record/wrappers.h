/* Wrapper subclasses that are known to be pure. A call on one is replayed on a wrapper of proxies, so what is
 * recorded are the operators that come out below it. brushless/_torch/wrappers.py flattens them. */
#ifndef BL_FRONTEND_PYTHON_TORCH_RECORD_WRAPPERS_H
#define BL_FRONTEND_PYTHON_TORCH_RECORD_WRAPPERS_H

#include "frontend/python/torch/abi/flatten.h"
#include "frontend/python/torch/record/call.h"

/* Adds a wrapper among the arguments, and guards its form. Returns its tensors, or NULL with the cause. */
PyObject *bl_gather_wrapper(bl_recorded_call *call, PyObject *wrapper, bl_record *record);
/* Adds a wrapper in the real result, in the same way. */
PyObject *bl_gather_made_wrapper(bl_recorded_call *call, PyObject *wrapper);
const bl_wrapped *bl_call_wrapped(const bl_recorded_call *call, PyObject *wrapper);
/* Guards any object that a constructor is given. */
bool bl_guard_object(bl_recorded_call *call, PyObject *object);
/* If the call has a DTensor, guards that every size keeps its value, and returns true. */
bool bl_specialize_for_wrappers(const bl_recorded_call *call);
/* Whether the wrappers among the arguments still hold what they did. */
bool bl_wrappers_are_intact(const bl_recorded_call *call);
bool bl_commit_wrappers(bl_recorded_call *call);
void bl_release_wrappers(bl_recorded_call *call);

#endif
