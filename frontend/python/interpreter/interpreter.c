#include "frontend/python/interpreter/interpreter.h"

#include <frameobject.h>

enum { TICKS_BETWEEN_SWITCHES = 64 };

static bool is_visible(const bl_activation *activation) {
    return activation->bytecode->kind != BL_POLYFILL_CODE;
}

bl_activation *bl_interpreter_visible_top(const bl_interpreter *interpreter) {
    for (size_t depth = interpreter->stack.count; depth > 0; depth--)
        if (is_visible(&interpreter->stack.items[depth - 1]))
            return &interpreter->stack.items[depth - 1];
    return NULL;
}

bool bl_can_resume(PyObject *generator, PyObject *value) {
    bl_generator_state state = bl_generator_state_of(generator);
    if (state != BL_GENERATOR_SUSPENDED && !(state == BL_GENERATOR_NEW && value == Py_None))
        return false;
    bl_frame *frame = bl_frame_of(generator);
    return bl_decode(bl_frame_code(frame), frame->f_globals) != NULL;
}

bl_step bl_step_resuming(PyObject *generator, PyObject *value, bl_ending ending) {
    bl_frame_push(bl_frame_of(generator), Py_NewRef(value));
    return (bl_step){BL_STEP_ENTER, ending, Py_NewRef(generator)};
}

void bl_interpreter_start(bl_interpreter *interpreter) {
    PyThreadState *thread = PyThreadState_Get();
    *interpreter = (bl_interpreter){.thread = thread, .caller = *bl_current_frame(thread)};
}

PyObject *bl_interpreter_finish(bl_interpreter *interpreter) {
    bl_free(interpreter->stack.items);
    bl_free((void *)interpreter->operands);
    return interpreter->result;
}

static bool reserve_operands(bl_interpreter *interpreter, int count) {
    enum { USUAL_COUNT = 32 };
    if (count <= interpreter->operand_capacity)
        return true;
    count = Py_MAX(count, USUAL_COUNT);
    PyObject **operands = (PyObject **)bl_allocate((size_t)count * sizeof(PyObject *));
    if (operands == NULL)
        return false;
    bl_free((void *)interpreter->operands);
    interpreter->operands = operands;
    interpreter->operand_capacity = count;
    return true;
}

bool bl_interpreter_push(bl_interpreter *interpreter, PyObject *owner, bl_ending ending) {
    bl_frame *frame = bl_frame_of(owner);
    bl_activation activation = {
        .owner = owner, .frame = frame, .offset = bl_frame_resume_offset(frame), .ending = ending};
    activation.bytecode = bl_decode(bl_frame_code(frame), frame->f_globals);
    if (bl_enter_call(interpreter->thread)) {
        if (activation.bytecode != NULL &&
            reserve_operands(interpreter, bl_frame_code(frame)->co_stacksize + BL_MAX_OPERAND_PLACES) &&
            BL_APPEND(interpreter->stack, activation)) {
            bl_frame_link(interpreter->thread, owner, is_visible(&activation));
            return true;
        }
        bl_leave_call(interpreter->thread);
        PyErr_NoMemory();
    }
    interpreter->was_interrupted = true;
    if (bl_is_generator(owner))
        bl_generator_set_state(owner, BL_GENERATOR_FINISHED);
    Py_DECREF(owner);
    return false;
}

static void pop(bl_interpreter *interpreter, bool is_finished) {
    PyObject *owner = interpreter->stack.items[--interpreter->stack.count].owner;
    bl_frame_unlink(interpreter->thread, owner);
    bl_leave_call(interpreter->thread);
    if (is_finished && bl_is_generator(owner))
        bl_generator_set_state(owner, BL_GENERATOR_FINISHED);
    Py_DECREF(owner);
    if (interpreter->on_expose != NULL)
        interpreter->on_expose(interpreter->context);
}

void bl_interpreter_pop(bl_interpreter *interpreter) {
    pop(interpreter, false);
}

static void add_traceback(bl_interpreter *interpreter) {
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    PyFrameObject *object = PyThreadState_GetFrame(interpreter->thread);
    PyErr_Restore(type, value, traceback);
    if (object != NULL)
        (void)PyTraceBack_Here(object);
    Py_XDECREF(object);
}

static void enter_handler(bl_activation *activation, const bl_instruction *instruction) {
    bl_frame *frame = activation->frame;
    PyObject *type, *value, *traceback;
    bl_frame_drop_to(frame, instruction->handler_depth);
    PyErr_Fetch(&type, &value, &traceback);
    if (instruction->handler_wants_offset)
        bl_frame_push(frame, bl_offset_object(bl_frame_unit(frame)));
    PyErr_NormalizeException(&type, &value, &traceback);
    PyException_SetTraceback(value, traceback != NULL ? traceback : Py_None);
    Py_XDECREF(type);
    Py_XDECREF(traceback);
    bl_frame_push(frame, value);
    activation->offset = instruction->handler;
}

void bl_describe_attribute_error(PyObject *receiver, PyObject *name) {
    if (!PyErr_ExceptionMatches(PyExc_AttributeError))
        return;
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    PyErr_NormalizeException(&type, &value, &traceback);
    PyAttributeErrorObject *error = (PyAttributeErrorObject *)value;
    if (PyObject_TypeCheck(value, (PyTypeObject *)PyExc_AttributeError) && error->name == NULL &&
        error->obj == NULL) {
        error->name = Py_NewRef(name);
        error->obj = Py_XNewRef(receiver);
    }
    PyErr_Restore(type, value, traceback);
}

static void describe_error_of_getter(const bl_interpreter *interpreter) {
    const bl_frame *getter = bl_interpreter_top(interpreter)->frame;
    if (interpreter->stack.count < 2 || bl_frame_code(getter)->co_argcount == 0 ||
        bl_frame_height(getter) == 0)
        return;
    const bl_instruction *load = bl_current_instruction(bl_interpreter_top(interpreter) - 1);
    PyObject *receiver = bl_frame_get(getter, 0);
    if (load->loaded != BL_ATTRIBUTE || receiver == NULL)
        return;
    bool is_in_cell = bl_slot_is_cell(bl_frame_code(getter), 0) && PyCell_Check(receiver);
    bl_describe_attribute_error(is_in_cell ? PyCell_GET(receiver) : receiver, load->object);
}

static void replace_stop_iteration(const char *kind) {
    PyObject *type, *stop, *traceback;
    PyErr_Fetch(&type, &stop, &traceback);
    PyErr_NormalizeException(&type, &stop, &traceback);
    if (traceback != NULL)
        PyException_SetTraceback(stop, traceback);
    PyObject *error =
        PyObject_CallFunction(PyExc_RuntimeError, "N", PyUnicode_FromFormat("%s raised StopIteration", kind));
    if (error != NULL) {
        PyException_SetCause(error, Py_NewRef(stop));
        PyException_SetContext(error, Py_NewRef(stop));
        PyErr_Restore(Py_NewRef(PyExc_RuntimeError), error, NULL);
    }
    Py_XDECREF(type);
    Py_XDECREF(stop);
    Py_XDECREF(traceback);
}

static void leave_with_exception(bl_interpreter *interpreter) {
    bl_activation *activation = bl_interpreter_top(interpreter);
    bl_frame *frame = activation->frame;
    describe_error_of_getter(interpreter);
    bl_frame_drop_to(frame, 0);
    const char *kind = !bl_is_generator(activation->owner)   ? NULL
                       : PyGen_CheckExact(activation->owner) ? "generator"
                                                             : "coroutine";
    pop(interpreter, true);
    if (kind != NULL && PyErr_ExceptionMatches(PyExc_StopIteration))
        replace_stop_iteration(kind);
}

static void unwind(bl_interpreter *interpreter, bool needs_traceback) {
    if (!PyErr_Occurred())
        PyErr_SetString(PyExc_SystemError, "an instruction failed without an exception");
    for (; interpreter->stack.count > 0; needs_traceback = true) {
        bl_activation *activation = bl_interpreter_top(interpreter);
        if (needs_traceback && is_visible(activation))
            add_traceback(interpreter);
        const bl_instruction *instruction = bl_current_instruction(activation);
        if (instruction->handler != BL_NO_HANDLER) {
            enter_handler(activation, instruction);
            return;
        }
        leave_with_exception(interpreter);
    }
}

static bool let_threads_in(bl_interpreter *interpreter) {
    if (++interpreter->ticks % TICKS_BETWEEN_SWITCHES != 0 || *bl_calls_remaining(interpreter->thread) < 2)
        return true;
    PyObject *function = bl_object_at(".statements:poll");
    PyObject *result = function != NULL ? PyObject_CallNoArgs(function) : NULL;
    Py_XDECREF(result);
    return result != NULL;
}

bool bl_interpreter_poll(bl_interpreter *interpreter) {
    bool is_quiet = let_threads_in(interpreter) && (interpreter->defers_signals || bl_signals_deliver());
    interpreter->was_interrupted |= !is_quiet;
    return is_quiet;
}

bl_step bl_interpreter_poll_after(bl_interpreter *interpreter, bl_step step) {
    if (step.kind != BL_STEP_VALUE || bl_interpreter_poll(interpreter))
        return step;
    Py_XDECREF(step.value);
    return bl_step_of(NULL);
}

static bool deliver_value(bl_frame *frame, bl_delivery delivery, PyObject *value) {
    bool jumps = false;
    switch (delivery) {
    case BL_PUSH:
        bl_frame_push(frame, Py_XNewRef(value));
        break;
    case BL_DISCARD:
        break;
    case BL_SPREAD:
        for (Py_ssize_t index = 0; index < PyTuple_GET_SIZE(value); index++)
            bl_frame_push(frame, Py_NewRef(PyTuple_GET_ITEM(value, index)));
        break;
    case BL_JUMP:
        return true;
    case BL_JUMP_IF_TRUE:
    case BL_JUMP_IF_FALSE:
        return (value == Py_True) == (delivery == BL_JUMP_IF_TRUE);
    case BL_JUMP_IF_TRUE_OR_POP:
    case BL_JUMP_IF_FALSE_OR_POP:
        jumps = (value == Py_True) == (delivery == BL_JUMP_IF_TRUE_OR_POP);
        bl_frame_drop(frame, !jumps);
        break;
    case BL_ITERATE:
    case BL_DELEGATE:
        jumps = value == BL_MISSING;
        bl_frame_drop(frame, jumps);
        if (!jumps || delivery == BL_DELEGATE)
            bl_frame_push(frame, Py_NewRef(jumps ? Py_None : value));
        break;
    }
    return jumps;
}

static void deliver(bl_interpreter *interpreter, PyObject *value) {
    if (interpreter->stack.count == 0) {
        interpreter->result = value;
        return;
    }
    bl_activation *activation = bl_interpreter_top(interpreter);
    const bl_instruction *instruction = bl_current_instruction(activation);
    if (instruction->pushes_null && !BL_NULL_IS_ABOVE)
        bl_frame_push(activation->frame, NULL);
    bool jumps = deliver_value(activation->frame, instruction->delivery, value);
    if (instruction->pushes_null && BL_NULL_IS_ABOVE)
        bl_frame_push(activation->frame, NULL);
    Py_XDECREF(value);
    /* A polyfill stands for C code, whose loops no thread and no signal interrupts. */
    bool closes_loop = jumps && instruction->target <= activation->offset && is_visible(activation);
    if (closes_loop && !bl_interpreter_poll(interpreter))
        unwind(interpreter, true);
    else
        activation->offset = jumps ? instruction->target : instruction->next;
}

static void end_delegation(bl_interpreter *interpreter, PyObject *value) {
    bl_activation *activation = bl_interpreter_top(interpreter);
    bl_frame_drop(activation->frame, 1);
    bl_frame_push(activation->frame, value);
    activation->offset = bl_current_instruction(activation)->target;
}

static void leave_with_value(bl_interpreter *interpreter, PyObject *value, bool yields) {
    bl_activation left = *bl_interpreter_top(interpreter);
    bool ends_generator = !yields && bl_is_generator(left.owner);
    pop(interpreter, !yields);
    if (!ends_generator) {
        deliver(interpreter, value);
    } else if (left.ending == BL_END_DELEGATES) {
        end_delegation(interpreter, value);
    } else if (left.ending == BL_END_EXHAUSTS) {
        Py_DECREF(value);
        deliver(interpreter, Py_NewRef(BL_MISSING));
    } else {
        PyObject *stop = PyObject_Vectorcall(PyExc_StopIteration, &value, value != Py_None, NULL);
        if (stop != NULL)
            PyErr_SetObject(PyExc_StopIteration, stop);
        Py_XDECREF(stop);
        Py_DECREF(value);
        unwind(interpreter, true);
    }
}

void bl_interpreter_complete(bl_interpreter *interpreter, bl_step step) {
    bl_activation *activation = bl_interpreter_top(interpreter);
    const bl_instruction *instruction = bl_current_instruction(activation);
    if (step.kind == BL_STEP_RAISED || step.kind == BL_STEP_RERAISED) {
        unwind(interpreter, step.kind == BL_STEP_RAISED);
        return;
    }
    bl_frame_drop(activation->frame, instruction->input_count);
    if (step.kind == BL_STEP_YIELD)
        bl_frame_set_resume_offset(activation->frame, instruction->next);
    if (step.kind == BL_STEP_VALUE)
        deliver(interpreter, step.value);
    else if (step.kind == BL_STEP_DELEGATE_RETURNED)
        end_delegation(interpreter, step.value);
    else if (step.kind != BL_STEP_ENTER)
        leave_with_value(interpreter, step.value, step.kind == BL_STEP_YIELD);
    else if (!bl_interpreter_push(interpreter, step.value, step.ending))
        unwind(interpreter, true);
}

bool bl_interpreter_hand_over(bl_interpreter *interpreter) {
    bl_activation *activation = bl_interpreter_top(interpreter);
    if (!is_visible(activation) || bl_current_instruction(activation)->is_second_half)
        return false;
    bool yielded;
    PyObject *value =
        bl_frame_hand_over(interpreter->thread, activation->owner, activation->offset, &yielded);
    if (value != NULL) {
        leave_with_value(interpreter, value, yielded);
    } else {
        leave_with_exception(interpreter);
        unwind(interpreter, true);
    }
    return true;
}
