/* The _foreach_ operators that optimizers use. On the CPU, each is a loop over the plain operator. */
#include "frontend/aten/builders.h"

/* The plain operator takes an `alpha` that this overload lacks. */
enum { OMITS_ALPHA = 1 };

static void for_each(bl_lowering *call) {
    const char *name = call->rule->name + strlen("_foreach_");
    int argument_count = call->argument_count + (call->rule->variant == OMITS_ALPHA);
    int count = length_at(call, "self");
    call->returns_list = !call->rule->in_place;
    for (int index = 0; index < count && !bl_has_failed(call); index++) {
        bl_aten_value arguments[BL_MAX_SCHEMA_LENGTH];
        for (int position = 0; position < argument_count; position++) {
            if (position >= call->argument_count)
                arguments[position] =
                    (bl_aten_value){.kind = BL_ATEN_INTEGER, .integer = constant_size(call, 1)};
            else if (call->arguments[position].kind != BL_ATEN_LIST)
                arguments[position] = call->arguments[position];
            else if (expect(call, call->arguments[position].list.count == count))
                arguments[position] = call->arguments[position].list.items[index];
        }
        bl_aten_value result = bl_delegate(call, name, arguments, argument_count);
        if (call->returns_list)
            bl_output_value(call, result);
    }
}

static void each_norm(bl_lowering *call) {
    call->returns_list = true;
    for (int index = 0; index < length_at(call, "self"); index++) {
        bl_aten_value arguments[] = {*item_at(call, "self", index), *bl_argument_at(call, "ord"),
                                     *bl_argument_at(call, "dtype")};
        bl_output_value(call, bl_delegate(call, "norm", arguments, BL_COUNT_OF(arguments)));
    }
}

const bl_aten_rule bl_foreach_rules[] = {
    BL_RULE("_foreach_add", "Tensor[] self, Any other", for_each, .variant = OMITS_ALPHA),
    BL_RULE("_foreach_add", "Tensor[] self, Any other, Scalar alpha", for_each),
    BL_RULE("_foreach_sub", "Tensor[] self, Any other", for_each, .variant = OMITS_ALPHA),
    BL_RULE("_foreach_sub", "Tensor[] self, Any other, Scalar alpha", for_each),
    BL_RULE("_foreach_mul", "Tensor[] self, Any other", for_each),
    BL_RULE("_foreach_div", "Tensor[] self, Any other", for_each),
    BL_RULE("_foreach_pow", "Tensor[] self, Any exponent", for_each),
    BL_RULE("_foreach_maximum", "Tensor[] self, Tensor[] other", for_each),
    BL_RULE("_foreach_minimum", "Tensor[] self, Tensor[] other", for_each),
    BL_RULE("_foreach_clamp_min", "Tensor[] self, Any other", for_each),
    BL_RULE("_foreach_clamp_max", "Tensor[] self, Any other", for_each),
    BL_RULE("_foreach_addcmul", "Tensor[] self, Tensor[] tensor1, Tensor[] tensor2, Any value", for_each),
    BL_RULE("_foreach_addcdiv", "Tensor[] self, Tensor[] tensor1, Tensor[] tensor2, Any value", for_each),
    BL_RULE("_foreach_lerp", "Tensor[] self, Tensor[] tensors1, Any weight", for_each),
    BL_RULE("_foreach_copy", "Tensor[] self, Tensor[] src, bool non_blocking", for_each),
    BL_RULE("_foreach_zero", "Tensor[] self", for_each),
    BL_RULE("_foreach_neg", "Tensor[] self", for_each),
    BL_RULE("_foreach_abs", "Tensor[] self", for_each),
    BL_RULE("_foreach_sign", "Tensor[] self", for_each),
    BL_RULE("_foreach_sqrt", "Tensor[] self", for_each),
    BL_RULE("_foreach_rsqrt", "Tensor[] self", for_each),
    BL_RULE("_foreach_reciprocal", "Tensor[] self", for_each),
    BL_RULE("_foreach_exp", "Tensor[] self", for_each),
    BL_RULE("_foreach_log", "Tensor[] self", for_each),
    BL_RULE("_foreach_norm", "Tensor[] self, Scalar ord, ScalarType? dtype", each_norm),
    {0},
};
