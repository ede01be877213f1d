/* A parallel region: threads go through a series of kernels inside one call of the host's parallel loop. */
#ifndef BL_RUNTIME_REGION_H
#define BL_RUNTIME_REGION_H

#include "runtime/shares.h"
#include "support/status.h"

typedef struct bl_region {
    const bl_host *host;
    int thread_count; /* At most BL_MOST_THREADS. */
    char *scratch;
    int64_t scratch_stride; /* From one thread's to the next. */
    /* Called when a launch is done, by any one thread, with that thread's scratch. It gives the next launch,
     * or returns false to end the region. */
    bool (*advance)(void *context, void *scratch, bl_launch *next);
    void *context;
} bl_region;

/* Each launch must be worth at least two threads. False if one failed, which is then the last. */
bool bl_run_region(const bl_region *region, const bl_launch *first);

#endif
