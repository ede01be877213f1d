/* The opcodes that CPython 3.13 added or changed. */
#include "frontend/python/cpython/bytecode/opcodes.h"

static void past_two(bl_opcode *row) {
    row->argument += 2;
}

static void comparison(bl_opcode *row) {
    enum { GIVES_TRUTH = 16 };
    row->gives_truth = row->argument & GIVES_TRUTH;
    row->argument >>= 5;
    bl_adjust_comparison(row);
}

static void convert_value(bl_opcode *row) {
    static const char *const converters[] = {"builtins:str", "builtins:str", "builtins:repr",
                                             "builtins:ascii"};
    row->function = converters[row->argument & 3];
}

const bl_opcode bl_opcodes_313[] = {
    BL_PLAIN(LOAD_FAST_LOAD_FAST, LOAD_TWO, BL_DISCARD, NUMBER, 0),
    BL_PLAIN(STORE_FAST_LOAD_FAST, STORE_AND_LOAD, BL_DISCARD, NUMBER, 0),
    BL_PLAIN(STORE_FAST_STORE_FAST, STORE_TWO, BL_DISCARD, NUMBER, 0),
    BL_PLAIN(CALL_KW, CALL, BL_PUSH, NUMBER, 2, .joins = BL_DO_CONSTANT, .adjust = bl_adjust_call),
    BL_PLAIN(SET_FUNCTION_ATTRIBUTE, MAKE_FUNCTION, BL_PUSH, NUMBER, 1, .joins = BL_DO_MAKE_FUNCTION),

    BL_APPLY(FOR_ITER, "brushless._native:advance", (BL_AT_TOP), BL_ITERATE, FORWARD, 0, .adjust = past_two),
    BL_APPLY(COMPARE_OP, NULL, (BL_AT_SECOND, BL_AT_TOP), BL_PUSH, NUMBER, 2, .adjust = comparison),
    BL_APPLY(TO_BOOL, "operator:truth", (BL_AT_TOP), BL_PUSH, NUMBER, 1),
    BL_APPLY(CONVERT_VALUE, NULL, (BL_AT_TOP), BL_PUSH, NUMBER, 1, .adjust = convert_value),

    BL_STUB(FORMAT_SIMPLE, ".statements:format_value", NUMBER, 1, 1),
    BL_STUB(FORMAT_WITH_SPEC, ".statements:format_value", NUMBER, 1, 2),
    /* The callable fills the place of the NULL above it too. */
    BL_STUB(DICT_MERGE, ".statements:merge_keywords", NUMBER, 1, 2,
            .operands = {BL_AT_FIFTH, BL_AT_FIFTH, BL_AT_THIRD, BL_AT_SECOND, BL_AT_TOP},
            .adjust = bl_adjust_merge),
    {0},
};
