/* The passes of bl_plan_graph that need both the loops and the GEMMs. */
#ifndef BL_CODEGEN_PIPELINE_PASSES_H
#define BL_CODEGEN_PIPELINE_PASSES_H

#include "codegen/loops/schedule.h"

/* Copies the graph into `expanded`, in the forms that the kernels are best at. */
bl_status bl_expand_graph(const bl_graph *graph, bl_graph *expanded, bl_error *error);
/* Fills the plan but for its code. Its function i is kernels->items[i], which the caller frees. */
void bl_build_plan(bl_schedule *schedule, bl_plan *plan, bl_kernel_list *kernels);
/* Describes each step of the plan that was built from this schedule, for profiles and `explain`. */
bl_status bl_write_notes(const bl_schedule *schedule, const bl_kernel_list *kernels, bl_plan *plan,
                         bl_error *error);

#endif
