/* The inside of a shape environment, for the files of ir/ that implement it. */
#ifndef BL_IR_SHAPES_ENVIRONMENT_H
#define BL_IR_SHAPES_ENVIRONMENT_H

#include <stdatomic.h>

#include "ir/shapes/events.h"
#include "ir/shapes/polynomial.h"
#include "support/map.h"
#include "support/memory.h"

typedef enum bl_fact_kind { BL_AT_LEAST, BL_AT_MOST, BL_OTHER_THAN } bl_fact_kind;

/* A guard in normal form. `size` has no constant term, and coprime coefficients of which the first is
 * positive, so guards that say the same thing meet. A symbol's range is two of these. */
typedef struct bl_fact {
    const bl_size *size;
    bl_fact_kind kind;
    int64_t value;
    bool is_hidden; /* Left out of reasoning, while we ask what the others say about it. */
} bl_fact;

typedef struct bl_symbol {
    const bl_size *size;
    const bl_size *replacement; /* What an equality has solved it for, or NULL. */
} bl_symbol;

/* Answers about one size, each good while its version is the environment's. */
typedef struct bl_size_memo {
    const bl_size *simplified;
    bl_range range;
    uint64_t simplified_version, range_version;
} bl_size_memo;

enum { BL_RECENT_CONSTANTS = 251 };

struct bl_shapes {
    atomic_int references;
    bl_error error;
    int attempts; /* While positive, a size that cannot be built is NULL but no error. */

    bl_arena arena;
    bl_map interned;
    const bl_size *recent_constants[BL_RECENT_CONSTANTS];
    BL_ARRAY(bl_size_memo) memos; /* By id. */
    uint64_t version;             /* Grows whenever what is known changes. */

    /* The guards are the replacements, the facts and the verbatim guards, which have no normal form. */
    BL_ARRAY(bl_symbol) symbols;
    BL_ARRAY(bl_fact) facts;
    BL_ARRAY(bl_shape_guard) verbatim;
    BL_ARRAY(bl_shape_guard) emitted; /* The last answer of bl_shapes_guards. */

    bool should_record_events;
    bool is_recording;
    BL_ARRAY(bl_shape_event) events;
    const char *file;
    int line;
};

/* Keeps the first failure, and returns NULL. */
const bl_size *bl_shapes_fail(bl_shapes *shapes, bl_status status, const char *message);

/* The operands are already in canonical form and order. */
const bl_size *bl_size_intern(bl_shapes *shapes, bl_size_kind kind, int64_t value,
                              const bl_size *const *operands, int operand_count);
const bl_size *bl_size_new_symbol(bl_shapes *shapes, int64_t hint);
const bl_size *bl_size_from_polynomial(bl_shapes *shapes, const bl_polynomial *polynomial);
/* dividend = quotient * divisor + remainder, by long division. The remainder may be of any magnitude. */
bool bl_size_divide_terms(bl_shapes *shapes, const bl_size *dividend, const bl_size *divisor,
                          const bl_size **quotient, const bl_size **remainder);

/* These take sizes as they are, without simplifying them. */
bl_range bl_bounds_of(bl_shapes *shapes, const bl_size *size);
bool bl_bounds_prove(bl_shapes *shapes, const bl_size *left, bl_relation relation, const bl_size *right);

/* The changes that events stand for. bl_shapes_perform records them. */
void bl_shapes_apply(bl_shapes *shapes, const bl_shape_event *event);
void bl_shapes_perform(bl_shapes *shapes, const bl_shape_event *event);

#endif
