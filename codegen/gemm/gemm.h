/* Matmul, convolution and attention, as the passes of the pipeline meet them. */
#ifndef BL_CODEGEN_GEMM_GEMM_H
#define BL_CODEGEN_GEMM_GEMM_H

#include "codegen/loops/planner.h"

/* These add the node to `graph` on new operands, in the form that the kernels are best at. */
bl_node *bl_expand_matmul(bl_graph *graph, const bl_node *node, bl_node **operands);
bl_node *bl_expand_convolution(bl_graph *graph, const bl_node *node, bl_node **operands);

/* Adds the node's stage. */
void bl_schedule_contraction(bl_schedule *schedule, bl_node *node);

/* Describes the stage's kernel, and sets the step's tasks and work. */
void bl_plan_contraction(bl_planner *planner, const bl_stage *stage, bl_kernel *kernel);

#endif
