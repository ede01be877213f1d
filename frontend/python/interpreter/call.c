#include "frontend/python/interpreter/call.h"

static void copy_items(PyObject *tuple, Py_ssize_t first, PyObject *const *items, Py_ssize_t count) {
    for (Py_ssize_t index = 0; index < count; index++)
        PyTuple_SET_ITEM(tuple, first + index, Py_NewRef(items[index]));
}

PyObject *bl_tuple_of(PyObject *const *items, Py_ssize_t count) {
    PyObject *tuple = PyTuple_New(count);
    if (tuple != NULL)
        copy_items(tuple, 0, items, count);
    return tuple;
}

PyObject *bl_call_keywords(const bl_call *call) {
    PyObject *keywords = PyDict_New();
    for (Py_ssize_t index = 0; keywords != NULL && index < bl_call_keyword_count(call); index++)
        if (PyDict_SetItem(keywords, PyTuple_GET_ITEM(call->keyword_names, index),
                           call->arguments[call->count + index]) < 0)
            Py_CLEAR(keywords);
    return keywords;
}

bool bl_has_only_text_keys(PyObject *dict) {
    PyObject *key;
    for (Py_ssize_t cursor = 0; PyDict_Next(dict, &cursor, &key, NULL);)
        if (!PyUnicode_Check(key))
            return false;
    return true;
}

int bl_call_prepend(const bl_call *call, PyObject *callable, PyObject *const *first, Py_ssize_t first_count,
                    bl_owned_call *result) {
    PyObject *values = PyTuple_New(first_count + bl_call_total(call));
    if (values == NULL)
        return -1;
    copy_items(values, 0, first, first_count);
    copy_items(values, first_count, call->arguments, bl_call_total(call));
    *result = (bl_owned_call){
        {callable, PySequence_Fast_ITEMS(values), first_count + call->count, Py_XNewRef(call->keyword_names)},
        values};
    return 0;
}

int bl_call_copy(const bl_call *call, bl_owned_call *result) {
    return bl_call_prepend(call, call->callable, NULL, 0, result);
}

int bl_call_unpack(PyObject *callable, PyObject *arguments, PyObject *keywords, bl_owned_call *result) {
    Py_ssize_t count = PySequence_Fast_GET_SIZE(arguments);
    Py_ssize_t keyword_count = keywords != NULL ? PyDict_GET_SIZE(keywords) : 0;
    PyObject *values = PyTuple_New(count + keyword_count);
    PyObject *names = values != NULL && keyword_count > 0 ? PyTuple_New(keyword_count) : NULL;
    if (values == NULL || (keyword_count > 0 && names == NULL)) {
        Py_XDECREF(values);
        return -1;
    }
    copy_items(values, 0, PySequence_Fast_ITEMS(arguments), count);
    PyObject *name, *value;
    for (Py_ssize_t cursor = 0, index = 0;
         index < keyword_count && PyDict_Next(keywords, &cursor, &name, &value); index++) {
        PyTuple_SET_ITEM(names, index, Py_NewRef(name));
        PyTuple_SET_ITEM(values, count + index, Py_NewRef(value));
    }
    *result = (bl_owned_call){{callable, PySequence_Fast_ITEMS(values), count, names}, values};
    return 0;
}

void bl_owned_call_release(bl_owned_call *call) {
    Py_DECREF(call->values);
    Py_XDECREF(call->call.keyword_names);
}

PyObject *bl_read_default(void *context, PyFunctionObject *function, Py_ssize_t index, PyObject *name) {
    (void)context;
    if (index == 0)
        return function->func_kwdefaults != NULL ? Py_XNewRef(PyDict_GetItem(function->func_kwdefaults, name))
                                                 : NULL;
    PyObject *defaults = function->func_defaults;
    if (defaults == NULL || PyTuple_GET_SIZE(defaults) + index < 0)
        return NULL;
    return Py_NewRef(PyTuple_GET_ITEM(defaults, PyTuple_GET_SIZE(defaults) + index));
}

static bool bind_keyword(bl_frame *frame, PyObject *name, PyObject *value, PyObject *extra_keywords) {
    PyCodeObject *code = bl_frame_code(frame);
    if (!PyUnicode_CheckExact(name))
        return false;
    for (int slot = code->co_posonlyargcount; slot < code->co_argcount + code->co_kwonlyargcount; slot++) {
        PyObject *parameter = PyTuple_GET_ITEM(code->co_localsplusnames, slot);
        if (parameter != name && (PyUnicode_GET_LENGTH(parameter) != PyUnicode_GET_LENGTH(name) ||
                                  PyUnicode_Compare(parameter, name) != 0))
            continue;
        if (bl_frame_get(frame, slot) != NULL)
            return false;
        bl_frame_set(frame, slot, Py_NewRef(value));
        return true;
    }
    return extra_keywords != NULL && PyDict_SetItem(extra_keywords, name, value) == 0;
}

static bool bind_arguments(bl_frame *frame, const bl_call *call, bl_default_reader read_default,
                           void *context) {
    PyCodeObject *code = bl_frame_code(frame);
    int named_count = code->co_argcount + code->co_kwonlyargcount, next_slot = named_count;
    int positional_count = (int)Py_MIN(call->count, code->co_argcount);
    for (int slot = 0; slot < positional_count; slot++)
        bl_frame_set(frame, slot, Py_NewRef(call->arguments[slot]));
    if (code->co_flags & CO_VARARGS) {
        PyObject *extra = bl_tuple_of(call->arguments + positional_count, call->count - positional_count);
        if (extra == NULL)
            return false;
        bl_frame_set(frame, next_slot++, extra);
    } else if (call->count > positional_count) {
        return false;
    }
    PyObject *extra_keywords = NULL;
    if (code->co_flags & CO_VARKEYWORDS) {
        if ((extra_keywords = PyDict_New()) == NULL)
            return false;
        bl_frame_set(frame, next_slot, extra_keywords);
    }
    for (Py_ssize_t index = 0; index < bl_call_keyword_count(call); index++)
        if (!bind_keyword(frame, PyTuple_GET_ITEM(call->keyword_names, index),
                          call->arguments[call->count + index], extra_keywords))
            return false;
    for (int slot = 0; slot < named_count; slot++) {
        if (bl_frame_get(frame, slot) != NULL)
            continue;
        PyObject *value = read_default(context, bl_frame_function(frame), Py_MIN(slot - code->co_argcount, 0),
                                       PyTuple_GET_ITEM(code->co_localsplusnames, slot));
        if (value == NULL)
            return false;
        bl_frame_set(frame, slot, value);
    }
    return true;
}

PyObject *bl_bind(const bl_call *call, const bl_bytecode *bytecode, bl_default_reader read_default,
                  void *context) {
    PyObject *owner = bl_frame_create((PyFunctionObject *)call->callable);
    if (owner == NULL)
        return NULL;
    bl_frame *frame = bl_frame_of(owner);
    if (!bind_arguments(frame, call, read_default, context) || bl_frame_prepare(frame, bytecode->start) < 0) {
        Py_DECREF(owner);
        return NULL;
    }
    if (bl_is_generator(owner))
        bl_generator_set_state(owner, BL_GENERATOR_NEW);
    return owner;
}
