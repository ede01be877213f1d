#include "frontend/python/torch/abi/cast_cache.h"

#include "frontend/python/cpython/signals.h"
#include "frontend/python/torch/abi/storage_watch.h"
#include "frontend/python/torch/abi/thread_state.h"

static bool is_in_block(void) {
    bl_torch.enter_autocast();
    return bl_torch.leave_autocast() > 0;
}

bool bl_cached_cast_is_stale(PyObject *weight, const bl_thread_state *recorded, bl_checked_cast *checked) {
    if (!bl_may_have_cached_cast(bl_impl(weight)) || !is_in_block())
        return false;
    bl_checked_cast now = {.epoch = bl_storage_watch(weight)};
    now.weight = bl_impl(weight);
    now.version = bl_impl_version(now.weight);
    if (PyErr_Occurred())
        return true;
    /* Writes to a storage that cannot be watched are found by comparing on every call. */
    if (now.epoch != 0 && now.weight == checked->weight && now.epoch == checked->epoch &&
        now.version == checked->version)
        return false;
    bl_thread_state saved;
    bl_thread_state_enter(recorded, &saved);
    PyObject *is_current = PyObject_CallOneArg(bl_torch.is_cast_current, weight);
    bl_thread_state_leave(&saved);
    Py_XDECREF(is_current);
    bl_clear_own_error();
    if (is_current == Py_True)
        *checked = now;
    return is_current != Py_True;
}
