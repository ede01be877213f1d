#include "codegen/llvm/headroom.h"

#include <stdatomic.h>

#include "support/os/address_space.h"

enum {
    /* To give a thread a new heap, glibc's malloc maps this much for a moment, and keeps half. */
    NEW_HEAP_BYTES = 128 << 20,
    /* Starting LLVM, building any one kernel, compiling a small one, and the stack that they use. */
    SMALL_TASK_BYTES = 32 << 20,
};

static atomic_size_t claimed_bytes;

bl_status bl_headroom_claim(bl_headroom *headroom, size_t bytes, bl_error *error) {
    bl_headroom_release(headroom);
    bytes += NEW_HEAP_BYTES + SMALL_TASK_BYTES;
    headroom->bytes = bytes;
    if (bl_has_address_space(atomic_fetch_add(&claimed_bytes, bytes) + bytes))
        return BL_OK;
    bl_headroom_release(headroom);
    return bl_fail(error, BL_OUT_OF_MEMORY, "no memory to compile: it takes %zu MB of free address space",
                   bytes >> 20);
}

void bl_headroom_release(bl_headroom *headroom) {
    atomic_fetch_sub(&claimed_bytes, headroom->bytes);
    headroom->bytes = 0;
}

bool bl_headroom_allows_threads(size_t count, size_t stack_bytes) {
    size_t claims = atomic_load(&claimed_bytes) + (count + 1) * 2 * NEW_HEAP_BYTES;
    return bl_has_address_space(claims + count * (NEW_HEAP_BYTES + stack_bytes));
}
