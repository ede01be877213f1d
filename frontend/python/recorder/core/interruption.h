/* Signal handlers that come while a cached call's kernels run.
 *
 * A handler must run soon, and the outcome must be one that eager could give. Until its exit a segment has
 * had no effect, so a handler that runs between two kernels has in effect come *before* the segment. The
 * check is then made again, and `work(); self.count += 1` counts from what the handler left. Two kinds of
 * write do not allow that.
 *
 * - In `self.stop = False; work()`, a handler's `self.stop = True` would be overwritten, though it came
 *   later. So the kernels are undone, the interpreter runs up to the tensor call after the write, which is
 * the *signal point*, and the handler runs there. If long work has come before the write, the segment ends at
 *   the write instead.
 * - A large write to an input, as in an optimizer's step, is not undone, since that would take a copy. So the
 *   segment ends soon after one, at a place where no fusion is lost. The pieces are called *parts*. */
#ifndef BL_FRONTEND_PYTHON_RECORDER_CORE_INTERRUPTION_H
#define BL_FRONTEND_PYTHON_RECORDER_CORE_INTERRUPTION_H

#include "frontend/python/recorder/core/recorder.h"

/* Call it when the place's effect has been added or changed. `value` is NULL for a deletion. */
void bl_note_write_for_signals(bl_recorder *recorder, const bl_source *place, PyObject *value);
/* Call it after each tensor call. `point` counts the program's instructions. */
void bl_note_call_for_signals(bl_recorder *recorder, size_t point);
/* The last one that is not after `latest`, or zero if there is none. */
size_t bl_signal_point(const bl_recorder *recorder, size_t latest);
/* Whether the tensor calls so far take as long as a handler should have to wait. */
bool bl_has_long_work(const bl_recorder *recorder);

/* Whether the part must end before a torch call. */
bool bl_part_ends_before_call(const bl_recorder *recorder);
/* The same, when the top frame has just jumped back from this offset. */
bool bl_part_ends_after_trip(const bl_recorder *recorder, int jump);
/* For a segment that writes inputs and ends after a trip. Unbinds the top frame's variables that hold new
 * tensors and are never read again, which the kernels would have to store for the exit alone. */
void bl_drop_dead_tensors(bl_recorder *recorder);

#endif
