/* What the recorder answers when a tensor recording asks. */
#ifndef BL_FRONTEND_PYTHON_RECORDER_TENSOR_HOOKS_H
#define BL_FRONTEND_PYTHON_RECORDER_TENSOR_HOOKS_H

#include "frontend/python/recorder/core/recorder.h"

bl_recorder_hooks bl_tensor_hooks(bl_recorder *recorder);

#endif
