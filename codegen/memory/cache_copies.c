/* `keys = cat([past, new])` is a stage that copies the past, and an update of the same memory that adds the
 * new rows. If decoding reads the keys next, it copies each block just before it needs it, and the past comes
 * from memory only once. */
#include "codegen/memory/storage.h"

/* The buffer that the stage copies to the start of each of `batch` matrices, and does nothing else with. */
static const bl_buffer_view *find_copied_past(bl_algebra *algebra, const bl_stage *stage,
                                              const bl_size *batch, const bl_size *matrix_elements) {
    const bl_loop_body *body = stage->body;
    if (stage->kind != BL_STAGE_LOOPS || body->value_count != 2 || body->values[0].op != BL_OP_INPUT ||
        body->values[1].op != BL_OP_UPDATE || body->loops.rank != (batch == algebra->one ? 1 : 2))
        return NULL;
    const bl_buffer_view *past = &body->accesses[body->values[0].access];
    const bl_access *written = &body->accesses[body->values[1].access].access;
    int last = body->loops.rank - 1;
    bool has_matrices =
        last == 0 || (body->loops.sizes[0] == batch && written->strides[0] == matrix_elements);
    return has_matrices && written->offset == algebra->zero && written->strides[last] == algebra->one &&
                   past->access.strides[last] == algebra->one
               ? past
               : NULL;
}

static bool is_unchanging_input(const bl_schedule *schedule, const bl_buffer *buffer) {
    for (size_t index = 0; index < schedule->graph->write_backs.count; index++)
        if (schedule->graph->write_backs.items[index].input->index == buffer->index)
            return false;
    return buffer->place == BL_PLACE_INPUT;
}

/* Whether the operand visits all of its buffer once, as [batch..., keys, width]. */
static bool is_dense_cache(bl_algebra *algebra, const bl_stage *stage, int operand) {
    const bl_buffer_view *cache = &stage->operands[operand];
    const bl_shape *shape = &stage->node->operands[operand]->shape;
    bl_access dense = bl_access_in_order(algebra, shape, NULL);
    int rank = stage->batch.rank;
    for (int axis = 0; axis < rank; axis++)
        if (cache->access.strides[axis] != dense.strides[axis])
            return false;
    return cache->access.strides[operand == BL_RIGHT ? rank + 1 : rank] == dense.strides[rank] &&
           cache->access.offset == algebra->zero && cache->buffer->count == bl_count_of(algebra, shape);
}

/* From the copy to the decoding, the memory must be used thrice: by those two, and for the new rows. No loop
 * or branch may start or end between them. */
static bool is_first_reader(const bl_schedule *schedule, const bl_stage *decoding, const bl_buffer *cache) {
    int uses = 0;
    for (int order = cache->base->producer->order; order <= decoding->order; order++) {
        const bl_stage *stage = schedule->stages.items[order - 1];
        if (stage->kind == BL_STAGE_CONTROL)
            return false;
        for (int index = 0; index < stage->operand_count; index++)
            uses +=
                stage->operands[index].buffer != NULL && stage->operands[index].buffer->owner == cache->owner;
        for (int index = 0; stage->body != NULL && index < stage->body->value_count; index++) {
            const bl_value *value = &stage->body->values[index];
            const bl_buffer *buffer =
                value->access != BL_NO_VALUE ? stage->body->accesses[value->access].buffer : NULL;
            /* A buffer that starts as a copy of it reads it too. */
            uses += buffer != NULL && (buffer->owner == cache->owner ||
                                       (buffer->base != NULL && buffer->base->owner == cache->owner));
        }
    }
    return uses == 3;
}

/* Whether the stage that makes `cache` stores only past the first `count` elements of each matrix. */
static bool stores_after(const bl_buffer *cache, const bl_size *count, const bl_size *matrix_elements,
                         bl_algebra *algebra) {
    const bl_loop_body *body = cache->producer->body;
    const bl_value *store = bl_loop_body_store_to(body, cache);
    const bl_access *written = &body->accesses[store->access].access;
    const bl_size *end = bl_plus(algebra, written->offset, algebra->one);
    for (int loop = 0; loop < body->loops.rank; loop++) {
        if (bl_exact_quotient(algebra, written->strides[loop], matrix_elements) != NULL)
            continue;
        if (!bl_shapes_prove(algebra->shapes, algebra->zero, BL_LESS_EQUAL, written->strides[loop]))
            return false;
        const bl_size *steps = bl_plus(algebra, body->loops.sizes[loop], bl_number(algebra, -1));
        end = bl_plus(algebra, end, bl_times(algebra, steps, written->strides[loop]));
    }
    return store->op == BL_OP_UPDATE && written->offset == count &&
           bl_shapes_prove(algebra->shapes, end, BL_LESS_EQUAL, matrix_elements);
}

static void move_copy(bl_schedule *schedule, bl_stage *decoding, int side) {
    bl_algebra *algebra = &schedule->algebra;
    int operand = BL_RIGHT + side;
    const bl_buffer *cache = decoding->operands[operand].buffer, *copy = cache->base;
    if (copy == NULL || copy != cache->owner || copy->base != NULL || copy->fill != NULL ||
        copy->place == BL_PLACE_INPUT || !is_dense_cache(algebra, decoding, operand))
        return;
    const bl_size *width = decoding->node->operands[operand]->shape.sizes[decoding->batch.rank + 1];
    const bl_size *matrix_elements = bl_times(algebra, decoding->keys, width);
    const bl_buffer_view *past =
        find_copied_past(algebra, copy->producer, bl_count_of(algebra, &decoding->batch), matrix_elements);
    if (past == NULL || !is_unchanging_input(schedule, past->buffer) ||
        !is_first_reader(schedule, decoding, cache))
        return;
    bl_loop_body *body = copy->producer->body;
    const bl_size *elements = body->loops.sizes[body->loops.rank - 1];
    const bl_size *count = bl_exact_quotient(algebra, elements, width);
    if (count == NULL || !stores_after(cache, elements, matrix_elements, algebra))
        return;
    decoding->operands[BL_PAST_KEYS + side] = *past;
    decoding->past_counts[side] = count;
    body->value_count = body->access_count = 0;
}

void bl_move_copies_into_decoding(bl_schedule *schedule) {
    for (size_t index = 0; index < schedule->stages.count; index++) {
        bl_stage *stage = schedule->stages.items[index];
        for (int side = 0; stage->kind == BL_STAGE_DECODING && stage->body->value_count > 0 && side < 2;
             side++)
            move_copy(schedule, stage, side);
    }
}
