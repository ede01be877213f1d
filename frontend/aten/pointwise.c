/* What every pointwise operator shares: promotion, broadcasting, rounding and strides. */
#include "frontend/aten/builders.h"
#include "frontend/aten/layout.h"

bl_node *bl_apply_formula(bl_lowering *call, bl_node *const *operands, int first) {
    bl_node *x[BL_MAX_SCHEMA_LENGTH] = {0};
    int count = 0;
    for (int position = first; position < call->argument_count; position++)
        if (call->parameters[position].role != BL_ROLE_OPTION)
            x[count++] = operands[position];
    bl_formula formula = call->rule->formula;
    switch (formula.arity) {
    case 1:
        return ((bl_formula_1 *)formula.function)(call, x[0]);
    case 2:
        return ((bl_formula_2 *)formula.function)(call, x[0], x[1]);
    case 3:
        return ((bl_formula_3 *)formula.function)(call, x[0], x[1], x[2]);
    case 4:
        return ((bl_formula_4 *)formula.function)(call, x[0], x[1], x[2], x[3]);
    default:
        return ((bl_formula_5 *)formula.function)(call, x[0], x[1], x[2], x[3], x[4]);
    }
}

static bool is_promoted(const bl_lowering *call, int position) {
    bl_parameter_role role = call->parameters[position].role;
    return role == BL_ROLE_OPERAND || role == BL_ROLE_SCALAR_OPERAND;
}

bl_dtype bl_pointwise_dtype(const bl_lowering *call) {
    bl_aten_value operands[BL_MAX_SCHEMA_LENGTH];
    int count = 0;
    for (int position = 0; position < call->argument_count; position++)
        if (is_promoted(call, position))
            operands[count++] = call->arguments[position];
    bl_dtype dtype = bl_result_type(call, operands, count);
    return (call->rule->flags & BL_RULE_TO_FLOAT) && !is_float(dtype) ? call->default_dtype : dtype;
}

static bool holds_one_value(bl_lowering *call, const bl_traced_tensor *tensor) {
    for (int axis = 0; tensor != NULL && axis < tensor->shape.rank; axis++)
        if (!size_is(call, tensor->shape.sizes[axis], 1) && !size_is(call, tensor->layout.strides[axis], 0))
            return false;
    return true;
}

static bl_node *convert(bl_lowering *call, int position) {
    const bl_aten_value *argument = &call->arguments[position];
    unsigned flags = call->rule->flags;
    bl_dtype common = call->common_dtype;
    bl_dtype arithmetic = flags & BL_RULE_NO_ARITHMETIC ? common : widened(common);
    if (is_promoted(call, position)) {
        bool stays_wide = is_half(common) && position == 1 && (flags & BL_RULE_WIDE_SCALAR) &&
                          holds_one_value(call, positional_tensor(call, position));
        return cast(call, bl_operand(call, argument, stays_wide ? arithmetic : common), arithmetic);
    }
    if (argument->kind == BL_ATEN_TENSOR)
        return read_tensor(call, argument->tensor);
    return bl_checked_operand(call, argument, arithmetic);
}

bl_access bl_pointwise_layout(bl_lowering *call, const bl_shape *shape) {
    unsigned flags = call->rule->flags;
    if (call->rule->in_place || (flags & BL_RULE_CONTIGUOUS))
        return bl_layout_contiguous(call, shape);
    const bl_traced_tensor *self = positional_tensor(call, 0);
    if ((flags & BL_RULE_LIKE_SELF) && self != NULL && bl_same_shape(call, &self->shape, shape))
        return bl_layout_preserved(call, self);
    bl_traced_tensor operands[BL_MAX_SCHEMA_LENGTH];
    int count = 0;
    for (int step = 0; step < call->argument_count; step++) {
        int position = flags & BL_RULE_REVERSED ? call->argument_count - 1 - step : step;
        const bl_traced_tensor *tensor = positional_tensor(call, position);
        if (tensor == NULL) {
            if (call->parameters[position].role == BL_ROLE_OPERAND && is_number(&call->arguments[position]))
                operands[count++] = (bl_traced_tensor){0};
            continue;
        }
        operands[count] = *tensor;
        /* Eager converts such an operand first, and looks at the strides of the copy. */
        if (is_promoted(call, position) && tensor->dtype != call->common_dtype)
            operands[count].layout = bl_layout_preserved(call, tensor);
        count++;
    }
    return bl_layout_iterated(call, shape, operands, count);
}

void bl_lower_pointwise(bl_lowering *call) {
    call->common_dtype = bl_pointwise_dtype(call);
    bl_shape shape = {0};
    bl_node *x[BL_MAX_SCHEMA_LENGTH] = {0};
    for (int position = 0; position < call->argument_count; position++) {
        if (positional_tensor(call, position) != NULL)
            bl_broadcast_shape(call, &shape, &positional_tensor(call, position)->shape);
        x[position] = convert(call, position);
    }
    if (bl_has_failed(call))
        return;
    bl_node *value = broadcast(call, bl_apply_formula(call, x, 0), &shape);
    bl_access layout = bl_pointwise_layout(call, &shape);
    bl_output(call, value, call->rule->flags & BL_RULE_TO_BOOL ? BL_BOOL : call->common_dtype, &layout);
}
