#include "frontend/python/recorder/builtins/numpy_calls.h"

#include "frontend/python/recorder/core/containers.h"
#include "frontend/python/recorder/core/names.h"
#include "frontend/python/recorder/core/sources.h"
#include "frontend/python/recorder/core/stops.h"
#include "frontend/python/recorder/exits/safe_point.h"
#include "frontend/python/torch/record/warnings.h"

/* The callable's row of arrays.FUNCTIONS, or NULL. Borrowed. */
static PyObject *row_of(PyObject *callable) {
    PyObject *address = PyLong_FromVoidPtr(callable);
    PyObject *row = address != NULL ? PyDict_GetItem(bl_object_at(".arrays:FUNCTIONS"), address) : NULL;
    Py_XDECREF(address);
    bl_clear_own_error();
    return row;
}

bool bl_is_numpy_function(PyObject *callable) {
    return row_of(callable) != NULL;
}

void bl_find_numpy_functions(void) {
    Py_XDECREF(PyObject_CallNoArgs(bl_object_at(".arrays:add_imported")));
    bl_clear_own_error();
}

/* The array that owns the memory. NumPy keeps no chain of views. Borrowed. */
static PyObject *owner_of(PyObject *array) {
    PyObject *base = PyObject_GetAttr(array, bl_name("base"));
    Py_XDECREF(base);
    return base != NULL && base != Py_None ? base : array;
}

bool bl_is_constant_array(const bl_recorder *recorder, PyObject *value) {
    if (bl_numpy_kind_of(value) != BL_NUMPY_ARRAY || bl_source_of(recorder, value) != NULL)
        return false;
    for (size_t index = 0; index < recorder->lent_arrays.count; index++)
        if (recorder->lent_arrays.items[index] == owner_of(value))
            return false;
    return true;
}

void bl_lend_array(bl_recorder *recorder, PyObject *array) {
    PyObject *owner = owner_of(array);
    if (BL_APPEND(recorder->lent_arrays, owner))
        Py_INCREF(owner);
    else
        bl_abandon(recorder);
}

/* What the arguments of a call hold. */
typedef struct survey {
    BL_ARRAY(bl_source *)
    numbers; /* The sources of those that are lazy, and of the states of shared arrays. */
    bool varies, has_array;
    PyObject *obstacle;
    PyObject *shared; /* A list of the arrays from outside whose elements can be guarded. */
} survey;

static void survey_number(bl_recorder *recorder, PyObject *value, survey *found) {
    PyObject *number = bl_is_scalar(value) ? Py_NewRef(value) : bl_number_in(recorder, value);
    bl_source *source = bl_source_of(recorder, number);
    if (number == NULL || bl_is_deferred(recorder, number) ||
        (source != NULL && !BL_APPEND(found->numbers, source)))
        found->obstacle = value;
    else if (source != NULL)
        found->varies |= bl_varies(recorder, source);
    Py_XDECREF(number);
}

/* One that an attribute or a global holds is likely a table. An argument or a local variable is likely data.
 */
static bool is_stored_array(const bl_recorder *recorder, PyObject *value) {
    const bl_source *source = bl_source_of(recorder, value);
    return bl_numpy_kind_of(value) == BL_NUMPY_ARRAY && source != NULL &&
           source->fetch != BL_FETCH_ARGUMENT && source->fetch != BL_FETCH_SLOT;
}

/* The check reads the elements as they were before the segment, which a tensor over them may have changed. */
static void survey_shared_array(bl_recorder *recorder, PyObject *array, survey *found) {
    bl_step read = bl_tensors_have_written_input(recorder->tensors)
                       ? bl_step_borrowing(Py_None)
                       : bl_read_call(recorder, bl_object_at("brushless._native:array_state"), &array, 1);
    bl_source *state =
        read.kind == BL_STEP_VALUE && read.value != Py_None ? bl_source_of(recorder, read.value) : NULL;
    if (state == NULL || (bl_varies(recorder, state) && !recorder->options->fullgraph) ||
        !BL_APPEND(found->numbers, state) || PyList_Append(found->shared, array) < 0)
        found->obstacle = array;
    if (read.kind == BL_STEP_VALUE)
        Py_XDECREF(read.value);
}

/* A class among the arguments must be a dtype, and never something to call. */
static bool is_plain_atom(PyObject *value) {
    if (PyType_Check(value))
        return value == (PyObject *)&PyLong_Type || value == (PyObject *)&PyFloat_Type ||
               value == (PyObject *)&PyBool_Type || bl_is_numpy_function(value);
    return value == Py_None || value == Py_Ellipsis || PyBool_Check(value) || PyRange_Check(value) ||
           bl_numpy_kind_of(value) == BL_NUMPY_CONSTANT;
}

static void survey_argument(bl_recorder *recorder, PyObject *value, survey *found, int depth) {
    PyTypeObject *type = bl_type_of(recorder, value);
    if (bl_is_scalar(value) || bl_is_numpy_number(value)) {
        survey_number(recorder, value, found);
    } else if (bl_is_exact_container(type) &&
               (PyTuple_Check(value) || PyList_Check(value) || PySlice_Check(value))) {
        PyObject *items =
            depth < BL_MAX_DATA_DEPTH && bl_track_elements(recorder, value) ? bl_contents_of(value) : NULL;
        for (Py_ssize_t index = 0; items != NULL && index < PyTuple_GET_SIZE(items); index++)
            survey_argument(recorder, PyTuple_GET_ITEM(items, index), found, depth + 1);
        if (items == NULL)
            found->obstacle = value;
        Py_XDECREF(items);
    } else if (bl_is_constant_array(recorder, value)) {
        found->has_array = true;
    } else if (is_stored_array(recorder, value)) {
        survey_shared_array(recorder, value, found);
    } else if (!is_plain_atom(value)) {
        found->obstacle = value;
    }
}

static bool is_named(const bl_call *call, const char *name) {
    return strcmp(bl_callable_name(call->callable), name) == 0;
}

/* `np.float64(number)` or `np.int64(number)`, which a check can call. */
static bl_step make_lazy_scalar(bl_recorder *recorder, const bl_call *call, bl_source *number) {
    PyObject *scalar = bl_call_run(call);
    if (scalar == NULL) {
        bl_clear_own_error();
        return bl_split_at_call(recorder, call);
    }
    bl_source *source = bl_source_call(recorder, call->callable, &number, 1);
    if (source != NULL)
        source->derived.is_arithmetic = true;
    bl_step step = bl_step_borrowing(
        source != NULL && source->is_fetched ? source->traced : bl_source_fetch(recorder, source, scalar));
    Py_DECREF(scalar);
    return step;
}

/* The steps between a scalar and its number. BL_STEP_VALUE with no value for any other call. */
static bl_step convert(bl_recorder *recorder, const bl_call *call) {
    PyObject *value = bl_call_takes(call, 1, 1) ? call->arguments[0] : Py_None;
    bl_numpy_kind kind = bl_numpy_kind_of(value);
    if ((kind == BL_NUMPY_REAL && is_named(call, "__float__")) ||
        (kind == BL_NUMPY_INTEGER && (is_named(call, "__index__") || is_named(call, "__int__")))) {
        PyObject *number = bl_number_in(recorder, value);
        return number != NULL ? bl_step_of(number) : bl_split_at_call(recorder, call);
    }
    bl_source *source = bl_source_of(recorder, value);
    bool wraps = (PyFloat_CheckExact(value) && is_named(call, "numpy.float64")) ||
                 (PyLong_CheckExact(value) && is_named(call, "numpy.int64"));
    if (wraps && source != NULL && !source->is_specialized && !bl_is_deferred(recorder, value))
        return make_lazy_scalar(recorder, call, source);
    return (bl_step){.kind = BL_STEP_VALUE};
}

/* NumPy leaves `scalar * tensor` to the tensor, which has the higher priority. */
static bool defers_to_tensor(const bl_call *call) {
    if (!Py_IS_TYPE(call->callable, &PyWrapperDescr_Type) || !bl_call_takes(call, 2, 2) ||
        !bl_is_numpy_number(call->arguments[0]) || strncmp(bl_callable_name(call->callable), "__r", 3) == 0)
        return false;
    PyObject *type = (PyObject *)Py_TYPE(call->arguments[1]);
    return type == bl_object_at("torch:Tensor") || type == bl_object_at("torch.nn:Parameter");
}

static bl_step call_with_obstacle(bl_recorder *recorder, const bl_call *call, PyObject *obstacle) {
    if (defers_to_tensor(call))
        return bl_step_borrowing(Py_NotImplemented);
    const char *name = bl_text_of(PyTuple_GET_ITEM(row_of(call->callable), 1));
    if (bl_torch_is_tensor(obstacle))
        return bl_stop(recorder, BL_REASON_TENSOR_ESCAPE, "%s is given a tensor", name);
    return bl_stop(recorder, BL_REASON_NUMPY, "%s is given %s", name, bl_object_name(recorder, obstacle));
}

/* What arrays.try_call says: None if the call has an effect or may have one, or else whether it gives an
 * array. */
static PyObject *try_call(const bl_call *call, PyObject *shared) {
    bl_owned_call trial;
    PyObject *answer = NULL;
    if (bl_call_prepend(call, bl_object_at(".arrays:try_call"), (PyObject *[]){call->callable, shared}, 2,
                        &trial) == 0) {
        bl_warning_watch watch;
        bl_warnings_watch(&watch, true);
        answer = bl_call_run(&trial.call);
        Py_XDECREF(answer);
        if (bl_warnings_unwatch(&watch))
            answer = NULL;
        bl_owned_call_release(&trial);
    }
    bl_clear_own_error();
    return answer != NULL ? answer : Py_None;
}

static bl_step call_on_constants(bl_recorder *recorder, const bl_call *call, const survey *found) {
    const char *name = bl_text_of(PyTuple_GET_ITEM(row_of(call->callable), 1));
    bool has_shared = PyList_GET_SIZE(found->shared) > 0;
    /* The iterator reads no element until it is advanced. */
    PyObject *gives_array = is_named(call, "__iter__") ? Py_True : try_call(call, found->shared);
    if (has_shared && !PyErr_Occurred() && (gives_array == Py_None || found->varies))
        return call_with_obstacle(recorder, call, PyList_GET_ITEM(found->shared, 0));
    if (gives_array == Py_None || (found->varies && gives_array == Py_False && !found->has_array))
        return PyErr_Occurred() ? bl_step_of(NULL) : bl_stop(recorder, BL_REASON_UNRECORDED, "%s", name);
    /* A trace for each value is the last resort. */
    if (found->varies && !recorder->options->fullgraph)
        return bl_stop(recorder, BL_REASON_NUMPY, "%s is given a number that changes", name);
    for (size_t index = 0; index < found->numbers.count; index++)
        bl_specialize_source(recorder, found->numbers.items[index]);
    if (gives_array == Py_True && !found->has_array)
        bl_mark_safe_point(recorder);
    bl_step step = bl_step_of(bl_call_run(call));
    /* NumPy keeps one for each dtype. */
    if (step.kind == BL_STEP_VALUE && is_named(call, "finfo"))
        (void)bl_source_constant(recorder, step.value);
    return step;
}

bl_step bl_record_numpy_call(bl_recorder *recorder, const bl_call *call) {
    bl_specialize_identity(recorder, call->callable);
    bl_step step = convert(recorder, call);
    if (step.kind != BL_STEP_VALUE || step.value != NULL)
        return step;
    if (is_named(call, "__len__") && bl_call_takes(call, 1, 1) &&
        bl_source_of(recorder, call->arguments[0]) != NULL &&
        bl_numpy_kind_of(call->arguments[0]) == BL_NUMPY_ARRAY)
        return bl_read_call(recorder, call->callable, call->arguments, 1);
    survey found = {.shared = PyList_New(0)};
    if (found.shared == NULL)
        return bl_step_of(NULL);
    for (Py_ssize_t index = 0; index < bl_call_total(call); index++)
        survey_argument(recorder, call->arguments[index], &found, 0);
    bl_clear_own_error();
    PyObject *form = PyTuple_GET_ITEM(row_of(call->callable), 2);
    if (found.obstacle != NULL)
        step = call_with_obstacle(recorder, call, found.obstacle);
    else if (found.varies && !found.has_array && PyList_GET_SIZE(found.shared) == 0 && form != Py_None &&
             bl_call_keyword_count(call) == 0)
        step = bl_record_prepended(recorder, call, bl_object_at(".arrays:on_changing_numbers"),
                                   (PyObject *[]){call->callable, form}, 2);
    else
        step = call_on_constants(recorder, call, &found);
    bl_free((void *)found.numbers.items);
    Py_DECREF(found.shared);
    return step;
}

bl_step bl_record_numpy_attribute(bl_recorder *recorder, PyObject *descriptor, PyObject *instance) {
    static const char *const metadata[] = {"shape", "ndim", "size", "dtype", "itemsize", "kind"};
    PyObject *operands[] = {descriptor, instance}, *read = bl_object_at("brushless._native:read_descriptor");
    const char *name = bl_text_of(PyDescr_NAME(descriptor));
    bool is_known = strcmp(name, "T") == 0 && bl_is_constant_array(recorder, instance);
    for (size_t index = 0; index < BL_COUNT_OF(metadata); index++)
        is_known |= strcmp(name, metadata[index]) == 0;
    if (!is_known)
        return bl_stop(recorder, BL_REASON_UNKNOWN_OBJECT, "%s.%s", Py_TYPE(instance)->tp_name, name);
    return bl_source_of(recorder, instance) != NULL
               ? bl_read_call(recorder, read, operands, 2)
               : bl_step_of(PyObject_Vectorcall(read, operands, 2, NULL));
}

/* The check makes the tensor, in the state at the segment's entry. Each call gives another, so each has a
 * number. */
BL_HANDLER(borrow) {
    bl_thread_state now;
    bl_thread_state_read(&now);
    if (!bl_call_takes(call, 1, 1) || bl_source_of(recorder, call->arguments[0]) == NULL ||
        bl_thread_state_is_inference(&now) != bl_thread_state_is_inference(&recorder->entry_thread_state))
        return bl_step_borrowing(Py_None);
    size_t count = 0;
    for (size_t index = 0; index < recorder->sources.count; index++)
        count += recorder->sources.items[index]->key == call->callable;
    PyObject *number = PyLong_FromSize_t(count);
    bl_step step = number != NULL
                       ? bl_read_call(recorder, call->callable, (PyObject *[]){call->arguments[0], number}, 2)
                       : bl_step_of(NULL);
    Py_XDECREF(number);
    return step;
}
