#include "frontend/python/recorder/instructions.h"

#include "frontend/python/recorder/builtins/attributes.h"
#include "frontend/python/recorder/builtins/calls.h"
#include "frontend/python/recorder/core/containers.h"
#include "frontend/python/recorder/core/effects.h"
#include "frontend/python/recorder/core/frames.h"
#include "frontend/python/recorder/core/sources.h"
#include "frontend/python/recorder/core/stops.h"
#include "frontend/python/recorder/core/values.h"
#include "frontend/python/recorder/exits/safe_point.h"

static void touch_two(bl_recorder *recorder, const bl_activation *activation,
                      const bl_instruction *instruction) {
    if (instruction->operation != BL_DO_LOAD_TWO)
        bl_overwrite_slot(recorder, activation, bl_first_slot(instruction));
    if (instruction->operation == BL_DO_STORE_TWO)
        bl_overwrite_slot(recorder, activation, bl_second_slot(instruction));
    bl_touch_slot(recorder, activation->source, bl_first_slot(instruction));
    bl_touch_slot(recorder, activation->source, bl_second_slot(instruction));
}

static bl_step record_cell(bl_recorder *recorder, const bl_activation *activation,
                           const bl_instruction *instruction, PyObject *stored) {
    bl_touch_slot(recorder, activation->source, instruction->argument);
    PyObject *cell = bl_frame_get(activation->frame, instruction->argument);
    PyObject *value = stored != NULL ? stored : bl_read_field(recorder, cell, offsetof(PyCellObject, ob_ref));
    if (value == NULL)
        return bl_execute(recorder->interpreter);
    if (instruction->operation == BL_DO_LOAD_CELL)
        return bl_step_borrowing(value);
    return bl_write_field(recorder, cell, offsetof(PyCellObject, ob_ref), stored);
}

static bl_step record_global(bl_recorder *recorder, const bl_frame *frame, const bl_instruction *instruction,
                             PyObject *stored) {
    PyObject *name = instruction->object;
    PyObject *globals = bl_read_namespace(recorder, frame, offsetof(PyFunctionObject, func_globals));
    if (globals == NULL)
        return bl_stop(recorder, BL_REASON_UNKNOWN_OBJECT, "the function's globals");
    PyObject *value = stored != NULL ? stored : bl_read_entry(recorder, globals, name);
    if (instruction->operation == BL_DO_STORE_GLOBAL)
        return value != NULL ? bl_write_entry(recorder, globals, name, stored, false)
                             : bl_execute(recorder->interpreter);
    if (value == NULL) {
        PyObject *builtins = bl_read_namespace(recorder, frame, offsetof(PyFunctionObject, func_builtins));
        if (builtins == NULL)
            return bl_stop(recorder, BL_REASON_UNKNOWN_OBJECT, "the function's builtins");
        value = bl_read_entry(recorder, builtins, name);
    }
    return value != NULL ? bl_step_borrowing(value) : bl_execute(recorder->interpreter);
}

static bl_step record_new_function(bl_recorder *recorder, const bl_frame *frame) {
    PyObject *globals = bl_read_namespace(recorder, frame, offsetof(PyFunctionObject, func_globals));
    (void)bl_read_namespace(recorder, frame, offsetof(PyFunctionObject, func_builtins));
    if (globals == NULL)
        return bl_execute(recorder->interpreter);
    /* The new function takes both from the globals as they are now. */
    (void)bl_read_entry(recorder, globals, bl_name("__builtins__"));
    PyObject *module_name = bl_read_entry(recorder, globals, bl_name("__name__"));
    bl_step step = bl_execute(recorder->interpreter);
    if (step.kind == BL_STEP_VALUE && module_name != NULL)
        Py_XSETREF(((PyFunctionObject *)step.value)->func_module, Py_NewRef(module_name));
    return step;
}

static bl_step record_import(bl_recorder *recorder, const bl_frame *frame, PyObject *name) {
    PyObject *globals = bl_read_namespace(recorder, frame, offsetof(PyFunctionObject, func_globals));
    PyObject *builtins = bl_read_namespace(recorder, frame, offsetof(PyFunctionObject, func_builtins));
    PyObject *importer = builtins != NULL ? bl_read_entry(recorder, builtins, bl_name("__import__")) : NULL;
    if (globals == NULL || importer == NULL)
        return bl_stop(recorder, BL_REASON_UNRECORDED, "an import");
    return bl_record_function(
        recorder, importer,
        (PyObject *[]){name, globals, Py_None, bl_frame_peek(frame, 1), bl_frame_peek(frame, 2)}, 5);
}

static bl_step record_stub(bl_recorder *recorder, const bl_call *call, const bl_instruction *instruction) {
    if (instruction->polyfill == NULL)
        return bl_stop_at(recorder, BL_REASON_UNKNOWN_INSTRUCTION, call->callable);
    PyObject *argument =
        instruction->object != NULL ? Py_NewRef(instruction->object) : PyLong_FromLong(instruction->argument);
    if (argument == NULL)
        return bl_step_of(NULL);
    bl_step step = bl_record_prepended(recorder, call, bl_object_at(instruction->polyfill),
                                       (PyObject *[]){call->callable, argument}, 2);
    Py_DECREF(argument);
    return step;
}

static bl_step record_special(bl_recorder *recorder, PyObject *instance, PyObject *name) {
    PyTypeObject *type = bl_type_of(recorder, instance);
    PyObject *found = bl_read_type_entry(recorder, type, name, NULL);
    return found != NULL
               ? bl_get_through(recorder, found, instance, type)
               : bl_stop(recorder, BL_REASON_EXCEPTION, "a %s has no %s", type->tp_name, bl_text_of(name));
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
        return bl_stop(recorder, BL_REASON_EXCEPTION, "an except, finally or with block");
    recorder->handled_depth +=
        (instruction->operation == BL_DO_PUSH_HANDLED) - (instruction->operation == BL_DO_POP_HANDLED);
    return bl_execute(recorder->interpreter);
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
        bl_delivery delivery = activation > recorder->interpreter->stack.items
                                   ? bl_current_instruction(activation - 1)->delivery
                                   : BL_PUSH;
        if (delivery == BL_SPREAD)
            (void)bl_track_elements(recorder, result);
        else if (delivery == BL_ITERATE)
            (void)bl_type_of(recorder, result);
        return;
    }
    if (instruction->operation == BL_DO_RETURN && activation->ending == BL_END_RAISES)
        bl_mark_safe_point(recorder);
    if (instruction->operation == BL_DO_YIELD && instruction->handler != BL_NO_HANDLER)
        bl_time_finalizer(recorder, activation->owner);
}

bl_step bl_record_instruction(bl_recorder *recorder) {
    bl_activation *activation = bl_interpreter_top(recorder->interpreter);
    const bl_instruction *instruction = bl_begin_instruction(activation);
    bl_frame *frame = activation->frame;
    PyObject *input = bl_instruction_input(frame, instruction);
    bool is_polyfill = activation->bytecode->kind == BL_POLYFILL_CODE;
    bl_call call;
    switch (instruction->operation) {
    case BL_DO_STORE_LOCAL:
        if (instruction->input_count > 0)
            bl_overwrite_slot(recorder, activation, instruction->argument);
        /* fall through */
    case BL_DO_LOAD_LOCAL:
    case BL_DO_TAKE_LOCAL:
    case BL_DO_MAKE_CELL:
        bl_touch_slot(recorder, activation->source, instruction->argument);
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
        call = bl_instruction_call(recorder->interpreter);
        return bl_record_call(recorder, &call);
    case BL_DO_STUB:
        call = bl_instruction_call(recorder->interpreter);
        return record_stub(recorder, &call, instruction);
    case BL_DO_CALL_UNPACKED:
        call = bl_instruction_call(recorder->interpreter);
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
    return bl_execute(recorder->interpreter);
}
