/* The guards on one value: that it exists, and its identity, type and length. */
#include "frontend/python/recorder/cached/constants.h"
#include "frontend/python/recorder/cached/guard_helpers.h"
#include "frontend/python/recorder/cached/private_objects.h"
#include "frontend/python/recorder/core/names.h"
#include "frontend/python/recorder/guards/check.h"
#include "frontend/python/recorder/guards/writer.h"

/* Guards on data count in the statistics. Those that find the program's own names unchanged do not. */
void bl_count_guard(bl_guard_writer *writer, const bl_source *source) {
    PyObject *value = source->object;
    bool is_asked_by_polyfill =
        source->fetch == BL_FETCH_CALL && PyFunction_Check(source->key) && bl_is_atom(source->key);
    bool is_data = bl_is_scalar(value) || PyBool_Check(value) || value == Py_None || bl_torch_is_value(value);
    writer->segment->guard_count += is_data && source->fetch != BL_FETCH_TYPE_ENTRY && !is_asked_by_polyfill;
}

void bl_guard_value(bl_guard_writer *writer, bl_source *source) {
    bl_check *check = writer->check;
    bl_register value = source->emitted.location;
    bool may_be_null = source->fetch != BL_FETCH_CALLABLE && source->fetch != BL_FETCH_ARGUMENT &&
                       source->fetch != BL_FETCH_FRAME && source->fetch != BL_FETCH_LIST_ITEM &&
                       !bl_is_entry(source);
    if (source->object == NULL) {
        if (may_be_null)
            bl_check_guard(check, value, BL_EQUAL, writer->zero,
                           bl_guard_label(writer, source, "now exists"));
    } else if (source->alias != NULL) {
        bl_check_guard(check, value, BL_EQUAL, bl_source_register(writer->recorder, source->alias),
                       bl_check_label(check, "%s is no longer the same object as %s",
                                      bl_source_name(writer->recorder, source),
                                      bl_source_name(writer->recorder, source->alias)));
    } else if (source->is_specialized && !bl_is_entry(source) && source->fetch != BL_FETCH_CONSTANT) {
        bl_register expected = bl_guard_constant(writer, source->object);
        bl_register failure = bl_check_constant(check, bl_guard_value_label(writer, source));
        bl_check_recheck(check, value, expected, BL_HELPER(bl_recheck_constant),
                         (bl_register[]){value, expected, failure}, 3);
        bl_count_guard(writer, source);
    } else if (may_be_null && source->fetch != BL_FETCH_CONSTANT) {
        int32_t exists = bl_guard_label(writer, source, "no longer exists");
        bl_check_guard(check, value, BL_NOT_EQUAL, writer->zero, exists);
        if (source->fetch == BL_FETCH_CALL)
            bl_check_guard(check, value, BL_NOT_EQUAL, bl_check_address(check, BL_MISSING), exists);
    }
}

static bool needs_type_guard(const bl_source *source) {
    /* A lazy scalar is only ever used as its type. */
    if (bl_is_scalar(source->object))
        return !source->is_specialized && source->fetch != BL_FETCH_SIZE;
    /* A module keeps its identity when it is given another class. */
    if (PyModule_Check(source->object))
        return source->contents.is_read;
    return source->guards.has_type && !bl_is_atom(source->object);
}

static void guard_type(bl_guard_writer *writer, bl_source *source) {
    bl_check *check = writer->check;
    PyTypeObject *type = Py_TYPE(source->object);
    bl_register value = source->emitted.location;
    int32_t label = bl_check_label(check, "the type of %s changed from %s",
                                   bl_source_name(writer->recorder, source), type->tp_name);
    if (bl_torch_is_plain_tensor(source->object))
        bl_tensors_guard_class(writer->recorder->tensors, writer->segment->program, source->id, check, value,
                               label);
    else
        bl_check_guard(check, bl_guard_load(writer, value, offsetof(PyObject, ob_type)), BL_EQUAL,
                       bl_guard_constant(writer, (PyObject *)type), label);
}

/* An object with one reference is as private as what the check has fetched it from. */
static void guard_privacy(bl_guard_writer *writer, bl_source *source) {
    bl_check *check = writer->check;
    bl_register object = source->emitted.location;
    bl_register arguments[] = {
        BL_CHECK_ARGUMENT, source->fetch == BL_FETCH_SLOT ? source->parent->emitted.location : writer->zero,
        object, bl_check_constant(check, bl_guard_label(writer, source, "is now shared with other code"))};
    bl_check_recheck(check, bl_guard_load(writer, object, offsetof(PyObject, ob_refcnt)),
                     bl_check_constant(check, 1), BL_HELPER(bl_recheck_privacy), arguments,
                     BL_COUNT_OF(arguments));
}

void bl_guard_contents(bl_guard_writer *writer, bl_source *source) {
    bl_check *check = writer->check;
    PyObject *object = source->object;
    bl_register value = source->emitted.location;
    if (needs_type_guard(source) || source->guards.length >= 0 || source->guards.first_entry != NULL) {
        bl_check_expect_read(check, object);
        if (PyDict_Check(object) || source->guards.length >= 0)
            bl_check_expect_read(check, object + 1);
    }
    if (needs_type_guard(source))
        guard_type(writer, source);
    if (source->guards.length >= 0 || source->guards.is_not_empty) {
        bl_register length = bl_guard_load(writer, value,
                                           PyDict_Check(object) ? offsetof(PyDictObject, ma_used)
                                                                : offsetof(PyVarObject, ob_size));
        bool is_exact = source->guards.length >= 0;
        bl_check_guard(check, length, is_exact ? BL_EQUAL : BL_NOT_EQUAL,
                       is_exact ? bl_check_constant(check, source->guards.length) : writer->zero,
                       is_exact
                           ? bl_check_label(check, "the length of %s changed from %zd",
                                            bl_source_name(writer->recorder, source), source->guards.length)
                           : bl_guard_label(writer, source, "is now empty"));
    }
    if (source->guards.is_assumed_private)
        guard_privacy(writer, source);
    if (source->guards.has_no_attributes)
        bl_check_guard(check, bl_check_call(check, BL_HELPER(bl_has_attributes), &value, 1), BL_EQUAL,
                       writer->zero, bl_guard_label(writer, source, "now has attributes of its own"));
    bl_guard_group(writer, source);
    if (source->derived.is_bound)
        bl_check_bind(check, source->size,
                      source->is_specialized ? bl_check_constant(check, source->size->hint)
                                             : bl_check_call(check, BL_HELPER(bl_integer_value), &value, 1));
}
