#include "frontend/python/recorder/core/changing_loops.h"

#include "frontend/python/recorder/core/iterators.h"
#include "frontend/python/recorder/core/names.h"
#include "frontend/python/recorder/core/stops.h"
#include "frontend/python/recorder/core/values.h"

/* A path in the history that no value has. */
enum { WORKING_LOOP = 1 };

void bl_note_working_loop(bl_recorder *recorder) {
    bl_history_expect_change(recorder->history, WORKING_LOOP);
}

static bool can_split(const bl_recorder *recorder) {
    return recorder->options->export == NULL && bl_can_write_exit(recorder);
}

static bool differs_from_earlier(bl_recorder *recorder, uint64_t subject, uint64_t length) {
    const bl_activation *top = bl_interpreter_top(recorder->interpreter);
    uint64_t site = bl_hash_combine(top->bytecode->id, (uint64_t)top->offset);
    return bl_history_varies(recorder->history, bl_hash_combine(site, subject) | 1, length);
}

bool bl_length_keeps_changing(bl_recorder *recorder, PyObject *length) {
    bl_source *source = PyLong_CheckExact(length) ? bl_source_of(recorder, length) : NULL;
    return source != NULL && can_split(recorder) && bl_varies(recorder, source) &&
           differs_from_earlier(recorder, source->fetch == BL_FETCH_SIZE ? source->size->hash : source->path,
                                PyLong_AsUnsignedLongLongMask(length)) &&
           (recorder->has_changing_loop || bl_history_varies(recorder->history, WORKING_LOOP, 0));
}

static bool holds_tensors(PyObject *sequence) {
    return PySequence_Fast_GET_SIZE(sequence) > 0 &&
           bl_torch_is_tensor(PySequence_Fast_GET_ITEM(sequence, 0));
}

bool bl_has_changing_length(const bl_recorder *recorder, PyObject *value) {
    const bl_source *source = bl_source_of(recorder, value);
    if (!recorder->has_changing_loop || source == NULL || !can_split(recorder))
        return false;
    if (Py_IS_TYPE(value, &PyTupleIter_Type))
        value = bl_container_of(value);
    return Py_IS_TYPE(value, &PyRangeIter_Type) || (PyTuple_CheckExact(value) && holds_tensors(value));
}

bool bl_has_collected_trips(bl_recorder *recorder, PyObject *value) {
    const bl_source *source = bl_source_of(recorder, value);
    return recorder->has_changing_loop && source != NULL && PyList_CheckExact(value) &&
           holds_tensors(value) && can_split(recorder) &&
           differs_from_earlier(recorder, source->path, (uint64_t)PyList_GET_SIZE(value));
}

bool bl_takes_changing_list(bl_recorder *recorder, const bl_call *call) {
    for (Py_ssize_t index = 0; recorder->has_read_data && index < bl_call_total(call); index++) {
        PyObject *list = call->arguments[index];
        const bl_source *source = PyList_CheckExact(list) ? bl_source_of(recorder, list) : NULL;
        if (source != NULL && PyList_GET_SIZE(list) > 0 && PyLong_CheckExact(PyList_GET_ITEM(list, 0)) &&
            can_split(recorder) &&
            differs_from_earlier(recorder, source->path, (uint64_t)PyList_GET_SIZE(list)))
            return true;
    }
    return false;
}

bl_step bl_stop_for_changing_list(bl_recorder *recorder, const bl_call *call) {
    return bl_stop(recorder, BL_REASON_DATA_DEPENDENT, "%s is given a list whose length keeps changing",
                   bl_callable_name(call->callable));
}

bl_step bl_stop_for_changing_loop(bl_recorder *recorder) {
    return bl_stop(recorder, BL_REASON_CHANGING_LOOP, "%s", "");
}
