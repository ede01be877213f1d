#include "codegen/llvm/escape.h"

#include <llvm-c/ErrorHandling.h>
#include <pthread.h>
#include <setjmp.h>
#include <stdatomic.h>

#include "codegen/llvm/locks.h"
#include "support/os/float_mode.h"
#include "support/os/stack.h"

enum { LLVM_STACK_BYTES = 512 << 10 };

/* C++ functions, by their names in the Itanium ABI. LLVM allocates both with `new` and with malloc, each has
 * its own handler, and the C interface reaches neither. */
typedef void (*new_handler)(void);
new_handler set_new_handler(new_handler handler) __asm__("_ZSt15set_new_handlerPFvvE");
new_handler get_new_handler(void) __asm__("_ZSt15get_new_handlerv");
_Noreturn void throw_bad_alloc(void) __asm__("_ZSt17__throw_bad_allocv");
void install_bad_alloc_handler(void (*handler)(void *, const char *, bool), void *context) __asm__(
    "_ZN4llvm31install_bad_alloc_error_handlerEPFvPvPKcbES0_");

typedef struct escape {
    jmp_buf jump;
    bl_status status;
    bl_error *error;
} escape;

/* The thread's innermost escape. It is no _Thread_local, whose first use on a thread may allocate. */
static pthread_key_t current_escape;
static bool has_key;
static atomic_bool has_run_out_of_memory;
static _Atomic new_handler programs_new_handler;
static int task_count; /* Under BL_LOCK_NEW_HANDLER. */

static void escape_fatal_error(const char *reason) {
    escape *target = pthread_getspecific(current_escape);
    if (target == NULL)
        return;
    target->status = bl_fail(target->error, BL_INTERNAL_ERROR, "LLVM failed: %s", reason);
    longjmp(target->jump, 1);
}

static void escape_failed_allocation(void) {
    escape *target = pthread_getspecific(current_escape);
    if (target == NULL)
        return;
    atomic_store(&has_run_out_of_memory, true);
    target->status = bl_fail(target->error, BL_OUT_OF_MEMORY, "memory ran out while LLVM was at work");
    longjmp(target->jump, 1);
}

static void handle_failed_malloc(void *context, const char *reason, bool wants_diagnostics) {
    (void)context, (void)reason, (void)wants_diagnostics;
    escape_failed_allocation();
    throw_bad_alloc();
}

/* The handler is the whole process's, so for other threads it does what would have been done without it. */
static void handle_failed_new(void) {
    escape_failed_allocation();
    new_handler handler = atomic_load(&programs_new_handler);
    if (handler == NULL)
        throw_bad_alloc();
    handler();
}

static void take_new_handler(void) {
    bl_lock(BL_LOCK_NEW_HANDLER);
    if (task_count++ == 0) {
        new_handler found = set_new_handler(handle_failed_new);
        if (found != handle_failed_new)
            atomic_store(&programs_new_handler, found);
    }
    bl_unlock(BL_LOCK_NEW_HANDLER);
}

/* One that the program has set meanwhile stays. */
static void return_new_handler(void) {
    bl_lock(BL_LOCK_NEW_HANDLER);
    if (--task_count == 0 && get_new_handler() == handle_failed_new)
        (void)set_new_handler(atomic_load(&programs_new_handler));
    bl_unlock(BL_LOCK_NEW_HANDLER);
}

static void install_handlers(void) {
    has_key = pthread_key_create(&current_escape, NULL) == 0;
    if (!has_key)
        return;
    LLVMInstallFatalErrorHandler(escape_fatal_error);
    install_bad_alloc_handler(handle_failed_malloc, NULL);
}

static bl_status run_or_escape(escape *here, bl_llvm_task task, void *context, bool *has_escaped) {
    if (setjmp(here->jump) == 0)
        return task(context, here->error);
    *has_escaped = true;
    return here->status;
}

bl_status bl_run_llvm_task(bl_llvm_task task, void *context, bool *has_escaped, bl_error *error) {
    if (atomic_load(&has_run_out_of_memory))
        return bl_fail(error, BL_OUT_OF_MEMORY, "LLVM has run out of memory, and cannot be used again");
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, install_handlers);
    escape here = {.error = error}, *outer = has_key ? pthread_getspecific(current_escape) : NULL;
    if (!has_key || pthread_setspecific(current_escape, &here) != 0)
        return bl_fail(error, BL_OUT_OF_MEMORY, "no thread-local storage to compile");
    BL_USE_IEEE_FLOAT_MODE();
    bl_extend_stack(LLVM_STACK_BYTES);
    take_new_handler();
    bl_status status = run_or_escape(&here, task, context, has_escaped);
    return_new_handler();
    (void)pthread_setspecific(current_escape, outer);
    return status;
}
