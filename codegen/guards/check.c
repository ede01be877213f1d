/* A short check is emitted as it stands, with its constants in the code.
 *
 * A model's check has thousands of instructions, on which LLVM would spend longer than on its kernels. But it
 * tests the same few things of each module. So a long check is cut into pieces, pieces of the same form share
 * their code, and a table gives each piece its constants and names the code of the next. */
#include "codegen/guards/check.h"

#include <string.h>

#include "codegen/llvm/jit.h"
#include "codegen/llvm/sizes.h"
#include "codegen/target/targets.h"
#include "runtime/check_program.h"
#include "support/map.h"

enum { LONGEST_PLAIN_CHECK = 768, LONGEST_PIECE = 24 };
/* The first word of a piece has the number of its form, and above that an address to prefetch. */
enum { FORM_BITS = 16, PREFETCH_DISTANCE = 512, TABLE_PREFETCH_BYTES = 2048 };
/* What one instruction of a check becomes, generously. */
enum { LLVM_INSTRUCTIONS_EACH = 8, TABLE_BYTES_EACH = 64 };

/* What is known of one slot of the frame. */
typedef struct slot {
    LLVMValueRef value;
    size_t writer; /* The instruction of the current piece whose result it holds, or 0. */
} slot;

typedef struct piece {
    size_t begin, end;
} piece;

/* The code that pieces of one form share. */
typedef struct form {
    size_t number, length;
    const int64_t *words;
} form;

static const bl_prototype prototype = {{[BL_CHECK_ARGUMENT] = BL_POINTER_PARAMETER,
                                        [BL_CHECK_SYMBOLS] = BL_POINTER_PARAMETER,
                                        [BL_CHECK_KEPT] = BL_POINTER_PARAMETER}};

typedef struct check_compiler {
    const bl_check *check;
    bl_module module;
    bl_emitter *emitter;
    slot *slots;
    piece current;
    /* For a long check only. */
    LLVMValueRef frame;
    LLVMValueRef row;      /* Points to the current piece's words. */
    LLVMValueRef dispatch; /* The switch on its form. */
    int64_t words_taken;
    BL_ARRAY(int64_t) table;
    BL_ARRAY(int64_t) signature;
    size_t form_count, next_likely_read;
    bl_map forms_by_hash;
    bl_arena arena;
    bool is_out_of_memory;
} check_compiler;

/* A number that may differ between pieces of one form. describe_piece lists them in the same order. */
static LLVMValueRef take_word(check_compiler *state, int64_t value) {
    return state->row != NULL
               ? bl_load_word(state->emitter, state->row, bl_int(state->emitter, state->words_taken++))
               : bl_int(state->emitter, value);
}

static bool comes_from_frame(const check_compiler *state, bl_register number) {
    return number >= BL_CHECK_PARAMETER_COUNT && state->slots[number].writer == 0;
}

static bool goes_to_frame(const check_compiler *state, const bl_check_instruction *instruction) {
    return (size_t)instruction->last_use >= state->current.end;
}

static bool has_label(bl_check_op op) {
    return op == BL_CHECK_SIZE || op == BL_CHECK_GUARD;
}

static void note_result(const check_compiler *state, size_t index, LLVMValueRef value) {
    const bl_check_instruction *instruction = &state->check->instructions.items[index];
    if (instruction->last_use != 0)
        state->slots[instruction->slot] = (slot){value, index};
}

static LLVMValueRef read_slot(check_compiler *state, bl_register number) {
    if (number < BL_CHECK_PARAMETER_COUNT)
        return LLVMBuildPtrToInt(state->emitter->builder, bl_parameter(state->emitter, number),
                                 state->module.int64, "");
    if (comes_from_frame(state, number))
        return bl_load_word(state->emitter, state->frame, take_word(state, number));
    return state->slots[number].value;
}

static LLVMValueRef address_of(const check_compiler *state, LLVMValueRef base, LLVMValueRef offset) {
    LLVMValueRef pointer = LLVMBuildIntToPtr(state->emitter->builder, base, state->module.pointer, "");
    return bl_advance(state->emitter, pointer, offset);
}

static LLVMValueRef emit_load(const check_compiler *state, LLVMValueRef address, int bytes) {
    LLVMTypeRef type = LLVMIntTypeInContext(state->module.context, 8 * (unsigned)bytes);
    LLVMValueRef word = LLVMBuildLoad2(state->emitter->builder, type, address, "");
    LLVMSetAlignment(word, 1);
    return LLVMBuildZExtOrBitCast(state->emitter->builder, word, state->module.int64, "");
}

static LLVMValueRef emit_call(const check_compiler *state, LLVMValueRef helper, LLVMValueRef *arguments,
                              int count) {
    LLVMValueRef address = LLVMBuildIntToPtr(state->emitter->builder, helper, state->module.pointer, "");
    return bl_call_address(state->emitter, state->module.int64, address, arguments, count);
}

static LLVMValueRef as_label(const check_compiler *state, LLVMValueRef word) {
    return LLVMBuildTrunc(state->emitter->builder, word, state->module.int32, "");
}

static void emit_guard(check_compiler *state, LLVMValueRef holds, int32_t label) {
    LLVMBasicBlockRef next = bl_branch_unless(state->emitter, holds);
    LLVMBuildRet(state->emitter->builder, as_label(state, take_word(state, label)));
    LLVMPositionBuilderAtEnd(state->emitter->builder, next);
}

static void emit_recheck(check_compiler *state, const bl_check_instruction *recheck, LLVMValueRef *operands) {
    LLVMBuilderRef builder = state->emitter->builder;
    LLVMBasicBlockRef next =
        bl_branch_unless(state->emitter, LLVMBuildICmp(builder, LLVMIntEQ, operands[0], operands[1], ""));
    LLVMValueRef helper = take_word(state, recheck->value);
    LLVMValueRef label = as_label(state, emit_call(state, helper, operands + 2, recheck->operand_count - 2));
    LLVMBasicBlockRef failure = bl_new_block(state->emitter);
    LLVMBuildCondBr(builder, LLVMBuildIsNull(builder, label, ""), next, failure);
    LLVMPositionBuilderAtEnd(builder, failure);
    LLVMBuildRet(builder, label);
    LLVMPositionBuilderAtEnd(builder, next);
}

static LLVMValueRef emit_checked_size(check_compiler *state, const bl_check_instruction *instruction) {
    LLVMValueRef failed = LLVMConstNull(state->module.int1);
    LLVMValueRef symbols = bl_parameter(state->emitter, BL_CHECK_SYMBOLS);
    LLVMValueRef value = bl_emit_size(state->emitter, instruction->size, symbols, &failed);
    emit_guard(state, LLVMBuildNot(state->emitter->builder, failed, ""), instruction->label);
    return value;
}

static LLVMValueRef emit_instruction(check_compiler *state, const bl_check_instruction *instruction) {
    static const LLVMOpcode opcodes[] = {[BL_WORD_ADD] = LLVMAdd,
                                         [BL_WORD_SUBTRACT] = LLVMSub,
                                         [BL_WORD_MULTIPLY] = LLVMMul,
                                         [BL_WORD_AND] = LLVMAnd};
    static const LLVMIntPredicate predicates[] = {[BL_EQUAL] = LLVMIntEQ,
                                                  [BL_NOT_EQUAL] = LLVMIntNE,
                                                  [BL_LESS] = LLVMIntSLT,
                                                  [BL_LESS_EQUAL] = LLVMIntSLE};
    LLVMBuilderRef builder = state->emitter->builder;
    LLVMValueRef operands[BL_COUNT_OF(instruction->operands)] = {NULL};
    for (int index = 0; index < instruction->operand_count; index++)
        operands[index] = read_slot(state, instruction->operands[index]);
    switch (instruction->op) {
    case BL_CHECK_CONSTANT:
        return take_word(state, instruction->value);
    case BL_CHECK_LOAD:
        return emit_load(state, address_of(state, operands[0], take_word(state, instruction->value)),
                         instruction->variant);
    case BL_CHECK_COMPUTE:
        return LLVMBuildBinOp(builder, opcodes[instruction->variant], operands[0], operands[1], "");
    case BL_CHECK_SIZE:
        return emit_checked_size(state, instruction);
    case BL_CHECK_CALL:
        return emit_call(state, take_word(state, instruction->value), operands, instruction->operand_count);
    case BL_CHECK_GUARD:
        emit_guard(state,
                   LLVMBuildICmp(builder, predicates[instruction->variant], operands[0], operands[1], ""),
                   instruction->label);
        return NULL;
    case BL_CHECK_RECHECK:
        emit_recheck(state, instruction, operands);
        return NULL;
    default:
        LLVMBuildStore(builder, operands[1],
                       address_of(state, operands[0], take_word(state, instruction->value)));
        return NULL;
    }
}

static void emit_piece(check_compiler *state) {
    for (size_t index = state->current.begin; index < state->current.end; index++) {
        const bl_check_instruction *instruction = &state->check->instructions.items[index];
        LLVMValueRef value = emit_instruction(state, instruction);
        note_result(state, index, value);
        if (goes_to_frame(state, instruction))
            LLVMBuildStore(
                state->emitter->builder, value,
                bl_element(state->emitter, BL_INT64, state->frame, take_word(state, instruction->slot)));
    }
}

static void put_word(check_compiler *state, int64_t word) {
    state->is_out_of_memory |= !BL_APPEND(state->table, word);
}

static void put_signature(check_compiler *state, int64_t word) {
    state->is_out_of_memory |= !BL_APPEND(state->signature, word);
}

/* Appends the piece's words to the table, and leaves in `signature` all else that its code depends on. */
static void describe_piece(check_compiler *state) {
    state->signature.count = 0;
    for (size_t index = state->current.begin; index < state->current.end; index++) {
        const bl_check_instruction *instruction = &state->check->instructions.items[index];
        put_signature(state, instruction->op | instruction->variant << 8 | instruction->operand_count << 16 |
                                 goes_to_frame(state, instruction) << 24);
        for (int operand = 0; operand < instruction->operand_count; operand++) {
            bl_register number = instruction->operands[operand];
            if (comes_from_frame(state, number)) {
                put_signature(state, 0);
                put_word(state, number);
            } else {
                bool is_parameter = number < BL_CHECK_PARAMETER_COUNT;
                put_signature(state,
                              is_parameter ? -1 - number : (int64_t)(index - state->slots[number].writer));
            }
        }
        if (instruction->op == BL_CHECK_SIZE)
            put_signature(state, instruction->size->id);
        if (has_label(instruction->op))
            put_word(state, instruction->label);
        else if (instruction->op != BL_CHECK_COMPUTE)
            put_word(state, instruction->value);
        if (goes_to_frame(state, instruction))
            put_word(state, instruction->slot);
        note_result(state, index, NULL);
    }
}

/* A piece ends at a test or a store, whatever came before, so a repeated run is always cut the same way. */
static size_t end_of_piece(const bl_check *check, size_t begin) {
    size_t end = begin;
    while (end < check->instructions.count && end - begin < LONGEST_PIECE) {
        bl_check_op op = check->instructions.items[end++].op;
        if (op == BL_CHECK_GUARD || op == BL_CHECK_RECHECK || op == BL_CHECK_STORE)
            break;
    }
    return end;
}

static void forget_results(const check_compiler *state) {
    for (size_t index = state->current.begin; index < state->current.end; index++)
        state->slots[state->check->instructions.items[index].slot].writer = 0;
}

static void emit_form(check_compiler *state, size_t number) {
    LLVMBuilderRef builder = state->emitter->builder;
    LLVMBasicBlockRef block = bl_new_block(state->emitter);
    LLVMAddCase(state->dispatch, bl_int(state->emitter, (int64_t)number), block);
    LLVMPositionBuilderAtEnd(builder, block);
    state->words_taken = 1;
    emit_piece(state);
    forget_results(state);
    LLVMValueRef next_row =
        bl_element(state->emitter, BL_INT64, state->row, bl_int(state->emitter, state->words_taken));
    LLVMBasicBlockRef last = LLVMGetInsertBlock(builder);
    LLVMAddIncoming(state->row, &next_row, &last, 1);
    LLVMBuildBr(builder, LLVMGetInstructionParent(state->dispatch));
}

/* The form with the current signature, which is emitted if it is new. NULL when memory ran out. */
static const form *find_form(check_compiler *state) {
    size_t bytes = state->signature.count * sizeof(int64_t);
    uint64_t hash = 0;
    for (size_t index = 0; index < state->signature.count; index++)
        hash = bl_hash_combine(hash, (uint64_t)state->signature.items[index]);
    form *found = bl_map_get(&state->forms_by_hash, hash);
    if (found != NULL && found->length == state->signature.count &&
        memcmp(found->words, state->signature.items, bytes) == 0)
        return found;
    form fresh = {++state->form_count, state->signature.count,
                  bl_arena_copy(&state->arena, state->signature.items, bytes)};
    found = bl_arena_copy(&state->arena, &fresh, sizeof fresh);
    if (fresh.words == NULL || found == NULL || !bl_map_set(&state->forms_by_hash, hash, found))
        return NULL;
    emit_form(state, fresh.number);
    return found;
}

static LLVMValueRef emit_table(const check_compiler *state, const int64_t *words, size_t count) {
    LLVMValueRef bytes =
        LLVMConstStringInContext2(state->module.context, (const char *)words, count * sizeof *words, true);
    LLVMValueRef table = LLVMAddGlobal(state->module.module, LLVMTypeOf(bytes), "table");
    LLVMSetInitializer(table, bytes);
    LLVMSetGlobalConstant(table, true);
    LLVMSetLinkage(table, LLVMPrivateLinkage);
    LLVMSetAlignment(table, sizeof(int64_t));
    return table;
}

/* A model's weights push its objects out of every cache, and the pieces would wait for them one by one. So
 * each piece prefetches a line that a later one is likely to read. All at once, most requests would be
 * dropped. */
static uint64_t take_likely_read(check_compiler *state) {
    const bl_likely_read *reads = state->check->likely_reads.items;
    size_t next = state->next_likely_read;
    if (next == state->check->likely_reads.count ||
        reads[next].instruction > state->current.begin + PREFETCH_DISTANCE)
        return (uintptr_t)state->check;
    state->next_likely_read++;
    return reads[next].address;
}

/* False when memory ran out. Form 0 ends the table. */
static bool emit_long_check(check_compiler *state) {
    LLVMBuilderRef builder = state->emitter->builder;
    state->frame = bl_stack_words(state->emitter, (size_t)state->check->slot_count);
    LLVMBasicBlockRef entry = LLVMGetInsertBlock(builder);
    LLVMBasicBlockRef loop = bl_new_block(state->emitter);
    LLVMBasicBlockRef success = bl_new_block(state->emitter);
    LLVMBuildBr(builder, loop);
    LLVMPositionBuilderAtEnd(builder, loop);
    state->row = LLVMBuildPhi(builder, state->module.pointer, "");
    LLVMValueRef heading = bl_load_nth_word(state->emitter, state->row, 0);
    bl_prefetch_for(state->emitter,
                    LLVMBuildIntToPtr(builder,
                                      LLVMBuildLShr(builder, heading, bl_int(state->emitter, FORM_BITS), ""),
                                      state->module.pointer, ""),
                    BL_READ_NEXT);
    bl_prefetch_for(state->emitter, bl_field_address(state->emitter, state->row, TABLE_PREFETCH_BYTES),
                    BL_READ_NEXT);
    state->dispatch = LLVMBuildSwitch(
        builder, LLVMBuildAnd(builder, heading, bl_int(state->emitter, (1 << FORM_BITS) - 1), ""), success,
        0);
    LLVMPositionBuilderAtEnd(builder, success);
    bl_emitter_finish(state->emitter, NULL);

    size_t count = state->check->instructions.count;
    for (size_t begin = BL_CHECK_PARAMETER_COUNT; begin < count; begin = state->current.end) {
        state->current = (piece){begin, end_of_piece(state->check, begin)};
        size_t row = state->table.count;
        put_word(state, 0);
        describe_piece(state);
        forget_results(state);
        const form *shared = state->is_out_of_memory ? NULL : find_form(state);
        if (shared == NULL || shared->number >> FORM_BITS != 0)
            return false;
        state->table.items[row] = (int64_t)(take_likely_read(state) << FORM_BITS | shared->number);
    }
    if (!BL_APPEND(state->table, 0))
        return false;
    LLVMValueRef table = emit_table(state, state->table.items, state->table.count);
    LLVMAddIncoming(state->row, &table, &entry, 1);
    return true;
}

static bl_status emit_check(void *context, bl_error *error) {
    check_compiler *state = context;
    bl_module *module = &state->module;
    size_t count = state->check->instructions.count;
    BL_TRY(bl_module_make_room(module, count * LLVM_INSTRUCTIONS_EACH, count * TABLE_BYTES_EACH, error));
    bl_emitter_start(state->emitter, module, "check", &prototype);
    state->slots = bl_arena_allocate(&state->arena, (size_t)state->check->slot_count * sizeof(slot));
    if (state->slots == NULL || (count > LONGEST_PLAIN_CHECK && !emit_long_check(state)))
        return bl_fail(error, BL_OUT_OF_MEMORY, "no memory to compile a check");
    if (count <= LONGEST_PLAIN_CHECK) {
        state->current = (piece){BL_CHECK_PARAMETER_COUNT, count};
        emit_piece(state);
        bl_emitter_finish(state->emitter, NULL);
    }
    return BL_OK;
}

bl_status bl_compile_check(const bl_check *check, bl_code **code, bl_check_function *function,
                           bl_error *error) {
    *code = NULL;
    if (!check->is_finished)
        return bl_fail(error, BL_INVALID_ARGUMENT, "a check must be finished before it is compiled");
    const bl_target *target;
    BL_TRY(bl_target_host(&target, error));
    bl_emitter emitter;
    check_compiler state = {.check = check, .emitter = &emitter};
    bl_function address = NULL;
    bl_status status = bl_module_create(&state.module, target, error);
    if (status == BL_OK)
        status = bl_module_work(&state.module, emit_check, &state, error);
    if (status == BL_OK)
        status = bl_module_load(&state.module, BL_EFFORT_QUICK, false, "check", code, &address, error);
    *function = (bl_check_function)address;
    bl_module_destroy(&state.module);
    bl_free(state.table.items);
    bl_free(state.signature.items);
    bl_map_free(&state.forms_by_hash);
    bl_arena_free(&state.arena);
    return status;
}
