#include "frontend/python/interpreter/machine.h"

#include <frameobject.h>

#include "frontend/python/cpython/named_objects.h"

enum { TICKS_BETWEEN_SWITCHES = 64 };

PyTypeObject bl_missing_type = {
    .ob_base = {PyObject_HEAD_INIT(NULL) 0},
    .tp_name = "brushless._native.Missing",
    .tp_basicsize = sizeof(PyObject),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION,
};

static bool is_visible(const bl_activation *activation) {
    return activation->bytecode->author != BL_POLYFILL;
}

bl_activation *bl_machine_visible_top(const bl_machine *machine) {
    for (size_t depth = machine->stack.count; depth > 0; depth--)
        if (is_visible(&machine->stack.items[depth - 1]))
            return &machine->stack.items[depth - 1];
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

void bl_machine_start(bl_machine *machine) {
    PyThreadState *thread = PyThreadState_Get();
    *machine = (bl_machine){.thread = thread, .caller = *bl_current_frame(thread)};
}

PyObject *bl_machine_finish(bl_machine *machine) {
    bl_free(machine->stack.items);
    bl_free((void *)machine->operands);
    return machine->result;
}

static bool reserve_operands(bl_machine *machine, int count) {
    enum { USUAL_COUNT = 32 };
    if (count <= machine->operand_capacity)
        return true;
    count = Py_MAX(count, USUAL_COUNT);
    PyObject **operands = (PyObject **)bl_allocate((size_t)count * sizeof(PyObject *));
    if (operands == NULL)
        return false;
    bl_free((void *)machine->operands);
    machine->operands = operands;
    machine->operand_capacity = count;
    return true;
}

bool bl_machine_push(bl_machine *machine, PyObject *owner, bl_ending ending) {
    bl_frame *frame = bl_frame_of(owner);
    bl_activation activation = {
        .owner = owner, .frame = frame, .offset = bl_frame_resume_offset(frame), .ending = ending};
    activation.bytecode = bl_decode(bl_frame_code(frame), frame->f_globals);
    if (bl_enter_call(machine->thread)) {
        if (activation.bytecode != NULL &&
            reserve_operands(machine, bl_frame_code(frame)->co_stacksize + BL_MAX_PATTERN) &&
            BL_APPEND(machine->stack, activation)) {
            bl_frame_link(machine->thread, owner, is_visible(&activation));
            return true;
        }
        bl_leave_call(machine->thread);
        PyErr_NoMemory();
    }
    machine->was_interrupted = true;
    if (bl_is_generator(owner))
        bl_generator_set_state(owner, BL_GENERATOR_FINISHED);
    Py_DECREF(owner);
    return false;
}

static void pop(bl_machine *machine, bool is_finished) {
    PyObject *owner = machine->stack.items[--machine->stack.count].owner;
    bl_frame_unlink(machine->thread, owner);
    bl_leave_call(machine->thread);
    if (is_finished && bl_is_generator(owner))
        bl_generator_set_state(owner, BL_GENERATOR_FINISHED);
    Py_DECREF(owner);
    if (machine->on_expose != NULL)
        machine->on_expose(machine->context);
}

void bl_machine_pop(bl_machine *machine) {
    pop(machine, false);
}

static void add_traceback(bl_machine *machine) {
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    PyFrameObject *object = PyThreadState_GetFrame(machine->thread);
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

static void describe_error_of_getter(const bl_machine *machine) {
    const bl_frame *getter = bl_machine_top(machine)->frame;
    if (machine->stack.count < 2 || bl_frame_code(getter)->co_argcount == 0 || bl_frame_height(getter) == 0)
        return;
    const bl_instruction *load = bl_current_instruction(bl_machine_top(machine) - 1);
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

static void leave_with_exception(bl_machine *machine) {
    bl_activation *activation = bl_machine_top(machine);
    bl_frame *frame = activation->frame;
    describe_error_of_getter(machine);
    bl_frame_drop_to(frame, 0);
    const char *kind = !bl_is_generator(activation->owner)   ? NULL
                       : PyGen_CheckExact(activation->owner) ? "generator"
                                                             : "coroutine";
    pop(machine, true);
    if (kind != NULL && PyErr_ExceptionMatches(PyExc_StopIteration))
        replace_stop_iteration(kind);
}

static void unwind(bl_machine *machine, bool needs_traceback) {
    if (!PyErr_Occurred())
        PyErr_SetString(PyExc_SystemError, "an instruction failed without an exception");
    for (; machine->stack.count > 0; needs_traceback = true) {
        bl_activation *activation = bl_machine_top(machine);
        if (needs_traceback && is_visible(activation))
            add_traceback(machine);
        const bl_instruction *instruction = bl_current_instruction(activation);
        if (instruction->handler != BL_NO_HANDLER) {
            enter_handler(activation, instruction);
            return;
        }
        leave_with_exception(machine);
    }
}

static bool let_threads_in(bl_machine *machine) {
    if (++machine->ticks % TICKS_BETWEEN_SWITCHES != 0 || *bl_calls_remaining(machine->thread) < 2)
        return true;
    PyObject *function = bl_object_at(".statements:poll");
    PyObject *result = function != NULL ? PyObject_CallNoArgs(function) : NULL;
    Py_XDECREF(result);
    return result != NULL;
}

bool bl_machine_poll(bl_machine *machine) {
    bool is_quiet = let_threads_in(machine) && bl_signals_deliver();
    machine->was_interrupted |= !is_quiet;
    return is_quiet;
}

bl_step bl_machine_poll_after(bl_machine *machine, bl_step step) {
    if (step.kind != BL_STEP_VALUE || bl_machine_poll(machine))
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

static void deliver(bl_machine *machine, PyObject *value) {
    if (machine->stack.count == 0) {
        machine->result = value;
        return;
    }
    bl_activation *activation = bl_machine_top(machine);
    const bl_instruction *instruction = bl_current_instruction(activation);
    if (instruction->pushes_null && !BL_NULL_IS_ABOVE)
        bl_frame_push(activation->frame, NULL);
    bool jumps = deliver_value(activation->frame, instruction->delivery, value);
    if (instruction->pushes_null && BL_NULL_IS_ABOVE)
        bl_frame_push(activation->frame, NULL);
    Py_XDECREF(value);
    /* A polyfill stands for C code, whose loops no thread and no signal interrupts. */
    bool closes_loop = jumps && instruction->target <= activation->offset && is_visible(activation);
    if (closes_loop && !bl_machine_poll(machine))
        unwind(machine, true);
    else
        activation->offset = jumps ? instruction->target : instruction->next;
}

static void end_delegation(bl_machine *machine, PyObject *value) {
    bl_activation *activation = bl_machine_top(machine);
    bl_frame_drop(activation->frame, 1);
    bl_frame_push(activation->frame, value);
    activation->offset = bl_current_instruction(activation)->target;
}

static void leave_with_value(bl_machine *machine, PyObject *value, bool yields) {
    bl_activation left = *bl_machine_top(machine);
    bool ends_generator = !yields && bl_is_generator(left.owner);
    pop(machine, !yields);
    if (!ends_generator) {
        deliver(machine, value);
    } else if (left.ending == BL_END_DELEGATES) {
        end_delegation(machine, value);
    } else if (left.ending == BL_END_EXHAUSTS) {
        Py_DECREF(value);
        deliver(machine, Py_NewRef(BL_MISSING));
    } else {
        PyObject *stop = PyObject_Vectorcall(PyExc_StopIteration, &value, value != Py_None, NULL);
        if (stop != NULL)
            PyErr_SetObject(PyExc_StopIteration, stop);
        Py_XDECREF(stop);
        Py_DECREF(value);
        unwind(machine, true);
    }
}

void bl_machine_complete(bl_machine *machine, bl_step step) {
    bl_activation *activation = bl_machine_top(machine);
    const bl_instruction *instruction = bl_current_instruction(activation);
    if (step.kind == BL_STEP_RAISED || step.kind == BL_STEP_RERAISED) {
        unwind(machine, step.kind == BL_STEP_RAISED);
        return;
    }
    bl_frame_drop(activation->frame, instruction->input_count);
    if (step.kind == BL_STEP_YIELD)
        bl_frame_set_resume_offset(activation->frame, instruction->next);
    if (step.kind == BL_STEP_VALUE)
        deliver(machine, step.value);
    else if (step.kind == BL_STEP_DELEGATE_RETURNED)
        end_delegation(machine, step.value);
    else if (step.kind != BL_STEP_ENTER)
        leave_with_value(machine, step.value, step.kind == BL_STEP_YIELD);
    else if (!bl_machine_push(machine, step.value, step.ending))
        unwind(machine, true);
}

bool bl_machine_hand_over(bl_machine *machine) {
    bl_activation *activation = bl_machine_top(machine);
    if (!is_visible(activation) || bl_current_instruction(activation)->is_second_half)
        return false;
    bool yielded;
    PyObject *value = bl_frame_hand_over(machine->thread, activation->owner, activation->offset, &yielded);
    if (value != NULL) {
        leave_with_value(machine, value, yielded);
    } else {
        leave_with_exception(machine);
        unwind(machine, true);
    }
    return true;
}
