/* DTensors on the tape. An entry is an operator on them, and not the local ones that it comes to. The Value
 * of a DTensor is that of its local tensor, with an `outside`. See brushless/_autograd/sharded.py. */
#include "frontend/python/autograd/tape.h"

#include "frontend/python/torch/record/wrappers.h"
#include "frontend/python/torch/run/pytree.h"

static bool is_local_tensor(const bl_recorded_call *call, PyObject *tensor) {
    for (size_t index = 0; index < call->wrappers.count; index++) {
        if (bl_tree_holds(bl_flattened_tensors(call->wrappers.items[index].flattened), tensor))
            return true;
    }
    return false;
}

static bool are_dtensors(const bl_wrapped *wrappers, size_t count) {
    for (size_t index = 0; index < count; index++) {
        if (!bl_is_dtensor_class(Py_TYPE(wrappers[index].object)))
            return false;
    }
    return true;
}

const char *bl_sharded_obstacle(const bl_recorded_call *call) {
    if (!are_dtensors(call->wrappers.items, call->wrappers.count) ||
        !are_dtensors(call->made_wrappers.items, call->made_wrappers.count) ||
        call->made_wrappers.count == 0 || call->recording->transform != NULL ||
        call->recording->is_deterministic)
        return "a wrapper subclass";
    /* A backward pass may need a collective for these, though they have needed none. */
    if (call->treatment == BL_TREAT_CONSTRUCT || call->treatment == BL_TREAT_JOIN)
        return "a change of placements";
    for (size_t index = 0; index < call->wrappers.count; index++) {
        const bl_wrapped *wrapped = &call->wrappers.items[index];
        if (bl_impl_version(bl_impl(wrapped->object)) != wrapped->version)
            return "a write to a DTensor";
        if (wrapped->record->requires_grad && wrapped->record->input == NULL &&
            wrapped->record->history == NULL)
            return "a DTensor that is a new leaf";
    }
    for (size_t index = 0; index < call->operands.count; index++) {
        const bl_tensor_operand *operand = &call->operands.items[index];
        if (operand->record->requires_grad && !is_local_tensor(call, operand->object))
            return "a plain tensor beside a DTensor";
    }
    return NULL;
}

bl_traced_tensor *bl_tape_local_of(const bl_tape_writer *writer, PyObject *wrapper, PyObject **outside) {
    PyObject *parts = PyObject_CallOneArg(bl_torch.take_apart, wrapper);
    bl_traced_tensor *local = parts != NULL && PyTuple_GET_ITEM(parts, 0) != Py_None
                                  ? bl_map_get(writer->traced, (uintptr_t)PyTuple_GET_ITEM(parts, 1))
                                  : NULL;
    *outside = local != NULL ? Py_NewRef(PyTuple_GET_ITEM(parts, 0)) : NULL;
    Py_XDECREF(parts);
    return local;
}

bool bl_tape_give_outside(PyObject *value, PyObject *outside) {
    bool is_given =
        value != NULL && (outside == NULL || PyObject_SetAttrString(value, "outside", outside) == 0);
    Py_XDECREF(outside);
    return is_given;
}

bool bl_tape_add_wrapper(bl_tape_writer *writer, bl_record *record, PyObject *stand_in) {
    if (!writer->call->is_differentiable || !record->requires_grad)
        return true;
    if (record->history == NULL) {
        PyObject *outside;
        bl_traced_tensor *local = bl_tape_local_of(writer, stand_in, &outside);
        bl_history_entry *history =
            local != NULL ? bl_tape_new_history(writer->call->recording, local, NULL) : NULL;
        if (!bl_tape_give_outside(history != NULL ? history->value : NULL, outside))
            return false;
        record->history = history;
    }
    return bl_map_set(&writer->histories, (uintptr_t)stand_in, record->history);
}
