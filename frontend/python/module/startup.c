#include "frontend/python/module/startup.h"

#include "frontend/python/cpython/probes.h"
#include "frontend/python/cpython/signals.h"
#include "frontend/python/module/claims.h"
#include "frontend/python/recorder/builtins/rules.h"
#include "frontend/python/torch/abi/parts.h"

static enum { UNKNOWN, READY, BROKEN } state;
static uint64_t claim;

/* The exception that is set is the reason, unless a probe has given one. */
static void give_up(void) {
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    PyErr_NormalizeException(&type, &value, &traceback);
    PyObject *reason = PyObject_Str(value);
    if (reason != NULL)
        (void)bl_turn_off(BL_PART_CALLS, reason);
    Py_XDECREF(reason);
    Py_XDECREF(type);
    Py_XDECREF(value);
    Py_XDECREF(traceback);
}

static void start_up(void) {
    if (bl_cpython_initialize() == 0 && bl_cpython_probe() == 0 && bl_torch_initialize() == 0 &&
        bl_rules_initialize() == 0) {
        bl_before_signal_handlers = bl_settle_growing_tensors;
        state = READY;
    } else if (bl_is_own_error() && !PyErr_ExceptionMatches(PyExc_RecursionError)) {
        state = BROKEN;
        give_up();
    }
    /* Any other error may not happen again. */
    PyObject *faults = PyErr_Occurred() ? NULL : bl_torch_faults();
    if (faults == NULL || PyDict_GET_SIZE(faults) == 0)
        return;
    PyObject *warn = bl_object_at("brushless._self_test:warn_of");
    Py_XDECREF(warn != NULL ? PyObject_CallOneArg(warn, faults) : NULL);
    bl_clear_own_error();
}

static bl_turn wait_for_start_up(void) {
    bl_turn turn = BL_TURN_WAITED;
    while (state == UNKNOWN && turn == BL_TURN_WAITED)
        turn = bl_wait_for_turn(&claim);
    return turn;
}

bool bl_frontend_is_ready(void) {
    bl_turn turn = wait_for_start_up();
    if (state != UNKNOWN || turn != BL_TURN_OURS)
        return state == READY && turn != BL_TURN_INTERRUPTED;
    bool were_held = bl_signals_hold();
    uint64_t previous = bl_claim(&claim);
    start_up();
    bl_unclaim(&claim, previous);
    return bl_signals_release(were_held) && state == READY;
}

static _Thread_local bool is_claimed_for_fork;
static uint64_t claim_before_fork;

bool bl_before_fork(void) {
    bl_turn turn = wait_for_start_up();
    is_claimed_for_fork = turn == BL_TURN_OURS;
    if (is_claimed_for_fork)
        claim_before_fork = bl_claim(&claim);
    return turn != BL_TURN_INTERRUPTED;
}

void bl_after_fork(void) {
    if (is_claimed_for_fork)
        bl_unclaim(&claim, claim_before_fork);
    is_claimed_for_fork = false;
}
