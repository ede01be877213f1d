/* How threads divide one kernel's tasks.
 *
 * The tasks are cut into grains, and each thread has a share of them. It starts on the same share in each
 * run, so what it read last time may still be in its cache. A claim takes half of what is left of a share:
 * the front half of the thread's own, and then the back half of another's. So kernels get long runs of tasks,
 * threads end together, and the share of a thread that never comes is done by the others. */
#ifndef BL_RUNTIME_SHARES_H
#define BL_RUNTIME_SHARES_H

#include <stdalign.h>
#include <stdatomic.h>
#include <stdbool.h>

#include "runtime/step_table.h"

enum {
    BL_GRAIN_WORK = 4 * BL_WORK_PER_THREAD, /* Less is not worth moving to another core. */
    BL_FEWEST_GRAINS = 4,                   /* In a share that is divided at all. */
    BL_MOST_GRAINS = 32,
};

/* One call of a kernel, on all its tasks. */
typedef struct bl_launch {
    bl_kernel_function kernel;
    const intptr_t *arguments;
    int64_t task_count, work;
} bl_launch;

static inline int64_t bl_least(int64_t left, int64_t right) {
    return left < right ? left : right;
}

/* The threads that it is worth. It may be zero. */
static inline int bl_launch_threads(const bl_launch *launch, int most) {
    return (int)bl_least(bl_least(launch->work / BL_WORK_PER_THREAD, launch->task_count), most);
}

/* All that a thread must know to claim grains, in one word, so that it is read at once. */
typedef struct bl_round {
    alignas(uint64_t) uint32_t number; /* Counts launches, from 1. */
    uint16_t share_count, grains_per_share;
} bl_round;

static inline bl_round bl_plan_round(const bl_launch *launch, int thread_count, uint32_t number) {
    int shares = bl_launch_threads(launch, thread_count);
    int64_t grains = bl_least(launch->work / BL_GRAIN_WORK / shares, BL_MOST_GRAINS);
    grains = grains < BL_FEWEST_GRAINS ? 1 : bl_least(grains, (launch->task_count - 1) / shares + 1);
    return (bl_round){number, (uint16_t)shares, (uint16_t)grains};
}

typedef struct bl_grains {
    alignas(uint64_t) uint32_t round;
    uint16_t begin, end;
} bl_grains;

/* What is left of a share. Grains of an earlier round stand for a full share, so nobody has to fill it. */
typedef struct bl_share {
    alignas(BL_BUFFER_ALIGNMENT) _Atomic bl_grains left;
} bl_share;

/* False if the share is empty. A thread that comes back after its round has ended finds every share empty, or
 * in a later round. So a claim needs no memory order: it only decides who does the grains. */
static inline bool bl_claim_grains(bl_share *shares, bl_round round, int owner, bool is_own,
                                   bl_grains *taken) {
    bl_grains seen = atomic_load_explicit(&shares[owner].left, memory_order_relaxed), kept;
    do {
        int first = owner * round.grains_per_share;
        kept = seen.round < round.number
                   ? (bl_grains){round.number, (uint16_t)first, (uint16_t)(first + round.grains_per_share)}
                   : seen;
        if (kept.round != round.number || kept.begin == kept.end)
            return false;
        int count = (kept.end - kept.begin + 1) / 2;
        *taken = kept;
        if (is_own)
            kept.begin = taken->end = (uint16_t)(kept.begin + count);
        else
            kept.end = taken->begin = (uint16_t)(kept.end - count);
    } while (!atomic_compare_exchange_weak_explicit(&shares[owner].left, &seen, kept, memory_order_relaxed,
                                                    memory_order_relaxed));
    return true;
}

/* False if the data fails a requirement. `resumes` is for the kernel, and is set once that has run. */
static inline bool bl_run_grains(const bl_launch *launch, bl_round round, bl_grains grains, void *scratch,
                                 bool *resumes) {
    int64_t count = (int64_t)round.share_count * round.grains_per_share;
    int64_t whole = launch->task_count / count, rest = launch->task_count % count;
    int64_t begin = whole * grains.begin + rest * grains.begin / count;
    int64_t end = whole * grains.end + rest * grains.end / count;
    if (begin == end)
        return true;
    bool succeeded = launch->kernel(launch->arguments, begin, end, scratch, *resumes) == 0;
    *resumes = true;
    return succeeded;
}

#endif
