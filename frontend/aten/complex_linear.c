/* Operators on complex tensors that the real operator's rule computes from their parts. */
#include "frontend/aten/complex.h"
#include "frontend/aten/layout.h"

/* The parameters that hold elements, as opposed to indices, masks and sizes. */
static bool holds_elements(const bl_schema_parameter *parameter) {
    static const char *const names[] = {"self",  "tensors",    "src",  "source", "values", "value",
                                        "dtype", "fill_value", "mat2", "vec",    "tensor", "s"};
    for (size_t index = 0; index < BL_COUNT_OF(names); index++)
        if (strlen(names[index]) == parameter->name_length &&
            strncmp(names[index], parameter->name, parameter->name_length) == 0)
            return true;
    return false;
}

/* The rule's result for one part of the first argument, and one part of the others. */
static bl_traced_tensor *apply_to_parts(bl_lowering *call, int first_part, int other_part) {
    bl_aten_value arguments[BL_MAX_SCHEMA_LENGTH];
    for (int index = 0; index < call->argument_count; index++) {
        arguments[index] = call->arguments[index];
        if (holds_elements(&call->parameters[index]))
            arguments[index] = bl_part_of(call, arguments[index], index == 0 ? first_part : other_part);
        if (bl_is_complex_value(&arguments[index]))
            return bl_decline(call, "it is scaled by a complex number");
    }
    bl_aten_value result = bl_delegate(call, call->rule->name, arguments, call->argument_count);
    return as_tensor(&result);
}

static bool gives_complex(const bl_lowering *call) {
    const bl_aten_value *decisive = bl_argument_at(call, is_given(call, "dtype") ? "dtype" : "self");
    return decisive->kind == BL_ATEN_NONE || bl_is_complex_value(decisive);
}

/* Tensors of one complex dtype are joined with their parts side by side, which takes one copy and no shuffle.
 * `part` is a part of the result. False if that does not apply. */
static bool join_pairs(bl_lowering *call, const bl_traced_tensor *part) {
    int count = length_at(call, "tensors"), rank = part->shape.rank;
    bool stacks = rule_is(call, "stack");
    bl_dtype dtype = bl_dtype_with_parts(part->dtype);
    bl_access dense = bl_layout_contiguous(call, &part->shape);
    bool applies = count > 0 && rank < BL_MAX_RANK;
    for (int axis = 0; axis < rank; axis++)
        applies &= part->layout.strides[axis] == dense.strides[axis];
    for (int index = 0; index < count; index++) {
        const bl_traced_tensor *tensor = item_at(call, "tensors", index)->tensor;
        applies &= tensor->dtype == dtype && tensor->shape.rank == rank - stacks;
    }
    bl_node **pairs = applies ? (bl_node **)bl_scratch(call, (size_t)count, sizeof(bl_node *)) : NULL;
    if (pairs == NULL)
        return false;
    int axis = axis_at(call, "dim", rank);
    for (int index = 0; index < count; index++) {
        bl_aten_value real = bl_delegate(call, "view_as_real", item_at(call, "tensors", index), 1);
        pairs[index] = read_tensor(call, as_tensor(&real));
        if (stacks)
            pairs[index] = bl_unsqueeze(call, pairs[index], axis);
    }
    bl_node *joined = bl_graph_concatenate(call->graph, pairs, count, axis);
    bl_output_tensor(call, bl_traced_over_as(call->trace, dtype, joined, &part->shape, &dense));
    return true;
}

static void lower_linear(bl_lowering *call) {
    const bl_traced_tensor *self = tensor_at(call, "self");
    if (!gives_complex(call) || (call->rule->in_place && bl_dtype_is_conjugate(self->dtype))) {
        bl_decline(call, "it drops the imaginary part, or writes to a conjugate");
        return;
    }
    bl_traced_tensor *real = apply_to_parts(call, BL_REAL_PART, BL_REAL_PART);
    bl_traced_tensor *imaginary = apply_to_parts(call, BL_IMAGINARY_PART, BL_IMAGINARY_PART);
    if (call->rule->in_place)
        bl_output_value(call, *bl_argument_at(call, "self"));
    else if (real != NULL && !join_pairs(call, real))
        bl_output_complex(call, (bl_complex){read_tensor(call, real), read_tensor(call, imaginary)},
                          &real->layout);
}

static void lower_real_valued(bl_lowering *call) {
    bl_traced_tensor *real = apply_to_parts(call, BL_REAL_PART, BL_REAL_PART);
    bl_node *value = read_tensor(call, real);
    if (real != NULL && gives_complex(call))
        bl_output_complex(call, (bl_complex){value, constant(call, value, 0)}, &real->layout);
    else
        bl_output_tensor(call, real);
}

static void lower_bilinear(bl_lowering *call) {
    enum { LARGEST_PRODUCT = 64 * 64 }; /* Elements of one matrix of the result. */
    bl_node *products[2][2];
    for (int left = BL_REAL_PART; left <= BL_IMAGINARY_PART; left++)
        for (int right = BL_REAL_PART; right <= BL_IMAGINARY_PART; right++)
            products[left][right] = read_tensor(call, apply_to_parts(call, left, right));
    bl_complex total = {subtract(call, products[0][0], products[1][1]),
                        add(call, products[0][1], products[1][0])};
    bl_shape shape = shape_of(total.real);
    if (shape.rank >= 2)
        bl_leave_to_eager_above(call, bl_count_over(call, &shape, 3U << (shape.rank - 2)),
                                constant_size(call, LARGEST_PRODUCT));
    bl_access layout = bl_layout_contiguous(call, &shape);
    bl_output_complex(call, total, &layout);
}

static void lower_on_magnitudes(bl_lowering *call) {
    bl_aten_value arguments[BL_MAX_SCHEMA_LENGTH];
    memcpy(arguments, call->arguments, (size_t)call->argument_count * sizeof *arguments);
    arguments[0] = bl_delegate(call, "abs", arguments, 1);
    if (is_given(call, "dtype"))
        bl_decline(call, "it converts complex numbers");
    bl_output_value(call, bl_delegate(call, call->rule->name, arguments, call->argument_count));
}

static bool is_among(const bl_lowering *call, const char *const *names) {
    while (*names != NULL && !rule_is(call, *names))
        names++;
    return *names != NULL;
}

void bl_lower_complex(bl_lowering *call) {
    static const char *const linear[] = {"clone",
                                         "lift_fresh_copy",
                                         "_to_copy",
                                         "copy",
                                         "cat",
                                         "stack",
                                         "constant_pad_nd",
                                         "flip",
                                         "roll",
                                         "repeat",
                                         "tril",
                                         "triu",
                                         "diag_embed",
                                         "slice_scatter",
                                         "select_scatter",
                                         "index",
                                         "index_select",
                                         "gather",
                                         "index_put",
                                         "_index_put_impl",
                                         "index_copy",
                                         "sum",
                                         "mean",
                                         "cumsum",
                                         "trace",
                                         "fill",
                                         "zero",
                                         "full",
                                         "full_like",
                                         "new_full",
                                         "scalar_tensor",
                                         NULL};
    static const char *const real_valued[] = {"empty",      "empty_like", "new_empty", "zeros",
                                              "zeros_like", "new_zeros",  "ones",      "ones_like",
                                              "new_ones",   "eye",        NULL};
    static const char *const bilinear[] = {"mm", "bmm", "mv", "dot", NULL};
    if (call->rule->lower == bl_lower_pointwise)
        bl_lower_complex_pointwise(call);
    else if (is_among(call, linear))
        lower_linear(call);
    else if (is_among(call, real_valued))
        lower_real_valued(call);
    else if (is_among(call, bilinear))
        lower_bilinear(call);
    else if (rule_is(call, "linalg_vector_norm"))
        lower_on_magnitudes(call);
    else
        bl_decline(call, "it takes complex numbers");
}
