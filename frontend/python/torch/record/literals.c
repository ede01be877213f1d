/* Calls whose results are known without a replay: tensors made from Python numbers, and aliases. */
#include "frontend/python/torch/record/call.h"
#include "frontend/python/torch/record/replay.h"
#include "frontend/python/torch/run/pytree.h"

bl_traced_tensor *bl_trace_constant(bl_tensor_recording *recording, PyObject *tensor) {
    const bl_tensor_impl *impl = bl_impl(tensor);
    bl_graph *graph = recording->trace.graph;
    bl_dtype dtype;
    if (!bl_impl_is_plain(impl, &dtype))
        return NULL;
    int element_bytes = bl_dtype_table[dtype].bytes;
    int64_t span = bl_impl_span(impl);
    char *data = bl_arena_allocate(&graph->arena, (size_t)(span + 1) * element_bytes);
    if (data == NULL || !bl_impl_has_memory(impl, element_bytes))
        return NULL;
    if (span > 0)
        memcpy(data, bl_impl_data(impl, element_bytes), (size_t)span * element_bytes);
    bl_shape flat = {1, {bl_size_constant(graph->shapes, span)}}, shape = {.rank = (int)bl_body(impl)->rank};
    bl_access layout = {.offset = bl_size_constant(graph->shapes, 0)};
    for (int axis = 0; axis < shape.rank; axis++) {
        shape.sizes[axis] = bl_size_constant(graph->shapes, bl_impl_sizes(impl)[axis]);
        layout.strides[axis] = bl_size_constant(graph->shapes, bl_impl_strides(impl)[axis]);
    }
    if (bl_shapes_error(graph->shapes)->status != BL_OK)
        return NULL;
    return bl_traced_over(&recording->trace, bl_graph_data(graph, dtype, &flat, data), &shape, &layout);
}

static bool is_no_tensor(void *context, PyObject *leaf) {
    (void)context;
    return !bl_torch_is_tensor(leaf);
}

/* One changing number, in a dtype that takes any value of its kind. */
static bl_node *trace_number(const bl_recorded_call *call, const bl_varying_number *number, bl_dtype dtype) {
    bl_graph *graph = call->recording->trace.graph;
    if (number->size != NULL && dtype == BL_INT64)
        return bl_graph_size(graph, number->size);
    if (dtype != BL_FLOAT32 && dtype != BL_FLOAT64)
        return NULL;
    bl_node *real = number->size != NULL
                        ? bl_graph_cast(graph, bl_graph_size(graph, number->size), BL_FLOAT64)
                        : number->node;
    return bl_graph_cast(graph, real, dtype);
}

bool bl_trace_literal(bl_recorded_call *call) {
    bool is_method = strcmp(call->name, "new_tensor") == 0;
    PyObject *data = bl_call_argument(call, is_method, strcmp(call->name, "asarray") == 0 ? "obj" : "data");
    if (data != NULL && bl_torch_is_tensor(data))
        return bl_replay(call);
    if (data == NULL || call->outputs.count != 1 || !bl_visit_leaves(data, is_no_tensor, NULL))
        return bl_blame(call->cause, BL_REASON_NO_LOWERING, "%s of tensors", call->name);
    bl_call_output *output = &call->outputs.items[0];
    const bl_varying_number *number = bl_call_varying(call, data);
    bl_dtype dtype;
    if (call->varyings.count == 0)
        output->traced = bl_trace_constant(call->recording, output->object);
    else if (number != NULL && bl_impl_is_plain(bl_impl(output->object), &dtype))
        output->traced = bl_traced_new(&call->recording->trace, trace_number(call, number, dtype), NULL);
    call->operator_count = 1;
    return output->traced != NULL ||
           bl_blame(call->cause, BL_REASON_NO_LOWERING, "%s of changing numbers", call->name);
}

bool bl_trace_alias(bl_recorded_call *call) {
    if (call->operands.count != 1 || call->outputs.count != 1)
        return bl_blame(call->cause, BL_REASON_OPAQUE_OPERATOR, "%s", call->name);
    bl_traced_tensor *base = call->operands.items[0].record->traced;
    call->outputs.items[0].traced =
        bl_traced_view(&call->recording->trace, base, &base->shape, &base->layout);
    return call->outputs.items[0].traced != NULL || bl_blame_memory(call->cause);
}
