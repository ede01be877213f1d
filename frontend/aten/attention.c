/* Scaled dot-product attention: torch's flash operators, on [batch, heads, length, features], and the
 * blockwise ones of brushless/_torch/blockwise.py, whose batch axes are any that broadcast. */
#include "frontend/aten/builders.h"
#include "frontend/aten/layout.h"
#include "frontend/aten/twister.h"
#include "ir/graph/control.h"

/* The operands have one rank, and their batch axes broadcast. Grouped-query attention splits the heads into
 * [key heads, group size], so that keys and values broadcast over a group. */
typedef struct attention {
    bl_node *query, *key, *value, *scale;
    bl_node *mask;    /* In its own dtype, or NULL. It broadcasts to the scores. */
    bl_node *rows;    /* The numbers of the queries, if they are only a block of all. */
    bl_node *dropout; /* What such a block's weights are multiplied by, or NULL. */
    int row_axis;
    bool causal, masked_rows_are_nan;
} attention;

static void read_options(bl_lowering *call, attention *plan) {
    bl_dtype dtype = dtype_of(plan->query);
    const bl_shape *query = &tensor_at(call, "query")->shape;
    bl_node *features = size_node(call, query->sizes[query->rank - 1], BL_FLOAT64);
    plan->scale = is_given(call, "scale") ? operand_at(call, "scale", dtype)
                                          : cast(call, reciprocal(call, square_root(call, features)), dtype);
    plan->causal = flag_at(call, "is_causal");
    plan->row_axis = shape_of(plan->query).rank - 2;
}

/* For a tensor of four axes whose heads are those of the query or of the key, or are one. */
static bl_node *split_heads(bl_lowering *call, bl_node *x) {
    const bl_size *heads = tensor_at(call, "query")->shape.sizes[1];
    const bl_size *key_heads = tensor_at(call, "key")->shape.sizes[1];
    if (x == NULL || same_size(call, heads, key_heads))
        return x;
    if (!same_size(call, x->shape.sizes[1], heads))
        return bl_unsqueeze(call, x, 2);
    const bl_size *const *sizes = x->shape.sizes, *group_size = floor_quotient(call, heads, key_heads);
    if (!expect(call, same_size(call, times(call, group_size, key_heads), heads)))
        return NULL;
    return reshape(call, x, &(bl_shape){5, {sizes[0], key_heads, group_size, sizes[2], sizes[3]}});
}

static bool read_flash(bl_lowering *call, attention *plan) {
    const bl_shape *query = &tensor_at(call, "query")->shape;
    const bl_shape *key = &tensor_at(call, "key")->shape;
    if (!expect(call, query->rank == 4 && key->rank == 4 && !is_empty(call, query) && !is_empty(call, key) &&
                          bl_same_shape(call, key, &tensor_at(call, "value")->shape) &&
                          same_size(call, query->sizes[0], key->sizes[0]) &&
                          same_size(call, query->sizes[3], key->sizes[3]) &&
                          bl_real_at(call, "dropout_p") == 0))
        return false;
    *plan = (attention){.query = split_heads(call, widened_at(call, "query")),
                        .key = split_heads(call, widened_at(call, "key")),
                        .value = split_heads(call, widened_at(call, "value"))};
    if (is_given(call, "attn_mask")) {
        bl_node *mask = value_at(call, "attn_mask");
        while (mask != NULL && mask->shape.rank < 4)
            mask = bl_unsqueeze(call, mask, 0);
        if (mask != NULL && !expect(call, same_size(call, mask->shape.sizes[1], query->sizes[1]) ||
                                              size_is(call, mask->shape.sizes[1], 1)))
            return false;
        plan->mask = split_heads(call, mask);
    }
    read_options(call, plan);
    return !bl_has_failed(call);
}

static bool read_blockwise(bl_lowering *call, attention *plan) {
    *plan = (attention){.query = widened_at(call, "query"),
                        .key = widened_at(call, "key"),
                        .value = widened_at(call, "value"),
                        .mask = is_given(call, "attn_mask") ? value_at(call, "attn_mask") : NULL,
                        .masked_rows_are_nan = !flag_at(call, "zeroes_masked_rows")};
    int rank = shape_of(plan->query).rank;
    if (!expect(call, rank >= 2 && shape_of(plan->key).rank == rank && shape_of(plan->value).rank == rank &&
                          (plan->mask == NULL || plan->mask->shape.rank == rank)))
        return false;
    read_options(call, plan);
    return !bl_has_failed(call);
}

/* The shape of x, with its batch axes broadcast against the other's. */
static bl_shape with_batch_of(bl_lowering *call, bl_shape x, bl_shape other) {
    if (x.rank < 2 || other.rank != x.rank)
        return x;
    other.sizes[x.rank - 2] = x.sizes[x.rank - 2];
    other.sizes[x.rank - 1] = x.sizes[x.rank - 1];
    bl_broadcast_shape(call, &x, &other);
    return x;
}

static bl_shape shape_of_scores(bl_lowering *call, const attention *plan) {
    bl_shape scores = with_batch_of(call, shape_of(plan->query), shape_of(plan->key));
    scores.sizes[plan->row_axis + 1] = shape_of(plan->key).sizes[plan->row_axis];
    return scores;
}

static bl_node *additive_mask(bl_lowering *call, const attention *plan) {
    if (dtype_of(plan->mask) != BL_BOOL)
        return cast(call, plan->mask, dtype_of(plan->query));
    return where(call, plan->mask, constant(call, plan->query, 0), constant(call, plan->query, -INFINITY));
}

/* One kernel, which holds no scores. */
static bl_node *attend(bl_lowering *call, const attention *plan) {
    bl_shape scores = with_batch_of(call, shape_of_scores(call, plan), plan->value->shape);
    bl_node *operands[] = {plan->query, plan->key, plan->value};
    for (size_t index = 0; index < BL_COUNT_OF(operands); index++) {
        bl_shape shape = with_batch_of(call, operands[index]->shape, scores);
        operands[index] = broadcast(call, operands[index], &shape);
    }
    bl_node *mask = plan->mask != NULL ? broadcast(call, additive_mask(call, plan), &scores) : NULL;
    unsigned flags = (plan->causal ? BL_ATTENTION_CAUSAL : 0) |
                     (plan->masked_rows_are_nan ? BL_ATTENTION_MASKED_ROWS_ARE_NAN : 0);
    return bl_graph_attention(call->graph, operands[0], operands[1], operands[2], plan->scale, mask, flags);
}

static unsigned key_axis(const attention *plan) {
    return 1U << (plan->row_axis + 1);
}

static bl_node *scores_of(bl_lowering *call, const attention *plan) {
    bl_node *scores = multiply(
        call, bl_batched_matmul(call, plan->query, bl_transpose_matrices(call, plan->key)), plan->scale);
    if (plan->mask != NULL)
        scores = add(call, scores, additive_mask(call, plan));
    if (!plan->causal || scores == NULL)
        return scores;
    const bl_size *const *sizes = scores->shape.sizes + plan->row_axis;
    bl_node *rows =
        plan->rows != NULL ? bl_along_axis(call, plan->rows, 0, 2) : bl_iota_along(call, sizes[0], 0, 2);
    bl_node *is_ahead = less(call, rows, bl_iota_along(call, sizes[1], 1, 2));
    return fill_where(call, is_ahead, -INFINITY, scores);
}

static bl_node *weights_of(bl_lowering *call, const attention *plan) {
    bl_node *scores = scores_of(call, plan);
    bl_node *weights = exponential(call, subtract(call, scores, bl_finite_max(call, scores, key_axis(plan))));
    bl_node *total = sum(call, weights, key_axis(plan));
    if (!plan->masked_rows_are_nan)
        total = fill_where(call, equals(call, total, 0), 1, total);
    return multiply(call, weights, reciprocal(call, total));
}

static bl_node *dropped(bl_lowering *call, const attention *plan, bl_node *x) {
    return plan->dropout != NULL ? multiply(call, x, plan->dropout) : x;
}

/* Over the axes along which `like` was broadcast. */
static bl_node *sum_like(bl_lowering *call, bl_node *x, const bl_node *like) {
    unsigned axes = 0;
    for (int axis = 0; like != NULL && axis < shape_of(x).rank; axis++)
        axes |= (unsigned)!same_size(call, x->shape.sizes[axis], like->shape.sizes[axis]) << axis;
    return sum(call, x, axes);
}

enum { OF_QUERY, OF_KEY, OF_VALUE, OF_MASK, GRADIENT_COUNT };

/* This holds all the scores of the plan's queries at once. */
static void differentiate(bl_lowering *call, const attention *plan, bl_node *gradient, bl_node **results) {
    bl_node *weights = weights_of(call, plan);
    bl_node *of_dropped = bl_batched_matmul(call, gradient, bl_transpose_matrices(call, plan->value));
    bl_node *of_weights = dropped(call, plan, sum_like(call, of_dropped, weights));
    bl_node *mean = sum(call, multiply(call, of_weights, weights), key_axis(plan));
    bl_node *of_scores = multiply(call, weights, subtract(call, of_weights, mean));
    bl_node *of_products = multiply(call, of_scores, plan->scale);
    bl_node *of_key = bl_batched_matmul(call, bl_transpose_matrices(call, of_products), plan->query);
    bl_node *of_value =
        bl_batched_matmul(call, bl_transpose_matrices(call, dropped(call, plan, weights)), gradient);
    results[OF_QUERY] = sum_like(call, bl_batched_matmul(call, of_products, plan->key), plan->query);
    results[OF_KEY] = sum_like(call, of_key, plan->key);
    results[OF_VALUE] = sum_like(call, of_value, plan->value);
    results[OF_MASK] = sum_like(call, of_scores, plan->mask);
}

/* A loop over blocks of queries, so that memory grows with the length and not with its square. */
typedef struct block_loop {
    size_t first_node;
    const bl_size *queries, *block, *trips;
    bl_node *slices[2], *sequences[2]; /* Of the rows' numbers, and of the streams if there is dropout. */
    attention plan;                    /* For one block. */
    bl_node *exists; /* A block that passes the end repeats the last query. This is false for those rows. */
} block_loop;

static bool has_rows(bl_lowering *call, const block_loop *loop, const bl_node *x) {
    return x != NULL && same_size(call, x->shape.sizes[loop->plan.row_axis], loop->queries);
}

/* Matrices of a single row are broadcast, and stay whole. */
static bl_node *take_rows(bl_lowering *call, const block_loop *loop, bl_node *x) {
    int axis = loop->plan.row_axis;
    return has_rows(call, loop, x)
               ? bl_take_along(call, x, axis, bl_along_axis(call, loop->plan.rows, axis, axis + 2))
               : x;
}

/* From streams of shape [..., words], the bools [..., count]. */
static bl_node *draw(bl_lowering *call, bl_node *streams, const bl_size *count) {
    bl_shape shape = shape_of(streams);
    if (shape.rank < 1)
        return bl_decline(call, "it has no streams");
    int last = shape.rank - 1;
    bl_shape flat = {2, {bl_count_over(call, &shape, axes_below(last)), shape.sizes[last]}};
    shape.sizes[last] = count;
    bl_node *drawn =
        bl_draw_from_streams(call, reshape(call, streams, &flat), count, bl_real_at(call, "keep_chance"));
    return reshape(call, drawn, &shape);
}

static bl_node *slice_of(bl_lowering *call, bl_node *sequence) {
    if (sequence == NULL)
        return NULL;
    bl_shape shape = bl_without_axes(&sequence->shape, 1);
    return bl_graph_parameter(call->graph, sequence->dtype, &shape);
}

static void begin_blocks(bl_lowering *call, const attention *whole, const bl_size *block, block_loop *loop) {
    const bl_size *queries = whole->query->shape.sizes[whole->row_axis];
    const bl_size *trips = ceiling_quotient(call, queries, block);
    bl_node *numbers = bl_iota_along(call, times(call, trips, block), 0, 1);
    *loop = (block_loop){.queries = queries, .block = block, .trips = trips, .plan = *whole};
    loop->sequences[0] = reshape(call, numbers, &(bl_shape){2, {trips, block}});
    loop->sequences[1] = is_given(call, "streams") ? value_at(call, "streams") : NULL;
    loop->first_node = call->graph->nodes.count;
    for (size_t index = 0; index < BL_COUNT_OF(loop->slices); index++)
        loop->slices[index] = slice_of(call, loop->sequences[index]);
    attention *plan = &loop->plan;
    bl_node *last = add_constant(call, size_node(call, queries, BL_INT64), -1);
    loop->exists = bl_along_axis(call, less_equal(call, loop->slices[0], last), 0, 2);
    plan->rows = minimum(call, loop->slices[0], last);
    plan->query = take_rows(call, loop, plan->query);
    plan->mask = take_rows(call, loop, plan->mask);
    if (loop->slices[1] == NULL || bl_has_failed(call))
        return;
    bl_shape scores = shape_of_scores(call, plan);
    bl_node *is_kept = draw(call, loop->slices[1], times(call, block, scores.sizes[plan->row_axis + 1]));
    plan->dropout =
        multiply_constant(call, cast(call, reshape(call, is_kept, &scores), dtype_of(plan->query)),
                          1 / bl_real_at(call, "keep_chance"));
}

/* Blocks are stacked with their rows outermost, so that this is a view, and takes no memory. */
static bl_node *join_rows(bl_lowering *call, const block_loop *loop, bl_node *stacked) {
    if (stacked == NULL)
        return NULL;
    bl_shape padded = bl_without_axes(&stacked->shape, 1);
    padded.sizes[0] = times(call, loop->trips, loop->block);
    bl_node *rows = narrow(call, reshape(call, stacked, &padded), 0, constant_size(call, 0), loop->queries);
    return bl_swap_axes(call, rows, 0, loop->plan.row_axis);
}

/* Replaces a block's results by those of all blocks. Those in the set `summed` are added up, and the others
 * have a row for each query. */
static void end_blocks(bl_lowering *call, block_loop *loop, bl_node **results, int count, unsigned summed) {
    bl_node *parameters[GRADIENT_COUNT + 2], *operands[GRADIENT_COUNT + 2], *outputs[GRADIENT_COUNT];
    int sum_count = __builtin_popcount(summed), places[GRADIENT_COUNT] = {0};
    for (int index = 0, sums = 0; index < count && !bl_has_failed(call); index++) {
        bl_node *result = results[index];
        int place = places[index] = has_axis(summed, index) ? sums++ : sum_count + index - sums;
        if (place >= sum_count) {
            outputs[place] = bl_swap_axes(call, result, 0, loop->plan.row_axis);
            continue;
        }
        operands[place] = filled(call, result->dtype, &result->shape, 0);
        parameters[place] = bl_graph_parameter(call->graph, result->dtype, &result->shape);
        outputs[place] = add(call, parameters[place], result);
    }
    if (bl_has_failed(call))
        return;
    int sliced_count = loop->slices[1] != NULL ? 2 : 1;
    for (int index = 0; index < sliced_count; index++) {
        parameters[sum_count + index] = loop->slices[index];
        operands[sum_count + index] = loop->sequences[index];
    }
    bl_node *node = bl_graph_loop(call->graph, &(bl_loop_parts){.first_node = loop->first_node,
                                                                .trip_count = loop->trips,
                                                                .carried_count = sum_count,
                                                                .sliced_count = sliced_count,
                                                                .stacked_count = count - sum_count,
                                                                .parameters = parameters,
                                                                .operands = operands,
                                                                .outputs = outputs});
    for (int index = 0; index < count; index++) {
        bl_node *result = bl_graph_result(call->graph, node, places[index]);
        results[index] = has_axis(summed, index) ? result : join_rows(call, loop, result);
    }
}

/* Gives the first `count` gradients. */
static void differentiate_blocks(bl_lowering *call, const attention *whole, const bl_size *block,
                                 bl_node *gradient, bl_node **results, int count) {
    block_loop loop;
    begin_blocks(call, whole, block, &loop);
    differentiate(call, &loop.plan, zero_unless(call, loop.exists, take_rows(call, &loop, gradient)),
                  results);
    unsigned summed = 1U << OF_KEY | 1U << OF_VALUE;
    if (count > OF_MASK && has_rows(call, &loop, whole->mask))
        results[OF_MASK] = cast(call, results[OF_MASK], dtype_of(whole->mask));
    else if (count > OF_MASK)
        summed |= 1U << OF_MASK;
    end_blocks(call, &loop, results, count, summed);
}

/* Enough for efficient products, while a block's scores take about as much memory as the keys and values. */
static const bl_size *flash_block(bl_lowering *call) {
    enum { FEWEST = 32, MOST = 128 };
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
           size_less(call, flash_block(call), query->sizes[2]);
}

static void flash_forward(bl_lowering *call) {
    attention plan;
    if (!read_flash(call, &plan))
        return;
    const bl_traced_tensor *query = tensor_at(call, "query");
    /* The backward pass will ask this. A guard that failed only there would leave that pass to torch. */
    if (call->is_differentiated)
        (void)scores_are_too_many(call);
    bl_access layout = bl_layout_preserved(call, query);
    bl_output(call, reshape(call, attend(call, &plan), &query->shape), query->dtype, &layout);

    /* The logsumexp. Only eager's backward reads it, so it is nearly always dead code. */
    unsigned keys = key_axis(&plan);
    bl_node *scores = scores_of(call, &plan);
    bl_node *largest = bl_finite_max(call, scores, keys);
    bl_node *total = sum(call, exponential(call, subtract(call, scores, largest)), keys);
    bl_node *log_total =
        add(call, largest, logarithm(call, fill_where(call, equals(call, total, 0), 1, total)));
    bl_shape rows = bl_without_axes(&query->shape, 1U << 3);
    layout = bl_layout_ordered(call, &rows, (int[]){0, 2, 1});
    bl_output(call, reshape(call, log_total, &rows), widened(query->dtype), &layout);
}

static const char *const operand_names[GRADIENT_COUNT] = {"query", "key", "value", "attn_mask"};

static void flash_backward(bl_lowering *call) {
    attention plan;
    if (!read_flash(call, &plan))
        return;
    bl_node *gradient = split_heads(call, widened_at(call, "grad_out")), *results[GRADIENT_COUNT];
    if (scores_are_too_many(call))
        differentiate_blocks(call, &plan, flash_block(call), gradient, results, OF_MASK);
    else
        differentiate(call, &plan, gradient, results);
    for (int index = 0; index < OF_MASK; index++) {
        const bl_traced_tensor *operand = tensor_at(call, operand_names[index]);
        /* In memory, heads come after the length. */
        bl_access layout = bl_layout_ordered(call, &operand->shape, (int[]){0, 2, 1, 3});
        bl_output(call, reshape(call, results[index], &operand->shape), operand->dtype, &layout);
    }
}

static void blockwise_forward(bl_lowering *call) {
    attention whole;
    if (!read_blockwise(call, &whole))
        return;
    bl_node *result;
    if (is_given(call, "streams")) {
        block_loop loop;
        begin_blocks(call, &whole, size_at(call, "block_queries"), &loop);
        result =
            bl_batched_matmul(call, dropped(call, &loop.plan, weights_of(call, &loop.plan)), whole.value);
        end_blocks(call, &loop, &result, 1, 0);
    } else {
        result = attend(call, &whole);
    }
    bl_output(call, result, tensor_at(call, "query")->dtype, NULL);
}

static void blockwise_backward(bl_lowering *call) {
    attention plan;
    if (!read_blockwise(call, &plan))
        return;
    bl_node *results[GRADIENT_COUNT];
    int count = plan.mask != NULL && flag_at(call, "wants_mask") ? GRADIENT_COUNT : OF_MASK;
    differentiate_blocks(call, &plan, size_at(call, "block_queries"), widened_at(call, "grad_out"), results,
                         count);
    for (int index = 0; index < count; index++)
        bl_output(call, results[index], tensor_at(call, operand_names[index])->dtype, NULL);
    if (count == OF_MASK)
        bl_output_value(call, (bl_aten_value){.kind = BL_ATEN_NONE});
}

static void draw_from_streams(bl_lowering *call) {
    bl_output(call, draw(call, value_at(call, "streams"), size_at(call, "count")), BL_BOOL, NULL);
}

#define BLOCKWISE_PARAMETERS                                                                                 \
    "Tensor query, Tensor key, Tensor value, Tensor? attn_mask, Tensor? streams, int block_queries, "        \
    "float keep_chance, bool is_causal, float? scale, bool zeroes_masked_rows"

const bl_aten_rule bl_attention_rules[] = {
    BL_RULE("_scaled_dot_product_flash_attention_for_cpu",
            "Tensor query, Tensor key, Tensor value, float dropout_p, bool is_causal, Tensor? attn_mask, "
            "float? scale",
            flash_forward),
    BL_RULE("_scaled_dot_product_flash_attention_for_cpu_backward",
            "Tensor grad_out, Tensor query, Tensor key, Tensor value, Tensor out, Tensor logsumexp, "
            "float dropout_p, bool is_causal, Tensor? attn_mask, float? scale",
            flash_backward),
    {.name = "blockwise_attention", .schema = BLOCKWISE_PARAMETERS, .lower = blockwise_forward},
    {.name = "blockwise_attention_backward",
     .schema = "Tensor grad_out, " BLOCKWISE_PARAMETERS ", bool wants_mask",
     .lower = blockwise_backward},
    {.name = "draw_from_streams",
     .schema = "Tensor streams, int count, float keep_chance",
     .lower = draw_from_streams},
    {0},
};
