/* freeze=True on a cached call: gets the plan's packed and folded weights from the weight store, for
 * whichever tensors the call has, as they are now. No guard depends on a weight's identity or contents. */
#ifndef BL_FRONTEND_PYTHON_TORCH_RUN_FROZEN_WEIGHTS_H
#define BL_FRONTEND_PYTHON_TORCH_RUN_FROZEN_WEIGHTS_H

#include "frontend/python/torch/run/program.h"
#include "frontend/python/torch/run/storage_holds.h"
#include "runtime/weight_store.h"

/* Completes `inputs`, which has the addresses of the tensors in `holds`. With no holds, the weights are
 * derived for this run alone. Returns what to release afterwards, or NULL if memory ran out or a folded check
 * failed. */
bl_stored_weight **bl_frozen_weights_acquire(const bl_tensor_program *program, bl_storage_holds *holds,
                                             void **inputs);
void bl_frozen_weights_release(const bl_tensor_program *program, bl_stored_weight **held);

#endif
