#include "frontend/python/recorder/core/sources.h"

#include "frontend/python/recorder/core/names.h"
#include "frontend/python/recorder/core/python_reads.h"
#include "frontend/python/recorder/core/sharing.h"
#include "frontend/python/recorder/core/stand_ins.h"
#include "frontend/python/recorder/core/stops.h"
#include "frontend/python/recorder/core/values.h"

enum { MAX_CALL_OPERANDS = 16 };

/* Keys that are objects hash by address, which would give each call a path of its own. */
static uint64_t hash_of_key(PyObject *key) {
    bool has_value = key != NULL && (PyUnicode_CheckExact(key) || PyLong_CheckExact(key));
    return has_value ? (uint64_t)PyObject_Hash(key) : 0;
}

bl_source *bl_source_add(bl_recorder *recorder, bl_fetch fetch, bl_source *parent, intptr_t word,
                         PyObject *key) {
    bl_source *source = bl_arena_allocate(&recorder->arena, sizeof *source);
    if (source == NULL || !BL_APPEND(recorder->sources, source)) {
        bl_abandon(recorder);
        return NULL;
    }
    source->id = (bl_source_id)recorder->sources.count - 1;
    source->fetch = fetch;
    source->parent = parent;
    source->word = word;
    source->key = Py_XNewRef(key);
    source->guards.length = -1;
    uint64_t path = bl_hash_combine(parent != NULL ? parent->path : 0, fetch);
    source->path = bl_hash_combine(bl_hash_combine(path, (uint64_t)word), hash_of_key(key));
    if (parent != NULL)
        parent->contents.is_read = true;
    if (parent != NULL && (fetch == BL_FETCH_ENTRY || fetch == BL_FETCH_TYPE_ENTRY)) {
        source->guards.next_entry = parent->guards.first_entry;
        parent->guards.first_entry = source;
    }
    return source;
}

static void remember(bl_recorder *recorder, bl_map *map, uint64_t key, bl_source *source) {
    if (!bl_map_set(map, key, source))
        bl_abandon(recorder);
}

void bl_time_finalizer(bl_recorder *recorder, PyObject *object) {
    for (size_t index = 0; index < recorder->finalizables.count; index++)
        if (recorder->finalizables.items[index].object == object)
            return;
    bl_finalizable held = {object, 1 + (bl_source_of(recorder, object) != NULL)};
    if (BL_APPEND(recorder->finalizables, held))
        Py_INCREF(object);
    else
        bl_abandon(recorder);
}

bool bl_has_finalizer(PyObject *object) {
    if (object == NULL || bl_torch_is_tensor(object))
        return false;
    return Py_TYPE(object)->tp_finalize != NULL || (!PyType_Check(object) && bl_has_weak_references(object));
}

PyObject *bl_source_fetch(bl_recorder *recorder, bl_source *source, PyObject *object) {
    if (source == NULL)
        return object;
    source->is_fetched = true;
    source->traced = object;
    if (object != NULL && !bl_is_atom(object) && !bl_needs_stand_in(object))
        source->alias = bl_source_of(recorder, object);
    /* One reference for each object, so that its finalizer can be timed. */
    source->object = source->alias != NULL ? object : Py_XNewRef(object);
    if (object == NULL || source->alias != NULL)
        return object;
    if (bl_is_atom(object)) {
        source->is_specialized = true;
        return object;
    }
    if (bl_needs_stand_in(object) && (source->traced = bl_stand_in_create(object)) == NULL) {
        bl_abandon(recorder);
        return source->traced = object;
    }
    remember(recorder, &recorder->by_traced, (uintptr_t)source->traced, source);
    if (bl_has_finalizer(object))
        bl_time_finalizer(recorder, object);
    return source->traced;
}

PyObject *bl_source_read(bl_recorder *recorder, bl_source *place, PyObject *current) {
    if (place != NULL && place->fetch != BL_FETCH_TYPE_ENTRY)
        bl_note_place_read(recorder, place);
    if (place == NULL || place->place.write_count > 0)
        return current;
    if (!place->is_fetched)
        return bl_source_fetch(recorder, place, current);
    if (current == place->object || current == place->traced)
        return place->traced;
    /* Another thread, a finalizer or a log handler has been here. */
    bl_abandon(recorder);
    return current;
}

bl_source *bl_source_place(bl_recorder *recorder, bl_fetch fetch, bl_source *parent, intptr_t word) {
    uint64_t hash = bl_hash_combine(bl_hash_combine((uint64_t)parent->id, fetch), (uint64_t)word);
    bl_source *place = bl_map_get(&recorder->by_place, hash);
    if (place == NULL && (place = bl_source_add(recorder, fetch, parent, word, NULL)) != NULL)
        remember(recorder, &recorder->by_place, hash, place);
    if (place != NULL && (place->parent != parent || place->fetch != fetch || place->word != word))
        bl_abandon(recorder);
    return place;
}

bl_source *bl_source_constant(bl_recorder *recorder, PyObject *object) {
    bl_source *source = bl_map_get(&recorder->by_constant, (uintptr_t)object);
    if (source != NULL || (source = bl_source_add(recorder, BL_FETCH_CONSTANT, NULL, 0, NULL)) == NULL)
        return source;
    bool has_value = bl_needs_stand_in(object);
    source->path = bl_hash_combine(source->path, has_value ? hash_of_key(object) : (uintptr_t)object);
    if (has_value) {
        source->is_fetched = true;
        source->traced = source->object = Py_NewRef(object);
    } else {
        (void)bl_source_fetch(recorder, source, object);
    }
    source->is_specialized = true;
    remember(recorder, &recorder->by_constant, (uintptr_t)object, source);
    return source;
}

bl_source *bl_source_outside(bl_recorder *recorder, PyObject *object) {
    bl_source *source = bl_source_of(recorder, object);
    return source == NULL && bl_is_atom(object) ? bl_source_constant(recorder, object) : source;
}

void bl_sources_release(bl_recorder *recorder) {
    for (size_t index = 0; index < recorder->sources.count; index++) {
        bl_source *source = recorder->sources.items[index];
        PyObject *owned[] = {source->key,
                             source->base_class,
                             source->deferred,
                             source->guards.keys,
                             source->contents.entries,
                             source->contents.keys_at_entry,
                             source->contents.lazy_keys,
                             source->traced != source->object ? source->traced : NULL,
                             source->alias == NULL ? source->object : NULL};
        for (size_t part = 0; part < BL_COUNT_OF(owned); part++)
            Py_XDECREF(owned[part]);
    }
    bl_free((void *)recorder->sources.items);
    bl_map_free(&recorder->by_traced);
    bl_map_free(&recorder->by_constant);
    bl_map_free(&recorder->by_place);
}

PyObject *bl_original(const bl_recorder *recorder, PyObject *value) {
    bl_source *source = bl_source_of(recorder, value);
    return source != NULL ? source->object : value;
}

PyTypeObject *bl_type_of(bl_recorder *recorder, PyObject *value) {
    bl_source *source = bl_source_of(recorder, value);
    if (source != NULL)
        source->guards.has_type = true;
    return Py_TYPE(value);
}

void bl_specialize_identity(bl_recorder *recorder, PyObject *value) {
    bl_source *source = bl_source_of(recorder, value);
    if (source != NULL)
        source->is_specialized = true;
}

PyObject *bl_read_field(bl_recorder *recorder, PyObject *object, size_t offset) {
    PyObject *current = *bl_field_at(object, offset);
    bl_source *source = bl_source_outside(recorder, object);
    if (source == NULL)
        return current;
    return bl_source_read(recorder, bl_source_place(recorder, BL_FETCH_FIELD, source, (intptr_t)offset),
                          current);
}

PyObject *bl_read_instance_dict(bl_recorder *recorder, PyObject *object, bool is_needed) {
    PyObject **address = _PyObject_GetDictPtr(object);
    if (address == NULL)
        return NULL;
    bl_source *source = bl_source_outside(recorder, object);
    /* Most tensors never get a dict, and a check should not give them one. */
    if (*address == NULL && !is_needed && bl_torch_is_tensor(object)) {
        if (source != NULL)
            source->guards.has_no_attributes = source->contents.is_read = true;
        return NULL;
    }
    /* Its attributes may be written, so no tensor that was taken to have none may be this one. */
    if (source != NULL && is_needed && bl_torch_is_tensor(object))
        source->contents.is_written = true;
    PyObject *dict = bl_instance_dict(object);
    if (dict == NULL) {
        bl_abandon(recorder);
        return NULL;
    }
    if (source == NULL)
        return dict;
    return bl_source_read(recorder, bl_source_place(recorder, BL_FETCH_INSTANCE_DICT, source, 0), dict);
}

bl_source *bl_source_call(bl_recorder *recorder, PyObject *function, bl_source *const *operands, int count) {
    uint64_t hash = bl_hash_combine(BL_FETCH_CALL, (uintptr_t)function);
    for (int index = 0; index < count; index++) {
        if (operands[index] == NULL)
            return NULL;
        hash = bl_hash_combine(hash, (uint64_t)operands[index]->id);
    }
    size_t bytes = (size_t)count * sizeof(bl_source *);
    bl_source *source = bl_map_get(&recorder->by_place, hash);
    if (source != NULL && source->key == function && source->operand_count == count &&
        memcmp((const void *)source->operands, (const void *)operands, bytes) == 0)
        return source;
    bl_source **copy = bl_arena_copy(&recorder->arena, (const void *)operands, bytes);
    if (copy == NULL || (source = bl_source_add(recorder, BL_FETCH_CALL, NULL, 0, function)) == NULL) {
        bl_abandon(recorder);
        return NULL;
    }
    source->operands = copy;
    source->operand_count = count;
    source->path = bl_hash_combine(source->path, (uintptr_t)function);
    for (int index = 0; index < count; index++)
        source->path = bl_hash_combine(source->path, operands[index]->path);
    remember(recorder, &recorder->by_place, hash, source);
    return source;
}

bool bl_make_python_read(bl_recorder *recorder, bl_source *call) {
    for (int index = 0; index < call->operand_count; index++) {
        bl_source *operand = call->operands[index];
        if (!bl_needs_stand_in(operand->object))
            operand->is_specialized = true;
        else if (operand->fetch != BL_FETCH_CONSTANT && !bl_specialize(recorder, operand->traced))
            return false;
    }
    return call->derived.runs_python = true;
}

bl_step bl_read_call(bl_recorder *recorder, PyObject *function, PyObject *const *operands, int count) {
    bl_source *sources[MAX_CALL_OPERANDS];
    PyObject *originals[MAX_CALL_OPERANDS];
    if (function == NULL || count > MAX_CALL_OPERANDS) {
        bl_clear_own_error();
        return bl_stop(recorder, BL_REASON_UNRECORDED, "a cached or reading call with many arguments");
    }
    for (int index = 0; index < count; index++) {
        sources[index] = bl_source_of(recorder, operands[index]);
        if (sources[index] == NULL && bl_is_constant(recorder, operands[index]))
            sources[index] = bl_source_constant(recorder, operands[index]);
        if (sources[index] == NULL || sources[index]->fetch == BL_FETCH_DEFERRED)
            return bl_stop(recorder, BL_REASON_UNRECORDED, "a lookup with %s",
                           bl_object_name(recorder, operands[index]));
        originals[index] = sources[index]->object;
        bl_note_whole_read(recorder, sources[index]);
    }
    bl_source *source = bl_source_call(recorder, function, sources, count);
    if (source != NULL && source->is_fetched)
        return bl_step_borrowing(source->traced);
    if (source != NULL && !bl_is_native_read(function, originals, count) &&
        !bl_make_python_read(recorder, source))
        return bl_stop(recorder, BL_REASON_UNRECORDED, "a lookup with a tuple of objects");
    PyObject *result = PyObject_Vectorcall(function, originals, (size_t)count, NULL);
    if (result == NULL) {
        bl_clear_own_error();
        return bl_stop(recorder, BL_REASON_EXCEPTION, "%s",
                       source != NULL ? bl_source_name(recorder, source) : "");
    }
    bl_step step = bl_step_borrowing(bl_source_fetch(recorder, source, result));
    Py_DECREF(result);
    return step;
}

PyObject *bl_read_type_entry(bl_recorder *recorder, PyTypeObject *type, PyObject *name,
                             PyObject *base_class) {
    PyObject *current = bl_type_entry(type, name, base_class);
    if (PyType_HasFeature(type, Py_TPFLAGS_IMMUTABLETYPE) && (current == NULL || bl_is_atom(current)))
        return current;
    bl_source *parent = bl_source_constant(recorder, (PyObject *)type);
    if (parent == NULL)
        return current;
    uint64_t hash = bl_hash_combine(bl_hash_combine((uint64_t)parent->id, BL_FETCH_TYPE_ENTRY),
                                    bl_hash_combine(hash_of_key(name), (uintptr_t)base_class));
    bl_source *place = bl_map_get(&recorder->by_place, hash);
    if (place == NULL || place->parent != parent || place->base_class != base_class ||
        (place->key != name &&
         (name == NULL || place->key == NULL || PyUnicode_Compare(place->key, name) != 0))) {
        if ((place = bl_source_add(recorder, BL_FETCH_TYPE_ENTRY, parent, 0, name)) == NULL)
            return current;
        place->base_class = Py_XNewRef(base_class);
        remember(recorder, &recorder->by_place, hash, place);
    }
    return bl_source_read(recorder, place, current);
}

PyObject *bl_lookup(bl_recorder *recorder, PyTypeObject *type, const char *name) {
    PyObject *string = bl_name(name);
    if (string != NULL)
        return bl_read_type_entry(recorder, type, string, NULL);
    bl_abandon(recorder);
    return NULL;
}

bool bl_is_subtype(bl_recorder *recorder, PyTypeObject *type, PyTypeObject *base_class) {
    return type == base_class || bl_read_type_entry(recorder, type, NULL, (PyObject *)base_class) == Py_True;
}
