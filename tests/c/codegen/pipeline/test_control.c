/* Loops and branches, as kernels against the reference evaluator. */
#include "ir/graph/control.h"
#include "ir/graph/views.h"
#include "runtime/reference/reference.h"
#include "tests/c/helpers/main.h"
#include "tests/c/helpers/oracle.h"

enum { HINT = 5 };

static bl_node *integer(bl_graph *graph, int value) {
    return bl_graph_integer(graph, BL_INT32, value);
}

static bl_node *add(bl_graph *graph, bl_node *left, bl_node *right) {
    return bl_graph_binary(graph, BL_OP_ADD, left, right);
}

static bl_node *less(bl_graph *graph, bl_node *left, bl_node *right) {
    return bl_graph_binary(graph, BL_OP_LESS, left, right);
}

static bl_node *like(bl_graph *graph, const bl_node *node) {
    return node != NULL ? bl_graph_parameter(graph, node->dtype, &node->shape) : NULL;
}

static const bl_size *symbol(bl_graph *graph) {
    return bl_shapes_new_symbol(graph->shapes, HINT, (bl_range){0, INT64_MAX});
}

static bl_node *sequence_of(bl_graph *graph, bl_dtype dtype, const bl_size *length, bl_shape item) {
    bl_shape shape = {item.rank + 1, {length}};
    for (int axis = 0; axis < item.rank; axis++)
        shape.sizes[axis + 1] = item.sizes[axis];
    return input_of(graph, dtype, shape);
}

static void output_results(bl_graph *graph, bl_node *control, unsigned chosen) {
    for (int index = 0; chosen >> index != 0; index++)
        if (chosen >> index & 1)
            bl_graph_add_output(graph, bl_graph_result(graph, control, index));
}

static trial check(bl_graph *graph, uint64_t seed) {
    trial test = {.graph = graph, .seed = seed, .hints = {HINT, HINT}};
    compare_with_reference(&test);
    return test;
}

/* (a, b) becomes (b, a + b * x), and it stacks b, the new b, and x. So it has a carried value that is only
 * moved, one that is also stacked, and outputs that are inputs. */
static bl_node *fibonacci(bl_graph *graph, bool is_reversed) {
    const bl_size *length = symbol(graph);
    bl_shape row = {1, {symbol(graph)}};
    bl_node *operands[] = {input_of(graph, BL_INT32, row), input_of(graph, BL_INT32, row),
                           sequence_of(graph, BL_INT32, length, row)};
    size_t first = graph->nodes.count;
    bl_node *a = like(graph, operands[0]), *b = like(graph, operands[0]), *x = like(graph, operands[0]);
    bl_node *next = add(graph, a, bl_graph_binary(graph, BL_OP_MULTIPLY, b, x));
    return bl_graph_loop(graph, &(bl_loop_parts){first, length, is_reversed, 2, 1, 3, (bl_node *[]){a, b, x},
                                                 operands, (bl_node *[]){b, next, b, next, x}});
}

START_TEST(any_results_of_a_loop_may_be_read) {
    bl_graph *graph = new_graph();
    output_results(graph, fibonacci(graph, _i % 2), (unsigned)_i);
    check(graph, _i);
}

START_TEST(the_reference_runs_trips_in_order) {
    bl_graph *graph = new_graph();
    output_results(graph, fibonacci(graph, _i), 1U << 1 | 1U << 3);
    int32_t a = 0, b = 1, xs[] = {1, 2, 3}, last = 0, all[3] = {0};
    bl_run run = {
        .symbols = (int64_t[]){3, 1}, .inputs = (void *[]){&a, &b, xs}, .outputs = (void *[]){&last, all}};
    ck_assert_int_eq(bl_reference_run(graph, &run, NULL), BL_OK);
    ck_assert_int_eq(last, 10);
    static const int32_t expected[2][3] = {{1, 3, 10}, {10, 7, 3}};
    for (int trip = 0; trip < 3; trip++)
        ck_assert_int_eq(all[trip], expected[_i][trip]);
    bl_graph_destroy(graph);
}

/* Enough work for threads, with temporaries, and with weights that may be packed ahead. */
START_TEST(a_product_in_a_loop_reads_weights_from_outside) {
    static const int64_t batches[] = {1, 7, 16, -1};
    bl_graph *graph = new_graph();
    const bl_size *length = symbol(graph);
    bl_shape state = SHAPE(graph, 1, 272);
    state.sizes[0] = batches[_i / 2] > 0 ? bl_size_constant(graph->shapes, batches[_i / 2]) : symbol(graph);
    bl_node *weights = input_of(graph, BL_FLOAT32, SHAPE(graph, 272, 272));
    bl_node *operands[] = {input_of(graph, BL_FLOAT32, state), sequence_of(graph, BL_FLOAT32, length, state)};
    size_t first = graph->nodes.count;
    bl_node *hidden = like(graph, operands[0]), *x = like(graph, operands[0]), *next = hidden;
    for (int layer = 0; layer < 2; layer++) {
        next = bl_graph_matmul(graph, next,
                               layer > 0 ? weights : bl_graph_permute(graph, weights, (int[]){1, 0}));
        next =
            bl_graph_binary(graph, BL_OP_REMAINDER, add(graph, next, x), bl_graph_real(graph, BL_FLOAT32, 7));
    }
    output_results(
        graph,
        bl_graph_loop(graph, &(bl_loop_parts){first, length, false, 1, 1, 1, (bl_node *[]){hidden, x},
                                              operands, (bl_node *[]){next, next}}),
        3);
    trial test = {.graph = graph, .hints = {HINT, HINT}, .frozen_inputs = _i % 2};
    compare_with_reference(&test);
    ck_assert_int_eq(test.derived_count > 0, _i % 2 && batches[_i / 2] != 1);
}

/* Adds one until it is at least `limit`. */
static bl_node *count_up(bl_graph *graph, bl_node *start, bl_node *limit) {
    bl_node *operands[] = {less(graph, start, limit), start};
    size_t first = graph->nodes.count;
    bl_node *parameters[] = {like(graph, operands[0]), like(graph, start)};
    bl_node *next = add(graph, parameters[1], integer(graph, 1));
    bl_loop_parts parts = {first, .carried_count = 2, .parameters = parameters, .operands = operands,
                           .outputs = (bl_node *[]){less(graph, next, limit), next}};
    return bl_graph_result(graph, bl_graph_loop(graph, &parts), 1);
}

/* A loop around a branch around a loop, which reads the outermost's slice. One way of the branch can fail. */
static void build_nest(bl_graph *graph) {
    const bl_size *length = symbol(graph);
    bl_node *operands[] = {input_of(graph, BL_INT32, (bl_shape){0}),
                           sequence_of(graph, BL_INT32, length, (bl_shape){0})};
    bl_node *log = input_of(graph, BL_INT32, SHAPE(graph, 4));
    bl_access place = {.offset = bl_size_constant(graph->shapes, 1)};
    bl_graph_add_write_back(graph, log, bl_graph_update(graph, log, integer(graph, 9), &place));
    size_t first = graph->nodes.count;
    bl_node *total = like(graph, operands[0]), *x = like(graph, operands[0]);
    bl_node *is_negative = less(graph, x, integer(graph, 0));
    size_t mark = graph->nodes.count;
    bl_graph_require(graph, less(graph, total, integer(graph, 3)), "the total is too large");
    bl_arm *if_true = bl_graph_arm(graph, mark, (bl_node *[]){add(graph, total, x)}, 1);
    mark = graph->nodes.count;
    bl_arm *if_false = bl_graph_arm(graph, mark, (bl_node *[]){count_up(graph, total, x)}, 1);
    bl_node *next = bl_graph_result(graph, bl_graph_branch(graph, is_negative, if_true, if_false), 0);
    output_results(
        graph,
        bl_graph_loop(graph, &(bl_loop_parts){first, length, false, 1, 1, 1, (bl_node *[]){total, x},
                                              operands, (bl_node *[]){next, total}}),
        3);
}

START_TEST(a_failure_inside_a_nest_undoes_earlier_writes) {
    int failures = 0, count = 16;
    for (int seed = 0; seed < count; seed++) {
        bl_graph *graph = new_graph();
        build_nest(graph);
        failures += check(graph, seed).status == BL_BAD_DATA;
    }
    ck_assert(failures > 0 && failures < count);
}

START_TEST(every_allocation_may_fail) {
    for (long successes = 0, left = -1; left < 0; successes++) {
        bl_graph *graph = new_graph();
        build_nest(graph);
        bl_plan *plan;
        bl_kernel_list kernels;
        bl_fail_allocation_after(successes);
        bl_status status = bl_plan_graph(graph, &(bl_compile_options){0}, &plan, &kernels, NULL);
        left = bl_fail_allocation_after(-1);
        ck_assert(status == BL_OK || (left < 0 && status == BL_OUT_OF_MEMORY));
        bl_plan_destroy(plan);
        bl_kernel_list_free(&kernels);
        bl_graph_destroy(graph);
    }
}

static bl_status stop_after(void *steps_left, size_t index, bl_error *error) {
    (void)index;
    return --*(int *)steps_left == 0 ? bl_fail(error, BL_HOST_CALL_FAILED, "stopped") : BL_OK;
}

START_TEST(an_endless_loop_can_be_stopped) {
    bl_graph *graph = new_graph();
    bl_node *goes_on = input_of(graph, BL_BOOL, (bl_shape){0});
    size_t first = graph->nodes.count;
    bl_node *same = like(graph, goes_on);
    bl_graph_loop(graph, &(bl_loop_parts){first, NULL, false, 1, 0, 0, &same, &goes_on, &same});
    bl_plan *plan;
    ck_assert_int_eq(bl_compile_graph(graph, &(bl_compile_options){.verify = true}, &plan, NULL), BL_OK);
    ck_assert(bl_plan_summarize(plan).has_unbounded_loop);
    int steps_left = 1000;
    bl_run run = {.inputs = (void *[]){&(bool){true}}, .prepare_step = stop_after, .preparer = &steps_left};
    ck_assert_int_eq(bl_plan_run(plan, &run, NULL), BL_HOST_CALL_FAILED);
    bl_plan_destroy(plan);
    bl_graph_destroy(graph);
}

START_TEST(a_carried_value_keeps_its_shape) {
    bl_graph *graph = new_graph();
    bl_node *start = input_of(graph, BL_INT32, SHAPE(graph, 3));
    size_t first = graph->nodes.count;
    bl_node *value = like(graph, start), *total = bl_graph_reduce(graph, value, BL_OP_ADD, 1);
    ck_assert_ptr_null(
        bl_graph_loop(graph, &(bl_loop_parts){first, symbol(graph), false, 1, 0, 0, &value, &start, &total}));
    ck_assert_str_eq(graph->error.message, "a loop is invalid: a carried value changes its dtype or shape");
    bl_graph_destroy(graph);
}

Suite *test_suite(void) {
    Suite *suite = suite_create("control");
    TCase *cases = tcase_create("control");
    tcase_add_loop_test(cases, any_results_of_a_loop_may_be_read, 0, 32);
    tcase_add_loop_test(cases, the_reference_runs_trips_in_order, 0, 2);
    tcase_add_loop_test(cases, a_product_in_a_loop_reads_weights_from_outside, 0, 8);
    tcase_add_test(cases, a_failure_inside_a_nest_undoes_earlier_writes);
    tcase_add_test(cases, every_allocation_may_fail);
    tcase_add_test(cases, an_endless_loop_can_be_stopped);
    tcase_add_test(cases, a_carried_value_keeps_its_shape);
    suite_add_tcase(suite, cases);
    return suite;
}
