/* All of the compiler's own memory comes through here, so that tests can fail any one allocation. */
#ifndef BL_SUPPORT_MEMORY_H
#define BL_SUPPORT_MEMORY_H

#include <stdbool.h>
#include <stddef.h>

/* Zeroed memory, or NULL. */
void *bl_allocate(size_t bytes);
void *bl_reallocate(void *memory, size_t bytes);
void bl_free(void *memory);

/* For tests: the allocation that follows `successes` more fails, once. A negative count turns this off.
 * Returns the count that was left, which is negative once the failure has happened. */
long bl_fail_allocation_after(long successes);

/* Memory that is freed all at once. A zeroed struct is an empty arena. */
typedef struct bl_arena {
    struct bl_arena_block *blocks;
} bl_arena;

/* Zeroed memory aligned for any type, or NULL. */
void *bl_arena_allocate(bl_arena *arena, size_t bytes);
void *bl_arena_copy(bl_arena *arena, const void *source, size_t bytes);
void bl_arena_free(bl_arena *arena);

/* A growing array. A zeroed struct is empty; bl_free(array.items) releases it. */
#define BL_ARRAY(type)                                                                                       \
    struct {                                                                                                 \
        type *items; /* NOLINT(bugprone-macro-parentheses) */                                                \
        size_t count, capacity;                                                                              \
    }

/* Makes room for `needed` items behind the pointer at `items_address`. On failure nothing changes. */
bool bl_array_reserve(void *items_address, size_t *capacity, size_t needed, size_t item_bytes);

/* Appends one item. False when memory ran out. The item must not read the array. */
#define BL_APPEND(array, ...)                                                                                \
    (bl_array_reserve((void *)&(array).items, &(array).capacity, (array).count + 1,                          \
                      sizeof(__typeof__(*(array).items))) &&                                                 \
     ((array).items[(array).count] = (__VA_ARGS__), (array).count++, true))

#endif
