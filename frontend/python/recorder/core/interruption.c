#include "frontend/python/recorder/core/interruption.h"

#include "frontend/python/cpython/bytecode/flow.h"
#include "frontend/python/recorder/core/stops.h"

enum {
    /* A handler should run within 50 ms, also on a machine that is slower than the guess. */
    LONG_NANOSECONDS = 12000000,
    /* The planner logs a write for undoing if this much work follows it for each element. */
    NANOSECONDS_TO_UNDO_ELEMENT = 150,
    /* Fewer calls than this on equally large tensors may all be one kernel, which is never cut. */
    FUSED_CALL_COUNT = 16,
    COSTLY_CALL_NANOSECONDS = 10000,
};

bool bl_has_long_work(const bl_recorder *recorder) {
    return recorder->interruption.cost.nanoseconds >= LONG_NANOSECONDS;
}

/* After tensor work, only a write that replaces a value unseen counts. An update is put right by the second
 * check, and a model's cache stores tensors and their dtypes in every layer. */
void bl_note_write_for_signals(bl_recorder *recorder, const bl_source *place, PyObject *value) {
    bl_interruption *state = &recorder->interruption;
    bool is_tensor_state = value != NULL && (bl_torch_is_tensor(value) || bl_torch_is_value(value));
    if (bl_tensors_operation_count(recorder->tensors) > 0 && (place->is_fetched || is_tensor_state))
        return;
    if (bl_has_long_work(recorder))
        state->has_late_write = true;
    else if (!BL_APPEND(state->early_writes, ((bl_early_write){place->place.last_write, 0})))
        bl_abandon(recorder);
}

static double nanoseconds_since_write(const bl_interruption *state) {
    return state->cost.nanoseconds - state->cost_at_write.nanoseconds;
}

void bl_note_call_for_signals(bl_recorder *recorder, size_t point) {
    bl_interruption *state = &recorder->interruption;
    for (size_t index = state->early_writes.count;
         index-- > 0 && state->early_writes.items[index].point == 0;)
        state->early_writes.items[index].point = point;
    bl_tensor_cost before = state->cost;
    state->cost = bl_tensors_cost(recorder->tensors);
    double call = state->cost.nanoseconds - before.nanoseconds;
    state->follows_contraction = state->cost.stored_contractions > before.stored_contractions;
    state->costliest_call = Py_MAX(state->costliest_call, call);
    bl_interpreter *interpreter = recorder->interpreter;
    for (size_t depth = 0; call >= COSTLY_CALL_NANOSECONDS && depth < interpreter->stack.count; depth++)
        interpreter->stack.items[depth].costly_offset = interpreter->stack.items[depth].offset;
    double written = state->cost.written_elements - state->cost_at_write.written_elements;
    if (written == 0 || (nanoseconds_since_write(state) >= LONG_NANOSECONDS &&
                         nanoseconds_since_write(state) >= written * NANOSECONDS_TO_UNDO_ELEMENT)) {
        state->cost_at_write = state->cost;
        state->costliest_call = 0;
    }
}

size_t bl_signal_point(const bl_recorder *recorder, size_t latest) {
    const bl_interruption *state = &recorder->interruption;
    for (size_t index = state->early_writes.count; index-- > 0;) {
        bl_early_write write = state->early_writes.items[index];
        if (write.point != 0 && write.point <= latest && write.effect < recorder->effects.count &&
            !recorder->effects.items[write.effect].is_undone)
            return write.point;
    }
    return 0;
}

static bool can_split(const bl_recorder *recorder) {
    return recorder->interruption.may_split && bl_can_write_exit(recorder);
}

bool bl_part_ends_before_call(const bl_recorder *recorder) {
    const bl_interruption *state = &recorder->interruption;
    double nanoseconds = nanoseconds_since_write(state);
    /* The end of a trip is a better place, so it is given time to come. */
    bool is_overdue = nanoseconds >= 2 * LONG_NANOSECONDS &&
                      (state->follows_contraction || nanoseconds >= FUSED_CALL_COUNT * state->costliest_call);
    return (state->has_late_write || is_overdue) && !state->is_last_part && can_split(recorder);
}

bool bl_part_ends_after_trip(const bl_recorder *recorder, int jump) {
    const bl_activation *activation = bl_interpreter_top(recorder->interpreter);
    /* A loop with no costly call of its own may lie between calls that fuse, as in a foreach optimizer. */
    return nanoseconds_since_write(&recorder->interruption) >= LONG_NANOSECONDS &&
           activation->costly_offset >= activation->offset && activation->costly_offset <= jump &&
           activation->bytecode->kind != BL_POLYFILL_CODE && can_split(recorder);
}

static bool may_inspect_its_frame(const PyCodeObject *code) {
    static const char *const names[] = {"locals", "vars", "dir", "eval", "exec", "breakpoint", "f_locals"};
    for (Py_ssize_t index = 0; index < PyTuple_GET_SIZE(code->co_names); index++)
        for (size_t name = 0; name < BL_COUNT_OF(names); name++)
            if (PyUnicode_CompareWithASCIIString(PyTuple_GET_ITEM(code->co_names, index), names[name]) == 0)
                return true;
    return false;
}

static bool holds_only_tensors(PyObject *value) {
    if (!PyList_CheckExact(value) && !PyTuple_CheckExact(value))
        return bl_torch_is_tensor(value);
    for (Py_ssize_t index = 0; index < PySequence_Fast_GET_SIZE(value); index++)
        if (!bl_torch_is_tensor(PySequence_Fast_GET_ITEM(value, index)))
            return false;
    return PySequence_Fast_GET_SIZE(value) > 0;
}

void bl_drop_dead_tensors(bl_recorder *recorder) {
    const bl_activation *activation = bl_interpreter_top(recorder->interpreter);
    const PyCodeObject *code = bl_frame_code(activation->frame);
    if (recorder->interruption.cost.written_elements == 0 || !can_split(recorder) ||
        may_inspect_its_frame(code))
        return;
    /* The arguments stay, since `super()` reads the first. */
    for (int slot = code->co_argcount; slot < code->co_nlocalsplus; slot++) {
        PyObject *value = bl_frame_get(activation->frame, slot);
        bool is_assigned = activation->source == NULL || activation->source->frame.touched_slots[slot];
        if (value != NULL && is_assigned && holds_only_tensors(value) &&
            bl_source_of(recorder, value) == NULL &&
            !bl_is_live(activation->bytecode, activation->offset, slot))
            bl_frame_set(activation->frame, slot, NULL);
    }
}
