#include "frontend/python/recorder/core/stand_ins.h"

#include <structmember.h>

#include "frontend/python/recorder/core/sources.h"

static PyObject *copy_text(PyObject *text) {
    Py_ssize_t length = PyUnicode_GetLength(text);
    PyObject *copy = length >= 0 ? PyUnicode_New(length, PyUnicode_MAX_CHAR_VALUE(text)) : NULL;
    if (copy != NULL)
        memcpy(PyUnicode_DATA(copy), PyUnicode_DATA(text), (size_t)length * PyUnicode_KIND(text));
    return copy;
}

PyObject *bl_stand_in_create(PyObject *original) {
    if (PyFloat_CheckExact(original))
        return PyFloat_FromDouble(PyFloat_AS_DOUBLE(original));
    if (PyUnicode_CheckExact(original))
        return copy_text(original);
    if (PyTuple_CheckExact(original))
        return bl_tuple_of(PySequence_Fast_ITEMS(original), PyTuple_GET_SIZE(original));
    return bl_copy_integer(original);
}

/* A stand-in that is not replaced differs from its original only in its identity, so running out of memory
 * here is harmless. */
typedef struct walk {
    bl_recorder *recorder;
    bl_map seen;
    BL_ARRAY(PyObject *) pending;
} walk;

static void enqueue(walk *state, PyObject *object) {
    if (bl_map_get(&state->seen, (uintptr_t)object) == NULL &&
        bl_map_set(&state->seen, (uintptr_t)object, object) && BL_APPEND(state->pending, object))
        Py_INCREF(object);
}

/* Only objects created in the segment can hold stand-ins, apart from the roots. */
static int visit(PyObject *object, void *argument) {
    walk *state = argument;
    if (object != NULL && PyObject_IS_GC(object) && bl_source_of(state->recorder, object) == NULL &&
        !PyType_Check(object) && !PyModule_Check(object) && !PyTraceBack_Check(object))
        enqueue(state, object);
    return 0;
}

static void restore_slots(walk *state, PyObject **slots, Py_ssize_t count) {
    for (Py_ssize_t index = 0; index < count; index++) {
        PyObject *original = bl_original(state->recorder, slots[index]);
        if (original != slots[index])
            Py_SETREF(slots[index], Py_NewRef(original));
        else
            visit(original, state);
    }
}

static void restore_entry(walk *state, PyObject *dict, PyObject *key, PyObject *value) {
    PyObject *original = bl_original(state->recorder, value);
    if (original == value)
        visit(value, state);
    else if (PyDict_SetItem(dict, key, original) < 0)
        bl_clear_own_error();
}

static void restore_values(walk *state, PyObject *dict) {
    PyObject *key, *value;
    for (Py_ssize_t cursor = 0; PyDict_Next(dict, &cursor, &key, &value);)
        restore_entry(state, dict, key, value);
}

/* An equal key has the same hash, so it can take the place of its stand-in. */
static void restore_members(walk *state, PySetObject *set) {
    for (Py_ssize_t index = 0; index <= set->mask; index++)
        if (set->table[index].hash != -1)
            restore_slots(state, &set->table[index].key, 1);
}

static void restore_queue(walk *state, PyObject *queue) {
    const PySequenceMethods *methods = ((PyTypeObject *)bl_object_at("collections:deque"))->tp_as_sequence;
    for (Py_ssize_t index = 0; index < methods->sq_length(queue); index++) {
        PyObject *item = methods->sq_item(queue, index), *original = bl_original(state->recorder, item);
        if (original != item)
            (void)methods->sq_ass_item(queue, index, original);
        Py_XDECREF(item);
    }
}

/* __slots__, and the like in C types, such as a method's receiver. */
static void restore_fields(walk *state, PyObject *object) {
    for (const PyTypeObject *type = Py_TYPE(object); type != NULL; type = type->tp_base)
        for (const PyMemberDef *member = type->tp_members; member != NULL && member->name != NULL; member++)
            if (member->type == T_OBJECT || member->type == T_OBJECT_EX)
                restore_slots(state, bl_field_at(object, (size_t)member->offset), 1);
}

static void restore_frame(walk *state, PyObject *owner) {
    if (bl_is_generator(owner) && bl_generator_state_of(owner) == BL_GENERATOR_FINISHED)
        return;
    bl_frame *frame = bl_frame_of(owner);
    const bl_source *source = bl_source_of(state->recorder, owner);
    for (int slot = 0; slot < bl_frame_height(frame); slot++) {
        if (source != NULL && (source->frame.touched_slots == NULL || !source->frame.touched_slots[slot]))
            continue;
        PyObject *original = bl_original(state->recorder, bl_frame_get(frame, slot));
        if (original != bl_frame_get(frame, slot))
            bl_frame_set(frame, slot, Py_NewRef(original));
        else
            visit(original, state);
    }
}

static void restore_in(walk *state, PyObject *object) {
    if (PyFrame_Check(object) || bl_is_generator(object)) {
        restore_frame(state, object);
    } else if (PyFunction_Check(object)) {
        for (const size_t *offset = bl_function_fields; *offset != 0; offset++)
            restore_slots(state, bl_field_at(object, *offset), 1);
    } else if (PyCell_Check(object)) {
        restore_slots(state, &((PyCellObject *)object)->ob_ref, 1);
    } else if (PySlice_Check(object)) {
        restore_slots(state, &((PySliceObject *)object)->start, 3);
    } else {
        if (PyList_Check(object) || PyTuple_Check(object))
            restore_slots(state, PySequence_Fast_ITEMS(object), PySequence_Fast_GET_SIZE(object));
        else if (PyDict_Check(object))
            restore_values(state, object);
        else if (PyAnySet_Check(object))
            restore_members(state, (PySetObject *)object);
        else if (PyObject_TypeCheck(object, (PyTypeObject *)bl_object_at("collections:deque")))
            restore_queue(state, object);
        if (PyObject_IS_GC(object) && bl_source_of(state->recorder, object) == NULL) {
            restore_fields(state, object);
            (void)Py_TYPE(object)->tp_traverse(object, visit, state);
        }
    }
}

/* An outside container that is not tracked holds stand-ins only where the segment wrote. */
static void restore_source(walk *state, const bl_source *source) {
    PyObject *parent = source->parent != NULL ? source->parent->object : NULL;
    if (source->contents.is_tracked || source->contents.lazy_keys != NULL ||
        source->frame.touched_slots != NULL) {
        enqueue(state, source->object);
    } else if (source->contents.grown_by > 0 && PyList_Check(source->object)) {
        Py_ssize_t count = Py_MIN(source->contents.grown_by, PyList_GET_SIZE(source->object));
        restore_slots(state, PySequence_Fast_ITEMS(source->object) + PyList_GET_SIZE(source->object) - count,
                      count);
    }
    if (source->place.write_count == 0 || parent == NULL)
        return;
    if (source->fetch == BL_FETCH_FIELD) {
        restore_slots(state, bl_field_at(parent, (size_t)source->word), 1);
        return;
    }
    PyObject *key = source->operand_count > 0 ? source->operands[1]->object : source->key;
    restore_entry(state, parent, key, PyDict_GetItem(parent, key));
}

void bl_restore_originals(bl_recorder *recorder, PyObject **result) {
    walk state = {.recorder = recorder};
    restore_slots(&state, result, 1);
    restore_slots(&state, &recorder->interpreter->result, 1);
    for (size_t depth = recorder->surviving_depth; depth < recorder->interpreter->stack.count; depth++)
        enqueue(&state, recorder->interpreter->stack.items[depth].owner);
    for (size_t index = 0; index < recorder->sources.count; index++)
        restore_source(&state, recorder->sources.items[index]);
    for (size_t index = 0; index < recorder->modes.modes.count; index++)
        visit(recorder->modes.modes.items[index], &state);
    for (size_t index = 0; index < state.pending.count; index++)
        restore_in(&state, state.pending.items[index]);
    for (size_t index = 0; index < state.pending.count; index++)
        Py_DECREF(state.pending.items[index]);
    bl_free((void *)state.pending.items);
    bl_map_free(&state.seen);
}
