/* What a recording may assume of the objects that cached/private_objects.h describes. */
#ifndef BL_FRONTEND_PYTHON_RECORDER_CORE_PRIVACY_H
#define BL_FRONTEND_PYTHON_RECORDER_CORE_PRIVACY_H

#include "frontend/python/recorder/core/recorder.h"

/* Call it before the recorder holds any reference of its own. */
void bl_find_private_objects(bl_recorder *recorder);
/* Whether the source's object was private then, as were all that lead to it from a frame. If so, the check
 * tests that they still are. */
bool bl_assume_private(const bl_recorder *recorder, bl_source *source);

#endif
