/* The rules that every graph keeps. Each function returns the rule that is broken, or NULL. */
#include "ir/graph/builder.h"
#include "ir/graph/control.h"
#include "ir/graph/quantized.h"

static bool contains(const bl_graph *graph, const bl_node *node, size_t before) {
    return node != NULL && (size_t)node->id < before && graph->nodes.items[node->id] == node;
}

static bool same_sizes(bl_shapes *shapes, const bl_size *left, const bl_size *right) {
    return bl_shapes_prove(shapes, left, BL_EQUAL, right);
}

static bool same_leading_sizes(bl_shapes *shapes, const bl_shape *left, const bl_shape *right, int count) {
    bool same = left->rank == right->rank;
    for (int axis = 0; same && axis < count; axis++)
        same = same_sizes(shapes, left->sizes[axis], right->sizes[axis]);
    return same;
}

static bool same_shapes(bl_shapes *shapes, const bl_node *left, const bl_node *right) {
    return same_leading_sizes(shapes, &left->shape, &right->shape, left->shape.rank);
}

static const char *check_structure(const bl_graph *graph, const bl_node *node, size_t index) {
    if ((size_t)node->id != index)
        return "its id is not its place";
    if ((unsigned)node->dtype >= BL_DTYPE_COUNT || node->shape.rank < 0 || node->shape.rank > BL_MAX_RANK)
        return "its dtype or rank is out of range";
    int expected = bl_op_table[node->op].operand_count;
    if (expected != BL_VARIADIC && expected != node->operand_count)
        return "it has the wrong number of operands";
    for (int operand = 0; operand < node->operand_count; operand++) {
        if (!contains(graph, node->operands[operand], index))
            return "an operand is not an earlier node";
        bl_op source = node->operands[operand]->op;
        if ((source == BL_OP_HOST || bl_op_is_control(source)) != (node->op == BL_OP_RESULT))
            return "only a result reads a host call, a loop or a branch";
    }
    for (int axis = 0; axis < node->shape.rank; axis++)
        if (node->shape.sizes[axis] == NULL || node->shape.sizes[axis]->hint < 0)
            return "a size is missing or negative";
    return NULL;
}

static const char *check_elementwise(bl_shapes *shapes, const bl_node *node) {
    bl_dtype dtype = node->operands[node->operand_count - 1]->dtype;
    if (!bl_op_accepts(node->op, dtype))
        return "it does not take that dtype";
    bool converts = node->op == BL_OP_CAST || node->op == BL_OP_BITCAST;
    if (!converts && node->dtype != (bl_op_table[node->op].flags & BL_COMPARISON ? BL_BOOL : dtype))
        return "its result has the wrong dtype";
    if (node->op == BL_OP_BITCAST && bl_dtype_table[dtype].bytes != bl_dtype_table[node->dtype].bytes)
        return "it changes the element size";
    for (int index = 0; index < node->operand_count; index++) {
        if (node->operands[index]->dtype != (node->op == BL_OP_SELECT && index == 0 ? BL_BOOL : dtype))
            return "its operands differ in dtype";
        if (!same_shapes(shapes, node, node->operands[index]))
            return "an operand has another shape";
    }
    return NULL;
}

static const char *check_movement(bl_shapes *shapes, const bl_node *node) {
    const bl_shape *visited = bl_node_access_shape(node);
    bool is_whole = node->access.offset != NULL;
    for (int axis = 0; axis < visited->rank; axis++)
        is_whole &= node->access.strides[axis] != NULL;
    if (!is_whole)
        return "its access lacks a size";
    bool writes = bl_op_writes(node->op);
    if (node->operands[0]->dtype != node->dtype || (writes && node->operands[1]->dtype != node->dtype))
        return "it changes the dtype";
    if (writes && !same_shapes(shapes, node, node->operands[0]))
        return "its base has another shape";
    if (node->op == BL_OP_MASKED_UPDATE &&
        (node->operands[2]->dtype != BL_BOOL || !same_shapes(shapes, node->operands[2], node->operands[1])))
        return "its mask has the wrong dtype or shape";
    if (node->op != BL_OP_GATHER && node->op != BL_OP_SCATTER)
        return bl_access_fits(visited, &node->access, &node->operands[0]->shape) ? NULL
                                                                                 : "it is out of bounds";
    const bl_node *displacement = node->operands[node->operand_count - 1];
    if (displacement->dtype != BL_INT64 ||
        !same_shapes(shapes, displacement, writes ? node->operands[1] : node))
        return "its displacement has the wrong dtype or shape";
    bool combines = writes && node->combiner != BL_OVERWRITE;
    return combines && !bl_op_combines(node->combiner, node->dtype) ? "it has no combiner" : NULL;
}

static const char *check_reduction(bl_shapes *shapes, const bl_node *node) {
    const bl_node *operand = node->operands[0];
    if (!bl_op_combines(node->combiner, node->dtype) || operand->dtype != node->dtype)
        return "its combiner or dtype is wrong";
    if (node->axes == 0 || node->axes >> node->shape.rank != 0 || operand->shape.rank != node->shape.rank ||
        (node->op == BL_OP_SCAN && __builtin_popcount(node->axes) != 1))
        return "its axes are wrong";
    for (int axis = 0; axis < node->shape.rank; axis++) {
        const bl_size *size = node->shape.sizes[axis];
        bool is_reduced = node->op == BL_OP_REDUCE && (node->axes >> axis & 1);
        if (is_reduced ? !bl_size_is(size, 1) : !same_sizes(shapes, size, operand->shape.sizes[axis]))
            return "its shape does not follow from its operand's";
    }
    return NULL;
}

static bool has_matrices(bl_shapes *shapes, const bl_node *operand, const bl_node *node, const bl_size *rows,
                         const bl_size *columns) {
    int rank = node->shape.rank;
    return same_leading_sizes(shapes, &operand->shape, &node->shape, rank - 2) &&
           same_sizes(shapes, operand->shape.sizes[rank - 2], rows) &&
           same_sizes(shapes, operand->shape.sizes[rank - 1], columns);
}

static const char *check_product(bl_shapes *shapes, const bl_node *node) {
    bl_node *const *operands = node->operands;
    int rank = node->shape.rank;
    if (node->op == BL_OP_ATTENTION && node->operand_count != 4 && node->operand_count != 5)
        return "it has the wrong number of operands";
    for (int index = 0; index < node->operand_count; index++)
        if (!bl_op_accepts(node->op, node->dtype) || operands[index]->dtype != node->dtype || rank < 2 ||
            operands[index]->shape.rank != (index == 3 ? 0 : rank))
            return "an operand has the wrong dtype or rank";
    const bl_size *rows = node->shape.sizes[rank - 2];
    const bl_size *columns = node->shape.sizes[rank - 1];
    const bl_size *depth = operands[0]->shape.sizes[rank - 1];
    const bl_size *keys = operands[1]->shape.sizes[rank - 2];
    bool agrees;
    if (node->op == BL_OP_CONVOLUTION)
        agrees = same_sizes(shapes, node->shape.sizes[0], operands[0]->shape.sizes[0]) &&
                 same_sizes(shapes, node->shape.sizes[1], operands[1]->shape.sizes[0]);
    else if (node->op != BL_OP_ATTENTION)
        agrees = has_matrices(shapes, operands[0], node, rows, depth) &&
                 has_matrices(shapes, operands[1], node, depth, columns);
    else
        agrees = has_matrices(shapes, operands[0], node, rows, depth) &&
                 has_matrices(shapes, operands[1], node, keys, depth) &&
                 has_matrices(shapes, operands[2], node, keys, columns) &&
                 (node->operand_count == 4 || has_matrices(shapes, operands[4], node, rows, keys));
    return agrees ? NULL : "its shapes do not agree";
}

const char *bl_check_dequantizing_matmul(bl_shapes *shapes, const bl_node *node, bl_node *const *operands) {
    if (node->operand_count < 2 || node->operand_count > 4)
        return "it has the wrong number of operands";
    for (int index = 0; index < node->operand_count; index++)
        if (operands[index] == NULL || operands[index]->shape.rank != 2 || node->shape.rank != 2)
            return "an operand is no matrix";
    if (node->dtype != BL_FLOAT32 || operands[0]->dtype != BL_FLOAT32 ||
        !bl_dtype_is_byte(operands[1]->dtype))
        return "an operand has the wrong dtype";
    const bl_size *depth = operands[0]->shape.sizes[1], *columns = node->shape.sizes[1];
    bool agrees = has_matrices(shapes, operands[0], node, node->shape.sizes[0], depth) &&
                  has_matrices(shapes, operands[1], node, depth, columns);
    for (int index = 2; agrees && index < node->operand_count; index++) {
        const bl_size *groups = operands[2]->shape.sizes[0];
        agrees = has_matrices(shapes, operands[index], node, groups, columns) && groups->hint > 0 &&
                 depth->hint % groups->hint == 0;
    }
    return agrees ? NULL : "its shapes do not agree";
}

/* Whether there is a matrix of these sizes for each of the ends. */
static bool has_matrix_for_each_run(bl_shapes *shapes, const bl_node *matrices, const bl_node *ends,
                                    const bl_size *rows, const bl_size *columns) {
    return ends->dtype == BL_INT32 && ends->shape.rank == 1 &&
           bl_shape_same(shapes, &matrices->shape, &(bl_shape){3, {ends->shape.sizes[0], rows, columns}});
}

const char *bl_check_ragged_matmul(bl_shapes *shapes, const bl_node *node, bl_node *const *operands) {
    const bl_node *left = operands[0], *right = operands[1];
    if (!bl_op_accepts(node->op, node->dtype) || left->dtype != node->dtype || right->dtype != node->dtype ||
        node->shape.rank != 2 || left->shape.rank != 2 || right->shape.rank != 3)
        return "an operand has the wrong dtype or rank";
    bool agrees =
        same_sizes(shapes, left->shape.sizes[0], node->shape.sizes[0]) &&
        has_matrix_for_each_run(shapes, right, operands[2], left->shape.sizes[1], node->shape.sizes[1]);
    return agrees ? NULL : "its shapes do not agree";
}

static const char *check_sort(bl_shapes *shapes, const bl_node *node) {
    const bl_node *keys = node->operands[0];
    int last = node->shape.rank - 1;
    if (node->dtype != BL_INT64 || (keys->dtype != BL_INT32 && keys->dtype != BL_INT64) || last < 0 ||
        keys->shape.rank != node->shape.rank)
        return "it has the wrong dtype or rank";
    bool agrees = same_leading_sizes(shapes, &keys->shape, &node->shape, last) &&
                  node->shape.sizes[last]->hint <= keys->shape.sizes[last]->hint;
    return agrees ? NULL : "its shape does not follow from its operand's";
}

const char *bl_check_fourier(bl_shapes *shapes, const bl_node *node, bl_node *const *operands) {
    const bl_shape *signal = &operands[0]->shape, *twiddles = &operands[1]->shape;
    int axis = node->shape.rank - 2;
    if (!bl_op_accepts(node->op, node->dtype) || operands[0]->dtype != node->dtype ||
        operands[1]->dtype != node->dtype || axis < 0 || signal->rank != node->shape.rank ||
        twiddles->rank != 2 || !bl_size_is(twiddles->sizes[1], 2))
        return "an operand has the wrong dtype or rank";
    const bl_shape *samples = node->is_inverse ? &node->shape : signal;
    const bl_shape *spectrum = node->is_inverse ? signal : &node->shape;
    int64_t length = twiddles->sizes[0]->hint, frequencies = spectrum->sizes[axis]->hint;
    bool is_real = bl_size_is(samples->sizes[axis + 1], 1);
    bool agrees = length > 0 && same_leading_sizes(shapes, signal, &node->shape, axis) &&
                  same_sizes(shapes, samples->sizes[axis], twiddles->sizes[0]) &&
                  (is_real || bl_size_is(samples->sizes[axis + 1], 2)) &&
                  bl_size_is(spectrum->sizes[axis + 1], 2) &&
                  ((is_real && frequencies == length / 2 + 1) ||
                   (!(is_real && node->is_inverse) && frequencies == length));
    return agrees ? NULL : "its shapes do not agree";
}

static const char *check_rounding(bl_shapes *shapes, const bl_node *node) {
    const bl_shape *shape = &node->shape;
    bool agrees = node->dtype == BL_INT16 && node->operands[0]->dtype == BL_FLOAT32 && shape->rank == 2 &&
                  bl_shape_same(shapes, shape, &node->operands[0]->shape) &&
                  bl_size_is_constant(shape->sizes[1]) && shape->sizes[1]->value % BL_GROUP_SIZE == 0;
    return agrees ? NULL : "it does not round whole groups of float32";
}

static const char *check_quantized_matmul(bl_shapes *shapes, const bl_node *node) {
    if (node->operand_count != 2 && node->operand_count != 3)
        return "it has the wrong number of operands";
    const bl_node *input = node->operands[0], *weights = node->operands[1], *ends = bl_node_run_ends(node);
    if (node->dtype != BL_FLOAT32 || input->dtype != BL_INT16 || weights->dtype != BL_INT32 ||
        node->shape.rank != 2 || input->shape.rank != 2 || weights->shape.rank != node->operand_count)
        return "an operand has the wrong dtype or rank";
    int64_t k = node->quantized.k;
    const bl_size *n = node->shape.sizes[1],
                  *words = bl_size_constant(shapes, bl_row_words(node->quantized.bits, k));
    bool agrees = has_matrices(shapes, input, node, node->shape.sizes[0],
                               bl_size_constant(shapes, bl_group_count(k) * BL_GROUP_SIZE)) &&
                  (ends != NULL ? has_matrix_for_each_run(shapes, weights, ends, n, words)
                                : has_matrices(shapes, weights, node, n, words));
    return agrees ? NULL : "its shapes do not agree";
}

static const char *check_node(const bl_graph *graph, const bl_node *node, size_t index) {
    const char *broken = check_structure(graph, node, index);
    if (broken != NULL)
        return broken;
    if (bl_op_table[node->op].flags & BL_ELEMENTWISE)
        return check_elementwise(graph->shapes, node);
    if (bl_op_has_access(node->op))
        return check_movement(graph->shapes, node);
    switch (node->op) {
    case BL_OP_INPUT:
        return node->index >= 0 && node->index < graph->input_count ? NULL : "its number is out of range";
    case BL_OP_REDUCE:
    case BL_OP_SCAN:
        return check_reduction(graph->shapes, node);
    case BL_OP_MATMUL:
    case BL_OP_CONVOLUTION:
    case BL_OP_SCORES:
    case BL_OP_ATTENTION:
        return check_product(graph->shapes, node);
    case BL_OP_DEQUANTIZING_MATMUL:
        return bl_check_dequantizing_matmul(graph->shapes, node, node->operands);
    case BL_OP_RAGGED_MATMUL:
        return bl_check_ragged_matmul(graph->shapes, node, node->operands);
    case BL_OP_SORT:
        return check_sort(graph->shapes, node);
    case BL_OP_FOURIER:
        return bl_check_fourier(graph->shapes, node, node->operands);
    case BL_OP_ROUND_GROUPS:
        return check_rounding(graph->shapes, node);
    case BL_OP_QUANTIZED_MATMUL:
        return check_quantized_matmul(graph->shapes, node);
    case BL_OP_LOOP:
    case BL_OP_BRANCH:
        return bl_check_control(graph->shapes, node);
    case BL_OP_REQUIRE:
        return node->operands[0]->dtype == BL_BOOL ? NULL : "its condition is not bool";
    default:
        return NULL;
    }
}

bl_status bl_graph_verify(const bl_graph *graph, const char *stage, bl_error *error) {
    size_t count = graph->nodes.count;
    for (size_t index = 0; index < count; index++) {
        const bl_node *node = graph->nodes.items[index];
        const char *broken = check_node(graph, node, index);
        if (broken != NULL)
            return bl_fail(error, BL_INVALID_GRAPH, "after %s, node %zu (%s) is invalid: %s", stage, index,
                           bl_op_table[node->op].text, broken);
        for (int way = 0; way < bl_body_count(node); way++)
            BL_TRY(bl_graph_verify(node->control->bodies[way], stage, error));
    }
    for (size_t index = 0; index < graph->outputs.count; index++)
        if (!contains(graph, graph->outputs.items[index], count))
            return bl_fail(error, BL_INVALID_GRAPH, "after %s, output %zu is not in the graph", stage, index);
    for (size_t index = 0; index < graph->write_backs.count; index++) {
        bl_write_back write = graph->write_backs.items[index];
        if (!contains(graph, write.value, count) || bl_node_chain_root(write.value) != write.input)
            return bl_fail(error, BL_INVALID_GRAPH, "after %s, write-back %zu does not start at its input",
                           stage, index);
    }
    return BL_OK;
}
