#include "frontend/python/torch/abi/flatten.h"

#include "frontend/python/cpython/signals.h"

int bl_torch_declare_pure(PyObject *wrapper_class) {
    return PySet_Add(bl_torch.pure_classes, wrapper_class);
}

PyObject *bl_wrappers_call(const char *function, const char *format, ...) {
    if (PyErr_Occurred())
        return NULL;
    va_list values;
    va_start(values, format);
    PyObject *arguments = Py_VaBuildValue(format, values);
    va_end(values);
    PyObject *callable = arguments != NULL ? PyObject_GetAttrString(bl_torch.wrappers, function) : NULL;
    int32_t functions = bl_torch_disable_functions();
    PyObject *result = callable != NULL ? PyObject_Call(callable, arguments, NULL) : NULL;
    bl_torch_restore_functions(functions);
    Py_XDECREF(callable);
    Py_XDECREF(arguments);
    if (result == NULL)
        bl_clear_own_error();
    return result;
}

static bool is_true(PyObject *answer) {
    Py_XDECREF(answer);
    return answer == Py_True;
}

bool bl_is_pure_wrapper(PyTypeObject *type) {
    return bl_part_is_on(BL_PART_WRAPPERS) &&
           (bl_part_is_on(BL_PART_DTENSOR) || !bl_is_dtensor_class(type)) &&
           is_true(bl_wrappers_call("is_pure", "(O)", type));
}

PyObject *bl_wrapper_flatten(PyObject *wrapper) {
    return bl_wrappers_call("flatten", "(O)", wrapper);
}

bool bl_forms_equal(PyObject *actual, PyObject *expected) {
    return is_true(bl_wrappers_call("is_same", "(OO)", actual, expected));
}

bool bl_is_dtensor_class(PyTypeObject *type) {
    return is_true(bl_wrappers_call("is_dtensor", "(O)", type));
}
