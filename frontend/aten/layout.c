#include "frontend/aten/layout.h"

#include "frontend/aten/builders.h"

static bool has_channels(const bl_shape *shape) {
    return shape->rank == 4 || shape->rank == 5;
}

static void image_order(int rank, bool channels_last, int *order) {
    for (int position = 0; position < rank; position++)
        order[position] = channels_last && position > 0 ? position % (rank - 1) + 1 : position;
}

static bl_access lay_out(bl_lowering *call, const bl_shape *shape, const int *order, bool skip_empty_axes) {
    bl_access layout = {.offset = constant_size(call, 0)};
    const bl_size *stride = constant_size(call, 1);
    for (int position = shape->rank - 1; position >= 0; position--) {
        const bl_size *size = shape->sizes[order[position]];
        layout.strides[order[position]] = stride;
        if (position > 0 && !(skip_empty_axes && size_is(call, size, 0)))
            stride = times(call, stride, size);
    }
    return layout;
}

bl_access bl_layout_ordered(bl_lowering *call, const bl_shape *shape, const int *order) {
    return lay_out(call, shape, order, true);
}

bl_access bl_layout_image(bl_lowering *call, const bl_shape *shape, bool channels_last) {
    int order[BL_MAX_RANK];
    channels_last = channels_last && has_channels(shape);
    image_order(shape->rank, channels_last, order);
    return lay_out(call, shape, order, !channels_last);
}

bl_access bl_layout_contiguous(bl_lowering *call, const bl_shape *shape) {
    return bl_layout_image(call, shape, false);
}

/* Axes of size 1 may have any stride. The last come first, since they most often tell without a guard. */
static bool follows(bl_lowering *call, const bl_traced_tensor *tensor, const bl_access *layout) {
    for (int axis = tensor->shape.rank - 1; axis >= 0; axis--)
        if (tensor->layout.strides[axis] != layout->strides[axis] &&
            !size_is(call, tensor->shape.sizes[axis], 1) &&
            !same_size(call, tensor->layout.strides[axis], layout->strides[axis]))
            return false;
    return true;
}

bool bl_is_contiguous(bl_lowering *call, const bl_traced_tensor *tensor) {
    bl_access layout = bl_layout_contiguous(call, &tensor->shape);
    return follows(call, tensor, &layout) || is_empty(call, &tensor->shape);
}

bool bl_is_channels_last(bl_lowering *call, const bl_traced_tensor *tensor) {
    if (!has_channels(&tensor->shape))
        return false;
    bl_access layout = bl_layout_image(call, &tensor->shape, true);
    return follows(call, tensor, &layout);
}

bool bl_suggests_channels_last(bl_lowering *call, const bl_traced_tensor *tensor) {
    const bl_shape *shape = &tensor->shape;
    const bl_size *const *strides = tensor->layout.strides;
    if (!has_channels(shape) || size_is(call, strides[1], 0) || is_empty(call, shape))
        return false;
    int order[BL_MAX_RANK];
    image_order(shape->rank, true, order);
    const bl_size *least = constant_size(call, 0);
    for (int position = shape->rank - 1; position >= 0; position--) {
        int axis = order[position];
        /* A batch of single elements could be either, and counts as contiguous. */
        if (size_less(call, strides[axis], least) || (axis == 0 && same_size(call, least, strides[1])))
            return false;
        least = times(call, strides[axis], shape->sizes[axis]);
    }
    return true;
}

/* NULL where the operand is broadcast, and so does not affect the order. */
static const bl_size *stride_on(bl_lowering *call, const bl_traced_tensor *operand, const bl_shape *shape,
                                int axis) {
    int own = axis - (shape->rank - operand->shape.rank);
    if (own < 0 || size_is(call, operand->layout.strides[own], 0) ||
        !same_size(call, operand->shape.sizes[own], shape->sizes[axis]))
        return NULL;
    return operand->layout.strides[own];
}

/* Positive if `inner` belongs outside `outer`, negative if it does not, and zero if no operand can tell. */
static int compare_axes(bl_lowering *call, const bl_shape *shape, const bl_traced_tensor *operands, int count,
                        int inner, int outer) {
    for (int index = 0; index < count; index++) {
        const bl_size *inner_stride = stride_on(call, &operands[index], shape, inner);
        const bl_size *outer_stride = stride_on(call, &operands[index], shape, outer);
        if (inner_stride == NULL || outer_stride == NULL)
            continue;
        if (size_less(call, inner_stride, outer_stride))
            return -1;
        if (size_less(call, outer_stride, inner_stride) ||
            size_less(call, shape->sizes[outer], shape->sizes[inner]))
            return 1;
    }
    return 0;
}

/* The comparison is not a total order, so the result depends on this being eager's insertion sort. Returns
 * whether any axis moved. */
static bool sort_by_strides(bl_lowering *call, const bl_shape *shape, const bl_traced_tensor *operands,
                            int count, int *order) {
    bool moved = false;
    image_order(shape->rank, false, order);
    for (int start = shape->rank - 2; start >= 0; start--) {
        int outer = start;
        for (int inner = start + 1; inner < shape->rank; inner++) {
            int comparison = compare_axes(call, shape, operands, count, order[inner], order[outer]);
            if (comparison < 0)
                break;
            if (comparison == 0)
                continue;
            int axis = order[inner];
            order[inner] = order[outer];
            order[outer] = axis;
            outer = inner;
            moved = true;
        }
    }
    return moved;
}

static bool is_dense(bl_lowering *call, const bl_traced_tensor *tensor) {
    int order[BL_MAX_RANK];
    return bl_traced_is_dense(call->shapes, &tensor->shape, tensor->layout.strides, order);
}

bl_access bl_layout_preserved(bl_lowering *call, const bl_traced_tensor *tensor) {
    if (is_dense(call, tensor)) {
        bl_access layout = tensor->layout;
        layout.offset = constant_size(call, 0);
        return layout;
    }
    int order[BL_MAX_RANK];
    sort_by_strides(call, &tensor->shape, tensor, 1, order);
    return bl_layout_ordered(call, &tensor->shape, order);
}

bool bl_asks_for_channels_last(const bl_lowering *call) {
    return text_is(call, "memory_format", "channels_last") ||
           text_is(call, "memory_format", "channels_last_3d");
}

bl_access bl_layout_formatted(bl_lowering *call, const bl_traced_tensor *tensor) {
    if (!is_given(call, "memory_format") ||
        strncmp(bl_argument_at(call, "memory_format")->text, "preserve", strlen("preserve")) == 0)
        return bl_layout_preserved(call, tensor);
    return bl_layout_image(call, &tensor->shape, bl_asks_for_channels_last(call));
}

static bool has_strides(bl_lowering *call, const bl_traced_tensor *tensor, const bl_access *layout) {
    for (int axis = 0; axis < tensor->shape.rank; axis++)
        if (!same_size(call, tensor->layout.strides[axis], layout->strides[axis]))
            return false;
    return true;
}

/* Operands of one shape that agree on a dense layout pass it on. */
static bool find_shared_layout(bl_lowering *call, const bl_shape *shape, const bl_traced_tensor *operands,
                               int count, bl_access *layout) {
    bool contiguous = true;
    bool channels_last = shape->rank == 4;
    bool alike = true;
    for (int index = 0; index < count; index++) {
        if (!bl_same_shape(call, &operands[index].shape, shape))
            return false;
        contiguous = contiguous && bl_is_contiguous(call, &operands[index]);
    }
    for (int index = 0; index < count && !contiguous; index++) {
        channels_last = channels_last && bl_is_channels_last(call, &operands[index]);
        alike = alike && has_strides(call, &operands[index], &operands[0].layout);
    }
    if (contiguous || channels_last) {
        *layout = bl_layout_image(call, shape, !contiguous);
        return true;
    }
    *layout = operands[0].layout;
    return alike && is_dense(call, &operands[0]);
}

/* The usual case, which needs no guard on sizes. */
static bool are_plainly_row_major(bl_lowering *call, const bl_traced_tensor *operands, int count) {
    for (int index = 0; index < count; index++) {
        const bl_size *stride = constant_size(call, 1);
        for (int axis = operands[index].shape.rank - 1; axis >= 0; axis--) {
            if (operands[index].layout.strides[axis] != stride)
                return false;
            stride = times(call, stride, operands[index].shape.sizes[axis]);
        }
    }
    return true;
}

bl_access bl_layout_iterated(bl_lowering *call, const bl_shape *shape, const bl_traced_tensor *operands,
                             int count) {
    if (shape->rank <= 1 || (are_plainly_row_major(call, operands, count) && !is_empty(call, shape)))
        return bl_layout_contiguous(call, shape);
    bl_access layout;
    if (find_shared_layout(call, shape, operands, count, &layout))
        return layout;
    int order[BL_MAX_RANK];
    bool moved = sort_by_strides(call, shape, operands, count, order);
    return lay_out(call, shape, order, !moved);
}
