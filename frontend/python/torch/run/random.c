#include "frontend/python/torch/run/random.h"

#include "frontend/python/cpython/signals.h"

static _Thread_local PyObject *handed_over;

PyObject *bl_random_state(void) {
    /* torch allocates the result under the generator's lock. A collection there could give up the GIL to a
     * thread that then waits for the lock, and keeps the GIL. */
    bool was_collecting = PyGC_Disable();
    PyObject *state = PyObject_CallNoArgs(bl_torch.get_random_state);
    if (was_collecting)
        (void)PyGC_Enable();
    if (state == NULL)
        bl_clear_own_error();
    return state;
}

bool bl_random_has_moved(PyObject *state) {
    PyObject *now = state != NULL ? bl_random_state() : NULL;
    bool has_moved = now == NULL || memcmp(bl_impl_data(bl_impl(state), 1), bl_impl_data(bl_impl(now), 1),
                                           (size_t)bl_body(bl_impl(now))->element_count) != 0;
    Py_XDECREF(now);
    return has_moved;
}

PyObject *bl_random_redrawing(PyObject *function, PyObject *before, PyObject *after) {
    return before != NULL
               ? PyObject_CallFunctionObjArgs(bl_torch.redrawing_class, function, before, after, NULL)
               : Py_NewRef(function);
}

bool bl_draws_note(PyObject **draws, size_t call, PyObject *before) {
    if (*draws == NULL)
        *draws = PyDict_New();
    PyObject *number = *draws != NULL ? PyLong_FromSize_t(call) : NULL;
    PyObject *after = number != NULL ? bl_random_state() : NULL;
    PyObject *states = after != NULL ? PyTuple_Pack(2, before, after) : NULL;
    PyObject *noted = states != NULL ? PyDict_SetDefault(*draws, number, states) : NULL;
    /* One call can be several steps. */
    if (noted != NULL)
        Py_SETREF(PySequence_Fast_ITEMS(noted)[1], Py_NewRef(after));
    Py_XDECREF(number);
    Py_XDECREF(after);
    Py_XDECREF(states);
    return noted != NULL;
}

PyObject *bl_draws_find(PyObject *draws, size_t call, PyObject **after) {
    PyObject *number = draws != NULL ? PyLong_FromSize_t(call) : NULL;
    PyObject *states = number != NULL ? PyDict_GetItem(draws, number) : NULL;
    Py_XDECREF(number);
    *after = states != NULL ? PyTuple_GET_ITEM(states, 1) : NULL;
    return states != NULL ? PyTuple_GET_ITEM(states, 0) : NULL;
}

void bl_draws_hand_over(PyObject *draws) {
    Py_XSETREF(handed_over, draws);
}

PyObject *bl_draws_take_over(void) {
    PyObject *draws = handed_over;
    handed_over = NULL;
    return draws;
}
