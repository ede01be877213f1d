/* The recorder runs the real program in the interpreter, and notes what one segment of it reads and writes.
 *
 * Every value has an origin, and the recorder tells it by the object's identity:
 *  - An object from outside the segment has a *source*, which says how a check fetches it again.
 *  - An *atom* (None, a class, a builtin) is guarded as soon as it is fetched, so it is a constant.
 *  - Anything else was created in the segment, or is a constant of the code.
 * CPython shares ints, floats, strs and tuples freely, so one that has a source is replaced by a *stand-in*:
 * an equal object with an identity of its own. Origins thus survive any C code that only moves references.
 * The originals are put back when the segment ends. The object that the program sees is the source's *traced
 * value*.
 *
 * Handlers keep one contract. Before C code sees a value, its use is declared (values.h, keys.h,
 * containers.h). A handler that returns BL_STEP_STOP has changed nothing that the program can see. */
#ifndef BL_FRONTEND_PYTHON_RECORDER_CORE_RECORDER_H
#define BL_FRONTEND_PYTHON_RECORDER_CORE_RECORDER_H

#include "frontend/python/interpreter/execute.h"
#include "frontend/python/recorder/cached/constants.h"
#include "frontend/python/recorder/core/options.h"
#include "frontend/python/recorder/core/source.h"
#include "frontend/trace/history.h"
#include "frontend/trace/journal.h"
#include "frontend/trace/mode_stack.h"

/* A write outside the segment. A cached call repeats it as `build(operands, detail)`. */
typedef struct bl_effect {
    bl_builder build;
    intptr_t detail;
    PyObject *operands; /* A tuple. */
    bool is_undone;
    const char *file; /* With the line, only in an export, which must name each effect. */
    int line;
} bl_effect;

/* An object whose finalizer must run as soon as nothing but the recorder holds it. */
typedef struct bl_finalizable {
    PyObject *object;
    Py_ssize_t own_references;
} bl_finalizable;

typedef struct bl_distinct_pair {
    bl_source *left, *right;
} bl_distinct_pair;

/* A comparison that the shape environment guards, and the source that could guard it too. */
typedef struct bl_decision {
    bl_source *source;
    bool answer;
} bl_decision;

typedef struct bl_recorder {
    bl_interpreter *interpreter;
    const bl_options *options;
    bl_history *history;
    bl_journal *journal;
    bl_arena arena;
    bl_shapes *shapes;

    BL_ARRAY(bl_source *) sources;
    bl_map by_traced, by_constant, by_place;
    BL_ARRAY(bl_distinct_pair) distinct;
    BL_ARRAY(bl_decision) decisions;
    BL_ARRAY(bl_effect) effects;
    size_t observed_effects; /* Those before this count may have been seen by a log handler. */
    /* The list that catch_warnings has put a warning of this segment in. Only its address is used. */
    PyObject *warning_log;
    BL_ARRAY(bl_finalizable) finalizables;

    /* See sharing.h. */
    bool has_other_threads;
    bl_source *last_place; /* That the current instruction has read. */
    bool is_updating,
        has_update;       /* An update has been read since the last tensor work, or has been written. */
    bool has_loaded_flag; /* Since the last operator. */

    bl_mode_stack modes;
    size_t entry_mode_count;
    bl_thread_state entry_thread_state;
    bl_recorder_hooks hooks;
    bl_tensor_recording *tensors;
    bool has_used_tensors;
    struct bl_guard_writer *guard_writer;

    size_t entry_depth;
    int entry_visible_count;
    bl_source *last_entry_frame; /* The deepest of them that has run. */
    size_t surviving_depth;      /* How many of the frames at entry have never been popped. */
    int handled_depth;           /* Open except blocks. An exit cannot rebuild them. */
    int integer_fact_count;      /* Symbols and decisions that come from Python ints, not from sizes. */
    bool has_long_chain;         /* Of arithmetic on numbers that change. */
    int call_depth;              /* Handlers that are calling handlers. */

    int recomputed_depth; /* Open calls of torch's `checkpoint`. An exit cannot rebuild them either. */
    struct bl_program_state *state_before; /* The outermost of them. */

    bl_exit *safe_point; /* The last point at which the segment can end, if it cannot at its last. */
    bl_cause cause;
    bool ran_outside;  /* The current instruction has run, but is no part of the segment. */
    bool is_abandoned; /* Memory ran out, or other code changed what was read. The real run is unharmed. */
} bl_recorder;

static inline bl_source *bl_source_of(const bl_recorder *recorder, PyObject *traced) {
    return traced != NULL ? bl_map_get(&recorder->by_traced, (uintptr_t)traced) : NULL;
}

#endif
