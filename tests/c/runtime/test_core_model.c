/* The model of many cores, on a kernel whose tasks each use a known processor time. */
#include "runtime/core_model.h"
#include "support/os/process.h"
#include "tests/c/helpers/embedding.h"

enum { TASK_NANOSECONDS = 2000000, MOST_TASKS = 48 };

static int32_t burn(const intptr_t *arguments, int64_t begin, int64_t end, void *visits, int64_t resumes) {
    (void)arguments;
    (void)resumes;
    int64_t deadline = bl_cpu_nanoseconds(CLOCK_THREAD_CPUTIME_ID) + (end - begin) * TASK_NANOSECONDS;
    for (int64_t task = begin; task < end; task++)
        ((int *)visits)[task]++;
    while (bl_cpu_nanoseconds(CLOCK_THREAD_CPUTIME_ID) < deadline)
        continue;
    return 0;
}

/* A busy machine can only make a task look longer, so the quickest of several tries counts. */
static int64_t tasks_on_busiest_core(int core_count, int64_t task_count, int64_t work) {
    int64_t least = INT64_MAX;
    for (int attempt = 0; attempt < 3; attempt++) {
        bl_core_model model = {.core_count = core_count};
        int visits[MOST_TASKS] = {0};
        double start = bl_core_model_seconds(&model);
        ck_assert(bl_core_model_launch(&model, &(bl_launch){burn, NULL, task_count, work}, visits));
        least = bl_least(least, (int64_t)((bl_core_model_seconds(&model) - start) * 1e9 / TASK_NANOSECONDS));
        for (int task = 0; task < MOST_TASKS; task++)
            ck_assert_int_eq(visits[task], task < task_count);
    }
    return least;
}

START_TEST(a_step_lasts_as_long_as_its_busiest_core) {
    ck_assert_int_eq(tasks_on_busiest_core(1, 5, INT32_MAX), 5);
    ck_assert_int_eq(tasks_on_busiest_core(16, MOST_TASKS, INT32_MAX), 3);
    ck_assert_int_eq(tasks_on_busiest_core(16, 17, INT32_MAX), 2);
    ck_assert_int_eq(tasks_on_busiest_core(16, 8, 2 * (int64_t)BL_WORK_PER_THREAD), 4);
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("core model");
    TCase *cases = tcase_create("core model");
    tcase_add_test(cases, a_step_lasts_as_long_as_its_busiest_core);
    suite_add_tcase(suite, cases);
    return suite;
}
