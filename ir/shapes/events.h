/* The shape environment's event log. Each outermost call that changes the guards is one event. */
#ifndef BL_IR_SHAPES_EVENTS_H
#define BL_IR_SHAPES_EVENTS_H

#include <stdio.h>

#include "ir/shapes/shapes.h"

typedef enum bl_shape_event_kind {
    BL_EVENT_NEW_SYMBOL,
    BL_EVENT_GUARD,
    BL_EVENT_SPECIALIZE,
} bl_shape_event_kind;

typedef struct bl_shape_event {
    bl_shape_event_kind kind;
    int64_t hint;         /* NEW_SYMBOL */
    bl_range range;       /* NEW_SYMBOL */
    bl_shape_guard guard; /* The others. */
    const char *file;     /* NULL if no location was set. */
    int line;
} bl_shape_event;

/* The setting, which is fixed at construction. */
bool bl_shapes_should_record_events(const bl_shapes *shapes);
/* True only while one event is being recorded, so that the calls it makes are not events too. */
bool bl_shapes_is_recording(const bl_shapes *shapes);

/* The array is valid until the environment next changes. */
const bl_shape_event *bl_shapes_events(const bl_shapes *shapes, size_t *count);
void bl_shapes_print_events(const bl_shapes *shapes, FILE *stream);

/* Builds a new environment, with recording off, from the first `event_count` events. */
bl_status bl_shapes_replay(const bl_shapes *shapes, size_t event_count, bl_shapes **replayed,
                           bl_error *error);

/* Compares the state that affects guards. Otherwise writes the names of the fields that differ. */
bool bl_shapes_equal(const bl_shapes *left, const bl_shapes *right, char *fields, size_t capacity);

#endif
