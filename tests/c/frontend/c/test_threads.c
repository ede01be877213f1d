/* Many threads on one JIT and one pool. The thread sanitizer runs this too. */
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "frontend/trace/cache.h"
#include "tests/c/helpers/embedding.h"

enum { THREADS = 4, SIDE = 96, INDICES = 1000 };

static atomic_int faults;

static void run_threads(void *(*body)(void *)) {
    static int numbers[THREADS];
    pthread_t threads[THREADS];
    for (int index = 0; index < THREADS; index++) {
        numbers[index] = index;
        ck_assert_int_eq(pthread_create(&threads[index], NULL, body, &numbers[index]), 0);
    }
    for (int index = 0; index < THREADS; index++)
        pthread_join(threads[index], NULL);
    ck_assert_int_eq(faults, 0);
}

static void count_visits(int64_t begin, int64_t end, void *visits) {
    for (int64_t index = begin; index < end; index++)
        ((int *)visits)[index]++;
}

static void *use_pool(void *unused) {
    (void)unused;
    const bl_host *host = bl_default_host();
    for (int count = 0; count < INDICES; count++) {
        int visits[INDICES] = {0};
        host->parallel_for(host->context, count, count_visits, visits);
        for (int index = 0; index < INDICES; index++)
            faults += visits[index] != (index < count);
    }
    return NULL;
}

START_TEST(the_pool_visits_each_index_once) {
    run_threads(use_pool);
}

START_TEST(the_pool_works_after_a_fork) {
    use_pool(NULL);
    pid_t child = fork();
    if (child == 0) {
        use_pool(NULL);
        _exit(faults);
    }
    int status = -1;
    waitpid(child, &status, 0);
    ck_assert_int_eq(status, 0);
}

static bl_handle *weights;

static bl_status scale(bl_handle *out, bl_handle *x, int factor) {
    return bl_assign(out, bl_multiply(bl_matmul(x, weights), bl_integer(factor)));
}

static __typeof__(&scale) compiled;

static bl_handle *double_products(void *context, const bl_operation *operation) {
    (void)context;
    bl_handle *result = bl_apply(operation);
    return strcmp(operation->name, "matmul") == 0 ? bl_add(result, result) : result;
}

static bl_handle *wrap_rows(float *data, int64_t rows) {
    bl_handle *handle = NULL;
    faults += bl_wrap(
        &(bl_tensor){.data = data, .ndim = 2, .dtype = FLOAT32, .shape = (int64_t[]){rows, SIDE}}, &handle);
    return handle;
}

/* The factors are more than the cache holds, so segments are evicted while others run. The first keeps coming
 * back, which earns the traces. */
static void *call_jit(void *argument) {
    static const bl_mode doubling = {double_products, NULL};
    int number = *(int *)argument;
    float *x = calloc((size_t)2 * SIDE * SIDE, sizeof *x);
    float *out = x + (ptrdiff_t)SIDE * SIDE;
    if (number % 2 == 1)
        bl_push_mode(&doubling);
    for (int call = 0; call < 8000; call++) {
        int rows = call % 700 == 0 ? SIDE : 2 + call % 3;
        int factor = call % 8 == 0 ? 2 + call / 100 : 1;
        x[0] = (float)call;
        bl_handle *handles[] = {wrap_rows(out, rows), wrap_rows(x, rows)};
        faults += compiled(handles[0], handles[1], factor) != BL_OK;
        faults += out[SIDE - 1] != (float)(call * factor * (1 + number % 2));
        bl_release(handles[0]);
        bl_release(handles[1]);
    }
    free(x);
    return NULL;
}

START_TEST(threads_share_a_jit_and_not_their_modes) {
    static float ones[SIDE * SIDE];
    for (int index = 0; index < SIDE * SIDE; index++)
        ones[index] = 1;
    weights = WRAP(ones, FLOAT32, SIDE, SIDE);
    compiled = COMPILE(scale, "oti");
    run_threads(call_jit);
    ck_assert_int_gt(counter("traces"), BL_MAX_SEGMENTS_AT_POSITION);
    release_fixtures();
}

Suite *test_suite(void) {
    Suite *suite = suite_create("threads");
    TCase *tests = tcase_create("threads");
    tcase_add_test(tests, the_pool_visits_each_index_once);
    tcase_add_test(tests, threads_share_a_jit_and_not_their_modes);
    /* The thread sanitizer does not let a forked child start threads. */
#ifndef __SANITIZE_THREAD__
    tcase_add_test(tests, the_pool_works_after_a_fork);
#else
    (void)the_pool_works_after_a_fork;
#endif
    suite_add_tcase(suite, tests);
    return suite;
}
