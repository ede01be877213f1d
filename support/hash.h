/* Hashes for tables that compare the contents as well. */
#ifndef BL_SUPPORT_HASH_H
#define BL_SUPPORT_HASH_H

#include <stdint.h>
#include <string.h>

/* Folds one more word into a hash. Never returns zero, so the result can be a key. */
static inline uint64_t bl_hash_combine(uint64_t hash, uint64_t word) {
    uint64_t mixed = (hash * UINT64_C(0xd6e8feb86659fd93) + word + 1) * UINT64_C(0x9e3779b97f4a7c15);
    mixed ^= mixed >> 32;
    return mixed != 0 ? mixed : 1;
}

/* Never zero. Runs of zeros, of which a kernel has many, are cheap. */
static inline uint64_t bl_hash_bytes(const void *memory, size_t bytes) {
    uint64_t hash = bytes;
    size_t offset = 0;
    for (uint64_t word; offset + sizeof word <= bytes; offset += sizeof word) {
        memcpy(&word, (const char *)memory + offset, sizeof word);
        hash = word == 0 ? hash + 1 : bl_hash_combine(hash, word);
    }
    uint64_t rest = 0;
    if (offset < bytes)
        memcpy(&rest, (const char *)memory + offset, bytes - offset);
    return bl_hash_combine(hash, rest);
}

#endif
