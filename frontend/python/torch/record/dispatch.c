#include "frontend/python/torch/record/dispatch.h"

#include "frontend/python/cpython/signals.h"
#include "frontend/python/torch/abi/overrides.h"
#include "frontend/python/torch/abi/symbolic.h"
#include "frontend/python/torch/abi/thread_state.h"
#include "frontend/python/torch/record/host_calls.h"
#include "frontend/python/torch/record/warnings.h"

/* brushless._torch.proxy.Schema, and the rule for it. Operators are never unloaded, so neither are these. */
typedef struct schema {
    const char *space, *name, *overload;
    PyObject *argument_names, *defaults;
    int out_count, is_mutable, is_view, is_random, depends_on_data, is_pointwise;
    const bl_aten_rule *rule;
} schema;

/* torch takes any object with a __torch_dispatch__ as a mode. Its own base class would import Dynamo. */
typedef struct mode {
    PyObject base;
    bl_replay_state *state;
} mode;

static bl_map schemas; /* By the address of the operator. */
static PyObject *proxy_keywords;

static const schema *schema_of(PyObject *function) {
    schema *found = bl_map_get(&schemas, (uintptr_t)function);
    if (found != NULL)
        return found;
    PyObject *fields = PyObject_CallOneArg(bl_torch.describe, function);
    found = fields != NULL ? bl_allocate(sizeof *found) : NULL;
    if (found == NULL ||
        !PyArg_ParseTuple(fields, "sssOOippppp", &found->space, &found->name, &found->overload,
                          &found->argument_names, &found->defaults, &found->out_count, &found->is_mutable,
                          &found->is_view, &found->is_random, &found->depends_on_data,
                          &found->is_pointwise) ||
        !bl_map_set(&schemas, (uintptr_t)function, found)) {
        bl_free(found);
        Py_XDECREF(fields);
        return NULL;
    }
    Py_INCREF(function);
    found->rule = bl_aten_find_rule(found->name);
    return found;
}

PyObject *bl_proxy_create(bl_shapes *shapes, const bl_traced_tensor *traced, bool requires_grad) {
    PyObject *sizes = bl_symbolic_tuple(shapes, traced->shape.sizes, traced->shape.rank);
    PyObject *strides =
        sizes != NULL ? bl_symbolic_tuple(shapes, traced->layout.strides, traced->shape.rank) : NULL;
    PyObject *offset = strides != NULL ? bl_symbolic_integer(shapes, traced->layout.offset) : NULL;
    PyObject *arguments[] = {bl_torch.proxy_class,
                             sizes,
                             strides,
                             offset,
                             bl_torch.dtypes[traced->dtype],
                             requires_grad ? Py_True : Py_False};
    PyObject *proxy =
        offset != NULL ? PyObject_Vectorcall(bl_torch.make_wrapper, arguments, 4, proxy_keywords) : NULL;
    Py_XDECREF(sizes);
    Py_XDECREF(strides);
    Py_XDECREF(offset);
    if (proxy != NULL && bl_dtype_is_conjugate(traced->dtype)) {
        PyObject *result = PyObject_CallFunctionObjArgs(bl_torch.set_conjugate, proxy, Py_True, NULL);
        if (result == NULL)
            Py_CLEAR(proxy);
        Py_XDECREF(result);
    }
    return proxy;
}

PyObject *bl_dispatch_add_proxy(bl_replay_state *state, bl_traced_tensor *traced, PyObject *proxy) {
    if (proxy == NULL || PyList_Append(state->alive, proxy) < 0) {
        Py_XDECREF(proxy);
        return NULL;
    }
    if (bl_map_set(&state->traced, (uintptr_t)proxy, traced) &&
        bl_map_set(&state->proxies, (uintptr_t)traced, proxy))
        return proxy;
    Py_DECREF(proxy);
    return PyErr_NoMemory();
}

static bool convert_list(bl_replay_state *state, PyObject *list, bl_aten_value *value) {
    Py_ssize_t count = PySequence_Fast_GET_SIZE(list);
    bl_aten_value *items = bl_arena_allocate(&state->arena, (size_t)(count + 1) * sizeof *items);
    *value = (bl_aten_value){.kind = BL_ATEN_LIST, .list = {items, (int)count}};
    for (Py_ssize_t index = 0; items != NULL && index < count; index++) {
        if (!bl_dispatch_convert(state, PySequence_Fast_GET_ITEM(list, index), &items[index]))
            return false;
    }
    return items != NULL;
}

/* A str, or the name of a device, a layout or a memory format. */
static bool convert_text(bl_replay_state *state, PyObject *object, bl_aten_value *value) {
    static const char prefix[] = "torch.";
    PyObject *string = PyObject_Str(object);
    const char *text =
        string != NULL && PyList_Append(state->alive, string) == 0 ? PyUnicode_AsUTF8(string) : NULL;
    Py_XDECREF(string);
    if (text == NULL)
        return false;
    if (!PyUnicode_Check(object) && strncmp(text, prefix, sizeof prefix - 1) == 0)
        text += sizeof prefix - 1;
    *value = (bl_aten_value){.kind = BL_ATEN_TEXT, .text = text};
    return true;
}

/* A real tensor that turns up in a replay was built by torch from the call's guarded numbers. */
static bool convert_tensor(bl_replay_state *state, PyObject *tensor, bl_aten_value *value) {
    bl_traced_tensor *traced = bl_map_get(&state->traced, (uintptr_t)tensor);
    if (traced == NULL) {
        traced = bl_trace_constant(state->call->recording, tensor);
        if (traced == NULL || PyList_Append(state->alive, tensor) < 0 ||
            !bl_map_set(&state->traced, (uintptr_t)tensor, traced))
            return false;
    }
    *value = (bl_aten_value){.kind = BL_ATEN_TENSOR, .tensor = traced};
    return true;
}

bool bl_dispatch_convert(bl_replay_state *state, PyObject *object, bl_aten_value *value) {
    bl_graph *graph = state->trace->graph;
    if (object == Py_None) {
        *value = (bl_aten_value){.kind = BL_ATEN_NONE};
        return true;
    }
    if (PyBool_Check(object)) {
        *value = (bl_aten_value){.kind = BL_ATEN_BOOL, .boolean = object == Py_True};
        return true;
    }
    if (PyLong_Check(object)) {
        int overflow;
        int64_t integer = PyLong_AsLongLongAndOverflow(object, &overflow);
        *value =
            (bl_aten_value){.kind = BL_ATEN_INTEGER, .integer = bl_size_constant(graph->shapes, integer)};
        return overflow == 0 && value->integer != NULL;
    }
    if (PyFloat_Check(object)) {
        double real = PyFloat_AS_DOUBLE(object);
        *value = (bl_aten_value){.kind = BL_ATEN_REAL,
                                 .real = {real, bl_graph_real(graph, BL_FLOAT64, real), NULL}};
        return value->real.node != NULL;
    }
    if (PyComplex_CheckExact(object)) {
        *value = (bl_aten_value){.kind = BL_ATEN_COMPLEX,
                                 .parts = {PyComplex_RealAsDouble(object), PyComplex_ImagAsDouble(object)}};
        return true;
    }
    if (bl_torch_is_tensor(object))
        return convert_tensor(state, object, value);
    if (PyList_Check(object) || PyTuple_Check(object))
        return convert_list(state, object, value);
    if ((PyObject *)Py_TYPE(object) == bl_torch.dtype_class) {
        *value = (bl_aten_value){.kind = BL_ATEN_DTYPE};
        return bl_torch_dtype_of(object, &value->dtype);
    }
    if (PyUnicode_Check(object) || bl_torch_is_value(object))
        return convert_text(state, object, value);
    return bl_symbolic_unwrap(graph, object, value);
}

/* An operator such as squeeze_ changes the traced tensor, and torch goes on with the old proxy. */
static bool refresh_proxy(bl_replay_state *state, PyObject *proxy, const bl_traced_tensor *traced) {
    PyObject *fresh = bl_proxy_create(state->trace->graph->shapes, traced, false);
    if (fresh == NULL)
        return false;
    bl_local_keys *keys = bl_torch_thread()->keys, before = *keys;
    keys->excluded |= bl_torch.python_keys;
    int status = bl_torch_set_data(proxy, fresh);
    *keys = before;
    Py_DECREF(fresh);
    return status == 0;
}

static PyObject *convert_result(bl_replay_state *state, const schema *callee, const bl_aten_value *value) {
    bl_shapes *shapes = state->trace->graph->shapes;
    switch (value->kind) {
    case BL_ATEN_NONE:
        return Py_NewRef(Py_None);
    case BL_ATEN_BOOL:
        return PyBool_FromLong(value->boolean);
    case BL_ATEN_INTEGER:
        return bl_symbolic_integer(shapes, value->integer);
    case BL_ATEN_TENSOR: {
        bl_traced_tensor *traced = value->tensor;
        PyObject *proxy = bl_map_get(&state->proxies, (uintptr_t)traced);
        if (proxy != NULL && callee->is_mutable)
            return Py_NewRef(proxy);
        /* Two objects never share a traced tensor, since the layout of one may change. */
        if (proxy != NULL)
            traced = bl_traced_view(state->trace, traced, &traced->shape, &traced->layout);
        return traced != NULL ? bl_dispatch_add_proxy(state, traced, bl_proxy_create(shapes, traced, false))
                              : PyErr_NoMemory();
    }
    case BL_ATEN_LIST: {
        PyObject *items = PyTuple_New(value->list.count);
        for (int index = 0; items != NULL && index < value->list.count; index++) {
            PyObject *item = convert_result(state, callee, &value->list.items[index]);
            if (item == NULL)
                Py_CLEAR(items);
            else
                PyTuple_SET_ITEM(items, index, item);
        }
        return items;
    }
    default:
        return PyErr_Format(PyExc_TypeError, "%s gave a result that torch cannot be handed", callee->name);
    }
}

/* Unwinds torch's C++ frames with an exception that bl_replay swallows. */
static PyObject *give_up(bl_replay_state *state, const schema *callee, bl_reason reason, const char *why) {
    if (!state->has_failed) {
        bl_blame(state->call->cause, reason, "%s (%s.%s%s%s)%s%s", state->call->name, callee->space,
                 callee->name, callee->overload[0] != '\0' ? "." : "", callee->overload,
                 why[0] != '\0' ? ": " : "", why);
    }
    state->has_failed = true;
    if (!PyErr_Occurred())
        PyErr_SetString(PyExc_NotImplementedError, "the replay ends here");
    return NULL;
}

static PyObject *decline(bl_replay_state *state, const schema *callee, const char *why) {
    bl_reason reason = callee->depends_on_data ? BL_REASON_DATA_DEPENDENT
                       : callee->is_random     ? BL_REASON_RANDOM_OPERATOR
                                               : BL_REASON_NO_LOWERING;
    return give_up(state, callee, reason, why);
}

static bool layouts_equal(const bl_traced_tensor *left, const bl_traced_tensor *right) {
    bool is_equal = left->shape.rank == right->shape.rank && left->layout.offset == right->layout.offset;
    for (int axis = 0; is_equal && axis < left->shape.rank; axis++) {
        is_equal = left->shape.sizes[axis] == right->shape.sizes[axis] &&
                   left->layout.strides[axis] == right->layout.strides[axis];
    }
    return is_equal;
}

static bool convert_arguments(bl_replay_state *state, const schema *callee, PyObject *arguments,
                              PyObject *keywords, bl_aten_value *values) {
    for (Py_ssize_t index = 0; index < PyTuple_GET_SIZE(callee->argument_names); index++) {
        PyObject *argument = index < PyTuple_GET_SIZE(arguments) ? PyTuple_GET_ITEM(arguments, index) : NULL;
        if (argument == NULL && keywords != NULL && PyDict_Check(keywords))
            argument = PyDict_GetItem(keywords, PyTuple_GET_ITEM(callee->argument_names, index));
        if (!bl_dispatch_convert(state,
                                 argument != NULL ? argument : PyTuple_GET_ITEM(callee->defaults, index),
                                 &values[index]))
            return false;
    }
    return true;
}

/* The recurrent cells write each gate in place, and split them so that autograd takes them for separate
 * tensors. */
static bool separate_pieces(bl_tensor_trace *trace, bl_aten_value *pieces) {
    for (int index = 0; index < pieces->list.count; index++) {
        bl_aten_value *piece = &pieces->list.items[index];
        if ((piece->tensor = bl_traced_new(trace, bl_traced_read(trace, piece->tensor), NULL)) == NULL)
            return false;
    }
    return true;
}

static bool has_log_or_root(const bl_graph *graph, size_t first_node) {
    for (size_t index = first_node; index < graph->nodes.count; index++) {
        bl_op op = graph->nodes.items[index]->op;
        if (op == BL_OP_LOG || op == BL_OP_LOG2 || op == BL_OP_LOG10 || op == BL_OP_SQRT ||
            op == BL_OP_LGAMMA || op == BL_OP_POWER)
            return true;
    }
    return false;
}

/* torch.set_flush_denormal makes our kernels read a subnormal as zero. But eager takes elementwise logarithms
 * and roots, other than rsqrt, from math libraries that read it as it is: log gives -92, and not -inf. */
static bl_status apply_rule(const bl_replay_state *state, const schema *callee, bl_aten_call *call,
                            bl_error *error) {
    if (bl_thread_state_settings(&state->call->thread_state).denormal_modes == 0 || !callee->is_pointwise ||
        strstr(callee->name, "rsqrt") != NULL)
        return bl_aten_lower(callee->rule, call, error);
    /* With no older node to share, all that the rule computes is among the new ones. */
    bl_graph *graph = state->trace->graph;
    size_t first_node = graph->nodes.count;
    bl_map shared = graph->shared;
    graph->shared = (bl_map){0};
    bl_status status = bl_aten_lower(callee->rule, call, error);
    bl_map_free(&graph->shared);
    graph->shared = shared;
    return status == BL_OK && has_log_or_root(graph, first_node)
               ? bl_fail(error, BL_UNSUPPORTED, "denormals are flushed")
               : status;
}

static PyObject *lower(bl_replay_state *state, const schema *callee, const bl_aten_value *values) {
    int count = (int)PyTuple_GET_SIZE(callee->argument_names);
    bl_traced_tensor *before =
        bl_arena_allocate(&state->arena, callee->is_mutable ? count * sizeof *before : 1);
    if (before == NULL)
        return PyErr_NoMemory();
    for (int index = 0; callee->is_mutable && index < count; index++) {
        if (values[index].kind == BL_ATEN_TENSOR)
            before[index] = *values[index].tensor;
    }
    bl_aten_call call = {.trace = state->trace,
                         .is_differentiated =
                             state->call->is_differentiable || state->call->recording->transform != NULL,
                         .arguments = values,
                         .argument_count = count,
                         .out_count = callee->out_count};
    bl_error error = {0};
    if (!bl_default_dtype(&call.default_dtype) || apply_rule(state, callee, &call, &error) != BL_OK)
        return decline(state, callee, error.message);
    if (strcmp(callee->name, "_to_copy") == 0)
        bl_note_cast(state->call, values[0].tensor);
    if (call.is_differentiated && strcmp(callee->name, "unsafe_split") == 0 &&
        !separate_pieces(state->trace, &call.result))
        return PyErr_NoMemory();
    state->call->operator_count++;
    for (int index = 0; callee->is_mutable && index < count; index++) {
        if (values[index].kind != BL_ATEN_TENSOR || layouts_equal(values[index].tensor, &before[index]))
            continue;
        PyObject *proxy = bl_map_get(&state->proxies, (uintptr_t)values[index].tensor);
        if (proxy == NULL || !refresh_proxy(state, proxy, values[index].tensor))
            return decline(state, callee, "it changes a tensor's sizes or strides");
    }
    return convert_result(state, callee, &call.result);
}

static PyObject *record_operator(bl_replay_state *state, PyObject *function, const schema *callee,
                                 PyObject *arguments, PyObject *keywords) {
    bl_aten_value *values = bl_arena_allocate(
        &state->arena, (size_t)(PyTuple_GET_SIZE(callee->argument_names) + 1) * sizeof *values);
    if (values == NULL || !convert_arguments(state, callee, arguments, keywords, values))
        return decline(state, callee, "an argument has no native form");
    bool cuts_history = strcmp(callee->name, "detach") == 0;
    /* The gradient of an operator of ours is an autograd.Function, which turns gradients off around it. */
    bool is_grad_enabled = bl_is_grad_enabled() || strcmp(callee->space, "aten") != 0;
    PyObject *entry = cuts_history ? Py_NewRef(Py_None)
                                   : bl_tape_begin(&state->tape, arguments, keywords, is_grad_enabled,
                                                   callee->is_view, callee->is_mutable);
    PyObject *result = entry != NULL ? lower(state, callee, values) : NULL;
    if (result != NULL && entry != Py_None &&
        !bl_tape_end(&state->tape, function, entry, result, callee->is_view, callee->is_mutable)) {
        Py_DECREF(result);
        result = decline(state, callee, "the gradient of a write to an argument or a stored tensor");
    }
    Py_XDECREF(entry);
    return result;
}

/* Dropout leaves only the drawing of its mask to torch, so that the rest fuses and has a native gradient. */
static bool draws_mask(const bl_replay_state *state, const schema *callee, PyObject *arguments,
                       PyObject *keywords) {
    if (state->call->treatment != BL_TREAT_DROPOUT || strcmp(callee->name, "bernoulli_") != 0 ||
        (keywords != NULL && keywords != Py_None && PyDict_Size(keywords) != 0))
        return false;
    return bl_map_get(&state->traced, (uintptr_t)PyTuple_GET_ITEM(arguments, 0)) != NULL &&
           (PyTuple_GET_SIZE(arguments) == 1 || PyFloat_CheckExact(PyTuple_GET_ITEM(arguments, 1)));
}

/* torch draws the same numbers for every dtype. As bools, they take the least memory until a backward pass.
 */
static bool trace_mask(bl_replay_state *state, PyObject *function, PyObject *arguments) {
    bl_tensor_trace *trace = state->trace;
    bl_traced_tensor *mask = bl_map_get(&state->traced, (uintptr_t)PyTuple_GET_ITEM(arguments, 0));
    bl_traced_tensor *drawn = bl_traced_new(
        trace, bl_graph_cast(trace->graph, bl_traced_read(trace, mask), BL_BOOL), mask->layout.strides);
    if (drawn == NULL || !bl_trace_host_fill(state->call, function, arguments, drawn))
        return false;
    bl_node *numbers = bl_graph_cast(trace->graph, bl_traced_read(trace, drawn), mask->dtype);
    return numbers != NULL && bl_traced_write(trace, mask, numbers) == BL_OK &&
           bl_tape_add_mask(&state->tape, drawn, mask);
}

/* The real tensor, if the operator asks for the number in an operand that is known, as where that is a size.
 */
static PyObject *known_number(const bl_replay_state *state, const schema *callee, PyObject *arguments) {
    const bl_recorded_call *call = state->call;
    for (size_t index = 0; strcmp(callee->name, "_local_scalar_dense") == 0 && index < call->operands.count;
         index++) {
        const bl_tensor_operand *operand = &call->operands.items[index];
        if (bl_map_get(&state->traced, (uintptr_t)PyTuple_GET_ITEM(arguments, 0)) ==
                operand->record->traced &&
            !bl_may_have_written(call, operand) && bl_is_known_tensor(call->recording, operand->object))
            return operand->object;
    }
    return NULL;
}

/* An operator that has been given a wrapper. The tape notes it, and not the local operators that it comes to.
 */
static PyObject *dispatch_wrapped(mode *self, PyObject *function, const schema *callee, PyObject *arguments,
                                  PyObject *keywords) {
    bl_tape_writer *tape = &self->state->tape;
    self->state->has_met_wrapper = true;
    if (!tape->call->is_differentiable || tape->is_below_wrappers)
        return PyObject_CallFunctionObjArgs(bl_torch.dispatch_sharded, self, function, arguments, keywords,
                                            NULL);
    PyObject *entry = strcmp(callee->name, "detach") == 0
                          ? Py_NewRef(Py_None)
                          : bl_tape_begin(tape, arguments, keywords, bl_is_grad_enabled(), callee->is_view,
                                          callee->is_mutable);
    if (entry == NULL)
        return NULL;
    tape->is_below_wrappers = true;
    PyObject *result =
        PyObject_CallFunctionObjArgs(bl_torch.run_under_mode, self, function, arguments, keywords, NULL);
    tape->is_below_wrappers = false;
    /* The tape knows a wrapper by its address. */
    if (result != NULL && (PyList_Append(self->state->alive, result) < 0 ||
                           (entry != Py_None && !bl_tape_end(tape, function, entry, result, callee->is_view,
                                                             callee->is_mutable)))) {
        Py_DECREF(result);
        result = decline(self->state, callee, "the gradient of a write to a DTensor");
    }
    Py_DECREF(entry);
    return result;
}

static bool is_planning(void) {
    PyObject *answer = PyObject_CallNoArgs(bl_torch.is_planning);
    bl_clear_own_error();
    Py_XDECREF(answer);
    return answer == Py_True;
}

static PyObject *dispatch(PyObject *self, PyObject *parameters) {
    bl_replay_state *state = ((mode *)self)->state;
    PyObject *function, *types, *arguments, *keywords = NULL;
    if (!PyArg_ParseTuple(parameters, "OOO!|O", &function, &types, &PyTuple_Type, &arguments, &keywords))
        return NULL;
    const schema *callee = state != NULL ? schema_of(function) : NULL;
    if (callee == NULL)
        return PyErr_Occurred() ? NULL : PyErr_Format(PyExc_RuntimeError, "no replay is under way");
    if (state->has_met_wrapper && is_planning())
        return PyObject_Call(function, arguments, keywords != Py_None ? keywords : NULL);
    if (state->may_specialize && (strcmp(callee->name, "size") == 0 || strcmp(callee->name, "stride") == 0) &&
        PyTuple_GET_SIZE(arguments) == 1)
        return PyObject_CallFunction(bl_torch.constant_extents, "Os", PyTuple_GET_ITEM(arguments, 0),
                                     callee->name);
    for (Py_ssize_t index = 0; PyTuple_Check(types) && index < PyTuple_GET_SIZE(types); index++) {
        if (PyTuple_GET_ITEM(types, index) != bl_torch.proxy_class)
            return dispatch_wrapped((mode *)self, function, callee, arguments,
                                    keywords != NULL ? keywords : Py_None);
    }
    if (!bl_is_known_operator(callee->space, callee->name))
        return give_up(state, callee, BL_REASON_IRREVERSIBLE_OPERATOR, "");
    if (bl_is_overridden(callee->name))
        return give_up(state, callee, BL_REASON_IRREVERSIBLE_OPERATOR, "its kernel is from torch.library");
    if (bl_operator_is_off(callee->name))
        return decline(state, callee, "it has failed the self-test");
    if (!state->has_failed && draws_mask(state, callee, arguments, keywords))
        return trace_mask(state, function, arguments) ? Py_NewRef(PyTuple_GET_ITEM(arguments, 0))
                                                      : decline(state, callee, "");
    if (!state->has_failed && strcmp(callee->name, "reserve_streams") == 0) {
        bl_traced_tensor *streams = bl_map_get(&state->traced, (uintptr_t)PyTuple_GET_ITEM(arguments, 0));
        bool is_traced = state->call->treatment == BL_TREAT_DROPOUT && streams != NULL &&
                         bl_trace_host_fill(state->call, function, arguments, streams);
        return is_traced ? Py_NewRef(PyTuple_GET_ITEM(arguments, 0)) : decline(state, callee, "");
    }
    PyObject *known = known_number(state, callee, arguments);
    if (known != NULL)
        return PyObject_CallOneArg(function, known);
    if (!state->has_failed && callee->rule == NULL && state->has_met_wrapper) {
        PyObject *result = PyObject_CallFunctionObjArgs(bl_torch.decompose, self, function, arguments,
                                                        keywords != NULL ? keywords : Py_None, NULL);
        if (result != Py_NotImplemented)
            return result;
        Py_DECREF(result);
    }
    if (state->has_failed || callee->rule == NULL)
        return decline(state, callee, "");
    return record_operator(state, function, callee, arguments, keywords);
}

static PyMethodDef mode_methods[] = {{"__torch_dispatch__", dispatch, METH_VARARGS, NULL}, {0}};

static PyTypeObject mode_type = {
    .ob_base = {.ob_base = {.ob_refcnt = 1}},
    .tp_name = "brushless.Replay",
    .tp_basicsize = sizeof(mode),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_methods = mode_methods,
};

int bl_dispatch_initialize(void) {
    Py_XSETREF(proxy_keywords, Py_BuildValue("(NN)", PyUnicode_InternFromString("dtype"),
                                             PyUnicode_InternFromString("requires_grad")));
    if (proxy_keywords == NULL || bl_symbolic_initialize() < 0 || bl_warnings_initialize() < 0)
        return -1;
    return PyType_Ready(&mode_type);
}

PyObject *bl_dispatch_push(bl_replay_state *state) {
    mode *handler = PyObject_New(mode, &mode_type);
    if (handler == NULL)
        return NULL;
    handler->state = state;
    PyObject *pushed = PyObject_CallOneArg(bl_torch.push_dispatch_mode, (PyObject *)handler);
    if (pushed == NULL)
        Py_CLEAR(handler);
    Py_XDECREF(pushed);
    return (PyObject *)handler;
}

void bl_dispatch_pop(PyObject *pushed) {
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    Py_XDECREF(PyObject_CallOneArg(bl_torch.pop_dispatch_mode, Py_None));
    PyErr_Restore(type, value, traceback);
    ((mode *)pushed)->state = NULL;
    Py_DECREF(pushed);
}
