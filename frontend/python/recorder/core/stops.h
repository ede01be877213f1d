/* Ending the segment before the current instruction, and noting why. Each bl_stop function returns
 * BL_STEP_STOP, for a handler to return in turn. */
#ifndef BL_FRONTEND_PYTHON_RECORDER_CORE_STOPS_H
#define BL_FRONTEND_PYTHON_RECORDER_CORE_STOPS_H

#include "frontend/python/recorder/core/recorder.h"

bl_step bl_stop(bl_recorder *recorder, bl_reason reason, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
bl_step bl_stop_at(bl_recorder *recorder, bl_reason reason, PyObject *callable);
/* Ends the segment before a call that will raise, or that takes a rare form. */
bl_step bl_split_at_call(bl_recorder *recorder, const bl_call *call);
bl_step bl_stop_at_unknown(bl_recorder *recorder, const bl_call *call);

/* Clears any exception. */
void bl_abandon(bl_recorder *recorder);
/* Notes a cause at the user's current line. */
void bl_note(bl_journal *journal, const bl_interpreter *interpreter, const bl_cause *cause);
/* The innermost line outside torch and the standard library, or else the innermost of theirs. */
void bl_user_line(const bl_interpreter *interpreter, const char **file, int *line);

#endif
