#include "frontend/python/recorder/cached/builders.h"

#include "frontend/python/cpython/internals.h"
#include "frontend/python/cpython/iterator_fields.h"
#include "frontend/python/cpython/named_objects.h"

BL_BUILDER(call) {
    (void)detail;
    PyObject *keyword_names = operands[1] != Py_None ? operands[1] : NULL;
    size_t keyword_count = keyword_names != NULL ? (size_t)PyTuple_GET_SIZE(keyword_names) : 0;
    return PyObject_Vectorcall(operands[0], operands + 2, count - 2 - keyword_count, keyword_names);
}

static PyObject *call_under(PyObject *const *operands, size_t count, Py_ssize_t depth) {
    if (depth == PyTuple_GET_SIZE(operands[0]))
        return bl_build_call(operands + 1, count - 1, 0);
    PyObject *const *place = PySequence_Fast_ITEMS(PyTuple_GET_ITEM(operands[0], depth));
    PyObject *owner =
        bl_frame_create_stand_in((PyCodeObject *)place[0], place[1], (int)PyLong_AsLong(place[2]));
    if (owner == NULL)
        return NULL;
    PyThreadState *thread = PyThreadState_Get();
    bl_frame_link(thread, owner, true);
    PyObject *result = call_under(operands, count, depth + 1);
    bl_frame_unlink(thread, owner);
    Py_DECREF(owner);
    return result;
}

BL_BUILDER(call_from) {
    /* The detail counts the frames that are still linked, and that the stand-ins replace. */
    bl_frame **link = bl_current_frame(PyThreadState_Get());
    bl_frame *current = *link;
    for (intptr_t skipped = 0; skipped < detail; skipped++)
        *link = (*link)->previous;
    PyObject *result = call_under(operands, count, 0);
    *link = current;
    return result;
}

BL_BUILDER(tuple) {
    (void)detail;
    return bl_tuple_of(operands, (Py_ssize_t)count);
}

BL_BUILDER(instance) {
    (void)count, (void)detail;
    PyObject *no_arguments = PyTuple_New(0);
    PyObject *instance =
        ((PyTypeObject *)operands[1])->tp_new((PyTypeObject *)operands[0], no_arguments, NULL);
    Py_DECREF(no_arguments);
    return instance;
}

BL_BUILDER(append) {
    (void)detail;
    for (size_t index = 1; index < count; index++)
        if (PyList_Append(operands[0], operands[index]) < 0)
            return NULL;
    Py_RETURN_NONE;
}

BL_BUILDER(entry) {
    PyObject *dict = operands[0];
    int status = 0;
    if (count == 2)
        status = detail ? PyODict_DelItem(dict, operands[1]) : PyDict_DelItem(dict, operands[1]);
    for (size_t index = 1; status == 0 && index + 1 < count; index += 2) {
        PyObject *key = operands[index], *value = operands[index + 1];
        status = detail ? PyODict_SetItem(dict, key, value) : PyDict_SetItem(dict, key, value);
    }
    return status == 0 ? Py_NewRef(Py_None) : NULL;
}

BL_BUILDER(members) {
    (void)count, (void)detail;
    return bl_set_fill(operands[0], operands[1], operands + 2) < 0 ? NULL : Py_NewRef(Py_None);
}

BL_BUILDER(field) {
    PyObject **field = bl_field_at(operands[0], (size_t)detail);
    Py_XSETREF(*field, count > 1 ? Py_XNewRef(operands[1]) : NULL);
    Py_RETURN_NONE;
}

BL_BUILDER(attributes) {
    (void)count, (void)detail;
    return bl_set_instance_dict(operands[0], operands[1]) < 0 ? NULL : Py_NewRef(Py_None);
}

BL_BUILDER(function) {
    (void)count, (void)detail;
    return PyFunction_New(operands[0], operands[1]);
}

BL_BUILDER(method) {
    (void)count, (void)detail;
    return PyMethod_New(operands[0], operands[1]);
}

BL_BUILDER(frame) {
    (void)count, (void)detail;
    return bl_frame_create((PyFunctionObject *)operands[0]);
}

BL_BUILDER(finished_generator) {
    (void)count, (void)detail;
    PyObject *globals = PyDict_New();
    PyObject *function = globals != NULL ? PyFunction_New(operands[0], globals) : NULL;
    PyObject *generator = function != NULL ? bl_frame_create((PyFunctionObject *)function) : NULL;
    if (generator != NULL)
        bl_generator_set_state(generator, BL_GENERATOR_FINISHED);
    Py_XDECREF(globals);
    Py_XDECREF(function);
    return generator;
}

enum { STATE_COUNT = BL_GENERATOR_FINISHED + 1 };

intptr_t bl_frame_state(int unit, bl_generator_state state) {
    return (intptr_t)(unit + 1) * STATE_COUNT + state;
}

BL_BUILDER(slots) {
    PyObject *owner = operands[0];
    bl_generator_state state = (bl_generator_state)(detail % STATE_COUNT);
    bl_frame *frame = bl_frame_of(owner);
    int slot_count = (int)count - 1;
    if (state != BL_GENERATOR_FINISHED) {
        bl_frame_drop(frame, bl_frame_height(frame) - slot_count);
        while (bl_frame_height(frame) < slot_count)
            bl_frame_push(frame, NULL);
        for (int slot = 0; slot < slot_count; slot++)
            if (operands[slot + 1] != BL_UNCHANGED)
                bl_frame_set(frame, slot, Py_XNewRef(operands[slot + 1]));
        bl_frame_set_unit(frame, (int)(detail / STATE_COUNT) - 1);
    }
    if (bl_is_generator(owner))
        bl_generator_set_state(owner, state);
    Py_RETURN_NONE;
}

BL_BUILDER(iterator) {
    (void)detail;
    return bl_iterator_from_fields((PyTypeObject *)operands[0], operands + 1, (Py_ssize_t)count - 1);
}

BL_BUILDER(advance) {
    (void)count;
    for (intptr_t taken = 0; taken < detail; taken++) {
        PyObject *item = PyIter_Next(operands[0]);
        if (item == NULL && PyErr_Occurred())
            return NULL;
        Py_XDECREF(item);
    }
    Py_RETURN_NONE;
}

static size_t count_modes(void) {
    return (size_t)bl_torch_mode_count();
}

static void *pop_mode(void) {
    return PyObject_CallNoArgs(bl_object_at("torch._C:_pop_torch_function_stack"));
}

static void push_mode(void *mode) {
    Py_XDECREF(PyObject_CallOneArg(bl_object_at("torch._C:_push_on_torch_function_stack"), mode));
    Py_DECREF((PyObject *)mode);
}

const bl_real_modes bl_torch_modes = {count_modes, pop_mode, push_mode};

BL_BUILDER(modes) {
    for (intptr_t popped = 0; popped < detail; popped++)
        Py_XDECREF((PyObject *)pop_mode());
    for (size_t index = 0; index < count; index++)
        push_mode(Py_NewRef(operands[index]));
    return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}
