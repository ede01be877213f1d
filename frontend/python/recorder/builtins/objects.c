#include "frontend/python/recorder/builtins/objects.h"

#include "frontend/python/recorder/builtins/usage.h"
#include "frontend/python/recorder/core/arithmetic.h"
#include "frontend/python/recorder/core/containers.h"
#include "frontend/python/recorder/core/effects.h"
#include "frontend/python/recorder/core/frames.h"
#include "frontend/python/recorder/core/keys.h"
#include "frontend/python/recorder/core/names.h"
#include "frontend/python/recorder/core/sources.h"
#include "frontend/python/recorder/core/stops.h"
#include "frontend/python/recorder/core/values.h"
#include "frontend/python/recorder/exits/safe_point.h"
#include "frontend/python/recorder/exits/writer.h"

static bool is_simple(PyObject *value) {
    return bl_is_scalar(value) ||
           (bl_is_atom(value) && !PyType_Check(value) && !PyModule_Check(value) && !PyFunction_Check(value));
}

/* Whether the constant's hash differs between processes. */
static bool has_volatile_hash(PyObject *value) {
    for (Py_ssize_t index = 0; PyTuple_Check(value) && index < PyTuple_GET_SIZE(value); index++)
        if (has_volatile_hash(PyTuple_GET_ITEM(value, index)))
            return true;
    return !PyTuple_Check(value) && !PyNumber_Check(value);
}

BL_HANDLER(scalars) {
    /* With a source for it, an export sees what becomes of it. */
    if (recorder->options->export != NULL && call->callable == bl_object_at("builtins:hash") &&
        bl_call_takes(call, 1, 1) &&
        (is_simple(call->arguments[0]) || bl_is_constant(recorder, call->arguments[0])) &&
        has_volatile_hash(call->arguments[0]))
        return bl_read_call(recorder, call->callable, call->arguments, 1);
    for (Py_ssize_t index = 0; index < bl_call_total(call); index++) {
        PyObject *argument = call->arguments[index];
        bool may_be_called = index >= call->count && PyCallable_Check(argument);
        if (!is_simple(argument) || may_be_called)
            return rule->polyfill != NULL ? bl_record_polyfill(recorder, call, rule->polyfill)
                                          : bl_stop_at_unknown(recorder, call);
    }
    return bl_call_pure(recorder, call);
}

/* A sequence finds a NaN by its identity, which a stand-in does not share. */
static bool holds_nan(PyObject *constant) {
    bool is_sequence = PyTuple_CheckExact(constant) || PyList_CheckExact(constant);
    for (Py_ssize_t index = 0; is_sequence && index < Py_SIZE(constant); index++)
        if (holds_nan(PySequence_Fast_GET_ITEM(constant, index)))
            return true;
    return bl_is_nan(constant);
}

static bool is_plain_constant(bl_recorder *recorder, PyObject *value) {
    if (!PyList_CheckExact(value) || bl_source_of(recorder, value) != NULL)
        return bl_is_constant(recorder, value) && bl_specialize(recorder, value);
    for (Py_ssize_t index = 0; index < PyList_GET_SIZE(value); index++)
        if (!bl_is_constant(recorder, PyList_GET_ITEM(value, index)))
            return false;
    return bl_specialize(recorder, value);
}

BL_HANDLER(constants) {
    /* The polyfill only compares an address, which an export allows. */
    if (recorder->options->export != NULL && call->count == 2 &&
        bl_is_id(bl_source_of(recorder, call->arguments[1])))
        return bl_record_polyfill(recorder, call, rule->polyfill);
    for (Py_ssize_t index = 0; index < bl_call_total(call); index++)
        if (!is_plain_constant(recorder, call->arguments[index]) || holds_nan(call->arguments[index]))
            return bl_record_polyfill(recorder, call, rule->polyfill);
    return bl_call_pure(recorder, call);
}

static bool derives_from_scalar(PyObject *value) {
    return PyLong_Check(value) || PyFloat_Check(value) || PyUnicode_Check(value) || PyComplex_Check(value) ||
           PyBytes_Check(value) || PyByteArray_Check(value);
}

/* A slot that compares or does arithmetic looks at nothing but its operands' types and builtin values. */
static bool is_operator_slot(PyObject *callable) {
    if (!Py_IS_TYPE(callable, &PyWrapperDescr_Type))
        return false;
    const PyTypeObject *type = PyDescr_TYPE(callable);
    size_t offset = (size_t)((PyWrapperDescrObject *)callable)->d_base->offset;
    return offset == offsetof(PyTypeObject, tp_richcompare) || type == &PyLong_Type || type == &PyBool_Type ||
           type == &PyFloat_Type || type == &PyComplex_Type;
}

/* With no specification, a scalar's __format__ asks a subclass for its __str__. */
static bool may_call_own_str(bl_recorder *recorder, const bl_call *call) {
    if (strcmp(bl_callable_name(call->callable), "__format__") != 0)
        return false;
    PyObject *method = bl_lookup(recorder, Py_TYPE(call->arguments[0]), "__str__");
    return method == NULL || !bl_is_atom(method);
}

BL_HANDLER(scalar_method) {
    bool is_operator = is_operator_slot(call->callable), has_member = false;
    /* For an operand of an unrelated type, the answer is NotImplemented whatever the values. */
    if (is_operator && bl_call_takes(call, 2, 2) && !is_simple(call->arguments[1]) &&
        (!derives_from_scalar(call->arguments[1]) ||
         (bl_is_numpy_number(call->arguments[1]) && PyLong_Check(call->arguments[0]))) &&
        !PyObject_TypeCheck(call->arguments[1], PyDescr_TYPE(call->callable))) {
        (void)bl_type_of(recorder, call->arguments[1]);
        return bl_step_of(bl_call_run(call));
    }
    /* A member of an IntEnum or a StrEnum is as constant as its identity. */
    for (Py_ssize_t index = 0; index < call->count && (index == 0 || is_operator); index++) {
        PyObject *argument = call->arguments[index];
        if (is_simple(argument) || !derives_from_scalar(argument))
            continue;
        if (bl_use_as_key(recorder, argument) != BL_KEY_CONSTANT)
            return bl_stop(recorder, BL_REASON_UNKNOWN_OBJECT, "%s", Py_TYPE(argument)->tp_name);
        has_member = true;
    }
    if (!has_member)
        return bl_call_pure(recorder, call);
    if (may_call_own_str(recorder, call))
        return bl_record_polyfill(recorder, call, ".text:object_format");
    for (Py_ssize_t index = 0; index < bl_call_total(call); index++)
        if (!bl_specialize(recorder, call->arguments[index]) &&
            !(derives_from_scalar(call->arguments[index]) && (index == 0 || is_operator)))
            return bl_stop(recorder, BL_REASON_UNKNOWN_OBJECT, "%s",
                           Py_TYPE(call->arguments[index])->tp_name);
    return bl_step_of(bl_call_run(call));
}

static bl_step negate_if(bool negates, bl_step step) {
    if (negates && step.kind == BL_STEP_VALUE)
        Py_SETREF(step.value, PyBool_FromLong(step.value == Py_False));
    return step;
}

BL_HANDLER(is) {
    if (!bl_call_takes(call, 2, 2))
        return bl_split_at_call(recorder, call);
    return negate_if(rule->negates, bl_record_identity(recorder, call->arguments[0], call->arguments[1]));
}

BL_HANDLER(truth) {
    if (!bl_call_takes(call, 1, 1))
        return call->count == 0 ? bl_call_pure(recorder, call) : bl_split_at_call(recorder, call);
    PyObject *value = call->arguments[0];
    PyTypeObject *type = bl_type_of(recorder, value);
    bool negates = rule->negates;
    if (value == Py_True || value == Py_False || value == Py_None)
        return bl_step_of_bool((value == Py_True) != negates);
    /* bool(NotImplemented) warns. */
    if (value == Py_NotImplemented)
        return bl_split_at_call(recorder, call);
    if (is_simple(value))
        return negate_if(negates,
                         bl_call_pure(recorder, &(bl_call){bl_object_at("operator:truth"), &value, 1, NULL}));
    if (type == &PyList_Type || type == &PyTuple_Type || type == &PyDict_Type || type == &PyODict_Type)
        return negate_if(negates, bl_read_truth(recorder, value));
    PyObject *method = bl_lookup(recorder, type, "__bool__");
    if (method == NULL && bl_lookup(recorder, type, "__len__") == NULL)
        return bl_step_of_bool(!negates);
    /* Skipping the polyfill puts the break at the user's branch, so each arm gets its own cache position. */
    if (method != NULL && bl_torch_is_tensor(value) && bl_is_atom(method) &&
        recorder->modes.modes.count == 0 &&
        ((PyObject *)type == bl_object_at("torch:Tensor") ||
         (PyObject *)type == bl_object_at("torch.nn:Parameter")))
        return negate_if(negates, bl_record_function(recorder, method, &value, 1));
    return bl_record_function(recorder, bl_object_at(negates ? ".operators:falsity" : ".operators:truth"),
                              &value, 1);
}

BL_HANDLER(type) {
    if (!bl_call_takes(call, 1, 1))
        return bl_stop(recorder, BL_REASON_UNKNOWN_INSTRUCTION, "type() makes a class");
    return bl_step_borrowing((PyObject *)bl_type_of(recorder, call->arguments[0]));
}

typedef enum answer { NO, YES, UNKNOWN } answer;

static answer instance_answer(bl_recorder *recorder, PyObject *value, PyObject *class) {
    PyTypeObject *type = bl_type_of(recorder, value);
    if ((PyObject *)type == class)
        return YES;
    if (!PyType_Check(class) || bl_lookup(recorder, Py_TYPE(class), "__instancecheck__") !=
                                    bl_object_at("builtins:type.__instancecheck__"))
        return UNKNOWN;
    if (bl_is_subtype(recorder, type, (PyTypeObject *)class))
        return YES;
    /* isinstance also consults `value.__class__`, which an object can override. */
    PyObject *claim = bl_lookup(recorder, type, "__class__"),
             *getter = bl_lookup(recorder, type, "__getattribute__");
    bool has_plain_class = claim == _PyType_Lookup(&PyBaseObject_Type, bl_name("__class__")) &&
                           getter != NULL && Py_IS_TYPE(getter, &PyWrapperDescr_Type) &&
                           bl_rule_of(getter) != NULL;
    return has_plain_class ? NO : UNKNOWN;
}

BL_HANDLER(isinstance) {
    if (!bl_call_takes(call, 2, 2))
        return bl_split_at_call(recorder, call);
    PyObject *value = call->arguments[0], *classes = call->arguments[1];
    answer result = NO;
    if (bl_type_of(recorder, classes) != &PyTuple_Type)
        result = instance_answer(recorder, value, classes);
    else
        for (Py_ssize_t index = 0; result == NO && index < bl_specialize_length(recorder, classes); index++)
            result = instance_answer(recorder, value, bl_read_item(recorder, classes, index));
    return result == UNKNOWN ? bl_record_polyfill(recorder, call, rule->polyfill)
                             : bl_step_of_bool(result == YES);
}

BL_HANDLER(subclass_check) {
    if (!bl_call_takes(call, 2, 2) || !PyType_Check(call->arguments[1]))
        return bl_split_at_call(recorder, call);
    return bl_step_of_bool(
        bl_is_subtype(recorder, (PyTypeObject *)call->arguments[1], (PyTypeObject *)call->arguments[0]));
}

BL_HANDLER(callable) {
    if (!bl_call_takes(call, 1, 1))
        return bl_split_at_call(recorder, call);
    return bl_step_of_bool(bl_lookup(recorder, bl_type_of(recorder, call->arguments[0]), "__call__") != NULL);
}

BL_HANDLER(id) {
    if (!bl_call_takes(call, 1, 1) || bl_is_deferred(recorder, call->arguments[0]))
        return bl_split_at_call(recorder, call);
    PyObject *object = call->arguments[0];
    if (bl_source_of(recorder, object) != NULL || bl_is_constant(recorder, object))
        return bl_read_call(recorder, call->callable, &object, 1);
    return bl_defer(recorder, call->callable, &object, 1, bl_call_run(call));
}

BL_HANDLER(new) {
    if (call->count == 0 || !PyType_Check(call->arguments[0]))
        return bl_split_at_call(recorder, call);
    PyTypeObject *class = (PyTypeObject *)call->arguments[0];
    /* These two share their __new__ with many types that the recorder knows nothing of. */
    if (call->callable != bl_object_at("builtins:list.__new__") &&
        call->callable != bl_object_at("builtins:property.__new__") &&
        ((PyTypeObject *)PyCFunction_GET_SELF(call->callable))->tp_new == PyType_GenericNew)
        return bl_stop_at_unknown(recorder, call);
    /* Its finalizer would have to run at the right moment of every cached call. */
    if (bl_lookup(recorder, class, "__del__") != NULL)
        return bl_stop(recorder, BL_REASON_FINALIZER, "a %s", class->tp_name);
    /* These decide whether object.__new__ raises. */
    (void)bl_lookup(recorder, class, "__abstractmethods__");
    (void)bl_lookup(recorder, class, "__init__");
    (void)bl_lookup(recorder, class, "__new__");
    return bl_record_usage(recorder, call, rule->usage);
}

BL_HANDLER(construct) {
    PyTypeObject *class = (PyTypeObject *)call->arguments[0];
    if (!PyType_HasFeature(class, Py_TPFLAGS_IMMUTABLETYPE))
        return bl_record_polyfill(recorder, call, rule->polyfill);
    bl_call direct = {(PyObject *)class, call->arguments + 1, call->count - 1, call->keyword_names};
    if (bl_rule_of((PyObject *)class) != NULL)
        return bl_record_call(recorder, &direct);
    if (!PyExceptionClass_Check(class))
        return bl_stop_at_unknown(recorder, &direct);
    /* Only the exceptions with state of their own look at their arguments. */
    bool only_stores = class->tp_basicsize <= (Py_ssize_t)sizeof(PyStopIterationObject) ||
                       (PyObject *)class == PyExc_AttributeError || (PyObject *)class == PyExc_ImportError;
    if (!only_stores)
        for (Py_ssize_t index = 0; index < bl_call_total(&direct); index++)
            if (!bl_specialize(recorder, direct.arguments[index]))
                return bl_stop(recorder, BL_REASON_EXCEPTION, "%s", class->tp_name);
    bl_mark_safe_point(recorder);
    return bl_step_of(bl_call_run(&direct));
}

/* The function of a cache that its rule says it does not need, or NULL. */
static PyObject *uncached_function(bl_recorder *recorder, PyObject *cache) {
    PyObject *function = ((bl_function_cache *)cache)->function;
    bl_bytecode *bytecode = PyFunction_Check(function) ? bl_decode_function(function) : NULL;
    const bl_rule *rule = bytecode != NULL ? bl_rule_of_function(function, bytecode) : NULL;
    return rule != NULL && rule->needs_no_cache
               ? bl_read_field(recorder, cache, offsetof(bl_function_cache, function))
               : NULL;
}

/* Replaces an argument with an equal one that a check can look up. */
static bool prepare_cache_key(bl_recorder *recorder, PyObject *cache, PyObject **argument) {
    if ((PyObject *)Py_TYPE(*argument) == bl_object_at("torch:Size")) {
        /* A tuple stands for it, unless this cache tells types apart. */
        bl_specialize_identity(recorder, cache);
        bool is_alike = !((bl_function_cache *)cache)->is_typed && bl_track_elements(recorder, *argument);
        PyObject *tuple = is_alike ? bl_contents_of(*argument) : NULL;
        if (tuple == NULL) {
            bl_clear_own_error();
            return false;
        }
        Py_SETREF(*argument, tuple);
    }
    const bl_source *changing = bl_changing_key(recorder, *argument);
    if (changing != NULL)
        Py_SETREF(*argument, Py_NewRef(changing->traced));
    return changing != NULL || bl_use_as_key(recorder, *argument) <= BL_KEY_OUTSIDE;
}

/* A cached call only ever repeats a hit: the check looks the result up, and an effect counts the hit. */
BL_HANDLER(cached_call) {
    bl_call inner = {call->arguments[0], call->arguments + 1, call->count - 1, call->keyword_names};
    PyObject *function = uncached_function(recorder, inner.callable);
    if (function != NULL)
        return bl_record_prepended(recorder, &inner, function, NULL, 0);
    bl_owned_call query;
    PyObject *first[] = {inner.callable, inner.keyword_names != NULL ? inner.keyword_names : Py_None};
    if (bl_call_prepend(&inner, bl_object_at("brushless._native:cached_result"), first, 2, &query) < 0)
        return bl_step_of(NULL);
    bool has_keys = bl_source_of(recorder, inner.callable) != NULL;
    PyObject **arguments = PySequence_Fast_ITEMS(query.values) + BL_COUNT_OF(first);
    for (Py_ssize_t index = 0; has_keys && index < bl_call_total(&inner); index++)
        has_keys = prepare_cache_key(recorder, inner.callable, &arguments[index]);
    bl_step step = has_keys ? bl_read_call(recorder, query.call.callable, query.call.arguments,
                                           (int)bl_call_total(&query.call))
                            : bl_split_at_call(recorder, call);
    bl_owned_call_release(&query);
    if (step.kind != BL_STEP_VALUE)
        return step;
    if (step.value == BL_MISSING) {
        Py_DECREF(step.value);
        return bl_stop(recorder, BL_REASON_UNRECORDED, "filling the cache of %s",
                       bl_object_name(recorder, inner.callable));
    }
    Py_XDECREF(bl_call_run(&inner));
    bl_add_call_effect(recorder, &inner);
    return step;
}

/* deepcopy would look a scalar up by its id, which no guard can follow. A dtype is its own copy too. */
BL_HANDLER(copy) {
    PyObject *value = call->count > 0 ? call->arguments[0] : NULL;
    /* A tensor copies itself at a split, after which the memo's keys would be guarded. */
    if (bl_call_takes(call, 1, 1) && bl_torch_is_tensor(value))
        return bl_split_at_call(recorder, call);
    return value != NULL && (bl_is_scalar(value) || (PyObject *)Py_TYPE(value) == bl_object_at("torch:dtype"))
               ? bl_step_borrowing(value)
               : bl_record_entry(recorder, call);
}

BL_HANDLER(handled_exception) {
    return bl_handles_no_outside_exception(recorder) ? bl_step_of(bl_call_run(call))
                                                     : bl_split_at_call(recorder, call);
}

BL_HANDLER(globals) {
    const bl_activation *caller = bl_interpreter_top(recorder->interpreter);
    if (!bl_call_takes(call, 0, 0) || caller->bytecode->kind == BL_POLYFILL_CODE)
        return bl_split_at_call(recorder, call);
    return bl_step_borrowing(bl_read_field(recorder, (PyObject *)bl_frame_function(caller->frame),
                                           offsetof(PyFunctionObject, func_globals)));
}

/* Whether a dict's entry, which the segment has read and not written, holds the referent. */
static bool is_held_by_entry(const bl_recorder *recorder, const bl_call *call) {
    PyObject *referent = bl_call_takes(call, 1, 1) ? bl_call_run(call) : NULL;
    const bl_source *source = bl_source_of(recorder, referent);
    Py_XDECREF(referent);
    return source != NULL && source->fetch == BL_FETCH_ENTRY && !source->parent->contents.is_written;
}

/* A check may follow a weak reference only if the segment cannot have killed its referent. That holds for
 * the first segment of a call, until it writes, and for such referents as a recurrent layer's weights. */
BL_HANDLER(weak_reference) {
    bool may_have_dropped =
        (recorder->entry_depth > 0 || recorder->effects.count > 0) && !is_held_by_entry(recorder, call);
    return may_have_dropped ? bl_split_at_call(recorder, call) : bl_handle_read(recorder, call, rule);
}

BL_HANDLER(first_argument) {
    return bl_call_takes(call, 1, 1) ? bl_step_borrowing(call->arguments[0])
                                     : bl_split_at_call(recorder, call);
}
