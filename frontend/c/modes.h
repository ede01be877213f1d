/* The thread's stack of modes, which a trace replaces with a symbolic one. */
#ifndef BL_FRONTEND_C_MODES_H
#define BL_FRONTEND_C_MODES_H

#include "frontend/c/handle.h"
#include "frontend/trace/mode_stack.h"

extern const bl_real_modes bl_c_real_modes;

/* Pops the innermost mode, from whichever stack is in use. NULL if there is none. */
const bl_mode *bl_take_mode(void);

#endif
