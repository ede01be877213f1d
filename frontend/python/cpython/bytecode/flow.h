/* Questions about the control flow of one code object. */
#ifndef BL_FRONTEND_PYTHON_CPYTHON_BYTECODE_FLOW_H
#define BL_FRONTEND_PYTHON_CPYTHON_BYTECODE_FLOW_H

#include "frontend/python/cpython/bytecode/bytecode.h"

/* Fills in what each instruction loads and stores, and the updates that they form. */
void bl_find_updates(bl_bytecode *bytecode);
/* Whether the instruction at this offset is a branch with one way that can come back to it, and one that
 * cannot. */
bool bl_can_leave_loop(const bl_bytecode *bytecode, int offset);
/* Where the innermost `except` clause around it begins, or BL_NO_HANDLER. */
int bl_except_clause_of(const bl_bytecode *bytecode, int offset);

#endif
