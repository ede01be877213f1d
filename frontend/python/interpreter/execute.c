#include "frontend/python/interpreter/execute.h"

static const bl_step nothing = {.kind = BL_STEP_VALUE};
static const bl_step raised = {.kind = BL_STEP_RAISED};

static bl_step raise_name_error(const char *format, PyObject *name) {
    PyObject *message = PyUnicode_FromFormat(format, name);
    PyObject *error = message != NULL ? PyObject_CallOneArg(PyExc_NameError, message) : NULL;
    if (error != NULL && PyObject_SetAttrString(error, "name", name) == 0)
        PyErr_SetObject(PyExc_NameError, error);
    Py_XDECREF(message);
    Py_XDECREF(error);
    return raised;
}

static bl_step raise_undefined(PyObject *name) {
    return raise_name_error("name '%.200U' is not defined", name);
}

static bl_step raise_unbound(const bl_frame *frame, int slot) {
    PyObject *name = PyTuple_GET_ITEM(frame->f_code->co_localsplusnames, slot);
    if (bl_slot_is_free(frame->f_code, slot))
        return raise_name_error(
            "cannot access free variable '%U' where it is not associated with a value in enclosing scope",
            name);
    PyErr_Format(PyExc_UnboundLocalError,
                 "cannot access local variable '%U' where it is not associated with a value", name);
    return raised;
}

static PyObject **variable_of(bl_frame *frame, const bl_instruction *instruction) {
    PyObject **slot = &frame->localsplus[instruction->argument];
    bool is_cell = instruction->operation == BL_DO_LOAD_CELL || instruction->operation == BL_DO_STORE_CELL;
    return is_cell ? &((PyCellObject *)*slot)->ob_ref : slot;
}

static bl_step load_variable(bl_frame *frame, const bl_instruction *instruction) {
    PyObject *value = *variable_of(frame, instruction);
    return value != NULL ? bl_step_borrowing(value) : raise_unbound(frame, instruction->argument);
}

static bl_step store_variable(bl_frame *frame, const bl_instruction *instruction, PyObject *value) {
    PyObject **variable = variable_of(frame, instruction);
    if (value == NULL && *variable == NULL)
        return raise_unbound(frame, instruction->argument);
    Py_XSETREF(*variable, Py_XNewRef(value));
    return nothing;
}

/* NULL with no exception if the name is absent. */
static PyObject *look_up(PyObject *namespace, PyObject *name) {
    if (PyDict_CheckExact(namespace))
        return Py_XNewRef(PyDict_GetItemWithError(namespace, name));
    PyObject *value = PyObject_GetItem(namespace, name);
    if (value == NULL && PyErr_ExceptionMatches(PyExc_KeyError))
        PyErr_Clear();
    return value;
}

static bl_step load_global(bl_frame *frame, PyObject *name) {
    PyObject *value = look_up(frame->f_globals, name);
    if (value == NULL && !PyErr_Occurred())
        value = look_up(frame->f_builtins, name);
    return value != NULL || PyErr_Occurred() ? bl_step_of(value) : raise_undefined(name);
}

static bl_step store_global(bl_frame *frame, PyObject *name, PyObject *value) {
    if (value != NULL)
        return PyDict_SetItem(frame->f_globals, name, value) == 0 ? nothing : raised;
    if (PyDict_DelItem(frame->f_globals, name) == 0)
        return nothing;
    if (!PyErr_ExceptionMatches(PyExc_KeyError))
        return raised;
    PyErr_Clear();
    return raise_undefined(name);
}

static bl_step build_list(PyObject *const *items, int count) {
    PyObject *list = PyList_New(count);
    for (int index = 0; list != NULL && index < count; index++)
        PyList_SET_ITEM(list, index, Py_NewRef(items[index]));
    return bl_step_of(list);
}

static bl_step make_function(bl_frame *frame, const bl_instruction *instruction, PyObject *const *inputs) {
    PyFunctionObject *function =
        (PyFunctionObject *)PyFunction_New(inputs[instruction->input_count - 1], frame->f_globals);
    if (function == NULL)
        return raised;
    /* One bit of the argument for each, in this order. */
    PyObject **parts[] = {&function->func_defaults, &function->func_kwdefaults, &function->func_annotations,
                          &function->func_closure};
    for (unsigned bit = 0; bit < Py_ARRAY_LENGTH(parts); bit++)
        if ((unsigned)instruction->argument >> bit & 1)
            *parts[bit] = Py_NewRef(*inputs++);
    return bl_step_of((PyObject *)function);
}

static bl_step import(bl_frame *frame, PyObject *name, PyObject *level, PyObject *from_list) {
    PyObject *importer = Py_XNewRef(PyDict_GetItemString(frame->f_builtins, "__import__"));
    if (importer == NULL) {
        PyErr_SetString(PyExc_ImportError, "__import__ not found");
        return raised;
    }
    PyObject *locals = frame->f_locals != NULL ? frame->f_locals : Py_None;
    PyObject *module =
        PyObject_CallFunctionObjArgs(importer, name, frame->f_globals, locals, from_list, level, NULL);
    Py_DECREF(importer);
    return bl_step_of(module);
}

static bl_step call_inline(const bl_call *call) {
    PyObject *callable = call->callable;
    if (PyMethod_Check(callable) && PyFunction_Check(PyMethod_GET_FUNCTION(callable))) {
        bl_owned_call unbound;
        if (bl_call_prepend(call, PyMethod_GET_FUNCTION(callable), &PyMethod_GET_SELF(callable), 1,
                            &unbound) < 0)
            return raised;
        bl_step step = call_inline(&unbound.call);
        bl_owned_call_release(&unbound);
        return step;
    }
    if (PyFunction_Check(callable) && PyThreadState_Get()->coroutine_origin_tracking_depth == 0) {
        const bl_bytecode *bytecode = bl_decode_function(callable);
        PyObject *owner = bytecode != NULL ? bl_bind(call, bytecode, bl_read_default, NULL) : NULL;
        if (owner != NULL || PyErr_Occurred())
            return bl_step_entering(owner);
    }
    return bl_step_of(bl_call_run(call));
}

static bl_step call_unpacked(const bl_machine *machine, PyObject *callable, PyObject *iterable,
                             PyObject *keywords) {
    if (Py_TYPE(iterable)->tp_iter == NULL && !PySequence_Check(iterable)) {
        PyObject *name = _PyObject_FunctionStr(callable);
        if (name != NULL)
            PyErr_Format(PyExc_TypeError, "%U argument after * must be an iterable, not %.200s", name,
                         Py_TYPE(iterable)->tp_name);
        Py_XDECREF(name);
        return raised;
    }
    PyObject *arguments = PySequence_Tuple(iterable);
    if (arguments == NULL)
        return raised;
    bl_step step = raised;
    bl_owned_call call;
    if (!machine->inlines_calls || !(PyFunction_Check(callable) || PyMethod_Check(callable)) ||
        (keywords != NULL && !_PyDict_HasOnlyStringKeys(keywords))) {
        step = bl_step_of(PyObject_Call(callable, arguments, keywords));
    } else if (bl_call_unpack(callable, arguments, keywords, &call) == 0) {
        step = call_inline(&call.call);
        bl_owned_call_release(&call);
    }
    Py_DECREF(arguments);
    return step;
}

static bl_step send(const bl_machine *machine, PyObject *receiver, PyObject *value) {
    if (machine->inlines_calls && bl_is_generator(receiver) && bl_can_resume(receiver, value))
        return bl_step_resuming(receiver, value, BL_END_DELEGATES);
    PyObject *result;
    if (PyIter_Send(receiver, value, &result) == PYGEN_RETURN)
        return (bl_step){.kind = BL_STEP_DELEGATE_RETURNED, .value = result};
    return bl_step_of(result);
}

static bl_step push_handled(PyThreadState *thread, PyObject *exception) {
    PyObject **handled = &thread->exc_info->exc_value;
    PyObject *pair = PyTuple_Pack(2, *handled != NULL ? *handled : Py_None, exception);
    if (pair != NULL)
        Py_XSETREF(*handled, Py_NewRef(exception));
    return bl_step_of(pair);
}

static bl_step reraise(PyObject *exception) {
    PyErr_Restore(Py_NewRef(Py_TYPE(exception)), Py_NewRef(exception), PyException_GetTraceback(exception));
    return (bl_step){.kind = BL_STEP_RERAISED};
}

static bl_step reraise_handled(void) {
    PyObject *exception = PyErr_GetHandledException();
    if (exception == NULL) {
        PyErr_SetString(PyExc_RuntimeError, "No active exception to reraise");
        return raised;
    }
    bl_step step = reraise(exception);
    Py_DECREF(exception);
    return step;
}

bl_call bl_instruction_call(bl_frame *frame, const bl_instruction *instruction,
                            PyObject *scratch[BL_MAX_PATTERN]) {
    PyObject **inputs = bl_frame_top(frame, instruction->input_count);
    if (instruction->operation == BL_DO_BORROWED)
        return (bl_call){instruction->function, inputs, instruction->input_count, NULL};
    if (instruction->operation == BL_DO_CALL) {
        /* The callable is the first input, or the second one above a NULL. */
        int skipped = inputs[0] == NULL;
        bl_call call = {inputs[skipped], inputs + skipped + 1, instruction->input_count - skipped - 1,
                        instruction->object};
        call.count -= bl_call_keyword_count(&call);
        return call;
    }
    Py_ssize_t count = 0;
    for (const char *letter = instruction->pattern; *letter != '\0'; letter++)
        scratch[count++] = *letter == 'o'   ? instruction->object
                           : *letter == 't' ? inputs[-instruction->argument]
                                            : *bl_frame_top(frame, *letter - '0' + 1);
    return (bl_call){instruction->function, scratch, count, NULL};
}

static bl_step run_call(const bl_machine *machine, bl_frame *frame, const bl_instruction *instruction) {
    PyObject *scratch[BL_MAX_PATTERN];
    bl_call call = bl_instruction_call(frame, instruction, scratch);
    if (machine->inlines_calls && instruction->operation == BL_DO_CALL)
        return call_inline(&call);
    if (machine->inlines_calls && instruction->delivery == BL_ITERATE &&
        PyGen_CheckExact(call.arguments[0]) && bl_can_resume(call.arguments[0], Py_None))
        return bl_step_resuming(call.arguments[0], Py_None, BL_END_EXHAUSTS);
    return bl_step_of(bl_call_run(&call));
}

bl_step bl_execute(bl_machine *machine) {
    bl_activation *activation = bl_machine_top(machine);
    const bl_instruction *instruction = bl_begin_instruction(activation);
    bl_frame *frame = activation->frame;
    PyObject **inputs = bl_frame_top(frame, instruction->input_count);
    PyObject *input = instruction->input_count > 0 ? inputs[0] : NULL;
    switch (instruction->operation) {
    case BL_DO_NOTHING:
        return nothing;
    case BL_DO_CONSTANT:
        return bl_step_borrowing(instruction->object);
    case BL_DO_COPY:
        return bl_step_borrowing(*bl_frame_top(frame, instruction->argument));
    case BL_DO_SWAP: {
        PyObject *top = *bl_frame_top(frame, 1);
        *bl_frame_top(frame, 1) = *bl_frame_top(frame, instruction->argument);
        *bl_frame_top(frame, instruction->argument) = top;
        return nothing;
    }
    case BL_DO_LOAD_LOCAL:
    case BL_DO_LOAD_CELL:
        return load_variable(frame, instruction);
    case BL_DO_STORE_LOCAL:
    case BL_DO_STORE_CELL:
        return store_variable(frame, instruction, input);
    case BL_DO_LOAD_GLOBAL:
        return load_global(frame, instruction->object);
    case BL_DO_STORE_GLOBAL:
        return store_global(frame, instruction->object, input);
    case BL_DO_BUILD_TUPLE:
        return bl_step_of(bl_tuple_of(inputs, instruction->input_count));
    case BL_DO_BUILD_LIST:
        return build_list(inputs, instruction->input_count);
    case BL_DO_MAKE_FUNCTION:
        return make_function(frame, instruction, inputs);
    case BL_DO_IMPORT:
        return import(frame, instruction->object, inputs[0], inputs[1]);
    case BL_DO_APPLY:
    case BL_DO_BORROWED:
    case BL_DO_CALL:
        return run_call(machine, frame, instruction);
    case BL_DO_CALL_UNPACKED:
        return call_unpacked(machine, inputs[1], inputs[2], instruction->input_count > 3 ? inputs[3] : NULL);
    case BL_DO_SEND:
        return send(machine, inputs[-1], input);
    case BL_DO_RETURN:
        return (bl_step){.kind = BL_STEP_RETURN, .value = Py_XNewRef(input)};
    case BL_DO_YIELD:
        return (bl_step){.kind = BL_STEP_YIELD, .value = Py_XNewRef(input)};
    case BL_DO_PUSH_HANDLED:
        return push_handled(machine->thread, inputs[0]);
    case BL_DO_POP_HANDLED:
        Py_XSETREF(machine->thread->exc_info->exc_value, Py_XNewRef(input));
        return nothing;
    case BL_DO_RERAISE:
        /* After a clean-up, the frame goes back to the line that first raised. */
        if (instruction->argument > 0)
            bl_frame_set_unit(frame, (int)PyLong_AsLong(inputs[-instruction->argument]));
        return input != NULL ? reraise(input) : reraise_handled();
    case BL_DO_END_ASYNC_FOR:
        return PyErr_GivenExceptionMatches(inputs[1], PyExc_StopAsyncIteration) ? nothing
                                                                                : reraise(inputs[1]);
    }
    return nothing;
}

PyObject *bl_interpret(const bl_call *call) {
    if (PyThreadState_Get()->cframe->use_tracing)
        return bl_call_run(call);
    bl_step first = call_inline(call);
    if (first.kind != BL_STEP_ENTER)
        return first.value;
    bl_machine machine;
    bl_machine_start(&machine);
    machine.inlines_calls = true;
    (void)bl_machine_push(&machine, first.value, BL_END_RAISES);
    while (machine.stack.count > 0) {
        /* Only CPython reports lines to a trace function that the program has set meanwhile. */
        if (machine.thread->cframe->use_tracing)
            bl_machine_hand_over(&machine);
        else
            bl_machine_complete(&machine, bl_execute(&machine));
    }
    return bl_machine_finish(&machine);
}
