#include "frontend/python/module/claims.h"

#include "frontend/python/cpython/signals.h"

enum { NAP_NANOSECONDS = 1000000, NAPS_BETWEEN_SIGNALS = 20, MOST_NAPS = 5000, THREAD_BITS = 32 };

/* With the process in it, so that a forked child ignores the claim of a thread that it lacks. */
static uint64_t own_mark(void) {
    return (uint64_t)getpid() << THREAD_BITS | (uint32_t)PyThread_get_thread_native_id();
}

static bool is_claimed_by_another(const uint64_t *claim, uint64_t own) {
    uint64_t mark = __atomic_load_n(claim, __ATOMIC_RELAXED);
    return mark != own && mark >> THREAD_BITS == own >> THREAD_BITS;
}

/* It sleeps and looks again, because a lock could be held at a fork. */
bl_turn bl_wait_for_turn(uint64_t *claim) {
    uint64_t own = *claim != 0 ? own_mark() : 0;
    if (own == 0 || !is_claimed_by_another(claim, own))
        return BL_TURN_OURS;
    for (int naps = 0; naps < MOST_NAPS;) {
        PyThreadState *thread = PyEval_SaveThread();
        do
            (void)nanosleep(&(struct timespec){.tv_nsec = NAP_NANOSECONDS}, NULL);
        while (++naps % NAPS_BETWEEN_SIGNALS != 0 && is_claimed_by_another(claim, own));
        PyEval_RestoreThread(thread);
        if (!bl_signals_deliver())
            return BL_TURN_INTERRUPTED;
        if (!is_claimed_by_another(claim, own))
            return BL_TURN_WAITED;
    }
    return BL_TURN_TIMED_OUT;
}

uint64_t bl_claim(uint64_t *claim) {
    return __atomic_exchange_n(claim, own_mark(), __ATOMIC_RELAXED);
}

void bl_unclaim(uint64_t *claim, uint64_t previous) {
    __atomic_store_n(claim, previous, __ATOMIC_RELAXED);
}
