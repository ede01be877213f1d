/* Tells whether a stretch of code had side effects. The state before it and the state after it are each
 * written as an exit, and the two are compared. */
#ifndef BL_FRONTEND_PYTHON_RECORDER_EXITS_PROGRAM_STATE_H
#define BL_FRONTEND_PYTHON_RECORDER_EXITS_PROGRAM_STATE_H

#include "frontend/python/recorder/core/recorder.h"

/* The effects so far, and the state of each local object that they or `root` lead to. NULL if an exit could
 * not rebuild that. */
typedef struct bl_program_state bl_program_state;
bl_program_state *bl_capture_program_state(bl_recorder *recorder, PyObject *root);
bool bl_program_states_agree(const bl_program_state *left, const bl_program_state *right);
void bl_program_state_free(bl_program_state *state);

#endif
