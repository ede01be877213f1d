#include "frontend/python/recorder/core/frames.h"

#include "frontend/python/cpython/bytecode/flow.h"
#include "frontend/python/recorder/core/containers.h"
#include "frontend/python/recorder/core/names.h"
#include "frontend/python/recorder/core/sharing.h"
#include "frontend/python/recorder/core/sources.h"
#include "frontend/python/recorder/core/stops.h"
#include "frontend/python/recorder/core/values.h"

void bl_touch_slot(bl_recorder *recorder, bl_source *source, int slot) {
    if (source == NULL || source->frame.touched_slots[slot])
        return;
    source->frame.touched_slots[slot] = true;
    bl_frame *frame = bl_frame_of(source->object);
    bl_source *place =
        bl_source_place(recorder, BL_FETCH_SLOT, source, (intptr_t)bl_slot_offset(source->object, slot));
    if (place != NULL)
        place->place.is_private_variable =
            bl_is_private_variable(recorder, source->object, bl_frame_get(frame, slot));
    if (place != NULL)
        place->name = bl_slot_name(recorder, frame, slot);
    PyObject *traced = bl_source_read(recorder, place, bl_frame_get(frame, slot));
    bl_frame_set(frame, slot, Py_XNewRef(traced));
}

void bl_overwrite_slot(bl_recorder *recorder, const bl_activation *activation, int slot) {
    if (activation->source != NULL && !bl_has_finalizer(bl_frame_get(activation->frame, slot)))
        activation->source->frame.touched_slots[slot] = true;
    bl_touch_slot(recorder, activation->source, slot);
}

static bl_source *adopt_frame(bl_recorder *recorder, bl_source *source) {
    if (source == NULL || source->frame.touched_slots != NULL)
        return source;
    bl_frame *frame = bl_frame_of(source->object);
    int local_count = bl_frame_code(frame)->co_nlocalsplus,
        slot_count = local_count + bl_frame_code(frame)->co_stacksize;
    source->frame.touched_slots = bl_arena_allocate(&recorder->arena, (size_t)slot_count + 1);
    if (source->frame.touched_slots == NULL) {
        bl_abandon(recorder);
        return NULL;
    }
    source->contents.is_written = true;
    (void)bl_read_field(recorder, source->object, bl_function_offset(source->object));
    for (int slot = local_count; slot < slot_count; slot++) {
        if (slot < bl_frame_height(frame))
            bl_touch_slot(recorder, source, slot);
        source->frame.touched_slots[slot] = true;
    }
    return source;
}

void bl_adopt_entry_frame(bl_recorder *recorder) {
    bl_activation *activation = bl_interpreter_top(recorder->interpreter);
    intptr_t depth = (intptr_t)recorder->interpreter->stack.count - 1;
    bl_source *source = bl_source_add(recorder, BL_FETCH_FRAME, NULL, depth, NULL);
    (void)bl_source_fetch(recorder, source, activation->owner);
    activation->source =
        adopt_frame(recorder, source != NULL && source->alias != NULL ? source->alias : source);
    if (activation->source != NULL)
        activation->source->frame.depth = (size_t)depth;
    recorder->last_entry_frame = activation->source;
}

void bl_release_returned_frames(bl_recorder *recorder) {
    bl_source *source = recorder->last_entry_frame;
    if (source == NULL || !PyFrame_Check(source->object) || Py_REFCNT(source->object) > 1)
        return;
    bl_frame *frame = bl_frame_of(source->object);
    for (int slot = 0; slot < bl_frame_height(frame); slot++) {
        if (bl_has_finalizer(bl_frame_get(frame, slot)))
            bl_touch_slot(recorder, source, slot);
        /* The others wait for the end of the segment, as they do on a cached call. */
        if (source->frame.touched_slots[slot])
            bl_frame_set(frame, slot, NULL);
    }
}

void bl_note_entered_frame(bl_recorder *recorder) {
    bl_activation *activation = bl_interpreter_top(recorder->interpreter);
    bl_source *source = bl_source_of(recorder, activation->owner);
    activation->source = source != NULL && source->frame.touched_slots != NULL ? source : NULL;
    activation->operations_at_trip = bl_tensors_operation_count(recorder->tensors);
}

int bl_generator_position(PyObject *generator) {
    bl_generator_state state = bl_generator_state_of(generator);
    if (state == BL_GENERATOR_RUNNING || state == BL_GENERATOR_FINISHED ||
        bl_generator_is_handling(generator))
        return -1 - (int)state;
    return bl_frame_unit(bl_frame_of(generator));
}

/* A generator that is in a `yield from` closes the one that it delegates to. */
static bool closes_delegate(const bl_frame *frame) {
    for (int slot = bl_frame_code(frame)->co_nlocalsplus; slot < bl_frame_height(frame); slot++)
        if (bl_frame_get(frame, slot) != NULL && bl_is_generator(bl_frame_get(frame, slot)) &&
            bl_finalizer_matters(bl_frame_get(frame, slot)))
            return true;
    return false;
}

bool bl_finalizer_matters(PyObject *object) {
    if (!bl_is_generator(object))
        return true;
    bl_generator_state state = bl_generator_state_of(object);
    /* A coroutine that never started warns. */
    if (state != BL_GENERATOR_SUSPENDED)
        return state == BL_GENERATOR_NEW && PyCoro_CheckExact(object);
    bl_frame *frame = bl_frame_of(object);
    const bl_bytecode *bytecode = bl_decode(bl_frame_code(frame), frame->f_globals);
    return bytecode == NULL ||
           bytecode->instructions[bl_frame_resume_offset(frame) - 1].handler != BL_NO_HANDLER ||
           closes_delegate(frame);
}

PyObject *bl_read_namespace(bl_recorder *recorder, const bl_frame *frame, size_t offset) {
    PyObject *namespace = bl_read_field(recorder, (PyObject *)bl_frame_function(frame), offset);
    return PyDict_CheckExact(namespace) && bl_source_of(recorder, namespace) != NULL ? namespace : NULL;
}

typedef struct namespaces {
    bl_recorder *recorder;
    PyObject *globals, *builtins;
} namespaces;

/* A class is an atom, so reading it guards it. */
static bool misses_generator_exit(void *context, PyObject *name) {
    const namespaces *scope = context;
    PyObject *class = bl_read_entry(scope->recorder, scope->globals, name);
    if (class == NULL)
        class = bl_read_entry(scope->recorder, scope->builtins, name);
    return class != NULL && PyExceptionClass_Check(class) &&
           !PyErr_GivenExceptionMatches(PyExc_GeneratorExit, class);
}

bool bl_closes_without_effect(bl_recorder *recorder, PyObject *object) {
    if (!PyGen_CheckExact(object) || bl_source_of(recorder, object) != NULL ||
        bl_generator_state_of(object) != BL_GENERATOR_SUSPENDED || bl_generator_is_handling(object))
        return false;
    bl_frame *frame = bl_frame_of(object);
    const bl_bytecode *bytecode = bl_decode(bl_frame_code(frame), frame->f_globals);
    namespaces scope = {recorder,
                        bl_read_namespace(recorder, frame, offsetof(PyFunctionObject, func_globals)),
                        bl_read_namespace(recorder, frame, offsetof(PyFunctionObject, func_builtins))};
    bool has_no_effect =
        bytecode != NULL && scope.globals != NULL && scope.builtins != NULL && !closes_delegate(frame) &&
        bl_passes_all_handlers(bytecode, bl_frame_resume_offset(frame) - 1, misses_generator_exit, &scope);
    /* These reads are no instruction's. */
    recorder->last_place = NULL;
    return has_no_effect;
}

bl_step bl_record_resume(bl_recorder *recorder, PyObject *generator, PyObject *value, bl_ending ending) {
    bl_source *source = bl_source_of(recorder, generator);
    if (bl_update_needs_split(recorder, generator))
        return bl_stop_for_update(recorder, generator);
    if (source != NULL && source->frame.touched_slots == NULL) {
        (void)bl_type_of(recorder, generator);
        (void)bl_read_field(recorder, generator, BL_GENERATOR_CODE_OFFSET);
        bl_step position =
            bl_read_call(recorder, bl_object_at("brushless._native:generator_position"), &generator, 1);
        if (position.kind != BL_STEP_VALUE)
            return position;
        (void)bl_specialize(recorder, position.value);
        Py_DECREF(position.value);
    }
    if (bl_generator_state_of(generator) == BL_GENERATOR_FINISHED && PyGen_CheckExact(generator) &&
        ending != BL_END_RAISES)
        return bl_step_borrowing(BL_MISSING);
    if (!bl_can_resume(generator, value) ||
        (source != NULL && bl_generator_is_handling(generator) && source->frame.touched_slots == NULL))
        return bl_stop(recorder, BL_REASON_UNRECORDED, "resuming %s", bl_object_name(recorder, generator));
    (void)adopt_frame(recorder, source);
    return bl_step_resuming(generator, value, ending);
}

static PyObject *read_variable(bl_recorder *recorder, const bl_activation *activation, int slot) {
    bl_touch_slot(recorder, activation->source, slot);
    PyObject *value = bl_frame_get(activation->frame, slot);
    const PyCodeObject *code = bl_frame_code(activation->frame);
    bool is_in_cell =
        value != NULL && PyCell_Check(value) && (bl_slot_is_cell(code, slot) || bl_slot_is_free(code, slot));
    return is_in_cell ? bl_read_field(recorder, value, offsetof(PyCellObject, ob_ref)) : value;
}

bool bl_read_implicit_super(bl_recorder *recorder, PyObject *arguments[2]) {
    const bl_activation *activation = bl_interpreter_top(recorder->interpreter);
    const PyCodeObject *code = bl_frame_code(activation->frame);
    for (int slot = 0; code->co_argcount > 0 && slot < code->co_nlocalsplus; slot++) {
        if (bl_slot_is_free(code, slot) &&
            bl_is_text(PyTuple_GET_ITEM(code->co_localsplusnames, slot), "__class__")) {
            arguments[0] = read_variable(recorder, activation, slot);
            arguments[1] = read_variable(recorder, activation, 0);
            return arguments[0] != NULL && arguments[1] != NULL;
        }
    }
    return false;
}

bool bl_handles_no_outside_exception(bl_recorder *recorder) {
    if (recorder->handled_depth > 0)
        return true;
    bl_step handles = bl_read_call(recorder, bl_object_at("brushless._native:is_handling"), NULL, 0);
    Py_XDECREF(handles.value);
    return handles.value == Py_False;
}
