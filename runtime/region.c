/* There is no leader and no barrier. Whichever thread finishes the last grain of a launch moves on to the
 * next, and announces it as a new round. So any one thread can do the whole region, and the host may run the
 * members of its loop at once, late, or one after another.
 *
 * A thread with nothing to claim spins for a moment, and then leaves: to sleep is the host's business. When a
 * later launch lacks threads, the rest leave too, and the caller calls the host's loop again.
 *
 * Memory order: a thread releases its writes when it counts its grains as done. The last to do so acquires
 * all of those, and releases them with the next round, which every thread acquires before it claims. */
#include "runtime/region.h"

#include "support/processor.h"

enum {
    PATIENCE = 8192, /* In pauses: some 200 microseconds. */
    /* A host may have had no thread to spare. It is asked again after a few milliseconds of work. */
    WORK_BETWEEN_INVITATIONS = 500 * BL_WORK_PER_THREAD,
    MOST_ROUNDS = 1 << 30, /* In one call of the host's loop, so that their numbers never wrap. */
};

typedef struct team {
    /* What idle threads watch. A round with no shares tells them to leave. */
    alignas(BL_BUFFER_ALIGNMENT) _Atomic bl_round round;
    bl_launch launch; /* It stays as it is while any of its grains is not done. */

    alignas(BL_BUFFER_ALIGNMENT) atomic_int unfinished_grains;
    atomic_int arrivals, departures;
    atomic_bool has_failed;
    bool has_ended;
    int64_t work_before_invitation;

    alignas(BL_BUFFER_ALIGNMENT) const bl_region *region;
    uint64_t float_control; /* The caller's. All use it, so no result depends on who took its task. */
    int size;
    bl_share shares[BL_MOST_THREADS];
} team;

static bl_round announce(team *members, uint32_t number) {
    bl_round round = bl_plan_round(&members->launch, members->size, number);
    atomic_store_explicit(&members->unfinished_grains, round.share_count * round.grains_per_share,
                          memory_order_relaxed);
    atomic_store_explicit(&members->round, round, memory_order_release);
    return round;
}

static bool lacks_threads(team *members) {
    int wanted = bl_launch_threads(&members->launch, members->region->thread_count);
    if (wanted > members->size || atomic_load_explicit(&members->departures, memory_order_relaxed) > 0)
        return true;
    members->work_before_invitation -= bl_least(members->launch.work, members->work_before_invitation);
    return members->work_before_invitation == 0 &&
           atomic_load_explicit(&members->arrivals, memory_order_relaxed) < wanted;
}

/* For the thread that finished a round. Returns the next. */
static bl_round advance(team *members, bl_round finished, void *scratch) {
    const bl_region *region = members->region;
    members->has_ended = atomic_load_explicit(&members->has_failed, memory_order_relaxed) ||
                         !region->advance(region->context, scratch, &members->launch);
    if (!members->has_ended && finished.number < MOST_ROUNDS && !lacks_threads(members))
        return announce(members, finished.number + 1);
    bl_round last = {.number = finished.number + 1};
    atomic_store_explicit(&members->round, last, memory_order_release);
    return last;
}

/* Returns whether this thread finished the round. */
static bool work_on_share(team *members, bl_round round, int owner, bool is_own, void *scratch,
                          bool *resumes) {
    int done = 0;
    for (bl_grains taken; bl_claim_grains(members->shares, round, owner, is_own, &taken);
         done += taken.end - taken.begin)
        if (!bl_run_grains(&members->launch, round, taken, scratch, resumes))
            atomic_store_explicit(&members->has_failed, true, memory_order_relaxed);
    return done > 0 &&
           atomic_fetch_sub_explicit(&members->unfinished_grains, done, memory_order_acq_rel) == done;
}

static bool work_on_round(team *members, bl_round round, int self, void *scratch) {
    bool resumes = false;
    for (int turn = 0; turn < round.share_count; turn++) {
        int owner = (self + turn) % round.share_count;
        if (work_on_share(members, round, owner, owner == self, scratch, &resumes))
            return true;
        bl_round latest = atomic_load_explicit(&members->round, memory_order_relaxed);
        if (latest.number != round.number)
            break;
    }
    return false;
}

/* Returns a round with no shares if none begins soon. */
static bl_round await_round(team *members, bl_round previous) {
    for (int pauses = 0; pauses < PATIENCE; pauses++) {
        bl_round round = atomic_load_explicit(&members->round, memory_order_acquire);
        if (round.number != previous.number)
            return round;
        bl_pause();
    }
    atomic_fetch_add_explicit(&members->departures, 1, memory_order_relaxed);
    return (bl_round){0};
}

/* A bl_task. A thread that is given several members' numbers is the first of them. */
static void take_part(int64_t begin, int64_t end, void *argument) {
    team *members = argument;
    if (begin >= end)
        return;
    int self = (int)begin;
    void *scratch = members->region->scratch + self * members->region->scratch_stride;
    uint64_t own_control = bl_float_control();
    bl_set_float_control(members->float_control);
    atomic_fetch_add_explicit(&members->arrivals, 1, memory_order_relaxed);
    bl_round round = atomic_load_explicit(&members->round, memory_order_acquire);
    /* Someone must see to it that every share of a round is claimed, even if it has none of its own. */
    bool is_responsible = true;
    while (round.share_count > 0) {
        is_responsible =
            (is_responsible || self < round.share_count) && work_on_round(members, round, self, scratch);
        round = is_responsible ? advance(members, round, scratch) : await_round(members, round);
    }
    bl_set_float_control(own_control);
}

bool bl_run_region(const bl_region *region, const bl_launch *first) {
    team members;
    members.region = region;
    members.launch = *first;
    members.float_control = bl_float_control();
    members.size = 0;
    members.has_ended = false;
    atomic_init(&members.has_failed, false);
    while (!members.has_ended) {
        int wanted = bl_launch_threads(&members.launch, region->thread_count);
        if (wanted > members.size)
            members.size = wanted;
        for (int member = 0; member < members.size; member++)
            atomic_init(&members.shares[member].left, (bl_grains){0});
        atomic_init(&members.arrivals, 0);
        atomic_init(&members.departures, 0);
        members.work_before_invitation = WORK_BETWEEN_INVITATIONS;
        announce(&members, 1);
        region->host->parallel_for(region->host->context, members.size, take_part, &members);
    }
    return !atomic_load_explicit(&members.has_failed, memory_order_relaxed);
}
