#include "frontend/python/recorder/core/values.h"

#include "frontend/python/recorder/core/containers.h"
#include "frontend/python/recorder/core/sources.h"
#include "frontend/python/recorder/core/stand_ins.h"
#include "frontend/python/recorder/core/stops.h"

static bool is_constant(const bl_recorder *recorder, PyObject *value, int depth) {
    const bl_source *source = bl_source_of(recorder, value);
    if (bl_is_scalar(value))
        return source == NULL || source->is_specialized;
    if (!PyTuple_CheckExact(value))
        return bl_is_atom(value);
    if ((source != NULL && !source->contents.is_tracked) || depth > BL_MAX_DATA_DEPTH)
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

/* A learning rate counts as changing from the start. A scheduler may first change it long after the
 * optimizer's step was compiled. */
static bool is_learning_rate(const bl_source *source) {
    const bl_source *groups = source->fetch == BL_FETCH_ENTRY ? source->parent->parent : NULL;
    return groups != NULL && source->key == bl_name("lr") && groups->key == bl_name("param_groups");
}

bool bl_varies(bl_recorder *recorder, bl_source *source) {
    if (source->is_specialized || source->derived.is_steady)
        return false;
    if (source->fetch == BL_FETCH_SIZE || source->derived.is_changing || is_learning_rate(source))
        return true;
    if (source->derived.is_arithmetic) {
        /* Ask each, so that each enters the history. The answer is kept, since chains share their links. */
        for (int index = 0; index < source->operand_count; index++)
            source->derived.is_changing |= bl_varies(recorder, source->operands[index]);
        source->derived.is_steady = !source->derived.is_changing;
        return source->derived.is_changing;
    }
    PyObject *value = source->object;
    uint64_t fingerprint = PyFloat_CheckExact(value)  ? bl_bits_of_double(PyFloat_AS_DOUBLE(value))
                           : PyLong_CheckExact(value) ? PyLong_AsUnsignedLongLongMask(value)
                           : bl_is_scalar(value)      ? (uint64_t)PyObject_Hash(value)
                                                      : (uintptr_t)value;
    return bl_history_varies(recorder->history, source->path, fingerprint);
}

void bl_specialize_source(bl_recorder *recorder, bl_source *source) {
    if (source->is_specialized)
        return;
    /* If the inputs never change, guard them and fold the result. Otherwise guard only the result. */
    source->derived.is_folded = !bl_varies(recorder, source) && source->derived.is_arithmetic;
    for (int index = 0; source->derived.is_folded && index < source->operand_count; index++)
        bl_specialize_source(recorder, source->operands[index]);
    if (source->size != NULL)
        (void)bl_shapes_specialize(recorder->shapes, source->size);
    source->derived.is_folded |= source->fetch == BL_FETCH_SIZE;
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

PyObject *bl_number_in(bl_recorder *recorder, PyObject *scalar) {
    bl_source *source = bl_source_of(recorder, scalar);
    /* The segment has made it from a lazy number. */
    if (source != NULL && source->derived.is_arithmetic)
        return Py_NewRef(source->operands[0]->traced);
    PyObject *convert =
        bl_object_at(bl_numpy_kind_of(scalar) == BL_NUMPY_REAL ? "builtins:float" : "operator:index");
    PyObject *number = PyObject_CallOneArg(convert, scalar);
    if (number == NULL)
        bl_abandon(recorder);
    if (number == NULL || source == NULL)
        return number;
    source->guards.has_type = true;
    bl_source *read = bl_source_call(recorder, convert, &source, 1);
    Py_SETREF(number, Py_NewRef(read != NULL && read->is_fetched ? read->traced
                                                                 : bl_source_fetch(recorder, read, number)));
    return number;
}

/* C code cannot be lazy about a NumPy scalar. If that changes, the end of a segment is better than a trace
 * for each value. */
static bool specialize_numpy_number(bl_recorder *recorder, PyObject *scalar) {
    PyObject *number = bl_number_in(recorder, scalar);
    bl_source *source = bl_source_of(recorder, number);
    bool is_steady = number != NULL && (source == NULL || !bl_varies(recorder, source));
    if (is_steady && source != NULL)
        bl_specialize_source(recorder, source);
    Py_XDECREF(number);
    return is_steady;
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
    if (bl_is_numpy_number(value))
        return specialize_numpy_number(recorder, value);
    if (PyType_Check(value))
        return is_plain_class(recorder, value);
    if (bl_is_atom(value) && !PyFrozenSet_CheckExact(value))
        return !PyModule_Check(value);
    if (depth > BL_MAX_DATA_DEPTH || !bl_is_exact_container(bl_type_of(recorder, value)))
        return false;
    PyObject *contents = bl_track_elements(recorder, value) ? bl_contents_of(value) : NULL;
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
    /* An object created in the segment is none of those from outside. */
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

bool bl_is_wrapper_class(bl_recorder *recorder, PyTypeObject *type) {
    PyTypeObject *tensor = (PyTypeObject *)bl_object_at("torch:Tensor");
    return type != tensor && PyType_IsSubtype(type, tensor) &&
           bl_lookup(recorder, type, "__torch_dispatch__") !=
               _PyType_Lookup(tensor, bl_name("__torch_dispatch__"));
}
