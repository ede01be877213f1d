/* Activation checkpointing: marks the tape's entries for a checkpointed function, so that
 * brushless/_autograd/saved.py recomputes what they save. */
#include "frontend/python/autograd/tape.h"
#include "ir/graph/builder.h"

bool bl_tensors_can_recompute(bl_tensor_recording *recording) {
    bl_thread_state thread_state;
    int32_t functions = bl_torch_disable_functions();
    bl_thread_state_read(&thread_state);
    bl_torch_restore_functions(functions);
    return bl_tape_start(recording, &thread_state);
}

static bool note_storage(bl_recomputation *state, bl_storage *storage) {
    return storage == NULL ||
           BL_APPEND(state->older, (bl_snapshot){storage, storage->contents, storage->write_count, NULL});
}

bool bl_tensors_begin_recomputed(bl_tensor_recording *recording, PyObject *policy) {
    bl_recomputation *state = &recording->recomputation;
    state->number = ++state->count;
    state->input_count = recording->inputs.count;
    state->host_step_count = recording->host_steps.count;
    state->older.count = 0;
    state->draws_anew = false;
    state->policy = policy;
    bool is_noted = bl_recording_hold(recording, policy);
    for (size_t index = 0; index < recording->inputs.count; index++)
        is_noted &= note_storage(state, recording->inputs.items[index]->storage);
    for (size_t index = 0; index < recording->made.count; index++) {
        const bl_record *record = bl_map_get(&recording->records, (uintptr_t)recording->made.items[index]);
        is_noted &= record == NULL || note_storage(state, record->traced->storage);
    }
    return is_noted;
}

void bl_tensors_forbid_draws(bl_tensor_recording *recording) {
    recording->recomputation.draws_anew = true;
}

static bool has_written_older(const bl_tensor_recording *recording) {
    const bl_recomputation *state = &recording->recomputation;
    for (size_t index = 0; index < state->older.count; index++) {
        const bl_snapshot *before = &state->older.items[index];
        if (before->contents != before->storage->contents ||
            before->write_count != before->storage->write_count)
            return true;
    }
    for (size_t index = 0; index < recording->inputs.count; index++) {
        const bl_input *input = recording->inputs.items[index];
        if (input->replacement != NULL || (index >= state->input_count && bl_input_is_written(input)))
            return true;
    }
    return false;
}

/* A host call's results have to be stored, and the program asked to save memory. A dropout's mask takes
 * little, and so do a few random numbers, such as those of stochastic depth. */
static bool draws_little(const bl_host_step *step) {
    enum { MOST_NUMBERS = 4096 };
    bool are_few = step->is_random;
    for (int index = 0; index < step->output_count; index++)
        are_few &= bl_shape_hinted_count(&step->outputs[index].layout.shape) <= MOST_NUMBERS;
    return step->is_mask || are_few;
}

bool bl_tensors_end_recomputed(bl_tensor_recording *recording, bl_cause *cause) {
    bl_recomputation *state = &recording->recomputation;
    if (has_written_older(recording))
        return bl_blame(cause, BL_REASON_CHECKPOINT, "the function writes a tensor that it did not make");
    for (size_t index = state->host_step_count; index < recording->host_steps.count; index++) {
        if (!draws_little(recording->host_steps.items[index]) || state->draws_anew)
            return bl_blame(
                cause, BL_REASON_CHECKPOINT,
                "the function draws many random numbers, or has an operator with no native kernel");
    }
    state->number = 0;
    return true;
}
