/* Every reason why some part of a call is not native code. */
#ifndef BL_FRONTEND_TRACE_REASONS_H
#define BL_FRONTEND_TRACE_REASONS_H

typedef enum bl_consequence {
    BL_HOST_CALL,   /* torch runs one operator inside the segment. */
    BL_SPLIT,       /* The segment ends, one step runs for real, and the next starts. No graph break. */
    BL_HOST_SPLIT,  /* A split whose step is a torch call. */
    BL_GRAPH_BREAK, /* The same, but for code that cannot be traced. An error under fullgraph. */
    BL_FALLBACK,    /* The rest of the call, or of one frame, runs uncompiled. */
    BL_RETRACE,     /* Another segment is recorded. */
} bl_consequence;

/* Columns: name, consequence, what happened, what the user can do. */
#define BL_REASONS(X)                                                                                        \
    X(NO_LOWERING, BL_HOST_CALL, "an operator has no native form", "use another operator if it is hot")      \
    X(RANDOM_OPERATOR, BL_HOST_CALL, "torch draws the random numbers", "nothing: a seed gives eager's")      \
    X(REPLAY_MISMATCH, BL_HOST_CALL, "the native form's result differs from eager's in dtype or layout",     \
      "report it")                                                                                           \
    X(DATA_DEPENDENT, BL_HOST_SPLIT, "a size or a number comes from tensor data", "keep it in a tensor")     \
    X(IRREVERSIBLE_OPERATOR, BL_HOST_SPLIT, "an operator cannot be undone", "nothing")                       \
    X(OPAQUE_OPERATOR, BL_HOST_SPLIT, "a torch call cannot run inside a segment", "use another operator")    \
    X(OPAQUE_TENSOR, BL_HOST_SPLIT, "a tensor is not a plain, dense CPU tensor", "see declare_pure")         \
    X(OVERLAPPING_INPUTS, BL_HOST_SPLIT, "a written tensor shares memory with another", "clone one of them") \
    X(EXCEPTION, BL_SPLIT, "an exception leaves the segment", "nothing")                                     \
    X(FOR_REAL, BL_SPLIT, "a step must see the program's real state", "nothing")                             \
    X(SHARED_CALL, BL_SPLIT, "a container that other threads can reach is changed", "nothing")               \
    X(SHARED_STATE, BL_SPLIT, "state that other threads can change is read or updated", "nothing")           \
    X(OUTPUT, BL_SPLIT, "something is printed, logged or warned of", "move it outside if it is hot")         \
    X(FINALIZER, BL_SPLIT, "an object with a finalizer is dropped", "nothing")                               \
    X(LONG_LOOP, BL_SPLIT, "a loop passed the unroll budget", "work on whole tensors")                       \
    X(UNKNOWN_CALL, BL_GRAPH_BREAK, "a C function with unknown effects is called", "move it outside")        \
    X(UNKNOWN_OBJECT, BL_GRAPH_BREAK, "an object's behaviour is hidden in C", "move it outside")             \
    X(UNKNOWN_INSTRUCTION, BL_GRAPH_BREAK, "a statement cannot be recorded", "move it outside")              \
    X(DISABLED, BL_GRAPH_BREAK, "a disabled function is called", "call it outside")                          \
    X(REQUESTED, BL_GRAPH_BREAK, "graph_break() is called", "remove it")                                     \
    X(TENSOR_BRANCH, BL_GRAPH_BREAK, "a branch depends on tensor data", "use torch.where")                   \
    X(TENSOR_ESCAPE, BL_GRAPH_BREAK, "tensor data or autograd state goes to Python", "move it outside")      \
    X(FOREIGN_DEVICE, BL_FALLBACK, "a tensor is not on the CPU", "use torch.compile for that device")        \
    X(FOREIGN_TRANSFORM, BL_FALLBACK, "a dispatch mode, a functorch level or a JIT trace is active",         \
      "call the function outside it")                                                                        \
    X(TRACE_FUNCTION, BL_FALLBACK, "a debugger or another trace function is active", "nothing")              \
    X(NO_TENSOR_WORK, BL_FALLBACK, "the code holds no tensor work", "compile the part that does")            \
    X(KEEPS_MISSING, BL_FALLBACK, "the guards keep failing", "see the retraces for what changes")            \
    X(DETERMINISTIC, BL_FALLBACK, "deterministic mode needs the first call's bits, and they were eager's",   \
      "call graph_break() before this line")                                                                 \
    X(TOO_DEEP, BL_FALLBACK, "calls are nested too deeply", "compile an inner function")                     \
    X(COMPILER_FAILURE, BL_FALLBACK, "the compiler failed", "report it")                                     \
    X(GUARD_FAILED, BL_RETRACE, "a guard failed", "keep it the same between calls, or mark_dynamic")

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
