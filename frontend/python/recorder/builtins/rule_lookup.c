/* Finds the rule for a callable. */
#include "frontend/python/recorder/builtins/rules.h"

static bl_map rules_by_key;

/* The same for every object that runs the same C code. Zero if it is no C callable. */
static uint64_t key_of(PyObject *callable) {
    if (Py_IS_TYPE(callable, &PyWrapperDescr_Type)) {
        const PyWrapperDescrObject *slot = (PyWrapperDescrObject *)callable;
        /* Unrelated types share the function that forwards to vectorcall. */
        if (slot->d_base->offset == offsetof(PyTypeObject, tp_call))
            return (uintptr_t)callable;
        return bl_hash_combine((uintptr_t)slot->d_wrapped, (uintptr_t)slot->d_base);
    }
    if (Py_IS_TYPE(callable, &PyMethodDescr_Type) || Py_IS_TYPE(callable, &PyClassMethodDescr_Type))
        return (uintptr_t)((PyMethodDescrObject *)callable)->d_method;
    if (!PyCFunction_Check(callable))
        return PyType_Check(callable) ? (uintptr_t)callable : 0;
    const PyCFunctionObject *function = (PyCFunctionObject *)callable;
    /* One definition serves every __new__. */
    if (function->m_self != NULL && PyType_Check(function->m_self) &&
        strcmp(function->m_ml->ml_name, "__new__") == 0)
        return (uintptr_t)((PyTypeObject *)function->m_self)->tp_new;
    return (uintptr_t)function->m_ml;
}

static int add_rule(PyObject *callable, const bl_rule *rule) {
    /* pybind11 wraps its methods so. */
    uint64_t key =
        key_of(PyInstanceMethod_Check(callable) ? PyInstanceMethod_GET_FUNCTION(callable) : callable);
    if (key == 0 || bl_map_get(&rules_by_key, key) != NULL || bl_map_set(&rules_by_key, key, (void *)rule))
        return 0;
    PyErr_NoMemory();
    return -1;
}

static int add_members(const bl_rule *rule) {
    char path[64];
    size_t length = strlen(rule->path) - 1;
    (void)snprintf(path, sizeof path, "%.*s", (int)(length - (rule->path[length - 1] == '.')), rule->path);
    PyObject *owner = bl_find_object(path), *name, *member;
    if (owner == NULL)
        return -1;
    PyObject *members = PyType_Check(owner) ? bl_type_dict((PyTypeObject *)owner) : PyModule_GetDict(owner);
    int status = 0;
    for (Py_ssize_t cursor = 0; status == 0 && PyDict_Next(members, &cursor, &name, &member);)
        if (!PyType_Check(member) && !bl_is_text(name, "__new__") &&
            !Py_IS_TYPE(member, &PyClassMethodDescr_Type))
            status = add_rule(member, rule);
    Py_DECREF(owner);
    return status;
}

int bl_rules_initialize(void) {
    for (const bl_rule *rule = bl_c_rules; rule->path != NULL; rule++) {
        if (rule->is_absent)
            continue;
        bool has_members = rule->path[strlen(rule->path) - 1] == '*';
        PyObject *callable = has_members ? NULL : bl_object_at(rule->path);
        if (has_members ? add_members(rule) < 0 : callable == NULL || add_rule(callable, rule) < 0) {
            /* What cannot be done without has been probed. */
            if (strncmp(rule->path, "torch", strlen("torch")) != 0 ||
                !PyErr_ExceptionMatches(PyExc_AttributeError))
                return -1;
            PyErr_Clear();
        }
        if ((rule->polyfill != NULL && bl_object_at(rule->polyfill) == NULL) ||
            (rule->helper != NULL && bl_object_at(rule->helper) == NULL))
            return -1;
    }
    PyObject *keep_builtins = bl_object_at("brushless._polyfills:keep_builtins");
    PyObject *result = keep_builtins != NULL ? PyObject_CallNoArgs(keep_builtins) : NULL;
    Py_XDECREF(result);
    return result != NULL ? 0 : -1;
}

const bl_rule *bl_rule_of(PyObject *callable) {
    uint64_t key = key_of(callable);
    return key != 0 ? bl_map_get(&rules_by_key, key) : NULL;
}

const bl_rule *bl_rule_of_function(PyObject *function, bl_bytecode *bytecode) {
    if (bytecode->has_rule)
        return bytecode->rule;
    const char *module = bl_text_of(PyDict_GetItemString(PyFunction_GET_GLOBALS(function), "__name__"));
    const char *name = bl_text_of(((PyCodeObject *)PyFunction_GET_CODE(function))->co_qualname);
    size_t length = strlen(module);
    for (const bl_rule *rule = bl_python_rules; rule->path != NULL; rule++)
        if (strncmp(rule->path, module, length) == 0 && rule->path[length] == ':' &&
            strcmp(rule->path + length + 1, name) == 0)
            bytecode->rule = rule;
    bytecode->has_rule = true;
    return bytecode->rule;
}
