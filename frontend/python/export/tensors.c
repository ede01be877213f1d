#include "frontend/python/export/tensors.h"

#include "frontend/python/torch/record/recording.h"
#include "ir/graph/views.h"

static bl_status no_memory(bl_error *error) {
    return bl_fail(error, BL_OUT_OF_MEMORY, "no memory to export");
}

static bl_status not_plain(const char *name, bl_error *error) {
    return bl_fail(error, BL_UNSUPPORTED, "%s is not a plain, dense CPU tensor", name);
}

static bl_status is_complex(const char *name, bl_error *error) {
    return bl_fail(error, BL_UNSUPPORTED, "%s is complex: pass it through torch.view_as_real", name);
}

/* The record of a plain tensor whose elements are read. Otherwise NULL. */
static const bl_record *find_readable(bl_tensor_recording *recording, PyObject *tensor) {
    bl_cause cause;
    const bl_record *record = bl_torch_is_tensor(tensor) ? bl_record_find(recording, tensor, &cause) : NULL;
    bool is_readable = record != NULL && record->traced->storage != NULL &&
                       (record->memory == NULL || bl_input_use(recording, record->memory, &cause));
    return is_readable ? record : NULL;
}

static bl_status add_output(bl_tensor_recording *recording, PyObject *row, const char **name,
                            bl_error *error) {
    PyObject *tensor;
    if (!PyArg_ParseTuple(row, "sO", name, &tensor))
        return bl_fail(error, BL_INVALID_ARGUMENT, "an output is not a name and a tensor");
    const bl_record *record = find_readable(recording, tensor);
    if (record == NULL)
        return not_plain(*name, error);
    if (bl_dtype_is_complex(record->traced->dtype))
        return is_complex(*name, error);
    bl_graph *graph = recording->trace.graph;
    bl_status status = bl_graph_add_output(graph, bl_traced_read(&recording->trace, record->traced));
    return status == BL_OK ? BL_OK : bl_fail(error, status, "%s", graph->error.message);
}

/* State that the program replaces by another tensor. */
typedef struct replacement {
    const char *name;
    const bl_record *old, *new;
    bl_node *value;
} replacement;

static bl_status read_replacement(bl_tensor_recording *recording, PyObject *row, replacement *found,
                                  bl_error *error) {
    PyObject *old, *new;
    bl_cause cause;
    if (!PyArg_ParseTuple(row, "sOO", &found->name, &old, &new))
        return bl_fail(error, BL_INVALID_ARGUMENT, "a replacement is not a name and two tensors");
    found->old = find_readable(recording, old);
    found->new = find_readable(recording, new);
    if (found->old == NULL || found->old->input == NULL || found->new == NULL)
        return bl_fail(error, BL_UNSUPPORTED,
                       "the function changes %s, which is no plain tensor that it reads", found->name);
    if (!bl_input_may_be_written(recording, found->old->input, &cause))
        return bl_fail(error, BL_UNSUPPORTED, "%s is state, and shares memory with another tensor",
                       found->name);
    const bl_shape *shape = &found->old->traced->shape;
    for (int axis = 0; axis < shape->rank; axis++)
        if (!bl_shapes_decide(recording->shapes, shape->sizes[axis], BL_EQUAL,
                              found->new->traced->shape.sizes[axis]))
            return bl_fail(error, BL_UNSUPPORTED, "%s is state, and changes its shape", found->name);
    found->value = bl_traced_read(&recording->trace, found->new->traced);
    return BL_OK;
}

/* In the program's next call the new tensor's memory is the state's. In the object's it is a copy, so no
 * write must be able to tell. */
static bool shares_written_memory(const replacement *all, Py_ssize_t count, const replacement *one) {
    const bl_input *memory = one->new->memory;
    bool is_shared = false, is_written = bl_input_is_written(one->old->input);
    for (const replacement *other = all; other < all + count; other++) {
        if (other->old->input == memory)
            memory = NULL;
        is_shared |= other != one && other->new->traced->storage == one->new->traced->storage;
    }
    return memory != NULL ? is_written || bl_input_is_written(memory) : is_shared && is_written;
}

/* Turns each replacement into a write. All read before any writes, since one's new value may be another's
 * old. */
static bl_status replace_state(bl_tensor_recording *recording, PyObject *rows, bl_error *error) {
    Py_ssize_t count = PyTuple_GET_SIZE(rows);
    replacement *all = bl_arena_allocate(&recording->arena, (size_t)count * sizeof *all);
    if (all == NULL)
        return no_memory(error);
    for (Py_ssize_t index = 0; index < count; index++)
        BL_TRY(read_replacement(recording, PyTuple_GET_ITEM(rows, index), &all[index], error));
    for (Py_ssize_t index = 0; index < count; index++)
        if (shares_written_memory(all, count, &all[index]))
            return bl_fail(error, BL_UNSUPPORTED,
                           "%s is state, and comes to share memory that is written in place",
                           all[index].name);
    for (Py_ssize_t index = 0; index < count; index++) {
        bl_input *input = all[index].old->input;
        if (!bl_input_is_written(input))
            input->original = input->begin;
        bl_status status = bl_traced_write(&recording->trace, all[index].old->traced, all[index].value);
        if (status != BL_OK)
            return bl_fail(error, status, "%s", recording->trace.graph->error.message);
    }
    return BL_OK;
}

/* The function never looked at this tensor, so any size will do on its dynamic axes. */
static void describe_unused(bl_shapes *shapes, const bl_tensor_impl *impl, bl_export_input *port) {
    port->shape.rank = (int)bl_body(impl)->rank;
    for (int axis = 0; axis < port->shape.rank; axis++) {
        int64_t size = bl_impl_sizes(impl)[axis];
        port->shape.sizes[axis] = port->dynamic_axes >> axis & 1
                                      ? bl_shapes_new_symbol(shapes, size, (bl_range){0, INT64_MAX})
                                      : bl_size_constant(shapes, size);
    }
}

static bl_status describe_input(bl_tensor_recording *recording, PyObject *row, bl_export_input *port,
                                bl_export_tensor *weights, bl_error *error) {
    PyObject *tensor;
    int is_state;
    if (!PyArg_ParseTuple(row, "sOIp", &port->name, &tensor, &port->dynamic_axes, &is_state))
        return bl_fail(error, BL_INVALID_ARGUMENT,
                       "an input is not a name, a tensor, its dynamic axes and a flag");
    if (!bl_torch_is_tensor(tensor) || !bl_impl_is_plain(bl_impl(tensor), &port->dtype))
        return not_plain(port->name, error);
    if (bl_dtype_is_complex(port->dtype))
        return is_complex(port->name, error);
    const bl_record *record = bl_map_get(&recording->records, (uintptr_t)tensor);
    port->index = -1;
    port->start = is_state ? "" : NULL;
    if (record == NULL) {
        describe_unused(recording->shapes, bl_impl(tensor), port);
        return bl_shapes_error(recording->shapes)->status == BL_OK ? BL_OK : no_memory(error);
    }
    const bl_input *input = record->input;
    if (input == NULL || input->storage == NULL)
        return not_plain(port->name, error);
    port->shape = input->shape;
    port->index = input->storage->input->index;
    weights[port->index].data = NULL;
    if (is_state && input->begin != input->end)
        port->start = input->original != NULL ? input->original : input->begin;
    /* The object takes row-major tensors alone, so its guards must say that the traced strides are those. */
    bl_access dense = bl_access_dense(recording->shapes, &input->shape);
    for (int axis = 0; axis < input->shape.rank && input->begin != input->end; axis++)
        if (!bl_size_is(input->shape.sizes[axis], 1) &&
            !bl_shapes_decide(recording->shapes, input->strides[axis], BL_EQUAL, dense.strides[axis]))
            return bl_fail(error, BL_INVALID_ARGUMENT, "%s is not contiguous", port->name);
    return BL_OK;
}

static bl_status add_write_backs(bl_tensor_recording *recording, const bl_export_tensor *weights,
                                 bl_error *error) {
    bl_graph *graph = recording->trace.graph;
    for (size_t index = 0; index < recording->inputs.count; index++) {
        const bl_input *input = recording->inputs.items[index];
        if (input->replacement != NULL ||
            (bl_input_is_written(input) && weights[input->storage->input->index].data != NULL))
            return bl_fail(error, BL_UNSUPPORTED, "the function changes %s, which an object cannot do",
                           recording->hooks.source_name(recording->hooks.context, input->source));
        if (bl_input_is_written(input) &&
            bl_graph_add_write_back(graph, input->storage->input, input->storage->contents) != BL_OK)
            return bl_fail(error, graph->error.status, "%s", graph->error.message);
    }
    return BL_OK;
}

static bl_export_tensor *list_weights(bl_tensor_recording *recording) {
    static const bl_shape scalar = {0};
    size_t count = (size_t)recording->trace.graph->input_count;
    bl_export_tensor *weights = bl_arena_allocate(&recording->arena, count * sizeof *weights);
    for (size_t index = 0; weights != NULL && index < recording->inputs.count; index++) {
        const bl_input *input = recording->inputs.items[index];
        if (input->storage != NULL)
            weights[input->storage->input->index] =
                (bl_export_tensor){input->begin != NULL ? input->begin : "", &input->shape, input->strides};
    }
    for (size_t index = 0; weights != NULL && index < recording->reals.count; index++)
        weights[recording->reals.items[index].slot] =
            (bl_export_tensor){&recording->reals.items[index].value, &scalar, NULL};
    return weights;
}

bool bl_tensors_list_writes(bl_tensor_recording *recording, PyObject *writes) {
    for (size_t index = 0; index < recording->inputs.count; index++) {
        const bl_input *input = recording->inputs.items[index];
        if (!bl_input_is_written(input) || input->original == NULL)
            continue;
        const char *name = recording->hooks.source_name(recording->hooks.context, input->source);
        PyObject *row = Py_BuildValue("NON", PyUnicode_DecodeUTF8(name, (Py_ssize_t)strlen(name), "replace"),
                                      input->object,
                                      PyBytes_FromStringAndSize(input->original, input->end - input->begin));
        bool is_listed = row != NULL && PyList_Append(writes, row) == 0;
        Py_XDECREF(row);
        if (!is_listed)
            return false;
    }
    return true;
}

static PyObject *identify_sizes(bl_shapes *shapes, const bl_export_input *ports, Py_ssize_t count) {
    PyObject *rows = PyList_New(count);
    for (Py_ssize_t index = 0; rows != NULL && index < count; index++) {
        PyObject *row = PyList_New(ports[index].shape.rank);
        for (int axis = 0; row != NULL && axis < ports[index].shape.rank; axis++) {
            PyObject *number = PyLong_FromLong(bl_size_simplify(shapes, ports[index].shape.sizes[axis])->id);
            PyList_SET_ITEM(row, axis, number);
            if (number == NULL)
                Py_CLEAR(row);
        }
        PyList_SET_ITEM(rows, index, row);
        if (row == NULL)
            Py_CLEAR(rows);
    }
    return rows;
}

bl_status bl_tensors_export(bl_tensor_recording *recording, bl_exporter *exporter, PyObject *inputs,
                            PyObject *outputs, PyObject *replacements, PyObject **size_ids, bl_error *error) {
    Py_ssize_t input_count = PyTuple_GET_SIZE(inputs);
    Py_ssize_t output_count = PyTuple_GET_SIZE(outputs);
    const char **names =
        (const char **)bl_arena_allocate(&recording->arena, (size_t)output_count * sizeof *names);
    bl_export_input *ports = bl_arena_allocate(&recording->arena, (size_t)input_count * sizeof *ports);
    if (names == NULL || ports == NULL || !bl_recording_prepare(recording))
        return no_memory(error);
    for (Py_ssize_t index = 0; index < output_count; index++)
        BL_TRY(add_output(recording, PyTuple_GET_ITEM(outputs, index), &names[index], error));
    BL_TRY(replace_state(recording, replacements, error));
    bl_export_tensor *weights = list_weights(recording);
    if (weights == NULL)
        return no_memory(error);
    for (Py_ssize_t index = 0; index < input_count; index++)
        BL_TRY(describe_input(recording, PyTuple_GET_ITEM(inputs, index), &ports[index], weights, error));
    BL_TRY(add_write_backs(recording, weights, error));
    bl_export_trace trace = {recording->trace.graph, ports, (int)input_count, weights, names};
    BL_TRY(bl_exporter_add(exporter, &trace, error));
    *size_ids = identify_sizes(recording->shapes, ports, input_count);
    return *size_ids != NULL ? BL_OK : no_memory(error);
}
