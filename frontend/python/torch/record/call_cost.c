/* Guesses what a call will cost as kernels. The rates are those of two desktop cores, on tensors beyond the
 * caches. No clock is read, so a program is cut into the same segments on every machine. */
#include "frontend/python/torch/record/call.h"

/* In nanoseconds. */
static const double MULTIPLY_ADD = 0.02, PLAIN_ELEMENT = 0.1, COSTLY_ELEMENT = 2, WRITTEN_BYTE = 0.1;

static double count_elements(const bl_node *node) {
    double count = 1;
    for (int axis = 0; axis < node->shape.rank; axis++)
        count *= (double)node->shape.sizes[axis]->hint;
    return count;
}

static double size_from_end(const bl_node *node, int place) {
    return (double)node->shape.sizes[node->shape.rank - place]->hint;
}

static double count_multiply_adds(const bl_node *node) {
    switch (node->op) {
    case BL_OP_MATMUL:
    case BL_OP_RAGGED_MATMUL:
        return count_elements(node) * size_from_end(node->operands[0], 1);
    case BL_OP_CONVOLUTION:
        return count_elements(node) * count_elements(node->operands[1]) /
               (double)Py_MAX(node->shape.sizes[1]->hint, 1);
    case BL_OP_ATTENTION:
        return (count_elements(node) + count_elements(node->operands[0])) *
               size_from_end(node->operands[1], 2);
    default:
        return 0;
    }
}

static bool may_be_attention_scores(const bl_node *node) {
    enum { WIDEST_LAYER_RATIO = 4 };
    return node->op == BL_OP_MATMUL &&
           count_elements(node) > WIDEST_LAYER_RATIO * count_elements(node->operands[0]);
}

static double loop_nanoseconds(const bl_node *node) {
    unsigned flags = bl_op_table[node->op].flags;
    if ((flags & BL_FROM_LIBM) || node->op == BL_OP_RESULT || node->op == BL_OP_SORT ||
        node->op == BL_OP_FOURIER)
        return COSTLY_ELEMENT * count_elements(node);
    if (node->op == BL_OP_REDUCE || node->op == BL_OP_SCAN)
        return PLAIN_ELEMENT * count_elements(node->operands[0]);
    return (flags & BL_ELEMENTWISE) || node->op == BL_OP_GATHER ? PLAIN_ELEMENT * count_elements(node) : 0;
}

void bl_add_call_cost(const bl_recorded_call *call, size_t first_node) {
    bl_tensor_cost *cost = &call->recording->cost;
    const bl_graph *graph = call->recording->trace.graph;
    for (size_t index = first_node; graph != NULL && index < graph->nodes.count; index++) {
        const bl_node *node = graph->nodes.items[index];
        double multiply_adds = count_multiply_adds(node);
        cost->nanoseconds += MULTIPLY_ADD * multiply_adds + loop_nanoseconds(node);
        cost->stored_contractions += multiply_adds > 0 && !may_be_attention_scores(node);
    }
    for (size_t index = 0; index < call->operands.count; index++) {
        const bl_tensor_operand *operand = &call->operands.items[index];
        const bl_storage *storage = operand->record->traced->storage;
        if (storage->input == NULL || storage->contents == operand->contents)
            continue;
        /* The builder folds a write that covers its base into the value. */
        const bl_node *written = storage->contents;
        double elements = count_elements(bl_op_writes(written->op) ? written->operands[1] : written);
        cost->written_elements += elements;
        cost->nanoseconds += WRITTEN_BYTE * elements * bl_dtype_table[written->dtype].bytes;
    }
}
