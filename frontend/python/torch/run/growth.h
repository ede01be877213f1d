/* A cached call's results that extend an input in place. See roomy_tensors.h, and ir/passes/grow_in_place.h.
 */
#ifndef BL_FRONTEND_PYTHON_TORCH_RUN_GROWTH_H
#define BL_FRONTEND_PYTHON_TORCH_RUN_GROWTH_H

#include "frontend/python/torch/run/program.h"

/* For the check: the capacity that a run is to give the result, or zero if the past's strides do not suit. */
intptr_t bl_choose_capacity(PyObject *past, const bl_growth *growth);

/* One growth in one run. */
typedef struct bl_growth_step {
    bl_tensor_handle result; /* Until it is given an object. */
    PyObject *spare;         /* In its place: an object that is used again. */
    char *memory;
    PyObject *object;     /* Borrowed. */
    const char *uncopied; /* The past, if it does not lie in the result's memory. */
    int64_t run_count, run_bytes, past_pitch, pitch;
    bool has_room;
} bl_growth_step;

/* Gives each result its memory, and points the graph's inputs there. It runs no Python. NULL when memory ran
 * out.
 */
bl_growth_step *bl_growths_begin(const bl_tensor_program *program, const int64_t *symbols,
                                 PyObject *const *fetched, void **inputs);
/* Fills the memory that is new. If `is_long`, other threads run meanwhile, so the pasts' storages must be
 * held. */
void bl_growths_copy(const bl_tensor_program *program, const bl_growth_step *steps, bool is_long);
/* The result's object, or NULL. */
PyObject *bl_growth_result(bl_growth_step *step);
void bl_growths_end(const bl_tensor_program *program, bl_growth_step *steps, PyObject *const *fetched,
                    bool has_succeeded);

#endif
