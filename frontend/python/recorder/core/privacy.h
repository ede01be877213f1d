/* Objects that only the running call can reach, such as the cache that `generate` has made in an earlier
 * segment.
 *
 * They are found as a garbage collector finds garbage. Starting from the frames, each reference is counted.
 * An object whose references have all been counted is private, and those that it holds are counted in turn.
 */
#ifndef BL_FRONTEND_PYTHON_RECORDER_CORE_PRIVACY_H
#define BL_FRONTEND_PYTHON_RECORDER_CORE_PRIVACY_H

#include "frontend/python/recorder/core/recorder.h"

/* Call it before the recorder holds any reference of its own. */
void bl_find_private_objects(bl_recorder *recorder);
/* Whether the source's object was private then, as were all that lead to it from a frame. If so, the check
 * tests that none of them has more references. */
bool bl_assume_private(const bl_recorder *recorder, bl_source *source);

#endif
