/* Starting the library's own threads, and letting them sleep. */
#ifndef BL_SUPPORT_OS_THREADS_H
#define BL_SUPPORT_OS_THREADS_H

#include <pthread.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* The thread blocks every signal, since those are for the program's own threads. With `stack_bytes` zero it
 * gets the default stack. */
bool bl_start_thread(pthread_t *thread, size_t stack_bytes, void *(*run)(void *), void *argument);
/* Sleeps unless the word has changed. It may return early, and is no point of cancellation. */
void bl_sleep_while(_Atomic uint32_t *word, uint32_t value);
void bl_wake_sleepers(_Atomic uint32_t *word);

#endif
