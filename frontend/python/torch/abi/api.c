#include "frontend/python/torch/abi/api.h"

#include <dlfcn.h>

#include "frontend/python/torch/abi/distributed.h"

bl_torch_api bl_torch;

static const char local_keys_symbol[] = "_ZN3c104impl26raw_local_dispatch_key_setE";

void *bl_torch_symbol(const char *name) {
    return dlsym(bl_torch.library, name);
}

const bl_torch_thread_locals *bl_torch_thread(void) {
    static _Thread_local bl_torch_thread_locals state;
    if (state.keys == NULL) {
        /* For a thread-local symbol, dlsym answers with the calling thread's copy. */
        state.keys = dlsym(bl_torch.library, local_keys_symbol);
        state.autograd = bl_torch.autograd_state();
        state.functions = bl_torch.function_state();
    }
    return &state;
}

/* The path is dotted, and may be empty. */
static PyObject *find(const char *module, const char *path) {
    PyObject *object = PyImport_ImportModule(module);
    while (object != NULL && *path != '\0') {
        size_t length = strcspn(path, ".");
        PyObject *name = PyUnicode_FromStringAndSize(path, (Py_ssize_t)length);
        Py_SETREF(object, name != NULL ? PyObject_GetAttr(object, name) : NULL);
        Py_XDECREF(name);
        path += length + (path[length] == '.');
    }
    return object;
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

int bl_torch_report_missing(const char *what) {
    PyErr_Format(PyExc_ImportError, "this torch differs from those that brushless knows in %s", what);
    return -1;
}

static PyObject *require(const char *module, const char *path) {
    PyObject *found = find(module, path);
    /* One of our own modules fails in its import, with the name that it missed. */
    bool is_torch = strncmp(module, "torch", strlen("torch")) == 0;
    if (found == NULL && is_torch && PyErr_ExceptionMatches(PyExc_AttributeError))
        bl_torch_report_missing(path);
    return found;
}

PyObject *bl_torch_find(const char *path) {
    return find("torch", path);
}

PyObject *bl_torch_require(const char *path) {
    return require("torch", path);
}

static int find_names(void) {
    static const char *const paths[] = {BL_TORCH_NAMES, BL_TORCH_THREAD_STATE_CALLABLES};
    /* torch imports this one only when it needs it. */
    PyObject *found = PyImport_ImportModule("torch.utils._device");
    for (size_t index = 0; found != NULL && index < BL_COUNT_OF(paths); index++)
        Py_SETREF(found, bl_torch_require(paths[index]));
    Py_XDECREF(found);
    return found != NULL ? 0 : -1;
}

static int find_objects(void) {
#define OBJECT_ROW(field, module, path) {&bl_torch.field, module, path},
    const struct {
        PyObject **field;
        const char *module, *path;
    } rows[] = {BL_TORCH_OBJECTS(OBJECT_ROW)};
    for (size_t index = 0; index < BL_COUNT_OF(rows); index++) {
        Py_XSETREF(*rows[index].field, require(rows[index].module, rows[index].path));
        if (*rows[index].field == NULL)
            return -1;
    }
    return 0;
}

static int find_symbols(void) {
#define SYMBOL_ROW(field, symbol, result, parameters) {(void **)&bl_torch.field, symbol},
    const struct {
        void **field;
        const char *symbol;
    } rows[] = {BL_TORCH_SYMBOLS(SYMBOL_ROW)};
    /* A search from the library that defines Tensor also covers those that it needs. */
    Dl_info info;
    if (dladdr(bl_torch.tensor_base, &info) != 0)
        bl_torch.library = dlopen(info.dli_fname, RTLD_LAZY | RTLD_NOLOAD);
    if (bl_torch.library == NULL || dlsym(bl_torch.library, local_keys_symbol) == NULL)
        return bl_torch_report_missing(local_keys_symbol);
    for (size_t index = 0; index < BL_COUNT_OF(rows); index++) {
        *rows[index].field = dlsym(bl_torch.library, rows[index].symbol);
        if (*rows[index].field == NULL)
            return bl_torch_report_missing(rows[index].symbol);
    }
    return 0;
}

/* Calls a function of brushless._torch.probes that describes torch through its public API. */
static PyObject *sample(const char *name) {
    return PyObject_CallMethod(bl_torch.probes, name, NULL);
}

static bool extents_match(const int64_t *extents, PyObject *expected) {
    for (Py_ssize_t axis = 0; axis < PyTuple_GET_SIZE(expected); axis++) {
        if (extents[axis] != PyLong_AsLongLong(PyTuple_GET_ITEM(expected, axis)))
            return false;
    }
    return true;
}

/* Plain fields are compared before any pointer is followed. */
static bool tensor_matches(PyObject *facts) {
    PyObject *tensor, *sizes, *strides;
    unsigned long long address, keys, storage, data;
    long long offset, count, bytes;
    unsigned version;
    int device, checks_writes;
    if (!PyArg_ParseTuple(facts, "OKKKKO!O!LLLIip", &tensor, &address, &keys, &storage, &data, &PyTuple_Type,
                          &sizes, &PyTuple_Type, &strides, &offset, &count, &bytes, &version, &device,
                          &checks_writes))
        return false;
    const bl_tensor_impl *impl = bl_impl(tensor);
    if ((uintptr_t)impl != address)
        return false;
    if (bl_torch.body_offset == 0)
        bl_torch.body_offset = sizeof *impl + (*(PyObject *const *)(impl + 1) == tensor ? 0 : sizeof(void *));
    return bl_body(impl)->keys == keys && (uintptr_t)impl->storage == storage &&
           (impl->weak_count & INT32_MAX) == 1 && bl_body(impl)->object == tensor &&
           bl_body(impl)->rank == PyTuple_GET_SIZE(sizes) && bl_body(impl)->offset == offset &&
           bl_body(impl)->element_count == count && bl_impl_device(impl) == device &&
           (bl_body(impl)->traits & BL_TRAITS_CUSTOM) == 0 && extents_match(bl_impl_sizes(impl), sizes) &&
           extents_match(bl_impl_strides(impl), strides) && (uintptr_t)impl->storage->data == data &&
           impl->storage->bytes == bytes && impl->storage->checks_writes == checks_writes &&
           bl_impl_version(impl) == version;
}

static int probe_tensors(void) {
    PyObject *samples = sample("sample_tensors");
    if (samples == NULL)
        return -1;
    bool matches = true;
    for (Py_ssize_t index = 0; matches && index < PyList_GET_SIZE(samples); index++)
        matches = tensor_matches(PyList_GET_ITEM(samples, index));
    Py_DECREF(samples);
    return matches ? 0 : bl_torch_report_missing("the layout of a tensor");
}

static int probe_materializers(void) {
    void *copy_on_write = bl_torch_symbol("_ZN3c104impl3cow15materialize_cowEPNS_11StorageImplE");
    PyObject *clone = sample("sample_lazy_clone");
    if (clone == NULL)
        return -1;
    bl_torch.has_materializers =
        copy_on_write != NULL && *(void **)&bl_impl(clone)->storage->materializer == copy_on_write;
    Py_DECREF(clone);
    return 0;
}

static int probe_keys(void) {
    PyObject *samples = sample("sample_kinds"), *plain, *inference, *proxy, *custom, *conjugate;
    if (samples == NULL)
        return -1;
    unsigned long long names_key;
    bool matches =
        PyArg_ParseTuple(samples, "OOOOOK", &plain, &inference, &proxy, &custom, &conjugate, &names_key);
    if (matches) {
        bl_torch.names_key = names_key;
        bl_torch.plain_keys = bl_body(bl_impl(plain))->keys;
        bl_torch.inference_keys = bl_body(bl_impl(inference))->keys;
        bl_torch.conjugate_key = bl_body(bl_impl(conjugate))->keys & ~bl_torch.plain_keys;
        bl_torch.python_keys = bl_body(bl_impl(proxy))->keys & ~bl_torch.plain_keys;
        matches =
            bl_impl(inference)->version == NULL && (bl_body(bl_impl(custom))->traits & BL_TRAITS_CUSTOM) != 0;
    }
    Py_DECREF(samples);
    return matches ? 0 : bl_torch_report_missing("the flags of a tensor");
}

static int probe_dtypes(void) {
    for (int index = 0; index < BL_TENSOR_DTYPE_COUNT; index++) {
        PyObject *dtype = bl_torch_require(bl_dtype_table[index].text);
        Py_XSETREF(bl_torch.dtypes[index], dtype);
        PyObject *tensor = dtype ? PyObject_CallMethod(bl_torch.probes, "sample_dtype", "O", dtype) : NULL;
        if (tensor == NULL)
            return -1;
        bl_torch.dtype_codes[index] = (int32_t)(bl_body(bl_impl(tensor))->traits & BL_TRAITS_DTYPE);
        Py_DECREF(tensor);
        bl_tensor_handle handle;
        if (bl_torch.empty_strided(0, NULL, NULL, bl_torch.dtype_codes[index], BL_DEVICE_CPU, 0, &handle) !=
            0)
            return bl_torch_report_missing("how a tensor is allocated");
        tensor = bl_torch_wrap(handle, NULL);
        PyObject *found = tensor != NULL ? PyObject_GetAttrString(tensor, "dtype") : NULL;
        Py_XDECREF(tensor);
        Py_XDECREF(found);
        if (found != dtype)
            return bl_torch_report_missing("the numbers of its dtypes");
    }
    return 0;
}

/* Steps a generator that enters a known state before each of its items. */
static int probe_thread_state(void) {
    const bl_torch_thread_locals *thread = bl_torch_thread();
    PyObject *states = sample("sample_states"), *state;
    if (states == NULL)
        return -1;
    bool matches = true;
    bool has_sixth_flag = PyObject_HasAttrString(bl_torch.extension, "_is_grad_layout_enforcement_enabled");
    bl_torch.autograd_mask = has_sixth_flag ? 0x3f : 0x1f;
    while ((state = PyIter_Next(states)) != NULL) {
        int flags, disabled, mode_count;
        matches = matches && PyArg_ParseTuple(state, "iii", &flags, &disabled, &mode_count) &&
                  (thread->autograd->flags & (BL_GRAD_MODE | BL_INFERENCE_MODE)) == flags &&
                  thread->functions->disabled == disabled && bl_torch_mode_count() == mode_count;
        if (matches && (flags & BL_INFERENCE_MODE))
            bl_torch.inference_change = *thread->keys;
        Py_DECREF(state);
    }
    Py_DECREF(states);
    if (PyErr_Occurred())
        return -1;
    return matches && bl_torch.inference_change.excluded != 0
               ? 0
               : bl_torch_report_missing("its thread-local state");
}

/* The first compiled call may come under any mode, so the probes run in a state of their own. */
static int probe(void) {
    const bl_torch_thread_locals *thread = bl_torch_thread();
    bl_local_keys keys = *thread->keys;
    *thread->keys = (bl_local_keys){0};
    PyObject *guard = sample("enter_default_state");
    int status = -1;
    if (guard != NULL) {
        *thread->keys = (bl_local_keys){0};
        status = probe_thread_state() < 0 || probe_tensors() < 0 || probe_materializers() < 0 ||
                         probe_keys() < 0 || probe_dtypes() < 0
                     ? -1
                     : 0;
        PyObject *type, *value, *traceback;
        PyErr_Fetch(&type, &value, &traceback);
        Py_XDECREF(PyObject_CallMethod(guard, "close", NULL));
        PyErr_Restore(type, value, traceback);
        Py_DECREF(guard);
    }
    *thread->keys = keys;
    return status;
}

int bl_torch_api_initialize(void) {
    return find_names() < 0 || find_objects() < 0 || find_symbols() < 0 || probe() < 0 ? -1 : 0;
}
