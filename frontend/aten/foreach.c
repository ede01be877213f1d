/* The _foreach_ operators that optimizers use. On the CPU, each is a loop over the plain operator. */
#include "frontend/aten/builders.h"

enum { MOST_ARGUMENTS = 5 };

/* The variant counts the plain operator's arguments. Any that the list form lacks is a factor of 1. */
static void for_each(bl_lowering *call) {
    const char *name = call->rule->name + strlen("_foreach_");
    int count = length_at(call, 0);
    call->returns_list = !call->rule->in_place;
    for (int index = 0; index < count && !bl_has_failed(call); index++) {
        bl_aten_value arguments[MOST_ARGUMENTS];
        for (int place = 0; place < call->rule->variant; place++) {
            if (place >= call->argument_count)
                arguments[place] = (bl_aten_value){.kind = BL_ATEN_INTEGER, .integer = fixed(call, 1)};
            else if (call->arguments[place].kind != BL_ATEN_LIST)
                arguments[place] = call->arguments[place];
            else if (expect(call, length_at(call, place) == count))
                arguments[place] = *item_at(call, place, index);
        }
        bl_aten_value result = bl_delegate(call, name, arguments, call->rule->variant);
        if (call->returns_list)
            bl_give_value(call, result);
    }
}

static void each_norm(bl_lowering *call) {
    call->returns_list = true;
    for (int index = 0; index < length_at(call, 0); index++) {
        bl_aten_value arguments[] = {*item_at(call, 0, index), call->arguments[1], call->arguments[2]};
        bl_give_value(call, bl_delegate(call, "norm", arguments, BL_COUNT_OF(arguments)));
    }
}

const bl_aten_rule bl_foreach_rules[] = {
    BL_RULE("_foreach_add", "V*", for_each, 3),       BL_RULE("_foreach_add", "V*N", for_each, 3),
    BL_RULE("_foreach_sub", "V*", for_each, 3),       BL_RULE("_foreach_sub", "V*N", for_each, 3),
    BL_RULE("_foreach_mul", "V*", for_each, 2),       BL_RULE("_foreach_div", "V*", for_each, 2),
    BL_RULE("_foreach_pow", "V*", for_each, 2),       BL_RULE("_foreach_maximum", "VV", for_each, 2),
    BL_RULE("_foreach_minimum", "VV", for_each, 2),   BL_RULE("_foreach_clamp_min", "V*", for_each, 2),
    BL_RULE("_foreach_clamp_max", "V*", for_each, 2), BL_RULE("_foreach_addcmul", "VVV*", for_each, 4),
    BL_RULE("_foreach_addcdiv", "VVV*", for_each, 4), BL_RULE("_foreach_lerp", "VV*", for_each, 3),
    BL_RULE("_foreach_copy", "VVB", for_each, 3),     BL_RULE("_foreach_zero", "V", for_each, 1),
    BL_RULE("_foreach_neg", "V", for_each, 1),        BL_RULE("_foreach_abs", "V", for_each, 1),
    BL_RULE("_foreach_sign", "V", for_each, 1),       BL_RULE("_foreach_sqrt", "V", for_each, 1),
    BL_RULE("_foreach_rsqrt", "V", for_each, 1),      BL_RULE("_foreach_reciprocal", "V", for_each, 1),
    BL_RULE("_foreach_exp", "V", for_each, 1),        BL_RULE("_foreach_log", "V", for_each, 1),
    BL_RULE("_foreach_norm", "VNd", each_norm),       {0},
};
