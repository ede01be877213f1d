/* CPython's own frames, which the interpreter runs in place.
 *
 * Tracebacks, sys._getframe and super() therefore see what they always see, generators are CPython's, and a
 * frame can be handed to CPython between any two instructions. A frame's *owner* is the object that holds
 * it: a frame object, a generator or a coroutine. */
#ifndef BL_FRONTEND_PYTHON_CPYTHON_FRAME_H
#define BL_FRONTEND_PYTHON_CPYTHON_FRAME_H

#include "frontend/python/cpython/frame_layout.h"

static inline bool bl_is_generator(PyObject *object) {
    return PyGen_CheckExact(object) || PyCoro_CheckExact(object);
}

static inline bl_frame *bl_frame_of(PyObject *owner) {
    if (PyFrame_Check(owner))
        return ((PyFrameObject *)owner)->f_frame;
    return (bl_frame *)&((PyGenObject *)owner)->gi_iframe;
}

/* Where these lie in the owner, for checks that load them. */
static inline size_t bl_slot_offset(PyObject *owner, int slot) {
    return (size_t)((char *)&bl_frame_of(owner)->localsplus[slot] - (char *)owner);
}

static inline size_t bl_function_offset(PyObject *owner) {
    return (size_t)((char *)&bl_frame_of(owner)->BL_FUNCTION_FIELD - (char *)owner);
}

/* Where a frame that is new, or has yielded, goes on. */
static inline int bl_frame_resume_offset(const bl_frame *frame) {
    return bl_frame_unit(frame) + BL_RESUME_DISTANCE;
}

static inline void bl_frame_set_resume_offset(bl_frame *frame, int offset) {
    bl_frame_set_unit(frame, offset - BL_RESUME_DISTANCE);
}

static inline int bl_frame_line(const bl_frame *frame) {
    return PyCode_Addr2Line(bl_frame_code(frame), bl_frame_unit(frame) * (int)sizeof(_Py_CODEUNIT));
}

/* Borrowed, and may be NULL. */
static inline PyObject *bl_frame_get(const bl_frame *frame, int slot) {
    return bl_slot_object(frame->localsplus[slot]);
}

/* The same for the stack, whose top is at depth 1. */
static inline PyObject *bl_frame_peek(const bl_frame *frame, int depth) {
    return bl_frame_get(frame, bl_frame_height(frame) - depth);
}

/* Takes the reference over. */
static inline void bl_frame_set(bl_frame *frame, int slot, PyObject *value) {
    bl_frame_slot old = frame->localsplus[slot];
    frame->localsplus[slot] = bl_slot_holding(value);
    bl_slot_release(old);
}

static inline void bl_frame_swap(bl_frame *frame, int slot, int other_slot) {
    bl_frame_slot held = frame->localsplus[slot];
    frame->localsplus[slot] = frame->localsplus[other_slot];
    frame->localsplus[other_slot] = held;
}

/* Takes the reference over. */
static inline void bl_frame_push(bl_frame *frame, PyObject *value) {
    int height = bl_frame_height(frame);
    frame->localsplus[height] = bl_slot_holding(value);
    bl_frame_set_height(frame, height + 1);
}

static inline void bl_frame_drop(bl_frame *frame, int count) {
    while (count-- > 0) {
        int height = bl_frame_height(frame) - 1;
        bl_frame_set_height(frame, height);
        bl_slot_release(frame->localsplus[height]);
    }
}

/* Leaves `depth` values on the stack. */
static inline void bl_frame_drop_to(bl_frame *frame, int depth) {
    bl_frame_drop(frame, bl_frame_height(frame) - bl_frame_code(frame)->co_nlocalsplus - depth);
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
/* Lets CPython run the current frame from `offset` until it returns, yields or raises. It is then no longer
 * the current one, but must still be unlinked. */
PyObject *bl_frame_hand_over(PyThreadState *thread, PyObject *owner, int offset, bool *yielded);

/* Counts a frame against the recursion limit. False with an exception. */
bool bl_enter_call(PyThreadState *thread);

static inline void bl_leave_call(PyThreadState *thread) {
    ++*bl_calls_remaining(thread);
}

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
