/* Quotas are read from a made-up /proc and /sys. */
#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "runtime/thread_pool.h"
#include "support/os/cpus.h"
#include "tests/c/helpers/embedding.h"
#include "tests/c/helpers/folder.h"

typedef struct file {
    const char *path, *text;
} file;

#define GROUPS "proc/self/cgroup"
#define MOUNT "sys/fs/cgroup/"

static const struct {
    int quota;
    file files[4];
} systems[] = {
    {INT_MAX, {{0}}},
    {INT_MAX, {{GROUPS, "0::/\n"}, {MOUNT "cpu.max", "max 100000\n"}}},
    {2, {{GROUPS, "0::/\n"}, {MOUNT "cpu.max", "150000 100000\n"}}},
    {1,
     {{GROUPS, "0::/a/b\n"}, {MOUNT "a/b/cpu.max", "400000 100000\n"}, {MOUNT "a/cpu.max", "5000 100000\n"}}},
    {3,
     {{GROUPS, "3:cpuset:/\n2:cpuacct,cpu:/outside/the/container\n0::/\n"},
      {MOUNT "cpu/cpu.cfs_quota_us", "300000\n"},
      {MOUNT "cpu/cpu.cfs_period_us", "100000\n"}}},
    {INT_MAX,
     {{GROUPS, "1:cpu:/\n"},
      {MOUNT "cpu/cpu.cfs_quota_us", "-1\n"},
      {MOUNT "cpu/cpu.cfs_period_us", "100000\n"}}},
    {INT_MAX, {{GROUPS, "nonsense\n0::/\n"}, {MOUNT "cpu.max", "100000 0\n"}}},
};

static void write_file(const file *wanted) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s", wanted->path);
    for (char *slash = path; (slash = strchr(slash, '/')) != NULL; *slash++ = '/') {
        *slash = '\0';
        mkdir(path, S_IRWXU);
    }
    FILE *stream = fopen(path, "w");
    ck_assert(stream != NULL && fputs(wanted->text, stream) >= 0 && fclose(stream) == 0);
}

START_TEST(the_tightest_quota_counts) {
    ck_assert_int_eq(chdir(test_folder), 0);
    for (const file *each = systems[_i].files; each->path != NULL; each++)
        write_file(each);
    ck_assert_int_eq(bl_cpu_quota(test_folder), systems[_i].quota);
}
END_TEST

/* Part 0 waits for part 1, so a worker has to run that. */
static void count_workers_cpus(int64_t begin, int64_t end, void *argument) {
    (void)end;
    _Atomic int *count = argument;
    cpu_set_t allowed;
    if (begin == 1 && sched_getaffinity(0, sizeof allowed, &allowed) == 0)
        *count = CPU_COUNT(&allowed);
    while (*count == 0)
        usleep(100);
}

START_TEST(workers_follow_the_callers_affinity) {
    _Atomic int count = 0;
    cpu_set_t allowed;
    ck_assert_int_eq(sched_getaffinity(0, sizeof allowed, &allowed), 0);
    bl_pool_for(2, 2, count_workers_cpus, &count);
    ck_assert_int_eq(count, CPU_COUNT(&allowed));

    CPU_ZERO(&allowed);
    CPU_SET(sched_getcpu(), &allowed);
    ck_assert_int_eq(sched_setaffinity(0, sizeof allowed, &allowed), 0);
    usleep(150000);
    ck_assert_int_eq(bl_usable_cpus()->count, 1);
    count = 0;
    bl_pool_for(2, 2, count_workers_cpus, &count);
    ck_assert_int_eq(count, 1);
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("cpus");
    TCase *cases = tcase_create("cpus");
    tcase_add_checked_fixture(cases, make_test_folder, remove_test_folder);
    tcase_add_loop_test(cases, the_tightest_quota_counts, 0, BL_COUNT_OF(systems));
    tcase_add_test(cases, workers_follow_the_callers_affinity);
    suite_add_tcase(suite, cases);
    return suite;
}
