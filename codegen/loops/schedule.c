#include "codegen/loops/schedule.h"

void *bl_schedule_allocate(bl_schedule *schedule, size_t bytes) {
    void *memory = bl_arena_allocate(&schedule->arena, bytes);
    bl_algebra_expect(&schedule->algebra, memory != NULL);
    return memory;
}

bl_buffer *bl_schedule_new_buffer(bl_schedule *schedule, bl_dtype dtype, const bl_size *count) {
    bl_buffer *buffer = bl_schedule_allocate(schedule, sizeof *buffer);
    if (buffer == NULL)
        return NULL;
    *buffer =
        (bl_buffer){.id = (int)schedule->buffers.count, .dtype = dtype, .count = count, .owner = buffer};
    return bl_algebra_expect(&schedule->algebra, BL_APPEND(schedule->buffers, buffer)) ? buffer : NULL;
}

bl_stage *bl_schedule_new_stage(bl_schedule *schedule, bl_stage_kind kind, int operand_count) {
    bl_stage *stage = bl_schedule_allocate(schedule, sizeof *stage);
    if (stage == NULL)
        return NULL;
    stage->kind = kind;
    stage->operand_count = operand_count;
    stage->operands = bl_schedule_allocate(schedule, operand_count * sizeof *stage->operands);
    if (kind != BL_STAGE_HOST && kind != BL_STAGE_COPY && kind != BL_STAGE_CONTROL)
        stage->body = bl_schedule_allocate(schedule, sizeof *stage->body);
    return bl_algebra_has_failed(&schedule->algebra) ? NULL : stage;
}

const bl_size *bl_buffer_end(bl_algebra *algebra, const bl_buffer *buffer) {
    return bl_plus(algebra, bl_scaled(algebra, buffer->count, bl_dtype_table[buffer->dtype].bytes),
                   bl_number(algebra, buffer->displacement));
}

int bl_stage_buffer_count(const bl_stage *stage) {
    return stage->operand_count + (stage->body != NULL ? stage->body->access_count : 0);
}

bl_buffer *bl_stage_buffer(const bl_stage *stage, int index) {
    return index < stage->operand_count ? stage->operands[index].buffer
                                        : stage->body->accesses[index - stage->operand_count].buffer;
}

static void note_read(bl_buffer *buffer, const bl_stage *stage) {
    if (buffer != NULL && buffer->last_read < stage->order)
        buffer->last_read = stage->order;
}

void bl_stage_note_buffers(bl_stage *stage) {
    for (int index = 0; index < stage->operand_count; index++) {
        bl_buffer *buffer = stage->operands[index].buffer;
        if (buffer != NULL && (stage->kind == BL_STAGE_HOST || stage->kind == BL_STAGE_CONTROL) &&
            index >= stage->read_count)
            buffer->producer = stage;
        else
            note_read(buffer, stage);
    }
    const bl_loop_body *body = stage->body;
    for (int index = 0; body != NULL && index < body->value_count; index++) {
        const bl_value *value = &body->values[index];
        if (bl_value_is_load(value))
            note_read(body->accesses[value->access].buffer, stage);
        if (bl_value_is_store(value)) {
            body->accesses[value->access].buffer->producer = stage;
            note_read(body->accesses[value->access].buffer->base, stage);
        }
    }
}

void bl_schedule_append(bl_schedule *schedule, bl_stage *stage) {
    if (bl_algebra_has_failed(&schedule->algebra) ||
        !bl_algebra_expect(&schedule->algebra, BL_APPEND(schedule->stages, stage)))
        return;
    stage->order = (int)schedule->stages.count;
    bl_stage_note_buffers(stage);
    if (stage->node != NULL && (bl_op_table[stage->node->op].flags & BL_HAS_EFFECT))
        schedule->last_effect = stage->order;
}

void bl_append_with_epilogue(bl_schedule *schedule, bl_stage *stage, const bl_node *node,
                             const bl_shape *loops, const bl_access *written, const bl_access *by_axis) {
    bl_algebra *algebra = &schedule->algebra;
    bl_buffer *buffer = bl_schedule_new_buffer(schedule, node->dtype, bl_count_of(algebra, loops));
    if (buffer == NULL)
        return;
    bl_loop_body *body = stage->body;
    body->loops = *loops;
    body->is_epilogue = true;
    int product = bl_loop_body_add(
        body, bl_value_make(BL_OP_MATMUL, node->dtype, BL_NO_VALUE, BL_NO_VALUE, BL_NO_VALUE), NULL);
    bl_loop_body_store(body, &(bl_buffer_view){buffer, *written}, product, BL_NO_VALUE);
    bl_loop_body_join_loops(algebra, body);
    stage->node = node;
    stage->columns = loops->sizes[loops->rank - 1];
    bl_schedule_append(schedule, stage);
    schedule->nodes[node->id].layout = (bl_buffer_view){buffer, *by_axis};
}

void bl_schedule_append_quietly(bl_schedule *schedule, bl_stage *stage) {
    if (stage != NULL && bl_algebra_expect(&schedule->algebra, BL_APPEND(schedule->stages, stage)))
        stage->order = (int)schedule->stages.count;
}

int bl_loop_body_load(bl_loop_body *body, const bl_buffer_view *layout, int displacement) {
    bl_op op = displacement == BL_NO_VALUE ? BL_OP_INPUT : BL_OP_GATHER;
    return bl_loop_body_add(
        body, bl_value_make(op, layout->buffer->dtype, displacement, BL_NO_VALUE, BL_NO_VALUE), layout);
}

void bl_loop_body_store(bl_loop_body *body, const bl_buffer_view *layout, int value, int displacement) {
    bl_op op = displacement == BL_NO_VALUE ? BL_OP_UPDATE : BL_OP_SCATTER;
    bl_value store = bl_value_make(op, layout->buffer->dtype, value, displacement, BL_NO_VALUE);
    store.combiner = op == BL_OP_SCATTER ? BL_OVERWRITE : 0;
    bl_loop_body_add(body, store, layout);
}

bl_access bl_access_in_order(bl_algebra *algebra, const bl_shape *shape, const int *order) {
    bl_access access = {.offset = algebra->zero};
    const bl_size *stride = algebra->one;
    for (int index = shape->rank - 1; index >= 0; index--) {
        int axis = order != NULL ? order[index] : index;
        access.strides[axis] = shape->sizes[axis] == algebra->one ? algebra->zero : stride;
        stride = bl_times(algebra, stride, shape->sizes[axis]);
    }
    return access;
}

void bl_schedule_free(bl_schedule *schedule) {
    for (size_t index = 0; index < schedule->bodies.count; index++)
        bl_schedule_free(schedule->bodies.items[index]);
    bl_free((void *)schedule->bodies.items);
    bl_arena_free(&schedule->arena);
    bl_free((void *)schedule->buffers.items);
    bl_free((void *)schedule->derived_buffers.items);
    bl_free((void *)schedule->stages.items);
    bl_free((void *)schedule->undo.items);
    bl_free((void *)schedule->tensor_bytes.items);
}
