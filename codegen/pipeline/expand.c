/* Copies a graph, with contractions and long reductions in the forms that the kernels are best at. */
#include "codegen/gemm/gemm.h"
#include "codegen/pipeline/passes.h"
#include "ir/graph/builder.h"
#include "ir/graph/views.h"

enum { LONG_SUM = 1 << 16, MOST_SUM_PARTS = 32, ENOUGH_SUMS = 4 };

/* A long reduction with few results is made in two levels, so that each thread can take a part. */
static bl_node *expand_reduction(bl_graph *graph, const bl_node *node, bl_node **operands) {
    const bl_shape *whole = &operands[0]->shape;
    double results = 1, length = 1;
    for (int axis = 0; axis < whole->rank; axis++)
        *(node->axes >> axis & 1 ? &length : &results) *= (double)whole->sizes[axis]->hint;
    int axis = 0;
    while (axis < whole->rank - 1 && !(node->axes >> axis & 1))
        axis++;
    const bl_size *size = whole->sizes[axis];
    if (results >= ENOUGH_SUMS || length < LONG_SUM || whole->rank == BL_MAX_RANK)
        return bl_graph_emit(graph, node, operands);
    bl_node *parts = operands[0];
    unsigned axes = node->axes & (node->axes - 1);
    if (axes == 0 || length / (double)size->hint < MOST_SUM_PARTS * MOST_SUM_PARTS) {
        int64_t count = MOST_SUM_PARTS;
        while (bl_size_is_constant(size) && size->value % count != 0)
            count--;
        if (!bl_size_is_constant(size) || count == 1)
            return bl_graph_emit(graph, node, operands);
        bl_shape shape = {.rank = whole->rank + 1};
        for (int index = 0; index < shape.rank; index++)
            shape.sizes[index] = whole->sizes[index <= axis ? index : index - 1];
        shape.sizes[axis] = bl_size_constant(graph->shapes, count);
        shape.sizes[axis + 1] = bl_size_constant(graph->shapes, size->value / count);
        parts = bl_graph_reshape(graph, parts, &shape);
        axes = node->axes << 1;
    }
    parts = bl_graph_reduce(graph, parts, node->combiner, axes);
    return bl_graph_reshape(graph, bl_graph_reduce(graph, parts, node->combiner, 1U << axis), &node->shape);
}

static bl_node *expand_node(bl_graph *graph, const bl_node *node, bl_node **operands) {
    switch (node->op) {
    case BL_OP_MATMUL:
        return bl_expand_matmul(graph, node, operands);
    case BL_OP_CONVOLUTION:
        return bl_expand_convolution(graph, node, operands);
    case BL_OP_REDUCE:
        return expand_reduction(graph, node, operands);
    default:
        return bl_graph_emit(graph, node, operands);
    }
}

/* `copies` is indexed by old id, and is followed by room for one node's operands. */
static bool expand_nodes(const bl_graph *graph, bl_graph *expanded, bl_node **copies) {
    bl_node **operands = copies + graph->nodes.count;
    for (size_t index = 0; index < graph->nodes.count; index++) {
        const bl_node *node = graph->nodes.items[index];
        for (int operand = 0; operand < node->operand_count; operand++)
            operands[operand] = copies[node->operands[operand]->id];
        expanded->origin = node->origin;
        expanded->copied = node;
        copies[index] = expand_node(expanded, node, operands);
        if (copies[index] == NULL)
            return false;
    }
    expanded->input_count = graph->input_count;
    for (size_t index = 0; index < graph->outputs.count; index++)
        if (!BL_APPEND(expanded->outputs, copies[graph->outputs.items[index]->id]))
            return false;
    for (size_t index = 0; index < graph->write_backs.count; index++) {
        bl_write_back old = graph->write_backs.items[index];
        if (!BL_APPEND(expanded->write_backs, (bl_write_back){copies[old.input->id], copies[old.value->id]}))
            return false;
    }
    return true;
}

bl_status bl_expand_graph(const bl_graph *graph, bl_graph *expanded, bl_error *error) {
    size_t most_operands = 0;
    for (size_t index = 0; index < graph->nodes.count; index++)
        if ((size_t)graph->nodes.items[index]->operand_count > most_operands)
            most_operands = (size_t)graph->nodes.items[index]->operand_count;
    bl_node **copies = (bl_node **)bl_allocate((graph->nodes.count + most_operands) * sizeof *copies);
    bool is_expanded = copies != NULL && expand_nodes(graph, expanded, copies);
    bl_free((void *)copies);
    if (is_expanded)
        return BL_OK;
    if (expanded->error.status != BL_OK)
        return bl_fail(error, expanded->error.status, "%s", expanded->error.message);
    return bl_fail(error, BL_OUT_OF_MEMORY, "no memory to expand the graph");
}
