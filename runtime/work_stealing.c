/* Work stealing. A worker always starts on the same share, so what it read in the last run may still be in
 * its cache. But cores differ in speed, and get interrupted, so one that finishes a long share takes from the
 * end of another's. */
#include "runtime/work_stealing.h"

#include <stdalign.h>
#include <stdatomic.h>

#include "support/os/float_mode.h"

enum {
    MOST_BALANCED_WORKERS = 64,
    GRAIN_WORK = 4 * BL_WORK_PER_THREAD, /* Less is not worth moving to another core. */
    FEWEST_GRAINS = 4,                   /* For each worker. */
    MOST_GRAINS = 32,
};

typedef struct span {
    int32_t begin, end;
} span;

typedef struct share {
    alignas(BL_BUFFER_ALIGNMENT) _Atomic span grains;
} share;

typedef struct team {
    const bl_launch *launch;
    int64_t grain_count;
    share *shares;
    atomic_bool has_failed;
    bl_float_mode float_mode; /* The caller's. All work in it, so no result depends on who took its task. */
} team;

static void run_grains(team *workers, int64_t worker, int64_t begin, int64_t end) {
    BL_USE_FLOAT_MODE(&workers->float_mode);
    const bl_launch *launch = workers->launch;
    int64_t first = launch->task_count * begin / workers->grain_count;
    int64_t last = launch->task_count * end / workers->grain_count;
    if (first < last &&
        launch->kernel(launch->arguments, first, last, launch->scratch + worker * launch->scratch_bytes))
        atomic_store(&workers->has_failed, true);
}

static void run_fixed_shares(int64_t begin, int64_t end, void *workers) {
    run_grains(workers, begin, begin, end);
}

/* Takes half of what is left, so that a kernel has long runs of tasks and yet the workers end together. */
static bool take_half(share *owner, bool is_own, span *taken) {
    span left = atomic_load(&owner->grains), kept;
    do {
        int32_t count = (left.end - left.begin + 1) / 2;
        if (count == 0)
            return false;
        kept = *taken = left;
        if (is_own)
            kept.begin = taken->end = left.begin + count;
        else
            kept.end = taken->begin = left.end - count;
    } while (!atomic_compare_exchange_weak(&owner->grains, &left, kept));
    return true;
}

static void run_balanced_shares(int64_t begin, int64_t end, void *argument) {
    team *workers = argument;
    int64_t count = workers->launch->worker_count;
    span taken;
    for (int64_t owner = begin; owner < begin + count; owner++)
        while (take_half(&workers->shares[owner % count], owner < end, &taken))
            run_grains(workers, begin, taken.begin, taken.end);
}

bool bl_share_tasks(const bl_host *host, const bl_launch *launch) {
    int64_t count = launch->worker_count;
    int64_t grains = launch->work / GRAIN_WORK / count;
    if (grains > MOST_GRAINS)
        grains = MOST_GRAINS;
    if (grains > (launch->task_count + count - 1) / count)
        grains = (launch->task_count + count - 1) / count;
    bool is_balanced = grains >= FEWEST_GRAINS && count <= MOST_BALANCED_WORKERS;
    share shares[MOST_BALANCED_WORKERS];
    for (int64_t worker = 0; is_balanced && worker < count; worker++)
        atomic_init(&shares[worker].grains,
                    ((span){(int32_t)(worker * grains), (int32_t)((worker + 1) * grains)}));
    team workers = {launch, is_balanced ? count * grains : count, shares, false, bl_current_float_mode()};
    host->parallel_for(host->context, count, is_balanced ? run_balanced_shares : run_fixed_shares, &workers);
    return !atomic_load(&workers.has_failed);
}
