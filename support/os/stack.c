#include "support/os/stack.h"

#include <pthread.h>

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
