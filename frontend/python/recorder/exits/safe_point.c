#include "frontend/python/recorder/exits/safe_point.h"

#include "frontend/python/recorder/exits/writer.h"

void bl_mark_safe_point(bl_recorder *recorder) {
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    bl_exit *exit = bl_write_exit(recorder, BL_THEN_STEP);
    if (exit != NULL) {
        bl_exit_free(recorder->safe_point);
        recorder->safe_point = exit;
    }
    PyErr_Restore(type, value, traceback);
}
