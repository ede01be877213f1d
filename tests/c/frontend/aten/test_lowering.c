/* The lowering's machinery without Python: storages, rewinding, declining, and running out of memory. The
 * rules' values are compared with eager in tests/python. */
#include "frontend/aten/lowering.h"
#include "runtime/reference/reference.h"
#include "tests/c/helpers/main.h"

#include <string.h>

enum { ROWS = 3, COLUMNS = 4, ELEMENTS = ROWS * COLUMNS };

static bl_shapes *shapes;
static bl_tensor_trace trace;
static bl_error error;

static bool begin(void) {
    shapes = bl_shapes_create(false);
    trace = (bl_tensor_trace){.graph = shapes != NULL ? bl_graph_create(shapes) : NULL};
    error = (bl_error){0};
    return trace.graph != NULL;
}

static void end(void) {
    if (trace.graph != NULL)
        bl_graph_destroy(trace.graph);
    if (shapes != NULL)
        bl_shapes_release(shapes);
}

static void set_up(void) {
    ck_assert(begin());
}

static bl_aten_value integer(int64_t value) {
    const bl_size *size = bl_size_constant(shapes, value);
    return (bl_aten_value){.kind = size != NULL ? BL_ATEN_INTEGER : BL_ATEN_NONE, .integer = size};
}

/* A row-major input with a symbolic number of rows. */
static bl_aten_value matrix(void) {
    const bl_size *columns = bl_size_constant(shapes, COLUMNS);
    bl_shape shape = {2, {bl_shapes_new_symbol(shapes, ROWS, (bl_range){2, INT64_MAX}), columns}};
    bl_traced_tensor *tensor = bl_traced_input(&trace, BL_FLOAT32, &shape,
                                               (const bl_size *[]){columns, bl_size_constant(shapes, 1)});
    return (bl_aten_value){.kind = tensor != NULL ? BL_ATEN_TENSOR : BL_ATEN_NONE, .tensor = tensor};
}

static bl_aten_value lower(const char *name, const bl_aten_value *arguments, int count) {
    bl_aten_call call = {
        .trace = &trace, .default_dtype = BL_FLOAT32, .arguments = arguments, .argument_count = count};
    if (error.status != BL_OK || bl_aten_lower(bl_aten_find_rule(name), &call, &error) != BL_OK)
        return (bl_aten_value){.kind = BL_ATEN_NONE};
    return call.result;
}

#define LOWER(name, ...)                                                                                     \
    lower(name, (bl_aten_value[]){__VA_ARGS__}, BL_COUNT_OF(((bl_aten_value[]){__VA_ARGS__})))

static bl_aten_value slice(bl_aten_value tensor, int axis, int64_t start, int64_t stop, int64_t step) {
    return LOWER("slice", tensor, integer(axis), integer(start), integer(stop), integer(step));
}

/* Runs on the input 0, 1, 2, ... */
static void evaluate(bl_aten_value tensor, float *result) {
    float input[ELEMENTS];
    for (int index = 0; index < ELEMENTS; index++)
        input[index] = (float)index;
    ck_assert_msg(error.status == BL_OK, "%s", error.message);
    ck_assert_int_eq(bl_graph_add_output(trace.graph, bl_traced_read(&trace, tensor.tensor)), BL_OK);
    bl_run run = {.symbols = (int64_t[]){ROWS}, .inputs = (void *[]){input}, .outputs = (void *[]){result}};
    ck_assert_msg(bl_reference_run(trace.graph, &run, &error) == BL_OK, "%s", error.message);
}

START_TEST(a_write_shows_in_every_view) {
    bl_aten_value x = matrix();
    bl_aten_value row = LOWER("select", x, integer(0), integer(1));
    bl_aten_value copy = LOWER("mul", x, integer(1));
    LOWER("mul_", LOWER("select", x, integer(1), integer(2)), integer(10));
    float result[COLUMNS];
    evaluate(row, result);
    ck_assert_mem_eq(result, ((float[]){4, 5, 60, 7}), sizeof result);
    ck_assert_int_eq(x.tensor->storage->write_count, 1);
    ck_assert_int_eq(copy.tensor->storage->write_count, 0);
}
END_TEST

START_TEST(rewinding_undoes_writes_and_sizes) {
    bl_aten_value row = LOWER("select", matrix(), integer(0), integer(-1));
    bl_tensor_mark mark = bl_tensor_trace_mark(&trace);
    LOWER("unsqueeze_", LOWER("neg_", row), integer(0));
    ck_assert_int_eq(row.tensor->shape.rank, 2);
    bl_tensor_trace_rewind(&trace, mark);
    ck_assert_int_eq(row.tensor->shape.rank, 1);
    ck_assert_int_eq(row.tensor->storage->write_count, 0);
    float result[COLUMNS];
    evaluate(row, result);
    ck_assert_mem_eq(result, ((float[]){8, 9, 10, 11}), sizeof result);
}
END_TEST

START_TEST(only_overlapping_writes_are_declined) {
    bl_aten_value x = matrix();
    LOWER("mul_", slice(x, 1, 0, 2, 1), slice(x, 1, 2, 4, 1));
    LOWER("mul_", slice(x, 1, 0, 4, 2), slice(x, 1, 1, 4, 2));
    LOWER("mul_", x, x);
    ck_assert_int_eq(error.status, BL_OK);
    LOWER("mul_", slice(x, 1, 0, 3, 1), slice(x, 1, 1, 4, 1));
    ck_assert_int_eq(error.status, BL_UNSUPPORTED);
    ck_assert_ptr_nonnull(strstr(error.message, "shares"));
}
END_TEST

START_TEST(unknown_names_and_signatures_are_declined) {
    ck_assert_ptr_null(bl_aten_find_rule("nonzero"));
    LOWER("relu", matrix(), integer(1));
    ck_assert_int_eq(error.status, BL_UNSUPPORTED);
}
END_TEST

static void lower_a_layer(void) {
    bl_aten_value no = {.kind = BL_ATEN_BOOL};
    bl_aten_value x = matrix();
    bl_aten_value scores = LOWER("_softmax", LOWER("mm", x, LOWER("t", x)), integer(-1), no);
    bl_aten_value best = LOWER("argmax", LOWER("tril", scores, integer(0)), integer(1), no);
    bl_aten_value rows = LOWER("index_select", x, integer(0), best);
    bl_aten_value halves = LOWER("split", LOWER("sigmoid", LOWER("t", rows)), integer(2), integer(0));
    LOWER("add_", x, LOWER("t", LOWER("cat", halves, integer(0))), integer(2));
    LOWER("index_copy_", x, integer(0), best, rows);
}

START_TEST(any_allocation_may_fail) {
    for (long successes = 0;; successes++) {
        bl_fail_allocation_after(successes);
        if (begin())
            lower_a_layer();
        bool has_failed = bl_fail_allocation_after(-1) < 0;
        end();
        if (!has_failed) {
            ck_assert_msg(error.status == BL_OK, "%s", error.message);
            ck_assert_int_gt(successes, 10);
            return;
        }
    }
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("lowering");
    TCase *tracing = tcase_create("tracing");
    tcase_add_checked_fixture(tracing, set_up, end);
    tcase_add_test(tracing, a_write_shows_in_every_view);
    tcase_add_test(tracing, rewinding_undoes_writes_and_sizes);
    tcase_add_test(tracing, only_overlapping_writes_are_declined);
    tcase_add_test(tracing, unknown_names_and_signatures_are_declined);
    suite_add_tcase(suite, tracing);
    TCase *memory = tcase_create("memory");
    tcase_add_test(memory, any_allocation_may_fail);
    suite_add_tcase(suite, memory);
    return suite;
}
