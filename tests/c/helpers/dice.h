/* Seeded random numbers, the same on every machine. */
#ifndef BL_TESTS_DICE_H
#define BL_TESTS_DICE_H

#include <stdint.h>
#include <stdlib.h>

#include "support/map.h"

typedef struct dice {
    uint64_t state;
} dice;

/* From `low` to `high`, both included. */
static inline int roll(dice *source, int low, int high) {
    source->state = bl_hash_combine(source->state, 0);
    return low + (int)((source->state >> 16) % (uint64_t)(high - low + 1));
}

/* How many seeds a property test tries. BRUSHLESS_TEST_SCALE multiplies it, for a longer search. */
static inline int scaled(int seed_count) {
    const char *scale = getenv("BRUSHLESS_TEST_SCALE");
    return scale != NULL ? seed_count * (int)strtol(scale, NULL, 10) : seed_count;
}

#endif
