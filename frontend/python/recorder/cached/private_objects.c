#include "frontend/python/recorder/cached/private_objects.h"

#include "frontend/python/cpython/internals.h"

/* What lies beyond so many references is taken to be shared. */
enum { MOST_REFERENCES = 50000 };

typedef struct search {
    const PyObject *wanted; /* The search ends there, or else lists all. */
    bl_map counts;
    BL_ARRAY(PyObject *) found;
    int references_left;
    int exposed_slots;
    bool makes_dicts;
} search;

static Py_ssize_t count_in(const bl_map *counts, const PyObject *object) {
    return (Py_ssize_t)bl_map_get(counts, (uintptr_t)object);
}

static bool set_count(bl_map *counts, const PyObject *object, Py_ssize_t count) {
    /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
    return bl_map_set(counts, (uintptr_t)object, (void *)count);
}

/* It is a `visitproc`, and returns nonzero to end the search. */
static int count_reference(PyObject *object, void *context) {
    search *state = context;
    if (--state->references_left < 0)
        return -1;
    if (object == NULL || !PyObject_IS_GC(object) || PyType_Check(object))
        return 0;
    Py_ssize_t count = count_in(&state->counts, object) + 1;
    if (!set_count(&state->counts, object, count))
        return -1;
    if (count != Py_REFCNT(object) || bl_torch_is_tensor(object) || bl_has_weak_references(object))
        return 0;
    return BL_APPEND(state->found, object) && object != state->wanted ? 0 : -1;
}

/* An instance may have no dict yet, and would get one in the midst of the recording. */
static void make_instance_dict(PyObject *object) {
    if (bl_managed_dict_address(object) != NULL && bl_instance_dict(object) == NULL)
        bl_clear_own_error();
}

static void search_from(search *state, const bl_activation *activations, size_t depth) {
    int status = 0;
    for (size_t index = 0; index < depth; index++) {
        const bl_frame *frame = activations[index].frame;
        int height = bl_frame_height(frame) - (index + 1 == depth ? state->exposed_slots : 0);
        for (int slot = 0; status == 0 && slot < height; slot++)
            status = count_reference(bl_frame_get(frame, slot), state);
    }
    for (size_t index = 0; status == 0 && index < state->found.count; index++) {
        PyObject *object = state->found.items[index];
        if (state->makes_dicts)
            make_instance_dict(object);
        /* A running generator's slots have been counted with its frame. */
        if (!bl_is_generator(object) && !PyFrame_Check(object))
            status = Py_TYPE(object)->tp_traverse(object, count_reference, state);
    }
}

static void end_search(search *state) {
    bl_map_free(&state->counts);
    bl_free((void *)state->found.items);
}

void bl_list_private_objects(const bl_interpreter *interpreter, bl_map *objects) {
    search state = {.references_left = MOST_REFERENCES, .makes_dicts = true};
    search_from(&state, interpreter->stack.items, interpreter->stack.count);
    for (size_t index = 0; index < state.found.count; index++)
        (void)bl_map_set(objects, (uintptr_t)state.found.items[index], state.found.items[index]);
    end_search(&state);
}

void bl_settle_tensors_unless_private(const bl_interpreter *interpreter, int exposed_slots) {
    search state = {.references_left = MOST_REFERENCES, .exposed_slots = exposed_slots};
    search_from(&state, interpreter->stack.items, interpreter->stack.count);
    bl_settle_shared_growing_tensors(&state.counts);
    end_search(&state);
}

static Py_ssize_t count_in_frame(const bl_frame *frame, PyObject *object) {
    Py_ssize_t count = 0;
    for (int slot = 0; slot < bl_frame_height(frame); slot++)
        count += bl_frame_get(frame, slot) == object;
    return count;
}

Py_ssize_t bl_count_slots_holding(const bl_activation *activations, size_t depth, PyObject *owner,
                                  PyObject *object) {
    Py_ssize_t count = owner != NULL ? count_in_frame(bl_frame_of(owner), object) : 0;
    for (size_t index = 0; index < depth; index++)
        if (activations[index].owner != owner)
            count += count_in_frame(activations[index].frame, object);
    return count;
}

intptr_t bl_recheck_privacy(const bl_roots *roots, PyObject *owner, PyObject *object, intptr_t label) {
    if (Py_REFCNT(object) ==
        bl_count_slots_holding(roots->activations, roots->activation_count, owner, object))
        return 0;
    search state = {object, .references_left = MOST_REFERENCES};
    search_from(&state, roots->activations, roots->activation_count);
    bool is_found = state.found.count > 0 && state.found.items[state.found.count - 1] == object;
    end_search(&state);
    return is_found ? 0 : label;
}
