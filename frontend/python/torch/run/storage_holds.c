#include "frontend/python/torch/run/storage_holds.h"

#include "frontend/python/cpython/internals.h"

bool bl_storage_holds_take(bl_storage_holds *holds) {
    if (holds->handles != NULL)
        return true;
    holds->handles = (bl_tensor_handle *)bl_allocate((size_t)(holds->count + 1) * sizeof *holds->handles);
    for (int index = 0; holds->handles != NULL && index < holds->count; index++) {
        bl_tensor_impl *impl = holds->inputs[index] != Py_None ? bl_impl(holds->inputs[index]) : NULL;
        bl_dtype dtype;
        if (impl != NULL && bl_impl_is_plain(impl, &dtype) &&
            bl_torch.reinterpret(&impl, 0, NULL, NULL, 0, &holds->handles[index]) != 0)
            return false;
    }
    return holds->handles != NULL;
}

bool bl_storage_holds_take_among_threads(bl_storage_holds *holds) {
    return !bl_has_other_threads(PyThreadState_Get()) || bl_storage_holds_take(holds);
}

void bl_storage_holds_release(bl_storage_holds *holds) {
    for (int index = 0; holds->handles != NULL && index < holds->count; index++) {
        if (holds->handles[index] != NULL)
            bl_torch.release(holds->handles[index]);
    }
    bl_free((void *)holds->handles);
}
