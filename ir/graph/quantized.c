/* Builds a quantized layer from ROUND_GROUPS and QUANTIZED_MATMUL. Layers with one input share the first. */
#include "ir/graph/quantized.h"

#include "ir/graph/builder.h"
#include "ir/graph/views.h"

static bl_node *round_groups(bl_graph *graph, bl_node *input, bool is_rotated) {
    if (input == NULL)
        return NULL;
    bl_node header = {.op = BL_OP_ROUND_GROUPS, .dtype = BL_INT16, .shape = input->shape, .operand_count = 1};
    header.shape.sizes[1] = bl_size_simplify(graph->shapes, input->shape.sizes[1]);
    header.is_rotated = is_rotated;
    return bl_graph_emit(graph, &header, &input);
}

/* A partial last group is filled with zeros. It is not rotated, since its weights would then fill it too. */
static bl_node *round_rows(bl_graph *graph, bl_node *input, int64_t k, int bits) {
    bl_shapes *shapes = graph->shapes;
    int64_t rest = k % BL_GROUP_SIZE;
    if (rest == 0)
        return round_groups(graph, input, bits == 8);
    const bl_size *zero = bl_size_constant(shapes, 0);
    const bl_size *whole = bl_size_constant(shapes, k - rest);
    const bl_size *before[] = {zero, zero}, *after[] = {zero, bl_size_constant(shapes, BL_GROUP_SIZE - rest)};
    bl_node *last = bl_graph_slice(graph, input, 1, whole, bl_size_constant(shapes, rest), 1);
    last = round_groups(graph, bl_graph_pad(graph, last, before, after, bl_graph_real(graph, BL_FLOAT32, 0)),
                        false);
    if (whole == zero)
        return last;
    bl_node *parts[] = {round_groups(graph, bl_graph_slice(graph, input, 1, zero, whole, 1), bits == 8),
                        last};
    return bl_graph_concatenate(graph, parts, 2, 1);
}

/* `ends` is NULL for one matrix. */
static bl_node *multiply(bl_graph *graph, bl_node *input, bl_node *weights, bl_node *ends, int bits) {
    if (input == NULL || weights == NULL)
        return NULL;
    int rank = ends != NULL ? 3 : 2;
    const bl_size *const *sizes = weights->shape.sizes + rank - 2;
    const bl_size *k = bl_size_simplify(graph->shapes, input->shape.sizes[1]);
    if (input->dtype != BL_FLOAT32 || input->shape.rank != 2 || weights->dtype != BL_INT32 ||
        weights->shape.rank != rank || (bits != 4 && bits != 8) || !bl_size_is_constant(k) ||
        !bl_size_is_constant(sizes[0]) || !bl_size_is(sizes[1], bl_row_words(bits, k->value)))
        return bl_graph_fail(graph, BL_INVALID_GRAPH, "a quantized layer's weights do not suit its input");
    bl_node header = {.op = BL_OP_QUANTIZED_MATMUL,
                      .dtype = BL_FLOAT32,
                      .shape = {2, {input->shape.sizes[0], sizes[0]}},
                      .quantized = {k->value, bits},
                      .operand_count = rank};
    if (k->value == 0 || bl_shape_is_empty(&header.shape) || bl_shape_is_empty(&weights->shape))
        return bl_graph_constant(graph, BL_FLOAT32, &header.shape, (bl_scalar){.real = 0});
    bl_node *operands[] = {round_rows(graph, input, k->value, bits), weights, ends};
    return operands[0] != NULL ? bl_graph_emit(graph, &header, operands) : NULL;
}

bl_node *bl_graph_quantized_linear(bl_graph *graph, bl_node *input, bl_node *weights, int bits) {
    return multiply(graph, input, weights, NULL, bits);
}

bl_node *bl_graph_ragged_quantized_linear(bl_graph *graph, bl_node *input, bl_node *weights, bl_node *ends,
                                          int bits) {
    if (ends == NULL || weights == NULL)
        return NULL;
    if (ends->dtype != BL_INT32 ||
        !bl_shape_same(graph->shapes, &ends->shape, &(bl_shape){1, {weights->shape.sizes[0]}}))
        return bl_graph_fail(graph, BL_INVALID_GRAPH, "a quantized layer needs an int32 end for each matrix");
    return multiply(graph, input, weights, ends, bits);
}
