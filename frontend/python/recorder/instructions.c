#include "frontend/python/recorder/instructions.h"

#include "frontend/python/recorder/attributes.h"
#include "frontend/python/recorder/calls.h"
#include "frontend/python/recorder/containers.h"
#include "frontend/python/recorder/effects.h"
#include "frontend/python/recorder/sharing.h"
#include "frontend/python/recorder/sources.h"

/* A slot of an outside frame is fetched when it is first read, so that most are never guarded. */
static void touch_slot(bl_recorder *recorder, bl_source *source, int slot) {
    if (source == NULL || source->touched_slots[slot])
        return;
    source->touched_slots[slot] = true;
    bl_frame *frame = bl_frame_of(source->object);
    bl_source *place =
        bl_source_place(recorder, BL_FETCH_SLOT, source, (intptr_t)bl_slot_offset(source->object, slot));
    if (place != NULL)
        place->private_references =
            bl_count_private_references(recorder, source->object, bl_frame_get(frame, slot));
    if (place != NULL)
        place->name = slot < bl_frame_code(frame)->co_nlocalsplus
                          ? bl_text_of(PyTuple_GET_ITEM(bl_frame_code(frame)->co_localsplusnames, slot))
                          : "a temporary value";
    PyObject *face = bl_source_read(recorder, place, bl_frame_get(frame, slot));
    bl_frame_set(frame, slot, Py_XNewRef(face));
}

/* What is overwritten unread needs no guard, unless dropping it runs code. */
static void overwrite_slot(bl_recorder *recorder, const bl_activation *activation, int slot) {
    if (activation->source != NULL && !bl_has_finalizer(bl_frame_get(activation->frame, slot)))
        activation->source->touched_slots[slot] = true;
    touch_slot(recorder, activation->source, slot);
}

static void touch_two(bl_recorder *recorder, const bl_activation *activation,
                      const bl_instruction *instruction) {
    if (instruction->operation != BL_DO_LOAD_TWO)
        overwrite_slot(recorder, activation, bl_first_slot(instruction));
    if (instruction->operation == BL_DO_STORE_TWO)
        overwrite_slot(recorder, activation, bl_second_slot(instruction));
    touch_slot(recorder, activation->source, bl_first_slot(instruction));
    touch_slot(recorder, activation->source, bl_second_slot(instruction));
}

static bl_source *adopt_frame(bl_recorder *recorder, bl_source *source) {
    if (source == NULL || source->touched_slots != NULL)
        return source;
    bl_frame *frame = bl_frame_of(source->object);
    int local_count = bl_frame_code(frame)->co_nlocalsplus,
        slot_count = local_count + bl_frame_code(frame)->co_stacksize;
    source->touched_slots = bl_arena_allocate(&recorder->arena, (size_t)slot_count + 1);
    if (source->touched_slots == NULL) {
        bl_abandon(recorder);
        return NULL;
    }
    source->is_written = true;
    (void)bl_read_field(recorder, source->object, bl_function_offset(source->object));
    for (int slot = local_count; slot < slot_count; slot++) {
        if (slot < bl_frame_height(frame))
            touch_slot(recorder, source, slot);
        source->touched_slots[slot] = true;
    }
    return source;
}

void bl_adopt_entry_frame(bl_recorder *recorder) {
    bl_activation *activation = bl_machine_top(recorder->machine);
    intptr_t depth = (intptr_t)recorder->machine->stack.count - 1;
    bl_source *source = bl_source_add(recorder, BL_FETCH_FRAME, NULL, depth, NULL);
    (void)bl_source_fetch(recorder, source, activation->owner);
    activation->source =
        adopt_frame(recorder, source != NULL && source->alias != NULL ? source->alias : source);
    if (activation->source != NULL)
        activation->source->frame_depth = (size_t)depth;
    recorder->last_entry_frame = activation->source;
}

void bl_release_returned_frames(bl_recorder *recorder) {
    bl_source *source = recorder->last_entry_frame;
    if (source == NULL || !PyFrame_Check(source->object) || Py_REFCNT(source->object) > 1)
        return;
    bl_frame *frame = bl_frame_of(source->object);
    for (int slot = 0; slot < bl_frame_height(frame); slot++) {
        if (bl_has_finalizer(bl_frame_get(frame, slot)))
            touch_slot(recorder, source, slot);
        /* The others wait for the end of the segment, as they do on a cached call. */
        if (source->touched_slots[slot])
            bl_frame_set(frame, slot, NULL);
    }
}

void bl_note_entered_frame(bl_recorder *recorder) {
    bl_activation *activation = bl_machine_top(recorder->machine);
    bl_source *source = bl_source_of(recorder, activation->owner);
    activation->source = source != NULL && source->touched_slots != NULL ? source : NULL;
    activation->operations_at_trip = bl_tensors_operation_count(recorder->tensors);
}

int bl_generator_position(PyObject *generator) {
    bl_generator_state state = bl_generator_state_of(generator);
    if (state == BL_GENERATOR_RUNNING || state == BL_GENERATOR_FINISHED ||
        bl_generator_is_handling(generator))
        return -1 - (int)state;
    return bl_frame_unit(bl_frame_of(generator));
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
    if (bytecode == NULL ||
        bytecode->instructions[bl_frame_resume_offset(frame) - 1].handler != BL_NO_HANDLER)
        return true;
    /* One that delegates closes its delegate. */
    for (int slot = bl_frame_code(frame)->co_nlocalsplus; slot < bl_frame_height(frame); slot++)
        if (bl_frame_get(frame, slot) != NULL && bl_is_generator(bl_frame_get(frame, slot)) &&
            bl_finalizer_matters(bl_frame_get(frame, slot)))
            return true;
    return false;
}

bl_step bl_record_resume(bl_recorder *recorder, PyObject *generator, PyObject *value, bl_ending ending) {
    bl_source *source = bl_source_of(recorder, generator);
    if (bl_must_update_for_real(recorder, generator))
        return bl_stop_for_update(recorder);
    if (source != NULL && source->touched_slots == NULL) {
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
        (source != NULL && bl_generator_is_handling(generator) && source->touched_slots == NULL))
        return bl_stop(recorder, BL_REASON_FOR_REAL, "a generator that cannot be resumed here");
    (void)adopt_frame(recorder, source);
    return bl_step_resuming(generator, value, ending);
}

static PyObject *read_variable(bl_recorder *recorder, const bl_activation *activation, int slot) {
    touch_slot(recorder, activation->source, slot);
    PyObject *value = bl_frame_get(activation->frame, slot);
    const PyCodeObject *code = bl_frame_code(activation->frame);
    bool is_in_cell =
        value != NULL && PyCell_Check(value) && (bl_slot_is_cell(code, slot) || bl_slot_is_free(code, slot));
    return is_in_cell ? bl_read_field(recorder, value, offsetof(PyCellObject, ob_ref)) : value;
}

bool bl_read_implicit_super(bl_recorder *recorder, PyObject *arguments[2]) {
    const bl_activation *activation = bl_machine_top(recorder->machine);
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

static bl_step record_cell(bl_recorder *recorder, const bl_activation *activation,
                           const bl_instruction *instruction, PyObject *stored) {
    touch_slot(recorder, activation->source, instruction->argument);
    PyObject *cell = bl_frame_get(activation->frame, instruction->argument);
    PyObject *value = stored != NULL ? stored : bl_read_field(recorder, cell, offsetof(PyCellObject, ob_ref));
    if (value == NULL)
        return bl_execute(recorder->machine);
    if (instruction->operation == BL_DO_LOAD_CELL)
        return bl_step_borrowing(value);
    return bl_write_field(recorder, cell, offsetof(PyCellObject, ob_ref), stored);
}

/* The frame's globals or builtins, or NULL if they are no plain dict from outside. */
static PyObject *namespace_of(bl_recorder *recorder, const bl_frame *frame, size_t offset) {
    PyObject *namespace = bl_read_field(recorder, (PyObject *)bl_frame_function(frame), offset);
    return PyDict_CheckExact(namespace) && bl_source_of(recorder, namespace) != NULL ? namespace : NULL;
}

static bl_step record_global(bl_recorder *recorder, const bl_frame *frame, const bl_instruction *instruction,
                             PyObject *stored) {
    PyObject *name = instruction->object;
    PyObject *globals = namespace_of(recorder, frame, offsetof(PyFunctionObject, func_globals));
    if (globals == NULL)
        return bl_stop(recorder, BL_REASON_UNKNOWN_OBJECT, "the function's globals");
    PyObject *value = stored != NULL ? stored : bl_read_entry(recorder, globals, name);
    if (instruction->operation == BL_DO_STORE_GLOBAL)
        return value != NULL ? bl_write_entry(recorder, globals, name, stored, false)
                             : bl_execute(recorder->machine);
    if (value == NULL) {
        PyObject *builtins = namespace_of(recorder, frame, offsetof(PyFunctionObject, func_builtins));
        if (builtins == NULL)
            return bl_stop(recorder, BL_REASON_UNKNOWN_OBJECT, "the function's builtins");
        value = bl_read_entry(recorder, builtins, name);
    }
    return value != NULL ? bl_step_borrowing(value) : bl_execute(recorder->machine);
}

static bl_step record_new_function(bl_recorder *recorder, const bl_frame *frame) {
    PyObject *globals = namespace_of(recorder, frame, offsetof(PyFunctionObject, func_globals));
    (void)namespace_of(recorder, frame, offsetof(PyFunctionObject, func_builtins));
    if (globals == NULL)
        return bl_execute(recorder->machine);
    /* The new function takes both from the globals as they are now. */
    (void)bl_read_entry(recorder, globals, bl_name("__builtins__"));
    PyObject *module_name = bl_read_entry(recorder, globals, bl_name("__name__"));
    bl_step step = bl_execute(recorder->machine);
    if (step.kind == BL_STEP_VALUE && module_name != NULL)
        Py_XSETREF(((PyFunctionObject *)step.value)->func_module, Py_NewRef(module_name));
    return step;
}

static bl_step record_import(bl_recorder *recorder, const bl_frame *frame, PyObject *name) {
    PyObject *globals = namespace_of(recorder, frame, offsetof(PyFunctionObject, func_globals));
    PyObject *builtins = namespace_of(recorder, frame, offsetof(PyFunctionObject, func_builtins));
    PyObject *importer = builtins != NULL ? bl_read_entry(recorder, builtins, bl_name("__import__")) : NULL;
    if (globals == NULL || importer == NULL)
        return bl_stop(recorder, BL_REASON_FOR_REAL, "an import");
    return bl_record_function(
        recorder, importer,
        (PyObject *[]){name, globals, Py_None, bl_frame_peek(frame, 1), bl_frame_peek(frame, 2)}, 5);
}

static bl_step record_borrowed(bl_recorder *recorder, const bl_call *call,
                               const bl_instruction *instruction) {
    if (instruction->model == NULL)
        return bl_stop(recorder, BL_REASON_UNKNOWN_INSTRUCTION, "%s",
                       bl_text_of(((PyFunctionObject *)call->callable)->func_name));
    PyObject *argument =
        instruction->object != NULL ? Py_NewRef(instruction->object) : PyLong_FromLong(instruction->argument);
    if (argument == NULL)
        return bl_step_of(NULL);
    bl_step step = bl_record_prepended(recorder, call, bl_object_at(instruction->model),
                                       (PyObject *[]){call->callable, argument}, 2);
    Py_DECREF(argument);
    return step;
}

static bl_step record_special(bl_recorder *recorder, PyObject *instance, PyObject *name) {
    PyTypeObject *type = bl_type_of(recorder, instance);
    PyObject *found = bl_read_type_entry(recorder, type, name, NULL);
    return found != NULL ? bl_get_through(recorder, found, instance, type)
                         : bl_stop(recorder, BL_REASON_EXCEPTION, "%s", bl_text_of(name));
}

bool bl_handles_no_outside_exception(bl_recorder *recorder) {
    if (recorder->handled_depth > 0)
        return true;
    bl_step handles = bl_read_call(recorder, bl_object_at("brushless._native:is_handling"), NULL, 0);
    Py_XDECREF(handles.value);
    return handles.value == Py_False;
}

/* Only exceptions raised in the segment are handled in it: an older one would have to be restored. */
static bl_step record_handling(bl_recorder *recorder, const bl_instruction *instruction, PyObject *input) {
    bool is_own = recorder->handled_depth > 0;
    if (instruction->operation == BL_DO_PUSH_HANDLED)
        is_own = bl_handles_no_outside_exception(recorder);
    else if (instruction->operation != BL_DO_POP_HANDLED && input != NULL)
        is_own = true;
    if (!is_own || (input != NULL && instruction->operation != BL_DO_POP_HANDLED &&
                    bl_source_of(recorder, input) != NULL))
        return bl_stop(recorder, BL_REASON_EXCEPTION, "%s", "");
    recorder->handled_depth +=
        (instruction->operation == BL_DO_PUSH_HANDLED) - (instruction->operation == BL_DO_POP_HANDLED);
    return bl_execute(recorder->machine);
}

static bl_step record_send(bl_recorder *recorder, PyObject *receiver, PyObject *value) {
    if (bl_is_generator(receiver))
        return bl_record_resume(recorder, receiver, value, BL_END_DELEGATES);
    /* Builtin iterators end with no value. */
    if (value == Py_None && PyType_HasFeature(bl_type_of(recorder, receiver), Py_TPFLAGS_IMMUTABLETYPE))
        return bl_record_function(recorder, bl_object_at("brushless._native:advance"), &receiver, 1);
    return bl_stop(recorder, BL_REASON_UNKNOWN_OBJECT, "yield from or await on a %s",
                   Py_TYPE(receiver)->tp_name);
}

static void prepare_to_leave(bl_recorder *recorder, const bl_activation *activation,
                             const bl_instruction *instruction, PyObject *result) {
    if (!bl_is_generator(activation->owner)) {
        /* Delivering a polyfill's result looks at it, and after a break it comes from outside. */
        bl_delivery delivery = activation > recorder->machine->stack.items
                                   ? bl_current_instruction(activation - 1)->delivery
                                   : BL_PUSH;
        if (delivery == BL_SPREAD)
            (void)bl_open(recorder, result);
        else if (delivery == BL_ITERATE)
            (void)bl_type_of(recorder, result);
        return;
    }
    if (instruction->operation == BL_DO_RETURN && activation->ending == BL_END_RAISES)
        bl_checkpoint(recorder);
    if (instruction->operation == BL_DO_YIELD && instruction->handler != BL_NO_HANDLER)
        bl_watch_finalizer(recorder, activation->owner);
}

bl_step bl_record_instruction(bl_recorder *recorder) {
    bl_activation *activation = bl_machine_top(recorder->machine);
    const bl_instruction *instruction = bl_begin_instruction(activation);
    bl_frame *frame = activation->frame;
    PyObject *input = bl_instruction_input(frame, instruction);
    bool is_polyfill = activation->bytecode->author == BL_POLYFILL;
    bl_call call;
    switch (instruction->operation) {
    case BL_DO_STORE_LOCAL:
        if (instruction->input_count > 0)
            overwrite_slot(recorder, activation, instruction->argument);
        /* fall through */
    case BL_DO_LOAD_LOCAL:
    case BL_DO_TAKE_LOCAL:
    case BL_DO_MAKE_CELL:
        touch_slot(recorder, activation->source, instruction->argument);
        break;
    case BL_DO_LOAD_TWO:
    case BL_DO_STORE_AND_LOAD:
    case BL_DO_STORE_TWO:
        touch_two(recorder, activation, instruction);
        break;
    case BL_DO_LOAD_SPECIAL:
        return record_special(recorder, input, instruction->object);
    case BL_DO_LOAD_CELL:
    case BL_DO_STORE_CELL:
        return record_cell(recorder, activation, instruction, input);
    case BL_DO_LOAD_GLOBAL:
    case BL_DO_STORE_GLOBAL:
        if (is_polyfill)
            break;
        return record_global(recorder, frame, instruction, input);
    case BL_DO_MAKE_FUNCTION:
        if (is_polyfill)
            break;
        return record_new_function(recorder, frame);
    case BL_DO_IMPORT:
        return record_import(recorder, frame, instruction->object);
    case BL_DO_APPLY:
    case BL_DO_CALL:
        call = bl_instruction_call(recorder->machine);
        return bl_record_call(recorder, &call);
    case BL_DO_BORROWED:
        call = bl_instruction_call(recorder->machine);
        return record_borrowed(recorder, &call, instruction);
    case BL_DO_CALL_UNPACKED:
        call = bl_instruction_call(recorder->machine);
        return bl_record_unpacked(recorder, call.callable, call.arguments[0], call.arguments[1]);
    case BL_DO_SEND:
        return record_send(recorder, bl_frame_peek(frame, 2), input);
    case BL_DO_RETURN:
    case BL_DO_YIELD:
        prepare_to_leave(recorder, activation, instruction, input);
        break;
    case BL_DO_RERAISE:
        if (instruction->argument > 0)
            (void)bl_specialize(recorder, bl_frame_peek(frame, 1 + instruction->argument));
        /* fall through */
    case BL_DO_PUSH_HANDLED:
    case BL_DO_POP_HANDLED:
        return record_handling(recorder, instruction, input);
    case BL_DO_END_ASYNC_FOR:
        return record_handling(recorder, instruction, bl_frame_peek(frame, 1));
    default:
        break;
    }
    return bl_execute(recorder->machine);
}
