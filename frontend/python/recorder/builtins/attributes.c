#include "frontend/python/recorder/builtins/attributes.h"

#include <structmember.h>

#include "frontend/python/recorder/builtins/numpy_calls.h"
#include "frontend/python/recorder/builtins/torch_calls.h"
#include "frontend/python/recorder/core/containers.h"
#include "frontend/python/recorder/core/effects.h"
#include "frontend/python/recorder/core/frames.h"
#include "frontend/python/recorder/core/names.h"
#include "frontend/python/recorder/core/sources.h"
#include "frontend/python/recorder/core/stops.h"
#include "frontend/python/recorder/core/values.h"

static bl_step stop_at_attribute(bl_recorder *recorder, PyObject *object, PyObject *name) {
    return bl_stop(recorder, BL_REASON_UNKNOWN_OBJECT, "%s.%s", Py_TYPE(object)->tp_name, bl_text_of(name));
}

/* Types whose C attributes are plain reads of state that only calls unknown to the recorder can change. */
static bool has_plain_getters(const PyTypeObject *type) {
    static const char *const paths[] = {
        "builtins:type",
        "builtins:int",
        "builtins:float",
        "builtins:complex",
        "builtins:range",
        "builtins:property",
        "builtins:classmethod",
        "builtins:staticmethod",
        "types:FunctionType",
        "types:CodeType",
        "types:MethodType",
        "types:BuiltinFunctionType",
        "types:MethodWrapperType",
        "types:MethodDescriptorType",
        "types:WrapperDescriptorType",
        "types:GetSetDescriptorType",
        "types:MemberDescriptorType",
        "types:UnionType",
        "collections:deque",
        "torch:FloatTensor.__class__",
    };
    for (size_t index = 0; index < BL_COUNT_OF(paths); index++)
        if ((const PyObject *)type == bl_object_at(paths[index]))
            return true;
    return false;
}

static bool is_named(PyObject *descriptor, const char *name) {
    return bl_is_text(PyDescr_NAME(descriptor), name);
}

static bl_step get_by_c_getter(bl_recorder *recorder, PyObject *descriptor, PyObject *instance) {
    PyTypeObject *owner = PyDescr_TYPE(descriptor);
    if (owner == &PyBaseObject_Type)
        return bl_step_borrowing((PyObject *)Py_TYPE(instance));
    if (is_named(descriptor, "__dict__") && !PyType_Check(instance) && _PyObject_GetDictPtr(instance) != NULL)
        return bl_step_of(Py_XNewRef(bl_read_instance_dict(recorder, instance, true)));
    if (bl_torch_is_tensor(instance) && !is_named(descriptor, "__weakref__"))
        return bl_record_tensor_attribute(recorder, descriptor, instance, NULL);
    if (bl_numpy_kind_of(instance) != BL_NOT_NUMPY)
        return bl_record_numpy_attribute(recorder, descriptor, instance);
    PyObject *operands[] = {descriptor, instance}, *read = bl_object_at("brushless._native:read_descriptor");
    bool is_outside = bl_source_of(recorder, instance) != NULL;
    if (owner == &PyCell_Type) {
        PyObject *contents = bl_read_field(recorder, instance, offsetof(PyCellObject, ob_ref));
        return contents != NULL ? bl_step_borrowing(contents)
                                : bl_step_of(PyObject_Vectorcall(read, operands, 2, NULL));
    }
    if (owner == &PyFunction_Type && !is_outside && is_named(descriptor, "__annotations__") &&
        bl_has_lazy_annotations(instance))
        return bl_stop(recorder, BL_REASON_UNRECORDED, "annotations are evaluated");
    bool is_plain =
        has_plain_getters(owner) ||
        (bl_is_generator(instance) && (is_named(descriptor, "gi_code") || is_named(descriptor, "cr_code"))) ||
        bl_torch_is_value(instance) ||
        (!is_outside && PyExceptionInstance_Check(instance) && bl_handles_no_outside_exception(recorder));
    if (!is_plain)
        return PyExceptionInstance_Check(instance)
                   ? bl_stop(recorder, BL_REASON_EXCEPTION, "%s", Py_TYPE(instance)->tp_name)
                   : stop_at_attribute(recorder, instance, PyDescr_NAME(descriptor));
    if (is_outside || PyType_Check(instance))
        return bl_read_call(recorder, read, operands, 2);
    return bl_step_of(PyObject_Vectorcall(read, operands, 2, NULL));
}

static bool holds_object(const PyMemberDef *member) {
    return member->type == T_OBJECT || member->type == T_OBJECT_EX;
}

static bl_step get_member(bl_recorder *recorder, PyObject *descriptor, PyObject *instance) {
    const PyMemberDef *member = ((PyMemberDescrObject *)descriptor)->d_member;
    if (PyTraceBack_Check(instance))
        return bl_stop(recorder, BL_REASON_EXCEPTION, "a traceback is read");
    if (!holds_object(member))
        return get_by_c_getter(recorder, descriptor, instance);
    /* Only classes and modules are atoms that can change. */
    bool is_frozen = bl_is_atom(instance) && !PyType_Check(instance) && !PyModule_Check(instance);
    PyObject *value = is_frozen ? NULL : bl_read_field(recorder, instance, (size_t)member->offset);
    return value != NULL ? bl_step_borrowing(value)
                         : bl_step_of(PyMemberDescr_Type.tp_descr_get(descriptor, instance, NULL));
}

/* Reads a C member such as a property's `fget`. Borrowed. */
static PyObject *read_member(bl_recorder *recorder, PyObject *object, PyTypeObject *type, const char *name) {
    const PyMemberDescrObject *member = (PyMemberDescrObject *)_PyType_Lookup(type, bl_name(name));
    return bl_read_field(recorder, object, (size_t)member->d_member->offset);
}

static bl_step get_tuple_field(bl_recorder *recorder, PyObject *descriptor, PyObject *instance) {
    bl_specialize_identity(recorder, descriptor);
    Py_ssize_t index = ((bl_tuple_getter *)descriptor)->index;
    if (!PyTuple_Check(instance) || index < 0 || index >= bl_specialize_length(recorder, instance))
        return bl_stop(recorder, BL_REASON_EXCEPTION, "an attribute of %s",
                       bl_object_name(recorder, instance));
    return bl_step_borrowing(bl_read_item(recorder, instance, index));
}

/* `getter` is the __get__ slot of a C type. */
static bl_step get_by_slot(bl_recorder *recorder, PyObject *getter, PyObject *descriptor, PyObject *instance,
                           PyTypeObject *owner) {
    PyTypeObject *kind = PyDescr_TYPE(getter);
    if (kind == &PyStaticMethod_Type)
        return bl_step_borrowing(read_member(recorder, descriptor, kind, "__func__"));
    if (kind == &PyInstanceMethod_Type) {
        PyObject *function = read_member(recorder, descriptor, kind, "__func__");
        return instance != NULL ? bl_step_of(PyMethod_New(function, instance)) : bl_step_borrowing(function);
    }
    if (kind == &PyClassMethod_Type) {
        PyObject *function = read_member(recorder, descriptor, kind, "__func__");
        if (!BL_CLASSMETHOD_CHAINS || bl_lookup(recorder, bl_type_of(recorder, function), "__get__") == NULL)
            return bl_step_of(PyMethod_New(function, (PyObject *)owner));
        return bl_get_through(recorder, function, (PyObject *)owner, owner);
    }
    if (instance == NULL && kind != &PyClassMethodDescr_Type &&
        PyType_HasFeature(kind, Py_TPFLAGS_IMMUTABLETYPE))
        return bl_step_borrowing(descriptor);
    if (kind == &PyProperty_Type) {
        PyObject *function = read_member(recorder, descriptor, kind, "fget");
        return function != NULL ? bl_record_function(recorder, function, &instance, 1)
                                : bl_stop(recorder, BL_REASON_EXCEPTION, "a property with no getter");
    }
    if (kind == &PyMemberDescr_Type || kind == &PyGetSetDescr_Type) {
        if (!PyObject_TypeCheck(instance, PyDescr_TYPE(descriptor)))
            return bl_stop(recorder, BL_REASON_EXCEPTION, "an attribute of %s",
                           bl_object_name(recorder, instance));
        return kind == &PyMemberDescr_Type ? get_member(recorder, descriptor, instance)
                                           : get_by_c_getter(recorder, descriptor, instance);
    }
    if ((PyObject *)kind == bl_object_at("_collections:_tuplegetter") && instance != NULL)
        return get_tuple_field(recorder, descriptor, instance);
    /* These only pair the descriptor with the instance. */
    if (kind == &PyFunction_Type || kind == &PyMethodDescr_Type || kind == &PyWrapperDescr_Type ||
        kind == &PyClassMethodDescr_Type || kind == &PyMethod_Type ||
        strstr(kind->tp_name, "cython_function_or_method") != NULL ||
        (BL_PARTIAL_BINDS && (PyObject *)kind == bl_object_at("functools:partial")) ||
        (PyObject *)kind == bl_object_at("functools:_lru_cache_wrapper") ||
        (PyObject *)kind == bl_object_at("brushless._native:Compiled") ||
        (PyObject *)kind == bl_object_at("brushless._native:Disabled"))
        return bl_step_of(kind->tp_descr_get(descriptor, instance, (PyObject *)owner));
    return bl_stop(recorder, BL_REASON_UNKNOWN_OBJECT, "a descriptor of type %s", kind->tp_name);
}

bl_step bl_get_through(bl_recorder *recorder, PyObject *descriptor, PyObject *instance, PyTypeObject *owner) {
    PyObject *getter = bl_lookup(recorder, bl_type_of(recorder, descriptor), "__get__");
    if (getter == NULL)
        return bl_step_borrowing(descriptor);
    if (Py_IS_TYPE(getter, &PyWrapperDescr_Type) && PyObject_TypeCheck(descriptor, PyDescr_TYPE(getter)))
        return get_by_slot(recorder, getter, descriptor, instance, owner);
    return bl_record_function(
        recorder, getter,
        (PyObject *[]){descriptor, instance != NULL ? instance : Py_None, (PyObject *)owner}, 3);
}

BL_HANDLER(descriptor_get) {
    if (!bl_call_takes(call, 2, 3))
        return bl_split_at_call(recorder, call);
    PyObject *descriptor = call->arguments[0], *instance = call->arguments[1];
    PyObject *owner = call->count == 3 && call->arguments[2] != Py_None ? call->arguments[2] : NULL;
    if ((owner == NULL && instance == Py_None) || (owner != NULL && !PyType_Check(owner)))
        return bl_split_at_call(recorder, call);
    PyTypeObject *type = bl_type_of(recorder, instance);
    if (rule->is_intrinsic)
        return bl_get_through(recorder, descriptor, instance, type);
    return get_by_slot(recorder, call->callable, descriptor, instance != Py_None ? instance : NULL,
                       owner != NULL ? (PyTypeObject *)owner : type);
}

bl_step bl_call_special(bl_recorder *recorder, PyObject *method, PyObject *receiver, const bl_call *call) {
    if (PyType_HasFeature(bl_type_of(recorder, method), Py_TPFLAGS_METHOD_DESCRIPTOR))
        return bl_record_prepended(recorder, call, method, &receiver, 1);
    bl_step bound = bl_get_through(recorder, method, receiver, Py_TYPE(receiver));
    if (bound.kind != BL_STEP_VALUE && bound.kind != BL_STEP_ENTER)
        return bound;
    bl_step step = bound.kind == BL_STEP_VALUE
                       ? bl_record_prepended(recorder, call, bound.value, NULL, 0)
                       : bl_record_prepended(recorder, call, bl_object_at(".objects:call_through"),
                                             (PyObject *[]){method, receiver}, 2);
    Py_DECREF(bound.value);
    return step;
}

static bool is_data_descriptor(bl_recorder *recorder, PyObject *descriptor) {
    PyTypeObject *type = bl_type_of(recorder, descriptor);
    return bl_lookup(recorder, type, "__set__") != NULL || bl_lookup(recorder, type, "__delete__") != NULL;
}

static bool overrides_instance(bl_recorder *recorder, PyObject *descriptor) {
    return descriptor != NULL && is_data_descriptor(recorder, descriptor) &&
           bl_lookup(recorder, Py_TYPE(descriptor), "__get__") != NULL;
}

/* The specialized name of a call that takes a receiver, a name and `extra` more arguments, or NULL. */
static PyObject *name_in(bl_recorder *recorder, const bl_call *call, Py_ssize_t extra) {
    return bl_call_takes(call, 2, 2 + extra) ? bl_specialize_name(recorder, call->arguments[1]) : NULL;
}

/* Every lookup has been guarded to miss, so CPython's slot runs nothing but its own error. */
static bl_step raise_absent(const bl_call *call) {
    return bl_step_of(bl_call_run(call));
}

/* BL_STEP_VALUE with no value if the attribute is absent. */
static bl_step find_attribute(bl_recorder *recorder, PyObject *object, PyObject *name, PyObject *dict) {
    PyObject *descriptor = bl_read_type_entry(recorder, Py_TYPE(object), name, NULL);
    if (!overrides_instance(recorder, descriptor)) {
        if (dict == NULL)
            dict = bl_read_instance_dict(recorder, object, false);
        PyObject *value = dict != NULL ? bl_read_entry(recorder, dict, name) : NULL;
        if (value != NULL || descriptor == NULL)
            return bl_step_borrowing(value);
    }
    return bl_get_through(recorder, descriptor, object, Py_TYPE(object));
}

static bool is_absent(bl_step step) {
    return step.kind == BL_STEP_VALUE && step.value == NULL;
}

BL_HANDLER(object_getattribute) {
    PyObject *name = name_in(recorder, call, 0);
    if (name == NULL)
        return bl_split_at_call(recorder, call);
    bl_step step = find_attribute(recorder, call->arguments[0], name, NULL);
    return is_absent(step) ? raise_absent(call) : step;
}

BL_HANDLER(local_getattribute) {
    PyObject *name = name_in(recorder, call, 0);
    if (name == NULL)
        return bl_split_at_call(recorder, call);
    bl_step dict =
        bl_read_call(recorder, call->callable, (PyObject *[]){call->arguments[0], bl_name("__dict__")}, 2);
    if (dict.kind != BL_STEP_VALUE || bl_is_text(name, "__dict__"))
        return dict;
    bl_step step = find_attribute(recorder, call->arguments[0], name, dict.value);
    Py_DECREF(dict.value);
    return is_absent(step) ? raise_absent(call) : step;
}

BL_HANDLER(module_getattribute) {
    PyObject *name = name_in(recorder, call, 0);
    if (name == NULL)
        return bl_split_at_call(recorder, call);
    PyObject *module = call->arguments[0];
    PyObject *dict = bl_read_field(recorder, module, (size_t)PyModule_Type.tp_dictoffset);
    bl_step step = find_attribute(recorder, module, name, dict);
    if (!is_absent(step))
        return step;
    PyObject *fallback = bl_read_entry(recorder, dict, bl_name("__getattr__"));
    return fallback != NULL ? bl_record_function(recorder, fallback, &name, 1) : raise_absent(call);
}

BL_HANDLER(type_getattribute) {
    PyObject *name = name_in(recorder, call, 0);
    if (name == NULL)
        return bl_split_at_call(recorder, call);
    PyObject *class = call->arguments[0];
    PyObject *of_metaclass = bl_read_type_entry(recorder, Py_TYPE(class), name, NULL);
    if (!overrides_instance(recorder, of_metaclass)) {
        PyObject *own = bl_read_type_entry(recorder, (PyTypeObject *)class, name, NULL);
        if (own != NULL)
            return bl_get_through(recorder, own, NULL, (PyTypeObject *)class);
    }
    return of_metaclass != NULL ? bl_get_through(recorder, of_metaclass, class, Py_TYPE(class))
                                : raise_absent(call);
}

BL_HANDLER(method_getattribute) {
    PyObject *name = name_in(recorder, call, 0);
    if (name == NULL)
        return bl_split_at_call(recorder, call);
    PyObject *method = call->arguments[0], *descriptor = _PyType_Lookup(&PyMethod_Type, name);
    /* The getter of __doc__ asks the function too. */
    if (descriptor != NULL && !bl_is_text(name, "__doc__"))
        return bl_get_through(recorder, descriptor, method, &PyMethod_Type);
    PyObject *function = bl_read_field(recorder, method, offsetof(PyMethodObject, im_func));
    return bl_record_function(recorder, bl_object_at("builtins:getattr"), (PyObject *[]){function, name}, 2);
}

BL_HANDLER(super_getattribute) {
    PyObject *name = name_in(recorder, call, 0);
    if (name == NULL)
        return bl_split_at_call(recorder, call);
    PyObject *proxy = call->arguments[0];
    PyObject *class = bl_read_field(recorder, proxy, offsetof(bl_super, class));
    PyObject *receiver = bl_read_field(recorder, proxy, offsetof(bl_super, receiver));
    PyTypeObject *start = (PyTypeObject *)bl_read_field(recorder, proxy, offsetof(bl_super, receiver_class));
    PyObject *found = start != NULL && !bl_is_text(name, "__class__")
                          ? bl_read_type_entry(recorder, start, name, class)
                          : NULL;
    if (found == NULL)
        return bl_handle_object_getattribute(recorder, call, rule);
    (void)bl_type_of(recorder, receiver);
    return bl_get_through(recorder, found, receiver != (PyObject *)start ? receiver : NULL, start);
}

static bool may_be_absent(bl_step step) {
    return step.kind == BL_STEP_ENTER ||
           (step.kind == BL_STEP_RAISED && PyErr_ExceptionMatches(PyExc_AttributeError));
}

static bl_step get_attribute(bl_recorder *recorder, PyObject *object, PyObject *name) {
    PyTypeObject *type = bl_type_of(recorder, object);
    bl_call with_name = {NULL, &name, 1, NULL};
    PyObject *getattribute = bl_lookup(recorder, type, "__getattribute__");
    if (getattribute == NULL)
        return stop_at_attribute(recorder, object, name);
    bl_step step = bl_call_special(recorder, getattribute, object, &with_name);
    if (!may_be_absent(step) || recorder->ran_outside)
        return step;
    PyObject *error_type, *error, *traceback;
    PyErr_Fetch(&error_type, &error, &traceback);
    PyObject *fallback = bl_lookup(recorder, type, "__getattr__");
    PyErr_Restore(error_type, error, traceback);
    if (fallback == NULL)
        return step;
    if (step.kind == BL_STEP_RAISED) {
        PyErr_Clear();
        return bl_call_special(recorder, fallback, object, &with_name);
    }
    /* Python code has yet to run, and a polyfill must be there to catch what it raises. */
    Py_DECREF(step.value);
    return bl_record_function(recorder, bl_object_at(".objects:attribute_or_fallback"),
                              (PyObject *[]){object, name}, 2);
}

BL_HANDLER(getattr) {
    bool is_test = rule->only_tests;
    PyObject *name = name_in(recorder, call, !is_test);
    if (name == NULL)
        return bl_split_at_call(recorder, call);
    bl_step step = get_attribute(recorder, call->arguments[0], name);
    if (!is_test && call->count == 2) {
        if (step.kind == BL_STEP_RAISED)
            bl_describe_attribute_error(call->arguments[0], name);
        return step;
    }
    if (step.kind == BL_STEP_ENTER) {
        Py_DECREF(step.value);
        return bl_record_polyfill(recorder, call,
                                  is_test ? ".objects:has_attribute" : ".objects:attribute_or_default");
    }
    if (may_be_absent(step)) {
        PyErr_Clear();
        return bl_step_borrowing(is_test ? Py_False : call->arguments[2]);
    }
    if (is_test && step.kind == BL_STEP_VALUE)
        Py_SETREF(step.value, Py_NewRef(Py_True));
    return step;
}

/* A polyfill turns a Python setter's result into None. */
static bl_step run_setter(bl_recorder *recorder, PyObject *setter, PyObject *const *arguments,
                          Py_ssize_t count) {
    return bl_record_prepended(recorder, &(bl_call){NULL, arguments, count, NULL},
                               bl_object_at(".objects:call_for_effect"), &setter, 1);
}

/* What functools.wraps sets. An exit copies all of these fields of a function. */
static bool is_description(PyObject *descriptor) {
    static const char *const names[] = {"__module__",      "__name__",     "__qualname__",   "__doc__",
                                        "__annotations__", "__annotate__", "__type_params__"};
    for (size_t index = 0; index < BL_COUNT_OF(names); index++)
        if (is_named(descriptor, names[index]))
            return true;
    return false;
}

static bl_step set_by_slot(bl_recorder *recorder, PyTypeObject *kind, PyObject *descriptor, PyObject *object,
                           PyObject *value) {
    if (kind == &PyProperty_Type) {
        PyObject *function = read_member(recorder, descriptor, kind, value != NULL ? "fset" : "fdel");
        return function != NULL
                   ? run_setter(recorder, function, (PyObject *[]){object, value}, value != NULL ? 2 : 1)
                   : bl_stop(recorder, BL_REASON_EXCEPTION, "a read-only property");
    }
    if ((kind != &PyMemberDescr_Type && kind != &PyGetSetDescr_Type) ||
        !PyObject_TypeCheck(object, PyDescr_TYPE(descriptor)))
        return bl_stop(recorder, BL_REASON_UNRECORDED, "a write through a %s", kind->tp_name);
    const PyMemberDef *member =
        kind == &PyMemberDescr_Type ? ((PyMemberDescrObject *)descriptor)->d_member : NULL;
    if (member != NULL && holds_object(member) && !(member->flags & READONLY) && !bl_is_atom(object) &&
        (value != NULL || bl_read_field(recorder, object, (size_t)member->offset) != NULL))
        return bl_write_field(recorder, object, (size_t)member->offset, value);
    if (value != NULL && bl_torch_is_tensor(object) && PyDescr_TYPE(descriptor) != &PyBaseObject_Type &&
        !is_named(descriptor, "__dict__"))
        return bl_record_tensor_attribute(recorder, descriptor, object, value);
    bool describes_new_function =
        PyFunction_Check(object) && bl_source_outside(recorder, object) == NULL && is_description(descriptor);
    if (!describes_new_function || value == NULL)
        return bl_stop(recorder, BL_REASON_UNRECORDED, "a write to %s.%s", bl_object_name(recorder, object),
                       bl_text_of(PyDescr_NAME(descriptor)));
    (void)bl_type_of(recorder, value);
    return kind->tp_descr_set(descriptor, object, value) == 0 ? bl_step_borrowing(Py_None) : bl_step_of(NULL);
}

BL_HANDLER(descriptor_set) {
    Py_ssize_t count = rule->deletes ? 2 : 3;
    if (!bl_call_takes(call, count, count))
        return bl_split_at_call(recorder, call);
    (void)bl_type_of(recorder, call->arguments[1]);
    return set_by_slot(recorder, PyDescr_TYPE(call->callable), call->arguments[0], call->arguments[1],
                       rule->deletes ? NULL : call->arguments[2]);
}

bl_step bl_call_setter(bl_recorder *recorder, PyObject *method, PyObject *receiver, const bl_call *call) {
    if (Py_IS_TYPE(method, &PyWrapperDescr_Type))
        return bl_call_special(recorder, method, receiver, call);
    return bl_record_prepended(recorder, call, bl_object_at(".objects:call_for_effect"),
                               (PyObject *[]){bl_object_at(".objects:call_through"), method, receiver}, 3);
}

BL_HANDLER(object_setattr) {
    bool deletes = rule->deletes;
    Py_ssize_t count = deletes ? 2 : 3;
    PyObject *name = call->count == count ? name_in(recorder, call, 1) : NULL;
    PyObject *object = call->arguments[0], *value = call->count > 2 ? call->arguments[2] : NULL;
    /* CPython refuses to skip a C base's own __setattr__. */
    PyTypeObject *base = Py_TYPE(object);
    while (PyType_HasFeature(base, Py_TPFLAGS_HEAPTYPE) && !PyType_HasFeature(base, Py_TPFLAGS_IMMUTABLETYPE))
        base = base->tp_base;
    if (name == NULL || base->tp_setattro != PyObject_GenericSetAttr)
        return bl_split_at_call(recorder, call);
    PyObject *descriptor = bl_read_type_entry(recorder, Py_TYPE(object), name, NULL);
    if (descriptor != NULL && is_data_descriptor(recorder, descriptor)) {
        PyObject *setter = bl_lookup(recorder, Py_TYPE(descriptor), deletes ? "__delete__" : "__set__");
        return setter != NULL
                   ? bl_call_setter(recorder, setter, descriptor,
                                    &(bl_call){NULL, (PyObject *[]){object, value}, count - 1, NULL})
                   : bl_split_at_call(recorder, call);
    }
    PyObject *dict = bl_read_instance_dict(recorder, object, true);
    if (dict == NULL || (deletes && bl_read_entry(recorder, dict, name) == NULL))
        return bl_stop(recorder, BL_REASON_EXCEPTION, "%s.%s", bl_object_name(recorder, object),
                       bl_text_of(name));
    return bl_write_entry(recorder, dict, name, value, false);
}

BL_HANDLER(setattr) {
    Py_ssize_t count = strcmp(rule->special_method, "__setattr__") == 0 ? 3 : 2;
    PyObject *name = call->count == count ? name_in(recorder, call, 1) : NULL;
    PyObject *method =
        name != NULL ? bl_lookup(recorder, bl_type_of(recorder, call->arguments[0]), rule->special_method)
                     : NULL;
    if (method == NULL)
        return bl_split_at_call(recorder, call);
    PyObject *arguments[] = {name, count == 3 ? call->arguments[2] : NULL};
    return bl_call_setter(recorder, method, call->arguments[0], &(bl_call){NULL, arguments, count - 1, NULL});
}

BL_HANDLER(super) {
    PyObject *arguments[2];
    if (bl_call_takes(call, 2, 2))
        memcpy((void *)arguments, (const void *)call->arguments, sizeof arguments);
    else if (!bl_call_takes(call, 0, 0) || !bl_read_implicit_super(recorder, arguments))
        return bl_split_at_call(recorder, call);
    PyTypeObject *class = (PyTypeObject *)arguments[0], *type = bl_type_of(recorder, arguments[1]);
    /* Otherwise CPython would consult __class__, or raise. */
    bool is_plain =
        PyType_Check(arguments[0]) &&
        ((PyType_Check(arguments[1]) && bl_is_subtype(recorder, (PyTypeObject *)arguments[1], class)) ||
         bl_is_subtype(recorder, type, class));
    return is_plain ? bl_step_of(PyObject_Vectorcall(call->callable, arguments, 2, NULL))
                    : bl_split_at_call(recorder, call);
}

BL_HANDLER(lookup) {
    PyObject *name = name_in(recorder, call, 0);
    if (name == NULL || !PyType_Check(call->arguments[0]))
        return bl_split_at_call(recorder, call);
    PyObject *found = bl_read_type_entry(recorder, (PyTypeObject *)call->arguments[0], name, NULL);
    return bl_step_borrowing(found != NULL ? found : BL_MISSING);
}

BL_HANDLER(special) {
    PyObject *name = name_in(recorder, call, 0);
    if (name == NULL)
        return bl_split_at_call(recorder, call);
    PyTypeObject *type = bl_type_of(recorder, call->arguments[0]);
    PyObject *found = bl_read_type_entry(recorder, type, name, NULL);
    return found != NULL ? bl_get_through(recorder, found, call->arguments[0], type)
                         : bl_step_borrowing(BL_MISSING);
}
