/* Scaled dot-product attention, on [batch, heads, length, features]. */
#include "frontend/aten/builders.h"
#include "frontend/aten/layout.h"

/* Grouped-query attention splits the heads into [key heads, group size]. Keys and values broadcast over a
 * group. */
typedef struct attention {
    bl_shape batch;
    bl_node *query, *key, *value, *mask, *scale;
    bool causal;
} attention;

/* From [batch, heads, rows, columns] to the attention's batch axes. */
static bl_node *to_batch_axes(bl_lowering *call, const attention *plan, bl_node *x, bool is_shared) {
    if (x == NULL || plan->batch.rank == 2)
        return x;
    bl_shape shape = plan->batch;
    shape.sizes[shape.rank++] = x->shape.sizes[2];
    shape.sizes[shape.rank++] = x->shape.sizes[3];
    return is_shared ? broadcast(call, bl_unsqueeze(call, x, 2), &shape) : reshape(call, x, &shape);
}

static bool read_attention(bl_lowering *call, attention *plan) {
    const bl_shape *query = &tensor_at(call, "query")->shape;
    const bl_shape *key = &tensor_at(call, "key")->shape;
    if (!expect(call, query->rank == 4 && key->rank == 4 && !is_empty(call, query) && !is_empty(call, key) &&
                          bl_same_shape(call, key, &tensor_at(call, "value")->shape) &&
                          same_size(call, query->sizes[0], key->sizes[0]) &&
                          same_size(call, query->sizes[3], key->sizes[3]) &&
                          bl_real_at(call, "dropout_p") == 0))
        return false;
    *plan = (attention){.batch = {2, {query->sizes[0], key->sizes[1]}}, .causal = flag_at(call, "is_causal")};
    if (!same_size(call, query->sizes[1], key->sizes[1])) {
        const bl_size *group_size = floor_quotient(call, query->sizes[1], key->sizes[1]);
        if (!expect(call, same_size(call, times(call, group_size, key->sizes[1]), query->sizes[1])))
            return false;
        plan->batch.sizes[plan->batch.rank++] = group_size;
    }
    plan->query = to_batch_axes(call, plan, widened_at(call, "query"), false);
    plan->key = to_batch_axes(call, plan, widened_at(call, "key"), true);
    plan->value = to_batch_axes(call, plan, widened_at(call, "value"), true);
    bl_dtype dtype = dtype_of(plan->query);
    if (is_given(call, "attn_mask")) {
        bl_shape scores = *query;
        scores.sizes[3] = key->sizes[2];
        plan->mask =
            to_batch_axes(call, plan, broadcast(call, operand_at(call, "attn_mask", dtype), &scores), false);
    }
    plan->scale =
        is_given(call, "scale")
            ? operand_at(call, "scale", dtype)
            : cast(call, reciprocal(call, square_root(call, size_node(call, query->sizes[3], BL_FLOAT64))),
                   dtype);
    return !bl_has_failed(call);
}

static bl_node *scores_of(bl_lowering *call, const attention *plan) {
    bl_node *scores = multiply(
        call, bl_batched_matmul(call, plan->query, bl_transpose_matrices(call, plan->key)), plan->scale);
    if (plan->mask != NULL)
        scores = add(call, scores, plan->mask);
    if (!plan->causal || scores == NULL)
        return scores;
    const bl_size *const *sizes = scores->shape.sizes + plan->batch.rank;
    bl_node *is_ahead = less(call, bl_iota_along(call, sizes[0], 0, 2), bl_iota_along(call, sizes[1], 1, 2));
    return fill_where(call, is_ahead, -INFINITY, scores);
}

/* In memory, heads come after the length. */
static bl_access heads_inside(bl_lowering *call, const bl_shape *shape) {
    return bl_layout_ordered(call, shape, (int[]){0, 2, 1, 3});
}

static void forward(bl_lowering *call) {
    attention plan;
    if (!read_attention(call, &plan))
        return;
    const bl_traced_tensor *query = tensor_at(call, "query");
    bl_node *result = bl_graph_attention(call->graph, plan.query, plan.key, plan.value, plan.scale, plan.mask,
                                         plan.causal ? BL_ATTENTION_CAUSAL : 0);
    bl_access layout = bl_layout_preserved(call, query);
    bl_output(call, reshape(call, result, &query->shape), query->dtype, &layout);

    /* The logsumexp. Only eager's backward reads it, so it is nearly always dead code. */
    unsigned keys = 1U << (plan.batch.rank + 1);
    bl_node *scores = scores_of(call, &plan);
    bl_node *largest = bl_finite_max(call, scores, keys);
    bl_node *total = sum(call, exponential(call, subtract(call, scores, largest)), keys);
    bl_node *log_total =
        add(call, largest, logarithm(call, fill_where(call, equals(call, total, 0), 1, total)));
    bl_shape rows = bl_without_axes(&query->shape, 1U << 3);
    layout = bl_layout_ordered(call, &rows, (int[]){0, 2, 1});
    bl_output(call, reshape(call, log_total, &rows), widened(query->dtype), &layout);
}

static void output_gradient(bl_lowering *call, const attention *plan, bl_node *gradient, const char *name) {
    const bl_traced_tensor *operand = tensor_at(call, name);
    bool is_shared = strcmp(name, "query") != 0;
    if (is_shared && plan->batch.rank == 3)
        gradient = sum(call, gradient, 1U << 2);
    bl_access layout = heads_inside(call, &operand->shape);
    bl_output(call, reshape(call, gradient, &operand->shape), operand->dtype, &layout);
}

/* The derivative holds all the scores at once, where eager's holds a block of them. */
static bool scores_are_too_many(bl_lowering *call, const bl_shape *query, const bl_size *key_count) {
    enum { MAX_KEYS_PER_FEATURE = 16, MAX_SCORES = 1 << 24 };
    const bl_size *scores = times(call, bl_count_over(call, query, axes_below(3)), key_count);
    return size_less(call, times(call, query->sizes[3], constant_size(call, MAX_KEYS_PER_FEATURE)),
                     key_count) &&
           size_less(call, constant_size(call, MAX_SCORES), scores);
}

static void backward(bl_lowering *call) {
    attention plan;
    if (!read_attention(call, &plan))
        return;
    if (scores_are_too_many(call, &tensor_at(call, "query")->shape, tensor_at(call, "key")->shape.sizes[2])) {
        bl_decline(call, "its scores would take far more memory than eager's");
        return;
    }
    unsigned keys = 1U << (plan.batch.rank + 1);
    bl_node *scores = scores_of(call, &plan);
    bl_node *weights = exponential(call, subtract(call, scores, bl_finite_max(call, scores, keys)));
    bl_node *total = sum(call, weights, keys);
    weights = multiply(call, weights, reciprocal(call, fill_where(call, equals(call, total, 0), 1, total)));

    bl_node *gradient = to_batch_axes(call, &plan, widened_at(call, "grad_out"), false);
    bl_node *of_weights = bl_batched_matmul(call, gradient, bl_transpose_matrices(call, plan.value));
    bl_node *centred = subtract(call, of_weights, sum(call, multiply(call, of_weights, weights), keys));
    bl_node *of_scores = multiply(call, multiply(call, weights, centred), plan.scale);
    output_gradient(call, &plan, bl_batched_matmul(call, of_scores, plan.key), "query");
    output_gradient(call, &plan, bl_batched_matmul(call, bl_transpose_matrices(call, of_scores), plan.query),
                    "key");
    output_gradient(call, &plan, bl_batched_matmul(call, bl_transpose_matrices(call, weights), gradient),
                    "value");
}

const bl_aten_rule bl_attention_rules[] = {
    BL_RULE("_scaled_dot_product_flash_attention_for_cpu",
            "Tensor query, Tensor key, Tensor value, float dropout_p, bool is_causal, Tensor? attn_mask, "
            "float? scale",
            forward),
    BL_RULE("_scaled_dot_product_flash_attention_for_cpu_backward",
            "Tensor grad_out, Tensor query, Tensor key, Tensor value, Tensor out, Tensor logsumexp, "
            "float dropout_p, bool is_causal, Tensor? attn_mask, float? scale",
            backward),
    {0},
};
