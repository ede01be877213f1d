#include <glob.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "codegen/llvm/disk_cache.h"
#include "tests/c/helpers/folder.h"
#include "tests/c/helpers/main.h"
#include "tests/c/helpers/oracle.h"

/* Returns their count, and gives the first one's path and the bytes of all. */
static size_t list_entries(char *first, struct stat *total) {
    char pattern[PATH_MAX + 32];
    glob_t found = {0};
    (void)snprintf(pattern, sizeof pattern, "%s/kernels/*/*", test_folder);
    size_t count = glob(pattern, 0, NULL, &found) == 0 ? found.gl_pathc : 0;
    off_t bytes = 0;
    for (size_t index = count; index-- > 0;) {
        ck_assert_int_eq(stat(found.gl_pathv[index], total), 0);
        bytes += total->st_size;
        (void)snprintf(first, PATH_MAX, "%s", found.gl_pathv[index]);
    }
    total->st_size = bytes;
    globfree(&found);
    return count;
}

static bool holds(const char *key, const char *value) {
    size_t bytes;
    char *found = bl_disk_cache_read(key, strlen(key), &bytes);
    ck_assert(found == NULL || (bytes == strlen(value) && memcmp(found, value, bytes) == 0));
    bl_free(found);
    return found != NULL;
}

START_TEST(any_damage_is_a_miss) {
    char path[PATH_MAX];
    struct stat status;
    bl_disk_cache_write("key", 3, "the value", 9);
    ck_assert(holds("key", "the value") && !holds("other", ""));
    ck_assert_uint_eq(list_entries(path, &status), 1);
    ck_assert_uint_eq(status.st_mode & 0777, 0600);
    for (off_t position = 0; position < status.st_size; position++) {
        FILE *file = fopen(path, "r+b");
        ck_assert(file != NULL && fseek(file, position, SEEK_SET) == 0);
        int byte = fgetc(file);
        ck_assert(fseek(file, position, SEEK_SET) == 0 && fputc(byte ^ 1, file) != EOF && fclose(file) == 0);
        ck_assert(!holds("key", ""));
        bl_disk_cache_write("key", 3, "the value", 9);
        ck_assert(truncate(path, position) == 0 && !holds("key", ""));
        bl_disk_cache_write("key", 3, "the value", 9);
    }
    ck_assert(holds("key", "the value"));
    ck_assert(chmod(path, 0666) == 0 && !holds("key", ""));
}
END_TEST

START_TEST(an_unwritable_cache_is_only_a_miss) {
    char path[PATH_MAX];
    struct stat status;
    struct rlimit old;
    ck_assert(getrlimit(RLIMIT_FSIZE, &old) == 0);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){8, old.rlim_max});
    bl_disk_cache_write("key", 3, "the value", 9);
    setrlimit(RLIMIT_FSIZE, &old);
    ck_assert_uint_eq(list_entries(path, &status), 0);
    setenv("BRUSHLESS_CACHE_DIR", "/dev/null/cache", 1);
    bl_disk_cache_write("key", 3, "the value", 9);
    ck_assert(!holds("key", ""));
}
END_TEST

START_TEST(the_size_is_bounded) {
    enum { VALUE_BYTES = 3 << 20 };
    char path[PATH_MAX];
    struct stat status;
    char *value = bl_allocate(VALUE_BYTES);
    for (int key = 0; key < BL_DISK_CACHE_BYTES / VALUE_BYTES + 2; key++)
        bl_disk_cache_write(&key, sizeof key, value, VALUE_BYTES);
    bl_free(value);
    ck_assert_uint_gt(list_entries(path, &status), 0);
    ck_assert_int_le(status.st_size, BL_DISK_CACHE_BYTES);
}
END_TEST

static float negate_natively(float value) {
    bl_graph *graph = new_graph();
    bl_graph_add_output(graph,
                        bl_graph_unary(graph, BL_OP_NEGATE, input_of(graph, BL_FLOAT32, SHAPE(graph, 1))));
    bl_plan *plan;
    float result = 0;
    ck_assert_int_eq(bl_compile_graph(graph, &(bl_compile_options){0}, &plan, NULL), BL_OK);
    ck_assert_int_eq(
        bl_plan_run(plan, &(bl_run){.inputs = (void *[]){&value}, .outputs = (void *[]){&result}}, NULL),
        BL_OK);
    bl_plan_destroy(plan);
    bl_graph_destroy(graph);
    return result;
}

/* A write makes a new file, so a hit leaves the old one. */
START_TEST(a_kernel_is_compiled_once) {
    char path[PATH_MAX];
    struct stat first, second;
    ck_assert(negate_natively(2) == -2 && list_entries(path, &first) == 1);
    ck_assert(negate_natively(3) == -3 && list_entries(path, &second) == 1 && first.st_ino == second.st_ino);
    ck_assert_int_eq(truncate(path, first.st_size - 1), 0);
    ck_assert(negate_natively(4) == -4 && list_entries(path, &second) == 1 &&
              first.st_size == second.st_size);
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("kernel cache");
    TCase *cases = tcase_create("kernel cache");
    tcase_add_checked_fixture(cases, make_test_folder, remove_test_folder);
    tcase_add_test(cases, any_damage_is_a_miss);
    tcase_add_test(cases, an_unwritable_cache_is_only_a_miss);
    tcase_add_test(cases, the_size_is_bounded);
    tcase_add_test(cases, a_kernel_is_compiled_once);
    suite_add_tcase(suite, cases);
    return suite;
}
