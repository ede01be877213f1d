/* Compiling, running, exporting and freeing with little address space left. Each test is a process. */
#include <dlfcn.h>
#include <limits.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

#include "support/status.h"
#include "tests/c/helpers/embedding.h"
#include "tests/c/helpers/folder.h"

enum { SIDE = 128, MEGABYTE = 1 << 20 };

static const int spare_megabytes[] = {0,  1,   2,   4,   7,   10,  14,  20,  40,
                                      80, 130, 162, 166, 175, 200, 260, 720, 2000};

static float x[SIDE * SIDE], out[SIDE * SIDE];

static bl_status layer(bl_handle *result, bl_handle *input) {
    bl_begin();
    bl_assign(result, bl_softmax(bl_sin(bl_matmul(input, input)), 1));
    return bl_end();
}

/* Returns the limit to put back. */
static struct rlimit leave_only(int megabytes) {
    char text[64];
    FILE *usage = fopen("/proc/self/statm", "r");
    ck_assert(usage != NULL && fgets(text, sizeof text, usage) != NULL && fclose(usage) == 0);
    struct rlimit old;
    getrlimit(RLIMIT_AS, &old);
    rlim_t bytes = strtoul(text, NULL, 10) * (rlim_t)getpagesize() + (rlim_t)megabytes * MEGABYTE;
    setrlimit(RLIMIT_AS, &(struct rlimit){bytes, old.rlim_max});
    return old;
}

START_TEST(a_call_works_or_reports_the_lack_of_memory) {
    setenv("BRUSHLESS_CACHE_DIR", "", 1);
    unary_function compiled = COMPILE(layer, "ot");
    bl_handle *result = WRAP(out, FLOAT32, SIDE, SIDE), *input = WRAP(x, FLOAT32, SIDE, SIDE);
    struct rlimit old = leave_only(spare_megabytes[_i]);
    bl_status status = compiled(result, input);
    setrlimit(RLIMIT_AS, &old);
    ck_assert(status == BL_OK ? out[0] == 1.0F / SIDE
                              : status == BL_OUT_OF_MEMORY && spare_megabytes[_i] < 4);
    if (spare_megabytes[_i] >= 260)
        ck_assert_int_eq(counter("uncompiled_calls"), 0);
    EXPECT_OK(compiled(result, input));
    ck_assert_int_eq(counter("traces"), 1);
}

START_TEST(an_export_works_or_reports_the_lack_of_memory) {
    char path[2 * PATH_MAX];
    (void)snprintf(path, sizeof path, "%s/layer", test_folder);
    bl_handle *input = WRAP(x, FLOAT32, SIDE, SIDE);
    struct rlimit old = leave_only(spare_megabytes[_i]);
    bl_status status = bl_export((bl_c_function)layer, path, NULL, "ot", input);
    setrlimit(RLIMIT_AS, &old);
    ck_assert(status == BL_OK || (status == BL_OUT_OF_MEMORY && spare_megabytes[_i] < 260));
}

START_TEST(code_is_freed_with_no_memory_at_all) {
    EXPECT_OK(COMPILE(layer, "ot")(WRAP(out, FLOAT32, SIDE, SIDE), WRAP(x, FLOAT32, SIDE, SIDE)));
    ck_assert_int_gt(counter("kernels"), 0);
    struct rlimit old = leave_only(0);
    void **hoard = NULL;
    for (void **block; (block = (void **)malloc(sizeof *block)) != NULL; hoard = block)
        *block = (void *)hoard;
    release_fixtures();
    setrlimit(RLIMIT_AS, &old);
    while (hoard != NULL) {
        void **next = (void **)*hoard;
        free((void *)hoard);
        hoard = next;
    }
}

Suite *test_suite(void) {
    Suite *suite = suite_create("address limit");
    TCase *cases = tcase_create("address limit");
    tcase_add_checked_fixture(cases, make_test_folder, remove_test_folder);
    tcase_add_checked_fixture(cases, NULL, release_fixtures);
    /* A sanitizer's allocator ends the process itself when it meets the limit. */
    if (dlsym(RTLD_DEFAULT, "__sanitizer_get_heap_size") == NULL) {
        tcase_add_loop_test(cases, a_call_works_or_reports_the_lack_of_memory, 0,
                            (int)BL_COUNT_OF(spare_megabytes));
        tcase_add_loop_test(cases, an_export_works_or_reports_the_lack_of_memory, 0,
                            (int)BL_COUNT_OF(spare_megabytes));
        tcase_add_test(cases, code_is_freed_with_no_memory_at_all);
    }
    suite_add_tcase(suite, cases);
    return suite;
}
