#include "frontend/python/torch/record/warnings.h"

#include "frontend/python/cpython/internals.h"
#include "frontend/python/cpython/signals.h"

/* Stands where a filter has its compiled pattern. */
typedef struct matcher {
    PyObject base;
    PyThreadState *thread;
    bool silences, was_asked;
} matcher;

static PyObject *match(PyObject *self, PyObject *message) {
    (void)message;
    matcher *state = (matcher *)self;
    bool is_ours = state->thread == PyThreadState_Get();
    state->was_asked |= is_ours;
    return PyBool_FromLong(is_ours && state->silences);
}

static PyMethodDef matcher_methods[] = {{"match", match, METH_O, NULL}, {0}};

static PyTypeObject matcher_type = {
    .ob_base = {PyObject_HEAD_INIT(NULL) 0},
    .tp_name = "brushless.WarningWatch",
    .tp_basicsize = sizeof(matcher),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_methods = matcher_methods,
};

int bl_warnings_initialize(void) {
    return PyType_Ready(&matcher_type);
}

void bl_warnings_watch(bl_warning_watch *watch, bool silences) {
    *watch = (bl_warning_watch){0};
    PyObject *filters = bl_warning_filters();
    matcher *state = filters != NULL && PyList_Check(filters) ? PyObject_New(matcher, &matcher_type) : NULL;
    if (state != NULL) {
        state->thread = PyThreadState_Get();
        state->silences = silences;
        state->was_asked = false;
        watch->filter = Py_BuildValue("sNOOi", "ignore", state, PyExc_Warning, Py_None, 0);
    }
    if (watch->filter != NULL && PyList_Insert(filters, 0, watch->filter) == 0) {
        watch->filters = filters;
    } else {
        Py_XDECREF(filters);
        Py_CLEAR(watch->filter);
        bl_clear_own_error();
    }
}

bool bl_warnings_unwatch(bl_warning_watch *watch) {
    if (watch->filter == NULL)
        return false;
    matcher *state = (matcher *)PyTuple_GET_ITEM(watch->filter, 1);
    bool was_asked = state->was_asked;
    /* Another thread may have copied the list meanwhile. There, the filter now matches nothing. */
    state->thread = NULL;
    for (Py_ssize_t index = 0; index < PyList_GET_SIZE(watch->filters); index++) {
        if (PyList_GET_ITEM(watch->filters, index) == watch->filter) {
            (void)PyList_SetSlice(watch->filters, index, index + 1, NULL);
            break;
        }
    }
    Py_DECREF(watch->filter);
    Py_DECREF(watch->filters);
    return was_asked;
}
