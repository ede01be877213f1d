#include "frontend/aten/twister.h"

#include "ir/graph/control.h"
#include "support/twister.h"

static bl_node *word(bl_lowering *call, uint32_t value) {
    return bl_graph_integer(call->graph, BL_INT32, (int32_t)value);
}

static bl_node *masked(bl_lowering *call, bl_node *x, uint32_t mask) {
    return bitwise_and(call, x, word(call, mask));
}

static bl_node *exclusive_or(bl_lowering *call, bl_node *left, bl_node *right) {
    return binary(call, BL_OP_XOR, left, right);
}

static bl_node *shift_left(bl_lowering *call, bl_node *x, uint32_t count) {
    return binary(call, BL_OP_SHIFT_LEFT, x, word(call, count));
}

/* Logical, where the graph's is arithmetic. */
static bl_node *shift_right(bl_lowering *call, bl_node *x, uint32_t count) {
    return masked(call, binary(call, BL_OP_SHIFT_RIGHT, x, word(call, count)), UINT32_MAX >> count);
}

static bl_node *columns(bl_lowering *call, bl_node *x, int first, int count) {
    return narrow(call, x, 1, constant_size(call, first), constant_size(call, count));
}

static bl_node *twisted(bl_lowering *call, bl_node *own, bl_node *following, bl_node *middle) {
    bl_node *joined = bitwise_or(call, masked(call, own, BL_TWISTER_HIGH_BIT),
                                 masked(call, following, ~BL_TWISTER_HIGH_BIT));
    bl_node *if_odd = masked(call, negate(call, masked(call, following, 1)), BL_TWISTER_MATRIX);
    return exclusive_or(call, exclusive_or(call, middle, shift_right(call, joined, 1)), if_odd);
}

/* A new word depends on the new one 227 places before it, so they come in runs of that length. */
static bl_node *twist(bl_lowering *call, bl_node *old) {
    enum { RUN = BL_TWISTER_WORDS - BL_TWISTER_MIDDLE, LAST = BL_TWISTER_WORDS - 1, RUN_COUNT = 3 };
    bl_node *parts[RUN_COUNT + 1], *middle = columns(call, old, BL_TWISTER_MIDDLE, RUN);
    for (int run = 0; run < RUN_COUNT; run++) {
        int first = run * RUN, count = run + 1 < RUN_COUNT ? RUN : LAST - first;
        middle = parts[run] = twisted(call, columns(call, old, first, count),
                                      columns(call, old, first + 1, count), columns(call, middle, 0, count));
    }
    parts[RUN_COUNT] = twisted(call, columns(call, old, LAST, 1), columns(call, parts[0], 0, 1),
                               columns(call, parts[1], LAST - 2 * RUN, 1));
    return bl_has_failed(call) ? NULL : bl_graph_concatenate(call->graph, parts, RUN_COUNT + 1, 1);
}

static bl_node *tempered(bl_lowering *call, bl_node *x) {
    x = exclusive_or(call, x, shift_right(call, x, 11));
    x = exclusive_or(call, x, masked(call, shift_left(call, x, 7), BL_TWISTER_FIRST_TEMPER));
    x = exclusive_or(call, x, masked(call, shift_left(call, x, 15), BL_TWISTER_SECOND_TEMPER));
    return exclusive_or(call, x, shift_right(call, x, 18));
}

static bl_node *are_below(bl_lowering *call, bl_node *words, uint64_t limit) {
    bl_node *pair[2];
    for (int index = 0; index < 2; index++)
        pair[index] = tempered(call, bl_graph_slice(call->graph, words, 1, constant_size(call, index),
                                                    constant_size(call, BL_TWISTER_WORDS / 2), 2));
    bl_node *high = masked(call, pair[0], BL_TWISTER_HIGH_FRACTION),
            *high_limit = word(call, (uint32_t)(limit >> 32));
    /* With their top bits flipped, unsigned words compare as signed ones. */
    bl_node *is_low_below = less(call, exclusive_or(call, pair[1], word(call, BL_TWISTER_HIGH_BIT)),
                                 word(call, (uint32_t)limit ^ BL_TWISTER_HIGH_BIT));
    return less(call, high, add(call, high_limit, cast(call, is_low_below, BL_INT32)));
}

bl_node *bl_draw_from_streams(bl_lowering *call, bl_node *streams, const bl_size *count, double chance) {
    if (streams == NULL)
        return NULL;
    const bl_size *each = constant_size(call, BL_TWISTER_WORDS / 2);
    const bl_size *trips =
        floor_quotient(call, plus(call, count, minus(call, each, constant_size(call, 1))), each);
    size_t first_node = call->graph->nodes.count;
    bl_node *words = bl_graph_parameter(call->graph, BL_INT32, &streams->shape);
    bl_node *outputs[] = {twist(call, words), are_below(call, words, bl_twister_limit(chance))};
    if (bl_has_failed(call))
        return NULL;
    bl_node *loop = bl_graph_loop(call->graph, &(bl_loop_parts){.first_node = first_node,
                                                                .trip_count = trips,
                                                                .carried_count = 1,
                                                                .stacked_count = 1,
                                                                .parameters = &words,
                                                                .operands = &streams,
                                                                .outputs = outputs});
    bl_node *drawn = bl_swap_axes(call, bl_graph_result(call->graph, loop, 1), 0, 1);
    drawn = reshape(call, drawn, &(bl_shape){2, {streams->shape.sizes[0], times(call, trips, each)}});
    return narrow(call, drawn, 1, constant_size(call, 0), count);
}
