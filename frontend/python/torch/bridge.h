/* All that the Python recorder knows of torch. Every function here needs the GIL.
 *
 * The recorder has already dealt with torch function modes and __torch_function__ overrides when it calls
 * in, so nothing here may reach one. */
#ifndef BL_FRONTEND_PYTHON_TORCH_BRIDGE_H
#define BL_FRONTEND_PYTHON_TORCH_BRIDGE_H

#include <Python.h>

#include "frontend/trace/reasons.h"
#include "runtime/check.h"
#include "support/map.h"

/* Imports torch and probes what is used of it, once. Returns -1 with an exception that names what is
 * missing. Nothing else here may be called before it has succeeded. */
int bl_torch_initialize(void);

/* For brushless/_torch/attention.py. */
extern PyMethodDef bl_stream_functions[];

/* Tensor or any subclass. */
bool bl_torch_is_tensor(PyObject *object);
/* An immutable value that == compares without effects: a dtype, device, layout, memory format,
 * finfo or iinfo, SDPBackend, torch's version, or a placement or device mesh of DTensor. Its C attributes and
 * methods are pure. */
bool bl_torch_is_value(PyObject *object);
/* Marks an exact wrapper class as one whose dispatch depends on its flattened parts alone. */
int bl_torch_declare_pure(PyObject *wrapper_class);

/* The objects of NumPy that torch takes as arguments. Subclasses are none of them. */
typedef enum bl_numpy_kind {
    BL_NOT_NUMPY,
    BL_NUMPY_ARRAY,
    BL_NUMPY_INTEGER,
    BL_NUMPY_REAL,
    BL_NUMPY_CONSTANT, /* A bool, or a dtype of numbers. */
} bl_numpy_kind;

bl_numpy_kind bl_numpy_kind_of(PyObject *object);

static inline bool bl_is_numpy_number(PyObject *object) {
    bl_numpy_kind kind = bl_numpy_kind_of(object);
    return kind == BL_NUMPY_INTEGER || kind == BL_NUMPY_REAL;
}

/* What torch.from_numpy gives, or None where that would warn or raise. It runs no Python. */
PyObject *bl_torch_borrow_array(PyObject *array);
/* A str that differs whenever a small, dense array's dtype, shape or elements do. None for any other object.
 * It runs no Python either. */
PyObject *bl_numpy_array_state(PyObject *array);
/* The truth of a plain tensor of one element, and otherwise None. Nor does this. */
PyObject *bl_torch_flag_value(PyObject *tensor);

typedef enum bl_torch_callable {
    BL_TORCH_UNKNOWN,
    /* For bl_tensors_call: a function, an aten overload, or a C method or slot of Tensor, unbound. */
    BL_TORCH_OPERATOR,
    /* Given constants, it reads and changes nothing but thread-local state, so the recorder just calls it.
     * This covers pure functions, and the constructors and methods of guards such as DisableTorchFunction. */
    BL_TORCH_THREAD_STATE,
    /* Given constants, it reads a setting that is not thread-local state. A check calls it again to compare.
     */
    BL_TORCH_SETTING,
    /* It changes a setting that no exit may set, so it runs in its place. */
    BL_TORCH_SETTER,
} bl_torch_callable;

/* Takes any callable, types included. A Python function is an operator if it is not to be inlined. */
bl_torch_callable bl_torch_classify(PyObject *callable);

/* All state that changes what operators do, as settings.c lists it: the thread's own, such as grad mode and
 * autocast, and settings such as the default dtype. The stack of torch function modes is not part of it.
 * Equal states have equal bytes. */
typedef struct bl_thread_state {
    uint64_t words[5];
} bl_thread_state;

/* It runs no Python. */
void bl_thread_state_read(bl_thread_state *thread_state);
/* Moves the thread from one state to another, as the calls that were recorded between them did. Settings stay
 * as they are. */
int bl_thread_state_change(const bl_thread_state *from, const bl_thread_state *to);
/* False once a setting has changed, as another thread may make it at any time. */
bool bl_thread_state_has_current_settings(const bl_thread_state *thread_state);
/* True under a dispatch mode, a functorch or forward-AD level, or a JIT trace. */
bool bl_thread_state_is_foreign(const bl_thread_state *thread_state);
/* Whether equal calls must give equal bits. */
bool bl_thread_state_is_deterministic(const bl_thread_state *thread_state);
bool bl_thread_state_is_inference(const bl_thread_state *thread_state);
bool bl_thread_state_is_in_autocast_block(const bl_thread_state *thread_state);
/* The length of the real stack of torch function modes, in a few nanoseconds. */
intptr_t bl_torch_mode_count(void);
/* Whether torch would now call the __torch_function__ of a mode, and that of an argument. */
bool bl_torch_allows_modes(void);
bool bl_torch_allows_overrides(void);
/* Counts as a write to the storage, for frozen weights. It ignores what is no tensor. */
void bl_torch_end_watch(PyObject *tensor);

/* The recorder's number for a value that the segment fetches from outside, or derives from such values. */
typedef int32_t bl_source_id;
enum { BL_NO_SOURCE = -1 };

/* What a tensor recording asks of the recorder. Ints and floats are known by identity: each one that could
 * change is an object of its own. Every int or float whose value is used must go through a hook. */
typedef struct bl_recorder_hooks {
    void *context;
    /* BL_NO_SOURCE for a tensor that the recorder did not fetch. Otherwise its exact type is guarded. */
    bl_source_id (*tensor_source)(void *context, PyObject *tensor);
    /* Whether it is a parameter, or a buffer of a module. */
    bool (*is_module_state)(void *context, bl_source_id tensor);
    /* Whether this size should be a symbol, by the user's options and by earlier calls. Keys below
     * BL_MAX_RANK are axes; larger keys are free for strides. */
    bool (*size_varies)(void *context, bl_source_id tensor, int key, int64_t size);
    /* Symbolic if the int varies. NULL, with the value guarded, if it does not fit. */
    const bl_size *(*integer_size)(void *context, PyObject *integer);
    /* The source of a float that varies. Otherwise BL_NO_SOURCE, with the value guarded. */
    bl_source_id (*real_source)(void *context, PyObject *real);
    /* The int or float in a NumPy scalar, as a new reference. NULL when memory ran out. */
    PyObject *(*number_in)(void *context, PyObject *scalar);
    /* Guards the value of a number, or of data nested to any depth. False if that cannot be done. */
    bool (*specialize)(void *context, PyObject *value);
    /* A new int with the size's hint as its value, that the recorder knows as this size. */
    PyObject *(*new_integer)(void *context, const bl_size *size);
    /* A new float with this value, that changes between calls. A check gets it from `function(tensor,
     * amount)`, where the amount is that of `varying`, if that is a source. NULL if none can. */
    PyObject *(*new_real)(void *context, PyObject *value, PyObject *function, bl_source_id tensor,
                          PyObject *amount, bl_source_id varying);
    /* Reads an instance attribute, such as a wrapper's inner tensor, as the program would. */
    PyObject *(*read_attribute)(void *context, PyObject *object, PyObject *name);
    /* Reports a host call at the user's current line. */
    void (*note)(void *context, const bl_cause *cause);
    /* The user's current line. */
    void (*locate)(void *context, const char **file, int *line);
    /* For labels: text such as "self.weight", valid until the next call. */
    const char *(*source_name)(void *context, bl_source_id source);
    /* Only inside bl_tensors_emit_check: the register that holds the source's PyObject pointer. */
    bl_register (*source_register)(void *context, bl_source_id source);
} bl_recorder_hooks;

typedef struct bl_tensor_options {
    bool freeze;  /* What depends on parameters and buffers alone is kept until they are written. */
    bool debug;   /* Runs the new program beside the real run, and compares. */
    bool exports; /* The recording is for an object file. */
} bl_tensor_options;

/* The tensor work of one segment while it is recorded, and once it is compiled. */
typedef struct bl_tensor_recording bl_tensor_recording;
typedef struct bl_tensor_exit bl_tensor_exit;
typedef struct bl_tensor_program bl_tensor_program;

/* Cheap, since many segments never meet a tensor. NULL when memory ran out. */
bl_tensor_recording *bl_tensors_begin(bl_shapes *shapes, const bl_recorder_hooks *hooks,
                                      const bl_tensor_options *options);
void bl_tensors_end(bl_tensor_recording *recording);

typedef enum bl_tensor_outcome {
    BL_TENSOR_RECORDED, /* It ran for real and is in the segment. *result is a new reference. */
    BL_TENSOR_REFUSED,  /* It has not run, and the recording is as before. *cause says why. */
    /* It ran for real, but the recording is as before, and must end there. *cause says why. *result is a
     * new reference, or NULL with eager's exception. */
    BL_TENSOR_RAN_OUTSIDE,
} bl_tensor_outcome;

/* One torch call. `keywords` may be NULL. The arguments nest in exact tuples, lists, slices and torch.Size.
 * Their leaves are tensors, ints, floats, NumPy's scalars, and constants that are guarded already, which may
 * be arrays. Whatever is in the result, other than tensors and numbers from the hooks, is constant under the
 * guards. */
bl_tensor_outcome bl_tensors_call(bl_tensor_recording *recording, PyObject *callable, PyObject *arguments,
                                  PyObject *keywords, PyObject **result, bl_cause *cause);
typedef enum bl_assumption {
    BL_ASSUMED,          /* It holds now, and a run fails unless it holds then. */
    BL_ASSUMPTION_FALSE, /* The recording is as before, as it is for the next. */
    BL_NOT_ASSUMABLE,
} bl_assumption;

/* For a call such as `tensor.__bool__()` or `tensor.item()`, which need not run if it is known to give
 * `truth`. */
bl_assumption bl_tensors_assume(bl_tensor_recording *recording, PyObject *callable, PyObject *tensor,
                                bool truth);
/* Call it when any torch call has run outside. */
void bl_tensors_note_outside_call(bl_tensor_recording *recording);
/* Reads one of Tensor's C attributes (`shape`, `T`, `data`), or sets it if `value` is not NULL. */
bl_tensor_outcome bl_tensors_attribute(bl_tensor_recording *recording, PyObject *descriptor, PyObject *tensor,
                                       PyObject *value, PyObject **result, bl_cause *cause);
/* A tensor with this one's current values that later writes leave alone, for a log record. It prints as the
 * original does. */
bl_tensor_outcome bl_tensors_snapshot(bl_tensor_recording *recording, PyObject *tensor, PyObject **result,
                                      bl_cause *cause);
/* Around a checkpointed function, in this order. The last is false, with the cause, if the function's work
 * cannot simply be done again. The policy is that of a selective checkpoint, or None. */
bool bl_tensors_can_recompute(bl_tensor_recording *recording);
bool bl_tensors_begin_recomputed(bl_tensor_recording *recording, PyObject *policy);
bool bl_tensors_end_recomputed(bl_tensor_recording *recording, bl_cause *cause);
/* Inside one: eager would not draw the same random numbers when it runs the function again. */
void bl_tensors_forbid_draws(bl_tensor_recording *recording);
/* Before a hook is added to a tensor. False unless an exit can add it, with the same outcome. */
bool bl_tensors_watch_gradient(bl_tensor_recording *recording, PyObject *tensor);
/* Whether gradients are on, and something keeps their passes from being compiled, as saved-tensor hooks do.
 */
bool bl_torch_is_autograd_watched(void);
/* Around the body of a loop or a branch. Meanwhile each real call is made as `watcher(callable, ...)`, and
 * one that needs a gradient or a host call is not recorded. Tensors come in tuples, and false comes with the
 * cause.
 *
 *     a loop     begin, can_enter, add_parameters, its calls, add_loop, add_results, end
 *     a branch   begin, its calls, cut_arm, its other calls, cut_arm, add_branch, add_results, end */
bool bl_tensors_begin_body(bl_tensor_recording *recording, PyObject *watcher);
bool bl_tensors_can_enter_body(bl_tensor_recording *recording, PyObject *examples, bl_cause *cause);
/* The copies of those examples stand for the carried values, and then the slices. */
bool bl_tensors_add_parameters(bl_tensor_recording *recording, PyObject *copies, bl_cause *cause);
bool bl_tensors_cut_arm(bl_tensor_recording *recording, PyObject *outputs, bl_cause *cause);
bool bl_tensors_add_branch(bl_tensor_recording *recording, PyObject *predicate, bl_cause *cause);
bool bl_tensors_add_loop(bl_tensor_recording *recording, PyObject *carried, PyObject *sequences,
                         PyObject *outputs, bool is_reversed, bl_cause *cause);
/* They are new and dense. */
bool bl_tensors_add_results(bl_tensor_recording *recording, PyObject *results, bl_cause *cause);
void bl_tensors_end_body(bl_tensor_recording *recording);
/* Around the outermost call of a transform of torch.func. The first is false if torch must run that. The
 * second is false if the thread's state is not as it was. */
bool bl_tensors_begin_transform(bl_tensor_recording *recording, bool may_specialize);
bool bl_tensors_end_transform(bl_tensor_recording *recording);
/* How many calls have added work, as opposed to reading metadata. */
size_t bl_tensors_operation_count(const bl_tensor_recording *recording);
bool bl_tensors_have_written_input(const bl_tensor_recording *recording);
/* Whether the segment has computed it from constants alone. */
bool bl_is_known_tensor(const bl_tensor_recording *recording, PyObject *tensor);
/* If the tensor is computed from sizes that change and from nothing else, specializes those, so that Python
 * may have its elements. */
bool bl_tensors_make_known(bl_tensor_recording *recording, PyObject *tensor);

/* A rough guess at what the calls so far will cost as kernels, at the recorded sizes. */
typedef struct bl_tensor_cost {
    double nanoseconds;
    double written_elements; /* Of inputs. */
    int stored_contractions; /* Matmuls, convolutions and attentions whose results no fusion would spare. */
} bl_tensor_cost;

bl_tensor_cost bl_tensors_cost(const bl_tensor_recording *recording);
/* Whether it repeats the random draws of a failed run. They are lost if it ends early. */
bool bl_tensors_repeat_draws(const bl_tensor_recording *recording);

/* Notes that the segment could end now, with these distinct tensors, all made in it, still in use. Recording
 * may go on. The recording owns the exit. NULL if one of them cannot be rebuilt, or memory ran out. */
bl_tensor_exit *bl_tensors_mark_exit(bl_tensor_recording *recording, PyObject *const *tensors, size_t count);

/* Compiles the work up to an exit. Ends the recording's use for anything but bl_tensors_emit_check.
 * Under the debug setting, a difference from the real run is BL_INTERNAL_ERROR. */
bl_status bl_tensors_compile(bl_tensor_recording *recording, const bl_tensor_exit *exit, bool call_goes_on,
                             bl_tensor_program **program, bl_error *error);
/* Guards every tensor that was looked at, binds its symbols, and keeps what the program needs. It asks for
 * the registers of floats last, since they may depend on those symbols. The program owns whatever the check
 * points to. The recorder guards thread-local state itself. */
void bl_tensors_emit_check(bl_tensor_recording *recording, bl_tensor_program *program, bl_check *check);

typedef struct bl_tensor_summary {
    int guards, kernels, native_ops, host_ops;
    bool is_repeatable; /* It neither writes an input nor draws random numbers. */
} bl_tensor_summary;

/* What a run does about pending signals while it can still be undone, if not just to run their handlers. */
typedef struct bl_signal_policy {
    /* False to stop the run, with or without an exception. */
    bool (*answer)(struct bl_signal_policy *policy, bool has_finished);
} bl_signal_policy;

/* Whether a run would take the same tensors and floats from what two checks have kept. */
bool bl_tensor_program_has_same_inputs(const bl_tensor_program *program, const intptr_t *kept,
                                       const intptr_t *other);
bl_tensor_summary bl_tensor_program_summarize(const bl_tensor_program *program);
/* Call it straight after its check passed. It takes references to what the check kept, and only then runs
 * Python or releases the GIL. On success, `results` holds a new reference for each tensor of the exit, of the
 * recorded type; Python attributes are the recorder's to set. On failure everything is undone, and either
 * - `*label` is set, for a guard that needs Python and has failed, so that the segment has missed; or
 * - an exception is set, which is the program's, such as that of a signal handler; or
 * - a step has failed or `policy`, which may be NULL, has stopped it, and the next recording on this thread
 * must run the same stretch. The one exception is an error after the last step: it sets `*label` to
 * BL_WRITES_REMAIN if inputs have changed. */
enum { BL_WRITES_REMAIN = -1 };
bool bl_tensor_program_run(const bl_tensor_program *program, const int64_t *symbols, const intptr_t *kept,
                           bl_signal_policy *policy, PyObject **results, int32_t *label);
void bl_tensor_program_destroy(bl_tensor_program *program);

/* Tensors that grow by `cat` from segment to segment: run/roomy_tensors.h says what a driver must do about
 * them. These concern the calling thread. */
bool bl_has_growing_tensors(void);
/* After each segment: lets go of those that have grown into others. */
void bl_forget_outgrown_tensors(void);
void bl_settle_growing_tensors(void);
/* Settles those that have other references than the `private_references` counts, by address. */
void bl_settle_shared_growing_tensors(const bl_map *private_references);
/* Whether code that is given only this object, which may be NULL, could come upon one. */
bool bl_may_reach_growing_tensor(PyObject *object);
/* Otherwise a check that needs one settled fails, so that it costs no copy if another segment fits. */
void bl_let_checks_settle(bool may_settle);
/* A check cannot settle one that is to become a view. If one has just wanted to, this settles them all. */
bool bl_settle_views_for_checks(void);
/* Guards that the source is a plain Tensor, as it was when it was recorded. `program` may be NULL. */
void bl_tensors_guard_class(const bl_tensor_recording *recording, const bl_tensor_program *program,
                            bl_source_id source, bl_check *check, bl_register object, int32_t label);
bool bl_torch_is_plain_tensor(PyObject *object);
/* It takes any object. False when memory ran out. */
bool bl_settle_tensor(PyObject *object);

/* Adds the program's plan, if it has one, to a dict of the form that _native.pyi calls Plans. */
int bl_tensor_program_describe(const bl_tensor_program *program, PyObject *plans);
/* Calls the function, and returns such a dict with every run of a plan that it made on this thread. With a
 * count of cores other than zero, the times are those of runtime/core_model.h. */
PyObject *bl_time_plans(PyObject *function, int core_count);
/* Whether torch's profiler is on. If it is, plans show their steps in it from now on. */
bool bl_is_profiling(void);
/* A range "brushless::NAME" in the profiler. Neither needs the GIL. */
void *bl_range_begin(const char *name);
void bl_range_end(void *range);

#endif
