#include "frontend/python/recorder/usage.h"

#include "frontend/python/recorder/containers.h"
#include "frontend/python/recorder/effects.h"
#include "frontend/python/recorder/exit_writer.h"
#include "frontend/python/recorder/iterators.h"
#include "frontend/python/recorder/keys.h"
#include "frontend/python/recorder/sharing.h"
#include "frontend/python/recorder/sources.h"
#include "frontend/python/recorder/stand_ins.h"

static bool use_items(bl_recorder *recorder, PyObject *iterable, char letter) {
    PyObject *items = PySequence_Tuple(iterable);
    bool is_usable = items != NULL;
    for (Py_ssize_t index = 0; is_usable && index < PyTuple_GET_SIZE(items); index++) {
        PyObject *item = PyTuple_GET_ITEM(items, index);
        is_usable =
            letter == 'e' ? bl_specialize(recorder, item) : bl_use_as_key(recorder, item) != BL_KEY_OPAQUE;
    }
    Py_XDECREF(items);
    bl_clear_own_error();
    return is_usable;
}

static bool specialize_annotation(bl_recorder *recorder, PyObject *part, int depth) {
    enum { MAX_DEPTH = 8 };
    if (bl_is_scalar(part))
        return bl_specialize(recorder, part);
    if (!PyTuple_CheckExact(part)) {
        bl_specialize_identity(recorder, part);
        return bl_source_outside(recorder, part) != NULL;
    }
    bool is_specialized = depth < MAX_DEPTH && bl_open(recorder, part);
    for (Py_ssize_t index = 0; is_specialized && index < PyTuple_GET_SIZE(part); index++)
        is_specialized = specialize_annotation(recorder, PyTuple_GET_ITEM(part, index), depth + 1);
    return is_specialized;
}

static bool use(bl_recorder *recorder, PyObject *argument, char letter) {
    switch (letter) {
    case 'p':
        return true;
    case 't':
        return bl_type_of(recorder, argument) != NULL;
    case 'v':
        /* A class or a builtin is a constant, but calling it need not be pure. */
        return bl_specialize(recorder, argument) && !PyCallable_Check(argument);
    case 'a':
        return specialize_annotation(recorder, argument, 0);
    case 'k':
        return bl_use_as_key(recorder, argument) != BL_KEY_OPAQUE;
    case 'c':
    case 'w':
        return bl_open(recorder, argument);
    case 'n':
        return bl_source_of(recorder, argument) == NULL;
    case 'l':
        return bl_is_closed_iterator(recorder, argument) ||
               (bl_is_builtin_iterable(recorder, argument) && bl_prepare_iteration(recorder, argument));
    case 'h':
    case 'H':
        /* The order of a set's members cannot matter to another set. */
        if (PyAnySet_CheckExact(argument))
            return bl_open(recorder, argument);
        /* fall through */
    default:
        return bl_prepare_iteration(recorder, argument) &&
               (letter == 'i' || letter == 'I' || use_items(recorder, argument, letter));
    }
}

static char letter_for(const bl_call *call, const char *usage, Py_ssize_t index) {
    if (index >= call->count)
        return 'v';
    return usage[Py_MIN(index, (Py_ssize_t)strlen(usage) - 1)];
}

static bool is_consumed(char letter) {
    return strchr("iIhHe", letter) != NULL;
}

/* A container made here may change again before the effect is repeated, so the effect takes a copy. */
static bool copy_consumed(bl_recorder *recorder, bl_owned_call *repeat, const char *usage) {
    PyObject **arguments = PySequence_Fast_ITEMS(repeat->values);
    for (Py_ssize_t index = 1; index < repeat->call.count; index++) {
        char letter = letter_for(&repeat->call, usage, index);
        if (!is_consumed(letter) || bl_source_outside(recorder, arguments[index]) != NULL)
            continue;
        /* The operators of a set take only sets. Elsewhere the order matters, which only a tuple keeps. */
        bool stays_set = PyAnySet_Check(arguments[index]) && (letter == 'h' || letter == 'H');
        PyObject *copy = stays_set ? PyFrozenSet_New(arguments[index]) : PySequence_Tuple(arguments[index]);
        if (copy == NULL)
            return false;
        Py_SETREF(arguments[index], copy);
    }
    return true;
}

static bl_step write_outside(bl_recorder *recorder, const bl_call *call, const char *usage,
                             bl_source *target) {
    bl_owned_call repeat;
    if (bl_call_copy(call, &repeat) < 0)
        return bl_step_of(NULL);
    bl_step step = bl_step_of(copy_consumed(recorder, &repeat, usage) ? bl_call_run(call) : NULL);
    if (step.kind == BL_STEP_VALUE) {
        target->is_written = target->is_rewritten = true;
        bl_add_call_effect(recorder, &repeat.call);
        bl_note_change(recorder, target->face);
    }
    bl_owned_call_release(&repeat);
    return step;
}

static bl_step drain(bl_recorder *recorder, const bl_call *call, const char *usage, Py_ssize_t index) {
    PyObject *first[] = {PyUnicode_FromString(usage), PyLong_FromSsize_t(index), call->callable};
    bl_step step =
        first[0] != NULL && first[1] != NULL
            ? bl_record_prepended(recorder, call, bl_object_at(".iteration:call_drained"), first, 3)
            : bl_step_of(NULL);
    Py_XDECREF(first[0]);
    Py_XDECREF(first[1]);
    return step;
}

/* A dict's keys cannot be exchanged later, and a key that is specialized needs no stand-in. */
static PyObject *run_with_original_keys(bl_recorder *recorder, const bl_call *call, const char *usage) {
    bl_owned_call copy;
    if (bl_call_copy(call, &copy) < 0)
        return NULL;
    PyObject **arguments = PySequence_Fast_ITEMS(copy.values);
    for (Py_ssize_t index = 0; index < call->count; index++)
        if (letter_for(call, usage, index) == 'k' && bl_is_constant(recorder, arguments[index]))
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

BL_HANDLER(usage) {
    for (Py_ssize_t index = 0; index < call->count; index++)
        if (is_consumed(letter_for(call, detail, index)) &&
            !bl_is_builtin_iterable(recorder, call->arguments[index]))
            return strchr("IH", letter_for(call, detail, index)) != NULL
                       ? bl_stop_for_real(recorder, call)
                       : drain(recorder, call, detail, index);
    if (detail[0] == 'w' && call->count > 0 && bl_must_update_for_real(recorder, call->arguments[0]))
        return bl_stop_for_update(recorder);
    for (Py_ssize_t index = 0; index < bl_call_total(call); index++) {
        char letter = letter_for(call, detail, index);
        if (!use(recorder, call->arguments[index], letter))
            return bl_stop(recorder, letter == 'n' ? BL_REASON_FOR_REAL : BL_REASON_UNKNOWN_OBJECT,
                           "a %s in %s", Py_TYPE(call->arguments[index])->tp_name,
                           bl_callable_name(call->callable));
    }
    bl_source *target =
        detail[0] == 'w' && call->count > 0 ? bl_source_of(recorder, call->arguments[0]) : NULL;
    if (target != NULL)
        return write_outside(recorder, call, detail, target);
    bl_step step = bl_step_of(strchr(detail, 'k') != NULL ? run_with_original_keys(recorder, call, detail)
                                                          : bl_call_run(call));
    if (step.kind != BL_STEP_VALUE || detail[0] == 'w' || bl_source_of(recorder, step.value) != NULL)
        return step;
    if (PyFrozenSet_CheckExact(step.value) && bl_is_atom(step.value) &&
        !specialize_members(recorder, step.value)) {
        Py_DECREF(step.value);
        return bl_stop_for_real(recorder, call);
    }
    if (!bl_can_rebuild(step.value))
        bl_checkpoint(recorder);
    return step;
}

BL_HANDLER(made_only) {
    if (call->count == 0 || bl_source_of(recorder, call->arguments[0]) != NULL)
        return bl_stop_for_real(recorder, call);
    return bl_handle_usage(recorder, call, detail);
}

BL_HANDLER(checked) {
    (void)detail;
    PyObject *usage = call->count >= 2 ? bl_specialize_name(recorder, call->arguments[0]) : NULL;
    if (usage == NULL)
        return bl_stop_for_real(recorder, call);
    bl_specialize_identity(recorder, call->arguments[1]);
    bl_call inner = {call->arguments[1], call->arguments + 2, call->count - 2, call->keyword_names};
    return bl_handle_usage(recorder, &inner, bl_text_of(usage));
}

BL_HANDLER(allows) {
    (void)detail;
    PyObject *letter = bl_call_takes(call, 2, 2) ? bl_specialize_name(recorder, call->arguments[0]) : NULL;
    return bl_step_of_bool(letter != NULL && use(recorder, call->arguments[1], bl_text_of(letter)[0]));
}
