/* What one run of a graph is given, whether kernels or the reference evaluator run it. */
#ifndef BL_RUNTIME_RUN_H
#define BL_RUNTIME_RUN_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "support/status.h"

/* Makes the HOST call with this number, on the thread that started the run. It copies each result into the
 * buffer in `results`, which ends after the last result that is read, and holds NULL for the unread. */
typedef bl_status (*bl_host_call)(void *context, int call, void *const *operands, void *const *results,
                                  int result_count, bl_error *error);

struct bl_launch;

/* It sees each step of a plan, on the thread that started the run. */
typedef struct bl_watcher {
    /* Called before each step, and with the number of steps after the last. */
    void (*reach_step)(struct bl_watcher *watcher, size_t index);
    /* May be NULL. It runs each kernel in place of the threads, and returns false if one fails. */
    bool (*launch)(struct bl_watcher *watcher, const struct bl_launch *launch, void *scratch);
} bl_watcher;

/* Each call zeroes one. GCC does that far more slowly past 80 bytes. */
typedef struct bl_run {
    const int64_t *symbols;
    void *const *inputs; /* They need no alignment. */
    void *const *outputs;
    const bl_host *host; /* May be NULL. */
    bl_host_call host_call;
    void *host_call_context;
    bool host_call_may_unwind; /* By an exception or a jump. The run then cleans up as after a failure. */
    bl_watcher *watcher;       /* May be NULL. */
    /* For a plan with outside slots. The function may fill in those that the step is the first to use. */
    void *const *slots;
    bl_status (*prepare_step)(void *preparer, size_t index, bl_error *error);
    /* Steps are prepared on the thread that started the run, which for that has to leave the parallel region.
     * This says whether a step needs it, and any thread may ask. NULL means that all do. */
    bool (*needs_preparing)(const void *preparer, size_t index);
    void *preparer;
} bl_run;

#endif
