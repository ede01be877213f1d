#include "frontend/python/export/exporter.h"

#include "frontend/python/export/guards.h"
#include "frontend/python/module/compiled.h"
#include "frontend/python/recorder/builders.h"
#include "frontend/python/torch/export.h"

typedef struct exporter_object {
    PyObject_HEAD bl_exporter *exporter; /* NULL while it is in use, and once it has been written. */
} exporter_object;

typedef struct bl_export_request {
    bl_exporter *exporter;
    PyObject *inputs, *name_outputs;
    PyObject *effects;   /* A list. */
    PyObject *size_ids;  /* Once the trace has been added. */
    PyObject *exception; /* Kept until the call is over. */
    int recording_count;
} bl_export_request;

static PyObject *raise_error(const bl_error *error) {
    if (error->status == BL_OUT_OF_MEMORY)
        return PyErr_NoMemory();
    PyObject *type = error->status == BL_INVALID_ARGUMENT ? PyExc_ValueError
                     : error->status == BL_IO_ERROR       ? PyExc_OSError
                                                          : bl_object_at("brushless:Unsupported");
    return type != NULL ? PyErr_Format(type, "export(): %s", error->message) : NULL;
}

static bool note_effect(const bl_export_request *request, const char *file, int line, const char *kind) {
    PyObject *row = Py_BuildValue("Nis", PyUnicode_DecodeFSDefault(file), line, kind);
    bool is_noted = row != NULL && PyList_Append(request->effects, row) == 0;
    Py_XDECREF(row);
    return is_noted;
}

/* It only keeps the statistics of a functools cache. */
static bool counts_cache_hit(const bl_effect *effect) {
    return effect->build == bl_build_call && (PyObject *)Py_TYPE(PyTuple_GET_ITEM(effect->operands, 0)) ==
                                                 bl_object_at("functools:_lru_cache_wrapper");
}

static bool note_effects(const bl_export_request *request, const bl_recorder *recorder) {
    for (size_t index = 0; index < recorder->effects.count; index++) {
        const bl_effect *effect = &recorder->effects.items[index];
        const char *kind = effect->build == bl_build_call_from ? "something is printed, logged or warned of"
                                                               : "an object from outside is changed";
        if (!effect->is_undone && !counts_cache_hit(effect) &&
            !note_effect(request, effect->file, effect->line, kind))
            return false;
    }
    return true;
}

/* Resuming a generator from outside changes it, but its frame is written back with no effect. */
static bool note_resumed_generators(const bl_export_request *request, const bl_recorder *recorder) {
    for (size_t index = 0; index < recorder->sources.count; index++) {
        const bl_source *source = recorder->sources.items[index];
        if (source->touched_slots == NULL || !bl_is_generator(source->object))
            continue;
        const PyCodeObject *code = (PyCodeObject *)*bl_field_at(source->object, BL_GENERATOR_CODE_OFFSET);
        if (!note_effect(request, bl_text_of(code->co_filename), code->co_firstlineno,
                         "a generator from outside is advanced"))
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
    bl_user_line(recorder->machine, &file, &line);
    return note_effect(request, file, line, "a mode or one of torch's settings is left changed");
}

static bool add_trace(bl_export_request *request, bl_recorder *recorder) {
    PyObject *outputs = PyObject_CallOneArg(request->name_outputs, recorder->machine->result);
    if (outputs == NULL)
        return false;
    bl_error error;
    bl_status status = bl_export_guard_derived_values(recorder, &error);
    if (status == BL_OK)
        status = bl_tensors_export(recorder->tensors, request->exporter, request->inputs, outputs,
                                   &request->size_ids, &error);
    Py_DECREF(outputs);
    if (status != BL_OK && !PyErr_Occurred())
        raise_error(&error);
    return status == BL_OK;
}

/* False, with an exception set, on a failure. */
static bool take_recording(bl_export_request *request, bl_recorder *recorder, bl_sequel sequel) {
    bool is_whole = request->recording_count++ == 0 && sequel == BL_THEN_RETURN && !recorder->is_abandoned &&
                    recorder->machine->result != NULL && recorder->journal->entries.count == 0;
    if (!note_effects(request, recorder) || !note_resumed_generators(request, recorder))
        return false;
    /* Part of a call may well end inside a `with` block. */
    if (!is_whole)
        return true;
    if (!note_changed_settings(request, recorder))
        return false;
    return PyList_GET_SIZE(request->effects) > 0 || add_trace(request, recorder);
}

void bl_export_recording(bl_recorder *recorder, bl_sequel sequel) {
    bl_export_request *request = recorder->options->export;
    if (take_recording(request, recorder, sequel))
        return;
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    PyErr_NormalizeException(&type, &value, &traceback);
    Py_XSETREF(request->exception, value);
    Py_XDECREF(type);
    Py_XDECREF(traceback);
}

static PyObject *create(PyTypeObject *type, PyObject *arguments, PyObject *keywords) {
    static char *names[] = {"path", "target", NULL};
    const char *path, *target;
    if (!PyArg_ParseTupleAndKeywords(arguments, keywords, "yz", names, &path, &target))
        return NULL;
    exporter_object *self = (exporter_object *)type->tp_alloc(type, 0);
    bl_error error;
    if (self != NULL && bl_exporter_create(path, target, &self->exporter, &error) != BL_OK) {
        Py_DECREF(self);
        return raise_error(&error);
    }
    return (PyObject *)self;
}

static void destroy(PyObject *object) {
    bl_exporter_destroy(((exporter_object *)object)->exporter);
    Py_TYPE(object)->tp_free(object);
}

static bl_exporter *take_exporter(PyObject *object) {
    bl_exporter *exporter = ((exporter_object *)object)->exporter;
    ((exporter_object *)object)->exporter = NULL;
    if (exporter == NULL)
        PyErr_SetString(PyExc_RuntimeError, "the exporter is in use, or has been written");
    return exporter;
}

static PyObject *add(PyObject *object, PyObject *arguments) {
    PyObject *compiled, *positional, *keywords;
    bl_export_request request = {0};
    if (!PyArg_ParseTuple(arguments, "O!O!O!O!O", &bl_compiled_type, &compiled, &PyTuple_Type, &positional,
                          &PyDict_Type, &keywords, &PyTuple_Type, &request.inputs, &request.name_outputs) ||
        (request.exporter = take_exporter(object)) == NULL)
        return NULL;
    request.effects = PyList_New(0);
    ((bl_compiled *)compiled)->options.export = &request;
    PyObject *result = request.effects != NULL ? PyObject_Call(compiled, positional, keywords) : NULL;
    ((bl_compiled *)compiled)->options.export = NULL;
    ((exporter_object *)object)->exporter = request.exporter;
    PyObject *answer = NULL;
    if (result != NULL && request.exception != NULL)
        PyErr_SetObject((PyObject *)Py_TYPE(request.exception), request.exception);
    else if (result != NULL)
        answer = PyTuple_Pack(2, request.effects, request.size_ids != NULL ? request.size_ids : Py_None);
    Py_XDECREF(result);
    Py_XDECREF(request.effects);
    Py_XDECREF(request.size_ids);
    Py_XDECREF(request.exception);
    return answer;
}

static PyObject *write_files(PyObject *object, PyObject *Py_UNUSED(nothing)) {
    bl_exporter *exporter = take_exporter(object);
    if (exporter == NULL)
        return NULL;
    bl_error error;
    PyThreadState *thread = PyEval_SaveThread();
    bl_status status = bl_exporter_write(exporter, &error);
    bl_exporter_destroy(exporter);
    PyEval_RestoreThread(thread);
    return status == BL_OK ? Py_NewRef(Py_None) : raise_error(&error);
}

static PyMethodDef methods[] = {
    {"add", add, METH_VARARGS, NULL},
    {"write", write_files, METH_NOARGS, NULL},
    {NULL, NULL, 0, NULL},
};

PyTypeObject bl_exporter_type = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "brushless._native.Exporter",
    .tp_basicsize = sizeof(exporter_object),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_new = create,
    .tp_dealloc = destroy,
    .tp_methods = methods,
};
