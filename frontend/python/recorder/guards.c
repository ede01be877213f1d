#include "frontend/python/recorder/guards.h"

#include "frontend/python/recorder/guard_helpers.h"
#include "frontend/python/recorder/sources.h"
#include "frontend/python/recorder/stand_ins.h"
#include "frontend/python/recorder/values.h"

typedef struct bl_guard_writer {
    bl_recorder *recorder;
    bl_python_segment *segment;
    bl_check *check;
    bl_register zero;
    size_t late_cursor; /* The sources before it that need symbols have been written. */
    bool has_failed;
} bl_guard_writer;

#define HELPER(function) ((bl_check_helper)(function))

static PyObject *hold(bl_guard_writer *writer, PyObject *object) {
    writer->has_failed |= object != NULL && !bl_segment_hold(writer->segment, object);
    return object;
}

static bl_register constant(bl_guard_writer *writer, PyObject *object) {
    return bl_check_address(writer->check, hold(writer, object));
}

static bl_register load(bl_guard_writer *writer, bl_register base, size_t offset) {
    return bl_check_load(writer->check, base, (int64_t)offset, sizeof(void *));
}

static int32_t label(bl_guard_writer *writer, bl_source *source, const char *assumption) {
    return bl_check_label(writer->check, "%s %s", bl_source_name(writer->recorder, source), assumption);
}

/* Guards on data count in the statistics. Those that find the program's own names unchanged do not. */
static void count_if_data(bl_guard_writer *writer, const bl_source *source) {
    PyObject *value = source->object;
    bool is_asked_by_polyfill =
        source->fetch == BL_FETCH_CALL && PyFunction_Check(source->key) && bl_is_atom(source->key);
    bool is_data = bl_is_scalar(value) || PyBool_Check(value) || value == Py_None || bl_torch_is_value(value);
    writer->segment->guard_count += is_data && source->fetch != BL_FETCH_TYPE_ENTRY && !is_asked_by_polyfill;
}

/* The address of words that were kept one after another. */
static bl_register kept_address(bl_guard_writer *writer, int32_t first) {
    return bl_check_compute(writer->check, BL_WORD_ADD, BL_CHECK_KEPT,
                            bl_check_constant(writer->check, (int64_t)first * (int64_t)sizeof(intptr_t)));
}

/* The guards on the operands make sure that the read was given what the program would give it. */
static bl_register load_python_result(bl_guard_writer *writer, const bl_source *source) {
    bl_python_segment *segment = writer->segment;
    bl_python_read read = {.function = hold(writer, source->key), .count = source->operand_count};
    read.operands =
        (PyObject **)bl_arena_allocate(&segment->arena, (size_t)(read.count + 1) * sizeof(PyObject *));
    for (int index = 0; read.operands != NULL && index < read.count; index++)
        read.operands[index] = hold(writer, source->operands[index]->object);
    size_t number = segment->python_reads.count;
    writer->has_failed |= read.operands == NULL || !BL_APPEND(segment->python_reads, read);
    return load(writer, load(writer, BL_CHECK_ARGUMENT, offsetof(bl_roots, python_results)),
                number * sizeof(PyObject *));
}

static bl_register fetch_call(bl_guard_writer *writer, bl_source *source) {
    bl_check *check = writer->check;
    for (int index = 0; index < source->operand_count; index++)
        (void)bl_source_register(writer->recorder, source->operands[index]);
    if (source->runs_python)
        return load_python_result(writer, source);
    /* Kept one after another, the operands are the call's array of arguments. */
    int32_t first = source->operand_count > 0 ? bl_check_keep(check, source->operands[0]->location) : 0;
    for (int index = 1; index < source->operand_count; index++)
        (void)bl_check_keep(check, source->operands[index]->location);
    writer->segment->owned_count++;
    return bl_check_call(check, HELPER(bl_fetch_call),
                         (bl_register[]){BL_CHECK_ARGUMENT, constant(writer, source->key),
                                         kept_address(writer, first),
                                         bl_check_constant(check, source->operand_count)},
                         4);
}

static bl_register fetch(bl_guard_writer *writer, bl_source *source) {
    bl_check *check = writer->check;
    size_t word = (size_t)source->word;
    bl_register parent = source->parent != NULL ? bl_source_register(writer->recorder, source->parent) : 0;
    switch (source->fetch) {
    case BL_FETCH_CALLABLE:
        return load(writer, BL_CHECK_ARGUMENT, offsetof(bl_roots, callable));
    case BL_FETCH_ARGUMENT:
        return load(writer, load(writer, BL_CHECK_ARGUMENT, offsetof(bl_roots, arguments)),
                    word * sizeof(PyObject *));
    case BL_FETCH_FRAME:
        return load(writer, load(writer, BL_CHECK_ARGUMENT, offsetof(bl_roots, activations)),
                    word * sizeof(bl_activation) + offsetof(bl_activation, owner));
    case BL_FETCH_FIELD:
        return load(writer, parent, word);
    case BL_FETCH_SLOT: {
        bl_register slot = load(writer, parent, word);
        return BL_SLOTS_ARE_TAGGED ? bl_check_call(check, HELPER(bl_slot_object), &slot, 1) : slot;
    }
    case BL_FETCH_LIST_ITEM:
        return load(writer, load(writer, parent, offsetof(PyListObject, ob_item)), word * sizeof(PyObject *));
    case BL_FETCH_INSTANCE_DICT:
        return bl_check_call(check, HELPER(bl_fetch_instance_dict), &parent, 1);
    case BL_FETCH_CALL:
        return fetch_call(writer, source);
    case BL_FETCH_SIZE:
        writer->segment->owned_count++;
        return bl_check_call(check, HELPER(bl_fetch_integer),
                             (bl_register[]){BL_CHECK_ARGUMENT, bl_check_size(check, source->size)}, 2);
    default:
        /* An entry was loaded with its group. */
        return source->location;
    }
}

static bool is_entry(const bl_source *source) {
    return source->fetch == BL_FETCH_ENTRY || source->fetch == BL_FETCH_TYPE_ENTRY;
}

static bl_group *describe_group(bl_guard_writer *writer, bl_source *source) {
    size_t count = 0;
    for (const bl_source *entry = source->first_entry; entry != NULL; entry = entry->next_entry)
        count += entry->is_fetched;
    if (count == 0 && source->guarded_keys == NULL)
        return NULL;
    bl_group *group =
        bl_arena_allocate(&writer->segment->arena, sizeof *group + count * sizeof(bl_group_entry));
    writer->has_failed |= group == NULL;
    if (group == NULL)
        return NULL;
    group->version = BL_NO_VERSION;
    group->keys = hold(writer, source->guarded_keys);
    group->keys_label = group->keys != NULL ? label(writer, source, "has the same keys") : 0;
    for (bl_source *entry = source->first_entry; entry != NULL; entry = entry->next_entry) {
        if (!entry->is_fetched)
            continue;
        bl_group_entry *row = &group->entries[group->entry_count++];
        row->key = hold(writer, entry->key);
        row->hash = entry->fetch == BL_FETCH_ENTRY ? PyObject_Hash(entry->key) : 0;
        writer->has_failed |= row->hash == -1;
        row->base_class = hold(writer, entry->base_class);
        row->expectation = entry->object == NULL   ? BL_EXPECT_ABSENT
                           : entry->is_specialized ? BL_EXPECT_CONSTANT
                                                   : BL_EXPECT_PRESENT;
        row->value = row->expectation == BL_EXPECT_CONSTANT ? hold(writer, entry->object) : NULL;
        row->label = label(writer, entry,
                           entry->object == NULL   ? "is absent"
                           : entry->is_specialized ? "is unchanged"
                                                   : "exists");
        if (row->value != NULL)
            count_if_data(writer, entry);
    }
    return group;
}

static void write_group(bl_guard_writer *writer, bl_source *source) {
    bl_check *check = writer->check;
    bl_group *group = describe_group(writer, source);
    if (group == NULL)
        return;
    bool is_type = PyType_Check(source->object);
    bl_register version =
        is_type ? bl_check_load(check, source->location, offsetof(PyTypeObject, tp_version_tag), 4)
                : load(writer, source->location, BL_DICT_VERSION_OFFSET);
    bl_register base = bl_check_address(check, group);
    bl_check_recheck(check, version, load(writer, base, offsetof(bl_group, version)),
                     is_type ? HELPER(bl_recheck_type) : HELPER(bl_recheck_dict),
                     (bl_register[]){base, source->location}, 2);
    const bl_group_entry *row = group->entries;
    for (bl_source *entry = source->first_entry; entry != NULL; entry = entry->next_entry) {
        if (!entry->is_fetched)
            continue;
        if (row->expectation == BL_EXPECT_PRESENT)
            entry->location = load(writer, base, (size_t)((const char *)&row->value - (const char *)group));
        else if (row->expectation == BL_EXPECT_CONSTANT)
            entry->location = bl_check_address(check, row->value);
        row++;
    }
}

static void guard_value(bl_guard_writer *writer, bl_source *source) {
    bl_check *check = writer->check;
    bl_register value = source->location;
    bool may_be_null = source->fetch != BL_FETCH_CALLABLE && source->fetch != BL_FETCH_ARGUMENT &&
                       source->fetch != BL_FETCH_FRAME && source->fetch != BL_FETCH_LIST_ITEM &&
                       !is_entry(source);
    if (source->object == NULL) {
        if (may_be_null)
            bl_check_guard(check, value, BL_EQUAL, writer->zero, label(writer, source, "is absent"));
    } else if (source->alias != NULL) {
        bl_check_guard(check, value, BL_EQUAL, bl_source_register(writer->recorder, source->alias),
                       bl_check_label(check, "%s is %s", bl_source_name(writer->recorder, source),
                                      bl_source_name(writer->recorder, source->alias)));
    } else if (source->is_specialized && !is_entry(source) && source->fetch != BL_FETCH_CONSTANT) {
        bl_register expected = constant(writer, source->object);
        bl_register failure = bl_check_constant(check, label(writer, source, "is unchanged"));
        bl_check_recheck(check, value, expected, HELPER(bl_recheck_constant),
                         (bl_register[]){value, expected, failure}, 3);
        count_if_data(writer, source);
    } else if (may_be_null && source->fetch != BL_FETCH_CONSTANT) {
        int32_t exists = label(writer, source, "exists");
        bl_check_guard(check, value, BL_NOT_EQUAL, writer->zero, exists);
        if (source->fetch == BL_FETCH_CALL)
            bl_check_guard(check, value, BL_NOT_EQUAL, bl_check_address(check, BL_MISSING), exists);
    }
}

static bool needs_type_guard(const bl_source *source) {
    /* A lazy scalar is only ever used as its type. */
    if (bl_is_scalar(source->object))
        return !source->is_specialized && source->fetch != BL_FETCH_SIZE;
    /* A module keeps its identity when it is given another class. */
    if (PyModule_Check(source->object))
        return source->is_read;
    return source->has_type_guard && !bl_is_atom(source->object);
}

static void guard_contents(bl_guard_writer *writer, bl_source *source) {
    bl_check *check = writer->check;
    PyObject *object = source->object;
    bl_register value = source->location;
    if (needs_type_guard(source))
        bl_check_guard(check, load(writer, value, offsetof(PyObject, ob_type)), BL_EQUAL,
                       constant(writer, (PyObject *)Py_TYPE(object)),
                       bl_check_label(check, "%s is a %s", bl_source_name(writer->recorder, source),
                                      Py_TYPE(object)->tp_name));
    if (source->guarded_length >= 0 || source->is_not_empty) {
        bl_register length =
            load(writer, value,
                 PyDict_Check(object) ? offsetof(PyDictObject, ma_used) : offsetof(PyVarObject, ob_size));
        bool is_exact = source->guarded_length >= 0;
        bl_check_guard(check, length, is_exact ? BL_EQUAL : BL_NOT_EQUAL,
                       is_exact ? bl_check_constant(check, source->guarded_length) : writer->zero,
                       label(writer, source, is_exact ? "has the same length" : "is not empty"));
    }
    if (source->is_assumed_private)
        bl_check_guard(check, bl_check_load(check, value, offsetof(PyObject, ob_refcnt), sizeof(int32_t)),
                       BL_LESS_EQUAL, bl_check_constant(check, source->private_references),
                       label(writer, source, "belongs to this call alone"));
    if (source->has_no_attributes)
        bl_check_guard(check, bl_check_call(check, HELPER(bl_has_attributes), &value, 1), BL_EQUAL,
                       writer->zero, label(writer, source, "has no attributes of its own"));
    write_group(writer, source);
    if (source->is_bound)
        bl_check_bind(check, source->size,
                      source->is_specialized ? bl_check_constant(check, source->size->hint)
                                             : bl_check_call(check, HELPER(bl_integer_value), &value, 1));
}

static bool needs_symbols(const bl_source *source) {
    return source->needs_symbols && !source->is_folded;
}

/* A check computes a derived value if it could raise or is guarded. The others wait until they are needed. */
static bool must_be_written(const bl_source *source) {
    if (!source->is_fetched || source->fetch == BL_FETCH_DEFERRED || source->fetch == BL_FETCH_SIZE)
        return false;
    if (source->is_arithmetic)
        return source->is_bound || (!source->is_folded && source->size == NULL);
    return source->fetch != BL_FETCH_CONSTANT || source->alias != NULL || source->first_entry != NULL;
}

static void write_late_sources(bl_guard_writer *writer, size_t end) {
    while (writer->late_cursor < end) {
        bl_source *source = writer->recorder->sources.items[writer->late_cursor++];
        if (must_be_written(source))
            (void)bl_source_register(writer->recorder, source);
    }
}

/* A specialized entry's register holds an equal constant, which would lose the object's identity. */
static bl_register own_object(bl_guard_writer *writer, const bl_source *source) {
    if (!source->is_specialized || source->fetch != BL_FETCH_ENTRY || source->object == NULL ||
        !bl_is_scalar(source->object))
        return source->location;
    bl_register arguments[] = {source->parent->location, constant(writer, source->key)};
    return bl_check_call(writer->check, HELPER(PyDict_GetItem), arguments, 2);
}

bl_register bl_source_register(bl_recorder *recorder, bl_source *source) {
    bl_guard_writer *writer = recorder->guard_writer;
    /* Its size may use a symbol that an earlier one binds. */
    if (!source->is_emitted && needs_symbols(source))
        write_late_sources(writer, (size_t)source->id);
    if (source->is_emitted)
        return source->location;
    source->is_emitted = true;
    bool is_constant = source->is_folded || source->fetch == BL_FETCH_CONSTANT;
    source->location = is_constant ? constant(writer, source->object) : fetch(writer, source);
    if (!source->is_folded)
        guard_value(writer, source);
    if (source->object != NULL && source->alias == NULL)
        guard_contents(writer, source);
    if (source->must_be_kept)
        source->kept = bl_check_keep(writer->check, own_object(writer, source));
    return source->location;
}

/* Objects that differed when they were recorded must differ again, if that mattered. Within one family, each
 * leader is compared with all the others. */
typedef enum family { KEYS, DICTS, LISTS, CELLS, OTHER_CONTAINERS, FAMILY_COUNT } family;
typedef enum role { IGNORED, COMPARED, LEADING } role;

static role role_in(family wanted, const bl_source *source) {
    PyObject *object = source->object;
    if (object == NULL || (wanted == KEYS ? !source->is_key : !source->is_read && !source->is_written))
        return IGNORED;
    if (wanted == KEYS)
        return LEADING;
    family own = PyDict_Check(object)   ? DICTS
                 : PyList_Check(object) ? LISTS
                 : PyCell_Check(object) ? CELLS
                                        : OTHER_CONTAINERS;
    if (own != wanted || source->fetch == BL_FETCH_CONSTANT || PyTuple_Check(object) || PyFrame_Check(object))
        return IGNORED;
    return source->is_written ? LEADING : COMPARED;
}

static size_t count_role(const bl_recorder *recorder, family members, role wanted) {
    size_t count = 0;
    for (size_t index = 0; index < recorder->sources.count; index++)
        count += role_in(members, recorder->sources.items[index]) == wanted;
    return count;
}

static void choose_kept(bl_recorder *recorder, const bl_exit *exit) {
    for (family members = KEYS; members < FAMILY_COUNT; members++) {
        bool has_leader = count_role(recorder, members, LEADING) > 0;
        for (size_t index = 0; has_leader && index < recorder->sources.count; index++)
            recorder->sources.items[index]->must_be_kept |=
                role_in(members, recorder->sources.items[index]) != IGNORED;
    }
    for (size_t index = 0; exit != NULL && index < exit->values.count; index++)
        if (exit->values.items[index].kind == BL_VALUE_KEPT)
            recorder->sources.items[exit->values.items[index].detail]->must_be_kept = true;
}

static void guard_distinct(bl_guard_writer *writer, family members) {
    bl_recorder *recorder = writer->recorder;
    size_t leading = count_role(recorder, members, LEADING),
           count = leading + count_role(recorder, members, COMPARED);
    if (leading == 0 || count < 2)
        return;
    int32_t *indices = bl_arena_allocate(&writer->segment->arena, count * sizeof *indices);
    writer->has_failed |= indices == NULL;
    size_t next[] = {[LEADING] = 0, [COMPARED] = leading};
    for (size_t index = 0; indices != NULL && index < recorder->sources.count; index++) {
        bl_source *source = recorder->sources.items[index];
        role part = role_in(members, source);
        if (part == IGNORED)
            continue;
        (void)bl_source_register(recorder, source);
        indices[next[part]++] = source->kept;
    }
    bl_check *check = writer->check;
    bl_register arguments[] = {BL_CHECK_KEPT, bl_check_address(check, indices),
                               bl_check_constant(check, (int64_t)leading),
                               bl_check_constant(check, (int64_t)count)};
    bl_check_guard(check, bl_check_call(check, HELPER(bl_are_distinct), arguments, 4), BL_NOT_EQUAL,
                   writer->zero,
                   bl_check_label(check, members == KEYS ? "the objects used as keys are distinct"
                                                         : "an object that is written has no other name"));
}

static void guard_identities(bl_guard_writer *writer) {
    bl_recorder *recorder = writer->recorder;
    for (size_t index = 0; index < recorder->distinct.count; index++) {
        bl_distinct_pair pair = recorder->distinct.items[index];
        bl_register left = bl_source_register(recorder, pair.left),
                    right = bl_source_register(recorder, pair.right);
        bl_check_guard(writer->check, left, BL_NOT_EQUAL, right,
                       bl_check_label(writer->check, "%s is not %s", bl_source_name(recorder, pair.left),
                                      bl_source_name(recorder, pair.right)));
    }
    for (family members = KEYS; members < FAMILY_COUNT; members++)
        guard_distinct(writer, members);
}

static void guard_thread_state(bl_guard_writer *writer) {
    bl_check *check = writer->check;
    writer->segment->thread_state = writer->recorder->entry_thread_state;
    bl_register arguments[] = {bl_check_address(check, &writer->segment->thread_state),
                               bl_check_constant(check, (int64_t)writer->recorder->entry_mode_count)};
    bl_check_guard(
        check, bl_check_call(check, HELPER(bl_has_thread_state), arguments, 2), BL_NOT_EQUAL, writer->zero,
        bl_check_label(check,
                       "grad mode, autocast, the default dtype and the number of modes are unchanged"));
    writer->segment->guard_count++;
}

static void resolve_exit(bl_guard_writer *writer, bl_exit *exit) {
    for (size_t index = 0; index < exit->values.count; index++) {
        bl_exit_value *value = &exit->values.items[index];
        (void)hold(writer, value->constant);
        if (value->kind != BL_VALUE_KEPT)
            continue;
        bl_source *source = writer->recorder->sources.items[value->detail];
        (void)bl_source_register(writer->recorder, source);
        value->detail = source->kept;
    }
    Py_CLEAR(exit->constants);
}

bl_status bl_write_check(bl_recorder *recorder, bl_python_segment *segment, bl_error *error) {
    bl_guard_writer writer = {
        .recorder = recorder, .segment = segment, .check = bl_check_create(recorder->shapes)};
    if (writer.check == NULL)
        return bl_fail(error, BL_OUT_OF_MEMORY, "no memory for a check");
    recorder->guard_writer = &writer;
    writer.zero = bl_check_constant(writer.check, 0);
    choose_kept(recorder, segment->exit);
    guard_thread_state(&writer);
    if (recorder->has_update && !recorder->has_other_threads && segment->has_tensor_work)
        bl_check_guard(writer.check, bl_check_call(writer.check, HELPER(bl_is_only_thread), NULL, 0),
                       BL_NOT_EQUAL, writer.zero,
                       bl_check_label(writer.check, "the process has no other thread"));
    for (size_t index = 0; index < recorder->sources.count; index++) {
        bl_source *source = recorder->sources.items[index];
        source->needs_symbols = source->fetch == BL_FETCH_SIZE;
        for (int operand = 0; operand < source->operand_count; operand++)
            source->needs_symbols |= needs_symbols(source->operands[operand]);
        source->needs_symbols |= source->parent != NULL && needs_symbols(source->parent);
        if (must_be_written(source) && !needs_symbols(source))
            (void)bl_source_register(recorder, source);
    }
    if (segment->program != NULL)
        bl_tensors_emit_check(recorder->tensors, segment->program, writer.check);
    write_late_sources(&writer, recorder->sources.count);
    guard_identities(&writer);
    if (segment->exit != NULL)
        resolve_exit(&writer, segment->exit);
    recorder->guard_writer = NULL;
    BL_TRY(bl_segment_adopt_check(&segment->base, writer.check, recorder->shapes, error));
    segment->guard_count += bl_check_shape_guard_count(writer.check);
    return writer.has_failed ? bl_fail(error, BL_OUT_OF_MEMORY, "no memory for a check") : BL_OK;
}
