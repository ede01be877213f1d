/* An arena for finding stray accesses: each of its parts ends where a protected page begins. */
#ifndef BL_SUPPORT_OS_FENCE_H
#define BL_SUPPORT_OS_FENCE_H

#include <stddef.h>
#include <stdint.h>

/* Replaces the size of each part by its offset in the arena. NULL when memory ran out. */
char *bl_fenced_arena_create(int64_t *parts, size_t part_count, size_t *bytes);
void bl_fenced_arena_destroy(char *arena, size_t bytes);

#endif
