#include "frontend/python/recorder/cached/constants.h"

#include "frontend/python/torch/bridge.h"

static bool is_frozen_constant(PyObject *value, int depth) {
    if (bl_is_scalar(value))
        return true;
    if (!PyTuple_CheckExact(value) && !PyFrozenSet_CheckExact(value))
        return bl_is_atom(value);
    PyObject *item;
    for (Py_ssize_t cursor = 0; PyFrozenSet_CheckExact(value) && bl_set_next(value, &cursor, &item);)
        if (depth > BL_MAX_DATA_DEPTH || !is_frozen_constant(item, depth + 1))
            return false;
    for (Py_ssize_t index = 0; PyTuple_CheckExact(value) && index < PyTuple_GET_SIZE(value); index++)
        if (depth > BL_MAX_DATA_DEPTH || !is_frozen_constant(PyTuple_GET_ITEM(value, index), depth + 1))
            return false;
    return true;
}

bool bl_is_frozen_constant(PyObject *value) {
    return is_frozen_constant(value, 0);
}

bool bl_is_atom(PyObject *value) {
    static PyTypeObject *const atom_types[] = {
        &PyBool_Type,
        &PyCode_Type,
        &PyBytes_Type,
        &PyComplex_Type,
        &PyRange_Type,
        &PyEllipsis_Type,
        &PyMethodDescr_Type,
        &PyWrapperDescr_Type,
        &PyGetSetDescr_Type,
        &PyMemberDescr_Type,
        &PyClassMethodDescr_Type,
    };
    PyTypeObject *type = Py_TYPE(value);
    if (type == &PyLong_Type || type == &PyFloat_Type || type == &PyDict_Type || type == &PyList_Type)
        return false;
    if (value == Py_None || value == Py_NotImplemented || value == bl_zero_of_re)
        return true;
    if (type == &PyUnicode_Type)
        return PyUnicode_GET_LENGTH(value) == 0;
    if (type == &PyTuple_Type)
        return PyTuple_GET_SIZE(value) == 0;
    if (type == &PyFunction_Type)
        return PyFunction_GET_CLOSURE(value) == NULL && bl_code_kind_of(value) == BL_POLYFILL_CODE;
    if (type == &PyFrozenSet_Type)
        return is_frozen_constant(value, 0);
    if (type == bl_bound_slot_type) {
        PyObject *receiver;
        return bl_unbind(value, &receiver) != NULL && Py_IS_TYPE(receiver, &PyGetSetDescr_Type);
    }
    if (PyCFunction_Check(value)) {
        PyObject *receiver, *descriptor = bl_unbind(value, &receiver);
        return descriptor == NULL || Py_IS_TYPE(descriptor, &PyClassMethodDescr_Type);
    }
    for (size_t index = 0; index < BL_COUNT_OF(atom_types); index++)
        if (type == atom_types[index])
            return true;
    return PyType_Check(value) || PyModule_Check(value) || type == &Py_GenericAliasType ||
           (PyObject *)type == bl_object_at("_collections_abc:_CallableGenericAlias") ||
           (PyObject *)type == bl_object_at("types:UnionType") ||
           (PyObject *)type == bl_object_at("re:Pattern") || bl_torch_is_value(value) ||
           bl_numpy_kind_of(value) == BL_NUMPY_CONSTANT;
}

static bool have_same_items(PyObject *actual, PyObject *expected) {
    PyObject *left = PySequence_Tuple(actual), *right = PySequence_Tuple(expected);
    bool is_same = left != NULL && right != NULL && PyTuple_GET_SIZE(left) == PyTuple_GET_SIZE(right);
    for (Py_ssize_t index = 0; is_same && index < PyTuple_GET_SIZE(left); index++)
        is_same = bl_is_same_constant(PyTuple_GET_ITEM(left, index), PyTuple_GET_ITEM(right, index));
    Py_XDECREF(left);
    Py_XDECREF(right);
    return is_same;
}

/* Ranges with the same items can differ in these. */
static bool have_same_bounds(const bl_range_object *actual, const bl_range_object *expected) {
    return bl_is_same_constant(actual->start, expected->start) &&
           bl_is_same_constant(actual->stop, expected->stop) &&
           bl_is_same_constant(actual->step, expected->step);
}

static bool compares_natively(PyObject *value) {
    PyObject *method = _PyType_Lookup(Py_TYPE(value), bl_name("__eq__"));
    return method != NULL && !PyFunction_Check(method);
}

bool bl_is_same_constant(PyObject *actual, PyObject *expected) {
    if (actual == expected)
        return true;
    if (actual == NULL || expected == NULL || Py_TYPE(actual) != Py_TYPE(expected))
        return false;
    /* == would confuse the two zeros, and reject a NaN. */
    if (PyFloat_CheckExact(actual))
        return bl_bits_of_double(PyFloat_AS_DOUBLE(actual)) == bl_bits_of_double(PyFloat_AS_DOUBLE(expected));
    if (PyComplex_CheckExact(actual))
        return bl_bits_of_double(PyComplex_RealAsDouble(actual)) ==
                   bl_bits_of_double(PyComplex_RealAsDouble(expected)) &&
               bl_bits_of_double(PyComplex_ImagAsDouble(actual)) ==
                   bl_bits_of_double(PyComplex_ImagAsDouble(expected));
    int is_equal = 0;
    if (PyTuple_CheckExact(actual) || PyFrozenSet_CheckExact(actual)) {
        is_equal = have_same_items(actual, expected);
    } else if (PyRange_Check(actual)) {
        is_equal = have_same_bounds((bl_range_object *)actual, (bl_range_object *)expected);
    } else if (bl_is_scalar(actual) || PyBytes_CheckExact(actual) || PyCFunction_Check(actual) ||
               Py_IS_TYPE(actual, bl_bound_slot_type) ||
               (bl_torch_is_value(actual) && compares_natively(actual))) {
        is_equal = PyObject_RichCompareBool(actual, expected, Py_EQ);
    }
    bl_clear_own_error();
    return is_equal == 1;
}
