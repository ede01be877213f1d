/* The fields of frames, generators and threads, in each CPython version. No other file names those that
 * differ. */
#ifndef BL_FRONTEND_PYTHON_CPYTHON_FRAME_LAYOUT_H
#define BL_FRONTEND_PYTHON_CPYTHON_FRAME_LAYOUT_H

#include "frontend/python/cpython/internals.h"

#define Py_BUILD_CORE
#include <internal/pycore_frame.h>
#if BL_PYTHON_FROM(14)
#include <internal/pycore_interpframe_structs.h>
#endif
#undef Py_BUILD_CORE

typedef struct _PyInterpreterFrame bl_frame;

enum {
    /* A frame at rest stands this far before the unit that it goes on from. */
    BL_RESUME_DISTANCE = BL_PYTHON_FROM(13) ? 0 : 1,
    /* On which side of a callable the NULL lies that stands for no receiver. */
    BL_NULL_IS_ABOVE = BL_PYTHON_FROM(13),
    BL_SLOTS_ARE_TAGGED = BL_PYTHON_FROM(14),
};

#if BL_PYTHON_FROM(13)
#define BL_CODE_FIELD f_executable
#define BL_POSITION_FIELD instr_ptr
#else
#define BL_CODE_FIELD f_code
#define BL_POSITION_FIELD prev_instr
#endif

#if BL_PYTHON_FROM(12)
#define BL_FUNCTION_FIELD f_funcobj
/* It outlives the rest of the frame. */
#define BL_GENERATOR_CODE_OFFSET (offsetof(PyGenObject, gi_iframe) + offsetof(bl_frame, BL_CODE_FIELD))
#else
#define BL_FUNCTION_FIELD f_func
#define BL_GENERATOR_CODE_OFFSET offsetof(PyGenObject, gi_code)
#define PyUnstable_Code_GetExtra _PyCode_GetExtra
#define PyUnstable_Code_SetExtra _PyCode_SetExtra
#define PyUnstable_Eval_RequestCodeExtraIndex _PyEval_RequestCodeExtraIndex
#endif

/* Code and functions are never tagged in a frame that an object owns, so their fields are plain pointers. */
static inline PyObject **bl_field_at(const void *base, size_t offset) {
    return (PyObject **)((const char *)base + offset);
}

static inline PyCodeObject *bl_frame_code(const bl_frame *frame) {
    return (PyCodeObject *)*bl_field_at(frame, offsetof(bl_frame, BL_CODE_FIELD));
}

static inline PyFunctionObject *bl_frame_function(const bl_frame *frame) {
    return (PyFunctionObject *)*bl_field_at(frame, offsetof(bl_frame, BL_FUNCTION_FIELD));
}

static inline int bl_frame_unit(const bl_frame *frame) {
    return (int)(frame->BL_POSITION_FIELD - (_Py_CODEUNIT *)bl_frame_code(frame)->co_code_adaptive);
}

static inline void bl_frame_set_unit(bl_frame *frame, int unit) {
    frame->BL_POSITION_FIELD = (_Py_CODEUNIT *)bl_frame_code(frame)->co_code_adaptive + unit;
}

static inline bl_frame **bl_current_frame(PyThreadState *thread) {
#if BL_PYTHON_FROM(13)
    return &thread->current_frame;
#else
    return &thread->cframe->current_frame;
#endif
}

/* Before the recursion limit. */
static inline int *bl_calls_remaining(PyThreadState *thread) {
#if BL_PYTHON_FROM(12)
    return &thread->py_recursion_remaining;
#else
    return &thread->recursion_remaining;
#endif
}

/* A frame's *height* counts its variables and the values on its stack. Each is in a *slot*. */
#if BL_PYTHON_FROM(14)

/* The low bits of a slot. NULL and an immortal or borrowed object are uncounted. An offset is the number that
 * a handler is given, shifted past the tag. */
enum { BL_SLOT_UNCOUNTED = 1, BL_SLOT_OFFSET = 3, BL_SLOT_TAG_BITS = 2 };

typedef _PyStackRef bl_frame_slot;

/* Borrowed. Each offset has one int that stands for it, and that no program can see. */
PyObject *bl_slot_object(bl_frame_slot slot);
/* Takes the reference over. */
bl_frame_slot bl_slot_holding(PyObject *object);

static inline void bl_slot_release(bl_frame_slot slot) {
    if (!(slot.bits & BL_SLOT_UNCOUNTED))
        Py_DECREF((PyObject *)slot.bits);
}

static inline int bl_frame_height(const bl_frame *frame) {
    return (int)(frame->stackpointer - frame->localsplus);
}

static inline void bl_frame_set_height(bl_frame *frame, int height) {
    frame->stackpointer = frame->localsplus + height;
}

#else

typedef PyObject *bl_frame_slot;

static inline PyObject *bl_slot_object(bl_frame_slot slot) {
    return slot;
}

static inline bl_frame_slot bl_slot_holding(PyObject *object) {
    return object;
}

static inline void bl_slot_release(bl_frame_slot slot) {
    Py_XDECREF(slot);
}

static inline int bl_frame_height(const bl_frame *frame) {
    return frame->stacktop;
}

static inline void bl_frame_set_height(bl_frame *frame, int height) {
    frame->stacktop = height;
}

#endif

/* Makes the ints that this code's handlers may need. False with an exception. */
bool bl_prepare_offsets(const PyCodeObject *code, int unit_count);
/* The int that a handler gets, to tell where its exception was raised. A new reference, and never NULL. */
PyObject *bl_offset_object(int unit);

#endif
