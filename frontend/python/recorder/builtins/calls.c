#include "frontend/python/recorder/builtins/calls.h"

#include "frontend/python/recorder/builtins/attributes.h"
#include "frontend/python/recorder/builtins/numpy_calls.h"
#include "frontend/python/recorder/builtins/torch_calls.h"
#include "frontend/python/recorder/builtins/wrapper.h"
#include "frontend/python/recorder/core/arithmetic.h"
#include "frontend/python/recorder/core/containers.h"
#include "frontend/python/recorder/core/interruption.h"
#include "frontend/python/recorder/core/names.h"
#include "frontend/python/recorder/core/sharing.h"
#include "frontend/python/recorder/core/sources.h"
#include "frontend/python/recorder/core/stops.h"
#include "frontend/python/torch/abi/api.h"

/* An object can be its own __call__. */
enum { MAX_HANDLER_DEPTH = 40 };

BL_HANDLER(unrecorded) {
    return bl_stop_at(recorder, BL_REASON_UNRECORDED,
                      rule->is_intrinsic && call->count > 0 ? call->arguments[0] : call->callable);
}

BL_HANDLER(unknown) {
    return bl_stop_at_unknown(recorder, call);
}

/* The generator is shared and is never rewound, so each draw runs in its place. */
BL_HANDLER(draw) {
    return bl_stop_at(recorder, BL_REASON_RANDOM_DRAW, call->callable);
}

bl_step bl_record_polyfill(bl_recorder *recorder, const bl_call *call, const char *path) {
    return bl_record_prepended(recorder, call, bl_object_at(path), &call->callable, 1);
}

BL_HANDLER(polyfill) {
    return bl_record_polyfill(recorder, call, rule->polyfill);
}

BL_HANDLER(pure) {
    return bl_call_pure(recorder, call);
}

BL_HANDLER(purely) {
    if (call->count == 0 || !bl_is_atom(call->arguments[0]))
        return bl_split_at_call(recorder, call);
    return bl_call_pure(
        recorder, &(bl_call){call->arguments[0], call->arguments + 1, call->count - 1, call->keyword_names});
}

BL_HANDLER(read) {
    PyObject **dict = call->count > 0 ? _PyObject_GetDictPtr(call->arguments[0]) : NULL;
    const bl_source *attributes = dict != NULL ? bl_source_of(recorder, *dict) : NULL;
    if (bl_call_keyword_count(call) > 0 || (attributes != NULL && attributes->contents.is_written))
        return bl_split_at_call(recorder, call);
    return bl_read_call(recorder, call->callable, call->arguments, (int)call->count);
}

bl_step bl_record_function(bl_recorder *recorder, PyObject *function, PyObject *const *arguments,
                           Py_ssize_t count) {
    return function != NULL ? bl_record_call(recorder, &(bl_call){function, arguments, count, NULL})
                            : bl_step_of(NULL);
}

bl_step bl_record_prepended(bl_recorder *recorder, const bl_call *call, PyObject *callable,
                            PyObject *const *first, Py_ssize_t first_count) {
    bl_owned_call longer;
    if (callable == NULL || bl_call_prepend(call, callable, first, first_count, &longer) < 0)
        return bl_step_of(NULL);
    bl_step step = bl_record_call(recorder, &longer.call);
    bl_owned_call_release(&longer);
    return step;
}

bl_step bl_record_unpacked(bl_recorder *recorder, PyObject *callable, PyObject *arguments,
                           PyObject *keywords) {
    PyTypeObject *type = bl_type_of(recorder, arguments);
    if (type != &PyTuple_Type && type != &PyList_Type) {
        if (bl_lookup(recorder, type, "__iter__") == NULL && bl_lookup(recorder, type, "__getitem__") == NULL)
            return bl_stop(recorder, BL_REASON_EXCEPTION, "a * argument that is not iterable");
        return bl_record_function(recorder, bl_object_at(".objects:call_unpacked"),
                                  (PyObject *[]){callable, arguments, keywords != NULL ? keywords : Py_None},
                                  3);
    }
    if (!bl_track_elements(recorder, arguments) ||
        (keywords != NULL && (!bl_track_elements(recorder, keywords) || !bl_has_only_text_keys(keywords))))
        return bl_stop(recorder, BL_REASON_UNRECORDED, "a call with unusual * or ** arguments");
    bl_owned_call call;
    if (bl_call_unpack(callable, arguments, keywords, &call) < 0)
        return bl_step_of(NULL);
    bl_step step = bl_record_call(recorder, &call.call);
    bl_owned_call_release(&call);
    return step;
}

static PyObject *read_default(void *context, PyFunctionObject *function, Py_ssize_t index, PyObject *name) {
    bl_recorder *recorder = context;
    size_t offset =
        index == 0 ? offsetof(PyFunctionObject, func_kwdefaults) : offsetof(PyFunctionObject, func_defaults);
    PyObject *defaults = bl_read_field(recorder, (PyObject *)function, offset);
    if (defaults == NULL)
        return NULL;
    if (index == 0)
        return Py_XNewRef(bl_read_entry(recorder, defaults, name));
    index += bl_specialize_length(recorder, defaults);
    return index >= 0 ? Py_NewRef(bl_read_item(recorder, defaults, index)) : NULL;
}

static bl_step enter(bl_recorder *recorder, const bl_call *call, const bl_bytecode *bytecode) {
    bool is_polyfill = bytecode->kind == BL_POLYFILL_CODE;
    /* Gives each of its cells a source. */
    if (!is_polyfill && PyFunction_GET_CLOSURE(call->callable) != NULL)
        (void)bl_track_elements(
            recorder, bl_read_field(recorder, call->callable, offsetof(PyFunctionObject, func_closure)));
    if (recorder->interpreter->thread->coroutine_origin_tracking_depth > 0)
        return bl_split_at_call(recorder, call);
    PyObject *owner = bl_bind(call, bytecode, is_polyfill ? bl_read_default : read_default, recorder);
    if (owner == NULL && !PyErr_Occurred())
        return bl_stop_at(recorder, BL_REASON_EXCEPTION, call->callable);
    if (owner != NULL && PyCoro_CheckExact(owner))
        bl_time_finalizer(recorder, owner);
    return bl_step_entering(owner);
}

static bl_bytecode *read_bytecode(bl_recorder *recorder, PyObject *function) {
    if (bl_source_of(recorder, function) != NULL)
        (void)bl_read_field(recorder, function, offsetof(PyFunctionObject, func_code));
    return bl_decode_function(function);
}

bl_step bl_record_entry(bl_recorder *recorder, const bl_call *call) {
    const bl_bytecode *bytecode = read_bytecode(recorder, call->callable);
    return bytecode != NULL ? enter(recorder, call, bytecode) : bl_stop_at_unknown(recorder, call);
}

BL_HANDLER(enter) {
    return bl_record_entry(recorder, call);
}

BL_HANDLER(entered) {
    if (call->count == 0 || bl_type_of(recorder, call->arguments[0]) != &PyFunction_Type)
        return bl_split_at_call(recorder, call);
    return bl_record_entry(
        recorder, &(bl_call){call->arguments[0], call->arguments + 1, call->count - 1, call->keyword_names});
}

static bl_step call_torch(bl_recorder *recorder, const bl_call *call, bl_torch_callable kind) {
    if (kind == BL_TORCH_OPERATOR && bl_part_ends_before_call(recorder))
        return bl_stop(recorder, BL_REASON_LONG_WORK, "%s", "");
    return kind == BL_TORCH_OPERATOR && bl_must_publish_update(recorder)
               ? bl_stop(recorder, BL_REASON_SHARED_STATE, "%s", recorder->updated_name)
               : bl_record_torch_call(recorder, call, kind);
}

BL_HANDLER(from_local) {
    if (call->count > 0 &&
        strcmp(bl_type_of(recorder, call->arguments[0])->tp_name, "AsyncCollectiveTensor") == 0)
        return bl_record_polyfill(recorder, call, rule->polyfill);
    return recorder->modes.modes.count == 0 ? call_torch(recorder, call, BL_TORCH_OPERATOR)
                                            : bl_record_entry(recorder, call);
}

BL_HANDLER(with_gradients) {
    return bl_is_grad_enabled() && recorder->modes.modes.count == 0
               ? bl_record_polyfill(recorder, call, rule->polyfill)
               : bl_record_entry(recorder, call);
}

BL_HANDLER(torch_operator) {
    return call_torch(recorder, call, BL_TORCH_OPERATOR);
}

static bl_step call_python_function(bl_recorder *recorder, const bl_call *call) {
    bl_bytecode *bytecode = read_bytecode(recorder, call->callable);
    if (bytecode == NULL)
        return bl_stop(recorder, BL_REASON_UNKNOWN_INSTRUCTION, "the call of %s",
                       bl_qualified_name(recorder, call->callable));
    const bl_rule *rule = bl_rule_of_function(call->callable, bytecode);
    if (rule == NULL && recorder->modes.modes.count == 0 &&
        bl_torch_classify(call->callable) == BL_TORCH_OPERATOR)
        return call_torch(recorder, call, BL_TORCH_OPERATOR);
    return rule != NULL ? rule->handle(recorder, call, rule) : enter(recorder, call, bytecode);
}

static bl_step call_bound_builtin(bl_recorder *recorder, const bl_call *call, PyObject *descriptor,
                                  PyObject *receiver) {
    PyObject *method = call->callable;
    if (bl_source_of(recorder, method) != NULL) {
        bl_step guarded = bl_read_call(recorder, bl_object_at("brushless._native:descriptor_of"), &method, 1);
        if (guarded.kind != BL_STEP_VALUE)
            return guarded;
        Py_DECREF(guarded.value);
        receiver = bl_read_field(recorder, method,
                                 PyCFunction_Check(method) ? offsetof(PyCFunctionObject, m_self)
                                                           : offsetof(bl_bound_slot, receiver));
    }
    return bl_record_prepended(recorder, call, descriptor, &receiver, 1);
}

/* Checked here once, so that a handler may assume that its receiver has the right type. */
static bool has_fit_receiver(bl_recorder *recorder, const bl_call *call) {
    if (!Py_IS_TYPE(call->callable, &PyMethodDescr_Type) && !Py_IS_TYPE(call->callable, &PyWrapperDescr_Type))
        return true;
    return call->count > 0 &&
           PyType_IsSubtype(bl_type_of(recorder, call->arguments[0]), PyDescr_TYPE(call->callable));
}

/* By name, since NumPy imports its generators only when they are first used. */
static bool is_numpy_draw(bl_recorder *recorder, const bl_call *call) {
    const char *class = call->count > 0 ? Py_TYPE(call->arguments[0])->tp_name : "";
    return strncmp(class, "numpy.random.", strlen("numpy.random.")) == 0 &&
           strstr(bl_qualified_name(recorder, call->callable), strrchr(class, '.') + 1) != NULL;
}

static bl_step call_object(bl_recorder *recorder, const bl_call *call) {
    PyObject *callable = call->callable;
    PyObject *method = bl_lookup(recorder, Py_TYPE(callable), "__call__");
    if (method == NULL)
        return bl_stop_at(recorder, BL_REASON_EXCEPTION, callable);
    /* repr() and str() of an unknown object are splits, so that they are allowed under fullgraph. */
    if (Py_IS_TYPE(callable, &PyWrapperDescr_Type) && (strcmp(bl_callable_name(callable), "__repr__") == 0 ||
                                                       strcmp(bl_callable_name(callable), "__str__") == 0))
        return bl_split_at_call(recorder, call);
    if (Py_IS_TYPE(method, &PyWrapperDescr_Type) && bl_rule_of(method) == NULL)
        return is_numpy_draw(recorder, call) ? bl_handle_draw(recorder, call, NULL)
                                             : bl_stop_at_unknown(recorder, call);
    return bl_call_special(recorder, method, callable, call);
}

static bl_step dispatch(bl_recorder *recorder, const bl_call *call) {
    PyObject *callable = call->callable;
    PyTypeObject *type = bl_type_of(recorder, callable);
    if (type == &PyFunction_Type && !bl_is_numpy_function(callable))
        return call_python_function(recorder, call);
    if (type == &PyMethod_Type) {
        PyObject *function = bl_read_field(recorder, callable, offsetof(PyMethodObject, im_func));
        PyObject *receiver = bl_read_field(recorder, callable, offsetof(PyMethodObject, im_self));
        return bl_record_prepended(recorder, call, function, &receiver, 1);
    }
    if ((PyObject *)type == bl_object_at("brushless._native:Compiled"))
        return bl_record_prepended(recorder, call,
                                   bl_read_field(recorder, callable, offsetof(bl_wrapper, target)), NULL, 0);
    if ((PyObject *)type == bl_object_at("brushless._native:Disabled"))
        return bl_stop_at(recorder, BL_REASON_DISABLED, ((bl_wrapper *)callable)->target);
    PyObject *receiver, *descriptor = bl_unbind(callable, &receiver);
    if (descriptor != NULL)
        return call_bound_builtin(recorder, call, descriptor, receiver);
    if (!has_fit_receiver(recorder, call))
        return bl_stop_at(recorder, BL_REASON_EXCEPTION, callable);
    if (bl_is_numpy_function(callable))
        return bl_record_numpy_call(recorder, call);
    const bl_rule *rule = bl_rule_of(callable);
    /* A module that is imported afresh has new function objects, and polyfills know the first ones. */
    if (rule != NULL && strncmp(rule->path, "operator:", strlen("operator:")) == 0 &&
        type == &PyCFunction_Type)
        return rule->handle(
            recorder, &(bl_call){bl_object_at(rule->path), call->arguments, call->count, call->keyword_names},
            rule);
    if (rule != NULL)
        return rule->handle(recorder, call, rule);
    bl_torch_callable kind = bl_classify_torch_callable(recorder, callable);
    return kind != BL_TORCH_UNKNOWN ? call_torch(recorder, call, kind) : call_object(recorder, call);
}

bl_step bl_record_call(bl_recorder *recorder, const bl_call *call) {
    if (recorder->call_depth == MAX_HANDLER_DEPTH)
        return bl_split_at_call(recorder, call);
    recorder->call_depth++;
    bl_step step = dispatch(recorder, call);
    recorder->call_depth--;
    return step;
}
