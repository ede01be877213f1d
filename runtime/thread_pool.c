/* The default host: one pool of threads for the process. It serves one loop at a time, and a caller that
 * finds it busy runs its own loop. */
#include <pthread.h>
#include <stdatomic.h>

#include "include/brushless.h"
#include "support/os/threads.h"

/* Kernels follow each other within microseconds, and waking a thread takes tens. */
enum { SPINS_BEFORE_SLEEP = 4000, SPINS_BETWEEN_YIELDS = 64, MAX_THREADS = 256 };

/* The upper half of `work` counts the loop's parts, and the lower half those that are taken. A thread that
 * takes a part sees that loop's task, since the loop cannot end before the part does. */
static struct {
    pthread_once_t once;
    pthread_mutex_t in_use, sleep_lock;
    pthread_cond_t wake;
    bl_host host;
    int worker_count;
    atomic_int sleepers, unfinished;
    _Atomic uint64_t work;
    bl_task task;
    void *argument;
    int64_t count;
} pool = {.once = PTHREAD_ONCE_INIT,
          .in_use = PTHREAD_MUTEX_INITIALIZER,
          .sleep_lock = PTHREAD_MUTEX_INITIALIZER,
          .wake = PTHREAD_COND_INITIALIZER};

static void relax(int spins) {
    if (spins % SPINS_BETWEEN_YIELDS == SPINS_BETWEEN_YIELDS - 1)
        bl_yield_cpu();
#if defined(__x86_64__)
    __builtin_ia32_pause();
#endif
}

static bool has_parts(uint64_t work) {
    return (uint32_t)work < work >> 32;
}

static int64_t boundary(int64_t part, int64_t part_count) {
    return pool.count / part_count * part + pool.count % part_count * part / part_count;
}

static void run_parts(void) {
    uint64_t work = pool.work;
    while (has_parts(work)) {
        if (!atomic_compare_exchange_weak(&pool.work, &work, work + 1))
            continue;
        int64_t part = (uint32_t)work;
        int64_t part_count = (int64_t)(work >> 32);
        pool.task(boundary(part, part_count), boundary(part + 1, part_count), pool.argument);
        pool.unfinished--;
        work = pool.work;
    }
}

static void wait_for_work(void) {
    for (int spins = 0; spins < SPINS_BEFORE_SLEEP; spins++) {
        if (has_parts(pool.work))
            return;
        relax(spins);
    }
    pthread_mutex_lock(&pool.sleep_lock);
    pool.sleepers++;
    while (!has_parts(pool.work))
        pthread_cond_wait(&pool.wake, &pool.sleep_lock);
    pool.sleepers--;
    pthread_mutex_unlock(&pool.sleep_lock);
}

static void *serve(void *unused) {
    (void)unused;
    while (true) {
        wait_for_work();
        run_parts();
    }
    return NULL;
}

/* A thread that cannot start only leaves more to the others. */
static void start_workers(int wanted) {
    for (pthread_t thread; pool.worker_count < wanted && bl_start_thread(&thread, 0, serve, NULL);
         pool.worker_count++)
        pthread_detach(thread);
}

static void parallel_for(void *context, int64_t count, bl_task task, void *argument) {
    (void)context;
    int part_count = count < pool.host.thread_count ? (int)count : pool.host.thread_count;
    if (part_count <= 1 || pthread_mutex_trylock(&pool.in_use) != 0) {
        if (count > 0)
            task(0, count, argument);
        return;
    }
    if (pool.worker_count < part_count - 1)
        start_workers(part_count - 1);
    pool.task = task;
    pool.argument = argument;
    pool.count = count;
    pool.unfinished = part_count;
    pool.work = (uint64_t)part_count << 32;
    if (pool.sleepers > 0) {
        pthread_mutex_lock(&pool.sleep_lock);
        pthread_cond_broadcast(&pool.wake);
        pthread_mutex_unlock(&pool.sleep_lock);
    }
    run_parts();
    for (int spins = 0; pool.unfinished > 0; spins = (spins + 1) % SPINS_BETWEEN_YIELDS)
        relax(spins);
    pthread_mutex_unlock(&pool.in_use);
}

/* The child of a fork has none of the threads. */
static void forget_workers(void) {
    pthread_mutex_init(&pool.in_use, NULL);
    pthread_mutex_init(&pool.sleep_lock, NULL);
    pthread_cond_init(&pool.wake, NULL);
    pool.worker_count = 0;
    pool.sleepers = 0;
    pool.work = 0;
}

static void initialize(void) {
    int count = bl_usable_cpu_count();
    pool.host =
        (bl_host){.parallel_for = parallel_for, .thread_count = count < MAX_THREADS ? count : MAX_THREADS};
    pthread_atfork(NULL, NULL, forget_workers);
}

const bl_host *bl_default_host(void) {
    pthread_once(&pool.once, initialize);
    return &pool.host;
}
