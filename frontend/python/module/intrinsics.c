#include "frontend/python/module/intrinsics.h"

#include "frontend/python/cpython/iterator_fields.h"
#include "frontend/python/recorder/builtins/usage.h"
#include "frontend/python/recorder/core/containers.h"
#include "frontend/python/recorder/core/frames.h"
#include "frontend/python/recorder/core/iterators.h"
#include "frontend/python/recorder/core/python_reads.h"

#define OF_ONE(name) static PyObject *name(PyObject *Py_UNUSED(module), PyObject *object)
#define OF_MANY(name)                                                                                        \
    static PyObject *name(PyObject *Py_UNUSED(module), PyObject *const *arguments, Py_ssize_t count)

static PyObject *misuse(void) {
    PyErr_SetString(PyExc_TypeError, "wrong arguments for a private function of brushless");
    return NULL;
}

static PyObject *or_missing(PyObject *borrowed) {
    return PyErr_Occurred() ? NULL : Py_NewRef(borrowed != NULL ? borrowed : BL_MISSING);
}

OF_ONE(advance) {
    if (Py_TYPE(object)->tp_iternext == NULL)
        return misuse();
    PyObject *item = PyIter_Next(object);
    return item != NULL ? item : or_missing(NULL);
}

OF_MANY(array_state) {
    return count == 1 ? bl_numpy_array_state(arguments[0]) : misuse();
}

OF_MANY(flag_value) {
    return count == 1 ? bl_torch_flag_value(arguments[0]) : misuse();
}

/* A check adds a number, which tells its calls apart. */
OF_MANY(borrow) {
    return count > 0 ? bl_torch_borrow_array(arguments[0]) : misuse();
}

OF_MANY(lacks) {
    if (count != 2)
        return misuse();
    int is_inside = PySequence_Contains(arguments[0], arguments[1]);
    return is_inside < 0 ? NULL : PyBool_FromLong(!is_inside);
}

OF_ONE(traceback_of) {
    PyObject *traceback = PyExceptionInstance_Check(object) ? PyException_GetTraceback(object) : NULL;
    return traceback != NULL ? traceback : Py_NewRef(Py_None);
}

/* The method, its receiver if that lies apart from it, and the exception. */
OF_MANY(exit_with_error) {
    if (count != 2 && count != 3)
        return misuse();
    PyObject *exception = arguments[count - 1], *traceback = traceback_of(NULL, exception);
    PyObject *method = arguments[0], *type = (PyObject *)Py_TYPE(exception);
    PyObject *result =
        count == 3 ? PyObject_CallFunctionObjArgs(method, arguments[1], type, exception, traceback, NULL)
                   : PyObject_CallFunctionObjArgs(method, type, exception, traceback, NULL);
    Py_DECREF(traceback);
    return result;
}

OF_MANY(pack) {
    return bl_tuple_of(arguments, count);
}

OF_MANY(join) {
    PyObject *texts = count > 0 ? bl_tuple_of(arguments + 1, count - 1) : misuse();
    PyObject *joined = texts != NULL ? PyUnicode_Join(arguments[0], texts) : NULL;
    Py_XDECREF(texts);
    return joined;
}

OF_MANY(entry) {
    if (count != 2 || !PyDict_Check(arguments[0]))
        return misuse();
    PyObject *dict = arguments[0], *key = arguments[1];
    return or_missing(bl_hashes_as_tensor(Py_TYPE(key)) ? _PyDict_GetItem_KnownHash(dict, key, (Py_hash_t)key)
                                                        : PyDict_GetItemWithError(dict, key));
}

OF_MANY(has_member) {
    if (count != 2 || !PyAnySet_Check(arguments[0]))
        return misuse();
    PyObject *set = arguments[0], *key = arguments[1];
    int is_held =
        bl_hashes_as_tensor(Py_TYPE(key)) ? bl_set_holds(set, key, (Py_hash_t)key) : PySet_Contains(set, key);
    return is_held < 0 ? NULL : PyBool_FromLong(is_held);
}

OF_ONE(ordered_keys_of) {
    return PyDict_Check(object) ? bl_keys_of(object) : misuse();
}

OF_ONE(keys_of) {
    return bl_iterates_natively(object) ? ordered_keys_of(NULL, object) : misuse();
}

OF_ONE(contents_of) {
    return bl_contents_of(object);
}

OF_ONE(mapping_of) {
    return bl_is_view(object) ? Py_NewRef(((bl_mapping_view *)object)->mapping) : misuse();
}

OF_MANY(read_descriptor) {
    if (count != 2)
        return misuse();
    descrgetfunc get = Py_TYPE(arguments[0])->tp_descr_get;
    return get != NULL ? get(arguments[0], arguments[1], (PyObject *)Py_TYPE(arguments[1]))
                       : Py_NewRef(arguments[0]);
}

OF_ONE(descriptor_of) {
    PyObject *receiver;
    return or_missing(bl_unbind(object, &receiver));
}

OF_MANY(lookup) {
    if (count != 2 || !PyType_Check(arguments[0]) || !PyUnicode_Check(arguments[1]))
        return misuse();
    return or_missing(_PyType_Lookup((PyTypeObject *)arguments[0], arguments[1]));
}

OF_MANY(special) {
    PyObject *method = count == 2
                           ? lookup(NULL, (PyObject *[]){(PyObject *)Py_TYPE(arguments[0]), arguments[1]}, 2)
                           : misuse();
    if (method != NULL && method != BL_MISSING)
        Py_SETREF(method, read_descriptor(NULL, (PyObject *[]){method, arguments[0]}, 2));
    return method;
}

OF_ONE(type_name) {
    return PyType_Check(object) ? PyUnicode_FromString(((PyTypeObject *)object)->tp_name) : misuse();
}

OF_ONE(generator_position) {
    return bl_is_generator(object) ? PyLong_FromLong(bl_generator_position(object)) : misuse();
}

static PyObject *is_handling(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing)) {
    PyObject *exception = PyErr_GetHandledException();
    Py_XDECREF(exception);
    return PyBool_FromLong(exception != NULL);
}

static PyObject *warning_filters(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing)) {
    return bl_warning_filters();
}

OF_ONE(container_of) {
    return Py_NewRef(bl_container_of(object));
}

OF_MANY(peek) {
    return count == 2 && PyLong_Check(arguments[1]) && bl_iterates_natively(bl_container_of(arguments[0]))
               ? bl_peek(arguments[0], PyLong_AsSsize_t(arguments[1]))
               : misuse();
}

OF_MANY(peek_count) {
    if (count != 2 || !Py_IS_TYPE(arguments[0], &PyEnum_Type) || !PyLong_Check(arguments[1]))
        return misuse();
    Py_ssize_t index = ((bl_counting_iterator *)arguments[0])->index;
    return index < PY_SSIZE_T_MAX / 2 ? PyLong_FromSsize_t(index + PyLong_AsSsize_t(arguments[1])) : misuse();
}

OF_ONE(take_count) {
    if (!Py_IS_TYPE(object, &PyEnum_Type))
        return misuse();
    bl_counting_iterator *iterator = (bl_counting_iterator *)object;
    if (iterator->index < PY_SSIZE_T_MAX)
        return PyLong_FromSsize_t(iterator->index++);
    PyObject *index = iterator->large_index != NULL ? Py_NewRef(iterator->large_index)
                                                    : PyLong_FromSsize_t(iterator->index);
    PyObject *next = index != NULL ? PyNumber_Add(index, Py_True) : NULL;
    if (next != NULL)
        Py_XSETREF(iterator->large_index, next);
    else
        Py_CLEAR(index);
    return index;
}

OF_ONE(exhaust) {
    if (!Py_IS_TYPE(object, &PySeqIter_Type) && !Py_IS_TYPE(object, &PyReversed_Type))
        return misuse();
    ((bl_counting_iterator *)object)->index = -1;
    Py_CLEAR(((bl_counting_iterator *)object)->source);
    return or_missing(NULL);
}

OF_MANY(allows) {
    (void)arguments, (void)count;
    Py_RETURN_FALSE;
}

OF_ONE(parts) {
    return PyObject_CallMethodNoArgs(object, bl_name("__reduce__"));
}

OF_ONE(fields) {
    return bl_read_fields(object);
}

OF_MANY(set_field) {
    if (count != 3 || !PyLong_Check(arguments[1]))
        return misuse();
    Py_ssize_t index = PyNumber_AsSsize_t(arguments[1], NULL);
    return bl_write_iterator_field(arguments[0], index, arguments[2]) == 0 ? Py_NewRef(Py_None) : NULL;
}

static PyObject *cache_key(const bl_function_cache *cache, const bl_call *call) {
    Py_ssize_t keyword_count = bl_call_keyword_count(call);
    if (!cache->is_typed && bl_call_takes(call, 1, 1) &&
        (PyUnicode_CheckExact(call->arguments[0]) || PyLong_CheckExact(call->arguments[0])))
        return Py_NewRef(call->arguments[0]);
    PyObject *key = PyList_New(0);
    int status = key != NULL ? 0 : -1;
    for (Py_ssize_t index = 0; status == 0 && index < bl_call_total(call); index++) {
        if (keyword_count > 0 && index == call->count)
            status |= PyList_Append(key, cache->keyword_mark);
        if (index >= call->count)
            status |= PyList_Append(key, PyTuple_GET_ITEM(call->keyword_names, index - call->count));
        status |= PyList_Append(key, call->arguments[index]);
    }
    for (Py_ssize_t index = 0; status == 0 && cache->is_typed && index < bl_call_total(call); index++)
        status = PyList_Append(key, (PyObject *)Py_TYPE(call->arguments[index]));
    PyObject *tuple = status == 0 ? PyList_AsTuple(key) : NULL;
    Py_XDECREF(key);
    return tuple;
}

OF_MANY(cached_result) {
    if (count < 2 || (PyObject *)Py_TYPE(arguments[0]) != bl_object_at("functools:_lru_cache_wrapper"))
        return misuse();
    const bl_function_cache *cache = (bl_function_cache *)arguments[0];
    bl_call call = {NULL, arguments + 2, count - 2, PyTuple_Check(arguments[1]) ? arguments[1] : NULL};
    call.count -= bl_call_keyword_count(&call);
    PyObject *key = call.count >= 0 ? cache_key(cache, &call) : misuse();
    PyObject *found = key != NULL ? PyDict_GetItemWithError(cache->entries, key) : NULL;
    Py_XDECREF(key);
    return or_missing(found != NULL && cache->capacity > 0 ? ((bl_cache_link *)found)->result : found);
}

static PyObject *unrecorded(PyObject *Py_UNUSED(module), PyObject *const *arguments, Py_ssize_t count,
                            PyObject *keyword_names) {
    return count > 0 ? PyObject_Vectorcall(arguments[0], arguments + 1, (size_t)count - 1, keyword_names)
                     : misuse();
}

static PyObject *purely(PyObject *module, PyObject *const *arguments, Py_ssize_t count,
                        PyObject *keyword_names) {
    return unrecorded(module, arguments, count, keyword_names);
}

static PyObject *entered(PyObject *module, PyObject *const *arguments, Py_ssize_t count,
                         PyObject *keyword_names) {
    return unrecorded(module, arguments, count, keyword_names);
}

static PyObject *checked(PyObject *module, PyObject *const *arguments, Py_ssize_t count,
                         PyObject *keyword_names) {
    return unrecorded(module, arguments + 1, count - 1, keyword_names);
}

#define ROW(name, flags) {#name, (PyCFunction)(void (*)(void))(name), flags, NULL}

static PyMethodDef intrinsics[] = {
    ROW(advance, METH_O),
    ROW(allows, METH_FASTCALL),
    ROW(array_state, METH_FASTCALL),
    ROW(borrow, METH_FASTCALL),
    ROW(cached_result, METH_FASTCALL),
    ROW(checked, METH_FASTCALL | METH_KEYWORDS),
    ROW(container_of, METH_O),
    ROW(contents_of, METH_O),
    ROW(descriptor_of, METH_O),
    ROW(entered, METH_FASTCALL | METH_KEYWORDS),
    ROW(entry, METH_FASTCALL),
    ROW(exhaust, METH_O),
    ROW(exit_with_error, METH_FASTCALL),
    ROW(flag_value, METH_FASTCALL),
    ROW(fields, METH_O),
    ROW(unrecorded, METH_FASTCALL | METH_KEYWORDS),
    ROW(generator_position, METH_O),
    ROW(has_member, METH_FASTCALL),
    ROW(is_handling, METH_NOARGS),
    ROW(join, METH_FASTCALL),
    ROW(keys_of, METH_O),
    ROW(lacks, METH_FASTCALL),
    ROW(lookup, METH_FASTCALL),
    ROW(mapping_of, METH_O),
    ROW(ordered_keys_of, METH_O),
    ROW(pack, METH_FASTCALL),
    ROW(parts, METH_O),
    ROW(peek, METH_FASTCALL),
    ROW(peek_count, METH_FASTCALL),
    ROW(purely, METH_FASTCALL | METH_KEYWORDS),
    ROW(read_descriptor, METH_FASTCALL),
    ROW(set_field, METH_FASTCALL),
    ROW(special, METH_FASTCALL),
    ROW(take_count, METH_O),
    ROW(traceback_of, METH_O),
    ROW(type_name, METH_O),
    ROW(warning_filters, METH_NOARGS),
    {NULL, NULL, 0, NULL},
};

int bl_add_intrinsics(PyObject *module) {
#define USE_NAME(name) [BL_USE_##name] = "USE_" #name,
    static const char *const names[] = {BL_USES(USE_NAME)};
    int status = PyModule_AddFunctions(module, intrinsics);
    for (size_t use = BL_END_OF_USAGE + 1; status == 0 && use < BL_COUNT_OF(names); use++) {
        PyObject *usage = PyBytes_FromString(BL_USAGE((char)use));
        status = PyModule_AddObjectRef(module, names[use], usage);
        Py_XDECREF(usage);
    }
    return status;
}
