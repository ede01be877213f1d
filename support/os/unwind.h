/* Cleaning up when the program's own code does not return to us. */
#ifndef BL_SUPPORT_OS_UNWIND_H
#define BL_SUPPORT_OS_UNWIND_H

#include <pthread.h>

typedef struct bl_finally {
    struct _pthread_cleanup_buffer link;
    void (*action)(void *argument); /* NULL once it has run. */
    void *argument;
} bl_finally;

void bl_finally_arm(bl_finally *finally, void (*action)(void *argument), void *argument);
void bl_finally_run(bl_finally *finally);

/* Calls action(argument) once, however the enclosing block is left: in the normal way, or by a C++ exception,
 * longjmp, pthread_exit or cancellation. The file must be compiled with -fexceptions. */
#define BL_FINALLY(action, argument)                                                                         \
    __attribute__((cleanup(bl_finally_run))) bl_finally finally;                                             \
    bl_finally_arm(&finally, action, argument)

int bl_defer_cancellation(void);
void bl_restore_cancellation(const int *state);

/* The thread cannot be cancelled until the enclosing block ends: for code that holds locks or is in LLVM. */
#define BL_DEFER_CANCELLATION()                                                                              \
    __attribute__((cleanup(bl_restore_cancellation), unused)) const int cancel_state = bl_defer_cancellation()

#endif
