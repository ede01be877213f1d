/* A model of a machine with more cores than this one.
 *
 * Imagined cores claim a kernel's tasks by the executor's own rule. This thread runs each claim, and adds the
 * processor time that it took to the clock of that core. So the model sees steps with too few tasks, and work
 * that is repeated when they are split. It does not see cores that compete for memory, or data moving between
 * caches. */
#ifndef BL_RUNTIME_CORE_MODEL_H
#define BL_RUNTIME_CORE_MODEL_H

#include "runtime/shares.h"

typedef struct bl_core_model {
    int core_count;            /* From 1 to BL_MOST_THREADS. */
    int64_t saved_nanoseconds; /* Starts as zero. */
} bl_core_model;

/* For bl_run.launch. False if the data fails a requirement. */
bool bl_core_model_launch(bl_core_model *model, const bl_launch *launch, void *scratch);
/* The time on the imagined machine, from an arbitrary start. All but the launches runs on one of its cores.
 */
double bl_core_model_seconds(const bl_core_model *model);

#endif
