#include "frontend/trace/tensor.h"

#include "ir/graph/views.h"

struct bl_tensor_change {
    bl_tensor_change *older;
    bl_traced_tensor *tensor;
    bl_traced_tensor tensor_before;
    bl_storage storage_before;
};

static void *allocate(bl_tensor_trace *trace, size_t bytes) {
    bl_graph *graph = trace->graph;
    void *memory = bl_arena_allocate(&graph->arena, bytes);
    if (memory == NULL && graph->error.status == BL_OK)
        bl_fail(&graph->error, BL_OUT_OF_MEMORY, "no memory to trace a tensor");
    return memory;
}

/* Why a builder returned NULL. */
static bl_status failure(const bl_tensor_trace *trace) {
    if (trace->graph->error.status != BL_OK)
        return trace->graph->error.status;
    bl_status status = bl_shapes_error(trace->graph->shapes)->status;
    return status != BL_OK ? status : BL_INVALID_ARGUMENT;
}

/* Comes before any change to a tensor or its storage. */
static bool remember(bl_tensor_trace *trace, bl_traced_tensor *tensor) {
    bl_tensor_change *change = allocate(trace, sizeof *change);
    if (change == NULL)
        return false;
    *change = (bl_tensor_change){trace->changes, tensor, *tensor, *tensor->storage};
    trace->changes = change;
    return true;
}

bl_tensor_mark bl_tensor_trace_mark(const bl_tensor_trace *trace) {
    return (bl_tensor_mark){trace->graph->nodes.count, trace->changes};
}

void bl_tensor_trace_rewind(bl_tensor_trace *trace, bl_tensor_mark mark) {
    while (trace->changes != NULL && trace->changes != mark.changes) {
        bl_tensor_change *change = trace->changes;
        *change->tensor = change->tensor_before;
        *change->tensor->storage = change->storage_before;
        trace->changes = change->older;
    }
    bl_graph_truncate(trace->graph, mark.node_count);
}

static bl_traced_tensor *new_tensor(bl_tensor_trace *trace, bl_storage *storage, bl_dtype dtype,
                                    const bl_shape *shape, const bl_access *layout) {
    if (layout->offset == NULL || !bl_traced_is_complete(shape, layout->strides))
        return NULL;
    bl_traced_tensor *tensor = allocate(trace, sizeof *tensor);
    if (tensor != NULL)
        *tensor = (bl_traced_tensor){.storage = storage, .dtype = dtype, .shape = *shape, .layout = *layout};
    return tensor;
}

bl_traced_tensor *bl_traced_over_as(bl_tensor_trace *trace, bl_dtype dtype, bl_node *contents,
                                    const bl_shape *shape, const bl_access *layout) {
    bl_storage *storage = contents != NULL ? allocate(trace, sizeof *storage) : NULL;
    if (storage == NULL)
        return NULL;
    contents->is_allocated = contents->op != BL_OP_INPUT;
    storage->contents = contents;
    storage->origin = new_tensor(trace, storage, dtype, shape, layout);
    return storage->origin;
}

bl_traced_tensor *bl_traced_over(bl_tensor_trace *trace, bl_node *contents, const bl_shape *shape,
                                 const bl_access *layout) {
    return contents != NULL ? bl_traced_over_as(trace, contents->dtype, contents, shape, layout) : NULL;
}

bl_traced_tensor *bl_traced_view_as(bl_tensor_trace *trace, bl_traced_tensor *base, bl_dtype dtype,
                                    const bl_shape *shape, const bl_access *layout) {
    return base != NULL ? new_tensor(trace, base->storage, dtype, shape, layout) : NULL;
}

bl_traced_tensor *bl_traced_view(bl_tensor_trace *trace, bl_traced_tensor *base, const bl_shape *shape,
                                 const bl_access *layout) {
    return base != NULL ? bl_traced_view_as(trace, base, base->dtype, shape, layout) : NULL;
}

bl_shape bl_storage_shape(bl_shapes *shapes, bl_dtype dtype, const bl_size *count) {
    return (bl_shape){1, {bl_dtype_is_complex(dtype) ? bl_size_add(shapes, count, count) : count}};
}

/* The positions of a complex tensor are not its storage's. */
static bool check_real(bl_tensor_trace *trace, const bl_traced_tensor *tensor) {
    if (tensor != NULL && bl_dtype_is_complex(tensor->dtype) && trace->graph->error.status == BL_OK)
        bl_fail(&trace->graph->error, BL_UNSUPPORTED, "a tensor is complex");
    return tensor != NULL && !bl_dtype_is_complex(tensor->dtype);
}

static bl_access layout_from(bl_shapes *shapes, int rank, const bl_size *const *strides) {
    bl_access layout = {.offset = bl_size_constant(shapes, 0)};
    for (int axis = 0; axis < rank; axis++)
        layout.strides[axis] = strides[axis];
    return layout;
}

bl_traced_tensor *bl_traced_input(bl_tensor_trace *trace, bl_dtype dtype, const bl_shape *shape,
                                  const bl_size *const *strides) {
    bl_shapes *shapes = trace->graph->shapes;
    bl_shape flat = bl_storage_shape(shapes, dtype, bl_traced_span(shapes, shape, strides));
    bl_access layout = layout_from(shapes, shape->rank, strides);
    bl_node *input =
        flat.sizes[0] != NULL ? bl_graph_input(trace->graph, bl_dtype_of_parts(dtype), &flat) : NULL;
    bl_traced_tensor *tensor = bl_traced_over_as(trace, dtype, input, shape, &layout);
    if (tensor != NULL)
        tensor->storage->input = input;
    return tensor;
}

/* As in eager, an empty axis counts as one element. */
static bl_access row_major(bl_shapes *shapes, const bl_shape *shape) {
    bl_access layout = {.offset = bl_size_constant(shapes, 0)};
    const bl_size *stride = bl_size_constant(shapes, 1);
    for (int axis = shape->rank - 1; axis >= 0; axis--) {
        layout.strides[axis] = stride;
        if (axis > 0 && !bl_traced_size_is(shapes, shape->sizes[axis], 0))
            stride = bl_size_multiply(shapes, stride, shape->sizes[axis]);
    }
    return layout;
}

static bl_node *in_memory_order(bl_graph *graph, bl_node *value, const int *order) {
    for (int axis = 0; axis < value->shape.rank; axis++)
        if (order[axis] != axis)
            return bl_graph_permute(graph, value, order);
    return value;
}

bl_traced_tensor *bl_traced_new(bl_tensor_trace *trace, bl_node *value, const bl_size *const *strides) {
    if (value == NULL)
        return NULL;
    bl_graph *graph = trace->graph;
    const bl_shape *shape = &value->shape;
    bl_access layout =
        strides != NULL ? layout_from(graph->shapes, shape->rank, strides) : row_major(graph->shapes, shape);
    bl_node *contents = value;
    if (strides != NULL) {
        int order[BL_MAX_RANK];
        if (!bl_traced_is_dense(graph->shapes, shape, strides, order)) {
            if (graph->error.status == BL_OK)
                bl_fail(&graph->error, BL_UNSUPPORTED, "a new tensor's strides leave gaps or overlap");
            return NULL;
        }
        contents = in_memory_order(graph, value, order);
    }
    bl_traced_tensor *tensor = bl_traced_over(trace, contents, shape, &layout);
    if (tensor != NULL) {
        tensor->cached_value = value;
        tensor->cached_contents = contents;
    }
    return tensor;
}

bl_node *bl_traced_read(bl_tensor_trace *trace, bl_traced_tensor *tensor) {
    if (!check_real(trace, tensor))
        return NULL;
    bl_node *contents = tensor->storage->contents;
    if (tensor->cached_contents == contents)
        return tensor->cached_value;
    bl_node *value = bl_graph_view(trace->graph, contents, &tensor->shape, &tensor->layout);
    if (value == NULL || !remember(trace, tensor))
        return NULL;
    tensor->cached_value = value;
    tensor->cached_contents = contents;
    return value;
}

static bl_status replace_contents(bl_tensor_trace *trace, bl_traced_tensor *tensor, bl_node *contents) {
    if (contents == NULL || !remember(trace, tensor))
        return failure(trace);
    tensor->storage->contents = contents;
    tensor->storage->write_count++;
    return BL_OK;
}

bl_status bl_traced_write(bl_tensor_trace *trace, bl_traced_tensor *tensor, bl_node *value) {
    if (!check_real(trace, tensor) || value == NULL)
        return failure(trace);
    bl_graph *graph = trace->graph;
    bl_shapes *shapes = graph->shapes;
    bl_node *old = tensor->storage->contents;
    int order[BL_MAX_RANK];
    /* Memory of our own that is overwritten whole just becomes the new value. */
    bool replaces = tensor->storage->input == NULL &&
                    bl_shapes_prove(shapes, bl_shape_element_count(shapes, &tensor->shape), BL_EQUAL,
                                    bl_shape_element_count(shapes, &old->shape)) &&
                    bl_traced_is_dense(shapes, &tensor->shape, tensor->layout.strides, order);
    bl_node *contents =
        replaces ? in_memory_order(graph, value, order) : bl_graph_update(graph, old, value, &tensor->layout);
    BL_TRY(replace_contents(trace, tensor, contents));
    tensor->cached_value = value;
    tensor->cached_contents = contents;
    return BL_OK;
}

bl_status bl_traced_write_selected(bl_tensor_trace *trace, bl_traced_tensor *tensor, bl_node *value) {
    if (!check_real(trace, tensor) || value == NULL || tensor->storage->input == NULL)
        return bl_traced_write(trace, tensor, value);
    bl_graph *graph = trace->graph;
    const bl_node *old = bl_traced_read(trace, tensor);
    bl_node *contents = tensor->storage->contents;
    if (value->op == BL_OP_SELECT && value->operands[2] == old)
        contents =
            bl_graph_masked_update(graph, contents, value->operands[1], value->operands[0], &tensor->layout);
    else if (value->op == BL_OP_SELECT && value->operands[1] == old)
        contents =
            bl_graph_masked_update(graph, contents, value->operands[2],
                                   bl_graph_unary(graph, BL_OP_NOT, value->operands[0]), &tensor->layout);
    else if (value != old)
        return bl_traced_write(trace, tensor, value);
    return replace_contents(trace, tensor, contents);
}

bl_status bl_traced_scatter(bl_tensor_trace *trace, bl_traced_tensor *tensor, bl_node *value,
                            bl_node *displacement, const bl_access *access, bl_op combiner) {
    if (!check_real(trace, tensor))
        return failure(trace);
    bl_node *old = tensor->storage->contents;
    return replace_contents(trace, tensor,
                            bl_graph_scatter(trace->graph, old, value, displacement, access, combiner));
}

bl_status bl_traced_restride(bl_tensor_trace *trace, bl_traced_tensor *tensor, const bl_shape *shape,
                             const bl_access *layout) {
    if (!remember(trace, tensor))
        return failure(trace);
    tensor->shape = *shape;
    tensor->layout = *layout;
    tensor->cached_contents = NULL;
    tensor->storage->write_count++;
    return BL_OK;
}

bl_status bl_traced_grow(bl_tensor_trace *trace, bl_traced_tensor *tensor, const bl_shape *shape,
                         const bl_size *const *strides) {
    if (tensor->storage->input != NULL || !bl_size_is(tensor->layout.offset, 0) ||
        !bl_traced_is_empty(trace->graph->shapes, &tensor->storage->contents->shape))
        return BL_UNSUPPORTED;
    const bl_traced_tensor *grown =
        bl_traced_new(trace, bl_graph_undefined(trace->graph, tensor->dtype, shape), strides);
    BL_TRY(replace_contents(trace, tensor, grown != NULL ? grown->storage->contents : NULL));
    return bl_traced_restride(trace, tensor, shape, &grown->layout);
}
