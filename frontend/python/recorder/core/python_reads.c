#include "frontend/python/recorder/core/python_reads.h"

bool bl_hashes_as_tensor(PyTypeObject *type) {
    return _PyType_Lookup(type, bl_name("__hash__")) == bl_object_at("torch:Tensor.__hash__");
}

static bool hashes_natively(PyObject *key, int depth) {
    enum { MAX_DEPTH = 32 };
    for (Py_ssize_t index = 0; PyTuple_Check(key) && index < PyTuple_GET_SIZE(key); index++)
        if (depth == MAX_DEPTH || !hashes_natively(PyTuple_GET_ITEM(key, index), depth + 1))
            return false;
    if (PyType_HasFeature(Py_TYPE(key), Py_TPFLAGS_IMMUTABLETYPE))
        return true;
    PyObject *hash = _PyType_Lookup(Py_TYPE(key), bl_name("__hash__"));
    return hash != NULL && Py_IS_TYPE(hash, &PyWrapperDescr_Type);
}

bool bl_hashes_natively(PyObject *key) {
    return hashes_natively(key, 0);
}

bool bl_iterates_natively(PyObject *container) {
    PyObject *key;
    for (Py_ssize_t cursor = 0; PyODict_Check(container) && PyDict_Next(container, &cursor, &key, NULL);)
        if (!bl_hashes_natively(key))
            return false;
    return true;
}

/* What must hold of the operands for a function to run no Python. */
typedef enum condition { ALWAYS, KEYS_ARE_NATIVE, KEY_IS_NATIVE_OR_TENSOR, GETTER_IS_NATIVE } condition;

static bool holds(condition wanted, PyObject *const *operands, int count) {
    if (wanted == GETTER_IS_NATIVE)
        return !bl_torch_is_value(operands[1]) && !bl_is_text(PyDescr_NAME(operands[0]), "__annotations__");
    if (wanted == KEY_IS_NATIVE_OR_TENSOR && bl_hashes_as_tensor(Py_TYPE(operands[1])))
        return true;
    for (int index = 1; wanted != ALWAYS && index < count; index++)
        if (!bl_hashes_natively(operands[index]))
            return false;
    return true;
}

bool bl_is_native_read(PyObject *function, PyObject *const *operands, int count) {
    static const struct {
        const char *path;
        condition condition;
    } reads[] = {
        {"brushless._native:entry", KEY_IS_NATIVE_OR_TENSOR},
        {"brushless._native:has_member", KEY_IS_NATIVE_OR_TENSOR},
        {"brushless._native:cached_result", KEYS_ARE_NATIVE},
        {"brushless._native:read_descriptor", GETTER_IS_NATIVE},
        {"brushless._native:array_state", ALWAYS},
        {"brushless._native:borrow", ALWAYS},
        {"brushless._native:container_of", ALWAYS},
        {"brushless._native:descriptor_of", ALWAYS},
        {"brushless._native:flag_value", ALWAYS},
        {"brushless._native:fields", ALWAYS},
        {"brushless._native:generator_position", ALWAYS},
        {"brushless._native:is_handling", ALWAYS},
        {"brushless._native:parts", ALWAYS},
        {"brushless._native:type_name", ALWAYS},
        {"builtins:id", ALWAYS},
        {"builtins:list.__getitem__", ALWAYS},
        {"builtins:tuple.__getitem__", ALWAYS},
        {"torch:Size.__getitem__", ALWAYS},
        {"contextvars:ContextVar.get", ALWAYS},
        {"operator:is_", ALWAYS},
        {"types:FunctionType.__repr__", ALWAYS},
        {"weakref:ref.__call__", ALWAYS},
    };
    for (size_t index = 0; index < BL_COUNT_OF(reads); index++)
        if (function == bl_object_at(reads[index].path))
            return holds(reads[index].condition, operands, count);
    /* The length of an array. */
    return count == 1 && Py_IS_TYPE(function, &PyWrapperDescr_Type) &&
           bl_numpy_kind_of(operands[0]) == BL_NUMPY_ARRAY;
}
