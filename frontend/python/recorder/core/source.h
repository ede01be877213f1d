/* A source: how a check fetches a value from outside the segment again, and what it must test of it. */
#ifndef BL_FRONTEND_PYTHON_RECORDER_CORE_SOURCE_H
#define BL_FRONTEND_PYTHON_RECORDER_CORE_SOURCE_H

#include "frontend/python/cpython/bytecode/bytecode.h"
#include "frontend/python/torch/bridge.h"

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
    /* `key(*deferred)`, which needs the kernels' results or local objects. Only an exit can compute it. */
    BL_FETCH_DEFERRED,
} bl_fetch;

typedef struct bl_source bl_source;

/* What the check must test, short of the value itself. */
typedef struct bl_source_guards {
    bool has_type;
    bool has_no_attributes;
    bool is_not_empty;
    bool is_key;             /* Its identity is compared with those of all other keys. */
    bool is_assumed_private; /* No other thread can reach it. See sharing.h. */
    Py_ssize_t length;       /* Or -1. */
    PyObject *keys;          /* All of a dict's, in order, or NULL. */
    bl_source *first_entry;  /* The entries of this dict or class, which share one version test. */
    bl_source *next_entry;
} bl_source_guards;

/* A source as a value that the check computes, or that may differ between calls. */
typedef struct bl_source_derivation {
    bool is_arithmetic; /* A pure call on other sources. */
    bool is_folded;     /* Computed from specialized values alone. */
    bool runs_python;   /* See python_reads.h. */
    bool is_changing;   /* Known to differ on the next call. */
    bool is_steady;     /* Arithmetic on values that no trace has seen change. */
    bool is_bound;      /* `size` is a symbol that takes its value from here. */
} bl_source_derivation;

/* A source as a place in its parent: a field, an entry or a variable. */
typedef struct bl_source_place_state {
    int write_count;
    size_t last_write;            /* An index into the effects. */
    size_t read_stretch;          /* The last in which it was read, or 0. See sharing.h. */
    const bl_bytecode *tested_by; /* The code that has branched on it, or NULL. */
    bool is_lock; /* One function tests it, sets it and puts it back, to keep other threads out. */
    bool is_private_variable; /* This call's frames have all the references to its value. */
} bl_source_place_state;

/* A source as a container or an iterator. */
typedef struct bl_source_contents {
    bool is_read, is_written;
    bool is_rewritten;    /* By a call, so its places do not know whether they have changed. */
    bool has_fixed_write; /* Under a key that is not among `lazy_keys`. */
    bool is_behind_proxy; /* It may be a class's dict, whose values CPython caches without a reference. */
    bool is_tracked;      /* See bl_track_elements. */
    /* The last stretches in which it was read as a whole, and in any way, or 0. See sharing.h. */
    size_t whole_read_stretch, read_stretch;
    PyObject *entries; /* Source ids by key. */
    PyObject *keys_at_entry;
    PyObject *lazy_keys;  /* A list of those written under, and specialized only if the dict is used again. */
    uint64_t fingerprint; /* Of a tracked container, to notice a change by other code. */
    Py_ssize_t grown_by;  /* Items appended to a list, or taken from an iterator. */
} bl_source_contents;

/* A source as the owner of a frame. */
typedef struct bl_source_frame {
    size_t depth;
    bool *touched_slots; /* Those that the segment has read or written. NULL until the frame runs. */
} bl_source_frame;

/* A source while the check is written. */
typedef struct bl_source_emission {
    bool needs_symbols, is_done;
    bool must_be_kept; /* At once, so that its register need not live to the end of the check. */
    int32_t kept;
    bl_register location;
} bl_source_emission;

struct bl_source {
    bl_source_id id;
    bl_fetch fetch;
    bl_source *parent;
    intptr_t word; /* As `fetch` says. For arithmetic, how long the chain of it is. */
    PyObject *key, *base_class, *deferred;
    bl_source **operands;
    int operand_count;
    uint64_t path; /* A hash that is the same for this fetch in every trace. */
    const char *name;

    bool is_fetched;     /* Not so for a place that was written before it was read. */
    bool is_specialized; /* The check tests its value. */
    PyObject *object;    /* As the segment found it. NULL if it was absent. */
    PyObject *traced;    /* What the program sees: `object`, or a stand-in, which is owned. */
    bl_source *alias;    /* An earlier source of the same object. */
    const bl_size *size; /* Of an int that is symbolic. */

    bl_source_guards guards;
    bl_source_derivation derived;
    bl_source_place_state place;
    bl_source_contents contents;
    bl_source_frame frame;
    bl_source_emission emitted;
};

#endif
