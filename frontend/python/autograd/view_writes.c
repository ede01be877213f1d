/* Histories after a differentiable write to memory that has views. As in eager, the write gives the base a
 * new history, and every view is then taken from that again. For `y[1].add_(z)`:
 *
 *     aten.select      (y with h0)       ->  h1
 *     aten.add_        (h1, z)           ->  h2
 *     put_back         (h0, h2)          ->  h3, the history of y
 *     aten.as_strided  (h3, the row's)   ->  h4, the history of the row */
#include "frontend/python/autograd/tape.h"

#include "frontend/python/cpython/signals.h"

static bl_record *base_of(bl_record *record) {
    return record->link == BL_LINK_VIEW ? record->parent : record;
}

/* The record of a made tensor, if the program can still reach it and it lies in this storage. */
static bl_record *live_record_in(const bl_tensor_recording *recording, PyObject *tensor,
                                 const bl_storage *storage) {
    bl_record *record = bl_map_get(&recording->records, (uintptr_t)tensor);
    return record != NULL && record->traced->storage == storage && Py_REFCNT(tensor) > 1 ? record : NULL;
}

static bool is_only_live_view(const bl_tensor_recording *recording, const bl_record *record) {
    for (size_t index = 0; index < recording->made.count; index++) {
        const bl_record *other =
            live_record_in(recording, recording->made.items[index], record->traced->storage);
        if (other != NULL && other != record)
            return false;
    }
    return true;
}

static bool answers_true(PyObject *function, PyObject *tensor) {
    PyObject *answer = PyObject_CallOneArg(function, tensor);
    Py_XDECREF(answer);
    return answer == Py_True;
}

/* Takes the reference to `arguments`, which may be NULL. */
static bl_history_entry *add_entry(bl_tensor_recording *recording, PyObject *function, PyObject *arguments,
                                   bl_traced_tensor *result, bl_history_entry *base) {
    bl_history_entry *history = arguments != NULL ? bl_tape_new_history(recording, result, base) : NULL;
    if (history == NULL) {
        Py_XDECREF(arguments);
        return NULL;
    }
    return bl_tape_append(recording, function, arguments, PyDict_New(), Py_NewRef(history->value)) ? history
                                                                                                   : NULL;
}

static bl_history_entry *put_back(bl_tensor_recording *recording, const bl_record *base,
                                  const bl_history_entry *write) {
    if ((base->requires_grad && base->history == NULL) || base->traced->dtype != write->traced->dtype)
        return NULL;
    PyObject *arguments = Py_BuildValue("NN", bl_tape_new_value(recording, base->traced, base->history),
                                        bl_tape_new_value(recording, write->traced, write));
    return add_entry(recording, bl_torch.put_back, arguments, base->traced, NULL);
}

static bl_history_entry *view_again(bl_tensor_recording *recording, bl_history_entry *base,
                                    bl_traced_tensor *view) {
    bl_tensor_layout extents = bl_layout_of(view);
    PyObject *layout = bl_tape_layout(recording->shapes, &extents);
    PyObject *arguments = layout != NULL
                              ? Py_BuildValue("NOOO", bl_tape_new_value(recording, base->traced, base),
                                              PyTuple_GET_ITEM(layout, 0), PyTuple_GET_ITEM(layout, 1),
                                              PyTuple_GET_ITEM(layout, 2))
                              : NULL;
    Py_XDECREF(layout);
    return add_entry(recording, bl_torch.strided_view, arguments, view, base);
}

static bool note(bl_recorded_call *call, bl_record *record, bl_history_entry *history) {
    return history != NULL && BL_APPEND(call->rebased, (bl_rebased){record, history});
}

/* A tensor from `detach` keeps its history. Eager raises at the next use of a view from `unbind` or the like.
 */
static bool rebase_views(bl_recorded_call *call, const bl_record *base, bl_history_entry *history) {
    bl_tensor_recording *recording = call->recording;
    for (size_t index = 0; index < recording->made.count; index++) {
        PyObject *tensor = recording->made.items[index];
        bl_record *other = live_record_in(recording, tensor, base->traced->storage);
        if (other == NULL || other == base || !answers_true(bl_torch.is_view, tensor))
            continue;
        if (base_of(other) != base || other->traced->dtype != base->traced->dtype ||
            bl_view_creation(tensor) != 0 ||
            !note(call, other, view_again(recording, history, other->traced)))
            return false;
    }
    return !PyErr_Occurred();
}

/* Whether the operands in this storage are all views of one base, with the layouts that they had. */
static bool operands_share_base(const bl_recorded_call *call, const bl_record *base) {
    for (size_t index = 0; index < call->operands.count; index++) {
        const bl_tensor_operand *operand = &call->operands.items[index];
        if (operand->record->traced->storage == base->traced->storage &&
            (base_of(operand->record) != base || !bl_keeps_layout(call->recording->shapes, operand)))
            return false;
    }
    return true;
}

static bool is_rebased(const bl_recorded_call *call, const bl_record *record) {
    for (size_t index = 0; index < call->rebased.count; index++) {
        if (call->rebased.items[index].record == record)
            return true;
    }
    return false;
}

bool bl_tape_settle_operand(const bl_tape_writer *writer, bl_tensor_operand *operand, PyObject *proxy) {
    bl_recorded_call *call = writer->call;
    bl_record *record = operand->record, *base = base_of(record);
    bl_history_entry *write = bl_map_get(&writer->writes, (uintptr_t)record->traced->storage);
    bool requires_grad = bl_torch.requires_grad(bl_impl(operand->object));
    if (write == NULL || !requires_grad)
        return write == NULL && requires_grad == record->requires_grad;
    bl_history_entry *own = bl_tape_history(writer, proxy);
    if (own != NULL && is_only_live_view(call->recording, record))
        return note(call, record, own);
    if (is_rebased(call, base))
        return true;
    if (writer->has_mixed_writes || call->recording->transform != NULL || !operands_share_base(call, base))
        return false;
    /* In eager, a second derivative through such a result passes the hooks of the view and of its base. */
    if (record != base && own != NULL && answers_true(bl_torch.saves_result, proxy))
        return false;
    bl_history_entry *history =
        write->traced == base->traced ? write : put_back(call->recording, base, write);
    return note(call, base, history) && rebase_views(call, base, history);
}
