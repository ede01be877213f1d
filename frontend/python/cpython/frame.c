#include "frontend/python/cpython/frame.h"

#include <frameobject.h>

/* Bits of co_localspluskinds. */
enum { CELL_SLOT = 0x40, FREE_SLOT = 0x80 };

bool bl_slot_is_cell(const PyCodeObject *code, int slot) {
    return PyBytes_AS_STRING(code->co_localspluskinds)[slot] & CELL_SLOT;
}

bool bl_slot_is_free(const PyCodeObject *code, int slot) {
    return PyBytes_AS_STRING(code->co_localspluskinds)[slot] & FREE_SLOT;
}

static void initialize(bl_frame *frame, PyFunctionObject *function, char owner) {
    memset(frame, 0, offsetof(bl_frame, localsplus));
    *bl_field_at(frame, offsetof(bl_frame, BL_FUNCTION_FIELD)) = Py_NewRef(function);
    *bl_field_at(frame, offsetof(bl_frame, BL_CODE_FIELD)) = Py_NewRef(function->func_code);
    frame->f_globals = function->func_globals;
    frame->f_builtins = function->func_builtins;
    frame->owner = owner;
    bl_frame_set_resume_offset(frame, 0);
    bl_frame_set_height(frame, 0);
    for (int slot = 0; slot < bl_frame_code(frame)->co_nlocalsplus; slot++)
        bl_frame_push(frame, NULL);
}

static PyObject *create_generator(PyFunctionObject *function, PyTypeObject *type, Py_ssize_t slot_count) {
    PyGenObject *generator = PyObject_GC_NewVar(PyGenObject, type, slot_count);
    if (generator == NULL)
        return NULL;
    memset((char *)generator + sizeof(PyObject), 0, offsetof(PyGenObject, gi_iframe) - sizeof(PyObject));
    if (!BL_PYTHON_FROM(12))
        *bl_field_at(generator, BL_GENERATOR_CODE_OFFSET) = Py_NewRef(function->func_code);
    generator->gi_name = Py_NewRef(function->func_name);
    generator->gi_qualname = Py_NewRef(function->func_qualname);
    /* It does not count as started, or as never awaited, until it is given its state. */
    generator->gi_frame_state = FRAME_COMPLETED;
    initialize((bl_frame *)&generator->gi_iframe, function, FRAME_OWNED_BY_GENERATOR);
    PyObject_GC_Track(generator);
    return (PyObject *)generator;
}

PyObject *bl_frame_create(PyFunctionObject *function) {
    PyCodeObject *code = (PyCodeObject *)function->func_code;
    Py_ssize_t slot_count = code->co_nlocalsplus + code->co_stacksize;
    if (code->co_flags & (CO_GENERATOR | CO_COROUTINE))
        return create_generator(function, code->co_flags & CO_COROUTINE ? &PyCoro_Type : &PyGen_Type,
                                slot_count);
    PyFrameObject *owner = PyObject_GC_NewVar(PyFrameObject, &PyFrame_Type, slot_count);
    if (owner == NULL)
        return NULL;
    memset((char *)owner + sizeof(PyObject), 0, offsetof(PyFrameObject, _f_frame_data) - sizeof(PyObject));
    owner->f_trace_lines = 1;
    owner->f_frame = (bl_frame *)owner->_f_frame_data;
    initialize(owner->f_frame, function, FRAME_OWNED_BY_FRAME_OBJECT);
    return (PyObject *)owner;
}

PyObject *bl_frame_create_stand_in(PyCodeObject *code, PyObject *globals, int unit) {
    PyFrameObject *owner = PyFrame_New(PyThreadState_Get(), code, globals, NULL);
    if (owner != NULL)
        bl_frame_set_unit(owner->f_frame, unit);
    return (PyObject *)owner;
}

int bl_frame_prepare(bl_frame *frame, int start) {
    PyCodeObject *code = bl_frame_code(frame);
    int first_free = code->co_nlocalsplus - code->co_nfreevars;
    for (int slot = 0; slot < first_free && code->co_ncellvars > 0; slot++) {
        if (!bl_slot_is_cell(code, slot))
            continue;
        PyObject *cell = PyCell_New(bl_frame_get(frame, slot));
        if (cell == NULL)
            return -1;
        bl_frame_set(frame, slot, cell);
    }
    for (int index = 0; index < code->co_nfreevars; index++)
        bl_frame_set(frame, first_free + index,
                     Py_NewRef(PyTuple_GET_ITEM(bl_frame_function(frame)->func_closure, index)));
    bl_frame_set_resume_offset(frame, start);
    return 0;
}

void bl_frame_link(PyThreadState *thread, PyObject *owner, bool is_visible) {
    bl_frame *frame = bl_frame_of(owner);
    if (PyFrame_Check(owner)) {
        /* As far as CPython can tell the thread owns it, so frame.clear() refuses and the collector skips. */
        PyObject_GC_UnTrack(owner);
        frame->owner = FRAME_OWNED_BY_THREAD;
        frame->frame_obj = (PyFrameObject *)owner;
    } else {
        PyGenObject *generator = (PyGenObject *)owner;
        generator->gi_frame_state = FRAME_EXECUTING;
        generator->gi_exc_state.previous_item = thread->exc_info;
        thread->exc_info = &generator->gi_exc_state;
    }
    if (is_visible) {
        frame->previous = *bl_current_frame(thread);
        *bl_current_frame(thread) = frame;
    }
}

/* A frame that a traceback keeps must still know its caller. */
static void remember_caller(PyThreadState *thread, PyFrameObject *object) {
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    Py_XSETREF(object->f_back, PyThreadState_GetFrame(thread));
    PyErr_Restore(type, value, traceback);
}

static int8_t suspended_state(const bl_frame *frame) {
#if BL_PYTHON_FROM(13)
    /* The yield before it says whether it passes on a delegate's value. */
    if (frame->instr_ptr[-1].op.arg == 1)
        return FRAME_SUSPENDED_YIELD_FROM;
#endif
    (void)frame;
    return FRAME_SUSPENDED;
}

void bl_frame_unlink(PyThreadState *thread, PyObject *owner) {
    bl_frame *frame = bl_frame_of(owner);
    if (*bl_current_frame(thread) == frame)
        *bl_current_frame(thread) = frame->previous;
    frame->previous = NULL;
    if (PyFrame_Check(owner)) {
        frame->owner = FRAME_OWNED_BY_FRAME_OBJECT;
        frame->frame_obj = NULL;
        PyObject_GC_UnTrack(owner);
        if (Py_REFCNT(owner) > 1) {
            remember_caller(thread, (PyFrameObject *)owner);
            PyObject_GC_Track(owner);
        }
        return;
    }
    /* After a hand-over, CPython may have done either. */
    PyGenObject *generator = (PyGenObject *)owner;
    if (generator->gi_frame_state == FRAME_EXECUTING)
        generator->gi_frame_state = suspended_state(frame);
    if (thread->exc_info == &generator->gi_exc_state)
        thread->exc_info = generator->gi_exc_state.previous_item;
    generator->gi_exc_state.previous_item = NULL;
}

bool bl_enter_call(PyThreadState *thread) {
    if (!BL_PYTHON_FROM(12))
        return Py_EnterRecursiveCall("") == 0;
    if (*bl_calls_remaining(thread) <= 0 && thread->recursion_headroom == 0) {
        thread->recursion_headroom++;
        PyErr_SetString(PyExc_RecursionError, "maximum recursion depth exceeded");
        thread->recursion_headroom--;
        return false;
    }
    --*bl_calls_remaining(thread);
    return true;
}

#if BL_PYTHON_FROM(12)

/* CPython disposes of a function's frame as if it lay on the thread's data stack. It moves the variables into
 * a frame object that is still held, which is where they are, and makes the frame's address the top of that
 * stack. No Python runs between then and the return. */
static PyObject *evaluate(PyThreadState *thread, PyObject *owner) {
    bl_frame *frame = bl_frame_of(owner);
    if (!PyFrame_Check(owner))
        return _PyEval_EvalFrameDefault(thread, frame, 0);
    PyCodeObject *code = bl_frame_code(frame);
    PyObject **top = thread->datastack_top;
    /* The frame gives up a reference to its object. */
    Py_INCREF(owner);
    PyObject *result = _PyEval_EvalFrameDefault(thread, frame, 0);
    thread->datastack_top = top;
    *bl_field_at(frame, offsetof(bl_frame, BL_CODE_FIELD)) = (PyObject *)code;
    return result;
}

#else

static PyObject *evaluate(PyThreadState *thread, PyObject *owner) {
    PyObject *result = _PyEval_EvalFrameDefault(thread, bl_frame_of(owner), 0);
    bl_frame_of(owner)->is_entry = false;
    return result;
}

#endif

PyObject *bl_frame_hand_over(PyThreadState *thread, PyObject *owner, int offset, bool *yielded) {
    bl_frame *frame = bl_frame_of(owner);
    bl_frame_set_resume_offset(frame, offset);
    /* CPython links the frame and counts its depth again. */
    *bl_current_frame(thread) = frame->previous;
    ++*bl_calls_remaining(thread);
    PyObject *result = evaluate(thread, owner);
    --*bl_calls_remaining(thread);
    bool is_generator = bl_is_generator(owner);
    *yielded = result != NULL && is_generator && bl_generator_state_of(owner) == BL_GENERATOR_SUSPENDED;
    /* CPython has released its slots, or moved them. */
    if (is_generator && bl_generator_state_of(owner) == BL_GENERATOR_FINISHED)
        bl_frame_set_height(frame, 0);
    return result;
}

/* Someone still holds the frame object, so the variables move into it. */
static void move_into(PyFrameObject *object, const bl_frame *frame) {
    bl_frame *moved = object->f_frame = (bl_frame *)object->_f_frame_data;
    int height = bl_frame_height(frame);
    memcpy(moved, frame, offsetof(bl_frame, localsplus) + (size_t)height * sizeof(bl_frame_slot));
    bl_frame_set_height(moved, height);
    moved->owner = FRAME_OWNED_BY_FRAME_OBJECT;
    remember_caller(PyThreadState_Get(), object);
    if (!PyObject_GC_IsTracked((PyObject *)object))
        PyObject_GC_Track(object);
}

static void release_frame(bl_frame *frame) {
    /* The generator keeps the frame's reference to the code, where it has none of its own. */
    if (BL_PYTHON_FROM(12))
        Py_INCREF(bl_frame_code(frame));
    PyFrameObject *object = frame->frame_obj;
    frame->frame_obj = NULL;
    if (object != NULL && Py_REFCNT(object) > 1) {
        move_into(object, frame);
        Py_DECREF(object);
        return;
    }
    Py_XDECREF(object);
    bl_frame_drop(frame, bl_frame_height(frame));
    Py_CLEAR(frame->f_locals);
    Py_DECREF(bl_frame_function(frame));
    Py_DECREF(bl_frame_code(frame));
}

bl_generator_state bl_generator_state_of(PyObject *generator) {
    switch (((PyGenObject *)generator)->gi_frame_state) {
    case FRAME_CREATED:
        return BL_GENERATOR_NEW;
#if BL_PYTHON_FROM(13)
    case FRAME_SUSPENDED_YIELD_FROM:
#endif
    case FRAME_SUSPENDED:
        return BL_GENERATOR_SUSPENDED;
    case FRAME_EXECUTING:
        return BL_GENERATOR_RUNNING;
    default:
        return BL_GENERATOR_FINISHED;
    }
}

void bl_generator_set_state(PyObject *generator, bl_generator_state state) {
    static const int8_t states[] = {FRAME_CREATED, FRAME_SUSPENDED, FRAME_EXECUTING, FRAME_CLEARED};
    PyGenObject *object = (PyGenObject *)generator;
    if (object->gi_frame_state == FRAME_CLEARED)
        return;
    object->gi_frame_state = states[state];
    if (state == BL_GENERATOR_SUSPENDED)
        object->gi_frame_state = suspended_state(bl_frame_of(generator));
    if (state == BL_GENERATOR_FINISHED) {
        Py_CLEAR(object->gi_exc_state.exc_value);
        release_frame(bl_frame_of(generator));
    }
}

bool bl_generator_is_handling(PyObject *generator) {
    PyObject *handled = ((PyGenObject *)generator)->gi_exc_state.exc_value;
    return handled != NULL && handled != Py_None;
}
