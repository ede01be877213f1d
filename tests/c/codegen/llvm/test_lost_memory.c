/* Memory that runs out at any moment of a compilation, as when another thread takes it. */
#include <limits.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "codegen/llvm/escape.h"
#include "tests/c/helpers/embedding.h"
#include "tests/c/helpers/folder.h"

enum { SIDE = 32, MOMENT_COUNT = 24 };

/* The allocations that will succeed, after which the address space is gone too. */
static atomic_long allocations_left = LONG_MAX;
static bool fails_malloc;

/* A sanitizer has its own allocator, which ends the process when it fails. */
#if defined(__has_feature)
#if __has_feature(address_sanitizer) || __has_feature(thread_sanitizer)
#define IS_SANITIZED
#endif
#elif defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define IS_SANITIZED
#endif

#ifdef IS_SANITIZED
static const bool has_own_allocator = false;
#else
static const bool has_own_allocator = true;

static bool is_refused(void) {
    long left = atomic_fetch_sub(&allocations_left, 1);
    if (left == 0)
        setrlimit(RLIMIT_AS, &(struct rlimit){0, RLIM_INFINITY});
    return left <= 0 && fails_malloc;
}

void *real_malloc(size_t bytes) __asm__("__libc_malloc");
void *real_realloc(void *memory, size_t bytes) __asm__("__libc_realloc");

__attribute__((visibility("default"))) void *malloc(size_t size) {
    return is_refused() ? NULL : real_malloc(size);
}

__attribute__((visibility("default"))) void *realloc(void *ptr, size_t size) {
    return is_refused() ? NULL : real_realloc(ptr, size);
}
#endif

static float x[SIDE * SIDE], out[SIDE * SIDE];

static bl_status layer(bl_handle *result, bl_handle *input) {
    bl_begin();
    bl_assign(result, bl_exp(input));
    return bl_end();
}

/* Returns how many allocations it asked for, or -1 if it was wrong. */
static long work(bool exports, long allowed) {
    char path[2 * PATH_MAX];
    (void)snprintf(path, sizeof path, "%s/layer", test_folder);
    unary_function compiled = COMPILE(layer, "ot");
    bl_handle *result = WRAP(out, FLOAT32, SIDE, SIDE), *input = WRAP(x, FLOAT32, SIDE, SIDE);
    atomic_store(&allocations_left, allowed);
    bl_status status =
        exports ? bl_export((bl_c_function)layer, path, NULL, "ot", input) : compiled(result, input);
    long count = allowed - atomic_exchange(&allocations_left, LONG_MAX);
    setrlimit(RLIMIT_AS, &(struct rlimit){RLIM_INFINITY, RLIM_INFINITY});
    bool is_right = status == BL_OK ? exports || out[0] == 1 : count > allowed;
    out[0] = 0;
    return is_right && compiled(result, input) == BL_OK && out[0] == 1 ? count : -1;
}

static long work_in_child(bool exports, long allowed) {
    int ends[2], status;
    long count = -1;
    ck_assert_int_eq(pipe(ends), 0);
    pid_t child = fork();
    if (child == 0) {
        count = work(exports, allowed);
        _exit(write(ends[1], &count, sizeof count) != sizeof count);
    }
    close(ends[1]);
    ck_assert(waitpid(child, &status, 0) == child);
    ck_assert_msg(status == 0 && read(ends[0], &count, sizeof count) == sizeof count && count >= 0,
                  "after %ld allocations: wait status %d", allowed, status);
    close(ends[0]);
    return count;
}

START_TEST(the_process_lives_and_calls_are_right) {
    setenv("BRUSHLESS_CACHE_DIR", "", 1);
    bool exports = _i == 2;
    fails_malloc = _i > 0;
    long total = work_in_child(exports, LONG_MAX),
         stride = total / (exports ? MOMENT_COUNT / 3 : MOMENT_COUNT);
    ck_assert_int_gt(total, 1000);
    /* Loading the code comes last, and is short. */
    for (long left = 1; left < total; left += left < stride ? left : stride)
        work_in_child(exports, total - left);
}

typedef void (*new_handler)(void);
new_handler set_new_handler(new_handler handler) __asm__("_ZSt15set_new_handlerPFvvE");
new_handler get_new_handler(void) __asm__("_ZSt15get_new_handlerv");

static int handled_count;

static void count_failure(void) {
    handled_count++;
}

static void *fail_to_allocate(void *nothing) {
    get_new_handler()();
    return nothing;
}

static bl_status let_another_thread_fail(void *context, bl_error *error) {
    (void)error;
    pthread_t thread;
    ck_assert(pthread_create(&thread, NULL, fail_to_allocate, context) == 0 &&
              pthread_join(thread, NULL) == 0);
    return BL_OK;
}

START_TEST(other_threads_keep_the_programs_new_handler) {
    bool has_escaped = false;
    set_new_handler(count_failure);
    EXPECT_OK(bl_run_llvm_task(let_another_thread_fail, NULL, &has_escaped, NULL));
    ck_assert(handled_count == 1 && !has_escaped && get_new_handler() == count_failure);
}

Suite *test_suite(void) {
    Suite *suite = suite_create("lost memory");
    TCase *cases = tcase_create("lost memory");
    tcase_set_timeout(cases, 120);
    tcase_add_checked_fixture(cases, make_test_folder, remove_test_folder);
    if (has_own_allocator)
        tcase_add_loop_test(cases, the_process_lives_and_calls_are_right, 0, 3);
    tcase_add_test(cases, other_threads_keep_the_programs_new_handler);
    suite_add_tcase(suite, cases);
    return suite;
}
