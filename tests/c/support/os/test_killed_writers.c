/* A writer is killed at its first system call, then at its second, until one finishes. */
#include <signal.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "codegen/llvm/disk_cache.h"
#include "support/memory.h"
#include "tests/c/helpers/embedding.h"
#include "tests/c/helpers/folder.h"

enum { MOST_FILE_BYTES = 1 << 17, WEIGHT_COUNT = 4096 };

/* Memory and signals leave nothing on the disk, and a sanitizer makes many such calls. */
static bool is_entering_call(pid_t child) {
    struct __ptrace_syscall_info call;
    ck_assert_int_gt(ptrace(PTRACE_GET_SYSCALL_INFO, child, sizeof call, &call), 0);
    if (call.op != PTRACE_SYSCALL_INFO_ENTRY)
        return false;
    uint64_t number = call.entry.nr;
    return number != SYS_mmap && number != SYS_munmap && number != SYS_madvise && number != SYS_brk &&
           number != SYS_rt_sigprocmask && number != SYS_sigaltstack;
}

/* False if the writer finished first. */
static bool kill_at_call(int number, void (*writer)(void)) {
    pid_t child = fork();
    if (child == 0) {
        if (ptrace(PTRACE_TRACEME, 0, NULL, NULL) != 0 || raise(SIGSTOP) != 0)
            _exit(1);
        writer();
        _exit(0);
    }
    int status;
    ck_assert_msg(waitpid(child, &status, 0) == child && WIFSTOPPED(status), "ptrace is not allowed here");
    ptrace(PTRACE_SETOPTIONS, child, NULL, PTRACE_O_TRACESYSGOOD | PTRACE_O_EXITKILL);
    while (ptrace(PTRACE_SYSCALL, child, NULL, NULL) == 0 && waitpid(child, &status, 0) == child &&
           WIFSTOPPED(status)) {
        if (is_entering_call(child) && number-- == 0) {
            ck_assert(kill(child, SIGKILL) == 0 && waitpid(child, &status, 0) == child);
            return true;
        }
    }
    ck_assert(WIFEXITED(status) && WEXITSTATUS(status) == 0);
    return false;
}

/* Each draft that is left would cost the next writer one more call, so none would ever finish. */
static void empty_folder(void) {
    remove_test_folder();
    make_test_folder();
}

static void write_new_entry(void) {
    bl_disk_cache_write("key", 3, "the new value", sizeof "the new value");
}

START_TEST(a_cache_entry_is_old_or_new) {
    int seen[2] = {0};
    for (int number = 0, was_killed = true; was_killed; number++) {
        empty_folder();
        bl_disk_cache_write("key", 3, "old", sizeof "old");
        was_killed = kill_at_call(number, write_new_entry);
        size_t bytes;
        char *value = bl_disk_cache_read("key", 3, &bytes);
        ck_assert(value != NULL && (strcmp(value, "old") == 0 || strcmp(value, "the new value") == 0));
        seen[strcmp(value, "old") != 0]++;
        bl_free(value);
    }
    ck_assert(seen[0] > 3 && seen[1] > 1);
}

static float weights[WEIGHT_COUNT];
static bl_handle *weights_handle;

static bl_status scale(bl_handle *x, bl_handle *out) {
    return bl_assign(out, bl_multiply(x, weights_handle));
}

static bl_status export_scale(bl_handle *example) {
    char path[PATH_MAX + 16];
    (void)snprintf(path, sizeof path, "%s/scale", test_folder);
    return bl_export((bl_c_function)scale, path, NULL, "to", example);
}

static void write_new_export(void) {
    if (export_scale(weights_handle) != BL_OK)
        _exit(1);
}

typedef struct contents {
    size_t size; /* Zero if there is no such file. */
    char bytes[MOST_FILE_BYTES];
} contents;

typedef struct file_pair {
    contents object, header;
} file_pair;

static void read_file(const char *name, contents *result) {
    char path[PATH_MAX + 16];
    (void)snprintf(path, sizeof path, "%s/%s", test_folder, name);
    FILE *file = fopen(path, "rb");
    result->size = file != NULL ? fread(result->bytes, 1, sizeof result->bytes, file) : 0;
    ck_assert(file == NULL || (fclose(file) == 0 && result->size > 0 && result->size < sizeof result->bytes));
}

static void read_pair(file_pair *pair) {
    read_file("scale.o", &pair->object);
    read_file("scale.h", &pair->header);
}

static bool is_same(const contents *left, const contents *right) {
    return left->size == right->size && memcmp(left->bytes, right->bytes, left->size) == 0;
}

START_TEST(an_object_is_whole_and_never_has_another_header) {
    static file_pair old, new, found;
    weights_handle = WRAP(weights, FLOAT32, WEIGHT_COUNT);
    bl_handle *single = WRAP(weights, FLOAT32, 1);
    write_new_export();
    read_pair(&new);
    int seen[2] = {0};
    for (int number = 0, was_killed = true; was_killed; number++) {
        empty_folder();
        EXPECT_OK(export_scale(single));
        read_pair(&old);
        was_killed = kill_at_call(number, write_new_export);
        read_pair(&found);
        const file_pair *expected = is_same(&found.object, &new.object) ? &new : &old;
        ck_assert(is_same(&found.object, &expected->object));
        ck_assert(found.header.size == 0 || is_same(&found.header, &expected->header));
        seen[expected == &new]++;
        /* What the killed one left is in nobody's way. */
        write_new_export();
        read_pair(&found);
        ck_assert(is_same(&found.object, &new.object) && is_same(&found.header, &new.header));
    }
    ck_assert(seen[0] > 3 && seen[1] > 1 && !is_same(&old.header, &new.header));
    release_fixtures();
}

Suite *test_suite(void) {
    Suite *suite = suite_create("killed writers");
    TCase *cases = tcase_create("killed writers");
    tcase_add_checked_fixture(cases, make_test_folder, remove_test_folder);
    tcase_add_test(cases, a_cache_entry_is_old_or_new);
    tcase_add_test(cases, an_object_is_whole_and_never_has_another_header);
    suite_add_tcase(suite, cases);
    return suite;
}
