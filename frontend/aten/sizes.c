#include "frontend/aten/sizes.h"

bool bl_same_shape(bl_lowering *call, const bl_shape *left, const bl_shape *right) {
    if (left->rank != right->rank)
        return false;
    for (int axis = 0; axis < left->rank; axis++)
        if (!same_size(call, left->sizes[axis], right->sizes[axis]))
            return false;
    return true;
}

void bl_broadcast_shape(bl_lowering *call, bl_shape *shape, const bl_shape *other) {
    while (shape->rank < other->rank)
        bl_insert_axis(call, shape, NULL, 0, constant_size(call, 1), NULL);
    for (int axis = 0; axis < other->rank; axis++) {
        const bl_size **size = &shape->sizes[shape->rank - other->rank + axis];
        const bl_size *wanted = other->sizes[axis];
        if (*size == wanted || bl_size_is(wanted, 1))
            continue;
        if (size_is(call, *size, 1))
            *size = wanted;
        else if (!size_is(call, wanted, 1))
            expect(call, same_size(call, *size, wanted));
    }
}

void bl_insert_axis(bl_lowering *call, bl_shape *shape, bl_access *layout, int axis, const bl_size *size,
                    const bl_size *stride) {
    if (shape->rank == BL_MAX_RANK) {
        bl_decline(call, "it needs too many axes");
        return;
    }
    for (int moved = shape->rank++; moved > axis; moved--) {
        shape->sizes[moved] = shape->sizes[moved - 1];
        if (layout != NULL)
            layout->strides[moved] = layout->strides[moved - 1];
    }
    shape->sizes[axis] = size;
    if (layout != NULL)
        layout->strides[axis] = stride;
}

void bl_remove_axis(bl_shape *shape, bl_access *layout, int axis) {
    if (axis >= shape->rank)
        return;
    shape->rank--;
    for (int moved = axis; moved < shape->rank; moved++) {
        shape->sizes[moved] = shape->sizes[moved + 1];
        if (layout != NULL)
            layout->strides[moved] = layout->strides[moved + 1];
    }
}

bl_shape bl_without_axes(const bl_shape *shape, unsigned axes) {
    bl_shape kept = {0};
    for (int axis = 0; axis < shape->rank; axis++)
        if (!has_axis(axes, axis))
            kept.sizes[kept.rank++] = shape->sizes[axis];
    return kept;
}

const bl_size *bl_count_over(bl_lowering *call, const bl_shape *shape, unsigned axes) {
    bl_shape chosen = bl_without_axes(shape, ~axes);
    return element_count(call, &chosen);
}
