/* Recording one instruction. */
#ifndef BL_FRONTEND_PYTHON_RECORDER_INSTRUCTIONS_H
#define BL_FRONTEND_PYTHON_RECORDER_INSTRUCTIONS_H

#include "frontend/python/recorder/core/recorder.h"

/* As bl_execute, and notes what the instruction reads and writes. */
bl_step bl_record_instruction(bl_recorder *recorder);

#endif
