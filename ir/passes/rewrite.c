#include "ir/passes/rewrite.h"

#include <string.h>

#include "ir/graph/builder.h"
#include "ir/graph/views.h"
#include "ir/passes/passes.h"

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
    case BL_OP_SORT:
        return bl_graph_sort(graph, operands[0], node->shape.sizes[node->shape.rank - 1], node->sort_method);
    case BL_OP_FOURIER:
        return bl_graph_fourier(graph, operands[0], operands[1], node->shape.sizes[node->shape.rank - 2],
                                (int)node->shape.sizes[node->shape.rank - 1]->value, node->is_inverse);
    case BL_OP_RAGGED_MATMUL:
        return bl_graph_ragged_matmul(graph, operands[0], operands[1], operands[2]);
    case BL_OP_MATMUL:
        return bl_graph_matmul(graph, operands[0], operands[1]);
    case BL_OP_DEQUANTIZING_MATMUL:
        return bl_graph_dequantizing_matmul(graph, operands[0], operands[1],
                                            node->operand_count > 2 ? operands[2] : NULL,
                                            node->operand_count > 3 ? operands[3] : NULL, node->rounding);
    case BL_OP_CONVOLUTION:
        return bl_graph_convolution(graph, operands[0], operands[1], &node->window);
    case BL_OP_ATTENTION:
        return bl_graph_attention(graph, operands[0], operands[1], operands[2], operands[3],
                                  node->operand_count > 4 ? operands[4] : NULL, node->attention_flags);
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
static bool rebuild_nodes(const bl_rewriter *rewriter, const bl_rewrite *rewrite, bl_node *const *old,
                          size_t count) {
    bl_graph *graph = rewriter->graph;
    bl_node **rebuilt = rewriter->rebuilt;
    bl_node **operands = rebuilt + count;
    for (size_t index = 0; index < count; index++) {
        for (int operand = 0; operand < old[index]->operand_count; operand++)
            operands[operand] = rebuilt[old[index]->operands[operand]->id];
        graph->origin = old[index]->origin;
        graph->copied = old[index];
        rebuilt[index] = rewrite != NULL && rewrite->matches(rewriter, old[index])
                             ? rewrite->build(rewriter, old[index])
                             : rebuild_node(graph, old[index], operands);
        graph->copied = NULL;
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
static bl_status rebuild(bl_rewriter *rewriter, const bl_rewrite *rewrite, bl_error *error) {
    bl_graph *graph = rewriter->graph;
    __typeof__(graph->nodes) old = graph->nodes;
    size_t most_operands = 0;
    for (size_t index = 0; index < old.count; index++)
        if ((size_t)old.items[index]->operand_count > most_operands)
            most_operands = (size_t)old.items[index]->operand_count;
    bl_node **rebuilt = rewriter->rebuilt =
        (bl_node **)bl_allocate((old.count + most_operands) * sizeof *rebuilt);
    if (rebuilt == NULL)
        return bl_fail(error, BL_OUT_OF_MEMORY, "no memory to optimize the graph");
    memset(&graph->nodes, 0, sizeof graph->nodes);
    bl_map_free(&graph->shared);
    bool is_rebuilt = rebuild_nodes(rewriter, rewrite, old.items, old.count);
    if (is_rebuilt) {
        redirect_results(graph, rebuilt);
        bl_free((void *)old.items);
    } else {
        bl_free((void *)graph->nodes.items);
        graph->nodes = old;
    }
    bl_free((void *)rebuilt);
    return is_rebuilt ? bl_remove_dead_nodes(graph, error)
                      : bl_fail(error, graph->error.status, "%s", graph->error.message);
}

bl_status bl_rebuild_graph(bl_graph *graph, bl_error *error) {
    return rebuild(&(bl_rewriter){.graph = graph}, NULL, error);
}

static void count_uses(const bl_graph *graph, int *uses) {
    for (size_t index = 0; index < graph->nodes.count; index++)
        for (int operand = 0; operand < graph->nodes.items[index]->operand_count; operand++)
            uses[graph->nodes.items[index]->operands[operand]->id]++;
    for (size_t index = 0; index < graph->outputs.count; index++)
        uses[graph->outputs.items[index]->id]++;
    for (size_t index = 0; index < graph->write_backs.count; index++)
        uses[graph->write_backs.items[index].value->id]++;
}

bl_status bl_rewrite_graph(bl_graph *graph, const bl_rewrite *rewrite, bl_error *error) {
    int *uses = bl_allocate(graph->nodes.count * sizeof *uses);
    if (uses == NULL)
        return bl_fail(error, BL_OUT_OF_MEMORY, "no memory to optimize the graph");
    count_uses(graph, uses);
    bl_rewriter rewriter = {.graph = graph, .uses = uses, .context = rewrite->context};
    bool has_match = false;
    for (size_t index = 0; !has_match && index < graph->nodes.count; index++)
        has_match = rewrite->matches(&rewriter, graph->nodes.items[index]);
    bl_status status = has_match ? rebuild(&rewriter, rewrite, error) : BL_OK;
    bl_free(uses);
    return status;
}

bool bl_reads_densely(bl_shapes *shapes, const bl_node *view, const bl_shape *shape) {
    bl_access dense = bl_access_dense(shapes, shape);
    bool is_dense = bl_size_is(view->access.offset, 0);
    for (int axis = 0; is_dense && axis < shape->rank; axis++)
        is_dense = bl_size_is(shape->sizes[axis], 1)
                       ? bl_size_is(view->access.strides[axis], 0)
                       : bl_shapes_prove(shapes, view->access.strides[axis], BL_EQUAL, dense.strides[axis]);
    return is_dense;
}

bool bl_regroups_matrices(bl_shapes *shapes, const bl_node *node) {
    if (node->op != BL_OP_VIEW)
        return false;
    const bl_shape *own = &node->shape, *source = &node->operands[0]->shape;
    return own->rank >= 2 && source->rank >= 2 &&
           own->sizes[own->rank - 1] == source->sizes[source->rank - 1] &&
           own->sizes[own->rank - 2] == source->sizes[source->rank - 2] &&
           bl_shapes_prove(shapes, bl_shape_element_count(shapes, own), BL_EQUAL,
                           bl_shape_element_count(shapes, source)) &&
           bl_reads_densely(shapes, node, own);
}

bl_node *bl_regroup_matrices(bl_graph *graph, bl_node *matrices, const bl_shape *like) {
    if (matrices == NULL)
        return NULL;
    bl_shape shape = *like;
    for (int back = 1; back <= 2; back++)
        shape.sizes[shape.rank - back] = matrices->shape.sizes[matrices->shape.rank - back];
    return bl_graph_reshape(graph, matrices, &shape);
}
