/* What belongs to a thread: its scopes, its modes and its last error. */
#ifndef BL_FRONTEND_C_THREAD_H
#define BL_FRONTEND_C_THREAD_H

#include "include/brushless.h"
#include "support/status.h"

enum { BL_MAX_MODES = 64 };

typedef struct bl_thread {
    /* What a check reads. Modes below the floor are hidden while a C function is called. */
    int mode_count, mode_floor;
    const bl_mode *modes[BL_MAX_MODES];

    struct bl_c_recording *recording; /* NULL unless a function is being traced. */
    int scope_depth, failed_scope;
    bl_status scope_status;
    bool has_lacked_scope;  /* An operator has given NULL for that, and the next ones are given the NULL. */
    bl_handle *temporaries; /* Newest first. */
    bl_error last_error;
} bl_thread;

bl_thread *bl_this_thread(void);

/* Makes this the thread's last error, and returns its status. */
bl_status bl_report(const bl_error *error);
/* The same, and fails the innermost scope. */
bl_status bl_fail_scope(const bl_error *error);
bl_status bl_report_new(bl_status status, const char *format, ...) __attribute__((format(printf, 2, 3)));
bl_status bl_fail_scope_new(bl_status status, const char *format, ...) __attribute__((format(printf, 2, 3)));
/* Ends scopes until `depth` are left, and returns the first failure among them. */
bl_status bl_end_scopes(int depth);
/* The same as an action for BL_FINALLY. `depth` points to an int. */
void bl_return_to_scope(void *depth);

#endif
