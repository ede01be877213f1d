#include "frontend/trace/history.h"

/* Fingerprints are odd, so they are neither absent nor this. */
enum { VARIES = 2 };

bool bl_history_varies(bl_history *history, uint64_t path, uint64_t value) {
    uintptr_t fingerprint = bl_hash_combine(0, value) | 1;
    uintptr_t seen = (uintptr_t)bl_map_get(&history->seen, path);
    bool varies = seen != 0 && seen != fingerprint;
    /* Out of memory, the history forgets, and the value stays a constant. */
    (void)bl_map_set(&history->seen, path, (void *)(varies ? VARIES : fingerprint));
    return varies;
}

void bl_history_expect_change(bl_history *history, uint64_t path) {
    (void)bl_map_set(&history->seen, path, (void *)VARIES);
}

void bl_history_free(bl_history *history) {
    bl_map_free(&history->seen);
}
