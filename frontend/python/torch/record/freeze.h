/* freeze=True at compile time. run/frozen_weights.h is the other half. */
#ifndef BL_FRONTEND_PYTHON_TORCH_RECORD_FREEZE_H
#define BL_FRONTEND_PYTHON_TORCH_RECORD_FREEZE_H

#include "frontend/python/torch/record/recording.h"

/* Before compilation: marks as frozen the parameters and buffers that the segment only reads. */
void bl_freeze_inputs(const bl_tensor_recording *recording, const bl_tensor_program *program);
/* After it: makes room for the derived weights among the plan's inputs, and computes them, so that the first
 * cached call is as quick as the rest. */
void bl_prepare_frozen_weights(bl_tensor_recording *recording, bl_tensor_program *program);

#endif
