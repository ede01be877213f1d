/* Watching compiled code run: step times for explain(), and ranges for torch's profiler. */
#ifndef BL_FRONTEND_PYTHON_TORCH_WATCH_H
#define BL_FRONTEND_PYTHON_TORCH_WATCH_H

#include "frontend/python/torch/call.h"
#include "runtime/plan.h"

/* Makes this call, at the user's line, the origin of the nodes that follow, and names its inputs. */
void bl_note_origin(const bl_recorded_call *call);

/* One run of a plan. */
typedef struct bl_watch {
    const bl_plan_notes *notes;
    void *range;    /* The profiler's, for the step under way. */
    double *starts; /* Of each step, and then the end of the last. NULL if the run is not timed. */
} bl_watch;

typedef struct bl_watchers {
    bool is_profiling; /* As of the last compiled call. */
    int timer_count;
} bl_watchers;

extern bl_watchers bl_current_watchers;

static inline bool bl_is_watched(void) {
    return bl_current_watchers.is_profiling || bl_current_watchers.timer_count > 0;
}

/* Makes the run report its steps to `watch`, which needs no GIL for that. */
void bl_watch_begin(bl_watch *watch, const bl_plan *plan, bl_run *run);
void bl_watch_end(bl_watch *watch, bool has_succeeded);

#endif
