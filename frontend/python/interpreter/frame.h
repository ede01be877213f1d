/* CPython's own frames, which the interpreter runs in place.
 *
 * Tracebacks, sys._getframe and super() therefore see what they always see, generators are CPython's, and a
 * frame can be handed to CPython between any two instructions. A frame's *owner* is the object that holds
 * it: a frame object, a generator or a coroutine. This layer is the one that knows their layout. */
#ifndef BL_INTERPRETER_FRAME_H
#define BL_INTERPRETER_FRAME_H

#include <Python.h>

#include <internal/pycore_frame.h>

#include "frontend/python/interpreter/bytecode.h"

typedef _PyInterpreterFrame bl_frame;

static inline bool bl_is_generator(PyObject *object) {
    return PyGen_CheckExact(object) || PyCoro_CheckExact(object);
}

static inline bl_frame *bl_frame_of(PyObject *owner) {
    if (PyFrame_Check(owner))
        return ((PyFrameObject *)owner)->f_frame;
    return (bl_frame *)((PyGenObject *)owner)->gi_iframe;
}

/* Where the frame lies in its owner, for checks that load its slots. */
static inline Py_ssize_t bl_frame_offset(PyObject *owner) {
    return (char *)bl_frame_of(owner) - (char *)owner;
}

static inline int bl_frame_unit(const bl_frame *frame) {
    return _PyInterpreterFrame_LASTI(frame);
}

static inline void bl_frame_set_unit(bl_frame *frame, int unit) {
    frame->prev_instr = _PyCode_CODE(frame->f_code) + unit;
}

static inline int bl_frame_line(const bl_frame *frame) {
    return PyCode_Addr2Line(frame->f_code, bl_frame_unit(frame) * (int)sizeof(_Py_CODEUNIT));
}

/* The top `count` values of the stack, deepest first. */
static inline PyObject **bl_frame_top(bl_frame *frame, int count) {
    return frame->localsplus + frame->stacktop - count;
}

/* Takes the reference over. */
static inline void bl_frame_push(bl_frame *frame, PyObject *value) {
    frame->localsplus[frame->stacktop++] = value;
}

static inline void bl_frame_drop(bl_frame *frame, int count) {
    while (count-- > 0) {
        PyObject *value = frame->localsplus[--frame->stacktop];
        Py_XDECREF(value);
    }
}

/* A generator if the function makes one, or else a frame object. Its slots are empty. */
PyObject *bl_frame_create(PyFunctionObject *function);
/* A frame that only stands at a line, for a callee that looks at its caller. */
PyObject *bl_frame_create_stand_in(PyCodeObject *code, PyObject *globals, int unit);
/* Once the arguments are in place: makes the cells, copies the closure and moves to `start`. */
int bl_frame_prepare(bl_frame *frame, int start);

/* Marks the frame as running, and if it `is_visible` as the thread's current one. */
void bl_frame_link(PyThreadState *thread, PyObject *owner, bool is_visible);
/* Undoes the last link. A generator is left suspended. */
void bl_frame_unlink(PyThreadState *thread, PyObject *owner);
/* Lets CPython run the current frame from `offset` until it returns, yields or raises. */
PyObject *bl_frame_hand_over(PyThreadState *thread, bl_frame *frame, int offset, bool *yielded);

typedef enum bl_generator_state {
    BL_GENERATOR_NEW,
    BL_GENERATOR_SUSPENDED,
    BL_GENERATOR_RUNNING,
    BL_GENERATOR_FINISHED,
} bl_generator_state;

bl_generator_state bl_generator_state_of(PyObject *generator);
/* Finishing releases its frame. */
void bl_generator_set_state(PyObject *generator, bl_generator_state state);
bool bl_generator_is_handling(PyObject *generator);

/* What kind of variable a slot holds. */
bool bl_slot_is_cell(const PyCodeObject *code, int slot);
bool bl_slot_is_free(const PyCodeObject *code, int slot);

#endif
