/* Complex tensors, as pairs of reals. The graph has no complex dtype, so no other rule can read one. */
#ifndef BL_FRONTEND_ATEN_COMPLEX_H
#define BL_FRONTEND_ATEN_COMPLEX_H

#include "frontend/aten/builders.h"

enum { BL_REAL_PART, BL_IMAGINARY_PART };

typedef struct bl_complex {
    bl_node *real, *imaginary;
} bl_complex;

/* Whether it is a complex tensor, number or dtype, or a list that holds one. */
bool bl_is_complex_value(const bl_aten_value *value);
/* Of a tensor, a number, a dtype or a list of them. Anything else stays as it is. None after a failure. */
bl_aten_value bl_part_of(bl_lowering *call, bl_aten_value value, int part);
/* Any tensor or number, with its parts converted to the real `dtype`. */
bl_complex bl_complex_operand(bl_lowering *call, const bl_aten_value *value, bl_dtype dtype);
void bl_output_complex(bl_lowering *call, bl_complex value, const bl_access *layout);
void bl_write_complex(bl_lowering *call, bl_traced_tensor *target, bl_traced_tensor *source);

/* Each takes the place of a rule that is given complex arguments, and reads them by that rule's schema. The
 * first serves any rule, and the second one from BL_POINTWISE. */
void bl_lower_complex(bl_lowering *call);
void bl_lower_complex_pointwise(bl_lowering *call);

/* Whether the rule is that of `name`, or of its in-place form. */
static inline bool rule_is(const bl_lowering *call, const char *name) {
    size_t length = strlen(call->rule->name) - call->rule->in_place;
    return strncmp(call->rule->name, name, length) == 0 && name[length] == '\0';
}

#endif
