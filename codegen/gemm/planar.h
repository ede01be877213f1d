/* Convolution with pixels in the lanes, for groups with too few filters to fill them.
 *
 * In a band whose axes advance by one, each tap of a block is one run of elements, with the ends of the lines
 * in between. So a register tile is some filters by some vectors of such a run. The filters are broadcast
 * from where they lie, in any order, and the result has its channels first.
 *
 *     for each block of results, in each group
 *         for each few channels                      their band stays in L1
 *             for each MR filters, and each NR pixels
 */
#ifndef BL_CODEGEN_GEMM_PLANAR_H
#define BL_CODEGEN_GEMM_PLANAR_H

#include "codegen/loops/planner.h"

void bl_plan_planar_convolution(bl_planner *planner, const bl_stage *stage, bl_kernel *kernel);

#endif
