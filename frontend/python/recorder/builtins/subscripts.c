#include "frontend/python/recorder/builtins/subscripts.h"

#include "frontend/python/recorder/builtins/attributes.h"
#include "frontend/python/recorder/builtins/usage.h"
#include "frontend/python/recorder/core/arithmetic.h"
#include "frontend/python/recorder/core/containers.h"
#include "frontend/python/recorder/core/effects.h"
#include "frontend/python/recorder/core/keys.h"
#include "frontend/python/recorder/core/sharing.h"
#include "frontend/python/recorder/core/sources.h"
#include "frontend/python/recorder/core/stops.h"
#include "frontend/python/recorder/core/values.h"

static bl_call without_receiver(const bl_call *call) {
    return (bl_call){NULL, call->arguments + 1, call->count - 1, NULL};
}

static bool is_written_in_c(PyObject *method) {
    return method != NULL &&
           (Py_IS_TYPE(method, &PyWrapperDescr_Type) || Py_IS_TYPE(method, &PyMethodDescr_Type));
}

BL_HANDLER(subscript) {
    Py_ssize_t count = strcmp(rule->special_method, "__setitem__") == 0 ? 3 : 2;
    if (!bl_call_takes(call, count, count))
        return bl_split_at_call(recorder, call);
    PyObject *container = call->arguments[0];
    PyObject *method = bl_lookup(recorder, bl_type_of(recorder, container), rule->special_method);
    bool reads = strcmp(rule->special_method, "__getitem__") == 0;
    bl_call rest = without_receiver(call);
    if (method == NULL)
        return reads && PyType_Check(container) ? bl_record_polyfill(recorder, call, ".objects:class_item")
                                                : bl_stop(recorder, BL_REASON_EXCEPTION, "a %s has no %s",
                                                          Py_TYPE(container)->tp_name, rule->special_method);
    return reads ? bl_call_special(recorder, method, container, &rest)
                 : bl_call_setter(recorder, method, container, &rest);
}

BL_HANDLER(length) {
    if (!bl_call_takes(call, 1, 1))
        return bl_split_at_call(recorder, call);
    PyObject *method = bl_lookup(recorder, bl_type_of(recorder, call->arguments[0]), "__len__");
    return is_written_in_c(method) ? bl_record_function(recorder, method, call->arguments, 1)
                                   : bl_record_polyfill(recorder, call, rule->polyfill);
}

BL_HANDLER(length_slot) {
    if (!bl_call_takes(call, 1, 1))
        return bl_split_at_call(recorder, call);
    PyObject *container = call->arguments[0], *mapping = bl_viewed_mapping(recorder, container);
    if (Py_IS_TYPE(container, &PyDictProxy_Type))
        return bl_record_function(recorder, bl_object_at("builtins:len"), &mapping, 1);
    return bl_read_length(recorder, mapping != NULL ? mapping : container);
}

BL_HANDLER(contains) {
    if (!bl_call_takes(call, 2, 2))
        return bl_split_at_call(recorder, call);
    PyObject *method = bl_lookup(recorder, bl_type_of(recorder, call->arguments[0]), "__contains__");
    if (is_written_in_c(method)) {
        bl_step step = bl_record_function(recorder, method, call->arguments, 2);
        if (!rule->negates || (step.kind != BL_STEP_VALUE && step.kind != BL_STEP_ENTER))
            return step;
        bool is_answered = step.kind == BL_STEP_VALUE, is_absent = step.value == Py_False;
        Py_DECREF(step.value);
        if (is_answered)
            return bl_step_of_bool(is_absent);
    }
    return bl_record_polyfill(recorder, call, rule->negates ? ".containers:lacks" : ".containers:contains");
}

/* Without a guard on a length or an index that keeps changing. */
static bl_step read_changing_item(bl_recorder *recorder, const bl_call *call, const bl_source *sequence,
                                  Py_ssize_t index) {
    if (index < 0 && index >= -sequence->contents.grown_by && bl_specialize(recorder, call->arguments[1]))
        return bl_step_of(bl_call_run(call));
    if (sequence->contents.grown_by > 0 || sequence->contents.is_tracked)
        return (bl_step){.kind = BL_STEP_VALUE};
    return bl_read_call(recorder, call->callable, call->arguments, 2);
}

BL_HANDLER(sequence_item) {
    if (!bl_call_takes(call, 2, 2))
        return bl_split_at_call(recorder, call);
    PyObject *sequence = call->arguments[0], *subscript = call->arguments[1];
    if (!PyLong_CheckExact(subscript) && !PySlice_Check(subscript) && !PyBool_Check(subscript))
        return bl_record_polyfill(recorder, call, rule->polyfill);
    bl_source *source = bl_source_of(recorder, sequence), *index_source = bl_source_of(recorder, subscript);
    if (source == NULL || !PyLong_CheckExact(subscript) || bl_is_deferred(recorder, subscript))
        return bl_record_usage(recorder, call, BL_USAGE(BL_USE_CONTAINER, BL_USE_INDEX));
    Py_ssize_t index = PyNumber_AsSsize_t(subscript, NULL), length = Py_SIZE(sequence);
    bool is_inside = index >= -length && index < length;
    if (is_inside && (bl_length_varies(recorder, sequence) ||
                      (index_source != NULL && bl_varies(recorder, index_source)))) {
        source->contents.is_read = true;
        bl_step step = read_changing_item(recorder, call, source, index);
        if (step.kind != BL_STEP_VALUE || step.value != NULL)
            return step;
    }
    (void)bl_specialize(recorder, subscript);
    (void)bl_specialize_length(recorder, sequence);
    return is_inside ? bl_step_borrowing(bl_read_item(recorder, sequence, index < 0 ? index + length : index))
                     : bl_step_of(bl_call_run(call));
}

/* Results that a loop collects, as in `scores += (x,)`, would need a trace for each length. */
BL_HANDLER(concatenate) {
    PyObject *left = bl_call_takes(call, 2, 2) ? call->arguments[0] : Py_None;
    bool has_items = (PyTuple_CheckExact(left) || PyList_CheckExact(left)) && Py_SIZE(left) > 0;
    PyObject *last = has_items ? PySequence_Fast_GET_ITEM(left, Py_SIZE(left) - 1) : Py_None;
    bool holds_results = bl_torch_is_tensor(last) || PyTuple_CheckExact(last);
    return holds_results && bl_length_varies(recorder, left)
               ? bl_split_at_call(recorder, call)
               : bl_record_polyfill(recorder, call, rule->polyfill);
}

BL_HANDLER(sequence_write) {
    bool takes_slice = call->count == 3 && PySlice_Check(call->arguments[1]);
    return bl_record_usage(recorder, call,
                           takes_slice ? BL_USAGE(BL_USE_MUTATED, BL_USE_INDEX, BL_USE_ITEMS)
                                       : BL_USAGE(BL_USE_MUTATED, BL_USE_INDEX, BL_USE_STORED));
}

BL_HANDLER(append) {
    return bl_call_takes(call, 2, 2) ? bl_append(recorder, call->arguments[0], call->arguments[1])
                                     : bl_split_at_call(recorder, call);
}

BL_HANDLER(set_contains) {
    if (bl_call_takes(call, 2, 2) && bl_is_atom(call->arguments[0]) && PyLong_CheckExact(call->arguments[1]))
        return bl_call_pure(recorder, call);
    bl_source *source = bl_source_of(recorder, call->arguments[0]);
    bool can_look_up = source != NULL && !source->contents.is_tracked && bl_call_takes(call, 2, 2);
    const bl_source *changing = can_look_up ? bl_changing_key(recorder, call->arguments[1]) : NULL;
    if (!can_look_up || (changing == NULL && bl_use_as_key(recorder, call->arguments[1]) > BL_KEY_OUTSIDE))
        return bl_record_usage(recorder, call, BL_USAGE(BL_USE_CONTAINER, BL_USE_KEY));
    source->contents.is_read = true;
    PyObject *operands[] = {call->arguments[0], changing != NULL ? changing->traced : call->arguments[1]};
    return bl_read_call(recorder, bl_object_at("brushless._native:has_member"), operands, 2);
}

static bool can_use_key(bl_recorder *recorder, const bl_call *call) {
    return bl_prepare_key(recorder, call->arguments[0], call->arguments[1]);
}

static bl_step stop_at_key(bl_recorder *recorder, const bl_call *call) {
    PyTypeObject *type = Py_TYPE(call->arguments[1]);
    if (type->tp_hash == PyObject_HashNotImplemented)
        return bl_stop(recorder, BL_REASON_EXCEPTION, "a %s cannot be a key", type->tp_name);
    return bl_stop(recorder, BL_REASON_UNKNOWN_OBJECT, "a %s as a key", type->tp_name);
}

/* The value under the call's key, or BL_MISSING. */
static bl_step read_under_key(bl_recorder *recorder, const bl_call *call, Py_ssize_t most_arguments) {
    if (!bl_call_takes(call, 2, most_arguments))
        return bl_split_at_call(recorder, call);
    PyObject *dict = call->arguments[0], *key = call->arguments[1];
    bl_step step = bl_read_under_lazy_key(recorder, dict, key);
    if (step.kind != BL_STEP_VALUE || step.value != NULL)
        return step;
    if (!can_use_key(recorder, call))
        return stop_at_key(recorder, call);
    PyObject *value = bl_read_entry(recorder, dict, key);
    return bl_step_borrowing(value != NULL ? value : BL_MISSING);
}

BL_HANDLER(dict_item) {
    bl_step step = read_under_key(recorder, call, 2);
    if (step.value != BL_MISSING)
        return step;
    Py_DECREF(step.value);
    PyObject *dict = call->arguments[0], *missing = bl_lookup(recorder, Py_TYPE(dict), "__missing__");
    bl_call rest = without_receiver(call);
    return missing != NULL ? bl_call_special(recorder, missing, dict, &rest) : bl_step_of(bl_call_run(call));
}

BL_HANDLER(dict_get) {
    bl_step step = read_under_key(recorder, call, 3);
    if (step.value == BL_MISSING)
        Py_SETREF(step.value, Py_NewRef(call->count == 3 ? call->arguments[2] : Py_None));
    return step;
}

BL_HANDLER(dict_contains) {
    bl_step step = read_under_key(recorder, call, 2);
    if (step.kind == BL_STEP_VALUE)
        Py_SETREF(step.value, PyBool_FromLong(step.value != BL_MISSING));
    return step;
}

BL_HANDLER(dict_write) {
    Py_ssize_t count = rule->deletes ? 2 : 3;
    if (!bl_call_takes(call, count, count))
        return bl_split_at_call(recorder, call);
    PyObject *dict = call->arguments[0], *key = call->arguments[1];
    if (rule->deletes && bl_update_needs_split(recorder, dict))
        return bl_stop_for_update(recorder, dict);
    if ((rule->deletes || !bl_key_stays_lazy(recorder, dict, key)) && !can_use_key(recorder, call))
        return stop_at_key(recorder, call);
    if (rule->deletes && bl_read_entry(recorder, dict, key) == NULL)
        return bl_step_of(bl_call_run(call));
    return bl_write_entry(recorder, dict, key, rule->deletes ? NULL : call->arguments[2],
                          PyDescr_TYPE(call->callable) == &PyODict_Type);
}

BL_HANDLER(mapping_of) {
    PyObject *mapping = bl_viewed_mapping(recorder, call->arguments[0]);
    return mapping != NULL ? bl_step_borrowing(mapping) : bl_split_at_call(recorder, call);
}
