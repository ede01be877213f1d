#include "frontend/python/recorder/cached/guard_helpers.h"

#include "frontend/python/recorder/cached/constants.h"

/* `*next` is where the value of the next present entry goes. */
static bool accept(const bl_group_entry *entry, PyObject *value, PyObject ***next) {
    if (entry->expectation == BL_EXPECT_CONSTANT)
        return bl_is_same_constant(value, entry->constant);
    if (entry->expectation == BL_EXPECT_PRESENT)
        *(*next)++ = value;
    return (value != NULL) == (entry->expectation == BL_EXPECT_PRESENT);
}

static bool has_keys(PyObject *dict, PyObject *keys) {
    if (PyDict_GET_SIZE(dict) != PyTuple_GET_SIZE(keys))
        return false;
    PyObject *key;
    for (Py_ssize_t cursor = 0, index = 0; PyDict_Next(dict, &cursor, &key, NULL); index++)
        if (!bl_is_same_constant(key, PyTuple_GET_ITEM(keys, index)))
            return false;
    return true;
}

intptr_t bl_recheck_dict(bl_group *group, PyObject *dict) {
    group->version = BL_NO_VERSION;
    PyObject **next = group->values;
    if (group->keys != NULL && !has_keys(dict, group->keys))
        return group->keys_label;
    for (bl_group_entry *entry = group->entries; entry < group->entries + group->entry_count; entry++) {
        PyObject *value = _PyDict_GetItem_KnownHash(dict, entry->key, entry->hash);
        if ((value == NULL && PyErr_Occurred()) || !accept(entry, value, &next)) {
            bl_clear_own_error();
            return entry->label;
        }
    }
    group->version = bl_dict_version(dict);
    return 0;
}

intptr_t bl_recheck_type(bl_group *group, PyTypeObject *type) {
    group->version = BL_NO_VERSION;
    PyObject **next = group->values;
    for (bl_group_entry *entry = group->entries; entry < group->entries + group->entry_count; entry++)
        if (!accept(entry, bl_type_entry(type, entry->key, entry->base_class), &next))
            return entry->label;
    group->version = bl_type_version(type);
    return 0;
}

intptr_t bl_recheck_constant(PyObject *actual, PyObject *expected, intptr_t label) {
    return bl_is_same_constant(actual, expected) ? 0 : label;
}

intptr_t bl_has_thread_state(const bl_thread_state *expected, intptr_t mode_count) {
    bl_thread_state thread_state;
    bl_thread_state_read(&thread_state);
    return memcmp(&thread_state, expected, sizeof thread_state) == 0 && bl_torch_mode_count() == mode_count;
}

intptr_t bl_is_only_thread(void) {
    return !bl_has_other_threads(PyThreadState_Get());
}

intptr_t bl_has_attributes(PyObject *object) {
    PyObject **dict = _PyObject_GetDictPtr(object);
    return dict != NULL && *dict != NULL && PyDict_GET_SIZE(*dict) > 0;
}

static bool repeats_a_leader(const intptr_t *kept, const int32_t *indices, intptr_t leading,
                             intptr_t position) {
    bool has_repeat = false;
    for (intptr_t first = 0; first < leading && first < position; first++)
        has_repeat |= kept[indices[first]] == kept[indices[position]];
    return has_repeat;
}

/* A model's cache has dozens of leaders among thousands of dicts. A bit for each leader's hash spares most
 * objects the search. */
intptr_t bl_are_distinct(const intptr_t *kept, const int32_t *indices, intptr_t leading, intptr_t count) {
    enum { FEWEST_HASHED = 8, HASH_BITS = 15 };
    uint64_t marks[(1 << HASH_BITS) / 64];
    bool is_hashed = leading >= FEWEST_HASHED;
    if (is_hashed)
        memset(marks, 0, sizeof marks);
    for (intptr_t position = 0; position < count; position++) {
        uint64_t hash = (uint64_t)kept[indices[position]] * UINT64_C(0x9e3779b97f4a7c15) >> (64 - HASH_BITS);
        if ((!is_hashed || (marks[hash / 64] >> hash % 64 & 1)) &&
            repeats_a_leader(kept, indices, leading, position))
            return false;
        if (is_hashed && position < leading)
            marks[hash / 64] |= UINT64_C(1) << hash % 64;
    }
    return true;
}

PyObject *bl_fetch_instance_dict(PyObject *object) {
    PyObject *dict = bl_instance_dict(object);
    if (dict == NULL)
        bl_clear_own_error();
    return dict;
}

static PyObject *own(bl_roots *roots, PyObject *object) {
    if (object != NULL) {
        roots->owned[roots->owned_count++] = object;
        return object;
    }
    bl_clear_own_error();
    return NULL;
}

PyObject *bl_fetch_call(bl_roots *roots, PyObject *function, PyObject *const *arguments, intptr_t count) {
    return own(roots, PyObject_Vectorcall(function, arguments, (size_t)count, NULL));
}

PyObject *bl_fetch_integer(bl_roots *roots, intptr_t value) {
    return own(roots, PyLong_FromLong(value));
}

intptr_t bl_integer_value(PyObject *integer) {
    int overflow;
    long value = PyLong_AsLongAndOverflow(integer, &overflow);
    return overflow == 0 ? value : INT64_MIN;
}
