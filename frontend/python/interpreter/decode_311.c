/* The decoder for CPython 3.11. */
#include "frontend/python/interpreter/bytecode.h"

#include <opcode.h>

#include "frontend/python/interpreter/objects.h"
#include "ir/memory.h"
#include "ir/status.h"

typedef enum operand { NUMBER, CONSTANT, NAME, FORWARD, BACKWARD } operand;

/* In place of a count: it depends on the argument. */
enum { VARIABLE = -1 };

typedef struct translation {
    bool is_known;
    bl_operation operation;
    bl_delivery delivery;
    operand operand;
    int input_count, output_count;
    const char *function, *pattern, *model;
} translation;

#define PLAIN(operation, delivery, operand, inputs)                                                          \
    {true, BL_DO_##operation, delivery, operand, inputs, 0, NULL, NULL, NULL}
#define APPLY(function, pattern, delivery, operand, inputs)                                                  \
    {true, BL_DO_APPLY, delivery, operand, inputs, 0, function, pattern, NULL}
#define BORROW(operand, inputs, outputs, model)                                                              \
    {true, BL_DO_BORROWED, BL_SPREAD, operand, inputs, outputs, NULL, NULL, model}

/* What is missing occurs only in module and class bodies, which CPython runs. */
static const translation translations[256] = {
    [NOP] = PLAIN(NOTHING, BL_DISCARD, NUMBER, 0),
    [RESUME] = PLAIN(NOTHING, BL_DISCARD, NUMBER, 0),
    [POP_TOP] = PLAIN(NOTHING, BL_DISCARD, NUMBER, 1),
    [JUMP_FORWARD] = PLAIN(NOTHING, BL_JUMP, FORWARD, 0),
    [JUMP_BACKWARD] = PLAIN(NOTHING, BL_JUMP, BACKWARD, 0),
    [JUMP_BACKWARD_NO_INTERRUPT] = PLAIN(NOTHING, BL_JUMP, BACKWARD, 0),
    [PUSH_NULL] = PLAIN(CONSTANT, BL_PUSH, NUMBER, 0),
    [LOAD_CONST] = PLAIN(CONSTANT, BL_PUSH, CONSTANT, 0),
    [LOAD_ASSERTION_ERROR] = PLAIN(CONSTANT, BL_PUSH, NUMBER, 0),
    [COPY] = PLAIN(COPY, BL_PUSH, NUMBER, 0),
    [SWAP] = PLAIN(SWAP, BL_DISCARD, NUMBER, 0),
    [LOAD_FAST] = PLAIN(LOAD_LOCAL, BL_PUSH, NUMBER, 0),
    [LOAD_CLOSURE] = PLAIN(LOAD_LOCAL, BL_PUSH, NUMBER, 0),
    [STORE_FAST] = PLAIN(STORE_LOCAL, BL_DISCARD, NUMBER, 1),
    [DELETE_FAST] = PLAIN(STORE_LOCAL, BL_DISCARD, NUMBER, 0),
    [LOAD_DEREF] = PLAIN(LOAD_CELL, BL_PUSH, NUMBER, 0),
    [STORE_DEREF] = PLAIN(STORE_CELL, BL_DISCARD, NUMBER, 1),
    [DELETE_DEREF] = PLAIN(STORE_CELL, BL_DISCARD, NUMBER, 0),
    [LOAD_GLOBAL] = PLAIN(LOAD_GLOBAL, BL_PUSH, NAME, 0),
    [STORE_GLOBAL] = PLAIN(STORE_GLOBAL, BL_DISCARD, NAME, 1),
    [DELETE_GLOBAL] = PLAIN(STORE_GLOBAL, BL_DISCARD, NAME, 0),
    [BUILD_TUPLE] = PLAIN(BUILD_TUPLE, BL_PUSH, NUMBER, VARIABLE),
    [BUILD_LIST] = PLAIN(BUILD_LIST, BL_PUSH, NUMBER, VARIABLE),
    [MAKE_FUNCTION] = PLAIN(MAKE_FUNCTION, BL_PUSH, NUMBER, VARIABLE),
    [IMPORT_NAME] = PLAIN(IMPORT, BL_PUSH, NAME, 2),
    [CALL] = PLAIN(CALL, BL_PUSH, NUMBER, VARIABLE),
    [CALL_FUNCTION_EX] = PLAIN(CALL_UNPACKED, BL_PUSH, NUMBER, VARIABLE),
    [SEND] = PLAIN(SEND, BL_DELEGATE, FORWARD, 1),
    [RETURN_VALUE] = PLAIN(RETURN, BL_DISCARD, NUMBER, 1),
    [YIELD_VALUE] = PLAIN(YIELD, BL_DISCARD, NUMBER, 1),
    [PUSH_EXC_INFO] = PLAIN(PUSH_HANDLED, BL_SPREAD, NUMBER, 1),
    [POP_EXCEPT] = PLAIN(POP_HANDLED, BL_DISCARD, NUMBER, 1),
    [RERAISE] = PLAIN(RERAISE, BL_DISCARD, NUMBER, 1),
    [END_ASYNC_FOR] = PLAIN(END_ASYNC_FOR, BL_DISCARD, NUMBER, 2),

    [UNARY_POSITIVE] = APPLY("operator:pos", "0", BL_PUSH, NUMBER, 1),
    [UNARY_NEGATIVE] = APPLY("operator:neg", "0", BL_PUSH, NUMBER, 1),
    [UNARY_INVERT] = APPLY("operator:invert", "0", BL_PUSH, NUMBER, 1),
    [UNARY_NOT] = APPLY("operator:not_", "0", BL_PUSH, NUMBER, 1),
    [BINARY_OP] = APPLY(NULL, "10", BL_PUSH, NUMBER, 2),
    [COMPARE_OP] = APPLY(NULL, "10", BL_PUSH, NUMBER, 2),
    [IS_OP] = APPLY(NULL, "10", BL_PUSH, NUMBER, 2),
    [CONTAINS_OP] = APPLY(NULL, "01", BL_PUSH, NUMBER, 2),
    [BINARY_SUBSCR] = APPLY("operator:getitem", "10", BL_PUSH, NUMBER, 2),
    [STORE_SUBSCR] = APPLY("operator:setitem", "102", BL_DISCARD, NUMBER, 3),
    [DELETE_SUBSCR] = APPLY("operator:delitem", "10", BL_DISCARD, NUMBER, 2),
    [LOAD_ATTR] = APPLY("builtins:getattr", "0o", BL_PUSH, NAME, 1),
    [LOAD_METHOD] = APPLY("builtins:getattr", "0o", BL_PUSH, NAME, 1),
    [STORE_ATTR] = APPLY("builtins:setattr", "0o1", BL_DISCARD, NAME, 2),
    [DELETE_ATTR] = APPLY("builtins:delattr", "0o", BL_DISCARD, NAME, 1),
    [BUILD_SLICE] = APPLY("builtins:slice", "210", BL_PUSH, NUMBER, VARIABLE),
    [LIST_TO_TUPLE] = APPLY("builtins:tuple", "0", BL_PUSH, NUMBER, 1),
    [LIST_APPEND] = APPLY("builtins:list.append", "t0", BL_DISCARD, NUMBER, 1),
    [SET_ADD] = APPLY("builtins:set.add", "t0", BL_DISCARD, NUMBER, 1),
    [MAP_ADD] = APPLY("operator:setitem", "t10", BL_DISCARD, NUMBER, 2),
    [GET_LEN] = APPLY("builtins:len", "0", BL_PUSH, NUMBER, 0),
    [GET_ITER] = APPLY("builtins:iter", "0", BL_PUSH, NUMBER, 1),
    [FOR_ITER] = APPLY("brushless._native:advance", "0", BL_ITERATE, FORWARD, 0),
    [WITH_EXCEPT_START] = APPLY("brushless._native:exit_with_error", "30", BL_PUSH, NUMBER, 0),
    [JUMP_IF_TRUE_OR_POP] = APPLY("operator:truth", "0", BL_JUMP_IF_TRUE_OR_POP, FORWARD, 0),
    [JUMP_IF_FALSE_OR_POP] = APPLY("operator:truth", "0", BL_JUMP_IF_FALSE_OR_POP, FORWARD, 0),
    [POP_JUMP_FORWARD_IF_TRUE] = APPLY("operator:truth", "0", BL_JUMP_IF_TRUE, FORWARD, 1),
    [POP_JUMP_FORWARD_IF_FALSE] = APPLY("operator:truth", "0", BL_JUMP_IF_FALSE, FORWARD, 1),
    [POP_JUMP_BACKWARD_IF_TRUE] = APPLY("operator:truth", "0", BL_JUMP_IF_TRUE, BACKWARD, 1),
    [POP_JUMP_BACKWARD_IF_FALSE] = APPLY("operator:truth", "0", BL_JUMP_IF_FALSE, BACKWARD, 1),
    [POP_JUMP_FORWARD_IF_NONE] = APPLY("operator:is_", "0o", BL_JUMP_IF_TRUE, FORWARD, 1),
    [POP_JUMP_FORWARD_IF_NOT_NONE] = APPLY("operator:is_", "0o", BL_JUMP_IF_FALSE, FORWARD, 1),
    [POP_JUMP_BACKWARD_IF_NONE] = APPLY("operator:is_", "0o", BL_JUMP_IF_TRUE, BACKWARD, 1),
    [POP_JUMP_BACKWARD_IF_NOT_NONE] = APPLY("operator:is_", "0o", BL_JUMP_IF_FALSE, BACKWARD, 1),

    [UNPACK_SEQUENCE] = BORROW(NUMBER, 1, VARIABLE, ".statements:unpack"),
    [UNPACK_EX] = BORROW(NUMBER, 1, VARIABLE, ".statements:unpack_with_star"),
    [BUILD_SET] = BORROW(NUMBER, VARIABLE, 1, ".statements:build_set"),
    [BUILD_MAP] = BORROW(NUMBER, VARIABLE, 1, ".statements:build_dict"),
    [BUILD_CONST_KEY_MAP] = BORROW(NUMBER, VARIABLE, 1, ".statements:build_dict_with_keys"),
    [BUILD_STRING] = BORROW(NUMBER, VARIABLE, 1, ".statements:build_string"),
    [FORMAT_VALUE] = BORROW(NUMBER, VARIABLE, 1, ".statements:format_value"),
    [LIST_EXTEND] = BORROW(NUMBER, VARIABLE, VARIABLE, ".statements:extend_list"),
    [SET_UPDATE] = BORROW(NUMBER, VARIABLE, VARIABLE, ".statements:update_set"),
    [DICT_UPDATE] = BORROW(NUMBER, VARIABLE, VARIABLE, ".statements:update_dict"),
    [DICT_MERGE] = BORROW(NUMBER, VARIABLE, VARIABLE, ".statements:merge_keywords"),
    [IMPORT_FROM] = BORROW(NAME, 1, 2, ".statements:import_from"),
    [BEFORE_WITH] = BORROW(NUMBER, 1, 2, ".statements:enter_context"),
    [BEFORE_ASYNC_WITH] = BORROW(NUMBER, 1, 2, ".statements:enter_async_context"),
    [GET_AITER] = BORROW(NUMBER, 1, 1, ".statements:async_iterator"),
    [GET_ANEXT] = BORROW(NUMBER, 1, 2, ".statements:async_next"),
    [GET_AWAITABLE] = BORROW(NUMBER, 1, 1, ".statements:awaitable"),
    [GET_YIELD_FROM_ITER] = BORROW(NUMBER, 1, 1, ".statements:delegation_iterator"),
    [RAISE_VARARGS] = BORROW(NUMBER, VARIABLE, 0, ".statements:raise_exception"),
    [CHECK_EXC_MATCH] = BORROW(NUMBER, 2, 2, ".statements:match_exception"),
    [CHECK_EG_MATCH] = BORROW(NUMBER, 2, 2, ".statements:run_for_real"),
    [PREP_RERAISE_STAR] = BORROW(NUMBER, 2, 1, ".statements:run_for_real"),
    [MATCH_SEQUENCE] = BORROW(NUMBER, 1, 2, ".statements:match_kind"),
    [MATCH_MAPPING] = BORROW(NUMBER, 1, 2, ".statements:match_kind"),
    [MATCH_KEYS] = BORROW(NUMBER, 2, 3, ".statements:match_keys"),
    [MATCH_CLASS] = BORROW(NUMBER, 3, 1, ".statements:match_class"),
    [ASYNC_GEN_WRAP] = BORROW(NUMBER, 1, 1, NULL),
    [LOAD_BUILD_CLASS] = BORROW(NUMBER, 0, 1, NULL),
};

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

/* Fills in the counts and the function that depend on the argument. */
static translation translate(int opcode, int argument) {
    translation row = translations[opcode];
    switch (opcode) {
    case BINARY_OP:
        row.function = binary_operators[(size_t)argument % BL_COUNT_OF(binary_operators)];
        break;
    case COMPARE_OP:
        row.function = comparisons[(size_t)argument % BL_COUNT_OF(comparisons)];
        break;
    case IS_OP:
        row.function = argument ? "operator:is_not" : "operator:is_";
        break;
    case CONTAINS_OP:
        row.function = argument ? "brushless._native:lacks" : "operator:contains";
        break;
    case BUILD_SLICE:
        row.pattern += argument == 2;
        break;
    case MAKE_FUNCTION:
        row.input_count = 1 + __builtin_popcount((unsigned)argument);
        break;
    case CALL:
        row.input_count = argument + 2;
        break;
    case CALL_FUNCTION_EX:
        row.input_count = 3 + (argument & 1);
        break;
    case UNPACK_SEQUENCE:
        row.output_count = argument;
        break;
    case UNPACK_EX:
        row.output_count = (argument & 0xff) + 1 + (argument >> 8);
        break;
    case BUILD_MAP:
        row.input_count = 2 * argument;
        break;
    case BUILD_CONST_KEY_MAP:
        row.input_count = argument + 1;
        break;
    case FORMAT_VALUE:
        row.input_count = argument & FVS_HAVE_SPEC ? 2 : 1;
        break;
    case LIST_EXTEND:
    case SET_UPDATE:
    case DICT_UPDATE:
    case DICT_MERGE:
        /* A merge reaches down to the callable, to name it in errors. */
        row.input_count = argument + (opcode == DICT_MERGE ? 3 : 1);
        row.output_count = row.input_count - 1;
        row.is_known = argument == 1 || opcode == DICT_UPDATE;
        break;
    case RAISE_VARARGS:
        if (argument == 0)
            row = (translation)PLAIN(RERAISE, BL_DISCARD, NUMBER, 0);
        break;
    default:
        break;
    }
    if (row.input_count == VARIABLE)
        row.input_count = argument;
    return row;
}

static PyObject *borrow(PyCodeObject *code, int opcode, const translation *row,
                        const bl_instruction *instruction) {
    PyObject *make = bl_object_at(".borrowing:borrow");
    if (make == NULL)
        return NULL;
    bool may_await = code->co_flags & (CO_COROUTINE | CO_ITERABLE_COROUTINE);
    PyObject *function = PyObject_CallFunction(
        make, "iiiiOO", opcode, row->operand == NAME ? 0 : instruction->argument, row->input_count,
        row->output_count, row->operand == NAME ? instruction->object : Py_None,
        may_await ? Py_True : Py_False);
    /* borrow() keeps it alive. */
    Py_XDECREF(function);
    return function;
}

/* Needs `argument` and `next`. */
static bool decode_instruction(PyCodeObject *code, int opcode, bl_instruction *instruction) {
    int argument = instruction->argument;
    translation row = translate(opcode, argument);
    if (!row.is_known)
        return false;
    instruction->operation = row.operation;
    instruction->delivery = row.delivery;
    instruction->input_count = row.input_count;
    instruction->pattern = row.pattern;
    instruction->model = row.model;
    instruction->pushes_null = opcode == LOAD_METHOD || (opcode == LOAD_GLOBAL && argument & 1);
    instruction->target = instruction->next + (row.operand == BACKWARD ? -argument : argument);
    if (row.operand == CONSTANT)
        instruction->object = PyTuple_GET_ITEM(code->co_consts, argument);
    else if (row.operand == NAME)
        instruction->object = PyTuple_GET_ITEM(code->co_names, argument >> (opcode == LOAD_GLOBAL));
    else if (opcode == LOAD_ASSERTION_ERROR)
        instruction->object = PyExc_AssertionError;
    else if (row.operation == BL_DO_APPLY)
        instruction->object = Py_None;
    if (row.operation == BL_DO_APPLY)
        instruction->function = bl_object_at(row.function);
    else if (row.operation == BL_DO_BORROWED)
        instruction->function = borrow(code, opcode, &row, instruction);
    return !PyErr_Occurred();
}

static int read_table_number(const unsigned char **cursor) {
    unsigned number = 0;
    unsigned char byte;
    do {
        byte = *(*cursor)++;
        number = number << 6 | (byte & 0x3f);
    } while (byte & 0x40);
    return (int)number;
}

static void decode_handlers(PyCodeObject *code, bl_bytecode *bytecode, int unit_count) {
    const unsigned char *cursor = (const unsigned char *)PyBytes_AS_STRING(code->co_exceptiontable);
    const unsigned char *end = cursor + PyBytes_GET_SIZE(code->co_exceptiontable);
    while (cursor < end) {
        int first = read_table_number(&cursor);
        int length = read_table_number(&cursor);
        int handler = read_table_number(&cursor);
        int depth_and_flag = read_table_number(&cursor);
        for (int offset = first; offset < first + length && offset < unit_count; offset++) {
            bytecode->instructions[offset].handler = handler;
            bytecode->instructions[offset].handler_depth = depth_and_flag >> 1;
            bytecode->instructions[offset].handler_wants_offset = depth_and_flag & 1;
        }
    }
}

static bool decode_units(PyCodeObject *code, const unsigned char *units, bl_bytecode *bytecode,
                         int unit_count) {
    for (int offset = 0; offset < unit_count; offset++)
        bytecode->instructions[offset].handler = BL_NO_HANDLER;
    decode_handlers(code, bytecode, unit_count);
    /* Prefixes join the instruction that they prepare, so CPython can resume at its first unit. */
    int first = 0, argument = 0;
    PyObject *keyword_names = NULL;
    for (int unit = 0; unit < unit_count;) {
        int opcode = units[2 * (size_t)unit], next = unit + 1;
        argument = argument << 8 | units[2 * (size_t)unit + 1];
        while (next < unit_count && units[2 * (size_t)next] == CACHE)
            next++;
        if (opcode == KW_NAMES) {
            keyword_names = PyTuple_GET_ITEM(code->co_consts, argument);
        } else if (opcode == MAKE_CELL || opcode == COPY_FREE_VARS || opcode == RETURN_GENERATOR) {
            first = bytecode->start = next;
        } else if (opcode != EXTENDED_ARG && opcode != PRECALL) {
            bl_instruction *instruction = &bytecode->instructions[first];
            instruction->argument = argument;
            instruction->unit = unit;
            instruction->next = next;
            instruction->object = keyword_names;
            if (!decode_instruction(code, opcode, instruction))
                return false;
            keyword_names = NULL;
            first = next;
        }
        if (opcode != EXTENDED_ARG)
            argument = 0;
        unit = next;
    }
    return true;
}

static bl_author author_of(PyObject *globals) {
    const char *module = bl_text_of(PyDict_GetItemString(globals, "__name__"));
    static const char protocols[] = "brushless._protocols.";
    if (strncmp(module, protocols, sizeof protocols - 1) == 0)
        return BL_PROTOCOL;
    return strcmp(module, "torch") == 0 || strncmp(module, "torch.", strlen("torch.")) == 0 ? BL_TORCH
                                                                                            : BL_USER;
}

static bl_bytecode *decode(PyCodeObject *code, PyObject *globals) {
    static uint64_t last_id;
    PyObject *units = PyCode_GetCode(code);
    if (units == NULL)
        return NULL;
    int unit_count = (int)(PyBytes_GET_SIZE(units) / 2);
    bl_bytecode *bytecode = bl_allocate(sizeof *bytecode + (size_t)unit_count * sizeof(bl_instruction));
    if (bytecode != NULL) {
        bytecode->id = ++last_id;
        bytecode->author = author_of(globals);
        bytecode->is_supported =
            code->co_flags & CO_OPTIMIZED && !(code->co_flags & CO_ASYNC_GENERATOR) &&
            decode_units(code, (const unsigned char *)PyBytes_AS_STRING(units), bytecode, unit_count);
    }
    Py_DECREF(units);
    if (!PyErr_Occurred())
        return bytecode;
    bl_free(bytecode);
    return NULL;
}

static bl_bytecode *cached(PyCodeObject *code, Py_ssize_t extra_index) {
    void *bytecode = NULL;
    (void)_PyCode_GetExtra((PyObject *)code, extra_index, &bytecode);
    return bytecode;
}

bl_bytecode *bl_decode(PyCodeObject *code, PyObject *globals) {
    static Py_ssize_t extra_index = -1;
    if (extra_index < 0 && (extra_index = _PyEval_RequestCodeExtraIndex(bl_free)) < 0)
        return NULL;
    bl_bytecode *bytecode = cached(code, extra_index);
    if (bytecode == NULL) {
        /* Decoding runs Python, which needs room on the stack, and lets another thread get there first. */
        PyThreadState *thread = PyThreadState_Get();
        enum { HEADROOM = 50 };
        thread->recursion_remaining += HEADROOM;
        bl_bytecode *decoded = decode(code, globals);
        thread->recursion_remaining -= HEADROOM;
        if (decoded != NULL && (cached(code, extra_index) != NULL ||
                                _PyCode_SetExtra((PyObject *)code, extra_index, decoded) < 0))
            bl_free(decoded);
        if (PyErr_ExceptionMatches(PyExc_KeyboardInterrupt))
            PyErr_SetInterrupt();
        PyErr_Clear();
        bytecode = cached(code, extra_index);
    }
    return bytecode != NULL && bytecode->is_supported ? bytecode : NULL;
}
