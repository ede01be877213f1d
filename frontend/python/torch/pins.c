#include "frontend/python/torch/pins.h"

#include "frontend/python/cpython.h"

bool bl_pins_take(bl_pins *pins) {
    if (pins->handles != NULL)
        return true;
    pins->handles = (bl_tensor_handle *)bl_allocate((size_t)(pins->count + 1) * sizeof *pins->handles);
    for (int index = 0; pins->handles != NULL && index < pins->count; index++) {
        bl_tensor_impl *impl = pins->inputs[index] != Py_None ? bl_impl(pins->inputs[index]) : NULL;
        bl_dtype dtype;
        if (impl != NULL && bl_impl_is_plain(impl, &dtype) &&
            bl_torch.reinterpret(&impl, 0, NULL, NULL, 0, &pins->handles[index]) != 0)
            return false;
    }
    return pins->handles != NULL;
}

bool bl_pins_take_among_threads(bl_pins *pins) {
    return !bl_has_other_threads(PyThreadState_Get()) || bl_pins_take(pins);
}

void bl_pins_release(bl_pins *pins) {
    for (int index = 0; pins->handles != NULL && index < pins->count; index++) {
        if (pins->handles[index] != NULL)
            bl_torch.release(pins->handles[index]);
    }
    bl_free((void *)pins->handles);
}
