/* Collects the tensors and numbers in a call's arguments, and the tensors in its result. */
#include "frontend/python/torch/record/call.h"
#include "frontend/python/torch/record/transforms.h"
#include "frontend/python/torch/record/wrappers.h"
#include "frontend/python/torch/run/pytree.h"

bl_tensor_operand *bl_call_operand(const bl_recorded_call *call, PyObject *tensor) {
    for (size_t index = 0; index < call->operands.count; index++) {
        if (call->operands.items[index].object == tensor)
            return &call->operands.items[index];
    }
    return NULL;
}

const bl_varying_number *bl_call_varying(const bl_recorded_call *call, PyObject *number) {
    for (size_t index = 0; index < call->varyings.count; index++) {
        if (call->varyings.items[index].object == number)
            return &call->varyings.items[index];
    }
    return NULL;
}

PyObject *bl_call_argument(const bl_recorded_call *call, Py_ssize_t position, const char *name) {
    if (position < PyTuple_GET_SIZE(call->arguments))
        return PyTuple_GET_ITEM(call->arguments, position);
    return call->keywords != NULL ? PyDict_GetItemString(call->keywords, name) : NULL;
}

static bool gather_leaf(void *context, PyObject *leaf);

static bool gather_tensor(bl_recorded_call *call, PyObject *tensor) {
    if (bl_shadow_of(call->recording, tensor) != NULL &&
        (tensor = bl_innermost(call->recording, tensor)) == NULL)
        return bl_blame_memory(call->cause);
    if (bl_call_operand(call, tensor) != NULL || bl_call_wrapped(call, tensor) != NULL)
        return true;
    bl_record *record = bl_record_find(call->recording, tensor, call->cause);
    if (record == NULL)
        return false;
    if (bl_is_grad_enabled())
        bl_record_guard_requires_grad(record);
    const bl_storage *storage = record->traced->storage;
    if (storage == NULL) {
        PyObject *tensors = bl_gather_wrapper(call, tensor, record);
        return tensors != NULL && bl_visit_leaves(tensors, gather_leaf, call);
    }
    if (record->memory != NULL && !bl_input_use(call->recording, record->memory, call->cause))
        return false;
    bl_tensor_operand operand = {.object = tensor,
                                 .record = record,
                                 .layout = bl_layout_of(record->traced),
                                 .real_storage = bl_impl(tensor)->storage,
                                 .version = bl_impl_version(bl_impl(tensor)),
                                 .contents = storage->contents,
                                 .write_count = storage->write_count};
    return BL_APPEND(call->operands, operand) || bl_blame_memory(call->cause);
}

/* Under `dynamic=True`, the `width ** -0.5` that a program gives attention is a float that changes, and would
 * cost the call its native gradient. But it changes only with the model. */
static bool is_scale_of_width(const bl_recorded_call *call, double number) {
    PyObject *query = bl_call_argument(call, 0, "query");
    if (strcmp(call->name, "scaled_dot_product_attention") != 0 || !bl_is_grad_enabled() || query == NULL ||
        bl_call_operand(call, query) == NULL)
        return false;
    const bl_shape *shape = &bl_call_operand(call, query)->layout.shape;
    return shape->rank > 0 && fabs(number * number * (double)shape->sizes[shape->rank - 1]->hint - 1) < 1e-9;
}

static bool gather_number(bl_recorded_call *call, PyObject *leaf, PyObject *number) {
    const bl_recorder_hooks *hooks = &call->recording->hooks;
    bl_varying_number varying = {.object = leaf, .number = number};
    if (PyLong_CheckExact(number)) {
        varying.size = hooks->integer_size(hooks->context, number);
        if (varying.size == NULL || bl_size_is_constant(varying.size))
            return true;
    } else if (is_scale_of_width(call, PyFloat_AS_DOUBLE(number)) &&
               hooks->specialize(hooks->context, number)) {
        return true;
    } else {
        bl_source_id source = hooks->real_source(hooks->context, number);
        if (source == BL_NO_SOURCE)
            return true;
        varying.node = bl_input_real(call->recording, source, PyFloat_AS_DOUBLE(number));
        if (varying.node == NULL)
            return bl_blame_memory(call->cause);
    }
    return BL_APPEND(call->varyings, varying) || bl_blame_memory(call->cause);
}

static bool gather_numpy_number(bl_recorded_call *call, PyObject *scalar) {
    const bl_recorder_hooks *hooks = &call->recording->hooks;
    PyObject *number = hooks->number_in(hooks->context, scalar);
    if (number == NULL)
        return bl_blame_memory(call->cause);
    /* Unlike an int, one of these may be a mask. */
    bool is_byte = strcmp(Py_TYPE(scalar)->tp_name, "numpy.uint8") == 0;
    size_t varying_count = call->varyings.count;
    bool is_gathered =
        is_byte ? hooks->specialize(hooks->context, number) : gather_number(call, scalar, number);
    call->is_unrepeatable |= call->varyings.count > varying_count && call->treatment == BL_TREAT_LITERAL;
    /* The recorder holds a number that varies. */
    Py_DECREF(number);
    return is_gathered;
}

/* Anything else could hold data or state, as an array or a generator does. */
static bool is_immutable(PyObject *leaf) {
    return leaf == Py_None || leaf == Py_Ellipsis || PyLong_Check(leaf) || PyFloat_Check(leaf) ||
           PyComplex_Check(leaf) || PyUnicode_Check(leaf) || PyRange_Check(leaf) || PyType_Check(leaf) ||
           bl_torch_is_value(leaf);
}

static bool gather_leaf(void *context, PyObject *leaf) {
    bl_recorded_call *call = context;
    if (bl_torch_is_tensor(leaf))
        return gather_tensor(call, leaf);
    if (PyLong_CheckExact(leaf) || PyFloat_CheckExact(leaf))
        return gather_number(call, leaf, leaf);
    if (bl_is_numpy_number(leaf))
        return gather_numpy_number(call, leaf);
    bool takes_data = call->treatment == BL_TREAT_LITERAL || call->treatment == BL_TREAT_SUBSCRIPT;
    if (bl_numpy_kind_of(leaf) != BL_NOT_NUMPY && takes_data) {
        call->is_unrepeatable = true;
        return true;
    }
    return is_immutable(leaf) || (call->treatment == BL_TREAT_CONSTRUCT && bl_guard_object(call, leaf)) ||
           bl_blame(call->cause, BL_REASON_OPAQUE_OPERATOR, "%s is given a %s", call->name,
                    Py_TYPE(leaf)->tp_name);
}

bool bl_gather_arguments(bl_recorded_call *call) {
    if (!bl_recording_prepare(call->recording))
        return bl_blame_memory(call->cause);
    bl_blame(call->cause, BL_REASON_OPAQUE_OPERATOR, "the arguments of %s nest too deeply", call->name);
    return bl_visit_leaves(call->arguments, gather_leaf, call) &&
           bl_visit_leaves(call->keywords, gather_leaf, call);
}

static bool gather_output(void *context, PyObject *leaf) {
    bl_recorded_call *call = context;
    if (leaf == Py_None)
        return true;
    if (leaf == Py_NotImplemented)
        return bl_blame(call->cause, BL_REASON_OPAQUE_OPERATOR, "%s returns NotImplemented", call->name);
    if (!bl_torch_is_tensor(leaf))
        return bl_blame(call->cause, BL_REASON_DATA_DEPENDENT, "%s", call->name);
    if ((leaf = bl_innermost(call->recording, leaf)) == NULL)
        return bl_blame_memory(call->cause);
    const bl_tensor_impl *impl = bl_impl(leaf);
    bl_dtype dtype;
    if (bl_impl_device(impl) != BL_DEVICE_CPU && bl_impl_device(impl) != BL_DEVICE_META)
        return bl_blame(call->cause, BL_REASON_FOREIGN_DEVICE, "the result of %s", call->name);
    if (bl_call_wrapped(call, leaf) != NULL)
        return true;
    if (!bl_impl_is_plain(impl, &dtype)) {
        PyObject *tensors = bl_gather_made_wrapper(call, leaf);
        return tensors != NULL && bl_visit_leaves(tensors, gather_output, call);
    }
    return BL_APPEND(call->outputs, (bl_call_output){.object = leaf}) || bl_blame_memory(call->cause);
}

bool bl_call_shares_memory(const bl_recorded_call *call, PyObject *tensor) {
    for (size_t index = 0; index < call->operands.count; index++) {
        if (call->operands.items[index].real_storage == bl_impl(tensor)->storage)
            return true;
    }
    return false;
}

const bl_tensor_operand *bl_aliased_operand(const bl_recorded_call *call, const bl_call_output *output) {
    const bl_tensor_operand *found = NULL;
    for (size_t index = 0; index < call->operands.count; index++) {
        const bl_tensor_operand *operand = &call->operands.items[index];
        if (operand->record->traced->storage == output->traced->storage &&
            (found == NULL || bl_impl(operand->object)->version == bl_impl(output->object)->version))
            found = operand;
    }
    return found;
}

bool bl_gather_outputs(bl_recorded_call *call) {
    return bl_visit_leaves(call->result, gather_output, call);
}
