/* Builders of the nodes that combine many elements into one: reductions, scans, sorts, transforms and
 * products. */
#include "ir/graph/builder.h"
#include "ir/graph/scalar.h"
#include "ir/graph/views.h"

static bool check_combiner(bl_graph *graph, bl_op combiner, bl_dtype dtype) {
    if (bl_op_combines(combiner, dtype))
        return true;
    bl_graph_fail(graph, BL_INVALID_GRAPH, "%s cannot combine elements of %s",
                  (unsigned)combiner < BL_OP_COUNT ? bl_op_table[combiner].text : "that op",
                  bl_dtype_table[dtype].text);
    return false;
}

/* One element is combined with the identity, so the sum of a lone -0.0 is +0.0, as in torch. */
static bl_node *combine_one(bl_graph *graph, bl_node *operand, bl_op combiner) {
    bl_scalar identity = bl_scalar_identity(combiner, operand->dtype);
    return bl_graph_binary(graph, combiner, operand,
                           bl_graph_constant(graph, operand->dtype, &operand->shape, identity));
}

bl_node *bl_graph_reduce(bl_graph *graph, bl_node *operand, bl_op combiner, unsigned axes) {
    if (operand == NULL || !check_combiner(graph, combiner, operand->dtype))
        return NULL;
    if (axes >> operand->shape.rank != 0)
        return bl_graph_fail(graph, BL_INVALID_GRAPH, "a reduction names an axis beyond rank %d",
                             operand->shape.rank);
    bl_node header = {.op = BL_OP_REDUCE, .dtype = operand->dtype, .combiner = combiner, .operand_count = 1};
    if (!bl_graph_take_shape(graph, &operand->shape, &header.shape))
        return NULL;
    bool is_empty = bl_shape_is_empty(&header.shape);
    for (int axis = 0; axis < header.shape.rank; axis++) {
        if (!(axes >> axis & 1) || bl_size_is(header.shape.sizes[axis], 1))
            continue;
        header.axes |= 1U << axis;
        header.shape.sizes[axis] = bl_size_constant(graph->shapes, 1);
    }
    bl_scalar identity = bl_scalar_identity(combiner, operand->dtype);
    if (is_empty || (operand->op == BL_OP_CONSTANT && operand->constant.integer == identity.integer))
        return bl_graph_constant(graph, operand->dtype, &header.shape, identity);
    return header.axes == 0 ? combine_one(graph, operand, combiner) : bl_graph_emit(graph, &header, &operand);
}

bl_node *bl_graph_scan(bl_graph *graph, bl_node *operand, bl_op combiner, int axis) {
    if (operand == NULL || !check_combiner(graph, combiner, operand->dtype))
        return NULL;
    if (axis < 0 || axis >= operand->shape.rank)
        return bl_graph_fail(graph, BL_INVALID_GRAPH, "cannot scan axis %d of rank %d", axis,
                             operand->shape.rank);
    if (bl_size_is(operand->shape.sizes[axis], 1) || bl_shape_is_empty(&operand->shape))
        return combine_one(graph, operand, combiner);
    bl_node header = {.op = BL_OP_SCAN,
                      .dtype = operand->dtype,
                      .shape = operand->shape,
                      .combiner = combiner,
                      .axes = 1U << axis,
                      .operand_count = 1};
    return bl_graph_emit(graph, &header, &operand);
}

bl_node *bl_graph_sort(bl_graph *graph, bl_node *keys, const bl_size *count, bl_sort_method method) {
    if (keys == NULL)
        return NULL;
    if ((keys->dtype != BL_INT32 && keys->dtype != BL_INT64) || keys->shape.rank == 0)
        return bl_graph_fail(graph, BL_INVALID_GRAPH, "a sort needs rows of int32 or int64");
    bl_node header = {.op = BL_OP_SORT, .dtype = BL_INT64, .sort_method = method, .operand_count = 1};
    bl_shape shape = keys->shape;
    shape.sizes[shape.rank - 1] = count;
    if (!bl_graph_take_shape(graph, &shape, &header.shape))
        return NULL;
    if (bl_shape_is_empty(&header.shape) || bl_size_is(keys->shape.sizes[shape.rank - 1], 1))
        return bl_graph_constant(graph, BL_INT64, &header.shape, (bl_scalar){.integer = 0});
    return bl_graph_emit(graph, &header, &keys);
}

bl_node *bl_graph_fourier(bl_graph *graph, bl_node *signal, bl_node *twiddles, const bl_size *count,
                          int parts, bool is_inverse) {
    if (signal == NULL || twiddles == NULL)
        return NULL;
    bl_shape shape = signal->shape;
    if (shape.rank < 2)
        return bl_graph_fail(graph, BL_INVALID_GRAPH, "a Fourier transform needs elements and their parts");
    shape.sizes[shape.rank - 2] = count;
    shape.sizes[shape.rank - 1] = bl_size_constant(graph->shapes, parts);
    bl_node header = {
        .op = BL_OP_FOURIER, .dtype = signal->dtype, .is_inverse = is_inverse, .operand_count = 2};
    bl_node *operands[] = {signal, twiddles};
    if (!bl_graph_take_shape(graph, &shape, &header.shape))
        return NULL;
    const char *broken = bl_check_fourier(graph->shapes, &header, operands);
    if (broken != NULL)
        return bl_graph_fail(graph, BL_INVALID_GRAPH, "a Fourier transform is invalid: %s", broken);
    return bl_graph_emit(graph, &header, operands);
}

/* The first `ranked_count` operands must have one rank, of at least `least_rank`. */
static bool check_operands(bl_graph *graph, bl_op op, bl_node *const *operands, int count, int ranked_count,
                           int least_rank) {
    for (int index = 0; index < count; index++) {
        const bl_node *operand = operands[index];
        if (operand == NULL)
            return false;
        if (!bl_op_accepts(op, operand->dtype) || operand->dtype != operands[0]->dtype) {
            bl_graph_fail(graph, BL_INVALID_GRAPH, "operand %d of %s cannot be %s", index,
                          bl_op_table[op].text, bl_dtype_table[operand->dtype].text);
            return false;
        }
        if (index < ranked_count &&
            (operand->shape.rank < least_rank || operand->shape.rank != operands[0]->shape.rank)) {
            bl_graph_fail(graph, BL_INVALID_GRAPH, "operand %d of %s cannot have rank %d", index,
                          bl_op_table[op].text, operand->shape.rank);
            return false;
        }
    }
    return true;
}

static const bl_size *rows_of(const bl_node *node) {
    return node->shape.sizes[node->shape.rank - 2];
}

static const bl_size *columns_of(const bl_node *node) {
    return node->shape.sizes[node->shape.rank - 1];
}

static bl_shape matrices(const bl_node *batch, const bl_size *rows, const bl_size *columns) {
    bl_shape shape = batch->shape;
    shape.sizes[shape.rank - 2] = rows;
    shape.sizes[shape.rank - 1] = columns;
    return shape;
}

static bl_node *conform_matrices(bl_graph *graph, bl_op op, bl_node *node, const bl_node *batch,
                                 const bl_size *rows, const bl_size *columns) {
    bl_shape shape = matrices(batch, rows, columns);
    return bl_graph_conform(graph, op, node, &shape);
}

/* With no elements in some operand, every sum is empty. */
static bl_node *emit_product(bl_graph *graph, const bl_node *header, bl_node *const *operands) {
    bool is_empty = bl_shape_is_empty(&header->shape);
    for (int index = 0; index < header->operand_count; index++) {
        if (operands[index] == NULL)
            return NULL;
        if (header->op != BL_OP_ATTENTION || index == 2)
            is_empty |= bl_shape_is_empty(&operands[index]->shape);
    }
    if (is_empty)
        return bl_graph_constant(graph, header->dtype, &header->shape, (bl_scalar){.real = 0});
    return bl_graph_emit(graph, header, operands);
}

bl_node *bl_graph_matmul(bl_graph *graph, bl_node *left, bl_node *right) {
    bl_node *operands[] = {left, right};
    if (!check_operands(graph, BL_OP_MATMUL, operands, 2, 2, 2))
        return NULL;
    if (!bl_dtype_is_float(left->dtype) && left->dtype != BL_INT32)
        return bl_graph_fail(graph, BL_INVALID_GRAPH, "operand 0 of matmul cannot be %s",
                             bl_dtype_table[left->dtype].text);
    bl_node header = {.op = BL_OP_MATMUL, .dtype = left->dtype, .operand_count = 2};
    header.shape = matrices(left, rows_of(left), columns_of(right));
    operands[1] = conform_matrices(graph, BL_OP_MATMUL, right, left, columns_of(left), columns_of(right));
    return emit_product(graph, &header, operands);
}

bl_node *bl_graph_ragged_matmul(bl_graph *graph, bl_node *left, bl_node *right, bl_node *ends) {
    if (left == NULL || right == NULL || ends == NULL)
        return NULL;
    bl_node *operands[] = {left, right, ends};
    bl_node header = {.op = BL_OP_RAGGED_MATMUL,
                      .dtype = left->dtype,
                      .shape = {2, {left->shape.sizes[0], right->shape.sizes[2]}},
                      .operand_count = 3};
    const char *broken = bl_check_ragged_matmul(graph->shapes, &header, operands);
    return broken == NULL ? emit_product(graph, &header, operands)
                          : bl_graph_fail(graph, BL_INVALID_GRAPH, "a ragged matmul is invalid: %s", broken);
}

bl_node *bl_graph_dequantizing_matmul(bl_graph *graph, bl_node *left, bl_node *integers, bl_node *scales,
                                      bl_node *zero_points, bl_dtype rounding) {
    /* An operand that failed to build must not pass for one that is left out. */
    if (graph->error.status != BL_OK || left == NULL || integers == NULL)
        return NULL;
    bl_node *operands[] = {left, integers, scales, zero_points};
    bl_node header = {.op = BL_OP_DEQUANTIZING_MATMUL,
                      .dtype = BL_FLOAT32,
                      .shape = {2, {left->shape.sizes[0], integers->shape.sizes[1]}},
                      .rounding = rounding,
                      .operand_count = zero_points != NULL ? 4 : 2 + (scales != NULL)};
    const char *broken = bl_check_dequantizing_matmul(graph->shapes, &header, operands);
    return broken == NULL
               ? emit_product(graph, &header, operands)
               : bl_graph_fail(graph, BL_INVALID_GRAPH, "a dequantizing matmul is invalid: %s", broken);
}

const bl_size *bl_convolved_size(bl_shapes *shapes, const bl_size *size, const bl_size *kernel,
                                 const bl_window *window, int axis) {
    const bl_size *one = bl_size_constant(shapes, 1);
    const bl_size *padding = bl_size_constant(shapes, window->padding[axis]);
    const bl_size *reach = bl_size_multiply(shapes, bl_size_subtract(shapes, kernel, one),
                                            bl_size_constant(shapes, window->dilations[axis]));
    const bl_size *padded = bl_size_add(shapes, size, bl_size_add(shapes, padding, padding));
    const bl_size *last = bl_size_subtract(shapes, padded, bl_size_add(shapes, reach, one));
    const bl_size *stride = bl_size_constant(shapes, window->strides[axis]);
    return bl_size_add(shapes, bl_size_floor_divide(shapes, last, stride), one);
}

/* Leaves out the taps at both ends of an axis that meet nothing but padding, as on a small image. */
static bl_node *trim_window(bl_graph *graph, bl_node *header, const bl_node *image, bl_node *filters,
                            int axis) {
    const bl_size *taps = filters->shape.sizes[axis], *pixels = image->shape.sizes[axis],
                  *results = header->shape.sizes[axis];
    if (!bl_size_is_constant(taps) || !bl_size_is_constant(pixels) || !bl_size_is_constant(results) ||
        results->value == 0)
        return filters;
    int64_t *padding = &header->window.padding[axis - 2], dilation = header->window.dilations[axis - 2];
    /* How far the last window starts before the image, and how far the first ends after it. */
    int64_t before = *padding - (results->value - 1) * header->window.strides[axis - 2];
    int64_t after = (taps->value - 1) * dilation - *padding - (pixels->value - 1);
    int64_t count = 0;
    while (count * dilation < before && count * dilation < after && (count + 1) * dilation <= *padding &&
           2 * (count + 1) < taps->value)
        count++;
    *padding -= count * dilation;
    return count == 0 ? filters
                      : bl_graph_slice(graph, filters, axis, bl_size_constant(graph->shapes, count),
                                       bl_size_constant(graph->shapes, taps->value - 2 * count), 1);
}

bl_node *bl_graph_convolution(bl_graph *graph, bl_node *image, bl_node *filters, const bl_window *window) {
    bl_shapes *shapes = graph->shapes;
    bl_node *operands[] = {image, filters};
    if (!check_operands(graph, BL_OP_CONVOLUTION, operands, 2, 2, 3))
        return NULL;
    int spatial_rank = image->shape.rank - 2;
    if (spatial_rank > BL_MAX_SPATIAL_RANK)
        return bl_graph_fail(graph, BL_UNSUPPORTED, "a convolution has %d spatial axes", spatial_rank);
    const bl_size *groups = bl_size_constant(shapes, window->groups);
    const bl_size *channels = bl_size_multiply(shapes, filters->shape.sizes[1], groups);
    if (window->groups < 1 || !bl_shapes_decide(shapes, image->shape.sizes[1], BL_EQUAL, channels) ||
        !bl_shapes_decide(shapes, bl_size_modulo(shapes, filters->shape.sizes[0], groups), BL_EQUAL,
                          bl_size_constant(shapes, 0)))
        return bl_graph_fail(graph, BL_INVALID_GRAPH, "a convolution's channels do not make %lld groups",
                             (long long)window->groups);
    bl_node header = {
        .op = BL_OP_CONVOLUTION, .dtype = image->dtype, .shape = image->shape, .operand_count = 2};
    header.shape.sizes[1] = filters->shape.sizes[0];
    header.window = (bl_window){.strides = {1, 1, 1}, .dilations = {1, 1, 1}, .groups = window->groups};
    for (int axis = 0; axis < spatial_rank; axis++) {
        if (window->strides[axis] < 1 || window->dilations[axis] < 1 || window->padding[axis] < 0)
            return bl_graph_fail(graph, BL_INVALID_GRAPH, "a convolution has a bad window on axis %d", axis);
        header.window.strides[axis] = window->strides[axis];
        header.window.dilations[axis] = window->dilations[axis];
        header.window.padding[axis] = window->padding[axis];
        const bl_size *size = bl_convolved_size(shapes, image->shape.sizes[axis + 2],
                                                filters->shape.sizes[axis + 2], window, axis);
        if (!bl_shapes_decide(shapes, bl_size_constant(shapes, 0), BL_LESS_EQUAL, size))
            return bl_graph_fail(graph, BL_INVALID_GRAPH, "a filter is larger than its image on axis %d",
                                 axis);
        header.shape.sizes[axis + 2] = size;
    }
    for (int axis = 2; operands[1] != NULL && axis < image->shape.rank; axis++)
        operands[1] = trim_window(graph, &header, image, operands[1], axis);
    return emit_product(graph, &header, operands);
}

bl_node *bl_graph_attention(bl_graph *graph, bl_node *query, bl_node *key, bl_node *value, bl_node *scale,
                            bl_node *mask, unsigned flags) {
    const bl_op op = BL_OP_ATTENTION;
    bl_node *operands[] = {query, key, value, scale, mask};
    int count = mask != NULL ? 5 : 4;
    /* A mask that failed to build must not pass for no mask. */
    if ((mask == NULL && graph->error.status != BL_OK) || !check_operands(graph, op, operands, count, 3, 2))
        return NULL;
    bl_node header = {.op = op, .dtype = query->dtype, .attention_flags = flags, .operand_count = count};
    header.shape = matrices(query, rows_of(query), columns_of(value));
    operands[1] = conform_matrices(graph, op, key, query, rows_of(key), columns_of(query));
    operands[2] = conform_matrices(graph, op, value, query, rows_of(key), columns_of(value));
    operands[3] = bl_graph_conform(graph, op, scale, &(bl_shape){0});
    if (mask != NULL) {
        bl_shape scores = matrices(query, rows_of(query), rows_of(key));
        operands[4] = bl_graph_broadcast(graph, mask, &scores);
        /* Softmax cannot tell a score of -0.0 from +0.0. */
        if (!(flags & (BL_ATTENTION_MASK_REPLACES | BL_ATTENTION_MASK_IS_SCORES)) &&
            mask->op == BL_OP_CONSTANT && mask->constant.real == 0 && operands[4] != NULL)
            header.operand_count = 4;
    }
    return emit_product(graph, &header, operands);
}
