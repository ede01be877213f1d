/* Writes the tape while calls are replayed. For `y = (x * w).relu()`, where w requires a gradient:
 *
 *     aten.mul   (x, w with history h0)  ->  h1
 *     aten.relu  (h1)                    ->  h2, the history of y
 *
 * Each argument and result is a Value of brushless/_autograd/tape.py: a layout, and a snapshot of its
 * storage's contents at that moment. */
#include "frontend/python/autograd/tape.h"

#include "frontend/python/cpython/signals.h"
#include "frontend/python/torch/abi/flatten.h"
#include "frontend/python/torch/abi/settings.h"
#include "frontend/python/torch/abi/symbolic.h"
#include "frontend/python/torch/record/dispatch.h"
#include "frontend/python/torch/run/pytree.h"

static bool requires_grad(PyObject *tensor) {
    return bl_torch.requires_grad(bl_impl(tensor));
}

static bool was_written(PyObject *tensor, uint32_t version) {
    return bl_impl_version(bl_impl(tensor)) != version;
}

static bool wrappers_need_gradients(const bl_recorded_call *call) {
    for (size_t index = 0; index < call->made_wrappers.count; index++) {
        if (requires_grad(call->made_wrappers.items[index].object))
            return true;
    }
    for (size_t index = 0; bl_is_grad_enabled() && index < call->wrappers.count; index++) {
        const bl_wrapped *wrapped = &call->wrappers.items[index];
        if (requires_grad(wrapped->object) && was_written(wrapped->object, wrapped->version))
            return true;
    }
    return false;
}

/* With gradients off, a view of a tensor that requires a gradient still says that it does. */
static bool made_history(const bl_recorded_call *call) {
    for (size_t index = 0; index < call->operands.count; index++) {
        const bl_tensor_operand *operand = &call->operands.items[index];
        if (requires_grad(operand->object) != operand->record->requires_grad ||
            (bl_is_grad_enabled() && operand->record->requires_grad &&
             was_written(operand->object, operand->version)))
            return true;
    }
    for (size_t index = 0; index < call->outputs.count; index++) {
        PyObject *tensor = call->outputs.items[index].object;
        if (bl_call_operand(call, tensor) == NULL && requires_grad(tensor) &&
            (bl_is_grad_enabled() || !bl_call_shares_memory(call, tensor)))
            return true;
    }
    return false;
}

/* False for a view that was made with gradients off. */
static bool has_source_of_gradient(const bl_record *record) {
    return record->requires_grad && (record->input != NULL || record->history != NULL);
}

static const char *obstacle(const bl_recorded_call *call) {
    bool has_source = false;
    for (size_t index = 0; index < call->wrappers.count; index++)
        has_source |= call->wrappers.items[index].record->requires_grad;
    for (size_t index = 0; index < call->operands.count; index++) {
        const bl_record *record = call->operands.items[index].record;
        /* A node watches a saved tensor through the version counter of its memory. */
        if (record->hides_writes)
            return "a tensor that came from `data`";
        if (bl_dtype_is_complex(record->traced->storage->origin->dtype))
            return "complex numbers";
        if (record->requires_grad && !has_source_of_gradient(record) &&
            (call->treatment != BL_TREAT_JOIN ||
             bl_tree_holds(bl_call_argument(call, 2, "inputs"), call->operands.items[index].object)))
            return "a view that was made with gradients off";
        /* An exit adds the hook, so it would reach the history that the write gives. */
        if (bl_operand_version_moved(&call->operands.items[index]) &&
            bl_map_get(&call->recording->hooked, (uintptr_t)record->traced->storage) != NULL)
            return "a write to a tensor that has a hook";
        has_source |= record->requires_grad;
    }
    for (size_t index = 0; index < call->varyings.count; index++) {
        if (call->varyings.items[index].node != NULL)
            return "a float that changes";
    }
    for (size_t index = 0; index < call->outputs.count; index++) {
        bl_dtype dtype;
        if (bl_impl_is_plain(bl_impl(call->outputs.items[index].object), &dtype) &&
            bl_dtype_is_complex(dtype))
            return "complex numbers";
    }
    if (!has_source || !bl_is_grad_enabled() || call->treatment == BL_TREAT_ALIAS)
        return "a new leaf or a subclass";
    return call->treatment == BL_TREAT_STRIDED ? "absolute strides" : NULL;
}

bool bl_tape_admit(bl_recorded_call *call) {
    /* Autocast may have cached its cast, which eager would go on using. */
    if (bl_tape_writes_new_leaf(call))
        return bl_blame(call->cause, BL_REASON_OPAQUE_OPERATOR, "%s, which writes a new leaf", call->name);
    bool wrappers_need = wrappers_need_gradients(call);
    call->is_differentiable = wrappers_need || call->treatment == BL_TREAT_JOIN || made_history(call);
    if (!call->is_differentiable)
        return true;
    const char *why = wrappers_need || call->wrappers.count > 0 ? bl_sharded_obstacle(call) : NULL;
    why = why != NULL ? why : obstacle(call);
    if (why != NULL)
        return bl_blame(call->cause, BL_REASON_OPAQUE_OPERATOR, "the gradient of %s, with %s", call->name,
                        why);
    return bl_tape_start(call->recording, &call->thread_state) ||
           bl_blame(call->cause, BL_REASON_OPAQUE_OPERATOR, "the gradient of %s, %s", call->name,
                    bl_why_gradients_are_eager());
}

bool bl_tape_start(bl_tensor_recording *recording, const bl_thread_state *thread_state) {
    if (recording->tape != NULL)
        return true;
    recording->is_autograd_watched = !bl_can_compile_gradients();
    if (recording->is_autograd_watched)
        return false;
    recording->tape = PyList_New(0);
    recording->tape_thread_state = *thread_state;
    bl_clear_own_error();
    return recording->tape != NULL;
}

bool bl_tape_mentions(const bl_tensor_recording *recording, const bl_storage *storage) {
    for (size_t index = 0; index < recording->snapshots.count; index++) {
        if (recording->snapshots.items[index].storage == storage)
            return true;
    }
    return false;
}

size_t bl_tape_length(const bl_tensor_recording *recording) {
    return recording->tape != NULL ? (size_t)PyList_GET_SIZE(recording->tape) : 0;
}

void bl_tape_truncate(bl_tensor_recording *recording, size_t length) {
    if (bl_tape_length(recording) > length)
        (void)PyList_SetSlice(recording->tape, (Py_ssize_t)length, PY_SSIZE_T_MAX, NULL);
}

PyObject *bl_tape_layout(bl_shapes *shapes, const bl_tensor_layout *layout) {
    return PyObject_CallFunction(bl_torch.tape_layout_class, "NNNO",
                                 bl_symbolic_tuple(shapes, layout->shape.sizes, layout->shape.rank),
                                 bl_symbolic_tuple(shapes, layout->access.strides, layout->shape.rank),
                                 bl_symbolic_integer(shapes, layout->access.offset),
                                 bl_torch.dtypes[layout->dtype]);
}

PyObject *bl_tape_new_value(bl_tensor_recording *recording, const bl_traced_tensor *traced,
                            const bl_history_entry *history) {
    bl_storage *storage = traced->storage;
    if (bl_dtype_is_complex(traced->dtype) || bl_dtype_is_complex(storage->origin->dtype))
        return PyErr_Format(PyExc_NotImplementedError, "the tape holds no complex numbers");
    if (!BL_APPEND(recording->snapshots,
                   (bl_snapshot){storage, storage->contents, storage->write_count, traced}))
        return PyErr_NoMemory();
    bl_tensor_layout layout = bl_layout_of(traced);
    return PyObject_CallFunction(bl_torch.tape_value_class, "nNO", (Py_ssize_t)recording->snapshots.count - 1,
                                 bl_tape_layout(recording->shapes, &layout),
                                 history != NULL ? history->value : Py_None);
}

bl_history_entry *bl_tape_new_history(bl_tensor_recording *recording, bl_traced_tensor *traced,
                                      bl_history_entry *base) {
    PyObject *value = bl_tape_new_value(recording, traced, NULL);
    bl_history_entry *history = value != NULL && bl_recording_hold(recording, value)
                                    ? bl_arena_allocate(&recording->arena, sizeof *history)
                                    : NULL;
    Py_XDECREF(value);
    if (history != NULL)
        *history =
            (bl_history_entry){value, recording->snapshots.count, traced, base != NULL ? base : history};
    return history;
}

static bool ensure_history(bl_tensor_recording *recording, bl_record *record) {
    return record->history != NULL ||
           (record->history = bl_tape_new_history(recording, record->traced, NULL)) != NULL;
}

PyObject *bl_tape_add_operand(bl_tape_writer *writer, const bl_tensor_operand *operand) {
    bl_tensor_recording *recording = writer->call->recording;
    bl_record *record = operand->record;
    /* In a transform, the proxy serves later calls too. */
    bool is_shared = recording->transform != NULL && (record->input != NULL || record->history != NULL);
    if (writer->call->is_differentiable && writer->call->wrappers.count > 0)
        return bl_proxy_create(recording->shapes, record->traced, false);
    if ((!writer->call->is_differentiable && !is_shared) || !record->requires_grad)
        return bl_proxy_create(recording->shapes, record->traced, record->requires_grad);
    if (!ensure_history(recording, record))
        return PyErr_Occurred() ? NULL : PyErr_NoMemory();
    bool is_written = was_written(operand->object, operand->version);
    PyObject *proxy = bl_proxy_create(recording->shapes, record->traced, !is_written);
    if (proxy != NULL && is_written)
        Py_SETREF(proxy, PyObject_CallOneArg(bl_torch.with_history, proxy));
    if (proxy == NULL || bl_map_set(&writer->histories, (uintptr_t)proxy, record->history))
        return proxy;
    Py_DECREF(proxy);
    return PyErr_NoMemory();
}

bl_history_entry *bl_tape_history(const bl_tape_writer *writer, PyObject *proxy) {
    bl_history_entry *history = bl_map_get(&writer->histories, (uintptr_t)proxy);
    const bl_history_entry *write =
        history != NULL ? bl_map_get(&writer->writes, (uintptr_t)history->traced->storage) : NULL;
    return write == NULL || write->order <= history->order ? history : NULL;
}

static bool requires_no_grad(void *context, PyObject *leaf) {
    (void)context;
    return !bl_torch_is_tensor(leaf) || !requires_grad(leaf);
}

/* That of a proxy, or of a DTensor's local one. */
static bl_traced_tensor *traced_of(const bl_tape_writer *writer, PyObject *leaf, PyObject **outside) {
    bl_traced_tensor *traced = bl_map_get(writer->traced, (uintptr_t)leaf);
    *outside = NULL;
    return traced == NULL && bl_is_dtensor_class(Py_TYPE(leaf)) ? bl_tape_local_of(writer, leaf, outside)
                                                                : traced;
}

static PyObject *to_argument(void *context, PyObject *leaf) {
    const bl_tape_writer *writer = context;
    if (!bl_torch_is_tensor(leaf))
        return Py_NewRef(leaf);
    PyObject *outside, *value = NULL;
    const bl_traced_tensor *traced = traced_of(writer, leaf, &outside);
    const bl_history_entry *history = requires_grad(leaf) ? bl_tape_history(writer, leaf) : NULL;
    if (traced != NULL && (history != NULL || !requires_grad(leaf)))
        value = bl_tape_new_value(writer->call->recording, traced, history);
    else if (!PyErr_Occurred())
        PyErr_SetString(PyExc_NotImplementedError, "a write has changed the history of another view");
    if (!bl_tape_give_outside(value, outside))
        Py_CLEAR(value);
    return value;
}

static bool writes_mask(const bl_tape_writer *writer, PyObject *first, bool is_mutable) {
    const bl_traced_tensor *target = is_mutable ? bl_map_get(writer->traced, (uintptr_t)first) : NULL;
    return target != NULL && target->storage == writer->mask;
}

static bool is_stale(const bl_tape_writer *writer, PyObject *proxy) {
    const bl_traced_tensor *traced = bl_map_get(writer->traced, (uintptr_t)proxy);
    return traced != NULL && bl_map_get(&writer->writes, (uintptr_t)traced->storage) != NULL &&
           bl_tape_history(writer, proxy) == NULL;
}

PyObject *bl_tape_begin(bl_tape_writer *writer, PyObject *arguments, PyObject *keywords, bool is_grad_enabled,
                        bool is_view, bool is_mutable) {
    keywords = keywords != Py_None ? keywords : NULL;
    PyObject *first = PyTuple_GET_SIZE(arguments) > 0 ? PyTuple_GET_ITEM(arguments, 0) : Py_None;
    if (!writer->call->is_differentiable || !is_grad_enabled || writer->is_below_wrappers ||
        (bl_visit_leaves(arguments, requires_no_grad, NULL) &&
         bl_visit_leaves(keywords, requires_no_grad, NULL) && !writes_mask(writer, first, is_mutable)))
        return Py_NewRef(Py_None);
    /* After a write to a view of a proxy, torch takes that view again, only to give it a node. */
    if (is_view && is_stale(writer, first))
        return Py_NewRef(Py_None);
    PyObject *positional = bl_map_leaves(arguments, to_argument, writer);
    if (positional == NULL)
        return NULL;
    return Py_BuildValue("NNO", positional,
                         keywords != NULL ? bl_map_leaves(keywords, to_argument, writer) : PyDict_New(),
                         first);
}

typedef struct result_mapper {
    bl_tape_writer *writer;
    bl_history_entry *base;
} result_mapper;

static PyObject *to_result(void *context, PyObject *leaf) {
    const result_mapper *mapper = context;
    bl_tape_writer *writer = mapper->writer;
    PyObject *outside;
    bl_traced_tensor *traced = traced_of(writer, leaf, &outside);
    if (traced == NULL)
        return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
    bl_history_entry *history = bl_tape_new_history(writer->call->recording, traced, mapper->base);
    if (!bl_tape_give_outside(history != NULL ? history->value : NULL, outside) || history == NULL ||
        !bl_map_set(&writer->histories, (uintptr_t)leaf, history))
        return PyErr_Occurred() ? NULL : PyErr_NoMemory();
    return Py_NewRef(history->value);
}

bool bl_tape_append(bl_tensor_recording *recording, PyObject *function, PyObject *arguments,
                    PyObject *keywords, PyObject *result) {
    const bl_recomputation *checkpoint = &recording->recomputation;
    PyObject *entry = Py_BuildValue("ONNNiO", function, arguments, keywords, result, checkpoint->number,
                                    checkpoint->number != 0 ? checkpoint->policy : Py_None);
    bool is_added = entry != NULL && PyList_Append(recording->tape, entry) == 0;
    Py_XDECREF(entry);
    return is_added;
}

bool bl_tape_end(bl_tape_writer *writer, PyObject *function, PyObject *begun, PyObject *result, bool is_view,
                 bool is_mutable) {
    PyObject *first = PyTuple_GET_ITEM(begun, 2);
    const bl_traced_tensor *target = bl_map_get(writer->traced, (uintptr_t)first);
    /* A write to an input would have to change the history of a tensor that exists already. */
    if (is_mutable && (result != first || target == NULL || target->storage->input != NULL))
        return false;
    const bl_history_entry *viewed = is_view ? bl_tape_history(writer, first) : NULL;
    result_mapper mapper = {writer, viewed != NULL ? viewed->base : NULL};
    PyObject *values = bl_map_leaves(result, to_result, &mapper);
    bool is_added = bl_tape_append(writer->call->recording, function, Py_NewRef(PyTuple_GET_ITEM(begun, 0)),
                                   Py_NewRef(PyTuple_GET_ITEM(begun, 1)), values);
    const bl_history_entry *earlier =
        is_mutable ? bl_map_get(&writer->writes, (uintptr_t)target->storage) : NULL;
    writer->has_mixed_writes |= earlier != NULL && earlier->traced != target;
    return is_added && (!is_mutable || bl_map_set(&writer->writes, (uintptr_t)target->storage,
                                                  bl_map_get(&writer->histories, (uintptr_t)first)));
}

bool bl_tape_add_mask(bl_tape_writer *writer, const bl_traced_tensor *drawn, const bl_traced_tensor *mask) {
    bl_tensor_recording *recording = writer->call->recording;
    if (!writer->call->is_differentiable || writer->is_below_wrappers)
        return true;
    writer->mask = mask->storage;
    PyObject *arguments =
        Py_BuildValue("NO", bl_tape_new_value(recording, drawn, NULL), bl_torch.dtypes[mask->dtype]);
    return arguments != NULL && bl_tape_append(recording, bl_torch.widen_mask, arguments, PyDict_New(),
                                               bl_tape_new_value(recording, mask, NULL));
}

static PyObject *to_joined_argument(void *context, PyObject *leaf) {
    const bl_recorded_call *call = context;
    const bl_tensor_operand *operand = bl_call_operand(call, leaf);
    const bl_varying_number *varying = bl_call_varying(call, leaf);
    if (operand == NULL)
        return varying != NULL ? bl_symbolic_integer(call->recording->shapes, varying->size)
                               : Py_NewRef(leaf);
    bl_record *record = operand->record;
    if (has_source_of_gradient(record) && !ensure_history(call->recording, record))
        return PyErr_Occurred() ? NULL : PyErr_NoMemory();
    return bl_tape_new_value(call->recording, record->traced, record->history);
}

static PyObject *to_joined_result(void *context, PyObject *leaf) {
    const bl_recorded_call *call = context;
    bl_tensor_operand *operand = bl_call_operand(call, leaf);
    if (operand == NULL || !requires_grad(leaf))
        return Py_NewRef(Py_None);
    operand->record->is_custom_view = operand->record->link == BL_LINK_VIEW;
    operand->history = bl_tape_new_history(call->recording, operand->record->traced, NULL);
    return operand->history != NULL ? Py_NewRef(operand->history->value) : PyErr_NoMemory();
}

/* A history can be given only to a tensor that the segment has made, and that has none. */
static bool may_be_joined(const bl_recorded_call *call, const bl_call_output *output) {
    const bl_tensor_operand *operand = bl_call_operand(call, output->object);
    if (operand == NULL || !requires_grad(output->object))
        return operand != NULL && !operand->record->requires_grad;
    for (const bl_call_output *other = call->outputs.items; other < output; other++) {
        if (other->object == output->object)
            return false;
    }
    const bl_record *record = operand->record;
    return record->input == NULL && record->history == NULL &&
           (!record->requires_grad || record->link == BL_LINK_VIEW);
}

bool bl_tape_add_join(bl_recorded_call *call) {
    bool is_added = call->wrappers.count == 0;
    for (size_t index = 0; index < call->outputs.count; index++)
        is_added = is_added && may_be_joined(call, &call->outputs.items[index]);
    if (is_added) {
        PyObject *arguments = bl_map_leaves(call->arguments, to_joined_argument, call);
        is_added =
            arguments != NULL && bl_tape_append(call->recording, call->callable, arguments, PyDict_New(),
                                                bl_map_leaves(call->result, to_joined_result, call));
    }
    bl_clear_own_error();
    return is_added || bl_blame(call->cause, BL_REASON_OPAQUE_OPERATOR,
                                "an autograd.Function returns a tensor that it did not make, or one twice");
}

bool bl_tensors_watch_gradient(bl_tensor_recording *recording, PyObject *tensor) {
    bl_cause cause;
    int32_t functions = bl_torch_disable_functions();
    const bl_record *record =
        bl_recording_prepare(recording) ? bl_record_find(recording, tensor, &cause) : NULL;
    bl_torch_restore_functions(functions);
    if (record == NULL || record->history == NULL || record->memory != NULL || recording->is_deterministic)
        return false;
    return bl_map_set(&recording->hooked, (uintptr_t)record->traced->storage, recording);
}

/* A view is rebuilt from its base's history. One that has a history of its own is rebuilt as no view. */
static void set_history(bl_record *record, bl_history_entry *history) {
    record->history = history;
    record->requires_grad = true;
    if (record->link != BL_LINK_VIEW)
        return;
    bl_record *base = record->parent;
    if (history->base == history) {
        record->link = BL_LINK_DETACHED;
    } else if (base->history == NULL) {
        base->history = history->base;
        base->traced = history->base->traced;
    }
}

void bl_tape_commit(const bl_recorded_call *call) {
    for (size_t index = 0; index < call->operands.count; index++) {
        const bl_tensor_operand *operand = &call->operands.items[index];
        if (operand->history != NULL)
            set_history(operand->record, operand->history);
    }
    for (size_t index = 0; index < call->rebased.count; index++)
        set_history(call->rebased.items[index].record, call->rebased.items[index].history);
    for (size_t index = 0; index < call->outputs.count; index++) {
        const bl_call_output *output = &call->outputs.items[index];
        if (output->history != NULL)
            set_history(bl_map_get(&call->recording->records, (uintptr_t)output->object), output->history);
    }
}
