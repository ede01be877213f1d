/* A hash map from nonzero words, such as addresses or hashes, to pointers. */
#ifndef BL_SUPPORT_MAP_H
#define BL_SUPPORT_MAP_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "support/hash.h"

typedef struct bl_map_entry {
    uint64_t key; /* Zero in an unused entry. */
    void *value;
} bl_map_entry;

/* A zeroed struct is an empty map. To visit it, walk all `capacity` entries. */
typedef struct bl_map {
    bl_map_entry *entries;
    size_t count, capacity;
} bl_map;

/* NULL when the key is absent. */
void *bl_map_get(const bl_map *map, uint64_t key);
/* False when memory ran out. */
bool bl_map_set(bl_map *map, uint64_t key, void *value);
void bl_map_remove(bl_map *map, uint64_t key);
void bl_map_free(bl_map *map);

#endif
