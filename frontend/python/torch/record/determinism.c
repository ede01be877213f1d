#include "frontend/python/torch/record/determinism.h"

#include "frontend/python/torch/abi/settings.h"
#include "frontend/python/torch/record/autograd.h"
#include "frontend/python/torch/record/host_calls.h"
#include "frontend/python/torch/record/warnings.h"

void bl_keep_originals(const bl_recorded_call *call) {
    for (size_t index = 0; index < call->operands.count; index++) {
        const bl_tensor_operand *operand = &call->operands.items[index];
        bl_input *input = operand->record->memory;
        if (input != NULL && input->original == NULL && input->begin != input->end &&
            !bl_input_is_written(input) && bl_is_named_as_written(call, operand))
            input->original =
                bl_arena_copy(&call->recording->arena, input->begin, (size_t)(input->end - input->begin));
    }
}

bool bl_prepare_to_run_again(const bl_recorded_call *call) {
    bool is_differentiable = false;
    for (size_t index = 0; index < call->operands.count; index++)
        is_differentiable |= bl_is_grad_enabled() && call->operands.items[index].record->requires_grad;
    if (is_differentiable && !bl_tape_start(call->recording, &call->thread_state))
        return bl_blame(call->cause, BL_REASON_OPAQUE_OPERATOR, "the gradient of %s, %s", call->name,
                        bl_why_gradients_are_eager());
    for (size_t index = 0; index < call->operands.count; index++) {
        const bl_tensor_operand *operand = &call->operands.items[index];
        const bl_input *input = operand->record->memory;
        if (!bl_is_named_as_written(call, operand))
            continue;
        bool has_other_views =
            input != NULL || operand->record->link != BL_LINK_NONE || call->treatment == BL_TREAT_SUBSCRIPT;
        if (is_differentiable && has_other_views && call->treatment != BL_TREAT_STATISTICS)
            return bl_blame(call->cause, BL_REASON_OPAQUE_OPERATOR,
                            "the gradient of %s, which writes a tensor that has views", call->name);
    }
    bl_keep_originals(call);
    return true;
}

/* Trades the contents of each written input for those of its copy. */
static void exchange_inputs(const bl_tensor_recording *recording, const bl_tensor_program *program) {
    for (int index = 0; index < program->binding_count; index++) {
        const bl_input *input = recording->inputs.items[index];
        for (ptrdiff_t place = 0; program->bindings[index].is_written && place < input->end - input->begin;
             place++) {
            char byte = input->begin[place];
            input->begin[place] = input->original[place];
            input->original[place] = byte;
        }
    }
}

/* What the segment's check would keep for the recorded call. The real check numbers them anew. */
static const intptr_t *keep_inputs(bl_tensor_recording *recording, bl_tensor_program *program) {
    intptr_t *kept = bl_arena_allocate(
        &recording->arena, (size_t)(program->binding_count + program->real_count + 1) * sizeof *kept);
    int32_t count = 0;
    for (int index = 0; kept != NULL && index < program->binding_count; index++) {
        const bl_input *input = recording->inputs.items[index];
        const bl_binding *binding = &program->bindings[index];
        /* Another thread may have set its data. */
        if ((binding->is_used &&
             bl_impl_data(bl_impl(input->object), binding->element_bytes) != input->begin) ||
            (binding->is_written && input->original == NULL && input->begin != input->end))
            return NULL;
        program->bindings[index].kept = count;
        kept[count++] = (intptr_t)input->object;
    }
    for (int index = 0; kept != NULL && index < program->real_count; index++) {
        program->reals[index].kept = count;
        memcpy(&kept[count++], &recording->reals.items[index].value, sizeof *kept);
    }
    return kept;
}

/* By spec: the object that the recorded call made, if it is still alive. */
static PyObject **find_adopters(bl_tensor_recording *recording, const bl_tensor_program *program) {
    PyObject **adopters = (PyObject **)bl_arena_allocate(
        &recording->arena, (size_t)(program->spec_count + 1) * sizeof *adopters);
    bl_map objects = {0};
    for (size_t index = 0; adopters != NULL && index < recording->made.count; index++) {
        PyObject *tensor = recording->made.items[index];
        if (!bl_map_set(&objects, (uintptr_t)bl_map_get(&recording->records, (uintptr_t)tensor), tensor))
            adopters = NULL;
    }
    for (int index = 0; adopters != NULL && index < program->spec_count; index++) {
        const bl_tensor_spec *spec = &program->specs[index];
        if (spec->record != NULL && spec->kind != BL_SPEC_WRAP)
            adopters[index] = bl_map_get(&objects, (uintptr_t)spec->record);
    }
    bl_map_free(&objects);
    return adopters;
}

bool bl_adopt_results(bl_tensor_recording *recording, const bl_tensor_exit *exit,
                      bl_tensor_program *program) {
    if (recording->has_outside_call || exit->call_count != recording->call_count)
        return false;
    const int64_t *symbols = bl_recorded_symbols(recording);
    const intptr_t *kept = keep_inputs(recording, program);
    PyObject **adopters = find_adopters(recording, program);
    if (symbols == NULL || kept == NULL || adopters == NULL)
        return false;
    exchange_inputs(recording, program);
    /* A host call would issue its warning a second time. */
    bl_warning_watch watch;
    bl_warnings_watch(&watch, true);
    bool is_adopted = bl_program_run_again(program, symbols, kept, adopters);
    bl_warnings_unwatch(&watch);
    if (!is_adopted)
        exchange_inputs(recording, program);
    return is_adopted;
}
