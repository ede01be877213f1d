/* Questions about a tensor's metadata. They run for real, and sizes in the answer become symbolic. */
#include "frontend/python/cpython/signals.h"
#include "frontend/python/torch/abi/symbolic.h"
#include "frontend/python/torch/record/autograd.h"
#include "frontend/python/torch/record/call.h"
#include "frontend/python/torch/record/transforms.h"
#include "frontend/python/torch/run/pytree.h"
#include "ir/graph/views.h"

bool bl_is_query(bl_treatment treatment) {
    switch (treatment) {
    case BL_TREAT_GUARDED:
    case BL_TREAT_SIZES:
    case BL_TREAT_STRIDES:
    case BL_TREAT_LENGTH:
    case BL_TREAT_ELEMENT_COUNT:
    case BL_TREAT_BYTE_COUNT:
    case BL_TREAT_OFFSET:
    case BL_TREAT_CONTIGUITY:
    case BL_TREAT_REQUIRES_GRAD:
    case BL_TREAT_HISTORY:
    case BL_TREAT_SET_REQUIRES_GRAD:
    case BL_TREAT_MAKE_SIZE:
    case BL_TREAT_SIZE_PRODUCT:
        return true;
    default:
        return false;
    }
}

typedef struct query {
    bl_recorded_call *call;
    bl_record *subject; /* The first tensor among the arguments. */
    bool has_shadow;    /* One of them is a wrapper of functorch's. */
} query;

static bool guard_leaf(void *context, PyObject *leaf) {
    query *state = context;
    const bl_recorded_call *call = state->call;
    const bl_recorder_hooks *hooks = &call->recording->hooks;
    if (bl_shadow_of(call->recording, leaf) != NULL) {
        bool is_first = !state->has_shadow && state->subject == NULL;
        state->has_shadow = true;
        return call->treatment == BL_TREAT_GUARDED ||
               (is_first && call->treatment != BL_TREAT_HISTORY && call->treatment != BL_TREAT_OFFSET);
    }
    if (bl_torch_is_tensor(leaf)) {
        /* A second tensor would be an axis, and so data. */
        if ((state->subject != NULL || state->has_shadow) && call->treatment != BL_TREAT_GUARDED)
            return bl_blame(call->cause, BL_REASON_DATA_DEPENDENT, "%s", call->name);
        bl_record *record = bl_record_find(call->recording, leaf, call->cause);
        state->subject = state->subject != NULL ? state->subject : record;
        return record != NULL;
    }
    if (PyLong_CheckExact(leaf) || PyFloat_CheckExact(leaf) || bl_is_numpy_number(leaf))
        return hooks->specialize(hooks->context, leaf);
    return leaf == Py_None || PyBool_Check(leaf) || PyUnicode_Check(leaf) || bl_torch_is_value(leaf) ||
           (PyObject *)Py_TYPE(leaf) == bl_torch.tensor_type_class;
}

static PyObject *integer_of(const bl_recorded_call *call, const bl_size *size) {
    const bl_recorder_hooks *hooks = &call->recording->hooks;
    size = bl_size_simplify(call->recording->shapes, size);
    if (size == NULL)
        return PyErr_NoMemory();
    return bl_size_is_constant(size) ? PyLong_FromLongLong(size->value)
                                     : hooks->new_integer(hooks->context, size);
}

static PyObject *answer_extents(const bl_recorded_call *call, const bl_size *const *extents, int rank) {
    if (PyLong_Check(call->result)) {
        long axis = PyLong_AsLong(bl_call_argument(call, 1, "dim"));
        return integer_of(call, extents[axis < 0 ? axis + rank : axis]);
    }
    PyObject *items = PyTuple_New(rank);
    for (int axis = 0; items != NULL && axis < rank; axis++) {
        PyObject *item = integer_of(call, extents[axis]);
        if (item == NULL)
            Py_CLEAR(items);
        else
            PyTuple_SET_ITEM(items, axis, item);
    }
    if (items != NULL && !PyTuple_CheckExact(call->result))
        Py_SETREF(items, PyList_Check(call->result) ? PySequence_List(items)
                                                    : PyObject_CallOneArg(bl_torch.size_class, items));
    return items;
}

typedef struct proxy_request {
    bl_shapes *shapes;
    const bl_traced_tensor *traced;
} proxy_request;

static PyObject *to_proxy(void *context, PyObject *leaf) {
    const proxy_request *request = context;
    return bl_torch_is_tensor(leaf) ? bl_proxy_create(request->shapes, request->traced, false)
                                    : Py_NewRef(leaf);
}

/* Asking a proxy adds the guards under which the answer holds. */
static PyObject *answer_contiguity(const bl_recorded_call *call, const bl_traced_tensor *traced) {
    if (bl_layout_of(traced).is_constant)
        return Py_NewRef(call->result);
    proxy_request request = {call->recording->shapes, traced};
    return bl_call_mapped(call->callable, call->arguments, call->keywords, to_proxy, &request);
}

static PyObject *answer(const bl_recorded_call *call, const bl_record *record) {
    bl_shapes *shapes = call->recording->shapes;
    const bl_traced_tensor *traced = record->traced;
    switch (call->treatment) {
    case BL_TREAT_SIZES:
        return answer_extents(call, traced->shape.sizes, traced->shape.rank);
    case BL_TREAT_STRIDES:
        return answer_extents(call, traced->layout.strides, traced->shape.rank);
    case BL_TREAT_LENGTH:
        return traced->shape.rank > 0 ? integer_of(call, traced->shape.sizes[0]) : Py_NewRef(call->result);
    case BL_TREAT_ELEMENT_COUNT:
        return integer_of(call, bl_shape_element_count(shapes, &traced->shape));
    case BL_TREAT_BYTE_COUNT: {
        const bl_size *count = bl_shape_element_count(shapes, &traced->shape);
        if (count == NULL || count->hint == 0)
            return integer_of(call,
                              bl_size_constant(shapes, count ? bl_shapes_specialize(shapes, count) : 0));
        int64_t element_bytes = PyLong_AsLongLong(call->result) / count->hint;
        return integer_of(call, bl_size_multiply(shapes, count, bl_size_constant(shapes, element_bytes)));
    }
    case BL_TREAT_OFFSET: {
        if (record->memory != NULL)
            record->memory->guards_offset = true;
        int64_t origin = PyLong_AsLongLong(call->result) - traced->layout.offset->hint;
        return integer_of(call, bl_size_add(shapes, traced->layout.offset, bl_size_constant(shapes, origin)));
    }
    case BL_TREAT_CONTIGUITY:
        return answer_contiguity(call, traced);
    default:
        return Py_NewRef(call->result);
    }
}

static PyObject *to_shadow(void *context, PyObject *leaf) {
    PyObject *shadow = bl_shadow_of(context, leaf);
    return Py_NewRef(shadow != NULL ? shadow : leaf);
}

static PyObject *to_integer(void *context, PyObject *leaf) {
    const bl_recorded_call *call = context;
    bl_aten_value value;
    if (!bl_symbolic_unwrap(call->recording->trace.graph, leaf, &value))
        return Py_NewRef(leaf);
    return value.kind == BL_ATEN_INTEGER ? integer_of(call, value.integer) : PyBool_FromLong(value.boolean);
}

/* Inside a transform, a wrapper's shadow knows its sizes as symbols. */
static PyObject *answer_by_shadows(bl_recorded_call *call) {
    if (call->treatment == BL_TREAT_GUARDED)
        return Py_NewRef(call->result);
    PyObject *symbolic =
        bl_call_mapped(call->callable, call->arguments, call->keywords, to_shadow, call->recording);
    if (symbolic != NULL && bl_torch_is_tensor(symbolic))
        Py_SETREF(symbolic, Py_NewRef(call->result));
    else if (symbolic != NULL)
        Py_SETREF(symbolic, bl_map_leaves(symbolic, to_integer, call));
    if (symbolic != NULL && (PyObject *)Py_TYPE(call->result) == bl_torch.size_class)
        Py_SETREF(symbolic, PyObject_CallOneArg(bl_torch.size_class, symbolic));
    return symbolic;
}

static Py_ssize_t count_arguments(const bl_recorded_call *call) {
    return PyTuple_GET_SIZE(call->arguments) + (call->keywords != NULL ? PyDict_GET_SIZE(call->keywords) : 0);
}

/* Guards what the answer depends on beyond the usual. False if the answer cannot be guarded. */
static bool guard_autograd(const bl_recorded_call *call, const bl_record *record) {
    if (call->treatment == BL_TREAT_REQUIRES_GRAD || call->treatment == BL_TREAT_HISTORY ||
        call->treatment == BL_TREAT_SET_REQUIRES_GRAD)
        bl_record_guard_requires_grad(record);
    if (call->treatment == BL_TREAT_SET_REQUIRES_GRAD) {
        PyObject *wanted = bl_call_argument(call, 1, "requires_grad");
        if (wanted != NULL && wanted != Py_True)
            return wanted == Py_False && !record->requires_grad;
        return (record->history != NULL && record->input == NULL) ||
               (count_arguments(call) == (wanted != NULL ? 2 : 1) &&
                bl_tape_make_leaf(call->recording, PyTuple_GET_ITEM(call->arguments, 0)));
    }
    return call->treatment != BL_TREAT_HISTORY || !record->requires_grad;
}

/* torch.Size keeps the very ints that it is given, so only its product needs work. */
static bool is_integer_sequence(PyObject *object) {
    if (!PyTuple_Check(object) && !PyList_CheckExact(object))
        return false;
    for (Py_ssize_t index = 0; index < PySequence_Fast_GET_SIZE(object); index++) {
        if (!PyLong_CheckExact(PySequence_Fast_GET_ITEM(object, index)))
            return false;
    }
    return true;
}

static PyObject *answer_size_product(const bl_recorded_call *call, PyObject *sizes) {
    const bl_recorder_hooks *hooks = &call->recording->hooks;
    const bl_size *product = bl_size_constant(call->recording->shapes, 1);
    for (Py_ssize_t index = 0; index < PyTuple_GET_SIZE(sizes); index++) {
        const bl_size *size = hooks->integer_size(hooks->context, PyTuple_GET_ITEM(sizes, index));
        product = bl_size_multiply(call->recording->shapes, product, size);
    }
    return integer_of(call, product);
}

static bool guard_arguments(query *state) {
    bl_recorded_call *call = state->call;
    bl_blame(call->cause, BL_REASON_OPAQUE_OPERATOR, "%s", call->name);
    if (call->treatment == BL_TREAT_MAKE_SIZE || call->treatment == BL_TREAT_SIZE_PRODUCT)
        return PyTuple_GET_SIZE(call->arguments) == 0 ||
               is_integer_sequence(PyTuple_GET_ITEM(call->arguments, 0));
    return bl_visit_leaves(call->arguments, guard_leaf, state) &&
           bl_visit_leaves(call->keywords, guard_leaf, state) &&
           (state->subject == NULL || guard_autograd(call, state->subject));
}

bl_tensor_outcome bl_record_query(bl_recorded_call *call) {
    query state = {.call = call};
    if (!guard_arguments(&state))
        return BL_TENSOR_REFUSED;
    call->result = PyObject_Call(call->callable, call->arguments, call->keywords);
    if (call->result == NULL) {
        bl_blame(call->cause, BL_REASON_EXCEPTION, "%s", call->name);
        return BL_TENSOR_RAN_OUTSIDE;
    }
    PyObject *symbolic = call->treatment == BL_TREAT_SIZE_PRODUCT
                             ? answer_size_product(call, PyTuple_GET_ITEM(call->arguments, 0))
                         : state.has_shadow      ? answer_by_shadows(call)
                         : state.subject != NULL ? answer(call, state.subject)
                                                 : Py_NewRef(call->result);
    if (symbolic == call->result ||
        (symbolic != NULL && PyObject_RichCompareBool(symbolic, call->result, Py_EQ) == 1)) {
        Py_SETREF(call->result, symbolic);
        return BL_TENSOR_RECORDED;
    }
    Py_XDECREF(symbolic);
    bl_clear_own_error();
    bl_shapes_clear_error(call->recording->shapes);
    return BL_TENSOR_RAN_OUTSIDE;
}
