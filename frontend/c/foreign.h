/* Calls from traced code to C functions: host calls between kernels, and effects after them. */
#ifndef BL_FRONTEND_C_FOREIGN_H
#define BL_FRONTEND_C_FOREIGN_H

#include "frontend/c/signature.h"
#include "ir/graph/graph.h"
#include "runtime/run.h"

typedef struct bl_foreign_tensor {
    bl_dtype dtype;
    bl_shape shape;
} bl_foreign_tensor;

typedef struct bl_foreign_call {
    bl_c_function function;
    bl_signature signature;
    bl_c_argument arguments[BL_MAX_PARAMETERS]; /* A tensor's points to a bl_foreign_tensor. */
    bool is_effect;
    int first_output; /* An effect's tensors are outputs of the graph, in a row. */
} bl_foreign_call;

/* A zeroed struct is empty. A host call's number is its index. */
typedef struct bl_foreign_calls {
    BL_ARRAY(bl_foreign_call *) calls;
    bl_arena arena;
    int output_count; /* Of all the effects. */
} bl_foreign_calls;

/* Runs a plan or a graph, as `engine` says, and then the effects. It fills in the run's host call, and its
 * outputs if there are effects. */
typedef bl_status (*bl_engine)(const void *program, const bl_run *run, bl_error *error);
bl_status bl_foreign_run(const bl_foreign_calls *foreign, bl_engine engine, const void *program, bl_run run,
                         bl_error *error);
void bl_foreign_free(bl_foreign_calls *foreign);

#endif
