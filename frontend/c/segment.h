/* One traced call of a C function, compiled. */
#ifndef BL_FRONTEND_C_SEGMENT_H
#define BL_FRONTEND_C_SEGMENT_H

#include "frontend/c/recording.h"
#include "frontend/trace/segment.h"
#include "runtime/plan.h"

typedef struct bl_c_segment {
    bl_segment base;
    bl_plan *plan;
    bl_foreign_calls foreign;
    BL_ARRAY(bl_handle *) captured; /* Retained, since the check reads them. */
    size_t popped_mode_count;
    BL_ARRAY(void *) pushed_modes;
    struct bl_c_segment *next; /* Among all of its JIT's, evicted or not. */
} bl_c_segment;

/* Takes what it needs from the recording. The segment has one reference. */
bl_status bl_c_segment_compile(bl_c_recording *recording, bl_c_segment **segment, bl_error *error);
/* Whether a handle that it captured has been released, so that its check can never pass again. */
bool bl_c_segment_is_stale(const bl_c_segment *segment);
/* Runs it if its check passes, and otherwise gives the label that failed. A failed run has done nothing. */
int32_t bl_c_segment_try(const bl_c_segment *segment, bl_c_frame *frame, const bl_host *host,
                         bl_error *error);
int32_t bl_c_segment_check(const bl_c_segment *segment, bl_c_frame *frame);

#endif
