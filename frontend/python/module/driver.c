#include "frontend/python/module/driver.h"

#include "frontend/python/cpython/bytecode/flow.h"
#include "frontend/python/cpython/internals.h"
#include "frontend/python/cpython/tracing.h"
#include "frontend/python/module/claims.h"
#include "frontend/python/recorder/cached/labels.h"
#include "frontend/python/recorder/cached/private_objects.h"
#include "frontend/python/recorder/cached/segment.h"
#include "frontend/python/recorder/core/stops.h"
#include "frontend/python/recorder/recording.h"
#include "frontend/python/torch/abi/parts.h"

enum {
    /* A function that never has tensor work is looked at in this many calls, then ever more rarely. */
    IDLE_CALLS_ALLOWED = 8,
    /* After this many segments in a row with no tensor work, CPython gets the frame. */
    IDLE_SEGMENTS_ALLOWED = 300,
    /* At one position, from which its function has never gone on to tensor work. */
    IDLE_TRACES_ALLOWED = 2,
    FIRST_IDLE_RETRY = 64, /* In misses. Later ones come at each power of 8. */
    /* Of trying the segments at a position, while other threads keep changing them. */
    MAX_ROUNDS = 2 * BL_MAX_SEGMENTS_AT_POSITION,
    MAX_POSITION_WORDS = 256,
    /* After this many parts in a row, each further trip of their loop is a segment. */
    MAX_PARTS = 128,
};

typedef struct driver {
    bl_compiled *compiled;
    const bl_options *options;
    bl_interpreter interpreter;
    bool *is_compiling;
    bool has_traced, has_tensor_work, is_uncompiled;
    bool follows_data, has_changing_loop, has_read_data;
    bool step_reads_data;     /* The step after the last segment is one of torch's, such as `item`. */
    bool missed_in_own_frame; /* Every segment that was just tried, on what the current frame reads. */
    int idle_segments;
    bl_segment *expecting_error;               /* The last segment, if the step after it should raise. */
    PyObject *refusal;                         /* An Unsupported, raised even if the program catches it. */
    PyObject *checkpoint, *checkpoint_options; /* The generator `take_over`, and what it has yielded. */
} driver;

static void note(driver *state, bl_reason reason) {
    bl_note(&state->compiled->journal, &state->interpreter, &(bl_cause){.reason = reason});
}

static bl_position *entry_position(bl_compiled *compiled, const bl_call *call) {
    if (compiled->last_position != NULL && compiled->last_count == call->count &&
        compiled->last_keyword_names == call->keyword_names)
        return compiled->last_position;
    uint64_t words[MAX_POSITION_WORDS] = {0, (uint64_t)call->count};
    size_t count = 2;
    for (Py_ssize_t index = 0; index < bl_call_keyword_count(call); index++) {
        PyObject *name = PyTuple_GET_ITEM(call->keyword_names, index);
        if (count == MAX_POSITION_WORDS || !PyUnicode_CheckExact(name))
            return NULL;
        words[count++] = (uint64_t)PyObject_Hash(name);
    }
    compiled->last_position = bl_cache_position(&compiled->cache, words, count);
    compiled->last_count = call->count;
    Py_XSETREF(compiled->last_keyword_names, Py_XNewRef(call->keyword_names));
    return compiled->last_position;
}

static bl_position *current_position(driver *state, int part) {
    const bl_interpreter *interpreter = &state->interpreter;
    uint64_t words[MAX_POSITION_WORDS];
    if (interpreter->stack.count >= MAX_POSITION_WORDS)
        return NULL;
    for (size_t depth = 0; depth < interpreter->stack.count; depth++) {
        const bl_activation *activation = &interpreter->stack.items[depth];
        words[depth] =
            activation->bytecode->id << 28 | (uint64_t)activation->offset << 2 | activation->ending;
    }
    words[interpreter->stack.count] = (uint64_t)part;
    return bl_cache_position(&state->compiled->cache, words, interpreter->stack.count + (part > 0));
}

static void count_work(driver *state, bool has_tensor_work) {
    state->has_tensor_work |= has_tensor_work;
    state->idle_segments = has_tensor_work ? 0 : state->idle_segments + 1;
}

/* The program's clean-up code still runs, so its modes and context managers are left as they should be. */
static void refuse(driver *state, const bl_cause *cause) {
    const bl_reason_info *reason = &bl_reason_table[cause->reason];
    const char *file;
    int line;
    bl_user_line(&state->interpreter, &file, &line);
    bl_clear_own_error();
    Py_CLEAR(state->interpreter.result);
    PyObject *message =
        PyUnicode_FromFormat("%s:%d: %s%s%s (to compile it whole: %s)", file, line, reason->text,
                             cause->detail[0] != '\0' ? ": " : "", cause->detail, reason->advice);
    PyObject *class = message != NULL ? bl_object_at("brushless:Unsupported") : NULL;
    state->refusal = class != NULL ? PyObject_CallOneArg(class, message) : NULL;
    Py_XDECREF(message);
    if (state->refusal != NULL)
        PyErr_SetObject(class, state->refusal);
    if (state->interpreter.stack.count > 0)
        bl_interpreter_complete(&state->interpreter, bl_step_of(NULL));
}

/* Where a segment starts. */
typedef struct start {
    bl_position *position;
    const bl_call *entry; /* The call, if the interpreter has no frames yet. */
    bool is_one_trip;
    int part; /* See recorder/core/interruption.h. */
} start;

static bl_recording_request request_for(driver *state, const start *here) {
    bl_settle_growing_tensors();
    return (bl_recording_request){
        .interpreter = &state->interpreter,
        .entry = here->entry,
        .options = state->options,
        .history = &here->position->history,
        .journal = &state->compiled->journal,
        .varied_functions = &state->compiled->cache.varied_functions,
        .is_one_trip = here->is_one_trip || here->part == MAX_PARTS,
        .is_last_part = here->part == MAX_PARTS,
        .has_changing_loop = state->has_changing_loop,
        .has_read_data = state->has_read_data,
        .follows_data = state->follows_data,
        .has_traces_to_spare = here->position->traces_left >= BL_FREE_TRACES / 2,
        .assumes_nothing = here->position->failed_assumptions >= BL_MAX_FAILED_ASSUMPTIONS,
    };
}

static bl_continuation after_recording(driver *state, bl_position *position,
                                       const bl_recording_result *result) {
    state->follows_data = result->segment != NULL && result->segment->ends_for_data;
    state->has_changing_loop |= result->segment != NULL && result->segment->ends_in_changing_loop;
    state->step_reads_data = result->segment != NULL && result->segment->ends_at_read_of_data;
    state->has_read_data |= state->step_reads_data;
    count_work(state, result->has_tensor_work);
    /* Under fullgraph the branch would be an error. */
    if (result->has_failed_assumption && !state->options->fullgraph)
        bl_position_note_failed_assumption(position);
    if (!result->is_refused)
        return result->continuation;
    position->traces_left++;
    refuse(state, &result->cause);
    return BL_THEN_LEAVE_FRAME;
}

static bl_continuation record(driver *state, const start *here) {
    bl_recording_request request = request_for(state, here);
    uint64_t previous = bl_claim(&here->position->claim);
    bl_recording_result result = bl_record_segment(&request);
    bl_unclaim(&here->position->claim, previous);
    state->has_traced = true;
    here->position->was_disturbed = result.was_disturbed;
    here->position->traces_left += result.has_failed_assumption && result.segment == NULL;
    if (result.segment == NULL)
        return after_recording(state, here->position, &result);
    here->position->keeps_order |= bl_thread_state_is_deterministic(&result.segment->thread_state);
    /* Adding it can evict others, whose finalizers can do anything. */
    result.segment->base.references++;
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    bl_position_add(here->position, &result.segment->base);
    PyErr_Restore(type, value, traceback);
    bl_continuation continuation = after_recording(state, here->position, &result);
    bl_segment_release(&result.segment->base);
    return continuation;
}

/* Runs a segment's code again in the recorder, with eager operators, and keeps no segment. */
static bl_continuation rerun(driver *state, const start *here, size_t last_instruction,
                             const bl_python_segment *signalled) {
    bl_recording_request request = request_for(state, here);
    request.is_discarded = true;
    request.last_instruction = last_instruction;
    request.signalled = signalled;
    bl_recording_result result = bl_record_segment(&request);
    return after_recording(state, here->position, &result);
}

static bl_continuation raise_here(driver *state) {
    Py_CLEAR(state->interpreter.result);
    if (state->interpreter.stack.count > 0) {
        (void)bl_begin_instruction(bl_interpreter_top(&state->interpreter));
        bl_interpreter_complete(&state->interpreter, bl_step_of(NULL));
    }
    return BL_THEN_CONTINUE;
}

/* The program stands at the segment's start, and its `except` clause may lie ahead. */
static bl_continuation raise_interrupt(driver *state, const start *here, const bl_python_segment *segment) {
    if (segment->interrupt_point != 0) {
        PyObject *type, *value, *traceback;
        PyErr_Fetch(&type, &value, &traceback);
        (void)rerun(state, here, segment->interrupt_point, NULL);
        PyErr_Restore(type, value, traceback);
    }
    return raise_here(state);
}

static bl_continuation after_attempt(driver *state, const start *here, bl_python_segment *segment,
                                     bl_attempt attempt) {
    if (attempt == BL_FAILED)
        return rerun(state, here, 0,
                     segment->signal_point != 0 && bl_thread_takes_signals() && bl_signals_are_pending()
                         ? segment
                         : NULL);
    bl_position_note_hit(here->position, &segment->base);
    count_work(state, segment->has_tensor_work);
    state->follows_data = segment->ends_for_data;
    state->step_reads_data = segment->ends_at_read_of_data;
    state->has_read_data |= state->step_reads_data;
    state->has_changing_loop |= segment->ends_in_changing_loop;
    if (attempt != BL_RAN)
        return attempt == BL_INTERRUPTED ? raise_interrupt(state, here, segment) : raise_here(state);
    if (segment->expects_error && segment->exit->continuation == BL_THEN_STEP) {
        state->expecting_error = &segment->base;
        segment->base.references++;
    }
    return segment->exit != NULL ? segment->exit->continuation : BL_THEN_LEAVE_FRAME;
}

/* False if every segment misses. `failed_guard` is then the label that the first one gave. */
static bool run_cached(driver *state, const start *here, bl_continuation *continuation,
                       int32_t *failed_guard) {
    *failed_guard = 0;
    state->missed_in_own_frame = true;
    for (int index = 0; index < here->position->segment_count; index++) {
        bl_python_segment *segment = (bl_python_segment *)here->position->segments[index];
        if (segment->base.is_stale)
            continue;
        segment->base.references++;
        int32_t label;
        bl_attempt attempt = bl_segment_attempt(segment, here->entry, &state->interpreter, &label);
        if (attempt != BL_MISSED)
            *continuation = after_attempt(state, here, segment, attempt);
        else if (index == 0)
            *failed_guard = label;
        state->missed_in_own_frame &= label < segment->first_frame_labels;
        bl_segment_release(&segment->base);
        if (attempt != BL_MISSED)
            return true;
    }
    return false;
}

static bool run_cached_on_settled_tensors(driver *state, const start *here, bl_continuation *continuation,
                                          int32_t *failed_guard) {
    bl_let_checks_settle(true);
    bool has_run = run_cached(state, here, continuation, failed_guard);
    bl_let_checks_settle(false);
    return has_run || (bl_settle_views_for_checks() && run_cached(state, here, continuation, failed_guard));
}

/* The innermost frame that is no polyfill's, or NULL. */
static const bl_activation *own_frame(const bl_interpreter *interpreter) {
    for (size_t depth = interpreter->stack.count; depth > 0; depth--)
        if (interpreter->stack.items[depth - 1].bytecode->kind != BL_POLYFILL_CODE)
            return &interpreter->stack.items[depth - 1];
    return NULL;
}

/* A function such as a streamer's `put` handles other text each time, and gains nothing from further traces.
 * It is looked at again ever more rarely, in case it now takes a branch that has tensor work. */
static bool is_varied_and_idle(const driver *state, bl_position *position) {
    const bl_activation *frame = own_frame(&state->interpreter);
    if (!state->has_read_data || state->compiled->call_count == 0 ||
        position->segment_count < IDLE_TRACES_ALLOWED || !state->missed_in_own_frame || frame == NULL ||
        bl_may_reach_tensor_work(frame->bytecode, frame->offset))
        return false;
    (void)bl_map_set(&state->compiled->cache.varied_functions, frame->bytecode->id + 1, position);
    uint64_t misses = ++position->idle_misses;
    return misses < FIRST_IDLE_RETRY || (misses & (misses - 1)) != 0 || __builtin_ctzll(misses) % 3 != 0;
}

/* For `checkpoint(compiled, x)`. Its hooks would have to see what eager saves. If they are put aside, and the
 * checkpoint is made inside the compiled call, it is recorded in line. */
static bool take_over_checkpoint(driver *state) {
    if (!bl_part_is_on(BL_PART_CHECKPOINT) || !bl_part_is_on(BL_PART_GRADIENTS))
        return false;
    PyObject *generator = PyObject_CallNoArgs(bl_object_at(".recomputation:take_over"));
    state->checkpoint_options = generator != NULL ? PyIter_Next(generator) : NULL;
    if (state->checkpoint_options != NULL)
        state->checkpoint = Py_NewRef(generator);
    Py_XDECREF(generator);
    bl_clear_own_error();
    return state->checkpoint != NULL;
}

static bl_continuation after_miss(driver *state, const start *here, int32_t failed_guard) {
    if (here->entry != NULL && state->checkpoint == NULL && !state->options->compiles_nothing &&
        bl_torch_is_autograd_watched() && take_over_checkpoint(state))
        return BL_THEN_LEAVE_CALL;
    bl_thread_state thread_state;
    bl_thread_state_read(&thread_state);
    if (bl_thread_state_is_foreign(&thread_state)) {
        note(state, BL_REASON_FOREIGN_TRANSFORM);
        return BL_THEN_LEAVE_CALL;
    }
    if (state->options->compiles_nothing) {
        state->idle_segments = 0;
        return rerun(state, here, 0, NULL);
    }
    if (is_varied_and_idle(state, here->position)) {
        note(state, BL_REASON_NO_TENSOR_WORK);
        return BL_THEN_LEAVE_FRAME;
    }
    bool may_trace = bl_position_begin_trace(here->position);
    bl_cause cause = {.reason = may_trace ? BL_REASON_GUARD_FAILED : BL_REASON_KEEPS_MISSING};
    if (failed_guard != 0)
        bl_describe_miss((bl_python_segment *)here->position->segments[0], failed_guard, cause.detail,
                         sizeof cause.detail);
    if (failed_guard != 0 || !may_trace)
        bl_note(&state->compiled->journal, &state->interpreter, &cause);
    return may_trace ? record(state, here) : BL_THEN_LEAVE_FRAME;
}

/* Runs one segment from the interpreter's position, or from the start of `entry`. */
static bl_continuation advance(driver *state, const bl_call *entry, bool is_one_trip, int part) {
    start here = {entry != NULL ? entry_position(state->compiled, entry) : current_position(state, part),
                  entry, is_one_trip, part};
    for (int round = 0; here.position != NULL && round < MAX_ROUNDS; round++) {
        uint64_t version = here.position->version;
        bl_continuation continuation;
        int32_t failed_guard;
        if (run_cached(state, &here, &continuation, &failed_guard) ||
            (bl_has_growing_tensors() &&
             run_cached_on_settled_tensors(state, &here, &continuation, &failed_guard)))
            return continuation;
        bl_turn turn = bl_wait_for_turn(&here.position->claim);
        if (turn == BL_TURN_INTERRUPTED)
            return raise_here(state);
        if (turn == BL_TURN_TIMED_OUT)
            break;
        /* Otherwise another thread has changed the segments, and one may fit now. */
        if (turn == BL_TURN_OURS && here.position->version == version)
            return after_miss(state, &here, failed_guard);
    }
    return BL_THEN_LEAVE_FRAME;
}

/* Returns whether signal handlers may run during the step. They can wait for a plain tensor's method. */
static bool settle_what_the_step_may_see(const driver *state) {
    const bl_interpreter *interpreter = &state->interpreter;
    const bl_activation *top = bl_interpreter_top(interpreter);
    const bl_instruction *instruction = bl_current_instruction(top);
    /* Some read an operand that they leave on the stack. */
    int count = instruction->input_count;
    for (const uint8_t *place = instruction->operands; *place != BL_END_OF_OPERANDS; place++)
        count = *place <= BL_AT_FIFTH ? Py_MAX(count, *place) : count;
    bool may_see = bl_has_other_threads(interpreter->thread), holds_signals = state->step_reads_data;
    for (int depth = 1; depth <= count; depth++) {
        if (bl_may_reach_growing_tensor(bl_frame_peek(top->frame, depth))) {
            may_see = true;
            holds_signals = false;
        }
    }
    if (may_see || (!holds_signals && bl_thread_takes_signals() && bl_has_signal_handlers()))
        bl_settle_tensors_unless_private(interpreter, count);
    return !holds_signals;
}

/* Signals are delivered where CPython would deliver them: after a call, and never between a context manager's
 * `__enter__` and its block. A polyfill may be in the midst of that, so there they come before the step. */
static void step_unrecorded(driver *state) {
    bl_interpreter *interpreter = &state->interpreter;
    bool is_polyfill = bl_interpreter_top(interpreter)->bytecode->kind == BL_POLYFILL_CODE;
    bl_step step = bl_step_of(NULL);
    bool takes_signals = !bl_has_growing_tensors() || settle_what_the_step_may_see(state);
    state->step_reads_data = false;
    if (!is_polyfill || bl_interpreter_poll(interpreter)) {
        *state->is_compiling = false;
        if (takes_signals)
            bl_signals_allow();
        step = bl_execute(interpreter);
        (void)bl_signals_hold();
        *state->is_compiling = true;
    }
    if (state->expecting_error != NULL) {
        state->expecting_error->is_stale |= step.kind != BL_STEP_RAISED;
        bl_segment_release(state->expecting_error);
        state->expecting_error = NULL;
    }
    bl_interpreter_complete(interpreter, is_polyfill ? step : bl_interpreter_poll_after(interpreter, step));
}

static bool holds_range(PyObject *value) {
    for (Py_ssize_t index = 0; PyTuple_CheckExact(value) && index < PyTuple_GET_SIZE(value); index++)
        if (PyRange_Check(PyTuple_GET_ITEM(value, index)))
            return true;
    return PyRange_Check(value);
}

/* A segment guards the value of any range that it starts with. See recorder/core/changing_loops.h. */
static bool has_changing_range_on_stack(const driver *state) {
    if (!state->has_changing_loop || !state->follows_data || state->interpreter.stack.count == 0)
        return false;
    bl_frame *frame = bl_interpreter_top(&state->interpreter)->frame;
    for (int slot = bl_frame_code(frame)->co_nlocalsplus; slot < bl_frame_height(frame); slot++)
        if (bl_frame_get(frame, slot) != NULL && holds_range(bl_frame_get(frame, slot)))
            return true;
    return false;
}

static void leave_frame(bl_interpreter *interpreter) {
    size_t depth = interpreter->stack.count;
    if (bl_has_growing_tensors())
        bl_settle_tensors_unless_private(interpreter,
                                         bl_frame_height(bl_interpreter_top(interpreter)->frame));
    bl_signals_allow();
    while (interpreter->stack.count == depth && !bl_interpreter_hand_over(interpreter))
        bl_interpreter_complete(interpreter, bl_execute(interpreter));
    (void)bl_signals_hold();
}

static void run_frames(driver *state, bl_continuation continuation) {
    bl_interpreter *interpreter = &state->interpreter;
    state->is_uncompiled = continuation == BL_THEN_LEAVE_CALL;
    bool has_polled = false;
    int part = 0;
    while (interpreter->stack.count > 0) {
        if (bl_has_growing_tensors())
            bl_forget_outgrown_tensors();
        if (continuation == BL_THEN_STEP) {
            step_unrecorded(state);
            has_polled = true;
            continuation = has_changing_range_on_stack(state) ? BL_THEN_STEP : BL_THEN_CONTINUE;
        } else if (continuation == BL_THEN_LEAVE_CALL || state->refusal != NULL ||
                   bl_is_traced(interpreter->thread)) {
            bl_settle_growing_tensors();
            leave_frame(interpreter);
        } else if (continuation == BL_THEN_LEAVE_FRAME || state->idle_segments > IDLE_SEGMENTS_ALLOWED) {
            leave_frame(interpreter);
            state->idle_segments /= 2;
            has_polled = true;
            continuation = BL_THEN_CONTINUE;
        } else if (!has_polled && !bl_interpreter_poll(interpreter)) {
            bl_interpreter_complete(interpreter, bl_step_of(NULL));
            continuation = BL_THEN_CONTINUE;
        } else {
            if (!has_polled && bl_has_growing_tensors() && bl_has_other_threads(interpreter->thread))
                bl_settle_tensors_unless_private(interpreter, 0);
            part = continuation == BL_THEN_NEXT_PART ? Py_MIN(part + 1, MAX_PARTS) : 0;
            continuation = advance(state, NULL, continuation == BL_THEN_NEXT_TRIP, part);
            has_polled = false;
            state->is_uncompiled |= continuation == BL_THEN_LEAVE_CALL;
        }
    }
}

static bool has_tensor_argument(const bl_call *call) {
    for (Py_ssize_t index = 0; index < bl_call_total(call); index++)
        if (bl_torch_is_tensor(call->arguments[index]))
            return true;
    return false;
}

static bool is_worth_compiling(driver *state, const bl_call *call) {
    const bl_compiled *compiled = state->compiled;
    if (bl_is_traced(state->interpreter.thread)) {
        note(state, BL_REASON_TRACE_FUNCTION);
        return false;
    }
    uint64_t count = compiled->call_count;
    bool is_power_of_two = (count & (count - 1)) == 0;
    if (compiled->has_had_tensor_work || count < IDLE_CALLS_ALLOWED || is_power_of_two ||
        has_tensor_argument(call))
        return true;
    if (count == IDLE_CALLS_ALLOWED + 1)
        note(state, BL_REASON_NO_TENSOR_WORK);
    return false;
}

static PyObject *run(driver *state, const bl_call *call);

static PyObject *run_checkpointed(driver *state, const bl_call *call) {
    PyObject *options = state->checkpoint_options, *result = NULL;
    PyObject *first[] = {options, call->callable};
    state->checkpoint_options = NULL;
    bl_owned_call inner;
    if (bl_call_prepend(call, bl_object_at(".recomputation:checkpointed"), first, 2, &inner) == 0) {
        result = run(state, &inner.call);
        bl_owned_call_release(&inner);
    }
    Py_DECREF(options);
    Py_CLEAR(state->checkpoint);
    return result;
}

static PyObject *run(driver *state, const bl_call *call) {
    bl_continuation continuation =
        is_worth_compiling(state, call) ? advance(state, call, false, 0) : BL_THEN_LEAVE_CALL;
    if (continuation == BL_THEN_RETURN)
        return state->interpreter.result;
    if (state->checkpoint_options != NULL)
        return run_checkpointed(state, call);
    bool has_started =
        state->interpreter.stack.count > 0 || state->interpreter.result != NULL || PyErr_Occurred();
    if (!has_started) {
        state->is_uncompiled = true;
        bl_signals_allow();
        PyObject *result = bl_call_run(call);
        (void)bl_signals_hold();
        return result;
    }
    run_frames(state, continuation);
    bl_settle_growing_tensors();
    if (state->refusal != NULL &&
        (state->interpreter.result != NULL ||
         (bl_is_own_error() && !PyErr_ExceptionMatches((PyObject *)Py_TYPE(state->refusal))))) {
        Py_CLEAR(state->interpreter.result);
        PyErr_SetObject((PyObject *)Py_TYPE(state->refusal), state->refusal);
    }
    Py_XDECREF(state->refusal);
    return state->interpreter.result;
}

PyObject *bl_drive(bl_compiled *called, const bl_call *call, bool *is_compiling) {
    bl_compiled *compiled = called->owner;
    driver state = {.compiled = compiled, .options = &called->options, .is_compiling = is_compiling};
    bl_interpreter_start(&state.interpreter);
    PyObject *result = run(&state, call);
    (void)bl_interpreter_finish(&state.interpreter);
    compiled->journal.counters.traces += state.has_traced;
    compiled->journal.counters.uncompiled_calls += state.is_uncompiled;
    compiled->has_had_tensor_work |= state.has_tensor_work;
    compiled->call_count++;
    return result;
}
