/* Scaled dot-product attention, on [batch, heads, length, features]. */
#include "frontend/aten/builders.h"
#include "frontend/aten/layout.h"

/* Grouped queries split the heads into [key heads, members], and keys broadcast over the members. */
typedef struct attention {
    bl_shape batch;
    bl_node *query, *key, *value, *mask, *scale;
    bool causal;
} attention;

/* From [batch, heads, rows, columns] to the attention's batch axes. */
static bl_node *spread(bl_lowering *call, const attention *plan, bl_node *x, bool is_shared) {
    if (x == NULL || plan->batch.rank == 2)
        return x;
    bl_shape shape = plan->batch;
    shape.sizes[shape.rank++] = x->shape.sizes[2];
    shape.sizes[shape.rank++] = x->shape.sizes[3];
    return is_shared ? broadcast(call, bl_unsqueeze(call, x, 2), &shape) : reshape(call, x, &shape);
}

/* The query is at `first`, and dropout, causal, mask and scale are the last four arguments. */
static bool read_attention(bl_lowering *call, int first, attention *plan) {
    int options = call->argument_count - 4;
    const bl_shape *query = &tensor_at(call, first)->shape;
    const bl_shape *key = &tensor_at(call, first + 1)->shape;
    if (!expect(call, query->rank == 4 && key->rank == 4 && !is_empty(call, query) && !is_empty(call, key) &&
                          bl_same_shape(call, key, &tensor_at(call, first + 2)->shape) &&
                          same_size(call, query->sizes[0], key->sizes[0]) &&
                          same_size(call, query->sizes[3], key->sizes[3]) && bl_real_at(call, options) == 0))
        return false;
    *plan = (attention){.batch = {2, {query->sizes[0], key->sizes[1]}}, .causal = flag_at(call, options + 1)};
    if (!same_size(call, query->sizes[1], key->sizes[1])) {
        const bl_size *members = over(call, query->sizes[1], key->sizes[1]);
        if (!expect(call, same_size(call, times(call, members, key->sizes[1]), query->sizes[1])))
            return false;
        plan->batch.sizes[plan->batch.rank++] = members;
    }
    plan->query = spread(call, plan, wide_at(call, first), false);
    plan->key = spread(call, plan, wide_at(call, first + 1), true);
    plan->value = spread(call, plan, wide_at(call, first + 2), true);
    bl_dtype dtype = dtype_of(plan->query);
    if (is_given(call, options + 2)) {
        bl_shape scores = *query;
        scores.sizes[3] = key->sizes[2];
        plan->mask =
            spread(call, plan, broadcast(call, operand_at(call, options + 2, dtype), &scores), false);
    }
    plan->scale =
        is_given(call, options + 3)
            ? operand_at(call, options + 3, dtype)
            : cast(call, reciprocal(call, square_root(call, size_node(call, query->sizes[3], BL_FLOAT64))),
                   dtype);
    return !bl_has_failed(call);
}

static bl_node *scores_of(bl_lowering *call, const attention *plan) {
    bl_node *scores = multiply(
        call, bl_matrix_product(call, plan->query, bl_transpose_matrices(call, plan->key)), plan->scale);
    if (plan->mask != NULL)
        scores = add(call, scores, plan->mask);
    if (!plan->causal || scores == NULL)
        return scores;
    const bl_size *const *sizes = scores->shape.sizes + plan->batch.rank;
    bl_node *is_ahead = less(call, bl_positions(call, sizes[0], 0, 2), bl_positions(call, sizes[1], 1, 2));
    return replace(call, is_ahead, -INFINITY, scores);
}

/* In memory, heads come after the length. */
static bl_access heads_inside(bl_lowering *call, const bl_shape *shape) {
    return bl_layout_ordered(call, shape, (int[]){0, 2, 1, 3});
}

static void forward(bl_lowering *call) {
    attention plan;
    if (!read_attention(call, 0, &plan))
        return;
    const bl_traced_tensor *query = tensor_at(call, 0);
    bl_node *result =
        bl_graph_attention(call->graph, plan.query, plan.key, plan.value, plan.scale, plan.mask, plan.causal);
    bl_access layout = bl_layout_preserved(call, query);
    bl_give(call, reshape(call, result, &query->shape), query->dtype, &layout);

    /* The derivative below has no use for this, so it is nearly always dead. */
    unsigned keys = 1U << (plan.batch.rank + 1);
    bl_node *scores = scores_of(call, &plan);
    bl_node *peak = bl_finite_peak(call, scores, keys);
    bl_node *total = sum(call, exponential(call, subtract(call, scores, peak)), keys);
    bl_node *log_total = add(call, peak, logarithm(call, replace(call, equals(call, total, 0), 1, total)));
    bl_shape rows = bl_without_axes(&query->shape, 1U << 3);
    layout = bl_layout_ordered(call, &rows, (int[]){0, 2, 1});
    bl_give(call, reshape(call, log_total, &rows), widened(query->dtype), &layout);
}

static void give_gradient(bl_lowering *call, const attention *plan, bl_node *gradient, int place) {
    const bl_traced_tensor *operand = tensor_at(call, place);
    if (place > 1 && plan->batch.rank == 3)
        gradient = sum(call, gradient, 1U << 2);
    bl_access layout = heads_inside(call, &operand->shape);
    bl_give(call, reshape(call, gradient, &operand->shape), operand->dtype, &layout);
}

/* The derivative holds all the scores at once, where eager's holds a block of them. */
static bool scores_are_too_many(bl_lowering *call, const bl_shape *query, const bl_size *key_count) {
    enum { MOST_KEYS_PER_FEATURE = 16, MOST_SCORES = 1 << 24 };
    const bl_size *scores = times(call, bl_count_over(call, query, axes_below(3)), key_count);
    return below(call, times(call, query->sizes[3], fixed(call, MOST_KEYS_PER_FEATURE)), key_count) &&
           below(call, fixed(call, MOST_SCORES), scores);
}

static void backward(bl_lowering *call) {
    attention plan;
    if (!read_attention(call, 1, &plan))
        return;
    if (scores_are_too_many(call, &tensor_at(call, 1)->shape, tensor_at(call, 2)->shape.sizes[2])) {
        bl_decline(call, "its scores would take far more memory than eager's");
        return;
    }
    unsigned keys = 1U << (plan.batch.rank + 1);
    bl_node *scores = scores_of(call, &plan);
    bl_node *weights = exponential(call, subtract(call, scores, bl_finite_peak(call, scores, keys)));
    bl_node *total = sum(call, weights, keys);
    weights = multiply(call, weights, reciprocal(call, replace(call, equals(call, total, 0), 1, total)));

    bl_node *gradient = spread(call, &plan, wide_at(call, 0), false);
    bl_node *of_weights = bl_matrix_product(call, gradient, bl_transpose_matrices(call, plan.value));
    bl_node *centred = subtract(call, of_weights, sum(call, multiply(call, of_weights, weights), keys));
    bl_node *of_scores = multiply(call, multiply(call, weights, centred), plan.scale);
    give_gradient(call, &plan, bl_matrix_product(call, of_scores, plan.key), 1);
    give_gradient(call, &plan, bl_matrix_product(call, bl_transpose_matrices(call, of_scores), plan.query),
                  2);
    give_gradient(call, &plan, bl_matrix_product(call, bl_transpose_matrices(call, weights), gradient), 3);
}

const bl_aten_rule bl_attention_rules[] = {
    BL_RULE("_scaled_dot_product_flash_attention_for_cpu", "TTTNBtn", forward),
    BL_RULE("_scaled_dot_product_flash_attention_for_cpu_backward", "TTTTTTNBtn", backward),
    {0},
};
