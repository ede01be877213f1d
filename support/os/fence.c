#include "support/os/fence.h"

#include <sys/mman.h>
#include <unistd.h>

static size_t whole_pages(int64_t bytes, size_t page) {
    return ((size_t)bytes + page - 1) / page * page;
}

char *bl_fenced_arena_create(int64_t *parts, size_t part_count, size_t *bytes) {
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    *bytes = page;
    for (size_t index = 0; index < part_count; index++)
        if (__builtin_add_overflow(*bytes, whole_pages(parts[index], page) + page, bytes))
            return NULL;
    char *arena = mmap(NULL, *bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (arena == MAP_FAILED)
        return NULL;
    size_t start = page;
    for (size_t index = 0; index < part_count; index++) {
        size_t usable = whole_pages(parts[index], page);
        /* QEMU refuses an empty range. */
        if (usable > 0 && mprotect(arena + start, usable, PROT_READ | PROT_WRITE) != 0) {
            bl_fenced_arena_destroy(arena, *bytes);
            return NULL;
        }
        parts[index] = (int64_t)(start + usable) - parts[index];
        start += usable + page;
    }
    return arena;
}

void bl_fenced_arena_destroy(char *arena, size_t bytes) {
    munmap(arena, bytes);
}
