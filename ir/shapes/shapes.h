/* The shape environment: symbols, their ranges, and the guards that decisions about them have added. */
#ifndef BL_IR_SHAPES_SHAPES_H
#define BL_IR_SHAPES_SHAPES_H

#include "ir/shapes/size.h"
#include "support/status.h"

typedef enum bl_relation { BL_EQUAL, BL_NOT_EQUAL, BL_LESS, BL_LESS_EQUAL } bl_relation;

typedef struct bl_shape_guard {
    bl_relation relation;
    const bl_size *left, *right;
} bl_shape_guard;

bool bl_relation_holds(int64_t left, bl_relation relation, int64_t right);
/* Writes text such as "2 <= s0", cut to fit, and returns `buffer`. */
const char *bl_shape_guard_format(const bl_shape_guard *guard, char *buffer, size_t capacity);

/* NULL when memory ran out. It is counted, because compiled plans and checks keep its sizes. */
bl_shapes *bl_shapes_create(bool should_record_events);
bl_shapes *bl_shapes_retain(bl_shapes *shapes);
void bl_shapes_release(bl_shapes *shapes);

/* The first failure of a builder or a decision since the last bl_shapes_clear_error, or status BL_OK. */
const bl_error *bl_shapes_error(const bl_shapes *shapes);
void bl_shapes_clear_error(bl_shapes *shapes);

/* Names the user's line for the events that follow. The text is copied when an event needs it, so it must
 * stay valid until the next call. */
void bl_shapes_set_location(bl_shapes *shapes, const char *file, int line);

/* The range becomes a guard. Symbols are numbered from 0 in order of creation. */
const bl_size *bl_shapes_new_symbol(bl_shapes *shapes, int64_t hint, bl_range range);
int bl_shapes_symbol_count(const bl_shapes *shapes);
const bl_size *bl_shapes_symbol(const bl_shapes *shapes, int number);

/* True only if the relation holds whenever the guards so far do. Adds no guard. */
bool bl_shapes_prove(bl_shapes *shapes, const bl_size *left, bl_relation relation, const bl_size *right);
/* The relation's answer in the recorded call. Adds the weakest guard that keeps it so, unless implied. */
bool bl_shapes_decide(bl_shapes *shapes, const bl_size *left, bl_relation relation, const bl_size *right);
/* Guards a relation that the caller knows to hold in the recorded call. Only bl_shapes_verify tests that. */
void bl_shapes_assume(bl_shapes *shapes, const bl_size *left, bl_relation relation, const bl_size *right);
/* Guards that the size keeps its hint, and returns the hint. */
int64_t bl_shapes_specialize(bl_shapes *shapes, const bl_size *size);

/* All that a check must test once every symbol is bound, ranges and equalities included, with no guard that
 * the others imply. The array is valid until the environment next changes. */
bl_status bl_shapes_guards(bl_shapes *shapes, const bl_shape_guard **guards, size_t *count, bl_error *error);

/* For the debug setting: replays the event log and compares, then tests every guard on the hints. The
 * message of a false guard names the first bad event and the user's line. */
bl_status bl_shapes_verify(bl_shapes *shapes, bl_error *error);

#endif
