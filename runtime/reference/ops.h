/* Each operator of the reference evaluator, as plain loops over dense buffers. */
#ifndef BL_RUNTIME_REFERENCE_OPS_H
#define BL_RUNTIME_REFERENCE_OPS_H

#include "ir/graph/graph.h"

/* One node's value in one run. */
typedef struct bl_dense {
    bl_dtype dtype;
    int rank;
    int64_t sizes[BL_MAX_RANK];
    int64_t count;
    void *elements;
    bool *is_written; /* If it is not NULL, a write marks each element that it stores. */
} bl_dense;

/* Fills `result`, which is zeroed, or for a write holds the base. Not for leaves that borrow memory, nor for
 * host calls and their results. */
bl_status bl_reference_compute(const bl_node *node, const bl_dense *const *operands, const int64_t *symbols,
                               const bl_dense *result, bl_error *error);
bl_status bl_reference_size(const bl_size *size, const int64_t *symbols, int64_t *value, bl_error *error);

#endif
