/* What each instruction does when nothing is recorded. */
#ifndef BL_FRONTEND_PYTHON_INTERPRETER_EXECUTE_H
#define BL_FRONTEND_PYTHON_INTERPRETER_EXECUTE_H

#include "frontend/python/interpreter/interpreter.h"

/* Moves the top frame onto its current instruction, and returns that. */
static inline const bl_instruction *bl_begin_instruction(bl_activation *activation) {
    const bl_instruction *instruction = bl_current_instruction(activation);
    bl_frame_set_unit(activation->frame, instruction->unit);
    return instruction;
}

/* Its deepest input, or NULL. What a RETURN returns. */
static inline PyObject *bl_instruction_input(const bl_frame *frame, const bl_instruction *instruction) {
    if (instruction->input_count > 0)
        return bl_frame_peek(frame, instruction->input_count);
    return instruction->operation == BL_DO_RETURN ? instruction->object : NULL;
}

/* The call that the current APPLY, STUB or CALL makes, which is good until the interpreter moves on. For a
 * CALL_UNPACKED the arguments are the iterable, and the keywords or NULL. */
bl_call bl_instruction_call(bl_interpreter *interpreter);

/* Computes the outcome of the current instruction. */
bl_step bl_execute(bl_interpreter *interpreter);

/* Runs a call, and the Python that it calls, in the interpreter. */
PyObject *bl_interpret(const bl_call *call);

#endif
