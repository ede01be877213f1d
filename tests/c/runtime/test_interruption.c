/* Stopping a plan between its steps. */
#include "ir/graph/views.h"
#include "tests/c/helpers/main.h"
#include "tests/c/helpers/oracle.h"

enum { SIDE = 512 };

static bl_status stop_at(void *stop, size_t index, bl_error *error) {
    return index == *(size_t *)stop ? bl_fail(error, BL_HOST_CALL_FAILED, "stopped") : BL_OK;
}

/* Writes a row of a cache, multiplies the cache by itself twice, and stores the result in another input. */
static bl_plan *compile_decoder(bool is_interruptible) {
    bl_graph *graph = new_graph();
    bl_shape square = SHAPE(graph, SIDE, SIDE), row = SHAPE(graph, SIDE);
    bl_node *cache = input_of(graph, BL_FLOAT32, square), *total = input_of(graph, BL_FLOAT32, square);
    bl_access first_row = bl_access_dense(graph->shapes, &row),
              whole = bl_access_dense(graph->shapes, &square);
    bl_node *ones = bl_graph_broadcast(graph, bl_graph_real(graph, BL_FLOAT32, 1), &row);
    bl_node *updated = bl_graph_update(graph, cache, ones, &first_row);
    bl_node *cube = bl_graph_matmul(graph, bl_graph_matmul(graph, updated, updated), updated);
    bl_graph_add_write_back(graph, cache, updated);
    bl_graph_add_write_back(graph, total, bl_graph_update(graph, total, cube, &whole));
    bl_plan *plan;
    bl_compile_options options = {.verify = true, .is_interruptible = is_interruptible};
    ck_assert_int_eq(bl_compile_graph(graph, &options, &plan, NULL), BL_OK);
    bl_graph_destroy(graph);
    return plan;
}

START_TEST(a_stop_within_the_undoable_steps_leaves_the_inputs_alone) {
    static float cache[SIDE * SIDE], total[SIDE * SIDE];
    bl_plan *plan = compile_decoder(_i);
    bl_plan_summary summary = bl_plan_summarize(plan);
    ck_assert_uint_eq(summary.undoable_step_count, _i ? summary.kernel_count - 1 : 0);
    for (size_t stop = 0; stop <= summary.undoable_step_count + 1; stop++) {
        bl_run run = {.inputs = (void *[]){cache, total}, .prepare_step = stop_at, .preparer = &stop};
        bl_plan_run(plan, &run, NULL);
        ck_assert_float_eq(cache[SIDE - 1], stop > summary.undoable_step_count);
    }
    bl_plan_destroy(plan);
}

Suite *test_suite(void) {
    Suite *suite = suite_create("interruption");
    TCase *cases = tcase_create("interruption");
    tcase_add_loop_test(cases, a_stop_within_the_undoable_steps_leaves_the_inputs_alone, 0, 2);
    suite_add_tcase(suite, cases);
    return suite;
}
