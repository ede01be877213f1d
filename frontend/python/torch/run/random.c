#include "frontend/python/torch/run/random.h"

#include "frontend/python/cpython/signals.h"

static _Thread_local PyObject *handed_over;

PyObject *bl_random_state(void) {
    PyObject *state = PyObject_CallNoArgs(bl_torch.get_random_state);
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

PyObject *bl_random_redrawing(PyObject *function, PyObject *state) {
    return state != NULL ? PyObject_CallFunctionObjArgs(bl_torch.redrawing_class, function, state, NULL)
                         : Py_NewRef(function);
}

bool bl_draws_note(PyObject **draws, size_t call) {
    if (*draws == NULL)
        *draws = PyDict_New();
    PyObject *number = *draws != NULL ? PyLong_FromSize_t(call) : NULL;
    PyObject *state = number != NULL ? bl_random_state() : NULL;
    bool is_noted = state != NULL && PyDict_SetDefault(*draws, number, state) != NULL;
    Py_XDECREF(number);
    Py_XDECREF(state);
    return is_noted;
}

PyObject *bl_draws_find(PyObject *draws, size_t call) {
    PyObject *number = draws != NULL ? PyLong_FromSize_t(call) : NULL;
    PyObject *state = number != NULL ? PyDict_GetItem(draws, number) : NULL;
    Py_XDECREF(number);
    return state;
}

void bl_draws_hand_over(PyObject *draws) {
    Py_XSETREF(handed_over, draws);
}

PyObject *bl_draws_take_over(void) {
    PyObject *draws = handed_over;
    handed_over = NULL;
    return draws;
}
