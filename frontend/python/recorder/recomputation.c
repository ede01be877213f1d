#include "frontend/python/recorder/recomputation.h"

#include "frontend/python/cpython/signals.h"
#include "frontend/python/recorder/exit_writer.h"

BL_HANDLER(begin_recomputed) {
    if (recorder->recomputed_depth == 0) {
        if (recorder->modes.modes.count > 0 || recorder->options->export != NULL)
            return bl_stop_for_real(recorder, call);
        recorder->has_used_tensors = true;
        if (!bl_tensors_can_recompute(recorder->tensors))
            return bl_stop(recorder, BL_REASON_FOR_REAL, "checkpoint, under saved-tensor hooks");
        bl_checkpoint(recorder);
    }
    bl_world *world =
        recorder->recomputed_depth == 0 ? bl_describe_world(recorder, call->arguments[0]) : NULL;
    if (world == NULL && recorder->recomputed_depth == 0)
        return bl_stop_for_real(recorder, call);
    /* The recorded call itself saves memory, as eager does. */
    PyObject *generator = PyObject_CallOneArg(bl_object_at(detail), call->arguments[0]);
    if (generator == NULL || generator == Py_None) {
        bl_world_free(world);
        Py_XDECREF(generator);
        bl_clear_own_error();
        return bl_stop_for_real(recorder, call);
    }
    if (recorder->recomputed_depth++ == 0) {
        recorder->world_before = world;
        if (!bl_tensors_begin_recomputed(recorder->tensors))
            bl_abandon(recorder);
    }
    return bl_step_of(generator);
}

BL_HANDLER(end_recomputed) {
    (void)detail;
    if (recorder->recomputed_depth == 0)
        return bl_stop_for_real(recorder, call);
    if (recorder->recomputed_depth == 1) {
        bl_world *world = bl_describe_world(recorder, call->arguments[0]);
        bool is_same = world != NULL && bl_worlds_agree(recorder->world_before, world);
        bl_world_free(world);
        if (!is_same)
            return bl_stop(recorder, BL_REASON_FOR_REAL, "checkpoint, of a function with side effects");
        if (!bl_tensors_end_recomputed(recorder->tensors, &recorder->cause))
            return (bl_step){.kind = BL_STEP_STOP};
        bl_world_free(recorder->world_before);
        recorder->world_before = NULL;
    }
    recorder->recomputed_depth--;
    return bl_step_of(bl_call_run(call));
}
