/* What the stages of matmul and of convolution share. */
#ifndef BL_CODEGEN_GEMM_STAGES_H
#define BL_CODEGEN_GEMM_STAGES_H

#include "codegen/gemm/format.h"
#include "codegen/loops/schedule.h"

/* The microkernels that read a right operand widen halves as they go. */
bl_buffer_view bl_place_gemm_operand(bl_schedule *schedule, bl_node *node, bool may_widen);
/* Adds an inner loop, or joins it to the last. */
void bl_add_gemm_loop(bl_algebra *algebra, bl_loop_group *group, const bl_size *extent,
                      const bl_size *stride);
/* Each step of a tile would touch another line of A, and those lines would compete for a few sets of the
 * cache. A copy pays if many panels read it. */
bool bl_is_worth_turning(const bl_buffer_view *a, int k_axis, const bl_size *k, const bl_size *m,
                         const bl_size *n);
/* For a stage whose right operand is placed. NULL if that failed. */
const bl_gemm_format *bl_plain_format_of(const bl_schedule *schedule, const bl_stage *stage,
                                         const bl_node *node);

/* convolution_stage.c */
void bl_order_channels_last(int rank, int *order);
void bl_schedule_convolution(bl_schedule *schedule, bl_stage *stage, bl_node *node);

#endif
