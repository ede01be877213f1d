#include "frontend/python/torch/record/replay.h"

#include "frontend/python/cpython/signals.h"
#include "frontend/python/torch/abi/symbolic.h"
#include "frontend/python/torch/abi/thread_state.h"
#include "frontend/python/torch/record/dispatch.h"
#include "frontend/python/torch/record/transforms.h"
#include "frontend/python/torch/record/warnings.h"
#include "frontend/python/torch/record/wrappers.h"
#include "frontend/python/torch/run/pytree.h"

static PyObject *stand_in_for(void *context, PyObject *leaf);

/* The sizes and strides of a wrapper of proxies. */
static bl_traced_tensor *outside_of(bl_replay_state *state, PyObject *wrapper) {
    PyObject *extents = bl_wrappers_call("extents", "(O)", wrapper);
    bl_aten_value value;
    bool is_read = extents != NULL && bl_dispatch_convert(state, extents, &value) &&
                   value.list.items[0].list.count <= BL_MAX_RANK;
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

static PyObject *wrap_proxies(bl_replay_state *state, const bl_wrapped *wrapped) {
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
    bool agrees = outside != NULL && outside->shape.rank == wanted->shape.rank &&
                  bl_tape_add_wrapper(&state->tape, wrapped->record, wrapper);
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
    bl_replay_state *state = context;
    PyObject *stand_in = bl_map_get(&state->stand_ins, (uintptr_t)leaf);
    if (stand_in != NULL)
        return Py_NewRef(stand_in);
    bl_shapes *shapes = state->trace->graph->shapes;
    const bl_tensor_operand *operand = bl_call_operand(state->call, leaf);
    const bl_varying_number *varying = bl_call_varying(state->call, leaf);
    const bl_wrapped *wrapped = bl_call_wrapped(state->call, leaf);
    if (wrapped != NULL)
        stand_in = wrap_proxies(state, wrapped);
    else if (operand != NULL)
        stand_in =
            bl_dispatch_add_proxy(state, operand->record->traced, bl_tape_add_operand(&state->tape, operand));
    else if (varying != NULL && varying->size != NULL)
        stand_in = bl_symbolic_integer(shapes, varying->size);
    else if (varying != NULL)
        stand_in = bl_symbolic_real(shapes, varying->node, PyFloat_AS_DOUBLE(varying->number));
    else
        return Py_NewRef(leaf);
    if (stand_in != NULL && PyList_Append(state->alive, stand_in) == 0 &&
        PyList_Append(state->alive, leaf) == 0 && bl_map_set(&state->stand_ins, (uintptr_t)leaf, stand_in))
        return stand_in;
    Py_XDECREF(stand_in);
    return PyErr_Occurred() ? NULL : PyErr_NoMemory();
}

/* A checkpoint counts what is saved, and must not count the replay's proxies. Keeps any exception. */
static void hide_saved_hooks(const bl_recorded_call *call, bool hides) {
    if (call->recording->recomputation.number == 0)
        return;
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    Py_XDECREF(PyObject_CallOneArg(bl_torch.hide_saved_hooks, hides ? Py_True : Py_False));
    PyErr_Restore(type, value, traceback);
}

static PyObject *callable_to_replay(const bl_recorded_call *call) {
    if (call->treatment == BL_TREAT_SUBSCRIPT && call->varyings.count > 0)
        return PyMethod_New(bl_torch.subscript, call->callable);
    PyObject *restated = PyDict_GetItemString(bl_torch.restated, call->name);
    if (restated != NULL)
        return PyMethod_New(restated, call->callable);
    if (call->treatment == BL_TREAT_LEGACY_EMPTY)
        return PyMethod_New(bl_torch.legacy_empty, call->result);
    /* Eager's autograd does not look inside the kernel. */
    if (call->treatment == BL_TREAT_PYTHON_KERNEL && !call->is_differentiable)
        return PyObject_CallFunction(bl_torch.kernel_of, "s", call->name);
    return Py_NewRef(call->callable);
}

static PyObject *call_on_stand_ins(bl_replay_state *state) {
    const bl_recorded_call *call = state->call;
    PyObject *callable = callable_to_replay(call);
    if (callable == NULL)
        return NULL;
    PyObject *result = bl_call_mapped(callable, call->arguments, call->keywords, stand_in_for, state);
    Py_DECREF(callable);
    return result;
}

static PyObject *run_under_mode(bl_replay_state *state) {
    const bl_recorded_call *call = state->call;
    bl_thread_state thread_state = bl_thread_state_for_replay(&call->thread_state), saved;
    bl_thread_state_enter(&thread_state, &saved);
    PyObject *result = NULL, *pushed = bl_dispatch_push(state);
    if (pushed != NULL) {
        bl_warning_watch watch;
        bl_warnings_watch(&watch, true);
        hide_saved_hooks(call, true);
        result = call_on_stand_ins(state);
        hide_saved_hooks(call, false);
        bl_warnings_unwatch(&watch);
        bl_dispatch_pop(pushed);
    }
    bl_thread_state_leave(&saved);
    if (result == NULL && !state->has_failed)
        bl_blame(call->cause, BL_REASON_NO_LOWERING, "%s, which needs real data%s", call->name,
                 bl_shapes_symbol_count(call->recording->shapes) > 0 ? " or fixed sizes" : "");
    if (state->has_failed)
        Py_CLEAR(result);
    return result;
}

static bool match_output(void *context, PyObject *leaf);

static bool match_wrapper(bl_replay_state *state, PyObject *wrapper) {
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
                   bl_visit_leaves(bl_flattened_tensors(flattened), match_output, state);
    Py_XDECREF(flattened);
    if (!matches || !call->is_differentiable || !bl_torch.requires_grad(bl_impl(made->object)))
        return matches;
    made->history = bl_tape_history(&state->tape, wrapper);
    return made->history != NULL;
}

/* Pairs the next tensor of the real result with the replay's. */
static bool match_output(void *context, PyObject *leaf) {
    bl_replay_state *state = context;
    bl_recorded_call *call = state->call;
    if (leaf == Py_None)
        return true;
    if (bl_torch_is_tensor(leaf) && (PyObject *)Py_TYPE(leaf) != bl_torch.proxy_class &&
        (bl_body(bl_impl(leaf))->keys & bl_torch.python_keys) != 0)
        return match_wrapper(state, leaf);
    bl_aten_value value;
    if (state->output_count == call->outputs.count || !bl_torch_is_tensor(leaf) ||
        !bl_dispatch_convert(state, leaf, &value))
        return false;
    bl_call_output *output = &call->outputs.items[state->output_count++];
    if (bl_call_operand(call, output->object) != NULL)
        return bl_map_get(&state->stand_ins, (uintptr_t)output->object) == leaf;
    for (size_t index = 0; index < call->operands.count; index++) {
        if (call->operands.items[index].record->traced == value.tensor)
            return false;
    }
    output->traced = value.tensor;
    if (!call->is_differentiable || call->wrappers.count > 0 ||
        !bl_torch.requires_grad(bl_impl(output->object)))
        return true;
    output->history = bl_torch.requires_grad(bl_impl(leaf)) ? bl_tape_history(&state->tape, leaf) : NULL;
    return output->history != NULL;
}

static bool specialize_reals(const bl_replay_state *state) {
    const bl_recorded_call *call = state->call;
    const bl_recorder_hooks *hooks = &call->recording->hooks;
    for (size_t index = 0; index < call->varyings.count; index++) {
        const bl_varying_number *varying = &call->varyings.items[index];
        PyObject *stand_in = bl_map_get(&state->stand_ins, (uintptr_t)varying->object);
        if (varying->node != NULL && bl_symbolic_real_is_specialized(stand_in) &&
            !hooks->specialize(hooks->context, varying->number))
            return false;
    }
    return true;
}

static bool require_classes(const bl_recorded_call *call) {
    bl_tensor_trace *trace = &call->recording->trace;
    const bl_traced_tensor *result = call->outputs.items[0].traced;
    bl_node *classes = bl_traced_read(trace, call->operands.items[0].record->traced);
    bl_node *count = bl_graph_size(trace->graph, result->shape.sizes[result->shape.rank - 1]);
    bl_node *low =
        bl_graph_binary(trace->graph, BL_OP_LESS_EQUAL, bl_graph_integer(trace->graph, BL_INT64, 0), classes);
    bl_node *high = bl_graph_binary(trace->graph, BL_OP_LESS, classes, count);
    return bl_graph_require(trace->graph, low, "a class is negative") != NULL &&
           bl_graph_require(trace->graph, high, "a class is too large") != NULL;
}

static bool require_quantiles(const bl_recorded_call *call) {
    const bl_tensor_operand *operand = bl_call_operand(call, bl_call_argument(call, 1, "q"));
    if (operand == NULL)
        return true;
    bl_graph *graph = call->recording->trace.graph;
    bl_node *shares =
        bl_graph_cast(graph, bl_traced_read(&call->recording->trace, operand->record->traced), BL_FLOAT64);
    bl_node *low = bl_graph_binary(graph, BL_OP_LESS_EQUAL, bl_graph_real(graph, BL_FLOAT64, 0), shares);
    bl_node *high = bl_graph_binary(graph, BL_OP_LESS_EQUAL, shares, bl_graph_real(graph, BL_FLOAT64, 1));
    return bl_graph_require(graph, bl_graph_binary(graph, BL_OP_AND, low, high),
                            "a quantile is outside [0, 1]") != NULL;
}

/* On a proxy, these operators leave out a test that eager makes of their data. */
static bool require_what_replay_omits(const bl_recorded_call *call) {
    if (call->treatment == BL_TREAT_ONE_HOT)
        return require_classes(call);
    return call->treatment != BL_TREAT_QUANTILE || require_quantiles(call);
}

static bool replay_and_match(bl_replay_state *state) {
    bl_recorded_call *call = state->call;
    PyObject *result = run_under_mode(state);
    if (result != NULL && call->recording->transform != NULL)
        result = bl_pair_shadows(call, result);
    if (result == NULL)
        return false;
    bool matches = bl_visit_leaves(result, match_output, state) &&
                   state->output_count == call->outputs.count &&
                   state->wrapper_count == call->made_wrappers.count;
    Py_DECREF(result);
    if (!matches)
        return bl_blame(call->cause, BL_REASON_REPLAY_MISMATCH, "%s", call->name);
    for (size_t index = 0; call->is_differentiable && index < call->operands.count; index++) {
        bl_tensor_operand *operand = &call->operands.items[index];
        if (!bl_tape_settle_operand(&state->tape, operand,
                                    bl_map_get(&state->stand_ins, (uintptr_t)operand->object)))
            return bl_blame(call->cause, BL_REASON_OPAQUE_OPERATOR,
                            "the gradient of %s, which writes a tensor that has views", call->name);
    }
    /* No operator reached the dispatcher, so any effect that the call had is unknown. */
    if (call->operator_count == 0 && call->outputs.count == 0 && !bl_torch_is_tensor(call->result))
        return bl_blame(call->cause, BL_REASON_OPAQUE_OPERATOR, "%s, which runs no tensor operator",
                        call->name);
    if (!specialize_reals(state) || !require_what_replay_omits(call) ||
        bl_shapes_error(call->recording->shapes)->status != BL_OK)
        return bl_blame(call->cause, BL_REASON_NO_LOWERING, "%s", call->name);
    return true;
}

bool bl_replay_begin(bl_replay_state *state, bl_tensor_recording *recording) {
    *state =
        (bl_replay_state){.trace = &recording->trace, .alive = PyList_New(0), .tape.traced = &state->traced};
    return state->alive != NULL;
}

void bl_replay_end(bl_replay_state *state) {
    Py_XDECREF(state->alive);
    bl_map_free(&state->traced);
    bl_map_free(&state->stand_ins);
    bl_map_free(&state->proxies);
    bl_map_free(&state->tape.histories);
    bl_map_free(&state->tape.writes);
    bl_arena_free(&state->arena);
}

bool bl_replay_with(bl_replay_state *state, bl_recorded_call *call) {
    state->call = state->tape.call = call;
    state->output_count = state->wrapper_count = 0;
    bl_map_free(&state->tape.writes);
    state->tape.has_mixed_writes = false;
    bool succeeded = replay_and_match(state);
    bl_clear_own_error();
    return succeeded;
}

bool bl_replay(bl_recorded_call *call) {
    bl_replay_state state;
    bool succeeded = bl_replay_begin(&state, call->recording) ? bl_replay_with(&state, call)
                                                              : bl_blame_memory(call->cause);
    bl_clear_own_error();
    bl_replay_end(&state);
    return succeeded;
}

static PyObject *proxies_of(bl_replay_state *state, bl_traced_tensor *const *inputs, size_t count) {
    PyObject *proxies = PyTuple_New((Py_ssize_t)count);
    for (size_t index = 0; proxies != NULL && index < count; index++) {
        PyObject *proxy = bl_dispatch_add_proxy(
            state, inputs[index], bl_proxy_create(state->trace->graph->shapes, inputs[index], false));
        if (proxy == NULL)
            Py_CLEAR(proxies);
        else
            PyTuple_SET_ITEM(proxies, index, proxy);
    }
    return proxies;
}

bool bl_replay_function(bl_recorded_call *call, bl_traced_tensor *const *inputs, size_t count,
                        bl_traced_tensor ***results, size_t *result_count) {
    bl_replay_state state;
    bool has_begun = bl_replay_begin(&state, call->recording) || bl_blame_memory(call->cause);
    state.call = state.tape.call = call;
    call->arguments = has_begun ? proxies_of(&state, inputs, count) : NULL;
    PyObject *result = call->arguments != NULL ? run_under_mode(&state) : NULL;
    bl_aten_value value = {0};
    bool succeeded =
        result != NULL && bl_dispatch_convert(&state, result, &value) && value.kind == BL_ATEN_LIST;
    *result_count = succeeded ? (size_t)value.list.count : 0;
    *results = (bl_traced_tensor **)bl_arena_allocate(&call->recording->arena,
                                                      (*result_count + 1) * sizeof **results);
    for (size_t index = 0; *results != NULL && index < *result_count; index++)
        (*results)[index] =
            value.list.items[index].kind == BL_ATEN_TENSOR ? value.list.items[index].tensor : NULL;
    Py_XDECREF(result);
    Py_CLEAR(call->arguments);
    bl_clear_own_error();
    bl_replay_end(&state);
    return succeeded && *results != NULL;
}
