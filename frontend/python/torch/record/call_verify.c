/* Compares a call's trace with what the real call did: layouts, aliasing and writes. */
#include "frontend/python/torch/record/call.h"
#include "frontend/python/torch/record/wrappers.h"

static bool output_agrees(const bl_recorded_call *call, const bl_call_output *output) {
    const bl_tensor_operand *operand = bl_aliased_operand(call, output);
    const bl_storage_impl *storage = bl_impl(output->object)->storage;
    if (operand != NULL ? operand->real_storage != storage : bl_call_shares_memory(call, output->object))
        return false;
    for (const bl_call_output *other = call->outputs.items; operand == NULL && other < output; other++) {
        if (other->traced != NULL && (other->traced->storage == output->traced->storage) !=
                                         (bl_impl(other->object)->storage == storage))
            return false;
    }
    return bl_record_agrees(call->recording, output->traced, operand ? operand->record->memory : NULL,
                            output->object);
}

bool bl_keeps_layout(bl_shapes *shapes, const bl_tensor_operand *operand) {
    const bl_traced_tensor *traced = operand->record->traced;
    const bl_tensor_layout *before = &operand->layout;
    bool is_kept = traced->shape.rank == before->shape.rank &&
                   bl_shapes_decide(shapes, traced->layout.offset, BL_EQUAL, before->access.offset);
    for (int axis = 0; is_kept && axis < traced->shape.rank; axis++) {
        is_kept =
            bl_shapes_decide(shapes, traced->shape.sizes[axis], BL_EQUAL, before->shape.sizes[axis]) &&
            bl_shapes_decide(shapes, traced->layout.strides[axis], BL_EQUAL, before->access.strides[axis]);
    }
    return is_kept;
}

/* A cached call never changes an input's own sizes, strides or storage, so the real call must not have. */
static bool operand_agrees(const bl_recorded_call *call, const bl_tensor_operand *operand) {
    bl_record *record = operand->record;
    if (bl_impl(operand->object)->storage != operand->real_storage ||
        !bl_record_agrees(call->recording, record->traced, record->memory, operand->object))
        return false;
    bool is_fetched =
        call->recording->hooks.tensor_source(call->recording->hooks.context, operand->object) != BL_NO_SOURCE;
    return !is_fetched || bl_keeps_layout(call->recording->shapes, operand);
}

/* A run makes its results before it sets any input's `data`, so such a view would be of the old data. */
static bool views_new_data(const bl_recorded_call *call, const bl_call_output *output) {
    const bl_tensor_operand *operand = bl_aliased_operand(call, output);
    if (operand == NULL || operand->record->link != BL_LINK_DATA ||
        bl_impl(operand->object)->version != bl_impl(output->object)->version)
        return false;
    return bl_input_find(call->recording, operand->object) != NULL;
}

/* Two written views of one base share a version counter now, but on a later call they may be separate
 * tensors, and we cannot tell how far each write moved it. */
static bool shares_version_move(const bl_recorded_call *call, const bl_tensor_operand *operand) {
    if (!bl_operand_version_moved(operand) || !bl_operand_is_written(operand))
        return false;
    for (const bl_tensor_operand *other = call->operands.items; other < operand; other++) {
        if (bl_impl(other->object)->version == bl_impl(operand->object)->version &&
            other->record->counter != operand->record->counter && bl_operand_is_written(other))
            return true;
    }
    return false;
}

bool bl_verify_call(bl_recorded_call *call) {
    if (!bl_wrappers_are_intact(call))
        return bl_blame(call->cause, BL_REASON_OPAQUE_OPERATOR,
                        "%s changes the attributes of a tensor subclass", call->name);
    for (size_t index = 0; index < call->operands.count; index++) {
        const bl_tensor_operand *operand = &call->operands.items[index];
        const bl_input *memory = operand->record->memory;
        if (!operand_agrees(call, operand))
            return bl_blame(call->cause, BL_REASON_OPAQUE_OPERATOR,
                            "%s changes a tensor's sizes, strides or storage", call->name);
        if (shares_version_move(call, operand))
            return bl_blame(call->cause, BL_REASON_OPAQUE_OPERATOR, "%s writes two views of one base",
                            call->name);
        if (memory != NULL && bl_operand_is_written(operand) &&
            !bl_input_may_be_written(call->recording, memory, call->cause))
            return false;
    }
    for (size_t index = 0; index < call->outputs.count; index++) {
        const bl_call_output *output = &call->outputs.items[index];
        if (output->traced == NULL)
            continue;
        if (!output_agrees(call, output))
            return bl_blame(call->cause, BL_REASON_REPLAY_MISMATCH, "%s", call->name);
        if (views_new_data(call, output))
            return bl_blame(call->cause, BL_REASON_OPAQUE_OPERATOR, "%s of a tensor whose data was set",
                            call->name);
    }
    return true;
}
