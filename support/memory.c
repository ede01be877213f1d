#include "support/memory.h"

#include <stdalign.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

enum { FIRST_BLOCK_BYTES = 1024, LARGEST_BLOCK_BYTES = 64 * 1024, FIRST_ARRAY_CAPACITY = 8 };

struct bl_arena_block {
    struct bl_arena_block *next;
    size_t used, capacity;
    alignas(max_align_t) char bytes[];
};

static atomic_long successes_left = -1;

long bl_fail_allocation_after(long successes) {
    return atomic_exchange(&successes_left, successes);
}

static bool must_fail(void) {
    return atomic_load_explicit(&successes_left, memory_order_relaxed) >= 0 &&
           atomic_fetch_sub(&successes_left, 1) == 0;
}

void *bl_allocate(size_t bytes) {
    return must_fail() ? NULL : calloc(1, bytes > 0 ? bytes : 1);
}

void *bl_reallocate(void *memory, size_t bytes) {
    return must_fail() ? NULL : realloc(memory, bytes > 0 ? bytes : 1);
}

void bl_free(void *memory) {
    free(memory);
}

void *bl_arena_allocate(bl_arena *arena, size_t bytes) {
    if (bytes > SIZE_MAX / 2)
        return NULL;
    bytes = (bytes + alignof(max_align_t) - 1) / alignof(max_align_t) * alignof(max_align_t);
    struct bl_arena_block *block = arena->blocks;
    if (block == NULL || block->capacity - block->used < bytes) {
        size_t capacity = block == NULL ? FIRST_BLOCK_BYTES : block->capacity * 2;
        if (capacity > LARGEST_BLOCK_BYTES)
            capacity = LARGEST_BLOCK_BYTES;
        if (capacity < bytes)
            capacity = bytes;
        block = bl_allocate(sizeof *block + capacity);
        if (block == NULL)
            return NULL;
        block->next = arena->blocks;
        block->capacity = capacity;
        arena->blocks = block;
    }
    void *memory = block->bytes + block->used;
    block->used += bytes;
    return memory;
}

void *bl_arena_copy(bl_arena *arena, const void *source, size_t bytes) {
    void *copy = bl_arena_allocate(arena, bytes);
    if (copy != NULL && bytes > 0)
        memcpy(copy, source, bytes);
    return copy;
}

void bl_arena_free(bl_arena *arena) {
    while (arena->blocks != NULL) {
        struct bl_arena_block *next = arena->blocks->next;
        bl_free(arena->blocks);
        arena->blocks = next;
    }
}

bool bl_array_reserve(void *items_address, size_t *capacity, size_t needed, size_t item_bytes) {
    if (needed <= *capacity)
        return true;
    size_t larger = *capacity == 0 ? FIRST_ARRAY_CAPACITY : *capacity * 2;
    if (larger < needed)
        larger = needed;
    if (larger > SIZE_MAX / item_bytes)
        return false;
    void *items;
    memcpy((void *)&items, items_address, sizeof items);
    items = bl_reallocate(items, larger * item_bytes);
    if (items == NULL)
        return false;
    memcpy(items_address, (const void *)&items, sizeof items);
    *capacity = larger;
    return true;
}
