/* A point at which a recording can end, with the tensors that are still in use there. */
#ifndef BL_FRONTEND_PYTHON_TORCH_RECORD_EXIT_H
#define BL_FRONTEND_PYTHON_TORCH_RECORD_EXIT_H

#include "frontend/python/torch/record/recording.h"

/* A buffer that a run fills, and under the debug setting what the real run left in it. */
typedef struct bl_final_contents {
    bl_node *node;
    const void *expected;
} bl_final_contents;

struct bl_tensor_exit {
    bl_tensor_mark mark;
    size_t call_count, tape_length, host_step_count, native_count;
    bl_tensor_spec *specs;
    int *results; /* Specs. */
    bl_binding *bindings;
    bl_final_contents *outputs, *inputs; /* `inputs` is parallel to `bindings`. */
    int spec_count, result_count, binding_count, output_count;
};

/* Room for `count` items, copied from `items` unless that is NULL. Even an empty array is not NULL. */
static inline void *bl_allocate_array(bl_arena *arena, const void *items, size_t count, size_t item_bytes) {
    void *array = bl_arena_allocate(arena, (count + 1) * item_bytes);
    if (array != NULL && items != NULL)
        memcpy(array, items, count * item_bytes);
    return array;
}

#endif
