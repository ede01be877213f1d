/* `item()` of a tensor to which the segment has only added a constant, as in Adam's `step += 1; step.item()`.
 * The check can compute that sum before any kernel runs, so the segment need not end there. */
#include "frontend/python/cpython/signals.h"
#include "frontend/python/torch/record/call.h"

/* What the counter will hold. A check calls this before it has guarded the tensor. */
static PyObject *count_ahead(PyObject *unused, PyObject *const *arguments, Py_ssize_t count) {
    (void)unused;
    const bl_tensor_impl *impl =
        count == 2 && bl_torch_is_tensor(arguments[0]) ? bl_impl(arguments[0]) : NULL;
    bl_dtype dtype;
    if (impl == NULL || !PyFloat_CheckExact(arguments[1]) || !bl_impl_is_plain(impl, &dtype) ||
        (dtype != BL_FLOAT32 && dtype != BL_FLOAT64) || bl_body(impl)->element_count != 1 ||
        !bl_impl_has_memory(impl, bl_dtype_table[dtype].bytes))
        Py_RETURN_NONE;
    union {
        float narrow;
        double wide;
    } value;
    memcpy(&value, bl_impl_data(impl, bl_dtype_table[dtype].bytes), (size_t)bl_dtype_table[dtype].bytes);
    double amount = PyFloat_AS_DOUBLE(arguments[1]);
    return PyFloat_FromDouble(dtype == BL_FLOAT32 ? value.narrow + (float)amount : value.wide + amount);
}

static const bl_node *under_views(const bl_node *node) {
    while (node->op == BL_OP_VIEW)
        node = node->operands[0];
    return node;
}

/* The constant that has been added to the input's one element, if that is all that has happened to it. */
static const bl_node *increment_of(const bl_storage *storage) {
    if (storage->contents->op != BL_OP_UPDATE || !bl_size_is(storage->input->shape.sizes[0], 1))
        return NULL;
    const bl_node *sum = under_views(storage->contents->operands[1]);
    for (int side = 0; sum->op == BL_OP_ADD && side < 2; side++) {
        if (under_views(sum->operands[side]) == storage->input && sum->operands[!side]->op == BL_OP_CONSTANT)
            return sum->operands[!side];
    }
    return NULL;
}

PyObject *bl_read_counter(const bl_recorded_call *call) {
    static PyMethodDef definition = {"item", (PyCFunction)(void (*)(void))count_ahead, METH_FASTCALL, NULL};
    static PyObject *function;
    if (strcmp(call->name, "item") != 0 || PyTuple_GET_SIZE(call->arguments) != 1 || call->keywords != NULL)
        return NULL;
    PyObject *tensor = PyTuple_GET_ITEM(call->arguments, 0);
    const bl_record *record = bl_map_get(&call->recording->records, (uintptr_t)tensor);
    const bl_input *input = record != NULL ? record->input : NULL;
    const bl_node *increment = input != NULL && input->storage != NULL ? increment_of(input->storage) : NULL;
    if (increment == NULL || (increment->dtype != BL_FLOAT32 && increment->dtype != BL_FLOAT64))
        return NULL;
    if (function == NULL)
        function = PyCFunction_New(&definition, NULL);
    /* The real tensor has been counted up already. Adding -0.0 changes no value, not even 0.0. */
    PyObject *value = function != NULL ? PyObject_CallFunction(function, "Od", tensor, -0.0) : NULL;
    PyObject *amount = PyFloat_FromDouble(increment->constant.real), *result = NULL;
    const bl_recorder_hooks *hooks = &call->recording->hooks;
    if (value != NULL && PyFloat_CheckExact(value) && amount != NULL)
        result = hooks->new_real(hooks->context, value, function, input->source, amount);
    Py_XDECREF(value);
    Py_XDECREF(amount);
    bl_clear_own_error();
    return result;
}
