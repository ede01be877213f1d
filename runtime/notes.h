/* What the steps of a plan do, for people and profilers. A run never reads it. */
#ifndef BL_RUNTIME_NOTES_H
#define BL_RUNTIME_NOTES_H

#include "ir/graph/graph.h"

typedef struct bl_step_note {
    const char *name;  /* Its kernel's, as perf shows it. */
    const char *loops; /* Such as "[16, 1024] over [256]". */
    double flops;      /* Of a contraction with constant sizes. Otherwise zero. */
    int32_t origin_count, source_count;
    const bl_origin *origins; /* The calls that are fused into it and the inputs that it reads, in order. */
    const int32_t *sources;   /* The steps whose results it reads. */
} bl_step_note;

typedef struct bl_plan_notes {
    uint64_t serial; /* No other plan of this process has had it. */
    size_t step_count;
    const bl_step_note *steps;
} bl_plan_notes;

#endif
