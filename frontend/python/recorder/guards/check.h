/* Turns a recording's sources into a check. */
#ifndef BL_FRONTEND_PYTHON_RECORDER_GUARDS_CHECK_H
#define BL_FRONTEND_PYTHON_RECORDER_GUARDS_CHECK_H

#include "frontend/python/recorder/cached/segment.h"
#include "frontend/python/recorder/core/recorder.h"

/* Also resolves the sources in the segment's exit, and makes the segment hold all that it refers to. */
bl_status bl_write_check(bl_recorder *recorder, bl_python_segment *segment, bl_error *error);
/* Only while the check is being written. */
bl_register bl_source_register(bl_recorder *recorder, bl_source *source);

#endif
