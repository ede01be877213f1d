/* The parameters of a rule, written as in its aten schema: "Tensor self, int[]? dim, bool keepdim".
 *
 * The names and their order are aten's. Defaults, alias annotations and `out=` parameters are left out. A
 * type that ends in `?` also takes None. Besides aten's own types there are:
 *
 *   Tensor|Scalar   either
 *   Operand         a tensor or a number that takes part in type promotion and in choosing the result's
 * strides ScalarOperand   a number that takes part in type promotion only Any             anything, for a
 * rule that passes the argument on */
#ifndef BL_FRONTEND_ATEN_SCHEMA_H
#define BL_FRONTEND_ATEN_SCHEMA_H

#include "frontend/aten/lowering.h"

#define BL_TENSOR_OPTIONS "ScalarType? dtype, Layout? layout, Device? device, bool? pin_memory"

enum { BL_MAX_SCHEMA_LENGTH = 20 };

typedef enum bl_parameter_role {
    BL_ROLE_OPTION,         /* An axis, a size, a flag: it selects what is computed. */
    BL_ROLE_DATA,           /* A tensor or a number. Formulas receive these and the two below. */
    BL_ROLE_SCALAR_OPERAND, /* ScalarOperand */
    BL_ROLE_OPERAND,        /* Operand */
} bl_parameter_role;

typedef struct bl_schema_parameter {
    const char *name; /* Points into the schema, and so ends at `name_length`. */
    size_t name_length;
    bl_parameter_role role;
} bl_schema_parameter;

/* Whether the arguments fit the schema. If they do, `parameters` describes each. */
bool bl_schema_match(const char *schema, const bl_aten_value *arguments, int count,
                     bl_schema_parameter parameters[BL_MAX_SCHEMA_LENGTH]);

#endif
