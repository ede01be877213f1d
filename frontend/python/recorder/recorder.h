/* The recorder runs the real program in the interpreter, and notes what one segment of it reads and writes.
 *
 * Every value has an origin, and the recorder tells it by the object's identity:
 *  - An object from outside the segment has a *source*, which says how a check fetches it again.
 *  - An *atom* (None, a class, a builtin) is guarded as soon as it is fetched, so it is a constant.
 *  - Anything else was made in the segment, or is a constant of the code.
 * CPython shares ints, floats, strs and tuples freely, so one that has a source is replaced by a *stand-in*:
 * an equal object with an identity of its own. Origins thus survive any C code that only moves references.
 * The originals are put back when the segment ends. The object that the program sees is the source's *face*.
 *
 * Handlers keep one contract. Before C code sees a value, its use is declared (values.h, keys.h,
 * containers.h). A handler that returns BL_STEP_STOP has changed nothing that the program can see. */
#ifndef BL_FRONTEND_PYTHON_RECORDER_RECORDER_H
#define BL_FRONTEND_PYTHON_RECORDER_RECORDER_H

#include "frontend/python/cpython/internals.h"
#include "frontend/python/cpython/named_objects.h"
#include "frontend/python/interpreter/execute.h"
#include "frontend/python/recorder/exit.h"
#include "frontend/python/torch/bridge.h"
#include "frontend/trace/history.h"
#include "frontend/trace/journal.h"
#include "frontend/trace/mode_stack.h"

typedef enum bl_fetch {
    BL_FETCH_CONSTANT,
    BL_FETCH_CALLABLE, /* The compiled function. */
    BL_FETCH_ARGUMENT, /* Number `word`. */
    BL_FETCH_FRAME,    /* The owner of the frame at depth `word`. */
    BL_FETCH_FIELD,    /* The pointer `word` bytes into the parent. */
    BL_FETCH_SLOT,     /* The same for a slot of a frame. */
    BL_FETCH_LIST_ITEM,
    BL_FETCH_INSTANCE_DICT,
    BL_FETCH_ENTRY,      /* Of the parent dict, under the constant `key`. */
    BL_FETCH_TYPE_ENTRY, /* See bl_type_entry. */
    BL_FETCH_CALL,       /* `key(*operands)`, which has no effect. */
    BL_FETCH_SIZE,
    /* `key(*deferred)`, which needs the kernels' results or made objects. Only an exit can compute it. */
    BL_FETCH_DEFERRED,
} bl_fetch;

typedef struct bl_source {
    bl_source_id id;
    bl_fetch fetch;
    struct bl_source *parent;
    intptr_t word; /* As `fetch` says. For arithmetic, how long the chain of it is. */
    PyObject *key, *base_class, *deferred;
    struct bl_source **operands;
    int operand_count;
    uint64_t path; /* The same for this fetch in every trace. */
    const char *name;

    PyObject *object;        /* As the segment found it. NULL if it was absent. */
    PyObject *face;          /* Owned if it is not `object`. */
    struct bl_source *alias; /* An earlier source of the same object. */
    const bl_size *size;     /* Of an int that is symbolic. */

    /* What the check must test. */
    bool is_fetched; /* Not so for a place that was written before it was read. */
    bool is_specialized;
    bool is_folded; /* Computed from specialized values alone. */
    bool is_arithmetic;
    bool runs_python; /* See python_reads.h. */
    bool is_changing; /* Known to differ on the next call. */
    bool is_steady;   /* Arithmetic on values that no trace has seen change. */
    bool is_bound;    /* `size` is a symbol that takes its value from here. */
    bool has_type_guard;
    bool has_no_attributes;
    bool is_not_empty;
    bool is_key; /* Its identity is compared with those of all other keys. */
    Py_ssize_t guarded_length;
    PyObject *guarded_keys;
    struct bl_source *first_entry, *next_entry; /* The entries that share one version test. */

    /* As a place in its parent. */
    int write_count;
    size_t last_write;      /* An index into the effects. */
    uint64_t exchange_site; /* Names the load that began an exchange of it, or is 0. */

    /* As a container. */
    bool is_read, is_written;
    bool is_rewritten;    /* By a call, so its places do not know whether they have changed. */
    bool is_behind_proxy; /* It may be a class's dict, whose values CPython caches without a reference. */
    bool is_open;         /* Each element has a source, and the container holds their faces. */
    PyObject *entries;    /* Source ids by key. */
    PyObject *keys_at_entry;
    PyObject *lazy_keys;  /* A list of those written under, and specialized only if the dict is used again. */
    uint64_t fingerprint; /* Of an open container, to notice a change by other code. */
    Py_ssize_t grown_by;  /* Items appended to a list, or taken from an iterator. */

    Py_ssize_t private_references; /* Zero unless this call's frames have them all. */
    bool is_assumed_private;

    /* As a frame. */
    size_t frame_depth;
    bool *touched_slots;

    /* While the check is written. */
    bool needs_symbols, is_emitted;
    bool must_be_kept; /* At once, so that its register need not live to the end of the check. */
    int32_t kept;
    bl_register location;
} bl_source;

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
typedef struct bl_finalizer_watch {
    PyObject *object;
    Py_ssize_t own_references;
} bl_finalizer_watch;

typedef struct bl_distinct_pair {
    bl_source *left, *right;
} bl_distinct_pair;

/* A comparison that the shape environment guards, and the source that could guard it too. */
typedef struct bl_decision {
    bl_source *source;
    bool answer;
} bl_decision;

typedef enum bl_dynamic { BL_DYNAMIC_ON_CHANGE, BL_DYNAMIC_ALWAYS, BL_DYNAMIC_NEVER } bl_dynamic;

typedef struct bl_options {
    bool fullgraph;
    bool compiles_nothing; /* The program still sees what it would while it is recorded. */
    bl_dynamic dynamic;
    bl_tensor_options tensors;
    struct bl_export_request *export; /* Not NULL while a call is recorded for an object file. */
} bl_options;

typedef struct bl_recorder {
    bl_machine *machine;
    const bl_options *options;
    bl_history *history;
    bl_journal *journal;
    bl_arena arena;
    bl_shapes *shapes;

    BL_ARRAY(bl_source *) sources;
    bl_map by_face, by_constant, by_place;
    BL_ARRAY(bl_distinct_pair) distinct;
    BL_ARRAY(bl_decision) decisions;
    BL_ARRAY(bl_effect) effects;
    size_t observed_effects; /* Those before this count may have been seen by a log handler. */
    /* The list that catch_warnings has put a warning of this segment in. Only its address is used. */
    PyObject *warning_log;
    BL_ARRAY(bl_finalizer_watch) watches;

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
    struct bl_world *world_before; /* The outermost of them. */

    bl_exit *checkpoint; /* The last point at which the segment can end, if it cannot at its last. */
    bl_cause cause;
    bool ran_outside;  /* The current instruction has run, but is no part of the segment. */
    bool is_abandoned; /* Memory ran out, or other code changed what was read. The real run is unharmed. */
} bl_recorder;

static inline bl_source *bl_source_of(const bl_recorder *recorder, PyObject *face) {
    return face != NULL ? bl_map_get(&recorder->by_face, (uintptr_t)face) : NULL;
}

/* Clears any exception. */
void bl_abandon(bl_recorder *recorder);
bl_step bl_stop(bl_recorder *recorder, bl_reason reason, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
/* Notes a cause at the user's current line. */
void bl_note(bl_journal *journal, const bl_machine *machine, const bl_cause *cause);
/* The innermost line outside torch and the standard library's plumbing. */
void bl_user_line(const bl_machine *machine, const char **file, int *line);

/* Call it before the current instruction makes something that an exit cannot rebuild. */
void bl_checkpoint(bl_recorder *recorder);

#endif
