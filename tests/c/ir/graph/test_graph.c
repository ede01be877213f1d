#include <math.h>
#include <string.h>

#include "ir/graph/builder.h"
#include "ir/graph/scalar.h"
#include "ir/graph/views.h"
#include "ir/passes/passes.h"
#include "runtime/reference/reference.h"
#include "tests/c/helpers/main.h"

static bl_shapes *shapes;
static bl_graph *graph;

static void set_up(void) {
    shapes = bl_shapes_create(true);
    graph = bl_graph_create(shapes);
}

static void tear_down(void) {
    bl_graph_destroy(graph);
    bl_shapes_release(shapes);
}

#define NUMBER(value) bl_size_constant(shapes, value)
#define SHAPE(...) (&(bl_shape){BL_COUNT_OF(((const bl_size *[]){__VA_ARGS__})), {__VA_ARGS__}})

static const bl_size *symbol(int64_t hint) {
    return bl_shapes_new_symbol(shapes, hint, (bl_range){2, INT64_MAX});
}

static bl_node *floats(const bl_shape *shape, const float *elements) {
    return bl_graph_data(graph, BL_FLOAT32, shape, elements);
}

static void expect_floats(bl_node *node, const float *expected, int count) {
    float actual[16];
    graph->outputs.count = 0;
    ck_assert_int_eq(bl_graph_add_output(graph, node), BL_OK);
    ck_assert_int_eq(bl_graph_verify(graph, "building", NULL), BL_OK);
    ck_assert_int_eq(bl_shape_element_count(shapes, &node->shape)->hint, count);
    ck_assert_int_eq(bl_reference_run(graph, &(bl_run){.outputs = (void *[]){actual}}, NULL), BL_OK);
    for (int index = 0; index < count; index++)
        ck_assert_float_eq_tol(actual[index], expected[index], 1e-6);
}

#define EXPECT_FLOATS(node, ...)                                                                             \
    expect_floats(node, (float[]){__VA_ARGS__}, BL_COUNT_OF(((float[]){__VA_ARGS__})))

static const double awkward[] = {0.0, -0.0,  1,     -1,   2,        0.25,      3,
                                 255, 70000, 1e-40, 3e38, INFINITY, -INFINITY, NAN};
enum { AWKWARD_COUNT = BL_COUNT_OF(awkward) };

static bl_scalar awkward_value(int index, bl_dtype dtype) {
    return bl_scalar_cast((bl_scalar){.real = awkward[index]}, BL_FLOAT64, dtype);
}

static bl_node *awkward_data(bl_dtype dtype) {
    void *elements = bl_arena_allocate(&graph->arena, sizeof awkward);
    for (int index = 0; index < AWKWARD_COUNT; index++)
        bl_scalar_store(dtype, elements, index, awkward_value(index, dtype));
    return bl_graph_data(graph, dtype, SHAPE(NUMBER(AWKWARD_COUNT)), elements);
}

static void expect_scalars(bl_node *node, const bl_scalar *expected, bl_op op) {
    double actual[AWKWARD_COUNT];
    bl_graph_add_output(graph, node);
    if (bl_reference_run(graph, &(bl_run){.outputs = (void *[]){actual}}, NULL) != BL_OK)
        ck_abort_msg("%s: %s", bl_op_table[op].text, graph->error.message);
    for (int index = 0; index < AWKWARD_COUNT; index++) {
        bl_scalar value = bl_scalar_load(node->dtype, actual, index);
        bool are_nan = bl_dtype_is_float(node->dtype) && isnan(value.real) && isnan(expected[index].real);
        bool are_zeros = (op == BL_OP_MINIMUM || op == BL_OP_MAXIMUM) && value.real == 0 &&
                         expected[index].real == 0 && bl_dtype_is_float(node->dtype);
        if (value.integer != expected[index].integer && !are_nan && !are_zeros)
            ck_abort_msg("%s to %s differs at %g", bl_op_table[op].text, bl_dtype_table[node->dtype].text,
                         awkward[index]);
    }
    bl_graph_truncate(graph, 0);
}

START_TEST(folds_keep_nan_and_signed_zero) {
    bl_dtype dtype = (bl_dtype)_i;
    for (bl_op op = 0; op < BL_OP_COUNT; op++) {
        if (!(bl_op_table[op].flags & BL_ELEMENTWISE) || bl_op_table[op].operand_count != 2 ||
            !bl_op_accepts(op, dtype))
            continue;
        for (int trial = 0; trial < 2 * AWKWARD_COUNT; trial++) {
            int side = trial % 2;
            bl_node *operands[2];
            operands[side] = bl_graph_real(graph, dtype, awkward[trial / 2]);
            operands[1 - side] = awkward_data(dtype);
            bl_scalar expected[AWKWARD_COUNT], values[3] = {{0}};
            for (int index = 0; index < AWKWARD_COUNT; index++) {
                values[side] = awkward_value(trial / 2, dtype);
                values[1 - side] = awkward_value(index, dtype);
                expected[index] = bl_scalar_apply(op, dtype, values);
            }
            expect_scalars(bl_graph_binary(graph, op, operands[0], operands[1]), expected, op);
        }
    }
}

START_TEST(cast_chains_keep_every_rounding) {
    bl_dtype first = (bl_dtype)_i;
    for (int pair = 0; pair < BL_DTYPE_COUNT * BL_DTYPE_COUNT; pair++) {
        bl_dtype middle = (bl_dtype)(pair / BL_DTYPE_COUNT);
        bl_dtype last = (bl_dtype)(pair % BL_DTYPE_COUNT);
        bl_scalar expected[AWKWARD_COUNT];
        for (int index = 0; index < AWKWARD_COUNT; index++)
            expected[index] =
                bl_scalar_cast(bl_scalar_cast(awkward_value(index, first), first, middle), middle, last);
        expect_scalars(bl_graph_cast(graph, bl_graph_cast(graph, awkward_data(first), middle), last),
                       expected, BL_OP_CAST);
    }
}

START_TEST(halves_round_to_nearest_even) {
    for (int bits = 0; bits < 0x7c00; bits++) {
        uint16_t pair[] = {(uint16_t)bits, (uint16_t)(bits + 1)};
        double high = bits + 1 < 0x7c00 ? bl_scalar_load(BL_FLOAT16, pair, 1).real : 65536;
        uint16_t rounded;
        bl_scalar_store(BL_FLOAT16, &rounded, 0,
                        (bl_scalar){.real = (bl_scalar_load(BL_FLOAT16, pair, 0).real + high) / 2});
        if (rounded != bits + bits % 2)
            ck_abort_msg("the tie above %#x rounds to %#x", bits, rounded);
    }
    ck_assert(bl_graph_real(graph, BL_FLOAT16, 0.1)->constant.real == 0.0999755859375);
    ck_assert(bl_graph_integer(graph, BL_BFLOAT16, 257)->constant.real == 256);
}

START_TEST(equal_nodes_are_shared_and_effects_are_not) {
    bl_node *x = bl_graph_input(graph, BL_FLOAT32, SHAPE(NUMBER(3)));
    bl_node *y = bl_graph_input(graph, BL_FLOAT32, SHAPE(NUMBER(3)));
    ck_assert_ptr_eq(bl_graph_binary(graph, BL_OP_ADD, x, y), bl_graph_binary(graph, BL_OP_ADD, y, x));
    ck_assert_ptr_ne(bl_graph_binary(graph, BL_OP_SUBTRACT, x, y),
                     bl_graph_binary(graph, BL_OP_SUBTRACT, y, x));
    ck_assert_ptr_eq(bl_graph_binary(graph, BL_OP_MULTIPLY, bl_graph_real(graph, BL_FLOAT32, 1), x), x);
    ck_assert_ptr_eq(bl_graph_cast(graph, bl_graph_cast(graph, x, BL_FLOAT64), BL_FLOAT32), x);
    ck_assert_ptr_ne(bl_graph_host(graph, 0, &x, 1), bl_graph_host(graph, 0, &x, 1));
    size_t count = graph->nodes.count;
    bl_node *forgotten = bl_graph_unary(graph, BL_OP_EXP, x);
    bl_graph_truncate(graph, count);
    ck_assert_ptr_ne(bl_graph_unary(graph, BL_OP_EXP, x), forgotten);
}

START_TEST(splitting_and_joining_heads_leaves_no_view_and_no_guard) {
    const bl_size *batch = symbol(2);
    const bl_size *length = symbol(7);
    bl_node *x = bl_graph_input(graph, BL_FLOAT32, SHAPE(batch, length, NUMBER(384)));
    const int swap[] = {0, 2, 1, 3};
    bl_node *heads = bl_graph_permute(
        graph, bl_graph_reshape(graph, x, SHAPE(batch, length, NUMBER(12), NUMBER(32))), swap);
    bl_node *last =
        bl_graph_slice(graph, heads, 2, bl_size_subtract(shapes, length, NUMBER(1)), NUMBER(1), 1);
    ck_assert_ptr_eq(heads->operands[0], x);
    ck_assert_ptr_eq(last->operands[0], x);
    ck_assert_ptr_eq(bl_graph_reshape(graph, bl_graph_permute(graph, heads, swap), &x->shape), x);
    const bl_shape_guard *guards;
    size_t count;
    ck_assert_int_eq(bl_shapes_guards(shapes, &guards, &count, NULL), BL_OK);
    ck_assert_uint_eq(count, 2);
}

START_TEST(reads_see_through_writes) {
    const bl_size *rows = symbol(5);
    bl_node *parts[2];
    for (int index = 0; index < 2; index++)
        parts[index] = bl_graph_input(graph, BL_FLOAT32, SHAPE(rows, NUMBER(4)));
    bl_node *joined = bl_graph_concatenate(graph, parts, 2, 1);
    ck_assert_ptr_eq(bl_graph_slice(graph, joined, 1, NUMBER(0), NUMBER(4), 1), parts[0]);
    ck_assert_ptr_eq(bl_graph_slice(graph, joined, 1, NUMBER(4), NUMBER(4), 1), parts[1]);
    bl_access whole = bl_access_dense(shapes, &parts[0]->shape);
    ck_assert_ptr_eq(bl_graph_update(graph, bl_graph_unary(graph, BL_OP_EXP, parts[0]), parts[1], &whole),
                     parts[1]);
    bl_node *written = bl_graph_update(graph, parts[0], parts[1], &whole);
    ck_assert_ptr_eq(bl_graph_view(graph, written, &written->shape, &whole), parts[1]);
    ck_assert_int_eq(bl_graph_add_write_back(graph, parts[0], written), BL_OK);
    ck_assert_int_eq(bl_graph_add_write_back(graph, parts[1], written), BL_INVALID_GRAPH);
}

START_TEST(optimizing_applies_equalities_and_drops_dead_nodes) {
    const bl_size *first = symbol(4);
    const bl_size *second = symbol(4);
    bl_node *x = bl_graph_input(graph, BL_FLOAT32, SHAPE(first));
    bl_node *y = bl_graph_input(graph, BL_FLOAT32, SHAPE(second));
    bl_graph_unary(graph, BL_OP_EXP, x);
    bl_graph_require(graph, bl_graph_binary(graph, BL_OP_LESS, y, bl_graph_real(graph, BL_FLOAT32, 9)),
                     "small");
    bl_graph_add_output(graph, bl_graph_binary(graph, BL_OP_ADD, x, y));
    ck_assert_int_eq(bl_graph_optimize(graph, NULL), BL_OK);
    char text[512];
    FILE *stream = fmemopen(text, sizeof text, "w");
    bl_graph_print(graph, stream);
    fclose(stream);
    ck_assert_str_eq(text, "%0: float32[s0] = input #0\n"
                           "%1: float32[s0] = input #1\n"
                           "%2: float32[s0] = constant 9\n"
                           "%3: bool[s0] = less %1 %2\n"
                           "%4 = require %3 \"small\"\n"
                           "%5: float32[s0] = add %0 %1\n"
                           "output %5\n");
}

START_TEST(bad_graphs_are_named) {
    bl_node *x = bl_graph_input(graph, BL_FLOAT32, SHAPE(NUMBER(2), NUMBER(3)));
    ck_assert_ptr_null(bl_graph_unary(graph, BL_OP_EXP, bl_graph_matmul(graph, x, x)));
    ck_assert_str_eq(graph->error.message, "matmul: shape [2, 3] does not go with [3, 3]");
    bl_graph_truncate(graph, 1);
    ck_assert_ptr_null(bl_graph_slice(graph, x, 0, NUMBER(1), NUMBER(2), 1));
    ck_assert_str_eq(graph->error.message, "view of shape [2, 3] at offset 3 reaches outside [2, 3]");
    bl_graph_truncate(graph, 1);
    bl_graph_unary(graph, BL_OP_EXP, x)->dtype = BL_INT32;
    bl_error error;
    ck_assert_int_eq(bl_graph_verify(graph, "tampering", &error), BL_INVALID_GRAPH);
    ck_assert_str_eq(error.message,
                     "after tampering, node 1 (exp) is invalid: its result has the wrong dtype");
}

START_TEST(the_evaluator_gives_known_answers) {
    const float elements[] = {1, 2, 3, 4, 5, 6};
    bl_node *x = floats(SHAPE(NUMBER(2), NUMBER(3)), elements);
    EXPECT_FLOATS(bl_graph_matmul(graph, x, bl_graph_permute(graph, x, (int[]){1, 0})), 14, 32, 32, 77);
    EXPECT_FLOATS(bl_graph_reduce(graph, x, BL_OP_MULTIPLY, 1), 4, 10, 18);
    EXPECT_FLOATS(bl_graph_scan(graph, x, BL_OP_ADD, 1), 1, 3, 6, 4, 9, 15);
    bl_node *picks = bl_graph_data(graph, BL_INT64, SHAPE(NUMBER(3)), (int64_t[]){2, 0, 2});
    bl_access second_row = {NUMBER(3), {NUMBER(0)}};
    bl_node *picked = bl_graph_gather(graph, x, picks, &second_row);
    EXPECT_FLOATS(picked, 6, 4, 6);
    EXPECT_FLOATS(bl_graph_scatter(graph, x, picked, picks, &second_row, BL_OP_ADD), 1, 2, 3, 8, 5, 18);
    bl_window window = {.strides = {2}, .dilations = {1}, .padding = {1}, .groups = 2};
    EXPECT_FLOATS(bl_graph_convolution(graph, floats(SHAPE(NUMBER(1), NUMBER(2), NUMBER(3)), elements),
                                       floats(SHAPE(NUMBER(2), NUMBER(1), NUMBER(2)), elements), &window),
                  2, 8, 16, 39);
    bl_node *zero = bl_graph_real(graph, BL_FLOAT32, 0);
    EXPECT_FLOATS(bl_graph_attention(graph, x, x, x, zero, NULL, true), 1, 2, 3, 2.5F, 3.5F, 4.5F);
    bl_node *mask = floats(SHAPE(NUMBER(2), NUMBER(2)), (float[]){-INFINITY, -INFINITY, 0, logf(2)});
    EXPECT_FLOATS(bl_graph_attention(graph, x, x, x, zero, mask, false), 0, 0, 0, 3, 4, 5);
}

START_TEST(a_failed_run_leaves_its_inputs) {
    bl_node *x = bl_graph_input(graph, BL_INT32, SHAPE(NUMBER(2)));
    bl_access whole = bl_access_dense(shapes, &x->shape);
    bl_graph_add_write_back(graph, x,
                            bl_graph_update(graph, x, bl_graph_unary(graph, BL_OP_NEGATE, x), &whole));
    bl_graph_add_output(graph, x);
    bl_graph_require(graph, bl_graph_binary(graph, BL_OP_LESS, bl_graph_integer(graph, BL_INT32, 0), x),
                     "not positive");
    int32_t input[] = {1, 2}, output[2];
    bl_run run = {.inputs = (void *[]){input}, .outputs = (void *[]){output}};
    bl_error error;
    ck_assert_int_eq(bl_reference_run(graph, &run, &error), BL_OK);
    ck_assert(input[1] == -2 && output[1] == 2);
    ck_assert_int_eq(bl_reference_run(graph, &run, &error), BL_BAD_DATA);
    ck_assert_str_eq(error.message, "not positive");
    ck_assert_int_eq(input[1], -2);
}

Suite *test_suite(void) {
    Suite *suite = suite_create("graph");
    TCase *tests = tcase_create("graph");
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_loop_test(tests, folds_keep_nan_and_signed_zero, 0, BL_DTYPE_COUNT);
    tcase_add_loop_test(tests, cast_chains_keep_every_rounding, 0, BL_DTYPE_COUNT);
    tcase_add_test(tests, halves_round_to_nearest_even);
    tcase_add_test(tests, equal_nodes_are_shared_and_effects_are_not);
    tcase_add_test(tests, splitting_and_joining_heads_leaves_no_view_and_no_guard);
    tcase_add_test(tests, reads_see_through_writes);
    tcase_add_test(tests, optimizing_applies_equalities_and_drops_dead_nodes);
    tcase_add_test(tests, bad_graphs_are_named);
    tcase_add_test(tests, the_evaluator_gives_known_answers);
    tcase_add_test(tests, a_failed_run_leaves_its_inputs);
    suite_add_tcase(suite, tests);
    return suite;
}
