/* The entries of one dict or class are guarded as a group. The check compares one version word, and looks the
 * entries up again only if that has changed. */
#include "frontend/python/recorder/cached/guard_helpers.h"
#include "frontend/python/recorder/guards/writer.h"

static bl_expectation expectation_of(const bl_source *entry) {
    return entry->object == NULL   ? BL_EXPECT_ABSENT
           : entry->is_specialized ? BL_EXPECT_CONSTANT
                                   : BL_EXPECT_PRESENT;
}

static bl_group *describe_group(bl_guard_writer *writer, bl_source *source) {
    size_t count = 0, present_count = 0;
    for (const bl_source *entry = source->guards.first_entry; entry != NULL;
         entry = entry->guards.next_entry) {
        count += entry->is_fetched;
        present_count += entry->is_fetched && expectation_of(entry) == BL_EXPECT_PRESENT;
    }
    if (count == 0 && source->guards.keys == NULL)
        return NULL;
    bl_arena *arena = &writer->segment->arena;
    bl_group *group = bl_arena_allocate(arena, sizeof *group + present_count * sizeof(PyObject *));
    if (group == NULL ||
        (group->entries = bl_arena_allocate(arena, count * sizeof(bl_group_entry))) == NULL) {
        writer->has_failed = true;
        return NULL;
    }
    group->version = BL_NO_VERSION;
    group->keys = bl_guard_hold(writer, source->guards.keys);
    group->keys_label = group->keys != NULL
                            ? bl_guard_label(writer, source, "has other keys, or has them in another order")
                            : 0;
    for (bl_source *entry = source->guards.first_entry; entry != NULL; entry = entry->guards.next_entry) {
        if (!entry->is_fetched)
            continue;
        bl_group_entry *row = &group->entries[group->entry_count++];
        row->key = bl_guard_hold(writer, entry->key);
        row->hash = entry->fetch == BL_FETCH_ENTRY ? PyObject_Hash(entry->key) : 0;
        writer->has_failed |= row->hash == -1;
        row->base_class = bl_guard_hold(writer, entry->base_class);
        row->expectation = expectation_of(entry);
        row->constant = row->expectation == BL_EXPECT_CONSTANT ? bl_guard_hold(writer, entry->object) : NULL;
        row->label =
            row->expectation == BL_EXPECT_CONSTANT
                ? bl_guard_value_label(writer, entry)
                : bl_guard_label(writer, entry, entry->object == NULL ? "now exists" : "no longer exists");
        if (row->constant != NULL)
            bl_count_guard(writer, entry);
    }
    return group;
}

void bl_guard_group(bl_guard_writer *writer, bl_source *source) {
    bl_check *check = writer->check;
    bl_group *group = describe_group(writer, source);
    if (group == NULL)
        return;
    bool is_type = PyType_Check(source->object);
    bl_register version =
        is_type ? bl_check_load(check, source->emitted.location, offsetof(PyTypeObject, tp_version_tag), 4)
                : bl_guard_load(writer, source->emitted.location, BL_DICT_VERSION_OFFSET);
    bl_register base = bl_check_address(check, group);
    bl_check_expect_read(check, &group->version);
    bl_check_recheck(check, version, bl_guard_load(writer, base, offsetof(bl_group, version)),
                     is_type ? BL_HELPER(bl_recheck_type) : BL_HELPER(bl_recheck_dict),
                     (bl_register[]){base, source->emitted.location}, 2);
    const bl_group_entry *row = group->entries;
    PyObject **value = group->values;
    for (bl_source *entry = source->guards.first_entry; entry != NULL; entry = entry->guards.next_entry) {
        if (!entry->is_fetched)
            continue;
        if (row->expectation == BL_EXPECT_PRESENT) {
            bl_check_expect_read(check, value);
            entry->emitted.location = bl_guard_load(writer, base, (size_t)((char *)value++ - (char *)group));
        } else if (row->expectation == BL_EXPECT_CONSTANT) {
            entry->emitted.location = bl_check_address(check, row->constant);
        }
        row++;
    }
}
