#include "frontend/c/thread.h"

#include <stdarg.h>

#include "frontend/c/recording.h"

static _Thread_local bl_thread this_thread;

bl_thread *bl_this_thread(void) {
    return &this_thread;
}

const char *bl_last_error(void) {
    return this_thread.last_error.message;
}

bl_status bl_report(const bl_error *error) {
    this_thread.last_error = *error;
    return error->status;
}

bl_status bl_fail_scope(const bl_error *error) {
    bl_thread *thread = &this_thread;
    if (thread->scope_status != BL_OK)
        return thread->scope_status;
    if (thread->scope_depth > 0) {
        thread->scope_status = error->status;
        thread->failed_scope = thread->scope_depth;
    }
    /* Even if the function carries on, no guard says that it would fail the same way again. */
    if (thread->recording != NULL && thread->recording->failure.status == BL_OK)
        thread->recording->failure = *error;
    return bl_report(error);
}

#define FORMAT_ERROR(error, format)                                                                          \
    do {                                                                                                     \
        va_list arguments;                                                                                   \
        va_start(arguments, format);                                                                         \
        (void)vsnprintf((error).message, sizeof(error).message, format, arguments);                          \
        va_end(arguments);                                                                                   \
    } while (0)

bl_status bl_report_new(bl_status status, const char *format, ...) {
    bl_error error = {.status = status};
    FORMAT_ERROR(error, format);
    return bl_report(&error);
}

bl_status bl_fail_scope_new(bl_status status, const char *format, ...) {
    bl_error error = {.status = status};
    FORMAT_ERROR(error, format);
    return bl_fail_scope(&error);
}

void bl_begin(void) {
    this_thread.scope_depth++;
    this_thread.has_lacked_scope = false;
}

bl_status bl_end_scopes(int depth) {
    bl_thread *thread = &this_thread;
    while (thread->temporaries != NULL && thread->temporaries->scope > depth) {
        bl_handle *handle = thread->temporaries;
        thread->temporaries = handle->next_temporary;
        handle->is_released = true;
        bl_handle_drop(handle);
    }
    bl_status status = thread->scope_status;
    if (thread->failed_scope > depth)
        thread->scope_status = BL_OK;
    thread->scope_depth = depth;
    return status;
}

void bl_return_to_scope(void *depth) {
    bl_end_scopes(*(const int *)depth);
}

bl_status bl_end(void) {
    const bl_c_recording *recording = this_thread.recording;
    if (this_thread.scope_depth <= (recording != NULL ? recording->scope : 0))
        return bl_fail_scope_new(BL_INVALID_ARGUMENT, "bl_end has no bl_begin to match");
    return bl_end_scopes(this_thread.scope_depth - 1);
}
