#include "frontend/python/module/exporter.h"

#include "frontend/python/export/request.h"
#include "frontend/python/module/compiled.h"

typedef struct exporter_object {
    PyObject_HEAD bl_exporter *exporter; /* NULL while it is in use, and once it has been written. */
} exporter_object;

static PyObject *create(PyTypeObject *type, PyObject *arguments, PyObject *keywords) {
    static char *names[] = {"path", "target", NULL};
    const char *path, *target;
    if (!PyArg_ParseTupleAndKeywords(arguments, keywords, "yz", names, &path, &target))
        return NULL;
    exporter_object *self = (exporter_object *)type->tp_alloc(type, 0);
    bl_error error;
    if (self != NULL && bl_exporter_create(path, target, &self->exporter, &error) != BL_OK) {
        Py_DECREF(self);
        return bl_raise_export_error(&error);
    }
    return (PyObject *)self;
}

static void destroy(PyObject *object) {
    bl_exporter_destroy(((exporter_object *)object)->exporter);
    Py_TYPE(object)->tp_free(object);
}

static bl_exporter *take_exporter(PyObject *object) {
    bl_exporter *exporter = ((exporter_object *)object)->exporter;
    ((exporter_object *)object)->exporter = NULL;
    if (exporter == NULL)
        PyErr_SetString(PyExc_RuntimeError, "the exporter is in use, or has been written");
    return exporter;
}

static PyObject *add(PyObject *object, PyObject *arguments) {
    PyObject *compiled, *positional, *keywords;
    bl_export_request request = {.hook = {bl_export_recording}};
    if (!PyArg_ParseTuple(arguments, "O!O!O!O!O", &bl_compiled_type, &compiled, &PyTuple_Type, &positional,
                          &PyDict_Type, &keywords, &PyTuple_Type, &request.inputs, &request.name_outputs) ||
        (request.exporter = take_exporter(object)) == NULL)
        return NULL;
    request.effects = PyList_New(0);
    ((bl_compiled *)compiled)->options.export = &request.hook;
    ((bl_compiled *)compiled)->options.tensors.exports = true;
    PyObject *result = request.effects != NULL ? PyObject_Call(compiled, positional, keywords) : NULL;
    ((bl_compiled *)compiled)->options.export = NULL;
    ((bl_compiled *)compiled)->options.tensors.exports = false;
    ((exporter_object *)object)->exporter = request.exporter;
    PyObject *answer = NULL;
    if (result != NULL && request.exception != NULL)
        PyErr_SetObject((PyObject *)Py_TYPE(request.exception), request.exception);
    else if (result != NULL)
        answer = PyTuple_Pack(2, request.effects, request.size_ids != NULL ? request.size_ids : Py_None);
    Py_XDECREF(result);
    Py_XDECREF(request.effects);
    Py_XDECREF(request.size_ids);
    Py_XDECREF(request.exception);
    return answer;
}

static PyObject *write_files(PyObject *object, PyObject *Py_UNUSED(nothing)) {
    bl_exporter *exporter = take_exporter(object);
    if (exporter == NULL)
        return NULL;
    bl_error error;
    PyThreadState *thread = PyEval_SaveThread();
    bl_status status = bl_exporter_write(exporter, &error);
    bl_exporter_destroy(exporter);
    PyEval_RestoreThread(thread);
    return status == BL_OK ? Py_NewRef(Py_None) : bl_raise_export_error(&error);
}

static PyMethodDef methods[] = {
    {"add", add, METH_VARARGS, NULL},
    {"write", write_files, METH_NOARGS, NULL},
    {NULL, NULL, 0, NULL},
};

PyTypeObject bl_exporter_type = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "brushless._native.Exporter",
    .tp_basicsize = sizeof(exporter_object),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_new = create,
    .tp_dealloc = destroy,
    .tp_methods = methods,
};
