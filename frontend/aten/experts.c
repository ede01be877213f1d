/* The products of a mixture of experts. The rows are sorted by expert, and `offs` has the end of each one's
 * run. */
#include "frontend/aten/builders.h"
#include "ir/graph/quantized.h"

/* NULL unless the arguments are rows, matrices and their ends. Eager gives a meaning to ends that go back, as
 * slices have it, so those are left to eager. */
static bl_node *checked_ends(bl_lowering *call) {
    const bl_traced_tensor *rows = positional_tensor(call, 0), *matrices = positional_tensor(call, 1);
    const bl_traced_tensor *offsets = tensor_at(call, "offs");
    if (call->is_differentiated)
        return bl_decline(call, "it needs a gradient");
    if (rows->shape.rank != 2 || matrices->shape.rank != 3 || offsets == NULL || offsets->shape.rank != 1 ||
        is_float(offsets->dtype) || !is_float(rows->dtype))
        return bl_decline(call, "it is not given rows, and a matrix for each run of them");
    const bl_size *count = offsets->shape.sizes[0], *zero = constant_size(call, 0);
    if (!expect(call, same_size(call, count, matrices->shape.sizes[0]) && size_less(call, zero, count) &&
                          size_less(call, rows->shape.sizes[0], constant_size(call, INT32_MAX))))
        return NULL;
    bl_node *ends = operand_at(call, "offs", BL_INT64);
    bl_node *index = bl_iota_along(call, count, 0, 1);
    bl_node *before =
        bl_take_along(call, ends, 0, maximum(call, add_constant(call, index, -1), constant(call, index, 0)));
    bl_node *is_in_order = less_equal(call, maximum(call, before, constant(call, ends, 0)), ends);
    bl_require(call,
               bitwise_and(call, is_in_order,
                           less_equal(call, ends, size_node(call, rows->shape.sizes[0], BL_INT64))),
               "the offsets of a grouped product go back, or past its rows");
    return operand_at(call, "offs", BL_INT32);
}

/* Rows after the last run are zeros. torch's own operator leaves them as they were allocated. */
static void output_runs(bl_lowering *call, bl_node *product, bl_node *ends) {
    if (product == NULL)
        return;
    const bl_size *one = constant_size(call, 1);
    bl_node *last = cast(call, narrow(call, ends, 0, minus(call, ends->shape.sizes[0], one), one), BL_INT64);
    bl_node *is_in_a_run = less(call, bl_iota_along(call, product->shape.sizes[0], 0, 2), last);
    bl_output(call, zero_unless(call, is_in_a_run, product), positional_tensor(call, 0)->dtype, NULL);
}

static void multiply_runs(bl_lowering *call) {
    bl_traced_tensor *rows = positional_tensor(call, 0), *matrices = positional_tensor(call, 1);
    bl_node *ends = checked_ends(call);
    if (ends != NULL && expect(call, rows->dtype == matrices->dtype &&
                                         same_size(call, rows->shape.sizes[1], matrices->shape.sizes[1])))
        output_runs(
            call,
            bl_graph_ragged_matmul(call->graph, read_widened(call, rows), read_widened(call, matrices), ends),
            ends);
}

static void expect_multiple(bl_lowering *call, const bl_size *size, int64_t factor) {
    const bl_size *step = constant_size(call, factor);
    expect(call, same_size(call, times(call, floor_quotient(call, size, step), step), size));
}

/* torch wants the rows or else the columns of each matrix to be dense, and a multiple of 16 bytes apart. */
static void expect_aligned(bl_lowering *call, const bl_traced_tensor *tensor, int64_t alignment) {
    int last = tensor->shape.rank - 1;
    for (int dense = last - 1; dense <= last; dense++) {
        const bl_size *stride = tensor->layout.strides[2 * last - 1 - dense];
        if (size_is(call, tensor->layout.strides[dense], 1) &&
            !size_less(call, stride, tensor->shape.sizes[dense]) &&
            size_less(call, constant_size(call, 0), stride)) {
            expect_multiple(call, stride, alignment);
            return;
        }
    }
    expect(call, false);
}

static void grouped_mm(bl_lowering *call) {
    const bl_traced_tensor *rows = tensor_at(call, "self"), *matrices = tensor_at(call, "mat2");
    int64_t alignment = 16 / bl_dtype_table[rows->dtype].bytes;
    expect_aligned(call, rows, alignment);
    expect_aligned(call, matrices, alignment);
    /* It would pad the rows of any other result. */
    expect_multiple(call, matrices->shape.sizes[matrices->shape.rank - 1], alignment);
    multiply_runs(call);
}

static void quantized_grouped_mm(bl_lowering *call) {
    bl_node *ends = checked_ends(call);
    if (ends == NULL)
        return;
    bl_shape rows = tensor_at(call, "input")->shape, blocks = tensor_at(call, "blocks")->shape;
    rows.sizes[1] = constant_size(call, specialize(call, rows.sizes[1]));
    for (int axis = 1; axis < blocks.rank; axis++)
        blocks.sizes[axis] = constant_size(call, specialize(call, blocks.sizes[axis]));
    bl_node *product = bl_graph_ragged_quantized_linear(
        call->graph, reshape(call, operand_at(call, "input", BL_FLOAT32), &rows),
        reshape(call, value_at(call, "blocks"), &blocks), ends, (int)integer_at(call, "bits"));
    output_runs(call, product, ends);
}

const bl_aten_rule bl_expert_rules[] = {
    {.name = "_grouped_mm",
     .schema = "Tensor self, Tensor mat2, Tensor? offs, Tensor? bias, ScalarType? out_dtype",
     .lower = grouped_mm},
    /* What transformers calls in its place while it is being compiled. */
    {.name = "grouped_mm_fallback",
     .schema = "Tensor input, Tensor weight, Tensor offs",
     .lower = multiply_runs},
    {.name = "quantized_grouped_mm",
     .schema = "Tensor input, Tensor blocks, Tensor offs, int bits",
     .lower = quantized_grouped_mm},
    {0},
};
