#include "frontend/python/interpreter/execute.h"

#include "frontend/python/cpython/tracing.h"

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
    PyObject *name = PyTuple_GET_ITEM(bl_frame_code(frame)->co_localsplusnames, slot);
    if (bl_slot_is_free(bl_frame_code(frame), slot))
        return raise_name_error(
            "cannot access free variable '%U' where it is not associated with a value in enclosing scope",
            name);
    PyErr_Format(PyExc_UnboundLocalError,
                 "cannot access local variable '%U' where it is not associated with a value", name);
    return raised;
}

static bool is_of_cell(const bl_instruction *instruction) {
    return instruction->operation == BL_DO_LOAD_CELL || instruction->operation == BL_DO_STORE_CELL;
}

static PyObject *value_of(const bl_frame *frame, const bl_instruction *instruction) {
    PyObject *held = bl_frame_get(frame, instruction->argument);
    return is_of_cell(instruction) ? PyCell_GET(held) : held;
}

static bl_step load_variable(const bl_frame *frame, const bl_instruction *instruction) {
    PyObject *value = value_of(frame, instruction);
    return value != NULL ? bl_step_borrowing(value) : raise_unbound(frame, instruction->argument);
}

/* A comprehension can put back the NULL that it took. */
static bl_step store_variable(bl_frame *frame, const bl_instruction *instruction, PyObject *value) {
    if (instruction->input_count == 0 && value_of(frame, instruction) == NULL)
        return raise_unbound(frame, instruction->argument);
    if (is_of_cell(instruction))
        (void)PyCell_Set(bl_frame_get(frame, instruction->argument), value);
    else
        bl_frame_set(frame, instruction->argument, Py_XNewRef(value));
    return nothing;
}

static void push_local(bl_frame *frame, int slot) {
    bl_frame_push(frame, Py_XNewRef(bl_frame_get(frame, slot)));
}

static void pop_into_local(bl_frame *frame, int slot) {
    PyObject *value = Py_XNewRef(bl_frame_peek(frame, 1));
    bl_frame_drop(frame, 1);
    bl_frame_set(frame, slot, value);
}

static bl_step move_two(bl_frame *frame, const bl_instruction *instruction) {
    if (instruction->operation == BL_DO_LOAD_TWO)
        push_local(frame, bl_first_slot(instruction));
    else
        pop_into_local(frame, bl_first_slot(instruction));
    if (instruction->operation == BL_DO_STORE_TWO)
        pop_into_local(frame, bl_second_slot(instruction));
    else
        push_local(frame, bl_second_slot(instruction));
    return nothing;
}

static bl_step make_cell(bl_frame *frame, int slot) {
    PyObject *cell = PyCell_New(bl_frame_get(frame, slot));
    if (cell == NULL)
        return raised;
    bl_frame_set(frame, slot, cell);
    return nothing;
}

static bl_step load_special(const bl_instruction *instruction, PyObject *instance) {
    PyObject *found = Py_XNewRef(_PyType_Lookup(Py_TYPE(instance), instruction->object));
    if (found == NULL)
        return bl_step_of(PyObject_CallOneArg(instruction->function, instance));
    descrgetfunc get = Py_TYPE(found)->tp_descr_get;
    if (get != NULL)
        Py_SETREF(found, get(found, instance, (PyObject *)Py_TYPE(instance)));
    return bl_step_of(found);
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
    /* The bits of the argument, in the order of the inputs. */
    enum { DEFAULTS = 1, KEYWORD_DEFAULTS = 2, ANNOTATIONS = BL_ANNOTATIONS_FLAG, CLOSURE = 8 };
    PyFunctionObject *function =
        (PyFunctionObject *)PyFunction_New(inputs[instruction->input_count - 1], frame->f_globals);
    if (function == NULL)
        return raised;
    if (instruction->argument & DEFAULTS)
        function->func_defaults = Py_NewRef(*inputs++);
    if (instruction->argument & KEYWORD_DEFAULTS)
        function->func_kwdefaults = Py_NewRef(*inputs++);
    if (instruction->argument & ANNOTATIONS && !bl_annotate(function, *inputs++))
        Py_CLEAR(function);
    else if (instruction->argument & CLOSURE)
        function->func_closure = Py_NewRef(*inputs);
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
        if (bl_call_prepend(call, PyMethod_GET_FUNCTION(callable), &((PyMethodObject *)callable)->im_self, 1,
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

static bl_step call_unpacked(const bl_interpreter *interpreter, PyObject *callable, PyObject *iterable,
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
    if (!interpreter->inlines_calls || !(PyFunction_Check(callable) || PyMethod_Check(callable)) ||
        (keywords != NULL && !bl_has_only_text_keys(keywords))) {
        step = bl_step_of(PyObject_Call(callable, arguments, keywords));
    } else if (bl_call_unpack(callable, arguments, keywords, &call) == 0) {
        step = call_inline(&call.call);
        bl_owned_call_release(&call);
    }
    Py_DECREF(arguments);
    return step;
}

static bl_step send(const bl_interpreter *interpreter, PyObject *receiver, PyObject *value) {
    if (interpreter->inlines_calls && bl_is_generator(receiver) && bl_can_resume(receiver, value))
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

static PyObject **inputs_of(bl_interpreter *interpreter, const bl_frame *frame,
                            const bl_instruction *instruction) {
    for (int index = 0; index < instruction->input_count; index++)
        interpreter->operands[index] = bl_frame_peek(frame, instruction->input_count - index);
    return interpreter->operands;
}

static bl_call call_on_operands(bl_interpreter *interpreter, const bl_frame *frame,
                                const bl_instruction *instruction) {
    Py_ssize_t count = 0;
    for (const uint8_t *place = instruction->operands; *place != BL_END_OF_OPERANDS; place++) {
        int depth = *place == BL_AT_COLLECTION ? instruction->input_count + instruction->argument : *place;
        interpreter->operands[count] =
            *place == BL_AT_OBJECT ? instruction->object : bl_frame_peek(frame, depth);
        count += interpreter->operands[count] != NULL;
    }
    return (bl_call){instruction->function, interpreter->operands, count, NULL};
}

bl_call bl_instruction_call(bl_interpreter *interpreter) {
    const bl_activation *activation = bl_interpreter_top(interpreter);
    const bl_instruction *instruction = bl_current_instruction(activation);
    if (instruction->operands[0] != BL_END_OF_OPERANDS)
        return call_on_operands(interpreter, activation->frame, instruction);
    PyObject **inputs = inputs_of(interpreter, activation->frame, instruction);
    if (instruction->operation == BL_DO_STUB)
        return (bl_call){instruction->function, inputs, instruction->input_count, NULL};
    /* The first two inputs are the callable and its receiver, or the callable and a NULL in either order. */
    int first = inputs[0] != NULL && inputs[1] != NULL ? 1 : 2;
    bl_call call = {inputs[inputs[0] == NULL], inputs + first, instruction->input_count - first,
                    instruction->object};
    call.count -= bl_call_keyword_count(&call);
    if (instruction->operation == BL_DO_CALL_UNPACKED && call.count == 1)
        inputs[instruction->input_count] = NULL;
    return call;
}

static bl_step run_call(bl_interpreter *interpreter, const bl_instruction *instruction) {
    bl_call call = bl_instruction_call(interpreter);
    if (instruction->operation == BL_DO_CALL_UNPACKED)
        return call_unpacked(interpreter, call.callable, call.arguments[0], call.arguments[1]);
    if (interpreter->inlines_calls && instruction->operation == BL_DO_CALL)
        return call_inline(&call);
    if (interpreter->inlines_calls && instruction->delivery == BL_ITERATE &&
        PyGen_CheckExact(call.arguments[0]) && bl_can_resume(call.arguments[0], Py_None))
        return bl_step_resuming(call.arguments[0], Py_None, BL_END_EXHAUSTS);
    return bl_step_of(bl_call_run(&call));
}

bl_step bl_execute(bl_interpreter *interpreter) {
    bl_activation *activation = bl_interpreter_top(interpreter);
    const bl_instruction *instruction = bl_begin_instruction(activation);
    bl_frame *frame = activation->frame;
    PyObject *input = bl_instruction_input(frame, instruction);
    switch (instruction->operation) {
    case BL_DO_NOTHING:
        return nothing;
    case BL_DO_CONSTANT:
        return bl_step_borrowing(instruction->object);
    case BL_DO_COPY:
        return bl_step_borrowing(bl_frame_peek(frame, instruction->argument));
    case BL_DO_SWAP:
        bl_frame_swap(frame, bl_frame_height(frame) - 1, bl_frame_height(frame) - instruction->argument);
        return nothing;
    case BL_DO_TAKE_LOCAL:
        push_local(frame, instruction->argument);
        bl_frame_set(frame, instruction->argument, NULL);
        return nothing;
    case BL_DO_LOAD_TWO:
    case BL_DO_STORE_AND_LOAD:
    case BL_DO_STORE_TWO:
        return move_two(frame, instruction);
    case BL_DO_MAKE_CELL:
        return make_cell(frame, instruction->argument);
    case BL_DO_LOAD_SPECIAL:
        return load_special(instruction, input);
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
        return bl_step_of(bl_tuple_of(inputs_of(interpreter, frame, instruction), instruction->input_count));
    case BL_DO_BUILD_LIST:
        return build_list(inputs_of(interpreter, frame, instruction), instruction->input_count);
    case BL_DO_MAKE_FUNCTION:
        return make_function(frame, instruction, inputs_of(interpreter, frame, instruction));
    case BL_DO_IMPORT:
        return import(frame, instruction->object, input, bl_frame_peek(frame, 1));
    case BL_DO_APPLY:
    case BL_DO_STUB:
    case BL_DO_CALL:
    case BL_DO_CALL_UNPACKED:
        return run_call(interpreter, instruction);
    case BL_DO_SEND:
        return send(interpreter, bl_frame_peek(frame, 2), input);
    case BL_DO_RETURN:
        return (bl_step){.kind = BL_STEP_RETURN, .value = Py_XNewRef(input)};
    case BL_DO_YIELD:
        return (bl_step){.kind = BL_STEP_YIELD, .value = Py_XNewRef(input)};
    case BL_DO_PUSH_HANDLED:
        return push_handled(interpreter->thread, input);
    case BL_DO_POP_HANDLED:
        Py_XSETREF(interpreter->thread->exc_info->exc_value, input != Py_None ? Py_XNewRef(input) : NULL);
        return nothing;
    case BL_DO_RERAISE:
        /* After a clean-up, the frame goes back to the line that first raised. */
        if (instruction->argument > 0)
            bl_frame_set_unit(frame, (int)PyLong_AsLong(bl_frame_peek(frame, 1 + instruction->argument)));
        return input != NULL ? reraise(input) : reraise_handled();
    case BL_DO_END_ASYNC_FOR:
        return PyErr_GivenExceptionMatches(bl_frame_peek(frame, 1), PyExc_StopAsyncIteration)
                   ? nothing
                   : reraise(bl_frame_peek(frame, 1));
    }
    return nothing;
}

static bool is_traced_or_profiled(const PyThreadState *thread) {
    return thread->c_profilefunc != NULL || bl_is_traced(thread);
}

PyObject *bl_interpret(const bl_call *call) {
    if (is_traced_or_profiled(PyThreadState_Get()))
        return bl_call_run(call);
    bl_step first = call_inline(call);
    if (first.kind != BL_STEP_ENTER)
        return first.value;
    bl_interpreter interpreter;
    bl_interpreter_start(&interpreter);
    interpreter.inlines_calls = true;
    (void)bl_interpreter_push(&interpreter, first.value, BL_END_RAISES);
    while (interpreter.stack.count > 0) {
        /* Only CPython reports lines to a trace function that the program has set meanwhile. */
        if (!is_traced_or_profiled(interpreter.thread) || !bl_interpreter_hand_over(&interpreter))
            bl_interpreter_complete(&interpreter, bl_execute(&interpreter));
    }
    return bl_interpreter_finish(&interpreter);
}
