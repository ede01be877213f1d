/* A thread that exits or is cancelled inside a call. The sanitizers check that nothing leaks. */
#include <pthread.h>

#include "tests/c/helpers/embedding.h"

typedef enum place { NOWHERE, IN_FUNCTION, IN_HOST_CALL, IN_EFFECT, IN_COMPILER, PLACE_COUNT } place;

enum { LENGTH = 8192 }; /* Too much for an arena on the stack. */

static place last_place;
static float x[LENGTH], out[LENGTH];
static bl_handle *input, *output;
static unary_function compiled;

static void reach(place here) {
    if (here == last_place)
        pthread_exit(PTHREAD_CANCELED);
}

static int copy(bl_tensor *result, const bl_tensor *source) {
    reach(IN_HOST_CALL);
    memcpy(result->data, source->data, sizeof x);
    return 0;
}

static void observe(const bl_tensor *unused) {
    (void)unused;
    reach(IN_EFFECT);
}

static bl_status step(bl_handle *result, bl_handle *counts) {
    bl_begin();
    bl_handle *start = bl_slice(counts, 0, 0, 2, 1);
    bl_assign(start, bl_add(start, bl_real(1)));
    reach(IN_FUNCTION);
    bl_assign(result, bl_relu(bl_call_host((bl_c_function)copy, counts, "ot", bl_abs(counts))));
    bl_call_effect((bl_c_function)observe, "t", result);
    return bl_end();
}

static void *call_once(void *unused) {
    if (last_place == IN_COMPILER)
        pthread_cancel(pthread_self());
    compiled(output, input);
    pthread_testcancel();
    return unused;
}

START_TEST(the_jit_outlives_the_thread) {
    compiled = COMPILE(step, "ot");
    input = WRAP(x, FLOAT32, LENGTH);
    output = WRAP(out, FLOAT32, LENGTH);
    last_place = (place)_i;
    enum { ROUNDS = 20 }; /* More than a JIT has traces. */
    for (int round = 0; round < ROUNDS; round++) {
        pthread_t thread;
        void *result = NULL;
        ck_assert(pthread_create(&thread, NULL, call_once, NULL) == 0 && pthread_join(thread, &result) == 0);
        ck_assert_ptr_eq(result, PTHREAD_CANCELED);
    }
    float finished = last_place >= IN_EFFECT ? ROUNDS : 0;
    ck_assert_float_eq(x[0], finished);
    last_place = NOWHERE;
    EXPECT_OK(compiled(output, input));
    ck_assert_float_eq(out[1], finished + 1);
    ck_assert(counter("traces") == 1 && counter("uncompiled_calls") == 0);
}

Suite *test_suite(void) {
    Suite *suite = suite_create("threads that end");
    TCase *cases = tcase_create("threads that end");
    tcase_add_checked_fixture(cases, NULL, release_fixtures);
    tcase_add_loop_test(cases, the_jit_outlives_the_thread, IN_FUNCTION, PLACE_COUNT);
    suite_add_tcase(suite, cases);
    return suite;
}
