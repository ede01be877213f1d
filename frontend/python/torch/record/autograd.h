/* What a recording asks of frontend/python/autograd/, which implements all of this. The *tape* lists the aten
 * operators of a segment that have an argument which requires a gradient. */
#ifndef BL_FRONTEND_PYTHON_TORCH_RECORD_AUTOGRAD_H
#define BL_FRONTEND_PYTHON_TORCH_RECORD_AUTOGRAD_H

#include "frontend/python/torch/record/call.h"
#include "frontend/python/torch/record/exit.h"

/* A tensor's *history*: the value on the tape that its gradient flows to. It stands for a grad_fn. */
struct bl_history_entry {
    PyObject *value; /* The recording holds it. */
    size_t order;
    bl_traced_tensor *traced;
    struct bl_history_entry *base; /* Itself, unless it is a view. */
};

/* The tape's part of one replay. A zeroed struct with a call is empty. */
typedef struct bl_tape_writer {
    bl_recorded_call *call;
    const bl_map *traced;   /* By the address of a proxy. */
    bl_map histories;       /* The same. */
    bl_map writes;          /* By storage, the result of the last write. Older histories in it are stale. */
    const bl_storage *mask; /* Of the last dropout. */
    bool has_mixed_writes;  /* The call has written one storage through two tensors. */
    bool is_below_wrappers; /* An operator on DTensors is running its local ones. */
} bl_tape_writer;

/* Decides after the real call whether the tape needs it. False, with the cause, if it cannot take it. */
bool bl_tape_admit(bl_recorded_call *call);
/* Makes the tape, if there is none yet. False if the program watches autograd, or memory ran out. */
bool bl_tape_start(bl_tensor_recording *recording, const bl_thread_state *thread_state);
/* A proxy for an operand, with a history if the operand had one. */
PyObject *bl_tape_add_operand(bl_tape_writer *writer, const bl_tensor_operand *operand);
/* The same for the wrapper of proxies that stands for a DTensor. */
bool bl_tape_add_wrapper(bl_tape_writer *writer, bl_record *record, PyObject *stand_in);
/* Before an operator is lowered: its arguments for the tape, None if it needs no entry, or NULL. */
PyObject *bl_tape_begin(bl_tape_writer *writer, PyObject *arguments, PyObject *keywords, bool is_grad_enabled,
                        bool is_view, bool is_mutable);
bool bl_tape_end(bl_tape_writer *writer, PyObject *function, PyObject *begun, PyObject *result, bool is_view,
                 bool is_mutable);
/* Notes how a dropout's mask is made from the bools that were drawn, so that only those need be stored. */
bool bl_tape_add_mask(bl_tape_writer *writer, const bl_traced_tensor *drawn, const bl_traced_tensor *mask);
/* Stands for the replay of `join`, of brushless/_autograd/custom.py. It is one entry, and no work. */
bool bl_tape_add_join(bl_recorded_call *call);
/* The history of a proxy. NULL if it has none, or a write to another view has changed it. */
bl_history_entry *bl_tape_history(const bl_tape_writer *writer, PyObject *proxy);
/* Notes what the call made of an operand's history, and of its views'. False if the tape cannot say it. */
bool bl_tape_settle_operand(const bl_tape_writer *writer, bl_tensor_operand *operand, PyObject *proxy);
/* Gives the records of the call's tensors their histories. */
void bl_tape_commit(const bl_recorded_call *call);
/* Sets `requires_grad` of a tensor that the running checkpoint has made. False, with nothing changed, if the
 * tape cannot take that. */
bool bl_tape_make_leaf(bl_tensor_recording *recording, PyObject *tensor);
/* A factory that has made a leaf is recorded in two steps: without a gradient, and then as above. The first
 * gives the keywords for that, or NULL for any other call. The second is false with the cause. */
PyObject *bl_tape_begin_factory(const bl_recorded_call *call);
bool bl_tape_end_factory(const bl_recorded_call *call, bool is_recorded);
/* Whether a backward pass may come to read this storage. */
bool bl_tape_mentions(const bl_tensor_recording *recording, const bl_storage *storage);
size_t bl_tape_length(const bl_tensor_recording *recording);
void bl_tape_truncate(bl_tensor_recording *recording, size_t length);
/* Adds the tensors that backward passes need to the exit, and makes what a run calls to join its
 * results to autograd. *node_builder is NULL if no result has a history. The trace is at the exit's mark. */
bl_status bl_make_node_builder(bl_tensor_recording *recording, bl_tensor_exit *exit, PyObject **node_builder,
                               bl_error *error);

#endif
