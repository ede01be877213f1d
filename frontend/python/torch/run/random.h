/* The default generator belongs to all threads, so its state is never put back.
 *
 * Work that runs a second time, as a stretch does after one of its steps has failed, must still draw each
 * number once. So the generator's state is noted around each random host call, and the second run takes the
 * same numbers from a private generator in that state. */
#ifndef BL_FRONTEND_PYTHON_TORCH_RUN_RANDOM_H
#define BL_FRONTEND_PYTHON_TORCH_RUN_RANDOM_H

#include "frontend/python/torch/abi/api.h"

/* The state of the default generator, or NULL with no exception. */
PyObject *bl_random_state(void);
/* Whether any thread has drawn from the generator since it had this state. True if that is NULL. */
bool bl_random_has_moved(PyObject *state);
/* A callable that calls `function`, and draws what the generator would in the state `before`. With no such
 * state, the function itself. If `after` is given and those draws do not lead to it, some of the numbers went
 * to another thread, and the call draws new ones. A new reference, or NULL with an exception. */
PyObject *bl_random_redrawing(PyObject *function, PyObject *before, PyObject *after);

/* A log of draws is NULL, or a dict from the number of a segment's torch call to the states around it. This
 * notes a call that has just run. */
bool bl_draws_note(PyObject **draws, size_t call, PyObject *before);
/* The state before the call, or NULL if it did not draw. Both results are borrowed. */
PyObject *bl_draws_find(PyObject *draws, size_t call, PyObject **after);
/* A failed run hands its log to the next recording on its thread. The reference goes with it. */
void bl_draws_hand_over(PyObject *draws);
PyObject *bl_draws_take_over(void);

#endif
