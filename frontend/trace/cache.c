#include "frontend/trace/cache.h"

#include <string.h>

#include "support/memory.h"

bl_position *bl_cache_position(bl_cache *cache, const uint64_t *words, size_t word_count) {
    uint64_t hash = bl_hash_combine(0, word_count);
    for (size_t index = 0; index < word_count; index++)
        hash = bl_hash_combine(hash, words[index]);
    size_t bytes = word_count * sizeof *words;
    bl_position *first = bl_map_get(&cache->positions, hash);
    for (bl_position *position = first; position != NULL; position = position->next)
        if (position->word_count == word_count && memcmp(position->words, words, bytes) == 0)
            return position;
    if (cache->positions.count >= BL_MAX_POSITIONS)
        return NULL;
    bl_position *position = bl_allocate(sizeof *position + bytes);
    if (position == NULL || !bl_map_set(&cache->positions, hash, position)) {
        bl_free(position);
        return NULL;
    }
    position->next = first;
    position->traces_left = BL_FREE_TRACES;
    position->word_count = word_count;
    memcpy(position->words, words, bytes);
    return position;
}

/* The position is whole before the segment is released, since releasing can run the user's code. */
static void remove_segment(bl_position *position, int index) {
    bl_segment *segment = position->segments[index];
    position->version++;
    position->segment_count--;
    for (; index < position->segment_count; index++)
        position->segments[index] = position->segments[index + 1];
    position->segments[position->segment_count] = NULL;
    bl_segment_release(segment);
}

void bl_cache_reset(bl_cache *cache) {
    bl_map_free(&cache->varied_functions);
    for (size_t index = 0; index < cache->positions.capacity; index++) {
        bl_position *position = cache->positions.entries[index].value;
        for (; position != NULL; position = position->next) {
            while (position->segment_count > 0)
                remove_segment(position, position->segment_count - 1);
            bl_history_free(&position->history);
            position->traces_left = BL_FREE_TRACES;
            position->failed_assumptions = 0;
            position->refunds = 0;
            position->hits = 0;
            position->idle_misses = 0;
        }
    }
}

void bl_cache_free(bl_cache *cache) {
    bl_cache_reset(cache);
    for (size_t index = 0; index < cache->positions.capacity; index++) {
        bl_position *position = cache->positions.entries[index].value;
        while (position != NULL) {
            bl_position *next = position->next;
            bl_free(position);
            position = next;
        }
    }
    bl_map_free(&cache->positions);
}

static void move_to_front(bl_position *position, const bl_segment *segment) {
    int index = 0;
    while (index < position->segment_count && position->segments[index] != segment)
        index++;
    if (index == position->segment_count || position->keeps_order)
        return;
    position->version++;
    bl_segment *found = position->segments[index];
    for (; index > 0; index--)
        position->segments[index] = position->segments[index - 1];
    position->segments[0] = found;
}

void bl_position_note_return(bl_position *position, bl_segment *segment) {
    if (!segment->has_returned && position->refunds < BL_MAX_SEGMENTS_AT_POSITION - BL_FREE_TRACES) {
        position->refunds++;
        position->traces_left++;
    }
    segment->has_returned = true;
    move_to_front(position, segment);
}

void bl_position_note_failed_assumption(bl_position *position) {
    if (position->hits >= BL_HITS_TO_FORGIVE_FAILURE)
        position->failed_assumptions = 0;
    position->hits = 0;
    if (++position->failed_assumptions != BL_MAX_FAILED_ASSUMPTIONS)
        return;
    for (int index = 0; index < position->segment_count; index++)
        position->segments[index]->is_stale = true;
    position->traces_left += position->segment_count;
}

bool bl_position_begin_trace(bl_position *position) {
    /* Bad luck must not leave a position uncompiled for good. */
    position->hits += position->was_disturbed;
    if (position->traces_left > 0)
        position->traces_left--;
    else if (position->hits < BL_HITS_FOR_ANOTHER_TRACE)
        return false;
    position->hits = 0;
    return true;
}

static void remove_stale_segments(bl_position *position) {
    for (int index = position->segment_count - 1; index >= 0; index--)
        if (index < position->segment_count && position->segments[index]->is_stale)
            remove_segment(position, index);
}

void bl_position_add(bl_position *position, bl_segment *segment) {
    remove_stale_segments(position);
    while (position->segment_count == BL_MAX_SEGMENTS_AT_POSITION)
        remove_segment(position, position->segment_count - 1);
    position->segments[position->segment_count++] = segment;
    move_to_front(position, segment);
}
