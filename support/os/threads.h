/* Starting the library's own threads. */
#ifndef BL_SUPPORT_OS_THREADS_H
#define BL_SUPPORT_OS_THREADS_H

#include <pthread.h>
#include <stdbool.h>
#include <stddef.h>

/* The CPUs that this thread may run on. At least 1. */
int bl_usable_cpu_count(void);
/* The thread blocks every signal, since those are for the program's own threads. With `stack_bytes` zero it
 * gets the default stack. */
bool bl_start_thread(pthread_t *thread, size_t stack_bytes, void *(*run)(void *), void *argument);
void bl_yield_cpu(void);

#endif
