/* Builds every node again, so that the builders' folds can use the shape guards that were added after it. */
#include "ir/graph/builder.h"
#include "ir/passes/passes.h"
#include "ir/passes/rewrite.h"

/* A fold can add a guard that simplifies the sizes of nodes before it. */
enum { MAX_ROUNDS = 4 };

static bool is_simple(bl_shapes *shapes, const bl_size *const *sizes, int count) {
    for (int index = 0; index < count; index++)
        if (bl_size_simplify(shapes, sizes[index]) != sizes[index])
            return false;
    return true;
}

static bool has_simple_sizes(const bl_graph *graph) {
    bl_shapes *shapes = graph->shapes;
    for (size_t index = 0; index < graph->nodes.count; index++) {
        const bl_node *node = graph->nodes.items[index];
        if (!is_simple(shapes, node->shape.sizes, node->shape.rank) ||
            (node->op == BL_OP_SIZE && !is_simple(shapes, &node->size, 1)))
            return false;
        if (bl_op_has_access(node->op) &&
            !(is_simple(shapes, &node->access.offset, 1) &&
              is_simple(shapes, node->access.strides, bl_node_access_shape(node)->rank)))
            return false;
    }
    return true;
}

bl_status bl_refold(bl_graph *graph, bl_error *error) {
    /* With no symbols, nothing has been learnt since each node was folded. */
    if (bl_shapes_symbol_count(graph->shapes) == 0)
        return BL_OK;
    for (int round = 0; round < MAX_ROUNDS && (round == 0 || !has_simple_sizes(graph)); round++)
        BL_TRY(bl_rebuild_graph(graph, error));
    return BL_OK;
}
