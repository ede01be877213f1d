/* Reads and writes of Tensor's attributes, and the snapshots that log records take. */
#include "frontend/python/cpython/signals.h"
#include "frontend/python/torch/record/autograd.h"
#include "frontend/python/torch/record/call.h"

/* After `target.data = source`, the same object stands for other memory. */
static bl_record *replace_data(bl_tensor_recording *recording, const bl_record *target, bl_record *source) {
    bl_record *record = bl_arena_copy(&recording->arena, target, sizeof *target);
    if (record == NULL)
        return NULL;
    record->traced =
        bl_traced_view(&recording->trace, source->traced, &source->traced->shape, &source->traced->layout);
    record->input = NULL;
    record->memory = source->memory;
    record->link = BL_LINK_DATA;
    record->hides_writes = true;
    record->parent = source;
    bl_thread_state_read(&record->thread_state);
    return record->traced != NULL ? record : NULL;
}

static bl_record *find_carried(bl_tensor_recording *recording, PyObject *tensor, bl_cause *cause) {
    bl_record *record = bl_record_find(recording, tensor, cause);
    if (record != NULL && record->traced->storage == NULL) {
        bl_blame(cause, BL_REASON_OPAQUE_TENSOR, "setting data with a %s", Py_TYPE(tensor)->tp_name);
        return NULL;
    }
    if (record == NULL || (record->memory != NULL && !bl_input_use(recording, record->memory, cause)))
        return NULL;
    return record;
}

/* Compilation may still read an input's old memory, which the swap would free. */
static bool hold_data(bl_tensor_recording *recording, PyObject *tensor) {
    PyObject *data = bl_torch_get_data(tensor);
    bool is_held = data != NULL && bl_recording_hold(recording, data);
    Py_XDECREF(data);
    bl_clear_own_error();
    return is_held;
}

static bl_tensor_outcome set_data(bl_tensor_recording *recording, PyObject *tensor, PyObject *value,
                                  bl_cause *cause) {
    /* The segment must be able to run again on its inputs. */
    if (recording->is_deterministic) {
        bl_blame(cause, BL_REASON_OPAQUE_OPERATOR, "setting data in deterministic mode");
        return BL_TENSOR_REFUSED;
    }
    bl_record *target = find_carried(recording, tensor, cause);
    bl_record *source = target != NULL ? find_carried(recording, value, cause) : NULL;
    if (source == NULL)
        return BL_TENSOR_REFUSED;
    bl_input *input = bl_input_find(recording, tensor);
    if (bl_tape_mentions(recording, target->traced->storage) ||
        target->is_inference != source->is_inference || (input == NULL && target->link == BL_LINK_VIEW)) {
        bl_blame(cause, BL_REASON_OPAQUE_OPERATOR,
                 "setting the data of a view, an inference tensor or one in autograd's graph");
        return BL_TENSOR_REFUSED;
    }
    bl_record_guard_requires_grad(target);
    bl_record *record = replace_data(recording, target, source);
    if (record == NULL || (target->input != NULL && !hold_data(recording, tensor))) {
        bl_blame_memory(cause);
        return BL_TENSOR_REFUSED;
    }
    if (bl_torch_set_data(tensor, value) < 0) {
        bl_blame(cause, BL_REASON_EXCEPTION, "setting data");
        return BL_TENSOR_RAN_OUTSIDE;
    }
    /* The key is there already, so this needs no memory. */
    (void)bl_map_set(&recording->records, (uintptr_t)tensor, record);
    if (input != NULL)
        input->replacement = record;
    recording->operation_count++;
    return BL_TENSOR_RECORDED;
}

static bl_tensor_outcome set_attribute(bl_tensor_recording *recording, PyObject *descriptor, PyObject *tensor,
                                       PyObject *value, bl_cause *cause) {
    if (descriptor == bl_torch.data_attribute && bl_torch_is_tensor(value))
        return set_data(recording, tensor, value, cause);
    char name[64];
    bl_treatment treatment = bl_callable_treatment(descriptor, name, sizeof name);
    if (treatment == BL_TREAT_REQUIRES_GRAD && value == Py_False) {
        const bl_record *record = bl_record_find(recording, tensor, cause);
        if (record != NULL && !record->requires_grad) {
            bl_record_guard_requires_grad(record);
            return BL_TENSOR_RECORDED;
        }
    }
    if (treatment == BL_TREAT_REQUIRES_GRAD && value == Py_True && bl_tape_make_leaf(recording, tensor))
        return BL_TENSOR_RECORDED;
    bl_blame(cause, treatment == BL_TREAT_ESCAPE ? BL_REASON_TENSOR_ESCAPE : BL_REASON_OPAQUE_OPERATOR,
             "setting %s", name);
    return BL_TENSOR_REFUSED;
}

bl_tensor_outcome bl_tensors_attribute(bl_tensor_recording *recording, PyObject *descriptor, PyObject *tensor,
                                       PyObject *value, PyObject **result, bl_cause *cause) {
    if (value == NULL)
        return bl_read_attribute(recording, descriptor, tensor, result, cause);
    if (recording->body != NULL) {
        bl_blame(cause, BL_REASON_CONTROL_FLOW, "its function sets an attribute of a tensor");
        return BL_TENSOR_REFUSED;
    }
    int32_t functions = bl_torch_disable_functions();
    bl_tensor_outcome outcome = set_attribute(recording, descriptor, tensor, value, cause);
    bl_torch_restore_functions(functions);
    *result = outcome == BL_TENSOR_RECORDED ? Py_NewRef(Py_None) : NULL;
    return outcome;
}

/* Takes the reference to `arguments`. The calls change nothing, so one that ran outside counts as refused. */
static PyObject *record_pure_call(bl_tensor_recording *recording, PyObject *callable, PyObject *arguments,
                                  bl_cause *cause) {
    PyObject *result = NULL;
    if (arguments == NULL)
        bl_blame_memory(cause);
    else if (bl_tensors_call(recording, callable, arguments, NULL, &result, cause) != BL_TENSOR_RECORDED)
        Py_CLEAR(result);
    bl_clear_own_error();
    Py_XDECREF(arguments);
    return result;
}

bl_tensor_outcome bl_tensors_snapshot(bl_tensor_recording *recording, PyObject *tensor, PyObject **result,
                                      bl_cause *cause) {
    *result = NULL;
    const bl_record *record = bl_record_find(recording, tensor, cause);
    if (record == NULL)
        return BL_TENSOR_REFUSED;
    bl_record_guard_requires_grad(record);
    /* A copy cannot name the grad_fn that the original would print. A parameter has none. */
    if (record->requires_grad && (PyObject *)record->type != bl_torch.parameter_class) {
        bl_blame(cause, BL_REASON_OPAQUE_OPERATOR, "printing a tensor that requires a gradient");
        return BL_TENSOR_REFUSED;
    }
    uint8_t *flags = &bl_torch_thread()->autograd->flags, before = *flags;
    *flags &= ~BL_GRAD_MODE;
    PyObject *copy = record_pure_call(recording, bl_torch.clone, PyTuple_Pack(1, tensor), cause);
    if (copy != NULL && record->type != Py_TYPE(copy)) {
        PyObject *arguments = PyTuple_Pack(3, record->type, copy, record->requires_grad ? Py_True : Py_False);
        Py_SETREF(copy, record_pure_call(recording, bl_torch.make_subclass, arguments, cause));
    }
    *flags = before;
    *result = copy;
    return copy != NULL ? BL_TENSOR_RECORDED : BL_TENSOR_REFUSED;
}
