/* The operator that brushless.quantize registers with torch. */
#include "ir/graph/quantized.h"

#include "frontend/aten/builders.h"

static const bl_size *fixed(bl_lowering *call, const bl_size *size) {
    return constant_size(call, specialize(call, size));
}

static void quantized_linear(bl_lowering *call) {
    const bl_traced_tensor *input = tensor_at(call, "input"), *blocks = tensor_at(call, "blocks");
    int last = input->shape.rank - 1;
    if (last < 0 || blocks->shape.rank != 2) {
        bl_decline(call, "it is given no rows, or no matrix");
        return;
    }
    const bl_size *k = fixed(call, input->shape.sizes[last]), *n = fixed(call, blocks->shape.sizes[0]);
    bl_shape rows = {2, {bl_count_over(call, &input->shape, axes_below(last)), k}}, shape = input->shape;
    shape.sizes[last] = n;
    bl_node *weights =
        reshape(call, value_at(call, "blocks"), &(bl_shape){2, {n, fixed(call, blocks->shape.sizes[1])}});
    bl_node *result = bl_graph_quantized_linear(
        call->graph, reshape(call, cast(call, value_at(call, "input"), BL_FLOAT32), &rows), weights,
        (int)integer_at(call, "bits"));
    if (tensor_at(call, "bias") != NULL)
        result = add(call, result, cast(call, value_at(call, "bias"), BL_FLOAT32));
    bl_output(call, reshape(call, result, &shape), input->dtype, NULL);
}

const bl_aten_rule bl_quantized_rules[] = {
    {.name = "quantized_linear",
     .schema = "Tensor input, Tensor blocks, Tensor? bias, int bits",
     .lower = quantized_linear},
    {0},
};
