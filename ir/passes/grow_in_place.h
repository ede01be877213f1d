/* An output that is `cat([past, added], axis)` of an input can be computed by writing only what is added, if
 * the caller keeps the past in memory that has room along that axis. */
#ifndef BL_IR_PASSES_GROW_IN_PLACE_H
#define BL_IR_PASSES_GROW_IN_PLACE_H

#include "ir/graph/graph.h"

/* Afterwards the output is gone, and the later ones have moved up. Both inputs are then the same memory:
 * dense, and of the output's shape but with `capacity` along the axis. A run reads the past there, and adds
 * to it. */
typedef struct bl_graph_growth {
    int output, axis;
    int past_input, room_input;
    bl_shape past_shape;
    const bl_size *capacity; /* At least the output's size along the axis. */
} bl_graph_growth;

/* If the node joins a dense input of a symbolic length and a part of a constant one, returns the input. It
 * sets the axis and the past's shape. */
const bl_node *bl_find_growing_input(bl_shapes *shapes, const bl_node *node, bl_graph_growth *growth);
/* The growths are in the order of their outputs, and share no node. */
bl_status bl_grow_in_place(bl_graph *graph, const bl_graph_growth *growths, int count, bl_error *error);

#endif
