/* The opcodes that CPython 3.12 added or changed. */
#include "frontend/python/cpython/bytecode/opcodes.h"

/* The end of a loop or a delegation jumps over the instructions that would pop what it leaves. */
static void adjust_past_one(bl_opcode *row) {
    row->argument++;
}

static void comparison(bl_opcode *row) {
    row->argument >>= 4;
    bl_adjust_comparison(row);
}

static void super_attribute(bl_opcode *row) {
    enum { HAS_ARGUMENTS = 2 };
    row->stub_argument = row->argument & HAS_ARGUMENTS;
    if (row->stub_argument == 0)
        row->polyfill = ".statements:implicit_super_attribute";
    bl_adjust_callable(row);
    row->argument >>= 1;
}

static void intrinsic(bl_opcode *row) {
    enum { STOP_ITERATION_ERROR = 3, UNARY_POSITIVE = 5, LIST_TO_TUPLE = 6 };
    /* The interpreter replaces a StopIteration itself, when it leaves a generator. */
    if (row->argument == STOP_ITERATION_ERROR)
        *row = (bl_opcode)BL_PLAIN(CALL_INTRINSIC_1, RERAISE, BL_DISCARD, NUMBER, 1);
    else if (row->argument == UNARY_POSITIVE)
        *row = (bl_opcode)BL_APPLY(CALL_INTRINSIC_1, "operator:pos", (BL_AT_TOP), BL_PUSH, NUMBER, 1);
    else if (row->argument == LIST_TO_TUPLE)
        *row = (bl_opcode)BL_APPLY(CALL_INTRINSIC_1, "builtins:tuple", (BL_AT_TOP), BL_PUSH, NUMBER, 1);
}

const bl_opcode bl_opcodes_312[] = {
    BL_PLAIN(LOAD_FAST_CHECK, LOAD_LOCAL, BL_PUSH, NUMBER, 0),
    BL_PLAIN(LOAD_FAST_AND_CLEAR, TAKE_LOCAL, BL_DISCARD, NUMBER, 0),
    BL_PLAIN(RETURN_CONST, RETURN, BL_DISCARD, CONSTANT, 0),
    BL_PLAIN(SEND, SEND, BL_DELEGATE, FORWARD, 1, .adjust = adjust_past_one),
    /* These two are jumped over, and only throw(), which CPython runs, has work for the third. */
    BL_PLAIN(END_SEND, NOTHING, BL_DISCARD, NUMBER, 0),
    BL_PLAIN(END_FOR, NOTHING, BL_DISCARD, NUMBER, 0),
    BL_PLAIN(CLEANUP_THROW, RERAISE, BL_DISCARD, NUMBER, 1),

    BL_APPLY(FOR_ITER, "brushless._native:advance", (BL_AT_TOP), BL_ITERATE, FORWARD, 0,
             .adjust = adjust_past_one),
    BL_APPLY(COMPARE_OP, NULL, (BL_AT_SECOND, BL_AT_TOP), BL_PUSH, NUMBER, 2, .adjust = comparison),
    BL_APPLY(LOAD_ATTR, "builtins:getattr", (BL_AT_TOP, BL_AT_OBJECT), BL_PUSH, NAME, 1,
             .adjust = bl_adjust_callable),
    BL_APPLY(POP_JUMP_IF_TRUE, "operator:truth", (BL_AT_TOP), BL_JUMP_IF_TRUE, FORWARD, 1),
    BL_APPLY(POP_JUMP_IF_FALSE, "operator:truth", (BL_AT_TOP), BL_JUMP_IF_FALSE, FORWARD, 1),
    BL_APPLY(POP_JUMP_IF_NONE, "operator:is_", (BL_AT_TOP, BL_AT_OBJECT), BL_JUMP_IF_TRUE, FORWARD, 1),
    BL_APPLY(POP_JUMP_IF_NOT_NONE, "operator:is_", (BL_AT_TOP, BL_AT_OBJECT), BL_JUMP_IF_FALSE, FORWARD, 1),

    BL_STUB(BINARY_SLICE, ".statements:get_slice", NUMBER, 1, 3),
    BL_STUB(STORE_SLICE, ".statements:set_slice", NUMBER, 0, 4),
    BL_STUB(LOAD_SUPER_ATTR, ".statements:super_attribute", NAME, 1, 3, .adjust = super_attribute),
    BL_STUB(CALL_INTRINSIC_1, ".statements:run_unrecorded", NUMBER, 1, 1, .adjust = intrinsic),
    BL_STUB(CALL_INTRINSIC_2, ".statements:run_unrecorded", NUMBER, 1, 2),
    {0},
};
