/* Notes which inputs autocast has cast, so that a cached call can tell when eager would use an old cast. See
 * abi/cast_cache.h. */
#include "frontend/python/torch/record/call.h"

void bl_note_cast(const bl_recorded_call *call, const bl_traced_tensor *source) {
    if (!bl_thread_state_is_in_autocast_block(&call->thread_state) || source->dtype != BL_FLOAT32)
        return;
    for (size_t index = 0; index < call->operands.count; index++) {
        const bl_record *record = call->operands.items[index].record;
        if (record->input == NULL || record->traced != source)
            continue;
        record->input->is_autocast = true;
        call->recording->autocast_thread_state = call->thread_state;
    }
}

void bl_note_stale_casts(const bl_recorded_call *call) {
    bl_tensor_recording *recording = call->recording;
    for (size_t index = 0; index < call->operands.count; index++) {
        const bl_tensor_operand *operand = &call->operands.items[index];
        const bl_input *input = operand->record->memory;
        if (input == NULL || !input->is_autocast || !bl_may_have_cached_cast(bl_impl(input->object)))
            continue;
        recording->writes_cast_weight |= bl_operand_is_written(operand);
        if (recording->options.debug && !recording->is_incomparable)
            recording->is_incomparable =
                recording->writes_cast_weight ||
                bl_cached_cast_is_stale(input->object, &recording->autocast_thread_state,
                                        &(bl_checked_cast){0});
    }
}
