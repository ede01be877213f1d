/* Under torch.use_deterministic_algorithms, equal calls must give equal bits. Kernels round otherwise than
 * eager, which runs the call that records. So when a segment has been compiled, it runs once more on the
 * recorded call's inputs, and the tensor objects that the program holds take over its results and their place
 * in autograd's graph. */
#ifndef BL_FRONTEND_PYTHON_TORCH_RECORD_DETERMINISM_H
#define BL_FRONTEND_PYTHON_TORCH_RECORD_DETERMINISM_H

#include "frontend/python/torch/record/call.h"
#include "frontend/python/torch/record/exit.h"

/* Before the real call: copies the inputs that it may write. False, with the cause, for a call with effects
 * that would likely be found to be a split only when they have happened. */
bool bl_prepare_to_run_again(const bl_recorded_call *call);
/* False if the recorded call has gone on from eager's results, or the run has failed. Nothing has changed
 * then.
 */
bool bl_adopt_results(bl_tensor_recording *recording, const bl_tensor_exit *exit, bl_tensor_program *program);

#endif
