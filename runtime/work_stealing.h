/* Sharing one kernel's tasks among threads. */
#ifndef BL_RUNTIME_WORK_STEALING_H
#define BL_RUNTIME_WORK_STEALING_H

#include "runtime/steps.h"

typedef struct bl_launch {
    bl_kernel_function kernel;
    const intptr_t *arguments;
    int64_t task_count, work, worker_count;
    char *scratch; /* `scratch_bytes` for each worker. */
    int64_t scratch_bytes;
} bl_launch;

/* False if the data failed a requirement. */
bool bl_share_tasks(const bl_host *host, const bl_launch *launch);

#endif
