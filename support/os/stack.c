#include "support/os/stack.h"

#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

bl_stack_extent bl_thread_stack(void) {
    pthread_attr_t attributes;
    void *lowest = NULL;
    size_t bytes = 0;
    if (pthread_getattr_np(pthread_self(), &attributes) == 0) {
        (void)pthread_attr_getstack(&attributes, &lowest, &bytes);
        (void)pthread_attr_destroy(&attributes);
    }
    return (bl_stack_extent){(uintptr_t)lowest, bytes};
}

/* The kernel reads the new signal mask, and so grows the stack, before it refuses the operation. Where our
 * own read would fault, it only returns an error. */
void bl_extend_stack(size_t bytes) {
    enum { NO_OPERATION = -1, MASK_BYTES = 8 };
    (void)syscall(SYS_rt_sigprocmask, NO_OPERATION, (uintptr_t)__builtin_frame_address(0) - bytes, NULL,
                  MASK_BYTES);
}
