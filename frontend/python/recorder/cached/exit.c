#include "frontend/python/recorder/cached/exit.h"

void bl_exit_free(bl_exit *exit) {
    if (exit == NULL)
        return;
    bl_free(exit->values.items);
    bl_free(exit->operands.items);
    bl_free(exit->frames.items);
    Py_XDECREF(exit->constants);
    bl_free(exit);
}

void bl_exit_hold(const bl_exit *exit, const intptr_t *kept, PyObject **values) {
    for (size_t index = 0; index < exit->values.count; index++) {
        const bl_exit_value *value = &exit->values.items[index];
        values[index] =
            Py_XNewRef(value->kind == BL_VALUE_KEPT ? (PyObject *)kept[value->detail] : value->constant);
    }
}

void bl_exit_drop(const bl_exit *exit, PyObject **values) {
    for (size_t index = 0; index < exit->values.count; index++)
        Py_XDECREF(values[index]);
}

static bool build(const bl_exit *exit, PyObject **values, size_t first, size_t end) {
    PyObject **operands = values + exit->values.count;
    for (size_t index = first; index < end; index++) {
        const bl_exit_value *value = &exit->values.items[index];
        if (value->kind != BL_VALUE_BUILT)
            continue;
        for (int32_t operand = 0; operand < value->operand_count; operand++)
            operands[operand] = values[exit->operands.items[value->first_operand + operand]];
        values[index] = value->build(operands, (size_t)value->operand_count, value->detail);
        if (values[index] == NULL)
            return false;
    }
    return true;
}

bool bl_exit_run(const bl_exit *exit, PyObject **values, PyObject *const *tensors,
                 bl_interpreter *interpreter) {
    for (size_t index = 0; index < exit->values.count; index++)
        if (exit->values.items[index].kind == BL_VALUE_TENSOR)
            values[index] = tensors[exit->values.items[index].detail];
    if (!build(exit, values, 0, exit->first_rewrite))
        return false;
    while (interpreter->stack.count > exit->surviving_depth)
        bl_interpreter_pop(interpreter);
    if (!build(exit, values, exit->first_rewrite, exit->values.count))
        return false;
    if (exit->surviving_depth > 0)
        bl_interpreter_top(interpreter)->offset = exit->surviving_offset;
    for (size_t index = 0; index < exit->frames.count; index++) {
        const bl_exit_frame *frame = &exit->frames.items[index];
        if (!bl_interpreter_push(interpreter, Py_NewRef(values[frame->owner]), frame->ending))
            return false;
        bl_interpreter_top(interpreter)->offset = frame->offset;
    }
    if (exit->continuation == BL_THEN_RETURN)
        interpreter->result = Py_NewRef(values[exit->result]);
    return true;
}
