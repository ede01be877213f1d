#include "codegen/pipeline/loader.h"

#include <stdatomic.h>
#include <stdlib.h>

#include "codegen/dump.h"
#include "codegen/llvm/jit.h"
#include "codegen/llvm/locks.h"
#include "codegen/pipeline/emit.h"
#include "support/hash.h"
#include "support/os/cpus.h"
#include "support/os/perf_map.h"
#include "support/os/threads.h"

enum { MOST_THREADS = 8, THREAD_STACK_BYTES = 8 << 20 };

static const char FUNCTION_NAME[] = "brushless_kernel";

typedef struct entry {
    uint64_t key;
    const bl_target *target;
    size_t users;
    bl_code *code;
    bl_function function;
    bl_kernel kernel;
} entry;

/* By the hash of the kernel and its target. */
static bl_map loaded;

/* The kernels that one plan uses. */
typedef struct plan_code {
    size_t count;
    entry *entries[];
} plan_code;

static void release_entry(entry *held) {
    bl_lock(BL_LOCK_KERNELS);
    bool is_last = --held->users == 0;
    if (is_last && bl_map_get(&loaded, held->key) == held)
        bl_map_remove(&loaded, held->key);
    if (loaded.count == 0)
        bl_map_free(&loaded);
    bl_unlock(BL_LOCK_KERNELS);
    if (is_last) {
        bl_code_release(held->code);
        bl_free(held);
    }
}

static void release_plan_code(void *code) {
    plan_code *held = code;
    for (size_t index = 0; index < held->count; index++)
        release_entry(held->entries[index]);
    bl_free(held);
}

/* A loaded entry, or a new one that only the caller knows. NULL when memory ran out. */
static entry *take_entry(const bl_kernel *kernel, const bl_target *target) {
    uint64_t key = bl_hash_combine(bl_hash_bytes(kernel, sizeof *kernel), (uintptr_t)target);
    bl_lock(BL_LOCK_KERNELS);
    entry *found = bl_dump_wants_code() ? NULL : bl_map_get(&loaded, key);
    bool is_equal = found != NULL && found->target == target && bl_kernel_equal(&found->kernel, kernel);
    if (is_equal)
        found->users++;
    bl_unlock(BL_LOCK_KERNELS);
    if (is_equal)
        return found;
    entry *created = bl_allocate(sizeof *created);
    if (created != NULL) {
        *created = (entry){.key = key, .target = target, .users = 1};
        memcpy(&created->kernel, kernel, sizeof *kernel);
    }
    return created;
}

typedef struct kernel_job {
    const bl_kernel *kernel;
    bool verify;
    bl_object *object;
    bl_module module;
} kernel_job;

static bl_status emit_and_compile(void *context, bl_error *error) {
    kernel_job *job = context;
    bl_emit_kernel(&job->module, job->kernel, FUNCTION_NAME);
    bl_effort effort = job->kernel->is_tiny ? BL_EFFORT_QUICK : BL_EFFORT_FULL;
    return job->verify || bl_dump_wants_code()
               ? bl_module_compile(&job->module, effort, job->verify, job->object, error)
               : bl_module_compile_cached(&job->module, effort, job->object, error);
}

static bl_status make_object(const entry *pending, bool verify, bl_object *object, bl_error *error) {
    kernel_job job = {.kernel = &pending->kernel, .verify = verify, .object = object};
    bl_status status = bl_module_create(&job.module, pending->target, error);
    if (status == BL_OK)
        status = bl_module_work(&job.module, emit_and_compile, &job, error);
    bl_module_destroy(&job.module);
    return status;
}

static bl_status compile_entry(entry *pending, bool verify, bl_error *error) {
    bl_object object;
    BL_TRY(make_object(pending, verify, &object, error));
    bl_status status = bl_code_load(&object, FUNCTION_NAME, &pending->code, &pending->function, error);
    char name[BL_KERNEL_NAME_BYTES];
    if (status == BL_OK)
        bl_perf_map_add(object.bytes, (uintptr_t)pending->function, bl_kernel_name(&pending->kernel, name));
    bl_free(object.bytes);
    if (status != BL_OK)
        return status;
    /* If it cannot be listed, it is just not shared. */
    bl_lock(BL_LOCK_KERNELS);
    if (bl_map_get(&loaded, pending->key) == NULL)
        bl_map_set(&loaded, pending->key, pending);
    bl_unlock(BL_LOCK_KERNELS);
    return BL_OK;
}

typedef struct batch {
    entry **pending;
    size_t count;
    bool verify;
    atomic_size_t next;
    atomic_bool has_failed;
    bl_error error; /* Written by the first to fail. */
} batch;

static void *compile_batch(void *argument) {
    batch *work = argument;
    for (size_t index;
         !atomic_load(&work->has_failed) && (index = atomic_fetch_add(&work->next, 1)) < work->count;) {
        bl_error error;
        if (compile_entry(work->pending[index], work->verify, &error) != BL_OK &&
            !atomic_exchange(&work->has_failed, true))
            work->error = error;
    }
    return NULL;
}

static size_t count_helpers(size_t kernel_count) {
    if (kernel_count < 2 || bl_dump_wants_code())
        return 0;
    int cpus = bl_usable_cpus()->count;
    size_t count = cpus < MOST_THREADS ? (size_t)cpus : MOST_THREADS;
    count = (count < kernel_count ? count : kernel_count) - 1;
    while (count > 0 && !bl_headroom_allows_threads(count, THREAD_STACK_BYTES))
        count /= 2;
    return count;
}

static void compile_in_parallel(batch *work) {
    pthread_t helpers[MOST_THREADS];
    size_t wanted = count_helpers(work->count), started = 0;
    while (started < wanted && bl_start_thread(&helpers[started], THREAD_STACK_BYTES, compile_batch, work))
        started++;
    compile_batch(work);
    while (started > 0)
        pthread_join(helpers[--started], NULL);
}

/* Longest first, so that the threads finish together. */
static int compare_efforts(const void *left, const void *right) {
    return bl_kernel_effort(&(*(entry *const *)right)->kernel) -
           bl_kernel_effort(&(*(entry *const *)left)->kernel);
}

bl_status bl_load_kernels(bl_plan *plan, bl_kernel *const *kernels, size_t count, const bl_target *target,
                          bool verify, bl_error *error) {
    plan->table.functions =
        (bl_function *)bl_arena_allocate(&plan->arena, count * sizeof *plan->table.functions);
    /* The second half lists those still to compile. */
    plan_code *held =
        plan->table.functions != NULL ? bl_allocate(sizeof *held + 2 * count * sizeof(entry *)) : NULL;
    if (held == NULL)
        return bl_fail(error, BL_OUT_OF_MEMORY, "no memory to load kernels");
    plan->code = held;
    plan->release_code = release_plan_code;
    batch work = {.pending = held->entries + count, .verify = verify};
    for (; held->count < count; held->count++) {
        entry *taken = take_entry(kernels[held->count], target);
        if (taken == NULL)
            return bl_fail(error, BL_OUT_OF_MEMORY, "no memory to load a kernel");
        held->entries[held->count] = taken;
        if (taken->code == NULL)
            work.pending[work.count++] = taken;
    }
    qsort((void *)work.pending, work.count, sizeof(entry *), compare_efforts);
    compile_in_parallel(&work);
    if (atomic_load(&work.has_failed))
        return bl_fail(error, work.error.status, "%s", work.error.message);
    for (size_t index = 0; index < count; index++)
        plan->table.functions[index] = held->entries[index]->function;
    return BL_OK;
}
