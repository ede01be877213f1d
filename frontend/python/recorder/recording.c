#include "frontend/python/recorder/recording.h"

#include "frontend/python/recorder/builtins/control_flow.h"
#include "frontend/python/recorder/builtins/numpy_calls.h"
#include "frontend/python/recorder/builtins/transforms.h"
#include "frontend/python/recorder/cached/builders.h"
#include "frontend/python/recorder/core/containers.h"
#include "frontend/python/recorder/core/frames.h"
#include "frontend/python/recorder/core/keys.h"
#include "frontend/python/recorder/core/privacy.h"
#include "frontend/python/recorder/core/sharing.h"
#include "frontend/python/recorder/core/sources.h"
#include "frontend/python/recorder/core/stand_ins.h"
#include "frontend/python/recorder/core/stops.h"
#include "frontend/python/recorder/exits/program_state.h"
#include "frontend/python/recorder/recording_state.h"
#include "frontend/python/recorder/tensor_hooks.h"

static void expose_frame(void *context) {
    bl_recorder *recorder = context;
    size_t depth = recorder->interpreter->stack.count;
    if (depth >= recorder->surviving_depth)
        return;
    recorder->surviving_depth = depth;
    if (depth == recorder->first_frame_depth)
        recorder->first_frame_sources = recorder->sources.count;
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
    recorder->callable = entry->callable;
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
    return owner != NULL && bl_interpreter_push(recorder->interpreter, owner, BL_END_RAISES);
}

/* Makes a number a symbol at once, or the numbers of a short list, such as `lengths.tolist()` gives. */
static void expect_change(bl_recorder *recorder, bl_source *source, PyObject *value) {
    enum { MOST_ITEMS = 64 };
    bl_history_expect_change(recorder->history, source->path);
    if (!PyList_CheckExact(value) || PyList_GET_SIZE(value) > MOST_ITEMS)
        return;
    for (Py_ssize_t index = 0; index < PyList_GET_SIZE(value); index++) {
        const bl_source *item = bl_source_place(recorder, BL_FETCH_LIST_ITEM, source, index);
        if (item != NULL)
            bl_history_expect_change(recorder->history, item->path);
    }
}

static bool begin(bl_recording_state *state) {
    bl_recorder *recorder = &state->recorder;
    bl_interpreter *interpreter = recorder->interpreter;
    recorder->entry_depth = recorder->surviving_depth = interpreter->stack.count;
    for (size_t depth = 0; depth < interpreter->stack.count; depth++) {
        interpreter->stack.items[depth].source = NULL;
        interpreter->stack.items[depth].costly_offset = 0;
        interpreter->stack.items[depth].trip_count = interpreter->stack.items[depth].idle_trip_count = 0;
        if (interpreter->stack.items[depth].bytecode->kind != BL_POLYFILL_CODE) {
            recorder->entry_visible_count++;
            recorder->first_frame_depth = depth;
        }
    }
    recorder->stretch = 1;
    recorder->interruption.may_split = recorder->options->export == NULL && !state->request->is_discarded;
    recorder->has_changing_loop = state->request->has_changing_loop;
    recorder->has_read_data = state->request->has_read_data;
    recorder->has_traces_to_spare = state->request->has_traces_to_spare;
    recorder->assumes_nothing = state->request->assumes_nothing;
    recorder->interruption.is_last_part = state->request->is_last_part;
    interpreter->defers_signals = state->request->signalled != NULL;
    recorder->has_other_threads =
        recorder->options->export == NULL && bl_has_other_threads(interpreter->thread);
    if (recorder->has_other_threads)
        bl_find_private_objects(recorder);
    bl_note_shared_locals(recorder);
    bl_find_numpy_functions();
    recorder->hooks = bl_tensor_hooks(recorder);
    recorder->shapes = bl_shapes_create(recorder->options->tensors.debug);
    if (recorder->shapes == NULL)
        return false;
    recorder->tensors = bl_tensors_begin(recorder->shapes, &recorder->hooks, &recorder->options->tensors);
    if (recorder->tensors == NULL || !bl_mode_stack_capture(&recorder->modes, &bl_torch_modes))
        return false;
    adopt_modes(recorder);
    interpreter->on_expose = expose_frame;
    interpreter->context = recorder;
    interpreter->was_interrupted = false;
    if (state->request->entry != NULL)
        return enter(recorder, state->request->entry);
    state->entry_offset = bl_interpreter_top(interpreter)->offset;
    bl_adopt_entry_frame(recorder);
    bl_frame *frame = bl_interpreter_top(interpreter)->frame;
    bl_source *top = state->request->follows_data && bl_frame_height(frame) > 0
                         ? bl_source_of(recorder, bl_frame_peek(frame, 1))
                         : NULL;
    if (top != NULL)
        expect_change(recorder, top, bl_frame_peek(frame, 1));
    return true;
}

static void finish(bl_recording_state *state, bl_continuation continuation) {
    bl_recorder *recorder = &state->recorder;
    bl_recording_result *result = &state->result;
    result->continuation = continuation;
    result->has_tensor_work = bl_tensors_operation_count(recorder->tensors) > 0;
    result->has_failed_assumption = recorder->has_failed_assumption;
    if (continuation != BL_THEN_RETURN && !recorder->is_abandoned) {
        if (recorder->bodies.count > 0)
            bl_blame_open_body(recorder);
        bl_blame_open_transform(recorder);
        bool is_break = bl_reason_table[recorder->cause.reason].consequence == BL_GRAPH_BREAK;
        result->cause = recorder->cause;
        result->is_refused = is_break && recorder->options->fullgraph;
        recorder->journal->counters.host_ops +=
            bl_reason_table[recorder->cause.reason].consequence == BL_HOST_SPLIT;
        bl_note(recorder->journal, recorder->interpreter, &recorder->cause);
    }
    if (recorder->options->export != NULL) {
        recorder->options->export->take(recorder, continuation);
        return;
    }
    bl_guard_ids(recorder);
    result->was_disturbed = recorder->is_abandoned || !bl_containers_are_intact(recorder);
    if (!result->is_refused && !state->request->is_discarded && !result->was_disturbed &&
        !bl_ends_at_failed_check(recorder) && bl_settle_updates(recorder))
        result->segment = bl_make_segment(state, continuation);
}

static void end(bl_recording_state *state) {
    bl_recorder *recorder = &state->recorder;
    recorder->interpreter->on_expose = NULL;
    recorder->interpreter->defers_signals = false;
    bl_restore_originals(recorder, &state->pending.value);
    bl_mode_stack_restore(&recorder->modes, &bl_torch_modes);
    /* From here on finalizers may run, and they find the program's state whole. */
    bl_exit_free(recorder->safe_point);
    bl_program_state_free(recorder->state_before);
    bl_release_open_bodies(recorder);
    if (recorder->tensors != NULL)
        bl_tensors_end(recorder->tensors);
    for (size_t index = 0; index < recorder->effects.count; index++)
        Py_DECREF(recorder->effects.items[index].operands);
    bl_sources_release(recorder);
    for (size_t index = 0; index < recorder->finalizables.count; index++)
        Py_DECREF(recorder->finalizables.items[index].object);
    for (size_t index = 0; index < recorder->lent_arrays.count; index++)
        Py_DECREF(recorder->lent_arrays.items[index]);
    bl_free((void *)recorder->lent_arrays.items);
    bl_free((void *)recorder->symbol_names.items);
    bl_free(recorder->effects.items);
    bl_free(recorder->updates.items);
    bl_map_free(&recorder->private_objects);
    bl_map_free(&recorder->shared_locals);
    bl_free(recorder->interruption.early_writes.items);
    bl_free(recorder->context_sets.items);
    bl_free(recorder->finalizables.items);
    bl_free(recorder->distinct.items);
    bl_free(recorder->decisions.items);
    if (recorder->shapes != NULL)
        bl_shapes_release(recorder->shapes);
    bl_arena_free(&recorder->arena);
}

bl_recording_result bl_record_segment(const bl_recording_request *request) {
    bl_recording_state state = {
        .recorder = {.interpreter = request->interpreter,
                     .options = request->options,
                     .history = request->history,
                     .journal = request->journal},
        .request = request,
        .result = {.continuation = BL_THEN_LEAVE_CALL},
    };
    bl_thread_state_read(&state.recorder.entry_thread_state);
    PyObject *type = NULL, *value = NULL, *traceback = NULL;
    if (begin(&state)) {
        bl_continuation continuation = bl_record_until_end(&state);
        PyErr_Fetch(&type, &value, &traceback);
        finish(&state, continuation);
    }
    bl_clear_own_error();
    end(&state);
    PyErr_Restore(type, value, traceback);
    if (state.recorder.bodies.count > 0 && !state.result.is_refused &&
        request->interpreter->stack.count > 0) {
        bl_abandon_bodies(request->interpreter, state.recorder.ran_outside ? &state.pending : NULL);
        /* The frame that catches it has nothing worth recording. */
        state.result.continuation = BL_THEN_LEAVE_FRAME;
    } else if (state.recorder.ran_outside) {
        bl_interpreter_complete(request->interpreter, state.pending);
        if (state.result.continuation == BL_THEN_STEP || request->interpreter->stack.count == 0)
            state.result.continuation = BL_THEN_CONTINUE;
    }
    return state.result;
}
