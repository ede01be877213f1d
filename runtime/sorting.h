/* Sorts one row of integer keys.
 *
 * It is compiled twice: into the library for the reference evaluator, and by scripts/generate_executor into
 * the IR that kernels get. So it calls nothing. */
#ifndef BL_RUNTIME_SORTING_H
#define BL_RUNTIME_SORTING_H

#include <stdint.h>

#include "ir/graph/sort_method.h"

typedef struct bl_sort_item {
    int64_t key, position;
} bl_sort_item;

/* Of room, for each key. */
static inline int bl_sort_items_needed(bl_sort_method method) {
    return method == BL_SORT_STABLE ? 2 : 1;
}

/* Writes the positions of the `wanted` least of `count` keys, which are int32 or int64. It wants at least
 * one. */
void bl_sort_row(const void *keys, int64_t key_bytes, int64_t count, int64_t wanted, int64_t method,
                 bl_sort_item *room, int64_t *positions);

#endif
