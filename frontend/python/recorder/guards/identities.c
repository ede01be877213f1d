/* Objects that differed in the recording must differ again, where that mattered: `f(a, b)` that writes to `a`
 * and then reads `b` is wrong for `f(a, a)`. Objects that could be confused form a family, and each leader
 * (a key, or a container that is written) is compared with the rest of its family. */
#include "frontend/python/recorder/cached/guard_helpers.h"
#include "frontend/python/recorder/core/names.h"
#include "frontend/python/recorder/guards/check.h"
#include "frontend/python/recorder/guards/writer.h"

typedef enum family { KEYS, DICTS, LISTS, CELLS, OTHER_CONTAINERS, FAMILY_COUNT } family;
typedef enum role { IGNORED, COMPARED, LEADING } role;

static role role_in(family wanted, const bl_source *source) {
    PyObject *object = source->object;
    if (object == NULL ||
        (wanted == KEYS ? !source->guards.is_key : !source->contents.is_read && !source->contents.is_written))
        return IGNORED;
    if (wanted == KEYS)
        return LEADING;
    family own = PyDict_Check(object)   ? DICTS
                 : PyList_Check(object) ? LISTS
                 : PyCell_Check(object) ? CELLS
                                        : OTHER_CONTAINERS;
    if (own != wanted || source->fetch == BL_FETCH_CONSTANT || PyTuple_Check(object) || PyFrame_Check(object))
        return IGNORED;
    return source->contents.is_written ? LEADING : COMPARED;
}

static size_t count_role(const bl_recorder *recorder, family members, role wanted) {
    size_t count = 0;
    for (size_t index = 0; index < recorder->sources.count; index++)
        count += role_in(members, recorder->sources.items[index]) == wanted;
    return count;
}

void bl_keep_compared_sources(bl_recorder *recorder) {
    for (family members = KEYS; members < FAMILY_COUNT; members++) {
        bool has_leader = count_role(recorder, members, LEADING) > 0;
        for (size_t index = 0; has_leader && index < recorder->sources.count; index++)
            recorder->sources.items[index]->emitted.must_be_kept |=
                role_in(members, recorder->sources.items[index]) != IGNORED;
    }
}

static void guard_distinct(bl_guard_writer *writer, family members) {
    bl_recorder *recorder = writer->recorder;
    size_t leading = count_role(recorder, members, LEADING),
           count = leading + count_role(recorder, members, COMPARED);
    if (leading == 0 || count < 2)
        return;
    int32_t *indices = bl_arena_allocate(&writer->segment->arena, count * sizeof *indices);
    writer->has_failed |= indices == NULL;
    bl_source *first_leader = NULL;
    size_t next[] = {[LEADING] = 0, [COMPARED] = leading};
    for (size_t index = 0; indices != NULL && index < recorder->sources.count; index++) {
        bl_source *source = recorder->sources.items[index];
        role part = role_in(members, source);
        if (part == IGNORED)
            continue;
        (void)bl_source_register(recorder, source);
        if (part == LEADING && first_leader == NULL)
            first_leader = source;
        indices[next[part]++] = source->emitted.kept;
    }
    if (first_leader == NULL)
        return;
    bl_check *check = writer->check;
    bl_register arguments[] = {BL_CHECK_KEPT, bl_check_address(check, indices),
                               bl_check_constant(check, (int64_t)leading),
                               bl_check_constant(check, (int64_t)count)};
    bl_check_guard(
        check, bl_check_call(check, BL_HELPER(bl_are_distinct), arguments, 4), BL_NOT_EQUAL, writer->zero,
        bl_check_label(check, "%s%s is now the same object as another that is %s",
                       bl_source_name(recorder, first_leader), leading > 1 ? " or a similar object" : "",
                       members == KEYS ? "used as a key" : "read or written"));
}

void bl_guard_identities(bl_guard_writer *writer) {
    bl_recorder *recorder = writer->recorder;
    for (size_t index = 0; index < recorder->distinct.count; index++) {
        bl_distinct_pair pair = recorder->distinct.items[index];
        bl_register left = bl_source_register(recorder, pair.left),
                    right = bl_source_register(recorder, pair.right);
        bl_check_guard(writer->check, left, BL_NOT_EQUAL, right,
                       bl_check_label(writer->check, "%s is now the same object as %s",
                                      bl_source_name(recorder, pair.left),
                                      bl_source_name(recorder, pair.right)));
    }
    for (family members = KEYS; members < FAMILY_COUNT; members++)
        guard_distinct(writer, members);
}
