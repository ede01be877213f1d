/* One call that is recorded for an object file. */
#ifndef BL_FRONTEND_PYTHON_EXPORT_REQUEST_H
#define BL_FRONTEND_PYTHON_EXPORT_REQUEST_H

#include "frontend/python/export/tensors.h"
#include "frontend/python/recorder/core/recorder.h"

typedef struct bl_export_request {
    bl_export_hook hook; /* bl_export_recording */
    bl_exporter *exporter;
    PyObject *find_ports, *effects, *writes; /* As Exporter.add in _native.pyi describes them. */
    PyObject *size_ids;                      /* Once the trace has been added. */
    PyObject *exception;                     /* Kept until the call is over. */
    int recording_count;
} bl_export_request;

/* Takes the place of making a segment. It notes the recording's effects, and adds it to the object if it is
 * the whole call and `find_ports` accepts them. */
void bl_export_recording(bl_recorder *recorder, bl_continuation continuation);
/* Sets the exception for a failure of the exporter, and returns NULL. */
PyObject *bl_raise_export_error(const bl_error *error);

#endif
