/* Moving a program into an earlier stage, the host. Their loops are paired, so that whatever the guest loads
 * from the host is the very element that the host has just computed. That one rule makes epilogues, kernels
 * with several results, and rows that take several reductions. */
#include "codegen/loops/fuse.h"

typedef struct merge {
    bl_schedule *schedule;
    const bl_stage *stage; /* The host's. */
    int order;             /* Where it will run. */
    bl_program host, guest;
    int partners[BL_MAX_RANK]; /* For each loop of the host, the guest's or BL_NO_VALUE. */
} merge;

static int loop_count(const bl_program *program, const bl_access *access) {
    int count = 0;
    for (int loop = 0; loop < program->loops.rank; loop++)
        count += !bl_size_is(access->strides[loop], 0);
    return count;
}

/* Finds the accesses to one buffer that say most about the loops. What the host stores comes first. */
static bool find_link(const merge *state, int *host_access, int *guest_access) {
    int best = -1;
    for (int guest = 0; guest < state->guest.access_count; guest++) {
        const bl_layout *read = &state->guest.accesses[guest];
        for (int host = 0; read->buffer != NULL && host < state->host.access_count; host++) {
            const bl_layout *other = &state->host.accesses[host];
            if (other->buffer != read->buffer || other->access.offset != read->access.offset)
                continue;
            int score = loop_count(&state->host, &other->access) +
                        (read->buffer->producer == state->stage ? BL_MAX_RANK : 0);
            if (score > best) {
                best = score;
                *host_access = host;
                *guest_access = guest;
            }
        }
    }
    return best > 0;
}

typedef enum pairing { PAIRED, SPLIT, REFUSED } pairing;

static pairing pair(merge *state, int host_loop, int guest_loop, unsigned *taken) {
    bl_algebra *algebra = &state->schedule->algebra;
    const bl_size *host_extent = state->host.loops.sizes[host_loop];
    const bl_size *guest_extent = state->guest.loops.sizes[guest_loop];
    if (host_extent == guest_extent) {
        state->partners[host_loop] = guest_loop;
        *taken |= 1U << guest_loop;
        return PAIRED;
    }
    return bl_program_split(algebra, &state->guest, guest_loop, host_extent) ||
                   bl_program_split(algebra, &state->host, host_loop, guest_extent)
               ? SPLIT
               : REFUSED;
}

/* Pairs the loops that step through the linked buffer alike. One may have to wait for another to be split. */
static pairing pair_linked_loops(merge *state, const bl_access *host, const bl_access *guest,
                                 unsigned *taken) {
    pairing result = PAIRED;
    for (int host_loop = 0; host_loop < state->host.loops.rank; host_loop++) {
        if (bl_size_is(host->strides[host_loop], 0))
            continue;
        int guest_loop = state->guest.loops.rank - 1;
        while (guest_loop >= 0 &&
               ((*taken >> guest_loop & 1) || guest->strides[guest_loop] != host->strides[host_loop]))
            guest_loop--;
        pairing outcome = guest_loop < 0 ? REFUSED : pair(state, host_loop, guest_loop, taken);
        if (outcome == SPLIT)
            return SPLIT;
        if (outcome == REFUSED)
            result = REFUSED;
    }
    return result;
}

/* Any pairing of the other loops is right. A guest with none left runs outside the host's inner loops. */
static pairing pair_other_loops(merge *state, unsigned *taken) {
    bool has_all = *taken == (1U << state->guest.loops.rank) - 1;
    int guest_loop = state->guest.loops.rank - 1;
    for (int host_loop = state->host.loops.rank - 1; host_loop >= 0; host_loop--) {
        if (state->partners[host_loop] != BL_NO_VALUE || bl_size_is(state->host.loops.sizes[host_loop], 1) ||
            (has_all && state->guest.inner == 0 && (state->host.inner >> host_loop & 1)))
            continue;
        while (guest_loop >= 0 && (*taken >> guest_loop & 1))
            guest_loop--;
        pairing outcome = guest_loop < 0 ? REFUSED : pair(state, host_loop, guest_loop, taken);
        if (outcome != PAIRED)
            return outcome;
    }
    return *taken == (1U << state->guest.loops.rank) - 1 ? PAIRED : REFUSED;
}

/* Gives the guest the host's loops. */
static bool align_loops(merge *state) {
    int host_access = 0, guest_access = 0;
    bool is_linked = find_link(state, &host_access, &guest_access);
    pairing outcome = is_linked ? SPLIT : REFUSED;
    while (outcome == SPLIT) {
        unsigned taken = 0;
        for (int loop = 0; loop < BL_MAX_RANK; loop++)
            state->partners[loop] = BL_NO_VALUE;
        outcome = pair_linked_loops(state, &state->host.accesses[host_access].access,
                                    &state->guest.accesses[guest_access].access, &taken);
        if (outcome == PAIRED)
            outcome = pair_other_loops(state, &taken);
    }
    if (outcome == REFUSED)
        return false;
    bl_program_permute(&state->schedule->algebra, &state->guest, state->partners, state->host.loops.rank);
    if (state->guest.inner == 0)
        return true;
    if (state->host.inner == 0 && !state->host.is_epilogue)
        state->host.inner = state->guest.inner;
    return state->host.inner == state->guest.inner;
}

static bool reads_as_operand(const bl_stage *stage, const bl_buffer *buffer) {
    for (int index = 0; index < stage->operand_count; index++)
        if (stage->operands[index].buffer == buffer)
            return true;
    return false;
}

/* A store to part of a buffer must still be able to work in place. */
static bool can_move_store(const merge *state, const bl_value *store) {
    const bl_buffer *base = state->host.accesses[store->access].buffer->base;
    return base == NULL ||
           (base->producer != state->stage && base->last_read <= state->order &&
            !reads_as_operand(state->stage, base) && bl_program_may_overwrite(&state->host, store, base));
}

static int move_value(merge *state, bl_value value) {
    bl_program *host = &state->host;
    const bl_layout *layout = value.access != BL_NO_VALUE ? &state->guest.accesses[value.access] : NULL;
    /* A requirement in between may be what keeps a gather in bounds. */
    if (value.op == BL_OP_GATHER && state->schedule->last_effect > state->order)
        return BL_NO_VALUE;
    if (layout == NULL || !bl_value_is_load(&value) || layout->buffer->producer != state->stage)
        return bl_program_add(host, value, layout);
    const bl_value *store = bl_program_store_to(host, layout->buffer);
    if (value.op == BL_OP_GATHER ||
        !bl_program_same_access(host, &host->accesses[store->access].access, &layout->access))
        return BL_NO_VALUE;
    return store->operands[0];
}

static bool move_values(merge *state) {
    int moved[BL_MAX_VALUES];
    for (int index = 0; index < state->guest.value_count; index++) {
        bl_value value = state->guest.values[index];
        for (int operand = 0; operand < 3; operand++)
            if (value.operands[operand] != BL_NO_VALUE)
                value.operands[operand] = (int16_t)moved[value.operands[operand]];
        moved[index] = move_value(state, value);
        if (moved[index] == BL_NO_VALUE)
            return false;
    }
    for (int index = 0; index < state->host.value_count; index++)
        if (bl_value_is_store(&state->host.values[index]) &&
            !can_move_store(state, &state->host.values[index]))
            return false;
    return true;
}

/* Whether the stage could run last instead: nothing has read its results or overwritten what it reads. */
static bool can_sink(const bl_stage *stage) {
    for (int index = 0; index < bl_stage_buffer_count(stage); index++) {
        const bl_buffer *buffer = bl_stage_buffer(stage, index);
        if (buffer != NULL &&
            (buffer->producer == stage ? buffer->last_read > 0 || buffer->base != NULL : buffer->is_base))
            return false;
    }
    return true;
}

/* An empty stage takes its place, so that the others keep their numbers. */
static void sink(bl_schedule *schedule, bl_stage *stage) {
    bl_stage *empty = bl_schedule_new_stage(schedule, BL_STAGE_LOOPS, 0);
    if (empty == NULL)
        return;
    empty->order = stage->order;
    schedule->stages.items[stage->order - 1] = empty;
    bl_schedule_append(schedule, stage);
}

/* The undo log of a scatter or a masked store repeats its program, which must therefore do nothing else. */
static bool stays_alone(const bl_program *program) {
    return program->is_ordered || bl_program_has(program, BL_OP_MASKED_UPDATE);
}

static bool try_merge(bl_schedule *schedule, bl_stage *host, const bl_program *guest, bool must_sink) {
    if (host == NULL || host->program == NULL || stays_alone(host->program) ||
        bl_program_has(host->program, BL_OP_REQUIRE))
        return false;
    if (must_sink && !can_sink(host))
        return false;
    merge state = {schedule,       host,   must_sink ? (int)schedule->stages.count + 1 : host->order,
                   *host->program, *guest, {0}};
    if (!align_loops(&state) || !move_values(&state) || bl_program_reduces_across_layouts(&state.host))
        return false;
    *host->program = state.host;
    if (must_sink)
        sink(schedule, host);
    else
        bl_stage_note_buffers(host);
    return true;
}

static bl_stage *later_of(bl_stage *stage, const bl_buffer *buffer) {
    bool is_later = buffer != NULL && buffer->producer != NULL &&
                    (stage == NULL || buffer->producer->order > stage->order);
    return is_later ? buffer->producer : stage;
}

/* Puts the loops in the order of the main load, so that programs over the same data tend to agree. */
static void sort_loops(bl_algebra *algebra, bl_program *program) {
    const bl_layout *load = bl_program_main_load(program);
    if (load == NULL)
        return;
    int order[BL_MAX_RANK];
    bl_order_by_stride(load->access.strides, program->loops.rank, order);
    bl_program_permute(algebra, program, order, program->loops.rank);
}

void bl_merge_or_append(bl_schedule *schedule, bl_stage *stage) {
    bl_program *program = stage->program;
    if (bl_algebra_has_failed(&schedule->algebra))
        return;
    bl_program_join_loops(&schedule->algebra, program);
    if (!program->is_ordered)
        sort_loops(&schedule->algebra, program);
    if (!stays_alone(program) && schedule->stages.count > 0) {
        bl_stage *needed = NULL;
        for (int index = 0; index < program->access_count; index++) {
            const bl_buffer *buffer = program->accesses[index].buffer;
            needed = later_of(later_of(needed, buffer), buffer != NULL ? buffer->base : NULL);
        }
        if (try_merge(schedule, needed, program, false))
            return;
        /* What it needs last may be small, like the scales of a batch norm. Then an earlier host can wait. */
        for (int index = 0; index < program->access_count; index++) {
            bl_stage *producer = later_of(NULL, program->accesses[index].buffer);
            if (producer != needed && try_merge(schedule, producer, program, true))
                return;
        }
        /* Failing that, it may at least share its loads with the stage before it. */
        bl_stage *last = schedule->stages.items[schedule->stages.count - 1];
        if (last != needed && last->kind == BL_STAGE_LOOPS && try_merge(schedule, last, program, false))
            return;
    }
    bl_schedule_append(schedule, stage);
}
