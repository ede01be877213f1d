/* Enters a verified call in the recording: its new tensors, and how far it moved version counters. */
#include "frontend/python/torch/record/autograd.h"
#include "frontend/python/torch/record/call.h"
#include "frontend/python/torch/record/wrappers.h"

/* Operands that share a version counter now may not on a later call. So its move is credited to the written
 * one, and only once. */
static bool owns_version_move(const bl_recorded_call *call, const bl_tensor_operand *operand) {
    for (const bl_tensor_operand *other = call->operands.items;
         other < call->operands.items + call->operands.count; other++) {
        if (other < operand && other->record->counter == operand->record->counter)
            return false;
        if (other->record->counter != operand->record->counter && !bl_operand_is_written(operand) &&
            bl_operand_is_written(other) &&
            bl_impl(other->object)->version == bl_impl(operand->object)->version)
            return false;
    }
    return true;
}

/* Whether autograd would notice that the call has written this storage. */
static bool shows_write(const bl_recorded_call *call, const bl_storage *storage) {
    for (size_t index = 0; index < call->wrappers.count; index++) {
        const bl_wrapped *wrapped = &call->wrappers.items[index];
        if (bl_impl_version(bl_impl(wrapped->object)) != wrapped->version)
            return true;
    }
    for (size_t index = 0; index < call->operands.count; index++) {
        const bl_tensor_operand *operand = &call->operands.items[index];
        if (operand->record->traced->storage == storage && !operand->record->hides_writes &&
            bl_operand_version_moved(operand))
            return true;
    }
    return false;
}

static void count_writes(const bl_recorded_call *call) {
    for (size_t index = 0; index < call->operands.count; index++) {
        const bl_tensor_operand *operand = &call->operands.items[index];
        if (bl_operand_version_moved(operand) && owns_version_move(call, operand))
            operand->record->counter->moves += bl_impl_version(bl_impl(operand->object)) - operand->version;
    }
    for (size_t index = 0; index < call->operands.count; index++) {
        const bl_tensor_operand *operand = &call->operands.items[index];
        bl_storage *storage = operand->record->traced->storage;
        if (storage->write_count != operand->write_count && !shows_write(call, storage))
            storage->write_count = operand->write_count;
    }
}

static bool add_output(bl_recorded_call *call, const bl_call_output *output) {
    bl_tensor_recording *recording = call->recording;
    if (output->traced == NULL || bl_map_get(&recording->records, (uintptr_t)output->object) != NULL)
        return true;
    const bl_tensor_operand *operand = bl_aliased_operand(call, output);
    bl_input *memory = operand != NULL ? operand->record->memory : NULL;
    if (memory != NULL && bl_dtype_is_complex(output->traced->dtype))
        memory->guards_even_offset = !bl_dtype_is_complex(memory->storage->origin->dtype);
    PyObject *parent = operand != NULL ? operand->object : NULL;
    for (const bl_call_output *other = call->outputs.items; parent == NULL && other < output; other++) {
        if (other->traced != NULL && other->traced->storage == output->traced->storage)
            parent = other->object;
    }
    bl_record *parent_record = parent != NULL ? bl_map_get(&recording->records, (uintptr_t)parent) : NULL;
    return bl_record_add(recording, output->object, output->traced, parent_record, parent) != NULL;
}

bool bl_commit_call(bl_recorded_call *call) {
    for (size_t index = 0; index < call->outputs.count; index++) {
        if (!add_output(call, &call->outputs.items[index]))
            return bl_blame_memory(call->cause);
    }
    count_writes(call);
    bl_tape_commit(call);
    return bl_commit_wrappers(call) || bl_blame_memory(call->cause);
}
