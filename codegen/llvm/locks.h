/* The locks on what all compilations share. A thread that holds two has taken them in this order. A fork
 * waits for all, so its child finds them free. */
#ifndef BL_CODEGEN_LLVM_LOCKS_H
#define BL_CODEGEN_LLVM_LOCKS_H

typedef enum bl_lock_name {
    BL_LOCK_KERNELS,
    BL_LOCK_MACHINES,
    BL_LOCK_JIT,
    BL_LOCK_NEW_HANDLER,
    BL_LOCK_COUNT
} bl_lock_name;

void bl_lock(bl_lock_name name);
void bl_unlock(bl_lock_name name);

#endif
