/* Watching compiled code run: step times for explain(), and ranges for torch's profiler. */
#ifndef BL_FRONTEND_PYTHON_TORCH_RUN_PROFILING_H
#define BL_FRONTEND_PYTHON_TORCH_RUN_PROFILING_H

#include "frontend/python/torch/bridge.h"
#include "runtime/core_model.h"
#include "runtime/plan.h"

/* One run of a plan. */
typedef struct bl_plan_profile {
    bl_watcher watcher; /* First, so that its address is the profile's. */
    const bl_plan_notes *notes;
    void *range;         /* The profiler's, for the step under way. */
    double *seconds;     /* That each step took, over all its trips. NULL if the run is not timed. */
    size_t step;         /* The one under way, */
    double start;        /* and when it began. */
    bl_core_model model; /* With no cores, the times are real. */
} bl_plan_profile;

typedef struct bl_profilers {
    bool is_profiling; /* As of the last compiled call. */
    int timer_count;
} bl_profilers;

extern bl_profilers bl_active_profilers;

static inline bool bl_has_profilers(void) {
    return bl_active_profilers.is_profiling || bl_active_profilers.timer_count > 0;
}

/* The cores of the machine that this thread is modelling, or zero. */
int bl_modelled_core_count(void);

/* Makes the run report its steps to `profile`, which needs no GIL for that. */
void bl_plan_profile_begin(bl_plan_profile *profile, const bl_plan *plan, bl_run *run);
void bl_plan_profile_end(bl_plan_profile *profile, bool has_succeeded);

#endif
