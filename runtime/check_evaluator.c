/* Interprets a finished check. */
#include <string.h>

#include "runtime/check_program.h"

static void *address_of(int64_t base, int64_t offset) {
    return (void *)(intptr_t)(base + offset);
}

#define LOAD_AS(type, address) ((int64_t)*(type *)memcpy(&(type){0}, address, sizeof(type)))

static int64_t load_word(const void *address, int bytes) {
    if (bytes == 8)
        return LOAD_AS(int64_t, address);
    if (bytes == 4)
        return LOAD_AS(uint32_t, address);
    return bytes == 2 ? LOAD_AS(uint16_t, address) : LOAD_AS(uint8_t, address);
}

static uint64_t compute_word(bl_word_op op, uint64_t left, uint64_t right) {
    switch (op) {
    case BL_WORD_ADD:
        return left + right;
    case BL_WORD_SUBTRACT:
        return left - right;
    case BL_WORD_MULTIPLY:
        return left * right;
    default:
        return left & right;
    }
}

/* Arguments travel in registers on every supported target, so a helper ignores those it does not take. */
static int64_t call_helper(const bl_check_instruction *call, int first, const int64_t *frame) {
    intptr_t (*helper)(intptr_t, intptr_t, intptr_t, intptr_t) = (__typeof__(helper))call->helper;
    const bl_register *slots = &call->operands[first];
    return helper(frame[slots[0]], frame[slots[1]], frame[slots[2]], frame[slots[3]]);
}

static int32_t execute(const bl_check_instruction *instruction, const int64_t *symbols, int64_t *frame) {
    int64_t left = frame[instruction->operands[0]];
    int64_t right = frame[instruction->operands[1]];
    int64_t *result = &frame[instruction->slot];
    switch (instruction->op) {
    case BL_CHECK_CONSTANT:
        *result = instruction->value;
        return 0;
    case BL_CHECK_LOAD:
        *result = load_word(address_of(left, instruction->value), instruction->variant);
        return 0;
    case BL_CHECK_COMPUTE:
        *result = (int64_t)compute_word(instruction->variant, (uint64_t)left, (uint64_t)right);
        return 0;
    case BL_CHECK_SIZE:
        return bl_size_evaluate(instruction->size, symbols, result) ? 0 : instruction->label;
    case BL_CHECK_CALL:
        *result = call_helper(instruction, 0, frame);
        return 0;
    case BL_CHECK_GUARD:
        if (instruction->variant == BL_EQUAL)
            return left == right ? 0 : instruction->label;
        return bl_relation_holds(left, instruction->variant, right) ? 0 : instruction->label;
    case BL_CHECK_RECHECK:
        return left == right ? 0 : (int32_t)call_helper(instruction, 2, frame);
    default:
        memcpy(address_of(left, instruction->value), &right, sizeof right);
        return 0;
    }
}

int32_t bl_check_execute(const bl_check_instruction *instructions, size_t count, const int64_t *symbols,
                         int64_t *frame) {
    for (size_t index = 0; index < count; index++) {
        int32_t label = execute(&instructions[index], symbols, frame);
        if (label != 0)
            return label;
    }
    return 0;
}

int32_t bl_check_evaluate(const bl_check *check, void *argument, int64_t *symbols, intptr_t *kept) {
    if (!check->is_finished)
        return BL_CHECK_SIZE_LABEL;
    int64_t frame[check->slot_count];
    bl_check_start_frame(frame, argument, symbols, kept);
    return bl_check_execute(check->instructions.items + BL_CHECK_PARAMETER_COUNT,
                            check->instructions.count - BL_CHECK_PARAMETER_COUNT, symbols, frame);
}
