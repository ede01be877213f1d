/* Makes the NodeBuilder of brushless/_autograd/nodes.py, which gives a cached call's results their grad_fn.
 * While it is being made, it calls back here to ask for the tensors that backward passes need, and each
 * becomes one more output of the forward plan. */
#include "frontend/python/autograd/backward.h"
#include "frontend/python/autograd/tape.h"
#include "frontend/python/cpython/signals.h"
#include "frontend/python/torch/abi/flatten.h"
#include "frontend/python/torch/abi/thread_state.h"
#include "ir/graph/stride_guess.h"
#include "ir/graph/views.h"

/* The state behind those callbacks. Their capsule loses it once the NodeBuilder has been made. */
typedef struct locator {
    bl_tensor_recording *recording;
    BL_ARRAY(bl_tensor_spec) specs;
    BL_ARRAY(bl_final_contents) outputs;
    bl_map positions; /* One more than the number of a spec, by the address of the storage that it fills. */
    bl_map inputs;    /* By the address of their storage. */
    size_t exit_spec_count;
    PyObject *dtensors; /* A list of pairs: the address of a local storage, and the position of a DTensor over
                           it. */
} locator;

static locator *locator_in(PyObject *capsule) {
    locator *state = PyCapsule_GetContext(capsule);
    if (state == NULL)
        PyErr_SetString(PyExc_RuntimeError, "the segment has been compiled");
    return state;
}

static bool remember(locator *state, const bl_storage *storage, size_t position) {
    return bl_map_set(&state->positions, (uintptr_t)storage, (void *)(position + 1));
}

/* Nothing else sees this buffer, so an image whose kernels put its channels last is *turned*: it is stored
 * as they have it. Any other buffer is flat. */
static bool add_buffer(locator *state, bl_node *contents) {
    bl_shapes *shapes = state->recording->shapes;
    bl_tensor_spec spec = {.kind = BL_SPEC_ALLOCATE,
                           .index = (int)state->outputs.count,
                           .type = (PyTypeObject *)bl_torch.tensor_class};
    if (!bl_layout_flat(shapes, contents, &spec.layout))
        return false;
    int rank = contents->shape.rank;
    if (rank > 2 && bl_is_likely_dense_along(contents, 1)) {
        int order[BL_MAX_RANK] = {0};
        for (int axis = 1; axis < rank; axis++)
            order[axis] = axis + 1 < rank ? axis + 1 : 1;
        bl_traced_tensor turned = {.dtype = contents->dtype, .shape = contents->shape};
        contents = bl_graph_permute(state->recording->trace.graph, contents, order);
        if (contents == NULL)
            return false;
        bl_access dense = bl_access_dense(shapes, &contents->shape);
        turned.layout.offset = dense.offset;
        for (int axis = 0; axis < rank; axis++)
            turned.layout.strides[order[axis]] = dense.strides[axis];
        spec.layout = bl_layout_of(&turned);
    }
    return BL_APPEND(state->outputs, (bl_final_contents){.node = contents}) && BL_APPEND(state->specs, spec);
}

static PyObject *describe_buffer(const locator *state, size_t position) {
    const bl_tensor_spec *spec = &state->specs.items[position];
    return Py_BuildValue("nNN", (Py_ssize_t)position, bl_tape_layout(state->recording->shapes, &spec->layout),
                         PyBool_FromLong(spec->traced == NULL && spec->layout.shape.rank > 1));
}

static bool add_memory(locator *state, const bl_storage *storage) {
    const bl_input *input = bl_map_get(&state->inputs, (uintptr_t)storage);
    if (input == NULL)
        return add_buffer(state, storage->contents);
    bl_tensor_spec spec = {.kind = BL_SPEC_INPUT,
                           .index = input->index,
                           .layout = bl_layout_of(storage->origin),
                           .traced = storage->origin,
                           .type = (PyTypeObject *)bl_torch.tensor_class};
    return BL_APPEND(state->specs, spec);
}

/* The snapshot whose number is a callback's first argument, or NULL with an exception. A second argument is
 * read into `second`, if `format` has one. */
static const bl_snapshot *parse_snapshot(const locator *state, PyObject *arguments, const char *format,
                                         void *second) {
    Py_ssize_t number;
    if (state == NULL || !PyArg_ParseTuple(arguments, format, &number, second))
        return NULL;
    if (number >= 0 && (size_t)number < state->recording->snapshots.count)
        return &state->recording->snapshots.items[number];
    PyErr_Format(PyExc_IndexError, "there is no snapshot %zd", number);
    return NULL;
}

static PyObject *examine(PyObject *capsule, PyObject *arguments) {
    locator *state = locator_in(capsule);
    const bl_snapshot *snapshot = parse_snapshot(state, arguments, "n", NULL);
    if (snapshot == NULL)
        return NULL;
    uintptr_t storage = (uintptr_t)snapshot->storage;
    uintptr_t position = (uintptr_t)bl_map_get(&state->positions, storage);
    bool escapes = position > 0 && position <= state->exit_spec_count;
    bool is_stable = !escapes && bl_map_get(&state->inputs, storage) == NULL &&
                     snapshot->contents == snapshot->storage->contents;
    return Py_BuildValue("(NNi)NN", PyLong_FromVoidPtr(snapshot->storage),
                         PyLong_FromVoidPtr(snapshot->contents), snapshot->write_count,
                         PyBool_FromLong(is_stable),
                         PyBool_FromLong(snapshot->write_count != snapshot->storage->write_count));
}

static PyObject *locate(PyObject *capsule, PyObject *arguments) {
    locator *state = locator_in(capsule);
    int is_copy;
    const bl_snapshot *snapshot = parse_snapshot(state, arguments, "np", &is_copy);
    if (snapshot == NULL)
        return NULL;
    const bl_storage *storage = snapshot->storage;
    intptr_t position = is_copy ? -1 : (intptr_t)bl_map_get(&state->positions, (uintptr_t)storage) - 1;
    if (position < 0) {
        position = (intptr_t)state->specs.count;
        if (is_copy ? !add_buffer(state, snapshot->contents)
                    : !add_memory(state, storage) || !remember(state, storage, (size_t)position))
            return PyErr_NoMemory();
    }
    const bl_tensor_spec *spec = &state->specs.items[position];
    bool is_view = spec->traced != NULL && spec->traced != snapshot->tensor;
    return Py_BuildValue("NN", describe_buffer(state, (size_t)position), PyBool_FromLong(is_view));
}

static PyObject *locate_cast(PyObject *capsule, PyObject *arguments) {
    locator *state = locator_in(capsule);
    PyObject *dtype_object;
    bl_dtype dtype;
    const bl_snapshot *snapshot = parse_snapshot(state, arguments, "nO", (void *)&dtype_object);
    if (snapshot == NULL)
        return NULL;
    bl_node *contents = bl_torch_dtype_of(dtype_object, &dtype)
                            ? bl_graph_cast(state->recording->trace.graph, snapshot->contents, dtype)
                            : NULL;
    if (contents == NULL || !add_buffer(state, contents))
        return PyErr_NoMemory();
    return describe_buffer(state, state->specs.count - 1);
}

static PyObject *reserve(PyObject *capsule, PyObject *unused) {
    (void)unused;
    locator *state = locator_in(capsule);
    if (state == NULL)
        return NULL;
    if (!BL_APPEND(state->specs, (bl_tensor_spec){.kind = BL_SPEC_BY_AUTOGRAD,
                                                  .type = (PyTypeObject *)bl_torch.tensor_class}))
        return PyErr_NoMemory();
    return PyLong_FromSize_t(state->specs.count - 1);
}

static PyObject *read_versions(PyObject *unused, PyObject *tensors) {
    (void)unused;
    if (!PyList_Check(tensors))
        return PyErr_Format(PyExc_TypeError, "expected a list, not %s", Py_TYPE(tensors)->tp_name);
    PyObject *versions = PyTuple_New(PyList_GET_SIZE(tensors));
    for (Py_ssize_t index = 0; versions != NULL && index < PyList_GET_SIZE(tensors); index++) {
        PyObject *tensor = PyList_GET_ITEM(tensors, index);
        PyObject *version = bl_torch_is_tensor(tensor)
                                ? PyLong_FromUnsignedLong(bl_impl_version(bl_impl(tensor)))
                                : Py_NewRef(Py_None);
        PyTuple_SET_ITEM(versions, index, version);
        if (version == NULL)
            Py_CLEAR(versions);
    }
    return versions;
}

/* The engine calls a node's Python, where a signal handler's exception could be taken for one of ours. */
static PyObject *call_privately(PyObject *unused, PyObject *const *arguments, Py_ssize_t count) {
    (void)unused;
    if (count == 0)
        return PyErr_Format(PyExc_TypeError, "expected a function");
    bool were_held = bl_signals_hold();
    int32_t functions = bl_torch_disable_functions();
    PyObject *result = PyObject_Vectorcall(arguments[0], arguments + 1, (size_t)count - 1, NULL);
    bl_torch_restore_functions(functions);
    if (!bl_signals_release(were_held))
        Py_CLEAR(result);
    return result;
}

static PyObject *call_unobserved(PyObject *unused, PyObject *function) {
    (void)unused;
    bl_local_keys *keys = bl_torch_thread()->keys, before = *keys;
    *keys = (bl_local_keys){0};
    PyObject *result = bl_call_without_node_hooks(function);
    *keys = before;
    return result;
}

static PyMethodDef privately_definition = {"call_privately", (PyCFunction)(void (*)(void))call_privately,
                                           METH_FASTCALL, NULL};
static PyMethodDef unobserved_definition = {"call_unobserved", call_unobserved, METH_O, NULL};
static PyMethodDef examine_definition = {"examine", examine, METH_VARARGS, NULL};
static PyMethodDef versions_definition = {"read_versions", read_versions, METH_O, NULL};
static PyMethodDef locate_definition = {"locate", locate, METH_VARARGS, NULL};
static PyMethodDef cast_definition = {"locate_cast", locate_cast, METH_VARARGS, NULL};
static PyMethodDef reserve_definition = {"reserve", reserve, METH_NOARGS, NULL};

static bool append_row(PyObject *rows, PyObject *row) {
    bool is_added = row != NULL && PyList_Append(rows, row) == 0;
    Py_XDECREF(row);
    return is_added;
}

/* A write to a DTensor moves its own version counter, and not its local tensor's. So a node must watch both.
 */
static bool list_dtensor(locator *state, PyObject *wrapper, size_t position) {
    PyObject *flattened = bl_wrapper_flatten(wrapper);
    const bl_record *local = flattened != NULL
                                 ? bl_map_get(&state->recording->records,
                                              (uintptr_t)PyTuple_GET_ITEM(bl_flattened_tensors(flattened), 0))
                                 : NULL;
    Py_XDECREF(flattened);
    return local == NULL ||
           append_row(state->dtensors,
                      Py_BuildValue("Nn", PyLong_FromVoidPtr(local->traced->storage), (Py_ssize_t)position));
}

/* Each DTensor among the inputs gets a position. */
static bool survey_dtensors(locator *state, const bl_tensor_exit *exit, PyObject *escaping) {
    for (int index = 0; index < exit->spec_count; index++) {
        const bl_tensor_spec *spec = &exit->specs[index];
        if (spec->is_node_result && !list_dtensor(state, spec->record->wrapper, (size_t)index))
            return false;
    }
    for (int index = 0; index < exit->binding_count; index++) {
        PyObject *object = state->recording->inputs.items[index]->object;
        const bl_record *record = bl_map_get(&state->recording->records, (uintptr_t)object);
        if (record == NULL || record->form == NULL || !bl_is_dtensor_class(Py_TYPE(object)))
            continue;
        size_t position = state->specs.count;
        bl_tensor_spec spec = {.kind = BL_SPEC_INPUT, .index = index, .type = Py_TYPE(object)};
        if (!BL_APPEND(state->specs, spec) || !list_dtensor(state, object, position) ||
            (record->history != NULL && !append_row(escaping, Py_BuildValue("OnO", record->history->value,
                                                                            (Py_ssize_t)position, Py_False))))
            return false;
    }
    return true;
}

/* Copies the exit, and lists its tensors that have a history. */
static bool survey(locator *state, const bl_tensor_exit *exit, PyObject *escaping) {
    for (int index = 0; index < exit->output_count; index++) {
        if (!BL_APPEND(state->outputs, exit->outputs[index]))
            return false;
    }
    for (int index = 0; index < exit->binding_count; index++) {
        bl_input *input = state->recording->inputs.items[index];
        if (input->storage != NULL && !bl_map_set(&state->inputs, (uintptr_t)input->storage, input))
            return false;
    }
    for (int index = 0; index < exit->spec_count; index++) {
        const bl_tensor_spec *spec = &exit->specs[index];
        if (!BL_APPEND(state->specs, *spec) ||
            (spec->kind == BL_SPEC_ALLOCATE && !remember(state, spec->traced->storage, (size_t)index)))
            return false;
        if (spec->history == NULL || spec->kind == BL_SPEC_INPUT)
            continue;
        PyObject *is_view = spec->kind == BL_SPEC_BY_AUTOGRAD ? Py_True : Py_False;
        if (!append_row(escaping, Py_BuildValue("OiO", spec->history->value, index, is_view)))
            return false;
    }
    return true;
}

static PyObject *make_node_builder(locator *state, const bl_tensor_exit *exit, PyObject *escaping) {
    bl_tensor_recording *recording = state->recording;
    PyObject *capsule = PyCapsule_New(state, NULL, NULL);
    if (capsule == NULL)
        return NULL;
    (void)PyCapsule_SetContext(capsule, state);
    bl_thread_state thread_state = bl_thread_state_for_autograd(&recording->tape_thread_state), saved;
    bl_thread_state_enter(&thread_state, &saved);
    PyObject *node_builder = PyObject_CallFunction(
        bl_torch.node_builder_class, "NOO(NNNNNNNN)",
        PyList_GetSlice(recording->tape, 0, (Py_ssize_t)exit->tape_length), escaping, state->dtensors,
        PyCFunction_New(&examine_definition, capsule), PyCFunction_New(&locate_definition, capsule),
        PyCFunction_New(&cast_definition, capsule), PyCFunction_New(&reserve_definition, capsule),
        PyCFunction_New(&versions_definition, NULL),
        bl_backward_compiler(recording->shapes, &thread_state, recording->options.debug),
        PyCFunction_New(&privately_definition, NULL), PyCFunction_New(&unobserved_definition, NULL));
    bl_thread_state_leave(&saved);
    (void)PyCapsule_SetContext(capsule, NULL);
    Py_DECREF(capsule);
    return node_builder;
}

static bool extend_exit(const locator *state, bl_tensor_exit *exit) {
    bl_arena *arena = &state->recording->arena;
    exit->specs = bl_arena_copy(arena, state->specs.items, state->specs.count * sizeof *exit->specs);
    exit->spec_count = (int)state->specs.count;
    if (state->outputs.count > 0)
        exit->outputs =
            bl_arena_copy(arena, state->outputs.items, state->outputs.count * sizeof *exit->outputs);
    exit->output_count = (int)state->outputs.count;
    return exit->specs != NULL && exit->outputs != NULL;
}

static bl_status report_exception(bl_error *error) {
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    PyObject *message = value != NULL ? PyObject_Str(value) : NULL;
    const char *text = message != NULL ? PyUnicode_AsUTF8(message) : NULL;
    bl_fail(error, BL_UNSUPPORTED, "the segment cannot join autograd: %s",
            text != NULL ? text : "out of memory");
    Py_XDECREF(message);
    PyErr_Restore(type, value, traceback);
    bl_clear_own_error();
    return BL_UNSUPPORTED;
}

bl_status bl_make_node_builder(bl_tensor_recording *recording, bl_tensor_exit *exit, PyObject **node_builder,
                               bl_error *error) {
    *node_builder = NULL;
    if (exit->tape_length == 0)
        return BL_OK;
    locator state = {.recording = recording, .exit_spec_count = (size_t)exit->spec_count};
    PyObject *escaping = PyList_New(0);
    state.dtensors = PyList_New(0);
    bool succeeded = escaping != NULL && state.dtensors != NULL && survey(&state, exit, escaping);
    if (succeeded && PyList_GET_SIZE(escaping) > 0) {
        *node_builder =
            survey_dtensors(&state, exit, escaping) ? make_node_builder(&state, exit, escaping) : NULL;
        succeeded = *node_builder != NULL && extend_exit(&state, exit);
    }
    Py_XDECREF(escaping);
    Py_XDECREF(state.dtensors);
    bl_free(state.specs.items);
    bl_free(state.outputs.items);
    bl_map_free(&state.positions);
    bl_map_free(&state.inputs);
    return succeeded ? BL_OK : report_exception(error);
}
