#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "tests/c/helpers/main.h"
#include "tests/c/helpers/oracle.h"

enum { COUNT = 5 };

/* The system reports a bad address where a load would fault. */
static bool is_readable(const void *byte) {
    int ends[2];
    ck_assert_int_eq(pipe(ends), 0);
    bool is_read = write(ends[1], byte, 1) == 1;
    ck_assert(is_read || errno == EFAULT);
    close(ends[0]);
    close(ends[1]);
    return is_read;
}

static bl_status count_fences(void *context, int call, void *const *operands, void *const *results,
                              int result_count, bl_error *error) {
    (void)call, (void)results, (void)result_count, (void)error;
    for (int index = 0; index < 2; index++) {
        const char *end = (const char *)operands[index] + COUNT * sizeof(float);
        *(int *)context += is_readable(end - 1) && !is_readable(end);
    }
    return BL_OK;
}

START_TEST(results_and_temporaries_end_at_a_protected_page) {
    ck_assert_int_eq(setenv("BRUSHLESS_FENCE", "1", true), 0);
    bl_graph *graph = new_graph();
    bl_node *x = input_of(graph, BL_FLOAT32, SHAPE(graph, COUNT));
    bl_node *result = bl_graph_unary(graph, BL_OP_NEGATE, x);
    bl_graph_host(graph, 0, (bl_node *[]){result, bl_graph_unary(graph, BL_OP_ABS, x)}, 2);
    ck_assert_int_eq(bl_graph_add_output(graph, result), BL_OK);
    bl_plan *plan;
    ck_assert_int_eq(bl_compile_graph(graph, NULL, &plan, NULL), BL_OK);

    float input[COUNT] = {1, 2, 3, 4, 5}, output[COUNT];
    int fences = 0;
    bl_run run = {.inputs = (void *[]){input},
                  .outputs = (void *[]){output},
                  .host_call = count_fences,
                  .host_call_context = &fences};
    ck_assert_int_eq(bl_plan_run(plan, &run, NULL), BL_OK);
    ck_assert_int_eq(fences, 2);
    for (int index = 0; index < COUNT; index++)
        ck_assert(output[index] == -input[index]);
    bl_plan_destroy(plan);
    bl_graph_destroy(graph);
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("fence");
    TCase *cases = tcase_create("fence");
    tcase_add_test(cases, results_and_temporaries_end_at_a_protected_page);
    suite_add_tcase(suite, cases);
    return suite;
}
