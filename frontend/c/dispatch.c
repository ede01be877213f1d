/* The public operators. Each describes itself as an operation, which goes to the innermost mode first. */
#include "frontend/c/modes.h"
#include "frontend/c/operators.h"
#include "support/os/unwind.h"

static bool is_well_formed(const bl_operation *operation) {
    if (operation == NULL || operation->name == NULL || operation->operand_count < 1 ||
        operation->operand_count > BL_MAX_OPERANDS || operation->operands == NULL ||
        (operation->attribute_count > 0 && operation->attributes == NULL)) {
        bl_fail_scope_new(BL_INVALID_ARGUMENT, "an operation lacks its name, operands or attributes");
        return false;
    }
    for (int index = 0; index < operation->operand_count; index++)
        if (!bl_handle_is_usable(operation->operands[index], operation->name))
            return false;
    return true;
}

static void put_back(void *mode) {
    bl_push_mode(mode);
}

static bl_handle *intercept(const bl_mode *mode, const bl_operation *operation) {
    BL_FINALLY(put_back, (void *)mode);
    return mode->intercept(mode->context, operation);
}

bl_handle *bl_apply(const bl_operation *operation) {
    if (!is_well_formed(operation))
        return NULL;
    const bl_mode *mode = bl_take_mode();
    if (mode == NULL)
        return bl_operate(operation);
    const bl_thread *thread = bl_this_thread();
    bl_handle *result = intercept(mode, operation);
    if (result == NULL)
        bl_fail_scope_new(BL_INVALID_ARGUMENT, "a mode refuses bl_%s", operation->name);
    return thread->scope_status == BL_OK ? result : NULL;
}

#define OPERANDS(...)                                                                                        \
    .operands = (bl_handle *[]){__VA_ARGS__}, .operand_count = BL_COUNT_OF(((bl_handle *[]){__VA_ARGS__}))
#define ATTRIBUTES(...)                                                                                      \
    .attributes = (int64_t[]){__VA_ARGS__}, .attribute_count = BL_COUNT_OF(((int64_t[]){__VA_ARGS__}))
#define APPLY(text, ...) bl_apply(&(bl_operation){.name = (text), __VA_ARGS__})

/* NOLINTBEGIN(bugprone-macro-parentheses): these define functions. */
#define DEFINE_UNARY(name, ...)                                                                              \
    bl_handle *bl_##name(bl_handle *x) {                                                                     \
        return APPLY(#name, OPERANDS(x));                                                                    \
    }
BL_UNARY_OPERATORS(DEFINE_UNARY)

#define DEFINE_BINARY(name, ...)                                                                             \
    bl_handle *bl_##name(bl_handle *left, bl_handle *right) {                                                \
        return APPLY(#name, OPERANDS(left, right));                                                          \
    }
BL_BINARY_OPERATORS(DEFINE_BINARY)

#define DEFINE_ON_AXIS(name, ...)                                                                            \
    bl_handle *bl_##name(bl_handle *x, int axis) {                                                           \
        return APPLY(#name, OPERANDS(x), ATTRIBUTES(axis));                                                  \
    }
BL_AXIS_OPERATORS(DEFINE_ON_AXIS)
/* NOLINTEND(bugprone-macro-parentheses) */

static bl_handle *new_number(bl_handle_kind kind, bl_scalar value) {
    bl_handle *handle = bl_handle_temporary(kind);
    if (handle != NULL)
        handle->number = value;
    return handle;
}

bl_handle *bl_real(double value) {
    return new_number(BL_HANDLE_REAL, (bl_scalar){.real = value});
}

bl_handle *bl_integer(int64_t value) {
    return new_number(BL_HANDLE_INTEGER, (bl_scalar){.integer = value});
}

static int64_t encode(bl_data_type dtype) {
    return dtype.lanes == 1 ? (int64_t)dtype.code * BL_DTYPE_CODE_SCALE + dtype.bits : -1;
}

static bool is_shape(const char *function, int rank, const int64_t *shape) {
    if (rank < 0 || rank > BL_MAX_RANK)
        bl_fail_scope_new(BL_INVALID_ARGUMENT, "bl_%s: rank %d is not between 0 and %d", function, rank,
                          BL_MAX_RANK);
    else if (rank > 0 && shape == NULL)
        bl_fail_scope_new(BL_INVALID_ARGUMENT, "bl_%s is given a null shape", function);
    else
        return true;
    return false;
}

bl_handle *bl_full(bl_handle *number, bl_data_type dtype, int rank, const int64_t *shape) {
    if (!is_shape("full", rank, shape))
        return NULL;
    int64_t attributes[1 + BL_MAX_RANK] = {encode(dtype)};
    for (int axis = 0; axis < rank; axis++)
        attributes[1 + axis] = shape[axis];
    return APPLY("full", OPERANDS(number), .attributes = attributes, .attribute_count = 1 + rank);
}

bl_handle *bl_arange(bl_handle *count) {
    return APPLY("arange", OPERANDS(count));
}

bl_handle *bl_cast(bl_handle *x, bl_data_type dtype) {
    return APPLY("cast", OPERANDS(x), ATTRIBUTES(encode(dtype)));
}

bl_handle *bl_where(bl_handle *condition, bl_handle *if_true, bl_handle *if_false) {
    return APPLY("where", OPERANDS(condition, if_true, if_false));
}

bl_handle *bl_layer_norm(bl_handle *x, bl_handle *epsilon) {
    return APPLY("layer_norm", OPERANDS(x, epsilon));
}

bl_handle *bl_matmul(bl_handle *left, bl_handle *right) {
    return APPLY("matmul", OPERANDS(left, right));
}

bl_handle *bl_convolve(bl_handle *image, bl_handle *filters, int64_t stride, int64_t padding,
                       int64_t groups) {
    return APPLY("convolve", OPERANDS(image, filters), ATTRIBUTES(stride, padding, groups));
}

bl_handle *bl_reshape(bl_handle *x, int rank, const int64_t *shape) {
    if (!is_shape("reshape", rank, shape))
        return NULL;
    return APPLY("reshape", OPERANDS(x), .attributes = shape, .attribute_count = rank);
}

bl_handle *bl_transpose(bl_handle *x, int first_axis, int second_axis) {
    return APPLY("transpose", OPERANDS(x), ATTRIBUTES(first_axis, second_axis));
}

bl_handle *bl_slice(bl_handle *x, int axis, int64_t start, int64_t stop, int64_t step) {
    return APPLY("slice", OPERANDS(x), ATTRIBUTES(axis, start, stop, step));
}

bl_handle *bl_concatenate(bl_handle *first, bl_handle *second, int axis) {
    return APPLY("concatenate", OPERANDS(first, second), ATTRIBUTES(axis));
}

bl_handle *bl_take(bl_handle *x, int axis, bl_handle *indices) {
    return APPLY("take", OPERANDS(x, indices), ATTRIBUTES(axis));
}

bl_status bl_assign(bl_handle *destination, bl_handle *source) {
    const bl_thread *thread = bl_this_thread();
    int depth = thread->scope_depth;
    /* It needs no scope, but a mode that it reaches may. */
    if (depth == 0)
        bl_begin();
    BL_FINALLY(bl_return_to_scope, &depth);
    APPLY("assign", OPERANDS(destination, source));
    return thread->scope_status;
}
