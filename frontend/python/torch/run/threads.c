/* Plans run on our own pool, but for one case. After each parallel operator, torch's OpenMP threads spin for
 * milliseconds, and ours would have to share the cores with them. So while they spin, a plan borrows them.
 *
 * OpenMP gives each calling thread a team, and has no way to ask whether it spins. A first loop on the team
 * finds the CPU clock of one member, and that clock tells. */
#include "frontend/python/torch/run/threads.h"

#include <dlfcn.h>
#include <pthread.h>

#include "frontend/python/torch/abi/api.h"
#include "runtime/thread_pool.h"
#include "support/os/cpus.h"
#include "support/os/process.h"

enum {
    LONGEST_SPIN_NANOSECONDS = 20000000, /* libgomp's 300,000 pauses, on a CPU whose pause is slow. */
    OPENMP_PAUSE_SOFT = 1,
};

static struct {
    int (*pause)(int kind); /* Ends this thread's team. NULL before OpenMP 5. */
    bool binds_threads;     /* The user has laid the threads out, and so the caller has only one CPU. */
} openmp;

/* This thread's team. One that came through fork has lost its members, and a loop on it never returns. */
typedef struct torch_team {
    bool is_examined, is_whole, has_clock;
    bool has_run_long_loop;
    clockid_t clock;
    int64_t last_reading;
    /* From the last time that it was borrowed. */
    int64_t member_nanoseconds, caller_nanoseconds;
    double milliseconds;
} torch_team;

static _Thread_local torch_team this_team;
static _Thread_local bool was_ended_for_fork;

/* We may have started a team that eager would not have. It must not hang the child's eager code. */
static void end_team_before_fork(void) {
    was_ended_for_fork = this_team.is_whole && openmp.pause != NULL && openmp.pause(OPENMP_PAUSE_SOFT) == 0;
}

static void forget_team_in_child(void) {
    this_team = (torch_team){.is_examined = true, .is_whole = was_ended_for_fork};
}

static void find_openmp(void) {
    int (*binding)(void);
    *(void **)&binding = dlsym(bl_torch.library, "omp_get_proc_bind");
    *(void **)&openmp.pause = dlsym(bl_torch.library, "omp_pause_resource_all");
    openmp.binds_threads = binding != NULL && binding() != 0;
    pthread_atfork(end_team_before_fork, NULL, forget_team_in_child);
}

typedef struct borrowed_loop {
    bl_task task;
    void *argument;
    torch_team *team;
} borrowed_loop;

static void run_on_member(int64_t begin, int64_t end, void *argument) {
    const borrowed_loop *loop = argument;
    if (begin == 1)
        loop->team->has_clock = pthread_getcpuclockid(pthread_self(), &loop->team->clock) == 0;
    loop->task(begin, end, loop->argument);
}

static void borrow(torch_team *team, int64_t count, bl_task task, void *argument) {
    team->milliseconds = bl_milliseconds();
    team->caller_nanoseconds = bl_cpu_nanoseconds(CLOCK_THREAD_CPUTIME_ID);
    bl_torch.parallel_for(0, count, 1, run_on_member, &(borrowed_loop){task, argument, team});
    if (team->has_clock)
        team->member_nanoseconds = bl_cpu_nanoseconds(team->clock);
}

static bool is_spinning(torch_team *team) {
    int64_t earlier = team->last_reading, first = bl_cpu_nanoseconds(team->clock);
    team->has_clock = first >= 0;
    team->last_reading = first > earlier ? bl_cpu_nanoseconds(team->clock) : first;
    return team->last_reading > first;
}

/* Borrowing makes the team spin on, so calls could keep it from sleeping for ever. That does harm if the
 * caller is mostly off its CPU: in a server that waits for requests, or on busy cores, where a team's barrier
 * is slow. */
static bool should_be_left_to_sleep(const torch_team *team) {
    if (team->last_reading - team->member_nanoseconds > LONGEST_SPIN_NANOSECONDS)
        return false;
    double running = (double)(bl_cpu_nanoseconds(CLOCK_THREAD_CPUTIME_ID) - team->caller_nanoseconds) / 1e6;
    return 2 * running < bl_milliseconds() - team->milliseconds;
}

static bool should_borrow(torch_team *team) {
    if (!team->is_whole)
        return false;
    if (openmp.binds_threads || (team->has_clock && is_spinning(team) && !should_be_left_to_sleep(team)))
        return true;
    /* A team that cannot be ended is started only for work that eager has surely started it for. */
    return !team->has_clock && (openmp.pause != NULL || team->has_run_long_loop);
}

static void parallel_for(void *context, int64_t count, bl_task task, void *argument) {
    (void)context;
    torch_team *team = &this_team;
    if (should_borrow(team)) {
        borrow(team, count, task, argument);
        return;
    }
    double start = bl_milliseconds();
    bl_pool_for((int)count, count, task, argument);
    team->has_run_long_loop |= bl_milliseconds() - start > 1;
}

void bl_lend_threads(bl_host *host) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    uint32_t count = 1;
    bl_torch.thread_count(&count);
    if (count <= 1)
        return;
    torch_team *team = &this_team;
    if (!team->is_examined) {
        pthread_once(&once, find_openmp);
        *team = (torch_team){.is_examined = true, .is_whole = !bl_thread_may_be_forked()};
    }
    int cpus = openmp.binds_threads && team->is_whole ? (int)count : bl_usable_cpus()->count;
    host->thread_count = cpus < (int)count ? cpus : (int)count;
    host->parallel_for = parallel_for;
}
