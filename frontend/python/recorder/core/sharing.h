/* State that other threads and signal handlers share.
 *
 * A cached call reads at its check and writes at its exit, and other threads run between the two, while the
 * kernels do. `self.calls += 1` and `jobs.popleft()` would lose updates that way, though CPython loses none.
 * So where the process has other threads, no segment holds both such an *update* and tensor work. Where it
 * has none, a segment may hold both, and its check tests that this is still so. */
#ifndef BL_FRONTEND_PYTHON_RECORDER_CORE_SHARING_H
#define BL_FRONTEND_PYTHON_RECORDER_CORE_SHARING_H

#include "frontend/python/recorder/core/recorder.h"

/* Call it with the value of a frame's slot, before that has a source. If only this call's frames lead to it,
 * as to the iterator of a loop, returns how many references it has. Otherwise returns 0. */
Py_ssize_t bl_count_private_references(const bl_recorder *recorder, PyObject *owner, PyObject *value);

/* Declares a C call that reads and changes the container in one step. If it returns true, the call must run
 * for real. */
bool bl_update_needs_split(bl_recorder *recorder, PyObject *container);
bl_step bl_stop_for_update(bl_recorder *recorder);
/* Declares the read that begins an update of the container. True if the segment must end first. */
bool bl_must_split_before_update(bl_recorder *recorder, PyObject *container);
/* Call it after a write to an outside object. */
void bl_note_shared_write(bl_recorder *recorder);
/* Whether the segment must end before a torch call. */
bool bl_must_publish_update(const bl_recorder *recorder);

/* Looks at an instruction that has been recorded but not completed, and may turn its step into a stop. */
bl_step bl_review_load(bl_recorder *recorder, bl_step step);
/* Call it when the recording ends. False if its segment must not be used, and the next trace knows why. */
bool bl_settle_exchanges(bl_recorder *recorder);
/* Whether an instruction that is not yet completed tests a flag that could end a loop of tensor work, as `if
 * self.cancelled: break` does. The next trip must then read the flag again. */
bool bl_tests_loop_flag(bl_recorder *recorder, bl_step step);

#endif
