/* A host call: a torch call that a plan makes for real, on tensors laid over the plan's buffers. */
#ifndef BL_FRONTEND_PYTHON_TORCH_RUN_HOST_STEP_H
#define BL_FRONTEND_PYTHON_TORCH_RUN_HOST_STEP_H

#include "frontend/python/torch/abi/layout.h"

/* An operand of the HOST node: one float, or the whole of one storage, so that views of it keep eager's
 * strides and aliasing. */
typedef struct bl_host_buffer {
    const bl_size *bytes;
    int copy; /* A call that writes it is given a copy, which is this result of the node. Otherwise -1. */
} bl_host_buffer;

/* An argument that is rebuilt for each run. In the step's arguments, a capsule stands for it. */
typedef struct bl_host_argument {
    enum { BL_HOST_TENSOR, BL_HOST_INTEGER, BL_HOST_REAL } kind;
    int index, buffer;
    bl_tensor_layout layout;
    const bl_size *size;
} bl_host_argument;

typedef struct bl_host_output {
    int result; /* -1 for an operand that is handed back. */
    bl_tensor_layout layout;
} bl_host_output;

typedef struct bl_host_step {
    PyObject *callable, *arguments, *keywords;
    bl_thread_state thread_state;
    size_t call_number;
    bool is_random;
    bool is_mask;             /* It draws that of a dropout. */
    PyObject *recorded_state; /* The generator's, before it drew in the recorded call. */
    struct bl_host_step
        *next_of_call; /* If the torch call is several steps. It draws where this one stops. */
    bl_host_buffer *buffers;
    bl_host_argument *slots; /* The call's operands, then its varying numbers. */
    bl_host_output *outputs;
    int buffer_count, slot_count, output_count, result_count;
} bl_host_step;

/* The parameters are those of bl_host_call, and the run's log of draws. False, with no exception, if the call
 * raised or a result is not as recorded. */
bool bl_host_step_run(const bl_host_step *step, const int64_t *symbols, void *const *operands,
                      void *const *results, int result_count, PyObject **draws);
bool bl_host_step_is_random(const bl_host_step *step);
/* Until this is called, a run repeats the draws of the recorded call. */
void bl_host_step_forget_draws(bl_host_step *step);
void bl_host_step_destroy(bl_host_step *step);

#endif
