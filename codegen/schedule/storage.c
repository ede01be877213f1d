/* Giving buffers memory. An update takes over its base when nothing else reads it. Results are computed
 * straight into the outputs and the written inputs where that is safe. The rest are temporaries. */
#include "codegen/schedule/schedule.h"

static size_t result_count(const bl_schedule *schedule) {
    return schedule->graph->outputs.count + schedule->graph->write_backs.count;
}

/* Walking backwards, a buffer that has no reader yet never will. */
static void remove_dead_stores(bl_schedule *schedule) {
    for (size_t index = 0; index < schedule->buffers.count; index++)
        schedule->buffers.items[index]->last_read = 0;
    for (size_t index = 0; index < result_count(schedule); index++)
        schedule->results[index].buffer->last_read = BL_FOREVER;
    for (size_t index = schedule->stages.count; index-- > 0;) {
        bl_stage *stage = schedule->stages.items[index];
        bl_program *program = stage->program;
        for (int position = 0; program != NULL && position < program->value_count; position++) {
            bl_value *value = &program->values[position];
            if (bl_value_is_store(value) && program->accesses[value->access].buffer->last_read == 0)
                value->op = BL_OP_UNDEFINED;
        }
        if (program != NULL)
            bl_program_remove_dead_values(program);
        if (program == NULL || program->value_count > 0)
            bl_stage_note_buffers(stage);
    }
}

static bool can_fail(const bl_stage *stage) {
    return stage->node != NULL && (bl_op_table[stage->node->op].flags & BL_HAS_EFFECT);
}

/* Whether `buffer` can be written over `old`. */
static bool can_replace(const bl_buffer *buffer, const bl_buffer *old) {
    const bl_stage *stage = buffer->producer;
    if (old->last_read != stage->order)
        return old->last_read < stage->order;
    if (stage->program == NULL || buffer->fill != NULL || (buffer->base != NULL && buffer->base != old))
        return false;
    for (int index = 0; index < stage->operand_count; index++)
        if (stage->operands[index].buffer == old)
            return false;
    /* Another buffer may be about to start from it. */
    const bl_program *program = stage->program;
    for (int index = 0; index < program->access_count; index++) {
        const bl_buffer *other = program->accesses[index].buffer;
        if (other != NULL && other != buffer && other->producer == stage && other->base == old)
            return false;
    }
    return bl_program_may_overwrite(program, bl_program_store_to(program, buffer), old);
}

static void update_in_place(bl_schedule *schedule) {
    for (size_t order = 0; order < schedule->stages.count; order++) {
        const bl_program *program = schedule->stages.items[order]->program;
        for (int index = 0; program != NULL && index < program->value_count; index++) {
            if (!bl_value_is_store(&program->values[index]))
                continue;
            bl_buffer *buffer = program->accesses[program->values[index].access].buffer;
            if (buffer->base != NULL && buffer->base->producer != NULL && can_replace(buffer, buffer->base))
                buffer->owner = buffer->base->owner;
        }
    }
}

static bool is_free_to_place(const bl_layout *result, const bl_size *count) {
    const bl_buffer *owner = result->buffer->owner;
    return owner->place == BL_PLACE_NONE && owner->count == count && bl_size_is(result->access.offset, 0);
}

static void place_results(bl_schedule *schedule) {
    const bl_graph *graph = schedule->graph;
    for (size_t index = 0; index < graph->write_backs.count; index++) {
        const bl_layout *result = &schedule->results[graph->outputs.count + index];
        const bl_node *input = graph->write_backs.items[index].input;
        const bl_buffer *old = schedule->nodes[input->id].input;
        bl_buffer *first = result->buffer->owner;
        /* To undo a whole overwrite costs more than to delay it. */
        bool is_too_early =
            first->producer->order <= schedule->last_effect && (old == NULL || first->base != old);
        if (is_free_to_place(result, bl_count_of(&schedule->algebra, &input->shape)) && !is_too_early &&
            (old == NULL || can_replace(first, old))) {
            first->place = BL_PLACE_INPUT;
            first->index = input->index;
        }
    }
    for (size_t index = 0; index < graph->outputs.count && !schedule->is_fenced; index++) {
        const bl_layout *result = &schedule->results[index];
        if (is_free_to_place(result, bl_count_of(&schedule->algebra, &graph->outputs.items[index]->shape))) {
            result->buffer->owner->place = BL_PLACE_OUTPUT;
            result->buffer->owner->index = (int32_t)index;
        }
    }
}

static void append_copy(bl_schedule *schedule, bl_buffer *target, bl_layout source, const bl_size *count) {
    if (target == NULL || target->owner == source.buffer->owner ||
        (target->owner->place != BL_PLACE_NONE && target->owner->place == source.buffer->owner->place &&
         target->owner->index == source.buffer->owner->index))
        return;
    bl_stage *stage = bl_schedule_new_stage(schedule, BL_STAGE_COPY, 2);
    if (stage == NULL)
        return;
    stage->operands[BL_TARGET] = (bl_layout){target, {.offset = schedule->algebra.zero}};
    stage->operands[BL_SOURCE] = source;
    stage->copied_count = count;
    bl_schedule_append_quietly(schedule, stage);
}

/* Saves the elements that a store is about to overwrite, and makes the stage that puts them back. */
static void append_undo_log(bl_schedule *schedule, bl_stage *stage, const bl_value *store) {
    bl_algebra *algebra = &schedule->algebra;
    bl_stage *save = bl_schedule_new_stage(schedule, BL_STAGE_LOOPS, 0);
    bl_stage *restore = bl_schedule_new_stage(schedule, BL_STAGE_LOOPS, 0);
    const bl_layout *target = &stage->program->accesses[store->access];
    bool is_scatter = store->op == BL_OP_SCATTER;
    bl_shape loops = stage->program->loops;
    for (int loop = 0; !is_scatter && loop < loops.rank; loop++)
        if (target->access.strides[loop] == algebra->zero)
            loops.sizes[loop] = algebra->one;
    const bl_size *count = bl_product_of(algebra, loops.sizes, loops.rank);
    bl_layout log = {bl_schedule_new_buffer(schedule, store->dtype, count),
                     bl_access_in_order(algebra, &loops, NULL)};
    bl_layout displacements = {bl_schedule_new_buffer(schedule, BL_INT64, count), log.access};
    if (bl_algebra_has_failed(algebra))
        return;
    int saved = BL_NO_VALUE, restored = BL_NO_VALUE;
    restore->program->loops = loops;
    if (is_scatter) {
        *save->program = *stage->program;
        save->program->values[store - stage->program->values].op = BL_OP_UNDEFINED;
        saved = store->operands[1];
        bl_program_store(save->program, &displacements, saved, BL_NO_VALUE);
        restored = bl_program_load(restore->program, &displacements, BL_NO_VALUE);
    }
    save->program->loops = loops;
    bl_program_store(save->program, &log, bl_program_load(save->program, target, saved), BL_NO_VALUE);
    bl_program_remove_dead_values(save->program);
    bl_program_store(restore->program, target, bl_program_load(restore->program, &log, BL_NO_VALUE),
                     restored);
    restore->program->is_ordered = is_scatter;
    restore->undone = stage;
    bl_schedule_append_quietly(schedule, save);
    bl_algebra_expect(algebra, BL_APPEND(schedule->undo, restore));
}

static void prepare_stores(bl_schedule *schedule, bl_stage *stage) {
    const bl_program *program = stage->program;
    for (int index = 0; program != NULL && index < program->value_count; index++) {
        const bl_value *store = &program->values[index];
        if (!bl_value_is_store(store))
            continue;
        bl_buffer *buffer = program->accesses[store->access].buffer;
        if (buffer->fill != NULL)
            bl_append_fill(schedule, program, store);
        if (buffer->base != NULL)
            append_copy(schedule, buffer, (bl_layout){buffer->base, {.offset = schedule->algebra.zero}},
                        buffer->count);
        if (buffer->owner->place == BL_PLACE_INPUT && stage->order < schedule->last_effect)
            append_undo_log(schedule, stage, store);
    }
}

/* Outputs come first, since one may be the old contents of a written input. */
static void append_result_copies(bl_schedule *schedule) {
    const bl_graph *graph = schedule->graph;
    for (size_t index = 0; index < result_count(schedule); index++) {
        bool is_output = index < graph->outputs.count;
        const bl_node *node = is_output ? graph->outputs.items[index]
                                        : graph->write_backs.items[index - graph->outputs.count].input;
        bl_buffer *target =
            bl_schedule_new_buffer(schedule, node->dtype, bl_count_of(&schedule->algebra, &node->shape));
        if (target == NULL)
            return;
        target->place = is_output ? BL_PLACE_OUTPUT : BL_PLACE_INPUT;
        target->index = is_output ? (int32_t)index : node->index;
        append_copy(schedule, target, schedule->results[index], target->count);
    }
}

static void add_copies(bl_schedule *schedule) {
    __typeof__(schedule->stages) old = schedule->stages;
    schedule->stages = (__typeof__(old)){0};
    for (size_t index = 0; index < old.count; index++) {
        bl_stage *stage = old.items[index];
        prepare_stores(schedule, stage);
        if (can_fail(stage) || stage->program->value_count > 0)
            bl_schedule_append_quietly(schedule, stage);
    }
    bl_free((void *)old.items);
    append_result_copies(schedule);
}

void bl_assign_storage(bl_schedule *schedule) {
    remove_dead_stores(schedule);
    update_in_place(schedule);
    place_results(schedule);
    add_copies(schedule);
    bl_place_temporaries(schedule);
}
