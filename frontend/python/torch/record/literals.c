/* Calls whose results are known without a replay: tensors made from Python numbers, and aliases. */
#include "frontend/python/torch/record/call.h"
#include "frontend/python/torch/record/replay.h"
#include "frontend/python/torch/run/pytree.h"
#include "ir/graph/views.h"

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
    bl_shape flat = bl_storage_shape(graph->shapes, dtype, bl_size_constant(graph->shapes, span));
    bl_shape shape = {.rank = (int)bl_body(impl)->rank};
    bl_access layout = {.offset = bl_size_constant(graph->shapes, 0)};
    for (int axis = 0; axis < shape.rank; axis++) {
        shape.sizes[axis] = bl_size_constant(graph->shapes, bl_impl_sizes(impl)[axis]);
        layout.strides[axis] = bl_size_constant(graph->shapes, bl_impl_strides(impl)[axis]);
    }
    if (bl_shapes_error(graph->shapes)->status != BL_OK)
        return NULL;
    bl_node *contents;
    if (span == 1 && (dtype == BL_FLOAT32 || dtype == BL_FLOAT64)) {
        double value = dtype == BL_FLOAT32 ? *(const float *)data : *(const double *)data;
        contents = bl_graph_broadcast(graph, bl_graph_real(graph, dtype, value), &flat);
    } else {
        contents = bl_graph_data(graph, bl_dtype_of_parts(dtype), &flat, data);
    }
    return bl_traced_over_as(&recording->trace, dtype, contents, &shape, &layout);
}

/* Whether a class or a tensor comes before the data or the sizes. */
static bool has_receiver(const bl_recorded_call *call) {
    return call->callable == bl_torch.new_tensor || Py_IS_TYPE(call->callable, &PyMethodDescr_Type);
}

bl_treatment bl_legacy_treatment(const bl_recorded_call *call) {
    Py_ssize_t keyword_count = call->keywords != NULL ? PyDict_GET_SIZE(call->keywords) : 0;
    if (keyword_count > (bl_call_argument(call, PY_SSIZE_T_MAX, "device") != NULL))
        return BL_TREAT_OPAQUE;
    PyObject *first = bl_call_argument(call, has_receiver(call), "");
    if (first == NULL || PyLong_CheckExact(first) || bl_numpy_kind_of(first) == BL_NUMPY_INTEGER ||
        (PyObject *)Py_TYPE(first) == bl_torch.size_class)
        return BL_TREAT_LEGACY_EMPTY;
    /* A gradient's results are plain tensors. */
    bool makes_subclass = call->callable == bl_torch.new_tensor &&
                          PyTuple_GET_ITEM(call->arguments, 0) != bl_torch.tensor_class;
    return makes_subclass && bl_torch_is_tensor(first) ? BL_TREAT_OPAQUE : BL_TREAT_LITERAL;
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

/* A literal's elements. Those that can change are written over the recorded call's. */
typedef struct elements {
    const bl_recorded_call *call;
    bl_node *contents;
    int64_t count, changing_count;
} elements;

static bl_node *trace_element(const bl_recorded_call *call, const bl_tensor_operand *operand,
                              bl_dtype dtype) {
    bl_tensor_trace *trace = &call->recording->trace;
    if (operand->layout.dtype != dtype || operand->layout.shape.rank > 0)
        return NULL;
    return bl_traced_read(trace, operand->record->traced);
}

static bool add_element(void *context, PyObject *leaf) {
    enum { MOST_CHANGING = 64 };
    elements *state = context;
    bl_graph *graph = state->call->recording->trace.graph;
    const bl_varying_number *number = bl_call_varying(state->call, leaf);
    const bl_tensor_operand *operand = bl_call_operand(state->call, leaf);
    bl_access place = {.offset = bl_size_constant(graph->shapes, state->count++)};
    if (number == NULL && operand == NULL)
        return !bl_torch_is_tensor(leaf);
    bl_dtype dtype = state->contents->dtype;
    bl_node *value = number != NULL ? trace_number(state->call, number, dtype)
                                    : trace_element(state->call, operand, dtype);
    if (value == NULL || place.offset == NULL || ++state->changing_count > MOST_CHANGING ||
        state->count > state->contents->shape.sizes[0]->hint)
        return false;
    state->contents = state->contents->shape.sizes[0]->hint == 1
                          ? bl_graph_broadcast(graph, value, &state->contents->shape)
                          : bl_graph_update(graph, state->contents, value, &place);
    return state->contents != NULL;
}

static bl_traced_tensor *trace_elements(const bl_recorded_call *call, PyObject *data, PyObject *tensor) {
    bl_traced_tensor *recorded = bl_trace_constant(call->recording, tensor);
    elements state = {.call = call, .contents = recorded != NULL ? recorded->storage->contents : NULL};
    if (recorded == NULL || !bl_visit_leaves(data, add_element, &state))
        return NULL;
    if (state.changing_count == 0)
        return call->varyings.count == 0 ? recorded : NULL;
    /* A range or an array is one leaf, and many elements. */
    return state.count == bl_body(bl_impl(tensor))->element_count
               ? bl_traced_over(&call->recording->trace, state.contents, &recorded->shape, &recorded->layout)
               : NULL;
}

bool bl_trace_literal(bl_recorded_call *call) {
    PyObject *data =
        bl_call_argument(call, has_receiver(call), strcmp(call->name, "asarray") == 0 ? "obj" : "data");
    if (data != NULL && bl_torch_is_tensor(data))
        return bl_replay(call);
    call->operator_count = 1;
    if (data != NULL && call->outputs.count == 1 && !call->is_differentiable) {
        bl_call_output *output = &call->outputs.items[0];
        if ((output->traced = trace_elements(call, data, output->object)) != NULL)
            return true;
    }
    return bl_blame(call->cause, BL_REASON_NO_LOWERING, "%s of tensors or changing numbers", call->name);
}

bool bl_trace_alias(bl_recorded_call *call) {
    if (call->operands.count != 1 || call->outputs.count != 1)
        return bl_blame(call->cause, BL_REASON_OPAQUE_OPERATOR, "%s", call->name);
    bl_traced_tensor *base = call->operands.items[0].record->traced;
    call->outputs.items[0].traced =
        bl_traced_view(&call->recording->trace, base, &base->shape, &base->layout);
    return call->outputs.items[0].traced != NULL || bl_blame_memory(call->cause);
}
