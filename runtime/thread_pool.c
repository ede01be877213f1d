/* One pool for the process. A loop borrows the workers that no other loop has, and offers each a part. An
 * offer that has not been taken when the caller is done is withdrawn, and the caller does that part too. So
 * it waits only for parts that have begun, and never for a worker that is asleep or has no CPU. */
#include "runtime/thread_pool.h"

#include "include/brushless.h"
#include "runtime/shares.h"
#include "support/os/cpus.h"
#include "support/os/process.h"
#include "support/os/threads.h"
#include "support/processor.h"

/* Long enough to bridge the gap between two calls from Python, since waking a thread takes about as long. */
static const double SPIN_MILLISECONDS = 0.1;
enum { PAUSES_BETWEEN_CLOCKS = 64 };

/* The borrower moves a worker to OFFERED, and from there back to IDLE, or from RUNNING to AWAITED before it
 * sleeps. The worker makes the other moves. */
enum { IDLE, ASLEEP, OFFERED, RUNNING, AWAITED };

typedef struct loop {
    bl_task task;
    void *argument;
    int64_t count;
    int part_count;
    const bl_cpu_set *cpus; /* The caller's. */
} loop;

typedef struct worker {
    alignas(BL_BUFFER_ALIGNMENT) _Atomic uint32_t state;
    atomic_bool is_borrowed;
    int part;
    const loop *offer; /* It and `part` may be read only while RUNNING or AWAITED. */
} worker;

static struct {
    worker workers[BL_MOST_THREADS - 1];
    atomic_int worker_count;
    atomic_bool is_growing;
} pool;

static void run_part(const loop *work, int part) {
    int64_t whole = work->count / work->part_count, rest = work->count % work->part_count;
    work->task(whole * part + rest * part / work->part_count,
               whole * (part + 1) + rest * (part + 1) / work->part_count, work->argument);
}

/* Returns when the state is neither of the two. It changes from `spinning` to `sleeping` before the thread
 * sleeps, so that whoever changes it next knows to wake the thread. */
static void wait_in_state(worker *member, uint32_t spinning, uint32_t sleeping) {
    double deadline = 0;
    for (int pauses = 1; atomic_load_explicit(&member->state, memory_order_acquire) == spinning; pauses++) {
        bl_pause();
        if (pauses == PAUSES_BETWEEN_CLOCKS)
            deadline = bl_milliseconds() + SPIN_MILLISECONDS;
        else if (pauses % PAUSES_BETWEEN_CLOCKS == 0 && bl_milliseconds() > deadline)
            atomic_compare_exchange_strong(&member->state, &(uint32_t){spinning}, sleeping);
    }
    while (atomic_load_explicit(&member->state, memory_order_acquire) == sleeping)
        bl_sleep_while(&member->state, sleeping);
}

static void *serve(void *argument) {
    worker *self = argument;
    uint64_t cpus = 0;
    while (true) {
        wait_in_state(self, IDLE, ASLEEP);
        if (!atomic_compare_exchange_strong(&self->state, &(uint32_t){OFFERED}, RUNNING))
            continue;
        bl_move_to_cpus(&cpus, self->offer->cpus);
        run_part(self->offer, self->part);
        if (atomic_exchange(&self->state, IDLE) == AWAITED)
            bl_wake_sleepers(&self->state);
    }
    return NULL;
}

/* The child of a fork has none of the threads. */
static void forget_workers(void) {
    for (size_t index = 0; index < BL_COUNT_OF(pool.workers); index++) {
        atomic_store(&pool.workers[index].state, IDLE);
        atomic_store(&pool.workers[index].is_borrowed, false);
    }
    atomic_store(&pool.worker_count, 0);
    atomic_store(&pool.is_growing, false);
}

static void watch_forks(void) {
    (void)forget_workers; /* On Windows the next line is empty. */
    (void)pthread_atfork(NULL, NULL, forget_workers);
}

/* Starts worker number `index` unless it runs already. One that cannot start only leaves more to the others.
 */
static bool has_worker(int index) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    if (index < atomic_load(&pool.worker_count))
        return true;
    pthread_once(&once, watch_forks);
    if (atomic_exchange(&pool.is_growing, true))
        return false;
    pthread_t thread;
    if (index == atomic_load(&pool.worker_count) &&
        bl_start_thread(&thread, 0, serve, &pool.workers[index])) {
        pthread_detach(thread);
        atomic_fetch_add(&pool.worker_count, 1);
    }
    atomic_store(&pool.is_growing, false);
    return index < atomic_load(&pool.worker_count);
}

static bool offer_part(worker *member, const loop *work, int part) {
    if (atomic_load_explicit(&member->is_borrowed, memory_order_relaxed) ||
        atomic_exchange_explicit(&member->is_borrowed, true, memory_order_acquire))
        return false;
    member->offer = work;
    member->part = part;
    if (atomic_exchange(&member->state, OFFERED) == ASLEEP)
        bl_wake_sleepers(&member->state);
    return true;
}

void bl_pool_for(int thread_count, int64_t count, bl_task task, void *argument) {
    if (count <= 0)
        return;
    const bl_cpu_set *cpus = bl_usable_cpus();
    loop work = {task, argument, count, (int)bl_least(bl_least(count, thread_count), BL_MOST_THREADS), cpus};
    /* Between them, the loops of several callers get no more workers than there are CPUs for. */
    int reach = (int)bl_least(cpus->count > thread_count ? cpus->count : thread_count, BL_MOST_THREADS) - 1;
    worker *borrowed[BL_MOST_THREADS];
    int offers = 0;
    for (int index = 0; index < reach && offers + 1 < work.part_count && has_worker(index); index++)
        if (offer_part(&pool.workers[index], &work, offers + 1))
            borrowed[offers++] = &pool.workers[index];
    run_part(&work, 0);
    for (int part = offers + 1; part < work.part_count; part++)
        run_part(&work, part);
    for (int index = 0; index < offers; index++)
        if (atomic_compare_exchange_strong(&borrowed[index]->state, &(uint32_t){OFFERED}, IDLE))
            run_part(&work, index + 1);
    for (int index = 0; index < offers; index++) {
        wait_in_state(borrowed[index], RUNNING, AWAITED);
        atomic_store_explicit(&borrowed[index]->is_borrowed, false, memory_order_release);
    }
}

static void parallel_for(void *context, int64_t count, bl_task task, void *argument) {
    (void)context;
    bl_pool_for(bl_usable_cpus()->count, count, task, argument);
}

static bl_host default_host = {.parallel_for = parallel_for};

static void count_threads(void) {
    default_host.thread_count = (int)bl_least(bl_usable_cpus()->count, BL_MOST_THREADS);
}

const bl_host *bl_default_host(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, count_threads);
    return &default_host;
}
