#include "frontend/python/module/compiled.h"

#include <structmember.h>

#include "frontend/python/module/entry.h"
#include "frontend/python/recorder/cached/segment.h"

static bl_compiled *all_compiled;

static PyObject *bind(PyObject *wrapper, PyObject *instance, PyObject *Py_UNUSED(owner)) {
    /* Only a function would have become a method. */
    PyObject *target = ((bl_wrapper *)wrapper)->target;
    bool binds = instance != NULL && instance != Py_None && Py_TYPE(target)->tp_descr_get != NULL &&
                 !PyMethod_Check(target);
    PyTypeObject *partial = (PyTypeObject *)bl_object_at("functools:partial");
    if (partial == NULL)
        return NULL;
    binds &= BL_PARTIAL_BINDS || Py_TYPE(target)->tp_descr_get != partial->tp_descr_get;
    return binds ? PyMethod_New(wrapper, instance) : Py_NewRef(wrapper);
}

static PyObject *represent(PyObject *wrapper) {
    return PyUnicode_FromFormat("<%s %R>", Py_IS_TYPE(wrapper, &bl_compiled_type) ? "compiled" : "disabled",
                                ((bl_wrapper *)wrapper)->target);
}

static int traverse_wrapper(PyObject *object, visitproc visit, void *arg) {
    Py_VISIT(((bl_wrapper *)object)->target);
    Py_VISIT(((bl_wrapper *)object)->dict);
    return 0;
}

static void destroy_wrapper(PyObject *object) {
    bl_wrapper *wrapper = (bl_wrapper *)object;
    PyObject_GC_UnTrack(object);
    if (wrapper->weak_references != NULL)
        PyObject_ClearWeakRefs(object);
    Py_CLEAR(wrapper->target);
    Py_CLEAR(wrapper->dict);
    Py_TYPE(object)->tp_free(object);
}

static bl_wrapper *create_wrapper(PyTypeObject *type, PyObject *target, vectorcallfunc vectorcall) {
    bl_wrapper *wrapper = (bl_wrapper *)type->tp_alloc(type, 0);
    if (wrapper != NULL) {
        wrapper->vectorcall = vectorcall;
        wrapper->target = Py_NewRef(target);
    }
    return wrapper;
}

static PyObject *call_compiled(PyObject *object, PyObject *const *arguments, size_t count,
                               PyObject *keyword_names) {
    bl_compiled *compiled = (bl_compiled *)object;
    return bl_run_compiled(
        compiled, &(bl_call){compiled->wrapper.target, arguments, PyVectorcall_NARGS(count), keyword_names});
}

static bl_compiled *allocate_compiled(PyObject *target) {
    bl_compiled *compiled = (bl_compiled *)create_wrapper(&bl_compiled_type, target, call_compiled);
    if (compiled == NULL)
        return NULL;
    compiled->owner = compiled;
    compiled->next = all_compiled;
    if (all_compiled != NULL)
        all_compiled->previous = compiled;
    all_compiled = compiled;
    return compiled;
}

static bl_compiled *owner_of(PyObject *compiled) {
    return ((bl_compiled *)compiled)->owner;
}

/* A segment guards the function that it was entered through, so it is right for any target. */
static PyObject *share_with(PyObject *object, PyObject *target) {
    bl_compiled *compiled = allocate_compiled(target);
    if (compiled != NULL) {
        compiled->owner = (bl_compiled *)Py_NewRef((PyObject *)owner_of(object));
        compiled->options = compiled->owner->options;
    }
    return (PyObject *)compiled;
}

/* For a function that runs at a split, where a graph break is no error, and whose weights are being trained.
 */
static PyObject *share_at_split(PyObject *object, PyObject *target) {
    if (owner_of(object)->options.export != NULL)
        return Py_NewRef(target);
    bl_compiled *compiled = (bl_compiled *)share_with(object, target);
    if (compiled != NULL)
        compiled->options.fullgraph = compiled->options.tensors.freeze = false;
    return (PyObject *)compiled;
}

static PyObject *create_compiled(PyTypeObject *Py_UNUSED(type), PyObject *arguments, PyObject *keywords) {
    static char *names[] = {"target", "fullgraph", "dynamic", "freeze", "debug", "compiles_nothing", NULL};
    PyObject *target, *dynamic;
    int fullgraph, freeze, debug, compiles_nothing = false;
    if (!PyArg_ParseTupleAndKeywords(arguments, keywords, "OpOpp|$p", names, &target, &fullgraph, &dynamic,
                                     &freeze, &debug, &compiles_nothing))
        return NULL;
    bl_compiled *compiled = allocate_compiled(target);
    if (compiled == NULL)
        return NULL;
    compiled->options.fullgraph = fullgraph;
    compiled->options.compiles_nothing = compiles_nothing;
    compiled->options.dynamic = dynamic == Py_None   ? BL_DYNAMIC_ON_CHANGE
                                : dynamic == Py_True ? BL_DYNAMIC_ALWAYS
                                                     : BL_DYNAMIC_NEVER;
    compiled->options.tensors = (bl_tensor_options){.freeze = freeze, .debug = debug};
    return (PyObject *)compiled;
}

static int traverse_compiled(PyObject *object, visitproc visit, void *arg) {
    const bl_map *positions = &((bl_compiled *)object)->cache.positions;
    for (size_t index = 0; index < positions->capacity; index++)
        for (const bl_position *position = positions->entries[index].value; position != NULL;
             position = position->next)
            for (int segment = 0; segment < position->segment_count; segment++)
                Py_VISIT(((bl_python_segment *)position->segments[segment])->held);
    if ((PyObject *)owner_of(object) != object)
        Py_VISIT(owner_of(object));
    return traverse_wrapper(object, visit, arg);
}

static int clear_compiled(PyObject *object) {
    bl_cache_reset(&((bl_compiled *)object)->cache);
    return 0;
}

static void destroy_compiled(PyObject *object) {
    bl_compiled *compiled = (bl_compiled *)object;
    PyObject_GC_UnTrack(object);
    *(compiled->previous != NULL ? &compiled->previous->next : &all_compiled) = compiled->next;
    if (compiled->next != NULL)
        compiled->next->previous = compiled->previous;
    if (compiled->wrapper.weak_references != NULL)
        PyObject_ClearWeakRefs(object);
    bl_cache_free(&compiled->cache);
    bl_journal_free(&compiled->journal);
    Py_CLEAR(compiled->last_keyword_names);
    if (compiled->owner != compiled)
        Py_DECREF(compiled->owner);
    destroy_wrapper(object);
}

void bl_reset_compiled(void) {
    /* Releasing a segment can run finalizers, which may drop any other compiled function. */
    bl_compiled *compiled = (bl_compiled *)Py_XNewRef((PyObject *)all_compiled);
    while (compiled != NULL) {
        bl_cache_reset(&compiled->cache);
        bl_journal_free(&compiled->journal);
        compiled->has_had_tensor_work = false;
        compiled->call_count = 0;
        Py_SETREF(compiled, (bl_compiled *)Py_XNewRef((PyObject *)compiled->next));
    }
}

static PyObject *get_counters(PyObject *object, void *Py_UNUSED(closure)) {
    const bl_counters *counters = &owner_of(object)->journal.counters;
#define FORMAT(name) "sL"
#define ITEM(name) , #name, (long long)counters->name
    return Py_BuildValue("{" BL_COUNTERS(FORMAT) "}" BL_COUNTERS(ITEM));
}

static PyObject *decode(const char *text) {
    /* A message may have been cut inside a character. */
    return PyUnicode_DecodeUTF8(text, (Py_ssize_t)strlen(text), "replace");
}

static PyObject *get_journal(PyObject *object, void *Py_UNUSED(closure)) {
    static const char *const kinds[] = {
        [BL_HOST_CALL] = "host call",     [BL_SPLIT] = "split",       [BL_HOST_SPLIT] = "split",
        [BL_GRAPH_BREAK] = "graph break", [BL_FALLBACK] = "fallback", [BL_RETRACE] = "retrace"};
    const bl_journal *journal = &owner_of(object)->journal;
    PyObject *rows = PyList_New(0);
    for (size_t index = 0; rows != NULL && index < journal->entries.count; index++) {
        bl_journal_entry entry = journal->entries.items[index];
        const bl_reason_info *reason = &bl_reason_table[entry.reason];
        PyObject *row =
            Py_BuildValue("ssNsNiL", kinds[reason->consequence], reason->text, decode(entry.detail),
                          reason->advice, decode(entry.file), entry.line, (long long)entry.count);
        if (row == NULL || PyList_Append(rows, row) < 0)
            Py_CLEAR(rows);
        Py_XDECREF(row);
    }
    return rows;
}

static PyObject *get_plans(PyObject *object, void *Py_UNUSED(closure)) {
    /* Describing allocates, and a collection could then run code that evicts segments. */
    int was_collecting = PyGC_Disable();
    PyObject *plans = PyDict_New();
    const bl_map *positions = &owner_of(object)->cache.positions;
    for (size_t index = 0; index < positions->capacity; index++) {
        for (const bl_position *position = positions->entries[index].value; position != NULL;
             position = position->next) {
            for (int segment = 0; plans != NULL && segment < position->segment_count; segment++) {
                const bl_tensor_program *program =
                    ((bl_python_segment *)position->segments[segment])->program;
                if (program != NULL && bl_tensor_program_describe(program, plans) < 0)
                    Py_CLEAR(plans);
            }
        }
    }
    if (was_collecting)
        PyGC_Enable();
    return plans;
}

static PyObject *get_options(PyObject *object, void *Py_UNUSED(closure)) {
    const bl_options *options = &owner_of(object)->options;
    PyObject *dynamic = options->dynamic == BL_DYNAMIC_ON_CHANGE ? Py_None
                        : options->dynamic == BL_DYNAMIC_ALWAYS  ? Py_True
                                                                 : Py_False;
    return Py_BuildValue("{sOsOsO}", "fullgraph", options->fullgraph ? Py_True : Py_False, "dynamic", dynamic,
                         "freeze", options->tensors.freeze ? Py_True : Py_False);
}

static PyObject *reduce(PyObject *object, PyObject *Py_UNUSED(nothing)) {
    PyObject *function = bl_object_at("brushless._pickling:reduce_wrapper");
    return function != NULL ? PyObject_CallOneArg(function, object) : NULL;
}

static PyMethodDef disabled_methods[] = {{"__reduce__", reduce, METH_NOARGS, NULL}, {NULL, NULL, 0, NULL}};
static PyMethodDef compiled_methods[] = {{"__reduce__", reduce, METH_NOARGS, NULL},
                                         {"_share_with", share_with, METH_O, NULL},
                                         {"_share_at_split", share_at_split, METH_O, NULL},
                                         {NULL, NULL, 0, NULL}};
static PyMemberDef members[] = {{"_target", T_OBJECT, offsetof(bl_wrapper, target), READONLY, NULL},
                                {NULL, 0, 0, 0, NULL}};

static PyGetSetDef compiled_attributes[] = {
    {"_counters", get_counters, NULL, NULL, NULL},
    {"_journal", get_journal, NULL, NULL, NULL},
    {"_plans", get_plans, NULL, NULL, NULL},
    {"_options", get_options, NULL, NULL, NULL},
    {"__dict__", PyObject_GenericGetDict, PyObject_GenericSetDict, NULL, NULL},
    {NULL, NULL, NULL, NULL, NULL},
};

static PyGetSetDef disabled_attributes[] = {
    {"__dict__", PyObject_GenericGetDict, PyObject_GenericSetDict, NULL, NULL},
    {NULL, NULL, NULL, NULL, NULL},
};

#define WRAPPER_SLOTS                                                                                        \
    .ob_base = {PyObject_HEAD_INIT(NULL) 0},                                                                 \
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_HAVE_VECTORCALL,                        \
    .tp_vectorcall_offset = offsetof(bl_wrapper, vectorcall), .tp_call = PyVectorcall_Call,                  \
    .tp_dictoffset = offsetof(bl_wrapper, dict), .tp_weaklistoffset = offsetof(bl_wrapper, weak_references), \
    .tp_descr_get = bind, .tp_repr = represent, .tp_members = members

PyTypeObject bl_compiled_type = {
    WRAPPER_SLOTS,
    .tp_name = "brushless._native.Compiled",
    .tp_basicsize = sizeof(bl_compiled),
    .tp_new = create_compiled,
    .tp_dealloc = destroy_compiled,
    .tp_traverse = traverse_compiled,
    .tp_clear = clear_compiled,
    .tp_methods = compiled_methods,
    .tp_getset = compiled_attributes,
};

static PyObject *call_disabled(PyObject *object, PyObject *const *arguments, size_t count,
                               PyObject *keyword_names) {
    return bl_run_disabled(
        &(bl_call){((bl_wrapper *)object)->target, arguments, PyVectorcall_NARGS(count), keyword_names});
}

static PyObject *create_disabled(PyTypeObject *type, PyObject *arguments, PyObject *keywords) {
    static char *names[] = {"target", NULL};
    PyObject *target;
    if (!PyArg_ParseTupleAndKeywords(arguments, keywords, "O", names, &target))
        return NULL;
    return (PyObject *)create_wrapper(type, target, call_disabled);
}

PyTypeObject bl_disabled_type = {
    WRAPPER_SLOTS,
    .tp_name = "brushless._native.Disabled",
    .tp_basicsize = sizeof(bl_wrapper),
    .tp_new = create_disabled,
    .tp_dealloc = destroy_wrapper,
    .tp_traverse = traverse_wrapper,
    .tp_methods = disabled_methods,
    .tp_getset = disabled_attributes,
};
