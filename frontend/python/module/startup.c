#include "frontend/python/module/startup.h"

#include "frontend/python/cpython/signals.h"
#include "frontend/python/module/claims.h"
#include "frontend/python/recorder/builtins/rules.h"

static enum { UNKNOWN, READY, BROKEN } state;

static void start_up(void) {
    if (bl_cpython_initialize() == 0 && bl_torch_initialize() == 0 && bl_rules_initialize() == 0) {
        bl_before_signal_handlers = bl_settle_growing_tensors;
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
}

bool bl_frontend_is_ready(void) {
    static uint64_t claim;
    bl_turn turn = BL_TURN_WAITED;
    while (state == UNKNOWN && turn == BL_TURN_WAITED)
        turn = bl_wait_for_turn(&claim);
    if (state != UNKNOWN || turn != BL_TURN_OURS)
        return state == READY && turn != BL_TURN_INTERRUPTED;
    bool were_held = bl_signals_hold();
    uint64_t previous = bl_claim(&claim);
    start_up();
    bl_unclaim(&claim, previous);
    return bl_signals_release(were_held) && state == READY;
}
