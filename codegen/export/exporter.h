/* An object while it is built: its kernels, and the functions that check the arguments and call them.
 *
 * Those functions take 64-bit integers and pointers, and return a 32-bit status. They are compiled for the
 * baseline CPU, so that the object can refuse a CPU that cannot run its kernels. */
#ifndef BL_CODEGEN_EXPORT_EXPORTER_H
#define BL_CODEGEN_EXPORT_EXPORTER_H

#include "codegen/export/export.h"
#include "codegen/kernel.h"
#include "codegen/llvm/emitter.h"
#include "runtime/steps.h"

/* What the caller's tensors must be, whichever trace runs. */
typedef struct bl_export_port {
    bl_dtype dtype;
    int rank;
    bool is_written;
} bl_export_port;

/* Binds the symbols and tests the guards. */
#define BL_BIND_PARAMETERS(X)                                                                                \
    X(BL_BIND_INPUTS, POINTER)                                                                               \
    X(BL_BIND_SYMBOLS, POINTER)
BL_DECLARE_PROTOTYPE(bl_bind_prototype, BL_BIND_PARAMETERS);

/* Stores the sizes of all the outputs, in a row. */
#define BL_MEASURE_PARAMETERS(X)                                                                             \
    X(BL_MEASURE_SYMBOLS, POINTER)                                                                           \
    X(BL_MEASURE_SIZES, POINTER)
BL_DECLARE_PROTOTYPE(bl_measure_prototype, BL_MEASURE_PARAMETERS);

/* Runs the plan. */
#define BL_RUN_STEPS_PARAMETERS(X)                                                                           \
    X(BL_RUN_STEPS_SYMBOLS, POINTER)                                                                         \
    X(BL_RUN_STEPS_SPANS, POINTER) /* For each tensor its first address and its end. */                      \
    X(BL_RUN_STEPS_HOST, POINTER)
BL_DECLARE_PROTOTYPE(bl_run_steps_prototype, BL_RUN_STEPS_PARAMETERS);

/* One trace's functions, with the prototypes above. */
typedef struct bl_export_variant {
    LLVMValueRef bind, measure, run;
} bl_export_variant;

typedef struct bl_emitted_kernel {
    bl_kernel *kernel;
    LLVMValueRef function;
} bl_emitted_kernel;

typedef BL_ARRAY(char) bl_export_text;

struct bl_exporter {
    const char *path, *name;
    bl_module module;
    bl_emitter emitter; /* For one function after another. */
    bl_arena arena;
    BL_ARRAY(bl_export_port) ports; /* The inputs, then the outputs. */
    int input_count, most_symbols;
    BL_ARRAY(bl_export_variant) variants;
    BL_ARRAY(bl_emitted_kernel) kernels;
    bl_map constants; /* Globals by their contents, which LLVM interns. */
    size_t constant_bytes;
    LLVMValueRef executor;      /* bl_run_standalone */
    bl_export_text description; /* For the header. */
    bool is_out_of_memory;
};

/* export.c: starts an internal function for the baseline CPU, and returns it. */
LLVMValueRef bl_export_begin_function(bl_emitter *emitter, const char *name, const bl_prototype *prototype);

/* link_executor.c: sets `executor`, in a module that is still empty. */
bl_status bl_export_link_executor(bl_exporter *exporter, bl_error *error);

/* trace.c */
bl_status bl_export_emit_bind(bl_exporter *exporter, const bl_export_trace *trace, LLVMValueRef *function,
                              bl_error *error);
LLVMValueRef bl_export_emit_measure(bl_exporter *exporter, const bl_graph *graph);
/* Fixes each symbol that no input's size gives. */
void bl_export_fix_loose_symbols(const bl_export_trace *trace);

/* What stands in the module for a plan's functions and constants. */
typedef struct bl_export_code {
    LLVMValueRef *functions, *constants;
    size_t function_count;
} bl_export_code;

/* steps.c */
LLVMValueRef bl_export_emit_run(bl_exporter *exporter, const bl_export_trace *trace, const bl_plan *plan,
                                const bl_export_code *code);

/* entry.c: NAME_check, NAME_shapes and NAME_run. */
void bl_export_emit_entries(bl_exporter *exporter);

/* header.c */
bl_status bl_export_describe(bl_exporter *exporter, const bl_export_trace *trace, bl_error *error);
void bl_export_write_header(bl_exporter *exporter, bl_export_text *header);

#endif
