#include "frontend/python/torch/abi/api.h"

#include <dlfcn.h>

#include "frontend/python/cpython/named_objects.h"
#include "frontend/python/torch/abi/distributed.h"

bl_torch_api bl_torch;

const bl_torch_thread_locals *bl_torch_thread(void) {
    static _Thread_local bl_torch_thread_locals state;
    if (state.keys == NULL) {
        /* For a thread-local symbol, dlsym answers with the calling thread's copy. */
        state.keys = dlsym(bl_torch.library, BL_LOCAL_KEYS_SYMBOL);
        state.autograd = (bl_autograd_state *)(bl_torch.autograd_state() + bl_torch.autograd_offset);
        state.functions = bl_torch.function_state();
    }
    return &state;
}

PyObject *bl_torch_find(const char *path) {
    char whole[128];
    (void)snprintf(whole, sizeof whole, "torch:%s", path);
    return bl_find_object(whole);
}

PyObject *bl_torch_wrap(bl_tensor_handle handle, PyTypeObject *type) {
    bool is_plain = type == NULL || (PyObject *)type == bl_torch.tensor_class;
    PyObject *tensor = is_plain ? bl_torch.wrap(handle) : bl_torch.wrap_as(handle, type);
    bl_torch.release(handle);
    return tensor;
}

PyObject *bl_torch_get_data(PyObject *tensor) {
    return Py_TYPE(bl_torch.data_attribute)->tp_descr_get(bl_torch.data_attribute, tensor, NULL);
}

int bl_torch_set_data(PyObject *tensor, PyObject *data) {
    return Py_TYPE(bl_torch.data_attribute)->tp_descr_set(bl_torch.data_attribute, tensor, data);
}

bool bl_torch_dtype(int32_t code, bl_dtype *dtype) {
    for (int index = 0; index < BL_TENSOR_DTYPE_COUNT; index++) {
        if (bl_torch.dtype_codes[index] == code) {
            *dtype = (bl_dtype)index;
            return true;
        }
    }
    return false;
}

bool bl_torch_dtype_of(PyObject *object, bl_dtype *dtype) {
    for (int index = 0; index < BL_TENSOR_DTYPE_COUNT; index++) {
        if (bl_torch.dtypes[index] == object) {
            *dtype = (bl_dtype)index;
            return true;
        }
    }
    return false;
}

bool bl_torch_is_tensor(PyObject *object) {
    return PyObject_TypeCheck(object, (PyTypeObject *)bl_torch.tensor_base);
}

bool bl_torch_is_value(PyObject *object) {
    PyObject *type = (PyObject *)Py_TYPE(object);
    return type == bl_torch.dtype_class || type == bl_torch.device_class || type == bl_torch.layout_class ||
           type == bl_torch.memory_format_class || type == bl_torch.finfo_class ||
           type == bl_torch.iinfo_class || type == bl_torch.attention_backend_class ||
           type == bl_torch.version_class || bl_is_placement_class(Py_TYPE(object)) ||
           bl_is_mesh_class(Py_TYPE(object));
}

bool bl_impl_is_plain(const bl_tensor_impl *impl, bl_dtype *dtype) {
    uint64_t keys = bl_body(impl)->keys & ~bl_torch.conjugate_key;
    if ((keys != bl_torch.plain_keys && keys != bl_torch.inference_keys) ||
        (bl_body(impl)->traits & BL_TRAITS_CUSTOM) != 0 || impl->storage == NULL ||
        bl_body(impl)->rank > BL_MAX_RANK ||
        !bl_torch_dtype((int32_t)(bl_body(impl)->traits & BL_TRAITS_DTYPE), dtype))
        return false;
    if (keys == bl_body(impl)->keys)
        return true;
    if (!bl_dtype_is_complex(*dtype))
        return false;
    *dtype = bl_dtype_conjugated(*dtype);
    return true;
}

int64_t bl_impl_span(const bl_tensor_impl *impl) {
    if (bl_body(impl)->element_count == 0)
        return 0;
    const int64_t *sizes = bl_impl_sizes(impl), *strides = bl_impl_strides(impl);
    int64_t span = 1;
    for (int axis = 0; axis < bl_body(impl)->rank; axis++)
        span += (sizes[axis] - 1) * strides[axis];
    return span;
}

bool bl_impl_has_memory(const bl_tensor_impl *impl, int element_bytes) {
    return bl_body(impl)->element_count == 0 ||
           (impl->storage->data != NULL &&
            (bl_body(impl)->offset + bl_impl_span(impl)) * element_bytes <= impl->storage->bytes);
}

bool bl_impl_may_overlap_itself(const bl_tensor_impl *impl) {
    const int64_t *sizes = bl_impl_sizes(impl), *strides = bl_impl_strides(impl);
    for (int axis = 0; axis < bl_body(impl)->rank && bl_body(impl)->element_count > 0; axis++) {
        int64_t reach = 0;
        for (int other = 0; other < bl_body(impl)->rank; other++) {
            if (other != axis && strides[other] <= strides[axis])
                reach += (sizes[other] - 1) * strides[other];
        }
        if (sizes[axis] > 1 && strides[axis] <= reach)
            return true;
    }
    return false;
}
