/* Turns a finished recording into a segment. */
#include "frontend/python/recorder/cached/segment.h"
#include "frontend/python/recorder/core/interruption.h"
#include "frontend/python/recorder/core/stops.h"
#include "frontend/python/recorder/exits/writer.h"
#include "frontend/python/recorder/guards/check.h"
#include "frontend/python/recorder/recording_state.h"

static bl_status compile(bl_recorder *recorder, bl_python_segment *segment, bl_error *error) {
    if (bl_shapes_error(recorder->shapes)->status != BL_OK) {
        *error = *bl_shapes_error(recorder->shapes);
        return error->status;
    }
    /* Even an empty segment guards the tensors that it looked at, since they may be why it is empty. */
    const bl_tensor_exit *tensor_exit =
        segment->exit != NULL ? segment->exit->tensors : bl_tensors_mark_exit(recorder->tensors, NULL, 0);
    bool call_goes_on = segment->exit != NULL && segment->exit->continuation != BL_THEN_RETURN;
    if (tensor_exit != NULL && (recorder->has_used_tensors || segment->exit == NULL))
        BL_TRY(bl_tensors_compile(recorder->tensors, tensor_exit, call_goes_on, &segment->program, error));
    if (recorder->options->tensors.debug)
        BL_TRY(bl_shapes_verify(recorder->shapes, error));
    BL_TRY(bl_write_check(recorder, segment, error));
    return segment->has_tensor_work ? bl_python_segment_compile_check(segment, error) : BL_OK;
}

static void count(bl_counters *counters, const bl_python_segment *segment) {
    counters->guards += segment->guard_count;
    if (segment->program == NULL || segment->exit == NULL)
        return;
    bl_tensor_summary summary = bl_tensor_program_summarize(segment->program);
    counters->guards += summary.guards;
    counters->kernels += summary.kernels;
    counters->native_ops += summary.native_ops;
    counters->host_ops += summary.host_ops;
}

/* Fused kernels have no current line. So when a signal handler raises during them, the exception goes to the
 * `except` clause that covers the longest run of tensor calls, or else to such a `with` or `finally`. */
static const bl_try_region *interrupted_region(const bl_recording_state *state) {
    bool has_except = state->longest_regions[BL_EXCEPT_CLAUSE].clause != 0;
    return &state->longest_regions[has_except ? BL_EXCEPT_CLAUSE : BL_ANY_CLAUSE];
}

static bool has_effects(const bl_recorder *recorder) {
    for (size_t index = 0; index < recorder->effects.count; index++)
        if (!recorder->effects.items[index].is_undone)
            return true;
    /* To advance a shared generator is an update, though no effect. */
    return recorder->has_update;
}

bl_python_segment *bl_make_segment(bl_recording_state *state, bl_continuation continuation) {
    bl_recorder *recorder = &state->recorder;
    bl_python_segment *segment = bl_python_segment_create();
    if (segment == NULL)
        return NULL;
    if (continuation != BL_THEN_RETURN || recorder->interpreter->result != NULL)
        segment->exit = bl_write_exit(recorder, continuation);
    segment->expects_error =
        segment->exit != NULL && recorder->ran_outside && state->pending.kind == BL_STEP_RAISED;
    bool ends_at_step = segment->exit != NULL && continuation == BL_THEN_STEP;
    segment->ends_in_changing_loop = ends_at_step && recorder->cause.reason == BL_REASON_CHANGING_LOOP;
    bl_reason reason = recorder->cause.reason;
    segment->ends_for_data =
        segment->ends_in_changing_loop ||
        (ends_at_step && (reason == BL_REASON_DATA_DEPENDENT || reason == BL_REASON_RANDOM_DRAW));
    segment->ends_at_read_of_data =
        ends_at_step && (reason == BL_REASON_DATA_DEPENDENT || reason == BL_REASON_TENSOR_BRANCH ||
                         reason == BL_REASON_TENSOR_ESCAPE);
    bool is_at_safe_point = segment->exit == NULL;
    if (is_at_safe_point) {
        segment->exit = recorder->safe_point;
        recorder->safe_point = NULL;
    }
    segment->has_tensor_work = state->result.has_tensor_work && segment->exit != NULL;
    const bl_try_region *region = interrupted_region(state);
    if (segment->exit != NULL && !is_at_safe_point)
        segment->interrupt_point = region->start;
    segment->signal_point = bl_signal_point(recorder, segment->interrupt_point != 0 ? region->end : SIZE_MAX);
    segment->has_effects = segment->has_tensor_work && has_effects(recorder);
    bl_error error = {0};
    if (compile(recorder, segment, &error) == BL_OK) {
        count(&recorder->journal->counters, segment);
        return segment;
    }
    bl_segment_release(&segment->base);
    (void)bl_stop(recorder, BL_REASON_COMPILER_FAILURE, "%s", error.message);
    bl_note(recorder->journal, recorder->interpreter, &recorder->cause);
    /* The debug setting is there to be heard. */
    state->result.is_refused = recorder->options->tensors.debug && error.status != BL_UNSUPPORTED;
    state->result.cause = recorder->cause;
    return NULL;
}
