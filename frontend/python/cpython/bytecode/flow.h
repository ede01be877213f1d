/* Questions about the control flow of one code object. */
#ifndef BL_FRONTEND_PYTHON_CPYTHON_BYTECODE_FLOW_H
#define BL_FRONTEND_PYTHON_CPYTHON_BYTECODE_FLOW_H

#include "frontend/python/cpython/bytecode/bytecode.h"

/* Fills in what each instruction loads and stores, and the updates that they form. */
void bl_find_updates(bl_bytecode *bytecode);
/* Whether the instruction at this offset is a branch with one way that can come back to it, and one that
 * cannot. */
bool bl_can_leave_loop(const bl_bytecode *bytecode, int offset);
/* Whether the code can go on from this offset to an instruction that has had any. */
bool bl_may_reach_tensor_work(const bl_bytecode *bytecode, int offset);
/* Whether the result of the instruction at this offset decides a branch of which just one way can only raise,
 * as in `assert`. If so, `*truth` is the result that goes that way. */
bool bl_finds_raising_truth(const bl_bytecode *bytecode, int offset, bool *truth);
/* Whether the instruction at this offset is a call that is a whole statement. */
bool bl_discards_result(const bl_bytecode *bytecode, int offset);

/* Whether the code can read this local variable, from this offset on, before it assigns to it. A cell counts
 * as read. Reads through the frame, such as that of `locals()`, do not. */
bool bl_is_live(const bl_bytecode *bytecode, int offset, int slot);

typedef enum bl_clause_kind {
    BL_EXCEPT_CLAUSE,
    BL_ANY_CLAUSE, /* Also a `finally`, or the exit of a `with`. */
    BL_CLAUSE_KIND_COUNT,
} bl_clause_kind;

/* Where the innermost such clause around it begins, or BL_NO_HANDLER. */
int bl_clause_of(const bl_bytecode *bytecode, int offset, bl_clause_kind kind);

/* Whether an exception that is raised at this offset leaves the frame, and runs nothing on its way but the
 * tests of `except` clauses. Those may only name globals, and `misses` must hold for each name. */
bool bl_passes_all_handlers(const bl_bytecode *bytecode, int offset,
                            bool (*misses)(void *context, PyObject *name), void *context);
/* For a load of an attribute that is stored further on, with no branch between: the local variable that
 * already holds the object to which it is stored. Otherwise -1. */
int bl_holder_of_next_store(const bl_bytecode *bytecode, const bl_instruction *load);

#endif
