/* The reference evaluator: any graph, with plain loops. It is the oracle for passes and kernels. */
#ifndef BL_RUNTIME_REFERENCE_REFERENCE_H
#define BL_RUNTIME_REFERENCE_REFERENCE_H

#include "ir/graph/graph.h"
#include "runtime/run.h"

/* A position out of bounds is BL_INVALID_GRAPH. After any failure the inputs are unchanged. */
bl_status bl_reference_run(const bl_graph *graph, const bl_run *run, bl_error *error);

#endif
