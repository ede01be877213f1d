#include "frontend/python/torch/record/freeze.h"

#include "frontend/python/torch/abi/storage_watch.h"
#include "frontend/python/torch/run/frozen_weights.h"

void bl_freeze_inputs(const bl_tensor_recording *recording, const bl_tensor_program *program) {
    const bl_recorder_hooks *hooks = &recording->hooks;
    for (int index = 0; index < program->binding_count; index++) {
        const bl_input *input = recording->inputs.items[index];
        const bl_binding *binding = &program->bindings[index];
        bool is_only_read = binding->is_used && !binding->is_written && binding->version_moves == 0 &&
                            binding->replacement < 0;
        if (is_only_read && input->begin != input->end &&
            hooks->is_module_state(hooks->context, input->source))
            input->storage->input->is_frozen = bl_storage_watch(input->object) != 0;
    }
}

static bool is_operand(const bl_weight_table *table, int slot) {
    for (size_t index = 0; index < table->rows.count; index++) {
        for (int32_t place = 0; place < table->rows.items[index].operand_count; place++) {
            if (table->rows.items[index].operands[place] == slot)
                return true;
        }
    }
    return false;
}

/* If this cannot be done now, the first cached call does it. */
static void derive_weights(bl_tensor_recording *recording, const bl_tensor_program *program) {
    void **inputs =
        (void **)bl_arena_allocate(&recording->arena, (size_t)program->slot_count * sizeof *inputs);
    PyObject **tensors =
        (PyObject **)bl_arena_allocate(&recording->arena, (size_t)program->binding_count * sizeof *tensors);
    if (inputs == NULL || tensors == NULL)
        return;
    for (int index = 0; index < program->binding_count; index++) {
        const bl_input *input = recording->inputs.items[index];
        const bl_binding *binding = &program->bindings[index];
        tensors[index] = binding->is_weight_source ? input->object : Py_None;
        if (!binding->is_weight_source)
            continue;
        /* Another thread may have set its data. */
        if (bl_impl_data(bl_impl(input->object), binding->element_bytes) != input->begin)
            return;
        inputs[binding->slot] = input->begin;
    }
    bl_storage_holds holds = {tensors, program->binding_count, NULL};
    bl_frozen_weights_release(program, bl_frozen_weights_acquire(program, &holds, inputs));
    bl_storage_holds_release(&holds);
}

void bl_prepare_frozen_weights(bl_tensor_recording *recording, bl_tensor_program *program) {
    const bl_weight_table *table = bl_plan_weights(program->plan);
    program->has_frozen_weights = table->rows.count > 0;
    if (!program->has_frozen_weights)
        return;
    program->slot_count = table->first_input + (int)table->rows.count;
    for (int index = 0; index < program->binding_count; index++)
        program->bindings[index].is_weight_source = is_operand(table, program->bindings[index].slot);
    derive_weights(recording, program);
}
