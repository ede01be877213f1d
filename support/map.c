#include "support/map.h"

#include "support/memory.h"

enum { FIRST_CAPACITY = 16 };

static size_t home_of(const bl_map *map, uint64_t key) {
    return bl_hash_combine(0, key) & (map->capacity - 1);
}

/* The entry that holds the key, or the unused one where it belongs. */
static bl_map_entry *find(const bl_map *map, uint64_t key) {
    size_t index = home_of(map, key);
    while (map->entries[index].key != key && map->entries[index].key != 0)
        index = (index + 1) & (map->capacity - 1);
    return &map->entries[index];
}

static bool grow(bl_map *map) {
    bl_map larger = {.count = map->count, .capacity = map->capacity > 0 ? map->capacity * 2 : FIRST_CAPACITY};
    larger.entries = bl_allocate(larger.capacity * sizeof *larger.entries);
    if (larger.entries == NULL)
        return false;
    for (size_t index = 0; index < map->capacity; index++)
        if (map->entries[index].key != 0)
            *find(&larger, map->entries[index].key) = map->entries[index];
    bl_free(map->entries);
    *map = larger;
    return true;
}

void *bl_map_get(const bl_map *map, uint64_t key) {
    return map->count > 0 ? find(map, key)->value : NULL;
}

bool bl_map_set(bl_map *map, uint64_t key, void *value) {
    if ((map->count + 1) * 2 > map->capacity && !grow(map))
        return false;
    bl_map_entry *entry = find(map, key);
    map->count += entry->key == 0;
    *entry = (bl_map_entry){key, value};
    return true;
}

void bl_map_remove(bl_map *map, uint64_t key) {
    if (map->count == 0)
        return;
    size_t mask = map->capacity - 1;
    size_t hole = (size_t)(find(map, key) - map->entries);
    if (map->entries[hole].key == 0)
        return;
    /* Entries that probed past the hole move back into it, so no tombstone is needed. */
    for (size_t index = (hole + 1) & mask; map->entries[index].key != 0; index = (index + 1) & mask) {
        size_t distance = (index - home_of(map, map->entries[index].key)) & mask;
        if (distance >= ((index - hole) & mask)) {
            map->entries[hole] = map->entries[index];
            hole = index;
        }
    }
    map->entries[hole] = (bl_map_entry){0};
    map->count--;
}

void bl_map_free(bl_map *map) {
    bl_free(map->entries);
    *map = (bl_map){0};
}
