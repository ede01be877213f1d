#include "frontend/python/recorder/core/names.h"

#include <structmember.h>

#include "frontend/python/recorder/cached/labels.h"

enum { MAX_NAME = 120, MAX_LITERAL = 40, MAX_DECORATORS = 8 };

const char *bl_format_name(bl_recorder *recorder, const char *format, ...) {
    char text[4 * MAX_NAME];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    size_t length = strlen(text), skipped = length > MAX_NAME ? length - MAX_NAME : 0;
    if (skipped > 0)
        memset(text + skipped, '.', strlen("..."));
    const char *copy = bl_arena_copy(&recorder->arena, text + skipped, length - skipped + 1);
    return copy != NULL ? copy : "?";
}

const char *bl_literal_text(bl_recorder *recorder, PyObject *value) {
    if (value == NULL || !(bl_is_scalar(value) || PyBool_Check(value) || value == Py_None) ||
        (PyUnicode_Check(value) && PyUnicode_GET_LENGTH(value) > MAX_LITERAL))
        return NULL;
    PyObject *type, *error, *traceback;
    PyErr_Fetch(&type, &error, &traceback);
    PyObject *repr = PyObject_Repr(value);
    bl_clear_own_error();
    PyErr_Restore(type, error, traceback);
    const char *text = repr != NULL ? bl_format_name(recorder, "%s", bl_text_of(repr)) : NULL;
    Py_XDECREF(repr);
    return text;
}

void bl_name_next_symbol(bl_recorder *recorder, const char *name) {
    size_t symbol = (size_t)bl_shapes_symbol_count(recorder->shapes);
    while (recorder->symbol_names.count <= symbol)
        if (!BL_APPEND(recorder->symbol_names, "a size"))
            return;
    recorder->symbol_names.items[symbol] = name;
}

const char *bl_callable_name(PyObject *callable) {
    if (PyFunction_Check(callable))
        return bl_text_of(((PyFunctionObject *)callable)->func_qualname);
    if (PyCFunction_Check(callable))
        return ((PyCFunctionObject *)callable)->m_ml->ml_name;
    if (PyType_Check(callable))
        return ((PyTypeObject *)callable)->tp_name;
    if (Py_IS_TYPE(callable, &PyMethodDescr_Type) || Py_IS_TYPE(callable, &PyWrapperDescr_Type) ||
        Py_IS_TYPE(callable, &PyClassMethodDescr_Type))
        return bl_text_of(PyDescr_NAME(callable));
    return Py_TYPE(callable)->tp_name;
}

static const char *name_of_module(PyObject *module) {
    return bl_text_of(PyDict_GetItemString(PyModule_GetDict(module), "__name__"));
}

/* For a function that the program did not call by name. A stub has the name of its opcode. */
static const char *name_of_statement(const char *name) {
    static const struct {
        const char *prefix, *text;
    } helpers[] = {
        {"LOAD_BUILD_CLASS", "a class definition"},
        {"__build_class__", "a class definition"},
        {"__import__", "an import"},
        {"UNPACK_", "unpacking"},
        {"RAISE_", "a raise statement"},
        {"_raise_", "raising an error"},
        {"CHECK_E", "an except clause"},
        {"IMPORT_", "an import"},
        {"BEFORE_", "a with statement"},
        {"exit_with_error", "leaving a with block"},
        {"MATCH_", "a match statement"},
        {"FORMAT_", "an f-string"},
        {"BUILD_", "building a container or a string"},
        {"DICT_", "** unpacking"},
        {"GET_", "an await or a yield from"},
        {"_reenter", "a reentrant checkpoint, around compiled calls"},
        {"_run_in_torch", "checkpoint"},
        {"attach", "an autograd.Function that keeps an object on ctx, or writes an input"},
        {"_from_waited", "waiting for a collective"},
        {"_order_of", "sorting"},
        {"_judge", "checking the result of a special method"},
    };
    for (size_t index = 0; index < BL_COUNT_OF(helpers); index++)
        if (strncmp(name, helpers[index].prefix, strlen(helpers[index].prefix)) == 0)
            return helpers[index].text;
    return "a rare form of this statement";
}

/* Cython's functions and NumPy's are objects that keep a name. NULL for any other. It runs no Python. */
static const char *name_kept_by(bl_recorder *recorder, PyObject *callable) {
    PyObject *call = _PyType_Lookup(Py_TYPE(callable), bl_name("__call__"));
    PyObject *getter = _PyType_Lookup(Py_TYPE(callable), bl_name("__qualname__"));
    if (call == NULL || !Py_IS_TYPE(call, &PyWrapperDescr_Type) || PyErr_Occurred() ||
        (getter != NULL && !Py_IS_TYPE(getter, &PyGetSetDescr_Type)))
        return NULL;
    PyObject *name = PyObject_GenericGetAttr(callable, bl_name("__qualname__"));
    const char *text =
        name != NULL && PyUnicode_CheckExact(name) ? bl_format_name(recorder, "%s", bl_text_of(name)) : NULL;
    Py_XDECREF(name);
    bl_clear_own_error();
    return text;
}

const char *bl_qualified_name(bl_recorder *recorder, PyObject *callable) {
    if (PyMethod_Check(callable))
        callable = PyMethod_GET_FUNCTION(callable);
    const char *name = bl_callable_name(callable), *owner = NULL;
    PyObject *self = PyCFunction_Check(callable) ? ((PyCFunctionObject *)callable)->m_self : NULL;
    if (self != NULL && PyModule_Check(self))
        owner = name_of_module(self);
    else if (self != NULL && !PyCapsule_CheckExact(self))
        owner = (PyType_Check(self) ? (PyTypeObject *)self : Py_TYPE(self))->tp_name;
    else if (Py_IS_TYPE(callable, &PyMethodDescr_Type) || Py_IS_TYPE(callable, &PyWrapperDescr_Type) ||
             Py_IS_TYPE(callable, &PyClassMethodDescr_Type))
        owner = PyDescr_TYPE(callable)->tp_name;
    else if (PyFunction_Check(callable))
        self = PyDict_GetItemString(PyFunction_GET_GLOBALS(callable), "__name__");
    else if (strcmp(name, Py_TYPE(callable)->tp_name) == 0 && name_kept_by(recorder, callable) != NULL)
        return name_kept_by(recorder, callable);
    const char *module = PyFunction_Check(callable) ? bl_text_of(self) : owner;
    bool is_statement = owner != NULL && strcmp(owner, "builtins") == 0 && name[0] == '_';
    if (is_statement || (module != NULL && strncmp(module, "brushless._", strlen("brushless._")) == 0))
        return name_of_statement(name);
    if (owner == NULL || strcmp(owner, "builtins") == 0 || strstr(owner, "pybind11") != NULL)
        return name;
    return bl_format_name(recorder, "%s.%s", owner, name);
}

void bl_qualify_tensor_method(bl_cause *cause) {
    static const char class[] = "Tensor.";
    enum { LENGTH = sizeof class - 1 };
    size_t word = strcspn(cause->detail, " ,.[");
    if (word <= strlen("____") || strncmp(cause->detail, "__", 2) != 0 ||
        strncmp(cause->detail + word - 2, "__", 2) != 0)
        return;
    memmove(cause->detail + LENGTH, cause->detail, sizeof cause->detail - LENGTH - 1);
    memcpy(cause->detail, class, LENGTH);
    cause->detail[sizeof cause->detail - 1] = '\0';
}

static const char *name_of_constant(bl_recorder *recorder, PyObject *object) {
    const char *literal = bl_literal_text(recorder, object);
    if (literal != NULL || object == NULL)
        return literal != NULL ? literal : "?";
    if (PyType_Check(object) || PyFunction_Check(object) || PyCFunction_Check(object))
        return bl_qualified_name(recorder, object);
    return PyModule_Check(object) ? name_of_module(object)
                                  : bl_format_name(recorder, "a %s", Py_TYPE(object)->tp_name);
}

const char *bl_object_name(bl_recorder *recorder, PyObject *object) {
    bl_source *source = bl_source_of(recorder, object);
    return source != NULL ? bl_source_name(recorder, source) : name_of_constant(recorder, object);
}

const char *bl_slot_name(bl_recorder *recorder, const bl_frame *frame, int slot) {
    PyCodeObject *code = bl_frame_code(frame);
    const bl_bytecode *bytecode = bl_decode(code, frame->f_globals);
    bool is_variable =
        slot < code->co_nlocalsplus && (bytecode == NULL || bytecode->kind != BL_POLYFILL_CODE);
    /* The iterator of a comprehension is a variable named ".0". */
    const char *name = is_variable ? bl_text_of(PyTuple_GET_ITEM(code->co_localsplusnames, slot)) : ".";
    PyObject *value = bl_frame_get(frame, slot);
    if (name[0] != '.')
        return name;
    if (value != NULL && (PyIter_Check(value) || PyCallable_Check(value)))
        return PyIter_Check(value) ? "the loop" : bl_qualified_name(recorder, value);
    return "a value on this line";
}

/* The name of the parameter that takes a positional argument of the compiled call, or NULL. */
static const char *name_of_parameter(PyObject *callable, intptr_t position) {
    PyObject *receiver = PyMethod_Check(callable) ? PyMethod_GET_SELF(callable) : callable;
    PyObject *function = PyMethod_Check(callable) ? PyMethod_GET_FUNCTION(callable) : callable;
    if (!PyFunction_Check(callable))
        position++;
    if (PyObject_TypeCheck(receiver, (PyTypeObject *)bl_object_at("torch.nn:Module")) &&
        (function == receiver || bl_code_kind_of(function) == BL_TORCH_CODE))
        function = _PyType_Lookup(Py_TYPE(receiver), bl_name("forward"));
    for (int depth = 0; depth < MAX_DECORATORS && function != NULL && PyFunction_Check(function); depth++) {
        const PyCodeObject *code = (PyCodeObject *)PyFunction_GET_CODE(function);
        if (position < code->co_argcount)
            return bl_text_of(PyTuple_GET_ITEM(code->co_localsplusnames, position));
        PyObject *attributes = ((PyFunctionObject *)function)->func_dict;
        function = attributes != NULL ? PyDict_GetItemString(attributes, "__wrapped__") : NULL;
    }
    return NULL;
}

static bool is_function_field(const bl_source *source, size_t offset) {
    return source->fetch == BL_FETCH_FIELD && PyFunction_Check(source->parent->object) &&
           (size_t)source->word == offset;
}

static bool is_namespace(const bl_source *source) {
    return is_function_field(source, offsetof(PyFunctionObject, func_globals)) ||
           is_function_field(source, offsetof(PyFunctionObject, func_builtins));
}

static const char *name_of_tuple_item(bl_recorder *recorder, const bl_source *item, const char *tuple_name) {
    const bl_source *tuple = item->parent, *root = tuple;
    int index = (int)(((size_t)item->word - offsetof(PyTupleObject, ob_item)) / sizeof(PyObject *));
    if (is_function_field(tuple, offsetof(PyFunctionObject, func_closure))) {
        const PyCodeObject *code = (PyCodeObject *)PyFunction_GET_CODE(tuple->parent->object);
        return bl_text_of(
            PyTuple_GET_ITEM(code->co_localsplusnames, code->co_nlocalsplus - code->co_nfreevars + index));
    }
    while (root->fetch == BL_FETCH_FIELD && PyTuple_Check(root->parent->object))
        root = root->parent;
    /* The program never sees the tuple in which an intrinsic returns an iterator's state. */
    bool is_own_tuple =
        root->fetch == BL_FETCH_CALL && (root->key == bl_object_at("brushless._native:parts") ||
                                         root->key == bl_object_at("brushless._native:fields"));
    return is_own_tuple ? tuple_name : bl_format_name(recorder, "%s[%d]", tuple_name, index);
}

static const char *name_of_field(bl_recorder *recorder, const bl_source *field, const char *prefix) {
    PyObject *object = field->parent->object;
    if (PyTuple_Check(object) && (size_t)field->word >= offsetof(PyTupleObject, ob_item))
        return name_of_tuple_item(recorder, field, prefix);
    if (field->object != NULL && (PyFrame_Check(object) || bl_is_generator(object)) &&
        PyFunction_Check(field->object))
        return bl_qualified_name(recorder, field->object);
    if (is_function_field(field, offsetof(PyFunctionObject, func_code)))
        return prefix;
    if (is_function_field(field, offsetof(PyFunctionObject, func_defaults)) ||
        is_function_field(field, offsetof(PyFunctionObject, func_kwdefaults)))
        return bl_format_name(recorder, "the defaults of %s", prefix);
    bool has_own_fields = !PyMethod_Check(object) && !PyModule_Check(object) && !PyCFunction_Check(object);
    for (const PyTypeObject *type = Py_TYPE(object); has_own_fields && type != NULL; type = type->tp_base)
        for (const PyMemberDef *member = type->tp_members; member != NULL && member->name != NULL; member++)
            if (member->offset == field->word)
                return bl_format_name(recorder, "%s.%s", prefix, member->name);
    return prefix;
}

/* Whether the program reaches the entries of this dict as attributes. */
static bool holds_attributes(const bl_source *dict) {
    if (dict->fetch == BL_FETCH_ENTRY && PyUnicode_Check(dict->key))
        return bl_is_text(dict->key, "_modules") || bl_is_text(dict->key, "_parameters") ||
               bl_is_text(dict->key, "_buffers");
    return dict->fetch == BL_FETCH_INSTANCE_DICT ||
           (dict->fetch == BL_FETCH_FIELD && PyModule_Check(dict->parent->object));
}

static const char *name_of_entry(bl_recorder *recorder, const bl_source *entry, const char *prefix) {
    if (entry->key == NULL)
        return bl_format_name(recorder, "issubclass(%s, %s)", prefix,
                              name_of_constant(recorder, entry->base_class));
    if (PyUnicode_Check(entry->key) && is_namespace(entry->parent))
        return bl_text_of(entry->key);
    if (PyUnicode_Check(entry->key) &&
        (entry->fetch == BL_FETCH_TYPE_ENTRY || holds_attributes(entry->parent)))
        return bl_format_name(recorder, "%s.%s", prefix, bl_text_of(entry->key));
    return bl_format_name(recorder, "%s[%s]", prefix, name_of_constant(recorder, entry->key));
}

/* The first of the values that a chain of arithmetic starts from. */
static bl_source *first_input(bl_source *source) {
    for (int index = 0; source->derived.is_arithmetic && index < source->operand_count; index++)
        if (source->operands[index]->fetch != BL_FETCH_CONSTANT)
            return first_input(source->operands[index]);
    return source;
}

static const char *name_of_call(bl_recorder *recorder, bl_source *call) {
    /* The names of the first two operands go between the three parts, as far as there are parts. */
    static const struct {
        const char *path, *before, *between, *after;
    } forms[] = {
        {"brushless._native:entry", "", "[", "]"},
        {"builtins:list.__getitem__", "", "[", "]"},
        {"builtins:tuple.__getitem__", "", "[", "]"},
        {"torch:Size.__getitem__", "", "[", "]"},
        {"builtins:list.__len__", "len(", ")", NULL},
        {"builtins:tuple.__len__", "len(", ")", NULL},
        {"builtins:dict.__len__", "len(", ")", NULL},
        {"operator:truth", "bool(", ")", NULL},
        {"operator:eq", "(", " == ", ")"},
        {"operator:ne", "(", " != ", ")"},
        {"operator:lt", "(", " < ", ")"},
        {"operator:le", "(", " <= ", ")"},
        {"operator:gt", "(", " > ", ")"},
        {"operator:ge", "(", " >= ", ")"},
        {"operator:is_", "(", " is ", ")"},
        {"brushless._native:has_member", "whether ", " holds ", ""},
        {"brushless._native:peek", "the next item of ", "", NULL},
        {"brushless._native:peek_count", "the count of ", "", NULL},
        {"brushless._native:container_of", "the container of ", "", NULL},
        {"brushless._native:generator_position", "the progress of ", "", NULL},
        {"brushless._native:keys_of", "the keys of ", "", NULL},
        {"brushless._native:ordered_keys_of", "the keys of ", "", NULL},
        {"brushless._native:contents_of", "the contents of ", "", NULL},
        {"brushless._native:cached_result", "the cached result of ", "", NULL},
        {"brushless._native:type_name", "the name of ", "", NULL},
        {"brushless._native:parts", "", "", NULL},
        {"brushless._native:fields", "", "", NULL},
        {"brushless._native:array_state", "the contents of ", "", NULL},
        {"brushless._native:flag_value", "bool(", ")", NULL},
        {"brushless._native:borrow", "", "", NULL},
        {"brushless._native:descriptor_of", "", "", NULL},
        {"brushless._native:is_handling", "whether an exception is being handled", NULL, NULL},
        {"torch._C:_get_function_stack_at", "an active torch function mode", NULL, NULL},
        {".output:logs_plainly", "the setup of ", "", NULL},
        {".output:warns_plainly", "the setup of warnings", NULL, NULL},
    };
    const char *first = call->operand_count > 0 ? bl_source_name(recorder, call->operands[0]) : "";
    const char *second = call->operand_count > 1 ? bl_source_name(recorder, call->operands[1]) : "";
    for (size_t row = 0; row < BL_COUNT_OF(forms); row++) {
        if (call->key != bl_object_at(forms[row].path))
            continue;
        if (forms[row].between == NULL)
            return forms[row].before;
        bool has_second = forms[row].after != NULL;
        return bl_format_name(recorder, "%s%s%s%s%s", forms[row].before, first, forms[row].between,
                              has_second ? second : "", has_second ? forms[row].after : "");
    }
    if (call->key == bl_object_at("brushless._native:read_descriptor"))
        return bl_format_name(recorder, "%s.%s", second, bl_text_of(PyDescr_NAME(call->operands[0]->object)));
    if (call->derived.is_arithmetic && first_input(call) != call)
        first = bl_source_name(recorder, first_input(call));
    if (call->derived.is_arithmetic || call->derived.is_changing)
        return bl_format_name(recorder, "a value computed from %s", first);
    return bl_format_name(recorder, "%s(%s)", bl_qualified_name(recorder, call->key), first);
}

static const char *name_of_size(bl_recorder *recorder, const bl_size *size) {
    char symbols[MAX_NAME], text[2 * MAX_NAME];
    bl_spell_symbols(bl_size_format(size, symbols, sizeof symbols), recorder->symbol_names.items,
                     recorder->symbol_names.count, text, sizeof text);
    return bl_format_name(recorder, "%s", text);
}

static const char *describe(bl_recorder *recorder, bl_source *source) {
    const char *prefix = source->parent != NULL ? bl_source_name(recorder, source->parent) : "";
    switch (source->fetch) {
    case BL_FETCH_CONSTANT:
        return name_of_constant(recorder, source->object);
    case BL_FETCH_CALLABLE:
        return PyFunction_Check(recorder->callable) ? bl_callable_name(recorder->callable) : "self";
    case BL_FETCH_ARGUMENT: {
        const char *name = name_of_parameter(recorder->callable, source->word);
        return name != NULL ? name : bl_format_name(recorder, "argument %ld", (long)source->word);
    }
    case BL_FETCH_FRAME:
        return "the running function";
    case BL_FETCH_FIELD:
        return name_of_field(recorder, source, prefix);
    case BL_FETCH_LIST_ITEM:
        return bl_format_name(recorder, "%s[%ld]", prefix, (long)source->word);
    case BL_FETCH_ENTRY:
    case BL_FETCH_TYPE_ENTRY:
        return name_of_entry(recorder, source, prefix);
    case BL_FETCH_CALL:
        return name_of_call(recorder, source);
    case BL_FETCH_SIZE:
        return name_of_size(recorder, source->size);
    case BL_FETCH_DEFERRED:
        return bl_format_name(recorder, "the result of %s", bl_qualified_name(recorder, source->key));
    default:
        return prefix;
    }
}

const char *bl_source_name(bl_recorder *recorder, bl_source *source) {
    if (source->name == NULL)
        source->name = describe(recorder, source);
    return source->name;
}
