/* One recording, from a position to the end of its segment. */
#ifndef BL_FRONTEND_PYTHON_RECORDER_RECORDING_H
#define BL_FRONTEND_PYTHON_RECORDER_RECORDING_H

#include "frontend/python/recorder/cached/segment.h"
#include "frontend/python/recorder/core/recorder.h"

typedef struct bl_recording_request {
    bl_interpreter *interpreter;
    const bl_call *entry; /* The call, if the interpreter has no frames yet. */
    const bl_options *options;
    bl_history *history;
    bl_journal *journal;
    /* By their bytecode's id, plus one. See bl_cache. */
    const bl_map *varied_functions;
    bool is_one_trip;       /* Record one trip of a loop: end on coming back to this position. */
    bool is_last_part;      /* No more parts can follow, but only single trips. */
    bool has_changing_loop; /* See core/changing_loops.h. */
    bool has_read_data;     /* An earlier step of this call has handed tensor data to Python. */
    bool follows_data;      /* The value on top of the stack is known to change between calls. */
    bool is_discarded;      /* Run the program as a recording would, but make no segment. */
    bool has_traces_to_spare;
    bool assumes_nothing;
    /* If it is not zero, the recording ends before this instruction, counted as a segment's points are. */
    size_t last_instruction;
    /* If it is not NULL, signals wait for this segment's signal point, and the recording ends there. */
    const bl_python_segment *signalled;
} bl_recording_request;

typedef struct bl_recording_result {
    bl_python_segment *segment;   /* May be NULL. */
    bl_continuation continuation; /* For this call, which may have run past the segment's safe point. */
    bool has_tensor_work;
    bool was_disturbed; /* There is no segment, and another try may well give one. */
    bool has_failed_assumption;
    bool is_refused; /* A graph break under fullgraph. */
    bl_cause cause;
} bl_recording_result;

/* If the interpreter has no frames afterwards, the call is over, unless the continuation is to leave it to
 * CPython. */
bl_recording_result bl_record_segment(const bl_recording_request *request);

#endif
