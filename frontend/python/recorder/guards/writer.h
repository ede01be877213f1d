/* What the files of guards/ share while they write one check. */
#ifndef BL_FRONTEND_PYTHON_RECORDER_GUARDS_WRITER_H
#define BL_FRONTEND_PYTHON_RECORDER_GUARDS_WRITER_H

#include "frontend/python/recorder/cached/guard_helpers.h"
#include "frontend/python/recorder/cached/segment.h"
#include "frontend/python/recorder/core/names.h"

typedef struct bl_guard_writer {
    bl_recorder *recorder;
    bl_python_segment *segment;
    bl_check *check;
    bl_register zero;
    size_t late_cursor; /* The sources before it that need symbols have been written. */
    bool has_failed;
} bl_guard_writer;

#define BL_HELPER(function) ((bl_check_helper)(function))

static inline PyObject *bl_guard_hold(bl_guard_writer *writer, PyObject *object) {
    writer->has_failed |= object != NULL && !bl_segment_hold(writer->segment, object);
    return object;
}

static inline bl_register bl_guard_constant(bl_guard_writer *writer, PyObject *object) {
    return bl_check_address(writer->check, bl_guard_hold(writer, object));
}

static inline bl_register bl_guard_load(bl_guard_writer *writer, bl_register base, size_t offset) {
    return bl_check_load(writer->check, base, (int64_t)offset, sizeof(void *));
}

/* A label says what has changed if its guard fails. */
static inline int32_t bl_guard_label(bl_guard_writer *writer, bl_source *source, const char *change) {
    return bl_check_label(writer->check, "%s %s", bl_source_name(writer->recorder, source), change);
}

/* The label of a guard on the source's value. */
static inline int32_t bl_guard_value_label(bl_guard_writer *writer, bl_source *source) {
    const char *before = bl_literal_text(writer->recorder, source->object);
    return bl_check_label(writer->check, "%s changed%s%s", bl_source_name(writer->recorder, source),
                          before != NULL ? " from " : "", before != NULL ? before : "");
}

static inline bool bl_is_entry(const bl_source *source) {
    return source->fetch == BL_FETCH_ENTRY || source->fetch == BL_FETCH_TYPE_ENTRY;
}

/* fetch.c: loads the source's value, after its parent's and its operands'. */
bl_register bl_guard_fetch(bl_guard_writer *writer, bl_source *source);

/* groups.c: guards all that was read from one dict or class. */
void bl_guard_group(bl_guard_writer *writer, bl_source *source);

/* values.c: the guards on single values. */
void bl_count_guard(bl_guard_writer *writer, const bl_source *source);
void bl_guard_value(bl_guard_writer *writer, bl_source *source);
void bl_guard_contents(bl_guard_writer *writer, bl_source *source);

/* identities.c: the guards that objects differ. The first marks the sources that the second compares. */
void bl_keep_compared_sources(bl_recorder *recorder);
void bl_guard_identities(bl_guard_writer *writer);

#endif
