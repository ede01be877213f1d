#include "frontend/python/recorder/values.h"

#include "frontend/python/recorder/calls.h"
#include "frontend/python/recorder/containers.h"
#include "frontend/python/recorder/sources.h"
#include "frontend/python/recorder/stand_ins.h"

enum { MAX_DATA_DEPTH = 32 };

static bool is_frozen_constant(PyObject *value, int depth) {
    if (bl_is_scalar(value))
        return true;
    if (!PyTuple_CheckExact(value) && !PyFrozenSet_CheckExact(value))
        return bl_is_atom(value);
    PyObject *item;
    for (Py_ssize_t cursor = 0; PyFrozenSet_CheckExact(value) && bl_set_next(value, &cursor, &item);)
        if (depth > MAX_DATA_DEPTH || !is_frozen_constant(item, depth + 1))
            return false;
    for (Py_ssize_t index = 0; PyTuple_CheckExact(value) && index < PyTuple_GET_SIZE(value); index++)
        if (depth > MAX_DATA_DEPTH || !is_frozen_constant(PyTuple_GET_ITEM(value, index), depth + 1))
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
        return PyFunction_GET_CLOSURE(value) == NULL && bl_author_of(value) == BL_POLYFILL;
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
           (PyObject *)type == bl_object_at("types:UnionType") ||
           (PyObject *)type == bl_object_at("re:Pattern") || bl_torch_is_value(value);
}

static uint64_t bits_of(double real) {
    uint64_t bits;
    memcpy(&bits, &real, sizeof bits);
    return bits;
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
        return bits_of(PyFloat_AS_DOUBLE(actual)) == bits_of(PyFloat_AS_DOUBLE(expected));
    if (PyComplex_CheckExact(actual))
        return bits_of(PyComplex_RealAsDouble(actual)) == bits_of(PyComplex_RealAsDouble(expected)) &&
               bits_of(PyComplex_ImagAsDouble(actual)) == bits_of(PyComplex_ImagAsDouble(expected));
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

static bool is_constant(const bl_recorder *recorder, PyObject *value, int depth) {
    const bl_source *source = bl_source_of(recorder, value);
    if (bl_is_scalar(value))
        return source == NULL || source->is_specialized;
    if (!PyTuple_CheckExact(value))
        return bl_is_atom(value);
    if ((source != NULL && !source->is_open) || depth > MAX_DATA_DEPTH)
        return false;
    for (Py_ssize_t index = 0; index < PyTuple_GET_SIZE(value); index++)
        if (!is_constant(recorder, PyTuple_GET_ITEM(value, index), depth + 1))
            return false;
    return true;
}

bool bl_is_constant(const bl_recorder *recorder, PyObject *value) {
    return is_constant(recorder, value, 0);
}

bool bl_is_deferred(const bl_recorder *recorder, PyObject *value) {
    const bl_source *source = bl_source_of(recorder, value);
    return source != NULL && source->fetch == BL_FETCH_DEFERRED;
}

/* A schedule may first move it long after the optimizer's step was compiled. */
static bool is_learning_rate(const bl_source *source) {
    const bl_source *groups = source->fetch == BL_FETCH_ENTRY ? source->parent->parent : NULL;
    return groups != NULL && source->key == bl_name("lr") && groups->key == bl_name("param_groups");
}

bool bl_varies(bl_recorder *recorder, bl_source *source) {
    if (source->is_specialized || source->is_steady)
        return false;
    if (source->fetch == BL_FETCH_SIZE || source->is_changing || is_learning_rate(source))
        return true;
    if (source->is_arithmetic) {
        /* Ask each, so that each enters the history. The answer is kept, since chains share their links. */
        for (int index = 0; index < source->operand_count; index++)
            source->is_changing |= bl_varies(recorder, source->operands[index]);
        source->is_steady = !source->is_changing;
        return source->is_changing;
    }
    PyObject *value = source->object;
    uint64_t fingerprint = PyFloat_CheckExact(value)  ? bits_of(PyFloat_AS_DOUBLE(value))
                           : PyLong_CheckExact(value) ? PyLong_AsUnsignedLongLongMask(value)
                           : bl_is_scalar(value)      ? (uint64_t)PyObject_Hash(value)
                                                      : (uintptr_t)value;
    return bl_history_varies(recorder->history, source->path, fingerprint);
}

void bl_specialize_source(bl_recorder *recorder, bl_source *source) {
    if (source->is_specialized)
        return;
    /* Steady inputs are cheaper to guard than to compute with. For changing ones, the result is enough. */
    source->is_folded = !bl_varies(recorder, source) && source->is_arithmetic;
    for (int index = 0; source->is_folded && index < source->operand_count; index++)
        bl_specialize_source(recorder, source->operands[index]);
    if (source->size != NULL)
        (void)bl_shapes_specialize(recorder->shapes, source->size);
    source->is_folded |= source->fetch == BL_FETCH_SIZE;
    source->is_specialized = true;
}

/* C code compares, hashes and prints a class by its metaclass's methods. */
static bool is_plain_class(bl_recorder *recorder, PyObject *class) {
    static const char *const methods[] = {"__eq__", "__hash__", "__repr__", "__str__", "__format__"};
    for (size_t index = 0; !Py_IS_TYPE(class, &PyType_Type) && index < BL_COUNT_OF(methods); index++) {
        PyObject *method = bl_lookup(recorder, Py_TYPE(class), methods[index]);
        if (method == NULL || !bl_is_atom(method))
            return false;
    }
    return true;
}

static bool specialize(bl_recorder *recorder, PyObject *value, int depth) {
    bl_source *source = bl_source_of(recorder, value);
    if (bl_is_scalar(value)) {
        if (source != NULL && source->fetch == BL_FETCH_DEFERRED)
            return false;
        if (source != NULL)
            bl_specialize_source(recorder, source);
        return true;
    }
    if (PyType_Check(value))
        return is_plain_class(recorder, value);
    if (bl_is_atom(value) && !PyFrozenSet_CheckExact(value))
        return !PyModule_Check(value);
    if (depth > MAX_DATA_DEPTH || !bl_is_exact_container(bl_type_of(recorder, value)))
        return false;
    PyObject *contents = bl_open(recorder, value) ? bl_contents_of(value) : NULL;
    bool is_plain = contents != NULL;
    for (Py_ssize_t index = 0; is_plain && index < PyTuple_GET_SIZE(contents); index++)
        is_plain = specialize(recorder, PyTuple_GET_ITEM(contents, index), depth + 1);
    Py_XDECREF(contents);
    bl_clear_own_error();
    return is_plain;
}

bool bl_specialize(bl_recorder *recorder, PyObject *value) {
    return specialize(recorder, value, 0);
}

PyObject *bl_specialize_name(bl_recorder *recorder, PyObject *value) {
    return PyUnicode_CheckExact(value) && bl_specialize(recorder, value) ? bl_original(recorder, value)
                                                                         : NULL;
}

bl_step bl_record_identity(bl_recorder *recorder, PyObject *left, PyObject *right) {
    if (left == right)
        return bl_step_of_bool(true);
    bl_source *left_source = bl_source_of(recorder, left), *right_source = bl_source_of(recorder, right);
    if (left_source == NULL && right_source == NULL)
        return bl_step_of_bool(false);
    if (bl_needs_stand_in(left) && Py_TYPE(left) == Py_TYPE(right)) {
        (void)bl_type_of(recorder, left);
        (void)bl_type_of(recorder, right);
        if (PyTuple_CheckExact(left) && (left_source == NULL || right_source == NULL) &&
            !bl_is_constant(recorder, left_source == NULL ? left : right))
            return bl_step_of_bool(false);
        return bl_read_call(recorder, bl_object_at("operator:is_"), (PyObject *[]){left, right}, 2);
    }
    /* An object made here is none of those from outside. */
    if ((left_source == NULL && !bl_is_constant(recorder, left)) ||
        (right_source == NULL && !bl_is_constant(recorder, right)))
        return bl_step_of_bool(false);
    if (Py_TYPE(left) != Py_TYPE(right)) {
        (void)bl_type_of(recorder, left);
        (void)bl_type_of(recorder, right);
        return bl_step_of_bool(false);
    }
    bl_distinct_pair pair = {bl_source_outside(recorder, left), bl_source_outside(recorder, right)};
    if (pair.left == NULL || pair.right == NULL || !BL_APPEND(recorder->distinct, pair))
        bl_abandon(recorder);
    return bl_step_of_bool(false);
}
