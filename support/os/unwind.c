/* An exception runs the compiler's cleanups. longjmp does not, but glibc's calls the handlers that are
 * registered here for the frames that it skips. Ending a thread does both. */
#include "support/os/unwind.h"

#include <stddef.h>

/* Part of glibc's ABI, though its headers no longer declare them. */
void _pthread_cleanup_push(struct _pthread_cleanup_buffer *link, void (*handler)(void *), void *argument);
void _pthread_cleanup_pop(struct _pthread_cleanup_buffer *link, int should_run);

static void run_action(void *argument) {
    bl_finally *finally = argument;
    void (*action)(void *) = finally->action;
    finally->action = NULL;
    action(finally->argument);
}

void bl_finally_arm(bl_finally *finally, void (*action)(void *argument), void *argument) {
    finally->action = action;
    finally->argument = argument;
    _pthread_cleanup_push(&finally->link, run_action, finally);
}

void bl_finally_run(bl_finally *finally) {
    if (finally->action != NULL)
        _pthread_cleanup_pop(&finally->link, 1);
}

int bl_defer_cancellation(void) {
    int state;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &state);
    return state;
}

void bl_restore_cancellation(const int *state) {
    pthread_setcancelstate(*state, NULL);
}
