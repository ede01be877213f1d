/* Leaves that a checkpointed function makes, as T5 does of its position bias:
 *
 *     bias = torch.zeros(size)
 *     bias.requires_grad = True
 *
 * To the tape, such a leaf is an input: no entry gives its history. Every later exit rebuilds it, so that
 * nodes have a real tensor to accumulate into. Outside a checkpoint a split does as well, and costs little.
 */
#include "frontend/python/autograd/tape.h"
#include "frontend/python/cpython/signals.h"
#include "frontend/python/torch/record/host_calls.h"

/* Its views would come to require a gradient too. */
static bool has_live_view(const bl_tensor_recording *recording, const bl_record *base) {
    for (size_t index = 0; index < recording->made.count; index++) {
        PyObject *tensor = recording->made.items[index];
        const bl_record *record = bl_map_get(&recording->records, (uintptr_t)tensor);
        if (record != NULL && record->link == BL_LINK_VIEW && record->parent == base && Py_REFCNT(tensor) > 1)
            return true;
    }
    return false;
}

static bool may_make_leaves(const bl_tensor_recording *recording) {
    return recording->recomputation.number != 0 && recording->transform == NULL && recording->body == NULL &&
           !recording->is_deterministic;
}

static bool is_plain(const PyTypeObject *type) {
    return (PyObject *)type == bl_torch.tensor_class || (PyObject *)type == bl_torch.parameter_class;
}

static bool may_become_leaf(const bl_tensor_recording *recording, const bl_record *record) {
    return record->checkpoint == recording->recomputation.number && !record->requires_grad &&
           is_plain(record->type) && record->traced->storage != NULL &&
           bl_dtype_is_float(record->traced->dtype) && !record->is_inference && !record->hides_writes &&
           record->link != BL_LINK_VIEW && !record->is_custom_view && !has_live_view(recording, record);
}

static bool set_requires_grad(PyObject *tensor, PyObject *value) {
    bool is_set = PyObject_SetAttrString(tensor, "requires_grad", value) == 0;
    bl_clear_own_error();
    return is_set;
}

bool bl_tape_make_leaf(bl_tensor_recording *recording, PyObject *tensor) {
    bl_record *record = bl_map_get(&recording->records, (uintptr_t)tensor);
    if (record == NULL || !may_make_leaves(recording) || !may_become_leaf(recording, record))
        return false;
    bl_history_entry *history = bl_tape_new_history(recording, record->traced, NULL);
    bl_clear_own_error();
    if (history == NULL || !BL_APPEND(recording->leaves, record))
        return false;
    if (!set_requires_grad(tensor, Py_True)) {
        recording->leaves.count--;
        return false;
    }
    record->history = history;
    record->requires_grad = record->is_new_leaf = true;
    return true;
}

/* As `torch.zeros(3, requires_grad=True)` and `nn.Parameter(data)` have. */
static bool has_made_leaf(const bl_recorded_call *call, bool has_keyword) {
    bool is_factory =
        strcmp(call->name, "_make_subclass") == 0 ||
        (has_keyword && bl_torch_is_tensor(call->result) && !bl_call_shares_memory(call, call->result));
    if (!is_factory || !is_plain(Py_TYPE(call->result)) || call->wrappers.count > 0 ||
        bl_call_operand(call, call->result) != NULL)
        return false;
    PyObject *is_leaf = PyObject_GetAttrString(call->result, "is_leaf");
    Py_XDECREF(is_leaf);
    bl_clear_own_error();
    return is_leaf == Py_True && bl_torch.requires_grad(bl_impl(call->result));
}

PyObject *bl_tape_begin_factory(const bl_recorded_call *call) {
    if (!may_make_leaves(call->recording))
        return NULL;
    bool has_keyword =
        call->keywords != NULL && PyDict_GetItemString(call->keywords, "requires_grad") == Py_True;
    if (!has_made_leaf(call, has_keyword))
        return NULL;
    PyObject *keywords = call->keywords != NULL ? PyDict_Copy(call->keywords) : PyDict_New();
    if (keywords != NULL && ((has_keyword && PyDict_SetItemString(keywords, "requires_grad", Py_False) < 0) ||
                             !set_requires_grad(call->result, Py_False)))
        Py_CLEAR(keywords);
    bl_clear_own_error();
    return keywords;
}

bool bl_tape_end_factory(const bl_recorded_call *call, bool is_recorded) {
    if (PyErr_Occurred())
        return false;
    if (is_recorded && bl_tape_make_leaf(call->recording, call->result))
        return true;
    (void)PyObject_SetAttrString(call->result, "requires_grad", Py_True);
    return is_recorded &&
           bl_blame(call->cause, BL_REASON_OPAQUE_OPERATOR, "%s, which makes a leaf", call->name);
}

bool bl_tape_writes_new_leaf(const bl_recorded_call *call) {
    for (size_t index = 0; index < call->operands.count; index++) {
        const bl_tensor_operand *operand = &call->operands.items[index];
        for (size_t leaf = 0; leaf < call->recording->leaves.count; leaf++) {
            if (call->recording->leaves.items[leaf]->traced->storage == operand->record->traced->storage &&
                bl_may_have_written(call, operand))
                return true;
        }
    }
    return false;
}
