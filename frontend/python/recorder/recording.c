#include "frontend/python/recorder/recording.h"

#include "frontend/python/cpython/bytecode/flow.h"
#include "frontend/python/export/exporter.h"
#include "frontend/python/recorder/builders.h"
#include "frontend/python/recorder/containers.h"
#include "frontend/python/recorder/exit_writer.h"
#include "frontend/python/recorder/guards.h"
#include "frontend/python/recorder/instructions.h"
#include "frontend/python/recorder/keys.h"
#include "frontend/python/recorder/sharing.h"
#include "frontend/python/recorder/sources.h"
#include "frontend/python/recorder/stand_ins.h"
#include "frontend/python/recorder/tensor_hooks.h"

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

/* Tensor calls in a row that have the same `except` clause around them. */
typedef struct stretch {
    uint64_t clause; /* Zero for none. */
    size_t length;
    bl_interrupt_point start;
} stretch;

typedef struct recording {
    bl_recorder recorder;
    const bl_recording_request *request;
    int entry_offset;
    size_t operation_count, idle_instructions, sources_at_last_operation;
    size_t instruction_count; /* Of the program's own. */
    stretch last_stretch, longest_stretch;
    bl_step pending; /* The outcome of an instruction that ran outside the segment. */
    bl_recording_result result;
} recording;

static void expose_frame(void *context) {
    bl_recorder *recorder = context;
    size_t depth = recorder->machine->stack.count;
    if (depth >= recorder->surviving_depth)
        return;
    recorder->surviving_depth = depth;
    if (depth > 0) {
        PyObject *type, *value, *traceback;
        PyErr_Fetch(&type, &value, &traceback);
        bl_release_returned_frames(recorder);
        bl_adopt_entry_frame(recorder);
        PyErr_Restore(type, value, traceback);
    }
}

static void adopt_modes(bl_recorder *recorder) {
    recorder->entry_mode_count = recorder->modes.entry.count;
    for (size_t index = 0; index < recorder->entry_mode_count; index++) {
        PyObject *number = PyLong_FromSize_t(index);
        bl_source *operand = number != NULL ? bl_source_constant(recorder, number) : NULL;
        bl_source *mode =
            bl_source_call(recorder, bl_object_at("torch._C:_get_function_stack_at"), &operand, 1);
        Py_XDECREF(number);
        if (mode == NULL)
            bl_abandon(recorder);
        (void)bl_source_fetch(recorder, mode, recorder->modes.entry.items[index]);
    }
}

/* The call starts in a polyfill's frame, so the segment can end before anything has happened. */
static bool enter(bl_recorder *recorder, const bl_call *entry) {
    bl_owned_call call;
    if (bl_call_prepend(entry, bl_object_at(".objects:enter"), &entry->callable, 1, &call) < 0)
        return false;
    PyObject **values = PySequence_Fast_ITEMS(call.values);
    for (Py_ssize_t index = 0; index < PyTuple_GET_SIZE(call.values); index++) {
        bl_source *source = bl_source_add(recorder, index == 0 ? BL_FETCH_CALLABLE : BL_FETCH_ARGUMENT, NULL,
                                          index - 1, NULL);
        if (source != NULL && index > entry->count)
            source->name = bl_text_of(PyTuple_GET_ITEM(entry->keyword_names, index - 1 - entry->count));
        Py_SETREF(values[index], Py_NewRef(bl_source_fetch(recorder, source, values[index])));
    }
    const bl_bytecode *bytecode = bl_decode_function(call.call.callable);
    PyObject *owner = bytecode != NULL ? bl_bind(&call.call, bytecode, bl_read_default, NULL) : NULL;
    bl_owned_call_release(&call);
    return owner != NULL && bl_machine_push(recorder->machine, owner, BL_END_RAISES);
}

static bool begin(recording *state) {
    bl_recorder *recorder = &state->recorder;
    bl_machine *machine = recorder->machine;
    recorder->entry_depth = recorder->surviving_depth = machine->stack.count;
    for (size_t depth = 0; depth < machine->stack.count; depth++) {
        machine->stack.items[depth].source = NULL;
        machine->stack.items[depth].trip_count = machine->stack.items[depth].idle_trip_count = 0;
        recorder->entry_visible_count += machine->stack.items[depth].bytecode->author != BL_POLYFILL;
    }
    recorder->has_other_threads = recorder->options->export == NULL && bl_has_other_threads(machine->thread);
    recorder->hooks = bl_tensor_hooks(recorder);
    recorder->shapes = bl_shapes_create(recorder->options->tensors.debug);
    if (recorder->shapes == NULL)
        return false;
    recorder->tensors = bl_tensors_begin(recorder->shapes, &recorder->hooks, &recorder->options->tensors);
    if (recorder->tensors == NULL || !bl_mode_stack_capture(&recorder->modes, &bl_torch_modes))
        return false;
    adopt_modes(recorder);
    machine->on_expose = expose_frame;
    machine->context = recorder;
    machine->was_interrupted = false;
    if (state->request->entry != NULL)
        return enter(recorder, state->request->entry);
    state->entry_offset = bl_machine_top(machine)->offset;
    bl_adopt_entry_frame(recorder);
    bl_frame *frame = bl_machine_top(machine)->frame;
    const bl_source *top = state->request->follows_data && bl_frame_height(frame) > 0
                               ? bl_source_of(recorder, bl_frame_peek(frame, 1))
                               : NULL;
    if (top != NULL)
        bl_history_expect_change(recorder->history, top->path);
    return true;
}

static bool has_dropped_object(const bl_recorder *recorder) {
    for (size_t index = 0; index < recorder->watches.count; index++) {
        bl_finalizer_watch watch = recorder->watches.items[index];
        if (Py_REFCNT(watch.object) <= watch.own_references && bl_finalizer_matters(watch.object))
            return true;
    }
    return false;
}

static bl_sequel end_for(bl_recorder *recorder, bl_reason reason, bl_sequel sequel) {
    (void)bl_stop(recorder, reason, "%s", "");
    return sequel;
}

static bl_sequel sequel_of(bl_reason reason) {
    if (reason == BL_REASON_SHARED_STATE)
        return BL_THEN_CONTINUE;
    return bl_reason_table[reason].consequence == BL_FALLBACK ? BL_THEN_LEAVE_CALL : BL_THEN_STEP;
}

/* These depend on the thread or the machine, not on anything that a check could test. */
static bool is_accident(void) {
    return PyErr_ExceptionMatches(PyExc_RecursionError) || PyErr_ExceptionMatches(PyExc_MemoryError) ||
           PyErr_ExceptionMatches(PyExc_KeyboardInterrupt) || PyErr_ExceptionMatches(PyExc_TimeoutError);
}

/* Whether the loop that has just jumped back ends the segment. */
static bool ends_at_back_edge(recording *state, bl_sequel *sequel) {
    bl_recorder *recorder = &state->recorder;
    bl_activation *activation = bl_machine_top(recorder->machine);
    *sequel = end_for(recorder, BL_REASON_LONG_LOOP, BL_THEN_NEXT_TRIP);
    if (state->request->is_one_trip && activation->offset == state->entry_offset &&
        recorder->machine->stack.count == recorder->entry_depth &&
        recorder->surviving_depth == recorder->entry_depth)
        return true;
    bool has_worked = activation->operations_at_trip != state->operation_count;
    activation->operations_at_trip = state->operation_count;
    activation->trip_count += has_worked;
    /* The first count may be for work before the loop. */
    activation->idle_trip_count += !has_worked && activation->trip_count > 1;
    if (recorder->integer_fact_count > MAX_INTEGER_FACTS ||
        (has_worked && activation->idle_trip_count > MAX_TRIPS_BETWEEN_TENSOR_WORK) ||
        state->idle_instructions > MAX_INSTRUCTIONS_WITHOUT_TENSOR_WORK ||
        recorder->sources.count - state->sources_at_last_operation > MAX_SOURCES_WITHOUT_TENSOR_WORK) {
        *sequel = end_for(recorder, BL_REASON_NO_TENSOR_WORK, BL_THEN_LEAVE_FRAME);
        return true;
    }
    if (activation->trip_count <= MAX_TRIPS_WITH_TENSOR_WORK && !recorder->has_long_chain)
        return false;
    /* A segment for an idle trip costs about what a native operator saves. */
    if ((size_t)activation->idle_trip_count > state->operation_count || activation->trip_count <= 1)
        *sequel = end_for(recorder, BL_REASON_NO_TENSOR_WORK, BL_THEN_LEAVE_FRAME);
    return true;
}

static uint64_t innermost_except_clause(const bl_machine *machine) {
    for (size_t depth = machine->stack.count; depth > 0; depth--) {
        const bl_activation *activation = &machine->stack.items[depth - 1];
        int clause = activation->bytecode->author == BL_USER
                         ? bl_except_clause_of(activation->bytecode, activation->offset)
                         : BL_NO_HANDLER;
        if (clause != BL_NO_HANDLER)
            return bl_hash_combine(activation->bytecode->id, (uint64_t)clause) | 1;
    }
    return 0;
}

/* Kernels do not know which line they are at. So a signal that stops them is taken to have come in the
 * longest stretch, and the `except` clause of that gets its exception. */
static void note_tensor_work(recording *state) {
    uint64_t clause = innermost_except_clause(state->recorder.machine);
    if (state->last_stretch.length == 0 || clause != state->last_stretch.clause)
        state->last_stretch =
            (stretch){.clause = clause,
                      .start = {clause != 0 ? state->instruction_count : 0, state->operation_count > 0}};
    if (++state->last_stretch.length > state->longest_stretch.length)
        state->longest_stretch = state->last_stretch;
    state->recorder.is_updating = false;
}

/* Whether a limit ends the segment before the next instruction. */
static bool ends_at_limit(recording *state, bl_sequel *sequel) {
    bl_recorder *recorder = &state->recorder;
    state->instruction_count += bl_machine_top(recorder->machine)->bytecode->author != BL_POLYFILL;
    size_t last = state->request->last_instruction;
    recorder->is_abandoned |= last != 0 && state->instruction_count >= last;
    if (recorder->is_abandoned)
        *sequel = BL_THEN_STEP;
    else if (recorder->machine->stack.count > MAX_DEPTH)
        *sequel = end_for(recorder, BL_REASON_TOO_DEEP, BL_THEN_LEAVE_FRAME);
    else if (state->idle_instructions > 2 * (size_t)MAX_INSTRUCTIONS_WITHOUT_TENSOR_WORK)
        *sequel = end_for(recorder, BL_REASON_NO_TENSOR_WORK, BL_THEN_LEAVE_FRAME);
    else if (state->operation_count > MAX_TENSOR_OPERATIONS || recorder->sources.count > MAX_SOURCES)
        *sequel = end_for(recorder, BL_REASON_LONG_LOOP, BL_THEN_CONTINUE);
    else
        return false;
    return true;
}

static bl_sequel run(recording *state) {
    bl_recorder *recorder = &state->recorder;
    bl_machine *machine = recorder->machine;
    while (machine->stack.count > 0) {
        size_t depth = machine->stack.count;
        int offset = bl_machine_top(machine)->offset;
        bl_sequel sequel;
        if (ends_at_limit(state, &sequel))
            return sequel;
        bl_step step = bl_review_load(recorder, bl_record_instruction(recorder));
        if (step.kind == BL_STEP_STOP)
            return sequel_of(recorder->cause.reason);
        size_t operation_count = bl_tensors_operation_count(recorder->tensors);
        if (operation_count != state->operation_count) {
            note_tensor_work(state);
            step = bl_machine_poll_after(machine, step);
        }
        bool raises = step.kind == BL_STEP_RAISED || step.kind == BL_STEP_RERAISED;
        recorder->is_abandoned |= raises && is_accident();
        if (recorder->ran_outside) {
            state->pending = step;
            return sequel_of(recorder->cause.reason);
        }
        if (raises)
            bl_checkpoint(recorder);
        bool tests_loop_flag = bl_tests_loop_flag(recorder, step);
        bl_machine_complete(machine, step);
        recorder->is_abandoned |= machine->was_interrupted;
        state->idle_instructions =
            operation_count == state->operation_count ? state->idle_instructions + 1 : 0;
        if (state->idle_instructions == 0)
            state->sources_at_last_operation = recorder->sources.count;
        state->operation_count = operation_count;
        if (machine->stack.count == 0)
            break;
        if (step.kind == BL_STEP_ENTER && machine->stack.count > depth)
            bl_note_entered_frame(recorder);
        if (has_dropped_object(recorder))
            return end_for(recorder, BL_REASON_FINALIZER, BL_THEN_CONTINUE);
        /* On a cached call the check would read it before the warning is in it. */
        if (bl_source_of(recorder, recorder->warning_log) != NULL) {
            (void)bl_stop(recorder, BL_REASON_FOR_REAL, "the list of caught warnings is used");
            return BL_THEN_CONTINUE;
        }
        if (tests_loop_flag)
            return end_for(recorder, BL_REASON_SHARED_STATE, BL_THEN_CONTINUE);
        if (step.kind == BL_STEP_VALUE && machine->stack.count == depth &&
            bl_machine_top(machine)->offset <= offset && ends_at_back_edge(state, &sequel))
            return sequel;
    }
    return BL_THEN_RETURN;
}

static bl_status compile(bl_recorder *recorder, bl_python_segment *segment, bl_error *error) {
    if (bl_shapes_error(recorder->shapes)->status != BL_OK) {
        *error = *bl_shapes_error(recorder->shapes);
        return error->status;
    }
    /* Even an empty segment guards the tensors that it looked at, since they may be why it is empty. */
    const bl_tensor_exit *tensor_exit =
        segment->exit != NULL ? segment->exit->tensors : bl_tensors_mark_exit(recorder->tensors, NULL, 0);
    if (tensor_exit != NULL && (recorder->has_used_tensors || segment->exit == NULL))
        BL_TRY(bl_tensors_compile(recorder->tensors, tensor_exit, &segment->program, error));
    if (recorder->options->tensors.debug)
        BL_TRY(bl_shapes_verify(recorder->shapes, error));
    BL_TRY(bl_write_check(recorder, segment, error));
    return segment->has_tensor_work ? bl_segment_compile_check(&segment->base, error) : BL_OK;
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

static bl_python_segment *make_segment(recording *state, bl_sequel sequel) {
    bl_recorder *recorder = &state->recorder;
    bl_python_segment *segment = bl_python_segment_create();
    if (segment == NULL)
        return NULL;
    if (sequel != BL_THEN_RETURN || recorder->machine->result != NULL)
        segment->exit = bl_write_exit(recorder, sequel);
    segment->expects_error =
        segment->exit != NULL && recorder->ran_outside && state->pending.kind == BL_STEP_RAISED;
    segment->ends_for_data =
        segment->exit != NULL && sequel == BL_THEN_STEP && recorder->cause.reason == BL_REASON_DATA_DEPENDENT;
    bool is_at_checkpoint = segment->exit == NULL;
    if (is_at_checkpoint) {
        segment->exit = recorder->checkpoint;
        recorder->checkpoint = NULL;
    }
    segment->has_tensor_work = state->result.has_tensor_work && segment->exit != NULL;
    if (segment->exit != NULL && !is_at_checkpoint)
        segment->interrupt_point = state->longest_stretch.start;
    bl_error error = {0};
    if (compile(recorder, segment, &error) == BL_OK) {
        count(&recorder->journal->counters, segment);
        return segment;
    }
    bl_segment_release(&segment->base);
    (void)bl_stop(recorder, BL_REASON_COMPILER_FAILURE, "%s", error.message);
    bl_note(recorder->journal, recorder->machine, &recorder->cause);
    /* The debug setting is there to be heard. */
    state->result.is_refused = recorder->options->tensors.debug && error.status != BL_UNSUPPORTED;
    state->result.cause = recorder->cause;
    return NULL;
}

static void finish(recording *state, bl_sequel sequel) {
    bl_recorder *recorder = &state->recorder;
    bl_recording_result *result = &state->result;
    result->sequel = sequel;
    result->has_tensor_work = bl_tensors_operation_count(recorder->tensors) > 0;
    if (sequel != BL_THEN_RETURN && !recorder->is_abandoned) {
        bool is_break = bl_reason_table[recorder->cause.reason].consequence == BL_GRAPH_BREAK;
        result->cause = recorder->cause;
        result->is_refused = is_break && recorder->options->fullgraph;
        recorder->journal->counters.host_ops +=
            bl_reason_table[recorder->cause.reason].consequence == BL_HOST_SPLIT;
        bl_note(recorder->journal, recorder->machine, &recorder->cause);
    }
    if (recorder->options->export != NULL) {
        bl_export_recording(recorder, sequel);
        return;
    }
    bl_guard_ids(recorder);
    result->was_disturbed = recorder->is_abandoned || !bl_containers_are_intact(recorder);
    if (!result->is_refused && !state->request->is_discarded && !result->was_disturbed &&
        bl_settle_exchanges(recorder))
        result->segment = make_segment(state, sequel);
}

static void end(recording *state) {
    bl_recorder *recorder = &state->recorder;
    recorder->machine->on_expose = NULL;
    bl_restore_originals(recorder, &state->pending.value);
    bl_mode_stack_restore(&recorder->modes, &bl_torch_modes);
    /* From here on finalizers may run, and they find the program's world whole. */
    bl_exit_free(recorder->checkpoint);
    bl_world_free(recorder->world_before);
    if (recorder->tensors != NULL)
        bl_tensors_end(recorder->tensors);
    for (size_t index = 0; index < recorder->effects.count; index++)
        Py_DECREF(recorder->effects.items[index].operands);
    bl_sources_release(recorder);
    for (size_t index = 0; index < recorder->watches.count; index++)
        Py_DECREF(recorder->watches.items[index].object);
    bl_free(recorder->effects.items);
    bl_free(recorder->watches.items);
    bl_free(recorder->distinct.items);
    bl_free(recorder->decisions.items);
    if (recorder->shapes != NULL)
        bl_shapes_release(recorder->shapes);
    bl_arena_free(&recorder->arena);
}

bl_recording_result bl_record(const bl_recording_request *request) {
    recording state = {
        .recorder = {.machine = request->machine,
                     .options = request->options,
                     .history = request->history,
                     .journal = request->journal},
        .request = request,
        .result = {.sequel = BL_THEN_LEAVE_CALL},
    };
    bl_thread_state_read(&state.recorder.entry_thread_state);
    PyObject *type = NULL, *value = NULL, *traceback = NULL;
    if (begin(&state)) {
        bl_sequel sequel = run(&state);
        PyErr_Fetch(&type, &value, &traceback);
        finish(&state, sequel);
    }
    bl_clear_own_error();
    end(&state);
    PyErr_Restore(type, value, traceback);
    if (state.recorder.ran_outside) {
        bl_machine_complete(request->machine, state.pending);
        if (state.result.sequel == BL_THEN_STEP || request->machine->stack.count == 0)
            state.result.sequel = BL_THEN_CONTINUE;
    }
    return state.result;
}
