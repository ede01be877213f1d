#include "frontend/python/torch/watch.h"

#include <time.h>

#include "frontend/python/cpython/signals.h"
#include "frontend/python/torch/program.h"

enum { LONGEST_RANGE_NAME = 200 };

bl_watchers bl_current_watchers;
/* While this thread is timed: from a plan's serial to its description and a list of its runs. */
static _Thread_local PyObject *timings;

/* With no memory left, a step only goes without a name. */
static const bl_origin *new_origin(bl_tensor_recording *recording, const char *name, const char *file,
                                   int line) {
    bl_origin origin = {bl_arena_copy(&recording->arena, name, strlen(name) + 1), file, line};
    return origin.name != NULL ? bl_arena_copy(&recording->arena, &origin, sizeof origin) : NULL;
}

void bl_note_origin(const bl_recorded_call *call) {
    bl_tensor_recording *recording = call->recording;
    const bl_recorder_hooks *hooks = &recording->hooks;
    if (hooks->locate == NULL || !bl_recording_prepare(recording))
        return;
    for (size_t index = 0; index < call->operands.count; index++) {
        const bl_input *input = call->operands.items[index].record->memory;
        bl_node *node = input != NULL && input->storage != NULL ? input->storage->input : NULL;
        if (node != NULL && (node->origin == NULL || node->origin->file != NULL))
            node->origin = new_origin(recording, hooks->source_name(hooks->context, input->source), NULL, 0);
    }
    const char *file;
    int line;
    hooks->locate(hooks->context, &file, &line);
    const bl_origin **origin = &recording->trace.graph->origin;
    bool is_same_file = *origin != NULL && strcmp((*origin)->file, file) == 0;
    file = is_same_file ? (*origin)->file : bl_arena_copy(&recording->arena, file, strlen(file) + 1);
    *origin = file != NULL ? new_origin(recording, call->name, file, line) : NULL;
}

static PyObject *describe_step(const bl_step_note *note) {
    PyObject *origins = PyTuple_New(note->origin_count), *sources = PyTuple_New(note->source_count);
    for (int index = 0; origins != NULL && index < note->origin_count; index++) {
        const bl_origin *origin = &note->origins[index];
        /* As bytes, since a name may have been cut inside a character. */
        if (PyTuple_SetItem(origins, index, Py_BuildValue("yyi", origin->name, origin->file, origin->line)) <
            0)
            Py_CLEAR(origins);
    }
    for (int index = 0; sources != NULL && index < note->source_count; index++)
        PyTuple_SET_ITEM(sources, index, PyLong_FromLong(note->sources[index]));
    PyObject *step = PyErr_Occurred()
                         ? NULL
                         : Py_BuildValue("ssdOO", note->name, note->loops, note->flops, origins, sources);
    Py_XDECREF(origins);
    Py_XDECREF(sources);
    return step;
}

/* The plan's list of runs, borrowed. */
static PyObject *enter_plan(PyObject *plans, const bl_plan_notes *notes) {
    PyObject *serial = PyLong_FromUnsignedLongLong(notes->serial);
    PyObject *entry = serial != NULL ? Py_XNewRef(PyDict_GetItem(plans, serial)) : NULL;
    if (serial != NULL && entry == NULL) {
        PyObject *steps = PyTuple_New((Py_ssize_t)notes->step_count);
        for (size_t index = 0; steps != NULL && index < notes->step_count; index++) {
            PyTuple_SET_ITEM(steps, index, describe_step(&notes->steps[index]));
            if (PyTuple_GET_ITEM(steps, index) == NULL)
                Py_CLEAR(steps);
        }
        entry = Py_BuildValue("N[]", steps);
        if (entry != NULL && PyDict_SetItem(plans, serial, entry) < 0)
            Py_CLEAR(entry);
    }
    Py_XDECREF(serial);
    PyObject *runs = entry != NULL ? PyTuple_GET_ITEM(entry, 1) : NULL;
    Py_XDECREF(entry);
    return runs;
}

int bl_tensor_program_describe(const bl_tensor_program *program, PyObject *plans) {
    return program->plan == NULL || enter_plan(plans, bl_plan_notes_of(program->plan)) != NULL ? 0 : -1;
}

PyObject *bl_time_plans(PyObject *function) {
    PyObject *outer = timings, *plans = PyDict_New();
    if (plans == NULL)
        return NULL;
    timings = plans;
    bl_current_watchers.timer_count++;
    PyObject *result = PyObject_CallNoArgs(function);
    bl_current_watchers.timer_count--;
    timings = outer;
    if (result == NULL)
        Py_CLEAR(plans);
    Py_XDECREF(result);
    return plans;
}

bool bl_is_profiling(void) {
    static PyObject *flag_name;
    if (flag_name == NULL && (flag_name = PyUnicode_InternFromString("_is_profiler_enabled")) == NULL) {
        bl_clear_own_error();
        return false;
    }
    bl_current_watchers.is_profiling =
        PyDict_GetItemWithError(bl_torch.profiler_globals, flag_name) == Py_True;
    return bl_current_watchers.is_profiling;
}

void *bl_range_begin(const char *name) {
    char text[sizeof "brushless::" + LONGEST_RANGE_NAME];
    void *range = NULL;
    int length = (int)strnlen(name, LONGEST_RANGE_NAME);
    /* The profiler decodes names strictly, so a long one must not be cut inside a character. */
    while (length > 0 && (name[length] & 0xC0) == 0x80)
        length--;
    (void)snprintf(text, sizeof text, "brushless::%.*s", length, name);
    /* It also writes them into JSON as they are. */
    for (char *letter = text; *letter != '\0'; letter++)
        if ((unsigned char)*letter < ' ' || *letter == '"' || *letter == '\\')
            *letter = '_';
    return bl_torch.begin_range(text, NULL, NULL, 0, &range) == 0 ? range : NULL;
}

void bl_range_end(void *range) {
    if (range != NULL)
        bl_torch.end_range(range);
}

static void reach_step(void *context, size_t index) {
    bl_watch *watch = context;
    if (watch->starts != NULL) {
        struct timespec now;
        clock_gettime(CLOCK_MONOTONIC, &now);
        watch->starts[index] = (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
        return;
    }
    bl_range_end(watch->range);
    watch->range = index < watch->notes->step_count ? bl_range_begin(watch->notes->steps[index].name) : NULL;
}

void bl_watch_begin(bl_watch *watch, const bl_plan *plan, bl_run *run) {
    *watch = (bl_watch){.notes = bl_plan_notes_of(plan)};
    if (timings != NULL)
        watch->starts = bl_allocate((watch->notes->step_count + 1) * sizeof *watch->starts);
    if (watch->starts != NULL || bl_is_profiling()) {
        run->reach_step = reach_step;
        run->watcher = watch;
    }
}

void bl_watch_end(bl_watch *watch, bool has_succeeded) {
    bl_range_end(watch->range);
    if (watch->starts != NULL && has_succeeded) {
        PyObject *runs = enter_plan(timings, watch->notes);
        Py_ssize_t bytes = (Py_ssize_t)((watch->notes->step_count + 1) * sizeof *watch->starts);
        PyObject *run = runs != NULL ? PyBytes_FromStringAndSize((const char *)watch->starts, bytes) : NULL;
        if (run == NULL || PyList_Append(runs, run) < 0)
            bl_clear_own_error();
        Py_XDECREF(run);
    }
    bl_free(watch->starts);
}
