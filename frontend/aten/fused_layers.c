/* Whole layers that torch.nn hands to one operator during inference. */
#include "frontend/aten/builders.h"

static bl_node *linear(bl_lowering *call, bl_node *rows, bl_node *weight, bl_node *bias) {
    bl_node *product = bl_batched_matmul(call, rows, bl_transpose_matrices(call, weight));
    return bias != NULL ? add(call, product, bias) : product;
}

static bl_node *linear_at(bl_lowering *call, bl_node *rows, const char *weight, const char *bias) {
    return linear(call, rows, value_at(call, weight), value_at(call, bias));
}

/* From [outer, inner, features] to one matrix. */
static bl_node *as_rows(bl_lowering *call, bl_node *x) {
    if (x == NULL || !expect(call, x->shape.rank == 3 && !is_empty(call, &x->shape)))
        return NULL;
    if (is_half(x->dtype))
        return bl_decline(call, "eager rounds half precision inside the layer");
    return reshape(call, x, &(bl_shape){2, {bl_count_over(call, &x->shape, 3), x->shape.sizes[2]}});
}

/* Attention with its projections. */
typedef struct heads {
    bl_shape split;     /* [batch, length, heads, features] */
    bl_node *is_masked; /* Of rank 4, or NULL. */
} heads;

static heads read_heads(bl_lowering *call, const bl_shape *input, int64_t head_count) {
    enum { BY_BATCH_AND_KEY = 1 };

    heads plan = {.split = *input};
    const bl_size *width = constant_size(call, integer_at(call, "embed_dim"));
    const bl_size *count = constant_size(call, head_count);
    if (!expect(call, input->rank == 3 && same_size(call, input->sizes[2], width)))
        return plan;
    plan.split = (bl_shape){4, {input->sizes[0], input->sizes[1], count, floor_quotient(call, width, count)}};
    if (!is_given(call, "mask"))
        return plan;

    bl_shape wanted = {4, {input->sizes[0], count, input->sizes[1], input->sizes[1]}};
    unsigned missing = 0;
    if (tensor_at(call, "mask")->shape.rank == 2)
        missing = is_given(call, "mask_type") && integer_at(call, "mask_type") == BY_BATCH_AND_KEY
                      ? 1U << 1 | 1U << 2
                      : 3U;
    bl_shape given = bl_without_axes(&wanted, missing);
    expect(call, is_given(call, "mask_type") && bl_same_shape(call, &given, &tensor_at(call, "mask")->shape));
    for (int axis = 0; axis < wanted.rank; axis++)
        if (has_axis(missing, axis))
            wanted.sizes[axis] = constant_size(call, 1);
    plan.is_masked = reshape(call, operand_at(call, "mask", BL_BOOL), &wanted);
    return plan;
}

/* The query, key or value, as [batch, heads, length, features]. */
static bl_node *project(bl_lowering *call, const heads *plan, bl_node *rows, int part) {
    const bl_size *width = shape_of(rows).sizes[1];
    const bl_size *start = times(call, width, constant_size(call, part));
    bl_node *projected = linear(call, rows, narrow(call, value_at(call, "qkv_weight"), 0, start, width),
                                narrow(call, value_at(call, "qkv_bias"), 0, start, width));
    return bl_swap_axes(call, reshape(call, projected, &plan->split), 1, 2);
}

/* Returns rows. `probabilities` gets the attention's weights unless it is NULL. */
static bl_node *attend(bl_lowering *call, const heads *plan, bl_node *const *rows, bl_node **probabilities) {
    if (bl_has_failed(call))
        return NULL;
    const unsigned keys = 1U << 3;
    bl_node *query = project(call, plan, rows[0], 0);
    bl_node *key = project(call, plan, rows[1], 1);
    bl_node *factor =
        reciprocal(call, square_root(call, size_node(call, plan->split.sizes[3], dtype_of(query))));
    bl_shape square_shape = shape_of(query);
    square_shape.sizes[3] = square_shape.sizes[2];
    bl_node *mask = NULL;
    if (plan->is_masked != NULL)
        mask = broadcast(call, zero_unless(call, plan->is_masked, constant(call, query, -INFINITY)),
                         &square_shape);
    bl_node *mixed =
        bl_graph_attention(call->graph, query, key, project(call, plan, rows[2], 2), factor, mask, false);
    /* Unlike scaled_dot_product_attention, these operators give NaN for a fully masked row. */
    if (plan->is_masked != NULL)
        mixed = fill_where(call, reduce(call, plan->is_masked, BL_OP_AND, keys), NAN, mixed);
    if (probabilities != NULL) {
        bl_node *scores =
            multiply(call, bl_batched_matmul(call, query, bl_transpose_matrices(call, key)), factor);
        scores = mask != NULL ? add(call, scores, mask) : scores;
        scores = exponential(call, subtract(call, scores, reduce(call, scores, BL_OP_MAXIMUM, keys)));
        *probabilities = multiply(call, scores, reciprocal(call, sum(call, scores, keys)));
    }
    return linear_at(call, reshape(call, bl_swap_axes(call, mixed, 1, 2), &rows[0]->shape), "proj_weight",
                     "proj_bias");
}

static void multi_head_attention(bl_lowering *call) {
    const bl_traced_tensor *query = tensor_at(call, "query");
    bl_node *rows[3];
    const char *names[] = {"query", "key", "value"};
    for (int part = 0; part < 3; part++) {
        expect(call, bl_same_shape(call, &tensor_at(call, names[part])->shape, &query->shape));
        rows[part] = as_rows(call, value_at(call, names[part]));
    }
    heads plan = read_heads(call, &query->shape, integer_at(call, "num_head"));
    bl_node *probabilities = NULL;
    bl_node *result = attend(call, &plan, rows, flag_at(call, "need_weights") ? &probabilities : NULL);
    bl_output(call, reshape(call, result, &query->shape), query->dtype, NULL);
    if (!flag_at(call, "need_weights"))
        bl_output_value(call, tensor_value(NULL));
    else if (flag_at(call, "average_attn_weights"))
        bl_output(call, bl_squeeze(call, bl_mean_over(call, probabilities, 1U << 1), 1U << 1), query->dtype,
                  NULL);
    else
        bl_output(call, probabilities, query->dtype, NULL);
}

/* Applies another rule to a node, with these further arguments, and returns its first result. */
static bl_node *apply(bl_lowering *call, const char *name, bl_node *x, bl_aten_value *arguments, int count) {
    arguments[0] = tensor_value(bl_traced_new(call->trace, x, NULL));
    bl_aten_value result = bl_delegate(call, name, arguments, count);
    return bl_operand(call, result.kind == BL_ATEN_LIST ? &result.list.items[0] : &result, dtype_of(x));
}

static bl_node *normalize(bl_lowering *call, bl_node *x, const char *weight, const char *bias) {
    bl_aten_value width = *bl_argument_at(call, "embed_dim");
    bl_aten_value arguments[] = {{0},
                                 {.kind = BL_ATEN_LIST, .list = {&width, 1}},
                                 *bl_argument_at(call, weight),
                                 *bl_argument_at(call, bias),
                                 *bl_argument_at(call, "eps")};
    return apply(call, "native_layer_norm", x, arguments, BL_COUNT_OF(arguments));
}

static void encoder_layer(bl_lowering *call) {
    const bl_traced_tensor *source = tensor_at(call, "src");
    bool norm_first = flag_at(call, "norm_first");
    heads plan = read_heads(call, &source->shape, integer_at(call, "num_heads"));
    bl_node *x = as_rows(call, value_at(call, "src"));
    bl_node *inner = norm_first ? normalize(call, x, "norm_weight_1", "norm_bias_1") : x;
    x = add(call, attend(call, &plan, (bl_node *[]){inner, inner, inner}, NULL), x);
    x = norm_first ? x : normalize(call, x, "norm_weight_1", "norm_bias_1");

    inner = linear_at(call, norm_first ? normalize(call, x, "norm_weight_2", "norm_bias_2") : x,
                      "ffn_weight_1", "ffn_bias_1");
    bl_aten_value arguments[] = {{0}, {.kind = BL_ATEN_TEXT, .text = "none"}};
    inner = flag_at(call, "use_gelu") ? apply(call, "gelu", inner, arguments, 2)
                                      : apply(call, "relu", inner, arguments, 1);
    x = add(call, linear_at(call, inner, "ffn_weight_2", "ffn_bias_2"), x);
    x = norm_first ? x : normalize(call, x, "norm_weight_2", "norm_bias_2");
    bl_output(call, reshape(call, x, &source->shape), source->dtype, NULL);
}

const bl_aten_rule bl_fused_layer_rules[] = {
    BL_RULE("_native_multi_head_attention",
            "Tensor query, Tensor key, Tensor value, int embed_dim, int num_head, Tensor qkv_weight, "
            "Tensor qkv_bias, Tensor proj_weight, Tensor proj_bias, Tensor? mask, bool need_weights, "
            "bool average_attn_weights, int? mask_type",
            multi_head_attention),
    BL_RULE("_transformer_encoder_layer_fwd",
            "Tensor src, int embed_dim, int num_heads, Tensor qkv_weight, Tensor qkv_bias, "
            "Tensor proj_weight, Tensor proj_bias, bool use_gelu, bool norm_first, float eps, "
            "Tensor norm_weight_1, Tensor norm_bias_1, Tensor norm_weight_2, Tensor norm_bias_2, "
            "Tensor ffn_weight_1, Tensor ffn_bias_1, Tensor ffn_weight_2, Tensor ffn_bias_2, Tensor? mask, "
            "int? mask_type",
            encoder_layer),
    {0},
};
