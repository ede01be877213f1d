/* Batches of small square matrices, by Gaussian elimination with partial pivoting and by Cholesky's method.
 *
 * The loop over pivots is unrolled. Values here are [rows, columns, batch], so that vectors run along the
 * batch. Whether a nearly singular matrix raises depends on eager's own rounding, so the run leaves those to
 * eager. */
#include <float.h>

#include "frontend/aten/builders.h"
#include "frontend/aten/layout.h"

enum { ROWS, COLUMNS, BATCH };
enum { LARGEST_ORDER = 12, MOST_COLUMNS = 64 };
/* Every step goes over the whole batch, where eager keeps one matrix in its cache. */
enum { LARGEST_ORDER_FOR_ANY_BATCH = 4, MOST_ELEMENTS = 1 << 15 };

/* The batch's axes of a tensor of matrices. */
static bl_shape batch_of(const bl_shape *shape) {
    return shape->rank >= 2 ? bl_without_axes(shape, 3U << (shape->rank - 2)) : (bl_shape){0};
}

static bl_shape with_sizes(bl_lowering *call, bl_shape batch, const bl_size *const *sizes, int count) {
    for (int axis = 0; axis < count; axis++)
        bl_insert_axis(call, &batch, NULL, batch.rank, sizes[axis], NULL);
    return batch;
}

/* What is computed from a value takes its layout, so this copy makes the batch dense in all that follows. The
 * spare line after each element keeps reads from being forwarded to the original. */
static bl_node *copy_batch_last(bl_lowering *call, bl_node *x) {
    enum { FEWEST_FOR_VECTORS = 4, SPARE_ELEMENTS = 16 };
    if (x == NULL || x->shape.sizes[BATCH]->hint < FEWEST_FOR_VECTORS)
        return x;
    const bl_size *const *sizes = x->shape.sizes, *zero = constant_size(call, 0),
                         *one = constant_size(call, 1);
    const bl_size *pitch = plus(call, sizes[BATCH], constant_size(call, SPARE_ELEMENTS));
    bl_shape lines = {2, {times(call, sizes[ROWS], sizes[COLUMNS]), sizes[BATCH]}};
    bl_node *memory =
        bl_graph_undefined(call->graph, x->dtype, &(bl_shape){1, {times(call, lines.sizes[0], pitch)}});
    memory = bl_graph_update(call->graph, memory, reshape(call, x, &lines), &(bl_access){zero, {pitch, one}});
    return bl_graph_view(call->graph, memory, &x->shape,
                         &(bl_access){zero, {times(call, sizes[COLUMNS], pitch), pitch, one}});
}

static bl_node *with_batch_last(bl_lowering *call, bl_node *x, const bl_shape *batch) {
    if (x == NULL || !expect(call, x->shape.rank >= 2))
        return NULL;
    if (x->dtype != BL_FLOAT32 && x->dtype != BL_FLOAT64)
        return bl_decline(call, "its matrices are not float32 or float64");
    const bl_size *const *sizes = x->shape.sizes + x->shape.rank - 2;
    if (size_less(call, constant_size(call, LARGEST_ORDER_FOR_ANY_BATCH), sizes[0]))
        bl_leave_to_eager_above(call,
                                times(call, element_count(call, batch), times(call, sizes[0], sizes[1])),
                                constant_size(call, MOST_ELEMENTS));
    bl_shape whole = with_sizes(call, *batch, sizes, 2),
             flat = {3, {element_count(call, batch), sizes[0], sizes[1]}};
    return copy_batch_last(
        call,
        bl_graph_permute(call->graph, reshape(call, broadcast(call, x, &whole), &flat), (int[]){1, 2, 0}));
}

/* A size that sets how far the loops are unrolled. */
static int unrolled_size(bl_lowering *call, const bl_node *x, int axis) {
    if (x != NULL && size_less(call, constant_size(call, LARGEST_ORDER), x->shape.sizes[axis]))
        bl_decline(call, "its matrices are large");
    return x == NULL || bl_has_failed(call) ? 0 : (int)specialize(call, x->shape.sizes[axis]);
}

static int order_of(bl_lowering *call, const bl_node *x) {
    return x != NULL && expect(call, same_size(call, x->shape.sizes[ROWS], x->shape.sizes[COLUMNS]))
               ? unrolled_size(call, x, ROWS)
               : 0;
}

static bl_node *part(bl_lowering *call, bl_node *x, int axis, int start, int count) {
    return narrow(call, x, axis, constant_size(call, start), constant_size(call, count));
}

static bl_node *element(bl_lowering *call, bl_node *x, int row, int column) {
    return part(call, part(call, x, ROWS, row, 1), COLUMNS, column, 1);
}

static bl_node *numbers_along(bl_lowering *call, const bl_node *x, int axis) {
    return cast(call, bl_iota_along(call, shape_of(x).sizes[axis], axis, 3), BL_INT32);
}

static bl_node *transposed(bl_lowering *call, bl_node *x) {
    return bl_swap_axes(call, x, ROWS, COLUMNS);
}

/* `empty` stands for no parts. */
static bl_node *join(bl_lowering *call, bl_node *const *parts, int count, int axis, bl_node *empty) {
    return count > 0 ? bl_graph_concatenate(call->graph, parts, count, axis) : empty;
}

static bl_node *identity_like(bl_lowering *call, bl_node *x) {
    bl_shape shape = shape_of(x);
    return broadcast(
        call,
        cast(call, equal(call, numbers_along(call, x, ROWS), numbers_along(call, x, COLUMNS)), dtype_of(x)),
        &shape);
}

static bl_node *diagonal_of(bl_lowering *call, bl_node *x) {
    return sum(call, zero_unless(call, cast(call, identity_like(call, x), BL_BOOL), x), 1U << ROWS);
}

/* As LAPACK leaves a matrix, the last two axes lie column by column, unless `by_rows`. */
static void output_batch_first(bl_lowering *call, bl_node *x, const bl_shape *batch, int own_rank,
                               bool by_rows) {
    if (x == NULL)
        return;
    bl_shape shape = with_sizes(call, *batch, x->shape.sizes, own_rank);
    int order[BL_MAX_RANK];
    for (int axis = 0; axis < shape.rank; axis++)
        order[axis] = by_rows || shape.rank < 2 || axis < shape.rank - 2 ? axis : 2 * shape.rank - 3 - axis;
    bl_access layout = bl_layout_ordered(call, &shape, order);
    bl_output(call, reshape(call, bl_graph_permute(call->graph, x, (int[]){2, 0, 1}), &shape), x->dtype,
              &layout);
}

static void output_matrices(bl_lowering *call, bl_node *x, const bl_shape *batch, bool by_rows) {
    output_batch_first(call, x, batch, 2, by_rows);
}

static void output_numbers(bl_lowering *call, bl_node *x, const bl_shape *batch) {
    bl_output(call, reshape(call, x, batch), dtype_of(x), NULL);
}

/* Any other `info` is left to eager. */
static void output_success(bl_lowering *call, const bl_shape *batch) {
    bl_output(call, filled(call, BL_INT32, batch, 0), BL_INT32, NULL);
}

/* A pivot that is all but cancelled, beside the elements that it came from, may be zero in eager. */
static void defer_unless_pivots_stand(bl_lowering *call, bl_node *pivots, bl_node *scales, int order) {
    double noise = 8 * order * (dtype_of(pivots) == BL_FLOAT32 ? FLT_EPSILON : DBL_EPSILON);
    bl_defer_unless(call, less(call, multiply_constant(call, scales, noise), pivots),
                    "a matrix is singular, or nearly so");
}

typedef struct elimination {
    bl_node *rows;   /* L below the diagonal and U from it on, and then the further columns. */
    bl_node *swaps;  /* A column: the row, from 0, that each was exchanged with. */
    bl_node *pivots; /* A row: U's diagonal. */
    bl_node *sign;   /* Of the permutation. */
} elimination;

/* Brings the first `count` columns to triangular form. Each step finishes one row, and goes on with the rest.
 */
static elimination eliminate(bl_lowering *call, bl_node *x, int count) {
    bl_node *rows[LARGEST_ORDER], *swaps[LARGEST_ORDER], *pivots[LARGEST_ORDER];
    int height = unrolled_size(call, x, ROWS);
    if (bl_has_failed(call) || x == NULL)
        return (elimination){0};
    bl_shape none = {3, {constant_size(call, 0), constant_size(call, 1), x->shape.sizes[BATCH]}};
    bl_node *columns = numbers_along(call, x, COLUMNS), *sign = constant(call, x, 1), *whole = x;
    for (int step = 0; step < count; step++) {
        bl_node *sizes = absolute(call, part(call, x, COLUMNS, step, 1)),
                *numbers = numbers_along(call, x, ROWS);
        bl_node *is_lesser = less(call, sizes, reduce(call, sizes, BL_OP_MAXIMUM, 1U << ROWS));
        bl_node *chosen =
            reduce(call, fill_where(call, is_lesser, height - step - 1, numbers), BL_OP_MINIMUM, 1U << ROWS);
        rows[step] = sum(call, fill_where(call, not_equal(call, numbers, chosen), -0.0, x), 1U << ROWS);
        pivots[step] = part(call, rows[step], COLUMNS, step, 1);
        swaps[step] = add_constant(call, chosen, step);
        sign = where(call, equals(call, chosen, 0), sign, negate(call, sign));
        int left = height - step - 1;
        bl_node *is_swapped = equal(call, part(call, numbers, ROWS, 1, left), chosen);
        bl_node *rest = where(call, is_swapped, part(call, x, ROWS, 0, 1), part(call, x, ROWS, 1, left));
        bl_node *leading = where(call, is_swapped, element(call, x, 0, step),
                                 part(call, part(call, x, ROWS, 1, left), COLUMNS, step, 1));
        bl_node *factors =
            where(call, equals(call, pivots[step], 0), leading, divide(call, leading, pivots[step]));
        x = where(call, greater_than(call, columns, step),
                  multiply_add(call, negate(call, factors), rows[step], rest),
                  where(call, equals(call, columns, step), factors, rest));
    }
    bl_node *finished = join(call, rows, count, ROWS, whole);
    return (elimination){
        count > 0 && count < height ? join(call, (bl_node *[]){finished, x}, 2, ROWS, NULL) : finished,
        join(call, swaps, count, ROWS, filled(call, BL_INT32, &none, 0)),
        join(call, pivots, count, COLUMNS, transposed(call, filled(call, whole->dtype, &none, 0))), sign};
}

/* For each pivot, the size of what was subtracted from its row. */
static bl_node *subtracted_from_rows(bl_lowering *call, bl_node *factors) {
    bl_node *sizes = absolute(call, factors);
    bl_node *is_lower = less(call, numbers_along(call, factors, COLUMNS), numbers_along(call, factors, ROWS));
    bl_node *of_rows = reduce(call, fill_where(call, is_lower, 0, sizes), BL_OP_MAXIMUM, 1U << COLUMNS);
    return transposed(call,
                      sum(call, multiply(call, zero_unless(call, is_lower, sizes), transposed(call, of_rows)),
                          1U << COLUMNS));
}

/* `x` may have further columns than the `count` that are eliminated. A pivot is measured against its column
 * or its row, whichever is less, so that mere scaling does not make a matrix look singular. */
static elimination eliminate_regular(bl_lowering *call, bl_node *x, int count) {
    elimination result = eliminate(call, x, count);
    bl_node *of_columns =
        reduce(call, absolute(call, part(call, x, COLUMNS, 0, count)), BL_OP_MAXIMUM, 1U << ROWS);
    bl_node *of_rows =
        subtracted_from_rows(call, part(call, part(call, result.rows, COLUMNS, 0, count), ROWS, 0, count));
    defer_unless_pivots_stand(call, absolute(call, result.pivots), minimum(call, of_columns, of_rows), count);
    return result;
}

enum { LOWER = 0, UPPER = 1, UNIT_DIAGONAL = 2 };

/* Solves `triangle` X = `x`, and reads nothing of the other triangle. */
static bl_node *substitute(bl_lowering *call, bl_node *triangle, bl_node *x, int form) {
    bl_node *rows[LARGEST_ORDER], *whole = x;
    int order = order_of(call, triangle);
    if (x == NULL || !expect(call, size_is(call, x->shape.sizes[ROWS], order)))
        return NULL;
    bl_leave_to_eager_above(call, x->shape.sizes[COLUMNS], constant_size(call, MOST_COLUMNS));
    bool is_upper = form & UPPER;
    for (int left = order - 1; left >= 0; left--) {
        int row = is_upper ? left : order - 1 - left;
        rows[row] = part(call, x, ROWS, is_upper ? left : 0, 1);
        if (!(form & UNIT_DIAGONAL))
            rows[row] = divide(call, rows[row], element(call, triangle, row, row));
        bl_node *factors =
            part(call, part(call, triangle, COLUMNS, row, 1), ROWS, is_upper ? 0 : row + 1, left);
        x = multiply_add(call, negate(call, factors), rows[row], part(call, x, ROWS, !is_upper, left));
    }
    return join(call, rows, order, ROWS, whole);
}

/* Solves `matrix` X = `x`. */
static bl_node *solve_by_elimination(bl_lowering *call, bl_node *matrix, bl_node *x) {
    int order = order_of(call, matrix);
    if (x == NULL || !expect(call, size_is(call, x->shape.sizes[ROWS], order)))
        return NULL;
    bl_node *rows =
        eliminate_regular(call, join(call, (bl_node *[]){matrix, x}, 2, COLUMNS, NULL), order).rows;
    return substitute(call, part(call, rows, COLUMNS, 0, order),
                      narrow(call, rows, COLUMNS, constant_size(call, order), x->shape.sizes[COLUMNS]),
                      UPPER);
}

static void output_factors(bl_lowering *call, const elimination *factors, const bl_shape *batch) {
    output_matrices(call, factors->rows, batch, false);
    output_batch_first(call, add_constant(call, factors->swaps, 1), batch, 1, true);
}

/* The matrices of the first argument, and their batch. */
static bl_node *read_matrices(bl_lowering *call, bl_shape *batch) {
    *batch = batch_of(&positional_tensor(call, 0)->shape);
    return with_batch_last(call, read_tensor(call, positional_tensor(call, 0)), batch);
}

/* Two tensors of matrices, over the batch that theirs broadcast to. */
typedef struct linear_system {
    bl_shape batch;
    bl_node *matrix, *right_side;
} linear_system;

/* With `left=False` the unknown is on the left, which is the same problem transposed. */
static bool is_from_right(const bl_lowering *call) {
    return is_given(call, "left") && !flag_at(call, "left");
}

static linear_system read_system(bl_lowering *call, bl_node *matrix, bl_node *right_side) {
    bl_shape own = shape_of(matrix), other = shape_of(right_side);
    linear_system result = {.batch = batch_of(&own)};
    other = batch_of(&other);
    bl_broadcast_shape(call, &result.batch, &other);
    result.matrix = with_batch_last(call, matrix, &result.batch);
    result.right_side = with_batch_last(call, right_side, &result.batch);
    if (is_from_right(call))
        result.right_side = transposed(call, result.right_side);
    return result;
}

static void inverse(bl_lowering *call) {
    bl_shape batch;
    bl_node *x = read_matrices(call, &batch);
    output_matrices(call, solve_by_elimination(call, x, identity_like(call, x)), &batch, false);
    output_success(call, &batch);
}

/* Whether eager factors a matrix or its transpose differs between releases, and its gradient must know. */
static void decline_gradient(bl_lowering *call) {
    if (call->is_differentiated)
        bl_decline(call, "its gradient takes eager's own factors");
}

static bool takes_vectors(bl_lowering *call, const bl_shape *matrices, const bl_shape *right_side) {
    bl_shape columns = bl_without_axes(matrices, (1U << matrices->rank) >> 1);
    return right_side->rank == 1 || bl_same_shape(call, &columns, right_side);
}

static void solve(bl_lowering *call) {
    const bl_shape *shape = &tensor_at(call, "B")->shape;
    bool has_vectors = takes_vectors(call, &tensor_at(call, "A")->shape, shape),
         from_right = is_from_right(call);
    bl_node *right_side =
        has_vectors ? bl_unsqueeze(call, value_at(call, "B"), shape->rank) : value_at(call, "B");
    linear_system given = read_system(call, value_at(call, "A"), right_side);
    decline_gradient(call);
    expect(call, !has_vectors || !from_right);
    bl_node *x = solve_by_elimination(call, from_right ? transposed(call, given.matrix) : given.matrix,
                                      given.right_side);
    if (has_vectors)
        output_batch_first(call, x, &given.batch, 1, false);
    else
        output_matrices(call, from_right ? transposed(call, x) : x, &given.batch, from_right);
    /* These are of A's own batch. Nothing reads them unless the operator is called by its private name. */
    bl_shape batch;
    bl_node *matrix = read_matrices(call, &batch);
    int order = order_of(call, matrix);
    elimination factors = is_empty(call, &given.batch) ? eliminate_regular(call, matrix, order)
                                                       : eliminate(call, matrix, order);
    output_factors(call, &factors, &batch);
    output_success(call, &batch);
}

enum { PLAIN, LOGARITHMIC };

static void determinant(bl_lowering *call) {
    bl_shape batch;
    bl_node *x = read_matrices(call, &batch);
    decline_gradient(call);
    int order = order_of(call, x);
    if (bl_is_contiguous(call, tensor_at(call, "A")))
        x = transposed(call, x);
    elimination factors =
        call->rule->variant == PLAIN ? eliminate(call, x, order) : eliminate_regular(call, x, order);
    bl_node *terms = call->rule->variant == PLAIN ? factors.pivots : sign_of(call, factors.pivots);
    output_numbers(call, multiply(call, reduce(call, terms, BL_OP_MULTIPLY, 1U << COLUMNS), factors.sign),
                   &batch);
    if (call->rule->variant == LOGARITHMIC)
        output_numbers(call, sum(call, logarithm(call, absolute(call, factors.pivots)), 1U << COLUMNS),
                       &batch);
    output_factors(call, &factors, &batch);
}

static int least_size(bl_lowering *call, const bl_node *x) {
    int height = unrolled_size(call, x, ROWS), width = unrolled_size(call, x, COLUMNS);
    return height < width ? height : width;
}

static void factor_lu(bl_lowering *call) {
    bl_shape batch;
    bl_node *x = read_matrices(call, &batch);
    expect(call, flag_at(call, "pivot"));
    elimination factors = eliminate_regular(call, x, least_size(call, x));
    output_factors(call, &factors, &batch);
    output_success(call, &batch);
}

/* The matrix P of A = P L U, from eager's pivots, which count from 1. */
static bl_node *permutation_of(bl_lowering *call, bl_node *pivots, const bl_shape *batch,
                               const bl_node *factors) {
    bl_shape shape = shape_of(pivots), own = bl_without_axes(&shape, (1U << shape.rank) >> 1);
    int count = least_size(call, factors), height = unrolled_size(call, factors, ROWS);
    if (bl_has_failed(call) ||
        !expect(call, shape.rank > 0 && size_is(call, shape.sizes[shape.rank - 1], count) &&
                          bl_same_shape(call, &own, batch)))
        return NULL;
    bl_require(call, bitwise_and(call, greater_than(call, pivots, 0), less_than(call, pivots, height + 1)),
               "a pivot is out of range");
    /* Follows each row of A through the exchanges. */
    bl_node *numbers = numbers_along(call, factors, ROWS), *places = numbers;
    bl_shape flat = {3, {element_count(call, batch), constant_size(call, 1), constant_size(call, count)}};
    pivots = bl_swap_axes(call, reshape(call, pivots, &flat), ROWS, BATCH);
    for (int step = 0; step < count; step++) {
        bl_node *other = add_constant(call, part(call, pivots, ROWS, step, 1), -1);
        places = where(call, equals(call, places, step), other,
                       fill_where(call, equal(call, places, other), step, places));
    }
    bl_shape result = {
        3, {constant_size(call, height), constant_size(call, height), element_count(call, batch)}};
    return broadcast(call, cast(call, equal(call, places, transposed(call, numbers)), factors->dtype),
                     &result);
}

static void unpack_lu(bl_lowering *call) {
    bl_shape batch;
    bl_node *x = read_matrices(call, &batch);
    int count = least_size(call, x);
    bl_node *empty = filled(call, dtype_of(x), &(bl_shape){1, {constant_size(call, 0)}}, 0);
    if (flag_at(call, "unpack_pivots"))
        output_matrices(call, permutation_of(call, value_at(call, "LU_pivots"), &batch, x), &batch, true);
    else
        bl_output(call, empty, dtype_of(x), NULL);
    if (!flag_at(call, "unpack_data")) {
        bl_output(call, empty, dtype_of(x), NULL);
        bl_output(call, empty, dtype_of(x), NULL);
        return;
    }
    bl_node *rows = numbers_along(call, x, ROWS), *columns = numbers_along(call, x, COLUMNS);
    bl_node *is_below = less(call, columns, rows);
    output_matrices(call, part(call, where(call, is_below, x, identity_like(call, x)), COLUMNS, 0, count),
                    &batch, true);
    output_matrices(call, part(call, fill_where(call, is_below, 0, x), ROWS, 0, count), &batch, true);
}

static void factor_and_unpack_lu(bl_lowering *call) {
    bl_aten_value yes = {.kind = BL_ATEN_BOOL, .boolean = true};
    bl_aten_value factors = bl_delegate(call, "linalg_lu_factor_ex",
                                        (bl_aten_value[]){call->arguments[0], call->arguments[1], yes}, 3);
    if (factors.kind != BL_ATEN_LIST)
        return;
    bl_aten_value parts = bl_delegate(
        call, "lu_unpack", (bl_aten_value[]){factors.list.items[0], factors.list.items[1], yes, yes}, 4);
    for (int index = 0; parts.kind == BL_ATEN_LIST && index < parts.list.count; index++)
        bl_output_value(call, parts.list.items[index]);
}

/* `matrix` times `x`, for a small matrix. */
static bl_node *apply_matrix(bl_lowering *call, bl_node *matrix, bl_node *x) {
    bl_node *terms = multiply(call, bl_unsqueeze(call, matrix, 2), bl_unsqueeze(call, x, 0));
    return bl_squeeze(call, sum(call, terms, 1U << 1), 1U << 1);
}

static void solve_lu(bl_lowering *call) {
    linear_system given = read_system(call, value_at(call, "LU"), value_at(call, "B"));
    const bl_shape *own = &tensor_at(call, "pivots")->shape;
    bl_shape columns = bl_without_axes(&tensor_at(call, "LU")->shape, 1U << own->rank);
    if (!expect(call, own->rank > 0 && bl_same_shape(call, own, &columns)))
        return;
    bl_shape shape = with_sizes(call, given.batch, own->sizes + own->rank - 1, 1);
    bl_node *x = given.right_side, *factors = given.matrix;
    bl_node *permutation =
        permutation_of(call, broadcast(call, value_at(call, "pivots"), &shape), &given.batch, factors);
    if (!expect(call, x != NULL && size_is(call, x->shape.sizes[ROWS], order_of(call, factors))))
        return;
    if (flag_at(call, "adjoint") == is_from_right(call)) {
        x = substitute(call, factors, apply_matrix(call, transposed(call, permutation), x),
                       LOWER | UNIT_DIAGONAL);
        x = substitute(call, factors, x, UPPER);
    } else {
        x = substitute(call, transposed(call, factors), x, LOWER);
        x = apply_matrix(call, permutation,
                         substitute(call, transposed(call, factors), x, UPPER | UNIT_DIAGONAL));
    }
    output_matrices(call, is_from_right(call) ? transposed(call, x) : x, &given.batch, is_from_right(call));
}

static void solve_triangular(bl_lowering *call) {
    linear_system given = read_system(call, value_at(call, "self"), value_at(call, "B"));
    bool from_right = is_from_right(call);
    int form = (flag_at(call, "upper") != from_right ? UPPER : LOWER) |
               (flag_at(call, "unitriangular") ? UNIT_DIAGONAL : 0);
    bl_node *x =
        substitute(call, from_right ? transposed(call, given.matrix) : given.matrix, given.right_side, form);
    output_matrices(call, from_right ? transposed(call, x) : x, &given.batch, false);
}

/* The older form, which also gives its matrices back. */
static void solve_triangular_and_copy(bl_lowering *call) {
    linear_system given = read_system(call, value_at(call, "A"), value_at(call, "self"));
    bool transposes = flag_at(call, "transpose");
    int form = (flag_at(call, "upper") != transposes ? UPPER : LOWER) |
               (flag_at(call, "unitriangular") ? UNIT_DIAGONAL : 0);
    bl_node *x =
        substitute(call, transposes ? transposed(call, given.matrix) : given.matrix, given.right_side, form);
    output_matrices(call, x, &given.batch, false);
    output_matrices(call, given.matrix, &given.batch, false);
}

static bl_node *as_lower(bl_lowering *call, bl_node *x) {
    return flag_at(call, "upper") ? transposed(call, x) : x;
}

/* Each step finishes one column, and goes on with the matrix below it and to its right. */
static void output_cholesky(bl_lowering *call, bl_shape *batch) {
    bl_node *whole = as_lower(call, read_matrices(call, batch)), *x = whole;
    bl_node *columns[LARGEST_ORDER], *pivots[LARGEST_ORDER];
    int order = order_of(call, x);
    for (int step = 0; step < order; step++) {
        int left = order - step - 1;
        pivots[step] = element(call, x, 0, 0);
        bl_node *column = divide(call, part(call, x, COLUMNS, 0, 1), square_root(call, pivots[step]));
        bl_node *below = part(call, column, ROWS, 1, left);
        x = multiply_add(call, negate(call, below), transposed(call, below),
                         part(call, part(call, x, ROWS, 1, left), COLUMNS, 1, left));
        columns[step] = bl_pad(call, column, (const bl_size *[]){constant_size(call, step), NULL, NULL},
                               (const bl_size *[]){NULL, NULL, NULL}, constant(call, whole, 0));
    }
    if (order > 0)
        defer_unless_pivots_stand(call, join(call, pivots, order, COLUMNS, NULL),
                                  absolute(call, diagonal_of(call, whole)), order);
    output_matrices(call, as_lower(call, join(call, columns, order, COLUMNS, whole)), batch, false);
}

static void cholesky(bl_lowering *call) {
    bl_shape batch;
    output_cholesky(call, &batch);
    if (is_given(call, "check_errors"))
        output_success(call, &batch);
}

static bl_node *solve_by_cholesky(bl_lowering *call, bl_node *factor, bl_node *x) {
    factor = as_lower(call, factor);
    return substitute(call, transposed(call, factor), substitute(call, factor, x, LOWER), UPPER);
}

static void cholesky_solve(bl_lowering *call) {
    linear_system given = read_system(call, value_at(call, "input2"), value_at(call, "self"));
    output_matrices(call, solve_by_cholesky(call, given.matrix, given.right_side), &given.batch, false);
}

static void cholesky_inverse(bl_lowering *call) {
    bl_shape batch;
    bl_node *x = read_matrices(call, &batch);
    if (order_of(call, x) > 0)
        bl_require(call, cast(call, diagonal_of(call, x), BL_BOOL), "a matrix is singular");
    output_matrices(call, solve_by_cholesky(call, x, identity_like(call, x)), &batch, false);
}

static void check_errors(bl_lowering *call) {
    bl_node *is_good = equals(call, value_at(call, "info"), 0);
    if (is_good != NULL && (is_good->op != BL_OP_CONSTANT || !is_good->constant.integer))
        bl_require(call, is_good, "a factorization has failed");
}

const bl_aten_rule bl_linear_algebra_rules[] = {
    BL_RULE("linalg_inv_ex", "Tensor A, bool check_errors", inverse),
    BL_RULE("_linalg_solve_ex", "Tensor A, Tensor B, bool left, bool check_errors", solve),
    BL_RULE("_linalg_det", "Tensor A", determinant, .variant = PLAIN),
    BL_RULE("_linalg_slogdet", "Tensor A", determinant, .variant = LOGARITHMIC),
    BL_RULE("linalg_lu_factor_ex", "Tensor A, bool pivot, bool check_errors", factor_lu),
    BL_RULE("lu_unpack", "Tensor LU_data, Tensor LU_pivots, bool unpack_data, bool unpack_pivots", unpack_lu),
    BL_RULE("linalg_lu", "Tensor A, bool pivot", factor_and_unpack_lu),
    BL_RULE("linalg_lu_solve", "Tensor LU, Tensor pivots, Tensor B, bool left, bool adjoint", solve_lu),
    BL_RULE("linalg_solve_triangular", "Tensor self, Tensor B, bool upper, bool left, bool unitriangular",
            solve_triangular),
    BL_RULE("triangular_solve", "Tensor self, Tensor A, bool upper, bool transpose, bool unitriangular",
            solve_triangular_and_copy),
    BL_RULE("linalg_cholesky_ex", "Tensor self, bool upper, bool check_errors", cholesky),
    BL_RULE("cholesky", "Tensor self, bool upper", cholesky),
    BL_RULE("cholesky_solve", "Tensor self, Tensor input2, bool upper", cholesky_solve),
    BL_RULE("cholesky_inverse", "Tensor self, bool upper", cholesky_inverse),
    BL_RULE("_linalg_check_errors", "Tensor info, str api_name, bool is_matrix", check_errors),
    {0},
};
