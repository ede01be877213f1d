#include "frontend/python/recorder/core/keys.h"

#include "frontend/python/recorder/core/containers.h"
#include "frontend/python/recorder/core/python_reads.h"
#include "frontend/python/recorder/core/sources.h"
#include "frontend/python/recorder/core/stand_ins.h"
#include "frontend/python/recorder/core/stops.h"
#include "frontend/python/recorder/core/values.h"

enum { MAX_KEY_DEPTH = 32, MAX_CHANGING_KEY_LENGTH = 16 };

static bl_key_kind use_object_as_key(bl_recorder *recorder, PyObject *key) {
    PyTypeObject *type = bl_type_of(recorder, key);
    PyObject *hash = bl_lookup(recorder, type, "__hash__"), *equal = bl_lookup(recorder, type, "__eq__");
    if (hash == NULL || equal == NULL)
        return BL_KEY_OPAQUE;
    bool is_member = PyType_IsSubtype(Py_TYPE(type), (PyTypeObject *)bl_object_at("enum:EnumMeta"));
    if (is_member && bl_is_atom(equal) && (bl_is_atom(hash) || hash == bl_object_at("enum:Enum.__hash__"))) {
        bl_specialize_identity(recorder, hash);
        bl_specialize_identity(recorder, key);
        return BL_KEY_CONSTANT;
    }
    /* Distinct tensors have distinct hashes, so their == is never reached. */
    bool is_by_identity =
        hash == bl_object_at("torch:Tensor.__hash__") ||
        ((hash == bl_object_at("builtins:object.__hash__") || bl_code_kind_of(hash) == BL_TORCH_CODE) &&
         equal == bl_object_at("builtins:object.__eq__"));
    if (!is_by_identity)
        return BL_KEY_OPAQUE;
    bl_specialize_identity(recorder, hash);
    if (bl_is_atom(key))
        return BL_KEY_CONSTANT;
    bl_source *source = bl_source_of(recorder, key);
    if (source == NULL)
        return BL_KEY_LOCAL;
    source->guards.is_key = true;
    return BL_KEY_OUTSIDE;
}

bool bl_is_id(const bl_source *source) {
    return source != NULL && (source->fetch == BL_FETCH_CALL || source->fetch == BL_FETCH_DEFERRED) &&
           source->key == bl_object_at("builtins:id");
}

static bool is_plain_tuple(PyObject *key) {
    return PyTuple_CheckExact(key) || (PyObject *)Py_TYPE(key) == bl_object_at("torch:Size");
}

static bl_key_kind use_as_key(bl_recorder *recorder, PyObject *key, int depth) {
    bl_source *source = bl_source_of(recorder, key);
    if (bl_is_id(source) && source->fetch == BL_FETCH_DEFERRED)
        return BL_KEY_LOCAL;
    /* Two ids differ if their objects do. bl_guard_ids guards that this one equals no other int. */
    if (bl_is_id(source) && !bl_needs_stand_in(source->operands[0]->object)) {
        source->operands[0]->guards.is_key = true;
        return BL_KEY_OUTSIDE;
    }
    /* A NaN is found by its identity alone, and some atoms have no hash. */
    if (bl_is_nan(key) || (bl_is_atom(key) && Py_TYPE(key)->tp_hash == PyObject_HashNotImplemented))
        return BL_KEY_OPAQUE;
    if (bl_is_scalar(key) || bl_numpy_kind_of(key) == BL_NUMPY_INTEGER ||
        (bl_is_atom(key) && !PyType_Check(key) && !PyModule_Check(key)))
        return bl_specialize(recorder, key) ? BL_KEY_CONSTANT : BL_KEY_OPAQUE;
    /* On Python 3.14, torch.Size has a wrapper of its own for the tuple's __eq__. */
    if (!PyTuple_Check(key) ||
        (bl_lookup(recorder, bl_type_of(recorder, key), "__eq__") != bl_object_at("builtins:tuple.__eq__") &&
         !is_plain_tuple(key)))
        return use_object_as_key(recorder, key);
    PyObject *hash = bl_lookup(recorder, Py_TYPE(key), "__hash__");
    if (depth > MAX_KEY_DEPTH || hash == NULL || !bl_is_atom(hash) || !bl_track_elements(recorder, key))
        return BL_KEY_OPAQUE;
    bl_key_kind kind = BL_KEY_CONSTANT;
    for (Py_ssize_t index = 0; index < PyTuple_GET_SIZE(key); index++) {
        bl_key_kind item_kind = use_as_key(recorder, PyTuple_GET_ITEM(key, index), depth + 1);
        if (item_kind == BL_KEY_OPAQUE)
            return BL_KEY_OPAQUE;
        if (item_kind != BL_KEY_CONSTANT)
            kind = BL_KEY_LOCAL;
    }
    return kind == BL_KEY_LOCAL && source != NULL ? BL_KEY_OUTSIDE : kind;
}

bl_key_kind bl_use_as_key(bl_recorder *recorder, PyObject *key) {
    return use_as_key(recorder, key, 0);
}

static bl_source *changing_key(bl_recorder *recorder, PyObject *key, int depth);

static bl_source *changing_tuple(bl_recorder *recorder, PyObject *key, int depth) {
    bl_source *items[MAX_CHANGING_KEY_LENGTH];
    int count = (int)Py_MIN(PyTuple_GET_SIZE(key), MAX_CHANGING_KEY_LENGTH + 1);
    if (depth > MAX_KEY_DEPTH || count > MAX_CHANGING_KEY_LENGTH || !bl_track_elements(recorder, key))
        return NULL;
    bool changes = false;
    for (int index = 0; index < count; index++) {
        items[index] = changing_key(recorder, PyTuple_GET_ITEM(key, index), depth + 1);
        changes |= items[index] != NULL;
    }
    for (int index = 0; changes && index < count; index++) {
        PyObject *item = PyTuple_GET_ITEM(key, index);
        if (items[index] != NULL)
            continue;
        if (bl_use_as_key(recorder, item) != BL_KEY_CONSTANT || !bl_hashes_natively(item))
            return NULL;
        items[index] = bl_source_of(recorder, item);
        if (items[index] == NULL)
            items[index] = bl_source_constant(recorder, item);
    }
    bl_source *source =
        changes ? bl_source_call(recorder, bl_object_at("brushless._native:pack"), items, count) : NULL;
    if (source == NULL || source->is_fetched)
        return source;
    PyObject *tuple = bl_tuple_of(PySequence_Fast_ITEMS(key), count);
    if (tuple == NULL) {
        bl_abandon(recorder);
        return NULL;
    }
    source->derived.is_arithmetic = true;
    (void)bl_source_fetch(recorder, source, tuple);
    Py_DECREF(tuple);
    return source;
}

static bl_source *changing_key(bl_recorder *recorder, PyObject *key, int depth) {
    if (is_plain_tuple(key))
        return changing_tuple(recorder, key, depth);
    bl_source *source =
        PyLong_CheckExact(key) || PyUnicode_CheckExact(key) ? bl_source_of(recorder, key) : NULL;
    return source != NULL && source->fetch != BL_FETCH_DEFERRED && !bl_is_id(source) &&
                   bl_varies(recorder, source)
               ? source
               : NULL;
}

bl_source *bl_changing_key(bl_recorder *recorder, PyObject *key) {
    return changing_key(recorder, key, 0);
}

static bool holds_size(const bl_recorder *recorder, PyObject *key, int depth) {
    for (Py_ssize_t index = 0; is_plain_tuple(key) && index < PyTuple_GET_SIZE(key); index++)
        if (depth < MAX_KEY_DEPTH && holds_size(recorder, PyTuple_GET_ITEM(key, index), depth + 1))
            return true;
    const bl_source *source = bl_source_of(recorder, key);
    return source != NULL && source->fetch == BL_FETCH_SIZE && !source->is_specialized;
}

bool bl_key_holds_size(const bl_recorder *recorder, PyObject *key) {
    return holds_size(recorder, key, 0);
}

static bool is_lazy_id_key(const bl_source *source) {
    return bl_is_id(source) && source->fetch == BL_FETCH_CALL && source->is_fetched &&
           !source->is_specialized && source->operands[0]->guards.is_key;
}

/* Adds each int in a constant that could be an object's address. False with an exception. */
static bool add_addresses(PyObject *addresses, PyObject *constant) {
    enum { LOWEST_ADDRESS = 4096 };
    if (PyLong_CheckExact(constant))
        return PyNumber_AsSsize_t(constant, NULL) < LOWEST_ADDRESS || PySet_Add(addresses, constant) == 0;
    if (!PyTuple_CheckExact(constant) && !PyFrozenSet_CheckExact(constant))
        return true;
    PyObject *items = PySequence_Tuple(constant);
    bool is_added = items != NULL;
    for (Py_ssize_t index = 0; is_added && index < PyTuple_GET_SIZE(items); index++)
        is_added = add_addresses(addresses, PyTuple_GET_ITEM(items, index));
    Py_XDECREF(items);
    return is_added;
}

/* A new frozenset of the ints from outside that an id may have been compared with. */
static PyObject *guarded_addresses(const bl_recorder *recorder) {
    PyObject *addresses = PyFrozenSet_New(NULL);
    for (size_t index = 0; addresses != NULL && index < recorder->sources.count; index++) {
        const bl_source *source = recorder->sources.items[index];
        PyObject *constant = source->is_specialized && !bl_is_id(source) ? source->object : NULL;
        if ((constant != NULL && bl_is_frozen_constant(constant) && !add_addresses(addresses, constant)) ||
            (source->guards.keys != NULL && !add_addresses(addresses, source->guards.keys)))
            Py_CLEAR(addresses);
    }
    return addresses;
}

void bl_guard_ids(bl_recorder *recorder) {
    PyObject *addresses = NULL, *contains = bl_object_at("builtins:frozenset.__contains__");
    for (size_t index = 0; index < recorder->sources.count; index++) {
        bl_source *id = recorder->sources.items[index];
        if (!is_lazy_id_key(id))
            continue;
        if (addresses == NULL && (addresses = guarded_addresses(recorder)) == NULL) {
            bl_abandon(recorder);
            return;
        }
        if (PySet_Contains(addresses, id->object) == 1) {
            bl_specialize_source(recorder, id);
        } else if (PySet_GET_SIZE(addresses) > 0) {
            bl_source *operands[] = {bl_source_constant(recorder, addresses), id};
            (void)bl_source_fetch(recorder, bl_source_call(recorder, contains, operands, 2), Py_False);
        }
    }
    Py_XDECREF(addresses);
}
