/* What one run of a graph is given, whether kernels or the reference evaluator run it. */
#ifndef BL_RUNTIME_RUN_H
#define BL_RUNTIME_RUN_H

#include <stddef.h>
#include <stdint.h>

#include "ir/status.h"

typedef void (*bl_task)(int64_t begin, int64_t end, void *argument);

/* What the embedding program lends. A NULL function means malloc, or one thread. */
typedef struct bl_host {
    void *context;
    /* Aligned to 64 bytes. */
    void *(*allocate)(void *context, size_t bytes);
    void (*release)(void *context, void *memory);
    /* Covers [0, count) with calls of `task`, and returns when all have. They may run one after another. */
    void (*parallel_for)(void *context, int64_t count, bl_task task, void *argument);
    int thread_count;
} bl_host;

/* Makes the HOST call with this number, on the thread that started the run. It copies each result into the
 * buffer in `results`, which ends after the last result that is read, and holds NULL for the unread. */
typedef bl_status (*bl_host_call)(void *context, int call, void *const *operands, void *const *results,
                                  int result_count, bl_error *error);

typedef struct bl_run {
    const int64_t *symbols;
    void *const *inputs; /* Aligned to their element size. */
    void *const *outputs;
    const bl_host *host; /* May be NULL. */
    bl_host_call host_call;
    void *host_call_context;
} bl_run;

#endif
