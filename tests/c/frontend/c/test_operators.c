/* Each public operator gives known values, called plainly and compiled, and refuses bad input. */
#include "support/status.h"
#include "tests/c/helpers/embedding.h"

#define SHAPE(...) sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t), ((int64_t[]){__VA_ARGS__})
#define ROW(x, row) bl_slice(x, 0, row, (row) + 1, 1)
#define HEAD(x) bl_reshape(x, SHAPE(1, 1, 2, 3))

/* One row in format 1: the bfloat16 scale 2, and then 1, 2 and 3 above the zero of 128. */
static int32_t blocks[] = {0x4000, 0x838281};
static bl_handle *blocks_handle;

/* Columns: name, an expression in x = [[1, -2, 3], [4, 5, -6]], and its elements. */
#define VALUES(X)                                                                                            \
    X(negate, bl_negate(x), -1, 2, -3, -4, -5, 6)                                                            \
    X(root, bl_sqrt(bl_abs(bl_multiply(x, x))), 1, 2, 3, 4, 5, 6)                                            \
    X(logarithm, bl_log(bl_exp(x)), 1, -2, 3, 4, 5, -6)                                                      \
    X(sine, bl_sin(ROW(x, 0)), 0.841471, -0.909297, 0.141120)                                                \
    X(cosine, bl_cos(ROW(x, 0)), 0.540302, -0.416147, -0.989992)                                             \
    X(tangent, bl_tanh(ROW(x, 0)), 0.761594, -0.964028, 0.995055)                                            \
    X(sigmoid, bl_sigmoid(ROW(x, 0)), 0.731059, 0.119203, 0.952574)                                          \
    X(gelu, bl_gelu(ROW(x, 0)), 0.841345, -0.045500, 2.995950)                                               \
    X(relu, bl_relu(x), 1, 0, 3, 4, 5, 0)                                                                    \
    X(broadcast, bl_subtract(x, ROW(x, 1)), -3, -7, 9, 0, 0, 0)                                              \
    X(divide, bl_divide(bl_cast(x, INT64), bl_integer(2)), 0.5, -1, 1.5, 2, 2.5, -3)                         \
    X(power, bl_power(bl_integer(2), x), 2, 0.25, 8, 16, 32, 0.015625)                                       \
    X(clamp, bl_minimum(bl_maximum(x, bl_real(-1)), bl_real(3)), 1, -1, 3, 3, 3, -1)                         \
    X(numbers, bl_multiply(bl_extent(x, -1), bl_real(0.5)), 1.5)                                             \
    X(where, bl_where(bl_less(x, bl_real(2)), x, bl_equal(x, bl_integer(4))), 1, -2, 0, 1, 0, -6)            \
    X(sum, bl_sum(x, 0), 5, 3, -3)                                                                           \
    X(mean, bl_mean(x, -1), 0.666667, 1)                                                                     \
    X(max, bl_add(bl_max(x, 1), bl_argmax(x, 1)), 5, 6)                                                      \
    X(softmax, bl_softmax(ROW(x, 0), 1), 0.118500, 0.005900, 0.875601)                                       \
    X(layer_norm, bl_layer_norm(bl_transpose(x, 0, 1), bl_real(0)), -1, 1, -1, 1, 1, -1)                     \
    X(matmul, bl_matmul(x, bl_transpose(x, 0, 1)), 14, -24, -24, 77)                                         \
    X(batched, bl_matmul(bl_reshape(x, SHAPE(2, 1, 3)), bl_transpose(ROW(x, 0), 0, 1)), 14, -24)             \
    X(convolve,                                                                                              \
      bl_convolve(bl_reshape(x, SHAPE(1, 2, 3)), bl_full(bl_real(1), FLOAT32, SHAPE(1, 2, 2)), 2, 1, 1), 5,  \
      0)                                                                                                     \
    X(reshape, bl_reshape(bl_transpose(x, 0, 1), SHAPE(BL_KEEP_SIZE, 1, BL_INFER_SIZE)), 1, 4, -2, 5, 3, -6) \
    X(slice, bl_slice(x, 1, -3, INT64_MAX, 2), 1, 3, 4, -6)                                                  \
    X(concatenate, bl_concatenate(ROW(x, 1), ROW(x, 0), -1), 4, 5, -6, 1, -2, 3)                             \
    X(take, bl_take(x, 1, bl_subtract(bl_integer(2), bl_arange(bl_extent(x, 0)))), 3, -2, -6, 5)             \
    X(slice_at, bl_slice_at(x, 1, bl_integer(1), bl_extent(x, 0)), -2, 3, 5, -6)                             \
    X(slice_at_data, bl_slice_at(x, -1, bl_argmax(ROW(x, 1), 1), bl_integer(2)), -2, 3, 5, -6)               \
    X(pad, bl_pad_axis(bl_slice(x, 1, 0, 1, 1), 0, 1, 2, bl_real(9)), 9, 1, 4, 9, 9)                         \
    X(top_k, bl_top_k(x, 1, 2), 3, 1, 5, 4)                                                                  \
    X(top_k_indices, bl_top_k_indices(x, 0, 1), 1, 1, 0)                                                     \
    X(scatter, bl_scatter(x, 1, bl_argmax(x, 1), bl_negate(x)), 1, -2, -1, 4, -4, -6)                        \
    X(scatter_add, bl_scatter_add(x, 0, bl_full(bl_integer(0), INT64, SHAPE(2, 2)), x), 6, 1, 3, 4, 5, -6)   \
    X(max_pool, bl_max_pool(bl_reshape(x, SHAPE(1, 2, 3)), 2, 2, 1), 1, 3, 4, 5)                             \
    X(average_pool, bl_average_pool(HEAD(x), 2, 1, 0), 2, 0)                                                 \
    X(pool_of_a_volume, bl_average_pool(bl_reshape(x, SHAPE(1, 1, 1, 2, 3)), 1, 2, 0), 1, 3)                 \
    X(attention, bl_attention(HEAD(bl_divide(x, bl_real(-50))), HEAD(x), HEAD(x), true), 1, -2, 3, 1.712602, \
      -0.337262, 0.862195)                                                                                   \
    X(masked_attention,                                                                                      \
      bl_masked_attention(bl_reshape(x, SHAPE(1, 2, 1, 3)), HEAD(x), HEAD(x),                                \
                          bl_equal(bl_arange(bl_integer(2)), bl_integer(1))),                                \
      4, 5, -6, 4, 5, -6)                                                                                    \
    X(quantized_matmul, bl_quantized_matmul(bl_cast(bl_less(x, bl_real(0)), FLOAT32), blocks_handle, 8), 4, 6)

/* Columns: name, an expression, and a part of its message. */
#define REFUSALS(X)                                                                                          \
    X(null, bl_add(x, NULL), "bl_add is given a null handle")                                                \
    X(shapes, bl_add(x, bl_transpose(x, 0, 1)), "bl_add: ")                                                  \
    X(axis, bl_sum(x, 2), "rank 2 has no axis 2")                                                            \
    X(dtype, bl_softmax(bl_cast(x, INT64), 0), "operand 0 cannot be int64")                                  \
    X(unknown_dtype, bl_cast(x, (bl_data_type){BL_TYPE_FLOAT, 8, 1}), "the dtype is unknown")                \
    X(number, bl_matmul(x, bl_real(1)), "operand 1 must be a tensor")                                        \
    X(depth, bl_matmul(x, x), "shape [2, 3] does not go with [3, 3]")                                        \
    X(count, bl_reshape(x, SHAPE(4, BL_INFER_SIZE)), "shape [2, 3] does not go with [4, 1]")                 \
    X(two_unknowns, bl_reshape(x, SHAPE(BL_INFER_SIZE, BL_INFER_SIZE)), "axis 1 cannot have size -1")        \
    X(empty, bl_max(bl_slice(x, 1, 0, 0, 1), 1), "axis 1 is empty")                                          \
    X(step, bl_slice(x, 1, 0, 3, 0), "the step is not positive")                                             \
    X(condition, bl_where(x, x, x), "the condition is float32")                                              \
    X(indices, bl_take(x, 0, x), "the indices are float32 of rank 2")                                        \
    X(filters, bl_convolve(bl_reshape(x, SHAPE(1, 2, 3)), bl_reshape(x, SHAPE(2, 3, 1)), 1, 0, 1),           \
      "bl_convolve: ")                                                                                       \
    X(late_start, bl_slice_at(x, 1, bl_integer(2), bl_integer(2)), "2 slices from 2 on are not among the 3") \
    X(real_start, bl_slice_at(x, 1, x, bl_integer(2)), "the start is neither")                               \
    X(too_many, bl_top_k(x, 0, 3), "it cannot take 3 of 2 elements")                                         \
    X(long_indices, bl_scatter(ROW(x, 0), 1, bl_argmax(x, 1), x), "the indices are too long on axis 0")      \
    X(window, bl_max_pool(HEAD(x), 3, 1, 0), "axis 2 has only 2 elements")                                   \
    X(heads, bl_attention(HEAD(x), bl_reshape(x, SHAPE(1, 2, 1, 3)), HEAD(x), false),                        \
      "of axis 1 do not go together")                                                                        \
    X(blocks, bl_quantized_matmul(x, x, 4), "rows of 3 need weights of int32 [n, 2]")                        \
    X(short_output, x, "bl_assign: ")                                                                        \
    X(unknown, bl_apply(&(bl_operation){.name = "fft", .operand_count = 1, .operands = &x}),                 \
      "no operator \"fft\"")                                                                                 \
    X(operands, bl_apply(&(bl_operation){.name = "add", .operand_count = 1, .operands = &x}),                \
      "cannot take 1 operands")

#define DEFINE(name, expression)                                                                             \
    static bl_status name(bl_handle *out, bl_handle *x) {                                                    \
        bl_begin();                                                                                          \
        bl_assign(out, bl_cast(bl_reshape(expression, SHAPE(BL_INFER_SIZE)), FLOAT32));                      \
        return bl_end();                                                                                     \
    }
#define DEFINE_VALUE(name, expression, ...) DEFINE(compute_##name, expression)
#define DEFINE_REFUSAL(name, expression, text) DEFINE(refuse_##name, expression)
VALUES(DEFINE_VALUE)
REFUSALS(DEFINE_REFUSAL)

#define VALUE_ROW(name, expression, ...)                                                                     \
    {compute_##name, BL_COUNT_OF(((double[]){__VA_ARGS__})), {__VA_ARGS__}},
static const struct {
    unary_function function;
    int count;
    double elements[6];
} values[] = {VALUES(VALUE_ROW)};

#define REFUSAL_ROW(name, expression, text) {refuse_##name, text},
static const struct {
    unary_function function;
    const char *text;
} refusals[] = {REFUSALS(REFUSAL_ROW)};

static float elements[] = {1, -2, 3, 4, 5, -6};

START_TEST(operators_give_known_values) {
    unary_function functions[] = {values[_i].function, COMPILE(*values[_i].function, "ot")};
    blocks_handle = WRAP(blocks, ((bl_data_type){BL_TYPE_INT, 32, 1}), 1, 2);
    for (int round = 0; round < 4; round++) {
        float out[6] = {0};
        bl_handle *x = WRAP(elements, FLOAT32, 2, 3);
        /* The last round is traced with symbolic sizes, on a column-major copy. */
        if (round == 3) {
            static float columns[] = {1, 4, -2, 5, 3, -6};
            x = wrap_tensor(columns, FLOAT32, SHAPE(2, 3), (int64_t[]){1, 2});
            EXPECT_OK(bl_mark_dynamic(x, 0));
            EXPECT_OK(bl_mark_dynamic(x, 1));
        }
        EXPECT_OK(functions[round > 0](WRAP(out, FLOAT32, values[_i].count), x));
        for (int index = 0; index < values[_i].count; index++)
            ck_assert_double_eq_tol(out[index], values[_i].elements[index],
                                    values[_i].function == compute_quantized_matmul ? 0.02 : 1e-5);
    }
    ck_assert_int_eq(counter("traces"), 2);
    ck_assert_int_eq(counter("uncompiled_calls"), 0);
}

START_TEST(bad_operands_are_named_and_nothing_is_written) {
    unary_function functions[] = {refusals[_i].function, COMPILE(*refusals[_i].function, "ot")};
    for (int round = 0; round < 2; round++) {
        float out[2] = {7, 7};
        EXPECT_FAILURE(functions[round](WRAP(out, FLOAT32, 2), WRAP(elements, FLOAT32, 2, 3)),
                       BL_INVALID_ARGUMENT, refusals[_i].text);
        ck_assert(out[0] == 7 && out[1] == 7);
    }
}

START_TEST(bad_tensors_are_not_wrapped) {
    const bl_tensor good = {.data = elements, .ndim = 1, .dtype = FLOAT32, .shape = &(int64_t){6}};
    bl_handle *handle = NULL;
#define EXPECT_REFUSED(change, status, text)                                                                 \
    do {                                                                                                     \
        bl_tensor tensor = good;                                                                             \
        tensor.change;                                                                                       \
        EXPECT_FAILURE(bl_wrap(&tensor, &handle), status, text);                                             \
    } while (0)
    EXPECT_REFUSED(data = NULL, BL_INVALID_ARGUMENT, "6 elements has no data");
    EXPECT_REFUSED(ndim = 13, BL_INVALID_ARGUMENT, "rank 13");
    EXPECT_REFUSED(shape = NULL, BL_INVALID_ARGUMENT, "no shape");
    EXPECT_REFUSED(strides = &(int64_t){-1}, BL_INVALID_ARGUMENT, "stride -1");
    EXPECT_REFUSED(strides = &(int64_t){INT64_MAX}, BL_OVERFLOW, "more elements");
    EXPECT_REFUSED(byte_offset = 2, BL_INVALID_ARGUMENT, "not aligned");
    EXPECT_REFUSED(dtype.lanes = 4, BL_UNSUPPORTED, "4 lanes");
    EXPECT_REFUSED(device.device_type = 2, BL_UNSUPPORTED, "device type 2");
    ck_assert_ptr_null(handle);
}

START_TEST(scopes_own_results_and_hold_the_first_failure) {
    bl_handle *x = WRAP(elements, FLOAT32, 2, 3);
    ck_assert_ptr_null(bl_exp(x));
    EXPECT_FAILURE(bl_end(), BL_INVALID_ARGUMENT, "no bl_begin");
    bl_begin();
    bl_tensor view;
    EXPECT_OK(bl_unwrap(bl_slice(bl_transpose(x, 0, 1), 0, 1, 3, 1), &view));
    ck_assert(view.data == &elements[1] && view.shape[0] == 2 && view.strides[1] == 3);
    bl_begin();
    bl_exp(bl_sum(x, 5));
    EXPECT_FAILURE(bl_end(), BL_INVALID_ARGUMENT, "bl_sum");
    ck_assert_ptr_nonnull(bl_exp(x));
    EXPECT_OK(bl_end());
}

START_TEST(a_forgotten_scope_is_named) {
    bl_handle *x = WRAP(elements, FLOAT32, 2, 3);
    EXPECT_FAILURE(bl_assign(x, bl_relu(bl_add(x, bl_real(1)))), BL_INVALID_ARGUMENT, "bl_begin is missing");
    EXPECT_FAILURE(bl_assign(x, NULL), BL_INVALID_ARGUMENT, "bl_assign is given a null handle");
}

/* Writes a row of the cache, and adds the one before it to `sum`. */
static bl_status append(bl_handle *cache, bl_handle *position, bl_handle *row, bl_handle *sum) {
    bl_begin();
    bl_assign_at(cache, 0, position, row);
    bl_assign(sum, bl_add(bl_slice_at(cache, 0, position, bl_integer(1)),
                          bl_slice_at(cache, 0, bl_subtract(position, bl_integer(1)), bl_integer(1))));
    return bl_end();
}

/* The position is a tensor in the first run, and a number in the second. */
START_TEST(a_cache_is_written_at_any_position) {
    enum { ROWS = 40 };
    float cache[ROWS][2] = {{0}}, row[2], sum[2];
    int64_t position;
    bl_handle *tensor = WRAP(&position, INT64, 1), *cache_handle = WRAP(cache, FLOAT32, ROWS, 2);
    bl_handle *row_handle = WRAP(row, FLOAT32, 1, 2), *sum_handle = WRAP(sum, FLOAT32, 1, 2);
    __typeof__(&append) compiled = COMPILE(append, "ttto");
    for (position = 1; position <= ROWS; position++) {
        row[0] = row[1] = (float)position;
        bl_begin();
        bl_status status =
            compiled(cache_handle, _i == 0 ? tensor : bl_integer(position), row_handle, sum_handle);
        bl_end();
        ck_assert_int_eq(status, position < ROWS ? BL_OK : _i == 0 ? BL_BAD_DATA : BL_INVALID_ARGUMENT);
        if (position < ROWS)
            ck_assert(cache[position][0] == row[0] && sum[1] == 2 * row[1] - 1 &&
                      counter("uncompiled_calls") == 0);
    }
    ck_assert(cache[0][1] == 0 && cache[ROWS - 1][1] == ROWS - 1);
    ck_assert_int_le(counter("traces"), _i == 0 ? 1 : 3);
}

#define EXTREMES(X)                                                                                          \
    X(bl_slice(x, 2, a, b, c))                                                                               \
    X(bl_slice(bl_slice(x, 1, 0, 2, a), 1, b, 2, c))                                                         \
    X(bl_max_pool(x, a, b, c))                                                                               \
    X(bl_average_pool(x, a, b, c))                                                                           \
    X(bl_pad_axis(x, 1, a, b, bl_integer(c)))                                                                \
    X(bl_slice_at(bl_top_k(x, 2, a), 2, bl_integer(b), bl_integer(c)))                                       \
    X(bl_convolve(x, x, a, b, c))                                                                            \
    X(bl_reshape(x, 3, (int64_t[]){a, b, c}))                                                                \
    X(bl_reshape(bl_slice(x, 0, 0, 0, 1), 3, (int64_t[]){a, b, c}))                                          \
    X(bl_full(bl_integer(a), INT64, 2, (int64_t[]){b, c}))                                                   \
    X(bl_add(bl_arange(bl_integer(a)), bl_multiply(bl_integer(b), bl_integer(c))))                           \
    X(bl_subtract(bl_power(bl_cast(x, INT64), bl_integer(a)), bl_add(bl_integer(b), bl_integer(c))))

static bl_status use_extremes(bl_handle *x, int which, int64_t a, int64_t b, int64_t c) {
    int index = 0;
#define USE(expression)                                                                                      \
    if (which == index++)                                                                                    \
        (expression);
    bl_begin();
    EXTREMES(USE)
    return bl_end();
}

/* Under the sanitizers this also shows that no arithmetic on them overflows. */
START_TEST(extreme_numbers_work_or_are_refused) {
    static const int64_t numbers[] = {INT64_MIN, -1, 0, 1, INT64_C(1) << 50, INT64_C(1) << 62, INT64_MAX};
    enum { COUNT = BL_COUNT_OF(numbers) };
    bl_handle *x = WRAP(elements, FLOAT32, 1, 2, 3);
    int successes = 0;
    for (int index = 0; index < COUNT * COUNT * COUNT; index++) {
        bl_status status = use_extremes(x, _i, numbers[index % COUNT], numbers[index / COUNT % COUNT],
                                        numbers[index / COUNT / COUNT]);
        ck_assert_msg(status == BL_OK || status == BL_INVALID_ARGUMENT || status == BL_OVERFLOW ||
                          status == BL_OUT_OF_MEMORY,
                      "case %d: status %d: %s", index, status, bl_last_error());
        successes += status == BL_OK;
    }
    ck_assert_int_gt(successes, 0);
}

Suite *test_suite(void) {
    Suite *suite = suite_create("operators");
    TCase *tests = tcase_create("operators");
    tcase_add_checked_fixture(tests, NULL, release_fixtures);
    tcase_add_loop_test(tests, operators_give_known_values, 0, BL_COUNT_OF(values));
    tcase_add_loop_test(tests, bad_operands_are_named_and_nothing_is_written, 0, BL_COUNT_OF(refusals));
    tcase_add_test(tests, a_forgotten_scope_is_named);
    tcase_add_loop_test(tests, a_cache_is_written_at_any_position, 0, 2);
    tcase_add_test(tests, bad_tensors_are_not_wrapped);
    tcase_add_test(tests, scopes_own_results_and_hold_the_first_failure);
#define ONE(expression) 1,
    tcase_add_loop_test(tests, extreme_numbers_work_or_are_refused, 0, sizeof(char[]){EXTREMES(ONE)});
    suite_add_tcase(suite, tests);
    return suite;
}
