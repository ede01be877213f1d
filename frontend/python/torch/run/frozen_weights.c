#include "frontend/python/torch/run/frozen_weights.h"

#include "frontend/python/torch/abi/storage_watch.h"

/* The version catches a write that another thread had begun before the storage was watched. */
static bool identify_sources(const bl_tensor_program *program, bl_storage_holds *holds,
                             bl_weight_source *sources) {
    for (int index = 0; index < program->binding_count; index++) {
        if (!program->bindings[index].is_weight_source)
            continue;
        PyObject *tensor = holds->inputs[index];
        uint64_t epoch = bl_storage_epoch(bl_impl(tensor)->storage);
        if (epoch == 0) {
            if (!bl_storage_holds_take(holds))
                return false;
            epoch = bl_storage_watch(tensor);
        }
        sources[program->bindings[index].slot] = (bl_weight_source){epoch, bl_impl_version(bl_impl(tensor))};
    }
    return !PyErr_Occurred();
}

bl_stored_weight **bl_frozen_weights_acquire(const bl_tensor_program *program, bl_storage_holds *holds,
                                             void **inputs) {
    const bl_weight_table *table = bl_plan_weights(program->plan);
    bl_stored_weight **held = (bl_stored_weight **)bl_allocate(
        table->rows.count * sizeof *held + (size_t)table->first_input * sizeof(bl_weight_source));
    if (held == NULL)
        return NULL;
    bl_weight_source *sources = (bl_weight_source *)(held + table->rows.count);
    if ((holds == NULL || identify_sources(program, holds, sources)) &&
        bl_weights_acquire(table, sources, inputs, held, NULL) == BL_OK)
        return held;
    bl_frozen_weights_release(program, held);
    return NULL;
}

void bl_frozen_weights_release(const bl_tensor_program *program, bl_stored_weight **held) {
    if (held != NULL)
        bl_weights_release(bl_plan_weights(program->plan), held);
    bl_free((void *)held);
}
