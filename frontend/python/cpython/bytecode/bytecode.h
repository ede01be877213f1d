/* The interpreter's own small instruction set. opcodes.h says how each CPython version comes to it.
 *
 * Between instructions a frame is laid out exactly as CPython's, so either can take over from the other.
 * An instruction reads its operands in place and computes one result. Only then are its inputs popped and
 * the result delivered, so up to that point it can be given up and run again. */
#ifndef BL_FRONTEND_PYTHON_CPYTHON_BYTECODE_BYTECODE_H
#define BL_FRONTEND_PYTHON_CPYTHON_BYTECODE_BYTECODE_H

#include <Python.h>

#include <stdbool.h>

typedef enum bl_instruction_kind {
    BL_DO_NOTHING,
    BL_DO_CONSTANT, /* `object`, which may be NULL */
    BL_DO_COPY,
    BL_DO_SWAP,
    BL_DO_LOAD_LOCAL,
    BL_DO_STORE_LOCAL, /* Each store deletes when it has no input. */
    BL_DO_TAKE_LOCAL,  /* Moves it to the stack, even if it is NULL. */
    /* These three work on the stack in place. The argument holds two slots, of four bits each. */
    BL_DO_LOAD_TWO,
    BL_DO_STORE_AND_LOAD,
    BL_DO_STORE_TWO,
    BL_DO_MAKE_CELL,
    BL_DO_LOAD_CELL,
    BL_DO_STORE_CELL,
    BL_DO_LOAD_GLOBAL,
    BL_DO_STORE_GLOBAL,
    BL_DO_BUILD_TUPLE,
    BL_DO_BUILD_LIST,
    BL_DO_MAKE_FUNCTION,
    BL_DO_IMPORT,
    BL_DO_APPLY, /* Calls `function` on its `operands`. */
    /* Replaces its inputs with the tuple that `function` makes of them. That function is a *stub*: its
     * code is this one opcode, so the rare cases and their messages are CPython's own. */
    BL_DO_STUB,
    BL_DO_LOAD_SPECIAL, /* Binds the method named `object`, or lets the stub `function` raise. */
    BL_DO_CALL,         /* `object` holds the keyword names. */
    BL_DO_CALL_UNPACKED,
    BL_DO_SEND,
    BL_DO_RETURN, /* Its input, or else `object`. */
    BL_DO_YIELD,
    BL_DO_PUSH_HANDLED,
    BL_DO_POP_HANDLED,
    BL_DO_RERAISE, /* Its input, or else the exception being handled. */
    BL_DO_END_ASYNC_FOR,
} bl_instruction_kind;

/* What becomes of an instruction's result. */
typedef enum bl_delivery {
    BL_PUSH,
    BL_DISCARD,
    BL_SPREAD, /* Pushes each item of a tuple. */
    BL_JUMP,
    BL_JUMP_IF_TRUE,
    BL_JUMP_IF_FALSE,
    BL_JUMP_IF_TRUE_OR_POP,
    BL_JUMP_IF_FALSE_OR_POP,
    BL_ITERATE,  /* Pushes an item, or pops the iterator and jumps. */
    BL_DELEGATE, /* Pushes what the receiver yielded, or swaps it for what it returned and jumps. */
} bl_delivery;

/* What a load or a store reaches, other than a local variable. */
typedef enum bl_place_kind { BL_NO_PLACE, BL_GLOBAL, BL_CELL, BL_ATTRIBUTE, BL_ITEM } bl_place_kind;

/* How a store closely follows a load of the same name. */
typedef enum bl_update_kind {
    BL_NO_UPDATE,
    BL_COMPUTED_UPDATE, /* self.calls += len(x) */
    BL_EXCHANGE,        /* batch, self.pending = self.pending, [] */
} bl_update_kind;

/* Where an argument of an instruction's function lies. */
typedef enum bl_operand_place {
    BL_END_OF_OPERANDS,
    /* On the stack. Each of these is its own depth. */
    BL_AT_TOP,
    BL_AT_SECOND,
    BL_AT_THIRD,
    BL_AT_FOURTH,
    BL_AT_FIFTH,
    BL_AT_COLLECTION, /* What a comprehension is building, `argument` below the inputs. */
    BL_AT_OBJECT,     /* The instruction's `object`. */
} bl_operand_place;

enum { BL_MAX_OPERAND_PLACES = 5, BL_NO_HANDLER = -1 };

/* Offsets count CPython's code units. */
typedef struct bl_instruction {
    bl_instruction_kind operation;
    bl_delivery delivery;
    int argument;
    int input_count;
    bool pushes_null;    /* Beside its result, which is to be called. */
    bool is_second_half; /* Of an opcode, so CPython cannot go on from here. */
    bool handler_wants_offset;
    bool ends_update;         /* It is the store of a computed update. */
    bool has_had_tensor_work; /* It was running when some was recorded. */
    bl_place_kind loaded, stored;
    bl_update_kind update; /* That this load starts. */
    int unit;              /* Where CPython would stand while running it. */
    int line;              /* Of the unit at this offset, whether or not an instruction starts there. */
    int next, target, handler, handler_depth;
    PyObject *object; /* Borrowed from the code object. */
    PyObject *function;
    /* A bl_operand_place for each argument of `function`. A NULL is left out. If the list is empty, the
     * arguments are the inputs. */
    uint8_t operands[BL_MAX_OPERAND_PLACES + 1];
    /* The polyfill that is recorded in place of a stub, or NULL if there is none. It takes
     * the stub, then `object` or else `argument`, then the arguments. */
    const char *polyfill;
} bl_instruction;

static inline int bl_first_slot(const bl_instruction *instruction) {
    return instruction->argument >> 4;
}

static inline int bl_second_slot(const bl_instruction *instruction) {
    return instruction->argument & 15;
}

typedef enum bl_code_kind {
    BL_USER_CODE,
    BL_TORCH_CODE,    /* Its graph_break() and disable() are meant for Dynamo, and are ignored. */
    BL_POLYFILL_CODE, /* Our own: trusted, and hidden from tracebacks and sys._getframe. */
} bl_code_kind;

typedef struct bl_bytecode {
    uint64_t id; /* Never reused, unlike an address. */
    bl_code_kind kind;
    bool is_users; /* See bl_is_users_module. */
    bool is_supported;
    int unit_count;
    int start; /* Past the instructions that make cells and generators. */
    bool has_rule;
    const struct bl_rule *rule;    /* The recorder's, looked up once. */
    bl_instruction instructions[]; /* By offset. */
} bl_bytecode;

/* Cached on the code object. NULL, with no exception, if the interpreter cannot run this code. */
bl_bytecode *bl_decode(PyCodeObject *code, PyObject *globals);

/* The same, and NULL too if an extension has replaced what a call of this function does. */
bl_bytecode *bl_decode_function(PyObject *function);

/* False for torch, our polyfills and method wrappers, and the standard library, whose lines a finding does
 * not name. */
bool bl_is_users_module(PyObject *globals);

/* Whatever is no Python function counts as the user's. */
static inline bl_code_kind bl_code_kind_of(PyObject *callable) {
    const bl_bytecode *bytecode = PyFunction_Check(callable) ? bl_decode_function(callable) : NULL;
    return bytecode != NULL ? bytecode->kind : BL_USER_CODE;
}

#endif
