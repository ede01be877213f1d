/* The bodies of torch's loops and branches, on their way into the graph. See ir/graph/control.h. */
#include "frontend/python/cpython/signals.h"
#include "frontend/python/torch/record/call.h"
#include "ir/graph/control.h"

struct bl_traced_body {
    struct bl_traced_body *outer;
    PyObject *watcher;
    size_t first_node;
    bl_node **parameters;
    const bl_arm *arms[2];
    bl_node **first_outputs; /* Of the first arm, and then NULL. */
    bl_node *node;           /* Once it is built. */
};

bool bl_tensors_begin_body(bl_tensor_recording *recording, PyObject *watcher) {
    bl_traced_body *body = bl_arena_allocate(&recording->arena, sizeof *body);
    if (body == NULL || !bl_recording_prepare(recording) || !bl_recording_hold(recording, watcher))
        return false;
    *body = (bl_traced_body){recording->body, watcher, .first_node = recording->trace.graph->nodes.count};
    recording->body = body;
    return true;
}

void bl_tensors_end_body(bl_tensor_recording *recording) {
    recording->body = recording->body->outer;
}

PyObject *bl_watched_callable(const bl_recorded_call *call) {
    return PyMethod_New(call->recording->body->watcher, call->callable);
}

void bl_blame_refusal_in_body(const bl_recorded_call *call) {
    if (!PyErr_ExceptionMatches(PyExc_NotImplementedError))
        return;
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    PyObject *why = value != NULL ? PyObject_Str(value) : NULL;
    const char *text = why != NULL ? PyUnicode_AsUTF8(why) : NULL;
    bl_blame(call->cause, BL_REASON_CONTROL_FLOW, "%s %s", call->name, text != NULL ? text : "fails");
    Py_XDECREF(why);
    PyErr_Restore(type, value, traceback);
}

static bool blame_graph(const bl_tensor_recording *recording, bl_cause *cause) {
    return bl_blame(cause, BL_REASON_CONTROL_FLOW, "%s", recording->trace.graph->error.message);
}

static bl_node *read_tensor(bl_tensor_recording *recording, PyObject *tensor, bl_cause *cause) {
    PyObject *type = (PyObject *)Py_TYPE(tensor);
    if (type != bl_torch.tensor_class && type != bl_torch.parameter_class) {
        bl_blame(cause, BL_REASON_CONTROL_FLOW, "its function is given or returns a %s",
                 Py_TYPE(tensor)->tp_name);
        return NULL;
    }
    bl_record *record = bl_record_find(recording, tensor, cause);
    if (record == NULL || (record->memory != NULL && !bl_input_use(recording, record->memory, cause)))
        return NULL;
    if (bl_is_grad_enabled())
        bl_record_guard_requires_grad(record);
    if (record->traced->storage == NULL || (record->requires_grad && bl_is_grad_enabled())) {
        bl_blame(cause, BL_REASON_CONTROL_FLOW, "a tensor needs a gradient, or is not plain");
        return NULL;
    }
    bl_node *node = bl_traced_read(&recording->trace, record->traced);
    if (node == NULL)
        blame_graph(recording, cause);
    return node;
}

/* Of one tuple, and then of another, which may be NULL. NULL with the cause. */
static bl_node **read_tensors(bl_tensor_recording *recording, PyObject *first, PyObject *second,
                              bl_cause *cause) {
    Py_ssize_t split = PyTuple_GET_SIZE(first),
               count = split + (second != NULL ? PyTuple_GET_SIZE(second) : 0);
    bl_node **nodes = (bl_node **)bl_arena_allocate(&recording->arena, (size_t)(count + 1) * sizeof *nodes);
    if (nodes == NULL)
        bl_blame_memory(cause);
    for (Py_ssize_t index = 0; nodes != NULL && index < count; index++) {
        PyObject *tensor =
            index < split ? PyTuple_GET_ITEM(first, index) : PyTuple_GET_ITEM(second, index - split);
        if ((nodes[index] = read_tensor(recording, tensor, cause)) == NULL)
            return NULL;
    }
    return nodes;
}

/* Makes a new, dense tensor stand for the node. Its axes keep the order that they have now. */
static bool add_tensor(bl_tensor_recording *recording, PyObject *tensor, bl_node *node, bl_cause *cause) {
    if (node == NULL)
        return blame_graph(recording, cause);
    const bl_tensor_impl *impl = bl_impl(tensor);
    const int64_t *real = bl_impl_strides(impl);
    const bl_size *strides[BL_MAX_RANK];
    bool agrees = bl_body(impl)->rank == node->shape.rank;
    for (int axis = 0; agrees && axis < node->shape.rank; axis++) {
        strides[axis] = bl_size_constant(recording->shapes, 1);
        for (int inner = 0; inner < node->shape.rank; inner++)
            if (real[inner] < real[axis])
                strides[axis] = bl_size_multiply(recording->shapes, strides[axis], node->shape.sizes[inner]);
    }
    bl_traced_tensor *traced =
        agrees ? bl_traced_new(&recording->trace, node, bl_body(impl)->element_count > 0 ? strides : NULL)
               : NULL;
    if (traced == NULL || !bl_record_agrees(recording, traced, NULL, tensor))
        return bl_blame(cause, BL_REASON_CONTROL_FLOW, "its function changes the shape or dtype of a tensor");
    return bl_record_add(recording, tensor, traced, NULL, NULL) != NULL || bl_blame_memory(cause);
}

bool bl_tensors_can_enter_body(bl_tensor_recording *recording, PyObject *examples, bl_cause *cause) {
    recording->body->parameters = read_tensors(recording, examples, NULL, cause);
    return recording->body->parameters != NULL;
}

bool bl_tensors_add_parameters(bl_tensor_recording *recording, PyObject *copies, bl_cause *cause) {
    bl_node **nodes = recording->body->parameters;
    for (Py_ssize_t index = 0; index < PyTuple_GET_SIZE(copies); index++) {
        nodes[index] = bl_graph_parameter(recording->trace.graph, nodes[index]->dtype, &nodes[index]->shape);
        if (!add_tensor(recording, PyTuple_GET_ITEM(copies, index), nodes[index], cause))
            return false;
    }
    return true;
}

/* Sizes that agree only by chance now must go on agreeing. */
static void guard_equal_shapes(bl_shapes *shapes, const bl_node *left, const bl_node *right) {
    for (int axis = 0; left->shape.rank == right->shape.rank && axis < left->shape.rank; axis++)
        (void)bl_shapes_decide(shapes, left->shape.sizes[axis], BL_EQUAL, right->shape.sizes[axis]);
}

bool bl_tensors_cut_arm(bl_tensor_recording *recording, PyObject *outputs, bl_cause *cause) {
    bl_traced_body *body = recording->body;
    bl_graph *graph = recording->trace.graph;
    bl_node **nodes = read_tensors(recording, outputs, NULL, cause);
    if (nodes == NULL)
        return false;
    int way = body->arms[0] != NULL, count = (int)PyTuple_GET_SIZE(outputs);
    for (int index = 0; way == 1 && index < count && body->first_outputs[index] != NULL; index++)
        guard_equal_shapes(recording->shapes, body->first_outputs[index], nodes[index]);
    body->first_outputs = nodes;
    body->arms[way] = bl_graph_arm(graph, body->first_node, nodes, count);
    body->first_node = graph->nodes.count;
    return body->arms[way] != NULL || blame_graph(recording, cause);
}

bool bl_tensors_add_branch(bl_tensor_recording *recording, PyObject *predicate, bl_cause *cause) {
    bl_traced_body *body = recording->body;
    bl_node *node = read_tensor(recording, predicate, cause);
    if (node == NULL)
        return false;
    body->node = bl_graph_branch(recording->trace.graph, node, body->arms[0], body->arms[1]);
    return body->node != NULL || blame_graph(recording, cause);
}

bool bl_tensors_add_loop(bl_tensor_recording *recording, PyObject *carried, PyObject *sequences,
                         PyObject *outputs, bool is_reversed, bl_cause *cause) {
    bl_traced_body *body = recording->body;
    bl_loop_parts parts = {.first_node = body->first_node,
                           .is_reversed = is_reversed,
                           .carried_count = (int)PyTuple_GET_SIZE(carried),
                           .sliced_count = (int)PyTuple_GET_SIZE(sequences),
                           .stacked_count = (int)(PyTuple_GET_SIZE(outputs) - PyTuple_GET_SIZE(carried)),
                           .parameters = body->parameters};
    if ((parts.operands = read_tensors(recording, carried, sequences, cause)) == NULL ||
        (parts.outputs = read_tensors(recording, outputs, NULL, cause)) == NULL)
        return false;
    for (int index = 0; index < parts.carried_count; index++)
        guard_equal_shapes(recording->shapes, parts.operands[index], parts.outputs[index]);
    if (parts.sliced_count > 0)
        parts.trip_count = parts.operands[parts.carried_count]->shape.sizes[0];
    body->node = bl_graph_loop(recording->trace.graph, &parts);
    return body->node != NULL || blame_graph(recording, cause);
}

bool bl_tensors_add_results(bl_tensor_recording *recording, PyObject *results, bl_cause *cause) {
    for (Py_ssize_t index = 0; index < PyTuple_GET_SIZE(results); index++) {
        bl_node *node = bl_graph_result(recording->trace.graph, recording->body->node, (int)index);
        if (!add_tensor(recording, PyTuple_GET_ITEM(results, index), node, cause))
            return false;
    }
    recording->operation_count++;
    recording->native_count++;
    return true;
}
