/* How a value is likely to lie in memory, before any layout is chosen. It only picks between equal results.
 */
#ifndef BL_IR_GRAPH_STRIDE_GUESS_H
#define BL_IR_GRAPH_STRIDE_GUESS_H

#include "ir/graph/graph.h"

/* Whether neighbours along the axis are likely to be neighbours in memory. */
bool bl_is_likely_dense_along(const bl_node *node, int axis);

#endif
