/* Moves the dequantization of weights into the matmul that reads them, so that no float copy is stored.
 *
 *     x @ ((q.view(n, groups, 32).float() - zero_points) * scales).view(n, k).T
 *
 * becomes one DEQUANTIZING_MATMUL of x, q, the scales and the zero points. Views and exact casts may come
 * between any two steps, and the subtraction and the multiplication may each be missing. The weights keep
 * their values, a rounding to 16 bits included.
 *
 * The pass reads the right operand as [groups, rows of a group, n], and follows that access down to the
 * leaves. A group size is right if the scales and zero points then do not move along the middle axis. */
#include "ir/graph/builder.h"
#include "ir/graph/views.h"
#include "ir/passes/passes.h"
#include "ir/passes/rewrite.h"

enum { GROUPS, WITHIN_GROUP, COLUMNS };
enum {
    MOST_DEPTH = 14,
    MOST_GROUP_SIZES = 8,
    FEWEST_COLUMNS = 4, /* A narrower matmul becomes loops, which dequantize as they go. */
};

typedef struct reading {
    const bl_node *node; /* NULL for a step that is missing. */
    bl_access access;
} reading;

typedef struct pattern {
    bl_shapes *shapes;
    bl_shape shape;
    reading integers, scales, zero_points;
    bl_dtype rounding;
} pattern;

static bool is_half(bl_dtype dtype) {
    return dtype == BL_FLOAT16 || dtype == BL_BFLOAT16;
}

/* Whether it holds every byte, and every difference of two bytes of one dtype. */
static bool holds_bytes(bl_dtype dtype) {
    return bl_dtype_table[dtype].bytes > 1;
}

static bool is_exact_cast(const bl_node *node) {
    return node->op == BL_OP_CAST &&
           (bl_node_is_widening(node) ||
            (bl_dtype_is_byte(node->operands[0]->dtype) && holds_bytes(node->dtype)));
}

/* The same elements, from as far below the node as views and exact casts lead. */
static reading descend(const pattern *found, const bl_node *node, bl_access access) {
    while (is_exact_cast(node) ||
           (node->op == BL_OP_VIEW && bl_access_through_view(found->shapes, &found->shape, node, &access)))
        node = node->operands[0];
    return (reading){node, access};
}

static reading operand_of(const pattern *found, const reading *user, int index) {
    return descend(found, user->node->operands[index], user->access);
}

/* One for each weight would be no scale, but the weights themselves. */
static bool is_shared_by_groups(const pattern *found, const reading *part) {
    const bl_size *const *strides = part->access.strides;
    if (part->node->op == BL_OP_CONSTANT)
        return true;
    if (bl_size_is(found->shape.sizes[WITHIN_GROUP], 1))
        return bl_size_is(strides[GROUPS], 0) || bl_size_is(strides[COLUMNS], 0);
    return bl_size_is(strides[WITHIN_GROUP], 0);
}

static bool has_range_of(const bl_node *node, bl_dtype byte) {
    if (node->op != BL_OP_CONSTANT)
        return node->dtype == byte;
    double value = bl_dtype_is_float(node->dtype) ? node->constant.real : (double)node->constant.integer;
    double least = byte == BL_INT8 ? INT8_MIN : 0;
    return value >= least && value <= least + UINT8_MAX && value == (int)value;
}

/* The integers less their zero points. That may be computed in any dtype in which it is exact. */
static bool match_difference(pattern *found, reading difference) {
    bool is_plain_float = true;
    while (difference.node->op == BL_OP_CAST && holds_bytes(difference.node->dtype)) {
        difference = operand_of(found, &difference, 0);
        is_plain_float = false;
    }
    found->integers = difference;
    found->zero_points.node = NULL;
    if (difference.node->op != BL_OP_SUBTRACT || !holds_bytes(difference.node->dtype))
        return bl_dtype_is_byte(difference.node->dtype);
    found->integers = operand_of(found, &difference, 0);
    found->zero_points = operand_of(found, &difference, 1);
    bl_dtype byte = found->integers.node->dtype;
    return bl_dtype_is_byte(byte) && is_shared_by_groups(found, &found->zero_points) &&
           ((is_plain_float && difference.node->dtype == BL_FLOAT32) ||
            has_range_of(found->zero_points.node, byte));
}

static bool match_weights(pattern *found, reading weights) {
    found->rounding = BL_FLOAT32;
    found->scales.node = NULL;
    if (weights.node->op == BL_OP_CAST && is_half(weights.node->dtype) &&
        weights.node->operands[0]->dtype == BL_FLOAT32) {
        found->rounding = weights.node->dtype;
        weights = operand_of(found, &weights, 0);
    }
    if (weights.node->op != BL_OP_MULTIPLY || weights.node->dtype != BL_FLOAT32)
        return match_difference(found, weights);
    for (int side = 0; side < 2; side++) {
        found->scales = operand_of(found, &weights, 1 - side);
        if (is_shared_by_groups(found, &found->scales) &&
            match_difference(found, operand_of(found, &weights, side)))
            return true;
    }
    return false;
}

static bool match_groups(pattern *found, const bl_node *weights, const bl_size *group_size) {
    bl_shapes *shapes = found->shapes;
    const bl_size *const *sizes = weights->shape.sizes + weights->shape.rank - 2;
    const bl_size *groups = group_size == sizes[0] ? bl_size_constant(shapes, 1)
                                                   : bl_size_floor_divide(shapes, sizes[0], group_size);
    if (groups == NULL ||
        !bl_shapes_prove(shapes, bl_size_multiply(shapes, groups, group_size), BL_EQUAL, sizes[0]))
        return false;
    found->shape = (bl_shape){3, {groups, group_size, sizes[1]}};
    return match_weights(found, descend(found, weights, bl_access_dense(shapes, &found->shape)));
}

typedef struct survey {
    bool has_bytes;
    int count;
    const bl_size *repeats[MOST_GROUP_SIZES]; /* How often views repeat an element. */
} survey;

static void survey_weights(survey *result, const bl_node *node, int depth) {
    result->has_bytes |= bl_dtype_is_byte(node->dtype);
    for (int axis = 0; node->op == BL_OP_VIEW && axis < node->shape.rank; axis++)
        if (bl_size_is(node->access.strides[axis], 0) && node->shape.sizes[axis]->hint > 1 &&
            result->count < MOST_GROUP_SIZES)
            result->repeats[result->count++] = node->shape.sizes[axis];
    bool is_step = node->op == BL_OP_VIEW || node->op == BL_OP_CAST || node->op == BL_OP_MULTIPLY ||
                   node->op == BL_OP_SUBTRACT;
    for (int index = 0; is_step && depth < MOST_DEPTH && index < node->operand_count; index++)
        survey_weights(result, node->operands[index], depth + 1);
}

static bool is_one_matrix(const bl_node *node) {
    for (int axis = 0; axis < node->shape.rank - 2; axis++)
        if (!bl_size_is(node->shape.sizes[axis], 1) &&
            !(node->op == BL_OP_VIEW && bl_size_is(node->access.strides[axis], 0)))
            return false;
    return true;
}

static bool match(pattern *found, const bl_node *node) {
    if (node->op != BL_OP_MATMUL || node->dtype != BL_FLOAT32 || !is_one_matrix(node->operands[1]))
        return false;
    const bl_node *weights = node->operands[1];
    const bl_size *const *sizes = weights->shape.sizes + weights->shape.rank - 2;
    survey seen = {.count = 1, .repeats = {sizes[0]}};
    survey_weights(&seen, weights, 0);
    if (!seen.has_bytes || sizes[0]->hint == 0 ||
        (bl_size_is_constant(sizes[1]) && sizes[1]->value < FEWEST_COLUMNS))
        return false;
    for (int index = 0; index < seen.count; index++)
        if (match_groups(found, weights, seen.repeats[index]))
            return true;
    return match_groups(found, weights, bl_size_constant(found->shapes, 1));
}

static bool matches(const bl_rewriter *rewriter, const bl_node *node) {
    return match(&(pattern){.shapes = rewriter->graph->shapes}, node);
}

/* As [groups, n]. */
static bl_node *build_by_group(const bl_rewriter *rewriter, const pattern *found, const reading *part) {
    bl_shape shape = {2, {found->shape.sizes[GROUPS], found->shape.sizes[COLUMNS]}};
    if (part->node == NULL)
        return bl_graph_broadcast(rewriter->graph, bl_graph_real(rewriter->graph, BL_FLOAT32, 1), &shape);
    if (part->node->op == BL_OP_CONSTANT)
        return bl_graph_constant(rewriter->graph, part->node->dtype, &shape, part->node->constant);
    bl_access access = {part->access.offset, {part->access.strides[GROUPS], part->access.strides[COLUMNS]}};
    return bl_graph_view(rewriter->graph, bl_rebuilt(rewriter, part->node), &shape, &access);
}

static bl_node *build(const bl_rewriter *rewriter, const bl_node *node) {
    bl_graph *graph = rewriter->graph;
    pattern found = {.shapes = graph->shapes};
    if (!match(&found, node))
        return bl_graph_fail_on_size(graph);
    int last = node->shape.rank - 1;
    const bl_size *k = node->operands[0]->shape.sizes[last], *n = node->shape.sizes[last];
    bl_shape rows = {2, {bl_size_product(graph->shapes, node->shape.sizes, last), k}};
    bl_node *left = bl_graph_reshape(graph, bl_rebuilt(rewriter, node->operands[0]), &rows);
    bl_node *integers =
        bl_graph_view(graph, bl_rebuilt(rewriter, found.integers.node), &found.shape, &found.integers.access);
    integers = bl_graph_reshape(graph, integers, &(bl_shape){2, {k, n}});
    bool has_zero_points = found.zero_points.node != NULL;
    bl_node *scales =
        found.scales.node != NULL || has_zero_points ? build_by_group(rewriter, &found, &found.scales) : NULL;
    bl_node *zero_points = has_zero_points ? build_by_group(rewriter, &found, &found.zero_points) : NULL;
    return bl_graph_reshape(
        graph, bl_graph_dequantizing_matmul(graph, left, integers, scales, zero_points, found.rounding),
        &node->shape);
}

bl_status bl_fuse_dequantization(bl_graph *graph, bl_error *error) {
    return bl_rewrite_graph(graph, &(bl_rewrite){.matches = matches, .build = build}, error);
}
