#include "frontend/python/module/exporter.h"

#include "frontend/python/export/request.h"
#include "frontend/python/module/compiled.h"

typedef struct exporter_object {
    PyObject_HEAD bl_exporter *exporter; /* NULL while it is in use, and once it has been written. */
} exporter_object;

static PyObject *create(PyTypeObject *type, PyObject *arguments, PyObject *keywords) {
    static char *names[] = {"path", "targets", "system", "has_weight_file", NULL};
    bl_export_settings settings;
    int has_weight_file;
    if (!PyArg_ParseTupleAndKeywords(arguments, keywords, "yzsp", names, &settings.path, &settings.targets,
                                     &settings.system, &has_weight_file))
        return NULL;
    settings.has_weight_file = has_weight_file;
    exporter_object *self = (exporter_object *)type->tp_alloc(type, 0);
    bl_error error;
    if (self != NULL && bl_exporter_create(&settings, &self->exporter, &error) != BL_OK) {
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
    if (!PyArg_ParseTuple(arguments, "O!O!O!O!O!O", &bl_compiled_type, &compiled, &PyTuple_Type, &positional,
                          &PyDict_Type, &keywords, &PyList_Type, &request.effects, &PyList_Type,
                          &request.writes, &request.find_ports) ||
        (request.exporter = take_exporter(object)) == NULL)
        return NULL;
    ((bl_compiled *)compiled)->options.export = &request.hook;
    ((bl_compiled *)compiled)->options.tensors.exports = true;
    PyObject *result = PyObject_Call(compiled, positional, keywords);
    ((bl_compiled *)compiled)->options.export = NULL;
    ((bl_compiled *)compiled)->options.tensors.exports = false;
    ((exporter_object *)object)->exporter = request.exporter;
    PyObject *answer = NULL;
    if (result != NULL && request.exception != NULL)
        PyErr_SetObject((PyObject *)Py_TYPE(request.exception), request.exception);
    else if (result != NULL)
        answer = PyTuple_Pack(2, result, request.size_ids != NULL ? request.size_ids : Py_None);
    Py_XDECREF(result);
    Py_XDECREF(request.size_ids);
    Py_XDECREF(request.exception);
    return answer;
}

static PyObject *takes(PyObject *object, PyObject *arguments) {
    Py_buffer sizes;
    if (!PyArg_ParseTuple(arguments, "y*", &sizes))
        return NULL;
    bl_exporter *exporter = ((exporter_object *)object)->exporter = take_exporter(object);
    bool is_taken =
        exporter != NULL && bl_exporter_takes(exporter, sizes.buf, (size_t)sizes.len / sizeof(int64_t));
    PyBuffer_Release(&sizes);
    return exporter != NULL ? PyBool_FromLong(is_taken) : NULL;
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
    {"takes", takes, METH_VARARGS, NULL},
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
