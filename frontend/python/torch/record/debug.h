/* The debug setting: a new program runs on copies of the recorded call's inputs, and must give what eager
 * gave. */
#ifndef BL_FRONTEND_PYTHON_TORCH_RECORD_DEBUG_H
#define BL_FRONTEND_PYTHON_TORCH_RECORD_DEBUG_H

#include "frontend/python/torch/record/exit.h"

typedef struct bl_comparison bl_comparison;
/* Takes what is needed of the graph before compilation changes it. NULL when memory ran out. */
bl_comparison *bl_comparison_prepare(bl_tensor_recording *recording, const bl_tensor_exit *exit);
bl_status bl_comparison_run(const bl_comparison *comparison, bl_tensor_recording *recording,
                            const bl_tensor_program *program, bl_error *error);

#endif
