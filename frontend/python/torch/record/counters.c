/* `item()` of a tensor that the segment has only added a number to, or multiplied by one, as in Adam's
 * `step += 1; step.item()`. The check can compute that before any kernel runs, so the segment need not end.
 * It can read a flag too.
 */
#include "frontend/python/cpython/signals.h"
#include "frontend/python/torch/record/call.h"
#include "ir/graph/scalar.h"

/* What the counter will hold. A check calls this before it has guarded the tensor. */
static PyObject *count_ahead(PyObject *multiplies, PyObject *const *arguments, Py_ssize_t count) {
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
    if (multiplies == Py_True)
        return PyFloat_FromDouble(dtype == BL_FLOAT32 ? value.narrow * (float)amount : value.wide * amount);
    return PyFloat_FromDouble(dtype == BL_FLOAT32 ? value.narrow + (float)amount : value.wide + amount);
}

PyObject *bl_torch_flag_value(PyObject *tensor) {
    const bl_tensor_impl *impl = bl_torch_is_tensor(tensor) ? bl_impl(tensor) : NULL;
    bl_dtype dtype;
    if (impl == NULL || !bl_impl_is_plain(impl, &dtype) || bl_dtype_is_complex(dtype) ||
        bl_body(impl)->element_count != 1 || !bl_impl_has_memory(impl, bl_dtype_table[dtype].bytes))
        Py_RETURN_NONE;
    bl_scalar value = bl_scalar_load(dtype, bl_impl_data(impl, bl_dtype_table[dtype].bytes), 0);
    return PyBool_FromLong(bl_dtype_is_float(dtype) ? value.real != 0 : value.integer != 0);
}

static const bl_node *under_views(const bl_node *node) {
    while (node->op == BL_OP_VIEW)
        node = node->operands[0];
    return node;
}

typedef struct change {
    bool multiplies;
    double amount;
    bl_source_id source; /* Of an amount that varies. */
} change;

static bool read_amount(const bl_tensor_recording *recording, const bl_node *node, change *found) {
    if (node->op == BL_OP_CONSTANT) {
        found->amount = node->constant.real;
        return true;
    }
    const bl_node *real = node->op == BL_OP_CAST ? under_views(node->operands[0]) : node;
    for (size_t index = 0; index < recording->reals.count; index++) {
        if (recording->reals.items[index].node == real)
            found->source = recording->reals.items[index].source;
    }
    return found->source != BL_NO_SOURCE;
}

/* False unless one such change is all that has happened to the input's one element. */
static bool find_change(const bl_tensor_recording *recording, const bl_storage *storage, change *found) {
    if (storage->contents->op != BL_OP_UPDATE || !bl_size_is(storage->input->shape.sizes[0], 1))
        return false;
    const bl_node *result = under_views(storage->contents->operands[1]);
    if ((result->op != BL_OP_ADD && result->op != BL_OP_MULTIPLY) ||
        (result->dtype != BL_FLOAT32 && result->dtype != BL_FLOAT64))
        return false;
    *found = (change){.multiplies = result->op == BL_OP_MULTIPLY, .source = BL_NO_SOURCE};
    for (int side = 0; side < 2; side++) {
        if (under_views(result->operands[side]) == storage->input)
            return read_amount(recording, under_views(result->operands[!side]), found);
    }
    return false;
}

/* Borrowed. */
static PyObject *counting_function(bool multiplies) {
    static PyMethodDef definition = {"item", (PyCFunction)(void (*)(void))count_ahead, METH_FASTCALL, NULL};
    static PyObject *functions[2];
    if (functions[multiplies] == NULL)
        functions[multiplies] = PyCFunction_New(&definition, multiplies ? Py_True : Py_False);
    return functions[multiplies];
}

PyObject *bl_read_counter(const bl_recorded_call *call) {
    if (strcmp(call->name, "item") != 0 || PyTuple_GET_SIZE(call->arguments) != 1 || call->keywords != NULL)
        return NULL;
    PyObject *tensor = PyTuple_GET_ITEM(call->arguments, 0);
    const bl_record *record = bl_map_get(&call->recording->records, (uintptr_t)tensor);
    const bl_input *input = record != NULL ? record->input : NULL;
    change found;
    if (input == NULL || input->storage == NULL || !find_change(call->recording, input->storage, &found))
        return NULL;
    PyObject *function = counting_function(found.multiplies);
    /* The real tensor has been changed already. These amounts change no value, not even 0.0. */
    PyObject *value = function != NULL
                          ? PyObject_CallFunction(function, "Od", tensor, found.multiplies ? 1.0 : -0.0)
                          : NULL;
    PyObject *amount = PyFloat_FromDouble(found.amount), *result = NULL;
    const bl_recorder_hooks *hooks = &call->recording->hooks;
    if (value != NULL && PyFloat_CheckExact(value) && amount != NULL)
        result = hooks->new_real(hooks->context, value, function, input->source, amount, found.source);
    Py_XDECREF(value);
    Py_XDECREF(amount);
    bl_clear_own_error();
    return result;
}
