#include "frontend/python/recorder/builtins/snapshots.h"

#include "frontend/python/recorder/builtins/torch_calls.h"
#include "frontend/python/recorder/core/containers.h"
#include "frontend/python/recorder/core/sources.h"
#include "frontend/python/recorder/core/values.h"

enum { MAX_DEPTH = 8 };

static PyObject *snapshot(bl_recorder *recorder, PyObject *value, int depth);

static PyObject *snapshot_entries(bl_recorder *recorder, PyObject *contents, int depth) {
    PyObject *copy = PyDict_New();
    for (Py_ssize_t index = 0; copy != NULL && index < PyTuple_GET_SIZE(contents); index += 2) {
        PyObject *key = PyTuple_GET_ITEM(contents, index);
        PyObject *value = snapshot(recorder, PyTuple_GET_ITEM(contents, index + 1), depth + 1);
        if (value == NULL || !bl_is_constant(recorder, key) || PyDict_SetItem(copy, key, value) < 0)
            Py_CLEAR(copy);
        Py_XDECREF(value);
    }
    return copy;
}

static PyObject *snapshot_items(bl_recorder *recorder, PyObject *contents, int depth) {
    PyObject *copy = PyList_New(0);
    for (Py_ssize_t index = 0; copy != NULL && index < PyTuple_GET_SIZE(contents); index++) {
        PyObject *item = snapshot(recorder, PyTuple_GET_ITEM(contents, index), depth + 1);
        if (item == NULL || PyList_Append(copy, item) < 0)
            Py_CLEAR(copy);
        Py_XDECREF(item);
    }
    return copy;
}

static PyObject *snapshot_container(bl_recorder *recorder, PyObject *container, int depth) {
    PyObject *contents = bl_track_elements(recorder, container) ? bl_contents_of(container) : NULL;
    if (contents == NULL)
        return NULL;
    PyObject *copy = PyDict_Check(container) ? snapshot_entries(recorder, contents, depth)
                                             : snapshot_items(recorder, contents, depth);
    Py_DECREF(contents);
    if (copy != NULL && PyTuple_Check(container))
        Py_SETREF(copy, PyObject_CallOneArg((PyObject *)Py_TYPE(container), copy));
    return copy;
}

static PyObject *snapshot(bl_recorder *recorder, PyObject *value, int depth) {
    if (bl_is_scalar(value) || bl_is_atom(value))
        return Py_NewRef(value);
    PyObject *type = (PyObject *)bl_type_of(recorder, value);
    if (type == bl_object_at("torch:Tensor") || type == bl_object_at("torch.nn:Parameter"))
        /* An effect runs under the modes that the segment began with, and they would see it print. */
        return recorder->entry_mode_count > 0 || bl_has_torch_function(recorder, value)
                   ? NULL
                   : bl_record_snapshot(recorder, value).value;
    bool is_container = PyTuple_CheckExact(value) || PyList_CheckExact(value) || PyDict_CheckExact(value) ||
                        type == bl_object_at("torch:Size");
    return is_container && depth < MAX_DEPTH ? snapshot_container(recorder, value, depth) : NULL;
}

PyObject *bl_snapshot(bl_recorder *recorder, PyObject *value) {
    return snapshot(recorder, value, 0);
}

static bool is_keyword(const bl_call *call, Py_ssize_t index, const char *name) {
    return index >= call->count &&
           bl_is_text(PyTuple_GET_ITEM(call->keyword_names, index - call->count), name);
}

bool bl_snapshot_arguments(bl_recorder *recorder, bl_owned_call *copy, Py_ssize_t first) {
    PyObject **values = PySequence_Fast_ITEMS(copy->values);
    for (Py_ssize_t index = first; index < bl_call_total(&copy->call); index++) {
        /* The first two look at the stack, and a key of the third can make the call raise. */
        if (is_keyword(&copy->call, index, "exc_info") || is_keyword(&copy->call, index, "stack_info") ||
            is_keyword(&copy->call, index, "extra"))
            return false;
        PyObject *value = snapshot(recorder, values[index], 0);
        if (value == NULL)
            return false;
        Py_SETREF(values[index], value);
    }
    return true;
}
