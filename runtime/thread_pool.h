/* The process's own threads, behind bl_default_host. */
#ifndef BL_RUNTIME_THREAD_POOL_H
#define BL_RUNTIME_THREAD_POOL_H

#include "support/status.h"

/* As bl_host.parallel_for, on this thread and up to `thread_count` - 1 others, however few CPUs there are. */
void bl_pool_for(int thread_count, int64_t count, bl_task task, void *argument);

#endif
