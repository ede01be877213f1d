#include "frontend/python/torch/abi/distributed.h"

#include "support/status.h"

static bool has_text(PyObject *dict, const char *key, const char *text) {
    PyObject *value = PyDict_GetItemString(dict, key);
    return value != NULL && PyUnicode_Check(value) && PyUnicode_CompareWithASCIIString(value, text) == 0;
}

bool bl_is_mesh_class(PyTypeObject *type) {
    return strcmp(type->tp_name, "DeviceMesh") == 0 &&
           has_text(type->tp_dict, "__module__", "torch.distributed.device_mesh");
}

bool bl_is_placement_class(PyTypeObject *type) {
    static const char *const names[] = {"Shard", "_StridedShard", "Replicate", "Partial"};
    /* Each has pybind11's metaclass, which rules out nearly every other class at once. */
    for (size_t index = 0; !Py_IS_TYPE(type, &PyType_Type) && index < BL_COUNT_OF(names); index++) {
        if (strcmp(type->tp_name, names[index]) == 0)
            return has_text(type->tp_dict, "__module__", "torch.distributed.tensor.placement_types");
    }
    return false;
}

bool bl_is_dtensor_function(PyObject *function) {
    static const char *const names[] = {"DTensor.from_local", "DTensor.redistribute"};
    PyObject *name = ((PyCodeObject *)PyFunction_GET_CODE(function))->co_qualname;
    for (size_t index = 0; index < BL_COUNT_OF(names); index++) {
        if (PyUnicode_CompareWithASCIIString(name, names[index]) == 0)
            return has_text(PyFunction_GET_GLOBALS(function), "__name__", "torch.distributed.tensor._api");
    }
    return false;
}
