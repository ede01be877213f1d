#include "frontend/python/module/driver.h"

#include <pthread.h>

#include "frontend/python/cpython/tracing.h"
#include "frontend/python/module/claims.h"
#include "frontend/python/recorder/calls.h"
#include "frontend/python/recorder/recording.h"

enum {
    /* A function that never has tensor work is looked at in this many calls, then ever more rarely. */
    IDLE_CALLS_ALLOWED = 8,
    /* After this many segments in a row with no tensor work, CPython gets the frame. */
    IDLE_SEGMENTS_ALLOWED = 300,
    /* Of trying the segments at a position, while other threads keep changing them. */
    MAX_ROUNDS = 2 * BL_MAX_SEGMENTS_AT_POSITION,
    MAX_POSITION_WORDS = 256,
    STACK_MARGIN_BYTES = 256 * 1024,
};

typedef struct calling_thread {
    bool is_compiling;
    uintptr_t stack_limit; /* Zero until it is known. */
} calling_thread;

static _Thread_local calling_thread this_thread;

typedef struct driver {
    bl_compiled *compiled;
    bl_machine machine;
    bool has_traced, has_tensor_work, is_uncompiled;
    bool follows_data;
    int idle_segments;
    bl_segment *expecting_error; /* The last segment, if the step after it should raise. */
    PyObject *refusal;           /* Raised whatever the program makes of it. */
} driver;

bool bl_is_compiling(void) {
    return this_thread.is_compiling;
}

PyObject *bl_run_disabled(const bl_call *call) {
    bool was_compiling = this_thread.is_compiling;
    this_thread.is_compiling = false;
    PyObject *result = bl_call_run(call);
    this_thread.is_compiling = was_compiling;
    return result;
}

bool bl_frontend_is_ready(void) {
    static enum { UNKNOWN, READY, BROKEN } state;
    if (state != UNKNOWN)
        return state == READY;
    bool were_held = bl_signals_hold();
    if (bl_cpython_initialize() == 0 && bl_torch_initialize() == 0 && bl_rules_initialize() == 0) {
        state = READY;
    } else if (bl_is_own_error() && !PyErr_ExceptionMatches(PyExc_RecursionError)) {
        /* Any other error may not happen again. */
        PyObject *type, *value, *traceback;
        PyErr_Fetch(&type, &value, &traceback);
        PyErr_NormalizeException(&type, &value, &traceback);
        state = BROKEN;
        PyObject *logger = bl_object_at("brushless._report:LOGGER");
        const char *text = "brushless cannot work with this Python and PyTorch, so calls run uncompiled: %s";
        Py_XDECREF(logger != NULL ? PyObject_CallMethod(logger, "warning", "sO", text, value) : NULL);
        Py_XDECREF(type);
        Py_XDECREF(value);
        Py_XDECREF(traceback);
    }
    return bl_signals_release(were_held) && state == READY;
}

/* Python calls use no C stack, so a raised recursion limit is safe for them. Ours do use it. */
static bool has_stack_room(calling_thread *thread) {
    char here;
    if (thread->stack_limit == 0) {
        pthread_attr_t attributes;
        void *lowest = NULL;
        size_t bytes = 0;
        if (pthread_getattr_np(pthread_self(), &attributes) == 0) {
            (void)pthread_attr_getstack(&attributes, &lowest, &bytes);
            (void)pthread_attr_destroy(&attributes);
        }
        thread->stack_limit = (uintptr_t)lowest + Py_MIN(bytes / 4, STACK_MARGIN_BYTES) + 1;
    }
    /* Far below the limit, this is some other stack, such as a greenlet's. */
    return thread->stack_limit - (uintptr_t)&here > STACK_MARGIN_BYTES;
}

static void note(driver *state, bl_reason reason, const char *detail) {
    bl_cause cause = {.reason = reason};
    (void)snprintf(cause.detail, sizeof cause.detail, "%s", detail);
    bl_note(&state->compiled->journal, &state->machine, &cause);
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

static bl_position *current_position(driver *state) {
    const bl_machine *machine = &state->machine;
    uint64_t words[MAX_POSITION_WORDS];
    if (machine->stack.count > MAX_POSITION_WORDS)
        return NULL;
    for (size_t depth = 0; depth < machine->stack.count; depth++) {
        const bl_activation *activation = &machine->stack.items[depth];
        words[depth] =
            activation->bytecode->id << 28 | (uint64_t)activation->offset << 2 | activation->ending;
    }
    return bl_cache_position(&state->compiled->cache, words, machine->stack.count);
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
    bl_user_line(&state->machine, &file, &line);
    bl_clear_own_error();
    Py_CLEAR(state->machine.result);
    PyObject *message =
        PyUnicode_FromFormat("%s:%d: %s%s%s (to compile it whole: %s)", file, line, reason->text,
                             cause->detail[0] != '\0' ? ": " : "", cause->detail, reason->advice);
    PyObject *class = message != NULL ? bl_object_at("brushless:Unsupported") : NULL;
    state->refusal = class != NULL ? PyObject_CallOneArg(class, message) : NULL;
    Py_XDECREF(message);
    if (state->refusal != NULL)
        PyErr_SetObject(class, state->refusal);
    if (state->machine.stack.count > 0)
        bl_machine_complete(&state->machine, bl_step_of(NULL));
}

/* Where a segment starts. */
typedef struct start {
    bl_position *position;
    const bl_call *entry; /* The call, if the machine has no frames yet. */
    bool is_one_trip;
} start;

static bl_recording_request request_for(driver *state, const start *here) {
    return (bl_recording_request){
        .machine = &state->machine,
        .entry = here->entry,
        .options = &state->compiled->options,
        .history = &here->position->history,
        .journal = &state->compiled->journal,
        .is_one_trip = here->is_one_trip,
        .follows_data = state->follows_data,
    };
}

static bl_sequel after_recording(driver *state, bl_position *position, const bl_recording_result *result) {
    state->follows_data = result->segment != NULL && result->segment->ends_for_data;
    count_work(state, result->has_tensor_work);
    if (!result->is_refused)
        return result->sequel;
    position->traces_left++;
    refuse(state, &result->cause);
    return BL_THEN_LEAVE_FRAME;
}

static bl_sequel record(driver *state, const start *here) {
    bl_recording_request request = request_for(state, here);
    uint64_t previous = bl_claim(here->position);
    bl_recording_result result = bl_record(&request);
    bl_unclaim(here->position, previous);
    state->has_traced = true;
    here->position->was_disturbed = result.was_disturbed;
    if (result.segment == NULL)
        return after_recording(state, here->position, &result);
    here->position->keeps_order |= bl_thread_state_is_deterministic(&result.segment->thread_state);
    /* Adding it can evict others, whose finalizers can do anything. */
    result.segment->base.references++;
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    bl_position_add(here->position, &result.segment->base);
    PyErr_Restore(type, value, traceback);
    bl_sequel sequel = after_recording(state, here->position, &result);
    bl_segment_release(&result.segment->base);
    return sequel;
}

/* Runs a segment's stretch for real, as the recorder would, and keeps nothing. */
static bl_sequel rerun(driver *state, const start *here, size_t last_instruction) {
    bl_recording_request request = request_for(state, here);
    request.is_discarded = true;
    request.last_instruction = last_instruction;
    bl_recording_result result = bl_record(&request);
    return after_recording(state, here->position, &result);
}

static bl_sequel raise_here(driver *state) {
    Py_CLEAR(state->machine.result);
    if (state->machine.stack.count > 0) {
        (void)bl_begin_instruction(bl_machine_top(&state->machine));
        bl_machine_complete(&state->machine, bl_step_of(NULL));
    }
    return BL_THEN_CONTINUE;
}

/* The program stands at the segment's start, and its `except` clause may lie ahead. */
static bl_sequel raise_interrupt(driver *state, const start *here, const bl_python_segment *segment) {
    bl_interrupt_point point = segment->interrupt_point;
    if (point.instruction != 0 &&
        (!point.follows_tensor_work || bl_tensor_program_summarize(segment->program).is_repeatable)) {
        PyObject *type, *value, *traceback;
        PyErr_Fetch(&type, &value, &traceback);
        (void)rerun(state, here, point.instruction);
        PyErr_Restore(type, value, traceback);
    }
    return raise_here(state);
}

static bl_sequel after_attempt(driver *state, const start *here, bl_python_segment *segment,
                               bl_attempt attempt) {
    if (attempt == BL_FAILED)
        return rerun(state, here, 0);
    bl_position_note_hit(here->position, &segment->base);
    count_work(state, segment->has_tensor_work);
    state->follows_data = segment->ends_for_data;
    if (attempt != BL_RAN)
        return attempt == BL_INTERRUPTED ? raise_interrupt(state, here, segment) : raise_here(state);
    if (segment->expects_error && segment->exit->sequel == BL_THEN_STEP) {
        state->expecting_error = &segment->base;
        segment->base.references++;
    }
    return segment->exit != NULL ? segment->exit->sequel : BL_THEN_LEAVE_FRAME;
}

/* False if every segment misses. `failed_guard` is then the label that the first one gave. */
static bool run_cached(driver *state, const start *here, bl_sequel *sequel, int32_t *failed_guard) {
    *failed_guard = 0;
    for (int index = 0; index < here->position->segment_count; index++) {
        bl_python_segment *segment = (bl_python_segment *)here->position->segments[index];
        if (segment->base.is_stale)
            continue;
        segment->base.references++;
        int32_t label;
        bl_attempt attempt = bl_segment_attempt(segment, here->entry, &state->machine, &label);
        if (attempt != BL_MISSED)
            *sequel = after_attempt(state, here, segment, attempt);
        else if (index == 0)
            *failed_guard = label;
        bl_segment_release(&segment->base);
        if (attempt != BL_MISSED)
            return true;
    }
    return false;
}

static bl_sequel after_miss(driver *state, const start *here, int32_t failed_guard) {
    bl_thread_state thread_state;
    bl_thread_state_read(&thread_state);
    if (bl_thread_state_is_foreign(&thread_state)) {
        note(state, BL_REASON_FOREIGN_TRANSFORM, "");
        return BL_THEN_LEAVE_CALL;
    }
    if (state->compiled->options.compiles_nothing) {
        state->idle_segments = 0;
        return rerun(state, here, 0);
    }
    bool may_trace = bl_position_begin_trace(here->position);
    if (failed_guard != 0 || !may_trace)
        note(state, may_trace ? BL_REASON_GUARD_FAILED : BL_REASON_KEEPS_MISSING,
             failed_guard != 0 ? bl_check_label_text(here->position->segments[0]->check, failed_guard) : "");
    return may_trace ? record(state, here) : BL_THEN_LEAVE_FRAME;
}

/* Runs one segment from the machine's position, or from the start of `entry`. */
static bl_sequel advance(driver *state, const bl_call *entry, bool is_one_trip) {
    start here = {entry != NULL ? entry_position(state->compiled, entry) : current_position(state), entry,
                  is_one_trip};
    for (int round = 0; here.position != NULL && round < MAX_ROUNDS; round++) {
        uint64_t version = here.position->version;
        bl_sequel sequel;
        int32_t failed_guard;
        if (run_cached(state, &here, &sequel, &failed_guard))
            return sequel;
        bl_turn turn = bl_wait_for_turn(here.position);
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

/* Signals are delivered where CPython would deliver them: after a call, and never between a context manager's
 * `__enter__` and its block. A polyfill may be in the midst of that, so there they come before the step. */
static void step_for_real(driver *state) {
    bl_machine *machine = &state->machine;
    bool is_polyfill = bl_machine_top(machine)->bytecode->author == BL_POLYFILL;
    bl_step step = bl_step_of(NULL);
    if (!is_polyfill || bl_machine_poll(machine)) {
        this_thread.is_compiling = false;
        bl_signals_allow();
        step = bl_execute(machine);
        (void)bl_signals_hold();
        this_thread.is_compiling = true;
    }
    if (state->expecting_error != NULL) {
        state->expecting_error->is_stale |= step.kind != BL_STEP_RAISED;
        bl_segment_release(state->expecting_error);
        state->expecting_error = NULL;
    }
    bl_machine_complete(machine, is_polyfill ? step : bl_machine_poll_after(machine, step));
}

static void leave_frame(bl_machine *machine) {
    size_t depth = machine->stack.count;
    bl_signals_allow();
    while (machine->stack.count == depth && !bl_machine_hand_over(machine))
        bl_machine_complete(machine, bl_execute(machine));
    (void)bl_signals_hold();
}

static void run_frames(driver *state, bl_sequel sequel) {
    bl_machine *machine = &state->machine;
    state->is_uncompiled = sequel == BL_THEN_LEAVE_CALL;
    bool has_polled = false;
    while (machine->stack.count > 0) {
        if (sequel == BL_THEN_STEP) {
            step_for_real(state);
            has_polled = true;
            sequel = BL_THEN_CONTINUE;
        } else if (sequel == BL_THEN_LEAVE_CALL || state->refusal != NULL || bl_is_traced(machine->thread)) {
            leave_frame(machine);
        } else if (sequel == BL_THEN_LEAVE_FRAME || state->idle_segments > IDLE_SEGMENTS_ALLOWED) {
            leave_frame(machine);
            state->idle_segments /= 2;
            has_polled = true;
            sequel = BL_THEN_CONTINUE;
        } else if (!has_polled && !bl_machine_poll(machine)) {
            bl_machine_complete(machine, bl_step_of(NULL));
            sequel = BL_THEN_CONTINUE;
        } else {
            sequel = advance(state, NULL, sequel == BL_THEN_NEXT_TRIP);
            has_polled = false;
            state->is_uncompiled |= sequel == BL_THEN_LEAVE_CALL;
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
    if (bl_is_traced(state->machine.thread)) {
        note(state, BL_REASON_TRACE_FUNCTION, "");
        return false;
    }
    uint64_t count = compiled->call_count;
    bool is_power_of_two = (count & (count - 1)) == 0;
    if (compiled->has_had_tensor_work || count < IDLE_CALLS_ALLOWED || is_power_of_two ||
        has_tensor_argument(call))
        return true;
    if (count == IDLE_CALLS_ALLOWED + 1)
        note(state, BL_REASON_NO_TENSOR_WORK, "");
    return false;
}

static PyObject *run(driver *state, const bl_call *call) {
    bl_sequel sequel = is_worth_compiling(state, call) ? advance(state, call, false) : BL_THEN_LEAVE_CALL;
    if (sequel == BL_THEN_RETURN)
        return state->machine.result;
    bool has_started = state->machine.stack.count > 0 || state->machine.result != NULL || PyErr_Occurred();
    if (!has_started) {
        state->is_uncompiled = true;
        bl_signals_allow();
        PyObject *result = bl_call_run(call);
        (void)bl_signals_hold();
        return result;
    }
    run_frames(state, sequel);
    if (state->refusal != NULL &&
        (state->machine.result != NULL ||
         (bl_is_own_error() && !PyErr_ExceptionMatches((PyObject *)Py_TYPE(state->refusal))))) {
        Py_CLEAR(state->machine.result);
        PyErr_SetObject((PyObject *)Py_TYPE(state->refusal), state->refusal);
    }
    Py_XDECREF(state->refusal);
    return state->machine.result;
}

/* The root logger's level is no request for our findings. No Python runs to learn this. */
static bool has_own_log_level(void) {
    PyObject *logger = bl_object_at("brushless._report:LOGGER");
    PyObject *level = logger != NULL ? PyObject_GetAttrString(logger, "level") : NULL;
    bool has_level = level != NULL && PyObject_IsTrue(level) > 0;
    Py_XDECREF(level);
    return has_level;
}

/* After the call, when no recording is under way that a log handler could disturb. */
static void log_findings(bl_compiled *compiled) {
    bl_journal *journal = &compiled->journal;
    /* Code with no tensor work loses nothing. Work on another device is never recorded. */
    bool should_warn =
        journal->first_fallback != 0 && !journal->has_warned &&
        (compiled->has_had_tensor_work ||
         journal->entries.items[journal->first_fallback - 1].reason == BL_REASON_FOREIGN_DEVICE);
    size_t first = journal->logged_count;
    if ((!should_warn && first == journal->entries.count) || compiled->options.compiles_nothing)
        return;
    journal->logged_count = journal->entries.count;
    journal->has_warned |= should_warn;
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    PyObject *log =
        should_warn || has_own_log_level() ? bl_object_at("brushless._report:log_findings") : NULL;
    Py_ssize_t fallback = should_warn ? (Py_ssize_t)journal->first_fallback - 1 : -1;
    Py_XDECREF(log != NULL ? PyObject_CallFunction(log, "Onn", compiled, (Py_ssize_t)first, fallback) : NULL);
    bl_clear_own_error();
    PyErr_Restore(type, value, traceback);
}

static void *begin_range(PyObject *target) {
    PyObject *function = PyMethod_Check(target) ? PyMethod_GET_FUNCTION(target) : target;
    return bl_range_begin(PyFunction_Check(function)
                              ? bl_text_of(((PyFunctionObject *)function)->func_qualname)
                              : Py_TYPE(function)->tp_name);
}

static PyObject *run_compiled(bl_compiled *compiled, const bl_call *call) {
    calling_thread *thread = &this_thread;
    if (!has_stack_room(thread)) {
        PyErr_SetString(PyExc_RecursionError, "maximum recursion depth exceeded in a compiled function");
        return NULL;
    }
    if (!bl_frontend_is_ready()) {
        compiled->journal.counters.uncompiled_calls++;
        return PyErr_Occurred() ? NULL : bl_call_run(call);
    }
    bool was_compiling = thread->is_compiling;
    thread->is_compiling = true;
    bool were_held = bl_signals_hold();
    driver state = {.compiled = compiled};
    void *range = bl_is_profiling() ? begin_range(call->callable) : NULL;
    bl_machine_start(&state.machine);
    PyObject *result = run(&state, call);
    (void)bl_machine_finish(&state.machine);
    if (range != NULL)
        bl_range_end(range);
    thread->is_compiling = was_compiling;
    compiled->journal.counters.traces += state.has_traced;
    compiled->journal.counters.uncompiled_calls += state.is_uncompiled;
    compiled->has_had_tensor_work |= state.has_tensor_work;
    compiled->call_count++;
    log_findings(compiled);
    if (!bl_signals_release(were_held))
        Py_CLEAR(result);
    return result;
}

/* Inside torch.compile, Dynamo would take the frames of our own Python for the program's. */
static PyObject *run_without_dynamo(bl_compiled *compiled, const bl_call *call) {
    PyObject *set_hook = bl_object_at("torch:_C._dynamo.eval_frame.set_eval_frame");
    PyObject *hook = set_hook != NULL ? PyObject_CallOneArg(set_hook, Py_None) : NULL;
    if (hook == NULL) {
        /* The probe names what is missing. */
        bl_clear_own_error();
        return run_compiled(compiled, call);
    }
    PyObject *result = run_compiled(compiled, call);
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    Py_XDECREF(PyObject_CallOneArg(set_hook, hook));
    Py_DECREF(hook);
    PyErr_Restore(type, value, traceback);
    return result;
}

PyObject *bl_run_compiled(bl_compiled *compiled, const bl_call *call) {
    bool are_frames_hooked =
        _PyInterpreterState_GetEvalFrameFunc(PyInterpreterState_Get()) != _PyEval_EvalFrameDefault;
    return are_frames_hooked ? run_without_dynamo(compiled, call) : run_compiled(compiled, call);
}
