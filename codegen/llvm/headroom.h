/* LLVM cannot be used again once an allocation has failed in it (escape.h). So it is entered only while there
 * is ample address space for all the threads that are in it. */
#ifndef BL_CODEGEN_LLVM_HEADROOM_H
#define BL_CODEGEN_LLVM_HEADROOM_H

#include <stdbool.h>
#include <stddef.h>

#include "support/status.h"

/* What one thread has claimed. It starts zeroed. */
typedef struct bl_headroom {
    size_t bytes;
} bl_headroom;

/* Replaces the claim by one for a task that needs `bytes` more than a small one does. */
bl_status bl_headroom_claim(bl_headroom *headroom, size_t bytes, bl_error *error);
void bl_headroom_release(bl_headroom *headroom);
/* Whether so many new threads could start, and all make their claims beside the caller's. */
bool bl_headroom_allows_threads(size_t count, size_t stack_bytes);

#endif
