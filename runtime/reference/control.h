/* Loops and branches in the reference evaluator. */
#ifndef BL_RUNTIME_REFERENCE_CONTROL_H
#define BL_RUNTIME_REFERENCE_CONTROL_H

#include "ir/graph/control.h"
#include "runtime/run.h"

/* The buffers are as those of a host call. */
bl_status bl_reference_control(const bl_node *node, const int64_t *symbols, void *const *operands,
                               void *const *results, int result_count, bl_error *error);

#endif
