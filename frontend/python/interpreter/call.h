/* A call, and binding it to a Python function's parameters. */
#ifndef BL_FRONTEND_PYTHON_INTERPRETER_CALL_H
#define BL_FRONTEND_PYTHON_INTERPRETER_CALL_H

#include "frontend/python/cpython/bytecode/bytecode.h"
#include "frontend/python/cpython/frame.h"

/* As in vectorcall: the keyword values follow the `count` positional ones. All is borrowed. */
typedef struct bl_call {
    PyObject *callable;
    PyObject *const *arguments;
    Py_ssize_t count;
    PyObject *keyword_names; /* A tuple, or NULL. */
} bl_call;

static inline Py_ssize_t bl_call_keyword_count(const bl_call *call) {
    return call->keyword_names != NULL ? PyTuple_GET_SIZE(call->keyword_names) : 0;
}

static inline Py_ssize_t bl_call_total(const bl_call *call) {
    return call->count + bl_call_keyword_count(call);
}

/* True for `low` to `high` positional arguments and no keywords. */
static inline bool bl_call_takes(const bl_call *call, Py_ssize_t low, Py_ssize_t high) {
    return bl_call_keyword_count(call) == 0 && call->count >= low && call->count <= high;
}

static inline PyObject *bl_call_run(const bl_call *call) {
    return PyObject_Vectorcall(call->callable, call->arguments, (size_t)call->count, call->keyword_names);
}

PyObject *bl_tuple_of(PyObject *const *items, Py_ssize_t count);
/* A new dict of the keyword arguments. */
PyObject *bl_call_keywords(const bl_call *call);
bool bl_has_only_text_keys(PyObject *dict);

/* A call that owns its arguments. */
typedef struct bl_owned_call {
    bl_call call;
    PyObject *values;
} bl_owned_call;

/* Each returns -1 with an exception, or 0 and a call to release. */
int bl_call_prepend(const bl_call *call, PyObject *callable, PyObject *const *first, Py_ssize_t first_count,
                    bl_owned_call *result);
int bl_call_copy(const bl_call *call, bl_owned_call *result);
/* `arguments` is a tuple or a list. `keywords` is NULL or a dict whose keys are str. */
int bl_call_unpack(PyObject *callable, PyObject *arguments, PyObject *keywords, bl_owned_call *result);
void bl_owned_call_release(bl_owned_call *call);

/* Gives a new reference to a parameter's default, or NULL if it has none. `index` counts the positional
 * parameters from the last one, which is -1. For a keyword-only parameter it is 0. */
typedef PyObject *(*bl_default_reader)(void *context, PyFunctionObject *function, Py_ssize_t index,
                                       PyObject *name);
PyObject *bl_read_default(void *context, PyFunctionObject *function, Py_ssize_t index, PyObject *name);

/* The owner of a new frame for the call, ready to run. NULL with no exception if the arguments do not fit:
 * CPython then makes the call, and words the error. */
PyObject *bl_bind(const bl_call *call, const bl_bytecode *bytecode, bl_default_reader read_default,
                  void *context);

#endif
