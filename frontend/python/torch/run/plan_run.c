#include "frontend/python/torch/run/plan_run.h"

#include "frontend/python/cpython/signals.h"
#include "frontend/python/torch/run/profiling.h"
#include "frontend/python/torch/run/threads.h"
#include "support/os/process.h"

enum { MILLISECONDS_BETWEEN_POLLS = 20 };

typedef struct plan_run {
    const bl_tensor_program *program;
    const int64_t *symbols;
    PyThreadState *suspended; /* While the GIL is released. */
    bl_storage_holds *holds;
    bl_signal_policy *policy;
    PyObject **draws;
    int64_t last_poll;
    /* The caller's own, which comes after the poll. */
    bl_status (*prepare_step)(void *preparer, size_t index, bl_error *error);
    void *preparer;
} plan_run;

static void *allocate_arena(void *context, size_t bytes) {
    bl_tensor_handle *handle = (bl_tensor_handle *)context;
    *handle = bl_allocate_bytes((int64_t)bytes);
    return *handle != NULL ? (**handle)->storage->data : NULL;
}

static void release_arena(void *context, void *memory) {
    (void)memory;
    bl_torch.release(*(bl_tensor_handle *)context);
}

static void take_gil(plan_run *run) {
    if (run->suspended != NULL)
        PyEval_RestoreThread(run->suspended);
}

static void return_gil(plan_run *run) {
    if (run->suspended != NULL)
        run->suspended = PyEval_SaveThread();
}

static bl_status call_host(void *context, int call, void *const *operands, void *const *results,
                           int result_count, bl_error *error) {
    plan_run *run = context;
    take_gil(run);
    bool succeeded = bl_host_step_run(run->program->host_steps[call], run->symbols, operands, results,
                                      result_count, run->draws);
    return_gil(run);
    return succeeded ? BL_OK
                     : bl_fail(error, BL_HOST_CALL_FAILED, "host call %d failed, or its result changed shape",
                               call);
}

/* Once an input has been written for good, the plan must finish, so handlers wait for its end. The recorder
 * keeps that short. */
static bool is_poll_due(const plan_run *run, size_t step) {
    return bl_signals_are_pending() &&
           bl_coarse_milliseconds() - run->last_poll >= MILLISECONDS_BETWEEN_POLLS &&
           step <= bl_plan_summarize(run->program->plan).undoable_step_count;
}

static bool needs_preparing(const void *context, size_t step) {
    const plan_run *run = context;
    return run->prepare_step != NULL || is_poll_due(run, step);
}

static bl_status answer_signals(const plan_run *run, bool has_finished, bl_error *error) {
    bool goes_on =
        run->policy != NULL ? run->policy->answer(run->policy, has_finished) : bl_signals_deliver();
    return goes_on ? BL_OK : bl_fail(error, BL_HOST_CALL_FAILED, "a signal stopped the plan");
}

static bl_status poll_signals(void *context, size_t step, bl_error *error) {
    plan_run *run = context;
    if (is_poll_due(run, step)) {
        take_gil(run);
        bl_status status = bl_storage_holds_take(run->holds) ? answer_signals(run, false, error) : BL_OK;
        return_gil(run);
        BL_TRY(status);
        run->last_poll = bl_coarse_milliseconds();
    }
    return run->prepare_step != NULL ? run->prepare_step(run->preparer, step, error) : BL_OK;
}

bl_status bl_program_run_plan(const bl_tensor_program *program, bl_run run, bool is_long,
                              bl_storage_holds *holds, bl_signal_policy *policy, PyObject **draws,
                              bl_error *error) {
    bl_host host = {0};
    if (is_long || program->symbol_count > 0)
        bl_lend_threads(&host);
    bl_tensor_handle arena = NULL;
    if (program->is_for_gradients) {
        host.context = (void *)&arena;
        host.allocate = allocate_arena;
        host.release = release_arena;
    }
    plan_run context = {program, run.symbols, NULL, holds, policy, draws, 0, run.prepare_step, run.preparer};
    bool polls =
        (is_long || program->host_step_count > 0) && program->takes_signals && bl_thread_takes_signals();
    if (polls) {
        context.last_poll = bl_coarse_milliseconds();
        run.prepare_step = poll_signals;
        run.needs_preparing = needs_preparing;
        run.preparer = &context;
    }
    run.host = &host;
    run.host_call = call_host;
    run.host_call_context = &context;
    bl_plan_profile profile;
    if (bl_has_profilers())
        bl_plan_profile_begin(&profile, program->plan, &run);
    if (is_long)
        context.suspended = PyEval_SaveThread();
    bl_status status = bl_plan_run(program->plan, &run, error);
    take_gil(&context);
    if (status == BL_OK && polls && program->summary.is_repeatable && bl_signals_are_pending())
        status = answer_signals(&context, true, error);
    if (run.watcher != NULL)
        bl_plan_profile_end(&profile, status == BL_OK);
    return status;
}
