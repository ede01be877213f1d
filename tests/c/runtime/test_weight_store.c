#include "runtime/weight_store.h"
#include "tests/c/helpers/main.h"
#include "tests/c/helpers/oracle.h"

enum { SIDE = 40, ELEMENTS = SIDE * SIDE, MOST_ROWS = 4, X = 0, W = 1 };

/* x @ (w * w), with w frozen: a fold, and then a packing. */
static bl_graph *squared_weights(void) {
    bl_graph *graph = new_graph();
    bl_node *x = input_of(graph, BL_FLOAT32, SHAPE(graph, SIDE, SIDE));
    bl_node *w = input_of(graph, BL_FLOAT32, SHAPE(graph, SIDE, SIDE));
    w->is_frozen = true;
    bl_graph_add_output(graph, bl_graph_matmul(graph, x, bl_graph_binary(graph, BL_OP_MULTIPLY, w, w)));
    return graph;
}

static bl_status compile(bl_graph *graph, bl_plan **plan) {
    bl_status status = bl_compile_graph(graph, &(bl_compile_options){.folds_constants = true}, plan, NULL);
    bl_graph_destroy(graph);
    return status;
}

/* Fills w with `weight`, whatever `source` claims, and gives the square that the plan used. */
static bl_status run(const bl_plan *plan, bl_weight_source source, float weight, float *square) {
    static float x[ELEMENTS], w[ELEMENTS], result[ELEMENTS];
    for (int index = 0; index < ELEMENTS; index++) {
        x[index] = 1;
        w[index] = weight;
    }
    const bl_weight_table *table = bl_plan_weights(plan);
    ck_assert_uint_le(table->rows.count, MOST_ROWS);
    void *inputs[W + 1 + MOST_ROWS] = {[X] = x, [W] = w};
    bl_stored_weight *held[MOST_ROWS];
    bl_status status = bl_weights_acquire(table, (bl_weight_source[]){[W] = source}, inputs, held, NULL);
    if (status == BL_OK)
        status = bl_plan_run(plan, &(bl_run){.inputs = inputs, .outputs = (void *[]){result}}, NULL);
    bl_weights_release(table, held);
    *square = result[ELEMENTS - 1] / SIDE;
    return status;
}

static float square_used(const bl_plan *plan, uint64_t memory, uint64_t version, float weight) {
    float square;
    ck_assert_int_eq(run(plan, (bl_weight_source){memory, version}, weight, &square), BL_OK);
    return square;
}

START_TEST(a_weight_is_derived_once_until_its_source_changes) {
    bl_plan *first, *second;
    ck_assert_int_eq(compile(squared_weights(), &first), BL_OK);
    ck_assert_int_eq(compile(squared_weights(), &second), BL_OK);
    ck_assert_int_eq(bl_plan_summarize(first).kernel_count, 1);
    ck_assert_float_eq(square_used(first, 1, 0, 2), 4);
    size_t one_copy = bl_weight_store_bytes();
    ck_assert_uint_lt(one_copy, 2 * sizeof(float) * ELEMENTS);
    ck_assert_float_eq(square_used(second, 1, 0, 3), 4);
    ck_assert_float_eq(square_used(second, 1, 1, 3), 9);
    bl_weights_forget(1);
    ck_assert_uint_eq(bl_weight_store_bytes(), 0);
    ck_assert_float_eq(square_used(first, 0, 0, 4), 16);
    ck_assert_uint_eq(bl_weight_store_bytes(), 0);
    ck_assert_float_eq(square_used(first, 1, 1, 5), 25);
    ck_assert_float_eq(square_used(second, 1, 1, 6), 25);
    bl_plan_destroy(first);
    ck_assert_uint_eq(bl_weight_store_bytes(), one_copy);
    bl_plan_destroy(second);
    ck_assert_uint_eq(bl_weight_store_bytes(), 0);
}
END_TEST

START_TEST(any_allocation_may_fail) {
    bl_plan *loaded; /* Keeps the kernels compiled. */
    ck_assert_int_eq(compile(squared_weights(), &loaded), BL_OK);
    long left = -1;
    for (long successes = 0; left < 0; successes++) {
        bl_graph *graph = squared_weights();
        bl_plan *plan;
        float square = 0;
        bl_fail_allocation_after(successes);
        bl_status status = compile(graph, &plan);
        if (status == BL_OK)
            status = run(plan, (bl_weight_source){1, 0}, 2, &square);
        left = bl_fail_allocation_after(-1);
        ck_assert(status == BL_OK ? square == 4 : left < 0 && status == BL_OUT_OF_MEMORY);
        if (plan != NULL)
            ck_assert_float_eq(square_used(plan, 1, 0, 2), 4);
        bl_plan_destroy(plan);
        ck_assert_uint_eq(bl_weight_store_bytes(), 0);
    }
    bl_plan_destroy(loaded);
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("weight store");
    TCase *cases = tcase_create("weight store");
    tcase_add_test(cases, a_weight_is_derived_once_until_its_source_changes);
    tcase_add_test(cases, any_allocation_may_fail);
    suite_add_tcase(suite, cases);
    return suite;
}
