/* What the process as a whole provides: its environment, its symbols and clocks. */
#ifndef BL_SUPPORT_OS_PROCESS_H
#define BL_SUPPORT_OS_PROCESS_H

#include <stdbool.h>
#include <stdint.h>
#include <time.h>

/* NULL if the variable is unset, or if the process has privileges that whoever set it may lack. */
const char *bl_trusted_variable(const char *name);
/* Looks a function up as this library's own calls would, so libm is found even from a plug-in whose host does
 * not use it. NULL if there is none. */
void *bl_find_symbol(const char *name);
/* From an arbitrary start. It never goes back. */
double bl_milliseconds(void);
/* The same, but cheaper, and only good to a few milliseconds. */
int64_t bl_coarse_milliseconds(void);
/* The time that a thread has run, by the clock that pthread_getcpuclockid gave. Negative if it has ended. */
int64_t bl_cpu_nanoseconds(clockid_t clock);
/* Whether this thread came through fork with no exec since, or that cannot be told. */
bool bl_thread_may_be_forked(void);
/* Reads the start of a file, such as one of the kernel's, as a string. False if it cannot be opened. */
bool bl_read_text(const char *path, char *text, size_t capacity);

#endif
