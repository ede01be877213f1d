/* Every form of matrix product. Halves are multiplied in float32, and rounded once. */
#include "frontend/aten/builders.h"
#include "frontend/aten/layout.h"

/* The product of the argument at `place` and the next. The last of them may be a vector. */
static bl_node *product_at(bl_lowering *call, int place) {
    const bl_shape *left = &tensor_at(call, place)->shape;
    const bl_shape *right = &tensor_at(call, place + 1)->shape;
    if (left->rank == 3)
        expect(call, same_size(call, left->sizes[0], right->sizes[0]));
    if (right->rank != 1)
        return bl_matrix_product(call, wide_at(call, place), wide_at(call, place + 1));
    return bl_squeeze(
        call, bl_matrix_product(call, wide_at(call, place), bl_unsqueeze(call, wide_at(call, place + 1), 1)),
        1U << 1);
}

static void product(bl_lowering *call) {
    bl_give(call, product_at(call, 0), tensor_at(call, 0)->dtype, NULL);
}

static void dot(bl_lowering *call) {
    expect(call, bl_same_shape(call, &tensor_at(call, 0)->shape, &tensor_at(call, 1)->shape));
    bl_node *total = sum(call, multiply(call, wide_at(call, 0), wide_at(call, 1)), 1);
    bl_give(call, bl_squeeze(call, total, 1), tensor_at(call, 0)->dtype, NULL);
}

/* beta * self + alpha * term. When beta is zero, even a NaN in self is left out. */
static void give_accumulated(bl_lowering *call, bl_node *term, const bl_access *layout) {
    if (term == NULL)
        return;
    bl_node *base = broadcast(call, operand_at(call, 0, term->dtype), &term->shape);
    if (!bl_always_is(call, 4, 1)) {
        if (bl_real_at(call, 4) == 0 && tensor_at(call, 1)->shape.rank > 1)
            bl_decline(call, "eager may skip a product that is scaled by zero");
        term = multiply(call, term, bl_checked_operand(call, &call->arguments[4], term->dtype));
    }
    if (!bl_always_is(call, 3, 1)) {
        bl_node *beta = bl_checked_operand(call, &call->arguments[3], dtype_of(term));
        base = replace(call, equals(call, beta, 0), 0, multiply(call, base, beta));
    }
    bl_give(call, bl_always_is(call, 3, 0) ? term : add(call, term, base), tensor_at(call, 1)->dtype, layout);
}

static void add_product(bl_lowering *call) {
    give_accumulated(call, product_at(call, 1), NULL);
}

static void add_summed_products(bl_lowering *call) {
    if (is_half(tensor_at(call, 0)->dtype))
        bl_decline(call, "eager rounds after each product in the batch");
    give_accumulated(call, bl_squeeze(call, sum(call, product_at(call, 1), 1), 1), NULL);
}

static void add_outer_product(bl_lowering *call) {
    const bl_traced_tensor *self = tensor_at(call, 0);
    if (self->dtype == BL_BOOL || self->dtype != tensor_at(call, 1)->dtype ||
        self->dtype != tensor_at(call, 2)->dtype)
        bl_decline(call, "its operands are bools or of several dtypes");
    bl_node *term = multiply(call, bl_unsqueeze(call, wide_at(call, 1), 1), wide_at(call, 2));
    bl_shape shape = shape_of(term);
    bl_access layout = bl_layout_iterated(call, &shape, self, self->shape.rank == shape.rank ? 1 : 0);
    give_accumulated(call, term, &layout);
}

static void cross(bl_lowering *call) {
    bl_shape shape = tensor_at(call, 0)->shape;
    int axis = axis_at(call, 2, shape.rank);
    expect(call,
           size_is(call, shape.sizes[axis], 3) && size_is(call, tensor_at(call, 1)->shape.sizes[axis], 3));
    bl_node *left[3];
    bl_node *right[3];
    bl_node *parts[3];
    for (int index = 0; index < 3; index++) {
        left[index] = narrow(call, wide_at(call, 0), axis, fixed(call, index), fixed(call, 1));
        right[index] = narrow(call, wide_at(call, 1), axis, fixed(call, index), fixed(call, 1));
    }
    bl_dtype dtype = tensor_at(call, 0)->dtype;
    for (int index = 0; index < 3; index++) {
        int next = (index + 1) % 3;
        int last = (index + 2) % 3;
        parts[index] = subtract(call, round_to(call, multiply(call, left[next], right[last]), dtype),
                                round_to(call, multiply(call, left[last], right[next]), dtype));
    }
    bl_give(call, bl_graph_concatenate(call->graph, parts, 3, axis), dtype, NULL);
}

const bl_aten_rule bl_product_rules[] = {
    BL_RULE("mm", "TT", product),
    BL_RULE("bmm", "TT", product),
    BL_RULE("mv", "TT", product),
    BL_RULE("dot", "TT", dot),
    BL_RULE("vdot", "TT", dot),
    BL_RULE("addmm", "TTTNN", add_product),
    BL_RULE("addmv", "TTTNN", add_product),
    BL_RULE("baddbmm", "TTTNN", add_product),
    BL_RULE("addbmm", "TTTNN", add_summed_products),
    BL_RULE("addr", "TTTNN", add_outer_product),
    BL_RULE("linalg_cross", "TTI", cross),
    {0},
};
