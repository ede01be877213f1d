/* Tensors made from sizes and numbers. */
#include "frontend/aten/builders.h"
#include "frontend/aten/layout.h"

#include <stdlib.h>

/* What a factory fills its result with. The first two are the values themselves. */
enum { ZEROS, ONES, ANYTHING, ARGUMENT };

/* The value is the argument at `place`, if the variant says so. */
static bl_node *contents(bl_lowering *call, int place, bl_dtype dtype, const bl_shape *shape) {
    int variant = call->rule->variant;
    if (variant == ANYTHING)
        return bl_graph_undefined(call->graph, dtype, shape);
    if (variant != ARGUMENT)
        return filled(call, dtype, shape, variant);
    return broadcast(call, bl_checked_operand(call, &call->arguments[place], dtype), shape);
}

static int options_place(const bl_lowering *call) {
    return (int)(strstr(call->rule->signature, BL_OPTIONS) - call->rule->signature);
}

static void from_sizes(bl_lowering *call) {
    const bl_traced_tensor *self = tensor_at(call, 0);
    int options = options_place(call);
    bl_dtype dtype = self != NULL ? self->dtype : call->default_dtype;
    if (self == NULL && call->rule->variant == ARGUMENT)
        dtype = bl_result_type(call, &call->arguments[1], 1);
    dtype = bl_options_at(call, options, dtype);
    bl_shape shape = bl_shape_at(call, self != NULL ? 1 : 0);
    expect_countable(call, &shape);
    bool channels_last =
        text_is(call, options + 4, "channels_last") || text_is(call, options + 4, "channels_last_3d");
    bl_access layout = bl_layout_image(call, &shape, channels_last);
    bl_give(call, contents(call, options - 1, dtype, &shape), dtype, &layout);
}

static void from_tensor(bl_lowering *call) {
    const bl_traced_tensor *self = tensor_at(call, 0);
    int options = options_place(call);
    bl_dtype dtype = bl_options_at(call, options, self->dtype);
    bl_access layout = bl_layout_formatted(call, self, options + 4);
    bl_give(call, contents(call, 1, dtype, &self->shape), dtype, &layout);
}

static void from_strides(bl_lowering *call) {
    const bl_traced_tensor *self = tensor_at(call, 0);
    int options = options_place(call);
    bl_dtype dtype = bl_options_at(call, options, self != NULL ? self->dtype : call->default_dtype);
    bl_shape shape = bl_shape_at(call, options - 2);
    bl_shape strides = bl_shape_at(call, options - 1);
    if (expect(call, shape.rank == strides.rank))
        bl_give_tensor(call, bl_traced_new(call->trace, contents(call, 0, dtype, &shape), strides.sizes));
}

static void empty_permuted(bl_lowering *call) {
    bl_dtype dtype = bl_options_at(call, 2, call->default_dtype);
    bl_shape shape = bl_shape_at(call, 0);
    if (!expect(call, length_at(call, 1) == shape.rank))
        return;
    int order[BL_MAX_RANK];
    for (int place = 0; place < shape.rank; place++)
        order[place] = bl_wrap_axis(call, item_at(call, 1, place)->integer, shape.rank);
    bl_access layout = bl_layout_ordered(call, &shape, order);
    bl_give(call, contents(call, 0, dtype, &shape), dtype, &layout);
}

static void scalar_tensor(bl_lowering *call) {
    bl_dtype dtype = bl_options_at(call, 1, call->default_dtype);
    bl_give(call, bl_checked_operand(call, &call->arguments[0], dtype), dtype, NULL);
}

static void fill(bl_lowering *call) {
    const bl_traced_tensor *self = tensor_at(call, 0);
    bl_access layout = bl_layout_preserved(call, self);
    bl_give(call, contents(call, 1, self->dtype, &self->shape), self->dtype, &layout);
}

static void arange_of_integers(bl_lowering *call) {
    int count = options_place(call);
    bl_dtype dtype = bl_options_at(call, count, BL_INT64);
    const bl_size *start = count > 1 ? size_at(call, 0) : fixed(call, 0);
    const bl_size *step = count > 2 ? size_at(call, 2) : fixed(call, 1);
    const bl_size *distance = minus(call, size_at(call, count > 1 ? 1 : 0), start);
    const bl_size *stride = step;
    if (is_negative(call, step)) {
        distance = minus(call, fixed(call, 0), distance);
        stride = minus(call, fixed(call, 0), step);
    }
    if (!expect(call, !size_is(call, step, 0) && !is_negative(call, distance)))
        return;
    /* Eager rounds the start of each vector of halves, which is exact only for small numbers. */
    enum { EXACT_IN_HALVES = 128 };
    if (is_half(dtype) && (below(call, fixed(call, EXACT_IN_HALVES), distance) ||
                           llabs(specialize(call, start)) > EXACT_IN_HALVES))
        bl_decline(call, "it counts far in half precision");
    bl_node *values = bl_graph_iota(call->graph, over_rounding_up(call, distance, stride));
    if (!bl_size_is(step, 1))
        values = multiply(call, values, size_node(call, step, BL_INT64));
    if (!bl_size_is(start, 0))
        values = add(call, values, size_node(call, start, BL_INT64));
    bl_give(call, values, dtype, NULL);
}

static void arange_of_reals(bl_lowering *call) {
    int count = options_place(call);
    bl_dtype dtype = bl_options_at(call, count, bl_result_type(call, call->arguments, count));
    double start = count > 1 ? bl_real_at(call, 0) : 0;
    double end = bl_real_at(call, count > 1 ? 1 : 0);
    double step = count > 2 ? bl_real_at(call, 2) : 1;
    double length = ceil((end - start) / step);
    if (!is_float(dtype) && (start != trunc(start) || end != trunc(end) || step != trunc(step)))
        bl_decline(call, "it counts in fractions for an integer dtype");
    if (is_half(dtype))
        bl_decline(call, "it counts in fractions in half precision");
    if (!expect(call, length >= 0 && length < 0x1p53))
        return;
    bl_node *steps = cast(call, bl_graph_iota(call->graph, fixed(call, (int64_t)length)), BL_FLOAT64);
    bl_give(call, shift(call, scale(call, steps, step), start), dtype, NULL);
}

/* Each half counts from its own end, so that both ends are exact. */
static bl_node *evenly_spaced(bl_lowering *call, bl_dtype dtype) {
    const bl_size *count = size_at(call, 2);
    if (!is_float(dtype) || is_half(dtype) || is_negative(call, count))
        return bl_decline(call, "it spaces integers or halves");
    bl_node *start = bl_checked_operand(call, &call->arguments[0], dtype);
    bl_node *end = bl_checked_operand(call, &call->arguments[1], dtype);
    bl_node *index = bl_graph_iota(call->graph, count);
    if (size_is(call, count, 1))
        return bl_along(call, start, 0, 1);
    bl_node *last = size_node(call, minus(call, count, fixed(call, 1)), BL_INT64);
    bl_node *step = divide(call, subtract(call, end, start), cast(call, last, dtype));
    bl_node *is_early = less(call, index, size_node(call, over(call, count, fixed(call, 2)), BL_INT64));
    bl_node *steps = cast(call, choose(call, is_early, index, subtract(call, index, last)), dtype);
    return multiply_add(call, steps, step, choose(call, is_early, start, end));
}

static void linspace(bl_lowering *call) {
    bl_dtype dtype = bl_options_at(call, 3, call->default_dtype);
    bl_give(call, evenly_spaced(call, dtype), dtype, NULL);
}

static void logspace(bl_lowering *call) {
    bl_dtype dtype = bl_options_at(call, 4, call->default_dtype);
    if (!is_float(dtype) || is_half(dtype))
        bl_decline(call, "it spaces integers or halves");
    bl_node *exponents = evenly_spaced(call, BL_FLOAT64);
    bl_give(call, binary(call, BL_OP_POWER, operand_at(call, 3, BL_FLOAT64), exponents), dtype, NULL);
}

static void eye(bl_lowering *call) {
    int options = options_place(call);
    const bl_size *rows = size_at(call, 0);
    const bl_size *columns = size_at(call, options - 1);
    if (expect(call, !is_negative(call, rows) && !is_negative(call, columns)))
        bl_give(call, equal(call, bl_positions(call, rows, 0, 2), bl_positions(call, columns, 1, 2)),
                bl_options_at(call, options, call->default_dtype), NULL);
}

const bl_aten_rule bl_factory_rules[] = {
    BL_RULE("empty", "L" BL_OPTIONS "s", from_sizes, ANYTHING),
    BL_RULE("zeros", "L" BL_OPTIONS, from_sizes, ZEROS),
    BL_RULE("ones", "L" BL_OPTIONS, from_sizes, ONES),
    BL_RULE("full", "LN" BL_OPTIONS, from_sizes, ARGUMENT),
    BL_RULE("new_empty", "TL" BL_OPTIONS, from_sizes, ANYTHING),
    BL_RULE("new_zeros", "TL" BL_OPTIONS, from_sizes, ZEROS),
    BL_RULE("new_ones", "TL" BL_OPTIONS, from_sizes, ONES),
    BL_RULE("new_full", "TLN" BL_OPTIONS, from_sizes, ARGUMENT),
    BL_RULE("empty_like", "T" BL_OPTIONS "s", from_tensor, ANYTHING),
    BL_RULE("zeros_like", "T" BL_OPTIONS "s", from_tensor, ZEROS),
    BL_RULE("ones_like", "T" BL_OPTIONS "s", from_tensor, ONES),
    BL_RULE("full_like", "TN" BL_OPTIONS "s", from_tensor, ARGUMENT),
    BL_RULE("empty_strided", "LL" BL_OPTIONS, from_strides, ANYTHING),
    BL_RULE("new_empty_strided", "TLL" BL_OPTIONS, from_strides, ANYTHING),
    BL_RULE("empty_permuted", "LL" BL_OPTIONS, empty_permuted, ANYTHING),
    BL_RULE("scalar_tensor", "N" BL_OPTIONS, scalar_tensor),
    BL_RULE("fill", "TO", fill, ARGUMENT),
    BL_RULE("zero", "T", fill, ZEROS),
    BL_RULE("arange", "I" BL_OPTIONS, arange_of_integers),
    BL_RULE("arange", "II" BL_OPTIONS, arange_of_integers),
    BL_RULE("arange", "III" BL_OPTIONS, arange_of_integers),
    BL_RULE("arange", "N" BL_OPTIONS, arange_of_reals),
    BL_RULE("arange", "NN" BL_OPTIONS, arange_of_reals),
    BL_RULE("arange", "NNN" BL_OPTIONS, arange_of_reals),
    BL_RULE("linspace", "OOI" BL_OPTIONS, linspace),
    BL_RULE("logspace", "OOIN" BL_OPTIONS, logspace),
    BL_RULE("eye", "I" BL_OPTIONS, eye),
    BL_RULE("eye", "II" BL_OPTIONS, eye),
    {0},
};
