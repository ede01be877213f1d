/* Autocast casts a weight once for each outermost block, and goes on using that cast even if the weight is
 * written. Kernels cast the present values. Where the two would differ, a segment runs in eager. */
#ifndef BL_FRONTEND_PYTHON_TORCH_ABI_CAST_CACHE_H
#define BL_FRONTEND_PYTHON_TORCH_ABI_CAST_CACHE_H

#include "frontend/python/torch/abi/api.h"

/* The state of a weight when its cached cast was last found to be current. */
typedef struct bl_checked_cast {
    const bl_tensor_impl *weight;
    uint64_t epoch;
    uint32_t version;
} bl_checked_cast;

/* The cache refers to each weight weakly, and little else does. So false means that it has no cast of this
 * one. */
static inline bool bl_may_have_cached_cast(const bl_tensor_impl *weight) {
    return (weight->weak_count & INT32_MAX) > 1;
}

/* Whether autocast, in the state of a recorded call, would see other values than the weight has. Unless
 * `checked` shows that nothing has changed, it compares them, which runs Python and may leave the program's
 * exception. */
bool bl_cached_cast_is_stale(PyObject *weight, const bl_thread_state *recorded, bl_checked_cast *checked);

#endif
