/* What every pointwise operator shares: promotion, broadcasting, rounding and strides. */
#include "frontend/aten/builders.h"
#include "frontend/aten/layout.h"

enum { MAX_ARGUMENTS = 8 };

static bool is_promoted(const bl_lowering *call, int place) {
    return strchr("OoPp", call->rule->signature[place]) != NULL;
}

static bl_dtype common_dtype(const bl_lowering *call) {
    bl_aten_value operands[MAX_ARGUMENTS];
    int count = 0;
    for (int place = 0; place < call->argument_count; place++)
        if (is_promoted(call, place))
            operands[count++] = call->arguments[place];
    bl_dtype dtype = bl_result_type(call, operands, count);
    return (call->rule->flags & BL_RULE_TO_FLOAT) && !is_float(dtype) ? call->default_dtype : dtype;
}

static bool is_single(bl_lowering *call, const bl_traced_tensor *tensor) {
    for (int axis = 0; tensor != NULL && axis < tensor->shape.rank; axis++)
        if (!size_is(call, tensor->shape.sizes[axis], 1) && !size_is(call, tensor->layout.strides[axis], 0))
            return false;
    return true;
}

static bl_node *convert(bl_lowering *call, int place) {
    const bl_aten_value *argument = &call->arguments[place];
    unsigned flags = call->rule->flags;
    bl_dtype common = call->common_dtype;
    bl_dtype arithmetic = flags & BL_RULE_MOVES ? common : widened(common);
    if (is_promoted(call, place)) {
        bool stays_wide = is_half(common) && place == 1 && (flags & BL_RULE_WIDE_SCALAR) &&
                          is_single(call, tensor_at(call, place));
        return cast(call, bl_operand(call, argument, stays_wide ? arithmetic : common), arithmetic);
    }
    if (argument->kind == BL_ATEN_TENSOR)
        return value_at(call, place);
    return bl_checked_operand(call, argument, arithmetic);
}

static bl_access result_layout(bl_lowering *call, const bl_shape *shape) {
    unsigned flags = call->rule->flags;
    if (call->rule->in_place || (flags & BL_RULE_CONTIGUOUS))
        return bl_layout_contiguous(call, shape);
    const bl_traced_tensor *self = tensor_at(call, 0);
    if ((flags & BL_RULE_LIKE_SELF) && self != NULL && bl_same_shape(call, &self->shape, shape))
        return bl_layout_preserved(call, self);
    bl_traced_tensor operands[MAX_ARGUMENTS];
    int count = 0;
    for (int step = 0; step < call->argument_count; step++) {
        int place = flags & BL_RULE_REVERSED ? call->argument_count - 1 - step : step;
        const bl_traced_tensor *tensor = tensor_at(call, place);
        if (tensor == NULL) {
            if (call->rule->signature[place] == 'O')
                operands[count++] = (bl_traced_tensor){0};
            continue;
        }
        operands[count] = *tensor;
        /* Eager converts such an operand first, and looks at the strides of the copy. */
        if (is_promoted(call, place) && tensor->dtype != call->common_dtype)
            operands[count].layout = bl_layout_preserved(call, tensor);
        count++;
    }
    return bl_layout_iterated(call, shape, operands, count);
}

void bl_lower_pointwise(bl_lowering *call) {
    call->common_dtype = common_dtype(call);
    bl_shape shape = {0};
    bl_node *x[MAX_ARGUMENTS] = {0};
    for (int place = 0; place < call->argument_count; place++) {
        if (tensor_at(call, place) != NULL)
            bl_broadcast_shape(call, &shape, &tensor_at(call, place)->shape);
        x[place] = convert(call, place);
    }
    if (bl_has_failed(call))
        return;
    bl_node *value = broadcast(call, call->rule->formula(call, x), &shape);
    bl_access layout = result_layout(call, &shape);
    bl_give(call, value, call->rule->flags & BL_RULE_TO_BOOL ? BL_BOOL : call->common_dtype, &layout);
}
