/* An exit: the program that a cached call runs after its kernels. It repeats the segment's effects, builds
 * the objects that are still in use, and leaves the result or the frames to go on from. */
#ifndef BL_FRONTEND_PYTHON_RECORDER_CACHED_EXIT_H
#define BL_FRONTEND_PYTHON_RECORDER_CACHED_EXIT_H

#include "frontend/python/interpreter/interpreter.h"
#include "frontend/python/torch/bridge.h"

/* Returns a new reference, or NULL with an exception. */
typedef PyObject *(*bl_builder)(PyObject *const *operands, size_t count, intptr_t detail);

/* What the call does after the segment has run. */
typedef enum bl_continuation {
    BL_THEN_RETURN,
    BL_THEN_CONTINUE,    /* With the segment at the new position. */
    BL_THEN_STEP,        /* The same, after one instruction has run unrecorded. */
    BL_THEN_NEXT_TRIP,   /* The same, with a segment that holds one trip of a loop. */
    BL_THEN_NEXT_PART,   /* The same, at a position of its own, though a loop may have been here before. */
    BL_THEN_LEAVE_FRAME, /* CPython finishes the top frame. */
    BL_THEN_LEAVE_CALL,  /* CPython finishes every frame. */
} bl_continuation;

typedef enum bl_exit_value_kind {
    BL_VALUE_CONSTANT, /* Borrowed from the segment. NULL for an empty slot. */
    BL_VALUE_KEPT,     /* Loaded by the check. `detail` is a source's id, and later its index in `kept`. */
    BL_VALUE_TENSOR,
    BL_VALUE_BUILT,
} bl_exit_value_kind;

typedef struct bl_exit_value {
    bl_exit_value_kind kind;
    intptr_t detail;
    PyObject *constant;
    bl_builder build;
    int32_t first_operand, operand_count;
} bl_exit_value;

typedef struct bl_exit_frame {
    int32_t owner; /* A value. Unused for a frame that survives. */
    int offset;
    bl_ending ending;
} bl_exit_frame;

typedef struct bl_exit {
    bl_continuation continuation;
    BL_ARRAY(bl_exit_value) values; /* Each follows its operands. */
    BL_ARRAY(int32_t) operands;
    size_t first_rewrite; /* The values from here on change frames, once those have left the stack. */
    size_t widest_operands;
    size_t surviving_depth;
    int surviving_offset; /* Where the last frame that survives now stands. */
    BL_ARRAY(bl_exit_frame) frames;
    int32_t result;
    size_t tensor_count;
    bl_tensor_exit *tensors; /* The recording's. */
    PyObject *constants;     /* A list that keeps them alive, until a segment does. */
    bool changes_thread_state;
    bl_thread_state thread_state;
} bl_exit;

void bl_exit_free(bl_exit *exit);

/* `values` has room for all values and the widest operands. This takes references to what the check kept,
 * so that no other thread can free it while the kernels run. */
void bl_exit_hold(const bl_exit *exit, const intptr_t *kept, PyObject **values);
void bl_exit_drop(const bl_exit *exit, PyObject **values);
/* Takes the tensors over. False with an exception if an effect raised or memory ran out. */
bool bl_exit_run(const bl_exit *exit, PyObject **values, PyObject *const *tensors,
                 bl_interpreter *interpreter);

#endif
