#include "frontend/python/module/startup.h"

#include "frontend/python/recorder/builtins/rules.h"

bool bl_frontend_is_ready(void) {
    static enum { UNKNOWN, READY, BROKEN } state;
    if (state != UNKNOWN)
        return state == READY;
    bool were_held = bl_signals_hold();
    if (bl_cpython_initialize() == 0 && bl_torch_initialize() == 0 && bl_rules_initialize() == 0) {
        state = READY;
    } else if (bl_is_own_error() && !PyErr_ExceptionMatches(PyExc_RecursionError)) {
        /* Any other error may not happen again. */
        PyObject *type, *value, *traceback;
        PyErr_Fetch(&type, &value, &traceback);
        PyErr_NormalizeException(&type, &value, &traceback);
        state = BROKEN;
        PyObject *logger = bl_object_at("brushless._report:LOGGER");
        const char *text = "brushless cannot work with this Python and PyTorch, so calls run uncompiled: %s";
        Py_XDECREF(logger != NULL ? PyObject_CallMethod(logger, "warning", "sO", text, value) : NULL);
        Py_XDECREF(type);
        Py_XDECREF(value);
        Py_XDECREF(traceback);
    }
    return bl_signals_release(were_held) && state == READY;
}
