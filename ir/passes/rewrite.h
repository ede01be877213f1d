/* What the passes that replace a pattern share. */
#ifndef BL_IR_PASSES_REWRITE_H
#define BL_IR_PASSES_REWRITE_H

#include "ir/graph/graph.h"

/* The graph is built again, node by node. Patterns are matched on the old nodes, and both arrays go by their
 * ids. */
typedef struct bl_rewriter {
    bl_graph *graph;
    const int *uses; /* As an operand, an output or a write-back. */
    bl_node **rebuilt;
    const void *context; /* That of the rewrite. */
} bl_rewriter;

typedef struct bl_rewrite {
    bool (*matches)(const bl_rewriter *rewriter, const bl_node *node);
    /* For a node that matches: another with its value, from the rebuilt nodes. It fails as a builder does. */
    bl_node *(*build)(const bl_rewriter *rewriter, const bl_node *node);
    const void *context;
} bl_rewrite;

/* The graph must have no dead nodes, and is left with none. If nothing matches, it stays as it is. */
bl_status bl_rewrite_graph(bl_graph *graph, const bl_rewrite *rewrite, bl_error *error);
/* Only passes each node through its builder again. */
bl_status bl_rebuild_graph(bl_graph *graph, bl_error *error);

static inline bl_node *bl_rebuilt(const bl_rewriter *rewriter, const bl_node *old) {
    return rewriter->rebuilt[old->id];
}

/* Whether the view reads its source as a row-major value of this shape, which has the view's rank. It repeats
 * elements along any axis on which the shape has the size 1. */
bool bl_reads_densely(bl_shapes *shapes, const bl_node *view, const bl_shape *shape);
/* Whether the node is a reshape that keeps the last two axes. */
bool bl_regroups_matrices(bl_shapes *shapes, const bl_node *node);
/* Such a reshape, to the other axes of `like`. */
bl_node *bl_regroup_matrices(bl_graph *graph, bl_node *matrices, const bl_shape *like);

#endif
