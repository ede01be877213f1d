/* The C frontend's JIT: guards, modes, effects, host calls and failure. */
#include <stdlib.h>

#include "support/memory.h"
#include "support/status.h"
#include "tests/c/helpers/embedding.h"

static float x[64], out[64];
static int body_runs;

static void set_up(void) {
    body_runs = 0;
    for (int index = 0; index < 64; index++) {
        x[index] = (float)index;
        out[index] = -1;
    }
}

static bl_handle *vector(float *data, int64_t count) {
    return WRAP(data, FLOAT32, count);
}

static bl_status twice(bl_handle *result, bl_handle *value) {
    body_runs++;
    return bl_assign(result, bl_add(value, value));
}

START_TEST(changing_sizes_take_two_traces) {
    unary_function compiled = COMPILE(twice, "ot");
    for (int count = 3; count < 60; count++) {
        EXPECT_OK(compiled(vector(out, count), vector(x, count)));
        ck_assert(out[count - 1] == 2 * x[count - 1] && out[count] == -1);
    }
    ck_assert_int_eq(body_runs, 2);
    ck_assert_int_eq(counter("traces"), 2);
    ck_assert_int_eq(counter("kernels"), 2);
    for (int call = 0; call < 40; call++)
        EXPECT_FAILURE(compiled(vector(out, 4), vector(x, 5)), BL_INVALID_ARGUMENT,
                       "shape [5] does not go with [4]");
    EXPECT_FAILURE(compiled(vector(out, 4), NULL), BL_INVALID_ARGUMENT, "null handle");
    EXPECT_OK(compiled(WRAP(out, FLOAT32, 2, 2), vector(x, 2)));
    ck_assert_int_eq(counter("traces"), 3);
}

static bl_status mix(int first, bl_handle *result, float second, int64_t third, double fourth,
                     bl_handle *value) {
    return bl_assign(result, bl_add(value, bl_real((double)first + second + (double)third + fourth)));
}

START_TEST(numbers_are_guarded_and_misses_end_in_plain_calls) {
    __typeof__(&mix) compiled = COMPILE(mix, "iofldt");
    for (int call = 0; call < 48; call++) {
        int step = call / 2;
        int parts[] = {(step + 3) / 4, (step + 2) / 4, (step + 1) / 4, step / 4};
        EXPECT_OK(compiled(-parts[0], vector(out, 2), (float)-parts[1], -parts[2], -parts[3], vector(x, 2)));
        ck_assert(out[1] == (float)(1 - step));
    }
    ck_assert_int_eq(counter("traces"), 16);
    ck_assert_int_eq(counter("uncompiled_calls"), 16);
}

static bl_status by_length(bl_handle *result, bl_handle *value) {
    return bl_assign(result, bl_is_shorter(value, 0, 10) ? bl_real((double)bl_length(value, 0))
                                                         : bl_extent(value, 0));
}

START_TEST(branches_on_sizes_are_guarded) {
    unary_function compiled = COMPILE(by_length, "ot");
    for (int count = 7; count < 30; count++) {
        EXPECT_OK(compiled(vector(out, 1), vector(x, count)));
        ck_assert(out[0] == (float)count);
    }
    ck_assert_int_eq(counter("traces"), 4);
}

static struct {
    bl_handle *weights;
    char is_negated;
} settings;

static bl_status weigh(bl_handle *result, bl_handle *value) {
    bl_watch(&settings.is_negated, 1);
    return bl_assign(result, bl_multiply(settings.is_negated ? bl_negate(value) : value, settings.weights));
}

START_TEST(outside_state_is_never_stale) {
    unary_function compiled = COMPILE(weigh, "ot");
    for (int round = 1; round <= 3; round++) {
        float *weight = malloc(sizeof *weight);
        EXPECT_OK(bl_wrap(&(bl_tensor){.data = weight, .dtype = FLOAT32}, &settings.weights));
        for (int call = 0; call < 4; call++) {
            *weight = (float)(10 * round + call);
            settings.is_negated = (char)(call % 2);
            EXPECT_OK(compiled(vector(out, 2), vector(x, 2)));
            ck_assert(out[1] == (call % 2 ? -*weight : *weight));
        }
        bl_release(settings.weights);
        free(weight);
    }
    ck_assert_int_eq(counter("traces"), 6);
}

static bl_status write_then_read(bl_handle *result, bl_handle *value) {
    bl_assign(result, bl_add(value, bl_real(1)));
    return bl_assign(result, bl_add(result, value));
}

START_TEST(aliased_arguments_behave_as_in_a_plain_call) {
    unary_function compiled = COMPILE(write_then_read, "tt");
    for (int call = 0; call < 12; call++) {
        int shift = (int[]){8, 0, 1, 4, -2, 0}[call % 6];
        float *memories[] = {x, out};
        for (int side = 0; side < 2; side++) {
            for (int index = 0; index < 64; index++)
                memories[side][index] = (float)index;
            bl_handle *result = vector(memories[side] + 8, 4);
            bl_begin();
            (side == 0 ? write_then_read
                       : compiled)(result, call % 6 == 1 ? result : vector(memories[side] + 8 + shift, 4));
            EXPECT_OK(bl_end());
        }
        ck_assert_mem_eq(x, out, sizeof x);
    }
    ck_assert_int_eq(counter("traces"), 2);
    ck_assert_int_eq(counter("uncompiled_calls"), 6);
}

static char journal[256];

static void log_value(const char *prefix, const bl_tensor *tensor, float extra) {
    size_t length = strlen(journal);
    (void)snprintf(journal + length, sizeof journal - length, "%s%g ", prefix,
                   *(float *)tensor->data + extra);
}

static int reverse(const bl_tensor *from, const bl_tensor *to) {
    for (int64_t index = 0; index < from->shape[0]; index++)
        ((float *)to->data)[index] = ((float *)from->data)[from->shape[0] - 1 - index];
    return *(float *)from->data < 0 ? 3 : 0;
}

static bl_status with_calls(bl_handle *result, bl_handle *value, bl_handle *indices) {
    body_runs++;
    char prefix[] = "a";
    bl_assign(result, bl_real(5));
    bl_call_effect((bl_c_function)log_value, "stf", prefix, result, 0.5F);
    prefix[0] = 'b';
    bl_handle *taken = bl_take(value, 0, indices);
    bl_assign(result, bl_call_host((bl_c_function)reverse, taken, "to", taken));
    return bl_call_effect((bl_c_function)log_value, "stf", prefix, result, 0.0F);
}

START_TEST(effects_keep_their_order_up_to_a_failure) {
    __typeof__(&with_calls) compiled = COMPILE(with_calls, "ttt");
    int64_t picks[] = {1, 2};
    bl_handle *handles[] = {vector(out, 2), vector(x, 8), WRAP(picks, INT64, 2)};
    journal[0] = '\0';
    for (; picks[1] < 4; picks[1]++)
        EXPECT_OK(compiled(handles[0], handles[1], handles[2]));
    ck_assert_int_eq(body_runs, 1);
    ck_assert_int_eq(counter("host_ops"), 1);
    picks[1] = 8;
    EXPECT_FAILURE(compiled(handles[0], handles[1], handles[2]), BL_BAD_DATA, "range");
    ck_assert(out[0] == 5);
    picks[1] = 7;
    x[1] = -1;
    EXPECT_FAILURE(compiled(handles[0], handles[1], handles[2]), BL_HOST_CALL_FAILED, "returned 3");
    picks[0] = 0;
    EXPECT_OK(compiled(handles[0], handles[1], handles[2]));
    ck_assert_str_eq(journal, "a5.5 b2 a5.5 b3 a5.5 a5.5 a5.5 b7 ");
}

/* Adds the number in its context to every sum. */
static bl_handle *bias_sums(void *context, const bl_operation *operation) {
    size_t length = strlen(journal);
    (void)snprintf(journal + length, sizeof journal - length, "%s ", operation->name);
    bl_handle *result = bl_apply(operation);
    return strcmp(operation->name, "add") == 0 ? bl_subtract(result, bl_real(-*(double *)context)) : result;
}

static double tens = 10, hundreds = 100;
static const bl_mode ten_mode = {bias_sums, &tens}, hundred_mode = {bias_sums, &hundreds};

START_TEST(the_entry_modes_are_guarded_and_see_only_the_program) {
    unary_function compiled = COMPILE(twice, "ot");
    bl_mode reused = ten_mode;
    journal[0] = '\0';
    for (int call = 0; call < 6; call++) {
        reused.context = call % 3 == 1 ? &tens : &hundreds;
        if (call % 3 > 0)
            EXPECT_OK(bl_push_mode(&reused));
        EXPECT_OK(compiled(vector(out, 2), vector(x, 2)));
        ck_assert(out[1] == ((float[]){2, 12, 102})[call % 3]);
        ck_assert_int_eq(bl_pop_mode(), call % 3 > 0 ? BL_OK : BL_INVALID_ARGUMENT);
    }
    ck_assert_str_eq(journal, "add assign add assign ");
}

static bl_status swap_mode(bl_handle *result, bl_handle *value) {
    bl_pop_mode();
    bl_push_mode(&hundred_mode);
    bl_push_mode(&hundred_mode);
    return twice(result, value);
}

START_TEST(pushes_and_pops_are_replayed) {
    unary_function compiled = COMPILE(swap_mode, "ot");
    for (int call = 0; call < 3; call++) {
        EXPECT_OK(bl_push_mode(&ten_mode));
        EXPECT_OK(compiled(vector(out, 2), vector(x, 2)));
        ck_assert(out[1] == 202);
        EXPECT_OK(bl_pop_mode());
        bl_begin();
        bl_assign(vector(out, 2), bl_add(vector(x, 2), bl_real(0)));
        EXPECT_OK(bl_end());
        ck_assert(out[1] == 101);
        EXPECT_OK(bl_pop_mode());
        EXPECT_FAILURE(bl_pop_mode(), BL_INVALID_ARGUMENT, "no mode");
    }
    ck_assert_int_eq(body_runs, 1);
}

static unary_function inner;

static bl_status nested(bl_handle *result, bl_handle *value) {
    inner(result, value);
    return inner(result, result);
}

static bl_status peek(bl_handle *result, bl_handle *value) {
    bl_tensor total;
    bl_status status = bl_unwrap(bl_sum(value, 0), &total);
    return status != BL_OK ? status : bl_assign(result, bl_real(*(float *)total.data > 5 ? 1 : 0));
}

static char *capture(FILE **stream) {
    static char text[1 << 20];
    *stream = fmemopen(text, sizeof text, "w");
    return text;
}

START_TEST(nested_calls_are_inlined_and_data_branches_run_plainly) {
    bl_jit *inner_jit;
    bl_c_function address;
    EXPECT_OK(bl_jit_create((bl_c_function)twice, "ot", &inner_jit, &address));
    inner = (unary_function)address;
    EXPECT_OK(COMPILE(nested, "tt")(vector(out, 4), vector(x, 4)));
    ck_assert(out[3] == 12 && counter("kernels") == 1);
    bl_jit_destroy(inner_jit);

    unary_function compiled = COMPILE(peek, "ot");
    for (int start = 1; start >= 0; start--) {
        EXPECT_OK(compiled(vector(out, 1), vector(x + start, 3)));
        ck_assert(out[0] == (float)start);
    }
    FILE *stream;
    const char *text = capture(&stream);
    EXPECT_OK(bl_jit_explain(current_jit, stream));
    fclose(stream);
    ck_assert_msg(strstr(text, "2 x run plainly") != NULL && strstr(text, "bl_unwrap") != NULL, "%s", text);
}

START_TEST(each_stage_can_be_dumped) {
    static const char *const stages[][2] = {{"graph", "= add %"},
                                            {"llvm", "= fadd"},
                                            {"assembly", ".text"},
                                            {"guards", "row-major float32 tensor of rank 1"},
                                            {"events", "new symbol 4"}};
    unary_function compiled = COMPILE(twice, "ot");
    FILE *stream;
    const char *text = capture(&stream);
    EXPECT_FAILURE(bl_jit_set_dump(current_jit, "graph,bytecode", stream), BL_INVALID_ARGUMENT,
                   "\"bytecode\"");
    EXPECT_OK(bl_jit_set_dump(current_jit, stages[_i][0], stream));
    bl_handle *value = vector(x, 4);
    EXPECT_OK(bl_mark_dynamic(value, 0));
    EXPECT_OK(compiled(vector(out, 4), value));
    fclose(stream);
    for (int index = 0; index < 5; index++)
        ck_assert_int_eq(strstr(text, stages[index][1]) != NULL, index == _i);
}

static bl_status cube(bl_handle *result, bl_handle *value) {
    return bl_assign(result, bl_matmul(bl_matmul(value, value), value));
}

static int blocks_lent, blocks_returned, loops_run;

static void *lend(void *context, size_t bytes) {
    blocks_lent++;
    return *(bool *)context ? aligned_alloc(64, (bytes + 63) / 64 * 64) : NULL;
}

static void take_back(void *context, void *memory) {
    (void)context;
    blocks_returned++;
    free(memory);
}

static void run_backwards(void *context, int64_t count, bl_task task, void *argument) {
    (void)context;
    loops_run++;
    while (count-- > 0)
        task(count, count + 1, argument);
}

START_TEST(the_host_lends_memory_and_threads) {
    enum { SIDE = 256 };
    static float ones[SIDE * SIDE], cubes[SIDE * SIDE];
    for (int index = 0; index < SIDE * SIDE; index++)
        ones[index] = 1;
    bool has_memory = false;
    unary_function compiled = COMPILE(cube, "ot");
    EXPECT_OK(bl_jit_set_host(current_jit, &(bl_host){&has_memory, lend, take_back, run_backwards, 3}));
    bl_handle *handles[] = {WRAP(cubes, FLOAT32, SIDE, SIDE), WRAP(ones, FLOAT32, SIDE, SIDE)};
    EXPECT_FAILURE(compiled(handles[0], handles[1]), BL_OUT_OF_MEMORY, "arena");
    has_memory = true;
    EXPECT_OK(compiled(handles[0], handles[1]));
    ck_assert(cubes[0] == SIDE * SIDE && cubes[SIDE * SIDE - 1] == SIDE * SIDE);
    ck_assert(blocks_lent == 2 && blocks_returned == 1 && loops_run > 0);
}

static bl_status use_everything(bool should_compile, bl_handle **handles) {
    static int64_t picks[] = {1, 2};
    const bl_tensor tensors[] = {{.data = out, .ndim = 1, .dtype = FLOAT32, .shape = (int64_t[]){2}},
                                 {.data = x, .ndim = 1, .dtype = FLOAT32, .shape = (int64_t[]){8}},
                                 {.data = picks, .ndim = 1, .dtype = INT64, .shape = (int64_t[]){2}}};
    for (int index = 0; index < 3; index++)
        BL_TRY(bl_wrap(&tensors[index], &handles[index]));
    BL_TRY(bl_mark_dynamic(handles[1], 0));
    bl_c_function function = (bl_c_function)with_calls;
    if (should_compile)
        BL_TRY(bl_jit_create(function, "ttt", &current_jit, &function));
    bl_begin();
    bl_status status = ((__typeof__(&with_calls))function)(handles[0], handles[1], handles[2]);
    bl_status scope_status = bl_end();
    return status != BL_OK ? status : scope_status;
}

/* The sanitizers find what leaks. Some failures cost only a cache, and the call still succeeds. */
START_TEST(each_allocation_can_fail) {
    long failures = 0;
    EXPECT_OK(bl_push_mode(&ten_mode));
    for (long successes = 0;; successes++) {
        bl_handle *handles[3] = {NULL};
        out[0] = 0;
        bl_fail_allocation_after(successes);
        bl_status status = use_everything(_i == 1, handles);
        bool has_failed = bl_fail_allocation_after(-1) < 0;
        ck_assert_msg(status == BL_OK
                          ? out[0] == 2
                          : status == BL_OUT_OF_MEMORY && strstr(bl_last_error(), "memory") != NULL,
                      "allocation %ld: status %d: %s", successes, status, bl_last_error());
        /* What cannot be compiled for lack of memory runs plainly. */
        failures += status != BL_OK || (current_jit != NULL && counter("uncompiled_calls") > 0);
        release_fixtures();
        for (int index = 0; index < 3; index++)
            bl_release(handles[index]);
        if (!has_failed)
            break;
    }
    ck_assert_int_gt(failures, 30);
    EXPECT_OK(bl_pop_mode());
    ck_assert_int_ne(bl_pop_mode(), BL_OK);
}

Suite *test_suite(void) {
    Suite *suite = suite_create("embedding");
    TCase *tests = tcase_create("embedding");
    tcase_add_checked_fixture(tests, set_up, release_fixtures);
    tcase_add_test(tests, changing_sizes_take_two_traces);
    tcase_add_test(tests, numbers_are_guarded_and_misses_end_in_plain_calls);
    tcase_add_test(tests, branches_on_sizes_are_guarded);
    tcase_add_test(tests, outside_state_is_never_stale);
    tcase_add_test(tests, aliased_arguments_behave_as_in_a_plain_call);
    tcase_add_test(tests, effects_keep_their_order_up_to_a_failure);
    tcase_add_test(tests, the_entry_modes_are_guarded_and_see_only_the_program);
    tcase_add_test(tests, pushes_and_pops_are_replayed);
    tcase_add_test(tests, nested_calls_are_inlined_and_data_branches_run_plainly);
    tcase_add_loop_test(tests, each_stage_can_be_dumped, 0, 5);
    tcase_add_test(tests, the_host_lends_memory_and_threads);
    tcase_add_loop_test(tests, each_allocation_can_fail, 0, 2);
    suite_add_tcase(suite, tests);
    return suite;
}
