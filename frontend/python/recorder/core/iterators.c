#include "frontend/python/recorder/core/iterators.h"

#include "frontend/python/recorder/core/containers.h"
#include "frontend/python/recorder/core/keys.h"
#include "frontend/python/recorder/core/sources.h"
#include "frontend/python/recorder/core/values.h"

/* By the names of their types, few of which are exported. */
static const struct {
    const char *name;
    bl_iterator_kind kind;
    const char *polyfill;
} iterator_table[] = {
    {"list_iterator", BL_ITERATOR_INDEXED, NULL},
    {"tuple_iterator", BL_ITERATOR_INDEXED, NULL},
    {"range_iterator", BL_ITERATOR_INDEXED, NULL},
    {"str_iterator", BL_ITERATOR_INDEXED, NULL},
    {"str_ascii_iterator", BL_ITERATOR_INDEXED, NULL},
    {"bytes_iterator", BL_ITERATOR_INDEXED, NULL},
    {"dict_keyiterator", BL_ITERATOR_HASHED, NULL},
    {"dict_valueiterator", BL_ITERATOR_HASHED, NULL},
    {"dict_itemiterator", BL_ITERATOR_HASHED, NULL},
    {"dict_reversekeyiterator", BL_ITERATOR_HASHED, NULL},
    {"dict_reversevalueiterator", BL_ITERATOR_HASHED, NULL},
    {"dict_reverseitemiterator", BL_ITERATOR_HASHED, NULL},
    {"odict_iterator", BL_ITERATOR_HASHED, NULL},
    {"set_iterator", BL_ITERATOR_HASHED, NULL},
    {"list_reverseiterator", BL_ITERATOR_CLOSED, NULL},
    {BL_DEQUE_ITERATOR_NAME, BL_ITERATOR_CLOSED, NULL},
    {"itertools.batched", BL_ITERATOR_CLOSED, NULL},
    {"itertools.combinations", BL_ITERATOR_CLOSED, NULL},
    {"itertools.combinations_with_replacement", BL_ITERATOR_CLOSED, NULL},
    {"itertools.count", BL_ITERATOR_CLOSED, NULL},
    {"itertools.cycle", BL_ITERATOR_CLOSED, NULL},
    {"itertools.pairwise", BL_ITERATOR_CLOSED, NULL},
    {"itertools.permutations", BL_ITERATOR_CLOSED, NULL},
    {"itertools.product", BL_ITERATOR_CLOSED, NULL},
    {"itertools.repeat", BL_ITERATOR_CLOSED, NULL},
    {"itertools.zip_longest", BL_ITERATOR_CLOSED, NULL},
    {"enumerate", BL_ITERATOR_COMPOSITE, ".iteration:advance_enumerate"},
    {"zip", BL_ITERATOR_COMPOSITE, ".iteration:advance_zip"},
    {"map", BL_ITERATOR_COMPOSITE, ".iteration:advance_map"},
    {"filter", BL_ITERATOR_COMPOSITE, ".iteration:advance_filter"},
    {"itertools.starmap", BL_ITERATOR_COMPOSITE, ".iteration:advance_starmap"},
    {"itertools.filterfalse", BL_ITERATOR_COMPOSITE, ".iteration:advance_filter_false"},
    {"itertools.compress", BL_ITERATOR_COMPOSITE, ".iteration:advance_compress"},
    {"reversed", BL_ITERATOR_STATEFUL, ".iteration:advance_sequence"},
    {"iterator", BL_ITERATOR_STATEFUL, ".iteration:advance_sequence"},
    {"itertools.islice", BL_ITERATOR_STATEFUL, ".iteration:advance_slice"},
    {"itertools.takewhile", BL_ITERATOR_STATEFUL, ".iteration:advance_while"},
    {"itertools.dropwhile", BL_ITERATOR_STATEFUL, ".iteration:advance_while"},
    {"itertools.chain", BL_ITERATOR_STATEFUL, ".iteration:advance_chain"},
    {"itertools.accumulate", BL_ITERATOR_STATEFUL, ".iteration:advance_accumulate"},
};

bl_iterator_kind bl_iterator_kind_of(PyObject *value, const char **polyfill) {
    const PyTypeObject *type = Py_TYPE(value);
    if (type->tp_iternext == NULL || !(type->tp_flags & Py_TPFLAGS_IMMUTABLETYPE))
        return BL_ITERATOR_OPAQUE;
    for (size_t index = 0; index < BL_COUNT_OF(iterator_table); index++) {
        if (strcmp(type->tp_name, iterator_table[index].name) != 0)
            continue;
        if (polyfill != NULL)
            *polyfill = iterator_table[index].polyfill;
        return iterator_table[index].kind;
    }
    return BL_ITERATOR_OPAQUE;
}

bool bl_is_builtin_iterable(bl_recorder *recorder, PyObject *value) {
    PyTypeObject *type = bl_type_of(recorder, value);
    return bl_is_dict_view(value) || (bl_is_exact_container(type) && type != &PySlice_Type) ||
           type == &PyUnicode_Type || type == &PyRange_Type || type == &PyBytes_Type;
}

bool bl_has_steady_order(bl_recorder *recorder, PyObject *set) {
    PyObject *member;
    for (Py_ssize_t cursor = 0; PySet_GET_SIZE(set) > 1 && bl_set_next(set, &cursor, &member);)
        if (bl_use_as_key(recorder, member) != BL_KEY_CONSTANT)
            return false;
    return true;
}

bool bl_prepare_iteration(bl_recorder *recorder, PyObject *iterable) {
    if (PyUnicode_Check(iterable) || PyBytes_Check(iterable) || PyRange_Check(iterable))
        return bl_specialize(recorder, iterable);
    return bl_track_elements(recorder, iterable) &&
           (!PyAnySet_Check(iterable) || bl_has_steady_order(recorder, iterable));
}

bool bl_is_closed_iterator(const bl_recorder *recorder, PyObject *value) {
    bl_iterator_kind kind = bl_iterator_kind_of(value, NULL);
    return kind != BL_ITERATOR_OPAQUE && kind < BL_ITERATOR_COMPOSITE &&
           bl_source_of(recorder, value) == NULL;
}

bool bl_is_reducible(PyObject *object) {
    PyObject *type = (PyObject *)Py_TYPE(object);
    bool is_of_itertools = strncmp(Py_TYPE(object)->tp_name, "itertools.", strlen("itertools.")) == 0;
    return (bl_iterator_kind_of(object, NULL) != BL_ITERATOR_OPAQUE && !is_of_itertools) ||
           type == bl_object_at("functools:partial") || type == bl_object_at("collections:deque") ||
           type == bl_object_at("operator:itemgetter") || type == bl_object_at("operator:attrgetter") ||
           type == bl_object_at("operator:methodcaller");
}

static int take_container(PyObject *referent, void *result) {
    /* A dict iterator also holds a tuple that it reuses, and an OrderedDict's holds its next key. */
    if (*(PyObject **)result == Py_None && !PyType_Check(referent))
        *(PyObject **)result = referent;
    return 0;
}

PyObject *bl_container_of(PyObject *iterator) {
    PyObject *container = Py_None;
    if (PyObject_IS_GC(iterator))
        (void)Py_TYPE(iterator)->tp_traverse(iterator, take_container, (void *)&container);
    return container;
}

PyObject *bl_reduce(PyObject *object) {
    bl_iterator_kind kind = bl_iterator_kind_of(object, NULL);
    if (kind == BL_ITERATOR_HASHED ||
        (kind >= BL_ITERATOR_COMPOSITE && !Py_IS_TYPE(object, &PySeqIter_Type)) ||
        Py_IS_TYPE(object, (PyTypeObject *)bl_object_at("collections:deque")))
        return PyObject_CallFunctionObjArgs(bl_object_at(".iteration:reduce_faithfully"), object,
                                            kind == BL_ITERATOR_HASHED ? bl_container_of(object) : BL_MISSING,
                                            NULL);
    return PyObject_CallMethodNoArgs(object, bl_name("__reduce__"));
}

PyObject *bl_peek(PyObject *iterator, Py_ssize_t ahead) {
    PyObject *parts = PyObject_CallMethodNoArgs(iterator, bl_name("__reduce__"));
    if (parts == NULL)
        return NULL;
    PyObject *sequence = PyTuple_GET_ITEM(PyTuple_GET_ITEM(parts, 1), 0), *item = NULL;
    PyObject *position = PyTuple_GET_SIZE(parts) > 2 ? PyTuple_GET_ITEM(parts, 2) : Py_None;
    Py_ssize_t index = ahead + (position != Py_None ? PyLong_AsSsize_t(position) : 0);
    if (PyList_Check(sequence) || PyTuple_Check(sequence))
        item = Py_NewRef(index < Py_SIZE(sequence) ? PySequence_Fast_GET_ITEM(sequence, index) : BL_MISSING);
    else if (PyRange_Check(sequence) || PyUnicode_CheckExact(sequence) || PyBytes_CheckExact(sequence))
        item =
            index < PyObject_Length(sequence) ? PySequence_GetItem(sequence, index) : Py_NewRef(BL_MISSING);
    else
        PyErr_SetString(PyExc_TypeError, "not a builtin sequence");
    Py_DECREF(parts);
    if (PyErr_Occurred())
        Py_CLEAR(item);
    return item;
}
