/* Lets the body of a loop have work done once, by the schedule around it. */
#include "codegen/loops/schedule.h"

enum { FEWEST_TRIPS = 4 };

bool bl_is_same_on_many_trips(const bl_schedule *schedule, const bl_buffer *buffer) {
    if (schedule->enclosure == NULL || schedule->enclosure->node->op != BL_OP_LOOP)
        return false;
    const bl_control *loop = schedule->enclosure->node->control;
    return buffer->place == BL_PLACE_INPUT && !buffer->is_known &&
           buffer->index >= loop->carried_count + loop->sliced_count &&
           (!bl_size_is_constant(loop->trip_count) || loop->trip_count->value >= FEWEST_TRIPS);
}

bl_buffer_view bl_view_from_outside(bl_schedule *schedule, const bl_buffer_view *view) {
    const bl_buffer_view *operand = &schedule->enclosure->operands.items[view->buffer->index];
    bl_buffer_view outside = {operand->buffer, view->access};
    outside.access.offset = bl_plus(&schedule->algebra, operand->access.offset, view->access.offset);
    return outside;
}

bl_buffer *bl_import_buffer(bl_schedule *schedule, bl_buffer *outside) {
    bl_enclosure *enclosure = schedule->enclosure;
    bl_buffer *buffer = bl_schedule_new_buffer(schedule, outside->dtype, outside->count);
    bl_buffer_view whole = {outside, {.offset = schedule->algebra.zero}};
    if (buffer == NULL || !bl_algebra_expect(&schedule->algebra, BL_APPEND(enclosure->operands, whole)))
        return NULL;
    buffer->place = BL_PLACE_INPUT;
    buffer->index = (int32_t)enclosure->operands.count - 1;
    return buffer;
}
