/* The state of a recording: which real tensors it knows, and what each one is in the graph. */
#ifndef BL_FRONTEND_PYTHON_TORCH_RECORD_RECORDING_H
#define BL_FRONTEND_PYTHON_TORCH_RECORD_RECORDING_H

#include "frontend/python/torch/run/program.h"

/* More elements than any address space holds. The bound lets guards against INT64_MAX be proved away. */
#define BL_LARGEST_EXTENT (INT64_C(1) << 48)

/* A tensor's version counter, and how far the segment has advanced it. */
typedef struct bl_counter {
    uint32_t moves;
} bl_counter;

/* A tensor that the segment fetches, as it was when first seen. */
typedef struct bl_input {
    int index; /* In the recording's list. */
    bl_source_id source;
    PyObject *object;
    uint64_t keys, traits;
    bl_shape shape;
    const bl_size *strides[BL_MAX_RANK];
    int64_t offset;
    uint32_t version;
    bool requires_grad, is_inference, overlaps_itself;
    bl_storage *storage; /* NULL if only its metadata can be used. */
    char *begin, *end;   /* The bytes that it spans. */
    void *saved_bytes;   /* Under the debug setting, a copy of them. */
    char *original;      /* In deterministic mode or an export, a copy from before the first write. */
    bl_counter counter;
    bool is_used;     /* An operator was given it. */
    bool is_autocast; /* It has been cast inside an autocast block. */
    bool guards_requires_grad, guards_offset;
    bool guards_even_offset;       /* It is real, and has a complex view. */
    struct bl_record *replacement; /* What its `data` was last set to. */
} bl_input;

/* For an input that has a storage. */
static inline int bl_input_element_bytes(const bl_input *input) {
    return bl_dtype_table[input->storage->origin->dtype].bytes;
}

/* What the recording knows of one real tensor object. It stays valid after the object has died. */
struct bl_record {
    bl_traced_tensor *traced; /* With no storage, if only its metadata can be used. */
    bl_input *input;          /* Set if this is an input itself, and its `data` has not been set. */
    bl_input *memory;         /* The input whose memory it lies in, if any. */
    bl_link link;
    struct bl_record *parent;
    bl_counter *counter;
    PyTypeObject *type;
    bool requires_grad, is_inference;
    bool hides_writes;   /* It came from `.data`, so writes to it do not move its base's version counter. */
    bool is_custom_view; /* An autograd.Function has returned this view. Its history is its own. */
    bool is_new_leaf;    /* See autograd/leaves.c. */
    int checkpoint;      /* The number of the one that it was made in, or zero. */
    int creation;        /* For a view that needs no gradient: see bl_view_creation. */
    bl_thread_state thread_state; /* The state in which it was made. */
    bl_history_entry *history;    /* If gradients flow from it. */
    PyObject *form;               /* Of a pure wrapper, once it is guarded. */
    PyObject *wrapper;            /* The object itself, if it is a wrapper made in the segment. Borrowed. */
};

/* A Python float that changes between calls. */
typedef struct bl_real_input {
    bl_source_id source;
    bl_node *node;
    int slot;
    double value;
} bl_real_input;

/* A guard that needs Python: `test(source)` must be True. */
typedef struct bl_object_guard {
    bl_source_id source;
    PyObject *test;
} bl_object_guard;

/* A tensor's contents at one moment, which a backward pass may need. */
typedef struct bl_snapshot {
    bl_storage *storage;
    bl_node *contents;
    int write_count;
    const bl_traced_tensor *tensor;
} bl_snapshot;

/* The checkpointed function that is running, and the recording as it found it. */
typedef struct bl_recomputation {
    int number, count; /* The number is zero outside one. */
    size_t input_count, host_step_count;
    PyObject *policy; /* That of a selective checkpoint, or None. The recording holds it. */
    bool draws_anew;  /* Eager would run it again with other random numbers. */
    BL_ARRAY(bl_snapshot) older;
} bl_recomputation;

typedef struct bl_traced_body bl_traced_body;

struct bl_tensor_recording {
    bl_shapes *shapes;
    bl_recorder_hooks hooks;
    bl_tensor_options options;
    bl_tensor_trace trace; /* The graph is made with the first tensor. */
    bl_arena arena;
    bl_map records;            /* By the address of the real tensor. */
    BL_ARRAY(PyObject *) made; /* The keys of `records` that are no inputs. */
    BL_ARRAY(PyObject *) held; /* Whatever else must live as long as the recording. */
    size_t calls_since_sweep;
    BL_ARRAY(bl_input *) inputs;
    BL_ARRAY(bl_real_input) reals;
    BL_ARRAY(bl_object_guard) object_guards;
    BL_ARRAY(bl_host_step *) host_steps;
    bool is_deterministic, has_outside_call;
    size_t call_count; /* Of the operators that have run for real. */
    size_t operation_count, native_count;
    bl_tensor_cost cost;
    PyObject *
        draws; /* The random draws of the failed run that this recording repeats, if any. See run/random.h. */
    PyObject *tape; /* A list, once a call has needed gradients. */
    bl_thread_state tape_thread_state;
    bool is_autograd_watched; /* Hooks or anomaly detection have ended the segment early, so it is valid only
                                 while they are on. */
    bl_thread_state autocast_thread_state;
    bool writes_cast_weight; /* While autocast's cache has its cast, which only eager would have put there. */
    BL_ARRAY(bl_snapshot) snapshots;
    bl_recomputation recomputation;
    BL_ARRAY(bl_record *) leaves; /* Those that the segment has made. */
    bl_map hooked; /* Has the storages of the tensors that were given a hook, or told to retain a gradient. */
    bl_traced_body *body;           /* The innermost of a loop or a branch that is being recorded, or NULL. */
    struct bl_transform *transform; /* While one of torch.func runs. */
    bool is_incomparable; /* For the debug setting: the real tensors hold what the graph does not define. */
};

/* Fills in the cause. Always false, for `return bl_blame(...)`. */
bool bl_blame(bl_cause *cause, bl_reason reason, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
bool bl_blame_memory(bl_cause *cause);

/* Makes the graph, if there is none yet. */
bool bl_recording_prepare(bl_tensor_recording *recording);
/* Takes a reference until the recording ends. */
bool bl_recording_hold(bl_tensor_recording *recording, PyObject *object);
/* Lets go of tensors that nothing else uses, so that the first call needs no more memory than eager. */
void bl_recording_sweep(bl_tensor_recording *recording);

/* The value of each symbol in the recorded call. NULL when memory ran out. */
const int64_t *bl_recorded_symbols(bl_tensor_recording *recording);

/* The record of a tensor that was made in the segment, or fetched by it. NULL with the cause if it is
 * neither. */
bl_record *bl_record_find(bl_tensor_recording *recording, PyObject *tensor, bl_cause *cause);
/* Records a new tensor object. `parent` and `parent_object` are NULL unless it shares their memory. */
bl_record *bl_record_add(bl_tensor_recording *recording, PyObject *tensor, bl_traced_tensor *traced,
                         bl_record *parent, PyObject *parent_object);
/* torch's CreationMeta for a view: zero unless eager refuses differentiable writes to it. -1 on failure. */
int bl_view_creation(PyObject *view);
/* Guards whatever decides whether the tensor requires a gradient. */
void bl_record_guard_requires_grad(const bl_record *record);
/* Whether the real tensor is as the trace says. The trace takes over strides that address nothing. */
bool bl_record_agrees(bl_tensor_recording *recording, bl_traced_tensor *traced, const bl_input *memory,
                      PyObject *tensor);

/* inputs.c */
bl_record *bl_input_add(bl_tensor_recording *recording, PyObject *tensor, bl_source_id source,
                        bl_cause *cause);
/* The input that is this object, even if its data has been set since. NULL if there is none. */
bl_input *bl_input_find(const bl_tensor_recording *recording, PyObject *tensor);
/* Whether a stride is a symbol that no size, and no stride before it, is. */
bool bl_has_own_stride_symbol(const bl_input *input, int axis);
/* Notes that an operator reads the input. False if its memory is missing, or was written through another. */
bool bl_input_use(bl_tensor_recording *recording, bl_input *input, bl_cause *cause);
/* False if a write to the input would also reach another one, or one element twice. */
bool bl_input_may_be_written(const bl_tensor_recording *recording, const bl_input *input, bl_cause *cause);
/* The node for a float from this source. */
bl_node *bl_input_real(bl_tensor_recording *recording, bl_source_id source, double value);

static inline bool bl_input_is_written(const bl_input *input) {
    return input->storage != NULL && input->storage->contents != input->storage->input;
}

#endif
