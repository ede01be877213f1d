#include "frontend/python/recorder/builtins/iteration.h"

#include "frontend/python/recorder/builtins/attributes.h"
#include "frontend/python/recorder/builtins/numpy_calls.h"
#include "frontend/python/recorder/builtins/objects.h"
#include "frontend/python/recorder/cached/builders.h"
#include "frontend/python/recorder/core/changing_loops.h"
#include "frontend/python/recorder/core/containers.h"
#include "frontend/python/recorder/core/effects.h"
#include "frontend/python/recorder/core/frames.h"
#include "frontend/python/recorder/core/iterators.h"
#include "frontend/python/recorder/core/names.h"
#include "frontend/python/recorder/core/sharing.h"
#include "frontend/python/recorder/core/sources.h"
#include "frontend/python/recorder/core/stops.h"

/* Reads ahead of an outside iterator. Moving it is an effect. */
static bl_step read_ahead(bl_recorder *recorder, bl_source *iterator, const char *reader) {
    PyObject *ahead = PyLong_FromSsize_t(iterator->contents.grown_by);
    bl_source *operands[] = {iterator, ahead != NULL ? bl_source_constant(recorder, ahead) : NULL};
    Py_XDECREF(ahead);
    /* The real iterator has already moved that far. */
    PyObject *item = PyObject_CallFunction(bl_object_at(reader), "Oi", iterator->object, 0);
    if (item == NULL) {
        bl_clear_own_error();
        return bl_stop(recorder, BL_REASON_EXCEPTION, "advancing %s", bl_source_name(recorder, iterator));
    }
    bl_step step = bl_step_borrowing(
        bl_source_fetch(recorder, bl_source_call(recorder, bl_object_at(reader), operands, 2), item));
    Py_DECREF(item);
    iterator->contents.grown_by++;
    iterator->contents.is_read = iterator->contents.is_written = true;
    return step;
}

static bl_step advance_outside(bl_recorder *recorder, bl_source *iterator) {
    /* The container counts as read, so a write to it under another name fails the check. */
    bl_step container =
        bl_read_call(recorder, bl_object_at("brushless._native:container_of"), &iterator->traced, 1);
    if (container.kind != BL_STEP_VALUE)
        return container;
    bl_source *source = bl_source_of(recorder, container.value);
    Py_DECREF(container.value);
    if (source != NULL && (source->contents.is_written || source->contents.is_tracked) &&
        !PyTuple_Check(source->object))
        return bl_stop(recorder, BL_REASON_UNRECORDED, "%s is used while it is iterated",
                       bl_source_name(recorder, source));
    if (source != NULL)
        source->contents.is_read = true;
    bl_step step = read_ahead(recorder, iterator, "brushless._native:peek");
    if (step.kind != BL_STEP_VALUE)
        return step;
    Py_XDECREF(bl_build_advance(&iterator->traced, 1, 1));
    bl_add_effect(recorder, bl_build_advance, 1, &iterator->traced, 1);
    return step;
}

BL_HANDLER(advance) {
    PyObject *iterator = call->arguments[0];
    PyTypeObject *type = bl_type_of(recorder, iterator);
    if (type == &PyGen_Type)
        return bl_record_resume(recorder, iterator, Py_None, BL_END_EXHAUSTS);
    if (bl_has_changing_length(recorder, iterator))
        return bl_stop_for_changing_loop(recorder);
    const char *polyfill = NULL;
    bl_iterator_kind kind = bl_iterator_kind_of(iterator, &polyfill);
    bl_source *source = bl_source_of(recorder, iterator);
    PyObject *sequence = type == &PySeqIter_Type ? ((bl_counting_iterator *)iterator)->source : NULL;
    if (source == NULL && sequence != NULL && bl_is_constant_array(recorder, sequence))
        return bl_step_of(bl_call_run(call));
    if (kind != BL_ITERATOR_OPAQUE && bl_update_needs_split(recorder, iterator))
        return bl_stop_for_update(recorder, iterator);
    if (kind == BL_ITERATOR_COMPOSITE || (kind == BL_ITERATOR_STATEFUL && source == NULL))
        return bl_record_function(recorder, bl_object_at(polyfill), &iterator, 1);
    if (kind != BL_ITERATOR_OPAQUE && source == NULL) {
        bl_step step = bl_step_of(bl_call_run(call));
        /* Its dict or set changed size. A rebuilt iterator would not raise that error. */
        recorder->is_abandoned |= step.kind == BL_STEP_RAISED;
        return step;
    }
    if (kind == BL_ITERATOR_INDEXED || kind == BL_ITERATOR_HASHED)
        return advance_outside(recorder, source);
    PyObject *method = bl_lookup(recorder, type, "__next__");
    if (kind != BL_ITERATOR_OPAQUE || method == NULL)
        return bl_stop(recorder, BL_REASON_UNRECORDED, "advancing a %s", type->tp_name);
    if (Py_IS_TYPE(method, &PyWrapperDescr_Type))
        return bl_stop(recorder, BL_REASON_UNKNOWN_OBJECT, "a %s is iterated", type->tp_name);
    return bl_record_function(recorder, bl_object_at(".iteration:advance_object"), &iterator, 1);
}

BL_HANDLER(next) {
    if (!bl_call_takes(call, 1, PyCFunction_Check(call->callable) ? 2 : 1))
        return bl_split_at_call(recorder, call);
    PyObject *iterator = call->arguments[0];
    PyTypeObject *type = bl_type_of(recorder, iterator);
    if (type == &PyGen_Type && call->count == 1)
        return bl_record_resume(recorder, iterator, Py_None, BL_END_RAISES);
    if (type == &PyGen_Type || bl_iterator_kind_of(iterator, NULL) != BL_ITERATOR_OPAQUE)
        return bl_record_polyfill(recorder, call, rule->polyfill);
    PyObject *method = bl_lookup(recorder, type, "__next__");
    if (method == NULL || !PyCFunction_Check(call->callable) || Py_IS_TYPE(method, &PyWrapperDescr_Type))
        return method == NULL
                   ? bl_split_at_call(recorder, call)
                   : bl_stop(recorder, BL_REASON_UNKNOWN_OBJECT, "a %s is iterated", type->tp_name);
    return call->count == 2 ? bl_record_polyfill(recorder, call, rule->polyfill)
                            : bl_call_special(recorder, method, iterator, &(bl_call){0});
}

BL_HANDLER(send) {
    if (!bl_call_takes(call, 2, 2))
        return bl_split_at_call(recorder, call);
    return bl_record_resume(recorder, call->arguments[0], call->arguments[1], BL_END_RAISES);
}

BL_HANDLER(range) {
    for (Py_ssize_t index = 0; index < call->count; index++)
        if (bl_length_keeps_changing(recorder, call->arguments[index]))
            return bl_stop_for_changing_loop(recorder);
    return bl_handle_scalars(recorder, call, rule);
}

BL_HANDLER(fold) {
    return bl_takes_changing_list(recorder, call) ? bl_stop_for_changing_list(recorder, call)
                                                  : bl_handle_scalars(recorder, call, rule);
}

BL_HANDLER(iter_slot) {
    PyObject *iterable = call->arguments[0];
    if (Py_TYPE(iterable)->tp_iter == PyObject_SelfIter && bl_call_takes(call, 1, 1))
        return bl_step_borrowing(iterable);
    if (bl_has_changing_length(recorder, iterable))
        return bl_stop_for_changing_loop(recorder);
    PyObject *mapping = bl_viewed_mapping(recorder, iterable);
    if (Py_IS_TYPE(iterable, &PyDictProxy_Type))
        return bl_record_function(recorder, bl_object_at("builtins:iter"), &mapping, 1);
    /* Of an OrderedDict, only its own order is guarded. */
    bool skips_order = PyODict_Check(iterable) && PyDescr_TYPE(call->callable) == &PyDict_Type;
    if (skips_order || !bl_prepare_iteration(recorder, iterable))
        return bl_stop(recorder, BL_REASON_UNKNOWN_OBJECT, "a %s is iterated", Py_TYPE(iterable)->tp_name);
    return bl_step_of(bl_call_run(call));
}

BL_HANDLER(iter) {
    if (!bl_call_takes(call, 1, 1))
        return bl_stop_at_unknown(recorder, call);
    PyObject *iterable = call->arguments[0];
    PyObject *method = bl_lookup(recorder, bl_type_of(recorder, iterable), "__iter__");
    if (method != NULL && Py_IS_TYPE(method, &PyWrapperDescr_Type))
        return bl_call_special(recorder, method, iterable, &(bl_call){0});
    return bl_record_polyfill(recorder, call, rule->polyfill);
}

BL_HANDLER(parts) {
    PyObject *object = call->arguments[0];
    (void)bl_type_of(recorder, object);
    if (bl_source_of(recorder, object) == NULL)
        return bl_step_of(bl_call_run(call));
    if (bl_iterator_kind_of(object, NULL) == BL_ITERATOR_STATEFUL)
        return bl_stop(recorder, BL_REASON_UNRECORDED, "advancing a %s", Py_TYPE(object)->tp_name);
    return bl_read_call(recorder, call->callable, &object, 1);
}

BL_HANDLER(take_count) {
    (void)bl_type_of(recorder, call->arguments[0]);
    bl_source *source = bl_source_of(recorder, call->arguments[0]);
    if (source == NULL)
        return bl_step_of(bl_call_run(call));
    bl_step step = read_ahead(recorder, source, "brushless._native:peek_count");
    if (step.kind == BL_STEP_VALUE) {
        Py_XDECREF(bl_call_run(call));
        bl_add_call_effect(recorder, call);
    }
    return step;
}
