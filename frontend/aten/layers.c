/* Whole layers that torch.nn hands to one operator during inference. */
#include "frontend/aten/builders.h"

static bl_node *linear(bl_lowering *call, bl_node *rows, bl_node *weight, bl_node *bias) {
    bl_node *product = bl_matrix_product(call, rows, bl_transpose_matrices(call, weight));
    return bias != NULL ? add(call, product, bias) : product;
}

/* The weight is at `place`, and the bias follows it. */
static bl_node *linear_at(bl_lowering *call, bl_node *rows, int place) {
    return linear(call, rows, value_at(call, place), value_at(call, place + 1));
}

/* From [outer, inner, features] to one matrix. */
static bl_node *as_rows(bl_lowering *call, bl_node *x) {
    if (x == NULL || !expect(call, x->shape.rank == 3 && !is_empty(call, &x->shape)))
        return NULL;
    if (is_half(x->dtype))
        return bl_decline(call, "eager rounds halves inside the layer");
    return reshape(call, x, &(bl_shape){2, {bl_count_over(call, &x->shape, 3), x->shape.sizes[2]}});
}

/* Attention with its projections. */
typedef struct heads {
    bl_shape split; /* [batch, length, heads, features] */
    int weights;    /* The place of the packed weight. Its bias and the output's weight and bias follow. */
    bl_node *is_hidden; /* Of rank 4, or NULL. */
} heads;

/* The arguments from `place` on are the width, the number of heads, and the weights. */
static heads read_heads(bl_lowering *call, int place, int mask_place) {
    enum { BY_BATCH_AND_KEY = 1 };
    const bl_shape *input = &tensor_at(call, 0)->shape;
    heads plan = {.split = *input, .weights = place + 2};
    const bl_size *width = fixed(call, integer_at(call, place));
    const bl_size *count = fixed(call, integer_at(call, place + 1));
    if (!expect(call, input->rank == 3 && same_size(call, input->sizes[2], width)))
        return plan;
    plan.split = (bl_shape){4, {input->sizes[0], input->sizes[1], count, over(call, width, count)}};
    if (!is_given(call, mask_place))
        return plan;

    int kind = call->argument_count - 1;
    bl_shape wanted = {4, {input->sizes[0], count, input->sizes[1], input->sizes[1]}};
    unsigned missing = 0;
    if (tensor_at(call, mask_place)->shape.rank == 2)
        missing = is_given(call, kind) && integer_at(call, kind) == BY_BATCH_AND_KEY ? 1U << 1 | 1U << 2 : 3U;
    bl_shape given = bl_without_axes(&wanted, missing);
    expect(call, is_given(call, kind) && bl_same_shape(call, &given, &tensor_at(call, mask_place)->shape));
    for (int axis = 0; axis < wanted.rank; axis++)
        if (has_axis(missing, axis))
            wanted.sizes[axis] = fixed(call, 1);
    plan.is_hidden = reshape(call, operand_at(call, mask_place, BL_BOOL), &wanted);
    return plan;
}

/* The query, key or value, as [batch, heads, length, features]. */
static bl_node *project(bl_lowering *call, const heads *plan, bl_node *rows, int part) {
    const bl_size *width = shape_of(rows).sizes[1];
    const bl_size *start = times(call, width, fixed(call, part));
    bl_node *projected = linear(call, rows, narrow(call, value_at(call, plan->weights), 0, start, width),
                                narrow(call, value_at(call, plan->weights + 1), 0, start, width));
    return bl_swap_axes(call, reshape(call, projected, &plan->split), 1, 2);
}

/* Returns rows. `chances` gets the attention's weights unless it is NULL. */
static bl_node *attend(bl_lowering *call, const heads *plan, bl_node *const *rows, bl_node **chances) {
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
    if (plan->is_hidden != NULL)
        mask = broadcast(call, keep(call, plan->is_hidden, constant(call, query, -INFINITY)), &square_shape);
    bl_node *mixed =
        bl_graph_attention(call->graph, query, key, project(call, plan, rows[2], 2), factor, mask, false);
    /* Unlike scaled_dot_product_attention, these operators give NaN for a row that sees nothing. */
    if (plan->is_hidden != NULL)
        mixed = replace(call, reduce(call, plan->is_hidden, BL_OP_AND, keys), NAN, mixed);
    if (chances != NULL) {
        bl_node *scores =
            multiply(call, bl_matrix_product(call, query, bl_transpose_matrices(call, key)), factor);
        scores = mask != NULL ? add(call, scores, mask) : scores;
        scores = exponential(call, subtract(call, scores, reduce(call, scores, BL_OP_MAXIMUM, keys)));
        *chances = multiply(call, scores, reciprocal(call, sum(call, scores, keys)));
    }
    return linear_at(call, reshape(call, bl_swap_axes(call, mixed, 1, 2), &rows[0]->shape),
                     plan->weights + 2);
}

static void multi_head_attention(bl_lowering *call) {
    const bl_traced_tensor *query = tensor_at(call, 0);
    bl_node *rows[3];
    for (int place = 0; place < 3; place++) {
        expect(call, bl_same_shape(call, &tensor_at(call, place)->shape, &query->shape));
        rows[place] = as_rows(call, value_at(call, place));
    }
    heads plan = read_heads(call, 3, 9);
    bl_node *chances = NULL;
    bl_node *result = attend(call, &plan, rows, flag_at(call, 10) ? &chances : NULL);
    bl_give(call, reshape(call, result, &query->shape), query->dtype, NULL);
    if (!flag_at(call, 10))
        bl_give_value(call, tensor_value(NULL));
    else if (flag_at(call, 11))
        bl_give(call, bl_squeeze(call, bl_average(call, chances, 1U << 1), 1U << 1), query->dtype, NULL);
    else
        bl_give(call, chances, query->dtype, NULL);
}

/* The places of the encoder layer's arguments. */
enum {
    USES_GELU = 7,
    NORM_FIRST = 8,
    EPSILON = 9,
    FIRST_NORM = 10,
    SECOND_NORM = 12,
    WIDENING = 14,
    NARROWING = 16,
    MASK = 18
};

/* Applies another rule to a node, with these further arguments, and returns its first result. */
static bl_node *apply(bl_lowering *call, const char *name, bl_node *x, bl_aten_value *arguments, int count) {
    arguments[0] = tensor_value(bl_traced_new(call->trace, x, NULL));
    bl_aten_value result = bl_delegate(call, name, arguments, count);
    return bl_operand(call, result.kind == BL_ATEN_LIST ? &result.list.items[0] : &result, dtype_of(x));
}

static bl_node *normalize(bl_lowering *call, bl_node *x, int place) {
    bl_aten_value width = call->arguments[1];
    bl_aten_value arguments[] = {{0},
                                 {.kind = BL_ATEN_LIST, .list = {&width, 1}},
                                 call->arguments[place],
                                 call->arguments[place + 1],
                                 call->arguments[EPSILON]};
    return apply(call, "native_layer_norm", x, arguments, BL_COUNT_OF(arguments));
}

static void encoder_layer(bl_lowering *call) {
    const bl_traced_tensor *source = tensor_at(call, 0);
    bool norm_first = flag_at(call, NORM_FIRST);
    heads plan = read_heads(call, 1, MASK);
    bl_node *x = as_rows(call, value_at(call, 0));
    bl_node *inner = norm_first ? normalize(call, x, FIRST_NORM) : x;
    x = add(call, attend(call, &plan, (bl_node *[]){inner, inner, inner}, NULL), x);
    x = norm_first ? x : normalize(call, x, FIRST_NORM);

    inner = linear_at(call, norm_first ? normalize(call, x, SECOND_NORM) : x, WIDENING);
    bl_aten_value arguments[] = {{0}, {.kind = BL_ATEN_TEXT, .text = "none"}};
    inner = flag_at(call, USES_GELU) ? apply(call, "gelu", inner, arguments, 2)
                                     : apply(call, "relu", inner, arguments, 1);
    x = add(call, linear_at(call, inner, NARROWING), x);
    x = norm_first ? x : normalize(call, x, SECOND_NORM);
    bl_give(call, reshape(call, x, &source->shape), source->dtype, NULL);
}

/* The places of a recurrent layer's arguments. */
enum {
    INPUT_WEIGHT = 1,
    STATE_WEIGHT,
    INPUT_BIAS,
    STATE_BIAS,
    HIDDEN,
    CELL,
    REVERSED,
    PACKED_SIZES,
    MODE,
    WIDTH,
    LAYER_COUNT,
    HAS_BIASES
};

/* One direction of one layer of nn.LSTM on [length, batch, features], unrolled. */
static void long_short_term_memory(bl_lowering *call) {
    enum { LSTM_MODE = 2, MOST_STEPS = 256 };
    const bl_traced_tensor *input = tensor_at(call, 0);
    const bl_size *length = bl_size_simplify(call->shapes, input->shape.sizes[0]);
    if (call->is_differentiated)
        bl_decline(call, "eager's derivative reads a private workspace");
    if (length == NULL || !bl_size_is_constant(length) || length->value > MOST_STEPS) {
        bl_decline(call, "its sequence is long, or changes in length");
        return;
    }
    expect(call, length_at(call, PACKED_SIZES) == 0 && integer_at(call, MODE) == LSTM_MODE);
    bl_node *rows = as_rows(call, value_at(call, 0));
    bl_node *hidden = value_at(call, HIDDEN);
    bl_node *cell = value_at(call, CELL);
    bl_node **outputs = (bl_node **)bl_scratch(call, (size_t)length->value, sizeof *outputs);
    if (bl_has_failed(call))
        return;
    const bl_size *batch = input->shape.sizes[1];
    const bl_size *width = tensor_at(call, STATE_WEIGHT)->shape.sizes[1];
    bl_shape state = {2, {batch, width}};
    for (int place = INPUT_WEIGHT; place <= STATE_BIAS; place++)
        expect(call,
               same_size(call, tensor_at(call, place)->shape.sizes[0], times(call, width, fixed(call, 4))));
    if (!expect(call,
                bl_same_shape(call, &hidden->shape, &state) && bl_same_shape(call, &cell->shape, &state)))
        return;
    bl_node *bias =
        flag_at(call, HAS_BIASES) ? add(call, value_at(call, INPUT_BIAS), value_at(call, STATE_BIAS)) : NULL;
    bl_node *driven = linear(call, rows, value_at(call, INPUT_WEIGHT), bias);
    for (int64_t count = 0; count < length->value; count++) {
        int64_t step = flag_at(call, REVERSED) ? length->value - 1 - count : count;
        bl_node *all = linear(call, hidden, value_at(call, STATE_WEIGHT),
                              narrow(call, driven, 0, times(call, batch, fixed(call, step)), batch));
        bl_node *gates[4];
        for (int gate = 0; gate < 4; gate++)
            gates[gate] = narrow(call, all, 1, times(call, width, fixed(call, gate)), width);
        bl_node *admitted = multiply(call, sigmoid(call, gates[0]), unary(call, BL_OP_TANH, gates[2]));
        cell = multiply_add(call, sigmoid(call, gates[1]), cell, admitted);
        hidden = multiply(call, sigmoid(call, gates[3]), unary(call, BL_OP_TANH, cell));
        outputs[step] = bl_unsqueeze(call, hidden, 0);
    }
    bl_give(call, bl_graph_concatenate(call->graph, outputs, (int)length->value, 0), input->dtype, NULL);
    bl_give(call, hidden, input->dtype, NULL);
    bl_give(call, cell, input->dtype, NULL);
    bl_give_value(call, tensor_value(NULL));
}

const bl_aten_rule bl_layer_rules[] = {
    BL_RULE("mkldnn_rnn_layer", "TTTTTTTBLIIIBBBB", long_short_term_memory),
    BL_RULE("_native_multi_head_attention", "TTTIITTTTtBBi", multi_head_attention),
    BL_RULE("_transformer_encoder_layer_fwd", "TIITTTTBBNTTTTTTTTti", encoder_layer),
    {0},
};
