/* Scaled dot-product attention, on [batch, heads, length, features]. */
#include "frontend/aten/builders.h"
#include "frontend/aten/layout.h"
#include "frontend/aten/twister.h"
#include "ir/graph/control.h"

/* Grouped-query attention splits the heads into [key heads, group size]. Keys and values broadcast over a
 * group. */
typedef struct attention {
    bl_shape batch;
    bl_node *query, *key, *value, *mask, *scale;
    bl_node *rows;    /* The numbers of the queries, if they are only a block of all. */
    bl_node *dropout; /* What such a block's weights are multiplied by, or NULL. */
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
                          (!is_given(call, "dropout_p") || bl_real_at(call, "dropout_p") == 0)))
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
    bl_node *rows =
        plan->rows != NULL ? bl_along_axis(call, plan->rows, 0, 2) : bl_iota_along(call, sizes[0], 0, 2);
    bl_node *is_ahead = less(call, rows, bl_iota_along(call, sizes[1], 1, 2));
    return fill_where(call, is_ahead, -INFINITY, scores);
}

/* In memory, heads come after the length. */
static bl_access heads_inside(bl_lowering *call, const bl_shape *shape) {
    return bl_layout_ordered(call, shape, (int[]){0, 2, 1, 3});
}

/* Enough for efficient products, while a block's scores take about as much memory as the keys and values. */
static const bl_size *block_queries(bl_lowering *call) {
    enum { FEWEST = 32, MOST = 128 };
    if (is_given(call, "block_queries"))
        return size_at(call, "block_queries");
    int64_t count = 2 * tensor_at(call, "query")->shape.sizes[3]->hint;
    return constant_size(call, count < FEWEST ? FEWEST : count < MOST ? count : MOST);
}

static bool scores_are_too_many(bl_lowering *call) {
    enum { MOST_KEYS = 511, MOST_SCORES = 1 << 20 };
    const bl_shape *query = &tensor_at(call, "query")->shape;
    const bl_size *key_count = tensor_at(call, "key")->shape.sizes[2];
    const bl_size *scores = times(call, bl_count_over(call, query, axes_below(3)), key_count);
    return size_less(call, constant_size(call, MOST_KEYS), key_count) &&
           size_less(call, constant_size(call, MOST_SCORES), scores) &&
           size_less(call, block_queries(call), query->sizes[2]);
}

static void forward(bl_lowering *call) {
    attention plan;
    if (!read_attention(call, &plan))
        return;
    const bl_traced_tensor *query = tensor_at(call, "query");
    /* The backward pass will ask this. A guard that failed only there would leave that pass to torch. */
    if (call->is_differentiated)
        (void)scores_are_too_many(call);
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

enum { OF_KEY, OF_VALUE, OF_QUERY, GRADIENT_COUNT };

static void output_gradient(bl_lowering *call, bl_node *gradient, const char *name) {
    const bl_traced_tensor *operand = tensor_at(call, name);
    bl_access layout = heads_inside(call, &operand->shape);
    bl_output(call, reshape(call, gradient, &operand->shape), operand->dtype, &layout);
}

static bl_node *weights_of(bl_lowering *call, const attention *plan) {
    unsigned keys = 1U << (plan->batch.rank + 1);
    bl_node *scores = scores_of(call, plan);
    bl_node *weights = exponential(call, subtract(call, scores, bl_finite_max(call, scores, keys)));
    bl_node *total = sum(call, weights, keys);
    return multiply(call, weights, reciprocal(call, fill_where(call, equals(call, total, 0), 1, total)));
}

static bl_node *dropped(bl_lowering *call, const attention *plan, bl_node *x) {
    return plan->dropout != NULL ? multiply(call, x, plan->dropout) : x;
}

/* This holds all the scores of the plan's queries at once. */
static void differentiate(bl_lowering *call, const attention *plan, bl_node *gradient, bl_node **results) {
    unsigned keys = 1U << (plan->batch.rank + 1), group = plan->batch.rank == 3 ? 1U << 2 : 0;
    bl_node *weights = weights_of(call, plan);
    bl_node *of_weights =
        dropped(call, plan, bl_batched_matmul(call, gradient, bl_transpose_matrices(call, plan->value)));
    bl_node *centred = subtract(call, of_weights, sum(call, multiply(call, of_weights, weights), keys));
    bl_node *of_scores = multiply(call, multiply(call, weights, centred), plan->scale);
    results[OF_QUERY] = bl_batched_matmul(call, of_scores, plan->key);
    results[OF_KEY] =
        sum(call, bl_batched_matmul(call, bl_transpose_matrices(call, of_scores), plan->query), group);
    results[OF_VALUE] = sum(
        call, bl_batched_matmul(call, bl_transpose_matrices(call, dropped(call, plan, weights)), gradient),
        group);
}

/* Of matrices. One that has a single row is broadcast. */
static bl_node *take_rows(bl_lowering *call, bl_node *x, bl_node *rows) {
    int rank = shape_of(x).rank;
    if (rank < 2 || bl_size_is(x->shape.sizes[rank - 2], 1))
        return x;
    return bl_take_along(call, x, rank - 2, bl_along_axis(call, rows, rank - 2, rank));
}

/* A loop over blocks of queries, so that memory grows with the length and not with its square. It may carry
 * sums for the keys and the values, and gives one more result for each query. */
typedef struct block_loop {
    bl_loop_parts parts;
    bl_node *parameters[GRADIENT_COUNT + 1], *operands[GRADIENT_COUNT + 1];
    attention plan;  /* For one block. */
    bl_node *exists; /* A block that passes the end repeats the last query. This is false for those rows. */
} block_loop;

static bl_node *draw_dropout(bl_lowering *call, const attention *plan, bl_node *streams,
                             const bl_shape *scores) {
    double chance = bl_real_at(call, "keep_chance");
    bl_shape flat = {2, {times(call, scores->sizes[0], scores->sizes[1]), shape_of(streams).sizes[2]}};
    bl_node *is_kept = bl_draw_from_streams(call, reshape(call, streams, &flat),
                                            times(call, scores->sizes[2], scores->sizes[3]), chance);
    is_kept = to_batch_axes(call, plan, reshape(call, is_kept, scores), false);
    return multiply_constant(call, cast(call, is_kept, dtype_of(plan->query)), 1 / chance);
}

static void begin_blocks(bl_lowering *call, const attention *whole, int sum_count, block_loop *loop) {
    bl_shape scores = tensor_at(call, "query")->shape;
    const bl_shape *key = &tensor_at(call, "key")->shape;
    const bl_size *count = scores.sizes[2], *block = block_queries(call);
    const bl_size *trips =
        floor_quotient(call, plus(call, count, minus(call, block, constant_size(call, 1))), block);
    *loop = (block_loop){.plan = *whole};
    int index = 0;
    while (index < sum_count)
        loop->operands[index++] = filled(call, dtype_of(whole->query), key, 0);
    loop->operands[index++] =
        reshape(call, bl_iota_along(call, times(call, trips, block), 0, 1), &(bl_shape){2, {trips, block}});
    if (is_given(call, "streams"))
        loop->operands[index++] = value_at(call, "streams");
    loop->parts = (bl_loop_parts){.first_node = call->graph->nodes.count,
                                  .trip_count = trips,
                                  .carried_count = sum_count,
                                  .sliced_count = index - sum_count,
                                  .stacked_count = 1,
                                  .parameters = loop->parameters,
                                  .operands = loop->operands};
    while (index-- > 0 && !bl_has_failed(call)) {
        const bl_node *operand = loop->operands[index];
        bl_shape shape = bl_without_axes(&operand->shape, index >= sum_count);
        loop->parameters[index] = bl_graph_parameter(call->graph, operand->dtype, &shape);
    }
    if (bl_has_failed(call))
        return;
    attention *plan = &loop->plan;
    bl_node *rows = loop->parameters[sum_count],
            *last = add_constant(call, size_node(call, count, BL_INT64), -1);
    scores.sizes[2] = block;
    scores.sizes[3] = key->sizes[2];
    loop->exists = bl_along_axis(call, less_equal(call, rows, last), 0, 2);
    plan->rows = minimum(call, rows, last);
    plan->query = take_rows(call, plan->query, plan->rows);
    if (plan->mask != NULL) {
        bl_node *mask =
            cast(call, take_rows(call, value_at(call, "attn_mask"), plan->rows), dtype_of(plan->query));
        plan->mask = to_batch_axes(call, plan, broadcast(call, mask, &scores), false);
    }
    if (is_given(call, "streams"))
        plan->dropout = draw_dropout(call, plan, loop->parameters[sum_count + 1], &scores);
}

/* Replaces the block's results by those of all blocks. */
static void end_blocks(bl_lowering *call, block_loop *loop, bl_node **results) {
    int sum_count = loop->parts.carried_count, axis = loop->plan.batch.rank;
    for (int index = 0; index < sum_count; index++)
        results[index] =
            add(call, loop->parameters[index], reshape(call, results[index], &tensor_at(call, "key")->shape));
    if (bl_has_failed(call))
        return;
    loop->parts.outputs = results;
    bl_node *node = bl_graph_loop(call->graph, &loop->parts);
    for (int index = 0; index <= sum_count; index++)
        results[index] = bl_graph_result(call->graph, node, index);
    bl_node *rows = results[sum_count];
    for (int place = 0; place < axis; place++)
        rows = bl_swap_axes(call, rows, place, place + 1);
    bl_shape padded = loop->plan.query->shape;
    padded.sizes[axis] = times(call, loop->parts.trip_count, block_queries(call));
    results[sum_count] = narrow(call, reshape(call, rows, &padded), axis, constant_size(call, 0),
                                tensor_at(call, "query")->shape.sizes[2]);
}

static void forward_with_dropout(bl_lowering *call) {
    attention whole;
    block_loop loop;
    if (!read_attention(call, &whole))
        return;
    begin_blocks(call, &whole, 0, &loop);
    bl_node *result =
        bl_batched_matmul(call, dropped(call, &loop.plan, weights_of(call, &loop.plan)), whole.value);
    end_blocks(call, &loop, &result);
    const bl_traced_tensor *query = tensor_at(call, "query");
    bl_output(call, reshape(call, result, &query->shape), query->dtype, NULL);
}

static void backward(bl_lowering *call) {
    attention whole;
    if (!read_attention(call, &whole))
        return;
    bl_node *gradient = to_batch_axes(call, &whole, widened_at(call, "grad_out"), false);
    bl_node *results[GRADIENT_COUNT] = {0};
    if (is_given(call, "streams") || scores_are_too_many(call)) {
        block_loop loop;
        begin_blocks(call, &whole, OF_QUERY, &loop);
        gradient = zero_unless(call, loop.exists, take_rows(call, gradient, loop.plan.rows));
        differentiate(call, &loop.plan, gradient, results);
        end_blocks(call, &loop, results);
    } else {
        differentiate(call, &whole, gradient, results);
    }
    output_gradient(call, results[OF_QUERY], "query");
    output_gradient(call, results[OF_KEY], "key");
    output_gradient(call, results[OF_VALUE], "value");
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
    /* These two are from brushless/_torch/attention.py. */
    {.name = "dropout_attention",
     .schema =
         "Tensor query, Tensor key, Tensor value, Tensor streams, int block_queries, float keep_chance, "
         "bool is_causal, Tensor? attn_mask, float? scale",
     .lower = forward_with_dropout},
    {.name = "dropout_attention_backward",
     .schema = "Tensor grad_out, Tensor query, Tensor key, Tensor value, Tensor streams, int block_queries, "
               "float keep_chance, bool is_causal, Tensor? attn_mask, float? scale",
     .lower = backward},
    {0},
};
