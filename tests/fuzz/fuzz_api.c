/* Reads the input as three tensors and a C function on them, with arguments that are often wrong. The
 * function runs plainly, and then perhaps compiled, on the same sizes and on others. The two must agree. */
#include <math.h>
#include <string.h>

#include "frontend/c/operators.h"
#include "support/status.h"
#include "tests/fuzz/fuzz.h"

enum { ELEMENTS = 256, MOST_ELEMENTS = 4096, INPUTS = 3, MOST_STEPS = 10, ANY_RANK = -1, TOO_HIGH_RANK = 14 };

static const bl_data_type dtypes[] = {{BL_TYPE_FLOAT, 32, 1},  {BL_TYPE_INT, 64, 1},   {BL_TYPE_BOOL, 8, 1},
                                      {BL_TYPE_FLOAT, 64, 1},  {BL_TYPE_INT, 32, 1},   {BL_TYPE_UINT, 8, 1},
                                      {BL_TYPE_BFLOAT, 16, 1}, {BL_TYPE_FLOAT, 16, 1}, {BL_TYPE_INT, 7, 2}};
enum { DTYPE_COUNT = BL_COUNT_OF(dtypes) };

#define UNARY(name, ...) {#name, 1, 0},
#define BINARY(name, ...) {#name, 2, 0},
#define ON_AXIS(name, ...) {#name, 1, 1},
static const struct {
    const char *name;
    int operand_count, attribute_count;
} operators[] = {{"where", 3, 0},
                 {"full", 1, ANY_RANK},
                 {"arange", 1, 0},
                 {"cast", 1, 1},
                 {"layer_norm", 2, 0},
                 {"matmul", 2, 0},
                 {"convolve", 2, 3},
                 {"reshape", 1, ANY_RANK},
                 {"transpose", 1, 2},
                 {"slice", 1, 4},
                 {"concatenate", 2, 1},
                 {"take", 2, 1},
                 {"assign", 2, 0},
                 {"assign_at", 3, 1},
                 {"slice_at", 3, 1},
                 {"scatter", 3, 1},
                 {"scatter_add", 3, 1},
                 {"top_k", 1, 2},
                 {"top_k_indices", 1, 2},
                 {"pad_axis", 2, 3},
                 {"max_pool", 1, 3},
                 {"average_pool", 1, 3},
                 {"attention", 3, 1},
                 {"masked_attention", 4, 0},
                 {"quantized_matmul", 2, 1},
                 {"absent", 1, 0},
                 BL_UNARY_OPERATORS(UNARY) BL_BINARY_OPERATORS(BINARY) BL_AXIS_OPERATORS(ON_AXIS)};
/* The engines may round these differently, and a later comparison would magnify that. */
static const char ROUNDING[] = " layer_norm sqrt exp log sin cos tanh sigmoid gelu divide power mean softmax "
                               "average_pool masked_attention quantized_matmul ";

/* What a call did. Tensors of one dtype lie in one array, so they may overlap. */
typedef struct outcome {
    bl_status status;
    size_t result_count;
    double result[MOST_ELEMENTS];
    uint64_t memory[DTYPE_COUNT][ELEMENTS];
} outcome;

static outcome current, plain;
static byte_stream program;
static byte_stream step_ends[MOST_STEPS]; /* Only of the steps that are dropped. */
static bool is_first_call, is_plain, is_exact, is_too_large;

/* A size that is too large must be refused here, not kill the process. */
__attribute__((visibility("default"))) const char *__asan_default_options(void) {
    return "allocator_may_return_null=1:max_allocation_size_mb=64";
}

static int64_t choose_integer(byte_stream *input) {
    static const int64_t usual[] = {1, 2, 0, 3, -1, 1, 2, 0, 4, -2, 5, 17};
    static const int64_t extreme[] = {INT64_MAX,        INT64_MIN,        INT64_MAX - 1,       INT64_MIN + 1,
                                      (int64_t)1 << 62, (int64_t)1 << 50, -((int64_t)1 << 50), -3};
    size_t choice = (size_t)choose(input, 256);
    if (choice < 256 - BL_COUNT_OF(extreme))
        return usual[choice % BL_COUNT_OF(usual)];
    is_exact = false;
    return extreme[255 - choice];
}

static int choose_rank(byte_stream *input) {
    int choice = choose(input, 256);
    return choice < 240 ? (choice + 2) % 5 : choice % (TOO_HIGH_RANK + 2) - 1;
}

static double count_elements(const bl_tensor *tensor) {
    double count = 1;
    for (int axis = 0; axis < tensor->ndim; axis++)
        count *= (double)tensor->shape[axis];
    return count;
}

/* NULL if it is refused, or is not within the memory that there is. `growth` is added to the first size. */
static bl_handle *wrap(byte_stream *input, int growth) {
    int64_t shape[TOO_HIGH_RANK], strides[TOO_HIGH_RANK];
    int dtype = choose(input, 2) ? choose(input, DTYPE_COUNT) : 0, offset = choose(input, 8),
        rank = choose_rank(input);
    bool is_strided = choose(input, 4) == 1;
    for (int axis = 0; axis < rank; axis++) {
        shape[axis] = choose_integer(input);
        shape[axis] += axis == 0 && shape[axis] > 1 && shape[axis] < ELEMENTS ? growth : 0;
        strides[axis] = is_strided ? choose_integer(input) : 0;
    }
    bl_tensor tensor = {current.memory[dtype],
                        {BL_CPU, 0},
                        rank,
                        dtypes[dtype],
                        shape,
                        is_strided ? strides : NULL,
                        (uint64_t)offset * dtypes[dtype].bits / 8};
    bl_handle *handle = NULL;
    if (bl_wrap(&tensor, &handle) != BL_OK)
        return NULL;
    REQUIRE(bl_unwrap(handle, &tensor) == BL_OK);
    double last = offset, count = count_elements(&tensor);
    for (int axis = 0; axis < rank; axis++)
        last += (double)(tensor.shape[axis] - 1) * (double)tensor.strides[axis];
    if (choose(input, 4) == 1)
        (void)bl_mark_dynamic(handle, choose(input, 8) - 4);
    if (count == 0 || (count <= ELEMENTS && last < ELEMENTS))
        return handle;
    bl_release(handle);
    return NULL;
}

static bl_handle *choose_operand(byte_stream *input, bl_handle *const *values, int value_count) {
    static const double reals[] = {2, -0.0, 0.5, NAN, INFINITY, -1e300};
    int kind = choose(input, 16);
    if (kind == 15)
        return bl_integer(choose_integer(input));
    if (kind == 14) {
        int choice = choose(input, BL_COUNT_OF(reals));
        is_exact &= isfinite((float)reals[choice]);
        return bl_real(reals[choice]);
    }
    bl_handle *value = values[value_count - 1 - choose(input, (size_t)value_count)];
    return kind == 13 ? bl_extent(value, choose(input, 8) - 4) : value;
}

static bl_handle *operate(byte_stream *input, bl_handle *const *values, int value_count) {
    int row = choose(input, BL_COUNT_OF(operators));
    bl_handle *operands[BL_MAX_OPERANDS + 1];
    int64_t attributes[TOO_HIGH_RANK];
    bl_operation operation = {operators[row].name, operators[row].operand_count,
                              operators[row].attribute_count, operands, attributes};
    if (choose(input, 64) == 63)
        operation.operand_count = choose(input, BL_COUNT_OF(operands) + 1);
    if (operation.attribute_count == ANY_RANK || choose(input, 64) == 63)
        operation.attribute_count = choose_rank(input);
    for (int index = 0; index < operation.operand_count; index++)
        operands[index] = choose_operand(input, values, value_count);
    for (int index = 0; index < operation.attribute_count; index++)
        attributes[index] = choose_integer(input);
    if (strcmp(operation.name, "full") == 0 || strcmp(operation.name, "cast") == 0) {
        bl_data_type dtype = dtypes[choose(input, DTYPE_COUNT)];
        attributes[0] = dtype.code * BL_DTYPE_CODE_SCALE + dtype.bits;
    }
    is_exact &= strstr(ROUNDING, operation.name) == NULL;
    return bl_apply(&operation);
}

static void keep_result(const bl_tensor *tensor) {
    current.result_count = (size_t)count_elements(tensor);
    REQUIRE(current.result_count <= MOST_ELEMENTS);
    for (size_t index = 0; index < current.result_count; index++)
        current.result[index] = ((const double *)tensor->data)[index];
}

static bl_handle *pass_on(void *context, const bl_operation *operation) {
    (void)context;
    return bl_apply(operation);
}

/* Where the step ends, if it fails. */
static byte_stream try_step(byte_stream input, bl_handle *const *values, int value_count) {
    bool was_exact = is_exact;
    bl_begin();
    operate(&input, values, value_count);
    is_exact = was_exact;
    return bl_end() == BL_OK ? (byte_stream){0} : input;
}

static bl_status function(bl_handle *first, bl_handle *second, bl_handle *third) {
    static const bl_mode mode = {pass_on, NULL};
    bl_handle *values[INPUTS + MOST_STEPS] = {third, second, first};
    byte_stream input = program;
    int count = INPUTS, step_count = 1 + choose(&input, MOST_STEPS);
    bool has_mode = choose(&input, 8) == 1 && bl_push_mode(&mode) == BL_OK;
    bl_begin();
    for (int step = 0; step < step_count && input.left > 0 && !is_too_large; step++) {
        /* Most random steps fail. All but the last of those are dropped, so that long programs are common. */
        if (is_first_call && step < step_count - 1)
            step_ends[step] = try_step(input, values, count);
        if (step < step_count - 1 && step_ends[step].next != NULL) {
            input = step_ends[step];
            continue;
        }
        bl_tensor tensor;
        bl_handle *value = operate(&input, values, count);
        values[count++] = value;
        if (is_plain && bl_unwrap(value, &tensor) == BL_OK)
            is_too_large |= count_elements(&tensor) > MOST_ELEMENTS;
    }
    if (!is_too_large)
        bl_call_effect((bl_c_function)keep_result, "t",
                       bl_cast(values[count - 1], (bl_data_type){BL_TYPE_FLOAT, 64, 1}));
    bl_status status = bl_end();
    if (has_mode)
        bl_pop_mode();
    return status;
}

/* Small whole numbers, so that sums do not depend on their order. */
static void reset_memory(void) {
    static outcome fresh;
    static bool is_made;
    for (int dtype = 0; !is_made && dtype < DTYPE_COUNT - 1; dtype++) {
        int64_t numbers[ELEMENTS], size = ELEMENTS;
        for (int index = 0; index < ELEMENTS; index++)
            numbers[index] = index * index % 7 % 4;
        bl_handle *source, *target;
        REQUIRE(bl_wrap(&(bl_tensor){numbers, .ndim = 1, {BL_TYPE_INT, 64, 1}, &size}, &source) == BL_OK);
        REQUIRE(bl_wrap(&(bl_tensor){fresh.memory[dtype], .ndim = 1, dtypes[dtype], &size}, &target) ==
                BL_OK);
        bl_begin();
        bl_assign(target, bl_cast(source, dtypes[dtype]));
        REQUIRE(bl_end() == BL_OK);
        bl_release(source);
        bl_release(target);
    }
    is_made = true;
    current = fresh;
}

static void call(__typeof__(&function) callee, bl_handle *const *inputs) {
    reset_memory();
    is_plain = callee == function;
    is_too_large = false;
    current.status = callee(inputs[0], inputs[1], inputs[2]);
    REQUIRE(current.status != BL_INTERNAL_ERROR && current.status != BL_INVALID_GRAPH);
    REQUIRE(current.status == BL_OK || bl_last_error()[0] != '\0');
}

static void compare_engines(__typeof__(&function) compiled, bl_handle *const *inputs) {
    call(function, inputs);
    plain = current;
    if (compiled == NULL || is_too_large || plain.status == BL_OUT_OF_MEMORY || plain.status == BL_OVERFLOW)
        return;
    call(compiled, inputs);
    if (!is_exact)
        return;
    REQUIRE(current.status == plain.status && current.result_count == plain.result_count);
    for (size_t index = 0; index < plain.result_count; index++) {
        double ours = current.result[index], theirs = plain.result[index];
        REQUIRE(ours == theirs || (isnan(ours) && isnan(theirs)) ||
                fabs(ours - theirs) <= 0.02 * fabs(theirs));
    }
    REQUIRE(memcmp(current.memory, plain.memory, sizeof plain.memory) == 0);
}

static void misuse_text(byte_stream input) {
    char text[64] = "";
    memcpy(text, input.next, input.left < sizeof text ? input.left : sizeof text - 1);
    bl_jit *jit = NULL;
    bl_c_function compiled;
    int64_t value;
    if (bl_jit_create((bl_c_function)function, text, &jit, &compiled) != BL_OK)
        REQUIRE(bl_jit_create((bl_c_function)function, "ttt", &jit, &compiled) == BL_OK);
    (void)bl_jit_set_dump(jit, text, stderr);
    (void)bl_jit_counter(jit, text, &value);
    bl_jit_destroy(jit);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    setenv("BRUSHLESS_CACHE_DIR", "", 1);
    memset(step_ends, 0, sizeof step_ends);
    byte_stream start = {data, size};
    int mode = choose(&start, 8);
    if (mode == 7) {
        misuse_text(start);
        return 0;
    }
    /* Compiling takes a hundred times as long as the rest. */
    bl_jit *jit = NULL;
    bl_c_function compiled = NULL;
    if (mode < 2)
        REQUIRE(bl_jit_create((bl_c_function)function, "ttt", &jit, &compiled) == BL_OK);
    for (int growth = 0; growth <= (jit != NULL ? 2 : 0); growth++) {
        bl_handle *inputs[INPUTS];
        program = start;
        is_exact = true;
        for (int index = 0; index < INPUTS; index++)
            inputs[index] = wrap(&program, growth);
        is_first_call = growth == 0;
        if (is_first_call)
            call(function, inputs);
        is_first_call = false;
        compare_engines((__typeof__(&function))compiled, inputs);
        for (int index = 0; index < INPUTS; index++)
            bl_release(inputs[index]);
    }
    bl_jit_destroy(jit);
    return 0;
}
