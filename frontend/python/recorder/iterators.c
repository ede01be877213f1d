#include "frontend/python/recorder/iterators.h"

#include "frontend/python/recorder/attributes.h"
#include "frontend/python/recorder/builders.h"
#include "frontend/python/recorder/containers.h"
#include "frontend/python/recorder/effects.h"
#include "frontend/python/recorder/instructions.h"
#include "frontend/python/recorder/keys.h"
#include "frontend/python/recorder/sharing.h"
#include "frontend/python/recorder/sources.h"

typedef enum iterator_kind {
    OPAQUE,
    INDEXED,   /* Reduces to a sequence and an index. */
    TABLED,    /* Walks a dict or a set, and reduces to a list of what is left. */
    CLOSED,    /* Made from builtin iterables alone, or not at all. */
    COMPOSITE, /* Made from any iterators. A polyfill advances it. */
    STATEFUL,  /* The same, and its parts change as it advances. Only one made in the segment is recorded. */
} iterator_kind;

/* By the names of their types, few of which are exported. */
static const struct {
    const char *name;
    iterator_kind kind;
    const char *polyfill;
} iterator_table[] = {
    {"list_iterator", INDEXED, NULL},
    {"tuple_iterator", INDEXED, NULL},
    {"range_iterator", INDEXED, NULL},
    {"str_iterator", INDEXED, NULL},
    {"str_ascii_iterator", INDEXED, NULL},
    {"bytes_iterator", INDEXED, NULL},
    {"dict_keyiterator", TABLED, NULL},
    {"dict_valueiterator", TABLED, NULL},
    {"dict_itemiterator", TABLED, NULL},
    {"dict_reversekeyiterator", TABLED, NULL},
    {"dict_reversevalueiterator", TABLED, NULL},
    {"dict_reverseitemiterator", TABLED, NULL},
    {"odict_iterator", TABLED, NULL},
    {"set_iterator", TABLED, NULL},
    {"list_reverseiterator", CLOSED, NULL},
    {BL_PYTHON_FROM(12) ? "collections._deque_iterator" : "_collections._deque_iterator", CLOSED, NULL},
    {"itertools.batched", CLOSED, NULL},
    {"itertools.combinations", CLOSED, NULL},
    {"itertools.combinations_with_replacement", CLOSED, NULL},
    {"itertools.count", CLOSED, NULL},
    {"itertools.cycle", CLOSED, NULL},
    {"itertools.pairwise", CLOSED, NULL},
    {"itertools.permutations", CLOSED, NULL},
    {"itertools.product", CLOSED, NULL},
    {"itertools.repeat", CLOSED, NULL},
    {"itertools.zip_longest", CLOSED, NULL},
    {"enumerate", COMPOSITE, ".iteration:advance_enumerate"},
    {"zip", COMPOSITE, ".iteration:advance_zip"},
    {"map", COMPOSITE, ".iteration:advance_map"},
    {"filter", COMPOSITE, ".iteration:advance_filter"},
    {"itertools.starmap", COMPOSITE, ".iteration:advance_starmap"},
    {"itertools.filterfalse", COMPOSITE, ".iteration:advance_filter_false"},
    {"itertools.compress", COMPOSITE, ".iteration:advance_compress"},
    {"reversed", STATEFUL, ".iteration:advance_sequence"},
    {"iterator", STATEFUL, ".iteration:advance_sequence"},
    {"itertools.islice", STATEFUL, ".iteration:advance_slice"},
    {"itertools.takewhile", STATEFUL, ".iteration:advance_while"},
    {"itertools.dropwhile", STATEFUL, ".iteration:advance_while"},
    {"itertools.chain", STATEFUL, ".iteration:advance_chain"},
    {"itertools.accumulate", STATEFUL, ".iteration:advance_accumulate"},
};

static iterator_kind kind_of(PyObject *value, const char **polyfill) {
    const PyTypeObject *type = Py_TYPE(value);
    if (type->tp_iternext == NULL || !(type->tp_flags & Py_TPFLAGS_IMMUTABLETYPE))
        return OPAQUE;
    for (size_t index = 0; index < BL_COUNT_OF(iterator_table); index++) {
        if (strcmp(type->tp_name, iterator_table[index].name) != 0)
            continue;
        if (polyfill != NULL)
            *polyfill = iterator_table[index].polyfill;
        return iterator_table[index].kind;
    }
    return OPAQUE;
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
    return bl_open(recorder, iterable) &&
           (!PyAnySet_Check(iterable) || bl_has_steady_order(recorder, iterable));
}

bool bl_is_closed_iterator(const bl_recorder *recorder, PyObject *value) {
    iterator_kind kind = kind_of(value, NULL);
    return kind != OPAQUE && kind < COMPOSITE && bl_source_of(recorder, value) == NULL;
}

bool bl_is_reducible(PyObject *object) {
    PyObject *type = (PyObject *)Py_TYPE(object);
    bool is_of_itertools = strncmp(Py_TYPE(object)->tp_name, "itertools.", strlen("itertools.")) == 0;
    return (kind_of(object, NULL) != OPAQUE && !is_of_itertools) ||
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
    iterator_kind kind = kind_of(object, NULL);
    if (kind == TABLED || (kind >= COMPOSITE && !Py_IS_TYPE(object, &PySeqIter_Type)) ||
        Py_IS_TYPE(object, (PyTypeObject *)bl_object_at("collections:deque")))
        return PyObject_CallFunctionObjArgs(bl_object_at(".iteration:reduce_faithfully"), object,
                                            kind == TABLED ? bl_container_of(object) : BL_MISSING, NULL);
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

/* Reads ahead of an outside iterator. Moving it is an effect. */
static bl_step read_ahead(bl_recorder *recorder, bl_source *iterator, const char *reader) {
    PyObject *ahead = PyLong_FromSsize_t(iterator->grown_by);
    bl_source *operands[] = {iterator, ahead != NULL ? bl_source_constant(recorder, ahead) : NULL};
    Py_XDECREF(ahead);
    /* The real iterator has already moved that far. */
    PyObject *item = PyObject_CallFunction(bl_object_at(reader), "Oi", iterator->object, 0);
    if (item == NULL) {
        bl_clear_own_error();
        return bl_stop(recorder, BL_REASON_EXCEPTION, "%s", "");
    }
    bl_step step = bl_step_borrowing(
        bl_source_fetch(recorder, bl_source_call(recorder, bl_object_at(reader), operands, 2), item));
    Py_DECREF(item);
    iterator->grown_by++;
    iterator->is_read = iterator->is_written = true;
    return step;
}

static bl_step advance_outside(bl_recorder *recorder, bl_source *iterator) {
    /* The container counts as read, so a write to it under another name fails the check. */
    bl_step container =
        bl_read_call(recorder, bl_object_at("brushless._native:container_of"), &iterator->face, 1);
    if (container.kind != BL_STEP_VALUE)
        return container;
    bl_source *source = bl_source_of(recorder, container.value);
    Py_DECREF(container.value);
    if (source != NULL && (source->is_written || source->is_open) && !PyTuple_Check(source->object))
        return bl_stop(recorder, BL_REASON_FOR_REAL, "a container is used while it is iterated");
    if (source != NULL)
        source->is_read = true;
    bl_step step = read_ahead(recorder, iterator, "brushless._native:peek");
    if (step.kind != BL_STEP_VALUE)
        return step;
    Py_XDECREF(bl_build_advance(&iterator->face, 1, 1));
    bl_add_effect(recorder, bl_build_advance, 1, &iterator->face, 1);
    return step;
}

BL_HANDLER(advance) {
    (void)detail;
    PyObject *iterator = call->arguments[0];
    PyTypeObject *type = bl_type_of(recorder, iterator);
    if (type == &PyGen_Type)
        return bl_record_resume(recorder, iterator, Py_None, BL_END_EXHAUSTS);
    const char *polyfill = NULL;
    iterator_kind kind = kind_of(iterator, &polyfill);
    bl_source *source = bl_source_of(recorder, iterator);
    if (kind != OPAQUE && bl_must_update_for_real(recorder, iterator))
        return bl_stop_for_update(recorder);
    if (kind == COMPOSITE || (kind == STATEFUL && source == NULL))
        return bl_record_function(recorder, bl_object_at(polyfill), &iterator, 1);
    if (kind != OPAQUE && source == NULL) {
        bl_step step = bl_step_of(bl_call_run(call));
        /* Its table was changed under it, in a way that a rebuilt one would not show. */
        recorder->is_abandoned |= step.kind == BL_STEP_RAISED;
        return step;
    }
    if (kind == INDEXED || kind == TABLED)
        return advance_outside(recorder, source);
    PyObject *method = bl_lookup(recorder, type, "__next__");
    if (kind != OPAQUE || method == NULL)
        return bl_stop(recorder, BL_REASON_FOR_REAL, "a %s from outside", type->tp_name);
    if (Py_IS_TYPE(method, &PyWrapperDescr_Type))
        return bl_stop(recorder, BL_REASON_UNKNOWN_OBJECT, "a %s is iterated", type->tp_name);
    return bl_record_function(recorder, bl_object_at(".iteration:advance_object"), &iterator, 1);
}

BL_HANDLER(next) {
    if (!bl_call_takes(call, 1, PyCFunction_Check(call->callable) ? 2 : 1))
        return bl_stop_for_real(recorder, call);
    PyObject *iterator = call->arguments[0];
    PyTypeObject *type = bl_type_of(recorder, iterator);
    if (type == &PyGen_Type && call->count == 1)
        return bl_record_resume(recorder, iterator, Py_None, BL_END_RAISES);
    if (type == &PyGen_Type || kind_of(iterator, NULL) != OPAQUE)
        return bl_handle_polyfill(recorder, call, detail);
    PyObject *method = bl_lookup(recorder, type, "__next__");
    if (method == NULL || !PyCFunction_Check(call->callable) || Py_IS_TYPE(method, &PyWrapperDescr_Type))
        return method == NULL
                   ? bl_stop_for_real(recorder, call)
                   : bl_stop(recorder, BL_REASON_UNKNOWN_OBJECT, "a %s is iterated", type->tp_name);
    return call->count == 2 ? bl_handle_polyfill(recorder, call, detail)
                            : bl_call_special(recorder, method, iterator, &(bl_call){0});
}

BL_HANDLER(send) {
    (void)detail;
    if (!bl_call_takes(call, 2, 2))
        return bl_stop_for_real(recorder, call);
    return bl_record_resume(recorder, call->arguments[0], call->arguments[1], BL_END_RAISES);
}

BL_HANDLER(iter_slot) {
    (void)detail;
    PyObject *iterable = call->arguments[0];
    if (Py_TYPE(iterable)->tp_iter == PyObject_SelfIter && bl_call_takes(call, 1, 1))
        return bl_step_borrowing(iterable);
    PyObject *mapping = bl_viewed_mapping(recorder, iterable);
    if (Py_IS_TYPE(iterable, &PyDictProxy_Type))
        return bl_record_function(recorder, bl_object_at("builtins:iter"), &mapping, 1);
    /* Of an OrderedDict, only its own order is guarded. */
    bool skips_order = PyODict_Check(iterable) && PyDescr_TYPE(call->callable) == &PyDict_Type;
    if (skips_order || !bl_prepare_iteration(recorder, iterable))
        return bl_stop(recorder, BL_REASON_UNKNOWN_OBJECT, "a %s is iterated", Py_TYPE(iterable)->tp_name);
    return bl_step_of(bl_call_run(call));
}

BL_HANDLER(iter) {
    if (!bl_call_takes(call, 1, 1))
        return bl_stop_at_unknown(recorder, call);
    PyObject *iterable = call->arguments[0];
    PyObject *method = bl_lookup(recorder, bl_type_of(recorder, iterable), "__iter__");
    if (method != NULL && Py_IS_TYPE(method, &PyWrapperDescr_Type))
        return bl_call_special(recorder, method, iterable, &(bl_call){0});
    return bl_handle_polyfill(recorder, call, detail);
}

BL_HANDLER(parts) {
    (void)detail;
    PyObject *object = call->arguments[0];
    (void)bl_type_of(recorder, object);
    if (bl_source_of(recorder, object) == NULL)
        return bl_step_of(bl_call_run(call));
    if (kind_of(object, NULL) == STATEFUL)
        return bl_stop(recorder, BL_REASON_FOR_REAL, "a %s from outside", Py_TYPE(object)->tp_name);
    return bl_read_call(recorder, call->callable, &object, 1);
}

BL_HANDLER(take_count) {
    (void)detail;
    (void)bl_type_of(recorder, call->arguments[0]);
    bl_source *source = bl_source_of(recorder, call->arguments[0]);
    if (source == NULL)
        return bl_step_of(bl_call_run(call));
    bl_step step = read_ahead(recorder, source, "brushless._native:peek_count");
    if (step.kind == BL_STEP_VALUE) {
        Py_XDECREF(bl_call_run(call));
        bl_add_call_effect(recorder, call);
    }
    return step;
}
