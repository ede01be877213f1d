#include "frontend/python/cpython/named_objects.h"

#include "support/map.h"

PyTypeObject bl_missing_type = {
    .ob_base = {PyObject_HEAD_INIT(NULL) 0},
    .tp_name = "brushless._native.Missing",
    .tp_basicsize = sizeof(PyObject),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION,
};

/* PyImport_Import would go through the builtins of the program's frame, which may have no __import__. */
static PyObject *import_module(PyObject *name) {
    PyObject *package = PyImport_ImportModuleLevelObject(name, NULL, NULL, NULL, 0);
    if (package == NULL)
        return NULL;
    Py_DECREF(package);
    return PyImport_GetModule(name);
}

PyObject *bl_find_object(const char *path) {
    const char *name = strchr(path, ':');
    PyObject *module_name = PyUnicode_FromStringAndSize(path, name - path);
    if (module_name != NULL && path[0] == '.')
        Py_SETREF(module_name, PyUnicode_FromFormat("brushless._polyfills%U", module_name));
    PyObject *object = module_name != NULL ? import_module(module_name) : NULL;
    Py_XDECREF(module_name);
    while (object != NULL && *name != '\0' && name[1] != '\0') {
        size_t length = strcspn(++name, ".");
        PyObject *attribute = PyUnicode_FromStringAndSize(name, (Py_ssize_t)length);
        Py_SETREF(object, attribute != NULL ? PyObject_GetAttr(object, attribute) : NULL);
        Py_XDECREF(attribute);
        name += length;
    }
    return object;
}

static PyObject *remembered(bl_map *known, const char *text, PyObject *(*make)(const char *text)) {
    PyObject *object = bl_map_get(known, (uintptr_t)text);
    if (object != NULL)
        return object;
    object = make(text);
    if (object != NULL && !bl_map_set(known, (uintptr_t)text, object)) {
        Py_DECREF(object);
        return PyErr_NoMemory();
    }
    return object;
}

PyObject *bl_object_at(const char *path) {
    static bl_map objects;
    return remembered(&objects, path, bl_find_object);
}

PyObject *bl_name(const char *text) {
    static bl_map names;
    return remembered(&names, text, PyUnicode_InternFromString);
}

const char *bl_text_of(PyObject *string) {
    if (string == NULL || !PyUnicode_Check(string))
        return "?";
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    const char *text = PyUnicode_AsUTF8(string);
    PyErr_Restore(type, value, traceback);
    return text != NULL ? text : "?";
}
