/* Reductions and scans. */
#include "frontend/aten/builders.h"

typedef struct reduction {
    bl_traced_tensor *self;
    unsigned axes; /* All of them, if `dim` names none. */
    bool keeps_axes;
    bl_dtype dtype; /* The one asked for, or else the tensor's. */
    bool has_dtype;
} reduction;

static reduction read_reduction(bl_lowering *call) {
    bl_traced_tensor *self = tensor_at(call, "self");
    unsigned axes = bl_axes_at(call, "dim", self->shape.rank);
    return (reduction){.self = self,
                       .axes = axes != 0 ? axes : axes_below(self->shape.rank),
                       .keeps_axes = flag_at(call, "keepdim"),
                       .dtype = dtype_at(call, "dtype", self->dtype),
                       .has_dtype = is_given(call, "dtype")};
}

static void output_reduced(bl_lowering *call, const reduction *plan, bl_node *value, bl_dtype dtype) {
    bl_output(call, plan->keeps_axes ? value : bl_squeeze(call, value, plan->axes), dtype, NULL);
}

static bl_node *converted(bl_lowering *call, bl_dtype dtype) {
    return widen(call, operand_at(call, "self", dtype));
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
    output_reduced(call, &plan, reduce(call, converted(call, dtype), combiner_of(call), plan.axes), dtype);
}

static void sum_ignoring_nan(bl_lowering *call) {
    reduction plan = read_reduction(call);
    bl_dtype dtype = accumulated_dtype(&plan);
    bl_node *x = widened_at(call, "self");
    x = round_to(call, fill_where(call, is_nan(call, x), 0, x), dtype);
    output_reduced(call, &plan, sum(call, x, plan.axes), dtype);
}

static void mean(bl_lowering *call) {
    reduction plan = read_reduction(call);
    output_reduced(call, &plan, bl_mean_over(call, converted(call, widened(plan.dtype)), plan.axes),
                   plan.dtype);
}

static void extreme(bl_lowering *call) {
    reduction plan = read_reduction(call);
    expect_elements(call, &plan);
    output_reduced(call, &plan, reduce(call, widened_at(call, "self"), combiner_of(call), plan.axes),
                   plan.dtype);
}

static void both_extremes(bl_lowering *call) {
    reduction plan = read_reduction(call);
    expect_elements(call, &plan);
    output_reduced(call, &plan, reduce(call, widened_at(call, "self"), BL_OP_MINIMUM, plan.axes), plan.dtype);
    output_reduced(call, &plan, reduce(call, widened_at(call, "self"), BL_OP_MAXIMUM, plan.axes), plan.dtype);
}

static bl_node *attains(bl_lowering *call, bl_node *x, bl_node *best) {
    return bitwise_or(call, equal(call, x, best), is_nan(call, x));
}

/* The first position, counted over the reduced axes, that holds the extreme or a NaN. */
static bl_node *locate(bl_lowering *call, const reduction *plan, bl_node *best) {
    bl_shape shape = plan->self->shape;
    for (int axis = 0; axis < shape.rank; axis++)
        if (!has_axis(plan->axes, axis))
            shape.sizes[axis] = constant_size(call, 1);
    const bl_size *count = element_count(call, &shape);
    /* int32 indices fill as many vector lanes as float32 values do. */
    bl_dtype dtype = bl_size_is_constant(count) && count->value < INT32_MAX ? BL_INT32 : BL_INT64;
    bl_node *positions = reshape(call, cast(call, bl_graph_iota(call->graph, count), dtype), &shape);
    bl_node *found =
        where(call, attains(call, widened_at(call, "self"), best), positions, size_node(call, count, dtype));
    return reduce(call, found, BL_OP_MINIMUM, plan->axes);
}

static void extreme_index(bl_lowering *call) {
    reduction plan = read_reduction(call);
    expect_elements(call, &plan);
    bl_node *best = reduce(call, widened_at(call, "self"), combiner_of(call), plan.axes);
    output_reduced(call, &plan, locate(call, &plan, best), BL_INT64);
}

static void extreme_and_index(bl_lowering *call) {
    extreme(call);
    extreme_index(call);
}

static void any_or_all(bl_lowering *call) {
    reduction plan = read_reduction(call);
    /* Unlike other reductions, these take an empty list to mean no axes. */
    if (is_given(call, "dim") && bl_argument_at(call, "dim")->kind == BL_ATEN_LIST &&
        length_at(call, "dim") == 0)
        plan.axes = 0;
    bl_node *result = reduce(call, operand_at(call, "self", BL_BOOL), combiner_of(call), plan.axes);
    output_reduced(call, &plan, result, plan.dtype == BL_UINT8 ? BL_UINT8 : BL_BOOL);
}

static void count_nonzero(bl_lowering *call) {
    reduction plan = read_reduction(call);
    output_reduced(call, &plan, sum(call, cast(call, operand_at(call, "self", BL_BOOL), BL_INT64), plan.axes),
                   BL_INT64);
}

enum { TAKES_ROOT = 1, GIVES_MEAN = 2 };

static void variance(bl_lowering *call) {
    reduction plan = read_reduction(call);
    /* In float64, as in eager, so that the squares of float32 values cannot overflow. */
    bl_node *x = operand_at(call, "self", BL_FLOAT64);
    const bl_size *count = bl_count_over(call, &plan.self->shape, plan.axes);
    double correction = is_given(call, "correction") ? bl_real_at(call, "correction") : 1;
    if (!(fabs(correction) < INT32_MAX) || is_empty(call, &plan.self->shape) ||
        !size_less(call, constant_size(call, (int64_t)floor(correction)), count)) {
        bl_decline(call, "eager warns that it has no degrees of freedom");
        return;
    }
    bl_node *centre = bl_precise_mean(call, value_at(call, "self"), plan.axes);
    bl_node *centred = subtract(call, x, centre);
    bl_node *degrees_of_freedom = add_constant(call, size_node(call, count, BL_FLOAT64), -correction);
    bl_node *spread = divide(call, sum(call, square(call, centred), plan.axes), degrees_of_freedom);
    output_reduced(call, &plan, call->rule->variant & TAKES_ROOT ? square_root(call, spread) : spread,
                   plan.dtype);
    if (call->rule->variant & GIVES_MEAN)
        output_reduced(call, &plan, centre, plan.dtype);
}

static void norm(bl_lowering *call) {
    reduction plan = read_reduction(call);
    const char *name = is_given(call, "ord") ? "ord" : "p";
    double order = is_given(call, name) ? bl_real_at(call, name) : 2;
    if (order < 0 || isinf(order))
        expect_elements(call, &plan);
    /* Eager takes no power of a lone element, so that cannot overflow. */
    bool is_lone = size_is(call, bl_count_over(call, &tensor_at(call, "self")->shape, plan.axes), 1);
    output_reduced(call, &plan, bl_norm(call, converted(call, plan.dtype), order, is_lone ? 0 : plan.axes),
                   plan.dtype);
}

static void log_sum_exp(bl_lowering *call) {
    reduction plan = read_reduction(call);
    bl_dtype dtype = is_float(plan.dtype) ? plan.dtype : call->default_dtype;
    bl_node *x = converted(call, dtype);
    bl_node *largest = bl_finite_max(call, x, plan.axes);
    bl_node *terms =
        round_to(call, exponential(call, round_to(call, subtract(call, x, largest), dtype)), dtype);
    bl_node *rest =
        round_to(call, logarithm(call, round_to(call, sum(call, terms, plan.axes), dtype)), dtype);
    output_reduced(call, &plan, add(call, rest, largest), dtype);
}

static void trace(bl_lowering *call) {
    const bl_traced_tensor *self = tensor_at(call, "self");
    bl_dtype dtype = is_float(self->dtype) ? self->dtype : BL_INT64;
    bl_shape shape = {1, {bl_size_minimum(call->shapes, self->shape.sizes[0], self->shape.sizes[1])}};
    bl_access access = {self->layout.offset, {plus(call, self->layout.strides[0], self->layout.strides[1])}};
    bl_node *diagonal = bl_graph_view(call->graph, self->storage->contents, &shape, &access);
    bl_output(call, bl_squeeze(call, sum(call, cast(call, diagonal, widened(dtype)), 1), 1), dtype, NULL);
}

static bl_node *scan(bl_lowering *call, bl_node *x, bl_op combiner) {
    int rank = shape_of(x).rank;
    if (rank == 0)
        return x;
    return bl_graph_scan(call->graph, x, bl_combiner_for(combiner, x->dtype), axis_at(call, "dim", rank));
}

static void running_total(bl_lowering *call) {
    reduction plan = read_reduction(call);
    bl_dtype dtype = call->rule->in_place ? plan.self->dtype : accumulated_dtype(&plan);
    /* Eager carries a float32 total in float64. */
    bl_node *x = cast(call, converted(call, dtype), dtype == BL_FLOAT32 ? BL_FLOAT64 : widened(dtype));
    bl_output(call, scan(call, x, combiner_of(call)), dtype, NULL);
}

/* e^(x - peak), which is 1 where both are the same infinity. */
static bl_node *relative_to_peak(bl_lowering *call, bl_node *x, bl_node *peak) {
    return exponential(call, fill_where(call, equal(call, x, peak), 0, subtract(call, x, peak)));
}

/* Hillis and Steele's scan, of sums relative to the running maximum. Each round adds what lies twice as far
 * back as the last did. */
static void running_log_sum_exp(bl_lowering *call) {
    enum { LONGEST = 1 << 14 };
    bl_node *x = widened_at(call, "self"), *peaks = scan(call, x, BL_OP_MAXIMUM);
    bl_node *totals = relative_to_peak(call, x, peaks);
    bl_shape shape = shape_of(x);
    int axis = axis_at(call, "dim", shape.rank);
    const bl_size *count = shape.rank > 0 ? shape.sizes[axis] : constant_size(call, 1);
    bl_leave_to_eager_above(call, count, constant_size(call, LONGEST));
    for (int64_t reach = 1; !bl_has_failed(call) && size_less(call, constant_size(call, reach), count);
         reach *= 2) {
        const bl_size *distance = constant_size(call, reach), *rest = minus(call, count, distance),
                      *zero = constant_size(call, 0);
        bl_node *factors = relative_to_peak(call, narrow(call, peaks, axis, zero, rest),
                                            narrow(call, peaks, axis, distance, rest));
        bl_node *parts[] = {narrow(call, totals, axis, zero, distance),
                            multiply_add(call, narrow(call, totals, axis, zero, rest), factors,
                                         narrow(call, totals, axis, distance, rest))};
        totals = bl_graph_concatenate(call->graph, parts, 2, axis);
    }
    bl_output(call, add(call, peaks, logarithm(call, totals)), tensor_at(call, "self")->dtype, NULL);
}

/* A tie gives the last index. */
static void running_extreme(bl_lowering *call) {
    const bl_shape *shape = &tensor_at(call, "self")->shape;
    int axis = axis_at(call, "dim", shape->rank);
    bl_node *x = widened_at(call, "self");
    bl_node *best = scan(call, x, combiner_of(call));
    bl_node *positions =
        bl_iota_along(call, shape->rank > 0 ? shape->sizes[axis] : constant_size(call, 1), axis, shape->rank);
    bl_output(call, best, tensor_at(call, "self")->dtype, NULL);
    bl_output(call, scan(call, zero_unless(call, attains(call, x, best), positions), BL_OP_MAXIMUM), BL_INT64,
              NULL);
}

static void assert_true(bl_lowering *call) {
    expect(call, size_is(call, element_count(call, &tensor_at(call, "self")->shape), 1));
    bl_require(call, operand_at(call, "self", BL_BOOL), "an assertion on a tensor failed");
}

/* torch.export leaves these before casts. Eager has made the test, and a trace guards dtypes and devices. */
static void assert_metadata(bl_lowering *call) {
    expect(call, !is_given(call, "size") && !is_given(call, "stride"));
}

static void sum_of_powers(bl_lowering *call) {
    reduction plan = read_reduction(call);
    double order = bl_real_at(call, "ord");
    bl_node *x = absolute(call, converted(call, plan.dtype));
    if (order != 1)
        x = order == 2 ? square(call, x) : binary(call, BL_OP_POWER, x, constant(call, x, order));
    output_reduced(call, &plan, sum(call, x, plan.axes), plan.dtype);
}

const bl_aten_rule bl_reduction_rules[] = {
    BL_RULE("sum", "Tensor self, ScalarType? dtype", accumulate, .variant = BL_OP_ADD),
    BL_RULE("sum", "Tensor self, int[]? dim, bool keepdim, ScalarType? dtype", accumulate,
            .variant = BL_OP_ADD),
    BL_RULE("prod", "Tensor self, ScalarType? dtype", accumulate, .variant = BL_OP_MULTIPLY),
    BL_RULE("prod", "Tensor self, int dim, bool keepdim, ScalarType? dtype", accumulate,
            .variant = BL_OP_MULTIPLY),
    BL_RULE("nansum", "Tensor self, int[]? dim, bool keepdim, ScalarType? dtype", sum_ignoring_nan),
    BL_RULE("mean", "Tensor self, ScalarType? dtype", mean),
    BL_RULE("mean", "Tensor self, int[]? dim, bool keepdim, ScalarType? dtype", mean),
    BL_RULE("amax", "Tensor self, int[] dim, bool keepdim", extreme, .variant = BL_OP_MAXIMUM),
    BL_RULE("amin", "Tensor self, int[] dim, bool keepdim", extreme, .variant = BL_OP_MINIMUM),
    BL_RULE("aminmax", "Tensor self, int? dim, bool keepdim", both_extremes),
    BL_RULE("max", "Tensor self", extreme, .variant = BL_OP_MAXIMUM),
    BL_RULE("max", "Tensor self, int dim, bool keepdim", extreme_and_index, .variant = BL_OP_MAXIMUM),
    BL_RULE("min", "Tensor self", extreme, .variant = BL_OP_MINIMUM),
    BL_RULE("min", "Tensor self, int dim, bool keepdim", extreme_and_index, .variant = BL_OP_MINIMUM),
    BL_RULE("argmax", "Tensor self, int? dim, bool keepdim", extreme_index, .variant = BL_OP_MAXIMUM),
    BL_RULE("argmin", "Tensor self, int? dim, bool keepdim", extreme_index, .variant = BL_OP_MINIMUM),
    BL_RULE("any", "Tensor self", any_or_all, .variant = BL_OP_OR),
    BL_RULE("any", "Tensor self, int dim, bool keepdim", any_or_all, .variant = BL_OP_OR),
    BL_RULE("any", "Tensor self, int[]? dim, bool keepdim", any_or_all, .variant = BL_OP_OR),
    BL_RULE("all", "Tensor self", any_or_all, .variant = BL_OP_AND),
    BL_RULE("all", "Tensor self, int dim, bool keepdim", any_or_all, .variant = BL_OP_AND),
    BL_RULE("all", "Tensor self, int[]? dim, bool keepdim", any_or_all, .variant = BL_OP_AND),
    BL_RULE("_is_any_true", "Tensor self", any_or_all, .variant = BL_OP_OR),
    BL_RULE("_is_all_true", "Tensor self", any_or_all, .variant = BL_OP_AND),
    BL_RULE("count_nonzero", "Tensor self, int? dim", count_nonzero),
    BL_RULE("count_nonzero", "Tensor self, int[] dim", count_nonzero),
    BL_RULE("var", "Tensor self, int[]? dim, Scalar? correction, bool keepdim", variance),
    BL_RULE("std", "Tensor self, int[]? dim, Scalar? correction, bool keepdim", variance,
            .variant = TAKES_ROOT),
    BL_RULE("var_mean", "Tensor self, int[]? dim, Scalar? correction, bool keepdim", variance,
            .variant = GIVES_MEAN),
    BL_RULE("std_mean", "Tensor self, int[]? dim, Scalar? correction, bool keepdim", variance,
            .variant = TAKES_ROOT | GIVES_MEAN),
    BL_RULE("linalg_vector_norm", "Tensor self, Scalar ord, int[]? dim, bool keepdim, ScalarType? dtype",
            norm),
    BL_RULE("norm", "Tensor self, Scalar? p", norm),
    BL_RULE("norm", "Tensor self, Scalar? p, ScalarType? dtype", norm),
    BL_RULE("norm", "Tensor self, Scalar? p, int[] dim, bool keepdim", norm),
    BL_RULE("norm", "Tensor self, Scalar? p, int[] dim, bool keepdim, ScalarType? dtype", norm),
    BL_RULE("logsumexp", "Tensor self, int[] dim, bool keepdim", log_sum_exp),
    BL_RULE("trace", "Tensor self", trace),
    BL_RULE("cumsum", "Tensor self, int dim, ScalarType? dtype", running_total, .variant = BL_OP_ADD),
    BL_RULE("cumprod", "Tensor self, int dim, ScalarType? dtype", running_total, .variant = BL_OP_MULTIPLY),
    BL_RULE("cummax", "Tensor self, int dim", running_extreme, .variant = BL_OP_MAXIMUM),
    BL_RULE("cummin", "Tensor self, int dim", running_extreme, .variant = BL_OP_MINIMUM),
    BL_RULE("_assert_async", "Tensor self", assert_true),
    BL_RULE("_assert_async", "Tensor self, str assert_msg", assert_true),
    BL_RULE("_assert_tensor_metadata",
            "Tensor a, int[]? size, int[]? stride, ScalarType? dtype, Device? device, Layout? layout",
            assert_metadata),
    BL_RULE("linalg__powsum", "Tensor self, Scalar ord, int[]? dim, bool keepdim, ScalarType? dtype",
            sum_of_powers),
    BL_RULE("logcumsumexp", "Tensor self, int dim", running_log_sum_exp),
    {0},
};
