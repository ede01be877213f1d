/* Grouped-query attention, in which several query heads share each head of keys and values.
 *
 * Programs repeat those heads and merge the repeats, from [2, 3 alike, s, d] to [6, s, d], which takes a
 * copy. Splitting the queries' heads in the same way needs none. And if each head has one query, as in
 * decoding, the heads of a group become the rows of one matrix, so that its keys and values are read once. */
#include "ir/graph/builder.h"
#include "ir/graph/views.h"
#include "ir/passes/passes.h"
#include "ir/passes/rewrite.h"

enum { QUERY, KEY, VALUE, SCALE, MASK };

static const bl_node *under_regrouping(bl_shapes *shapes, const bl_node *node) {
    return bl_regroups_matrices(shapes, node) ? node->operands[0] : node;
}

/* Along the last batch axis. */
static bool repeats_heads(const bl_node *node) {
    int axis = node->shape.rank - 3;
    return node->op == BL_OP_VIEW && axis >= 0 && bl_size_is(node->access.strides[axis], 0) &&
           !bl_size_is(node->shape.sizes[axis], 1);
}

static bool has_one_query(const bl_node *attention) {
    return bl_size_is(attention->shape.sizes[attention->shape.rank - 2], 1) &&
           !(attention->attention_flags & BL_ATTENTION_CAUSAL);
}

static bool matches(const bl_rewriter *rewriter, const bl_node *node) {
    if (node->op != BL_OP_ATTENTION)
        return false;
    bl_shapes *shapes = rewriter->graph->shapes;
    const bl_node *key = under_regrouping(shapes, node->operands[KEY]);
    const bl_node *value = under_regrouping(shapes, node->operands[VALUE]);
    bool are_alike = repeats_heads(key) && repeats_heads(value) && key->shape.rank == value->shape.rank;
    for (int axis = 0; are_alike && axis < key->shape.rank - 2; axis++)
        are_alike = key->shape.sizes[axis] == value->shape.sizes[axis];
    return are_alike && (key != node->operands[KEY] || has_one_query(node));
}

/* From [..., group, 1, n] to [..., 1, group, n]. */
static bl_node *heads_as_rows(bl_graph *graph, bl_node *node) {
    if (node == NULL)
        return NULL;
    bl_shape shape = node->shape;
    shape.sizes[shape.rank - 2] = node->shape.sizes[shape.rank - 3];
    shape.sizes[shape.rank - 3] = node->shape.sizes[shape.rank - 2];
    return bl_graph_reshape(graph, node, &shape);
}

static bl_node *first_head(bl_graph *graph, bl_node *node) {
    if (node == NULL)
        return NULL;
    return bl_graph_slice(graph, node, node->shape.rank - 3, bl_size_constant(graph->shapes, 0),
                          bl_size_constant(graph->shapes, 1), 1);
}

static bl_node *build(const bl_rewriter *rewriter, const bl_node *node) {
    bl_graph *graph = rewriter->graph;
    const bl_shape *batch = &under_regrouping(graph->shapes, node->operands[KEY])->shape;
    bl_node *operands[MASK + 1] = {[SCALE] = bl_rebuilt(rewriter, node->operands[SCALE])};
    for (int index = 0; index < node->operand_count; index++) {
        if (index == SCALE)
            continue;
        operands[index] = bl_regroup_matrices(graph, bl_rebuilt(rewriter, node->operands[index]), batch);
        if (has_one_query(node))
            operands[index] =
                (index == KEY || index == VALUE ? first_head : heads_as_rows)(graph, operands[index]);
    }
    bl_node *attention = bl_graph_attention(graph, operands[QUERY], operands[KEY], operands[VALUE],
                                            operands[SCALE], operands[MASK], node->attention_flags);
    return bl_graph_reshape(graph, attention, &node->shape);
}

bl_status bl_group_query_heads(bl_graph *graph, bl_error *error) {
    return bl_rewrite_graph(graph, &(bl_rewrite){.matches = matches, .build = build}, error);
}
