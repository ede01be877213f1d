/* Under torch.use_deterministic_algorithms, equal calls must give equal bits. But the first call runs in
 * eager, and kernels round differently. So a newly compiled segment runs once more on the recorded call's
 * inputs, and the tensors that the user's program already holds *adopt* its results and their grad_fn. */
#ifndef BL_FRONTEND_PYTHON_TORCH_RECORD_DETERMINISM_H
#define BL_FRONTEND_PYTHON_TORCH_RECORD_DETERMINISM_H

#include "frontend/python/torch/record/call.h"
#include "frontend/python/torch/record/exit.h"

/* Before the real call: copies the inputs that it may write. */
void bl_keep_originals(const bl_recorded_call *call);
/* The same. False, with the cause, for a call with effects
 * that would likely be found to be a split only when they have happened. */
bool bl_prepare_to_run_again(const bl_recorded_call *call);
/* False if the recorded call has gone on from eager's results, or the run has failed. Nothing has changed
 * then.
 */
bool bl_adopt_results(bl_tensor_recording *recording, const bl_tensor_exit *exit, bl_tensor_program *program);

#endif
