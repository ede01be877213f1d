#include "frontend/python/recorder/core/sharing.h"

#include "frontend/python/cpython/bytecode/flow.h"
#include "frontend/python/recorder/cached/private_objects.h"
#include "frontend/python/recorder/core/names.h"
#include "frontend/python/recorder/core/privacy.h"
#include "frontend/python/recorder/core/stops.h"

static bool is_mutable_container(PyObject *value) {
    return PyDict_Check(value) || PyList_Check(value) || PySet_Check(value) ||
           Py_IS_TYPE(value, (PyTypeObject *)bl_object_at("collections:deque"));
}

/* Finds an iterator inside `zip` or `enumerate` that something else holds too. It is a `visitproc`. */
static int is_shared_iterator(PyObject *part, void *depth) {
    enum { MAX_DEPTH = 8 };
    bool is_iterator = PyIter_Check(part);
    if (is_iterator && Py_REFCNT(part) > 1)
        return true;
    int deeper = *(int *)depth + 1;
    bool may_hold_one =
        is_iterator ? !bl_is_generator(part) : PyTuple_CheckExact(part) && Py_REFCNT(part) == 1;
    return may_hold_one && PyObject_IS_GC(part) && deeper < MAX_DEPTH &&
           Py_TYPE(part)->tp_traverse(part, is_shared_iterator, &deeper);
}

bool bl_is_private_variable(const bl_recorder *recorder, PyObject *owner, PyObject *value) {
    if (value == NULL || !(PyIter_Check(value) || PyCell_Check(value) || is_mutable_container(value)) ||
        bl_map_get(&recorder->shared_locals, (uintptr_t)value) != NULL)
        return false;
    const bl_interpreter *interpreter = recorder->interpreter;
    Py_ssize_t count =
        bl_count_slots_holding(interpreter->stack.items, interpreter->stack.count, owner, value);
    int depth = 0;
    bool wraps_shared = PyIter_Check(value) && !bl_is_generator(value) && PyObject_IS_GC(value) &&
                        Py_TYPE(value)->tp_traverse(value, is_shared_iterator, &depth);
    return count == Py_REFCNT(value) && !wraps_shared;
}

void bl_note_shared_locals(bl_recorder *recorder) {
    for (size_t depth = 0; depth < recorder->interpreter->stack.count; depth++) {
        const bl_activation *activation = &recorder->interpreter->stack.items[depth];
        for (int slot = 0; slot < bl_frame_height(activation->frame); slot++) {
            PyObject *value = bl_frame_get(activation->frame, slot);
            if (value != NULL && is_mutable_container(value) &&
                !bl_is_private_variable(recorder, activation->owner, value))
                (void)bl_map_set(&recorder->shared_locals, (uintptr_t)value, value);
        }
    }
}

static bool is_shared(const bl_recorder *recorder, PyObject *container) {
    bl_source *source = bl_source_of(recorder, container);
    if (source == NULL || (!PyIter_Check(container) && bl_assume_private(recorder, source)))
        return false;
    /* An iterator is as private as the one that it is a part of. */
    while (PyIter_Check(container) && !source->place.is_private_variable) {
        if (source->fetch == BL_FETCH_FIELD && PyTuple_CheckExact(source->parent->object))
            source = source->parent;
        else if (source->fetch == BL_FETCH_CALL && source->key == bl_object_at("brushless._native:parts"))
            source = source->operands[0];
        else
            return true;
    }
    source->guards.is_assumed_private = source->place.is_private_variable;
    return !source->guards.is_assumed_private;
}

static bool has_tensor_work(const bl_recorder *recorder) {
    return bl_tensors_operation_count(recorder->tensors) > 0;
}

bool bl_ask_for_other_threads(bl_recorder *recorder) {
    recorder->has_update |= !recorder->has_other_threads;
    return recorder->has_other_threads;
}

static uint64_t history_path_of(size_t stretch) {
    static const char unique = 0;
    return bl_hash_combine((uintptr_t)&unique, stretch);
}

static bool is_known_to_update(bl_recorder *recorder, size_t stretch) {
    return bl_history_varies(recorder->history, history_path_of(stretch), 0);
}

bool bl_begin_stretch(bl_recorder *recorder) {
    recorder->stretch++;
    recorder->is_updating = recorder->has_read_state = false;
    return recorder->has_other_threads && is_known_to_update(recorder, recorder->stretch);
}

void bl_note_place_read(bl_recorder *recorder, bl_source *place) {
    recorder->last_place = place;
    /* A tensor's `grad` has no parent. */
    if (place->parent != NULL && place->place.write_count == 0)
        place->place.read_stretch = place->parent->contents.read_stretch = recorder->stretch;
}

void bl_note_whole_read(bl_recorder *recorder, bl_source *container) {
    if (container == NULL || container->object == NULL || !is_mutable_container(container->object))
        return;
    container->contents.whole_read_stretch = container->contents.read_stretch = recorder->stretch;
    recorder->has_read_state = true;
}

static void add_update(bl_recorder *recorder, const bl_source *place) {
    if (!BL_APPEND(recorder->updates, ((bl_update){recorder->stretch, place})))
        bl_abandon(recorder);
}

bool bl_update_needs_split(bl_recorder *recorder, PyObject *container) {
    if (!is_shared(recorder, container))
        return false;
    if (!PyIter_Check(container) &&
        bl_source_of(recorder, container)->contents.read_stretch == recorder->stretch)
        add_update(recorder, NULL);
    return bl_ask_for_other_threads(recorder);
}

bl_step bl_stop_for_update(bl_recorder *recorder, PyObject *container) {
    return bl_stop(recorder, BL_REASON_SHARED_CALL, "%s", bl_object_name(recorder, container));
}

static bool is_tester_running(const bl_recorder *recorder, const bl_source *place) {
    for (size_t depth = 0; depth < recorder->interpreter->stack.count; depth++)
        if (recorder->interpreter->stack.items[depth].bytecode == place->place.tested_by)
            return true;
    return false;
}

void bl_note_shared_write(bl_recorder *recorder, const bl_source *container, bl_source *place) {
    if (place != NULL && place->place.write_count == 1)
        place->place.is_lock |= is_tester_running(recorder, place);
    recorder->has_update |= recorder->is_updating;
    size_t stretch = recorder->stretch;
    bool was_read = place != NULL ? place->place.read_stretch == stretch ||
                                        container->contents.whole_read_stretch == stretch
                                  : container->contents.read_stretch == stretch;
    /* Where the bytecode has shown the update, the split comes at its read. That is better than one straight
     * after the tensor call, since freeing that call's temporaries gives up the GIL. */
    if (!was_read || recorder->is_updating || !is_shared(recorder, container->traced))
        return;
    add_update(recorder, place);
    if (is_known_to_update(recorder, stretch)) {
        recorder->has_update = true;
        recorder->updated_name = bl_object_name(recorder, container->traced);
    }
}

bool bl_must_publish_update(const bl_recorder *recorder) {
    return recorder->has_update && recorder->has_other_threads;
}

/* False if the segment must end first, so that the read is made after its kernels. */
static bool begin_update(bl_recorder *recorder, const char *name) {
    recorder->updated_name = name;
    recorder->is_updating = !has_tensor_work(recorder) || !bl_ask_for_other_threads(recorder);
    return recorder->is_updating;
}

bool bl_must_split_before_update(bl_recorder *recorder, PyObject *container) {
    return is_shared(recorder, container) && !begin_update(recorder, bl_object_name(recorder, container));
}

/* Whether the current instruction, a load, reads from an object that others can write. */
static bool loads_shared_place(const bl_recorder *recorder) {
    const bl_activation *activation = bl_interpreter_top(recorder->interpreter);
    const bl_instruction *load = bl_current_instruction(activation);
    if (load->operation == BL_DO_LOAD_GLOBAL)
        return true;
    PyObject *holder = load->operation == BL_DO_LOAD_CELL ? bl_frame_get(activation->frame, load->argument)
                                                          : bl_instruction_input(activation->frame, load);
    return PyModule_Check(holder) || PyType_Check(holder) ||
           (!PyTuple_Check(holder) && !bl_torch_is_tensor(holder) && is_shared(recorder, holder));
}

/* As in `self.__doc__ = type(self).__doc__`, where the segment has made `self`. */
static bool is_copied_to_own_object(const bl_recorder *recorder, const bl_instruction *load) {
    const bl_activation *activation = bl_interpreter_top(recorder->interpreter);
    int slot = bl_holder_of_next_store(activation->bytecode, load);
    PyObject *holder = slot >= 0 ? bl_frame_get(activation->frame, slot) : NULL;
    return holder != NULL && !PyModule_Check(holder) && !PyType_Check(holder) &&
           bl_source_of(recorder, holder) == NULL;
}

static const char *name_of_place(bl_place_kind kind, const bl_instruction *instruction) {
    return kind == BL_ATTRIBUTE || kind == BL_GLOBAL ? bl_text_of(instruction->object)
                                                     : "a value on this line";
}

/* What is computed from anything but a value such as a number or a date may give up the GIL in eager too. */
static bool is_plain_value(PyObject *value) {
    return !PyObject_IS_GC(value) && value != Py_None;
}

void bl_preview_store(bl_recorder *recorder) {
    const bl_activation *activation = bl_interpreter_top(recorder->interpreter);
    const bl_instruction *store = bl_current_instruction(activation);
    if (store->ends_update && activation->source != NULL && !recorder->is_updating &&
        !has_tensor_work(recorder) && activation->bytecode->kind != BL_POLYFILL_CODE &&
        store->input_count > 0 && is_plain_value(bl_instruction_input(activation->frame, store)))
        (void)begin_update(recorder, name_of_place(store->stored, store));
}

static const char *name_of_loaded(bl_recorder *recorder, const bl_instruction *load, bl_source *place) {
    return place != NULL ? bl_source_name(recorder, place) : name_of_place(load->loaded, load);
}

/* A branch on a value's truth, or on whether it is None. */
static bool is_test(const bl_instruction *instruction) {
    return instruction->delivery >= BL_JUMP_IF_TRUE && instruction->delivery <= BL_JUMP_IF_FALSE_OR_POP;
}

static bool is_number(PyObject *value) {
    return PyLong_CheckExact(value) || PyFloat_CheckExact(value);
}

/* Follows a condition such as `self.state != "running"` or `request in cancelled` from its read to its
 * branch. Two numbers that are no literals, as in `step < self.step_count`, are taken for a loop's bounds. */
static void follow_condition(bl_recorder *recorder, const bl_source *place, bl_step step) {
    const bl_activation *activation = bl_interpreter_top(recorder->interpreter);
    const bl_instruction *instruction = bl_current_instruction(activation);
    bool is_bound = instruction->operation == BL_DO_APPLY && instruction->input_count == 2 &&
                    !recorder->follows_literal && is_number(bl_frame_peek(activation->frame, 1)) &&
                    is_number(bl_frame_peek(activation->frame, 2));
    bool stores = instruction->stored != BL_NO_PLACE || instruction->operation == BL_DO_STORE_LOCAL ||
                  instruction->operation == BL_DO_STORE_AND_LOAD || instruction->operation == BL_DO_STORE_TWO;
    recorder->follows_literal = instruction->operation == BL_DO_CONSTANT;
    if (is_bound || stores)
        recorder->has_read_state = false;
    else if (place != NULL && step.kind == BL_STEP_VALUE && step.value != NULL)
        recorder->has_read_state |=
            !PyCallable_Check(step.value) && !PyModule_Check(step.value) && !bl_torch_is_tensor(step.value);
}

/* It may change its arguments, as in `if heap: heapq.heappop(heap)`. */
static void note_unknown_call(bl_recorder *recorder, const bl_frame *frame, const bl_instruction *call) {
    for (int depth = 1; depth <= call->input_count; depth++) {
        const bl_source *source = bl_source_of(recorder, bl_frame_peek(frame, depth));
        if (source != NULL && source->contents.whole_read_stretch == recorder->stretch &&
            is_shared(recorder, source->traced))
            add_update(recorder, NULL);
    }
}

static bl_step review_load(bl_recorder *recorder, bl_source *place, bl_step step) {
    const bl_activation *activation = bl_interpreter_top(recorder->interpreter);
    const bl_instruction *load = bl_current_instruction(activation);
    const bl_instruction *next = &activation->bytecode->instructions[load->next];
    if (next->function == bl_object_at("operator:truth") && !is_test(next))
        next = &activation->bytecode->instructions[next->next];
    bool is_tested = place != NULL && is_test(next);
    bool is_own_value = place != NULL && place->place.write_count > 0;
    if (is_tested && !is_own_value)
        place->place.tested_by = activation->bytecode;
    recorder->has_loaded_flag =
        activation->bytecode->kind == BL_USER_CODE && (PyBool_Check(step.value) || is_tested);
    if (recorder->has_loaded_flag)
        recorder->flag_name = name_of_loaded(recorder, load, place);
    /* An exchange of a place may be undone later, so it is left to its write. */
    bool is_update = load->update == BL_EXCHANGE
                         ? place == NULL && !is_copied_to_own_object(recorder, load)
                         : load->update == BL_COMPUTED_UPDATE && is_plain_value(step.value);
    if (!is_update || is_own_value || !loads_shared_place(recorder) ||
        begin_update(recorder, name_of_loaded(recorder, load, place)))
        return step;
    Py_DECREF(step.value);
    return bl_stop(recorder, BL_REASON_SHARED_STATE, "%s", recorder->updated_name);
}

bl_step bl_review_instruction(bl_recorder *recorder, bl_step step) {
    const bl_activation *activation = bl_interpreter_top(recorder->interpreter);
    const bl_instruction *instruction = bl_current_instruction(activation);
    bl_source *place = recorder->last_place;
    recorder->last_place = NULL;
    if (recorder->ran_outside || activation->bytecode->kind == BL_POLYFILL_CODE)
        return step;
    if (step.kind == BL_STEP_STOP && instruction->operation == BL_DO_CALL &&
        bl_reason_table[recorder->cause.reason].consequence == BL_GRAPH_BREAK)
        note_unknown_call(recorder, activation->frame, instruction);
    follow_condition(recorder, place, step);
    return instruction->loaded != BL_NO_PLACE && step.kind == BL_STEP_VALUE
               ? review_load(recorder, place, step)
               : step;
}

static bool is_lasting(const bl_recorder *recorder, const bl_source *place) {
    return place == NULL || place->place.is_lock || place->place.last_write >= recorder->effects.count ||
           !recorder->effects.items[place->place.last_write].is_undone;
}

bool bl_settle_updates(bl_recorder *recorder) {
    bool has_found_one = false;
    for (size_t index = 0; has_tensor_work(recorder) && index < recorder->updates.count; index++) {
        bl_update update = recorder->updates.items[index];
        if (!is_lasting(recorder, update.place))
            continue;
        has_found_one |= bl_ask_for_other_threads(recorder) && !is_known_to_update(recorder, update.stretch);
        bl_history_expect_change(recorder->history, history_path_of(update.stretch));
    }
    return !has_found_one;
}

bool bl_tests_loop_flag(bl_recorder *recorder, bl_step step) {
    const bl_activation *activation = bl_interpreter_top(recorder->interpreter);
    const bl_instruction *instruction = bl_current_instruction(activation);
    if (step.kind != BL_STEP_VALUE || instruction->loaded != BL_NO_PLACE ||
        instruction->operation != BL_DO_APPLY)
        return false;
    bool is_flag = recorder->has_loaded_flag, depends_on_state = recorder->has_read_state;
    recorder->has_loaded_flag &=
        instruction->function == bl_object_at("operator:truth") && !is_test(instruction);
    if (!is_test(instruction) || activation->bytecode->kind == BL_POLYFILL_CODE)
        return false;
    recorder->has_read_state = false;
    if (!is_flag)
        recorder->flag_name = "the condition on this line";
    return (is_flag || (depends_on_state && activation->bytecode->kind == BL_USER_CODE)) &&
           activation->trip_count > 0 && recorder->options->export == NULL &&
           bl_can_leave_loop(activation->bytecode, activation->offset) &&
           (is_flag || bl_ask_for_other_threads(recorder));
}
