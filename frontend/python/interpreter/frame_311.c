/* Frames and generators as CPython 3.11 lays them out. */
#include "frontend/python/interpreter/frame.h"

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
    int local_count = ((PyCodeObject *)function->func_code)->co_nlocalsplus;
    _PyFrame_InitializeSpecials(frame, (PyFunctionObject *)Py_NewRef(function), NULL, local_count);
    frame->previous = NULL;
    frame->owner = owner;
    memset((void *)frame->localsplus, 0, (size_t)local_count * sizeof(PyObject *));
}

static PyObject *create_generator(PyFunctionObject *function, PyTypeObject *type, Py_ssize_t slot_count) {
    PyGenObject *generator = PyObject_GC_NewVar(PyGenObject, type, slot_count);
    if (generator == NULL)
        return NULL;
    memset((char *)generator + sizeof(PyObject), 0, offsetof(PyGenObject, gi_iframe) - sizeof(PyObject));
    generator->gi_code = (PyCodeObject *)Py_NewRef(function->func_code);
    generator->gi_name = Py_NewRef(function->func_name);
    generator->gi_qualname = Py_NewRef(function->func_qualname);
    /* It does not count as started, or as never awaited, until it is given its state. */
    generator->gi_frame_state = FRAME_COMPLETED;
    initialize((bl_frame *)generator->gi_iframe, function, FRAME_OWNED_BY_GENERATOR);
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
    PyCodeObject *code = frame->f_code;
    int first_free = code->co_nlocalsplus - code->co_nfreevars;
    for (int slot = 0; slot < first_free && code->co_ncellvars > 0; slot++) {
        if (!bl_slot_is_cell(code, slot))
            continue;
        PyObject *cell = PyCell_New(frame->localsplus[slot]);
        if (cell == NULL)
            return -1;
        Py_XSETREF(frame->localsplus[slot], cell);
    }
    for (int index = 0; index < code->co_nfreevars; index++)
        frame->localsplus[first_free + index] =
            Py_NewRef(PyTuple_GET_ITEM(frame->f_func->func_closure, index));
    bl_frame_set_unit(frame, start - 1);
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
        frame->previous = thread->cframe->current_frame;
        thread->cframe->current_frame = frame;
    }
}

/* A frame that a traceback keeps must still know its caller. */
static void remember_caller(PyThreadState *thread, PyFrameObject *object) {
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    Py_XSETREF(object->f_back, PyThreadState_GetFrame(thread));
    PyErr_Restore(type, value, traceback);
}

void bl_frame_unlink(PyThreadState *thread, PyObject *owner) {
    bl_frame *frame = bl_frame_of(owner);
    if (thread->cframe->current_frame == frame)
        thread->cframe->current_frame = frame->previous;
    frame->previous = NULL;
    if (PyFrame_Check(owner)) {
        frame->owner = FRAME_OWNED_BY_FRAME_OBJECT;
        frame->frame_obj = NULL;
        if (Py_REFCNT(owner) > 1) {
            remember_caller(thread, (PyFrameObject *)owner);
            PyObject_GC_Track(owner);
        }
    } else {
        PyGenObject *generator = (PyGenObject *)owner;
        generator->gi_frame_state = FRAME_SUSPENDED;
        thread->exc_info = generator->gi_exc_state.previous_item;
        generator->gi_exc_state.previous_item = NULL;
    }
}

PyObject *bl_frame_hand_over(PyThreadState *thread, bl_frame *frame, int offset, bool *yielded) {
    bl_frame_set_unit(frame, offset - 1);
    /* CPython links the frame and counts its depth again. */
    thread->cframe->current_frame = frame->previous;
    thread->recursion_remaining++;
    PyObject *result = _PyEval_EvalFrameDefault(thread, frame, 0);
    thread->recursion_remaining--;
    thread->cframe->current_frame = frame;
    frame->is_entry = false;
    *yielded = result != NULL && frame->owner == FRAME_OWNED_BY_GENERATOR &&
               _PyFrame_GetGenerator(frame)->gi_frame_state == FRAME_SUSPENDED;
    return result;
}

static void release_frame(bl_frame *frame) {
    PyFrameObject *object = frame->frame_obj;
    frame->frame_obj = NULL;
    if (object != NULL && Py_REFCNT(object) > 1) {
        /* Someone still holds the frame object, so the variables move into it. */
        memcpy((void *)object->_f_frame_data, frame,
               (size_t)((char *)bl_frame_top(frame, 0) - (char *)frame));
        object->f_frame = (bl_frame *)object->_f_frame_data;
        object->f_frame->owner = FRAME_OWNED_BY_FRAME_OBJECT;
        remember_caller(PyThreadState_Get(), object);
        if (!PyObject_GC_IsTracked((PyObject *)object))
            PyObject_GC_Track(object);
        Py_DECREF(object);
        return;
    }
    Py_XDECREF(object);
    bl_frame_drop(frame, frame->stacktop);
    Py_CLEAR(frame->f_locals);
    Py_DECREF(frame->f_func);
    Py_DECREF(frame->f_code);
}

bl_generator_state bl_generator_state_of(PyObject *generator) {
    switch (((PyGenObject *)generator)->gi_frame_state) {
    case FRAME_CREATED:
        return BL_GENERATOR_NEW;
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
    if (state == BL_GENERATOR_FINISHED) {
        Py_CLEAR(object->gi_exc_state.exc_value);
        release_frame(bl_frame_of(generator));
    }
}

bool bl_generator_is_handling(PyObject *generator) {
    PyObject *handled = ((PyGenObject *)generator)->gi_exc_state.exc_value;
    return handled != NULL && handled != Py_None;
}
