/* One torch call on its way into a recording. */
#ifndef BL_FRONTEND_PYTHON_TORCH_RECORD_CALL_H
#define BL_FRONTEND_PYTHON_TORCH_RECORD_CALL_H

#include "frontend/python/torch/abi/callables.h"
#include "frontend/python/torch/record/recording.h"

/* A distinct tensor among the arguments, and its state before the call. */
typedef struct bl_tensor_operand {
    PyObject *object;
    bl_record *record;
    bl_tensor_layout layout;
    const bl_storage_impl *real_storage;
    uint32_t version;
    bl_node *contents;
    int write_count;
    bool is_target;            /* Of a host call, which may write it. */
    bl_history_entry *history; /* If an autograd.Function gave it one. */
} bl_tensor_operand;

/* A number among the arguments that changes between calls. */
typedef struct bl_varying_number {
    PyObject *object;
    PyObject *number;    /* The object itself, or the int or float in a NumPy scalar. */
    const bl_size *size; /* For an int. */
    bl_node *node;       /* For a float. */
} bl_varying_number;

/* A tensor in the real result, in the order of a walk. */
typedef struct bl_call_output {
    PyObject *object;
    bl_traced_tensor *traced; /* NULL for an operand. */
    bl_history_entry *history;
} bl_call_output;

/* A pure wrapper among the arguments or in the result. Its tensors are operands or outputs. */
typedef struct bl_wrapped {
    PyObject *object, *flattened;
    bl_record *record;         /* NULL in the result. */
    bl_traced_tensor *outside; /* The wrapper's own sizes and strides, with no storage. */
    uint32_t version;
    bl_history_entry *history; /* Of a result that requires a gradient. */
} bl_wrapped;

/* A tensor that a write has given a new history. */
typedef struct bl_rebased {
    bl_record *record;
    bl_history_entry *history;
} bl_rebased;

typedef struct bl_recorded_call {
    bl_tensor_recording *recording;
    PyObject *callable, *arguments, *keywords;
    bl_cause *cause;
    char name[96];
    bl_treatment treatment;
    bl_thread_state thread_state;
    PyObject *random_state; /* The one that the real call drew from. May be NULL. */
    bool is_differentiable;
    /* A host call could not be given its arguments again: an array may change, and a number's type matters.
     */
    bool is_unrepeatable;
    BL_ARRAY(bl_tensor_operand) operands;
    BL_ARRAY(bl_varying_number) varyings;
    PyObject *result; /* Of the real call. */
    BL_ARRAY(bl_call_output) outputs;
    BL_ARRAY(bl_wrapped) wrappers, made_wrappers;
    BL_ARRAY(bl_rebased) rebased;
    size_t operator_count; /* How many aten operators were lowered for it. */
} bl_recorded_call;

/* call_operands.c. The first two are false, with the cause, for a value that cannot be recorded. */
bool bl_gather_arguments(bl_recorded_call *call);
bool bl_gather_outputs(bl_recorded_call *call);
/* The operand whose traced storage an output shares, or NULL. */
const bl_tensor_operand *bl_aliased_operand(const bl_recorded_call *call, const bl_call_output *output);
bl_tensor_operand *bl_call_operand(const bl_recorded_call *call, PyObject *tensor);
const bl_varying_number *bl_call_varying(const bl_recorded_call *call, PyObject *number);
/* Whether a real tensor lies in the storage of an operand. */
bool bl_call_shares_memory(const bl_recorded_call *call, PyObject *tensor);
/* The argument at this position or with this name, or NULL. */
PyObject *bl_call_argument(const bl_recorded_call *call, Py_ssize_t position, const char *name);

/* call_cost.c. The call has built the graph's nodes from `first_node` on. */
void bl_add_call_cost(const bl_recorded_call *call, size_t first_node);

static inline bool bl_operand_is_written(const bl_tensor_operand *operand) {
    const bl_storage *storage = operand->record->traced->storage;
    return storage->contents != operand->contents || storage->write_count != operand->write_count;
}

static inline bool bl_operand_version_moved(const bl_tensor_operand *operand) {
    return bl_impl_version(bl_impl(operand->object)) != operand->version;
}

/* call_verify.c and call_commit.c. False with the cause. */
bool bl_verify_call(bl_recorded_call *call);
bool bl_commit_call(bl_recorded_call *call);
/* Whether the operand has the sizes, strides and offset that it had before the call. */
bool bl_keeps_layout(bl_shapes *shapes, const bl_tensor_operand *operand);

/* autocast.c: for a cast in the call's replay, and once the call has been recorded. */
void bl_note_cast(const bl_recorded_call *call, const bl_traced_tensor *source);
void bl_note_stale_casts(const bl_recorded_call *call);

/* origins.c: makes this call, at the user's line, the origin of the nodes that follow, and names its inputs.
 */
void bl_note_origin(const bl_recorded_call *call);

bl_tensor_outcome bl_read_attribute(bl_tensor_recording *recording, PyObject *descriptor, PyObject *tensor,
                                    PyObject **result, bl_cause *cause);

/* queries.c: calls that add no work. */
bool bl_is_query(bl_treatment treatment);
bl_tensor_outcome bl_record_query(bl_recorded_call *call);

/* bodies.c: for a call inside a body, what to call in its place, and why that has raised. */
PyObject *bl_watched_callable(const bl_recorded_call *call);
void bl_blame_refusal_in_body(const bl_recorded_call *call);

/* counters.c: the result of a call that asks a counter for its number, or NULL for any other call. */
PyObject *bl_read_counter(const bl_recorded_call *call);

/* known_tensors.c: the result of a call that takes a known tensor's elements to Python, or NULL for any other
 * call. */
PyObject *bl_read_known_tensor(const bl_recorded_call *call);

/* literals.c: each gives the outputs their traced tensors, or returns false with the cause. */
bool bl_trace_literal(bl_recorded_call *call);
bool bl_trace_alias(bl_recorded_call *call);
/* What a call whose treatment is BL_TREAT_LEGACY amounts to. */
bl_treatment bl_legacy_treatment(const bl_recorded_call *call);
/* A constant with a plain tensor's present values. */
bl_traced_tensor *bl_trace_constant(bl_tensor_recording *recording, PyObject *tensor);

#endif
