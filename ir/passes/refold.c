/* Builds every node again, so that the builders' folds can use the shape guards that were added after it. */
#include <string.h>

#include "ir/graph/builder.h"
#include "ir/passes/passes.h"

/* A fold can add a guard that simplifies the sizes of nodes before it. */
enum { MAX_ROUNDS = 4 };

/* `operands` stand for the node's own. */
static bl_node *rebuild_node(bl_graph *graph, const bl_node *node, bl_node **operands) {
    switch (node->op) {
    case BL_OP_SIZE:
        return bl_graph_size(graph, node->size);
    case BL_OP_IOTA:
        return bl_graph_iota(graph, node->shape.sizes[0]);
    case BL_OP_CAST:
        return bl_graph_cast(graph, operands[0], node->dtype);
    case BL_OP_BITCAST:
        return bl_graph_bitcast(graph, operands[0], node->dtype);
    case BL_OP_VIEW:
        return bl_graph_view(graph, operands[0], &node->shape, &node->access);
    case BL_OP_GATHER:
        return bl_graph_gather(graph, operands[0], operands[1], &node->access);
    case BL_OP_UPDATE:
        return bl_graph_update(graph, operands[0], operands[1], &node->access);
    case BL_OP_MASKED_UPDATE:
        return bl_graph_masked_update(graph, operands[0], operands[1], operands[2], &node->access);
    case BL_OP_SCATTER:
        return bl_graph_scatter(graph, operands[0], operands[1], operands[2], &node->access, node->combiner);
    case BL_OP_REDUCE:
        return bl_graph_reduce(graph, operands[0], node->combiner, node->axes);
    case BL_OP_SCAN:
        return bl_graph_scan(graph, operands[0], node->combiner, __builtin_ctz(node->axes));
    case BL_OP_MATMUL:
        return bl_graph_matmul(graph, operands[0], operands[1]);
    case BL_OP_CONVOLUTION:
        return bl_graph_convolution(graph, operands[0], operands[1], &node->window);
    case BL_OP_ATTENTION:
        return bl_graph_attention(graph, operands[0], operands[1], operands[2], operands[3],
                                  node->operand_count > 4 ? operands[4] : NULL, node->causal);
    case BL_OP_REQUIRE:
        return bl_graph_require(graph, operands[0], node->message);
    default:
        break;
    }
    if (!(bl_op_table[node->op].flags & BL_ELEMENTWISE))
        return bl_graph_emit(graph, node, operands);
    if (node->operand_count == 1)
        return bl_graph_unary(graph, node->op, operands[0]);
    if (node->operand_count == 2)
        return bl_graph_binary(graph, node->op, operands[0], operands[1]);
    return bl_graph_ternary(graph, node->op, operands[0], operands[1], operands[2]);
}

/* Fills `rebuilt`, which is indexed by old id and is followed by room for one node's operands. */
static bool rebuild_nodes(bl_graph *graph, bl_node *const *old, size_t count, bl_node **rebuilt) {
    bl_node **operands = rebuilt + count;
    for (size_t index = 0; index < count; index++) {
        for (int operand = 0; operand < old[index]->operand_count; operand++)
            operands[operand] = rebuilt[old[index]->operands[operand]->id];
        graph->origin = old[index]->origin;
        rebuilt[index] = rebuild_node(graph, old[index], operands);
        if (rebuilt[index] == NULL)
            return false;
    }
    return true;
}

static void redirect_results(bl_graph *graph, bl_node *const *rebuilt) {
    for (size_t index = 0; index < graph->outputs.count; index++)
        graph->outputs.items[index] = rebuilt[graph->outputs.items[index]->id];
    size_t kept = 0;
    for (size_t index = 0; index < graph->write_backs.count; index++) {
        bl_write_back old = graph->write_backs.items[index];
        if (rebuilt[old.value->id] != rebuilt[old.input->id])
            graph->write_backs.items[kept++] =
                (bl_write_back){rebuilt[old.input->id], rebuilt[old.value->id]};
    }
    graph->write_backs.count = kept;
}

/* On failure the graph keeps its old nodes. */
static bl_status rebuild(bl_graph *graph, bl_error *error) {
    __typeof__(graph->nodes) old = graph->nodes;
    size_t most_operands = 0;
    for (size_t index = 0; index < old.count; index++)
        if ((size_t)old.items[index]->operand_count > most_operands)
            most_operands = (size_t)old.items[index]->operand_count;
    bl_node **rebuilt = (bl_node **)bl_allocate((old.count + most_operands) * sizeof *rebuilt);
    if (rebuilt == NULL)
        return bl_fail(error, BL_OUT_OF_MEMORY, "no memory to optimize the graph");
    memset(&graph->nodes, 0, sizeof graph->nodes);
    bl_map_free(&graph->shared);
    bool is_rebuilt = rebuild_nodes(graph, old.items, old.count, rebuilt);
    if (is_rebuilt) {
        redirect_results(graph, rebuilt);
        bl_free((void *)old.items);
    } else {
        bl_free((void *)graph->nodes.items);
        graph->nodes = old;
    }
    bl_free((void *)rebuilt);
    return is_rebuilt ? BL_OK : bl_fail(error, graph->error.status, "%s", graph->error.message);
}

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
    for (int round = 0; round < MAX_ROUNDS && (round == 0 || !has_simple_sizes(graph)); round++) {
        BL_TRY(rebuild(graph, error));
        BL_TRY(bl_remove_dead_nodes(graph, error));
    }
    return BL_OK;
}
