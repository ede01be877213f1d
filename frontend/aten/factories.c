/* Tensors made from sizes and numbers. */
#include "frontend/aten/builders.h"
#include "frontend/aten/layout.h"

#include <stdlib.h>

/* What a factory fills its result with. The first two are the values themselves. */
enum { ZEROS, ONES, UNINITIALIZED, ARGUMENT };

/* `value` is used only by the variant ARGUMENT. */
static bl_node *contents(bl_lowering *call, const bl_aten_value *value, bl_dtype dtype,
                         const bl_shape *shape) {
    int variant = call->rule->variant;
    if (variant == UNINITIALIZED)
        return bl_graph_undefined(call->graph, dtype, shape);
    if (variant != ARGUMENT)
        return filled(call, dtype, shape, variant);
    return broadcast(call, bl_checked_operand(call, value, dtype), shape);
}

static void from_sizes(bl_lowering *call) {
    const bl_traced_tensor *self = tensor_at(call, "self");
    bl_dtype dtype = self != NULL ? self->dtype : call->default_dtype;
    if (self == NULL && call->rule->variant == ARGUMENT)
        dtype = bl_result_type(call, bl_argument_at(call, "fill_value"), 1);
    dtype = bl_dtype_of_options(call, dtype);
    bl_shape shape = bl_shape_at(call, "size");
    expect_countable(call, &shape);
    bl_access layout = bl_layout_image(call, &shape, bl_asks_for_channels_last(call));
    bl_output(call, contents(call, bl_argument_at(call, "fill_value"), dtype, &shape), dtype, &layout);
}

static void from_tensor(bl_lowering *call) {
    const bl_traced_tensor *self = tensor_at(call, "self");
    bl_dtype dtype = bl_dtype_of_options(call, self->dtype);
    bl_access layout = bl_layout_formatted(call, self);
    bl_output(call, contents(call, bl_argument_at(call, "fill_value"), dtype, &self->shape), dtype, &layout);
}

static void from_strides(bl_lowering *call) {
    const bl_traced_tensor *self = tensor_at(call, "self");
    bl_dtype dtype = bl_dtype_of_options(call, self != NULL ? self->dtype : call->default_dtype);
    bl_shape shape = bl_shape_at(call, "size");
    bl_shape strides = bl_shape_at(call, "stride");
    if (expect(call, shape.rank == strides.rank))
        bl_output_tensor(
            call, bl_traced_new(call->trace, bl_graph_undefined(call->graph, dtype, &shape), strides.sizes));
}

static void empty_permuted(bl_lowering *call) {
    bl_dtype dtype = bl_dtype_of_options(call, call->default_dtype);
    bl_shape shape = bl_shape_at(call, "size");
    if (!expect(call, length_at(call, "physical_layout") == shape.rank))
        return;
    int order[BL_MAX_RANK];
    for (int position = 0; position < shape.rank; position++)
        order[position] = bl_wrap_axis(call, item_at(call, "physical_layout", position)->integer, shape.rank);
    bl_access layout = bl_layout_ordered(call, &shape, order);
    bl_output(call, bl_graph_undefined(call->graph, dtype, &shape), dtype, &layout);
}

static void scalar_tensor(bl_lowering *call) {
    bl_dtype dtype = bl_dtype_of_options(call, call->default_dtype);
    bl_output(call, bl_checked_operand(call, bl_argument_at(call, "s"), dtype), dtype, NULL);
}

static void fill(bl_lowering *call) {
    const bl_traced_tensor *self = tensor_at(call, "self");
    bl_access layout = bl_layout_preserved(call, self);
    bl_output(call, contents(call, bl_argument_at(call, "value"), self->dtype, &self->shape), self->dtype,
              &layout);
}

static void resize(bl_lowering *call) {
    bl_traced_tensor *self = tensor_at(call, "self");
    const bl_aten_value *sizes = &call->arguments[1];
    bl_shape shape = sizes->kind == BL_ATEN_TENSOR ? sizes->tensor->shape : bl_shape_at(call, "size");
    expect_countable(call, &shape);
    if (is_given(call, "memory_format") || bl_has_failed(call) ||
        (!bl_same_shape(call, &self->shape, &shape) &&
         bl_traced_grow(call->trace, self, &shape, NULL) != BL_OK))
        bl_decline(call, "it resizes a tensor that has elements, or is not new");
    bl_output_tensor(call, self);
}

static void count_in_integers(bl_lowering *call, const bl_size *start, const bl_size *end,
                              const bl_size *step, bl_dtype dtype) {
    const bl_size *distance = minus(call, end, start);
    const bl_size *stride = step;
    if (is_negative(call, step)) {
        distance = minus(call, constant_size(call, 0), distance);
        stride = minus(call, constant_size(call, 0), step);
    }
    if (!expect(call, !size_is(call, step, 0) && !is_negative(call, distance)))
        return;
    /* Eager rounds the start of each half-precision vector, which is exact only for small numbers. */
    enum { EXACT_IN_HALVES = 128 };
    if (is_half(dtype) && (size_less(call, constant_size(call, EXACT_IN_HALVES), distance) ||
                           llabs(specialize(call, start)) > EXACT_IN_HALVES))
        bl_decline(call, "it counts far in half precision");
    bl_node *values = bl_graph_iota(call->graph, ceiling_quotient(call, distance, stride));
    if (!bl_size_is(step, 1))
        values = multiply(call, values, size_node(call, step, BL_INT64));
    if (!bl_size_is(start, 0))
        values = add(call, values, size_node(call, start, BL_INT64));
    bl_output(call, values, dtype, NULL);
}

/* An int, or a float that is a whole constant. Otherwise NULL. */
static const bl_size *whole_number_at(bl_lowering *call, const char *name, int64_t otherwise) {
    const bl_aten_value *number = bl_argument_at(call, name);
    if (number->kind == BL_ATEN_NONE)
        return constant_size(call, otherwise);
    if (number->kind != BL_ATEN_REAL)
        return number->kind == BL_ATEN_INTEGER ? number->integer : NULL;
    double value = number->real.hint;
    bool is_whole = bl_is_constant_at(call, name, trunc(value)) && fabs(value) < INT32_MAX &&
                    !(value == 0 && signbit(value));
    return is_whole ? constant_size(call, (int64_t)value) : NULL;
}

static void arange_of_integers(bl_lowering *call) {
    count_in_integers(call, whole_number_at(call, "start", 0), size_at(call, "end"),
                      whole_number_at(call, "step", 1), bl_dtype_of_options(call, BL_INT64));
}

static void arange_of_reals(bl_lowering *call) {
    int number_count = 1 + is_given(call, "start") + is_given(call, "step");
    bl_dtype dtype = bl_dtype_of_options(call, bl_result_type(call, call->arguments, number_count));
    const bl_size *whole[] = {whole_number_at(call, "start", 0), whole_number_at(call, "end", 0),
                              whole_number_at(call, "step", 1)};
    /* So a size stays symbolic in arange(0.0, size). */
    if (whole[0] != NULL && whole[1] != NULL && whole[2] != NULL && !is_half(dtype) &&
        !(bl_size_is_constant(whole[0]) && bl_size_is_constant(whole[1]) && bl_size_is_constant(whole[2]))) {
        count_in_integers(call, whole[0], whole[1], whole[2], dtype);
        return;
    }
    double start = is_given(call, "start") ? bl_real_at(call, "start") : 0;
    double end = bl_real_at(call, "end");
    double step = is_given(call, "step") ? bl_real_at(call, "step") : 1;
    double length = ceil((end - start) / step);
    if (!is_float(dtype) && (start != trunc(start) || end != trunc(end) || step != trunc(step)))
        bl_decline(call, "it counts in fractions for an integer dtype");
    if (is_half(dtype))
        bl_decline(call, "it counts in fractions in half precision");
    if (!expect(call, length >= 0 && length < 0x1p53))
        return;
    bl_node *steps = cast(call, bl_graph_iota(call->graph, constant_size(call, (int64_t)length)), BL_FLOAT64);
    bl_output(call, add_constant(call, multiply_constant(call, steps, step), start), dtype, NULL);
}

/* The first half steps up from `start` and the second down from `end`, so that both ends are exact. */
static bl_node *evenly_spaced(bl_lowering *call, bl_dtype dtype) {
    const bl_size *count = size_at(call, "steps");
    if (!is_float(dtype) || is_half(dtype) || is_negative(call, count))
        return bl_decline(call, "it spaces integers or half precision");
    bl_node *start = bl_checked_operand(call, bl_argument_at(call, "start"), dtype);
    bl_node *end = bl_checked_operand(call, bl_argument_at(call, "end"), dtype);
    bl_node *index = bl_graph_iota(call->graph, count);
    if (size_is(call, count, 1))
        return bl_along_axis(call, start, 0, 1);
    bl_node *last = size_node(call, minus(call, count, constant_size(call, 1)), BL_INT64);
    bl_node *step = divide(call, subtract(call, end, start), cast(call, last, dtype));
    bl_node *is_early =
        less(call, index, size_node(call, floor_quotient(call, count, constant_size(call, 2)), BL_INT64));
    bl_node *steps = cast(call, where(call, is_early, index, subtract(call, index, last)), dtype);
    return multiply_add(call, steps, step, where(call, is_early, start, end));
}

static void linspace(bl_lowering *call) {
    bl_dtype dtype = bl_dtype_of_options(call, call->default_dtype);
    bl_output(call, evenly_spaced(call, dtype), dtype, NULL);
}

static void logspace(bl_lowering *call) {
    bl_dtype dtype = bl_dtype_of_options(call, call->default_dtype);
    if (!is_float(dtype) || is_half(dtype))
        bl_decline(call, "it spaces integers or half precision");
    bl_node *exponents = evenly_spaced(call, BL_FLOAT64);
    bl_output(call, binary(call, BL_OP_POWER, operand_at(call, "base", BL_FLOAT64), exponents), dtype, NULL);
}

static void eye(bl_lowering *call) {
    const bl_size *rows = size_at(call, "n");
    const bl_size *columns = is_given(call, "m") ? size_at(call, "m") : rows;
    if (expect(call, !is_negative(call, rows) && !is_negative(call, columns)))
        bl_output(call, equal(call, bl_iota_along(call, rows, 0, 2), bl_iota_along(call, columns, 1, 2)),
                  bl_dtype_of_options(call, call->default_dtype), NULL);
}

const bl_aten_rule bl_factory_rules[] = {
    BL_RULE("empty", "int[] size, " BL_TENSOR_OPTIONS ", MemoryFormat? memory_format", from_sizes,
            .variant = UNINITIALIZED),
    BL_RULE("zeros", "int[] size, " BL_TENSOR_OPTIONS, from_sizes, .variant = ZEROS),
    BL_RULE("ones", "int[] size, " BL_TENSOR_OPTIONS, from_sizes, .variant = ONES),
    BL_RULE("full", "int[] size, Scalar fill_value, " BL_TENSOR_OPTIONS, from_sizes, .variant = ARGUMENT),
    BL_RULE("new_empty", "Tensor self, int[] size, " BL_TENSOR_OPTIONS, from_sizes, .variant = UNINITIALIZED),
    BL_RULE("new_zeros", "Tensor self, int[] size, " BL_TENSOR_OPTIONS, from_sizes, .variant = ZEROS),
    BL_RULE("new_ones", "Tensor self, int[] size, " BL_TENSOR_OPTIONS, from_sizes, .variant = ONES),
    BL_RULE("new_full", "Tensor self, int[] size, Scalar fill_value, " BL_TENSOR_OPTIONS, from_sizes,
            .variant = ARGUMENT),
    BL_RULE("empty_like", "Tensor self, " BL_TENSOR_OPTIONS ", MemoryFormat? memory_format", from_tensor,
            .variant = UNINITIALIZED),
    BL_RULE("zeros_like", "Tensor self, " BL_TENSOR_OPTIONS ", MemoryFormat? memory_format", from_tensor,
            .variant = ZEROS),
    BL_RULE("ones_like", "Tensor self, " BL_TENSOR_OPTIONS ", MemoryFormat? memory_format", from_tensor,
            .variant = ONES),
    BL_RULE("full_like", "Tensor self, Scalar fill_value, " BL_TENSOR_OPTIONS ", MemoryFormat? memory_format",
            from_tensor, .variant = ARGUMENT),
    BL_RULE("empty_strided", "int[] size, int[] stride, " BL_TENSOR_OPTIONS, from_strides),
    BL_RULE("new_empty_strided", "Tensor self, int[] size, int[] stride, " BL_TENSOR_OPTIONS, from_strides),
    BL_RULE("empty_permuted", "int[] size, int[] physical_layout, " BL_TENSOR_OPTIONS, empty_permuted),
    BL_RULE("scalar_tensor", "Scalar s, " BL_TENSOR_OPTIONS, scalar_tensor),
    BL_RULE("fill", "Tensor self, Tensor|Scalar value", fill, .variant = ARGUMENT),
    BL_RULE("zero", "Tensor self", fill, .variant = ZEROS),
    {.name = "resize_", .schema = "Tensor self, int[] size, MemoryFormat? memory_format", .lower = resize},
    {.name = "resize_as_",
     .schema = "Tensor self, Tensor the_template, MemoryFormat? memory_format",
     .lower = resize},
    BL_RULE("arange", "int end, " BL_TENSOR_OPTIONS, arange_of_integers),
    BL_RULE("arange", "int start, int end, " BL_TENSOR_OPTIONS, arange_of_integers),
    BL_RULE("arange", "int start, int end, int step, " BL_TENSOR_OPTIONS, arange_of_integers),
    BL_RULE("arange", "Scalar end, " BL_TENSOR_OPTIONS, arange_of_reals),
    BL_RULE("arange", "Scalar start, Scalar end, " BL_TENSOR_OPTIONS, arange_of_reals),
    BL_RULE("arange", "Scalar start, Scalar end, Scalar step, " BL_TENSOR_OPTIONS, arange_of_reals),
    BL_RULE("linspace", "Tensor|Scalar start, Tensor|Scalar end, int steps, " BL_TENSOR_OPTIONS, linspace),
    BL_RULE("logspace", "Tensor|Scalar start, Tensor|Scalar end, int steps, float base, " BL_TENSOR_OPTIONS,
            logspace),
    BL_RULE("eye", "int n, " BL_TENSOR_OPTIONS, eye),
    BL_RULE("eye", "int n, int m, " BL_TENSOR_OPTIONS, eye),
    {0},
};
