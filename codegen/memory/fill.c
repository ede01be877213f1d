/* Stages that give a buffer its constant first contents. Where its producer then overwrites most of it, as in
 * padding, they fill only what that store leaves out. */
#include "codegen/memory/storage.h"

enum { FEWEST_SPARED_ELEMENTS = 8 << 10, SHORTEST_RUN = 32 };

/* Elements at offset + sum(index * stride), with the loops by falling stride. */
typedef struct box {
    int rank;
    int64_t offset, extents[BL_MAX_RANK], strides[BL_MAX_RANK];
} box;

static void fill(bl_schedule *schedule, bl_buffer *buffer, const bl_shape *loops, const bl_access *access) {
    bl_stage *stage = bl_schedule_new_stage(schedule, BL_STAGE_LOOPS, 0);
    if (stage == NULL)
        return;
    bl_value constant = bl_value_make(BL_OP_CONSTANT, buffer->dtype, BL_NO_VALUE, BL_NO_VALUE, BL_NO_VALUE);
    constant.constant = buffer->fill->constant;
    stage->body->loops = *loops;
    int value = bl_loop_body_add(stage->body, constant, NULL);
    bl_loop_body_store(stage->body, &(bl_buffer_view){buffer, *access}, value, BL_NO_VALUE);
    bl_schedule_append_quietly(schedule, stage);
}

/* A run of `length` elements at each place in the box. */
static void fill_runs(bl_schedule *schedule, bl_buffer *buffer, const box *starts, int64_t length) {
    bl_algebra *algebra = &schedule->algebra;
    bl_shape loops = {.rank = starts->rank + 1};
    bl_access access = {.offset = bl_number(algebra, starts->offset)};
    for (int loop = 0; loop < loops.rank; loop++) {
        int64_t extent = loop < starts->rank ? starts->extents[loop] : length;
        loops.sizes[loop] = bl_number(algebra, extent);
        int64_t stride = loop < starts->rank ? starts->strides[loop] : 1;
        access.strides[loop] = bl_number(algebra, extent == 1 ? 0 : stride);
    }
    if (length > 0)
        fill(schedule, buffer, &loops, &access);
}

/* From the first element of the loops from `first` on, to just past their last. */
static int64_t span_of(const box *stored, int first) {
    int64_t span = 1;
    for (int loop = first; loop < stored->rank; loop++)
        span += (stored->extents[loop] - 1) * stored->strides[loop];
    return span;
}

/* False unless the store is of long runs that never interleave, and covers most of the buffer. */
static bool find_stored_box(const bl_loop_body *body, const bl_value *store, box *stored) {
    const bl_buffer_view *layout = &body->accesses[store->access];
    if (store->op != BL_OP_UPDATE || !bl_size_is_constant(layout->buffer->count) ||
        !bl_size_is_constant(layout->access.offset))
        return false;
    int order[BL_MAX_RANK];
    bl_order_by_stride(layout->access.strides, body->loops.rank, order);
    *stored = (box){.offset = layout->access.offset->value};
    int64_t count = 1;
    for (int index = 0; index < body->loops.rank; index++) {
        const bl_size *size = body->loops.sizes[order[index]];
        const bl_size *stride = layout->access.strides[order[index]];
        if (!bl_size_is_constant(size) || !bl_size_is_constant(stride) || size->value == 0)
            return false;
        if (size->value == 1 || stride->value == 0)
            continue;
        int64_t extent = size->value;
        count *= extent;
        if (stored->rank > 0 && stored->strides[stored->rank - 1] == extent * stride->value)
            extent *= stored->extents[--stored->rank];
        stored->extents[stored->rank] = extent;
        stored->strides[stored->rank++] = stride->value;
    }
    for (int loop = 0; loop < stored->rank; loop++)
        if (stored->strides[loop] < span_of(stored, loop + 1))
            return false;
    return count >= FEWEST_SPARED_ELEMENTS && 2 * count > layout->buffer->count->value &&
           stored->strides[stored->rank - 1] == 1 && stored->extents[stored->rank - 1] >= SHORTEST_RUN;
}

void bl_append_fill(bl_schedule *schedule, const bl_loop_body *body, const bl_value *store) {
    bl_algebra *algebra = &schedule->algebra;
    bl_buffer *buffer = body->accesses[store->access].buffer;
    box stored;
    if (!find_stored_box(body, store, &stored)) {
        fill(schedule, buffer, &(bl_shape){1, {buffer->count}}, &(bl_access){algebra->zero, {algebra->one}});
        return;
    }
    fill_runs(schedule, buffer, &(box){0}, stored.offset);
    /* Between one step of a loop and its next. */
    for (int loop = 0; loop < stored.rank - 1; loop++) {
        box gaps = stored;
        gaps.rank = loop + 1;
        gaps.offset += span_of(&stored, loop + 1);
        gaps.extents[loop]--;
        fill_runs(schedule, buffer, &gaps, stored.strides[loop] - span_of(&stored, loop + 1));
    }
    int64_t end = stored.offset + span_of(&stored, 0);
    fill_runs(schedule, buffer, &(box){.offset = end}, buffer->count->value - end);
}
