/* From a graph to native kernels. */
#ifndef BL_CODEGEN_PIPELINE_COMPILE_H
#define BL_CODEGEN_PIPELINE_COMPILE_H

#include "codegen/kernel.h"
#include "codegen/target.h"
#include "ir/passes/grow_in_place.h"
#include "runtime/plan.h"

/* A zeroed struct gives the defaults. */
typedef struct bl_compile_options {
    bool verify;             /* Verifies the graph after each pass, and the LLVM IR. */
    const bl_target *target; /* NULL for the host's. */
    bool stays_here; /* The code may use what this machine has beyond the target. Loading implies it. */
    bool has_outside_slots; /* A run holds each slot only while it is in use, so large buffers share none. */
    bool folds_constants;   /* What depends on literals and frozen inputs alone is computed ahead of runs. */
    bool is_interruptible;  /* A write to an input can be undone if much work follows it. */
    int thread_count;       /* That tasks are cut for. Zero for this machine's, if the code stays here. */
    const bl_graph_growth *growths; /* The outputs that are to extend inputs in place. */
    int growth_count;
} bl_compile_options;

/* Optimizes the graph in place, and may add shape guards, so compile the check afterwards. The plan does not
 * need the graph. Any thread may call this. */
bl_status bl_compile_graph(bl_graph *graph, const bl_compile_options *options, bl_plan **plan,
                           bl_error *error);

/* The first half of bl_compile_graph, for any target: a plan with no code, whose function i is to be
 * kernels->items[i]. Free the list even after a failure. */
bl_status bl_plan_graph(bl_graph *graph, const bl_compile_options *options, bl_plan **plan,
                        bl_kernel_list *kernels, bl_error *error);
void bl_kernel_list_free(bl_kernel_list *kernels);

#endif
