#include "frontend/python/recorder/core/privacy.h"

/* What lies beyond so many references is taken to be shared. */
enum { MOST_REFERENCES = 50000 };

typedef struct search {
    bl_recorder *recorder;
    bl_map counts;
    BL_ARRAY(PyObject *) found;
    int references_left;
} search;

static Py_ssize_t count_in(const bl_map *counts, const PyObject *object) {
    return (Py_ssize_t)bl_map_get(counts, (uintptr_t)object);
}

static bool set_count(bl_map *counts, const PyObject *object, Py_ssize_t count) {
    /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
    return bl_map_set(counts, (uintptr_t)object, (void *)count);
}

/* It is a `visitproc`, and returns nonzero to give up. */
static int count_reference(PyObject *object, void *context) {
    search *state = context;
    if (--state->references_left < 0)
        return -1;
    if (object == NULL || !PyObject_IS_GC(object) || PyType_Check(object) || bl_torch_is_tensor(object))
        return 0;
    Py_ssize_t count = count_in(&state->counts, object) + 1;
    if (!set_count(&state->counts, object, count))
        return -1;
    if (count != Py_REFCNT(object) || bl_has_weak_references(object))
        return 0;
    return set_count(&state->recorder->private_objects, object, count) && BL_APPEND(state->found, object)
               ? 0
               : -1;
}

/* An instance may have no dict yet, and would get one in the midst of the recording. */
static void make_instance_dict(PyObject *object) {
    if (bl_managed_dict_address(object) != NULL && bl_instance_dict(object) == NULL)
        bl_clear_own_error();
}

void bl_find_private_objects(bl_recorder *recorder) {
    search state = {.recorder = recorder, .references_left = MOST_REFERENCES};
    /* A collection would run finalizers, and the search holds no references. */
    bool was_collecting = PyGC_Disable();
    int status = 0;
    for (size_t depth = 0; depth < recorder->interpreter->stack.count; depth++) {
        const bl_frame *frame = recorder->interpreter->stack.items[depth].frame;
        for (int slot = 0; status == 0 && slot < bl_frame_height(frame); slot++)
            status = count_reference(bl_frame_get(frame, slot), &state);
    }
    for (size_t index = 0; status == 0 && index < state.found.count; index++) {
        PyObject *object = state.found.items[index];
        make_instance_dict(object);
        /* A running generator's slots have been counted with its frame. */
        if (!bl_is_generator(object) && !PyFrame_Check(object))
            status = Py_TYPE(object)->tp_traverse(object, count_reference, &state);
    }
    if (was_collecting)
        (void)PyGC_Enable();
    bl_map_free(&state.counts);
    bl_free((void *)state.found.items);
}

static bool is_held_by_parent(const bl_source *source) {
    return source->fetch == BL_FETCH_FIELD || source->fetch == BL_FETCH_LIST_ITEM ||
           source->fetch == BL_FETCH_INSTANCE_DICT || source->fetch == BL_FETCH_ENTRY;
}

bool bl_assume_private(const bl_recorder *recorder, bl_source *source) {
    Py_ssize_t count = count_in(&recorder->private_objects, source->object);
    if (count == 0 || !(source->fetch == BL_FETCH_SLOT ||
                        (is_held_by_parent(source) && bl_assume_private(recorder, source->parent))))
        return false;
    source->place.private_references = count;
    return source->guards.is_assumed_private = true;
}
