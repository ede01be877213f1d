#include "frontend/python/recorder/tensor_hooks.h"

#include <structmember.h>

#include "frontend/python/recorder/core/arithmetic.h"
#include "frontend/python/recorder/core/containers.h"
#include "frontend/python/recorder/core/names.h"
#include "frontend/python/recorder/core/sources.h"
#include "frontend/python/recorder/core/stops.h"
#include "frontend/python/recorder/core/values.h"
#include "frontend/python/recorder/guards/check.h"
#include "frontend/python/torch/abi/parts.h"
#include "ir/graph/graph.h"

static bl_source_id tensor_source(void *context, PyObject *tensor) {
    const bl_source *source = bl_source_of(context, tensor);
    (void)bl_type_of(context, tensor);
    return source != NULL ? source->id : BL_NO_SOURCE;
}

static bool is_marked_dynamic(PyObject *tensor, int axis) {
    /* torch._dynamo.mark_dynamic and maybe_mark_dynamic leave the other two. */
    static const char *const marks[] = {"_brushless_dynamic_axes", "_dynamo_dynamic_indices",
                                        "_dynamo_weak_dynamic_indices"};
    PyObject **dict = _PyObject_GetDictPtr(tensor);
    PyObject *number = dict != NULL && *dict != NULL ? PyLong_FromLong(axis) : NULL;
    bool is_marked = false;
    for (size_t index = 0; number != NULL && index < BL_COUNT_OF(marks); index++) {
        PyObject *axes = PyDict_GetItemString(*dict, marks[index]);
        is_marked |= axes != NULL && PyAnySet_CheckExact(axes) && PySet_Contains(axes, number) == 1;
    }
    Py_XDECREF(number);
    bl_clear_own_error();
    return is_marked;
}

/* Weights and buffers are reached through a module's own dicts, and seldom change shape. The same goes for
 * the tensors inside a weight that is a wrapper. */
static bool belongs_to_module(const bl_source *source) {
    const bl_source *dict = source->fetch == BL_FETCH_ENTRY ? source->parent : NULL;
    if (dict != NULL && dict->fetch == BL_FETCH_INSTANCE_DICT && bl_torch_is_tensor(dict->parent->object) &&
        belongs_to_module(dict->parent))
        return true;
    PyObject *holder = dict != NULL ? dict->key : NULL;
    return PyObject_TypeCheck(source->object, (PyTypeObject *)bl_object_at("torch.nn:Parameter")) ||
           (holder != NULL && PyUnicode_Check(holder) &&
            (bl_is_text(holder, "_buffers") || bl_is_text(holder, "_parameters")));
}

static bool is_module_state(void *context, bl_source_id tensor) {
    return belongs_to_module(((bl_recorder *)context)->sources.items[tensor]);
}

static bool is_dynamic(bl_recorder *recorder, const bl_source *source, int key, int64_t size) {
    bl_dynamic dynamic = recorder->options->dynamic;
    bool is_axis = key < BL_MAX_RANK;
    if (is_axis && is_marked_dynamic(source->object, key))
        return true;
    if (dynamic == BL_DYNAMIC_NEVER)
        return false;
    bool has_changed = bl_history_varies(recorder->history, bl_hash_combine(source->path, (uint64_t)key + 1),
                                         (uint64_t)size);
    return has_changed || (dynamic == BL_DYNAMIC_ALWAYS && is_axis && !belongs_to_module(source));
}

/* The keys from BL_MAX_RANK on are the strides'. */
static bool size_varies(void *context, bl_source_id tensor, int key, int64_t size) {
    bl_recorder *recorder = context;
    bl_source *source = recorder->sources.items[tensor];
    if (!bl_part_is_on(BL_PART_SYMBOLS) || !is_dynamic(recorder, source, key, size))
        return false;
    bl_name_next_symbol(recorder, bl_format_name(recorder, "%s.%s(%d)", bl_source_name(recorder, source),
                                                 key < BL_MAX_RANK ? "size" : "stride", key % BL_MAX_RANK));
    return true;
}

static const bl_size *integer_size(void *context, PyObject *integer) {
    if (!bl_part_is_on(BL_PART_SYMBOLS))
        (void)bl_specialize(context, integer);
    return bl_size_of(context, integer);
}

static bl_source_id real_source(void *context, PyObject *real) {
    bl_source *source = bl_source_of(context, real);
    if (source != NULL && bl_part_is_on(BL_PART_SYMBOLS) && bl_varies(context, source))
        return source->id;
    (void)bl_specialize(context, real);
    return BL_NO_SOURCE;
}

static PyObject *number_in(void *context, PyObject *scalar) {
    return bl_number_in(context, scalar);
}

static bool specialize(void *context, PyObject *value) {
    return bl_specialize(context, value);
}

static PyObject *new_integer(void *context, const bl_size *size) {
    return bl_integer_of(context, size);
}

static PyObject *new_real(void *context, PyObject *value, PyObject *function, bl_source_id tensor,
                          PyObject *amount, bl_source_id varying) {
    bl_recorder *recorder = context;
    /* An exported object has no check that could call it. */
    if (recorder->options->export != NULL)
        return NULL;
    bl_source *operands[] = {recorder->sources.items[tensor], varying != BL_NO_SOURCE
                                                                  ? recorder->sources.items[varying]
                                                                  : bl_source_constant(recorder, amount)};
    bl_source *source = bl_source_call(recorder, function, operands, BL_COUNT_OF(operands));
    if (source == NULL)
        return NULL;
    source->derived.is_changing = true;
    return Py_NewRef(source->is_fetched ? source->traced : bl_source_fetch(recorder, source, value));
}

static PyObject *read_attribute(void *context, PyObject *object, PyObject *name) {
    PyObject *slot = bl_read_type_entry(context, bl_type_of(context, object), name, NULL), *value = NULL;
    if (slot != NULL && Py_IS_TYPE(slot, &PyMemberDescr_Type)) {
        value = bl_read_field(context, object, (size_t)((PyMemberDescrObject *)slot)->d_member->offset);
    } else {
        PyObject *dict = bl_read_instance_dict(context, object, true);
        value = dict != NULL ? bl_read_entry(context, dict, name) : NULL;
    }
    return value != NULL ? Py_NewRef(value)
                         : PyErr_Format(PyExc_AttributeError, "%s has no stored attribute %R",
                                        Py_TYPE(object)->tp_name, name);
}

static void note(void *context, const bl_cause *cause) {
    bl_recorder *recorder = context;
    bl_cause qualified = *cause;
    bl_qualify_tensor_method(&qualified);
    bl_note(recorder->journal, recorder->interpreter, &qualified);
}

static void locate(void *context, const char **file, int *line) {
    bl_user_line(((bl_recorder *)context)->interpreter, file, line);
}

static const char *source_name(void *context, bl_source_id source) {
    bl_recorder *recorder = context;
    return bl_source_name(recorder, recorder->sources.items[source]);
}

static bl_register source_register(void *context, bl_source_id source) {
    bl_recorder *recorder = context;
    return bl_source_register(recorder, recorder->sources.items[source]);
}

bl_recorder_hooks bl_tensor_hooks(bl_recorder *recorder) {
    return (bl_recorder_hooks){
        .context = recorder,
        .tensor_source = tensor_source,
        .is_module_state = is_module_state,
        .size_varies = size_varies,
        .integer_size = integer_size,
        .real_source = real_source,
        .number_in = number_in,
        .specialize = specialize,
        .new_integer = new_integer,
        .new_real = new_real,
        .read_attribute = read_attribute,
        .note = note,
        .locate = locate,
        .source_name = source_name,
        .source_register = source_register,
    };
}
