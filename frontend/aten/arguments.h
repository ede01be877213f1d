/* Reads a rule's arguments by the names in its schema. */
#ifndef BL_FRONTEND_ATEN_ARGUMENTS_H
#define BL_FRONTEND_ATEN_ARGUMENTS_H

#include <string.h>

#include "frontend/aten/sizes.h"

static inline bool is_number(const bl_aten_value *value) {
    return value->kind == BL_ATEN_BOOL || value->kind == BL_ATEN_INTEGER || value->kind == BL_ATEN_REAL ||
           value->kind == BL_ATEN_COMPLEX;
}

static inline bl_aten_value tensor_value(bl_traced_tensor *tensor) {
    return (bl_aten_value){.kind = tensor != NULL ? BL_ATEN_TENSOR : BL_ATEN_NONE, .tensor = tensor};
}

static inline bl_traced_tensor *as_tensor(const bl_aten_value *value) {
    return value->kind == BL_ATEN_TENSOR ? value->tensor : NULL;
}

/* For code that is shared by schemas whose names differ. NULL unless the argument is a tensor. */
static inline bl_traced_tensor *positional_tensor(const bl_lowering *call, int index) {
    return as_tensor(&call->arguments[index]);
}

/* None if the schema has no parameter of this name, so one function can serve overloads with and without it.
 */
const bl_aten_value *bl_argument_at(const bl_lowering *call, const char *name);

static inline bool is_given(const bl_lowering *call, const char *name) {
    return bl_argument_at(call, name)->kind != BL_ATEN_NONE;
}

/* NULL unless the argument is a tensor. */
static inline bl_traced_tensor *tensor_at(const bl_lowering *call, const char *name) {
    return as_tensor(bl_argument_at(call, name));
}

static inline const bl_size *size_at(const bl_lowering *call, const char *name) {
    return bl_argument_at(call, name)->integer;
}

static inline int64_t integer_at(bl_lowering *call, const char *name) {
    return specialize(call, size_at(call, name));
}

static inline bool flag_at(const bl_lowering *call, const char *name) {
    return is_given(call, name) && bl_argument_at(call, name)->boolean;
}

static inline bool text_is(const bl_lowering *call, const char *name, const char *text) {
    return is_given(call, name) && strcmp(bl_argument_at(call, name)->text, text) == 0;
}

static inline bl_dtype dtype_at(const bl_lowering *call, const char *name, bl_dtype otherwise) {
    return is_given(call, name) ? bl_argument_at(call, name)->dtype : otherwise;
}

static inline int length_at(const bl_lowering *call, const char *name) {
    return is_given(call, name) ? bl_argument_at(call, name)->list.count : 0;
}

static inline const bl_aten_value *item_at(const bl_lowering *call, const char *name, int index) {
    return &bl_argument_at(call, name)->list.items[index];
}

/* Counts a negative axis from the end. A tensor of rank 0 takes 0 and -1, and both give 0. */
int bl_wrap_axis(bl_lowering *call, const bl_size *axis, int rank);

static inline int axis_at(bl_lowering *call, const char *name, int rank) {
    return bl_wrap_axis(call, size_at(call, name), rank);
}

/* One axis or a list of them, as a bit mask. None gives zero. */
unsigned bl_axes_at(bl_lowering *call, const char *name, int rank);
bl_shape bl_sizes_at(bl_lowering *call, const char *name);
/* The sizes of a new tensor, which eager wants to be at least zero. */
bl_shape bl_shape_at(bl_lowering *call, const char *name);
/* One constant for each of `count` axes, where a list of one is repeated. */
void bl_integers_at(bl_lowering *call, const char *name, int count, int64_t *values);
/* A number's value. The trace is specialized on it. */
double bl_real_at(bl_lowering *call, const char *name);
/* Whether the argument is the constant `value`, and not a symbol that now has it. Adds no guard. */
bool bl_is_constant_at(const bl_lowering *call, const char *name, double value);
/* A tensor or a number, converted as by a cast. NULL for anything else. */
bl_node *bl_operand(bl_lowering *call, const bl_aten_value *value, bl_dtype dtype);
/* The same, for an argument that makes eager raise if it does not fit the dtype. */
bl_node *bl_checked_operand(bl_lowering *call, const bl_aten_value *value, bl_dtype dtype);
/* Declines unless BL_TENSOR_OPTIONS ask for an ordinary CPU tensor. Returns their dtype. */
bl_dtype bl_dtype_of_options(bl_lowering *call, bl_dtype otherwise);

#endif
