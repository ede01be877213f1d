/* The compiled tensor work of a segment, and the exit that it is compiled from. */
#ifndef BL_FRONTEND_PYTHON_TORCH_PROGRAM_H
#define BL_FRONTEND_PYTHON_TORCH_PROGRAM_H

#include "frontend/python/torch/recording.h"
#include "frontend/python/torch/storage_holds.h"
#include "runtime/plan.h"

/* How a run comes by one tensor object. A recipe refers only to earlier ones. */
typedef struct bl_recipe {
    enum {
        BL_RECIPE_INPUT,
        BL_RECIPE_ALLOCATE,
        BL_RECIPE_ALIAS,
        BL_RECIPE_WRAP,
        BL_RECIPE_WIRED, /* None, until it is made along with autograd's nodes. */
    } kind;
    int index;  /* Of the input, of the graph's output, or of the recipe for the alias's parent. */
    int memory; /* For an alias: the input that its offset counts from, or -1. */
    bl_link link;
    bl_layout layout;
    PyTypeObject *type;
    bool requires_grad, is_inference;
    uint32_t version; /* For a tensor with a counter of its own. */
    bl_thread_state thread_state;
    PyObject *wrapping; /* For a wrapper: its form, and a tuple of the recipes for its tensors. */
    /* Only while the recording lives. */
    const bl_record *record;
    const bl_traced_tensor *traced;
    const bl_history_entry *history;
} bl_recipe;

/* What a run does with one input of the recording. */
typedef struct bl_binding {
    int32_t kept;
    int slot; /* Among the graph's inputs, or -1 if the plan does not take it. */
    int element_bytes;
    bool is_used, is_written;
    PyObject *frozen_storage; /* For a parameter that was read once: a weak reference to its storage. */
    uint32_t version_moves;
    int replacement; /* The recipe for its new `data`, or -1. */
} bl_binding;

typedef struct bl_real_binding {
    int32_t kept;
    int slot;
} bl_real_binding;

/* A bl_object_guard. A run tests it before anything else, on a reference of its own. */
typedef struct bl_object_test {
    PyObject *function;
    int32_t kept, label;
} bl_object_test;

/* A buffer that a run fills, and under the debug setting what the real run left in it. */
typedef struct bl_final_contents {
    bl_node *node;
    const void *expected;
} bl_final_contents;

struct bl_tensor_exit {
    bl_tensor_mark mark;
    size_t call_count, tape_length, host_step_count, native_count;
    bl_recipe *recipes;
    int *results; /* Recipes. */
    bl_binding *bindings;
    bl_final_contents *outputs, *inputs; /* `inputs` is parallel to `bindings`. */
    int recipe_count, result_count, binding_count, output_count;
};

struct bl_tensor_program {
    bl_plan *plan; /* NULL if nothing is computed. */
    bl_recipe *recipes;
    int *results;
    bl_binding *bindings;
    bl_real_binding *reals;
    bl_host_step **host_steps;
    bl_object_test *tests;
    PyObject *wiring; /* NULL unless a result needs gradients. */
    bl_thread_state wiring_thread_state;
    int symbol_count, test_count;
    int recipe_count, result_count, binding_count, real_count, host_step_count, slot_count, output_count;
    bool has_input_effects, has_wrappers, is_long;
    bool is_for_gradients; /* Its arena goes back to torch after a run, for the rest of the training step. */
    bool is_backward;
    bool may_yield;     /* Even a short run calls what may give up the GIL before its plan ends. */
    bool always_fails;  /* The recorded call kept eager's bits, and deterministic mode wants them again. */
    bool takes_signals; /* False while the recorder runs it, since that cannot take an exception. */
    bl_tensor_summary summary;
    bl_shapes *shapes;
    bl_arena arena;
};

/* Compiles the recording's graph, which has its outputs. */
bl_status bl_program_compile_plan(bl_tensor_recording *recording, bl_tensor_program *program,
                                  bl_error *error);
/* Runs the plan on the run's symbols and buffers, with its host calls. A long run lets signal handlers run
 * between its steps, and fails with the exception of one that raises. No other failure sets an exception.
 * `holds` are taken before a handler runs, and may be NULL if the program takes no signals.
 * `draws` gets the log of random.h. It may be NULL if no host call draws from the default generator. */
bl_status bl_program_run_plan(const bl_tensor_program *program, bl_run run, bool is_long,
                              bl_storage_holds *holds, PyObject **draws, bl_error *error);

/* For determinism.c. `adopters` has, by recipe, NULL or a tensor that takes the new one's place. */
bool bl_program_run_again(const bl_tensor_program *program, const int64_t *symbols, const intptr_t *kept,
                          PyObject *const *adopters);

/* A call with symbolic sizes may be far larger than the recorded one. A large input shows it. */
static inline bool bl_input_makes_long(const bl_tensor_program *program, const bl_tensor_impl *input) {
    enum { LONG_ELEMENT_COUNT = 1 << 12 };
    return program->symbol_count > 0 && bl_body(input)->element_count >= LONG_ELEMENT_COUNT;
}

/* debug.c: runs the program on the recorded call's inputs, and compares with the real run. */
typedef struct bl_comparison bl_comparison;
/* Takes what is needed of the graph before compilation changes it. NULL when memory ran out. */
bl_comparison *bl_comparison_prepare(bl_tensor_recording *recording, const bl_tensor_exit *exit);
bl_status bl_comparison_run(const bl_comparison *comparison, bl_tensor_recording *recording,
                            const bl_tensor_program *program, bl_error *error);

#endif
