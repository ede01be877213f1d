/* One thread at a time records at a position. Equal requests that come at once would otherwise each record
 * the same segment, and use up the position's traces. */
#ifndef BL_FRONTEND_PYTHON_MODULE_CLAIMS_H
#define BL_FRONTEND_PYTHON_MODULE_CLAIMS_H

#include "frontend/trace/cache.h"

typedef enum bl_turn {
    BL_TURN_OURS,        /* No other thread is recording there. */
    BL_TURN_WAITED,      /* One was, and has finished. Its segment may fit. */
    BL_TURN_TIMED_OUT,   /* One still is. It could be waiting for a lock that this thread holds. */
    BL_TURN_INTERRUPTED, /* A signal handler raised. */
} bl_turn;

/* Gives up the GIL while it waits. */
bl_turn bl_wait_for_turn(bl_position *position);
/* Around a recording. The first returns what the second needs, since recordings can nest. */
uint64_t bl_claim(bl_position *position);
void bl_unclaim(bl_position *position, uint64_t previous);

#endif
