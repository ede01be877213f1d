/* No pointer that is read here is followed, so a layout that differs cannot crash a probe. */
#include "frontend/python/cpython/probes.h"

#include "frontend/python/cpython/internals.h"
#include "frontend/python/cpython/iterator_fields.h"
#include "frontend/python/cpython/named_objects.h"
#include "support/status.h"

enum { MOST_FIELDS = 7 };

typedef struct field {
    size_t offset, bytes;
    bool is_object;
} field;

#define OBJECT(type, name) {offsetof(type, name), sizeof(PyObject *), true}
#define NUMBER(type, name) {offsetof(type, name), sizeof(((type *)NULL)->name), false}

/* By the names of brushless/_cpython.py. */
static const struct {
    const char *name;
    field fields[MOST_FIELDS];
} layouts[] = {
    {"bound slot", {OBJECT(bl_bound_slot, descriptor), OBJECT(bl_bound_slot, receiver)}},
    {"super", {OBJECT(bl_super, class), OBJECT(bl_super, receiver), OBJECT(bl_super, receiver_class)}},
    {"range", {OBJECT(bl_range_object, start), OBJECT(bl_range_object, stop), OBJECT(bl_range_object, step)}},
    {"tuple getter", {NUMBER(bl_tuple_getter, index)}},
    {"mapping view", {OBJECT(bl_mapping_view, mapping)}},
    {"counting iterator",
     {NUMBER(bl_counting_iterator, index), OBJECT(bl_counting_iterator, source),
      OBJECT(bl_counting_iterator, reused_pair), OBJECT(bl_counting_iterator, large_index)}},
    {"large count", {OBJECT(bl_counting_iterator, large_index)}},
    {"lru_cache",
     {NUMBER(bl_function_cache, is_typed), OBJECT(bl_function_cache, entries),
      NUMBER(bl_function_cache, hits), OBJECT(bl_function_cache, function),
      NUMBER(bl_function_cache, capacity), NUMBER(bl_function_cache, misses),
      OBJECT(bl_function_cache, keyword_mark)}},
    {"cache link", {NUMBER(bl_cache_link, hash), OBJECT(bl_cache_link, key), OBJECT(bl_cache_link, result)}},
};

static field field_of(const char *layout, const PyTypeObject *type, Py_ssize_t index) {
    for (size_t row = 0; row < BL_COUNT_OF(layouts); row++)
        if (strcmp(layouts[row].name, layout) == 0)
            return index < MOST_FIELDS ? layouts[row].fields[index] : (field){0};
    return bl_has_fields(type) ? (field){sizeof(PyObject) + (size_t)index * sizeof(PyObject *),
                                         sizeof(PyObject *), bl_field_holds_object(type, index)}
                               : (field){0};
}

static bool field_holds(PyObject *object, field place, PyObject *expected) {
    if (place.bytes == 0 || place.offset + place.bytes > (size_t)Py_TYPE(object)->tp_basicsize)
        return false;
    intptr_t word = 0;
    memcpy(&word, (const char *)object + place.offset, place.bytes);
    if (place.is_object)
        return word == (intptr_t)(expected != BL_MISSING ? expected : NULL);
    return PyLong_Check(expected) && word == PyLong_AsSsize_t(expected);
}

static int report(const char *what) {
    PyErr_Format(PyExc_ImportError, "this CPython differs in the layout of %s", what);
    return -1;
}

static int probe_sample(PyObject *sample) {
    const char *layout;
    PyObject *object, *expected;
    if (!PyArg_ParseTuple(sample, "sOO!", &layout, &object, &PyTuple_Type, &expected))
        return -1;
    for (Py_ssize_t index = 0; index < PyTuple_GET_SIZE(expected); index++)
        if (!field_holds(object, field_of(layout, Py_TYPE(object), index), PyTuple_GET_ITEM(expected, index)))
            return report(Py_TYPE(object)->tp_name);
    return 0;
}

/* A release that stopped counting the changes to a dict would otherwise give stale results, and no error. */
static int probe_instance(PyObject *instance) {
    PyObject *dict = PyObject_GenericGetDict(instance, NULL), **address = bl_managed_dict_address(instance);
    if (dict == NULL)
        return -1;
    /* The instance holds it. */
    Py_DECREF(dict);
    if (address == NULL || *address != dict || bl_instance_dict(instance) != dict)
        return report("an instance");
    int64_t before = bl_dict_version(dict);
    if (PyObject_SetAttrString(instance, "value", Py_None) < 0)
        return -1;
    return *bl_dict_version_word(dict) != before ? 0 : report("dict");
}

int bl_cpython_probe(void) {
    PyObject *module = bl_object_at("brushless._cpython:");
    PyObject *samples = module != NULL ? PyObject_CallMethod(module, "samples", NULL) : NULL;
    int status = samples != NULL ? 0 : -1;
    for (Py_ssize_t index = 0; status == 0 && index < PyList_GET_SIZE(samples); index++)
        status = probe_sample(PyList_GET_ITEM(samples, index));
    Py_XDECREF(samples);
    PyObject *instance = status == 0 ? PyObject_CallMethod(module, "Instance", NULL) : NULL;
    status = instance != NULL ? probe_instance(instance) : -1;
    Py_XDECREF(instance);
    return status;
}
