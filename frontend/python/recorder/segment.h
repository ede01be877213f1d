/* A recorded stretch of Python, and running it again. */
#ifndef BL_RECORDER_SEGMENT_H
#define BL_RECORDER_SEGMENT_H

#include "frontend/python/recorder/recorder.h"
#include "frontend/trace/segment.h"

typedef struct bl_python_segment {
    bl_segment base;
    bl_ambient ambient;         /* At entry. */
    bl_tensor_program *program; /* NULL if no tensor was looked at. */
    bl_exit *exit;              /* NULL if the segment is empty, and CPython must take over. */
    size_t owned_count;
    bool has_tensor_work;
    bool expects_error; /* It ends before a torch call that raised. It is dropped if that call succeeds. */
    bool ends_for_data; /* The step after it takes a number from a tensor. */
    int evaluations;
    int guard_count;
    bl_arena arena;
    PyObject *held; /* By address: an object, or a weak reference that makes the segment stale. */
    PyObject *on_death;
} bl_python_segment;

/* With one reference. */
bl_python_segment *bl_python_segment_create(void);
/* Keeps the object alive, or else makes sure that the segment never runs without it. */
bool bl_segment_hold(bl_python_segment *segment, PyObject *object);

typedef enum bl_attempt {
    BL_MISSED,
    BL_FAILED, /* A step failed on its data. Nothing has changed. */
    BL_RAN,
    BL_RAISED, /* An effect or a signal handler raised. */
} bl_attempt;

/* `entry` is the call if the machine has no frames yet. After a miss, `*label` is the guard that failed. */
bl_attempt bl_segment_attempt(bl_python_segment *segment, const bl_call *entry, bl_machine *machine,
                              int32_t *label);

#endif
