#include "frontend/python/recorder/core/effects.h"

#include "frontend/python/recorder/cached/builders.h"
#include "frontend/python/recorder/core/containers.h"
#include "frontend/python/recorder/core/frames.h"
#include "frontend/python/recorder/core/interruption.h"
#include "frontend/python/recorder/core/names.h"
#include "frontend/python/recorder/core/sharing.h"
#include "frontend/python/recorder/core/sources.h"
#include "frontend/python/recorder/core/stops.h"
#include "frontend/python/recorder/core/values.h"

enum { MAX_OWNER_DEPTH = 16 };

Py_ssize_t bl_effect_target(const bl_effect *effect) {
    /* A call has its function and its keyword names before its receiver. */
    return effect->build == bl_build_call ? 2 : 0;
}

void bl_add_effect(bl_recorder *recorder, bl_builder build, intptr_t detail, PyObject *const *operands,
                   Py_ssize_t count) {
    bl_effect effect = {.build = build, .detail = detail, .operands = bl_tuple_of(operands, count)};
    if (recorder->options->export != NULL) {
        bl_user_line(recorder->interpreter, &effect.file, &effect.line);
        Py_ssize_t target = bl_effect_target(&effect);
        effect.target = target < count ? bl_object_name(recorder, operands[target]) : "an object";
    }
    if (effect.operands == NULL || !BL_APPEND(recorder->effects, effect)) {
        Py_XDECREF(effect.operands);
        bl_abandon(recorder);
    }
}

void bl_add_call_effect(bl_recorder *recorder, const bl_call *call) {
    PyObject *first[] = {call->callable, call->keyword_names != NULL ? call->keyword_names : Py_None};
    bl_owned_call operands;
    if (bl_call_prepend(call, NULL, first, 2, &operands) < 0) {
        bl_abandon(recorder);
        return;
    }
    bl_add_effect(recorder, bl_build_call, 0, operands.call.arguments, bl_call_total(&operands.call));
    bl_owned_call_release(&operands);
    recorder->observed_effects = recorder->effects.count;
}

/* The operands end with the value, unless it is NULL. Two writes to one place, with no call between them that
 * could see the first, become one. They become none if the second restores the original value. */
static void add_write(bl_recorder *recorder, bl_source *place, bl_effect write, PyObject *const *operands,
                      Py_ssize_t count, PyObject *value) {
    if (place == NULL || recorder->is_abandoned)
        return;
    bl_note_shared_write(recorder, place->parent, place);
    bl_effect *last = place->place.write_count > 0 && place->place.last_write >= recorder->observed_effects
                          ? &recorder->effects.items[place->place.last_write]
                          : NULL;
    Py_ssize_t store_count = value != NULL ? count : count + 1;
    bool follows_store = last != NULL && last->build == write.build && last->detail == write.detail &&
                         !last->is_undone && PyTuple_GET_SIZE(last->operands) == store_count;
    bool restores = place->place.write_count == 1 && !place->parent->contents.is_rewritten &&
                    place->is_fetched && place->traced == value;
    if (follows_store && restores) {
        last->is_undone = true;
        place->place.write_count++;
    } else if (follows_store && value != NULL) {
        Py_SETREF(PySequence_Fast_ITEMS(last->operands)[count - 1], Py_NewRef(value));
    } else {
        /* After a pair that cancelled, this is again the only write. */
        place->place.write_count = last != NULL && last->is_undone ? 1 : place->place.write_count + 1;
        place->place.last_write = recorder->effects.count;
        bl_add_effect(recorder, write.build, write.detail, operands, count);
        if (recorder->options->export != NULL && !recorder->is_abandoned)
            recorder->effects.items[place->place.last_write].target = bl_source_name(recorder, place);
    }
    bl_note_write_for_signals(recorder, place, value);
}

/* Whether a finalizer runs when one reference to the object goes. It has the form of a `visitproc`. */
static int finalizes(PyObject *object, void *depth) {
    if (object == NULL || Py_REFCNT(object) > 1 || bl_torch_is_tensor(object))
        return false;
    if (bl_has_finalizer(object) && bl_finalizer_matters(object))
        return true;
    int deeper = *(int *)depth + 1;
    return deeper < MAX_OWNER_DEPTH && PyObject_IS_GC(object) &&
           Py_TYPE(object)->tp_traverse(object, finalizes, &deeper);
}

/* A value that was never read is not among the finalizables, and its finalizer may change what the segment
 * reads next. */
static bool dropping_needs_split(PyObject *old_value) {
    int depth = 0;
    return finalizes(old_value, &depth);
}

static bl_step write_under_lazy_key(bl_recorder *recorder, bl_source *dict, PyObject *const *operands,
                                    bool is_ordered) {
    bl_note_shared_write(recorder, dict, NULL);
    if ((dict->contents.lazy_keys == NULL && (dict->contents.lazy_keys = PyList_New(0)) == NULL) ||
        PyList_Append(dict->contents.lazy_keys, operands[1]) < 0)
        bl_abandon(recorder);
    bl_add_effect(recorder, bl_build_entry, is_ordered, operands, 3);
    recorder->observed_effects = recorder->effects.count;
    PyObject *originals[] = {operands[0], bl_original(recorder, operands[1]), operands[2]};
    return bl_step_of(bl_build_entry(originals, 3, is_ordered));
}

bl_step bl_write_entry(bl_recorder *recorder, PyObject *dict, PyObject *key, PyObject *value,
                       bool is_ordered) {
    bl_source *source = bl_source_of(recorder, dict);
    bool stays_lazy = bl_source_of(recorder, key) != NULL && !bl_is_constant(recorder, key);
    PyObject *operands[] = {dict, stays_lazy ? key : bl_original(recorder, key), value};
    Py_ssize_t count = value != NULL ? 3 : 2;
    bl_source *place = NULL;
    if (source != NULL) {
        if (dropping_needs_split(PyDict_GetItem(dict, key)))
            return bl_stop(recorder, BL_REASON_FINALIZER, "a %s",
                           Py_TYPE(PyDict_GetItem(dict, key))->tp_name);
        /* A read costs an export nothing, and lets a later write that restores the old value cancel. */
        if (recorder->options->export != NULL)
            (void)bl_read_entry(recorder, dict, key);
        if (!source->contents.is_tracked && source->contents.keys_at_entry == NULL &&
            (source->contents.keys_at_entry = bl_keys_of(dict)) == NULL)
            bl_abandon(recorder);
        source->contents.is_written = true;
        if (value != NULL && bl_key_stays_lazy(recorder, dict, key))
            return write_under_lazy_key(recorder, source, operands, is_ordered);
        source->contents.has_fixed_write = true;
        place = bl_entry_place(recorder, source, key);
    }
    bl_step step = bl_step_of(bl_build_entry(operands, (size_t)count, is_ordered));
    if (step.value != NULL && source != NULL) {
        add_write(recorder, place, (bl_effect){.build = bl_build_entry, .detail = is_ordered}, operands,
                  count, value);
        bl_note_change(recorder, dict);
    }
    return step;
}

bl_step bl_write_field(bl_recorder *recorder, PyObject *object, size_t offset, PyObject *value) {
    PyObject *operands[] = {object, value};
    Py_ssize_t count = value != NULL ? 2 : 1;
    bl_source *source = bl_source_of(recorder, object);
    if (source != NULL) {
        if (dropping_needs_split(*bl_field_at(object, offset)))
            return bl_stop(recorder, BL_REASON_FINALIZER, "a %s",
                           Py_TYPE(*bl_field_at(object, offset))->tp_name);
        if (recorder->options->export != NULL)
            (void)bl_read_field(recorder, object, offset);
        source->guards.has_type = source->contents.is_written = true;
        add_write(recorder, bl_source_place(recorder, BL_FETCH_FIELD, source, (intptr_t)offset),
                  (bl_effect){.build = bl_build_field, .detail = (intptr_t)offset}, operands, count, value);
    }
    return bl_step_of(bl_build_field(operands, (size_t)count, (intptr_t)offset));
}

bl_step bl_append(bl_recorder *recorder, PyObject *list, PyObject *item) {
    PyObject *operands[] = {list, item};
    bl_step step = bl_step_of(bl_build_append(operands, 2, 0));
    bl_source *source = bl_source_of(recorder, list);
    if (step.value == NULL || source == NULL)
        return step;
    source->guards.has_type = source->contents.is_written = true;
    bl_note_shared_write(recorder, source, NULL);
    source->contents.grown_by += !source->contents.is_tracked;
    if (source->contents.is_tracked)
        source->contents.fingerprint = bl_hash_combine(source->contents.fingerprint, (uintptr_t)item);
    bl_add_effect(recorder, bl_build_append, 0, operands, 2);
    return step;
}
