/* Discrete Fourier transforms, as one FOURIER for each axis.
 *
 * A value here has a last axis of its own for the parts of an element: two, or one if it is real. */
#include "frontend/aten/complex.h"
#include "frontend/aten/layout.h"
#include "runtime/reference/reference.h"

enum { REAL_TO_COMPLEX, COMPLEX_TO_COMPLEX, COMPLEX_TO_REAL };
/* The values of `normalization`. */
enum { UNSCALED, BY_ROOT, BY_LENGTH };
enum { LONGEST_LONE_ROW = 1 << 15 };

/* Along one axis. */
typedef struct transform {
    int kind, axis;
    bool is_inverse;
    const bl_size *length, *output_count;
    int64_t normalization;
} transform;

/* sin(2 pi position / period), exact at multiples of a quarter turn and never -0. */
static bl_node *sine_of_turns(bl_lowering *call, bl_node *position, bl_node *period) {
    bl_node *doubled = add(call, position, position);
    bl_node *halves = unary(call, BL_OP_ROUND, divide(call, doubled, period));
    bl_node *nearest = multiply(call, halves, period), *turns = multiply_constant(call, halves, 0.5);
    bl_node *rest = where(call, equal(call, turns, unary(call, BL_OP_FLOOR, turns)),
                          subtract(call, doubled, nearest), subtract(call, nearest, doubled));
    return unary(call, BL_OP_SIN, multiply(call, rest, divide(call, constant(call, period, M_PI), period)));
}

/* Each entry is one sine, whose angle counts quarters of a step. A cosine leads by a quarter turn. */
static bl_node *build_twiddles(bl_lowering *call, const bl_size *count, bl_dtype dtype) {
    bl_node *length = size_node(call, count, BL_FLOAT64);
    bl_node *steps = cast(call, bl_iota_along(call, count, 0, 2), BL_FLOAT64);
    bl_node *part = cast(call, bl_iota_along(call, constant_size(call, 2), 1, 2), BL_FLOAT64);
    bl_node *angle = multiply_add(call, one_minus(call, part), length, multiply_constant(call, steps, -4));
    return cast(call, sine_of_turns(call, angle, multiply_constant(call, length, 4)), dtype);
}

/* At a fixed length they are computed now, in a graph of their own. */
static bl_node *twiddles_of(bl_lowering *call, const bl_size *length, bl_dtype dtype) {
    if (!bl_size_is_constant(length))
        return build_twiddles(call, length, dtype);
    void *data = bl_scratch(call, 2 * (size_t)length->value, (size_t)bl_dtype_table[dtype].bytes);
    bl_lowering apart = {.graph = bl_graph_create(call->shapes), .shapes = call->shapes};
    bl_error error = {0};
    bool is_computed = data != NULL && apart.graph != NULL &&
                       bl_graph_add_output(apart.graph, build_twiddles(&apart, length, dtype)) == BL_OK &&
                       bl_reference_run(apart.graph, &(bl_run){.outputs = &data}, &error) == BL_OK;
    if (apart.graph != NULL)
        bl_graph_destroy(apart.graph);
    return is_computed
               ? bl_graph_data(call->graph, dtype, &(bl_shape){2, {length, constant_size(call, 2)}}, data)
               : bl_decline(call, "its twiddle factors could not be computed");
}

/* The axis is moved next to the parts, and back again. */
static bl_node *apply(bl_lowering *call, bl_node *x, const transform *step) {
    if (x == NULL)
        return NULL;
    int last = x->shape.rank - 2, there[BL_MAX_RANK], back[BL_MAX_RANK];
    for (int axis = 0; axis < x->shape.rank; axis++) {
        there[axis] = axis < step->axis || axis > last ? axis : axis == last ? step->axis : axis + 1;
        back[there[axis]] = axis;
    }
    x = bl_graph_fourier(call->graph, bl_graph_permute(call->graph, x, there),
                         twiddles_of(call, step->length, x->dtype), step->output_count,
                         step->kind == COMPLEX_TO_REAL ? 1 : 2, step->is_inverse);
    if (step->normalization != UNSCALED) {
        bl_node *divisor = size_node(call, step->length, BL_FLOAT64);
        divisor = step->normalization == BY_ROOT ? square_root(call, divisor) : divisor;
        x = multiply(call, x, cast(call, reciprocal(call, divisor), dtype_of(x)));
    }
    return bl_graph_permute(call->graph, x, back);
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
                       .output_count =
                           kind == REAL_TO_COMPLEX && flag_at(call, "onesided") ? distinct : length,
                       .normalization = integer_at(call, "normalization")};
}

/* Only the last of the axes has real numbers at one end. It comes first from them, and last towards them. */
static void fourier_transform(bl_lowering *call) {
    const bl_shape *shape = &tensor_at(call, "self")->shape;
    int kind = call->rule->variant, count = length_at(call, "dim"), axes[BL_MAX_RANK] = {0};
    bl_node *x = read_with_parts(call);
    if (!expect(call, count > 0 && count <= shape->rank && !is_empty(call, shape) && !is_half(dtype_of(x))))
        return;
    for (int index = 0; index < count; index++)
        axes[index] = bl_wrap_axis(call, item_at(call, "dim", index)->integer, shape->rank);
    /* A row is one thread's work here, where eager shares a lone complex one among all. */
    if (kind == COMPLEX_TO_COMPLEX && !bl_has_failed(call) &&
        element_count(call, shape) == shape->sizes[axes[0]])
        bl_leave_to_eager_above(call, shape->sizes[axes[0]], constant_size(call, LONGEST_LONE_ROW));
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
