#include "frontend/python/export/request.h"

#include "frontend/python/export/guards.h"
#include "frontend/python/recorder/cached/builders.h"
#include "frontend/python/recorder/core/names.h"
#include "frontend/python/recorder/core/sources.h"
#include "frontend/python/recorder/core/stops.h"

PyObject *bl_raise_export_error(const bl_error *error) {
    if (error->status == BL_OUT_OF_MEMORY)
        return PyErr_NoMemory();
    PyObject *type = error->status == BL_INVALID_ARGUMENT ? PyExc_ValueError
                     : error->status == BL_IO_ERROR       ? PyExc_OSError
                                                          : bl_object_at("brushless:Unsupported");
    return type != NULL ? PyErr_Format(type, "export(): %s", error->message) : NULL;
}

/* Where a write put its value, and what was there. The key of a cell is None. */
typedef struct place {
    PyObject *container, *key, *old;
} place;

static PyObject *decode(const char *text) {
    return PyUnicode_DecodeUTF8(text, (Py_ssize_t)strlen(text), "replace");
}

/* Takes the row, which may be NULL. */
static bool append_row(PyObject *list, PyObject *row) {
    bool is_added = row != NULL && PyList_Append(list, row) == 0;
    Py_XDECREF(row);
    return is_added;
}

static bool note_effect(const bl_export_request *request, const char *file, int line, const char *kind) {
    return append_row(request->effects,
                      Py_BuildValue("NiNO", PyUnicode_DecodeFSDefault(file), line, decode(kind), Py_None));
}

static bool reads(const bl_source *source, PyObject *container, PyObject *key) {
    if (!source->is_fetched || source->parent == NULL || source->parent->object != container)
        return false;
    if (source->fetch == BL_FETCH_LIST_ITEM) {
        Py_ssize_t index = PyLong_CheckExact(key) ? PyNumber_AsSsize_t(key, NULL) : PY_SSIZE_T_MAX;
        return source->word == (index < 0 ? index + PyList_GET_SIZE(container) : index);
    }
    if (source->fetch == BL_FETCH_ENTRY)
        return source->key == key || (PyUnicode_CheckExact(key) && PyUnicode_CheckExact(source->key) &&
                                      PyUnicode_Compare(key, source->key) == 0);
    return source->fetch == BL_FETCH_FIELD && PyCell_Check(container);
}

/* The source that has read what a store to a dict, a list or a cell replaces. NULL for any other effect. */
static bl_source *find_place(const bl_recorder *recorder, const bl_effect *effect, place *found) {
    PyObject *const *operands = PySequence_Fast_ITEMS(effect->operands);
    Py_ssize_t count = PyTuple_GET_SIZE(effect->operands);
    if (effect->build == bl_build_entry && count == 3)
        *found = (place){operands[0], operands[1], NULL};
    else if (effect->build == bl_build_field && count == 2)
        *found = (place){operands[0], Py_None, NULL};
    else if (effect->build == bl_build_call && count == 5 &&
             operands[0] == bl_object_at("builtins:list.__setitem__"))
        *found = (place){operands[2], operands[3], NULL};
    else
        return NULL;
    found->key = bl_original(recorder, found->key);
    for (size_t index = 0; index < recorder->sources.count; index++) {
        bl_source *source = recorder->sources.items[index];
        if (reads(source, found->container, found->key) && (found->old = source->object) != NULL)
            return source;
    }
    return NULL;
}

/* It only keeps the statistics of a functools cache. */
static bool counts_cache_hit(const bl_effect *effect) {
    return effect->build == bl_build_call && (PyObject *)Py_TYPE(PyTuple_GET_ITEM(effect->operands, 0)) ==
                                                 bl_object_at("functools:_lru_cache_wrapper");
}

static bool note_effects(const bl_export_request *request, bl_recorder *recorder) {
    for (size_t index = 0; index < recorder->effects.count; index++) {
        const bl_effect *effect = &recorder->effects.items[index];
        if (effect->is_undone || counts_cache_hit(effect))
            continue;
        const char *kind = effect->build == bl_build_call_from
                               ? "something is printed, logged or warned of"
                               : bl_format_name(recorder, "%s is changed", effect->target);
        place found;
        bl_source *source = find_place(recorder, effect, &found);
        if (source == NULL ? !note_effect(request, effect->file, effect->line, kind)
                           : !append_row(request->effects,
                                         Py_BuildValue("NiN(NOOO)", PyUnicode_DecodeFSDefault(effect->file),
                                                       effect->line, decode(kind),
                                                       decode(bl_source_name(recorder, source)),
                                                       found.container, found.key, found.old)))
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

/* A tensor that the program also reaches by another route would stay as it is there. */
static bl_status refuse_shared_state(bl_recorder *recorder, PyObject *replacements, bl_error *error) {
    for (size_t index = 0; index < recorder->sources.count; index++) {
        bl_source *source = recorder->sources.items[index];
        for (Py_ssize_t row = 0; source->alias != NULL && row < PyTuple_GET_SIZE(replacements); row++) {
            PyObject *old = PyTuple_GetItem(PyTuple_GET_ITEM(replacements, row), 1);
            if (old == source->object)
                return bl_fail(error, BL_UNSUPPORTED,
                               "%s and %s are one tensor, and state needs one of its own",
                               bl_source_name(recorder, source->alias), bl_source_name(recorder, source));
        }
    }
    return BL_OK;
}

static bl_status export_ports(bl_export_request *request, bl_recorder *recorder, PyObject *ports,
                              bl_error *error) {
    PyObject *inputs, *outputs, *replacements;
    if (!PyArg_Parse(ports, "(O!O!O!)", &PyTuple_Type, &inputs, &PyTuple_Type, &outputs, &PyTuple_Type,
                     &replacements))
        return bl_fail(error, BL_INVALID_ARGUMENT, "the ports are not three tuples");
    BL_TRY(bl_export_refuse_volatile_values(recorder, error));
    BL_TRY(bl_export_guard_derived_values(recorder, error));
    BL_TRY(refuse_shared_state(recorder, replacements, error));
    return bl_tensors_export(recorder->tensors, request->exporter, inputs, outputs, replacements,
                             &request->size_ids, error);
}

static bool add_trace(bl_export_request *request, bl_recorder *recorder) {
    PyObject *ports = PyObject_CallOneArg(request->find_ports, recorder->interpreter->result);
    if (ports == NULL)
        return false;
    bl_error error;
    bl_status status = ports != Py_None ? export_ports(request, recorder, ports, &error) : BL_OK;
    Py_DECREF(ports);
    if (status != BL_OK && !PyErr_Occurred())
        bl_raise_export_error(&error);
    return status == BL_OK;
}

/* False, with an exception set, on a failure. */
static bool take_recording(bl_export_request *request, bl_recorder *recorder, bl_continuation continuation) {
    bool is_whole = request->recording_count++ == 0 && continuation == BL_THEN_RETURN &&
                    !recorder->is_abandoned && recorder->interpreter->result != NULL &&
                    recorder->journal->entries.count == 0;
    if (!note_effects(request, recorder) || !note_resumed_generators(request, recorder) ||
        !bl_tensors_list_writes(recorder->tensors, request->writes))
        return false;
    /* Part of a call may well end inside a `with` block. */
    if (!is_whole)
        return true;
    return note_changed_settings(request, recorder) && add_trace(request, recorder);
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
