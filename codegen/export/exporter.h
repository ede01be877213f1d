/* An object while it is built, and the small vocabulary in which its own functions are emitted.
 *
 * Those functions take 64-bit integers and pointers, and return a 32-bit status. They are compiled for the
 * baseline CPU, so that the object can refuse a CPU that cannot run its kernels. */
#ifndef BL_CODEGEN_EXPORT_EXPORTER_H
#define BL_CODEGEN_EXPORT_EXPORTER_H

#include "codegen/export/export.h"
#include "codegen/kernel.h"
#include "codegen/llvm/module.h"
#include "runtime/steps.h"

/* What the caller's tensors must be, whichever trace runs. */
typedef struct bl_export_port {
    bl_dtype dtype;
    int rank;
    bool is_written;
} bl_export_port;

/* One trace's functions. */
typedef struct bl_export_variant {
    LLVMValueRef bind;    /* (inputs, symbols): binds the symbols and tests the guards. */
    LLVMValueRef measure; /* (symbols, sizes): stores the sizes of all the outputs, in a row. */
    LLVMValueRef run;     /* (symbols, spans, host): each port has a span, its first and last address. */
} bl_export_variant;

typedef struct bl_emitted_kernel {
    bl_kernel *kernel;
    LLVMValueRef function;
} bl_emitted_kernel;

typedef BL_ARRAY(char) bl_export_text;

struct bl_exporter {
    const char *path, *name;
    bl_module module;
    bl_arena arena;
    BL_ARRAY(bl_export_port) ports; /* The inputs, then the outputs. */
    int input_count, most_symbols;
    BL_ARRAY(bl_export_variant) variants;
    BL_ARRAY(bl_emitted_kernel) kernels;
    bl_map constants; /* Globals by their contents, which LLVM interns. */
    size_t constant_bytes;
    LLVMValueRef launch;
    bl_export_text description; /* For the header. */
    bool is_out_of_memory;
};

/* vocabulary.c. `parameters` has p for each pointer and i for each integer. */
LLVMTypeRef bl_export_type(const bl_module *module, LLVMTypeRef result, const char *parameters);
LLVMValueRef bl_export_begin_function(bl_module *module, const char *name, const char *parameters);
LLVMValueRef bl_export_parameter(const bl_module *module, unsigned index);
LLVMValueRef bl_export_call(const bl_module *module, LLVMValueRef function, LLVMValueRef *arguments);
LLVMValueRef bl_export_word(const bl_module *module, int64_t value);
LLVMValueRef bl_export_status(const bl_module *module, bl_status status);
LLVMValueRef bl_export_compare(const bl_module *module, LLVMValueRef left, LLVMIntPredicate predicate,
                               LLVMValueRef right);
LLVMValueRef bl_export_stack_words(const bl_module *module, size_t count);
LLVMValueRef bl_export_field(const bl_module *module, LLVMValueRef base, size_t offset);
LLVMValueRef bl_export_load(const bl_module *module, LLVMTypeRef type, LLVMValueRef base, size_t offset);
LLVMValueRef bl_export_load_word(const bl_module *module, LLVMValueRef words, size_t index);
void bl_export_store(const bl_module *module, LLVMValueRef base, size_t offset, LLVMValueRef value);
void bl_export_store_word(const bl_module *module, LLVMValueRef words, size_t index, LLVMValueRef value);
LLVMBasicBlockRef bl_export_block(const bl_module *module);
/* Goes on in a block that runs only if the condition holds, and returns the block that follows it. */
LLVMBasicBlockRef bl_export_if(const bl_module *module, LLVMValueRef condition);
void bl_export_end_if(const bl_module *module, LLVMBasicBlockRef after);
void bl_export_return_if(const bl_module *module, LLVMValueRef condition, LLVMValueRef status);
/* Returns a status other than BL_OK. */
void bl_export_try(const bl_module *module, LLVMValueRef status);

/* trace.c. `functions` and `constants` are the plan's. */
bl_status bl_export_emit_bind(bl_exporter *exporter, const bl_export_trace *trace, LLVMValueRef *function,
                              bl_error *error);
LLVMValueRef bl_export_emit_measure(bl_exporter *exporter, const bl_graph *graph);
/* Fixes each symbol that no input's size gives. */
void bl_export_fix_loose_symbols(const bl_export_trace *trace);

/* steps.c */
LLVMValueRef bl_export_emit_run(bl_exporter *exporter, const bl_export_trace *trace, const bl_plan *plan,
                                const LLVMValueRef *functions, const LLVMValueRef *constants);

/* entry.c: NAME_check, NAME_shapes and NAME_run. */
void bl_export_emit_entries(bl_exporter *exporter);
/* cpu.c: a function of no parameters. It returns BL_UNSUPPORTED if the CPU lacks the target's features. */
LLVMValueRef bl_export_emit_cpu_test(bl_module *module);

/* header.c */
bl_status bl_export_describe(bl_exporter *exporter, const bl_export_trace *trace, bl_error *error);
void bl_export_write_header(bl_exporter *exporter, bl_export_text *header);

/* files.c. `stem` is the path without ".o" or ".h". */
bl_status bl_export_write_files(const char *stem, const bl_object *code, const bl_export_text *text,
                                bl_error *error);

#endif
