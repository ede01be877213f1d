/* A compiled graph: kernels and host calls over one planned arena. */
#ifndef BL_RUNTIME_PLAN_H
#define BL_RUNTIME_PLAN_H

#include "runtime/notes.h"
#include "runtime/run.h"

typedef struct bl_plan bl_plan;

typedef struct bl_plan_summary {
    int kernel_count; /* Steps that are native code. */
    int host_call_count;
    size_t undoable_step_count; /* The steps before the first write to an input that cannot be undone. */
    int64_t work;               /* Roughly the elements moved plus the multiply-adds, in the recorded call. */
    bool has_unbounded_loop;    /* Its trips depend on symbols or on data, so any run may be long. */
} bl_plan_summary;

bl_plan_summary bl_plan_summarize(const bl_plan *plan);
const bl_plan_notes *bl_plan_notes_of(const bl_plan *plan);
/* For a plan with outside slots. Negative if it does not fit in 64 bits. */
int64_t bl_plan_slot_bytes(const bl_plan *plan, int slot, const int64_t *symbols);
/* Any number of threads may run one plan at once. After any failure the inputs are unchanged, as long as
 * prepare_step fails for no index above undoable_step_count. */
bl_status bl_plan_run(const bl_plan *plan, const bl_run *run, bl_error *error);
/* Frees its machine code too. */
void bl_plan_destroy(bl_plan *plan);

#endif
