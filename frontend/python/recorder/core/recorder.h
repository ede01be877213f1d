/* The recorder runs the real program in the interpreter, and notes what one segment of it reads and writes.
 *
 * For example, take `def f(x, config): config.calls += 1; return x * 2 if config.double else x`.
 *  - `x`, `config`, `config.calls` and `config.double` come from *outside* the segment. Each gets a *source*
 *    (source.h), which says how a cached call's check loads it again.
 *  - The branch needs the value of `config.double`, so that is *specialized*: the check tests that it is
 * True.
 *  - Nothing needs the value of `config.calls`, so it stays *lazy*, and the check only tests that it is an
 *    int. The sum is another source, which the check computes.
 *  - The store is an *effect* (effects.h), which the exit repeats with the new sum.
 *  - `x * 2` goes to the tensor recording. Its result is *local*: the segment created it.
 *
 * The recorder finds a value's source by the object's address. That fails for an int, a float, a str or a
 * tuple, because CPython shares them: the 1 in `config.calls` is the same object as the literal 1. So the
 * program is given a *stand-in*, an equal object with an address of its own. A stand-in keeps its source
 * through any C code that only moves references, and the originals are put back when the segment ends.
 * A source's *traced value* is what the program sees: the stand-in if there is one, or else the object.
 *
 * Every handler keeps one contract. Before C code sees a value, the handler declares how it will be used
 * (values.h, keys.h, containers.h), which adds the guards. A handler that returns BL_STEP_STOP has changed
 * nothing that the program can see, so the instruction can run again, unrecorded. */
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
    const char *target, *file; /* With the line, only in an export, which must name each effect. */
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

/* A write to something that was read in the same stretch. See sharing.h. */
typedef struct bl_update {
    size_t stretch;
    const bl_source *place; /* NULL if no later write can undo it. */
} bl_update;

/* A write that a signal handler must not come before. See interruption.h. */
typedef struct bl_early_write {
    size_t effect;
    size_t point; /* Of the next tensor call. Zero if there is none. */
} bl_early_write;

/* See interruption.h. */
typedef struct bl_interruption {
    bool may_split, is_last_part;
    BL_ARRAY(bl_early_write) early_writes;
    bool has_late_write;
    bl_tensor_cost cost;          /* After the last tensor call. */
    bl_tensor_cost cost_at_write; /* Before the first write to an input that may be too large to undo. */
    double costliest_call;        /* Since then, in nanoseconds. */
    bool follows_contraction;
} bl_interruption;

/* See builtins/control_flow.h. */
typedef struct bl_open_body {
    PyObject *roots;                /* All that its function is given. */
    struct bl_program_state *state; /* When it began. */
    bool deferred_signals;          /* The interpreter's flag then. */
} bl_open_body;

typedef struct bl_recorder {
    bl_interpreter *interpreter;
    const bl_options *options;
    bl_history *history;
    bl_journal *journal;
    bl_arena arena;
    bl_shapes *shapes;
    BL_ARRAY(const char *) symbol_names;
    PyObject *callable; /* The compiled function, if the segment starts at its call. Borrowed. */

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
    bl_map private_objects; /* See privacy.h. */
    bl_map shared_locals; /* The containers in the frames that something else held when the segment began. */
    size_t stretch;
    BL_ARRAY(bl_update) updates;
    bl_source *last_place; /* That the current instruction has read. */
    bool is_updating;      /* An update has read its value since the last tensor work. */
    bool has_update;       /* An update has written its value. */
    bool has_loaded_flag;  /* No operator has followed its load yet. */
    bool has_read_state;   /* The condition that is being computed may depend on outside state. */
    bool follows_literal;
    const char *updated_name, *flag_name; /* Of the last of each, for findings. */

    bl_interruption interruption;

    bl_mode_stack modes;
    size_t entry_mode_count;
    bl_thread_state entry_thread_state;
    bl_recorder_hooks hooks;
    bl_tensor_recording *tensors;
    bool has_used_tensors;
    struct bl_guard_writer *guard_writer;

    size_t entry_depth;
    int entry_visible_count;
    /* Of the innermost frame at entry that is no polyfill: its depth, and the count of sources when it ended,
     * or 0. */
    size_t first_frame_depth, first_frame_sources;
    bl_source *last_entry_frame; /* The outermost frame at entry that has run. */
    size_t surviving_depth;      /* How many of the frames at entry have never been popped. */
    int handled_depth;           /* Running except blocks. An exit cannot rebuild them. */
    int integer_fact_count;      /* Symbols and decisions that come from Python ints, not from sizes. */
    bool has_long_chain;         /* Of arithmetic on numbers that change. */
    bool has_changing_loop;      /* This call has met one. See changing_loops.h. */
    bool has_read_data;          /* This call has handed tensor data to Python. */
    int call_depth;              /* Handlers that are calling handlers. */

    /* The addresses of the tokens of a context variable that is not yet reset. An exit cannot set it. */
    BL_ARRAY(uintptr_t) context_sets;
    PyObject *context_variable; /* Its source holds it. */

    /* The arrays made in the segment whose memory a tensor uses. They are owned. See
     * numpy_calls.h. */
    BL_ARRAY(PyObject *) lent_arrays;

    int transform_depth;  /* Running transforms of torch.func, which an exit cannot rebuild. */
    int recomputed_depth; /* Running calls of torch's `checkpoint`. An exit cannot rebuild them either. */
    struct bl_program_state *state_before; /* The outermost of those calls began. */

    bool has_traces_to_spare;   /* A trace for each size is still better than work in torch. */
    bool assumes_nothing;       /* A check on tensor data is a branch like any other. */
    bool has_failed_assumption; /* The recording ends at such a check. */

    BL_ARRAY(bl_open_body) bodies; /* Of torch's loops and branches. An exit cannot rebuild them. */
    bool must_interpret_bodies;    /* They nest, or ask whether they are compiled, so CPython would run them
                                      differently. */

    bl_exit *safe_point; /* See exits/safe_point.h. */
    bl_cause cause;
    bool ran_outside;  /* The current instruction has run, but is no part of the segment. */
    bool is_abandoned; /* Memory ran out, or other code changed what was read. The call goes on, with no
                          segment. */
} bl_recorder;

/* False while the program is in the midst of something that no exit can rebuild. */
static inline bool bl_can_write_exit(const bl_recorder *recorder) {
    return recorder->handled_depth == 0 && recorder->recomputed_depth == 0 &&
           recorder->transform_depth == 0 && recorder->context_sets.count == 0 && recorder->bodies.count == 0;
}

/* Whether the recording ends at a check on data that is about to raise. That says nothing of later calls. */
static inline bool bl_ends_at_failed_check(const bl_recorder *recorder) {
    return recorder->has_failed_assumption && recorder->cause.reason == BL_REASON_EXCEPTION;
}

static inline bl_source *bl_source_of(const bl_recorder *recorder, PyObject *traced) {
    return traced != NULL ? bl_map_get(&recorder->by_traced, (uintptr_t)traced) : NULL;
}

#endif
