/* The instructions of a finished check, for the evaluator and the code generator. */
#ifndef BL_RUNTIME_CHECK_PROGRAM_H
#define BL_RUNTIME_CHECK_PROGRAM_H

#include "runtime/check.h"
#include "support/memory.h"

typedef enum bl_check_op {
    BL_CHECK_PARAMETER, /* The function's parameter number `variant`. */
    BL_CHECK_CONSTANT,  /* value */
    BL_CHECK_LOAD,      /* `variant` bytes at operands[0] + value */
    BL_CHECK_COMPUTE,   /* `variant` is a bl_word_op. */
    BL_CHECK_SIZE,      /* size. Fails with `label`. */
    BL_CHECK_CALL,      /* helper(operands...) */
    BL_CHECK_GUARD,     /* `variant` is a bl_relation. Fails with `label`. */
    BL_CHECK_RECHECK,   /* helper(operands[2]...), unless the first two are equal. */
    BL_CHECK_STORE,     /* Stores operands[1] at operands[0] + value. */
} bl_check_op;

typedef struct bl_check_instruction {
    uint8_t op, variant, operand_count;
    union {
        int32_t label;
        int32_t field_offset; /* Of a call from bl_check_get_field. Otherwise zero. */
    };
    /* Earlier instructions while building. A finished check has a frame of slots instead, each reused once
     * its word is dead, with the parameters in the first three. */
    bl_register operands[2 + BL_CHECK_MAX_ARGUMENTS];
    int32_t slot;     /* Of the result. */
    int32_t last_use; /* The last instruction that reads the result, or 0. */
    union {
        int64_t value;
        const bl_size *size;
        bl_check_helper helper;
    };
} bl_check_instruction;

typedef struct bl_likely_read {
    uintptr_t address;
    size_t instruction; /* About where it is read. */
} bl_likely_read;

enum { BL_CHECK_PARAMETER_COUNT = 3 };

struct bl_check {
    bl_shapes *shapes;
    bl_arena arena;
    BL_ARRAY(bl_check_instruction) instructions;
    BL_ARRAY(const char *) labels;
    BL_ARRAY(bl_likely_read) likely_reads;
    int32_t kept_count, shape_guard_count, slot_count;
    bool is_finished;
    bl_error error;
};

/* Every check has this label, for a size that overflows or divides by zero. */
enum { BL_CHECK_SIZE_LABEL = 1 };

static inline bool bl_check_has_result(const bl_check_instruction *instruction) {
    return instruction->op != BL_CHECK_GUARD && instruction->op != BL_CHECK_RECHECK &&
           instruction->op != BL_CHECK_STORE;
}

static inline void bl_check_start_frame(int64_t *frame, void *argument, int64_t *symbols, intptr_t *kept) {
    frame[BL_CHECK_ARGUMENT] = (intptr_t)argument;
    frame[BL_CHECK_SYMBOLS] = (intptr_t)symbols;
    frame[BL_CHECK_KEPT] = (intptr_t)kept;
}

/* Interprets them on the frame. Returns 0, or the label of the first that fails. */
int32_t bl_check_execute(const bl_check_instruction *instructions, size_t count, const int64_t *symbols,
                         int64_t *frame);

#endif
