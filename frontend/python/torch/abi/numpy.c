/* NumPy's classes are known by name, since it need not be installed. */
#include "frontend/python/cpython/signals.h"
#include "frontend/python/torch/abi/api.h"

bl_numpy_kind bl_numpy_kind_of(PyObject *object) {
    static const struct {
        const char *prefix;
        bl_numpy_kind kind;
    } classes[] = {
        {"ndarray", BL_NUMPY_ARRAY},         {"float16", BL_NUMPY_REAL},
        {"float32", BL_NUMPY_REAL},          {"float64", BL_NUMPY_REAL},
        {"int", BL_NUMPY_INTEGER},           {"uint", BL_NUMPY_INTEGER},
        {"longlong", BL_NUMPY_INTEGER},      {"bool", BL_NUMPY_CONSTANT},
        {"dtypes.Float", BL_NUMPY_CONSTANT}, {"dtypes.Int", BL_NUMPY_CONSTANT},
        {"dtypes.UInt", BL_NUMPY_CONSTANT},  {"dtypes.Bool", BL_NUMPY_CONSTANT},
    };
    static const char module[] = "numpy.";
    const char *name = Py_TYPE(object)->tp_name;
    if (!PyType_HasFeature(Py_TYPE(object), Py_TPFLAGS_IMMUTABLETYPE) ||
        strncmp(name, module, sizeof module - 1) != 0)
        return BL_NOT_NUMPY;
    for (size_t index = 0; index < BL_COUNT_OF(classes); index++)
        if (strncmp(name + sizeof module - 1, classes[index].prefix, strlen(classes[index].prefix)) == 0)
            return classes[index].kind;
    return BL_NOT_NUMPY;
}

/* Whether torch takes the array with no warning, and if so the size of its elements. */
static bool is_plain_array(PyObject *array, Py_ssize_t *element_bytes) {
    Py_buffer view;
    if (bl_numpy_kind_of(array) != BL_NUMPY_ARRAY || PyObject_GetBuffer(array, &view, PyBUF_RECORDS) < 0)
        return false;
    bool is_plain = view.len > 0;
    for (int axis = 0; axis < view.ndim; axis++)
        is_plain &= view.strides[axis] > 0;
    *element_bytes = view.itemsize;
    PyBuffer_Release(&view);
    return is_plain;
}

/* An exchange may give other strides to axes of one element. */
static bool has_strides_of(const bl_tensor_impl *impl, PyObject *array, Py_ssize_t element_bytes) {
    PyObject *strides = PyObject_GetAttrString(array, "strides");
    bool has_them = strides != NULL && PyTuple_GET_SIZE(strides) == bl_body(impl)->rank;
    for (int axis = 0; has_them && axis < bl_body(impl)->rank; axis++)
        has_them =
            PyLong_AsLongLong(PyTuple_GET_ITEM(strides, axis)) == bl_impl_strides(impl)[axis] * element_bytes;
    Py_XDECREF(strides);
    return has_them;
}

/* DLPack stays clear of the dispatcher, which from_numpy does not. */
PyObject *bl_torch_borrow_array(PyObject *array) {
    Py_ssize_t element_bytes;
    PyObject *capsule =
        is_plain_array(array, &element_bytes) ? PyObject_CallMethod(array, "__dlpack__", NULL) : NULL;
    PyObject *tensor = capsule != NULL ? PyObject_CallOneArg(bl_torch.from_dlpack, capsule) : NULL;
    Py_XDECREF(capsule);
    if (tensor != NULL && !has_strides_of(bl_impl(tensor), array, element_bytes))
        Py_CLEAR(tensor);
    bl_clear_own_error();
    return tensor != NULL ? tensor : Py_NewRef(Py_None);
}

PyObject *bl_numpy_array_state(PyObject *array) {
    enum { MOST_BYTES = 4096, HEADER_BYTES = 2 + BL_MAX_RANK * sizeof(Py_ssize_t) };
    Py_buffer view;
    if (bl_numpy_kind_of(array) != BL_NUMPY_ARRAY ||
        PyObject_GetBuffer(array, &view, PyBUF_C_CONTIGUOUS | PyBUF_FORMAT) < 0) {
        bl_clear_own_error();
        Py_RETURN_NONE;
    }
    bool fits = view.len <= MOST_BYTES && view.ndim <= BL_MAX_RANK && strlen(view.format) == 1 &&
                strchr("?bBhHiIlLqQefd", view.format[0]) != NULL;
    PyObject *state = NULL;
    if (fits) {
        char bytes[HEADER_BYTES + MOST_BYTES] = {view.format[0], (char)view.ndim};
        if (view.ndim > 0)
            memcpy(bytes + 2, view.shape, (size_t)view.ndim * sizeof *view.shape);
        memcpy(bytes + HEADER_BYTES, view.buf, (size_t)view.len);
        state = PyUnicode_DecodeLatin1(bytes, HEADER_BYTES + view.len, NULL);
    }
    PyBuffer_Release(&view);
    return fits ? state : Py_NewRef(Py_None);
}
