#include "frontend/python/recorder/builtins/usage.h"

#include "frontend/python/recorder/core/containers.h"
#include "frontend/python/recorder/core/effects.h"
#include "frontend/python/recorder/core/iterators.h"
#include "frontend/python/recorder/core/keys.h"
#include "frontend/python/recorder/core/names.h"
#include "frontend/python/recorder/core/sharing.h"
#include "frontend/python/recorder/core/sources.h"
#include "frontend/python/recorder/core/stops.h"
#include "frontend/python/recorder/core/values.h"
#include "frontend/python/recorder/exits/safe_point.h"
#include "frontend/python/recorder/exits/writer.h"

static bool use_items(bl_recorder *recorder, PyObject *iterable, bl_use use) {
    PyObject *items = PySequence_Tuple(iterable);
    bool is_usable = items != NULL;
    for (Py_ssize_t index = 0; is_usable && index < PyTuple_GET_SIZE(items); index++) {
        PyObject *item = PyTuple_GET_ITEM(items, index);
        is_usable = use == BL_USE_VALUES ? bl_specialize(recorder, item)
                                         : bl_use_as_key(recorder, item) != BL_KEY_OPAQUE;
    }
    Py_XDECREF(items);
    bl_clear_own_error();
    return is_usable;
}

static bool specialize_annotation(bl_recorder *recorder, PyObject *part, int depth) {
    enum { MAX_DEPTH = 8 };
    if (bl_is_scalar(part))
        return bl_specialize(recorder, part);
    if (!PyTuple_CheckExact(part) && !PyList_CheckExact(part)) {
        bl_specialize_identity(recorder, part);
        return bl_source_outside(recorder, part) != NULL;
    }
    bool is_specialized = depth < MAX_DEPTH && bl_track_elements(recorder, part);
    for (Py_ssize_t index = 0; is_specialized && index < Py_SIZE(part); index++)
        is_specialized = specialize_annotation(recorder, PySequence_Fast_GET_ITEM(part, index), depth + 1);
    return is_specialized;
}

static bool declare_use(bl_recorder *recorder, PyObject *argument, bl_use use) {
    switch (use) {
    case BL_USE_STORED:
        return true;
    case BL_USE_TYPE:
        return bl_type_of(recorder, argument) != NULL;
    case BL_USE_VALUE:
    case BL_USE_INDEX:
        /* A class or a builtin is a constant, but calling it need not be pure. */
        return bl_specialize(recorder, argument) && !PyCallable_Check(argument);
    case BL_USE_ANNOTATION:
        return specialize_annotation(recorder, argument, 0);
    case BL_USE_KEY:
        return bl_use_as_key(recorder, argument) != BL_KEY_OPAQUE;
    case BL_USE_CONTAINER:
    case BL_USE_MUTATED:
        return bl_track_elements(recorder, argument);
    case BL_USE_LOCAL:
        return bl_source_of(recorder, argument) == NULL;
    case BL_USE_LAZY_ITEMS:
        return bl_is_closed_iterator(recorder, argument) ||
               (bl_is_builtin_iterable(recorder, argument) && bl_prepare_iteration(recorder, argument));
    case BL_USE_KEYS:
    case BL_USE_SOME_KEYS:
        /* The order of a set's members cannot matter to another set. */
        if (PyAnySet_CheckExact(argument))
            return bl_track_elements(recorder, argument);
        /* fall through */
    default:
        return bl_prepare_iteration(recorder, argument) &&
               (use == BL_USE_ITEMS || use == BL_USE_SOME_ITEMS || use_items(recorder, argument, use));
    }
}

static bl_use use_of(const bl_call *call, const char *usage, Py_ssize_t index) {
    bool looks_at_values = usage[1] != BL_END_OF_USAGE || (*usage != BL_USE_STORED && *usage != BL_USE_TYPE);
    if (index >= call->count && looks_at_values)
        return BL_USE_VALUE;
    return (bl_use)usage[Py_MIN(index, (Py_ssize_t)strlen(usage) - 1)];
}

static bool is_read_in_part(bl_use use) {
    return use == BL_USE_SOME_ITEMS || use == BL_USE_SOME_KEYS;
}

static bool is_consumed(bl_use use) {
    return use == BL_USE_ITEMS || use == BL_USE_KEYS || use == BL_USE_VALUES || is_read_in_part(use);
}

/* A container created in the segment may change again before the effect is repeated, so the effect takes a
 * copy. */
static bool copy_consumed(bl_recorder *recorder, bl_owned_call *repeat, const char *usage) {
    PyObject **arguments = PySequence_Fast_ITEMS(repeat->values);
    for (Py_ssize_t index = 1; index < repeat->call.count; index++) {
        bl_use use = use_of(&repeat->call, usage, index);
        if (!is_consumed(use) || bl_source_outside(recorder, arguments[index]) != NULL)
            continue;
        /* The operators of a set take only sets. Elsewhere the order matters, which only a tuple keeps. */
        bool stays_set = PyAnySet_Check(arguments[index]) && (use == BL_USE_KEYS || use == BL_USE_SOME_KEYS);
        PyObject *copy = stays_set ? PyFrozenSet_New(arguments[index]) : PySequence_Tuple(arguments[index]);
        if (copy == NULL)
            return false;
        Py_SETREF(arguments[index], copy);
    }
    return true;
}

/* As when an empty cache is cleared. The container is tracked, so a guard says that it is empty. */
static bool changes_nothing(const bl_call *call) {
    return bl_call_total(call) == 1 && bl_is_exact_container(Py_TYPE(call->arguments[0])) &&
           PyObject_Length(call->arguments[0]) == 0;
}

static bl_step write_outside(bl_recorder *recorder, const bl_call *call, const char *usage,
                             bl_source *target) {
    bl_owned_call repeat;
    if (bl_call_copy(call, &repeat) < 0)
        return bl_step_of(NULL);
    bool is_idle = changes_nothing(call);
    bl_step step = bl_step_of(copy_consumed(recorder, &repeat, usage) ? bl_call_run(call) : NULL);
    if (step.kind == BL_STEP_VALUE && !is_idle) {
        target->contents.is_written = target->contents.is_rewritten = true;
        bl_add_call_effect(recorder, &repeat.call);
    }
    if (step.kind == BL_STEP_VALUE)
        bl_note_change(recorder, target->traced);
    bl_owned_call_release(&repeat);
    return step;
}

static bl_step drain(bl_recorder *recorder, const bl_call *call, const char *usage, Py_ssize_t index) {
    PyObject *first[] = {PyBytes_FromString(usage), PyLong_FromSsize_t(index), call->callable};
    bl_step step =
        first[0] != NULL && first[1] != NULL
            ? bl_record_prepended(recorder, call, bl_object_at(".iteration:call_drained"), first, 3)
            : bl_step_of(NULL);
    Py_XDECREF(first[0]);
    Py_XDECREF(first[1]);
    return step;
}

/* A stand-in could not be replaced once it is a dict's key. A specialized key does not need one. */
static PyObject *run_with_original_keys(bl_recorder *recorder, const bl_call *call, const char *usage) {
    bl_owned_call copy;
    if (bl_call_copy(call, &copy) < 0)
        return NULL;
    PyObject **arguments = PySequence_Fast_ITEMS(copy.values);
    for (Py_ssize_t index = 0; index < call->count; index++)
        if (use_of(call, usage, index) == BL_USE_KEY && bl_is_constant(recorder, arguments[index]))
            Py_SETREF(arguments[index], Py_NewRef(bl_original(recorder, arguments[index])));
    PyObject *result = bl_call_run(&copy.call);
    bl_owned_call_release(&copy);
    return result;
}

/* A frozenset of scalars is an atom, so an id in it cannot stay lazy. */
static bool specialize_members(bl_recorder *recorder, PyObject *frozen) {
    PyObject *members = bl_contents_of(frozen);
    bool is_specialized = members != NULL && bl_do_without_stand_in(recorder, members);
    Py_XDECREF(members);
    bl_clear_own_error();
    return is_specialized;
}

/* Whether it is or holds an object that stands for an int, as a tensor or a member of an IntEnum does. */
static bool stands_for_index(PyObject *value) {
    if (!PySlice_Check(value))
        return PyIndex_Check(value) && !PyLong_CheckExact(value) && !PyBool_Check(value);
    const PySliceObject *slice = (PySliceObject *)value;
    PyObject *bounds[] = {slice->start, slice->stop, slice->step};
    for (size_t index = 0; index < BL_COUNT_OF(bounds); index++)
        if (!PySlice_Check(bounds[index]) && stands_for_index(bounds[index]))
            return true;
    return false;
}

bl_step bl_record_usage(bl_recorder *recorder, const bl_call *call, const char *usage) {
    if (call->count > 1 && use_of(call, usage, 1) == BL_USE_INDEX && stands_for_index(call->arguments[1]))
        return bl_record_polyfill(recorder, call, ".containers:call_with_index");
    for (Py_ssize_t index = 0; index < call->count; index++)
        if (is_consumed(use_of(call, usage, index)) &&
            !bl_is_builtin_iterable(recorder, call->arguments[index]))
            return is_read_in_part(use_of(call, usage, index)) ? bl_split_at_call(recorder, call)
                                                               : drain(recorder, call, usage, index);
    if (usage[0] == BL_USE_MUTATED && call->count > 0 && bl_update_needs_split(recorder, call->arguments[0]))
        return bl_stop_for_update(recorder, call->arguments[0]);
    /* `seen.add(x.shape)` would need a trace for each shape. */
    if (usage[0] == BL_USE_MUTATED && call->count > 1 && use_of(call, usage, 1) == BL_USE_KEY &&
        bl_source_of(recorder, call->arguments[0]) != NULL && bl_key_holds_size(recorder, call->arguments[1]))
        return bl_split_at_call(recorder, call);
    for (Py_ssize_t index = 0; index < bl_call_total(call); index++) {
        bl_use use = use_of(call, usage, index);
        if (declare_use(recorder, call->arguments[index], use))
            continue;
        /* What has to be local is often a polyfill's own object, whose name tells the user nothing. */
        if (use == BL_USE_LOCAL)
            return bl_split_at_call(recorder, call);
        return bl_stop(recorder, BL_REASON_UNKNOWN_OBJECT, "%s is given a %s",
                       bl_qualified_name(recorder, call->callable), Py_TYPE(call->arguments[index])->tp_name);
    }
    bl_source *target =
        usage[0] == BL_USE_MUTATED && call->count > 0 ? bl_source_of(recorder, call->arguments[0]) : NULL;
    if (target != NULL)
        return write_outside(recorder, call, usage, target);
    bl_step step =
        bl_step_of(strchr(usage, BL_USE_KEY) != NULL ? run_with_original_keys(recorder, call, usage)
                                                     : bl_call_run(call));
    if (step.kind != BL_STEP_VALUE || usage[0] == BL_USE_MUTATED ||
        bl_source_of(recorder, step.value) != NULL)
        return step;
    if (PyFrozenSet_CheckExact(step.value) && bl_is_atom(step.value) &&
        !specialize_members(recorder, step.value)) {
        Py_DECREF(step.value);
        return bl_split_at_call(recorder, call);
    }
    if (!bl_can_rebuild(step.value))
        bl_mark_safe_point(recorder);
    return step;
}

BL_HANDLER(usage) {
    return bl_record_usage(recorder, call, rule->usage);
}

BL_HANDLER(local_only) {
    if (call->count == 0 || bl_source_of(recorder, call->arguments[0]) != NULL)
        return bl_split_at_call(recorder, call);
    return bl_record_usage(recorder, call, rule->usage);
}

/* A bytes object is an atom, so it needs no guard. */
static bool is_usage(PyObject *object) {
    return PyBytes_CheckExact(object) && *PyBytes_AS_STRING(object) != BL_END_OF_USAGE;
}

BL_HANDLER(checked) {
    if (call->count < 2 || !is_usage(call->arguments[0]))
        return bl_split_at_call(recorder, call);
    bl_specialize_identity(recorder, call->arguments[1]);
    bl_call inner = {call->arguments[1], call->arguments + 2, call->count - 2, call->keyword_names};
    return bl_record_usage(recorder, &inner, PyBytes_AS_STRING(call->arguments[0]));
}

BL_HANDLER(allows) {
    return bl_step_of_bool(
        bl_call_takes(call, 2, 2) && is_usage(call->arguments[0]) &&
        declare_use(recorder, call->arguments[1], (bl_use)*PyBytes_AS_STRING(call->arguments[0])));
}
