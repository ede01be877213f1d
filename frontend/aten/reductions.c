/* Reductions and scans. */
#include "frontend/aten/builders.h"

typedef struct reduction {
    bl_traced_tensor *self;
    unsigned axes;
    bool keeps_axes;
    bl_dtype dtype; /* The one asked for, or else the tensor's. */
    bool has_dtype;
} reduction;

/* The signature says where the axes, keepdim and dtype are. No axes means all of them. */
static reduction read_reduction(bl_lowering *call) {
    bl_traced_tensor *self = tensor_at(call, 0);
    reduction plan = {.self = self, .dtype = self->dtype};
    for (int place = 1; place < call->argument_count; place++) {
        char letter = call->rule->signature[place];
        if (strchr("IiLl", letter) != NULL) {
            plan.axes = bl_axes_at(call, place, self->shape.rank);
        } else if (letter == 'B') {
            plan.keeps_axes = flag_at(call, place);
        } else if (letter == 'd' && is_given(call, place)) {
            plan.dtype = dtype_at(call, place, self->dtype);
            plan.has_dtype = true;
        }
    }
    if (plan.axes == 0)
        plan.axes = axes_below(self->shape.rank);
    return plan;
}

static void give_reduced(bl_lowering *call, const reduction *plan, bl_node *value, bl_dtype dtype) {
    bl_give(call, plan->keeps_axes ? value : bl_squeeze(call, value, plan->axes), dtype, NULL);
}

static bl_node *converted(bl_lowering *call, bl_dtype dtype) {
    return widen(call, operand_at(call, 0, dtype));
}

static bl_dtype accumulated_dtype(const reduction *plan) {
    return plan->has_dtype || is_float(plan->dtype) ? plan->dtype : BL_INT64;
}

static void expect_elements(bl_lowering *call, const reduction *plan) {
    bl_shape reduced = bl_without_axes(&plan->self->shape, ~plan->axes);
    expect(call, !is_empty(call, &reduced));
}

static bl_op combiner_of(const bl_lowering *call) {
    return (bl_op)call->rule->variant;
}

static void accumulate(bl_lowering *call) {
    reduction plan = read_reduction(call);
    bl_dtype dtype = accumulated_dtype(&plan);
    if (is_half(dtype) && combiner_of(call) == BL_OP_MULTIPLY)
        bl_decline(call, "eager rounds after each factor");
    give_reduced(call, &plan, reduce(call, converted(call, dtype), combiner_of(call), plan.axes), dtype);
}

static void sum_ignoring_nan(bl_lowering *call) {
    reduction plan = read_reduction(call);
    bl_dtype dtype = accumulated_dtype(&plan);
    bl_node *x = wide_at(call, 0);
    x = round_to(call, replace(call, is_nan(call, x), 0, x), dtype);
    give_reduced(call, &plan, sum(call, x, plan.axes), dtype);
}

static void mean(bl_lowering *call) {
    reduction plan = read_reduction(call);
    give_reduced(call, &plan, bl_average(call, converted(call, widened(plan.dtype)), plan.axes), plan.dtype);
}

static void extreme(bl_lowering *call) {
    reduction plan = read_reduction(call);
    expect_elements(call, &plan);
    give_reduced(call, &plan, reduce(call, wide_at(call, 0), combiner_of(call), plan.axes), plan.dtype);
}

static void both_extremes(bl_lowering *call) {
    reduction plan = read_reduction(call);
    expect_elements(call, &plan);
    give_reduced(call, &plan, reduce(call, wide_at(call, 0), BL_OP_MINIMUM, plan.axes), plan.dtype);
    give_reduced(call, &plan, reduce(call, wide_at(call, 0), BL_OP_MAXIMUM, plan.axes), plan.dtype);
}

static bl_node *attains(bl_lowering *call, bl_node *x, bl_node *best) {
    return either(call, equal(call, x, best), is_nan(call, x));
}

/* The first position, counted over the reduced axes, that holds the extreme or a NaN. */
static bl_node *locate(bl_lowering *call, const reduction *plan, bl_node *best) {
    bl_shape shape = plan->self->shape;
    for (int axis = 0; axis < shape.rank; axis++)
        if (!has_axis(plan->axes, axis))
            shape.sizes[axis] = fixed(call, 1);
    const bl_size *count = element_count(call, &shape);
    /* Narrow indices fill as many lanes as the values do. */
    bl_dtype dtype = bl_size_is_constant(count) && count->value < INT32_MAX ? BL_INT32 : BL_INT64;
    bl_node *positions = reshape(call, cast(call, bl_graph_iota(call->graph, count), dtype), &shape);
    bl_node *found =
        choose(call, attains(call, wide_at(call, 0), best), positions, size_node(call, count, dtype));
    return reduce(call, found, BL_OP_MINIMUM, plan->axes);
}

static void extreme_index(bl_lowering *call) {
    reduction plan = read_reduction(call);
    expect_elements(call, &plan);
    bl_node *best = reduce(call, wide_at(call, 0), combiner_of(call), plan.axes);
    give_reduced(call, &plan, locate(call, &plan, best), BL_INT64);
}

static void extreme_and_index(bl_lowering *call) {
    extreme(call);
    extreme_index(call);
}

static void truth(bl_lowering *call) {
    reduction plan = read_reduction(call);
    /* Here alone, an empty list means no axes. */
    if (is_given(call, 1) && call->arguments[1].kind == BL_ATEN_LIST && length_at(call, 1) == 0)
        plan.axes = 0;
    bl_node *result = reduce(call, operand_at(call, 0, BL_BOOL), combiner_of(call), plan.axes);
    give_reduced(call, &plan, result, plan.dtype == BL_UINT8 ? BL_UINT8 : BL_BOOL);
}

static void count_nonzero(bl_lowering *call) {
    reduction plan = read_reduction(call);
    give_reduced(call, &plan, sum(call, cast(call, operand_at(call, 0, BL_BOOL), BL_INT64), plan.axes),
                 BL_INT64);
}

enum { TAKES_ROOT = 1, GIVES_MEAN = 2 };

static void variance(bl_lowering *call) {
    reduction plan = read_reduction(call);
    /* In float64, as in eager, so that the squares of float32 values cannot overflow. */
    bl_node *x = operand_at(call, 0, BL_FLOAT64);
    const bl_size *count = bl_count_over(call, &plan.self->shape, plan.axes);
    double correction = is_given(call, 2) ? bl_real_at(call, 2) : 1;
    if (!(fabs(correction) < INT32_MAX) || is_empty(call, &plan.self->shape) ||
        !below(call, fixed(call, (int64_t)floor(correction)), count)) {
        bl_decline(call, "eager warns that it has no degrees of freedom");
        return;
    }
    bl_node *centre = bl_precise_average(call, value_at(call, 0), plan.axes);
    bl_node *centred = subtract(call, x, centre);
    bl_node *freedom = shift(call, size_node(call, count, BL_FLOAT64), -correction);
    bl_node *spread = divide(call, sum(call, square(call, centred), plan.axes), freedom);
    give_reduced(call, &plan, call->rule->variant & TAKES_ROOT ? square_root(call, spread) : spread,
                 plan.dtype);
    if (call->rule->variant & GIVES_MEAN)
        give_reduced(call, &plan, centre, plan.dtype);
}

static void norm(bl_lowering *call) {
    reduction plan = read_reduction(call);
    double order = is_given(call, 1) ? bl_real_at(call, 1) : 2;
    if (order < 0 || isinf(order))
        expect_elements(call, &plan);
    give_reduced(call, &plan, bl_norm(call, converted(call, plan.dtype), order, plan.axes), plan.dtype);
}

static void distance(bl_lowering *call) {
    bl_aten_value one = {.kind = BL_ATEN_INTEGER, .integer = fixed(call, 1)};
    bl_aten_value operands[] = {call->arguments[0], call->arguments[1], one};
    bl_aten_value difference = bl_delegate(call, "sub", operands, BL_COUNT_OF(operands));
    bl_aten_value arguments[] = {difference, call->arguments[2]};
    bl_give_value(call, bl_delegate(call, "norm", arguments, BL_COUNT_OF(arguments)));
}

static void pairwise_distances(bl_lowering *call) {
    bl_node *left = wide_at(call, 0);
    bl_node *right = wide_at(call, 1);
    if (!expect(call, shape_of(left).rank >= 2 && shape_of(right).rank >= 2 &&
                          !is_empty(call, &left->shape) &&
                          same_size(call, left->shape.sizes[left->shape.rank - 1],
                                    right->shape.sizes[right->shape.rank - 1])))
        return;
    if (bl_real_at(call, 2) == 0)
        bl_decline(call, "it counts differences");
    bl_node *gaps = subtract(call, bl_unsqueeze(call, left, left->shape.rank - 1),
                             bl_unsqueeze(call, right, right->shape.rank - 2));
    unsigned last = (1U << shape_of(gaps).rank) >> 1;
    bl_give(call, bl_squeeze(call, bl_norm(call, gaps, bl_real_at(call, 2), last), last),
            tensor_at(call, 0)->dtype, NULL);
}

static void log_sum_exp(bl_lowering *call) {
    reduction plan = read_reduction(call);
    bl_dtype dtype = is_float(plan.dtype) ? plan.dtype : call->default_dtype;
    bl_node *x = converted(call, dtype);
    bl_node *peak = bl_finite_peak(call, x, plan.axes);
    bl_node *terms = round_to(call, exponential(call, round_to(call, subtract(call, x, peak), dtype)), dtype);
    bl_node *rest =
        round_to(call, logarithm(call, round_to(call, sum(call, terms, plan.axes), dtype)), dtype);
    give_reduced(call, &plan, add(call, rest, peak), dtype);
}

static void trace(bl_lowering *call) {
    const bl_traced_tensor *self = tensor_at(call, 0);
    bl_dtype dtype = is_float(self->dtype) ? self->dtype : BL_INT64;
    bl_shape shape = {1, {bl_size_minimum(call->shapes, self->shape.sizes[0], self->shape.sizes[1])}};
    bl_access access = {self->layout.offset, {plus(call, self->layout.strides[0], self->layout.strides[1])}};
    bl_node *diagonal = bl_graph_view(call->graph, self->storage->contents, &shape, &access);
    bl_give(call, bl_squeeze(call, sum(call, cast(call, diagonal, widened(dtype)), 1), 1), dtype, NULL);
}

static bl_node *scan(bl_lowering *call, bl_node *x, bl_op combiner) {
    int rank = shape_of(x).rank;
    if (rank == 0)
        return x;
    return bl_graph_scan(call->graph, x, bl_combiner_for(combiner, x->dtype), axis_at(call, 1, rank));
}

static void running_total(bl_lowering *call) {
    reduction plan = read_reduction(call);
    bl_dtype dtype = call->rule->in_place ? plan.self->dtype : accumulated_dtype(&plan);
    /* Eager carries a float32 total in float64. */
    bl_node *x = cast(call, converted(call, dtype), dtype == BL_FLOAT32 ? BL_FLOAT64 : widened(dtype));
    bl_give(call, scan(call, x, combiner_of(call)), dtype, NULL);
}

/* Among equals, the index is that of the last. */
static void running_extreme(bl_lowering *call) {
    const bl_shape *shape = &tensor_at(call, 0)->shape;
    int axis = axis_at(call, 1, shape->rank);
    bl_node *x = wide_at(call, 0);
    bl_node *best = scan(call, x, combiner_of(call));
    bl_node *positions =
        bl_positions(call, shape->rank > 0 ? shape->sizes[axis] : fixed(call, 1), axis, shape->rank);
    bl_give(call, best, tensor_at(call, 0)->dtype, NULL);
    bl_give(call, scan(call, keep(call, attains(call, x, best), positions), BL_OP_MAXIMUM), BL_INT64, NULL);
}

static void assert_true(bl_lowering *call) {
    expect(call, size_is(call, element_count(call, &tensor_at(call, 0)->shape), 1));
    bl_require(call, operand_at(call, 0, BL_BOOL), "an assertion on a tensor failed");
}

static void sum_of_powers(bl_lowering *call) {
    reduction plan = read_reduction(call);
    double order = bl_real_at(call, 1);
    bl_node *x = absolute(call, converted(call, plan.dtype));
    if (order != 1)
        x = order == 2 ? square(call, x) : binary(call, BL_OP_POWER, x, constant(call, x, order));
    give_reduced(call, &plan, sum(call, x, plan.axes), plan.dtype);
}

const bl_aten_rule bl_reduction_rules[] = {
    BL_RULE("sum", "Td", accumulate, BL_OP_ADD),
    BL_RULE("sum", "TlBd", accumulate, BL_OP_ADD),
    BL_RULE("prod", "Td", accumulate, BL_OP_MULTIPLY),
    BL_RULE("prod", "TIBd", accumulate, BL_OP_MULTIPLY),
    BL_RULE("nansum", "TlBd", sum_ignoring_nan),
    BL_RULE("mean", "Td", mean),
    BL_RULE("mean", "TlBd", mean),
    BL_RULE("amax", "TLB", extreme, BL_OP_MAXIMUM),
    BL_RULE("amin", "TLB", extreme, BL_OP_MINIMUM),
    BL_RULE("aminmax", "TiB", both_extremes),
    BL_RULE("max", "T", extreme, BL_OP_MAXIMUM),
    BL_RULE("max", "TIB", extreme_and_index, BL_OP_MAXIMUM),
    BL_RULE("min", "T", extreme, BL_OP_MINIMUM),
    BL_RULE("min", "TIB", extreme_and_index, BL_OP_MINIMUM),
    BL_RULE("argmax", "TiB", extreme_index, BL_OP_MAXIMUM),
    BL_RULE("argmin", "TiB", extreme_index, BL_OP_MINIMUM),
    BL_RULE("any", "T", truth, BL_OP_OR),
    BL_RULE("any", "TIB", truth, BL_OP_OR),
    BL_RULE("any", "TlB", truth, BL_OP_OR),
    BL_RULE("all", "T", truth, BL_OP_AND),
    BL_RULE("all", "TIB", truth, BL_OP_AND),
    BL_RULE("all", "TlB", truth, BL_OP_AND),
    BL_RULE("_is_any_true", "T", truth, BL_OP_OR),
    BL_RULE("_is_all_true", "T", truth, BL_OP_AND),
    BL_RULE("count_nonzero", "Ti", count_nonzero),
    BL_RULE("count_nonzero", "TL", count_nonzero),
    BL_RULE("var", "TlnB", variance),
    BL_RULE("std", "TlnB", variance, TAKES_ROOT),
    BL_RULE("var_mean", "TlnB", variance, GIVES_MEAN),
    BL_RULE("std_mean", "TlnB", variance, TAKES_ROOT | GIVES_MEAN),
    BL_RULE("linalg_vector_norm", "TNlBd", norm),
    BL_RULE("norm", "Tn", norm),
    BL_RULE("norm", "Tnd", norm),
    BL_RULE("norm", "TnLB", norm),
    BL_RULE("norm", "TnLBd", norm),
    BL_RULE("dist", "TTN", distance),
    BL_RULE("_cdist_forward", "TTNi", pairwise_distances),
    BL_RULE("logsumexp", "TLB", log_sum_exp),
    BL_RULE("trace", "T", trace),
    BL_RULE("cumsum", "TId", running_total, BL_OP_ADD),
    BL_RULE("cumprod", "TId", running_total, BL_OP_MULTIPLY),
    BL_RULE("cummax", "TI", running_extreme, BL_OP_MAXIMUM),
    BL_RULE("cummin", "TI", running_extreme, BL_OP_MINIMUM),
    BL_RULE("_assert_async", "T", assert_true),
    BL_RULE("_assert_async", "TS", assert_true),
    BL_RULE("linalg__powsum", "TNlBd", sum_of_powers),
    {0},
};
