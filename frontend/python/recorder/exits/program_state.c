#include "frontend/python/recorder/exits/program_state.h"

#include "frontend/python/recorder/exits/writer.h"

struct bl_program_state {
    bl_exit_writer writer;
};

bl_program_state *bl_capture_program_state(bl_recorder *recorder, PyObject *root) {
    bl_program_state *state = bl_allocate(sizeof *state);
    if (state == NULL)
        return NULL;
    state->writer = bl_begin_writing(recorder);
    bl_exit_writer *writer = &state->writer;
    writer->is_for_comparison = true;
    if (!writer->has_failed) {
        bl_write_effects(writer);
        (void)bl_write_value(writer, root);
        bl_write_outside_frames(writer, true);
    }
    /* Tensors are compared by address, which must not be used again meanwhile. */
    for (size_t index = 0; index < writer->tensors.count; index++)
        (void)bl_writer_keep(writer, Py_NewRef(writer->tensors.items[index]));
    bl_clear_own_error();
    if (!writer->has_failed)
        return state;
    bl_program_state_free(state);
    return NULL;
}

static bool values_agree(const bl_exit_value *left, const bl_exit_value *right) {
    return left->kind == right->kind && left->detail == right->detail && left->build == right->build &&
           left->operand_count == right->operand_count &&
           bl_is_same_constant(left->constant, right->constant);
}

bool bl_program_states_agree(const bl_program_state *left_state, const bl_program_state *right_state) {
    const bl_exit_writer *left = &left_state->writer, *right = &right_state->writer;
    bool agree = left->exit->values.count == right->exit->values.count &&
                 left->exit->operands.count == right->exit->operands.count &&
                 left->tensors.count == right->tensors.count &&
                 memcmp(&left->exit->thread_state, &right->exit->thread_state, sizeof(bl_thread_state)) == 0;
    for (size_t index = 0; agree && index < left->exit->values.count; index++)
        agree = values_agree(&left->exit->values.items[index], &right->exit->values.items[index]);
    for (size_t index = 0; agree && index < left->exit->operands.count; index++)
        agree = left->exit->operands.items[index] == right->exit->operands.items[index];
    for (size_t index = 0; agree && index < left->tensors.count; index++)
        agree = left->tensors.items[index] == right->tensors.items[index];
    return agree;
}

void bl_program_state_free(bl_program_state *state) {
    if (state == NULL)
        return;
    bl_exit_free(state->writer.exit);
    bl_end_writing(&state->writer);
    bl_free(state);
}
