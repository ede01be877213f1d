/* Discrete Fourier transforms, as one matrix product for each axis. That takes n^2 steps where an FFT takes
 * n log n, so long transforms are left to eager.
 *
 * A value here has a last axis of its own for the parts of an element: two, or one if it is real. */
#include "frontend/aten/complex.h"
#include "frontend/aten/layout.h"
#include "runtime/reference/reference.h"

enum { REAL_TO_COMPLEX, COMPLEX_TO_COMPLEX, COMPLEX_TO_REAL };
/* The values of `normalization`. */
enum { UNSCALED, BY_ROOT, BY_LENGTH };

enum {
    LONGEST = 2048, /* Its angles, as whole numbers, are still exact in float32. */
    /* In multiplications: what eager's FFT costs for each number that it reads or writes, and for a call. */
    EAGER_REAL_COST = 24,
    EAGER_COMPLEX_COST = 12,
    EAGER_CALL_COST = 600000,
    MOVE_COST = 30, /* Ours, for a number on another axis than the last. */
    /* A matrix is read at the cost of this many rows, or computed from a symbolic length at the next. */
    ROWS_TO_READ = 8,
    ROWS_TO_COMPUTE = 150,
};

/* Along one axis. */
typedef struct transform {
    int kind, axis;
    bool is_inverse;
    const bl_size *length, *input_count, *output_count;
    int64_t normalization;
} transform;

static int input_parts(const transform *step) {
    return step->kind == REAL_TO_COMPLEX ? 1 : 2;
}

static int output_parts(const transform *step) {
    return step->kind == COMPLEX_TO_REAL ? 1 : 2;
}

/* sin(2 pi position / period), exact at multiples of a quarter turn and never -0. */
static bl_node *sine_of_turns(bl_lowering *call, bl_node *position, bl_node *period) {
    bl_node *doubled = add(call, position, position);
    bl_node *halves = unary(call, BL_OP_ROUND, divide(call, doubled, period));
    bl_node *nearest = multiply(call, halves, period), *turns = multiply_constant(call, halves, 0.5);
    bl_node *rest = where(call, equal(call, turns, unary(call, BL_OP_FLOOR, turns)),
                          subtract(call, doubled, nearest), subtract(call, nearest, doubled));
    return unary(call, BL_OP_SIN, multiply(call, rest, divide(call, constant(call, period, M_PI), period)));
}

/* For each row or column of the matrix, which element it belongs to. `part` gets which part of that. */
static bl_node *elements_along(bl_lowering *call, const bl_size *count, int parts, int axis, bl_dtype dtype,
                               bl_node **part) {
    bl_node *numbers = bl_iota_along(call, times(call, count, constant_size(call, parts)), axis, 2);
    numbers = cast(call, cast(call, numbers, BL_INT32), dtype);
    bl_node *elements = unary(call, BL_OP_FLOOR, multiply_constant(call, numbers, 1.0 / parts));
    *part = subtract(call, numbers, multiply_constant(call, elements, parts));
    return elements;
}

/* A row for each input number, and a column for each output. With angles in quarter turns, each entry is one
 * sine: a cosine leads by one, an imaginary input turns the product by one more, and an imaginary output
 * looks at it one back. */
static bl_node *build_matrix(bl_lowering *call, const transform *step, bl_dtype dtype) {
    bl_node *length = size_node(call, step->length, dtype), *input_part, *output_part;
    bl_node *input = elements_along(call, step->input_count, input_parts(step), 0, dtype, &input_part);
    bl_node *output = elements_along(call, step->output_count, output_parts(step), 1, dtype, &output_part);
    bl_node *quarters = subtract(call, add_constant(call, input_part, 1), output_part);
    bl_node *angle = multiply(call, multiply_constant(call, input, step->is_inverse ? 4 : -4), output);
    bl_node *entries =
        sine_of_turns(call, multiply_add(call, quarters, length, angle), multiply_constant(call, length, 4));
    if (step->kind == COMPLEX_TO_REAL) {
        /* A frequency stands for its mirror image too, unless it is its own. */
        bl_node *is_single =
            bitwise_or(call, equals(call, input, 0), equal(call, add(call, input, input), length));
        entries = where(call, is_single, entries, add(call, entries, entries));
    }
    if (step->normalization == UNSCALED)
        return entries;
    return divide(call, entries, step->normalization == BY_ROOT ? square_root(call, length) : length);
}

/* At a fixed length it is computed now, in a graph of its own. */
static bl_node *matrix_of(bl_lowering *call, const transform *step, bl_dtype dtype, const bl_shape *shape) {
    if (!bl_size_is_constant(step->length))
        return build_matrix(call, step, dtype);
    void *data = bl_scratch(call, (size_t)specialize(call, element_count(call, shape)),
                            (size_t)bl_dtype_table[dtype].bytes);
    bl_lowering apart = {.graph = bl_graph_create(call->shapes), .shapes = call->shapes};
    bl_error error = {0};
    bool is_computed = data != NULL && apart.graph != NULL &&
                       bl_graph_add_output(apart.graph, cast(&apart, build_matrix(&apart, step, BL_FLOAT64),
                                                             dtype)) == BL_OK &&
                       bl_reference_run(apart.graph, &(bl_run){.outputs = &data}, &error) == BL_OK;
    if (apart.graph != NULL)
        bl_graph_destroy(apart.graph);
    return is_computed ? bl_graph_data(call->graph, dtype, shape, data)
                       : bl_decline(call, "its matrix could not be built");
}

static void weigh_against_eager(bl_lowering *call, const transform *step, const bl_size *rows,
                                const bl_shape *matrix) {
    int extra_rows = bl_size_is_constant(step->length) ? ROWS_TO_READ : ROWS_TO_COMPUTE;
    int number_cost = (step->kind == COMPLEX_TO_COMPLEX ? EAGER_COMPLEX_COST : EAGER_REAL_COST) -
                      (step->axis == tensor_at(call, "self")->shape.rank - 1 ? 0 : MOVE_COST);
    const bl_size *ours =
        times(call, element_count(call, matrix), plus(call, rows, constant_size(call, extra_rows)));
    const bl_size *numbers = times(call, rows, plus(call, matrix->sizes[0], matrix->sizes[1]));
    const bl_size *eagers = plus(call, times(call, numbers, constant_size(call, number_cost)),
                                 constant_size(call, EAGER_CALL_COST / length_at(call, "dim")));
    if (size_less(call, constant_size(call, LONGEST), step->length))
        bl_decline(call, "it is long");
    else
        bl_leave_to_eager_above(call, ours, eagers);
}

/* The axis is moved next to the parts, and back again. */
static bl_node *apply(bl_lowering *call, bl_node *x, const transform *step) {
    if (x == NULL)
        return NULL;
    int last = x->shape.rank - 2;
    x = bl_swap_axes(call, x, step->axis, last);
    bl_shape result = shape_of(x);
    bl_shape rows = {2,
                     {bl_count_over(call, &result, axes_below(last)),
                      times(call, step->input_count, constant_size(call, input_parts(step)))}};
    bl_shape matrix = {
        2, {rows.sizes[1], times(call, step->output_count, constant_size(call, output_parts(step)))}};
    weigh_against_eager(call, step, rows.sizes[0], &matrix);
    if (bl_has_failed(call))
        return NULL;
    result.sizes[last] = step->output_count;
    result.sizes[last + 1] = constant_size(call, output_parts(step));
    x = bl_batched_matmul(call, reshape(call, x, &rows), matrix_of(call, step, dtype_of(x), &matrix));
    return bl_swap_axes(call, reshape(call, x, &result), step->axis, last);
}

static void sort_by_falling_stride(bl_lowering *call, const bl_access *layout, int *axes, int count) {
    for (int next = 1; next < count; next++) {
        int axis = axes[next], place = next;
        for (; place > 0 && size_less(call, layout->strides[axes[place - 1]], layout->strides[axis]); place--)
            axes[place] = axes[place - 1];
        axes[place] = axis;
    }
}

/* Eager's order of a result's axes, outermost first: the others by the input's strides, then `axes`, of which
 * the first `sorted_count` are by strides too. */
static void order_like_eager(bl_lowering *call, const bl_access *input, int rank, const int *axes, int count,
                             int sorted_count, int *order) {
    unsigned transformed = 0;
    for (int index = 0; index < count; index++) {
        transformed |= 1U << axes[index];
        order[rank - count + index] = axes[index];
    }
    int other_count = 0;
    for (int axis = 0; axis < rank; axis++)
        if (!has_axis(transformed, axis))
            order[other_count++] = axis;
    sort_by_falling_stride(call, input, order, other_count);
    sort_by_falling_stride(call, input, order + other_count, sorted_count);
}

static void output_transformed(bl_lowering *call, bl_node *x, const int *axes, int count) {
    const bl_traced_tensor *self = tensor_at(call, "self");
    int kind = call->rule->variant, rank = self->shape.rank, order[BL_MAX_RANK];
    bl_access input = self->layout;
    if (kind == COMPLEX_TO_REAL && count > 1) {
        order_like_eager(call, &input, rank, axes, count - 1, count - 1, order);
        input = bl_layout_ordered(call, &self->shape, order);
        axes += count - 1;
        count = 1;
    }
    order_like_eager(call, &input, rank, axes, count, count - (kind == REAL_TO_COMPLEX), order);
    order[rank] = rank;
    bl_shape shape = bl_without_axes(&x->shape, 1U << rank);
    bl_access layout = bl_layout_ordered(call, &shape, order);
    bl_dtype dtype = kind == COMPLEX_TO_REAL ? x->dtype : bl_dtype_with_parts(x->dtype);
    bl_output_tensor(call, bl_traced_over_as(call->trace, dtype, bl_graph_permute(call->graph, x, order),
                                             &shape, &layout));
}

static bl_node *read_with_parts(bl_lowering *call) {
    bl_aten_value self = *bl_argument_at(call, "self");
    if (call->rule->variant == REAL_TO_COMPLEX)
        return bl_unsqueeze(call, read_tensor(call, self.tensor), self.tensor->shape.rank);
    if (bl_dtype_is_conjugate(self.tensor->dtype))
        return bl_decline(call, "it takes a conjugate view");
    self = bl_delegate(call, "view_as_real", &self, 1);
    return read_tensor(call, as_tensor(&self));
}

static transform describe_transform(bl_lowering *call, int kind, int axis) {
    const bl_size *size = tensor_at(call, "self")->shape.sizes[axis];
    const bl_size *length =
        bl_size_simplify(call->shapes, kind == COMPLEX_TO_REAL ? size_at(call, "last_dim_size") : size);
    /* The other frequencies of a real signal mirror these. */
    const bl_size *distinct =
        plus(call, floor_quotient(call, length, constant_size(call, 2)), constant_size(call, 1));
    if (kind == COMPLEX_TO_REAL)
        expect(call, size_less(call, constant_size(call, 0), length) && same_size(call, size, distinct));
    return (transform){.kind = kind,
                       .axis = axis,
                       .is_inverse = call->rule->variant != REAL_TO_COMPLEX && !flag_at(call, "forward"),
                       .length = length,
                       .input_count = kind == COMPLEX_TO_REAL ? distinct : length,
                       .output_count =
                           kind == REAL_TO_COMPLEX && flag_at(call, "onesided") ? distinct : length,
                       .normalization = integer_at(call, "normalization")};
}

/* Only the last of the axes has real numbers at one end. It comes first from them, and last towards them. */
static void fourier_transform(bl_lowering *call) {
    const bl_shape *shape = &tensor_at(call, "self")->shape;
    int kind = call->rule->variant, count = length_at(call, "dim"), axes[BL_MAX_RANK];
    bl_node *x = read_with_parts(call);
    if (!expect(call, count > 0 && count <= shape->rank && !is_empty(call, shape) && !is_half(dtype_of(x))))
        return;
    for (int index = 0; index < count; index++)
        axes[index] = bl_wrap_axis(call, item_at(call, "dim", index)->integer, shape->rank);
    for (int done = 0; done < count && !bl_has_failed(call); done++) {
        int index = kind == COMPLEX_TO_REAL ? done : count - 1 - done;
        transform step =
            describe_transform(call, index == count - 1 ? kind : COMPLEX_TO_COMPLEX, axes[index]);
        x = bl_has_failed(call) ? NULL : apply(call, x, &step);
    }
    if (!bl_has_failed(call) && x != NULL)
        output_transformed(call, x, axes, count);
}

const bl_aten_rule bl_fourier_rules[] = {
    BL_RULE("_fft_r2c", "Tensor self, int[] dim, int normalization, bool onesided", fourier_transform,
            .variant = REAL_TO_COMPLEX),
    BL_RULE("_fft_c2c", "Tensor self, int[] dim, int normalization, bool forward", fourier_transform,
            .variant = COMPLEX_TO_COMPLEX, .flags = BL_RULE_COMPLEX),
    BL_RULE("_fft_c2r", "Tensor self, int[] dim, int normalization, int last_dim_size", fourier_transform,
            .variant = COMPLEX_TO_REAL, .flags = BL_RULE_COMPLEX),
    {0},
};
