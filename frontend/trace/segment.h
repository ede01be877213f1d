/* The part of a segment that every frontend has: its check, and its lifetime.
 * A frontend's own segment starts with this struct. The frontend serializes all changes to it. */
#ifndef BL_FRONTEND_TRACE_SEGMENT_H
#define BL_FRONTEND_TRACE_SEGMENT_H

#include "codegen/guards/check.h"

typedef struct bl_segment {
    void (*destroy)(struct bl_segment *segment); /* Frees the frontend's part, and the struct. */
    int references;                              /* The cache's, and one for each call that is using it. */
    bool is_stale;                               /* Something that it guards by identity has died. */
    bool has_returned;                           /* It was hit after another had taken its place. */
    int symbol_count, kept_count;
    bl_check *check;
    bl_check_function function; /* NULL while the check is evaluated. */
    bl_code *code;
} bl_segment;

/* Takes `check` over, also on failure, and finishes it. */
bl_status bl_segment_adopt_check(bl_segment *segment, bl_check *check, const bl_shapes *shapes,
                                 bl_error *error);
/* Makes the check a native function. Until then it is evaluated, which suits a segment with no kernel. */
bl_status bl_segment_compile_check(bl_segment *segment, bl_error *error);

/* 0 if the segment may run, or else the label of the guard that failed. */
static inline int32_t bl_segment_check(const bl_segment *segment, void *argument, int64_t *symbols,
                                       intptr_t *kept) {
    if (segment->function != NULL)
        return segment->function(argument, symbols, kept);
    return bl_check_evaluate(segment->check, argument, symbols, kept);
}

void bl_segment_release(bl_segment *segment);

#endif
