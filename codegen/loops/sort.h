/* The stage and the kernel of a SORT. A task is one row, whose positions then go through an epilogue. */
#ifndef BL_CODEGEN_LOOPS_SORT_H
#define BL_CODEGEN_LOOPS_SORT_H

#include "codegen/llvm/emitter.h"
#include "codegen/loops/planner.h"

void bl_schedule_sort(bl_schedule *schedule, bl_node *node);
void bl_plan_sort(bl_planner *planner, const bl_stage *stage, bl_kernel *kernel);
void bl_emit_sort_kernel(bl_emitter *emitter, const bl_kernel *kernel);

#endif
