/* The symbolic mode stack. While a segment is recorded the thread's real stack is empty, so no mode sees
 * the compiler's own calls. A mode is whatever pointer the frontend uses for it. */
#ifndef BL_FRONTEND_TRACE_MODE_STACK_H
#define BL_FRONTEND_TRACE_MODE_STACK_H

#include "support/memory.h"

/* The frontend's real stack. `pop` gives up the stack's reference, and `push` takes one over. */
typedef struct bl_real_modes {
    size_t (*count)(void);
    void *(*pop)(void);
    void (*push)(void *mode);
} bl_real_modes;

typedef struct bl_mode_stack {
    BL_ARRAY(void *) modes; /* Outermost first. */
    BL_ARRAY(void *) entry; /* Borrowed: as the segment found it, which is what its check must guard. */
} bl_mode_stack;

/* Moves every real mode onto a zeroed stack. False, with nothing moved, when memory ran out. */
bool bl_mode_stack_capture(bl_mode_stack *stack, const bl_real_modes *real);
/* Moves the modes back as they now stand, and leaves the stack zeroed. */
void bl_mode_stack_restore(bl_mode_stack *stack, const bl_real_modes *real);

bool bl_mode_stack_push(bl_mode_stack *stack, void *mode);
/* NULL when it is empty. */
void *bl_mode_stack_pop(bl_mode_stack *stack);

/* The net effect so far, which a cached call replays: pop `pop_count` modes, then push `pushed`. */
typedef struct bl_mode_effect {
    size_t pop_count, push_count;
    void *const *pushed;
} bl_mode_effect;

bl_mode_effect bl_mode_stack_effect(const bl_mode_stack *stack);

#endif
