/* Turns a recording and one of its exits into a program. */
#ifndef BL_FRONTEND_PYTHON_TORCH_RECORD_COMPILE_H
#define BL_FRONTEND_PYTHON_TORCH_RECORD_COMPILE_H

#include "frontend/python/torch/record/exit.h"

/* Compiles the recording's graph, which has its outputs. */
bl_status bl_program_compile_plan(bl_tensor_recording *recording, bl_tensor_program *program,
                                  bl_error *error);

#endif
