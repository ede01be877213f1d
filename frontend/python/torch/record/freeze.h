/* freeze=True: treats parameters as constants. */
#ifndef BL_FRONTEND_PYTHON_TORCH_RECORD_FREEZE_H
#define BL_FRONTEND_PYTHON_TORCH_RECORD_FREEZE_H

#include "frontend/python/torch/record/recording.h"

void bl_freeze_parameters(const bl_tensor_recording *recording, bl_tensor_program *program);

#endif
