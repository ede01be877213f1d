/* How each kind of object that a segment makes is built again, from its state when the segment ends. */
#include "frontend/python/cpython/iterator_fields.h"
#include "frontend/python/recorder/cached/builders.h"
#include "frontend/python/recorder/cached/constants.h"
#include "frontend/python/recorder/core/containers.h"
#include "frontend/python/recorder/core/effects.h"
#include "frontend/python/recorder/core/iterators.h"
#include "frontend/python/recorder/core/values.h"
#include "frontend/python/recorder/exits/writer.h"

#include <structmember.h>

typedef int32_t (*rebuilder)(bl_exit_writer *writer, PyObject *object);

static int32_t write_call(bl_exit_writer *writer, PyObject *function, PyObject *const *arguments,
                          Py_ssize_t count) {
    return bl_write_step_on(writer, bl_build_call, 0, (PyObject *[]){function, Py_None}, 2,
                            bl_writer_keep(writer, bl_tuple_of(arguments, count)));
}

static void write_field(bl_exit_writer *writer, PyObject *object, size_t offset) {
    PyObject *value = *bl_field_at(object, offset);
    if (value != NULL)
        (void)bl_write_step(writer, bl_build_field, (intptr_t)offset, (PyObject *[]){object, value}, 2);
}

/* The first class in the chain of bases that is written in C. */
static PyTypeObject *builtin_base(PyTypeObject *type) {
    destructor of_python_classes = ((PyTypeObject *)bl_object_at("enum:Enum"))->tp_dealloc;
    while (type->tp_dealloc == of_python_classes && !PyType_HasFeature(type, Py_TPFLAGS_IMMUTABLETYPE))
        type = type->tp_base;
    return type;
}

static void write_attributes(bl_exit_writer *writer, PyObject *object) {
    PyTypeObject *base = builtin_base(Py_TYPE(object));
    for (PyTypeObject *type = Py_TYPE(object); type != base; type = type->tp_base)
        for (const PyMemberDef *member = type->tp_members; member != NULL && member->name != NULL; member++)
            if (member->type == T_OBJECT_EX)
                write_field(writer, object, (size_t)member->offset);
    PyObject **dict = _PyObject_GetDictPtr(object);
    if (dict != NULL && *dict != NULL && (PyDict_GET_SIZE(*dict) > 0 || Py_REFCNT(*dict) > 1))
        (void)bl_write_step(writer, bl_build_attributes, 0, (PyObject *[]){object, *dict}, 2);
}

static int32_t rebuild_tensor(bl_exit_writer *writer, PyObject *tensor) {
    int32_t value = bl_write_name(writer, tensor, bl_write_tensor(writer, tensor));
    /* A wrapper's attributes are its contents, which come with it. */
    if (!bl_is_wrapper_class(writer->recorder, Py_TYPE(tensor)))
        write_attributes(writer, tensor);
    return value;
}

static int32_t rebuild_tuple(bl_exit_writer *writer, PyObject *tuple) {
    return bl_write_step_on(writer, bl_build_tuple, 0, NULL, 0, tuple);
}

/* A named tuple, a struct sequence, a torch.Size or a frozenset. */
static int32_t rebuild_frozen(bl_exit_writer *writer, PyObject *object) {
    PyObject *items = bl_writer_keep(writer, bl_contents_of(object));
    PyObject *make =
        bl_writer_keep(writer, PyObject_GetAttrString((PyObject *)builtin_base(Py_TYPE(object)), "__new__"));
    if (writer->has_failed)
        return 0;
    int32_t value = write_call(writer, make, (PyObject *[]){(PyObject *)Py_TYPE(object), items}, 2);
    (void)bl_write_name(writer, object, value);
    write_attributes(writer, object);
    return value;
}

/* A set's order depends on how it grew. Where the hashes are the same in every call, so is its table. */
static void write_members(bl_exit_writer *writer, PyObject *set, PyObject *members) {
    if (bl_has_steady_order(writer->recorder, set) && PySet_GET_SIZE(set) > 1) {
        PyObject *first[] = {set, bl_writer_keep(writer, bl_set_layout(set))};
        (void)bl_write_step_on(writer, bl_build_members, 0, first, 2, members);
    } else {
        (void)write_call(writer, bl_object_at("builtins:set.update"), (PyObject *[]){set, members}, 2);
    }
}

static void write_contents(bl_exit_writer *writer, PyObject *container) {
    PyObject *contents = bl_writer_keep(writer, bl_contents_of(container));
    if (contents == NULL || PyTuple_GET_SIZE(contents) == 0)
        return;
    writer->has_failed |= !bl_map_set(&writer->unfilled, (uintptr_t)container, container);
    if (PySet_Check(container))
        write_members(writer, container, contents);
    else
        (void)bl_write_step_on(writer, PyList_Check(container) ? bl_build_append : bl_build_entry,
                               PyODict_Check(container), &container, 1, contents);
    bl_map_remove(&writer->unfilled, (uintptr_t)container);
}

static int32_t rebuild_instance(bl_exit_writer *writer, PyObject *object) {
    PyObject *base = (PyObject *)builtin_base(Py_TYPE(object));
    int32_t value =
        bl_write_step(writer, bl_build_instance, 0, (PyObject *[]){(PyObject *)Py_TYPE(object), base}, 2);
    (void)bl_write_name(writer, object, value);
    if (PyList_Check(object) || PyDict_Check(object) || PySet_Check(object))
        write_contents(writer, object);
    /* default_factory follows the dict. */
    if (base == bl_object_at("collections:defaultdict"))
        write_field(writer, object, sizeof(PyDictObject));
    if (base == bl_object_at("types:SimpleNamespace") || PyCell_Check(object))
        write_field(writer, object, sizeof(PyObject));
    write_attributes(writer, object);
    return value;
}

static int32_t rebuild_function(bl_exit_writer *writer, PyObject *object) {
    PyObject *operands[] = {PyFunction_GET_CODE(object), PyFunction_GET_GLOBALS(object)};
    writer->has_failed |= bl_source_of(writer->recorder, operands[1]) == NULL;
    int32_t value = bl_write_name(writer, object, bl_write_step(writer, bl_build_function, 0, operands, 2));
    for (const size_t *offset = bl_function_fields; *offset != 0; offset++)
        write_field(writer, object, *offset);
    return value;
}

static int32_t rebuild_frame(bl_exit_writer *writer, PyObject *owner) {
    if (bl_is_generator(owner) && bl_generator_state_of(owner) == BL_GENERATOR_FINISHED)
        return bl_write_step(writer, bl_build_finished_generator, 0,
                             bl_field_at(owner, BL_GENERATOR_CODE_OFFSET), 1);
    PyObject *function = (PyObject *)bl_frame_function(bl_frame_of(owner));
    /* A frame that only a traceback leads to is not ours to rebuild. */
    writer->has_failed |= PyFunction_GET_CODE(function) != (PyObject *)bl_frame_code(bl_frame_of(owner)) ||
                          (PyFrame_Check(owner) && bl_frame_of(owner)->frame_obj == NULL);
    int32_t value = bl_write_step(writer, bl_build_frame, 0, &function, 1);
    /* The function's closure can lead back to this generator. */
    if (bl_write_name(writer, owner, value) == value)
        bl_write_slots(writer, owner);
    return value;
}

static int32_t rebuild_method(bl_exit_writer *writer, PyObject *method) {
    return bl_write_step(writer, bl_build_method, 0,
                         (PyObject *[]){PyMethod_GET_FUNCTION(method), PyMethod_GET_SELF(method)}, 2);
}

static int32_t rebuild_super(bl_exit_writer *writer, PyObject *proxy) {
    return write_call(writer, (PyObject *)&PySuper_Type, &((bl_super *)proxy)->class, 2);
}

static int32_t rebuild_bound_builtin(bl_exit_writer *writer, PyObject *method) {
    PyObject *receiver, *descriptor = bl_unbind(method, &receiver);
    writer->has_failed |= descriptor == NULL;
    if (descriptor == NULL)
        return 0;
    return write_call(writer, bl_object_at("brushless._native:read_descriptor"),
                      (PyObject *[]){descriptor, receiver}, 2);
}

static int32_t rebuild_slice(bl_exit_writer *writer, PyObject *slice) {
    return write_call(writer, (PyObject *)&PySlice_Type, &((PySliceObject *)slice)->start, 3);
}

static int32_t rebuild_view(bl_exit_writer *writer, PyObject *view) {
    PyObject *mapping = bl_viewed_mapping(writer->recorder, view);
    return write_call(writer, bl_object_at(".mappings:view_like"),
                      (PyObject *[]){(PyObject *)Py_TYPE(view), mapping}, 2);
}

/* Whether it is an outside container that an effect has yet to change. */
static bool has_writes_to_come(const bl_exit_writer *writer, PyObject *container) {
    const bl_recorder *recorder = writer->recorder;
    const bl_source *source = bl_source_of(recorder, container);
    if (source == NULL || !source->contents.is_written)
        return false;
    for (size_t index = writer->written_effects; index < recorder->effects.count; index++) {
        const bl_effect *effect = &recorder->effects.items[index];
        Py_ssize_t target = bl_effect_target(effect);
        if (!effect->is_undone && target < PyTuple_GET_SIZE(effect->operands) &&
            PyTuple_GET_ITEM(effect->operands, target) == container)
            return true;
    }
    return false;
}

/* A rebuilt iterator finds its position in the container as that is then, so the container must be final. */
static bool can_restore_position(const bl_exit_writer *writer, PyObject *iterator, PyObject *function,
                                 PyObject *state) {
    PyObject *container = bl_container_of(iterator);
    if (bl_map_get(&writer->unfilled, (uintptr_t)container) != NULL || has_writes_to_come(writer, container))
        return false;
    if (!PyList_Check(container) || !PyLong_Check(state))
        return true;
    /* __setstate__ would move it back into a list that has shrunk. */
    bool is_reversed = function == (PyObject *)&PyReversed_Type;
    return PyNumber_AsSsize_t(state, NULL) <= PyList_GET_SIZE(container) - is_reversed;
}

static int32_t rebuild_by_reduction(bl_exit_writer *writer, PyObject *object) {
    PyObject *parts = bl_writer_keep(writer, bl_reduce(object));
    if (parts == NULL)
        return 0;
    PyObject *function = PyTuple_GET_ITEM(parts, 0);
    PyObject *state = PyTuple_GET_SIZE(parts) > 2 ? PyTuple_GET_ITEM(parts, 2) : Py_None;
    writer->has_failed |= PyIter_Check(object) && !can_restore_position(writer, object, function, state);
    int32_t value = bl_write_step_on(writer, bl_build_call, 0, (PyObject *[]){function, Py_None}, 2,
                                     PyTuple_GET_ITEM(parts, 1));
    (void)bl_write_name(writer, object, value);
    if (state != Py_None)
        (void)write_call(writer, _PyType_Lookup(Py_TYPE(object), bl_name("__setstate__")),
                         (PyObject *[]){object, state}, 2);
    return value;
}

static int32_t rebuild_by_fields(bl_exit_writer *writer, PyObject *iterator) {
    return bl_write_step_on(writer, bl_build_iterator, 0, (PyObject *[]){(PyObject *)Py_TYPE(iterator)}, 1,
                            bl_writer_keep(writer, bl_read_fields(iterator)));
}

static rebuilder rebuilder_of(PyObject *object) {
    static const struct {
        const char *path;
        rebuilder rebuild;
    } kinds[] = {
        {"builtins:object", rebuild_instance},
        {"builtins:list", rebuild_instance},
        {"builtins:dict", rebuild_instance},
        {"builtins:set", rebuild_instance},
        {"collections:OrderedDict", rebuild_instance},
        {"collections:defaultdict", rebuild_instance},
        {"types:SimpleNamespace", rebuild_instance},
        {"types:CellType", rebuild_instance},
        {"types:FunctionType", rebuild_function},
        {"types:FrameType", rebuild_frame},
        {"types:GeneratorType", rebuild_frame},
        {"types:CoroutineType", rebuild_frame},
        {"types:MethodType", rebuild_method},
        {"types:BuiltinMethodType", rebuild_bound_builtin},
        {"types:MethodWrapperType", rebuild_bound_builtin},
        {"builtins:super", rebuild_super},
        {"builtins:slice", rebuild_slice},
        {"builtins:frozenset", rebuild_frozen},
    };
    if (PyTuple_Check(object))
        return PyTuple_CheckExact(object) ? rebuild_tuple : rebuild_frozen;
    if (bl_torch_is_tensor(object))
        return rebuild_tensor;
    /* With no source, it was computed from constants. */
    if (bl_is_numpy_number(object))
        return bl_write_constant;
    if (bl_is_view(object))
        return rebuild_view;
    PyObject *base = (PyObject *)builtin_base(Py_TYPE(object));
    for (size_t index = 0; index < BL_COUNT_OF(kinds); index++)
        if (base == bl_object_at(kinds[index].path))
            return kinds[index].rebuild;
    if (bl_has_fields(Py_TYPE(object)))
        return rebuild_by_fields;
    return bl_is_reducible(object) ? rebuild_by_reduction : NULL;
}

bool bl_can_rebuild(PyObject *object) {
    return bl_is_scalar(object) || bl_is_atom(object) || rebuilder_of(object) != NULL;
}

int32_t bl_materialize(bl_exit_writer *writer, PyObject *object) {
    rebuilder rebuild = rebuilder_of(object);
    writer->has_failed |= rebuild == NULL;
    return writer->has_failed ? 0 : rebuild(writer, object);
}
