/* Names for the user's eyes, in guards' labels and in findings. Each lives as long as the recording. */
#ifndef BL_FRONTEND_PYTHON_RECORDER_CORE_NAMES_H
#define BL_FRONTEND_PYTHON_RECORDER_CORE_NAMES_H

#include "frontend/python/recorder/core/recorder.h"

/* Text such as "self.layers[0].weight". */
const char *bl_source_name(bl_recorder *recorder, bl_source *source);
const char *bl_callable_name(PyObject *callable);

#endif
