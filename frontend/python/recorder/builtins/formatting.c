#include "frontend/python/recorder/builtins/formatting.h"

#include "frontend/python/recorder/builtins/objects.h"
#include "frontend/python/recorder/builtins/snapshots.h"
#include "frontend/python/recorder/core/arithmetic.h"
#include "frontend/python/recorder/core/stops.h"
#include "frontend/python/recorder/core/values.h"

enum { MAX_DEPTH = 8 };

BL_HANDLER(tensor_text) {
    if (!bl_call_takes(call, 1, 2) || (call->count == 2 && !bl_specialize(recorder, call->arguments[1])))
        return bl_split_at_call(recorder, call);
    PyObject *operands[] = {bl_snapshot(recorder, call->arguments[0]), call->arguments[call->count - 1]};
    if (operands[0] == NULL) {
        bl_clear_own_error();
        return bl_stop(recorder, BL_REASON_DATA_DEPENDENT, "a tensor is formatted");
    }
    bl_step step = bl_defer(recorder, call->callable, operands, call->count, bl_call_run(call));
    Py_DECREF(operands[0]);
    return step;
}

static bool shows_tensor(const bl_recorder *recorder, PyObject *const *values, Py_ssize_t count, int depth) {
    for (Py_ssize_t index = 0; index < count; index++) {
        PyObject *value = values[index];
        if (bl_torch_is_tensor(value) || bl_is_deferred(recorder, value) ||
            (PyTuple_CheckExact(value) && depth < MAX_DEPTH &&
             shows_tensor(recorder, PySequence_Fast_ITEMS(value), PyTuple_GET_SIZE(value), depth + 1)))
            return true;
    }
    return false;
}

/* Whether a field, such as {0.name}, reads an attribute. */
static bool has_attribute_field(PyObject *template) {
    for (const char *field = strchr(bl_text_of(template), '{'); field != NULL; field = strchr(field + 1, '{'))
        if (field[1 + strcspn(field + 1, ".!:{}")] == '.')
            return true;
    return false;
}

/* Whether the text could depend on more of an argument than its guards or its snapshot hold. */
static bool reads_unguarded(bl_recorder *recorder, const bl_call *call) {
    bool has_object = false;
    for (Py_ssize_t index = 1; index < bl_call_total(call); index++) {
        /* It can be renamed. */
        if (PyType_Check(call->arguments[index]))
            return true;
        has_object |= !bl_is_scalar(call->arguments[index]);
    }
    return has_object && call->callable == bl_object_at("builtins:str.format") &&
           (bl_specialize_name(recorder, call->arguments[0]) == NULL ||
            has_attribute_field(call->arguments[0]));
}

static bool fails_on_some_data(const bl_call *call) {
    if (call->callable == bl_object_at("builtins:str.format"))
        return false;
    PyObject *answer =
        PyObject_Vectorcall(bl_object_at(".output:fails_on_nan"), call->arguments, (size_t)call->count, NULL);
    Py_XDECREF(answer);
    return answer != Py_False;
}

BL_HANDLER(interpolate) {
    if (reads_unguarded(recorder, call))
        return bl_split_at_call(recorder, call);
    if (bl_call_keyword_count(call) > 0 || !shows_tensor(recorder, call->arguments + 1, call->count - 1, 0))
        return bl_handle_scalar_method(recorder, call, rule);
    bl_owned_call copy;
    if (bl_call_copy(call, &copy) < 0)
        return bl_step_of(NULL);
    bool can_defer = bl_specialize_name(recorder, call->arguments[0]) != NULL &&
                     bl_snapshot_arguments(recorder, &copy, 1) && !fails_on_some_data(call);
    bl_clear_own_error();
    bl_step step =
        can_defer ? bl_defer(recorder, call->callable, copy.call.arguments, call->count, bl_call_run(call))
                  : bl_split_at_call(recorder, call);
    bl_owned_call_release(&copy);
    return step;
}
