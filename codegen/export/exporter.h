/* An object while it is built.
 *
 * Each trace is planned for each CPU as it is added, with its weights frozen. Nothing is emitted until all
 * are there, since only then is it known which forms of a weight the plans read. What is emitted is the
 * kernels, the tables of runtime/standalone/object.h, and functions that compute sizes. */
#ifndef BL_CODEGEN_EXPORT_EXPORTER_H
#define BL_CODEGEN_EXPORT_EXPORTER_H

#include "codegen/export/export.h"
#include "codegen/kernel.h"
#include "codegen/llvm/emitter.h"
#include "ir/graph/builder.h"
#include "runtime/standalone/object.h"
#include "runtime/steps.h"
#include "support/os/publish.h"

enum { BL_MOST_EXPORTED_CPUS = 8, BL_NO_WEIGHT = -1 };

typedef struct bl_export_system {
    const char *name;
    const char *triple; /* With the next, NULL if it takes any target as it is. */
    const struct bl_instruction_set *instructions;
    void (*adapt)(const bl_module *module); /* Changes the finished module. May be NULL. */
} bl_export_system;

/* A kind of CPU that the object has code for. An extended one comes just before its plain one. */
typedef struct bl_export_cpu {
    bl_target target; /* With the system's triple, and only the rows of the table that it may use. */
    bool is_extended, is_used;
} bl_export_cpu;

/* A tensor of the model, or a value that is derived from earlier weights. */
typedef struct bl_export_weight {
    size_t bytes;
    const void *data;      /* A copy. Of a derived one, NULL until it is computed. */
    uint64_t form;         /* Of a tensor: a hash of its dtype, shape and strides. */
    bl_derived_weight row; /* Of a derived one. Its operands are weights, and a plan owns its derivation. */
    bool stays_plain;      /* Plans would want several forms of it, so they get no other. */
    int32_t place;         /* Among the object's weights, or BL_NO_WEIGHT if it is not stored. */
} bl_export_weight;

/* One trace for one CPU. */
typedef struct bl_export_plan {
    bl_plan *plan; /* NULL if an extended CPU would gain nothing. The next one's plan then serves. */
    bl_kernel_list kernels;
    int32_t *weights; /* For each of its inputs: a weight, or BL_NO_WEIGHT. */
} bl_export_plan;

typedef struct bl_kept_trace {
    bl_graph *graph;
    bl_export_input *inputs;
    BL_ARRAY(int32_t) weights; /* As a plan's, for the inputs of the graph. */
    bl_export_plan plans[BL_MOST_EXPORTED_CPUS];
    /* Once it has been planned. */
    bl_shape_guard *guards;
    size_t guard_count;
    int64_t *symbols; /* Room for their values. */
} bl_kept_trace;

/* What the caller's tensor must be, whichever trace runs. */
typedef struct bl_export_port {
    const char *name;
    bl_dtype dtype;
    int rank;
    uint64_t flags;
    int32_t start; /* The weight that state starts as. */
} bl_export_port;

typedef struct bl_emitted_kernel {
    const bl_kernel *kernel;
    int level; /* Of its target. */
    LLVMValueRef function;
} bl_emitted_kernel;

typedef BL_ARRAY(char) bl_export_text;
typedef BL_ARRAY(bl_file_piece) bl_file_pieces;

struct bl_exporter {
    const char *path, *name;
    const bl_export_system *system;
    bl_export_cpu cpus[BL_MOST_EXPORTED_CPUS]; /* The best first. */
    size_t cpu_count;
    bool has_weight_file;
    bl_arena arena;

    BL_ARRAY(bl_export_port) ports; /* The inputs, then the outputs. */
    size_t input_count;
    BL_ARRAY(bl_kept_trace *) traces;
    /* All that were ever made, which weights and the frontend's tensors may point into. */
    BL_ARRAY(bl_graph *) graphs;
    BL_ARRAY(bl_plan *) plans;

    BL_ARRAY(bl_export_weight) weights;
    bl_map weight_numbers;    /* By a hash of what identifies each. */
    BL_ARRAY(int32_t) stored; /* The weights, by their places. */
    bl_weight_table derived;
    bl_stored_weight **held; /* The values of its rows. */
    bl_weight_file_header file_header;

    bl_module module;
    bl_emitter emitter; /* For one function after another. */
    BL_ARRAY(bl_emitted_kernel) kernels;
    bl_map constants; /* Globals by their contents, which LLVM interns. */
    bool is_out_of_memory;
};

static inline bl_status bl_export_no_memory(bl_error *error) {
    return bl_fail(error, BL_OUT_OF_MEMORY, "no memory to export");
}

/* Zeroed memory that lasts as long as the exporter. NULL, and `is_out_of_memory`, if there is none. */
static inline void *bl_export_allocate(bl_exporter *exporter, size_t bytes) {
    void *memory = bl_arena_allocate(&exporter->arena, bytes + 1);
    exporter->is_out_of_memory |= memory == NULL;
    return memory;
}

static inline const bl_shape *bl_port_shape(const bl_exporter *exporter, const bl_kept_trace *trace,
                                            size_t port) {
    return port < exporter->input_count ? &trace->inputs[port].shape
                                        : &trace->graph->outputs.items[port - exporter->input_count]->shape;
}

/* The caller's input that is this one of the graph, or -1. */
static inline int bl_port_of_input(const bl_exporter *exporter, const bl_kept_trace *trace, int graph_input) {
    for (size_t port = 0; port < exporter->input_count; port++)
        if (trace->inputs[port].index == graph_input)
            return (int)port;
    return -1;
}

/* platforms.c: sets the system and the CPUs. */
bl_status bl_export_choose_platform(bl_exporter *exporter, const bl_export_settings *settings,
                                    bl_error *error);

/* trace.c */
/* Plans it for each CPU, perhaps anew. */
bl_status bl_export_plan_trace(bl_exporter *exporter, bl_kept_trace *trace, bl_error *error);
void bl_kept_trace_free(bl_kept_trace *trace);

/* requirements.c: makes the message of each check on data name the inputs that it is about. */
bl_status bl_export_word_requirements(const bl_exporter *exporter, const bl_kept_trace *trace,
                                      bl_error *error);

/* weights.c. The two that return a weight give BL_NO_WEIGHT when memory ran out. */
/* The same elements at the same address are one weight. */
int32_t bl_export_add_tensor(bl_exporter *exporter, const bl_export_tensor *tensor, bl_dtype dtype,
                             size_t bytes);
/* `weights` has those of the inputs that are the row's operands. */
int32_t bl_export_add_derived(bl_exporter *exporter, const bl_derived_weight *row, const int32_t *weights);
/* Decides which weights are stored, planning again where one would be stored twice, and computes them. */
bl_status bl_export_settle_weights(bl_exporter *exporter, bl_error *error);
void bl_export_free_weights(bl_exporter *exporter);

/* weight_file.c */
uint64_t bl_hash_tensor_form(const bl_export_tensor *tensor, bl_dtype dtype);
uint64_t bl_hash_arithmetic(const bl_graph *graph);
/* Completes `file_header`, and gives the offset of each stored weight. False when memory ran out. */
bool bl_export_lay_out_file(bl_exporter *exporter, uintptr_t *offsets, bl_file_pieces *pieces);

/* sizes.c */
/* Fixes each symbol that no input's size gives. */
void bl_export_fix_loose_symbols(const bl_exporter *exporter, const bl_kept_trace *trace);
/* A bl_size_function. */
LLVMValueRef bl_export_emit_sizes(bl_exporter *exporter, const bl_kept_trace *trace,
                                  const bl_size *const *sizes, size_t count);
/* For each symbol, text such as "tokens.shape[1]", or NULL. NULL when memory ran out. */
const char **bl_export_name_symbols(bl_exporter *exporter, const bl_kept_trace *trace);

/* steps.c: emits the plan's kernels, and gives the address of a copy of its step table. */
bl_status bl_export_emit_plan(bl_exporter *exporter, const bl_kept_trace *trace, size_t cpu,
                              LLVMValueRef *result, bl_error *error);

/* object.c */
/* The function NAME_`name`. */
typedef struct bl_export_entry {
    const char *name, *parameters, *comment;
} bl_export_entry;
extern const bl_export_entry bl_export_entries[]; /* The last has no name. */
/* Starts an internal function for the baseline CPU, which can run before the test of the CPU. */
LLVMValueRef bl_export_begin_function(bl_emitter *emitter, const char *name, const bl_prototype *prototype);
/* Fills the empty module. `offsets` are those in the weight file, if there is one. */
bl_status bl_export_emit_object(bl_exporter *exporter, const uintptr_t *offsets, bl_error *error);

/* header.c */
void bl_export_write_header(bl_exporter *exporter, bl_export_text *header);

#endif
