/* What each instruction does when it runs for real. */
#ifndef BL_INTERPRETER_EXECUTE_H
#define BL_INTERPRETER_EXECUTE_H

#include "frontend/python/interpreter/machine.h"

/* Moves the top frame onto its current instruction, and returns that. */
static inline const bl_instruction *bl_begin_instruction(bl_activation *activation) {
    const bl_instruction *instruction = bl_current_instruction(activation);
    bl_frame_set_unit(activation->frame, instruction->unit);
    return instruction;
}

/* The call that an APPLY, BORROWED or CALL instruction makes. It may point into `scratch`. */
bl_call bl_instruction_call(bl_frame *frame, const bl_instruction *instruction,
                            PyObject *scratch[BL_MAX_PATTERN]);

/* Computes the outcome of the current instruction. */
bl_step bl_execute(bl_machine *machine);

/* Runs a call, and the Python that it calls, in the interpreter. */
PyObject *bl_interpret(const bl_call *call);

#endif
