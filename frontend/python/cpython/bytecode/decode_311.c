/* The opcodes of CPython 3.11. */
#include "frontend/python/cpython/bytecode/opcodes.h"

#include "support/memory.h"
#include "support/status.h"

static const char *const binary_operators[] = {
    "operator:add",       "operator:and_",    "operator:floordiv", "operator:lshift", "operator:matmul",
    "operator:mul",       "operator:mod",     "operator:or_",      "operator:pow",    "operator:rshift",
    "operator:sub",       "operator:truediv", "operator:xor",      "operator:iadd",   "operator:iand",
    "operator:ifloordiv", "operator:ilshift", "operator:imatmul",  "operator:imul",   "operator:imod",
    "operator:ior",       "operator:ipow",    "operator:irshift",  "operator:isub",   "operator:itruediv",
    "operator:ixor",
};
static const char *const comparisons[] = {"operator:lt", "operator:le", "operator:eq",
                                          "operator:ne", "operator:gt", "operator:ge"};

void bl_adjust_binary_operator(bl_opcode *row) {
    row->function = binary_operators[(size_t)row->argument % BL_COUNT_OF(binary_operators)];
}

void bl_adjust_comparison(bl_opcode *row) {
    row->function = comparisons[(size_t)row->argument % BL_COUNT_OF(comparisons)];
}

void bl_adjust_call(bl_opcode *row) {
    row->input_count += row->argument;
}

/* The compiler always leaves the target right below what is merged into it. */
void bl_adjust_merge(bl_opcode *row) {
    if (row->argument != 1)
        row->role = BL_ROLE_UNKNOWN;
}

void bl_adjust_callable(bl_opcode *row) {
    row->pushes_null = row->argument & 1;
    row->argument >>= 1;
}

static void identity(bl_opcode *row) {
    if (row->argument != 0)
        row->function = "operator:is_not";
}

static void membership(bl_opcode *row) {
    if (row->argument != 0)
        row->function = "brushless._native:lacks";
}

static void build_slice(bl_opcode *row) {
    if (row->argument == 2)
        *row =
            (bl_opcode)BL_APPLY(BUILD_SLICE, "builtins:slice", (BL_AT_SECOND, BL_AT_TOP), BL_PUSH, NUMBER, 2);
}

static void make_function(bl_opcode *row) {
    row->input_count += __builtin_popcount((unsigned)row->argument);
}

static void call_unpacked(bl_opcode *row) {
    row->input_count += row->argument & 1;
}

static void unpack_with_star(bl_opcode *row) {
    row->output_count += (row->argument & 0xff) + (row->argument >> 8);
}

static void build_dict(bl_opcode *row) {
    row->input_count = 2 * row->argument;
}

static void build_dict_with_keys(bl_opcode *row) {
    row->input_count += row->argument;
}

static void format_value(bl_opcode *row) {
    enum { HAS_SPECIFICATION = 4 };
    row->input_count += (row->argument & HAS_SPECIFICATION) != 0;
}

static void update_dict(bl_opcode *row) {
    row->input_count += row->argument;
    row->output_count = row->argument;
}

static void raise_exception(bl_opcode *row) {
    if (row->argument == 0)
        *row = (bl_opcode)BL_PLAIN(RAISE_VARARGS, RERAISE, BL_DISCARD, NUMBER, 0);
}

/* What is missing occurs only in module and class bodies, which CPython runs. */
const bl_opcode bl_opcodes_311[] = {
    BL_OPCODE(EXTENDED_ARG, EXTENSION, NOTHING, BL_DISCARD, NUMBER, 0),
    BL_OPCODE(PRECALL, PREFIX, NOTHING, BL_DISCARD, NUMBER, 0),
    BL_OPCODE(KW_NAMES, PREFIX, NOTHING, BL_DISCARD, CONSTANT, 0),
    BL_OPCODE(MAKE_CELL, PROLOGUE, MAKE_CELL, BL_DISCARD, NUMBER, 0),
    BL_OPCODE(COPY_FREE_VARS, PROLOGUE, NOTHING, BL_DISCARD, NUMBER, 0),
    BL_OPCODE(RETURN_GENERATOR, PROLOGUE, NOTHING, BL_DISCARD, NUMBER, 0),

    BL_PLAIN(NOP, NOTHING, BL_DISCARD, NUMBER, 0),
    BL_PLAIN(RESUME, NOTHING, BL_DISCARD, NUMBER, 0),
    BL_PLAIN(POP_TOP, NOTHING, BL_DISCARD, NUMBER, 1),
    BL_PLAIN(JUMP_FORWARD, NOTHING, BL_JUMP, FORWARD, 0),
    BL_PLAIN(JUMP_BACKWARD, NOTHING, BL_JUMP, BACKWARD, 0),
    BL_PLAIN(JUMP_BACKWARD_NO_INTERRUPT, NOTHING, BL_JUMP, BACKWARD, 0),
    BL_PLAIN(PUSH_NULL, CONSTANT, BL_PUSH, NUMBER, 0),
    BL_PLAIN(LOAD_CONST, CONSTANT, BL_PUSH, CONSTANT, 0),
    BL_PLAIN(LOAD_ASSERTION_ERROR, CONSTANT, BL_PUSH, NUMBER, 0, .object = "builtins:AssertionError"),
    BL_PLAIN(COPY, COPY, BL_PUSH, NUMBER, 0),
    BL_PLAIN(SWAP, SWAP, BL_DISCARD, NUMBER, 0),
    BL_PLAIN(LOAD_FAST, LOAD_LOCAL, BL_PUSH, NUMBER, 0),
    BL_PLAIN(LOAD_CLOSURE, LOAD_LOCAL, BL_PUSH, NUMBER, 0),
    BL_PLAIN(STORE_FAST, STORE_LOCAL, BL_DISCARD, NUMBER, 1),
    BL_PLAIN(DELETE_FAST, STORE_LOCAL, BL_DISCARD, NUMBER, 0),
    BL_PLAIN(LOAD_DEREF, LOAD_CELL, BL_PUSH, NUMBER, 0),
    BL_PLAIN(STORE_DEREF, STORE_CELL, BL_DISCARD, NUMBER, 1),
    BL_PLAIN(DELETE_DEREF, STORE_CELL, BL_DISCARD, NUMBER, 0),
    BL_PLAIN(LOAD_GLOBAL, LOAD_GLOBAL, BL_PUSH, NAME, 0, .adjust = bl_adjust_callable),
    BL_PLAIN(STORE_GLOBAL, STORE_GLOBAL, BL_DISCARD, NAME, 1),
    BL_PLAIN(DELETE_GLOBAL, STORE_GLOBAL, BL_DISCARD, NAME, 0),
    BL_PLAIN(BUILD_TUPLE, BUILD_TUPLE, BL_PUSH, NUMBER, BL_COUNTED),
    BL_PLAIN(BUILD_LIST, BUILD_LIST, BL_PUSH, NUMBER, BL_COUNTED),
    BL_PLAIN(MAKE_FUNCTION, MAKE_FUNCTION, BL_PUSH, NUMBER, 1, .adjust = make_function),
    BL_PLAIN(IMPORT_NAME, IMPORT, BL_PUSH, NAME, 2),
    BL_PLAIN(CALL, CALL, BL_PUSH, NUMBER, 2, .adjust = bl_adjust_call),
    BL_PLAIN(CALL_FUNCTION_EX, CALL_UNPACKED, BL_PUSH, NUMBER, 3, .adjust = call_unpacked),
    BL_PLAIN(SEND, SEND, BL_DELEGATE, FORWARD, 1),
    BL_PLAIN(RETURN_VALUE, RETURN, BL_DISCARD, NUMBER, 1),
    BL_PLAIN(YIELD_VALUE, YIELD, BL_DISCARD, NUMBER, 1),
    BL_PLAIN(PUSH_EXC_INFO, PUSH_HANDLED, BL_SPREAD, NUMBER, 1),
    BL_PLAIN(POP_EXCEPT, POP_HANDLED, BL_DISCARD, NUMBER, 1),
    BL_PLAIN(RERAISE, RERAISE, BL_DISCARD, NUMBER, 1),
    BL_PLAIN(END_ASYNC_FOR, END_ASYNC_FOR, BL_DISCARD, NUMBER, 2),

    BL_APPLY(UNARY_POSITIVE, "operator:pos", (BL_AT_TOP), BL_PUSH, NUMBER, 1),
    BL_APPLY(UNARY_NEGATIVE, "operator:neg", (BL_AT_TOP), BL_PUSH, NUMBER, 1),
    BL_APPLY(UNARY_INVERT, "operator:invert", (BL_AT_TOP), BL_PUSH, NUMBER, 1),
    BL_APPLY(UNARY_NOT, "operator:not_", (BL_AT_TOP), BL_PUSH, NUMBER, 1),
    BL_APPLY(BINARY_OP, NULL, (BL_AT_SECOND, BL_AT_TOP), BL_PUSH, NUMBER, 2,
             .adjust = bl_adjust_binary_operator),
    BL_APPLY(COMPARE_OP, NULL, (BL_AT_SECOND, BL_AT_TOP), BL_PUSH, NUMBER, 2, .adjust = bl_adjust_comparison),
    BL_APPLY(IS_OP, "operator:is_", (BL_AT_SECOND, BL_AT_TOP), BL_PUSH, NUMBER, 2, .adjust = identity),
    BL_APPLY(CONTAINS_OP, "operator:contains", (BL_AT_TOP, BL_AT_SECOND), BL_PUSH, NUMBER, 2,
             .adjust = membership),
    BL_APPLY(BINARY_SUBSCR, "operator:getitem", (BL_AT_SECOND, BL_AT_TOP), BL_PUSH, NUMBER, 2),
    BL_APPLY(STORE_SUBSCR, "operator:setitem", (BL_AT_SECOND, BL_AT_TOP, BL_AT_THIRD), BL_DISCARD, NUMBER, 3),
    BL_APPLY(DELETE_SUBSCR, "operator:delitem", (BL_AT_SECOND, BL_AT_TOP), BL_DISCARD, NUMBER, 2),
    BL_APPLY(LOAD_ATTR, "builtins:getattr", (BL_AT_TOP, BL_AT_OBJECT), BL_PUSH, NAME, 1),
    BL_APPLY(LOAD_METHOD, "builtins:getattr", (BL_AT_TOP, BL_AT_OBJECT), BL_PUSH, NAME, 1,
             .pushes_null = true),
    BL_APPLY(STORE_ATTR, "builtins:setattr", (BL_AT_TOP, BL_AT_OBJECT, BL_AT_SECOND), BL_DISCARD, NAME, 2),
    BL_APPLY(DELETE_ATTR, "builtins:delattr", (BL_AT_TOP, BL_AT_OBJECT), BL_DISCARD, NAME, 1),
    BL_APPLY(BUILD_SLICE, "builtins:slice", (BL_AT_THIRD, BL_AT_SECOND, BL_AT_TOP), BL_PUSH, NUMBER,
             BL_COUNTED, .adjust = build_slice),
    BL_APPLY(LIST_TO_TUPLE, "builtins:tuple", (BL_AT_TOP), BL_PUSH, NUMBER, 1),
    BL_APPLY(LIST_APPEND, "builtins:list.append", (BL_AT_COLLECTION, BL_AT_TOP), BL_DISCARD, NUMBER, 1),
    BL_APPLY(SET_ADD, "builtins:set.add", (BL_AT_COLLECTION, BL_AT_TOP), BL_DISCARD, NUMBER, 1),
    BL_APPLY(MAP_ADD, "operator:setitem", (BL_AT_COLLECTION, BL_AT_SECOND, BL_AT_TOP), BL_DISCARD, NUMBER, 2),
    BL_APPLY(GET_LEN, "builtins:len", (BL_AT_TOP), BL_PUSH, NUMBER, 0),
    BL_APPLY(GET_ITER, "builtins:iter", (BL_AT_TOP), BL_PUSH, NUMBER, 1),
    BL_APPLY(FOR_ITER, "brushless._native:advance", (BL_AT_TOP), BL_ITERATE, FORWARD, 0),
    BL_APPLY(WITH_EXCEPT_START, "brushless._native:exit_with_error", (BL_AT_FOURTH, BL_AT_TOP), BL_PUSH,
             NUMBER, 0),
    BL_APPLY(JUMP_IF_TRUE_OR_POP, "operator:truth", (BL_AT_TOP), BL_JUMP_IF_TRUE_OR_POP, FORWARD, 0),
    BL_APPLY(JUMP_IF_FALSE_OR_POP, "operator:truth", (BL_AT_TOP), BL_JUMP_IF_FALSE_OR_POP, FORWARD, 0),
    BL_APPLY(POP_JUMP_FORWARD_IF_TRUE, "operator:truth", (BL_AT_TOP), BL_JUMP_IF_TRUE, FORWARD, 1),
    BL_APPLY(POP_JUMP_FORWARD_IF_FALSE, "operator:truth", (BL_AT_TOP), BL_JUMP_IF_FALSE, FORWARD, 1),
    BL_APPLY(POP_JUMP_BACKWARD_IF_TRUE, "operator:truth", (BL_AT_TOP), BL_JUMP_IF_TRUE, BACKWARD, 1),
    BL_APPLY(POP_JUMP_BACKWARD_IF_FALSE, "operator:truth", (BL_AT_TOP), BL_JUMP_IF_FALSE, BACKWARD, 1),
    BL_APPLY(POP_JUMP_FORWARD_IF_NONE, "operator:is_", (BL_AT_TOP, BL_AT_OBJECT), BL_JUMP_IF_TRUE, FORWARD,
             1),
    BL_APPLY(POP_JUMP_FORWARD_IF_NOT_NONE, "operator:is_", (BL_AT_TOP, BL_AT_OBJECT), BL_JUMP_IF_FALSE,
             FORWARD, 1),
    BL_APPLY(POP_JUMP_BACKWARD_IF_NONE, "operator:is_", (BL_AT_TOP, BL_AT_OBJECT), BL_JUMP_IF_TRUE, BACKWARD,
             1),
    BL_APPLY(POP_JUMP_BACKWARD_IF_NOT_NONE, "operator:is_", (BL_AT_TOP, BL_AT_OBJECT), BL_JUMP_IF_FALSE,
             BACKWARD, 1),

    BL_STUB(UNPACK_SEQUENCE, ".statements:unpack", NUMBER, BL_COUNTED, 1),
    BL_STUB(UNPACK_EX, ".statements:unpack_with_star", NUMBER, 1, 1, .adjust = unpack_with_star),
    BL_STUB(BUILD_SET, ".statements:build_set", NUMBER, 1, BL_COUNTED),
    BL_STUB(BUILD_MAP, ".statements:build_dict", NUMBER, 1, 0, .adjust = build_dict),
    BL_STUB(BUILD_CONST_KEY_MAP, ".statements:build_dict_with_keys", NUMBER, 1, 1,
            .adjust = build_dict_with_keys),
    BL_STUB(BUILD_STRING, ".statements:build_string", NUMBER, 1, BL_COUNTED),
    BL_STUB(FORMAT_VALUE, ".statements:format_value", NUMBER, 1, 1, .adjust = format_value),
    BL_STUB(LIST_EXTEND, ".statements:extend_list", NUMBER, 1, 2, .adjust = bl_adjust_merge),
    BL_STUB(SET_UPDATE, ".statements:update_set", NUMBER, 1, 2, .adjust = bl_adjust_merge),
    BL_STUB(DICT_UPDATE, ".statements:update_dict", NUMBER, 0, 1, .adjust = update_dict),
    BL_STUB(DICT_MERGE, ".statements:merge_keywords", NUMBER, 1, 2,
            .operands = {BL_AT_FOURTH, BL_AT_THIRD, BL_AT_SECOND, BL_AT_TOP}, .adjust = bl_adjust_merge),
    BL_STUB(IMPORT_FROM, ".statements:import_from", NAME, 2, 1),
    BL_STUB(BEFORE_WITH, ".statements:enter_context", NUMBER, 2, 1),
    BL_STUB(BEFORE_ASYNC_WITH, ".statements:enter_async_context", NUMBER, 2, 1),
    BL_STUB(GET_AITER, ".statements:async_iterator", NUMBER, 1, 1),
    BL_STUB(GET_ANEXT, ".statements:async_next", NUMBER, 2, 1),
    BL_STUB(GET_AWAITABLE, ".statements:awaitable", NUMBER, 1, 1),
    BL_STUB(GET_YIELD_FROM_ITER, ".statements:delegation_iterator", NUMBER, 1, 1),
    BL_STUB(RAISE_VARARGS, ".statements:raise_exception", NUMBER, 0, BL_COUNTED, .adjust = raise_exception),
    BL_STUB(CHECK_EXC_MATCH, ".statements:match_exception", NUMBER, 2, 2),
    BL_STUB(CHECK_EG_MATCH, ".statements:run_unrecorded", NUMBER, 2, 2),
    BL_STUB(PREP_RERAISE_STAR, ".statements:run_unrecorded", NUMBER, 1, 2),
    BL_STUB(MATCH_SEQUENCE, ".statements:match_kind", NUMBER, 2, 1),
    BL_STUB(MATCH_MAPPING, ".statements:match_kind", NUMBER, 2, 1),
    BL_STUB(MATCH_KEYS, ".statements:match_keys", NUMBER, 3, 2),
    BL_STUB(MATCH_CLASS, ".statements:match_class", NUMBER, 1, 3),
    BL_STUB(ASYNC_GEN_WRAP, NULL, NUMBER, 1, 1),
    BL_STUB(LOAD_BUILD_CLASS, NULL, NUMBER, 1, 0),
    {0},
};
