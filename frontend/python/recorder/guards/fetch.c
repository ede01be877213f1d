/* The loads and calls by which a check reaches the value of a source. */
#include "frontend/python/recorder/cached/guard_helpers.h"
#include "frontend/python/recorder/cached/segment.h"
#include "frontend/python/recorder/guards/check.h"
#include "frontend/python/recorder/guards/writer.h"

/* The address of words that were kept one after another. */
static bl_register kept_address(bl_guard_writer *writer, int32_t first) {
    return bl_check_compute(writer->check, BL_WORD_ADD, BL_CHECK_KEPT,
                            bl_check_constant(writer->check, (int64_t)first * (int64_t)sizeof(intptr_t)));
}

/* The guards on the operands make sure that the read was given what the program would give it. */
static bl_register load_python_result(bl_guard_writer *writer, const bl_source *source) {
    bl_python_segment *segment = writer->segment;
    bl_python_read read = {.function = bl_guard_hold(writer, source->key), .count = source->operand_count};
    read.operands =
        (PyObject **)bl_arena_allocate(&segment->arena, (size_t)(read.count + 1) * sizeof(PyObject *));
    for (int index = 0; read.operands != NULL && index < read.count; index++)
        read.operands[index] = bl_guard_hold(writer, source->operands[index]->object);
    size_t number = segment->python_reads.count;
    writer->has_failed |= read.operands == NULL || !BL_APPEND(segment->python_reads, read);
    return bl_guard_load(writer, bl_guard_load(writer, BL_CHECK_ARGUMENT, offsetof(bl_roots, python_results)),
                         number * sizeof(PyObject *));
}

static bl_register fetch_call(bl_guard_writer *writer, bl_source *source) {
    bl_check *check = writer->check;
    for (int index = 0; index < source->operand_count; index++)
        (void)bl_source_register(writer->recorder, source->operands[index]);
    if (source->derived.runs_python)
        return load_python_result(writer, source);
    /* Kept one after another, the operands are the call's array of arguments. */
    int32_t first =
        source->operand_count > 0 ? bl_check_keep(check, source->operands[0]->emitted.location) : 0;
    for (int index = 1; index < source->operand_count; index++)
        (void)bl_check_keep(check, source->operands[index]->emitted.location);
    writer->segment->owned_count++;
    return bl_check_call(check, BL_HELPER(bl_fetch_call),
                         (bl_register[]){BL_CHECK_ARGUMENT, bl_guard_constant(writer, source->key),
                                         kept_address(writer, first),
                                         bl_check_constant(check, source->operand_count)},
                         4);
}

static bl_register fetch_instance_dict(bl_check *check, const bl_source *owner, bl_register object) {
    PyObject **field =
        owner != NULL && owner->guards.has_type ? bl_managed_dict_address(owner->object) : NULL;
    if (field == NULL)
        return bl_check_call(check, BL_HELPER(bl_fetch_instance_dict), &object, 1);
    bl_check_expect_read(check, (void *)field);
    return bl_check_get_field(check, BL_HELPER(bl_fetch_instance_dict), object,
                              (int32_t)((char *)field - (char *)owner->object));
}

bl_register bl_guard_fetch(bl_guard_writer *writer, bl_source *source) {
    bl_check *check = writer->check;
    size_t word = (size_t)source->word;
    bl_register parent = source->parent != NULL ? bl_source_register(writer->recorder, source->parent) : 0;
    switch (source->fetch) {
    case BL_FETCH_CALLABLE:
        return bl_guard_load(writer, BL_CHECK_ARGUMENT, offsetof(bl_roots, callable));
    case BL_FETCH_ARGUMENT:
        return bl_guard_load(writer, bl_guard_load(writer, BL_CHECK_ARGUMENT, offsetof(bl_roots, arguments)),
                             word * sizeof(PyObject *));
    case BL_FETCH_FRAME:
        return bl_guard_load(writer,
                             bl_guard_load(writer, BL_CHECK_ARGUMENT, offsetof(bl_roots, activations)),
                             word * sizeof(bl_activation) + offsetof(bl_activation, owner));
    case BL_FETCH_FIELD:
        return bl_guard_load(writer, parent, word);
    case BL_FETCH_SLOT: {
        bl_register slot = bl_guard_load(writer, parent, word);
        return BL_SLOTS_ARE_TAGGED ? bl_check_call(check, BL_HELPER(bl_slot_object), &slot, 1) : slot;
    }
    case BL_FETCH_LIST_ITEM:
        return bl_guard_load(writer, bl_guard_load(writer, parent, offsetof(PyListObject, ob_item)),
                             word * sizeof(PyObject *));
    case BL_FETCH_INSTANCE_DICT:
        return fetch_instance_dict(check, source->parent, parent);
    case BL_FETCH_CALL:
        return fetch_call(writer, source);
    case BL_FETCH_SIZE:
        writer->segment->owned_count++;
        return bl_check_call(check, BL_HELPER(bl_fetch_integer),
                             (bl_register[]){BL_CHECK_ARGUMENT, bl_check_size(check, source->size)}, 2);
    default:
        /* An entry was loaded with its group. */
        return source->emitted.location;
    }
}
