/* The interpreter's call stack. It never recurses in C, so its whole state is its frames, and it can stop
 * and be rebuilt at any depth. */
#ifndef BL_FRONTEND_PYTHON_INTERPRETER_INTERPRETER_H
#define BL_FRONTEND_PYTHON_INTERPRETER_INTERPRETER_H

#include "frontend/python/cpython/named_objects.h"
#include "frontend/python/cpython/signals.h"
#include "frontend/python/interpreter/call.h"
#include "support/memory.h"

/* What its caller gets when a generator returns: StopIteration, BL_MISSING, or the value of `yield from`. */
typedef enum bl_ending { BL_END_RAISES, BL_END_EXHAUSTS, BL_END_DELEGATES } bl_ending;

typedef struct bl_activation {
    PyObject *owner;
    bl_frame *frame;
    const bl_bytecode *bytecode;
    int offset; /* Of the instruction that runs next, or that waits for a callee. */
    bl_ending ending;
    /* The recorder's: where the frame came from if it is older than the segment, and its loops' trips. */
    struct bl_source *source;
    int trip_count, idle_trip_count;
    size_t operations_at_trip;
    int costly_offset; /* Where it stood during the last costly tensor call. Zero if there was none. */
} bl_activation;

typedef struct bl_interpreter {
    PyThreadState *thread;
    bl_frame *caller; /* The thread's frame when the interpreter started. */
    BL_ARRAY(bl_activation) stack;
    /* The arguments of the current instruction. A frame's slots need not be pointers. */
    PyObject **operands;
    int operand_capacity;
    bool inlines_calls; /* Otherwise an instruction that runs unrecorded leaves its callee to CPython. */
    unsigned ticks;
    bool was_interrupted; /* By a signal or the recursion limit, between instructions. */
    bool defers_signals;  /* A poll runs no handler. */
    /* Called when a pop exposes a frame, before anything touches it. */
    void (*on_expose)(void *context);
    void *context;
    PyObject *result; /* Once the stack is empty: the value, or NULL with an exception. */
} bl_interpreter;

typedef enum bl_step_kind {
    BL_STEP_VALUE,    /* `value` is the instruction's result. */
    BL_STEP_ENTER,    /* `value` owns a frame that will produce the result. */
    BL_STEP_RAISED,   /* An exception is set. */
    BL_STEP_RERAISED, /* The same, and its traceback already has this frame. */
    BL_STEP_RETURN,
    BL_STEP_YIELD,
    BL_STEP_DELEGATE_RETURNED,
    BL_STEP_STOP, /* The recorder's: nothing has happened, and the segment must end here. */
} bl_step_kind;

/* The outcome of an instruction. It owns `value`. */
typedef struct bl_step {
    bl_step_kind kind;
    bl_ending ending;
    PyObject *value;
} bl_step;

/* Takes the result of a CPython call. */
static inline bl_step bl_step_of(PyObject *result) {
    return (bl_step){.kind = result != NULL ? BL_STEP_VALUE : BL_STEP_RAISED, .value = result};
}

static inline bl_step bl_step_borrowing(PyObject *value) {
    return (bl_step){.kind = BL_STEP_VALUE, .value = Py_XNewRef(value)};
}

static inline bl_step bl_step_of_bool(bool value) {
    return bl_step_borrowing(value ? Py_True : Py_False);
}

/* Takes the result of bl_bind. */
static inline bl_step bl_step_entering(PyObject *owner) {
    return owner != NULL && PyFrame_Check(owner) ? (bl_step){.kind = BL_STEP_ENTER, .value = owner}
                                                 : bl_step_of(owner);
}

/* True if the interpreter can resume it with this value, and CPython would not refuse. */
bool bl_can_resume(PyObject *generator, PyObject *value);
bl_step bl_step_resuming(PyObject *generator, PyObject *value, bl_ending ending);

/* Gives an AttributeError that is set its `obj` and `name`, as getattr does. */
void bl_describe_attribute_error(PyObject *receiver, PyObject *name);

static inline bl_activation *bl_interpreter_top(const bl_interpreter *interpreter) {
    return &interpreter->stack.items[interpreter->stack.count - 1];
}

static inline const bl_instruction *bl_current_instruction(const bl_activation *activation) {
    return &activation->bytecode->instructions[activation->offset];
}

void bl_interpreter_start(bl_interpreter *interpreter);
/* The stack must be empty. Returns the result. */
PyObject *bl_interpreter_finish(bl_interpreter *interpreter);

/* Takes the reference over. False with an exception on failure. */
bool bl_interpreter_push(bl_interpreter *interpreter, PyObject *owner, bl_ending ending);
/* Leaves a generator suspended. */
void bl_interpreter_pop(bl_interpreter *interpreter);

/* Applies the outcome of the current instruction: pops its inputs, then delivers, enters or unwinds. */
void bl_interpreter_complete(bl_interpreter *interpreter, bl_step step);
/* Delivers signals, and now and then lets other threads in. False with an exception. */
bool bl_interpreter_poll(bl_interpreter *interpreter);
/* The same, once an instruction has its outcome. An exception takes the place of a value, so it goes to the
 * instruction's own handler. */
bl_step bl_interpreter_poll_after(bl_interpreter *interpreter, bl_step step);
/* Lets CPython run the top frame until it leaves. False, with nothing done, if the frame is a polyfill's,
 * which would then show in tracebacks, or if it stands inside an opcode. */
bool bl_interpreter_hand_over(bl_interpreter *interpreter);
/* The innermost frame that is not a polyfill's, or NULL. */
bl_activation *bl_interpreter_visible_top(const bl_interpreter *interpreter);

#endif
