#include "runtime/check_memo.h"

#include <string.h>

#include "runtime/check_program.h"

enum {
    FEWEST_INSTRUCTIONS = 4096,
    /* An instruction that is kept is interpreted, which takes several times as long as in the native check.
     */
    LEAST_SAVING = 4,
    PREFETCH_DISTANCE = 32,
    /* Watching a run costs what a dozen short cuts save. So runs earn credit for it: much if they take the
     * short cut, and a little if not, which bounds what a program loses whose objects keep changing. */
    WATCHING_PRICE = 256,
    SHORT_CUT_CREDIT = 16,
    FIRST_CREDIT = 8 * WATCHING_PRICE,
    MOST_CREDIT = 32 * WATCHING_PRICE,
    RUNS_BEFORE_WATCHING = 8,
    DIFFERS = -1, /* In place of a label. */
};

typedef struct steady_load {
    const int64_t *address;
    int64_t result;
} steady_load;

/* Some steady loads, and then some of the kept instructions. */
typedef struct stretch {
    int32_t load_count, instruction_count;
} stretch;

struct bl_check_memo {
    const bl_check *check;
    bl_check_function function;
    void (*restart)(void *argument);
    int run_count, credit;
    bool is_current; /* The lists below suited the last run that passed. */

    /* By instruction, from the first watched run on. */
    int64_t *results;
    bool *has_varied;

    BL_ARRAY(stretch) stretches;
    BL_ARRAY(steady_load) loads;
    BL_ARRAY(bl_check_instruction) instructions;
    BL_ARRAY(int64_t) frame; /* The check's slots, and then the steady operands of the kept instructions. */
    intptr_t *kept;          /* The steady ones. */
};

bl_check_memo *bl_check_memo_create(const bl_check *check, bl_check_function function,
                                    void (*restart)(void *argument)) {
    bl_check_memo *memo = check->instructions.count >= FEWEST_INSTRUCTIONS ? bl_allocate(sizeof *memo) : NULL;
    if (memo != NULL)
        *memo =
            (bl_check_memo){.check = check, .function = function, .restart = restart, .credit = FIRST_CREDIT};
    return memo;
}

void bl_check_memo_destroy(bl_check_memo *memo) {
    if (memo == NULL)
        return;
    bl_free(memo->results);
    bl_free(memo->has_varied);
    bl_free(memo->stretches.items);
    bl_free(memo->loads.items);
    bl_free(memo->instructions.items);
    bl_free(memo->frame.items);
    bl_free(memo->kept);
    bl_free(memo);
}

/* A run that makes the lists as it goes. */
typedef struct watcher {
    bl_check_memo *memo;
    int64_t *frame;
    bool *is_slot_steady;
    bool is_first, has_failed;
} watcher;

static void begin_stretch(watcher *state) {
    state->has_failed |= !BL_APPEND(state->memo->stretches, ((stretch){0, 0}));
}

static stretch *last_stretch(const watcher *state) {
    return &state->memo->stretches.items[state->memo->stretches.count - 1];
}

static void list_load(watcher *state, const int64_t *address, int64_t result) {
    if (last_stretch(state)->instruction_count > 0)
        begin_stretch(state);
    state->has_failed |= !BL_APPEND(state->memo->loads, ((steady_load){address, result}));
    last_stretch(state)->load_count++;
}

static bool is_steady_operand(const watcher *state, const bl_check_instruction *instruction, int index) {
    return state->is_slot_steady[instruction->operands[index]];
}

/* `operands` has the words that it was given. */
static void keep_instruction(watcher *state, const bl_check_instruction *instruction,
                             const int64_t *operands) {
    bl_check_memo *memo = state->memo;
    bl_check_instruction copy = *instruction;
    for (int index = 0; index < instruction->operand_count; index++) {
        if (!is_steady_operand(state, instruction, index))
            continue;
        copy.operands[index] = (bl_register)memo->frame.count;
        state->has_failed |= !BL_APPEND(memo->frame, operands[index]);
    }
    state->has_failed |= !BL_APPEND(memo->instructions, copy);
    last_stretch(state)->instruction_count++;
}

/* Lists it if it reads one whole word, at a steady address, and has never given another. */
static bool list_if_steady_load(watcher *state, const bl_check_instruction *instruction, int64_t base) {
    bl_check_memo *memo = state->memo;
    size_t number = (size_t)(instruction - memo->check->instructions.items);
    int64_t result = state->frame[instruction->slot];
    memo->has_varied[number] |= !state->is_first && memo->results[number] != result;
    memo->results[number] = result;
    bool is_call = instruction->op == BL_CHECK_CALL;
    if (memo->has_varied[number] ||
        (is_call ? instruction->field_offset == 0 : instruction->variant != sizeof(int64_t)) ||
        !is_steady_operand(state, instruction, 0))
        return false;
    const int64_t *address =
        (const int64_t *)(intptr_t)(base + (is_call ? instruction->field_offset : instruction->value));
    if ((uintptr_t)address % sizeof *address != 0 || *address != result)
        return false;
    list_load(state, address, result);
    return true;
}

/* Whether the instruction, which has just passed, needs no place among the kept ones. */
static bool is_steady(watcher *state, const bl_check_instruction *instruction, const int64_t *operands) {
    switch (instruction->op) {
    case BL_CHECK_CONSTANT:
        return true;
    case BL_CHECK_LOAD:
    case BL_CHECK_CALL:
        return list_if_steady_load(state, instruction, operands[0]);
    case BL_CHECK_STORE:
        return instruction->operands[0] == BL_CHECK_KEPT && is_steady_operand(state, instruction, 1);
    case BL_CHECK_SIZE:
        return false;
    default:
        return is_steady_operand(state, instruction, 0) && is_steady_operand(state, instruction, 1) &&
               (instruction->op != BL_CHECK_RECHECK || operands[0] == operands[1]);
    }
}

static int32_t watch_instructions(watcher *state, const int64_t *symbols) {
    const bl_check *check = state->memo->check;
    for (size_t number = BL_CHECK_PARAMETER_COUNT; number < check->instructions.count; number++) {
        const bl_check_instruction *instruction = &check->instructions.items[number];
        int64_t operands[BL_COUNT_OF(instruction->operands)] = {0};
        for (int index = 0; index < instruction->operand_count; index++)
            operands[index] = state->frame[instruction->operands[index]];
        int32_t label = bl_check_execute(instruction, 1, symbols, state->frame);
        if (label != 0)
            return label;
        bool is_left_out = is_steady(state, instruction, operands);
        if (!is_left_out)
            keep_instruction(state, instruction, operands);
        if (bl_check_has_result(instruction))
            state->is_slot_steady[instruction->slot] = is_left_out;
    }
    return 0;
}

static bool make_room(bl_check_memo *memo) {
    size_t count = memo->check->instructions.count;
    if (memo->results == NULL)
        memo->results = bl_allocate(count * sizeof *memo->results);
    if (memo->has_varied == NULL)
        memo->has_varied = bl_allocate(count * sizeof *memo->has_varied);
    if (memo->kept == NULL)
        memo->kept = bl_allocate(((size_t)memo->check->kept_count + 1) * sizeof *memo->kept);
    memo->stretches.count = memo->loads.count = memo->instructions.count = memo->frame.count = 0;
    while (memo->frame.count < (size_t)memo->check->slot_count)
        if (!BL_APPEND(memo->frame, 0))
            return false;
    return memo->results != NULL && memo->has_varied != NULL && memo->kept != NULL &&
           BL_APPEND(memo->stretches, ((stretch){0, 0}));
}

/* Runs the check once more, after it has passed. */
static int32_t watch(bl_check_memo *memo, void *argument, int64_t *symbols, intptr_t *kept) {
    const bl_check *check = memo->check;
    int64_t frame[check->slot_count];
    bool is_slot_steady[check->slot_count];
    memset(is_slot_steady, 0, sizeof is_slot_steady);
    watcher state = {memo, frame, is_slot_steady, .is_first = memo->results == NULL};
    memo->credit -= WATCHING_PRICE;
    if (!make_room(memo))
        return 0;
    memo->restart(argument);
    bl_check_start_frame(frame, argument, symbols, kept);
    int32_t label = watch_instructions(&state, symbols);
    /* What is prefetched past the last. */
    for (int index = 0; index < PREFETCH_DISTANCE; index++)
        state.has_failed |= !BL_APPEND(memo->loads, ((steady_load){NULL, 0}));
    if (label != 0 || state.has_failed)
        return label;
    memcpy(memo->kept, kept, (size_t)check->kept_count * sizeof *kept);
    memo->is_current = memo->instructions.count <= check->instructions.count / LEAST_SAVING;
    /* What has varied stays so, and another look would not help. */
    if (!memo->is_current)
        memo->credit = INT32_MIN;
    return 0;
}

static int32_t take_short_cut(const bl_check_memo *memo, void *argument, int64_t *symbols, intptr_t *kept) {
    int64_t *frame = memo->frame.items;
    bl_check_start_frame(frame, argument, symbols, kept);
    memcpy(kept, memo->kept, (size_t)memo->check->kept_count * sizeof *kept);
    const steady_load *load = memo->loads.items;
    const bl_check_instruction *instructions = memo->instructions.items;
    for (size_t index = 0; index < memo->stretches.count; index++) {
        stretch next = memo->stretches.items[index];
        for (const steady_load *end = load + next.load_count; load < end; load++) {
            __builtin_prefetch(load[PREFETCH_DISTANCE].address);
            if (*load->address != load->result)
                return DIFFERS;
        }
        if (next.instruction_count == 0)
            continue;
        int32_t label = bl_check_execute(instructions, (size_t)next.instruction_count, symbols, frame);
        if (label != 0)
            return label;
        instructions += next.instruction_count;
    }
    return 0;
}

static void earn(bl_check_memo *memo, int credit) {
    memo->credit += memo->credit < MOST_CREDIT ? credit : 0;
}

int32_t bl_check_memo_run(bl_check_memo *memo, void *argument, int64_t *symbols, intptr_t *kept) {
    int32_t label = memo->is_current ? take_short_cut(memo, argument, symbols, kept) : DIFFERS;
    if (label != DIFFERS) {
        earn(memo, SHORT_CUT_CREDIT);
        return label;
    }
    if (memo->is_current)
        memo->restart(argument);
    label = memo->function(argument, symbols, kept);
    if (label != 0)
        return label;
    memo->is_current = false;
    earn(memo, 1);
    memo->run_count += memo->run_count < RUNS_BEFORE_WATCHING;
    bool is_due = memo->run_count == RUNS_BEFORE_WATCHING && memo->credit >= WATCHING_PRICE;
    return is_due ? watch(memo, argument, symbols, kept) : 0;
}
