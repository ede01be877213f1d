/* Every form of matrix product. Half precision is multiplied in float32, and rounded once. */
#include "frontend/aten/builders.h"
#include "frontend/aten/layout.h"

/* The product of two consecutive arguments, whose names differ from schema to schema. The right one may be a
 * vector. */
static bl_node *multiply_arguments(bl_lowering *call, int first) {
    bl_traced_tensor *left = positional_tensor(call, first), *right = positional_tensor(call, first + 1);
    if (left->shape.rank == 3)
        expect(call, same_size(call, left->shape.sizes[0], right->shape.sizes[0]));
    if (right->shape.rank != 1)
        return bl_batched_matmul(call, read_widened(call, left), read_widened(call, right));
    return bl_squeeze(
        call,
        bl_batched_matmul(call, read_widened(call, left), bl_unsqueeze(call, read_widened(call, right), 1)),
        1U << 1);
}

static void matmul(bl_lowering *call) {
    bl_output(call, multiply_arguments(call, 0), tensor_at(call, "self")->dtype, NULL);
}

static void integer_matmul(bl_lowering *call) {
    bl_node *left = operand_at(call, "self", BL_INT32), *right = operand_at(call, "mat2", BL_INT32);
    bl_output(call, bl_batched_matmul(call, left, right), BL_INT32, NULL);
}

static void dot(bl_lowering *call) {
    bl_traced_tensor *other = positional_tensor(call, 1);
    expect(call, bl_same_shape(call, &tensor_at(call, "self")->shape, &other->shape));
    bl_node *total = sum(call, multiply(call, widened_at(call, "self"), read_widened(call, other)), 1);
    bl_output(call, bl_squeeze(call, total, 1), tensor_at(call, "self")->dtype, NULL);
}

static bl_node *product_after_self(bl_lowering *call) {
    return multiply_arguments(call, 1);
}

/* beta * self + alpha * term. When beta is zero, even a NaN in self is left out. */
static void output_accumulated(bl_lowering *call, bl_node *term, const bl_access *layout) {
    if (term == NULL)
        return;
    const bl_traced_tensor *left_factor = positional_tensor(call, 1);
    bl_node *base = broadcast(call, operand_at(call, "self", term->dtype), &term->shape);
    if (!bl_is_constant_at(call, "alpha", 1)) {
        if (bl_real_at(call, "alpha") == 0 && left_factor->shape.rank > 1)
            bl_decline(call, "eager may skip a product that is scaled by zero");
        term = multiply(call, term, bl_checked_operand(call, bl_argument_at(call, "alpha"), term->dtype));
    }
    if (!bl_is_constant_at(call, "beta", 1)) {
        bl_node *beta = bl_checked_operand(call, bl_argument_at(call, "beta"), dtype_of(term));
        base = fill_where(call, equals(call, beta, 0), 0, multiply(call, base, beta));
    }
    bl_output(call, bl_is_constant_at(call, "beta", 0) ? term : add(call, term, base), left_factor->dtype,
              layout);
}

static void add_product(bl_lowering *call) {
    output_accumulated(call, product_after_self(call), NULL);
}

static void add_summed_products(bl_lowering *call) {
    if (is_half(tensor_at(call, "self")->dtype))
        bl_decline(call, "eager rounds after each product in the batch");
    output_accumulated(call, bl_squeeze(call, sum(call, product_after_self(call), 1), 1), NULL);
}

static void add_outer_product(bl_lowering *call) {
    const bl_traced_tensor *self = tensor_at(call, "self");
    if (self->dtype == BL_BOOL || self->dtype != tensor_at(call, "vec1")->dtype ||
        self->dtype != tensor_at(call, "vec2")->dtype)
        bl_decline(call, "its operands are bools or of several dtypes");
    bl_node *term = multiply(call, bl_unsqueeze(call, widened_at(call, "vec1"), 1), widened_at(call, "vec2"));
    bl_shape shape = shape_of(term);
    bl_access layout = bl_layout_iterated(call, &shape, self, self->shape.rank == shape.rank ? 1 : 0);
    output_accumulated(call, term, &layout);
}

static void cross(bl_lowering *call) {
    bl_shape shape = tensor_at(call, "self")->shape;
    int axis = axis_at(call, "dim", shape.rank);
    expect(call, size_is(call, shape.sizes[axis], 3) &&
                     size_is(call, tensor_at(call, "other")->shape.sizes[axis], 3));
    bl_node *left[3];
    bl_node *right[3];
    bl_node *parts[3];
    for (int index = 0; index < 3; index++) {
        left[index] =
            narrow(call, widened_at(call, "self"), axis, constant_size(call, index), constant_size(call, 1));
        right[index] =
            narrow(call, widened_at(call, "other"), axis, constant_size(call, index), constant_size(call, 1));
    }
    bl_dtype dtype = tensor_at(call, "self")->dtype;
    for (int index = 0; index < 3; index++) {
        int next = (index + 1) % 3;
        int last = (index + 2) % 3;
        parts[index] = subtract(call, round_to(call, multiply(call, left[next], right[last]), dtype),
                                round_to(call, multiply(call, left[last], right[next]), dtype));
    }
    bl_output(call, bl_graph_concatenate(call->graph, parts, 3, axis), dtype, NULL);
}

/* An operand of a contraction. It has size 1 on the axes that it lacks. */
typedef struct factor {
    bl_node *value;
    unsigned axes;
} factor;

static factor read_factor(bl_lowering *call, const char *name, const char *lacking) {
    int rank = tensor_at(call, name)->shape.rank + length_at(call, lacking);
    if (!expect(call, rank <= BL_MAX_RANK))
        return (factor){0};
    factor result = {widened_at(call, name), axes_below(rank) & ~bl_axes_at(call, lacking, rank)};
    for (int axis = 0; axis < rank; axis++)
        if (!has_axis(result.axes, axis))
            result.value = bl_unsqueeze(call, result.value, axis);
    return result;
}

/* Lists the axes of each of three groups in turn, and then the rest. */
static void order_by_groups(const unsigned *groups, int rank, int *order) {
    int count = 0;
    for (int group = 0; group <= 3; group++)
        for (int axis = 0; axis < rank; axis++)
            if (has_axis(group < 3 ? groups[group] : ~(groups[0] | groups[1] | groups[2]), axis))
                order[count++] = axis;
}

static bl_node *as_matrices(bl_lowering *call, bl_node *x, const unsigned *groups) {
    int order[BL_MAX_RANK];
    order_by_groups(groups, x->shape.rank, order);
    bl_shape shape = {.rank = 3};
    for (int group = 0; group < 3; group++)
        shape.sizes[group] = bl_count_over(call, &x->shape, groups[group]);
    return reshape(call, bl_graph_permute(call->graph, x, order), &shape);
}

/* The product, summed over these axes. */
static factor contract(bl_lowering *call, factor left, factor right, unsigned summed) {
    unsigned shared = left.axes & right.axes, inner = shared & summed;
    left.value = sum(call, left.value, summed & left.axes & ~shared);
    right.value = sum(call, right.value, summed & right.axes & ~shared);
    if (left.value == NULL || right.value == NULL ||
        !expect(call, left.value->shape.rank == right.value->shape.rank))
        return (factor){0};
    unsigned groups[] = {shared & ~summed, left.axes & ~shared & ~summed, right.axes & ~shared & ~summed};
    int rank = left.value->shape.rank, order[BL_MAX_RANK], back[BL_MAX_RANK];
    order_by_groups(groups, rank, order);
    bl_shape shape = {.rank = rank};
    for (int place = 0; place < rank; place++) {
        int axis = order[place];
        const bl_size *own = left.value->shape.sizes[axis], *other = right.value->shape.sizes[axis];
        expect(call, !has_axis(shared, axis) || same_size(call, own, other));
        shape.sizes[place] = has_axis(summed, axis)      ? constant_size(call, 1)
                             : has_axis(left.axes, axis) ? own
                                                         : other;
        back[axis] = place;
    }
    bl_node *product =
        bl_batched_matmul(call, as_matrices(call, left.value, (unsigned[]){groups[0], groups[1], inner}),
                          as_matrices(call, right.value, (unsigned[]){groups[0], inner, groups[2]}));
    return (factor){bl_graph_permute(call->graph, reshape(call, product, &shape), back),
                    groups[0] | groups[1] | groups[2]};
}

/* What `bilinear` and its gradients call. Eager takes a slice at a time, so it never holds the whole first
 * product. */
static void trilinear(bl_lowering *call) {
    enum { MOST_HELD_ELEMENTS = 1 << 22 };
    factor first = read_factor(call, "i1", "expand1"), last = read_factor(call, "i3", "expand3");
    unsigned summed = bl_axes_at(call, "sumdim", shape_of(first.value).rank);
    factor partial = contract(call, first, read_factor(call, "i2", "expand2"), summed & ~last.axes);
    bl_shape shape = shape_of(partial.value);
    bl_leave_to_eager_above(call, element_count(call, &shape), constant_size(call, MOST_HELD_ELEMENTS));
    bl_output(call, bl_squeeze(call, contract(call, partial, last, summed).value, summed),
              tensor_at(call, "i1")->dtype, NULL);
}

const bl_aten_rule bl_matmul_rules[] = {
    BL_RULE("mm", "Tensor self, Tensor mat2", matmul),
    BL_RULE("bmm", "Tensor self, Tensor mat2", matmul),
    BL_RULE("_int_mm", "Tensor self, Tensor mat2", integer_matmul),
    BL_RULE("mv", "Tensor self, Tensor vec", matmul),
    BL_RULE("dot", "Tensor self, Tensor tensor", dot),
    BL_RULE("vdot", "Tensor self, Tensor other", dot),
    BL_RULE("addmm", "Tensor self, Tensor mat1, Tensor mat2, Scalar beta, Scalar alpha", add_product),
    BL_RULE("addmv", "Tensor self, Tensor mat, Tensor vec, Scalar beta, Scalar alpha", add_product),
    BL_RULE("baddbmm", "Tensor self, Tensor batch1, Tensor batch2, Scalar beta, Scalar alpha", add_product),
    BL_RULE("addbmm", "Tensor self, Tensor batch1, Tensor batch2, Scalar beta, Scalar alpha",
            add_summed_products),
    BL_RULE("addr", "Tensor self, Tensor vec1, Tensor vec2, Scalar beta, Scalar alpha", add_outer_product),
    BL_RULE("linalg_cross", "Tensor self, Tensor other, int dim", cross),
    BL_RULE("_trilinear",
            "Tensor i1, Tensor i2, Tensor i3, int[] expand1, int[] expand2, int[] expand3, int[] sumdim, "
            "int unroll_dim",
            trilinear),
    {0},
};
