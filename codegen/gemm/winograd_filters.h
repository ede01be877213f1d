/* Winograd's F(2x2, 3x3), for filters known at compile time. Each tile of 4x4 pixels becomes 16 points,
 * which are sums and differences. 16 products take the place of 36, and sums of those give 2x2 pixels.
 *
 * It is about as exact as the direct sum, but an infinite pixel may give NaN. */
#ifndef BL_CODEGEN_GEMM_WINOGRAD_FILTERS_H
#define BL_CODEGEN_GEMM_WINOGRAD_FILTERS_H

#include "codegen/loops/schedule.h"

bool bl_suits_winograd(const bl_node *node, const bl_node *filters);
/* A matrix of channels by filters for each point. After a failure the layout has no buffer. */
bl_buffer_view bl_transform_filters(bl_schedule *schedule, const bl_node *filters);

#endif
