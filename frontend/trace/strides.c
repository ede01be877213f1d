/* Questions about the memory that tensors cover. Each adds the shape guards that keep its answer. */
#include "frontend/trace/tensor.h"

static bool equal(bl_shapes *shapes, const bl_size *left, const bl_size *right) {
    return left == right || bl_shapes_decide(shapes, left, BL_EQUAL, right);
}

bool bl_traced_size_is(bl_shapes *shapes, const bl_size *size, int64_t value) {
    if (bl_size_is_constant(size))
        return size->value == value;
    return bl_shapes_decide(shapes, size, BL_EQUAL, bl_size_constant(shapes, value));
}

bool bl_traced_is_complete(const bl_shape *shape, const bl_size *const *strides) {
    for (int axis = 0; axis < shape->rank; axis++)
        if (shape->sizes[axis] == NULL || strides[axis] == NULL)
            return false;
    return true;
}

bool bl_traced_is_empty(bl_shapes *shapes, const bl_shape *shape) {
    for (int axis = 0; axis < shape->rank; axis++)
        if (bl_traced_size_is(shapes, shape->sizes[axis], 0))
            return true;
    return false;
}

/* Outermost first. An axis of size 1 has no place of its own, so it keeps the one it has. */
static void sort_axes(bl_shapes *shapes, const bl_shape *shape, const bl_size *const *strides, int *order) {
    int places[BL_MAX_RANK];
    int count = 0;
    for (int axis = 0; axis < shape->rank; axis++) {
        order[axis] = axis;
        if (bl_traced_size_is(shapes, shape->sizes[axis], 1))
            continue;
        places[count] = axis;
        int slot = count++;
        for (; slot > 0 && strides[order[places[slot - 1]]]->hint < strides[axis]->hint; slot--)
            order[places[slot]] = order[places[slot - 1]];
        order[places[slot]] = axis;
    }
}

bool bl_traced_is_dense(bl_shapes *shapes, const bl_shape *shape, const bl_size *const *strides, int *order) {
    if (!bl_traced_is_complete(shape, strides))
        return false;
    sort_axes(shapes, shape, strides, order);
    if (bl_traced_is_empty(shapes, shape))
        return true;
    const bl_size *expected = bl_size_constant(shapes, 1);
    for (int place = shape->rank - 1; place >= 0; place--) {
        int axis = order[place];
        if (bl_traced_size_is(shapes, shape->sizes[axis], 1))
            continue;
        if (!equal(shapes, strides[axis], expected))
            return false;
        expected = bl_size_multiply(shapes, expected, shape->sizes[axis]);
    }
    return true;
}

/* How far the last index of an axis lies from the first. */
static const bl_size *reach(bl_shapes *shapes, const bl_size *size, const bl_size *stride) {
    return bl_size_multiply(shapes, bl_size_subtract(shapes, size, bl_size_constant(shapes, 1)), stride);
}

const bl_size *bl_traced_span(bl_shapes *shapes, const bl_shape *shape, const bl_size *const *strides) {
    if (bl_traced_is_empty(shapes, shape))
        return bl_size_constant(shapes, 0);
    const bl_size *span = bl_size_constant(shapes, 1);
    for (int axis = 0; axis < shape->rank; axis++)
        span = bl_size_add(shapes, span, reach(shapes, shape->sizes[axis], strides[axis]));
    return span;
}

bool bl_traced_overlaps_itself(bl_shapes *shapes, const bl_traced_tensor *tensor) {
    const bl_shape *shape = &tensor->shape;
    int order[BL_MAX_RANK];
    sort_axes(shapes, shape, tensor->layout.strides, order);
    bool is_empty = bl_traced_is_empty(shapes, shape);
    const bl_size *covered = bl_size_constant(shapes, 0);
    for (int place = shape->rank - 1; place >= 0 && !is_empty; place--) {
        const bl_size *size = shape->sizes[order[place]];
        const bl_size *stride = tensor->layout.strides[order[place]];
        if (bl_traced_size_is(shapes, size, 1))
            continue;
        if (!bl_shapes_decide(shapes, covered, BL_LESS, stride))
            return true;
        covered = bl_size_add(shapes, covered, reach(shapes, size, stride));
    }
    return false;
}

typedef struct interval {
    const bl_size *first, *last;
} interval;

/* Bounds the tensor's positions, modulo `period` unless that is NULL. */
static interval footprint(bl_shapes *shapes, const bl_traced_tensor *tensor, const bl_size *period) {
    const bl_size *first = tensor->layout.offset;
    if (period != NULL)
        first = bl_size_modulo(shapes, first, period);
    const bl_size *last = first;
    for (int axis = 0; axis < tensor->shape.rank; axis++) {
        const bl_size *stride = tensor->layout.strides[axis];
        if (period == NULL || !bl_traced_size_is(shapes, bl_size_modulo(shapes, stride, period), 0))
            last = bl_size_add(shapes, last, reach(shapes, tensor->shape.sizes[axis], stride));
    }
    return (interval){first, last};
}

static bool lie_apart(bl_shapes *shapes, const bl_traced_tensor *first, const bl_traced_tensor *second,
                      const bl_size *period) {
    interval one = footprint(shapes, first, period);
    interval other = footprint(shapes, second, period);
    if (one.last == NULL || other.last == NULL)
        return false;
    interval low = one.first->hint < other.first->hint ? one : other;
    interval high = one.first->hint < other.first->hint ? other : one;
    return low.last->hint < high.first->hint && bl_shapes_decide(shapes, low.last, BL_LESS, high.first) &&
           (period == NULL || bl_shapes_decide(shapes, high.last, BL_LESS, period));
}

bl_access bl_layout_of_part(bl_shapes *shapes, const bl_traced_tensor *tensor, int part) {
    const bl_access *own = &tensor->layout;
    bl_access layout = {.offset = bl_size_add(shapes, bl_size_add(shapes, own->offset, own->offset),
                                              bl_size_constant(shapes, part))};
    for (int axis = 0; axis < tensor->shape.rank; axis++)
        layout.strides[axis] = bl_size_add(shapes, own->strides[axis], own->strides[axis]);
    return layout;
}

bool bl_traced_overlap(bl_shapes *shapes, const bl_traced_tensor *first, const bl_traced_tensor *second) {
    if (bl_dtype_is_complex(first->dtype) != bl_dtype_is_complex(second->dtype))
        return first->storage == second->storage;
    if (first->storage != second->storage || bl_traced_is_empty(shapes, &first->shape) ||
        bl_traced_is_empty(shapes, &second->shape) || lie_apart(shapes, first, second, NULL))
        return false;
    /* Two blocks of columns interleave in memory, but lie apart within each row. */
    for (int axis = 0; axis < first->shape.rank; axis++) {
        const bl_size *period = first->layout.strides[axis];
        if (!bl_traced_size_is(shapes, period, 0) && lie_apart(shapes, first, second, period))
            return false;
    }
    return true;
}

bool bl_traced_coincide(bl_shapes *shapes, const bl_traced_tensor *first, const bl_traced_tensor *second) {
    if (first->storage != second->storage || first->dtype != second->dtype ||
        first->shape.rank != second->shape.rank ||
        !equal(shapes, first->layout.offset, second->layout.offset))
        return false;
    for (int axis = 0; axis < first->shape.rank; axis++)
        if (!equal(shapes, first->shape.sizes[axis], second->shape.sizes[axis]) ||
            !equal(shapes, first->layout.strides[axis], second->layout.strides[axis]))
            return false;
    return true;
}
