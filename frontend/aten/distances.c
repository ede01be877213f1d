/* Distances between tensors, and between all pairs of rows. */
#include "frontend/aten/builders.h"

static void distance(bl_lowering *call) {
    bl_aten_value one = {.kind = BL_ATEN_INTEGER, .integer = constant_size(call, 1)};
    bl_aten_value operands[] = {*bl_argument_at(call, "self"), *bl_argument_at(call, "other"), one};
    bl_aten_value difference = bl_delegate(call, "sub", operands, BL_COUNT_OF(operands));
    bl_aten_value arguments[] = {difference, *bl_argument_at(call, "p")};
    bl_output_value(call, bl_delegate(call, "norm", arguments, BL_COUNT_OF(arguments)));
}

static unsigned last_axis(const bl_node *x) {
    return (1U << shape_of(x).rank) >> 1;
}

/* Unlike a norm, a count of differences lets NaN through, and the greatest of none is zero. cdist's greatest
 * skips NaN. */
static void output_lengths(bl_lowering *call, bl_node *gaps) {
    double order = bl_real_at(call, "p");
    if (gaps == NULL)
        return;
    if (order == 0)
        gaps = minimum(call, unary(call, BL_OP_CEIL, absolute(call, gaps)), constant(call, gaps, 1));
    if (order == INFINITY && is_given(call, "x2"))
        gaps = fill_where(call, is_nan(call, gaps), 0, gaps);
    bl_shape shape = shape_of(gaps);
    bl_node *lengths = bl_norm(call, gaps, order == 0 || is_empty(call, &shape) ? 1 : order, last_axis(gaps));
    bl_output(call, bl_squeeze(call, lengths, last_axis(gaps)), positional_tensor(call, 0)->dtype, NULL);
}

static bool have_rows_alike(bl_lowering *call, const bl_node *left, const bl_node *right) {
    return expect(call, shape_of(left).rank >= 2 && shape_of(right).rank >= 2 &&
                            same_size(call, left->shape.sizes[left->shape.rank - 1],
                                      right->shape.sizes[right->shape.rank - 1]));
}

static void cross_distances(bl_lowering *call) {
    bl_node *left = widened_at(call, "x1"), *right = widened_at(call, "x2");
    if (have_rows_alike(call, left, right))
        output_lengths(call, subtract(call, bl_unsqueeze(call, left, left->shape.rank - 1),
                                      bl_unsqueeze(call, right, right->shape.rank - 2)));
}

/* From |a|^2 + |b|^2 - 2 a.b, as eager does for many rows. */
static void euclidean_distances(bl_lowering *call) {
    bl_node *left = value_at(call, "x1"), *right = value_at(call, "x2");
    if (is_half(dtype_of(left)))
        bl_decline(call, "eager rounds its terms to half precision");
    if (!have_rows_alike(call, left, right))
        return;
    bl_node *products = bl_batched_matmul(call, left, bl_transpose_matrices(call, right));
    bl_node *squares = add(call, sum(call, square(call, left), last_axis(left)),
                           bl_transpose_matrices(call, sum(call, square(call, right), last_axis(right))));
    bl_node *total = multiply_add(call, products, constant(call, left, -2), squares);
    bl_output(call, square_root(call, maximum(call, total, constant(call, total, 0))), left->dtype, NULL);
}

/* Pair k, counted from the last, lies in the row that has m + 1 pairs, where m (m + 1) / 2 is the last
 * triangular number up to k. */
static void distances_within(bl_lowering *call) {
    enum { WIDEST_FOR_ANY_COUNT = 16, MOST_GAPS = 1 << 16 };
    bl_node *x = widened_at(call, "self");
    if (!expect(call, shape_of(x).rank == 2))
        return;
    const bl_size *others = minus(call, x->shape.sizes[0], constant_size(call, 1));
    const bl_size *count =
        floor_quotient(call, times(call, x->shape.sizes[0], others), constant_size(call, 2));
    if (size_less(call, constant_size(call, WIDEST_FOR_ANY_COUNT), x->shape.sizes[1]))
        bl_leave_to_eager_above(call, times(call, count, x->shape.sizes[1]), constant_size(call, MOST_GAPS));
    bl_node *k = cast(call, bl_flip(call, bl_iota_along(call, count, 0, 2), 1), BL_FLOAT64);
    bl_node *m =
        unary(call, BL_OP_FLOOR,
              add_constant(call, square_root(call, add_constant(call, add(call, k, k), 0.25)), -0.5));
    bl_node *from_end = subtract(call, k, multiply_constant(call, multiply_add(call, m, m, m), 0.5));
    bl_node *last = size_node(call, others, BL_FLOAT64);
    bl_node *first_rows = cast(call, add_constant(call, subtract(call, last, m), -1), BL_INT64);
    bl_node *second_rows = cast(call, subtract(call, last, from_end), BL_INT64);
    output_lengths(
        call, subtract(call, bl_take_along(call, x, 0, first_rows), bl_take_along(call, x, 0, second_rows)));
}

const bl_aten_rule bl_distance_rules[] = {
    BL_RULE("dist", "Tensor self, Tensor other, Scalar p", distance),
    BL_RULE("_cdist_forward", "Tensor x1, Tensor x2, float p, int? compute_mode", cross_distances),
    BL_RULE("_euclidean_dist", "Tensor x1, Tensor x2", euclidean_distances),
    BL_RULE("_pdist_forward", "Tensor self, float p", distances_within),
    {0},
};
