#include "frontend/python/recorder/core/names.h"

enum { MAX_NAME = 120 };

static const char *name_of_constant(PyObject *object) {
    if (object != NULL && PyType_Check(object))
        return ((PyTypeObject *)object)->tp_name;
    if (object != NULL && PyModule_Check(object))
        return bl_text_of(PyDict_GetItemString(PyModule_GetDict(object), "__name__"));
    return object != NULL ? Py_TYPE(object)->tp_name : "?";
}

static void describe(bl_recorder *recorder, bl_source *source, char *text, size_t capacity) {
    bl_source *parent = source->operand_count > 0 ? source->operands[0] : source->parent;
    const char *prefix = parent != NULL ? bl_source_name(recorder, parent) : "";
    bool has_name = source->key != NULL && PyUnicode_Check(source->key);
    if (source->fetch == BL_FETCH_ARGUMENT)
        (void)snprintf(text, capacity, "argument %ld", (long)source->word);
    else if (source->fetch == BL_FETCH_CONSTANT)
        (void)snprintf(text, capacity, "%s", name_of_constant(source->object));
    else if (source->fetch == BL_FETCH_CALLABLE)
        (void)snprintf(text, capacity, "%s",
                       source->object != NULL && PyFunction_Check(source->object) ? "" : "self");
    else if (source->fetch == BL_FETCH_LIST_ITEM)
        (void)snprintf(text, capacity, "%s[%ld]", prefix, (long)source->word);
    else if (has_name)
        (void)snprintf(text, capacity, "%s%s%s", prefix, *prefix != '\0' ? "." : "", bl_text_of(source->key));
    else if (source->fetch == BL_FETCH_CALL && source->key != NULL && PyCFunction_Check(source->key))
        (void)snprintf(text, capacity, "%s(%s)", ((PyCFunctionObject *)source->key)->m_ml->ml_name, prefix);
    else
        (void)snprintf(text, capacity, "%s", prefix);
}

const char *bl_source_name(bl_recorder *recorder, bl_source *source) {
    if (source->name != NULL)
        return source->name;
    char text[2 * MAX_NAME];
    describe(recorder, source, text, sizeof text);
    size_t length = strlen(text), skipped = length > MAX_NAME ? length - MAX_NAME : 0;
    source->name = bl_arena_copy(&recorder->arena, text + skipped, length - skipped + 1);
    return source->name != NULL ? source->name : "?";
}

const char *bl_callable_name(PyObject *callable) {
    if (PyFunction_Check(callable))
        return bl_text_of(((PyFunctionObject *)callable)->func_qualname);
    if (PyCFunction_Check(callable))
        return ((PyCFunctionObject *)callable)->m_ml->ml_name;
    if (PyType_Check(callable))
        return ((PyTypeObject *)callable)->tp_name;
    if (Py_IS_TYPE(callable, &PyMethodDescr_Type) || Py_IS_TYPE(callable, &PyWrapperDescr_Type) ||
        Py_IS_TYPE(callable, &PyClassMethodDescr_Type))
        return bl_text_of(PyDescr_NAME(callable));
    return Py_TYPE(callable)->tp_name;
}
