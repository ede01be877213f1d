/* What the files of special functions share. */
#ifndef BL_FRONTEND_ATEN_SPECIAL_FUNCTIONS_H
#define BL_FRONTEND_ATEN_SPECIAL_FUNCTIONS_H

#include "frontend/aten/builders.h"

#define SPECIAL(name, schema, formula, ...)                                                                  \
    BL_POINTWISE(name, schema, formula, .flags = BL_RULE_TO_FLOAT, __VA_ARGS__)
#define POLYNOMIAL(call, x, coefficients) bl_polynomial(call, x, coefficients, BL_COUNT_OF(coefficients))

/* The highest power comes first. */
bl_node *bl_polynomial(bl_lowering *call, bl_node *x, const double *coefficients, size_t count);

/* For a formula that is exact enough only for narrower results. */
static inline bl_node *as_float64(bl_lowering *call, bl_node *x) {
    if (call->common_dtype == BL_FLOAT64)
        return bl_decline(call, "the rule is not exact enough for float64");
    return cast(call, x, BL_FLOAT64);
}

#endif
