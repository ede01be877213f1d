/* How CPython's opcodes become instructions. decode_311.c has a row for each opcode of that version, and each
 * later decoder has the rows that its version added or changed. Rows go by name, since the numbers move. */
#ifndef BL_FRONTEND_PYTHON_CPYTHON_BYTECODE_OPCODES_H
#define BL_FRONTEND_PYTHON_CPYTHON_BYTECODE_OPCODES_H

#include "frontend/python/cpython/bytecode/bytecode.h"

/* What the argument stands for. */
typedef enum bl_argument_kind {
    BL_ARGUMENT_NUMBER,
    BL_ARGUMENT_CONSTANT,
    BL_ARGUMENT_SMALL_INT,
    BL_ARGUMENT_NAME,
    BL_ARGUMENT_FORWARD,
    BL_ARGUMENT_BACKWARD,
} bl_argument_kind;

typedef enum bl_role {
    BL_ROLE_UNKNOWN, /* CPython runs all code that holds it. */
    BL_ROLE_INSTRUCTION,
    BL_ROLE_PREFIX,    /* Part of the next instruction. */
    BL_ROLE_EXTENSION, /* The same, and it holds high bits of the argument. */
    BL_ROLE_PROLOGUE,  /* Done when the frame is made. An instruction if it comes later. */
} bl_role;

/* In place of a count: as many as the argument says. */
enum { BL_COUNTED = -1 };

typedef struct bl_opcode {
    const char *name;
    bl_role role;
    bl_instruction_kind operation;
    bl_delivery delivery;
    bl_argument_kind operand;
    int input_count, output_count;
    uint8_t operands[BL_MAX_OPERAND_PLACES + 1];
    const char *polyfill;
    const char *function, *object; /* Paths, as in named_objects.h. */
    const char *text;              /* The object, if that is a str. */
    /* If set, this opcode merges with the one before it, which must be of this kind, and inherits its object
     * and argument bits. So a frame never stops with keyword names or half a function on its stack. */
    bl_instruction_kind joins;
    bool pushes_null;
    bool gives_truth; /* Its result is converted to a bool. */
    int argument;
    int stub_argument; /* For an opcode that takes a name: its argument in a stub, which has one name. */
    /* Fills in what depends on the argument, in a copy of the row. It may change the argument. */
    void (*adjust)(struct bl_opcode *row);
} bl_opcode;

/* The last argument is the number of inputs, and any other fields may follow it. */
#define BL_OPCODE(name_, role_, operation_, delivery_, operand_, ...)                                        \
    {.name = #name_,                                                                                         \
     .role = BL_ROLE_##role_,                                                                                \
     .operation = BL_DO_##operation_,                                                                        \
     .delivery = delivery_,                                                                                  \
     .operand = BL_ARGUMENT_##operand_,                                                                      \
     .input_count = __VA_ARGS__}
#define BL_PLAIN(name, operation, delivery, operand, ...)                                                    \
    BL_OPCODE(name, INSTRUCTION, operation, delivery, operand, __VA_ARGS__)
#define BL_WITHOUT_PARENTHESES(...) __VA_ARGS__
/* `operands_` is a list in parentheses. */
#define BL_APPLY(name, function_, operands_, delivery, operand, ...)                                         \
    BL_PLAIN(name, APPLY, delivery, operand, __VA_ARGS__, .function = function_,                             \
             .operands = {BL_WITHOUT_PARENTHESES operands_})
#define BL_STUB(name, polyfill_, operand, outputs, ...)                                                      \
    BL_PLAIN(name, STUB, BL_SPREAD, operand, __VA_ARGS__, .output_count = outputs, .polyfill = polyfill_)

/* Each ends with a row that has no name. */
extern const bl_opcode bl_opcodes_311[], bl_opcodes_312[], bl_opcodes_313[], bl_opcodes_314[];

/* Adjustments that later decoders build on. */
void bl_adjust_binary_operator(bl_opcode *row);
void bl_adjust_comparison(bl_opcode *row);
void bl_adjust_call(bl_opcode *row);
void bl_adjust_merge(bl_opcode *row);
/* The lowest bit asks for a NULL beside the result. */
void bl_adjust_callable(bl_opcode *row);

#endif
