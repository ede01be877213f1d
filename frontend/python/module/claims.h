/* Work that one thread at a time does, though it gives up the GIL: starting up, and recording at a position.
 * Equal requests that come at once would otherwise each record the same segment, and use up its traces.
 * A claim is a word that names the thread at work, or is 0. */
#ifndef BL_FRONTEND_PYTHON_MODULE_CLAIMS_H
#define BL_FRONTEND_PYTHON_MODULE_CLAIMS_H

#include <stdint.h>

typedef enum bl_turn {
    BL_TURN_OURS,        /* No other thread has the claim. */
    BL_TURN_WAITED,      /* One had, and has finished. */
    BL_TURN_TIMED_OUT,   /* One still has. It could be waiting for a lock that this thread holds. */
    BL_TURN_INTERRUPTED, /* A signal handler raised. */
} bl_turn;

/* Gives up the GIL while it waits. */
bl_turn bl_wait_for_turn(uint64_t *claim);
/* Around the work. The first returns what the second needs, since claims can nest. */
uint64_t bl_claim(uint64_t *claim);
void bl_unclaim(uint64_t *claim, uint64_t previous);

#endif
