/* The marks around the bodies of torch's loops and branches. brushless/_polyfills/control_flow.py places
 * them. */
#ifndef BL_FRONTEND_PYTHON_RECORDER_BUILTINS_CONTROL_FLOW_H
#define BL_FRONTEND_PYTHON_RECORDER_BUILTINS_CONTROL_FLOW_H

#include "frontend/python/recorder/builtins/rules.h"

BL_HANDLER(begin_body);
BL_HANDLER(is_speculating);
BL_HANDLER(body_parameters);
BL_HANDLER(cut_arm);
BL_HANDLER(end_branch);
BL_HANDLER(end_loop);
BL_HANDLER(end_in_line);
BL_HANDLER(give_up_body);

/* For a segment that ends inside a body: says so in its cause. */
void bl_blame_open_body(bl_recorder *recorder);
void bl_release_open_bodies(bl_recorder *recorder);
/* Unwinds the bodies that were open when the recording ended. Takes the outcome of the current instruction,
 * if that has run. */
void bl_abandon_bodies(bl_interpreter *interpreter, const bl_step *outcome);

#endif
