#include "frontend/python/torch/replay.h"

#include "frontend/python/torch/ambient.h"
#include "frontend/python/torch/host_calls.h"
#include "frontend/python/torch/leaves.h"
#include "frontend/python/torch/symbolic.h"
#include "frontend/python/torch/tape.h"
#include "frontend/python/torch/warnings.h"
#include "frontend/python/torch/wrappers.h"

/* brushless._proxy.Schema, and the rule for it. Operators are never unloaded, so neither are these. */
typedef struct schema {
    const char *space, *name, *overload;
    PyObject *argument_names, *defaults;
    int out_count, is_mutable, is_view, is_random, depends_on_data;
    const bl_aten_rule *rule;
} schema;

typedef struct replay {
    bl_recorded_call *call;
    bl_tensor_trace *trace;
    bl_arena arena;
    bl_map traced;    /* By the address of a proxy. */
    bl_map stand_ins; /* By the address of a real argument. */
    bl_map proxies;   /* By the address of a traced tensor. */
    PyObject *alive;  /* A list of all the objects in those maps. */
    bl_tape_writer tape;
    size_t product_count, wrapper_count;
    bool has_failed;
} replay;

/* torch takes any object with a __torch_dispatch__ as a mode. Its own base class would import Dynamo. */
typedef struct mode {
    PyObject base;
    replay *state;
} mode;

static bl_map schemas; /* By the address of the operator. */
static PyObject *proxy_keywords;

static const schema *schema_of(PyObject *operator) {
    schema *found = bl_map_get(&schemas, (uintptr_t)operator);
    if (found != NULL)
        return found;
    PyObject *fields = PyObject_CallOneArg(bl_torch.describe, operator);
    found = fields != NULL ? bl_allocate(sizeof *found) : NULL;
    if (found == NULL ||
        !PyArg_ParseTuple(fields, "sssOOipppp", &found->space, &found->name, &found->overload,
                          &found->argument_names, &found->defaults, &found->out_count, &found->is_mutable,
                          &found->is_view, &found->is_random, &found->depends_on_data) ||
        !bl_map_set(&schemas, (uintptr_t)operator, found)) {
        bl_free(found);
        Py_XDECREF(fields);
        return NULL;
    }
    Py_INCREF(operator);
    found->rule = bl_aten_find_rule(found->name, found->overload);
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
    return proxy;
}

/* Takes the reference to the proxy, which may be NULL, and returns it. */
static PyObject *add_proxy(replay *state, bl_traced_tensor *traced, PyObject *proxy) {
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

static bool convert(replay *state, PyObject *object, bl_aten_value *value);
static PyObject *stand_in_for(void *context, PyObject *leaf);

/* The sizes and strides of a wrapper of proxies. */
static bl_traced_tensor *outside_of(replay *state, PyObject *wrapper) {
    PyObject *extents = bl_wrappers_call("extents", "(O)", wrapper);
    bl_aten_value value;
    bool is_read =
        extents != NULL && convert(state, extents, &value) && value.list.items[0].list.count <= BL_MAX_RANK;
    Py_XDECREF(extents);
    bl_traced_tensor *outside =
        is_read ? bl_arena_allocate(&state->call->recording->arena, sizeof *outside) : NULL;
    if (outside == NULL)
        return NULL;
    const bl_aten_value *sizes = &value.list.items[0], *strides = &value.list.items[1];
    outside->shape.rank = sizes->list.count;
    outside->layout.offset = value.list.items[2].integer;
    for (int axis = 0; axis < outside->shape.rank; axis++) {
        outside->shape.sizes[axis] = sizes->list.items[axis].integer;
        outside->layout.strides[axis] = strides->list.items[axis].integer;
    }
    return outside;
}

static PyObject *wrap_proxies(replay *state, const bl_wrapped *wrapped) {
    bl_shapes *shapes = state->trace->graph->shapes;
    const bl_traced_tensor *wanted = wrapped->outside;
    PyObject *tensors = bl_map_leaves(bl_flattened_tensors(wrapped->flattened), stand_in_for, state);
    PyObject *sizes =
        tensors != NULL ? bl_symbolic_tuple(shapes, wanted->shape.sizes, wanted->shape.rank) : NULL;
    PyObject *strides =
        sizes != NULL ? bl_symbolic_tuple(shapes, wanted->layout.strides, wanted->shape.rank) : NULL;
    PyObject *wrapper = strides != NULL
                            ? bl_wrappers_call("unflatten", "(OOOO)", bl_flattened_form(wrapped->flattened),
                                               tensors, sizes, strides)
                            : NULL;
    Py_XDECREF(tensors);
    Py_XDECREF(sizes);
    Py_XDECREF(strides);
    /* A class may take its sizes from its tensors, whose symbols are not the wrapper's. */
    const bl_traced_tensor *outside = wrapper != NULL ? outside_of(state, wrapper) : NULL;
    bool agrees = outside != NULL && outside->shape.rank == wanted->shape.rank;
    for (int axis = 0; agrees && axis < wanted->shape.rank; axis++)
        agrees = bl_shapes_decide(shapes, outside->shape.sizes[axis], BL_EQUAL, wanted->shape.sizes[axis]);
    if (agrees)
        return wrapper;
    Py_XDECREF(wrapper);
    return PyErr_Occurred() ? NULL
                            : PyErr_Format(PyExc_TypeError, "__tensor_unflatten__ does not rebuild the %s",
                                           Py_TYPE(wrapped->object)->tp_name);
}

static PyObject *stand_in_for(void *context, PyObject *leaf) {
    replay *state = context;
    PyObject *stand_in = bl_map_get(&state->stand_ins, (uintptr_t)leaf);
    if (stand_in != NULL)
        return Py_NewRef(stand_in);
    bl_shapes *shapes = state->trace->graph->shapes;
    const bl_operand *operand = bl_call_operand(state->call, leaf);
    const bl_varying *varying = bl_call_varying(state->call, leaf);
    const bl_wrapped *wrapped = bl_call_wrapped(state->call, leaf);
    if (wrapped != NULL)
        stand_in = wrap_proxies(state, wrapped);
    else if (operand != NULL)
        stand_in = add_proxy(state, operand->record->traced, bl_tape_add_operand(&state->tape, operand));
    else if (varying != NULL && varying->size != NULL)
        stand_in = bl_symbolic_integer(shapes, varying->size);
    else if (varying != NULL)
        stand_in = bl_symbolic_real(shapes, varying->node, PyFloat_AS_DOUBLE(leaf));
    else
        return Py_NewRef(leaf);
    if (stand_in != NULL && PyList_Append(state->alive, stand_in) == 0 &&
        bl_map_set(&state->stand_ins, (uintptr_t)leaf, stand_in))
        return stand_in;
    Py_XDECREF(stand_in);
    return PyErr_Occurred() ? NULL : PyErr_NoMemory();
}

static bool convert_list(replay *state, PyObject *list, bl_aten_value *value) {
    Py_ssize_t count = PySequence_Fast_GET_SIZE(list);
    bl_aten_value *items = bl_arena_allocate(&state->arena, (size_t)(count + 1) * sizeof *items);
    *value = (bl_aten_value){.kind = BL_ATEN_LIST, .list = {items, (int)count}};
    for (Py_ssize_t index = 0; items != NULL && index < count; index++) {
        if (!convert(state, PySequence_Fast_GET_ITEM(list, index), &items[index]))
            return false;
    }
    return items != NULL;
}

/* A str, or the name of a device, a layout or a memory format. */
static bool convert_text(replay *state, PyObject *object, bl_aten_value *value) {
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
static bool convert_tensor(replay *state, PyObject *tensor, bl_aten_value *value) {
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

static bool convert(replay *state, PyObject *object, bl_aten_value *value) {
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
static bool refresh_proxy(replay *state, PyObject *proxy, const bl_traced_tensor *traced) {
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

static PyObject *convert_result(replay *state, const schema *operator, const bl_aten_value * value) {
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
        if (proxy != NULL && operator->is_mutable)
            return Py_NewRef(proxy);
        /* Two objects never share a traced tensor, since the layout of one may change. */
        if (proxy != NULL)
            traced = bl_traced_view(state->trace, traced, &traced->shape, &traced->layout);
        return traced != NULL ? add_proxy(state, traced, bl_proxy_create(shapes, traced, false))
                              : PyErr_NoMemory();
    }
    case BL_ATEN_LIST: {
        PyObject *items = PyTuple_New(value->list.count);
        for (int index = 0; items != NULL && index < value->list.count; index++) {
            PyObject *item = convert_result(state, operator, & value->list.items[index]);
            if (item == NULL)
                Py_CLEAR(items);
            else
                PyTuple_SET_ITEM(items, index, item);
        }
        return items;
    }
    default:
        return PyErr_Format(PyExc_TypeError, "%s gave a result that torch cannot be handed", operator->name);
    }
}

/* Unwinds torch's C++ frames with an exception that bl_replay swallows. */
static PyObject *give_up(replay *state, const schema *operator, bl_reason reason, const char *why) {
    if (!state->has_failed) {
        bl_blame(state->call->cause, reason,
                 "%s.%s%s%s%s%s", operator->space, operator->name, operator->overload[0] != '\0' ? "." : "",
                                                                   operator->overload,
                 why[0] != '\0' ? ": " : "", why);
    }
    state->has_failed = true;
    if (!PyErr_Occurred())
        PyErr_SetString(PyExc_NotImplementedError, "the replay ends here");
    return NULL;
}

static PyObject *decline(replay *state, const schema *operator, const char * why) {
    bl_reason reason = operator->depends_on_data ? BL_REASON_DATA_DEPENDENT
                       : operator->is_random     ? BL_REASON_RANDOM_OPERATOR
                                                 : BL_REASON_NO_LOWERING;
    return give_up(state, operator, reason, why);
}

static bool layouts_equal(const bl_traced_tensor *left, const bl_traced_tensor *right) {
    bool is_equal = left->shape.rank == right->shape.rank && left->layout.offset == right->layout.offset;
    for (int axis = 0; is_equal && axis < left->shape.rank; axis++) {
        is_equal = left->shape.sizes[axis] == right->shape.sizes[axis] &&
                   left->layout.strides[axis] == right->layout.strides[axis];
    }
    return is_equal;
}

static bool convert_arguments(replay *state, const schema *operator, PyObject * arguments, PyObject *keywords,
                              bl_aten_value *values) {
    for (Py_ssize_t index = 0; index < PyTuple_GET_SIZE(operator->argument_names); index++) {
        PyObject *argument = index < PyTuple_GET_SIZE(arguments) ? PyTuple_GET_ITEM(arguments, index) : NULL;
        if (argument == NULL && keywords != NULL && PyDict_Check(keywords))
            argument = PyDict_GetItem(keywords, PyTuple_GET_ITEM(operator->argument_names, index));
        if (!convert(state, argument != NULL ? argument : PyTuple_GET_ITEM(operator->defaults, index),
                     &values[index]))
            return false;
    }
    return true;
}

static PyObject *lower(replay *state, const schema *operator, const bl_aten_value * values) {
    int count = (int)PyTuple_GET_SIZE(operator->argument_names);
    bl_traced_tensor *before =
        bl_arena_allocate(&state->arena, operator->is_mutable ? count * sizeof *before : 1);
    if (before == NULL)
        return PyErr_NoMemory();
    for (int index = 0; operator->is_mutable && index<count; index++) {
        if (values[index].kind == BL_ATEN_TENSOR)
            before[index] = *values[index].tensor;
    }
    bl_aten_call call = {.trace = state->trace,
                         .arguments = values,
                         .argument_count = count,
                         .out_count = operator->out_count };
    bl_error error = {0};
    if (!bl_torch_dtype(bl_torch.default_dtype(), &call.default_dtype) ||
        bl_aten_lower(operator->rule, &call, &error) != BL_OK)
        return decline(state, operator, error.message);
    state->call->operator_count++;
    for (int index = 0; operator->is_mutable && index<count; index++) {
        if (values[index].kind != BL_ATEN_TENSOR || layouts_equal(values[index].tensor, &before[index]))
            continue;
        PyObject *proxy = bl_map_get(&state->proxies, (uintptr_t)values[index].tensor);
        if (proxy == NULL || !refresh_proxy(state, proxy, values[index].tensor))
            return decline(state, operator, "it changes a layout");
    }
    return convert_result(state, operator, & call.result);
}

static PyObject *record_operator(replay *state, PyObject *function, const schema *operator,
                                 PyObject * arguments, PyObject *keywords) {
    bl_aten_value *values = bl_arena_allocate(
        &state->arena, (size_t)(PyTuple_GET_SIZE(operator->argument_names) + 1) * sizeof *values);
    if (values == NULL || !convert_arguments(state, operator, arguments, keywords, values))
        return decline(state, operator, "an argument has no native form");
    bool cuts_history = strcmp(operator->name, "detach") == 0;
    PyObject *entry = cuts_history ? Py_NewRef(Py_None) : bl_tape_begin(&state->tape, arguments, keywords);
    PyObject *result = entry != NULL ? lower(state, operator, values) : NULL;
    if (result != NULL && entry != Py_None &&
        !bl_tape_end(&state->tape, function, entry, result, operator->is_view, operator->is_mutable)) {
        Py_DECREF(result);
        result = decline(state, operator, "the gradient of a write to a tensor from outside");
    }
    Py_XDECREF(entry);
    return result;
}

/* Dropout leaves only the drawing of its mask to torch, so that the rest fuses and has a native gradient. */
static bool draws_mask(const replay *state, const schema *operator, PyObject * arguments,
                       PyObject *keywords) {
    if (state->call->treatment != BL_TREAT_DROPOUT || strcmp(operator->name, "bernoulli_") != 0 ||
        (keywords != NULL && keywords != Py_None && PyDict_Size(keywords) != 0))
        return false;
    return bl_map_get(&state->traced, (uintptr_t)PyTuple_GET_ITEM(arguments, 0)) != NULL &&
           (PyTuple_GET_SIZE(arguments) == 1 || PyFloat_CheckExact(PyTuple_GET_ITEM(arguments, 1)));
}

static PyObject *dispatch(PyObject *self, PyObject *parameters) {
    replay *state = ((mode *)self)->state;
    PyObject *function, *types, *arguments, *keywords = NULL;
    if (!PyArg_ParseTuple(parameters, "OOO!|O", &function, &types, &PyTuple_Type, &arguments, &keywords))
        return NULL;
    const schema *operator= state != NULL ? schema_of(function) : NULL;
    if (operator== NULL)
        return PyErr_Occurred() ? NULL : PyErr_Format(PyExc_RuntimeError, "no replay is under way");
    for (Py_ssize_t index = 0; PyTuple_Check(types) && index < PyTuple_GET_SIZE(types); index++) {
        if (PyTuple_GET_ITEM(types, index) != bl_torch.proxy_class)
            return Py_NewRef(Py_NotImplemented);
    }
    if (strcmp(operator->space, "aten") != 0)
        return give_up(state, operator, BL_REASON_IRREVERSIBLE_OPERATOR, "");
    if (!state->has_failed && draws_mask(state, operator, arguments, keywords)) {
        PyObject *mask = PyTuple_GET_ITEM(arguments, 0);
        bool is_traced =
            bl_trace_host_fill(state->call, function, arguments, bl_map_get(&state->traced, (uintptr_t)mask));
        return is_traced ? Py_NewRef(mask) : decline(state, operator, "");
    }
    if (state->has_failed || operator->rule == NULL)
        return decline(state, operator, "");
    return record_operator(state, function, operator, arguments, keywords);
}

static PyMethodDef mode_methods[] = {{"__torch_dispatch__", dispatch, METH_VARARGS, NULL}, {0}};

static PyTypeObject mode_type = {
    .ob_base = {.ob_base = {.ob_refcnt = 1}},
    .tp_name = "brushless.Replay",
    .tp_basicsize = sizeof(mode),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_methods = mode_methods,
};

int bl_replay_initialize(void) {
    Py_XSETREF(proxy_keywords, Py_BuildValue("(NN)", PyUnicode_InternFromString("dtype"),
                                             PyUnicode_InternFromString("requires_grad")));
    if (proxy_keywords == NULL || bl_symbolic_initialize() < 0 || bl_warnings_initialize() < 0)
        return -1;
    return PyType_Ready(&mode_type);
}

static void blame_exception(const bl_recorded_call *call) {
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    PyObject *message = value != NULL ? PyObject_Str(value) : NULL;
    const char *text = message != NULL ? PyUnicode_AsUTF8(message) : NULL;
    text = text != NULL ? text : "";
    bl_blame(call->cause, BL_REASON_NO_LOWERING, "%s cannot be replayed: %.*s", call->name,
             (int)strcspn(text, "\n"), text);
    Py_XDECREF(message);
    PyErr_Restore(type, value, traceback);
}

static PyObject *run_under_mode(replay *state) {
    const bl_recorded_call *call = state->call;
    mode *handler = PyObject_New(mode, &mode_type);
    if (handler == NULL)
        return NULL;
    handler->state = state;
    bl_ambient ambient = bl_ambient_for_replay(&call->ambient), saved;
    bl_ambient_enter(&ambient, &saved);
    PyObject *result = NULL, *pushed = PyObject_CallOneArg(bl_torch.push_dispatch_mode, (PyObject *)handler);
    if (pushed != NULL) {
        bl_warning_watch watch;
        bl_warnings_watch(&watch, true);
        result = bl_call_mapped(call->callable, call->arguments, call->keywords, stand_in_for, state);
        bl_warnings_unwatch(&watch);
        PyObject *type, *value, *traceback;
        PyErr_Fetch(&type, &value, &traceback);
        Py_XDECREF(PyObject_CallOneArg(bl_torch.pop_dispatch_mode, Py_None));
        PyErr_Restore(type, value, traceback);
        Py_DECREF(pushed);
    }
    bl_ambient_leave(&saved);
    handler->state = NULL;
    Py_DECREF(handler);
    if (result == NULL && !state->has_failed)
        blame_exception(call);
    if (state->has_failed)
        Py_CLEAR(result);
    return result;
}

static bool match_product(void *context, PyObject *leaf);

static bool match_wrapper(replay *state, PyObject *wrapper) {
    bl_recorded_call *call = state->call;
    for (size_t index = 0; index < call->wrappers.count; index++) {
        PyObject *real = call->wrappers.items[index].object;
        if (bl_map_get(&state->stand_ins, (uintptr_t)real) == wrapper)
            return bl_tree_holds(call->result, real) || call->made_wrappers.count > 0;
    }
    if (state->wrapper_count == call->made_wrappers.count)
        return false;
    bl_wrapped *made = &call->made_wrappers.items[state->wrapper_count++];
    PyObject *flattened = bl_wrapper_flatten(wrapper);
    made->outside = flattened != NULL ? outside_of(state, wrapper) : NULL;
    bool matches = made->outside != NULL &&
                   bl_forms_equal(bl_flattened_form(flattened), bl_flattened_form(made->flattened)) &&
                   bl_visit_leaves(bl_flattened_tensors(flattened), match_product, state);
    Py_XDECREF(flattened);
    return matches;
}

/* Pairs the next tensor of the real result with the replay's. */
static bool match_product(void *context, PyObject *leaf) {
    replay *state = context;
    bl_recorded_call *call = state->call;
    if (leaf == Py_None)
        return true;
    if (bl_torch_is_tensor(leaf) && (PyObject *)Py_TYPE(leaf) != bl_torch.proxy_class &&
        (bl_impl(leaf)->keys & bl_torch.python_keys) != 0)
        return match_wrapper(state, leaf);
    bl_aten_value value;
    if (state->product_count == call->products.count || !bl_torch_is_tensor(leaf) ||
        !convert_tensor(state, leaf, &value))
        return false;
    bl_call_product *product = &call->products.items[state->product_count++];
    if (bl_call_operand(call, product->object) != NULL)
        return bl_map_get(&state->stand_ins, (uintptr_t)product->object) == leaf;
    for (size_t index = 0; index < call->operands.count; index++) {
        if (call->operands.items[index].record->traced == value.tensor)
            return false;
    }
    product->traced = value.tensor;
    if (!call->is_differentiable || !bl_torch.requires_grad(bl_impl(product->object)))
        return true;
    product->history = bl_torch.requires_grad(bl_impl(leaf)) ? bl_tape_history(&state->tape, leaf) : NULL;
    return product->history != NULL;
}

static bool pin_reals(const replay *state) {
    const bl_recorded_call *call = state->call;
    const bl_recorder_hooks *hooks = &call->recording->hooks;
    for (size_t index = 0; index < call->varyings.count; index++) {
        const bl_varying *varying = &call->varyings.items[index];
        PyObject *stand_in = bl_map_get(&state->stand_ins, (uintptr_t)varying->object);
        if (varying->node != NULL && bl_symbolic_real_is_pinned(stand_in) &&
            !hooks->pin(hooks->context, varying->object))
            return false;
    }
    return true;
}

/* On a proxy, one_hot leaves out eager's test of the classes. */
static bool require_classes(const bl_recorded_call *call) {
    bl_tensor_trace *trace = &call->recording->trace;
    const bl_traced_tensor *result = call->products.items[0].traced;
    bl_node *classes = bl_traced_read(trace, call->operands.items[0].record->traced);
    bl_node *count = bl_graph_size(trace->graph, result->shape.sizes[result->shape.rank - 1]);
    bl_node *low =
        bl_graph_binary(trace->graph, BL_OP_LESS_EQUAL, bl_graph_integer(trace->graph, BL_INT64, 0), classes);
    bl_node *high = bl_graph_binary(trace->graph, BL_OP_LESS, classes, count);
    return bl_graph_require(trace->graph, low, "a class is negative") != NULL &&
           bl_graph_require(trace->graph, high, "a class is too large") != NULL;
}

static bool replay_and_match(replay *state) {
    bl_recorded_call *call = state->call;
    PyObject *result = run_under_mode(state);
    if (result == NULL)
        return false;
    bool matches = bl_visit_leaves(result, match_product, state) &&
                   state->product_count == call->products.count &&
                   state->wrapper_count == call->made_wrappers.count;
    Py_DECREF(result);
    if (!matches)
        return bl_blame(call->cause, BL_REASON_REPLAY_MISMATCH, "%s", call->name);
    for (size_t index = 0; call->is_differentiable && index < call->operands.count; index++) {
        bl_operand *operand = &call->operands.items[index];
        if (!bl_tape_settle_operand(&state->tape, operand,
                                    bl_map_get(&state->stand_ins, (uintptr_t)operand->object)))
            return bl_blame(call->cause, BL_REASON_OPAQUE_OPERATOR,
                            "the gradient of %s, which writes a tensor that has views", call->name);
    }
    /* Whatever it did, it did not do it through aten. */
    if (call->operator_count == 0 && call->products.count == 0 && !bl_torch_is_tensor(call->result))
        return bl_blame(call->cause, BL_REASON_OPAQUE_OPERATOR, "%s", call->name);
    if (!pin_reals(state) || (call->treatment == BL_TREAT_ONE_HOT && !require_classes(call)) ||
        bl_shapes_error(call->recording->shapes)->status != BL_OK)
        return bl_blame(call->cause, BL_REASON_NO_LOWERING, "%s", call->name);
    return true;
}

static bool begin(replay *state, bl_recorded_call *call) {
    *state = (replay){.call = call,
                      .trace = &call->recording->trace,
                      .alive = PyList_New(0),
                      .tape = {call, &state->traced}};
    return state->alive != NULL || bl_blame_memory(call->cause);
}

static void end(replay *state) {
    if (PyErr_Occurred() && PyErr_ExceptionMatches(PyExc_Exception))
        PyErr_Clear();
    Py_XDECREF(state->alive);
    bl_map_free(&state->traced);
    bl_map_free(&state->stand_ins);
    bl_map_free(&state->proxies);
    bl_map_free(&state->tape.histories);
    bl_map_free(&state->tape.writes);
    bl_arena_free(&state->arena);
}

bool bl_replay(bl_recorded_call *call) {
    replay state;
    bool succeeded = begin(&state, call) && replay_and_match(&state);
    end(&state);
    return succeeded;
}

static PyObject *proxies_of(replay *state, bl_traced_tensor *const *inputs, size_t count) {
    PyObject *proxies = PyTuple_New((Py_ssize_t)count);
    for (size_t index = 0; proxies != NULL && index < count; index++) {
        PyObject *proxy = add_proxy(state, inputs[index],
                                    bl_proxy_create(state->trace->graph->shapes, inputs[index], false));
        if (proxy == NULL)
            Py_CLEAR(proxies);
        else
            PyTuple_SET_ITEM(proxies, index, proxy);
    }
    return proxies;
}

bool bl_replay_function(bl_recorded_call *call, bl_traced_tensor *const *inputs, size_t count,
                        bl_traced_tensor ***results, size_t *result_count) {
    replay state;
    call->arguments = begin(&state, call) ? proxies_of(&state, inputs, count) : NULL;
    PyObject *result = call->arguments != NULL ? run_under_mode(&state) : NULL;
    bl_aten_value value = {0};
    bool succeeded = result != NULL && convert(&state, result, &value) && value.kind == BL_ATEN_LIST;
    *result_count = succeeded ? (size_t)value.list.count : 0;
    *results = (bl_traced_tensor **)bl_arena_allocate(&call->recording->arena,
                                                      (*result_count + 1) * sizeof **results);
    for (size_t index = 0; *results != NULL && index < *result_count; index++)
        (*results)[index] =
            value.list.items[index].kind == BL_ATEN_TENSOR ? value.list.items[index].tensor : NULL;
    Py_XDECREF(result);
    Py_CLEAR(call->arguments);
    end(&state);
    return succeeded && *results != NULL;
}
