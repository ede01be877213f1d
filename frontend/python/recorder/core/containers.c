#include "frontend/python/recorder/core/containers.h"

#include "frontend/python/recorder/core/arithmetic.h"
#include "frontend/python/recorder/core/keys.h"
#include "frontend/python/recorder/core/names.h"
#include "frontend/python/recorder/core/python_reads.h"
#include "frontend/python/recorder/core/sharing.h"
#include "frontend/python/recorder/core/sources.h"
#include "frontend/python/recorder/core/stops.h"

enum { MAX_TRACKED_LENGTH = 5000, MAX_TUPLE_DEPTH = 16 };

static bool is_deque(PyObject *value) {
    return PyObject_TypeCheck(value, (PyTypeObject *)bl_object_at("collections:deque"));
}

bool bl_is_exact_container(const PyTypeObject *type) {
    return type == &PyTuple_Type || type == &PyList_Type || type == &PyDict_Type || type == &PySet_Type ||
           type == &PyFrozenSet_Type || type == &PySlice_Type || type == &PyODict_Type ||
           (PyObject *)type == bl_object_at("torch:Size") ||
           (PyObject *)type == bl_object_at("collections:deque");
}

PyObject *bl_viewed_mapping(bl_recorder *recorder, PyObject *value) {
    if (!bl_is_view(value))
        return NULL;
    (void)bl_type_of(recorder, value);
    PyObject *mapping = bl_read_field(recorder, value, offsetof(bl_mapping_view, mapping));
    bl_source *source = bl_source_of(recorder, mapping);
    if (source != NULL && Py_IS_TYPE(value, &PyDictProxy_Type))
        source->contents.is_behind_proxy = true;
    return mapping;
}

static PyObject *tuple_from(PyObject *iterator) {
    PyObject *tuple = iterator != NULL ? PySequence_Tuple(iterator) : NULL;
    Py_XDECREF(iterator);
    return tuple;
}

PyObject *bl_keys_of(PyObject *dict) {
    return tuple_from((PyODict_Check(dict) ? &PyODict_Type : &PyDict_Type)->tp_iter(dict));
}

PyObject *bl_contents_of(PyObject *container) {
    if (PyList_Check(container) || PyTuple_Check(container))
        return bl_tuple_of(PySequence_Fast_ITEMS(container), PySequence_Fast_GET_SIZE(container));
    if (PySlice_Check(container))
        return bl_tuple_of(&((PySliceObject *)container)->start, 3);
    if (PyAnySet_Check(container))
        return tuple_from(PySet_Type.tp_iter(container));
    if (is_deque(container))
        return tuple_from(((PyTypeObject *)bl_object_at("collections:deque"))->tp_iter(container));
    if (!PyDict_Check(container))
        return PyErr_Format(PyExc_TypeError, "%s is no builtin container", Py_TYPE(container)->tp_name);
    PyObject *keys = bl_keys_of(container);
    PyObject *contents = keys != NULL ? PyTuple_New(2 * PyTuple_GET_SIZE(keys)) : NULL;
    for (Py_ssize_t index = 0; contents != NULL && index < PyTuple_GET_SIZE(keys); index++) {
        PyObject *key = PyTuple_GET_ITEM(keys, index), *value = PyDict_GetItem(container, key);
        PyTuple_SET_ITEM(contents, 2 * index, Py_NewRef(key));
        PyTuple_SET_ITEM(contents, 2 * index + 1, Py_NewRef(value != NULL ? value : BL_MISSING));
    }
    Py_XDECREF(keys);
    return contents;
}

/* A fingerprint of the elements' identities. It holds none of them, which would delay their finalizers. */
static uint64_t fingerprint_of(PyObject *container) {
    uint64_t hash = 0;
    if (PyDict_Check(container)) {
        int64_t version = bl_dict_version(container);
        PyObject *key, *value;
        for (Py_ssize_t cursor = 0;
             version == BL_NO_VERSION && PyDict_Next(container, &cursor, &key, &value);)
            hash = bl_hash_combine(bl_hash_combine(hash, (uintptr_t)key), (uintptr_t)value);
        return version != BL_NO_VERSION ? (uint64_t)version : hash;
    }
    PyObject *contents = bl_contents_of(container);
    for (Py_ssize_t index = 0; contents != NULL && index < PyTuple_GET_SIZE(contents); index++)
        hash = bl_hash_combine(hash, (uintptr_t)PyTuple_GET_ITEM(contents, index));
    Py_XDECREF(contents);
    bl_clear_own_error();
    return hash;
}

void bl_note_change(bl_recorder *recorder, PyObject *container) {
    bl_source *source = bl_source_of(recorder, container);
    if (source != NULL && source->contents.is_tracked)
        source->contents.fingerprint = fingerprint_of(container);
}

bool bl_containers_are_intact(const bl_recorder *recorder) {
    for (size_t index = 0; index < recorder->sources.count; index++) {
        const bl_source *source = recorder->sources.items[index];
        if (source->contents.is_tracked && source->contents.fingerprint != fingerprint_of(source->traced))
            return false;
    }
    return true;
}

static Py_ssize_t length_of(PyObject *container) {
    return PyDict_Check(container) ? PyDict_GET_SIZE(container) : Py_SIZE(container);
}

Py_ssize_t bl_specialize_length(bl_recorder *recorder, PyObject *container) {
    bl_source *source = bl_source_of(recorder, container);
    bl_note_whole_read(recorder, source);
    if (source == NULL || source->contents.is_tracked || source->guards.length >= 0)
        return length_of(container);
    source->guards.has_type = source->contents.is_read = true;
    source->guards.length = source->contents.keys_at_entry != NULL
                                ? PyTuple_GET_SIZE(source->contents.keys_at_entry)
                                : length_of(container) - source->contents.grown_by;
    (void)bl_history_varies(recorder->history, bl_hash_combine(source->path, 0),
                            (uint64_t)source->guards.length);
    return length_of(container);
}

bool bl_length_varies(bl_recorder *recorder, PyObject *container) {
    bl_source *source = bl_source_of(recorder, container);
    bl_note_whole_read(recorder, source);
    if (source == NULL || source->contents.is_tracked || source->guards.length >= 0 ||
        source->contents.keys_at_entry != NULL)
        return false;
    source->guards.has_type = source->contents.is_read = true;
    return bl_history_varies(recorder->history, bl_hash_combine(source->path, 0),
                             (uint64_t)(length_of(container) - source->contents.grown_by));
}

static bl_step read_changing_length(bl_recorder *recorder, bl_source *source) {
    PyObject *container = source->traced;
    PyObject *function = bl_object_at(PyList_Check(container)   ? "builtins:list.__len__"
                                      : PyDict_Check(container) ? "builtins:dict.__len__"
                                                                : "builtins:tuple.__len__");
    PyObject *parts[] = {PyLong_FromSsize_t(length_of(container) - source->contents.grown_by),
                         PyLong_FromSsize_t(source->contents.grown_by)};
    bl_step step = bl_step_of(NULL);
    bl_source *length = bl_source_call(recorder, function, &source, 1);
    if (parts[0] != NULL && parts[1] != NULL) {
        PyObject *traced = length != NULL && length->is_fetched ? length->traced
                                                                : bl_source_fetch(recorder, length, parts[0]);
        step = bl_call_pure(
            recorder, &(bl_call){bl_object_at("operator:add"), (PyObject *[]){traced, parts[1]}, 2, NULL});
    }
    Py_XDECREF(parts[0]);
    Py_XDECREF(parts[1]);
    return step;
}

/* Whether a write added a key depends on which keys there were. */
static bool can_count(bl_recorder *recorder, const bl_source *source) {
    return source == NULL || source->contents.keys_at_entry == NULL ||
           bl_track_elements(recorder, source->traced);
}

bl_step bl_read_length(bl_recorder *recorder, PyObject *container) {
    bl_source *source = bl_source_of(recorder, container);
    if (bl_length_varies(recorder, container))
        return read_changing_length(recorder, source);
    if (!can_count(recorder, source))
        return bl_stop(recorder, BL_REASON_UNRECORDED, "the length of %s, after a write to it",
                       bl_object_name(recorder, container));
    return bl_step_of(PyLong_FromSsize_t(bl_specialize_length(recorder, container)));
}

bl_step bl_read_truth(bl_recorder *recorder, PyObject *container) {
    bl_source *source = bl_source_of(recorder, container);
    bl_note_whole_read(recorder, source);
    if (!can_count(recorder, source))
        return bl_stop(recorder, BL_REASON_UNRECORDED, "the length of %s, after a write to it",
                       bl_object_name(recorder, container));
    if (source == NULL || source->contents.is_tracked || source->contents.grown_by > 0)
        return bl_step_of_bool(length_of(container) > 0);
    if (length_of(container) == 0)
        return bl_step_of_bool(bl_specialize_length(recorder, container) > 0);
    source->guards.has_type = source->contents.is_read = source->guards.is_not_empty = true;
    return bl_step_of_bool(true);
}

PyObject *bl_read_item(bl_recorder *recorder, PyObject *sequence, Py_ssize_t index) {
    PyObject *current = PySequence_Fast_GET_ITEM(sequence, index);
    bl_source *source = bl_source_of(recorder, sequence);
    if (source == NULL || source->contents.is_tracked || index >= source->guards.length)
        return current;
    if (PyTuple_Check(sequence))
        return bl_read_field(recorder, sequence,
                             offsetof(PyTupleObject, ob_item) + (size_t)index * sizeof(PyObject *));
    return bl_source_read(recorder, bl_source_place(recorder, BL_FETCH_LIST_ITEM, source, index), current);
}

/* Any other key might be one of these, so from here on their values matter. */
static void specialize_lazy_keys(bl_recorder *recorder, bl_source *dict) {
    PyObject *keys = dict->contents.lazy_keys;
    dict->contents.lazy_keys = NULL;
    dict->contents.has_fixed_write |= keys != NULL;
    for (Py_ssize_t index = 0; keys != NULL && index < PyList_GET_SIZE(keys); index++) {
        (void)bl_specialize(recorder, PyList_GET_ITEM(keys, index));
        bl_source *place = bl_entry_place(recorder, dict, PyList_GET_ITEM(keys, index));
        /* Counted twice, so that no later write can cancel it. */
        if (place != NULL)
            place->place.write_count += 2;
    }
    Py_XDECREF(keys);
}

bool bl_key_stays_lazy(bl_recorder *recorder, PyObject *dict, PyObject *key) {
    const bl_source *source = bl_source_of(recorder, dict);
    return source != NULL && !source->contents.is_tracked && bl_changing_key(recorder, key) != NULL;
}

/* Whether two keys that change are equal, guarded. */
static bool keys_are_equal(bl_recorder *recorder, bl_source *left, bl_source *right) {
    if (left == right)
        return true;
    bool are_equal = PyObject_RichCompareBool(left->object, right->object, Py_EQ) == 1;
    bl_source *test = bl_source_call(recorder, bl_object_at("operator:eq"), (bl_source *[]){left, right}, 2);
    if (test != NULL && !test->is_fetched)
        (void)bl_source_fetch(recorder, test, are_equal ? Py_True : Py_False);
    return are_equal;
}

bl_step bl_read_under_lazy_key(bl_recorder *recorder, PyObject *dict, PyObject *key) {
    const bl_step specializes = {.kind = BL_STEP_VALUE};
    bl_source *source = bl_source_of(recorder, dict);
    PyObject *written = source != NULL ? source->contents.lazy_keys : NULL;
    if (source == NULL ||
        (source->contents.is_written && (written == NULL || source->contents.has_fixed_write)) ||
        !bl_key_stays_lazy(recorder, dict, key))
        return specializes;
    source->contents.is_read = true;
    bl_source *wanted = bl_changing_key(recorder, key);
    for (Py_ssize_t index = written != NULL ? PyList_GET_SIZE(written) : 0; index-- > 0;) {
        bl_source *other = bl_changing_key(recorder, PyList_GET_ITEM(written, index));
        if (wanted == NULL || other == NULL)
            return specializes;
        if (keys_are_equal(recorder, wanted, other))
            return bl_step_borrowing(PyDict_GetItem(dict, key));
    }
    return wanted != NULL ? bl_read_call(recorder, bl_object_at("brushless._native:entry"),
                                         (PyObject *[]){dict, wanted->traced}, 2)
                          : specializes;
}

bl_source *bl_entry_place(bl_recorder *recorder, bl_source *dict, PyObject *key) {
    specialize_lazy_keys(recorder, dict);
    if (dict->contents.entries == NULL && (dict->contents.entries = PyDict_New()) == NULL) {
        bl_abandon(recorder);
        return NULL;
    }
    PyObject *id = PyDict_GetItem(dict->contents.entries, key);
    if (id != NULL)
        return recorder->sources.items[PyLong_AsLong(id)];
    bl_source *key_source = bl_source_of(recorder, key), *place;
    dict->guards.has_type = dict->contents.is_read = true;
    if (key_source == NULL || bl_use_as_key(recorder, key) == BL_KEY_CONSTANT) {
        place = bl_source_add(recorder, BL_FETCH_ENTRY, dict, 0, bl_original(recorder, key));
    } else {
        place = bl_source_call(recorder, bl_object_at("brushless._native:entry"),
                               (bl_source *[]){dict, key_source}, 2);
        if (place != NULL)
            place->parent = dict;
        if (place != NULL && !bl_is_native_read(place->key, (PyObject *[]){dict->object, key}, 2) &&
            !bl_make_python_read(recorder, place))
            bl_abandon(recorder);
    }
    id = place != NULL ? PyLong_FromLong(place->id) : NULL;
    if (id == NULL || PyDict_SetItem(dict->contents.entries, key, id) < 0)
        bl_abandon(recorder);
    Py_XDECREF(id);
    return place;
}

bool bl_prepare_key(bl_recorder *recorder, PyObject *dict, PyObject *key) {
    bl_key_kind kind = bl_use_as_key(recorder, key);
    return kind != BL_KEY_OPAQUE && (kind != BL_KEY_LOCAL || bl_track_elements(recorder, dict));
}

PyObject *bl_read_entry(bl_recorder *recorder, PyObject *dict, PyObject *key) {
    PyObject *current = PyDict_GetItem(dict, key);
    bl_source *source = bl_source_of(recorder, dict);
    if (source == NULL || source->contents.is_tracked) {
        bl_note_whole_read(recorder, source);
        return current;
    }
    bl_source *place = bl_entry_place(recorder, source, key);
    if (place == NULL || place->fetch == BL_FETCH_ENTRY || place->place.write_count > 0)
        return bl_source_read(recorder, place, current);
    PyObject *traced = bl_source_read(recorder, place, current != NULL ? current : BL_MISSING);
    return traced != BL_MISSING ? traced : NULL;
}

static void put_traced(PyObject **slot, PyObject *traced) {
    if (*slot != traced)
        Py_SETREF(*slot, Py_NewRef(traced));
}

/* Gives `items`, which `function(container)` returns at entry, a source, and returns their traced values. */
static PyObject *fetch_items(bl_recorder *recorder, bl_source *container, const char *function,
                             PyObject *items) {
    bool is_native = bl_iterates_natively(container->object);
    bl_source *source = bl_source_call(
        recorder, bl_object_at(is_native ? function : "brushless._native:ordered_keys_of"), &container, 1);
    if (source != NULL && !is_native && !bl_make_python_read(recorder, source))
        return NULL;
    PyObject *traced_items =
        source != NULL && source->is_fetched ? source->traced : bl_source_fetch(recorder, source, items);
    return bl_track_elements(recorder, traced_items) ? traced_items : NULL;
}

static bool are_keys(bl_recorder *recorder, PyObject *items) {
    for (Py_ssize_t index = 0; index < PyTuple_GET_SIZE(items); index++)
        if (bl_use_as_key(recorder, PyTuple_GET_ITEM(items, index)) == BL_KEY_OPAQUE)
            return false;
    return true;
}

static bool are_names(PyObject *keys) {
    for (Py_ssize_t index = 0; index < PyTuple_GET_SIZE(keys); index++)
        if (!bl_is_scalar(PyTuple_GET_ITEM(keys, index)))
            return false;
    return true;
}

static bool do_without_stand_in(bl_recorder *recorder, PyObject *traced, int depth) {
    if (!PyTuple_CheckExact(traced))
        return !bl_is_scalar(traced) || bl_specialize(recorder, traced);
    bool is_known = depth < MAX_TUPLE_DEPTH && bl_track_elements(recorder, traced);
    for (Py_ssize_t index = 0; is_known && index < PyTuple_GET_SIZE(traced); index++)
        is_known = do_without_stand_in(recorder, PyTuple_GET_ITEM(traced, index), depth + 1);
    return is_known;
}

bool bl_do_without_stand_in(bl_recorder *recorder, PyObject *traced) {
    return do_without_stand_in(recorder, traced, 0);
}

static bool track_dict(bl_recorder *recorder, bl_source *source) {
    PyObject *dict = source->object;
    specialize_lazy_keys(recorder, source);
    PyObject *keys =
        source->contents.keys_at_entry != NULL ? Py_NewRef(source->contents.keys_at_entry) : bl_keys_of(dict);
    if (keys == NULL)
        return false;
    PyObject *traced_items = keys;
    /* Reordering an OrderedDict leaves its version alone. */
    if (are_names(keys) && (!PyODict_Check(dict) || PyTuple_GET_SIZE(keys) < 2))
        Py_XSETREF(source->guards.keys, Py_NewRef(keys));
    else if ((traced_items = fetch_items(recorder, source, "brushless._native:keys_of", keys)) != NULL &&
             !are_keys(recorder, traced_items))
        traced_items = NULL;
    for (Py_ssize_t index = 0; traced_items != NULL && index < PyTuple_GET_SIZE(traced_items); index++) {
        PyObject *key = PyTuple_GET_ITEM(traced_items, index);
        PyObject *traced = bl_read_entry(recorder, dict, key);
        if (traced == NULL || traced == PyDict_GetItem(dict, key))
            continue;
        if (source->contents.is_behind_proxy ? !bl_do_without_stand_in(recorder, traced)
                                             : PyDict_SetItem(dict, key, traced) < 0)
            traced_items = NULL;
    }
    Py_DECREF(keys);
    return traced_items != NULL;
}

/* A set or a deque has no slots to hold traced values, so its scalars are specialized. */
static bool track_by_contents(bl_recorder *recorder, bl_source *source) {
    PyObject *items = bl_contents_of(source->object);
    PyObject *traced_items =
        items != NULL ? fetch_items(recorder, source, "brushless._native:contents_of", items) : NULL;
    Py_XDECREF(items);
    if (traced_items == NULL || PyAnySet_Check(source->object))
        return traced_items != NULL && are_keys(recorder, traced_items);
    bl_step limit = bl_read_call(recorder, bl_object_at("brushless._native:read_descriptor"),
                                 (PyObject *[]){bl_object_at("collections:deque.maxlen"), source->traced}, 2);
    bool is_known = limit.value != NULL && bl_specialize(recorder, limit.value) &&
                    bl_do_without_stand_in(recorder, traced_items);
    Py_XDECREF(limit.value);
    return is_known;
}

static bool track_source(bl_recorder *recorder, bl_source *source) {
    PyObject *container = source->traced;
    if (PyList_Check(container) || PyTuple_Check(container)) {
        if (Py_SIZE(container) > MAX_TRACKED_LENGTH)
            return false;
        Py_ssize_t length = bl_specialize_length(recorder, container);
        for (Py_ssize_t index = 0; index < length && index < Py_SIZE(container); index++) {
            PyObject *traced = bl_read_item(recorder, container, index);
            put_traced(&PySequence_Fast_ITEMS(container)[index], traced);
        }
        return true;
    }
    if (PySlice_Check(container)) {
        for (size_t offset = offsetof(PySliceObject, start); offset < sizeof(PySliceObject);
             offset += sizeof(PyObject *))
            put_traced(bl_field_at(container, offset), bl_read_field(recorder, container, offset));
        return true;
    }
    if (PyDict_Check(container))
        return PyDict_GET_SIZE(container) <= MAX_TRACKED_LENGTH && track_dict(recorder, source);
    return track_by_contents(recorder, source);
}

/* `dict.items(ordered)` follows the dict underneath, whose order is not guarded. */
static bool shows_hidden_order(PyObject *view, PyObject *mapping) {
    return PyODict_Check(mapping) &&
           (Py_IS_TYPE(view, &PyDictKeys_Type) || Py_IS_TYPE(view, &PyDictValues_Type) ||
            Py_IS_TYPE(view, &PyDictItems_Type));
}

bool bl_track_elements(bl_recorder *recorder, PyObject *container) {
    PyObject *mapping = bl_viewed_mapping(recorder, container);
    if (mapping != NULL)
        return PyDict_Check(mapping) && !shows_hidden_order(container, mapping) &&
               bl_track_elements(recorder, mapping);
    if (!PyList_Check(container) && !PyTuple_Check(container) && !PyDict_Check(container) &&
        !PyAnySet_Check(container) && !PySlice_Check(container) && !is_deque(container))
        return false;
    bl_source *source = bl_source_of(recorder, container);
    bl_note_whole_read(recorder, source);
    if (source == NULL || source->contents.is_tracked)
        return true;
    source->guards.has_type = source->contents.is_read = true;
    source->contents.is_tracked = track_source(recorder, source);
    bl_clear_own_error();
    bl_note_change(recorder, container);
    return source->contents.is_tracked;
}
