/* A Python loop is unrolled, which takes a trace for each length. Once a length keeps changing, each trip
 * becomes a segment instead, and those serve any length. In
 *
 *     for t in range(x.shape[1]):
 *         outputs.append(step(x[:, t]))
 *     return torch.stack(outputs)
 *
 * Python then runs `range`, the start of the iteration, each advance of it, and `stack`. No guard sees the
 * length. These functions only choose where a segment ends, so a wrong guess costs time and nothing else. */
#ifndef BL_FRONTEND_PYTHON_RECORDER_CORE_CHANGING_LOOPS_H
#define BL_FRONTEND_PYTHON_RECORDER_CORE_CHANGING_LOOPS_H

#include "frontend/python/recorder/core/recorder.h"

/* The trace unrolls a loop with tensor work, or gives torch a range, as in `x[range(n), labels]`. Any other
 * loop costs less to unroll than to split. */
void bl_note_working_loop(bl_recorder *recorder);
/* For an int that sets the length of a sequence: whether it is a symbol that an earlier trace has already
 * fixed here, at another value. */
bool bl_length_keeps_changing(bl_recorder *recorder, PyObject *length);
/* Whether the value may be a tuple of such a length, or an iterator over such a tuple or range. */
bool bl_has_changing_length(const bl_recorder *recorder, PyObject *value);
/* Whether it is a list that such a loop may have filled. */
bool bl_has_collected_trips(bl_recorder *recorder, PyObject *value);
/* Whether an argument is a list of ints, as from `tolist`, that had another length here in an earlier trace.
 */
bool bl_takes_changing_list(bl_recorder *recorder, const bl_call *call);
bl_step bl_stop_for_changing_list(bl_recorder *recorder, const bl_call *call);
bl_step bl_stop_for_changing_loop(bl_recorder *recorder);

#endif
