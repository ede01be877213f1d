/* The usual rearrangements, spelled with VIEW and UPDATE. They fail as the builders of ir/graph/graph.h do.
 */
#ifndef BL_IR_GRAPH_VIEWS_H
#define BL_IR_GRAPH_VIEWS_H

#include "ir/graph/graph.h"

const bl_size *bl_shape_element_count(bl_shapes *shapes, const bl_shape *shape);
/* The access that visits a value of this shape in row-major order. */
bl_access bl_access_dense(bl_shapes *shapes, const bl_shape *shape);

/* Restates an access on the positions of a value of shape `source` as one on its axes: index i reads
 * coordinate origin[a] + the sum over d of i[d] * steps[d][a] on axis a. */
typedef struct bl_axis_map {
    const bl_size *origin[BL_MAX_RANK];
    const bl_size *steps[BL_MAX_RANK][BL_MAX_RANK];
} bl_axis_map;
/* False if some coordinate would carry into the next axis. It may add a guard that none does. */
bool bl_access_by_axis(bl_shapes *shapes, const bl_shape *shape, const bl_access *access,
                       const bl_shape *source, bl_axis_map *map);

/* Restates an access on the positions of a view as one on those of its source. It fails as the above does. */
bool bl_access_through_view(bl_shapes *shapes, const bl_shape *shape, const bl_node *view, bl_access *access);

bl_node *bl_graph_reshape(bl_graph *graph, bl_node *source, const bl_shape *shape);
/* Axis i of the result is axis order[i] of the source. */
bl_node *bl_graph_permute(bl_graph *graph, bl_node *source, const int *order);
bl_node *bl_graph_broadcast(bl_graph *graph, bl_node *source, const bl_shape *shape);
bl_node *bl_graph_slice(bl_graph *graph, bl_node *source, int axis, const bl_size *start,
                        const bl_size *count, int64_t step);
bl_node *bl_graph_concatenate(bl_graph *graph, bl_node *const *parts, int part_count, int axis);
/* `before` and `after` hold one amount for each axis, none negative. `fill` has rank 0. */
bl_node *bl_graph_pad(bl_graph *graph, bl_node *source, const bl_size *const *before,
                      const bl_size *const *after, bl_node *fill);

#endif
