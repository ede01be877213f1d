/* Export from C. Each object is linked into a shared library with the system's compiler, and loaded. */
#include <dirent.h>
#include <dlfcn.h>
#include <stdlib.h>
#include <unistd.h>

#include "runtime/thread_pool.h"
#include "support/memory.h"
#include "support/status.h"
#include "tests/c/helpers/embedding.h"
#include "tests/c/helpers/folder.h"

static float table[4][2] = {{1, 2}, {3, 4}, {5, 6}, {7, 8}};
static int64_t picks[] = {3, 0, 1, 2, 2};
static float total[2];
static bl_handle *table_handle, *picks_handle, *total_handle;

static void set_up(void) {
    make_test_folder();
    ck_assert_int_eq(chdir(test_folder), 0);
    table_handle = WRAP(table, FLOAT32, 4, 2);
    picks_handle = WRAP(picks, INT64, 3);
    total_handle = WRAP(total, FLOAT32, 1, 2);
    EXPECT_OK(bl_mark_dynamic(picks_handle, 0));
}

static int remove_files(void) {
    int count = 0;
    DIR *listing = opendir(test_folder);
    for (struct dirent *entry; listing != NULL && (entry = readdir(listing)) != NULL;)
        count += unlink(entry->d_name) == 0;
    if (listing != NULL)
        closedir(listing);
    return count;
}

static void tear_down(void) {
    release_fixtures();
    remove_test_folder();
}

/* It writes an input before the step that can fail. */
static bl_status look_up(bl_handle *indices, bl_handle *rows, bl_handle *sums, double scale) {
    bl_assign(sums, bl_add(sums, bl_real(100)));
    bl_assign(rows, bl_multiply(bl_take(table_handle, 0, indices), bl_real(scale)));
    return bl_assign(sums, bl_add(sums, bl_sum(rows, 0)));
}

static bl_status export_look_up(const char *path, const char *target) {
    return bl_export((bl_c_function)look_up, path, target, "totd", picks_handle, total_handle, 10.0);
}

typedef struct object {
    int (*check)(const bl_tensor *inputs);
    int (*shapes)(const bl_tensor *inputs, bl_tensor *outputs);
    int (*run)(const bl_tensor *inputs, bl_tensor *outputs, const bl_host *host);
    int (*call)(const bl_tensor *inputs, bl_tensor *outputs, bl_context *context);
} object;

/* Links and loads NAME.o. */
static object load(const char *name) {
    static const char *const suffixes[] = {"check", "shapes", "run", "call"};
    char text[128];
    snprintf(text, sizeof text, C_COMPILER " -shared -Wl,--no-undefined %s.o -lm -o object.so", name);
    /* NOLINTNEXTLINE(cert-env33-c): the names are constants. */
    ck_assert_int_eq(system(text), 0);
    void *library = dlopen("./object.so", RTLD_NOW), *functions[BL_COUNT_OF(suffixes)];
    ck_assert_ptr_nonnull(library);
    for (size_t index = 0; index < BL_COUNT_OF(suffixes); index++) {
        snprintf(text, sizeof text, "%s_%s", name, suffixes[index]);
        functions[index] = dlsym(library, text);
    }
    object loaded;
    memcpy(&loaded, (const void *)functions, sizeof loaded);
    return loaded;
}

static object load_look_up(void) {
    EXPECT_OK(export_look_up("look_up", NULL));
    return load("look_up");
}

static float rows[5][2];
static int64_t count, rows_shape[2], total_shape[] = {1, 2};
static bl_tensor inputs[2], output;

static void reset_tensors(const object *loaded) {
    count = 5;
    inputs[0] = (bl_tensor){.data = picks, .ndim = 1, .dtype = INT64, .shape = &count};
    inputs[1] = (bl_tensor){.data = total, .ndim = 2, .dtype = FLOAT32, .shape = total_shape};
    output = (bl_tensor){.data = rows, .shape = rows_shape};
    ck_assert_int_eq(loaded->shapes(inputs, &output), BL_OK);
}

START_TEST(an_object_holds_its_weights_and_serves_other_sizes) {
    object loaded = load_look_up();
    table[3][1] = -1;
    reset_tensors(&loaded);
    ck_assert(output.ndim == 2 && rows_shape[0] == 5 && rows_shape[1] == 2 && output.dtype.bits == 32);
    ck_assert_int_eq(loaded.check(inputs), BL_OK);
    ck_assert_int_eq(loaded.run(inputs, &output, bl_default_host()), BL_OK);
    ck_assert(rows[0][1] == 80 && rows[4][0] == 50 && total[0] == 310 && total[1] == 360);
    picks[4] = 4;
    ck_assert_int_eq(loaded.run(inputs, &output, NULL), BL_BAD_DATA);
    ck_assert(total[0] == 310 && total[1] == 360);
}

START_TEST(an_object_takes_its_weights_from_a_file) {
    bl_export_options options = {.has_weight_file = true};
    EXPECT_OK(
        bl_export_with((bl_c_function)look_up, "bare", &options, "totd", picks_handle, total_handle, 10.0));
    object loaded = load("bare");
    char weights[256];
    FILE *file = fopen("bare.weights", "rb");
    ck_assert_ptr_nonnull(file);
    bl_context context = {.weights = weights, .weight_bytes = fread(weights, 1, sizeof weights, file)};
    fclose(file);
    reset_tensors(&loaded);
    ck_assert_int_eq(loaded.run(inputs, &output, NULL), BL_INVALID_ARGUMENT);
    ck_assert_int_eq(loaded.call(inputs, &output, &context), BL_OK);
    ck_assert(rows[0][1] == 80 && total[1] == 360);
    picks[4] = 4;
    ck_assert_int_eq(loaded.call(inputs, &output, &context), BL_BAD_DATA);
    ck_assert_str_eq(context.message,
                     "an index is out of range: it comes from argument 0, and must be below 4");
}

static bl_status cube(bl_handle *x, bl_handle *out) {
    return bl_assign(out, bl_matmul(bl_relu(bl_matmul(x, x)), x));
}

/* The context counts the loops. */
static void run_on_pool(void *context, int64_t task_count, bl_task task, void *argument) {
    ++*(int *)context;
    bl_pool_for((int)task_count, task_count, task, argument);
}

START_TEST(an_object_gives_the_same_bits_on_any_number_of_threads) {
    enum { SIDE = 200 };
    static float x[SIDE][SIDE], alone[SIDE][SIDE], shared[SIDE][SIDE];
    static const int thread_counts[] = {3, 7, 64};
    for (int index = 0; index < SIDE * SIDE; index++)
        x[index / SIDE][index % SIDE] = (float)(index % 23 - 11) / 7;
    EXPECT_OK(bl_export((bl_c_function)cube, "cube", NULL, "to", WRAP(x, FLOAT32, SIDE, SIDE)));
    object loaded = load("cube");
    bl_tensor input = {.data = x, .ndim = 2, .dtype = FLOAT32, .shape = (int64_t[]){SIDE, SIDE}},
              result = input;
    result.data = alone;
    ck_assert_int_eq(loaded.run(&input, &result, NULL), BL_OK);
    result.data = shared;
    for (size_t index = 0; index < BL_COUNT_OF(thread_counts); index++) {
        int loops = 0;
        bl_host host = {&loops, .parallel_for = run_on_pool, .thread_count = thread_counts[index]};
        memset(shared, 0xff, sizeof shared);
        ck_assert_int_eq(loaded.run(&input, &result, &host), BL_OK);
        ck_assert_int_gt(loops, 0);
        ck_assert_mem_eq(alone, shared, sizeof alone);
    }
}

static void *refuse_memory(void *context, size_t bytes) {
    (void)context;
    (void)bytes;
    return NULL;
}

START_TEST(an_object_refuses_bad_tensors_and_writes_nothing) {
    object loaded = load_look_up();
#define EXPECT_REFUSED(change, status)                                                                       \
    do {                                                                                                     \
        reset_tensors(&loaded);                                                                              \
        change;                                                                                              \
        ck_assert_int_eq(loaded.run(inputs, &output, NULL), status);                                         \
    } while (0)
    static int64_t stride = 2;
    EXPECT_REFUSED(inputs[0].ndim = 2, BL_GUARD_FAILED);
    EXPECT_REFUSED(inputs[0].dtype.bits = 32, BL_GUARD_FAILED);
    EXPECT_REFUSED(inputs[0].strides = &stride, BL_GUARD_FAILED);
    EXPECT_REFUSED(inputs[0].device.device_type = 2, BL_GUARD_FAILED);
    EXPECT_REFUSED(inputs[1].shape = rows_shape, BL_GUARD_FAILED);
    EXPECT_REFUSED(count = INT64_MAX, BL_GUARD_FAILED);
    EXPECT_REFUSED(count = -1, BL_INVALID_ARGUMENT);
    EXPECT_REFUSED(inputs[0].shape = NULL, BL_INVALID_ARGUMENT);
    EXPECT_REFUSED(inputs[0].data = NULL, BL_INVALID_ARGUMENT);
    EXPECT_REFUSED(inputs[0].byte_offset = 4, BL_INVALID_ARGUMENT);
    EXPECT_REFUSED(inputs[1].data = rows[4], BL_INVALID_ARGUMENT);
    EXPECT_REFUSED(rows_shape[0] = 4, BL_INVALID_ARGUMENT);
    EXPECT_REFUSED(output.dtype.bits = 16, BL_INVALID_ARGUMENT);
    reset_tensors(&loaded);
    ck_assert_int_eq(loaded.check(NULL), BL_INVALID_ARGUMENT);
    ck_assert_int_eq(loaded.run(inputs, NULL, NULL), BL_INVALID_ARGUMENT);
    ck_assert_int_eq(loaded.shapes(inputs, &(bl_tensor){0}), BL_INVALID_ARGUMENT);
    ck_assert_int_eq(loaded.run(inputs, &output, &(bl_host){.allocate = refuse_memory}), BL_OUT_OF_MEMORY);
    ck_assert(rows[0][0] == 0 && total[0] == 0);
}

static bl_status prints(bl_handle *x, bl_handle *out) {
    bl_call_effect((bl_c_function)puts, "s", "hello");
    return bl_assign(out, x);
}

static bl_status writes_weights(bl_handle *x, bl_handle *out) {
    bl_assign(table_handle, bl_real(0));
    return bl_assign(out, x);
}

static bl_status fixes_length(bl_handle *x, bl_handle *out) {
    return bl_assign(out, bl_integer(bl_length(x, 0)));
}

static bl_status assigns_nothing(bl_handle *x, bl_handle *out) {
    (void)out;
    return bl_rank(x) == 1 ? BL_OK : BL_INVALID_ARGUMENT;
}

START_TEST(a_refused_export_leaves_no_file) {
    EXPECT_FAILURE(export_look_up("2fast", NULL), BL_INVALID_ARGUMENT, "'2fast' is not a C identifier");
    char long_name[400] = "";
    memset(long_name, 'a', sizeof long_name - 1);
    EXPECT_FAILURE(export_look_up(long_name, NULL), BL_INVALID_ARGUMENT, "longer than 200");
    EXPECT_FAILURE(export_look_up("model", "riscv"), BL_INVALID_ARGUMENT, "riscv");
    EXPECT_FAILURE(export_look_up("missing/model", NULL), BL_IO_ERROR, "missing/model.o");
#define EXPORT(function) bl_export((bl_c_function)(function), "model", NULL, "to", picks_handle)
    EXPECT_FAILURE(EXPORT(prints), BL_UNSUPPORTED, "bl_call_effect with signature \"s\"");
    EXPECT_FAILURE(EXPORT(writes_weights), BL_UNSUPPORTED, "not one of its arguments");
    EXPECT_FAILURE(EXPORT(fixes_length), BL_UNSUPPORTED, "axis 0 of argument 0 is marked dynamic");
    EXPECT_FAILURE(EXPORT(assigns_nothing), BL_INVALID_ARGUMENT, "nothing is assigned to argument 1");
    ck_assert_int_eq(remove_files(), 0);
}

START_TEST(each_allocation_can_fail) {
    for (long successes = 0;; successes++) {
        bl_fail_allocation_after(successes);
        bl_status status = export_look_up("look_up", NULL);
        bool has_failed = bl_fail_allocation_after(-1) < 0;
        ck_assert_msg(status == BL_OK || (has_failed && status == BL_OUT_OF_MEMORY),
                      "allocation %ld: status %d: %s", successes, status, bl_last_error());
        ck_assert_int_eq(remove_files(), status == BL_OK ? 2 : 0);
        if (!has_failed)
            break;
    }
}

Suite *test_suite(void) {
    Suite *suite = suite_create("export");
    TCase *tests = tcase_create("export");
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_test(tests, an_object_holds_its_weights_and_serves_other_sizes);
    tcase_add_test(tests, an_object_refuses_bad_tensors_and_writes_nothing);
    tcase_add_test(tests, an_object_gives_the_same_bits_on_any_number_of_threads);
    tcase_add_test(tests, an_object_takes_its_weights_from_a_file);
    tcase_add_test(tests, a_refused_export_leaves_no_file);
    tcase_add_test(tests, each_allocation_can_fail);
    suite_add_tcase(suite, tests);
    return suite;
}
