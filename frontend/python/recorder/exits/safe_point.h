/* The state at the end of a segment cannot always be rebuilt: it may hold an exception object, say, or be
 * inside an `except` block. The segment then ends at its last *safe point* instead. */
#ifndef BL_FRONTEND_PYTHON_RECORDER_EXITS_SAFE_POINT_H
#define BL_FRONTEND_PYTHON_RECORDER_EXITS_SAFE_POINT_H

#include "frontend/python/recorder/core/recorder.h"

/* Call it before the current instruction makes something that an exit cannot rebuild. */
void bl_mark_safe_point(bl_recorder *recorder);

#endif
