/* What the phases of one recording share. */
#ifndef BL_FRONTEND_PYTHON_RECORDER_RECORDING_STATE_H
#define BL_FRONTEND_PYTHON_RECORDER_RECORDING_STATE_H

#include "frontend/python/cpython/bytecode/flow.h"
#include "frontend/python/recorder/recording.h"

/* Tensor calls in a row that have the same clause around them. */
typedef struct bl_try_region {
    uint64_t clause; /* Zero for none. */
    size_t length;
    size_t start, end; /* The points of the first and the last. */
} bl_try_region;

typedef struct bl_recording_state {
    bl_recorder recorder;
    const bl_recording_request *request;
    int entry_offset;
    size_t operation_count, idle_instructions, sources_at_last_operation;
    size_t instruction_count; /* Of the program's own. */
    bl_try_region last_regions[BL_CLAUSE_KIND_COUNT], longest_regions[BL_CLAUSE_KIND_COUNT];
    bl_step pending; /* The outcome of an instruction that ran outside the segment. */
    bl_recording_result result;
} bl_recording_state;

/* record_loop.c: records instructions until the call returns or something ends the segment. */
bl_continuation bl_record_until_end(bl_recording_state *state);
/* make_segment.c: compiles the kernels, the check and the exit. NULL on failure, which is noted. */
bl_python_segment *bl_make_segment(bl_recording_state *state, bl_continuation continuation);

#endif
