#include "frontend/python/torch/record/wrappers.h"

#include "frontend/python/cpython/signals.h"

enum { MAX_OBJECT_DEPTH = 8 };

const bl_wrapped *bl_call_wrapped(const bl_recorded_call *call, PyObject *wrapper) {
    for (size_t index = 0; index < call->wrappers.count; index++) {
        if (call->wrappers.items[index].object == wrapper)
            return &call->wrappers.items[index];
    }
    return NULL;
}

/* Takes the reference to `test`. */
static bool add_test(bl_tensor_recording *recording, bl_source_id source, PyObject *test) {
    bool is_added = test != NULL && test != Py_None && bl_recording_hold(recording, test) &&
                    BL_APPEND(recording->object_guards, (bl_object_guard){source, test});
    Py_XDECREF(test);
    return is_added;
}

/* Has the recorder fetch each tensor of a wrapper from outside, so that it has a source. */
static bool fetch_parts(const bl_recorder_hooks *hooks, PyObject *wrapper, PyObject *flattened) {
    PyObject *names = PyTuple_GET_ITEM(bl_flattened_form(flattened), 1);
    for (Py_ssize_t index = 0; index < PyTuple_GET_SIZE(names); index++) {
        PyObject *part = hooks->read_attribute(hooks->context, wrapper, PyTuple_GET_ITEM(names, index));
        Py_XDECREF(part);
        if (part != PyTuple_GET_ITEM(bl_flattened_tensors(flattened), index)) {
            bl_clear_own_error();
            return false;
        }
    }
    return true;
}

static bool guard_form(bl_tensor_recording *recording, PyObject *wrapper, bl_record *record,
                       PyObject *flattened) {
    PyObject *form = bl_flattened_form(flattened);
    if (record->input != NULL && !fetch_parts(&recording->hooks, wrapper, flattened))
        return false;
    if (record->form != NULL)
        return bl_forms_equal(form, record->form);
    if (record->input == NULL || !bl_recording_hold(recording, form) ||
        !add_test(recording, record->input->source, bl_wrappers_call("form_test", "(O)", form)))
        return false;
    record->form = form;
    return true;
}

PyObject *bl_gather_wrapper(bl_recorded_call *call, PyObject *wrapper, bl_record *record) {
    PyObject *flattened = bl_is_pure_wrapper(Py_TYPE(wrapper)) ? bl_wrapper_flatten(wrapper) : NULL;
    bl_wrapped wrapped = {wrapper, flattened, record, record->traced, bl_impl_version(bl_impl(wrapper)),
                          NULL};
    if (flattened != NULL && guard_form(call->recording, wrapper, record, flattened) &&
        BL_APPEND(call->wrappers, wrapped))
        return bl_flattened_tensors(flattened);
    Py_XDECREF(flattened);
    bl_blame(call->cause, BL_REASON_OPAQUE_TENSOR, "%s is given a %s", call->name, Py_TYPE(wrapper)->tp_name);
    return NULL;
}

PyObject *bl_gather_made_wrapper(bl_recorded_call *call, PyObject *wrapper) {
    const bl_tensor_impl *impl = bl_impl(wrapper);
    bool is_carried = (bl_body(impl)->traits & BL_TRAITS_CUSTOM) == 0 && bl_body(impl)->rank <= BL_MAX_RANK &&
                      bl_is_pure_wrapper(Py_TYPE(wrapper));
    PyObject *flattened = is_carried ? bl_wrapper_flatten(wrapper) : NULL;
    if (flattened != NULL &&
        BL_APPEND(call->made_wrappers, (bl_wrapped){.object = wrapper, .flattened = flattened}))
        return bl_flattened_tensors(flattened);
    Py_XDECREF(flattened);
    bl_blame(call->cause, BL_REASON_OPAQUE_TENSOR, "the result of %s", call->name);
    return NULL;
}

static bool guard_object(bl_tensor_recording *recording, PyObject *object, int depth) {
    const bl_recorder_hooks *hooks = &recording->hooks;
    if (object == Py_None || PyType_Check(object) || PyLong_Check(object) || PyFloat_Check(object) ||
        PyUnicode_Check(object) || bl_torch_is_value(object))
        return hooks->specialize(hooks->context, object);
    if (bl_torch_is_tensor(object) || depth > MAX_OBJECT_DEPTH)
        return false;
    bl_source_id source = hooks->tensor_source(hooks->context, object);
    if (source != BL_NO_SOURCE)
        return add_test(recording, source, bl_wrappers_call("value_test", "(O)", object));
    PyObject *members = bl_wrappers_call("members", "(O)", object);
    bool is_guarded = members != NULL;
    for (Py_ssize_t index = 0; is_guarded && index < PyList_GET_SIZE(members); index++)
        is_guarded = guard_object(recording, PyList_GET_ITEM(members, index), depth + 1);
    Py_XDECREF(members);
    return is_guarded;
}

bool bl_guard_object(bl_recorded_call *call, PyObject *object) {
    return guard_object(call->recording, object, 0);
}

static void specialize(bl_shapes *shapes, const bl_traced_tensor *traced) {
    bl_shapes_specialize(shapes, traced->layout.offset);
    for (int axis = 0; axis < traced->shape.rank; axis++) {
        bl_shapes_specialize(shapes, traced->shape.sizes[axis]);
        bl_shapes_specialize(shapes, traced->layout.strides[axis]);
    }
}

static bool has_dtensor(const bl_wrapped *wrappers, size_t count) {
    for (size_t index = 0; index < count; index++) {
        if (bl_is_dtensor_class(Py_TYPE(wrappers[index].object)))
            return true;
    }
    return false;
}

bool bl_specialize_for_wrappers(const bl_recorded_call *call) {
    bl_shapes *shapes = call->recording->shapes;
    if (!has_dtensor(call->wrappers.items, call->wrappers.count) &&
        !has_dtensor(call->made_wrappers.items, call->made_wrappers.count))
        return false;
    for (size_t index = 0; index < call->wrappers.count; index++)
        specialize(shapes, call->wrappers.items[index].outside);
    for (size_t index = 0; index < call->operands.count; index++)
        specialize(shapes, call->operands.items[index].record->traced);
    for (size_t index = 0; index < call->varyings.count; index++) {
        if (call->varyings.items[index].size != NULL)
            bl_shapes_specialize(shapes, call->varyings.items[index].size);
    }
    return true;
}

static bool has_extents(const bl_wrapped *wrapped) {
    bl_tensor_layout layout = bl_layout_of(wrapped->outside);
    return bl_extents_describe(&layout.recorded, layout.shape.rank, bl_impl(wrapped->object));
}

static bool is_intact(const bl_wrapped *wrapped) {
    PyObject *now = bl_wrapper_flatten(wrapped->object);
    bool is_same = now != NULL && has_extents(wrapped) && bl_forms_equal(now, wrapped->flattened);
    Py_XDECREF(now);
    return is_same;
}

bool bl_wrappers_are_intact(const bl_recorded_call *call) {
    for (size_t index = 0; index < call->wrappers.count; index++) {
        if (!is_intact(&call->wrappers.items[index]))
            return false;
    }
    for (size_t index = 0; index < call->made_wrappers.count; index++) {
        if (!has_extents(&call->made_wrappers.items[index]))
            return false;
    }
    return true;
}

static PyObject *integers_of(const bl_tensor_recording *recording, const bl_size *const *sizes, int count) {
    PyObject *tuple = PyTuple_New(count);
    for (int index = 0; tuple != NULL && index < count; index++) {
        PyObject *integer = recording->hooks.new_integer(recording->hooks.context, sizes[index]);
        if (integer == NULL)
            Py_CLEAR(tuple);
        else
            PyTuple_SET_ITEM(tuple, index, integer);
    }
    return tuple;
}

static bool restate_extents(const bl_tensor_recording *recording, const bl_wrapped *made) {
    const bl_traced_tensor *outside = made->outside;
    if (bl_layout_of(outside).is_constant || !bl_is_dtensor_class(Py_TYPE(made->object)))
        return true;
    PyObject *sizes = integers_of(recording, outside->shape.sizes, outside->shape.rank);
    PyObject *strides =
        sizes != NULL ? integers_of(recording, outside->layout.strides, outside->shape.rank) : NULL;
    PyObject *result =
        strides != NULL ? bl_wrappers_call("restate_extents", "(OOO)", made->object, sizes, strides) : NULL;
    Py_XDECREF(sizes);
    Py_XDECREF(strides);
    Py_XDECREF(result);
    bl_clear_own_error();
    return result != NULL;
}

static bool commit_made_wrapper(bl_recorded_call *call, const bl_wrapped *made) {
    bl_tensor_recording *recording = call->recording;
    if (bl_map_get(&recording->records, (uintptr_t)made->object) != NULL)
        return true;
    bl_record *record = restate_extents(recording, made)
                            ? bl_record_add(recording, made->object, made->outside, NULL, NULL)
                            : NULL;
    if (record == NULL || !bl_recording_hold(recording, bl_flattened_form(made->flattened)))
        return false;
    record->form = bl_flattened_form(made->flattened);
    record->wrapper = made->object;
    record->history = made->history;
    for (size_t index = 0; index < call->wrappers.count; index++) {
        if (bl_impl(call->wrappers.items[index].object)->version == bl_impl(made->object)->version)
            record->counter = call->wrappers.items[index].record->counter;
    }
    return true;
}

bool bl_commit_wrappers(bl_recorded_call *call) {
    for (size_t index = 0; index < call->made_wrappers.count; index++) {
        if (!commit_made_wrapper(call, &call->made_wrappers.items[index]))
            return false;
    }
    for (size_t index = 0; index < call->wrappers.count; index++) {
        const bl_wrapped *wrapped = &call->wrappers.items[index];
        wrapped->record->counter->moves += bl_impl_version(bl_impl(wrapped->object)) - wrapped->version;
    }
    return true;
}

void bl_release_wrappers(bl_recorded_call *call) {
    for (size_t index = 0; index < call->wrappers.count; index++)
        Py_DECREF(call->wrappers.items[index].flattened);
    for (size_t index = 0; index < call->made_wrappers.count; index++)
        Py_DECREF(call->made_wrappers.items[index].flattened);
    bl_free(call->wrappers.items);
    bl_free(call->made_wrappers.items);
}
