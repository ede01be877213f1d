/* What the thread pool needs of a system other than Linux, on POSIX threads alone. Only brushless_threads.c
 * is built there. */
#include "support/os/cpus.h"
#include "support/os/process.h"
#include "support/os/threads.h"

#ifndef __linux__

#include <stdatomic.h>
#include <unistd.h>

static pthread_mutex_t sleepers_mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t sleepers = PTHREAD_COND_INITIALIZER;

bool bl_start_thread(pthread_t *thread, size_t stack_bytes, void *(*run)(void *), void *argument) {
    (void)stack_bytes;
    return pthread_create(thread, NULL, run, argument) == 0;
}

void bl_sleep_while(_Atomic uint32_t *word, uint32_t value) {
    pthread_mutex_lock(&sleepers_mutex);
    if (atomic_load(word) == value)
        pthread_cond_wait(&sleepers, &sleepers_mutex);
    pthread_mutex_unlock(&sleepers_mutex);
}

void bl_wake_sleepers(_Atomic uint32_t *word) {
    (void)word;
    pthread_mutex_lock(&sleepers_mutex);
    pthread_cond_broadcast(&sleepers);
    pthread_mutex_unlock(&sleepers_mutex);
}

static bl_cpu_set all_cpus;

static void count_cpus(void) {
#ifdef _WIN32
    long count = pthread_num_processors_np();
#else
    long count = sysconf(_SC_NPROCESSORS_ONLN);
#endif
    all_cpus.count = count > 1 ? (int)count : 1;
}

const bl_cpu_set *bl_usable_cpus(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, count_cpus);
    return &all_cpus;
}

void bl_move_to_cpus(uint64_t *current, const bl_cpu_set *wanted) {
    *current = wanted->hash;
}

double bl_milliseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e3 + (double)now.tv_nsec / 1e6;
}

#endif
