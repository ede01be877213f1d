/* Placing the temporaries. Those of a fixed size are packed by offset, into an output that is not yet written
 * or into one slot of the arena. Those of a symbolic size take turns in slots. */
#include <stdlib.h>

#include "codegen/memory/storage.h"

/* Packing is quadratic, so a long schedule is packed this many stages at a time. */
enum { WINDOW_STAGES = 512 };
/* A smaller temporary is not worth an allocation of its own. */
enum { LEAST_OUTSIDE_BYTES = 4096 };

static const int64_t MOST_PACKED_ELEMENTS = INT64_C(1) << 40;

/* NULL if the stage has no buffer there. */
static bl_buffer *owner_at(const bl_stage *stage, int index) {
    const bl_buffer *buffer = bl_stage_buffer(stage, index);
    return buffer != NULL ? buffer->owner : NULL;
}

typedef BL_ARRAY(bl_buffer *) buffer_list;

/* Lists the temporaries that the stage is the first to use. */
static void note_uses(bl_schedule *schedule, const bl_stage *stage, int order, buffer_list *temporaries) {
    for (int index = 0; index < bl_stage_buffer_count(stage); index++) {
        bl_buffer *owner = owner_at(stage, index);
        if (owner == NULL)
            continue;
        if (owner->first_use == 0 && owner->place == BL_PLACE_NONE)
            bl_algebra_expect(&schedule->algebra, BL_APPEND(*temporaries, owner));
        if (owner->first_use == 0)
            owner->first_use = order;
        owner->last_read = order;
        owner->is_seen_by_host |= stage->kind == BL_STAGE_HOST;
    }
}

static bool has_fixed_size(const bl_buffer *buffer) {
    return bl_size_is_constant(buffer->count) && buffer->count->value <= MOST_PACKED_ELEMENTS;
}

static int64_t fixed_bytes(const bl_buffer *buffer) {
    return buffer->count->value * bl_dtype_table[buffer->dtype].bytes;
}

typedef struct region {
    const bl_buffer *output; /* NULL for the arena. */
    buffer_list buffers;     /* By displacement. */
} region;

static bool live_together(const bl_buffer *left, const bl_buffer *right) {
    return left->first_use <= right->last_read && right->first_use <= left->last_read;
}

static int64_t find_lowest_gap(const region *memory, const bl_buffer *buffer) {
    int64_t start = 0;
    for (size_t index = 0; index < memory->buffers.count; index++) {
        const bl_buffer *placed = memory->buffers.items[index];
        if (start + fixed_bytes(buffer) <= placed->displacement)
            break;
        int64_t end =
            (placed->displacement + fixed_bytes(placed) + BL_BUFFER_ALIGNMENT - 1) & -BL_BUFFER_ALIGNMENT;
        if (live_together(placed, buffer) && end > start)
            start = end;
    }
    return start;
}

/* A host call's operands need the arena's alignment, which an output may lack. */
static bool has_room(const region *memory, const bl_buffer *buffer) {
    const bl_buffer *output = memory->output;
    return output == NULL || (!buffer->is_seen_by_host && buffer->last_read < output->first_use &&
                              fixed_bytes(buffer) <= fixed_bytes(output) &&
                              find_lowest_gap(memory, buffer) + fixed_bytes(buffer) <= fixed_bytes(output));
}

static void place_in(bl_schedule *schedule, region *memory, bl_buffer *buffer, int slot) {
    buffer->place = memory->output != NULL ? BL_PLACE_OUTPUT : BL_PLACE_SLOT;
    buffer->index = memory->output != NULL ? memory->output->index : slot;
    buffer->displacement = find_lowest_gap(memory, buffer);
    if (!bl_algebra_expect(&schedule->algebra, BL_APPEND(memory->buffers, buffer)))
        return;
    bl_buffer **buffers = memory->buffers.items;
    size_t position = memory->buffers.count - 1;
    for (; position > 0 && buffers[position - 1]->displacement > buffer->displacement; position--)
        buffers[position] = buffers[position - 1];
    buffers[position] = buffer;
}

static void evict_before(region *memory, int order) {
    size_t kept = 0;
    for (size_t index = 0; index < memory->buffers.count; index++)
        if (memory->buffers.items[index]->last_read >= order)
            memory->buffers.items[kept++] = memory->buffers.items[index];
    memory->buffers.count = kept;
}

static int window_of(const bl_buffer *buffer) {
    return buffer->first_use / WINDOW_STAGES;
}

/* The largest go first, since the small ones fit in the gaps that they leave. */
static int compare_placement_order(const void *left_item, const void *right_item) {
    const bl_buffer *left = *(bl_buffer *const *)left_item, *right = *(bl_buffer *const *)right_item;
    if (window_of(left) != window_of(right))
        return window_of(left) - window_of(right);
    if (fixed_bytes(left) != fixed_bytes(right))
        return fixed_bytes(left) > fixed_bytes(right) ? -1 : 1;
    return left->first_use != right->first_use ? left->first_use - right->first_use : left->id - right->id;
}

static void pack(bl_schedule *schedule, bl_buffer **buffers, size_t count) {
    region *regions = bl_schedule_allocate(schedule, (schedule->graph->outputs.count + 1) * sizeof *regions);
    if (regions == NULL || count == 0)
        return;
    size_t region_count = 0;
    for (size_t index = 0; index < schedule->buffers.count && !schedule->has_outside_slots; index++) {
        const bl_buffer *buffer = schedule->buffers.items[index];
        if (buffer->place == BL_PLACE_OUTPUT && buffer->first_use > 0 && has_fixed_size(buffer))
            regions[region_count++].output = buffer;
    }
    region_count++;
    int slot = schedule->slot_count++;
    qsort((void *)buffers, count, sizeof *buffers, compare_placement_order);
    for (size_t index = 0; index < count; index++) {
        bl_buffer *buffer = buffers[index];
        bool is_new_window = index > 0 && window_of(buffer) != window_of(buffers[index - 1]);
        for (size_t number = 0; is_new_window && number < region_count; number++)
            evict_before(&regions[number], window_of(buffer) * WINDOW_STAGES);
        region *memory = regions;
        while (!has_room(memory, buffer))
            memory++;
        place_in(schedule, memory, buffer, slot);
    }
    for (size_t number = 0; number < region_count; number++)
        bl_free((void *)regions[number].buffers.items);
}

typedef struct slot {
    double bytes;
    int busy_until;
} slot;

/* The smallest free slot that is large enough, or else the largest. A far larger one is left for a large
 * buffer. */
static int choose_slot(const slot *slots, int count, double bytes, int order) {
    int best = count;
    for (int index = 0; index < count; index++) {
        double size = slots[index].bytes;
        if (slots[index].busy_until >= order || size > 8 * bytes + 4096)
            continue;
        if (best == count || (slots[best].bytes < bytes ? size > slots[best].bytes
                                                        : size >= bytes && size < slots[best].bytes))
            best = index;
    }
    return best;
}

static void take_slot(bl_schedule *schedule, slot *slots, bl_buffer *buffer) {
    double bytes = (double)buffer->count->hint * bl_dtype_table[buffer->dtype].bytes;
    buffer->place = BL_PLACE_SLOT;
    buffer->index = schedule->has_outside_slots
                        ? schedule->slot_count
                        : choose_slot(slots, schedule->slot_count, bytes, buffer->first_use);
    schedule->slot_count += buffer->index == schedule->slot_count;
    slot *chosen = &slots[buffer->index];
    chosen->bytes = bytes > chosen->bytes ? bytes : chosen->bytes;
    chosen->busy_until = schedule->is_fenced ? BL_FOREVER : buffer->last_read;
}

void bl_place_temporaries(bl_schedule *schedule) {
    buffer_list temporaries = {0};
    for (size_t index = 0; index < schedule->stages.count; index++)
        note_uses(schedule, schedule->stages.items[index], schedule->stages.items[index]->order,
                  &temporaries);
    for (size_t index = 0; index < schedule->undo.count; index++)
        note_uses(schedule, schedule->undo.items[index], BL_FOREVER, &temporaries);
    slot *slots = bl_schedule_allocate(schedule, temporaries.count * sizeof *slots);
    size_t fixed_count = 0;
    for (size_t index = 0; slots != NULL && index < temporaries.count; index++) {
        bl_buffer *buffer = temporaries.items[index];
        if (has_fixed_size(buffer) && !schedule->is_fenced &&
            (!schedule->has_outside_slots || fixed_bytes(buffer) < LEAST_OUTSIDE_BYTES))
            temporaries.items[fixed_count++] = buffer;
        else
            take_slot(schedule, slots, buffer);
    }
    pack(schedule, temporaries.items, fixed_count);
    bl_free((void *)temporaries.items);
}
