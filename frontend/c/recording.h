/* A recording of C code: its graph, its inputs, and the guards on what it read.
 *
 * A traced function is one recording. A plain call makes a small one for each operator, and gives it to the
 * reference evaluator, so the two cannot differ in meaning. */
#ifndef BL_FRONTEND_C_RECORDING_H
#define BL_FRONTEND_C_RECORDING_H

#include "frontend/c/foreign.h"
#include "frontend/c/handle.h"
#include "frontend/trace/mode_stack.h"
#include "frontend/trace/reasons.h"
#include "runtime/check.h"

/* More elements than any address space holds. */
#define BL_LARGEST_EXTENT (INT64_C(1) << 48)

enum { BL_CAPTURED = -1, BL_NUMBER_KEY = 2 * BL_MAX_RANK };

/* The tensor that is the graph's input of the same index. */
typedef struct bl_c_input {
    bl_handle *handle; /* Retained. */
    int parameter;     /* Or BL_CAPTURED, if the function reached the handle by itself. */
    bl_traced_tensor *tensor;
    bl_register place; /* Of the handle, in the check. */
} bl_c_input;

/* What a check is given. */
typedef struct bl_c_frame {
    void *const *arguments; /* The address of each. */
    const bl_mode *const *modes;
    int64_t mode_count;
} bl_c_frame;

/* Whether the size, stride or number at this key of a parameter has changed between calls. */
typedef bool (*bl_c_history)(void *context, int parameter, int key, int64_t value);

typedef struct bl_c_recording {
    bl_shapes *shapes;
    bl_tensor_trace trace;
    BL_ARRAY(bl_c_input) inputs;
    bl_foreign_calls foreign;
    int operation_count;

    /* Only for a traced function. */
    bl_check *check;
    int guard_count;
    bl_c_history varies; /* May be NULL. */
    void *history;
    bool has_free_outputs; /* An o parameter is given no tensor, and takes what is assigned to it. */
    bl_handle *proxies[BL_MAX_PARAMETERS];
    bl_mode_stack modes;
    BL_ARRAY(void *) pushed_modes;
    size_t popped_mode_count;
    int scope;
    bl_error failure; /* The first in any of its scopes. */
    bool has_given_up;
    bl_cause cause; /* Why it gave up. */
} bl_c_recording;

/* The struct starts zeroed. End it even after a failure. */
bl_status bl_c_recording_begin(bl_c_recording *recording, bool should_record_events, bl_error *error);
void bl_c_recording_end(bl_c_recording *recording);
/* The first failure of its graph or its shapes. */
bl_status bl_c_recording_status(const bl_c_recording *recording, bl_error *error);
/* Notes why the call must run plainly. The first cause stands. */
void bl_c_recording_blame(bl_c_recording *recording, bl_reason reason, const char *detail);
/* The same, from inside the function, which it fails. */
bl_status bl_c_recording_give_up(bl_c_recording *recording, bl_reason reason, const char *detail);

/* A symbol for the integer at this offset, if it is marked or has changed between calls. Otherwise NULL. 0
 * and 1 stay constants, since they decide broadcasting. */
const bl_size *bl_c_recording_bind_if_varying(bl_c_recording *recording, int parameter, int key,
                                              bl_register base, size_t offset, int64_t value, bool is_marked);
bl_status bl_c_recording_value(bl_c_recording *recording, bl_handle *handle, bl_aten_value *value,
                               bl_error *error);
/* A number is read as a tensor of rank 0. */
bl_status bl_c_recording_read(bl_c_recording *recording, bl_handle *handle, bl_node **node, bl_error *error);
/* Makes a tensor an input. With a check, `place` holds the handle, and its sizes are guarded or bound. */
bl_status bl_c_recording_add_input(bl_c_recording *recording, bl_handle *handle, int parameter,
                                   bl_register place, bl_aten_value *value, bl_error *error);
bl_status bl_c_recording_add_write_backs(bl_c_recording *recording, bl_error *error);
/* Guards that `bytes` bytes at base + offset are those at `expected`. */
void bl_c_recording_guard(bl_c_recording *recording, bl_register base, size_t offset, const void *expected,
                          size_t bytes, int32_t label);

/* Adds one step to a recording. It leaves `result` alone if it has none. */
typedef bl_status (*bl_c_step)(bl_c_recording *recording, const void *context, bl_aten_value *result,
                               bl_error *error);
/* Records the step if a function is being traced, and otherwise runs it. A failure fails the scope. `result`
 * is NULL for a step that has none. */
bl_status bl_perform(bl_c_step step, const void *context, bl_handle **result);

/* Calls the function on proxies, guarding its arguments and the modes. The thread's modes are left as they
 * were. It fails if the function does, and sets has_given_up if a plain call might not. */
bl_status bl_c_trace(bl_c_recording *recording, bl_c_function function, const bl_signature *signature,
                     const bl_c_argument *arguments, bl_node **outputs, bl_error *error);

#endif
