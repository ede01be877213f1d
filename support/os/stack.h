/* The calling thread's stack. */
#ifndef BL_SUPPORT_OS_STACK_H
#define BL_SUPPORT_OS_STACK_H

#include <stddef.h>
#include <stdint.h>

typedef struct bl_stack_extent {
    uintptr_t lowest;
    size_t bytes;
} bl_stack_extent;

/* Zeros if the system does not say. */
bl_stack_extent bl_thread_stack(void);
/* Maps so many bytes below the caller's frame, if it can. The main thread's stack grows as it is used, and
 * the process dies if there is no address space for that. */
void bl_extend_stack(size_t bytes);

#endif
