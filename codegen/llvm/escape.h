/* LLVM ends the process on a fatal error, and when an allocation fails. Every use of it is therefore a task,
 * which a jump leaves in those cases. The jump runs no destructor, so what the task was working on is leaked.
 */
#ifndef BL_CODEGEN_LLVM_ESCAPE_H
#define BL_CODEGEN_LLVM_ESCAPE_H

#include <stdbool.h>

#include "support/status.h"

/* It must hold none of our locks while it calls LLVM. It may run other tasks. */
typedef bl_status (*bl_llvm_task)(void *context, bl_error *error);

/* Sets `*has_escaped` after a jump, and leaves it alone otherwise. An allocation can fail while LLVM holds a
 * lock of its own, so after that no task is ever begun again. */
bl_status bl_run_llvm_task(bl_llvm_task task, void *context, bool *has_escaped, bl_error *error);

#endif
