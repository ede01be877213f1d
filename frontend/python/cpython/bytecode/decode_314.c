/* The opcodes that CPython 3.14 added or changed. */
#include "frontend/python/cpython/bytecode/opcodes.h"

#include "support/memory.h"
#include "support/status.h"

static void binary_operator(bl_opcode *row) {
    enum { SUBSCRIPT = 26 };
    if (row->argument != SUBSCRIPT)
        bl_adjust_binary_operator(row);
}

static void common_constant(bl_opcode *row) {
    static const char *const constants[] = {"builtins:AssertionError", "builtins:NotImplementedError",
                                            "builtins:tuple", "builtins:all", "builtins:any"};
    row->object = constants[(size_t)row->argument % BL_COUNT_OF(constants)];
}

static void special_method(bl_opcode *row) {
    static const char *const names[] = {"__enter__", "__exit__", "__aenter__", "__aexit__"};
    row->text = names[(size_t)row->argument % BL_COUNT_OF(names)];
}

static void build_interpolation(bl_opcode *row) {
    row->input_count += row->argument & 1;
}

const bl_opcode bl_opcodes_314[] = {
    BL_PLAIN(NOT_TAKEN, NOTHING, BL_DISCARD, NUMBER, 0),
    BL_PLAIN(POP_ITER, NOTHING, BL_DISCARD, NUMBER, 1),
    BL_PLAIN(LOAD_SMALL_INT, CONSTANT, BL_PUSH, SMALL_INT, 0),
    BL_PLAIN(LOAD_COMMON_CONSTANT, CONSTANT, BL_PUSH, NUMBER, 0, .adjust = common_constant),
    BL_PLAIN(LOAD_FAST_BORROW, LOAD_LOCAL, BL_PUSH, NUMBER, 0),
    BL_PLAIN(LOAD_FAST_BORROW_LOAD_FAST_BORROW, LOAD_TWO, BL_DISCARD, NUMBER, 0),
    BL_PLAIN(LOAD_SPECIAL, LOAD_SPECIAL, BL_PUSH, NUMBER, 1, .pushes_null = true, .adjust = special_method),
    BL_PLAIN(CALL_FUNCTION_EX, CALL_UNPACKED, BL_PUSH, NUMBER, 4),

    BL_APPLY(BINARY_OP, "operator:getitem", (BL_AT_SECOND, BL_AT_TOP), BL_PUSH, NUMBER, 2,
             .adjust = binary_operator),
    BL_APPLY(WITH_EXCEPT_START, "brushless._native:exit_with_error", (BL_AT_FIFTH, BL_AT_FOURTH, BL_AT_TOP),
             BL_PUSH, NUMBER, 0),

    BL_STUB(BUILD_INTERPOLATION, ".statements:run_unrecorded", NUMBER, 1, 2, .adjust = build_interpolation),
    BL_STUB(BUILD_TEMPLATE, ".statements:run_unrecorded", NUMBER, 1, 2),
    {0},
};
