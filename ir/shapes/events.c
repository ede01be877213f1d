#include "ir/shapes/events.h"

#include <inttypes.h>
#include <string.h>

#include "ir/shapes/environment.h"

enum { TEXT_BYTES = 96 };

bool bl_shapes_should_record_events(const bl_shapes *shapes) {
    return shapes->should_record_events;
}

bool bl_shapes_is_recording(const bl_shapes *shapes) {
    return shapes->is_recording;
}

const bl_shape_event *bl_shapes_events(const bl_shapes *shapes, size_t *count) {
    *count = shapes->events.count;
    return shapes->events.items;
}

static bool append_event(bl_shapes *shapes, bl_shape_event event) {
    event.line = shapes->line;
    event.file = NULL;
    if (shapes->file != NULL) {
        event.file = bl_arena_copy(&shapes->arena, shapes->file, strlen(shapes->file) + 1);
        if (event.file == NULL)
            return false;
    }
    return BL_APPEND(shapes->events, event);
}

static void record(bl_shapes *shapes, const bl_shape_event *event) {
    /* Appending first means that a change is never made without its event. */
    if (!append_event(shapes, *event)) {
        bl_shapes_fail(shapes, BL_OUT_OF_MEMORY, "no memory for a shape event");
        return;
    }
    bl_error earlier = shapes->error;
    bl_shapes_clear_error(shapes);
    shapes->is_recording = true;
    bl_shapes_apply(shapes, event);
    shapes->is_recording = false;
    if (shapes->error.status != BL_OK)
        shapes->events.count--;
    if (earlier.status != BL_OK && shapes->error.status != BL_OUT_OF_MEMORY)
        shapes->error = earlier;
}

void bl_shapes_perform(bl_shapes *shapes, const bl_shape_event *event) {
    if (shapes->should_record_events && !shapes->is_recording)
        record(shapes, event);
    else
        bl_shapes_apply(shapes, event);
}

static const char *describe(const bl_shape_event *event, char *buffer, size_t capacity) {
    if (event->kind != BL_EVENT_NEW_SYMBOL)
        return bl_shape_guard_format(&event->guard, buffer, capacity);
    (void)snprintf(buffer, capacity, "%" PRId64 " in [%" PRId64 ", %" PRId64 "]", event->hint,
                   event->range.low, event->range.high);
    return buffer;
}

void bl_shapes_print_events(const bl_shapes *shapes, FILE *stream) {
    static const char *const kinds[] = {[BL_EVENT_NEW_SYMBOL] = "new symbol",
                                        [BL_EVENT_GUARD] = "guard",
                                        [BL_EVENT_SPECIALIZE] = "specialize"};
    for (size_t index = 0; index < shapes->events.count; index++) {
        const bl_shape_event *event = &shapes->events.items[index];
        char text[2 * TEXT_BYTES];
        (void)fprintf(stream, "%zu: %s %s", index, kinds[event->kind], describe(event, text, sizeof text));
        if (event->file != NULL)
            (void)fprintf(stream, " at %s:%d", event->file, event->line);
        (void)fputc('\n', stream);
    }
}

/* Copies a size from another environment as it stands. Canonical order depends on structure alone. */
static const bl_size *import(bl_shapes *shapes, const bl_size *size) {
    if (size == NULL)
        return NULL;
    if (size->kind == BL_SIZE_SYMBOL) {
        if ((size_t)size->value >= shapes->symbols.count)
            return bl_shapes_fail(shapes, BL_INTERNAL_ERROR, "an event uses a symbol that no event made");
        return shapes->symbols.items[size->value].size;
    }
    const bl_size *operands[BL_MAX_TERMS];
    for (int index = 0; index < size->operand_count; index++)
        operands[index] = import(shapes, size->operands[index]);
    return bl_size_intern(shapes, size->kind, size->value, operands, size->operand_count);
}

bl_status bl_shapes_replay(const bl_shapes *shapes, size_t event_count, bl_shapes **replayed,
                           bl_error *error) {
    if (event_count > shapes->events.count)
        return bl_fail(error, BL_INVALID_ARGUMENT, "cannot replay %zu events of a log of %zu", event_count,
                       shapes->events.count);
    bl_shapes *copy = bl_shapes_create(false);
    if (copy == NULL)
        return bl_fail(error, BL_OUT_OF_MEMORY, "no memory to replay shape events");
    for (size_t index = 0; index < event_count && copy->error.status == BL_OK; index++) {
        bl_shape_event event = shapes->events.items[index];
        event.guard.left = import(copy, event.guard.left);
        event.guard.right = import(copy, event.guard.right);
        bl_shapes_perform(copy, &event);
    }
    bl_status status = copy->error.status;
    if (status != BL_OK) {
        bl_fail(error, status, "%s", copy->error.message);
        bl_shapes_release(copy);
        return status;
    }
    *replayed = copy;
    return BL_OK;
}

static bool same_size(const bl_size *left, const bl_size *right) {
    if (left == NULL || right == NULL)
        return left == right;
    if (left->kind != right->kind || left->value != right->value ||
        left->operand_count != right->operand_count)
        return false;
    for (int index = 0; index < left->operand_count; index++)
        if (!same_size(left->operands[index], right->operands[index]))
            return false;
    return true;
}

static bool same_symbols(const bl_shapes *left, const bl_shapes *right) {
    bool same = left->symbols.count == right->symbols.count;
    for (size_t index = 0; same && index < left->symbols.count; index++)
        same = left->symbols.items[index].size->hint == right->symbols.items[index].size->hint;
    return same;
}

static const bl_size *replacement_of(const bl_shapes *shapes, size_t index) {
    return index < shapes->symbols.count ? shapes->symbols.items[index].replacement : NULL;
}

static bool has_replacements_of(const bl_shapes *shapes, const bl_shapes *other) {
    bool same = true;
    for (size_t index = 0; same && index < other->symbols.count; index++)
        same = same_size(replacement_of(shapes, index), replacement_of(other, index));
    return same;
}

static bool is_range(const bl_fact *fact) {
    return fact->size->kind == BL_SIZE_SYMBOL && fact->kind != BL_OTHER_THAN;
}

static bool has_facts_of(const bl_shapes *shapes, const bl_shapes *other, bool ranges) {
    bool found = true;
    for (size_t wanted = 0; found && wanted < other->facts.count; wanted++) {
        const bl_fact *fact = &other->facts.items[wanted];
        found = is_range(fact) != ranges;
        for (size_t index = 0; !found && index < shapes->facts.count; index++) {
            const bl_fact *own = &shapes->facts.items[index];
            found = own->kind == fact->kind && own->value == fact->value && same_size(own->size, fact->size);
        }
    }
    return found;
}

static bool has_ranges_of(const bl_shapes *shapes, const bl_shapes *other) {
    return has_facts_of(shapes, other, true);
}

static bool has_guards_of(const bl_shapes *shapes, const bl_shapes *other) {
    bool found = has_facts_of(shapes, other, false);
    for (size_t wanted = 0; found && wanted < other->verbatim.count; wanted++) {
        const bl_shape_guard *guard = &other->verbatim.items[wanted];
        found = false;
        for (size_t index = 0; !found && index < shapes->verbatim.count; index++) {
            const bl_shape_guard *own = &shapes->verbatim.items[index];
            found = own->relation == guard->relation && same_size(own->left, guard->left) &&
                    same_size(own->right, guard->right);
        }
    }
    return found;
}

bool bl_shapes_equal(const bl_shapes *left, const bl_shapes *right, char *fields, size_t capacity) {
    static const struct {
        const char *name;
        bool (*includes)(const bl_shapes *shapes, const bl_shapes *other);
    } table[] = {{"symbols", same_symbols},
                 {"replacements", has_replacements_of},
                 {"ranges", has_ranges_of},
                 {"guards", has_guards_of}};
    char names[TEXT_BYTES] = "";
    size_t length = 0;
    for (size_t index = 0; index < BL_COUNT_OF(table); index++)
        if (!table[index].includes(left, right) || !table[index].includes(right, left))
            length += (size_t)snprintf(names + length, sizeof names - length, "%s%s", length > 0 ? ", " : "",
                                       table[index].name);
    (void)snprintf(fields, capacity, "%s", names);
    return length == 0;
}

/* BL_GUARD_FAILED, with the guard as the message, if one is false on the hints. */
static bl_status test_guards(bl_shapes *shapes, bl_error *error) {
    const bl_shape_guard *guards;
    size_t count;
    BL_TRY(bl_shapes_guards(shapes, &guards, &count, error));
    for (size_t index = 0; index < count; index++) {
        char text[TEXT_BYTES];
        if (!bl_relation_holds(guards[index].left->hint, guards[index].relation, guards[index].right->hint))
            return bl_fail(error, BL_GUARD_FAILED, "the shape guard %s is false",
                           bl_shape_guard_format(&guards[index], text, sizeof text));
    }
    return BL_OK;
}

/* Guards only ever get stronger, so the prefixes that hold a false one are those past some event. */
static bl_status blame_event(const bl_shapes *shapes, bl_error *error) {
    size_t good = 0;
    size_t bad = shapes->events.count;
    while (bad - good > 1) {
        size_t middle = good + (bad - good) / 2;
        bl_shapes *prefix = NULL;
        BL_TRY(bl_shapes_replay(shapes, middle, &prefix, error));
        bl_status status = test_guards(prefix, error);
        bl_shapes_release(prefix);
        if (status == BL_OK)
            good = middle;
        else if (status == BL_GUARD_FAILED)
            bad = middle;
        else
            return status;
    }
    const bl_shape_event *event = &shapes->events.items[good];
    char text[TEXT_BYTES];
    return bl_fail(error, BL_GUARD_FAILED, "a shape guard is false since event %zu (%s) at %s:%d", good,
                   describe(event, text, sizeof text), event->file != NULL ? event->file : "?", event->line);
}

bl_status bl_shapes_verify(bl_shapes *shapes, bl_error *error) {
    if (shapes->should_record_events) {
        bl_shapes *replayed = NULL;
        BL_TRY(bl_shapes_replay(shapes, shapes->events.count, &replayed, error));
        char fields[TEXT_BYTES];
        bool is_equal = bl_shapes_equal(shapes, replayed, fields, sizeof fields);
        bl_shapes_release(replayed);
        if (!is_equal)
            return bl_fail(error, BL_INTERNAL_ERROR, "replaying the shape events gives other %s", fields);
    }
    bl_status status = test_guards(shapes, error);
    return status == BL_GUARD_FAILED && shapes->events.count > 0 ? blame_event(shapes, error) : status;
}
