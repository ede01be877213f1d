/* The transforms of torch.func: vmap, grad, and those that are built from them.
 *
 * The recorder runs their Python like any other, with functorch's levels really entered. So the program works
 * on functorch's wrappers, such as a batched tensor around a plain one. Each has a *shadow*: the same
 * wrappers, at the same levels, around a proxy. A torch call is replayed on the shadows, so functorch applies
 * its batching rules and builds its gradient graph for both, and only plain operators come out below. The
 * call's operands and outputs are the plain tensors inside. All calls share one replay, since a gradient
 * reads the proxies of earlier ones.
 *
 * No exit can rebuild a wrapper. If a call has no native form, the segment ends before the transform. */
#ifndef BL_FRONTEND_PYTHON_TORCH_RECORD_TRANSFORMS_H
#define BL_FRONTEND_PYTHON_TORCH_RECORD_TRANSFORMS_H

#include "frontend/python/torch/record/dispatch.h"

typedef struct bl_transform {
    bl_replay_state replay;
    bl_map storages; /* Those of all operands and outputs so far. */
    BL_ARRAY(bl_varying_number) reals;
    uint64_t outside_keys; /* What the thread included at the start. */
    /* A bit for each level of `grad`, innermost lowest: whether gradients were off when it was entered. */
    uint64_t levels_without_gradients;
    int level_count;
} bl_transform;

void bl_transform_destroy(bl_transform *transform);
/* For a recording that has ended inside a transform, which the program goes on with. The thread is outside it
 * until the result is released. NULL if there is none. */
PyObject *bl_suspend_transform(bl_tensor_recording *recording);
/* For a call whose treatment is BL_TREAT_LEVEL. */
bl_tensor_outcome bl_record_level_call(bl_recorded_call *call);

/* The plain tensor inside functorch's wrappers, or the tensor itself. Borrowed. NULL when memory ran out. */
PyObject *bl_innermost(const bl_tensor_recording *recording, PyObject *tensor);
/* Borrowed. NULL for a plain tensor, or a wrapper that no recorded call has made. */
PyObject *bl_shadow_of(const bl_tensor_recording *recording, PyObject *tensor);
/* Calls the function in the thread's state as the plain tensors see it: with no level active. */
bool bl_below_transform(bl_recorded_call *call, bool (*function)(bl_recorded_call *, bool), bool argument);

/* Notes the shadows of the call's real results. Takes the reference to the replay's result, and returns a
 * list of what is innermost in that, or NULL with the cause. */
PyObject *bl_pair_shadows(bl_recorded_call *call, PyObject *replayed);
/* Replays a call inside a transform. */
bool bl_replay_in_transform(bl_recorded_call *call);

#endif
