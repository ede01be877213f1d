/* brushless._native.Exporter, which records calls for an object file. */
#ifndef BL_FRONTEND_PYTHON_EXPORT_EXPORTER_H
#define BL_FRONTEND_PYTHON_EXPORT_EXPORTER_H

#include "frontend/python/recorder/recorder.h"

extern PyTypeObject bl_exporter_type;

/* Takes the place of making a segment. It notes the recording's effects, and adds it to the object if it is
 * the whole call and has none. */
void bl_export_recording(bl_recorder *recorder, bl_sequel sequel);

#endif
