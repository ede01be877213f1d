/* It follows the scheduler's habits: most convolutions put their channels last, and other work keeps the
 * order of what it reads. */
#include "ir/graph/stride_guess.h"

#include <stdlib.h>

enum { MOST_VISITS = 64, UNKNOWN = -1 };

/* The axis of a view that steps by one along this axis of its source. */
static int axis_of_view(const bl_node *view, int source_axis) {
    const bl_shape *source = &view->operands[0]->shape;
    int64_t stride = 1;
    for (int axis = source_axis + 1; axis < source->rank; axis++)
        if (__builtin_mul_overflow(stride, source->sizes[axis]->hint, &stride))
            return UNKNOWN;
    for (int axis = view->shape.rank - 1; axis >= 0; axis--)
        if (llabs(view->access.strides[axis]->hint) == stride)
            return axis;
    return UNKNOWN;
}

static bool is_broadcast(const bl_node *node) {
    bool repeats = node->op == BL_OP_CONSTANT;
    for (int axis = 0; node->op == BL_OP_VIEW && axis < node->shape.rank; axis++)
        repeats |= node->access.strides[axis]->hint == 0 && node->shape.sizes[axis]->hint > 1;
    return repeats;
}

static int guess_dense_axis(const bl_node *node, int visits) {
    if (visits == MOST_VISITS)
        return UNKNOWN;
    if (node->op == BL_OP_CONVOLUTION && node->shape.sizes[1]->hint > 1)
        return 1;
    if (node->op == BL_OP_VIEW) {
        int axis = guess_dense_axis(node->operands[0], visits + 1);
        return axis == UNKNOWN ? UNKNOWN : axis_of_view(node, axis);
    }
    if (node->op == BL_OP_REDUCE) {
        int axis = guess_dense_axis(node->operands[0], visits + 1);
        return axis == UNKNOWN || (node->axes >> axis & 1) ? UNKNOWN : axis;
    }
    if (node->op == BL_OP_UPDATE && node->operands[1]->shape.rank == node->shape.rank)
        return guess_dense_axis(node->operands[1], visits + 1);
    for (int index = 0; (bl_op_table[node->op].flags & BL_ELEMENTWISE) && index < node->operand_count;
         index++)
        if (!is_broadcast(node->operands[index]))
            return guess_dense_axis(node->operands[index], visits + 1);
    int last = node->shape.rank - 1;
    while (last > 0 && node->shape.sizes[last]->hint == 1)
        last--;
    return last;
}

bool bl_is_likely_dense_along(const bl_node *node, int axis) {
    return node != NULL && guess_dense_axis(node, 0) == axis;
}
