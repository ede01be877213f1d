/* Loop fusion: moves a loop body, the consumer, into an earlier stage, the producer. Their loops are paired
 * so that whatever the consumer loads from the producer is the very element just computed, and the load goes.
 *
 *     producer   for i < 6, j < 8:  t[8*i + j] = exp(x[8*i + j])
 *     consumer   for k < 48:        y[k] = t[k] + 1
 *
 * Both step through t by 1, along j and k. So k is split into 6 by 8, whose outer half steps by 8 as i does:
 *
 *     fused      for i < 6, j < 8:  y[8*i + j] = exp(x[8*i + j]) + 1
 *
 * That one rule gives GEMM epilogues, kernels with several results, and rows that take several reductions. */
#include "codegen/loops/fuse.h"

typedef struct merge {
    bl_schedule *schedule;
    const bl_stage *stage; /* The producer's. */
    int order;             /* Where it will run. */
    bl_loop_body producer, consumer;
    int partners[BL_MAX_RANK]; /* For each loop of the producer, the consumer's or BL_NO_VALUE. */
} merge;

static int loop_count(const bl_loop_body *body, const bl_access *access) {
    int count = 0;
    for (int loop = 0; loop < body->loops.rank; loop++)
        count += !bl_size_is(access->strides[loop], 0);
    return count;
}

/* Neighbours, such as the parts of complex numbers, share their cache lines. */
static bool start_together(const merge *state, const bl_buffer_view *first, const bl_buffer_view *second) {
    bl_algebra *algebra = &state->schedule->algebra;
    return first->buffer == second->buffer &&
           (second->access.offset == first->access.offset ||
            (state->producer.inner != 0 && state->consumer.inner != 0 &&
             second->access.offset == bl_plus(algebra, first->access.offset, algebra->one)));
}

/* Finds the buffer that both access along the most loops. One that the producer stores is preferred. */
static bool find_link(const merge *state, int *producer_access, int *consumer_access) {
    int best = -1;
    for (int consumer = 0; consumer < state->consumer.access_count; consumer++) {
        const bl_buffer_view *read = &state->consumer.accesses[consumer];
        for (int producer = 0; read->buffer != NULL && producer < state->producer.access_count; producer++) {
            const bl_buffer_view *other = &state->producer.accesses[producer];
            if (!start_together(state, other, read))
                continue;
            int score = loop_count(&state->producer, &other->access) +
                        (read->buffer->producer == state->stage ? BL_MAX_RANK : 0);
            if (score > best) {
                best = score;
                *producer_access = producer;
                *consumer_access = consumer;
            }
        }
    }
    return best > 0;
}

typedef enum pairing { PAIRED, SPLIT, REFUSED } pairing;

static pairing pair(merge *state, int producer_loop, int consumer_loop, unsigned *taken) {
    bl_algebra *algebra = &state->schedule->algebra;
    const bl_size *producer_extent = state->producer.loops.sizes[producer_loop];
    const bl_size *consumer_extent = state->consumer.loops.sizes[consumer_loop];
    if (producer_extent == consumer_extent) {
        state->partners[producer_loop] = consumer_loop;
        *taken |= 1U << consumer_loop;
        return PAIRED;
    }
    return bl_loop_body_split(algebra, &state->consumer, consumer_loop, producer_extent) ||
                   bl_loop_body_split(algebra, &state->producer, producer_loop, consumer_extent)
               ? SPLIT
               : REFUSED;
}

/* Pairs the loops that step through the linked buffer alike. One may have to wait for another to be split. */
static pairing pair_linked_loops(merge *state, const bl_access *producer, const bl_access *consumer,
                                 unsigned *taken) {
    pairing result = PAIRED;
    for (int producer_loop = 0; producer_loop < state->producer.loops.rank; producer_loop++) {
        if (bl_size_is(producer->strides[producer_loop], 0))
            continue;
        int consumer_loop = state->consumer.loops.rank - 1;
        while (consumer_loop >= 0 && ((*taken >> consumer_loop & 1) ||
                                      consumer->strides[consumer_loop] != producer->strides[producer_loop]))
            consumer_loop--;
        pairing outcome = consumer_loop < 0 ? REFUSED : pair(state, producer_loop, consumer_loop, taken);
        if (outcome == SPLIT)
            return SPLIT;
        if (outcome == REFUSED)
            result = REFUSED;
    }
    return result;
}

/* Any pairing of the other loops is right. A consumer with none left runs outside the producer's inner loops.
 */
static pairing pair_other_loops(merge *state, unsigned *taken) {
    bool has_all = *taken == (1U << state->consumer.loops.rank) - 1;
    int consumer_loop = state->consumer.loops.rank - 1;
    for (int producer_loop = state->producer.loops.rank - 1; producer_loop >= 0; producer_loop--) {
        if (state->partners[producer_loop] != BL_NO_VALUE ||
            bl_size_is(state->producer.loops.sizes[producer_loop], 1) ||
            (has_all && state->consumer.inner == 0 && (state->producer.inner >> producer_loop & 1)))
            continue;
        while (consumer_loop >= 0 && (*taken >> consumer_loop & 1))
            consumer_loop--;
        pairing outcome = consumer_loop < 0 ? REFUSED : pair(state, producer_loop, consumer_loop, taken);
        if (outcome != PAIRED)
            return outcome;
    }
    return *taken == (1U << state->consumer.loops.rank) - 1 ? PAIRED : REFUSED;
}

/* Gives the consumer the producer's loops. */
static bool align_loops(merge *state) {
    int producer_access = 0, consumer_access = 0;
    bool is_linked = find_link(state, &producer_access, &consumer_access);
    pairing outcome = is_linked ? SPLIT : REFUSED;
    while (outcome == SPLIT) {
        unsigned taken = 0;
        for (int loop = 0; loop < BL_MAX_RANK; loop++)
            state->partners[loop] = BL_NO_VALUE;
        outcome = pair_linked_loops(state, &state->producer.accesses[producer_access].access,
                                    &state->consumer.accesses[consumer_access].access, &taken);
        if (outcome == PAIRED)
            outcome = pair_other_loops(state, &taken);
    }
    if (outcome == REFUSED)
        return false;
    bl_loop_body_permute(&state->schedule->algebra, &state->consumer, state->partners,
                         state->producer.loops.rank);
    if (state->consumer.inner == 0)
        return true;
    if (state->producer.inner == 0 && !state->producer.is_epilogue)
        state->producer.inner = state->consumer.inner;
    return state->producer.inner == state->consumer.inner;
}

static bool reads_as_operand(const bl_stage *stage, const bl_buffer *buffer) {
    for (int index = 0; index < stage->operand_count; index++)
        if (stage->operands[index].buffer == buffer)
            return true;
    return false;
}

/* A store to part of a buffer must still be able to work in place. */
static bool can_move_store(const merge *state, const bl_value *store) {
    const bl_buffer *base = state->producer.accesses[store->access].buffer->base;
    return base == NULL || (base->producer != state->stage && base->last_read <= state->order &&
                            !reads_as_operand(state->stage, base) &&
                            bl_loop_body_may_overwrite(&state->producer, store, base));
}

static int move_value(merge *state, bl_value value) {
    bl_loop_body *producer = &state->producer;
    const bl_buffer_view *layout =
        value.access != BL_NO_VALUE ? &state->consumer.accesses[value.access] : NULL;
    /* A requirement in between may be what keeps a gather in bounds. */
    if (value.op == BL_OP_GATHER && state->schedule->last_effect > state->order)
        return BL_NO_VALUE;
    if (layout == NULL || !bl_value_is_load(&value) || layout->buffer->producer != state->stage)
        return bl_loop_body_add(producer, value, layout);
    const bl_value *store = bl_loop_body_store_to(producer, layout->buffer);
    if (value.op == BL_OP_GATHER ||
        !bl_loop_body_same_access(producer, &producer->accesses[store->access].access, &layout->access))
        return BL_NO_VALUE;
    return store->operands[0];
}

static bool move_values(merge *state) {
    int moved[BL_MAX_VALUES];
    for (int index = 0; index < state->consumer.value_count; index++) {
        bl_value value = state->consumer.values[index];
        for (int operand = 0; operand < 3; operand++)
            if (value.operands[operand] != BL_NO_VALUE)
                value.operands[operand] = (int16_t)moved[value.operands[operand]];
        moved[index] = move_value(state, value);
        if (moved[index] == BL_NO_VALUE)
            return false;
    }
    for (int index = 0; index < state->producer.value_count; index++)
        if (bl_value_is_store(&state->producer.values[index]) &&
            !can_move_store(state, &state->producer.values[index]))
            return false;
    return true;
}

/* Whether the stage could run last instead: nothing has read its results or overwritten what it reads. */
static bool can_move_to_end(const bl_stage *stage) {
    for (int index = 0; index < bl_stage_buffer_count(stage); index++) {
        const bl_buffer *buffer = bl_stage_buffer(stage, index);
        if (buffer != NULL &&
            (buffer->producer == stage ? buffer->last_read > 0 || buffer->base != NULL : buffer->is_base))
            return false;
    }
    return true;
}

/* An empty stage takes its place, so that the others keep their numbers. */
static void move_to_end(bl_schedule *schedule, bl_stage *stage) {
    bl_stage *empty = bl_schedule_new_stage(schedule, BL_STAGE_LOOPS, 0);
    if (empty == NULL)
        return;
    empty->order = stage->order;
    schedule->stages.items[stage->order - 1] = empty;
    bl_schedule_append(schedule, stage);
}

/* The undo log of a scatter or a masked store repeats its loop body, which must therefore do nothing else. */
static bool stays_alone(const bl_loop_body *body) {
    return body->is_ordered || bl_loop_body_has(body, BL_OP_MASKED_UPDATE);
}

/* An epilogue is vectorized along its columns, and only some kernels give it whole groups of those. */
static bool keeps_groups_whole(bl_algebra *algebra, const bl_stage *stage, const bl_loop_body *body) {
    if (!bl_loop_body_has(body, BL_OP_ROUND_GROUPS))
        return true;
    int loop = bl_loop_body_group_loop(algebra, body);
    if (!body->is_epilogue)
        return loop != BL_NO_VALUE;
    return loop == body->loops.rank - 1 &&
           (stage->kind == BL_STAGE_QUANTIZED || stage->node->op == BL_OP_ATTENTION);
}

/* A planar convolution hands its epilogue one channel at a time, so channels that lie last would be
 * scattered.
 */
static bool would_scatter(const bl_stage *stage, const bl_loop_body *body) {
    for (int index = 0; stage->kind == BL_STAGE_PLANAR && index < body->access_count; index++) {
        const bl_buffer_view *view = &body->accesses[index];
        if (view->buffer != NULL &&
            view->access.strides[body->loops.rank - 1]->hint > BL_WIDEST_SHUFFLED_STRIDE)
            return true;
    }
    return false;
}

static bool try_merge(bl_schedule *schedule, bl_stage *producer, const bl_loop_body *consumer,
                      bool must_move) {
    if (producer == NULL || producer->body == NULL || stays_alone(producer->body) ||
        bl_loop_body_has(producer->body, BL_OP_REQUIRE))
        return false;
    if (must_move && !can_move_to_end(producer))
        return false;
    merge state = {schedule,        producer,  must_move ? (int)schedule->stages.count + 1 : producer->order,
                   *producer->body, *consumer, {0}};
    if (!align_loops(&state) || !move_values(&state) ||
        bl_loop_body_reduces_across_layouts(&state.producer) || would_scatter(producer, &state.producer) ||
        !keeps_groups_whole(&schedule->algebra, producer, &state.producer))
        return false;
    *producer->body = state.producer;
    if (must_move)
        move_to_end(schedule, producer);
    else
        bl_stage_note_buffers(producer);
    return true;
}

static bl_stage *later_of(bl_stage *stage, const bl_buffer *buffer) {
    bool is_later = buffer != NULL && buffer->producer != NULL &&
                    (stage == NULL || buffer->producer->order > stage->order);
    return is_later ? buffer->producer : stage;
}

/* Puts the loops in the order of the main load, so that loop bodies over the same data tend to agree. */
static void sort_loops(bl_algebra *algebra, bl_loop_body *body) {
    const bl_buffer_view *load = bl_loop_body_main_load(body);
    if (load == NULL)
        return;
    int order[BL_MAX_RANK];
    bl_order_by_stride(load->access.strides, body->loops.rank, order);
    bl_loop_body_permute(algebra, body, order, body->loops.rank);
}

void bl_merge_or_append(bl_schedule *schedule, bl_stage *stage) {
    bl_loop_body *body = stage->body;
    if (bl_algebra_has_failed(&schedule->algebra))
        return;
    bl_loop_body_join_loops(&schedule->algebra, body);
    if (!body->is_ordered)
        sort_loops(&schedule->algebra, body);
    if (!stays_alone(body) && schedule->stages.count > 0) {
        bl_stage *needed = NULL;
        for (int index = 0; index < body->access_count; index++) {
            const bl_buffer *buffer = body->accesses[index].buffer;
            needed = later_of(later_of(needed, buffer), buffer != NULL ? buffer->base : NULL);
        }
        if (try_merge(schedule, needed, body, false))
            return;
        /* Its last input may be small, like a batch norm's scales. Then an earlier producer can move after
         * it. */
        for (int index = 0; index < body->access_count; index++) {
            bl_stage *earlier = later_of(NULL, body->accesses[index].buffer);
            if (earlier != needed && try_merge(schedule, earlier, body, true))
                return;
        }
        /* Failing that, it may at least share its loads with the stage before it. A long reduction takes two
         * stages, so another looks that much further back. */
        int last = (int)schedule->stages.count, first = last - (body->inner != 0);
        for (int order = last; order >= first && order > (needed != NULL ? needed->order : 0); order--) {
            bl_stage *recent = schedule->stages.items[order - 1];
            if (recent->kind == BL_STAGE_LOOPS && try_merge(schedule, recent, body, false))
                return;
        }
    }
    bl_schedule_append(schedule, stage);
}
