#include "runtime/check.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "runtime/check_program.h"

/* The frame is on the stack. */
enum { MAX_SLOTS = 16384, LABEL_BYTES = 256 };

static void mark_failed(bl_check *check, bl_status status, const char *message) {
    if (check->error.status == BL_OK)
        bl_fail(&check->error, status, "%s", message);
}

static void no_memory(bl_check *check) {
    mark_failed(check, BL_OUT_OF_MEMORY, "no memory for a check");
}

static bl_register append(bl_check *check, bl_check_instruction instruction) {
    for (int index = 0; index < instruction.operand_count; index++) {
        size_t operand = (size_t)instruction.operands[index];
        if (operand >= check->instructions.count || !bl_check_has_result(&check->instructions.items[operand]))
            mark_failed(check, BL_INVALID_ARGUMENT, "a check reads a register that holds nothing");
    }
    if (check->is_finished)
        mark_failed(check, BL_INVALID_ARGUMENT, "a finished check cannot grow");
    if (check->error.status == BL_OK && !BL_APPEND(check->instructions, instruction))
        no_memory(check);
    return check->error.status == BL_OK ? (bl_register)check->instructions.count - 1 : BL_CHECK_ARGUMENT;
}

bl_check *bl_check_create(bl_shapes *shapes) {
    bl_check *check = shapes != NULL ? bl_allocate(sizeof *check) : NULL;
    if (check == NULL)
        return NULL;
    check->shapes = bl_shapes_retain(shapes);
    for (int index = 0; index < BL_CHECK_PARAMETER_COUNT; index++)
        append(check, (bl_check_instruction){.op = BL_CHECK_PARAMETER, .variant = (uint8_t)index});
    bl_check_label(check, "a size overflows, or is divided by zero");
    if (check->error.status == BL_OK)
        return check;
    bl_check_destroy(check);
    return NULL;
}

void bl_check_destroy(bl_check *check) {
    if (check == NULL)
        return;
    bl_shapes_release(check->shapes);
    bl_arena_free(&check->arena);
    bl_free(check->instructions.items);
    bl_free((void *)check->labels.items);
    bl_free(check->likely_reads.items);
    bl_free(check);
}

int32_t bl_check_label(bl_check *check, const char *format, ...) {
    char text[LABEL_BYTES];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    const char *copy = bl_arena_copy(&check->arena, text, strlen(text) + 1);
    if (copy != NULL && BL_APPEND(check->labels, copy))
        return (int32_t)check->labels.count;
    no_memory(check);
    return BL_CHECK_SIZE_LABEL;
}

const char *bl_check_label_text(const bl_check *check, int32_t label) {
    return label > 0 && (size_t)label <= check->labels.count ? check->labels.items[label - 1]
                                                             : "an unnamed guard";
}

void bl_check_print(const bl_check *check, FILE *stream) {
    for (size_t index = 0; index < check->labels.count; index++)
        (void)fprintf(stream, "guard %zu: %s\n", index + 1, check->labels.items[index]);
}

bl_register bl_check_constant(bl_check *check, int64_t value) {
    return append(check, (bl_check_instruction){.op = BL_CHECK_CONSTANT, .value = value});
}

bl_register bl_check_address(bl_check *check, const void *address) {
    return bl_check_constant(check, (intptr_t)address);
}

bl_register bl_check_load(bl_check *check, bl_register base, int64_t offset, int bytes) {
    if (bytes != 1 && bytes != 2 && bytes != 4 && bytes != 8)
        mark_failed(check, BL_INVALID_ARGUMENT, "a check loads 1, 2, 4 or 8 bytes");
    bl_check_instruction load = {.op = BL_CHECK_LOAD,
                                 .variant = (uint8_t)bytes,
                                 .operand_count = 1,
                                 .operands = {base},
                                 .value = offset};
    return append(check, load);
}

void bl_check_expect_read(bl_check *check, const void *address) {
    enum { LINE_BYTES = 64 };
    bl_likely_read read = {(uintptr_t)address / LINE_BYTES * LINE_BYTES, check->instructions.count - 1};
    size_t count = check->likely_reads.count;
    if (count == 0 || check->likely_reads.items[count - 1].address != read.address)
        (void)BL_APPEND(check->likely_reads, read);
}

bl_register bl_check_compute(bl_check *check, bl_word_op op, bl_register left, bl_register right) {
    bl_check_instruction compute = {
        .op = BL_CHECK_COMPUTE, .variant = (uint8_t)op, .operand_count = 2, .operands = {left, right}};
    return append(check, compute);
}

static bl_register append_call(bl_check *check, bl_check_instruction call, const bl_register *arguments,
                               int count) {
    if (count > BL_CHECK_MAX_ARGUMENTS)
        mark_failed(check, BL_INVALID_ARGUMENT, "a check's helper has too many arguments");
    for (int index = 0; index < count && index < BL_CHECK_MAX_ARGUMENTS; index++)
        call.operands[call.operand_count++] = arguments[index];
    return append(check, call);
}

bl_register bl_check_call(bl_check *check, bl_check_helper helper, const bl_register *arguments, int count) {
    return append_call(check, (bl_check_instruction){.op = BL_CHECK_CALL, .helper = helper}, arguments,
                       count);
}

bl_register bl_check_get_field(bl_check *check, bl_check_helper getter, bl_register base, int32_t offset) {
    bl_check_instruction call = {.op = BL_CHECK_CALL, .field_offset = offset, .helper = getter};
    return append_call(check, call, &base, 1);
}

static bl_register compute_size(bl_check *check, const bl_size *size, int32_t label) {
    if (size == NULL) {
        bl_status status = bl_shapes_error(check->shapes)->status;
        mark_failed(check, status != BL_OK ? status : BL_INVALID_ARGUMENT,
                    "a check needs a size that failed");
        return BL_CHECK_ARGUMENT;
    }
    if (size->kind == BL_SIZE_CONSTANT)
        return bl_check_constant(check, size->value);
    if (size->kind == BL_SIZE_SYMBOL)
        return bl_check_load(check, BL_CHECK_SYMBOLS, size->value * (int64_t)sizeof(int64_t),
                             sizeof(int64_t));
    return append(check, (bl_check_instruction){.op = BL_CHECK_SIZE, .label = label, .size = size});
}

bl_register bl_check_size(bl_check *check, const bl_size *size) {
    return compute_size(check, size, BL_CHECK_SIZE_LABEL);
}

void bl_check_guard(bl_check *check, bl_register left, bl_relation relation, bl_register right,
                    int32_t label) {
    if (label <= 0)
        mark_failed(check, BL_INVALID_ARGUMENT, "a guard's label is not positive");
    append(check, (bl_check_instruction){.op = BL_CHECK_GUARD,
                                         .variant = (uint8_t)relation,
                                         .label = label,
                                         .operand_count = 2,
                                         .operands = {left, right}});
}

void bl_check_recheck(bl_check *check, bl_register left, bl_register right, bl_check_helper helper,
                      const bl_register *arguments, int count) {
    bl_check_instruction recheck = {
        .op = BL_CHECK_RECHECK, .operand_count = 2, .operands = {left, right}, .helper = helper};
    append_call(check, recheck, arguments, count);
}

static void store_word(bl_check *check, bl_register array, int64_t index, bl_register value) {
    append(check, (bl_check_instruction){.op = BL_CHECK_STORE,
                                         .operand_count = 2,
                                         .operands = {array, value},
                                         .value = index * (int64_t)sizeof(int64_t)});
}

void bl_check_bind(bl_check *check, const bl_size *symbol, bl_register value) {
    if (symbol == NULL)
        compute_size(check, symbol, BL_CHECK_SIZE_LABEL);
    else if (symbol->kind != BL_SIZE_SYMBOL)
        mark_failed(check, BL_INVALID_ARGUMENT, "a check binds a size that is no symbol");
    else
        store_word(check, BL_CHECK_SYMBOLS, symbol->value, value);
}

int32_t bl_check_keep(bl_check *check, bl_register value) {
    store_word(check, BL_CHECK_KEPT, check->kept_count, value);
    return check->kept_count++;
}

static bl_status add_shape_guards(bl_check *check, bl_error *error) {
    const bl_shape_guard *guards;
    size_t count;
    BL_TRY(bl_shapes_guards(check->shapes, &guards, &count, error));
    for (size_t index = 0; index < count; index++) {
        char text[LABEL_BYTES];
        int32_t label = bl_check_label(check, "%s", bl_shape_guard_format(&guards[index], text, sizeof text));
        bl_register left = compute_size(check, guards[index].left, label);
        bl_register right = compute_size(check, guards[index].right, label);
        bl_check_guard(check, left, guards[index].relation, right, label);
    }
    check->shape_guard_count = (int32_t)count;
    return BL_OK;
}

static bool is_pure(const bl_check_instruction *instruction) {
    return instruction->op == BL_CHECK_CONSTANT || instruction->op == BL_CHECK_LOAD ||
           instruction->op == BL_CHECK_COMPUTE;
}

/* `numbers` has room for one for each instruction. */
static void remove_dead_instructions(bl_check *check, int32_t *numbers) {
    bl_check_instruction *instructions = check->instructions.items;
    for (size_t index = check->instructions.count; index-- > 0;) {
        numbers[index] |= !is_pure(&instructions[index]);
        for (int operand = 0; numbers[index] && operand < instructions[index].operand_count; operand++)
            numbers[instructions[index].operands[operand]] = 1;
    }
    int32_t kept = 0;
    size_t read = 0;
    for (size_t index = 0; index < check->instructions.count; index++) {
        for (; read < check->likely_reads.count && check->likely_reads.items[read].instruction == index;
             read++)
            check->likely_reads.items[read].instruction = (size_t)kept;
        if (!numbers[index])
            continue;
        bl_check_instruction instruction = instructions[index];
        for (int operand = 0; operand < instruction.operand_count; operand++) {
            instruction.operands[operand] = numbers[instruction.operands[operand]];
            instructions[instruction.operands[operand]].last_use = kept;
        }
        numbers[index] = kept;
        instructions[kept++] = instruction;
    }
    check->instructions.count = (size_t)kept;
}

static void assign_slots(bl_check *check, int32_t *free_slots) {
    bl_check_instruction *instructions = check->instructions.items;
    int32_t free_count = 0;
    for (int32_t index = 0; index < (int32_t)check->instructions.count; index++) {
        bl_check_instruction *instruction = &instructions[index];
        for (int operand = 0; operand < instruction->operand_count; operand++) {
            bl_register source = instruction->operands[operand];
            bool is_repeated = false;
            for (int later = operand + 1; later < instruction->operand_count; later++)
                is_repeated |= instruction->operands[later] == source;
            instruction->operands[operand] = instructions[source].slot;
            if (source >= BL_CHECK_PARAMETER_COUNT && instructions[source].last_use == index && !is_repeated)
                free_slots[free_count++] = instructions[source].slot;
        }
        if (!bl_check_has_result(instruction))
            continue;
        instruction->slot = free_count > 0 ? free_slots[--free_count] : check->slot_count++;
        if (instruction->last_use == 0 && index >= BL_CHECK_PARAMETER_COUNT)
            free_slots[free_count++] = instruction->slot;
    }
}

bl_status bl_check_finish(bl_check *check, bl_error *error) {
    if (check->is_finished)
        return bl_fail(error, BL_INVALID_ARGUMENT, "the check is already finished");
    BL_TRY(add_shape_guards(check, error));
    int32_t *scratch = bl_allocate(check->instructions.count * sizeof *scratch);
    if (scratch == NULL) {
        no_memory(check);
    } else if (check->error.status == BL_OK) {
        remove_dead_instructions(check, scratch);
        assign_slots(check, scratch);
    }
    bl_free(scratch);
    if (check->slot_count > MAX_SLOTS)
        mark_failed(check, BL_UNSUPPORTED, "a check holds too many words at once");
    if (check->error.status != BL_OK)
        return bl_fail(error, check->error.status, "%s", check->error.message);
    check->is_finished = true;
    return BL_OK;
}

int32_t bl_check_kept_count(const bl_check *check) {
    return check->kept_count;
}

int32_t bl_check_shape_guard_count(const bl_check *check) {
    return check->shape_guard_count;
}
