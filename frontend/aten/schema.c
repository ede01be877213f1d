#include "frontend/aten/schema.h"

#include <string.h>

/* Sets of bl_aten_kind. */
enum {
    NONE = 1 << BL_ATEN_NONE,
    TENSOR = 1 << BL_ATEN_TENSOR,
    BOOL = 1 << BL_ATEN_BOOL,
    INTEGER = 1 << BL_ATEN_INTEGER,
    NUMBER = BOOL | INTEGER | 1 << BL_ATEN_REAL | 1 << BL_ATEN_COMPLEX,
    DTYPE = 1 << BL_ATEN_DTYPE,
    TEXT = 1 << BL_ATEN_TEXT,
    LIST = 1 << BL_ATEN_LIST,
    ANYTHING = NONE | TENSOR | NUMBER | DTYPE | TEXT | LIST,
};

typedef struct parameter_type {
    const char *name;
    unsigned kinds, item_kinds;
    bl_parameter_role role;
} parameter_type;

static const parameter_type types[] = {
    {"Tensor", TENSOR, .role = BL_ROLE_DATA},
    {"Operand", TENSOR | NUMBER, .role = BL_ROLE_OPERAND},
    {"ScalarOperand", NUMBER, .role = BL_ROLE_SCALAR_OPERAND},
    {"Tensor|Scalar", TENSOR | NUMBER, .role = BL_ROLE_DATA},
    {"Scalar", NUMBER, .role = BL_ROLE_DATA},
    {"float", NUMBER, .role = BL_ROLE_DATA},
    {"int", .kinds = INTEGER},
    {"bool", .kinds = BOOL},
    {"ScalarType", .kinds = DTYPE},
    {"str", .kinds = TEXT},
    {"Device", .kinds = TEXT},
    {"Layout", .kinds = TEXT},
    {"MemoryFormat", .kinds = TEXT},
    {"int[]", LIST, .item_kinds = INTEGER},
    {"bool[]", LIST, .item_kinds = BOOL},
    {"Tensor[]", LIST, .item_kinds = TENSOR},
    {"Tensor?[]", LIST, .item_kinds = TENSOR | NONE},
    {"Any", ANYTHING, .item_kinds = ANYTHING},
};

static const parameter_type *find_type(const char *name, size_t length) {
    for (size_t index = 0; index < BL_COUNT_OF(types); index++)
        if (strncmp(types[index].name, name, length) == 0 && types[index].name[length] == '\0')
            return &types[index];
    return NULL;
}

static bool has_type(const bl_aten_value *value, const parameter_type *type) {
    for (int index = 0; value->kind == BL_ATEN_LIST && index < value->list.count; index++)
        if (!(type->item_kinds & 1U << value->list.items[index].kind))
            return false;
    return type->kinds & 1U << value->kind;
}

bool bl_schema_match(const char *schema, const bl_aten_value *arguments, int count,
                     bl_schema_parameter parameters[BL_MAX_SCHEMA_LENGTH]) {
    for (int index = 0; index < count; index++) {
        const char *space = strchr(schema, ' ');
        if (space == NULL || index == BL_MAX_SCHEMA_LENGTH)
            return false;
        bool is_optional = space[-1] == '?';
        const parameter_type *type = find_type(schema, (size_t)(space - schema) - is_optional);
        bool is_omitted = is_optional && arguments[index].kind == BL_ATEN_NONE;
        if (type == NULL || !(is_omitted || has_type(&arguments[index], type)))
            return false;
        const char *name = space + 1, *end = name + strcspn(name, ",");
        parameters[index] = (bl_schema_parameter){name, (size_t)(end - name), type->role};
        schema = end + strspn(end, ", ");
    }
    return *schema == '\0';
}
