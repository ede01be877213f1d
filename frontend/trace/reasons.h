/* Every reason why some part of a call is not native code. */
#ifndef BL_FRONTEND_TRACE_REASONS_H
#define BL_FRONTEND_TRACE_REASONS_H

typedef enum bl_consequence {
    BL_HOST_CALL,   /* torch runs one operator inside the segment. */
    BL_SPLIT,       /* The segment ends, one instruction runs unrecorded, and the next segment starts. */
    BL_HOST_SPLIT,  /* A split whose instruction is a torch call. */
    BL_GRAPH_BREAK, /* A split for code that cannot be traced. An error under fullgraph. */
    BL_FALLBACK,    /* The rest of the call, or of one frame, runs uncompiled. */
    BL_RETRACE,     /* Another segment is recorded. */
} bl_consequence;

#define BL_MOVE_IT "move it out of the compiled function"
#define BL_MOVE_IT_IF_HOT "if this line runs often, " BL_MOVE_IT

/* Columns: name, consequence, what happened, and what the user can do, which may be nothing. Users read the
 * last two, and a cause's detail, so those use none of our own terms. */
#define BL_REASONS(X)                                                                                        \
    X(NO_LOWERING, BL_HOST_CALL, "an operator has no native kernel", "if it is slow, use another operator")  \
    X(RANDOM_OPERATOR, BL_HOST_CALL, "torch draws the random numbers, so that a seed gives eager's", "")     \
    X(REPLAY_MISMATCH, BL_HOST_CALL, "the native result would differ from eager's in dtype or layout",       \
      "report it as a bug")                                                                                  \
    X(DATA_DEPENDENT, BL_HOST_SPLIT, "a size or a number comes from tensor data",                            \
      "keep it in a tensor of a fixed shape")                                                                \
    X(IRREVERSIBLE_OPERATOR, BL_HOST_SPLIT, "an operator may have side effects", "")                         \
    X(OPAQUE_OPERATOR, BL_HOST_SPLIT, "a torch call must run in eager mode",                                 \
      "if it is slow, use another operator")                                                                 \
    X(OPAQUE_TENSOR, BL_HOST_SPLIT, "a tensor is not a plain, dense CPU tensor",                             \
      "use a plain tensor, or for a subclass see declare_pure")                                              \
    X(OVERLAPPING_INPUTS, BL_HOST_SPLIT, "a written tensor shares memory with another", "clone one of them") \
    X(SCRIPTED, BL_HOST_SPLIT, "TorchScript runs a function",                                                \
      "remove torch.jit.script, so that it is compiled too")                                                 \
    X(EXCEPTION, BL_SPLIT, "an exception is raised or handled", "")                                          \
    X(UNRECORDED, BL_SPLIT, "Python must run this step itself", "")                                          \
    X(RANDOM_DRAW, BL_SPLIT, "Python or NumPy draws the random numbers, so that a seed gives eager's", "")   \
    X(CHECKPOINT, BL_SPLIT, "torch must do this activation checkpointing itself", "")                        \
    X(FORWARD_MODE, BL_SPLIT, "torch computes jvp, jacfwd and hessian itself",                               \
      "use jacrev, which is compiled")                                                                       \
    X(CONTROL_FLOW, BL_SPLIT,                                                                                \
      "torch.cond, one of torch's loops or flex_attention cannot be compiled as one",                        \
      "keep its function free of side effects, random numbers and gradients")                                \
    X(SHARED_CALL, BL_SPLIT, "an object that other threads can reach is changed", BL_MOVE_IT_IF_HOT)         \
    X(SHARED_STATE, BL_SPLIT, "a variable that other threads can change is read or updated",                 \
      BL_MOVE_IT_IF_HOT)                                                                                     \
    X(OUTPUT, BL_SPLIT, "something is printed, logged or warned of", BL_MOVE_IT_IF_HOT)                      \
    X(FINALIZER, BL_SPLIT, "an object with a finalizer is created or dropped", "")                           \
    X(LONG_LOOP, BL_SPLIT, "a loop is too long to unroll", "work on whole tensors")                          \
    X(CHANGING_LOOP, BL_SPLIT, "a loop's length keeps changing, so each trip runs by itself",                \
      "use torch's scan or a recurrent layer")                                                               \
    X(LONG_WORK, BL_SPLIT, "long work with writes pauses, so that signal handlers can run", "")              \
    X(UNKNOWN_CALL, BL_GRAPH_BREAK, "a C function with unknown effects is called", BL_MOVE_IT)               \
    X(UNKNOWN_OBJECT, BL_GRAPH_BREAK, "an object's behaviour is hidden in C", BL_MOVE_IT)                    \
    X(NUMPY, BL_GRAPH_BREAK, "NumPy works on data that can change",                                          \
      "use torch's operators, or keep the result in a buffer")                                               \
    X(UNKNOWN_INSTRUCTION, BL_GRAPH_BREAK, "a statement cannot be traced", BL_MOVE_IT)                       \
    X(DISABLED, BL_GRAPH_BREAK, "a disabled function is called", BL_MOVE_IT)                                 \
    X(REQUESTED, BL_GRAPH_BREAK, "graph_break() is called", "remove it")                                     \
    X(TENSOR_BRANCH, BL_GRAPH_BREAK, "a branch depends on tensor data", "use torch.where or torch.cond")     \
    X(TENSOR_ESCAPE, BL_GRAPH_BREAK, "tensor data or autograd state goes to Python", BL_MOVE_IT)             \
    X(FOREIGN_DEVICE, BL_FALLBACK, "a tensor is not on the CPU", "use torch.compile for that device")        \
    X(FOREIGN_TRANSFORM, BL_FALLBACK, "a dispatch mode, a torch.func transform or a JIT trace is active",    \
      "call the function outside it")                                                                        \
    X(TRACE_FUNCTION, BL_FALLBACK, "a debugger or another trace function is active", "")                     \
    X(NO_TENSOR_WORK, BL_FALLBACK, "the code does little or no tensor work", "compile the part that does")   \
    X(KEEPS_MISSING, BL_FALLBACK, "the guards keep failing",                                                 \
      "keep what changes fixed, or pass it as a tensor")                                                     \
    X(DETERMINISTIC, BL_FALLBACK, "deterministic mode needs the first call's bits, and they were eager's",   \
      "call graph_break() before this line")                                                                 \
    X(TOO_DEEP, BL_FALLBACK, "calls are nested too deeply", "compile an inner function")                     \
    X(COMPILER_FAILURE, BL_FALLBACK, "the compiler failed", "report it as a bug")                            \
    X(GUARD_FAILED, BL_RETRACE, "a guard failed", "if this repeats, keep it the same between calls")

#define BL_REASON_ENUM(name, consequence, text, advice) BL_REASON_##name,
typedef enum bl_reason { BL_REASONS(BL_REASON_ENUM) BL_REASON_COUNT } bl_reason;

typedef struct bl_reason_info {
    const char *name;
    bl_consequence consequence;
    const char *text, *advice;
} bl_reason_info;

extern const bl_reason_info bl_reason_table[BL_REASON_COUNT];

/* A reason, and the name of what caused it. */
typedef struct bl_cause {
    bl_reason reason;
    char detail[252];
} bl_cause;

#endif
