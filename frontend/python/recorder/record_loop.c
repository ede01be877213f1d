/* The recorder's main loop, and the limits that end a segment. */
#include "frontend/python/cpython/bytecode/flow.h"
#include "frontend/python/recorder/core/changing_loops.h"
#include "frontend/python/recorder/core/frames.h"
#include "frontend/python/recorder/core/interruption.h"
#include "frontend/python/recorder/core/names.h"
#include "frontend/python/recorder/core/sharing.h"
#include "frontend/python/recorder/core/stops.h"
#include "frontend/python/recorder/exits/safe_point.h"
#include "frontend/python/recorder/instructions.h"
#include "frontend/python/recorder/recording_state.h"

/* A segment ends when it passes one of these. */
enum {
    MAX_TRIPS_WITH_TENSOR_WORK = 128, /* In one frame. */
    /* Of a loop that mostly does something else. It would pass the limit above only after long recording. */
    MAX_TRIPS_BETWEEN_TENSOR_WORK = 10000,
    MAX_INSTRUCTIONS_WITHOUT_TENSOR_WORK = 500000,
    MAX_SOURCES_WITHOUT_TENSOR_WORK = 8000,
    MAX_TENSOR_OPERATIONS = 20000,
    MAX_SOURCES = 100000,
    /* A loop over changing ints adds these on each trip, and relating their guards takes quadratic time. */
    MAX_INTEGER_FACTS = 400,
    MAX_DEPTH = 250,
};

/* An object whose finalizer is due and must run between two segments, or NULL. */
static PyObject *dropped_object(bl_recorder *recorder) {
    for (size_t index = 0; index < recorder->finalizables.count;) {
        bl_finalizable held = recorder->finalizables.items[index++];
        if (Py_REFCNT(held.object) > held.own_references || !bl_finalizer_matters(held.object))
            continue;
        if (!bl_closes_without_effect(recorder, held.object))
            return held.object;
        memmove(&recorder->finalizables.items[index - 1], &recorder->finalizables.items[index],
                (recorder->finalizables.count - index) * sizeof held);
        recorder->finalizables.count--;
        Py_DECREF(held.object);
        /* It may have held the last reference to an earlier one. */
        index = 0;
    }
    return NULL;
}

static bl_continuation end_for(bl_recorder *recorder, bl_reason reason, bl_continuation continuation) {
    (void)bl_stop(recorder, reason, "%s", "");
    return continuation;
}

/* The next segment starts where this one ends. */
static bl_continuation split_for(bl_recorder *recorder, bl_reason reason, const char *detail) {
    (void)bl_stop(recorder, reason, "%s", detail);
    return BL_THEN_CONTINUE;
}

static bl_continuation continuation_of(bl_reason reason) {
    if (reason == BL_REASON_SHARED_STATE)
        return BL_THEN_CONTINUE;
    if (reason == BL_REASON_LONG_WORK)
        return BL_THEN_NEXT_PART;
    return bl_reason_table[reason].consequence == BL_FALLBACK ? BL_THEN_LEAVE_CALL : BL_THEN_STEP;
}

/* These depend on the thread or the computer, not on anything that a check could test. */
static bool is_accident(void) {
    return PyErr_ExceptionMatches(PyExc_RecursionError) || PyErr_ExceptionMatches(PyExc_MemoryError) ||
           PyErr_ExceptionMatches(PyExc_KeyboardInterrupt) || PyErr_ExceptionMatches(PyExc_TimeoutError);
}

/* Whether the loop that has just jumped back from this offset ends the segment. */
static bool ends_at_back_edge(bl_recording_state *state, int jump, bl_continuation *continuation) {
    bl_recorder *recorder = &state->recorder;
    bl_activation *activation = bl_interpreter_top(recorder->interpreter);
    *continuation = end_for(recorder, BL_REASON_LONG_LOOP, BL_THEN_NEXT_TRIP);
    if (state->request->is_one_trip && activation->offset == state->entry_offset &&
        recorder->interpreter->stack.count == recorder->entry_depth &&
        recorder->surviving_depth == recorder->entry_depth)
        return true;
    bool has_worked = activation->operations_at_trip != state->operation_count;
    activation->operations_at_trip = state->operation_count;
    activation->trip_count += has_worked;
    if (activation->trip_count > 1)
        bl_note_working_loop(recorder);
    /* The first count may be for work before the loop. */
    activation->idle_trip_count += !has_worked && activation->trip_count > 1;
    if (recorder->integer_fact_count > MAX_INTEGER_FACTS ||
        (has_worked && activation->idle_trip_count > MAX_TRIPS_BETWEEN_TENSOR_WORK) ||
        state->idle_instructions > MAX_INSTRUCTIONS_WITHOUT_TENSOR_WORK ||
        recorder->sources.count - state->sources_at_last_operation > MAX_SOURCES_WITHOUT_TENSOR_WORK) {
        *continuation = end_for(recorder, BL_REASON_NO_TENSOR_WORK, BL_THEN_LEAVE_FRAME);
        return true;
    }
    if (activation->trip_count <= MAX_TRIPS_WITH_TENSOR_WORK && !recorder->has_long_chain) {
        if (!bl_part_ends_after_trip(recorder, jump))
            return false;
        *continuation = end_for(recorder, BL_REASON_LONG_WORK, BL_THEN_NEXT_PART);
        return true;
    }
    /* Running a segment costs about what one native operator saves, so mostly idle trips are a loss. */
    if ((size_t)activation->idle_trip_count > state->operation_count || activation->trip_count <= 1)
        *continuation = end_for(recorder, BL_REASON_NO_TENSOR_WORK, BL_THEN_LEAVE_FRAME);
    return true;
}

static uint64_t innermost_clause(const bl_interpreter *interpreter, bl_clause_kind kind) {
    for (size_t depth = interpreter->stack.count; depth > 0; depth--) {
        const bl_activation *activation = &interpreter->stack.items[depth - 1];
        int clause = activation->bytecode->kind == BL_USER_CODE
                         ? bl_clause_of(activation->bytecode, activation->offset, kind)
                         : BL_NO_HANDLER;
        if (clause != BL_NO_HANDLER)
            return bl_hash_combine(activation->bytecode->id, (uint64_t)clause) | 1;
    }
    return 0;
}

static void note_tensor_work(bl_recording_state *state) {
    bl_note_call_for_signals(&state->recorder, state->instruction_count);
    const bl_interpreter *interpreter = state->recorder.interpreter;
    for (size_t depth = 0; depth < interpreter->stack.count; depth++)
        ((bl_instruction *)bl_current_instruction(&interpreter->stack.items[depth]))->has_had_tensor_work =
            true;
    for (bl_clause_kind kind = 0; kind < BL_CLAUSE_KIND_COUNT; kind++) {
        uint64_t clause = innermost_clause(state->recorder.interpreter, kind);
        bl_try_region *last = &state->last_regions[kind];
        if (last->length == 0 || clause != last->clause)
            *last = (bl_try_region){.clause = clause, .start = clause != 0 ? state->instruction_count : 0};
        last->end = state->instruction_count;
        if (++last->length > state->longest_regions[kind].length)
            state->longest_regions[kind] = *last;
    }
}

/* Sizes may be far larger than when the signal point was found, so handlers do not wait for long work. */
static bool has_reached_signal_point(const bl_recording_state *state) {
    const bl_python_segment *segment = state->request->signalled;
    return state->instruction_count >= segment->interrupt_point &&
           (state->instruction_count >= segment->signal_point || bl_has_long_work(&state->recorder));
}

/* Whether a limit ends the segment before the next instruction. */
static bool ends_at_limit(bl_recording_state *state, bl_continuation *continuation) {
    bl_recorder *recorder = &state->recorder;
    state->instruction_count += bl_interpreter_top(recorder->interpreter)->bytecode->kind != BL_POLYFILL_CODE;
    size_t last = state->request->last_instruction;
    recorder->is_abandoned |= last != 0 && state->instruction_count >= last;
    if (recorder->interpreter->defers_signals && recorder->bodies.count == 0 &&
        has_reached_signal_point(state)) {
        recorder->interpreter->defers_signals = false;
        recorder->is_abandoned |= !bl_tensors_repeat_draws(recorder->tensors);
    }
    if (recorder->is_abandoned)
        *continuation = BL_THEN_STEP;
    else if (recorder->interpreter->stack.count > MAX_DEPTH)
        *continuation = end_for(recorder, BL_REASON_TOO_DEEP, BL_THEN_LEAVE_FRAME);
    else if (state->idle_instructions > 2 * (size_t)MAX_INSTRUCTIONS_WITHOUT_TENSOR_WORK)
        *continuation = end_for(recorder, BL_REASON_NO_TENSOR_WORK, BL_THEN_LEAVE_FRAME);
    else if (state->operation_count > MAX_TENSOR_OPERATIONS || recorder->sources.count > MAX_SOURCES)
        *continuation = end_for(recorder, BL_REASON_LONG_LOOP, BL_THEN_CONTINUE);
    else
        return false;
    return true;
}

/* Its guards would make the whole segment miss on every call. */
static bool has_entered_varied_and_idle_function(const bl_recording_state *state) {
    const bl_bytecode *bytecode = bl_interpreter_top(state->recorder.interpreter)->bytecode;
    return bl_map_get(state->request->varied_functions, bytecode->id + 1) != NULL &&
           bl_can_write_exit(&state->recorder) && !bl_may_reach_tensor_work(bytecode, bytecode->start);
}

bl_continuation bl_record_until_end(bl_recording_state *state) {
    bl_recorder *recorder = &state->recorder;
    bl_interpreter *interpreter = recorder->interpreter;
    while (interpreter->stack.count > 0) {
        size_t depth = interpreter->stack.count;
        int offset = bl_interpreter_top(interpreter)->offset;
        bl_continuation continuation;
        if (ends_at_limit(state, &continuation))
            return continuation;
        bl_preview_store(recorder);
        bl_step step = bl_review_instruction(recorder, bl_record_instruction(recorder));
        if (step.kind == BL_STEP_STOP)
            return bl_ends_at_failed_check(recorder) ? BL_THEN_LEAVE_FRAME
                                                     : continuation_of(recorder->cause.reason);
        size_t operation_count = bl_tensors_operation_count(recorder->tensors);
        bool precedes_update = false;
        if (operation_count != state->operation_count) {
            precedes_update = bl_begin_stretch(recorder);
            note_tensor_work(state);
            step = bl_interpreter_poll_after(interpreter, step);
        }
        bool raises = step.kind == BL_STEP_RAISED || step.kind == BL_STEP_RERAISED;
        recorder->is_abandoned |= raises && is_accident();
        if (recorder->ran_outside) {
            state->pending = step;
            return continuation_of(recorder->cause.reason);
        }
        if (raises)
            bl_mark_safe_point(recorder);
        bool tests_loop_flag = bl_tests_loop_flag(recorder, step);
        bl_interpreter_complete(interpreter, step);
        recorder->is_abandoned |= interpreter->was_interrupted;
        state->idle_instructions =
            operation_count == state->operation_count ? state->idle_instructions + 1 : 0;
        if (state->idle_instructions == 0)
            state->sources_at_last_operation = recorder->sources.count;
        state->operation_count = operation_count;
        if (interpreter->stack.count == 0)
            break;
        if (step.kind == BL_STEP_ENTER && interpreter->stack.count > depth) {
            bl_note_entered_frame(recorder);
            if (has_entered_varied_and_idle_function(state))
                return end_for(recorder, BL_REASON_NO_TENSOR_WORK, BL_THEN_LEAVE_FRAME);
        }
        PyObject *dropped = dropped_object(recorder);
        if (dropped != NULL)
            return split_for(recorder, BL_REASON_FINALIZER,
                             bl_format_name(recorder, "a %s", Py_TYPE(dropped)->tp_name));
        /* On a cached call the check would read it before the warning is in it. */
        if (bl_source_of(recorder, recorder->warning_log) != NULL)
            return split_for(recorder, BL_REASON_UNRECORDED, "reading the list of caught warnings");
        if (precedes_update && !raises)
            return split_for(recorder, BL_REASON_SHARED_STATE, "what is updated after this line");
        if (tests_loop_flag)
            return split_for(recorder, BL_REASON_SHARED_STATE, recorder->flag_name);
        if (step.kind == BL_STEP_VALUE && interpreter->stack.count == depth &&
            bl_interpreter_top(interpreter)->offset <= offset &&
            ends_at_back_edge(state, offset, &continuation)) {
            if (continuation != BL_THEN_LEAVE_FRAME)
                bl_drop_dead_tensors(recorder);
            return continuation;
        }
    }
    return BL_THEN_RETURN;
}
