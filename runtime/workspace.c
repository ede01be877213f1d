#include "runtime/workspace.h"

#include <stdatomic.h>
#include <stdint.h>

#include "support/memory.h"
#include "support/os/address_space.h"

enum { ALIGNMENT = 64, KEPT_BLOCKS = 4, MOST_KEPT_BYTES = 512 << 20 };

/* Lies just before the memory that it describes. */
typedef struct block {
    void *allocation;
    size_t capacity, most_asked;
} block;

static _Atomic(block *) idle[KEPT_BLOCKS];

void *bl_workspace_take(size_t bytes) {
    block *found = NULL;
    for (int index = 0; found == NULL && index < KEPT_BLOCKS; index++)
        found = atomic_exchange(&idle[index], NULL);
    if (found != NULL && found->capacity >= bytes) {
        if (bytes > found->most_asked)
            found->most_asked = bytes;
        return found + 1;
    }
    /* Sizes that creep up, as a cache's do, must not cost a new block each time. */
    size_t capacity = bytes;
    if (found != NULL) {
        capacity += bytes / 8;
        bl_free(found->allocation);
    }
    char *allocation = bl_reallocate(NULL, capacity + sizeof(block) + ALIGNMENT);
    if (allocation == NULL)
        return NULL;
    char *memory = allocation + sizeof(block);
    memory += -(uintptr_t)memory % ALIGNMENT;
    bl_prefer_large_pages(memory, capacity);
    ((block *)memory)[-1] = (block){allocation, capacity, bytes};
    return memory;
}

void bl_workspace_return(void *memory) {
    block *returned = (block *)memory - 1;
    for (int index = 0; returned->capacity <= MOST_KEPT_BYTES && index < KEPT_BLOCKS; index++) {
        block *empty = NULL;
        if (atomic_compare_exchange_strong(&idle[index], &empty, returned))
            return;
    }
    bl_free(returned->allocation);
}

size_t bl_workspace_bytes(void) {
    block *found[KEPT_BLOCKS];
    size_t bytes = 0;
    for (int index = 0; index < KEPT_BLOCKS; index++)
        found[index] = atomic_exchange(&idle[index], NULL);
    for (int index = 0; index < KEPT_BLOCKS; index++) {
        if (found[index] == NULL)
            continue;
        bytes += found[index]->capacity;
        bl_workspace_return(found[index] + 1);
    }
    return bytes;
}

size_t bl_workspace_trim(void) {
    size_t bytes = 0;
    for (int index = 0; index < KEPT_BLOCKS; index++) {
        block *found = atomic_exchange(&idle[index], NULL);
        if (found != NULL) {
            bytes += found->most_asked;
            bl_free(found->allocation);
        }
    }
    return bytes;
}
