#include "frontend/python/recorder/builtins/context_variables.h"

#include "frontend/python/recorder/core/sources.h"
#include "frontend/python/recorder/core/stops.h"
#include "frontend/python/recorder/exits/safe_point.h"

/* Whether the receiver is the variable that the segment has set last. */
static bool is_set_here(bl_recorder *recorder, const bl_call *call) {
    if (recorder->context_sets.count == 0)
        return false;
    bl_specialize_identity(recorder, call->arguments[0]);
    return call->arguments[0] == recorder->context_variable;
}

BL_HANDLER(context_get) {
    return bl_call_takes(call, 1, 2) && is_set_here(recorder, call) ? bl_step_of(bl_call_run(call))
                                                                    : bl_handle_read(recorder, call, rule);
}

BL_HANDLER(context_set) {
    if (bl_interpreter_top(recorder->interpreter)->bytecode->kind != BL_POLYFILL_CODE ||
        !bl_call_takes(call, 2, 2) || bl_source_of(recorder, call->arguments[0]) == NULL ||
        (recorder->context_sets.count > 0 && !is_set_here(recorder, call)))
        return bl_split_at_call(recorder, call);
    bl_specialize_identity(recorder, call->arguments[0]);
    bl_mark_safe_point(recorder);
    PyObject *token = bl_call_run(call);
    recorder->context_variable = call->arguments[0];
    if (token != NULL && !BL_APPEND(recorder->context_sets, (uintptr_t)token))
        bl_abandon(recorder);
    return bl_step_of(token);
}

BL_HANDLER(context_reset) {
    if (!bl_call_takes(call, 2, 2) || !is_set_here(recorder, call) ||
        (uintptr_t)call->arguments[1] != recorder->context_sets.items[recorder->context_sets.count - 1])
        return bl_split_at_call(recorder, call);
    PyObject *result = bl_call_run(call);
    recorder->context_sets.count -= result != NULL;
    return bl_step_of(result);
}
