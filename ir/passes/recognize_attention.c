/* Replaces attention that the program spells out by one ATTENTION, which never stores the scores:
 *
 *     softmax(q @ k * scale + mask) @ v
 *
 * The scale may divide or be absent. The mask may be absent, subtracted, or masked_fill or where with a
 * constant. Reshapes of the batch axes may come between any two of these. No other node may use the scores or
 * the weights, and so it does not apply when a backward pass has saved them.
 *
 * Scores of any other form become a function that the kernel computes (score_function.h), and so do those
 * whose mask would be large and is needed nowhere else.
 *
 * Only the order of roundings changes. A row that is wholly masked still gives NaN, and a score that is
 * filled in still hides an infinity or a NaN. */
#include <math.h>

#include "ir/graph/builder.h"
#include "ir/graph/views.h"
#include "ir/passes/passes.h"
#include "ir/passes/score_function.h"

/* Threads share an attention by its queries alone, and a matmul by its columns too. So with few queries, two
 * large matmuls are quicker. */
enum { QUERIES_IN_A_TASK = 96, FEWEST_TASKS = 4, MOST_UNSHARED_PRODUCTS = 1 << 19 };

/* Only the kernel that packs its keys takes a function, which these few queries would not repay. */
enum { MOST_UNPACKED_QUERIES = 4, MOST_STORED_MASK = 1 << 18 };

typedef struct pattern {
    const bl_node *product; /* q @ k */
    const bl_node *scale;   /* NULL, or of the scores' shape with one value. */
    const bl_node *masked;  /* NULL, or the ADD, SUBTRACT or SELECT that applies the mask. */
    int score_operand;      /* Of `masked`. */
    bool divides, scales_fill, zeroes_masked_rows;
    bool is_function; /* If so, it has no scale and no mask. */
} pattern;

static bool is_used(const bl_rewriter *rewriter, const bl_node *node, bl_op op, int use_count) {
    return node != NULL && node->op == op && rewriter->uses[node->id] == use_count;
}

static const bl_node *under_regrouping(const bl_rewriter *rewriter, const bl_node *node, int use_count) {
    while (rewriter->uses[node->id] == use_count && bl_regroups_matrices(rewriter->graph->shapes, node)) {
        node = node->operands[0];
        use_count = 1;
    }
    return node;
}

static bool is_constant(const bl_node *node, double value) {
    return node->op == BL_OP_CONSTANT && node->constant.real == value;
}

static bool is_uniform(const bl_node *node) {
    bool repeats = node->op == BL_OP_VIEW;
    for (int axis = 0; repeats && axis < node->shape.rank; axis++)
        repeats = bl_size_is(node->access.strides[axis], 0);
    return repeats || node->op == BL_OP_CONSTANT;
}

/* The source, if the node repeats one value of it along each row. */
static const bl_node *under_row_broadcast(const bl_rewriter *rewriter, const bl_node *node) {
    if (!is_used(rewriter, node, BL_OP_VIEW, 1))
        return NULL;
    bl_shapes *shapes = rewriter->graph->shapes;
    bl_shape column = node->shape;
    column.sizes[column.rank - 1] = bl_size_constant(shapes, 1);
    const bl_node *source = node->operands[0];
    return bl_shape_same(shapes, &column, &source->shape) && bl_reads_densely(shapes, node, &column) ? source
                                                                                                     : NULL;
}

static bool reduces_rows(const bl_rewriter *rewriter, const bl_node *node, bl_op combiner,
                         const bl_node *rows, int use_count) {
    return is_used(rewriter, node, BL_OP_REDUCE, use_count) && node->combiner == combiner &&
           node->operands[0] == rows && node->axes == 1U << (rows->shape.rank - 1);
}

/* Returns x, if the node is e * (1 / sum(e)) with e = exp(x - max(x)), perhaps with zeros where the maximum
 * is -infinity. Those are the forms that frontend/aten/normalization.c makes. */
static const bl_node *match_softmax(const bl_rewriter *rewriter, const bl_node *node, pattern *found) {
    const bl_node *is_masked = NULL;
    found->zeroes_masked_rows = is_used(rewriter, node, BL_OP_SELECT, 1) && is_constant(node->operands[1], 0);
    if (found->zeroes_masked_rows) {
        is_masked = under_row_broadcast(rewriter, node->operands[0]);
        if (!is_used(rewriter, is_masked, BL_OP_EQUAL, 1) ||
            !bl_dtype_is_float(is_masked->operands[1]->dtype) ||
            !is_constant(is_masked->operands[1], -INFINITY))
            return NULL;
        node = node->operands[2];
    }
    if (!is_used(rewriter, node, BL_OP_MULTIPLY, 1))
        return NULL;
    const bl_node *weights = node->operands[0],
                  *reciprocal = under_row_broadcast(rewriter, node->operands[1]);
    if (!is_used(rewriter, weights, BL_OP_EXP, 2) ||
        !is_used(rewriter, weights->operands[0], BL_OP_SUBTRACT, 1) ||
        !is_used(rewriter, reciprocal, BL_OP_DIVIDE, 1) || !is_constant(reciprocal->operands[0], 1) ||
        !reduces_rows(rewriter, reciprocal->operands[1], BL_OP_ADD, weights, 1))
        return NULL;
    const bl_node *scores = weights->operands[0]->operands[0];
    const bl_node *largest = under_row_broadcast(rewriter, weights->operands[0]->operands[1]);
    bool is_softmax = reduces_rows(rewriter, largest, BL_OP_MAXIMUM, scores, 1 + found->zeroes_masked_rows) &&
                      (is_masked == NULL || is_masked->operands[0] == largest);
    return is_softmax ? scores : NULL;
}

/* What a SELECT puts in the place of a score, once any later scale has been applied. */
static double fill_of(const pattern *found) {
    double fill = found->masked->operands[3 - found->score_operand]->constant.real;
    if (!found->scales_fill)
        return fill;
    return found->divides ? fill / found->scale->constant.real : fill * found->scale->constant.real;
}

static bool match_scores(const bl_rewriter *rewriter, const bl_node *node, int use_count, pattern *found);

/* Goes on with one operand of the node as the scores, and keeps `attempt` if that matches. */
static bool match_operand(const bl_rewriter *rewriter, const bl_node *node, int operand, pattern attempt,
                          pattern *found) {
    if (!match_scores(rewriter, node->operands[operand], 1, &attempt))
        return false;
    *found = attempt;
    return true;
}

static bool match_scale(const bl_rewriter *rewriter, const bl_node *node, int operand, pattern *found) {
    pattern attempt = *found;
    attempt.scale = node->operands[1 - operand];
    attempt.divides = node->op == BL_OP_DIVIDE;
    return found->scale == NULL && is_uniform(attempt.scale) &&
           match_operand(rewriter, node, operand, attempt, found);
}

static bool match_mask(const bl_rewriter *rewriter, const bl_node *node, int operand, pattern *found) {
    pattern attempt = *found;
    attempt.masked = node;
    attempt.score_operand = operand;
    attempt.scales_fill = found->scale != NULL;
    bool fits = !attempt.scales_fill;
    if (node->op == BL_OP_SELECT)
        fits = node->operands[3 - operand]->op == BL_OP_CONSTANT &&
               (fits || found->scale->op == BL_OP_CONSTANT) && !isnan(fill_of(&attempt));
    return found->masked == NULL && fits && match_operand(rewriter, node, operand, attempt, found);
}

static bool match_scores(const bl_rewriter *rewriter, const bl_node *node, int use_count, pattern *found) {
    const bl_node *source = under_regrouping(rewriter, node, use_count);
    if (rewriter->uses[source->id] != (source == node ? use_count : 1))
        return false;
    switch (source->op) {
    case BL_OP_MATMUL:
        found->product = source;
        return true;
    case BL_OP_MULTIPLY:
        return match_scale(rewriter, source, 0, found) || match_scale(rewriter, source, 1, found);
    case BL_OP_DIVIDE:
        return match_scale(rewriter, source, 0, found);
    case BL_OP_ADD:
        return match_mask(rewriter, source, 0, found) || match_mask(rewriter, source, 1, found);
    case BL_OP_SUBTRACT:
        return match_mask(rewriter, source, 0, found);
    case BL_OP_SELECT:
        return match_mask(rewriter, source, 2, found) || match_mask(rewriter, source, 1, found);
    default:
        return false;
    }
}

static bool has_enough_tasks(const bl_node *product) {
    const bl_shape *scores = &product->shape;
    double batch = 1, queries = (double)scores->sizes[scores->rank - 2]->hint;
    for (int axis = 0; axis < scores->rank - 2; axis++)
        batch *= (double)scores->sizes[axis]->hint;
    double products = batch * queries * (double)scores->sizes[scores->rank - 1]->hint *
                      (double)product->operands[0]->shape.sizes[scores->rank - 1]->hint;
    return batch * ceil(queries / QUERIES_IN_A_TASK) >= FEWEST_TASKS || products <= MOST_UNSHARED_PRODUCTS;
}

static bool is_large_and_computed_once(const bl_rewriter *rewriter, const bl_node *mask) {
    while (is_used(rewriter, mask, BL_OP_VIEW, 1))
        mask = mask->operands[0];
    bool is_computed = (bl_op_table[mask->op].flags & BL_ELEMENTWISE) || mask->op == BL_OP_GATHER;
    return is_computed && rewriter->uses[mask->id] == 1 &&
           bl_shape_hinted_count(&mask->shape) > MOST_STORED_MASK;
}

static bool suits_function(const bl_rewriter *rewriter, const bl_node *scores, const pattern *plain) {
    const bl_size *queries = scores->shape.sizes[scores->shape.rank - 2];
    if (bl_size_is_constant(queries) && queries->value <= MOST_UNPACKED_QUERIES)
        return false;
    const bl_node *masked = plain->masked;
    return plain->product == NULL ||
           (masked != NULL &&
            is_large_and_computed_once(
                rewriter, masked->operands[masked->op == BL_OP_SELECT ? 0 : 1 - plain->score_operand]));
}

static bool match(const bl_rewriter *rewriter, const bl_node *node, pattern *found,
                  bl_score_function *function) {
    *found = (pattern){0};
    if (node->op != BL_OP_MATMUL)
        return false;
    const bl_node *scores = match_softmax(rewriter, under_regrouping(rewriter, node->operands[0], 1), found);
    if (scores == NULL)
        return false;
    (void)match_scores(rewriter, scores, 2, found);
    if (suits_function(rewriter, scores, found) && bl_match_score_function(rewriter, scores, 2, function))
        *found = (pattern){.product = function->nodes[0],
                           .zeroes_masked_rows = found->zeroes_masked_rows,
                           .is_function = true};
    return found->product != NULL && has_enough_tasks(found->product);
}

static bool matches(const bl_rewriter *rewriter, const bl_node *node) {
    pattern found;
    bl_score_function function;
    return match(rewriter, node, &found, &function);
}

/* The node with each axis along which it only repeats itself cut to one element. */
static bl_node *without_repeats(bl_graph *graph, bl_node *node) {
    if (node->op != BL_OP_VIEW && node->op != BL_OP_CONSTANT)
        return node;
    bl_shape shape = node->shape;
    for (int axis = 0; axis < shape.rank; axis++)
        if (node->op == BL_OP_CONSTANT || bl_size_is(node->access.strides[axis], 0))
            shape.sizes[axis] = bl_size_constant(graph->shapes, 1);
    return node->op == BL_OP_VIEW ? bl_graph_view(graph, node->operands[0], &shape, &node->access)
                                  : bl_graph_constant(graph, node->dtype, &shape, node->constant);
}

static bl_node *build_scale(const bl_rewriter *rewriter, const pattern *found) {
    bl_graph *graph = rewriter->graph;
    bl_node *one = bl_graph_real(graph, found->product->dtype, 1);
    if (found->scale == NULL)
        return one;
    bl_node *scale =
        bl_graph_reshape(graph, without_repeats(graph, bl_rebuilt(rewriter, found->scale)), &(bl_shape){0});
    return found->divides ? bl_graph_binary(graph, BL_OP_DIVIDE, one, scale) : scale;
}

static bl_node *build_mask(const bl_rewriter *rewriter, const pattern *found) {
    bl_graph *graph = rewriter->graph;
    const bl_node *masked = found->masked;
    if (masked->op == BL_OP_ADD)
        return bl_rebuilt(rewriter, masked->operands[1 - found->score_operand]);
    if (masked->op == BL_OP_SUBTRACT)
        return bl_graph_unary(graph, BL_OP_NEGATE,
                              without_repeats(graph, bl_rebuilt(rewriter, masked->operands[1])));
    bl_node *operands[3] = {without_repeats(graph, bl_rebuilt(rewriter, masked->operands[0]))};
    operands[found->score_operand] = bl_graph_real(graph, masked->dtype, NAN);
    operands[3 - found->score_operand] = bl_graph_real(graph, masked->dtype, fill_of(found));
    return bl_graph_ternary(graph, BL_OP_SELECT, operands[0], operands[1], operands[2]);
}

static bl_node *transpose_matrices(bl_graph *graph, bl_node *matrices) {
    int order[BL_MAX_RANK], rank = matrices != NULL ? matrices->shape.rank : 0;
    for (int axis = 0; axis < rank; axis++)
        order[axis] = axis < rank - 2 ? axis : 2 * rank - 3 - axis;
    return bl_graph_permute(graph, matrices, order);
}

static bl_node *build(const bl_rewriter *rewriter, const bl_node *node) {
    bl_graph *graph = rewriter->graph;
    pattern found;
    bl_score_function function;
    match(rewriter, node, &found, &function);
    /* The program's own batch axes, along which the operands have strides. A batched matmul has merged them.
     */
    const bl_shape *batch =
        &(found.masked != NULL ? found.masked : under_regrouping(rewriter, node->operands[0], 1))->shape;
    bl_node *query = bl_regroup_matrices(graph, bl_rebuilt(rewriter, found.product->operands[0]), batch);
    bl_node *key = bl_regroup_matrices(graph, bl_rebuilt(rewriter, found.product->operands[1]), batch);
    bl_node *value = bl_regroup_matrices(graph, bl_rebuilt(rewriter, node->operands[1]), batch);
    bl_node *scale = build_scale(rewriter, &found),
            *mask = found.masked != NULL ? build_mask(rewriter, &found) : NULL;
    unsigned flags = found.zeroes_masked_rows ? 0 : BL_ATTENTION_MASKED_ROWS_ARE_NAN;
    if (found.masked != NULL && found.masked->op == BL_OP_SELECT)
        flags |= BL_ATTENTION_MASK_REPLACES;
    if (found.is_function) {
        flags |= BL_ATTENTION_MASK_IS_SCORES;
        mask = bl_build_score_function(rewriter, &function);
    }
    bl_node *attention =
        bl_graph_attention(graph, query, transpose_matrices(graph, key), value, scale, mask, flags);
    return bl_graph_reshape(graph, attention, &node->shape);
}

bl_status bl_recognize_attention(bl_graph *graph, bl_error *error) {
    return bl_rewrite_graph(graph, &(bl_rewrite){.matches = matches, .build = build}, error);
}
