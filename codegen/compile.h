/* From a graph to native kernels. */
#ifndef BL_CODEGEN_COMPILE_H
#define BL_CODEGEN_COMPILE_H

#include "ir/graph.h"
#include "runtime/plan.h"

/* A zeroed struct gives the defaults. */
typedef struct bl_compile_options {
    bool verify; /* Verifies the graph after each pass, and the LLVM IR. */
} bl_compile_options;

/* Optimizes the graph in place, and may add shape guards, so compile the check afterwards. The plan does not
 * need the graph. Any thread may call this. */
bl_status bl_compile_graph(bl_graph *graph, const bl_compile_options *options, bl_plan **plan,
                           bl_error *error);

#endif
