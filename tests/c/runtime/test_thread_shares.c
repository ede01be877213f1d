/* Threads that share a kernel's tasks, and take over one another's. */
#include "runtime/work_stealing.h"
#include "tests/c/helpers/embedding.h"

enum { MOST_TASKS = 1000, MOST_WORKERS = 3 };

typedef struct tally {
    int visits[MOST_TASKS], done_by[MOST_WORKERS];
    int64_t failing_task;
} tally;

/* Its scratch is its worker's count, which no other may touch meanwhile. */
static int32_t visit(const intptr_t *arguments, int64_t begin, int64_t end, void *scratch) {
    tally *counts = (tally *)arguments;
    for (int64_t task = begin; task < end; task++)
        counts->visits[task]++;
    *(int *)scratch += (int)(end - begin);
    return begin >= end || (begin <= counts->failing_task && counts->failing_task < end);
}

static bool share(const bl_host *host, tally *counts, int64_t task_count, int64_t work) {
    bl_launch launch = {visit,        (const intptr_t *)counts, task_count, work,
                        MOST_WORKERS, (char *)counts->done_by,  sizeof(int)};
    bool is_done = bl_share_tasks(host, &launch);
    for (int task = 0; task < MOST_TASKS; task++)
        ck_assert_int_eq(counts->visits[task], task < task_count);
    return is_done;
}

START_TEST(each_task_runs_once) {
    static const int64_t task_counts[] = {MOST_WORKERS, 10, 13, 97, MOST_TASKS};
    for (size_t index = 0; index < BL_COUNT_OF(task_counts); index++) {
        for (int64_t work = BL_WORK_PER_THREAD; work < INT64_MAX / 1000; work *= 30) {
            ck_assert(share(bl_default_host(), &(tally){.failing_task = -1}, task_counts[index], work));
            ck_assert(!share(bl_default_host(), &(tally){.failing_task = 2}, task_counts[index], work));
        }
    }
}
END_TEST

static void run_one_by_one(void *context, int64_t count, bl_task task, void *argument) {
    (void)context;
    for (int64_t index = 0; index < count; index++)
        task(index, index + 1, argument);
}

START_TEST(only_long_work_leaves_a_late_worker) {
    const bl_host host = {.parallel_for = run_one_by_one, .thread_count = MOST_WORKERS};
    tally brief = {.failing_task = -1}, lengthy = {.failing_task = -1};
    ck_assert(share(&host, &brief, 999, (int64_t)MOST_WORKERS * BL_WORK_PER_THREAD));
    ck_assert_int_eq(brief.done_by[0], 333);
    ck_assert(share(&host, &lengthy, 999, INT32_MAX));
    ck_assert_int_eq(lengthy.done_by[0], 999);
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("thread shares");
    TCase *cases = tcase_create("thread shares");
    tcase_add_test(cases, each_task_runs_once);
    tcase_add_test(cases, only_long_work_leaves_a_late_worker);
    suite_add_tcase(suite, cases);
    return suite;
}
