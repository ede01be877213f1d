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

bl_handle *bl_slice_at(bl_handle *x, int axis, bl_handle *start, bl_handle *length) {
    return APPLY("slice_at", OPERANDS(x, start, length), ATTRIBUTES(axis));
}

bl_handle *bl_scatter(bl_handle *x, int axis, bl_handle *indices, bl_handle *source) {
    return APPLY("scatter", OPERANDS(x, indices, source), ATTRIBUTES(axis));
}

bl_handle *bl_scatter_add(bl_handle *x, int axis, bl_handle *indices, bl_handle *source) {
    return APPLY("scatter_add", OPERANDS(x, indices, source), ATTRIBUTES(axis));
}

bl_handle *bl_top_k(bl_handle *x, int axis, int64_t count) {
    return APPLY("top_k", OPERANDS(x), ATTRIBUTES(axis, count));
}

bl_handle *bl_top_k_indices(bl_handle *x, int axis, int64_t count) {
    return APPLY("top_k_indices", OPERANDS(x), ATTRIBUTES(axis, count));
}

bl_handle *bl_pad_axis(bl_handle *x, int axis, int64_t before, int64_t after, bl_handle *number) {
    return APPLY("pad_axis", OPERANDS(x, number), ATTRIBUTES(axis, before, after));
}

bl_handle *bl_max_pool(bl_handle *image, int64_t window, int64_t stride, int64_t padding) {
    return APPLY("max_pool", OPERANDS(image), ATTRIBUTES(window, stride, padding));
}

bl_handle *bl_average_pool(bl_handle *image, int64_t window, int64_t stride, int64_t padding) {
    return APPLY("average_pool", OPERANDS(image), ATTRIBUTES(window, stride, padding));
}

bl_handle *bl_attention(bl_handle *query, bl_handle *key, bl_handle *value, bool is_causal) {
    return APPLY("attention", OPERANDS(query, key, value), ATTRIBUTES(is_causal));
}

bl_handle *bl_masked_attention(bl_handle *query, bl_handle *key, bl_handle *value, bl_handle *mask) {
    return APPLY("masked_attention", OPERANDS(query, key, value, mask));
}

bl_handle *bl_quantized_matmul(bl_handle *x, bl_handle *blocks, int bits) {
    return APPLY("quantized_matmul", OPERANDS(x, blocks), ATTRIBUTES(bits));
}

/* A write needs no scope, but a mode that it reaches may. */
static bl_status write_in_scope(const bl_operation *operation) {
    bl_thread *thread = bl_this_thread();
    int depth = thread->scope_depth;
    thread->scope_depth += depth == 0;
    BL_FINALLY(bl_return_to_scope, &depth);
    bl_apply(operation);
    thread->has_lacked_scope = false;
    return thread->scope_status;
}

bl_status bl_assign(bl_handle *destination, bl_handle *source) {
    return write_in_scope(&(bl_operation){.name = "assign", OPERANDS(destination, source)});
}

bl_status bl_assign_at(bl_handle *destination, int axis, bl_handle *start, bl_handle *source) {
    return write_in_scope(
        &(bl_operation){.name = "assign_at", OPERANDS(destination, start, source), ATTRIBUTES(axis)});
}
