/* Giving buffers memory. An update takes over its base when nothing else reads it. Results are computed
 * straight into the outputs and the written inputs where that is safe. The rest are temporaries. */
#include "codegen/memory/storage.h"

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
        bl_loop_body *body = stage->body;
        for (int position = 0; body != NULL && position < body->value_count; position++) {
            bl_value *value = &body->values[position];
            if (bl_value_is_store(value) && body->accesses[value->access].buffer->last_read == 0)
                value->op = BL_OP_UNDEFINED;
        }
        if (body != NULL)
            bl_loop_body_remove_dead_values(body);
        if (body == NULL || body->value_count > 0)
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
    if (stage->body == NULL || buffer->fill != NULL || (buffer->base != NULL && buffer->base != old))
        return false;
    for (int index = 0; index < stage->operand_count; index++)
        if (stage->operands[index].buffer == old)
            return false;
    /* Another buffer may be about to start from it. */
    const bl_loop_body *body = stage->body;
    for (int index = 0; index < body->access_count; index++) {
        const bl_buffer *other = body->accesses[index].buffer;
        if (other != NULL && other != buffer && other->producer == stage && other->base == old)
            return false;
    }
    return bl_loop_body_may_overwrite(body, bl_loop_body_store_to(body, buffer), old);
}

static void redirect_readers(bl_stage *stage, const bl_buffer *old, bl_buffer *copy) {
    for (int index = 0; index < stage->operand_count; index++)
        if (stage->operands[index].buffer == old)
            stage->operands[index].buffer = copy;
    for (int index = 0; stage->body != NULL && index < stage->body->access_count; index++) {
        bl_buffer **buffer = &stage->body->accesses[index].buffer;
        if (*buffer == old)
            *buffer = copy;
        else if (*buffer != NULL && (*buffer)->producer == stage && (*buffer)->base == old &&
                 (*buffer)->saved_base != copy)
            (*buffer)->base = copy;
    }
}

/* Lets `buffer` be written over its base, by giving all who read the base from then on a copy of it. */
static void save_base(bl_schedule *schedule, bl_buffer *buffer) {
    bl_buffer *old = buffer->base;
    bl_buffer *copy = buffer->saved_base = bl_schedule_new_buffer(schedule, old->dtype, old->count);
    if (copy == NULL)
        return;
    for (size_t index = (size_t)buffer->producer->order - 1; index < schedule->stages.count; index++)
        redirect_readers(schedule->stages.items[index], old, copy);
    for (size_t index = 0; index < result_count(schedule); index++)
        if (schedule->results[index].buffer == old)
            schedule->results[index].buffer = copy;
    copy->last_read = old->last_read;
    old->last_read = buffer->producer->order;
}

/* Writes to a part of an input are always made in the input. To make them elsewhere and copy the whole back
 * would undo what other threads have written to the rest meanwhile. */
static void keep_partial_writes_in_place(bl_schedule *schedule) {
    for (size_t index = schedule->graph->outputs.count; index < result_count(schedule); index++) {
        bl_buffer *last = schedule->results[index].buffer;
        const bl_buffer *first = last;
        while (first->base != NULL)
            first = first->base;
        for (bl_buffer *link = last; first->place == BL_PLACE_INPUT && link != first; link = link->base)
            if (!can_replace(link, link->base))
                save_base(schedule, link);
    }
}

static void update_in_place(bl_schedule *schedule) {
    for (size_t order = 0; order < schedule->stages.count; order++) {
        const bl_loop_body *body = schedule->stages.items[order]->body;
        for (int index = 0; body != NULL && index < body->value_count; index++) {
            if (!bl_value_is_store(&body->values[index]))
                continue;
            bl_buffer *buffer = body->accesses[body->values[index].access].buffer;
            if (buffer->base != NULL && buffer->base->producer != NULL && can_replace(buffer, buffer->base))
                buffer->owner = buffer->base->owner;
        }
    }
}

static bool is_free_to_place(const bl_buffer_view *result, const bl_size *count) {
    const bl_buffer *owner = result->buffer->owner;
    return owner->place == BL_PLACE_NONE && owner->count == count && bl_size_is(result->access.offset, 0);
}

static void place_results(bl_schedule *schedule) {
    const bl_graph *graph = schedule->graph;
    for (size_t index = 0; index < graph->write_backs.count; index++) {
        const bl_buffer_view *result = &schedule->results[graph->outputs.count + index];
        const bl_node *input = graph->write_backs.items[index].input;
        const bl_buffer *old = schedule->nodes[input->id].in_place;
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
        const bl_buffer_view *result = &schedule->results[index];
        if (is_free_to_place(result, bl_count_of(&schedule->algebra, &graph->outputs.items[index]->shape))) {
            result->buffer->owner->place = BL_PLACE_OUTPUT;
            result->buffer->owner->index = (int32_t)index;
        }
    }
}

/* Of the stage that is appended next. */
static void note_lasting_write(bl_schedule *schedule) {
    if (schedule->first_lasting_write == 0)
        schedule->first_lasting_write = (int)schedule->stages.count + 1;
}

/* A large copy is a kernel, which threads can share. */
static bl_stage *new_copy(bl_schedule *schedule, bl_buffer *target, bl_buffer_view source,
                          const bl_size *count) {
    enum { LEAST_SHARED_BYTES = 256 << 10 };
    bl_algebra *algebra = &schedule->algebra;
    bool is_kernel = target->dtype == source.buffer->dtype &&
                     count->hint >= LEAST_SHARED_BYTES / bl_dtype_table[target->dtype].bytes;
    bl_stage *stage =
        bl_schedule_new_stage(schedule, is_kernel ? BL_STAGE_LOOPS : BL_STAGE_COPY, is_kernel ? 0 : 2);
    if (stage == NULL)
        return NULL;
    bl_buffer_view whole = {target, {algebra->zero, {algebra->one}}};
    if (is_kernel) {
        source.access = (bl_access){source.access.offset, {algebra->one}};
        stage->body->loops = (bl_shape){1, {count}};
        bl_loop_body_store(stage->body, &whole, bl_loop_body_load(stage->body, &source, BL_NO_VALUE),
                           BL_NO_VALUE);
    } else {
        stage->operands[BL_TARGET] = whole;
        stage->operands[BL_SOURCE] = source;
        stage->copied_count = count;
    }
    return stage;
}

static void append_copy(bl_schedule *schedule, bl_buffer *target, bl_buffer_view source,
                        const bl_size *count) {
    if (target == NULL || target->owner == source.buffer->owner ||
        (target->owner->place != BL_PLACE_NONE && target->owner->place == source.buffer->owner->place &&
         target->owner->index == source.buffer->owner->index))
        return;
    bl_stage *stage = new_copy(schedule, target, source, count);
    if (stage == NULL)
        return;
    if (target->owner->place == BL_PLACE_INPUT)
        note_lasting_write(schedule);
    bl_schedule_append_quietly(schedule, stage);
}

static void append_saved_bases(bl_schedule *schedule, const bl_loop_body *body) {
    for (int index = 0; body != NULL && index < body->value_count; index++) {
        if (!bl_value_is_store(&body->values[index]))
            continue;
        const bl_buffer *buffer = body->accesses[body->values[index].access].buffer;
        append_copy(schedule, buffer->saved_base,
                    (bl_buffer_view){buffer->base, {.offset = schedule->algebra.zero}}, buffer->count);
    }
}

static double element_count(const bl_shape *shape) {
    double count = 1;
    for (int axis = 0; axis < shape->rank; axis++)
        count *= (double)shape->sizes[axis]->hint;
    return count;
}

/* Roughly, in multiply-adds. */
static double work_of(const bl_stage *stage) {
    enum { ELEMENT_WORK = 16 };
    if (stage->body == NULL)
        return 0;
    if (stage->kind == BL_STAGE_LOOPS)
        return ELEMENT_WORK * element_count(&stage->body->loops);
    return element_count(&stage->body->loops) * element_count(&stage->depth.loops) *
           (stage->keys != NULL ? (double)stage->keys->hint : 1);
}

/* The caller may want to stop a run that has milliseconds to go. The log must cost little beside those. */
static bool is_worth_undoing(const bl_schedule *schedule, const bl_stage *stage, double later_work) {
    enum { LEAST_LATER_WORK = 1 << 26, LEAST_WORK_RATIO = 4096 };
    return schedule->is_interruptible && schedule->first_lasting_write == 0 &&
           later_work >= LEAST_LATER_WORK &&
           later_work >= LEAST_WORK_RATIO * element_count(&stage->body->loops);
}

static void prepare_stores(bl_schedule *schedule, bl_stage *stage, double later_work) {
    const bl_loop_body *body = stage->body;
    bool has_lasting_write = false;
    for (int index = 0; body != NULL && index < body->value_count; index++) {
        const bl_value *store = &body->values[index];
        if (!bl_value_is_store(store))
            continue;
        bl_buffer *buffer = body->accesses[store->access].buffer;
        if (buffer->fill != NULL)
            bl_append_fill(schedule, body, store);
        if (buffer->base != NULL)
            append_copy(schedule, buffer, (bl_buffer_view){buffer->base, {.offset = schedule->algebra.zero}},
                        buffer->count);
        if (buffer->owner->place != BL_PLACE_INPUT || buffer->is_extended)
            continue;
        if (stage->order < schedule->last_effect || is_worth_undoing(schedule, stage, later_work))
            bl_append_undo_log(schedule, stage, store);
        else
            has_lasting_write = true;
    }
    if (has_lasting_write)
        note_lasting_write(schedule);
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
    double later_work = 0;
    for (size_t index = 0; index < old.count; index++)
        later_work += work_of(old.items[index]);
    for (size_t index = 0; index < old.count; index++) {
        bl_stage *stage = old.items[index];
        append_saved_bases(schedule, stage->body);
        later_work -= work_of(stage);
        prepare_stores(schedule, stage, later_work);
        if (can_fail(stage) || stage->body->value_count > 0)
            bl_schedule_append_quietly(schedule, stage);
    }
    bl_free((void *)old.items);
    append_result_copies(schedule);
}

void bl_assign_storage(bl_schedule *schedule) {
    remove_dead_stores(schedule);
    keep_partial_writes_in_place(schedule);
    update_in_place(schedule);
    place_results(schedule);
    bl_move_copies_into_decoding(schedule);
    add_copies(schedule);
    bl_place_temporaries(schedule);
}
