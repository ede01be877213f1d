#include "frontend/python/cpython/internals.h"

#include "frontend/python/cpython/named_objects.h"

PyTypeObject *bl_bound_slot_type;
PyObject *bl_zero_of_re;

/* The start of the values of a dict whose keys are shared. */
typedef struct dict_values {
    uint8_t capacity, size, is_in_instance;
} dict_values;

/* From 3.13 on, an instance's dict can share its values with the instance. */
static bool has_values_in_instance(PyObject *dict) {
    const void *values = ((PyDictObject *)dict)->ma_values;
    return values != NULL && BL_PYTHON_FROM(13) && ((const dict_values *)values)->is_in_instance;
}

#if BL_PYTHON_FROM(14)

/* CPython no longer counts a dict's changes, but it leaves most of the word unused. A version is put there,
 * and a watcher takes it away before the next change. A dict that keeps changing pays for the first alone. */
enum { BITS_OF_CPYTHON = 12 };

static int watcher = -1;

static void put_version(PyObject *dict, int64_t version) {
    int64_t *word = bl_dict_version_word(dict);
    *word = version << BITS_OF_CPYTHON | (*word & ((1 << BITS_OF_CPYTHON) - 1));
}

static int forget_version(PyDict_WatchEvent event, PyObject *dict, PyObject *key, PyObject *value) {
    (void)event, (void)key, (void)value;
    put_version(dict, 0);
    return PyDict_Unwatch(watcher, dict);
}

static void start_versions(void) {
    /* There are only a few watchers. Without one, each check looks its keys up. */
    if (watcher < 0 && (watcher = PyDict_AddWatcher(forget_version)) < 0)
        PyErr_Clear();
}

int64_t bl_dict_version(PyObject *dict) {
    static int64_t last_version;
    if (*bl_dict_version_word(dict) >> BITS_OF_CPYTHON == 0) {
        if (watcher < 0 || PyDict_Watch(watcher, dict) < 0)
            return BL_NO_VERSION;
        put_version(dict, ++last_version);
    }
    return *bl_dict_version_word(dict);
}

#else

static void start_versions(void) {
}

int64_t bl_dict_version(PyObject *dict) {
    /* A write through the instance would not be counted. */
    return has_values_in_instance(dict) ? BL_NO_VERSION : *bl_dict_version_word(dict);
}

#endif

int64_t bl_type_version(PyTypeObject *type) {
#if BL_PYTHON_FROM(12)
    bool has_version = PyUnstable_Type_AssignVersionTag(type);
#else
    /* A class that has changed gets a version again on its next lookup. */
    (void)_PyType_Lookup(type, bl_name("__init__"));
    bool has_version = PyType_HasFeature(type, Py_TPFLAGS_VALID_VERSION_TAG);
#endif
    return has_version ? (int64_t)type->tp_version_tag : BL_NO_VERSION;
}

int bl_set_instance_dict(PyObject *object, PyObject *dict) {
#if BL_PYTHON_FROM(13)
    /* The public function can leave the instance reading its own values. */
    if (PyType_HasFeature(Py_TYPE(object), Py_TPFLAGS_MANAGED_DICT))
        return _PyObject_SetManagedDict(object, dict);
#endif
    return PyObject_GenericSetDict(object, dict, NULL);
}

PyObject **bl_managed_dict_address(PyObject *object) {
    enum { WORD_BEFORE_OBJECT = -3 };
    return PyType_HasFeature(Py_TYPE(object), Py_TPFLAGS_MANAGED_DICT)
               ? (PyObject **)object + WORD_BEFORE_OBJECT
               : NULL;
}

/* The dict that an instance of a Python class has already, or NULL. 3.12 marks with the lowest bit that the
 * word leads to bare values. */
static PyObject *managed_dict(PyObject *object) {
    PyObject **address = bl_managed_dict_address(object), *dict = address != NULL ? *address : NULL;
    return dict != NULL && ((uintptr_t)dict & 1) == 0 && !has_values_in_instance(dict) ? dict : NULL;
}

PyObject *bl_instance_dict(PyObject *object) {
    if (managed_dict(object) != NULL)
        return managed_dict(object);
    PyObject *dict = PyObject_GenericGetDict(object, NULL);
    /* An instance that is given a dict, even its own, lets go of the values. */
    int status = dict != NULL && has_values_in_instance(dict) ? bl_set_instance_dict(object, dict) : 0;
    /* The object holds it. */
    Py_XDECREF(dict);
    return status == 0 ? dict : NULL;
}

PyObject *bl_type_dict(PyTypeObject *type) {
#if BL_PYTHON_FROM(12)
    PyObject *dict = PyType_GetDict(type);
    Py_XDECREF(dict);
    return dict;
#else
    return type->tp_dict;
#endif
}

PyObject *bl_type_entry(PyTypeObject *type, PyObject *name, PyObject *base_class) {
    if (name == NULL)
        return PyType_IsSubtype(type, (PyTypeObject *)base_class) ? Py_True : Py_False;
    if (base_class == NULL)
        return _PyType_Lookup(type, name);
    bool is_past = false;
    for (Py_ssize_t index = 0; type->tp_mro != NULL && index < PyTuple_GET_SIZE(type->tp_mro); index++) {
        PyObject *class = PyTuple_GET_ITEM(type->tp_mro, index);
        PyObject *value = is_past ? PyDict_GetItem(bl_type_dict((PyTypeObject *)class), name) : NULL;
        if (value != NULL)
            return value;
        is_past |= class == base_class;
    }
    return NULL;
}

PyObject *bl_unbind(PyObject *method, PyObject **receiver) {
    if (Py_IS_TYPE(method, bl_bound_slot_type)) {
        *receiver = ((bl_bound_slot *)method)->receiver;
        return ((bl_bound_slot *)method)->descriptor;
    }
    if (!PyCFunction_Check(method))
        return NULL;
    const PyMethodDef *definition = ((PyCFunctionObject *)method)->m_ml;
    *receiver = ((PyCFunctionObject *)method)->m_self;
    if (*receiver == NULL || PyModule_Check(*receiver) || definition->ml_flags & METH_STATIC)
        return NULL;
    bool is_of_class = definition->ml_flags & METH_CLASS && PyType_Check(*receiver);
    PyObject *mro = (is_of_class ? (PyTypeObject *)*receiver : Py_TYPE(*receiver))->tp_mro;
    for (Py_ssize_t index = 0; mro != NULL && index < PyTuple_GET_SIZE(mro); index++) {
        PyTypeObject *class = (PyTypeObject *)PyTuple_GET_ITEM(mro, index);
        PyObject *descriptor =
            class->tp_methods != NULL ? PyDict_GetItemString(bl_type_dict(class), definition->ml_name) : NULL;
        if (descriptor != NULL &&
            Py_IS_TYPE(descriptor, is_of_class ? &PyClassMethodDescr_Type : &PyMethodDescr_Type) &&
            ((PyMethodDescrObject *)descriptor)->d_method == definition)
            return descriptor;
    }
    return NULL;
}

PyObject *bl_copy_integer(PyObject *integer) {
#if BL_PYTHON_FROM(12)
    uintptr_t tag = ((PyLongObject *)integer)->long_value.lv_tag;
    Py_ssize_t digit_count = (Py_ssize_t)(tag >> _PyLong_NON_SIZE_BITS);
#else
    Py_ssize_t digit_count = Py_ABS(Py_SIZE(integer));
#endif
    digit_count = Py_MAX(digit_count, 1);
    PyObject *copy = PyType_GenericAlloc(&PyLong_Type, digit_count);
    if (copy == NULL)
        return NULL;
    memcpy(copy + 1, integer + 1,
           (size_t)(PyLong_Type.tp_basicsize + digit_count * PyLong_Type.tp_itemsize) - sizeof(PyObject));
#if BL_PYTHON_FROM(12)
    /* The bit between the sign and the size can mark a shared int. */
    ((PyLongObject *)copy)->long_value.lv_tag &= ~(uintptr_t)(_PyLong_SIGN_MASK + 1);
#endif
    return copy;
}

PyObject *bl_warning_filters(void) {
    PyObject *module = bl_object_at("warnings:");
    if (module == NULL)
        return NULL;
    return BL_PYTHON_FROM(14) ? PyObject_CallMethodNoArgs(module, bl_name("_get_filters"))
                              : PyObject_GetAttr(module, bl_name("filters"));
}

static bool holds_member(const setentry *entry) {
    /* No hash is -1, which marks where a member was removed. */
    return entry->key != NULL && entry->hash != -1;
}

bool bl_set_next(PyObject *set, Py_ssize_t *cursor, PyObject **member) {
    const PySetObject *object = (PySetObject *)set;
    while (*cursor <= object->mask) {
        const setentry *entry = &object->table[(*cursor)++];
        if (holds_member(entry)) {
            *member = entry->key;
            return true;
        }
    }
    return false;
}

bool bl_set_holds(PyObject *set, PyObject *member, Py_hash_t hash) {
    const PySetObject *object = (PySetObject *)set;
    /* From the place that CPython tries first, since the member is most often there. */
    for (size_t step = 0; step <= (size_t)object->mask; step++) {
        const setentry *entry = &object->table[((size_t)hash + step) & (size_t)object->mask];
        if (entry->key == member || (entry->key == NULL && step == 0))
            return entry->key == member;
    }
    return false;
}

/* The table as it is. The addresses of its members are only ever compared with NULL. */
PyObject *bl_set_layout(PyObject *set) {
    const PySetObject *object = (PySetObject *)set;
    return PyBytes_FromStringAndSize((const char *)object->table,
                                     (object->mask + 1) * (Py_ssize_t)sizeof(setentry));
}

int bl_set_fill(PyObject *set, PyObject *layout, PyObject *const *members) {
    PySetObject *object = (PySetObject *)set;
    size_t bytes = (size_t)PyBytes_GET_SIZE(layout);
    setentry *table = bytes > sizeof object->smalltable ? PyMem_Malloc(bytes) : object->smalltable;
    if (table == NULL) {
        PyErr_NoMemory();
        return -1;
    }
    memcpy(table, PyBytes_AS_STRING(layout), bytes);
    object->table = table;
    object->mask = (Py_ssize_t)(bytes / sizeof *table) - 1;
    for (setentry *entry = table; entry <= table + object->mask; entry++) {
        object->fill += entry->key != NULL;
        if (holds_member(entry))
            entry->key = Py_NewRef(members[object->used++]);
    }
    return 0;
}

const size_t bl_function_fields[] = {
    offsetof(PyFunctionObject, func_closure),
    offsetof(PyFunctionObject, func_defaults),
    offsetof(PyFunctionObject, func_kwdefaults),
    offsetof(PyFunctionObject, func_annotations),
    offsetof(PyFunctionObject, func_name),
    offsetof(PyFunctionObject, func_qualname),
    offsetof(PyFunctionObject, func_doc),
    offsetof(PyFunctionObject, func_module),
    offsetof(PyFunctionObject, func_dict),
#if BL_PYTHON_FROM(12)
    offsetof(PyFunctionObject, func_typeparams),
#endif
#if BL_PYTHON_FROM(14)
    offsetof(PyFunctionObject, func_annotate),
#endif
    0,
};

bool bl_annotate(PyFunctionObject *function, PyObject *annotations) {
#if BL_PYTHON_FROM(14)
    function->func_annotate = Py_NewRef(annotations);
    /* The first release of 3.14 leaves the name as it is. */
    if (Py_Version < Py_PACK_FULL_VERSION(3, 14, 1, 0, 0) || !PyFunction_Check(annotations))
        return true;
    PyObject *name = PyUnicode_FromFormat("%U.__annotate__", function->func_qualname);
    if (name != NULL)
        Py_SETREF(((PyFunctionObject *)annotations)->func_qualname, name);
    return name != NULL;
#else
    function->func_annotations = Py_NewRef(annotations);
    return true;
#endif
}

bool bl_has_lazy_annotations(PyObject *function) {
#if BL_PYTHON_FROM(14)
    const PyFunctionObject *object = (PyFunctionObject *)function;
    return object->func_annotations == NULL && object->func_annotate != NULL &&
           object->func_annotate != Py_None;
#else
    (void)function;
    return false;
#endif
}

int bl_cpython_initialize(void) {
    start_versions();
    bl_zero_of_re = bl_object_at("re:_zero_sentinel");
    if (bl_zero_of_re == NULL && !PyErr_ExceptionMatches(PyExc_AttributeError))
        return -1;
    PyErr_Clear();
    bl_bound_slot_type = (PyTypeObject *)bl_object_at("types:MethodWrapperType");
    return bl_bound_slot_type != NULL ? 0 : -1;
}

bool bl_set_class(PyObject *object, PyTypeObject *type) {
    PyTypeObject *old = Py_TYPE(object);
#if BL_PYTHON_FROM(13)
    /* The attributes that lie within it have room only for the old class's names. CPython moves them out. */
    if (PyType_HasFeature(old, Py_TPFLAGS_INLINE_VALUES)) {
        PyObject *pending = PyErr_GetRaisedException(), *name = PyUnicode_InternFromString("__class__");
        bool is_set = name != NULL && PyObject_GenericSetAttr(object, name, (PyObject *)type) == 0;
        Py_XDECREF(name);
        PyErr_SetRaisedException(pending);
        return is_set;
    }
#endif
    Py_SET_TYPE(object, (PyTypeObject *)Py_NewRef(type));
    Py_DECREF(old);
    return true;
}
