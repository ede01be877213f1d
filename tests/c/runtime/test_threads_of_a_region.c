/* The executor on many threads, and on hosts that are slow or serial. Its kernels are C here, so that
 * ThreadSanitizer sees what they touch. */
#include <fenv.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "runtime/executor.h"
#include "runtime/thread_pool.h"
#include "tests/c/helpers/dice.h"
#include "tests/c/helpers/embedding.h"

enum { STEP_COUNT = 40, MOST_TASKS = 1000, NEVER = -1 };
enum { SOURCE, TARGET, TASK_COUNT, FAILING_TASK, SLOW_TASK, ARGUMENT_COUNT };
/* The sizes: zero, the scratch, and then these for each step. */
enum { ZERO, SCRATCH_BYTES, FIRST_STEP_SIZE };
enum { TASKS_SIZE, WORK_SIZE, FAILING_SIZE, SLOW_SIZE, SIZES_PER_STEP };
enum { SIZE_COUNT = FIRST_STEP_SIZE + STEP_COUNT * SIZES_PER_STEP };

static const int thread_counts[] = {2, 3, 7, 64};

/* Each element comes from far away in the step before, and so from another thread. It is added to the target,
 * so a task that ran twice shows, and it goes through a rounding and the scratch. */
static int32_t mix(const intptr_t *arguments, int64_t begin, int64_t end, void *scratch, int64_t resumes) {
    intptr_t *last_target = (intptr_t *)scratch + 1;
    if (resumes && *last_target != arguments[TARGET])
        return true;
    *last_target = arguments[TARGET];
    const uint32_t *source = (const uint32_t *)arguments[SOURCE];
    uint32_t *target = (uint32_t *)arguments[TARGET];
    volatile float *third = scratch;
    for (int64_t task = begin; task < end; task++) {
        if (task == arguments[SLOW_TASK])
            usleep(1000);
        for (int64_t index = task; index < MOST_TASKS; index += arguments[TASK_COUNT]) {
            *third = (float)(index + 1);
            *third = *third / 3;
            target[index] += source[MOST_TASKS - 1 - index] * 31 + (uint32_t)(*third * (1 << 20));
        }
    }
    return begin >= end || (begin <= arguments[FAILING_TASK] && arguments[FAILING_TASK] < end);
}

static void (*functions[])(void) = {(void (*)(void))mix};

typedef struct program {
    bl_step_table table;
    bl_plan_step steps[STEP_COUNT];
    bl_argument arguments[STEP_COUNT][ARGUMENT_COUNT];
    int64_t layout[SIZE_COUNT + 2];
    uint32_t buffers[STEP_COUNT + 1][MOST_TASKS];
    void *inputs[STEP_COUNT + 1];
} program;

/* Steps of every width, from one thread to all. In a few, one task takes so long that the other threads
 * leave. */
static program *make_program(uint64_t seed, int failing_step) {
    static const bl_amount scratch[] = {SCRATCH_BYTES};
    dice source = {seed};
    program *made = calloc(1, sizeof *made);
    made->table = (bl_step_table){.steps = made->steps,
                                  .functions = functions,
                                  .step_count = STEP_COUNT,
                                  .size_count = SIZE_COUNT,
                                  .scratch = {1, scratch},
                                  .may_use_threads = true};
    made->layout[SCRATCH_BYTES] = 2 * sizeof(intptr_t);
    for (int index = 0; index <= STEP_COUNT; index++)
        made->inputs[index] = made->buffers[index];
    for (int index = 0; index < STEP_COUNT; index++) {
        bl_amount first = FIRST_STEP_SIZE + index * SIZES_PER_STEP;
        int64_t *sizes = made->layout + first;
        sizes[TASKS_SIZE] = roll(&source, 1, roll(&source, 0, 1) ? 20 : MOST_TASKS);
        sizes[WORK_SIZE] = (int64_t)BL_WORK_PER_THREAD << roll(&source, 0, 14);
        sizes[FAILING_SIZE] = index == failing_step ? sizes[TASKS_SIZE] - 1 : NEVER;
        sizes[SLOW_SIZE] = roll(&source, 0, 9) == 0 ? sizes[TASKS_SIZE] / 2 : NEVER;
        bl_argument *arguments = made->arguments[index];
        arguments[SOURCE] = (bl_argument){BL_PLACE_INPUT, index, ZERO};
        arguments[TARGET] = (bl_argument){BL_PLACE_INPUT, index + 1, ZERO};
        arguments[TASK_COUNT].amount = first + TASKS_SIZE;
        arguments[FAILING_TASK].amount = first + FAILING_SIZE;
        arguments[SLOW_TASK].amount = first + SLOW_SIZE;
        made->steps[index] = (bl_plan_step){.argument_count = ARGUMENT_COUNT,
                                            .arguments = arguments,
                                            .task_count = first + TASKS_SIZE,
                                            .work = first + WORK_SIZE};
    }
    return made;
}

static bl_status run_program(program *made, const bl_host *host) {
    bl_run run = {.inputs = made->inputs, .host = host};
    bl_execution state;
    if (!bl_lay_out_slots(&made->table, made->layout) ||
        !bl_execution_start(&state, &made->table, &run, made->layout))
        return BL_OVERFLOW;
    void *arena = aligned_alloc(BL_BUFFER_ALIGNMENT, (size_t)state.arena_bytes);
    intptr_t words[BL_MAX_KERNEL_ARGUMENTS];
    bl_execution_place(&state, arena, words);
    bl_status status = bl_execution_run(&state, NULL);
    free(arena);
    return status;
}

static bool agrees_with_one_thread(const bl_host *host, uint64_t seed) {
    program *alone = make_program(seed, NEVER), *shared = make_program(seed, NEVER);
    bool agrees = run_program(alone, NULL) == BL_OK && run_program(shared, host) == BL_OK &&
                  memcmp(alone->buffers, shared->buffers, sizeof alone->buffers) == 0;
    free(alone);
    free(shared);
    return agrees;
}

static void run_on_pool(void *context, int64_t count, bl_task task, void *argument) {
    (void)context;
    bl_pool_for((int)count, count, task, argument);
}

static bl_host pool_of(int thread_count) {
    return (bl_host){.parallel_for = run_on_pool, .thread_count = thread_count};
}

START_TEST(threads_agree_with_one_in_the_callers_rounding) {
    bl_host host = pool_of(thread_counts[_i]);
    for (uint64_t seed = 1; seed <= 4; seed++) {
        fesetround(seed % 2 == 0 ? FE_UPWARD : FE_TONEAREST);
        ck_assert(agrees_with_one_thread(&host, seed));
    }
}
END_TEST

START_TEST(no_step_follows_one_that_fails) {
    bl_host host = pool_of(thread_counts[_i]);
    for (int step = 0; step < STEP_COUNT - 1; step += 9) {
        program *made = make_program((uint64_t)step + 1, step);
        ck_assert_int_eq(run_program(made, &host), BL_BAD_DATA);
        static const uint32_t untouched[MOST_TASKS];
        ck_assert_mem_ne(made->buffers[step + 1], untouched, sizeof untouched);
        ck_assert_mem_eq(made->buffers[step + 2], untouched, sizeof untouched);
        free(made);
    }
}
END_TEST

/* The context counts the calls. */
static void run_last_first(void *context, int64_t count, bl_task task, void *argument) {
    ++*(int *)context;
    while (count-- > 0)
        task(count, count + 1, argument);
}

START_TEST(a_host_may_run_its_loop_on_one_thread) {
    int calls = 0;
    bl_host host = {.context = &calls, .parallel_for = run_last_first, .thread_count = thread_counts[_i]};
    ck_assert(agrees_with_one_thread(&host, 7));
}
END_TEST

static program *make_even_program(void) {
    program *made = make_program(8, NEVER);
    for (int index = 0; index < STEP_COUNT; index++)
        made->layout[made->steps[index].work] = (index % 2 == 0 ? 2 : 0) * (int64_t)BL_WORK_PER_THREAD;
    return made;
}

START_TEST(a_plan_is_one_call_of_the_hosts_loop) {
    int calls = 0;
    program *made = make_even_program();
    ck_assert_int_eq(run_program(made, &(bl_host){&calls, .parallel_for = run_last_first, .thread_count = 4}),
                     BL_OK);
    ck_assert_int_eq(calls, 1);
    free(made);
}
END_TEST

typedef struct preparations {
    pthread_t caller;
    int count;
} preparations;

static bool is_fifth(const void *context, size_t index) {
    (void)context;
    return index % 5 == 0;
}

static bl_status count_fifths(void *context, size_t index, bl_error *error) {
    (void)error;
    preparations *seen = context;
    ck_assert(pthread_equal(pthread_self(), seen->caller));
    seen->count += is_fifth(context, index);
    return BL_OK;
}

START_TEST(steps_that_need_it_are_prepared_once_and_by_the_caller) {
    program *made = make_program(9, NEVER);
    bl_host host = pool_of(thread_counts[_i]);
    preparations seen = {pthread_self(), 0};
    bl_run run = {.inputs = made->inputs,
                  .host = &host,
                  .prepare_step = count_fifths,
                  .needs_preparing = is_fifth,
                  .preparer = &seen};
    bl_execution state;
    ck_assert(bl_lay_out_slots(&made->table, made->layout) &&
              bl_execution_start(&state, &made->table, &run, made->layout));
    intptr_t words[BL_MAX_KERNEL_ARGUMENTS];
    bl_execution_place(&state, malloc((size_t)state.arena_bytes), words);
    ck_assert_int_eq(bl_execution_run(&state, NULL), BL_OK);
    ck_assert_int_eq(seen.count, STEP_COUNT / 5);
    free(state.arena);
    free(made);
}
END_TEST

static void *call_repeatedly(void *agrees) {
    bl_host host = pool_of(3);
    for (uint64_t seed = 10; seed < 14; seed++)
        *(bool *)agrees &= agrees_with_one_thread(&host, seed);
    return NULL;
}

START_TEST(callers_share_the_pool) {
    pthread_t callers[4];
    bool agrees[] = {true, true, true, true};
    for (size_t index = 0; index < BL_COUNT_OF(callers); index++)
        ck_assert_int_eq(pthread_create(&callers[index], NULL, call_repeatedly, &agrees[index]), 0);
    for (size_t index = 0; index < BL_COUNT_OF(callers); index++)
        ck_assert(pthread_join(callers[index], NULL) == 0 && agrees[index]);
}
END_TEST

/* It returns only when all the parts run at once. */
static void meet(int64_t begin, int64_t end, void *missing) {
    atomic_fetch_sub((atomic_int *)missing, (int)(end - begin));
    while (atomic_load((atomic_int *)missing) > 0)
        usleep(100);
}

static void gather(int count) {
    atomic_int missing = count;
    bl_pool_for(count, count, meet, &missing);
}

START_TEST(workers_wake_from_sleep_and_start_again_after_fork) {
    gather(7);
    usleep(20000);
    gather(7);
#ifndef __SANITIZE_THREAD__ /* It does not let the child of a threaded process start threads. */
    pid_t child = fork();
    if (child == 0) {
        alarm(60);
        gather(7);
        _exit(0);
    }
    int status;
    ck_assert(waitpid(child, &status, 0) == child && status == 0);
#endif
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("regions");
    TCase *cases = tcase_create("regions");
    int count = BL_COUNT_OF(thread_counts);
    tcase_add_loop_test(cases, threads_agree_with_one_in_the_callers_rounding, 0, count);
    tcase_add_loop_test(cases, no_step_follows_one_that_fails, 0, count);
    tcase_add_loop_test(cases, a_host_may_run_its_loop_on_one_thread, 0, count);
    tcase_add_loop_test(cases, steps_that_need_it_are_prepared_once_and_by_the_caller, 0, count);
    tcase_add_test(cases, a_plan_is_one_call_of_the_hosts_loop);
    tcase_add_test(cases, callers_share_the_pool);
    tcase_add_test(cases, workers_wake_from_sleep_and_start_again_after_fork);
    suite_add_tcase(suite, cases);
    return suite;
}
