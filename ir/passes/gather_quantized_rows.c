/* Looks up the rows of a quantized embedding before they are dequantized. So
 *
 *     ((q - zero_points) * scales)[indices]    becomes    (q[indices] - zero_points[indices]) *
 * scales[indices]
 *
 * and the whole table is never made of floats. */
#include "ir/graph/builder.h"
#include "ir/graph/views.h"
#include "ir/passes/passes.h"
#include "ir/passes/rewrite.h"

enum { MOST_DEPTH = 12 };

typedef struct lookup {
    const bl_rewriter *rewriter;
    bl_shape table;   /* Its first axis is the rows. */
    bl_shape result;  /* The same, with a row for each index. */
    bl_node *indices; /* Along the first axis of that. */
} lookup;

static bool is_step(const bl_node *node) {
    return node->op == BL_OP_CAST || node->op == BL_OP_MULTIPLY || node->op == BL_OP_SUBTRACT;
}

/* Whether it widens bytes of which it has as many as elements. */
static bool dequantizes(const bl_node *node, double count, int depth) {
    if (bl_dtype_is_byte(node->dtype))
        return depth > 0 && bl_shape_hinted_count(&node->shape) >= count;
    for (int index = 0;
         (is_step(node) || node->op == BL_OP_VIEW) && depth < MOST_DEPTH && index < node->operand_count;
         index++)
        if (dequantizes(node->operands[index], count, depth + 1))
            return true;
    return false;
}

/* The shape in which the scales are broadcast, which may split a row into groups. */
static const bl_shape *shape_of_table(const bl_node *node) {
    while (node->op == BL_OP_CAST || node->op == BL_OP_VIEW)
        node = node->operands[0];
    return node->op == BL_OP_MULTIPLY ? &node->shape : NULL;
}

/* The node whose elements, times a row's width, are the gather's displacements. NULL if there is none. */
static const bl_node *row_numbers_of(const bl_node *gather) {
    const bl_node *displacement = gather->operands[1];
    int last = gather->shape.rank - 1;
    if (last < 0 || displacement->op != BL_OP_VIEW || !bl_size_is(displacement->access.strides[last], 0))
        return NULL;
    const bl_node *product = displacement->operands[0];
    bool is_row = bl_size_is(gather->access.offset, 0) && product->op == BL_OP_MULTIPLY &&
                  product->operands[1]->op == BL_OP_CONSTANT &&
                  bl_size_is(gather->shape.sizes[last], product->operands[1]->constant.integer);
    for (int axis = 0; axis <= last; axis++)
        is_row &= bl_size_is(gather->access.strides[axis], axis == last);
    return is_row ? product->operands[0] : NULL;
}

static bool matches(const bl_rewriter *rewriter, const bl_node *node) {
    if (node->op != BL_OP_GATHER || row_numbers_of(node) == NULL)
        return false;
    bl_shapes *shapes = rewriter->graph->shapes;
    const bl_node *source = node->operands[0];
    const bl_shape *table = shape_of_table(source);
    return table != NULL && table->rank >= 2 &&
           dequantizes(source, bl_shape_hinted_count(&source->shape), 0) &&
           bl_shape_element_count(shapes, table) == bl_shape_element_count(shapes, &source->shape) &&
           bl_size_product(shapes, table->sizes + 1, table->rank - 1) ==
               node->shape.sizes[node->shape.rank - 1];
}

/* `access` maps the table's indices to the node's positions. */
static bl_node *look_up(const lookup *state, const bl_node *node, bl_access access, int depth) {
    bl_graph *graph = state->rewriter->graph;
    while (node->op == BL_OP_VIEW && bl_access_through_view(graph->shapes, &state->table, node, &access))
        node = node->operands[0];
    if (is_step(node) && depth < MOST_DEPTH) {
        bl_node *first = look_up(state, node->operands[0], access, depth + 1);
        if (node->op == BL_OP_CAST)
            return bl_graph_cast(graph, first, node->dtype);
        return bl_graph_binary(graph, node->op, first, look_up(state, node->operands[1], access, depth + 1));
    }
    bl_node *displacement =
        bl_graph_binary(graph, BL_OP_MULTIPLY, state->indices, bl_graph_size(graph, access.strides[0]));
    access.strides[0] = bl_size_constant(graph->shapes, 0);
    return bl_graph_gather(graph, bl_rebuilt(state->rewriter, node),
                           bl_graph_broadcast(graph, displacement, &state->result), &access);
}

static bl_node *build(const bl_rewriter *rewriter, const bl_node *node) {
    bl_graph *graph = rewriter->graph;
    lookup state = {.rewriter = rewriter, .table = *shape_of_table(node->operands[0])};
    bl_shape rows = node->shape, column = state.result = state.table;
    rows.rank--;
    column.sizes[0] = state.result.sizes[0] = bl_shape_element_count(graph->shapes, &rows);
    for (int axis = 1; axis < column.rank; axis++)
        column.sizes[axis] = bl_size_constant(graph->shapes, 1);
    bl_node *indices =
        bl_graph_view(graph, bl_rebuilt(rewriter, row_numbers_of(node)), &rows, &node->operands[1]->access);
    state.indices = bl_graph_reshape(graph, indices, &column);
    return bl_graph_reshape(
        graph, look_up(&state, node->operands[0], bl_access_dense(graph->shapes, &state.table), 0),
        &node->shape);
}

bl_status bl_gather_quantized_rows(bl_graph *graph, bl_error *error) {
    return bl_rewrite_graph(graph, &(bl_rewrite){.matches = matches, .build = build}, error);
}
