#include "frontend/python/recorder/core/sharing.h"

#include "frontend/python/cpython/bytecode/flow.h"
#include "frontend/python/recorder/core/names.h"
#include "frontend/python/recorder/core/stops.h"

static Py_ssize_t count_slots_holding(const bl_frame *frame, PyObject *value) {
    Py_ssize_t count = 0;
    for (int slot = 0; slot < bl_frame_height(frame); slot++)
        count += bl_frame_get(frame, slot) == value;
    return count;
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

Py_ssize_t bl_count_private_references(const bl_recorder *recorder, PyObject *owner, PyObject *value) {
    if (value == NULL ||
        !(PyIter_Check(value) || PyDict_Check(value) || PyList_Check(value) || PySet_Check(value) ||
          PyCell_Check(value) || Py_IS_TYPE(value, (PyTypeObject *)bl_object_at("collections:deque"))))
        return 0;
    Py_ssize_t count = count_slots_holding(bl_frame_of(owner), value);
    for (size_t depth = 0; depth < recorder->interpreter->stack.count; depth++) {
        const bl_activation *activation = &recorder->interpreter->stack.items[depth];
        if (activation->owner != owner)
            count += count_slots_holding(activation->frame, value);
    }
    int depth = 0;
    bool wraps_shared = PyIter_Check(value) && !bl_is_generator(value) && PyObject_IS_GC(value) &&
                        Py_TYPE(value)->tp_traverse(value, is_shared_iterator, &depth);
    return count == Py_REFCNT(value) && !wraps_shared ? count : 0;
}

static bool is_shared(const bl_recorder *recorder, PyObject *container) {
    bl_source *source = bl_source_of(recorder, container);
    if (source == NULL)
        return false;
    /* An iterator is as private as the one that it is a part of. */
    while (PyIter_Check(container) && source->place.private_references == 0) {
        if (source->fetch == BL_FETCH_FIELD && PyTuple_CheckExact(source->parent->object))
            source = source->parent;
        else if (source->fetch == BL_FETCH_CALL && source->key == bl_object_at("brushless._native:parts"))
            source = source->operands[0];
        else
            return true;
    }
    source->guards.is_assumed_private = source->place.private_references > 0;
    return !source->guards.is_assumed_private;
}

static bool has_tensor_work(const bl_recorder *recorder) {
    return bl_tensors_operation_count(recorder->tensors) > 0;
}

bool bl_update_needs_split(bl_recorder *recorder, PyObject *container) {
    if (!is_shared(recorder, container))
        return false;
    recorder->has_update |= !recorder->has_other_threads;
    return recorder->has_other_threads;
}

bl_step bl_stop_for_update(bl_recorder *recorder, PyObject *container) {
    return bl_stop(recorder, BL_REASON_SHARED_CALL, "%s", bl_object_name(recorder, container));
}

void bl_note_shared_write(bl_recorder *recorder) {
    recorder->has_update |= recorder->is_updating;
}

bool bl_must_publish_update(const bl_recorder *recorder) {
    return recorder->has_update && recorder->has_other_threads;
}

/* False if the segment must end first, so that the read is made after its kernels. */
static bool begin_update(bl_recorder *recorder, const char *name) {
    recorder->updated_name = name;
    recorder->is_updating = !recorder->has_other_threads || !has_tensor_work(recorder);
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

/* Most exchanges save a setting and restore it within the segment, so they need no write at all. One counts
 * as an update only once an earlier trace has found that it is not undone. */
static bool may_be_put_back(bl_recorder *recorder, const bl_activation *activation, bl_source *place) {
    uint64_t site = bl_hash_combine(activation->bytecode->id, (uint64_t)activation->offset);
    if (place == NULL || bl_history_varies(recorder->history, site, 0))
        return false;
    place->place.exchange_site = site;
    return true;
}

static const char *name_of_loaded(bl_recorder *recorder, const bl_instruction *load, bl_source *place) {
    if (place != NULL)
        return bl_source_name(recorder, place);
    return load->loaded == BL_ATTRIBUTE || load->loaded == BL_GLOBAL ? bl_text_of(load->object)
                                                                     : "a value on this line";
}

/* A branch on a value's truth, or on whether it is None. */
static bool is_test(const bl_instruction *instruction) {
    return instruction->delivery >= BL_JUMP_IF_TRUE && instruction->delivery <= BL_JUMP_IF_FALSE_OR_POP;
}

bl_step bl_review_load(bl_recorder *recorder, bl_step step) {
    const bl_activation *activation = bl_interpreter_top(recorder->interpreter);
    const bl_instruction *load = bl_current_instruction(activation);
    bl_source *place = recorder->last_place;
    recorder->last_place = NULL;
    if (load->loaded == BL_NO_PLACE || step.kind != BL_STEP_VALUE || recorder->ran_outside ||
        activation->bytecode->kind == BL_POLYFILL_CODE)
        return step;
    recorder->has_loaded_flag = activation->bytecode->kind == BL_USER_CODE &&
                                (PyBool_Check(step.value) ||
                                 (place != NULL && is_test(&activation->bytecode->instructions[load->next])));
    if (recorder->has_loaded_flag)
        recorder->flag_name = name_of_loaded(recorder, load, place);
    /* What is computed from anything but a number or a string may give up the GIL in eager too. */
    bool is_update =
        load->update == BL_EXCHANGE || (load->update == BL_COMPUTED_UPDATE && bl_is_scalar(step.value));
    bool is_own_value = place != NULL && place->place.write_count > 0;
    if (!is_update || is_own_value || !loads_shared_place(recorder) ||
        (load->update == BL_EXCHANGE && may_be_put_back(recorder, activation, place)) ||
        begin_update(recorder, name_of_loaded(recorder, load, place)))
        return step;
    Py_DECREF(step.value);
    return bl_stop(recorder, BL_REASON_SHARED_STATE, "%s", recorder->updated_name);
}

bool bl_settle_exchanges(bl_recorder *recorder) {
    bool has_lasting = false;
    for (size_t index = 0; has_tensor_work(recorder) && index < recorder->sources.count; index++) {
        const bl_source *place = recorder->sources.items[index];
        if (place->place.exchange_site != 0 && place->place.write_count > 0 &&
            place->place.last_write < recorder->effects.count &&
            !recorder->effects.items[place->place.last_write].is_undone) {
            bl_history_expect_change(recorder->history, place->place.exchange_site);
            has_lasting = true;
        }
    }
    recorder->has_update |= has_lasting;
    return !has_lasting || !recorder->has_other_threads;
}

bool bl_tests_loop_flag(bl_recorder *recorder, bl_step step) {
    const bl_activation *activation = bl_interpreter_top(recorder->interpreter);
    const bl_instruction *instruction = bl_current_instruction(activation);
    if (!recorder->has_loaded_flag || step.kind != BL_STEP_VALUE || instruction->loaded != BL_NO_PLACE ||
        instruction->operation != BL_DO_APPLY)
        return false;
    recorder->has_loaded_flag = false;
    return is_test(instruction) && activation->trip_count > 0 && recorder->options->export == NULL &&
           bl_can_leave_loop(activation->bytecode, activation->offset);
}
