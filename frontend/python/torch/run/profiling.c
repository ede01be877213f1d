#include "frontend/python/torch/run/profiling.h"

#include "frontend/python/cpython/signals.h"
#include "frontend/python/torch/run/program.h"
#include "support/os/process.h"

enum { LONGEST_RANGE_NAME = 200 };

bl_profilers bl_active_profilers;
/* While this thread is timed: from a plan's serial to its description and a list of its runs. */
static _Thread_local PyObject *timings;
static _Thread_local int modelled_cores;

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

PyObject *bl_time_plans(PyObject *function, int core_count) {
    if (core_count < 0 || core_count > BL_MOST_THREADS)
        return PyErr_Format(PyExc_ValueError, "cannot model %d cores: the most is %d", core_count,
                            BL_MOST_THREADS);
    int outer_cores = modelled_cores;
    PyObject *outer = timings, *plans = PyDict_New();
    if (plans == NULL)
        return NULL;
    timings = plans;
    modelled_cores = core_count;
    bl_active_profilers.timer_count++;
    PyObject *result = PyObject_CallNoArgs(function);
    bl_active_profilers.timer_count--;
    timings = outer;
    modelled_cores = outer_cores;
    if (result == NULL)
        Py_CLEAR(plans);
    Py_XDECREF(result);
    return plans;
}

int bl_modelled_core_count(void) {
    return modelled_cores;
}

bool bl_is_profiling(void) {
    static PyObject *flag_name;
    if (flag_name == NULL && (flag_name = PyUnicode_InternFromString("_is_profiler_enabled")) == NULL) {
        bl_clear_own_error();
        return false;
    }
    bl_active_profilers.is_profiling =
        PyDict_GetItemWithError(bl_torch.profiler_globals, flag_name) == Py_True;
    return bl_active_profilers.is_profiling;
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

static void reach_step(bl_watcher *watcher, size_t index) {
    bl_plan_profile *profile = (bl_plan_profile *)watcher;
    if (profile->seconds != NULL) {
        double now =
            profile->model.core_count > 0 ? bl_core_model_seconds(&profile->model) : bl_milliseconds() / 1e3;
        profile->seconds[profile->step] += now - profile->start;
        profile->step = index;
        profile->start = now;
        return;
    }
    bl_range_end(profile->range);
    profile->range =
        index < profile->notes->step_count ? bl_range_begin(profile->notes->steps[index].name) : NULL;
}

static bool launch_on_model(bl_watcher *watcher, const bl_launch *launch, void *scratch) {
    return bl_core_model_launch(&((bl_plan_profile *)watcher)->model, launch, scratch);
}

void bl_plan_profile_begin(bl_plan_profile *profile, const bl_plan *plan, bl_run *run) {
    *profile = (bl_plan_profile){.watcher.reach_step = reach_step,
                                 .notes = bl_plan_notes_of(plan),
                                 .step = bl_plan_notes_of(plan)->step_count,
                                 .model.core_count = modelled_cores};
    if (timings != NULL)
        profile->seconds = bl_allocate((profile->notes->step_count + 1) * sizeof *profile->seconds);
    if (profile->seconds != NULL || bl_is_profiling())
        run->watcher = &profile->watcher;
    if (profile->seconds != NULL && modelled_cores > 0)
        profile->watcher.launch = launch_on_model;
}

void bl_plan_profile_end(bl_plan_profile *profile, bool has_succeeded) {
    bl_range_end(profile->range);
    if (profile->seconds != NULL && has_succeeded) {
        PyObject *runs = enter_plan(timings, profile->notes);
        Py_ssize_t bytes = (Py_ssize_t)(profile->notes->step_count * sizeof *profile->seconds);
        PyObject *run =
            runs != NULL ? PyBytes_FromStringAndSize((const char *)profile->seconds, bytes) : NULL;
        if (run == NULL || PyList_Append(runs, run) < 0)
            bl_clear_own_error();
        Py_XDECREF(run);
    }
    bl_free(profile->seconds);
}
