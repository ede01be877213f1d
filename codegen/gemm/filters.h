/* A convolution's filters as the B of a GEMM. Live ones are packed from where they lie, in the quickest of
 * three ways that their strides allow:
 *
 *     evenly spaced along K          as any B
 *     a short window with gaps       by turning whole windows, and keeping the taps (bl_tap_places)
 *     any other strides              through tables of offsets (bl_gathering)
 *
 * Known ones are laid out anew ahead of any run. */
#ifndef BL_CODEGEN_GEMM_FILTERS_H
#define BL_CODEGEN_GEMM_FILTERS_H

#include "codegen/loops/schedule.h"

/* Its strides are those of the groups, and then of the node's axes within a group. A transposed convolution's
 * groups are not evenly spaced filters. */
bl_buffer_view bl_place_filters_by_group(bl_schedule *schedule, bl_node *filters, int64_t groups,
                                         bool may_widen);
/* Sets the stage's right operand, its batch, and its order of the depth. A depthwise one has a single matrix.
 * The stage has a format already if its steps take several channels. */
void bl_place_filters(bl_schedule *schedule, bl_stage *stage, bl_node *node);

#endif
