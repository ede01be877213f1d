#include "ir/graph/views.h"

#include "ir/graph/builder.h"

static bl_node *mismatch(bl_graph *graph, const char *action, const bl_shape *from, const bl_shape *to) {
    char from_text[BL_SHAPE_TEXT_BYTES], to_text[BL_SHAPE_TEXT_BYTES];
    return bl_graph_fail(graph, BL_INVALID_GRAPH, "%s: shape %s does not go with %s", action,
                         bl_shape_format(from, from_text), bl_shape_format(to, to_text));
}

static bool check_axis(bl_graph *graph, const bl_node *node, int axis) {
    if (node != NULL && (axis < 0 || axis >= node->shape.rank))
        node = bl_graph_fail(graph, BL_INVALID_GRAPH, "rank %d has no axis %d", node->shape.rank, axis);
    return node != NULL;
}

bl_node *bl_graph_reshape(bl_graph *graph, bl_node *source, const bl_shape *shape) {
    bl_shapes *shapes = graph->shapes;
    bl_shape target;
    if (source == NULL || !bl_graph_take_shape(graph, shape, &target))
        return NULL;
    if (!bl_shapes_decide(shapes, bl_shape_element_count(shapes, &source->shape), BL_EQUAL,
                          bl_shape_element_count(shapes, &target)))
        return mismatch(graph, "reshape", &source->shape, &target);
    bl_access access = bl_access_dense(shapes, &target);
    return bl_graph_view(graph, source, &target, &access);
}

bl_node *bl_graph_conform(bl_graph *graph, bl_op op, bl_node *node, const bl_shape *shape) {
    if (node == NULL || bl_shape_same(graph->shapes, &node->shape, shape))
        return node;
    bool agrees = node->shape.rank == shape->rank;
    for (int axis = 0; agrees && axis < shape->rank; axis++)
        agrees = bl_shapes_decide(graph->shapes, node->shape.sizes[axis], BL_EQUAL, shape->sizes[axis]);
    return agrees ? bl_graph_broadcast(graph, node, shape)
                  : mismatch(graph, bl_op_table[op].text, &node->shape, shape);
}

bl_node *bl_graph_permute(bl_graph *graph, bl_node *source, const int *order) {
    if (source == NULL)
        return NULL;
    bl_access dense = bl_access_dense(graph->shapes, &source->shape);
    bl_access access = {.offset = dense.offset};
    bl_shape shape = {.rank = source->shape.rank};
    unsigned seen = 0;
    for (int axis = 0; axis < shape.rank; axis++) {
        if (!check_axis(graph, source, order[axis]))
            return NULL;
        if (seen >> order[axis] & 1)
            return bl_graph_fail(graph, BL_INVALID_GRAPH, "a permutation repeats axis %d", order[axis]);
        seen |= 1U << order[axis];
        shape.sizes[axis] = source->shape.sizes[order[axis]];
        access.strides[axis] = dense.strides[order[axis]];
    }
    return bl_graph_view(graph, source, &shape, &access);
}

bl_node *bl_graph_broadcast(bl_graph *graph, bl_node *source, const bl_shape *shape) {
    bl_shapes *shapes = graph->shapes;
    bl_shape target;
    if (source == NULL || !bl_graph_take_shape(graph, shape, &target))
        return NULL;
    if (bl_shape_same(shapes, &source->shape, &target))
        return source;
    int added = target.rank - source->shape.rank;
    if (added < 0)
        return mismatch(graph, "broadcast", &source->shape, &target);
    bl_access dense = bl_access_dense(shapes, &source->shape);
    bl_access access = {.offset = dense.offset};
    for (int axis = 0; axis < target.rank; axis++) {
        access.strides[axis] = bl_size_constant(shapes, 0);
        if (axis < added || bl_size_is(source->shape.sizes[axis - added], 1))
            continue;
        const bl_size *size = source->shape.sizes[axis - added];
        bool is_kept = size->hint == target.sizes[axis]->hint;
        if (!bl_shapes_decide(shapes, size, BL_EQUAL,
                              is_kept ? target.sizes[axis] : bl_size_constant(shapes, 1)))
            return mismatch(graph, "broadcast", &source->shape, &target);
        if (is_kept)
            access.strides[axis] = dense.strides[axis - added];
    }
    return bl_graph_view(graph, source, &target, &access);
}

bl_node *bl_graph_slice(bl_graph *graph, bl_node *source, int axis, const bl_size *start,
                        const bl_size *count, int64_t step) {
    bl_shapes *shapes = graph->shapes;
    if (!check_axis(graph, source, axis))
        return NULL;
    bl_shape shape = source->shape;
    bl_access access = bl_access_dense(shapes, &shape);
    shape.sizes[axis] = count;
    access.offset = bl_size_multiply(shapes, start, access.strides[axis]);
    if (!bl_size_is(count, 1))
        access.strides[axis] = bl_size_multiply(shapes, bl_size_constant(shapes, step), access.strides[axis]);
    return bl_graph_view(graph, source, &shape, &access);
}

bl_node *bl_graph_concatenate(bl_graph *graph, bl_node *const *parts, int part_count, int axis) {
    bl_shapes *shapes = graph->shapes;
    if (part_count < 1)
        return bl_graph_fail(graph, BL_INVALID_GRAPH, "there is nothing to concatenate");
    const bl_size *total = bl_size_constant(shapes, 0);
    for (int index = 0; index < part_count; index++) {
        if (!check_axis(graph, parts[index], axis))
            return NULL;
        total = bl_size_add(shapes, total, parts[index]->shape.sizes[axis]);
    }
    bl_shape shape = parts[0]->shape;
    shape.sizes[axis] = total;
    bl_access access = bl_access_dense(shapes, &shape);
    bl_node *result = bl_graph_undefined(graph, parts[0]->dtype, &shape);
    for (int index = 0; index < part_count; index++) {
        bl_shape part_shape = shape;
        part_shape.sizes[axis] = parts[index]->shape.sizes[axis];
        bl_node *part = bl_graph_conform(graph, BL_OP_UPDATE, parts[index], &part_shape);
        result = bl_graph_update(graph, result, part, &access);
        access.offset = bl_size_add(shapes, access.offset,
                                    bl_size_multiply(shapes, part_shape.sizes[axis], access.strides[axis]));
    }
    return result;
}

bl_node *bl_graph_pad(bl_graph *graph, bl_node *source, const bl_size *const *before,
                      const bl_size *const *after, bl_node *fill) {
    bl_shapes *shapes = graph->shapes;
    if (source == NULL)
        return NULL;
    bl_shape shape = source->shape;
    for (int axis = 0; axis < shape.rank; axis++)
        shape.sizes[axis] =
            bl_size_add(shapes, shape.sizes[axis], bl_size_add(shapes, before[axis], after[axis]));
    bl_access access = bl_access_dense(shapes, &shape);
    for (int axis = 0; axis < shape.rank; axis++)
        access.offset =
            bl_size_add(shapes, access.offset, bl_size_multiply(shapes, before[axis], access.strides[axis]));
    return bl_graph_update(graph, bl_graph_broadcast(graph, fill, &shape), source, &access);
}
