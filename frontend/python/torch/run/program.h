/* The compiled tensor work of a segment: a plan of kernels, and how a call gets its inputs and results. */
#ifndef BL_FRONTEND_PYTHON_TORCH_RUN_PROGRAM_H
#define BL_FRONTEND_PYTHON_TORCH_RUN_PROGRAM_H

#include "frontend/python/torch/abi/cast_cache.h"
#include "frontend/python/torch/abi/layout.h"
#include "frontend/python/torch/run/host_step.h"
#include "runtime/plan.h"

/* How a tensor came to share the memory of another. */
typedef enum bl_link {
    BL_LINK_NONE,
    BL_LINK_VIEW,
    BL_LINK_DETACHED, /* No view, but it shares the version counter. */
    BL_LINK_DATA,     /* From `.data`: it shares the memory, but not the version counter. */
} bl_link;

typedef struct bl_record bl_record;
typedef struct bl_history_entry bl_history_entry;

/* How a cached call makes one tensor object. A spec refers only to earlier ones. `return (x + 1)[0], x` has:
 *
 *     0  ALLOCATE  output 0 of the plan
 *     1  ALIAS     a view of spec 0
 *     2  INPUT     input 0
 *
 * and its results are specs 1 and 2. */
typedef struct bl_tensor_spec {
    enum {
        BL_SPEC_INPUT,
        BL_SPEC_ALLOCATE,
        BL_SPEC_GROW,
        BL_SPEC_ALIAS,
        BL_SPEC_WRAP,
        BL_SPEC_BY_AUTOGRAD, /* None until the node builder makes it: a view with a grad_fn, or a placeholder.
                              */
    } kind;
    int index;  /* Of the input, of the graph's output, of the growth, or of the spec for the alias's parent.
                 */
    int memory; /* For an alias: the input that its offset counts from, or -1. */
    bl_link link;
    bool
        crosses_dtypes; /* For an alias: its parent or that input is complex where it is real, or the like. */
    bl_tensor_layout layout;
    PyTypeObject *type;
    bool requires_grad, is_inference;
    int creation; /* For a view: if positive, the mark by which eager refuses differentiable writes to it. */
    uint32_t version; /* For a tensor with a counter of its own. */
    bl_thread_state thread_state;
    PyObject *wrapping;  /* For a wrapper: its form, and a tuple of the specs for its tensors. */
    bool is_node_result; /* For a wrapper: the node builder gives it a history, so it is made before that
                            runs. */
    /* These point into the recording, and are valid only while it lives. */
    const bl_record *record;
    const bl_traced_tensor *traced;
    const bl_history_entry *history;
} bl_tensor_spec;

/* A result that is an input with more along one axis. See growth.h. */
typedef struct bl_growth {
    int spec, binding;
    /* The spec of the result, which may instead be a view of all of it, as a window that is not yet full is.
     * A roomy tensor stands for that view until it is settled. */
    int result_spec;
    int output; /* The number that it would have had among the graph's outputs. */
    int slot;   /* The graph's input that is written. */
    int axis, element_bytes;
    int64_t added;
    const bl_size *capacity; /* A symbol. */
    bool has_continued;      /* The last run went on with a lineage. Runs update it. */
} bl_growth;

/* What a run does with one input tensor. `kept` is its index among the values that the check keeps. */
typedef struct bl_binding {
    int32_t kept;
    int slot; /* Among the graph's inputs, or -1 if the plan does not take it. */
    int element_bytes;
    bool is_used, is_written;
    bool is_weight_source; /* The plan reads weights that are packed or folded from it. */
    bool is_autocast;
    bl_checked_cast checked_cast; /* Runs update it. */
    uint32_t version_moves;
    int replacement;         /* The spec for its new `data`, or -1. */
    const bl_growth *growth; /* If a result extends it. */
} bl_binding;

typedef struct bl_real_binding {
    int32_t kept;
    int slot;
} bl_real_binding;

/* A guard that needs Python, and so cannot be in the check. A run tests it first. */
typedef struct bl_object_test {
    PyObject *function;
    int32_t kept, label;
} bl_object_test;

struct bl_tensor_program {
    bl_plan *plan; /* NULL if nothing is computed. */
    bl_tensor_spec *specs;
    int *results;
    bl_binding *bindings;
    bl_real_binding *reals;
    bl_host_step **host_steps;
    bl_object_test *tests;
    bl_growth *growths;
    PyObject *node_builder; /* NULL unless a result needs gradients. */
    bl_thread_state autograd_thread_state, autocast_thread_state;
    int symbol_count, test_count, growth_count;
    int spec_count, result_count, binding_count, real_count, host_step_count, slot_count, output_count;
    bool has_input_effects, has_wrappers, has_frozen_weights, has_autocast, is_long;
    bool is_for_gradients; /* Its arena goes back to torch after a run, for the rest of the training step. */
    bool is_backward;
    bool call_goes_on;  /* In another segment. */
    bool may_yield;     /* Even a short run calls what may give up the GIL before its plan ends. */
    bool always_fails;  /* Only eager can repeat the recorded call: see compile_program. */
    bool takes_signals; /* False while the recorder runs it, since that cannot take an exception. */
    bl_tensor_summary summary;
    bl_shapes *shapes;
    bl_arena arena;
};

/* Runs the recorded call again, for deterministic mode. Where `adopters` has a tensor for a spec, that
 * existing object takes over the new one's data and grad_fn. */
bool bl_program_run_again(const bl_tensor_program *program, const int64_t *symbols, const intptr_t *kept,
                          PyObject *const *adopters);

#endif
