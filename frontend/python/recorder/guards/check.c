#include "frontend/python/recorder/guards/check.h"

#include "frontend/python/recorder/cached/guard_helpers.h"
#include "frontend/python/recorder/guards/writer.h"

static bool needs_symbols(const bl_source *source) {
    return source->emitted.needs_symbols && !source->derived.is_folded;
}

/* A check computes a derived value if it could raise or is guarded. The others wait until they are needed. */
static bool must_be_written(const bl_source *source) {
    if (!source->is_fetched || source->fetch == BL_FETCH_DEFERRED || source->fetch == BL_FETCH_SIZE)
        return false;
    if (source->derived.is_arithmetic)
        return source->derived.is_bound || (!source->derived.is_folded && source->size == NULL);
    return source->fetch != BL_FETCH_CONSTANT || source->alias != NULL || source->guards.first_entry != NULL;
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
        return source->emitted.location;
    bl_register arguments[] = {source->parent->emitted.location, bl_guard_constant(writer, source->key)};
    return bl_check_call(writer->check, BL_HELPER(PyDict_GetItem), arguments, 2);
}

bl_register bl_source_register(bl_recorder *recorder, bl_source *source) {
    bl_guard_writer *writer = recorder->guard_writer;
    /* Its size may use a symbol that an earlier one binds. */
    if (!source->emitted.is_done && needs_symbols(source))
        write_late_sources(writer, (size_t)source->id);
    if (source->emitted.is_done)
        return source->emitted.location;
    source->emitted.is_done = true;
    bool is_constant = source->derived.is_folded || source->fetch == BL_FETCH_CONSTANT;
    source->emitted.location =
        is_constant ? bl_guard_constant(writer, source->object) : bl_guard_fetch(writer, source);
    if (!source->derived.is_folded)
        bl_guard_value(writer, source);
    if (source->object != NULL && source->alias == NULL)
        bl_guard_contents(writer, source);
    if (source->emitted.must_be_kept)
        source->emitted.kept = bl_check_keep(writer->check, own_object(writer, source));
    return source->emitted.location;
}

static void choose_kept(bl_recorder *recorder, const bl_exit *exit) {
    bl_keep_compared_sources(recorder);
    for (size_t index = 0; exit != NULL && index < exit->values.count; index++)
        if (exit->values.items[index].kind == BL_VALUE_KEPT)
            recorder->sources.items[exit->values.items[index].detail]->emitted.must_be_kept = true;
}

static void guard_thread_state(bl_guard_writer *writer) {
    bl_check *check = writer->check;
    writer->segment->thread_state = writer->recorder->entry_thread_state;
    bl_register arguments[] = {bl_check_address(check, &writer->segment->thread_state),
                               bl_check_constant(check, (int64_t)writer->recorder->entry_mode_count)};
    bl_check_guard(
        check, bl_check_call(check, BL_HELPER(bl_has_thread_state), arguments, 2), BL_NOT_EQUAL, writer->zero,
        bl_check_label(check, "grad mode, autocast, a function mode or another of torch's settings changed"));
    writer->segment->guard_count++;
}

static void resolve_exit(bl_guard_writer *writer, bl_exit *exit) {
    for (size_t index = 0; index < exit->values.count; index++) {
        bl_exit_value *value = &exit->values.items[index];
        (void)bl_guard_hold(writer, value->constant);
        if (value->kind != BL_VALUE_KEPT)
            continue;
        bl_source *source = writer->recorder->sources.items[value->detail];
        (void)bl_source_register(writer->recorder, source);
        value->detail = source->emitted.kept;
    }
    Py_CLEAR(exit->constants);
}

/* Call it last. Finishing the check then adds the shape guards. */
static void keep_symbol_names(bl_guard_writer *writer) {
    bl_python_segment *segment = writer->segment;
    size_t count = writer->recorder->symbol_names.count;
    segment->last_own_label = bl_check_label(writer->check, "%s", "");
    segment->symbol_names =
        (const char **)bl_arena_allocate(&segment->arena, (count + 1) * sizeof(const char *));
    for (size_t index = 0; segment->symbol_names != NULL && index < count; index++) {
        const char *name = writer->recorder->symbol_names.items[index];
        segment->symbol_names[segment->symbol_name_count++] =
            bl_arena_copy(&segment->arena, name, strlen(name) + 1);
    }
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
        bl_check_guard(writer.check, bl_check_call(writer.check, BL_HELPER(bl_is_only_thread), NULL, 0),
                       BL_NOT_EQUAL, writer.zero,
                       bl_check_label(writer.check, "the process has started another thread"));
    for (size_t index = 0; index < recorder->sources.count; index++) {
        bl_source *source = recorder->sources.items[index];
        if (index > 0 && index == recorder->first_frame_sources)
            segment->first_frame_labels = bl_check_label(writer.check, "%s", "");
        source->emitted.needs_symbols = source->fetch == BL_FETCH_SIZE;
        for (int operand = 0; operand < source->operand_count; operand++)
            source->emitted.needs_symbols |= needs_symbols(source->operands[operand]);
        source->emitted.needs_symbols |= source->parent != NULL && needs_symbols(source->parent);
        if (must_be_written(source) && !needs_symbols(source))
            (void)bl_source_register(recorder, source);
    }
    if (segment->first_frame_labels == 0)
        segment->first_frame_labels = bl_check_label(writer.check, "%s", "");
    if (segment->program != NULL)
        bl_tensors_emit_check(recorder->tensors, segment->program, writer.check);
    write_late_sources(&writer, recorder->sources.count);
    bl_guard_identities(&writer);
    if (segment->exit != NULL)
        resolve_exit(&writer, segment->exit);
    recorder->guard_writer = NULL;
    keep_symbol_names(&writer);
    BL_TRY(bl_segment_adopt_check(&segment->base, writer.check, recorder->shapes, error));
    segment->guard_count += bl_check_shape_guard_count(writer.check);
    return writer.has_failed ? bl_fail(error, BL_OUT_OF_MEMORY, "no memory for a check") : BL_OK;
}
