/* A segment of a Python program, and running it: first the check, then the kernels, then the exit. */
#ifndef BL_FRONTEND_PYTHON_RECORDER_CACHED_SEGMENT_H
#define BL_FRONTEND_PYTHON_RECORDER_CACHED_SEGMENT_H

#include "frontend/python/recorder/cached/exit.h"
#include "frontend/trace/segment.h"
#include "runtime/check_memo.h"

/* See python_reads.h. The segment holds these objects, some of them weakly. */
typedef struct bl_python_read {
    PyObject *function, **operands;
    int count;
} bl_python_read;

typedef struct bl_python_segment {
    bl_segment base;
    bl_check_memo *memo;          /* NULL unless the check is long. */
    bl_thread_state thread_state; /* At entry. */
    bl_tensor_program *program;   /* NULL if no tensor was looked at. */
    bl_exit *exit;                /* NULL if the segment is empty, and CPython must take over. */
    BL_ARRAY(bl_python_read) python_reads;
    size_t owned_count;
    /* Where a cached call raises the exception of a signal that stopped its kernels. It counts the program's
     * own instructions, from 1. Zero if no clause is there to reach. */
    size_t interrupt_point;
    /* The tensor call, counted in the same way, before which no handler may run. See core/interruption.h. */
    size_t signal_point;
    bool has_tensor_work, has_effects;
    bool expects_error; /* It ends before a torch call that raised. It is dropped if that call succeeds. */
    bool ends_for_data; /* The step after it gives a number that changes, such as one from a tensor. */
    bool ends_in_changing_loop;
    bool ends_at_read_of_data; /* The step after it hands Python anything of what a tensor holds. */
    int evaluations;
    int guard_count;
    int32_t first_frame_labels; /* Those below it test what is read before the frame at its start ends. */
    int32_t last_own_label;     /* Those after it are the shape guards', which are relations of symbols. */
    const char **symbol_names;  /* In the arena. */
    size_t symbol_name_count;
    bl_arena arena;
    PyObject *held; /* By address: an object, or a weak reference that makes the segment stale. */
    PyObject *on_death;
} bl_python_segment;

/* With one reference. */
bl_python_segment *bl_python_segment_create(void);
/* Keeps the object alive, or else makes sure that the segment never runs without it. */
bool bl_segment_hold(bl_python_segment *segment, PyObject *object);
/* As bl_segment_compile_check. */
bl_status bl_python_segment_compile_check(bl_python_segment *segment, bl_error *error);

typedef enum bl_attempt {
    BL_MISSED,
    BL_FAILED, /* A step failed on its data, or a signal stopped the kernels. Nothing has changed. */
    BL_RAN,
    BL_INTERRUPTED, /* A signal handler raised before the exit. */
    BL_RAISED,
} bl_attempt;

/* `entry` is the call if the interpreter has no frames yet. After a miss, `*label` is the guard that failed.
 */
bl_attempt bl_segment_attempt(bl_python_segment *segment, const bl_call *entry, bl_interpreter *interpreter,
                              int32_t *label);

#endif
