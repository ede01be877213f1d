#include "frontend/python/export/request.h"

#include "frontend/python/export/guards.h"
#include "frontend/python/recorder/cached/builders.h"
#include "frontend/python/recorder/core/names.h"
#include "frontend/python/recorder/core/stops.h"

PyObject *bl_raise_export_error(const bl_error *error) {
    if (error->status == BL_OUT_OF_MEMORY)
        return PyErr_NoMemory();
    PyObject *type = error->status == BL_INVALID_ARGUMENT ? PyExc_ValueError
                     : error->status == BL_IO_ERROR       ? PyExc_OSError
                                                          : bl_object_at("brushless:Unsupported");
    return type != NULL ? PyErr_Format(type, "export(): %s", error->message) : NULL;
}

static bool note_effect(const bl_export_request *request, const char *file, int line, const char *kind) {
    PyObject *row = Py_BuildValue("NiN", PyUnicode_DecodeFSDefault(file), line,
                                  PyUnicode_DecodeUTF8(kind, (Py_ssize_t)strlen(kind), "replace"));
    bool is_noted = row != NULL && PyList_Append(request->effects, row) == 0;
    Py_XDECREF(row);
    return is_noted;
}

/* It only keeps the statistics of a functools cache. */
static bool counts_cache_hit(const bl_effect *effect) {
    return effect->build == bl_build_call && (PyObject *)Py_TYPE(PyTuple_GET_ITEM(effect->operands, 0)) ==
                                                 bl_object_at("functools:_lru_cache_wrapper");
}

static bool note_effects(const bl_export_request *request, bl_recorder *recorder) {
    for (size_t index = 0; index < recorder->effects.count; index++) {
        const bl_effect *effect = &recorder->effects.items[index];
        const char *kind = effect->build == bl_build_call_from
                               ? "something is printed, logged or warned of"
                               : bl_format_name(recorder, "%s is changed", effect->target);
        if (!effect->is_undone && !counts_cache_hit(effect) &&
            !note_effect(request, effect->file, effect->line, kind))
            return false;
    }
    return true;
}

/* Resuming a generator from outside changes it, but its frame is written back with no effect. */
static bool note_resumed_generators(const bl_export_request *request, bl_recorder *recorder) {
    for (size_t index = 0; index < recorder->sources.count; index++) {
        bl_source *source = recorder->sources.items[index];
        if (source->frame.touched_slots == NULL || !bl_is_generator(source->object))
            continue;
        const PyCodeObject *code = (PyCodeObject *)*bl_field_at(source->object, BL_GENERATOR_CODE_OFFSET);
        if (!note_effect(
                request, bl_text_of(code->co_filename), code->co_firstlineno,
                bl_format_name(recorder, "the generator %s is advanced", bl_source_name(recorder, source))))
            return false;
    }
    return true;
}

static bool note_changed_settings(const bl_export_request *request, bl_recorder *recorder) {
    bl_mode_effect modes = bl_mode_stack_effect(&recorder->modes);
    bl_thread_state thread_state;
    bl_thread_state_read(&thread_state);
    if (modes.pop_count + modes.push_count == 0 &&
        memcmp(&thread_state, &recorder->entry_thread_state, sizeof thread_state) == 0)
        return true;
    const char *file;
    int line;
    bl_user_line(recorder->interpreter, &file, &line);
    return note_effect(request, file, line, "a mode or one of torch's settings is left changed");
}

static bool add_trace(bl_export_request *request, bl_recorder *recorder) {
    PyObject *outputs = PyObject_CallOneArg(request->name_outputs, recorder->interpreter->result);
    if (outputs == NULL)
        return false;
    bl_error error;
    bl_status status = bl_export_guard_derived_values(recorder, &error);
    if (status == BL_OK)
        status = bl_tensors_export(recorder->tensors, request->exporter, request->inputs, outputs,
                                   &request->size_ids, &error);
    Py_DECREF(outputs);
    if (status != BL_OK && !PyErr_Occurred())
        bl_raise_export_error(&error);
    return status == BL_OK;
}

/* False, with an exception set, on a failure. */
static bool take_recording(bl_export_request *request, bl_recorder *recorder, bl_continuation continuation) {
    bool is_whole = request->recording_count++ == 0 && continuation == BL_THEN_RETURN &&
                    !recorder->is_abandoned && recorder->interpreter->result != NULL &&
                    recorder->journal->entries.count == 0;
    if (!note_effects(request, recorder) || !note_resumed_generators(request, recorder))
        return false;
    /* Part of a call may well end inside a `with` block. */
    if (!is_whole)
        return true;
    if (!note_changed_settings(request, recorder))
        return false;
    return PyList_GET_SIZE(request->effects) > 0 || add_trace(request, recorder);
}

void bl_export_recording(bl_recorder *recorder, bl_continuation continuation) {
    bl_export_request *request = (bl_export_request *)recorder->options->export;
    if (take_recording(request, recorder, continuation))
        return;
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    PyErr_NormalizeException(&type, &value, &traceback);
    Py_XSETREF(request->exception, value);
    Py_XDECREF(type);
    Py_XDECREF(traceback);
}
