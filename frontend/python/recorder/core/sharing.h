/* State that other threads and signal handlers share.
 *
 * A cached call makes all its reads in its check and all its writes in its exit. Between the two its kernels
 * run, without the GIL. Take `y = model(x); self.calls += 1`, called by two threads:
 *
 *     thread A: check reads 7, kernels ......................., exit writes 8
 *     thread B:         check reads 7, kernels ..., exit writes 8
 *
 * One count is lost, where CPython would lose none. Such a read and write is an *update*, and so is a call
 * like `jobs.popleft()`. If the process has other threads, no segment holds both an update and tensor work:
 * this example splits before `self.calls`. If it has none, a segment may hold both, and its check tests that
 * there is still no other thread.
 *
 * A look at the bytecode finds the usual spellings before their read. The others, such as `d[k] = d.get(k, 0)
 * + 1` or `if jobs: jobs.pop()`, show only at their write: it changes something that was read in the same
 * *stretch*, which is the code between two tensor calls. Such a recording is dropped, and the next one splits
 * around that stretch. A setting that is saved and put back within the segment is no update. */
#ifndef BL_FRONTEND_PYTHON_RECORDER_CORE_SHARING_H
#define BL_FRONTEND_PYTHON_RECORDER_CORE_SHARING_H

#include "frontend/python/recorder/core/recorder.h"

/* Call it with the value of a frame's slot, before that has a source. True if only this call's frames lead to
 * it, as to the iterator of a loop. */
bool bl_is_private_variable(const bl_recorder *recorder, PyObject *owner, PyObject *value);
/* Call it before the recording has run anything. The check counts references at that point, and the segment
 * may drop one before it first looks at the variable. */
void bl_note_shared_locals(bl_recorder *recorder);

/* Whether the process has any. If not, the check tests that there still are none. */
bool bl_ask_for_other_threads(bl_recorder *recorder);

/* Declares a C call that reads and changes the container in one step. If it returns true, the call must run
 * unrecorded. */
bool bl_update_needs_split(bl_recorder *recorder, PyObject *container);
bl_step bl_stop_for_update(bl_recorder *recorder, PyObject *container);
/* Declares the read that begins an update of the container. True if the segment must end first. */
bool bl_must_split_before_update(bl_recorder *recorder, PyObject *container);
void bl_note_place_read(bl_recorder *recorder, bl_source *place);
/* For a read that belongs to no single place, such as that of a length. The source may be NULL. */
void bl_note_whole_read(bl_recorder *recorder, bl_source *container);
/* `place` is NULL if the write belongs to none, as that of `append` does. */
void bl_note_shared_write(bl_recorder *recorder, const bl_source *container, bl_source *place);
/* Call it after a tensor call. True if the segment must end there, since an update is known to follow. */
bool bl_begin_stretch(bl_recorder *recorder);
/* Whether the segment must end before a torch call, so that other threads see its update first. */
bool bl_must_publish_update(const bl_recorder *recorder);

/* Call it before recording an instruction. It may be the store of an update whose load was in an earlier
 * segment, as in `self.seconds += time.time() - start`. */
void bl_preview_store(bl_recorder *recorder);
/* Call it between recording an instruction and completing it. If the instruction is a load that begins an
 * update after tensor work, its step becomes a stop. */
bl_step bl_review_instruction(bl_recorder *recorder, bl_step step);
/* Call it when the recording ends. False if it has found an update too late, and must be dropped. */
bool bl_settle_updates(bl_recorder *recorder);
/* Whether an instruction that is not yet completed tests a flag that could end a loop of tensor work, as `if
 * self.cancelled: break` does. The next trip must then read the flag again. */
bool bl_tests_loop_flag(bl_recorder *recorder, bl_step step);

#endif
