#include "frontend/python/torch/record/freeze.h"

#include "frontend/python/cpython/signals.h"

/* NULL with no exception. */
static PyObject *refer_to_storage(PyObject *tensor) {
    int32_t functions = bl_torch_disable_functions();
    PyObject *storage = PyObject_CallOneArg(bl_torch.untyped_storage, tensor);
    bl_torch_restore_functions(functions);
    PyObject *reference = storage != NULL ? PyWeakref_NewRef(storage, NULL) : NULL;
    Py_XDECREF(storage);
    bl_clear_own_error();
    return reference;
}

/* Only now is it known which parameters the segment leaves alone. Optimization folds the nodes again. */
void bl_freeze_parameters(const bl_tensor_recording *recording, bl_tensor_program *program) {
    for (int index = 0; index < program->binding_count; index++) {
        const bl_input *input = recording->inputs.items[index];
        bl_binding *binding = &program->bindings[index];
        if (!binding->is_used || bl_input_is_written(input) || input->counter.moves > 0 ||
            input->replacement != NULL || input->begin == input->end ||
            !PyObject_TypeCheck(input->object, (PyTypeObject *)bl_torch.parameter_class))
            continue;
        bl_node *node = input->storage->input;
        const bl_tensor_impl *impl = bl_impl(input->object);
        if (!bl_size_is_constant(node->shape.sizes[0]) ||
            bl_impl_data(impl, binding->element_bytes) != input->begin)
            continue;
        binding->frozen_storage = refer_to_storage(input->object);
        if (binding->frozen_storage == NULL)
            continue;
        node->op = BL_OP_DATA;
        node->data = input->begin;
        binding->slot = -1;
    }
}
