/* Reads of dicts, lists, tuples and sets. Each guards as little as it can. */
#ifndef BL_FRONTEND_PYTHON_RECORDER_CORE_CONTAINERS_H
#define BL_FRONTEND_PYTHON_RECORDER_CORE_CONTAINERS_H

#include "frontend/python/recorder/core/values.h"

/* A builtin container or a slice, and no subclass that could override anything. */
bool bl_is_exact_container(const PyTypeObject *type);
static inline bool bl_is_dict_view(PyObject *value) {
    return PyDictKeys_Check(value) || PyDictValues_Check(value) || PyDictItems_Check(value);
}

static inline bool bl_is_view(PyObject *value) {
    return bl_is_dict_view(value) || Py_IS_TYPE(value, &PyDictProxy_Type);
}

/* The dict behind a view or a mapping proxy, or NULL if the value is neither. */
PyObject *bl_viewed_mapping(bl_recorder *recorder, PyObject *value);

/* Gives every element a source, and puts its traced value in the container, so that C code may move the
 * elements. The container is *tracked* from then on. False if that cannot be done. */
bool bl_track_elements(bl_recorder *recorder, PyObject *container);
/* Specializes a scalar, or those in a tuple, for a place that cannot hold a stand-in, such as a set. */
bool bl_do_without_stand_in(bl_recorder *recorder, PyObject *traced);
/* A new tuple of the elements, as the C type holds them. For a dict, keys and values alternate. */
PyObject *bl_contents_of(PyObject *container);
/* A new tuple of a dict's keys, in its order. */
PyObject *bl_keys_of(PyObject *dict);
/* Call it after a write to a tracked container. */
void bl_note_change(bl_recorder *recorder, PyObject *container);
/* False if code other than the segment's has changed a tracked container. */
bool bl_containers_are_intact(const bl_recorder *recorder);

/* Guards the length of a list, a tuple or a dict. */
Py_ssize_t bl_specialize_length(bl_recorder *recorder, PyObject *container);
/* True if the length is not specialized, and has changed between calls. */
bool bl_length_varies(bl_recorder *recorder, PyObject *container);
/* Lazy where the length has changed between calls. */
bl_step bl_read_length(bl_recorder *recorder, PyObject *container);
bl_step bl_read_truth(bl_recorder *recorder, PyObject *container);
/* Of a list or a tuple whose length is specialized. Borrowed. */
PyObject *bl_read_item(bl_recorder *recorder, PyObject *sequence, Py_ssize_t index);

/* False if the key cannot be used with this dict. */
bool bl_prepare_key(bl_recorder *recorder, PyObject *dict, PyObject *key);
/* The one source for a key's place in an outside dict. NULL when the recording is abandoned. */
bl_source *bl_entry_place(bl_recorder *recorder, bl_source *dict, PyObject *key);
/* The key must be prepared, or a constant. Borrowed, or NULL if it is absent. */
PyObject *bl_read_entry(bl_recorder *recorder, PyObject *dict, PyObject *key);

/* True for a key that has changed between calls, and an outside dict that is not tracked. Such a key can be
 * written under without being prepared. */
bool bl_key_stays_lazy(bl_recorder *recorder, PyObject *dict, PyObject *key);
/* The value under such a key, or BL_MISSING. BL_STEP_VALUE with no value if the key must be prepared. */
bl_step bl_read_under_lazy_key(bl_recorder *recorder, PyObject *dict, PyObject *key);

#endif
