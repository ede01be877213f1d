/* Compiles a backward pass when autograd first asks for it. It shares its forward pass's size symbols.
 * Tracing it may add shape guards after the forward check has been compiled, so each run tests the guards
 * itself. */
#include "frontend/python/autograd/backward.h"

#include "frontend/python/autograd/backward_run.h"
#include "frontend/python/torch/abi/symbolic.h"
#include "frontend/python/torch/abi/thread_state.h"
#include "frontend/python/torch/record/compile.h"
#include "frontend/python/torch/record/replay.h"
#include "ir/graph/views.h"

typedef struct compiler {
    bl_shapes *shapes;
    bl_thread_state thread_state;
    bool verifies;
} compiler;

typedef struct backward {
    bl_tensor_program *program;
    const bl_lifetimes *lifetimes;
    bl_tensor_layout *layouts; /* Of the inputs. */
    bl_shape_guard *guards;
    size_t guard_count;
    bl_thread_state thread_state;
    bl_settings settings; /* Those under which it was compiled. */
} backward;

static bool read_sizes(bl_graph *graph, PyObject *tuple, const bl_size **sizes) {
    for (Py_ssize_t axis = 0; axis < PyTuple_GET_SIZE(tuple); axis++) {
        PyObject *item = PyTuple_GET_ITEM(tuple, axis);
        bl_aten_value value = {.kind = BL_ATEN_INTEGER};
        if (PyLong_Check(item))
            value.integer = bl_size_constant(graph->shapes, PyLong_AsLongLong(item));
        else if (!bl_symbolic_unwrap(graph, item, &value))
            return false;
        if (axis >= BL_MAX_RANK || value.kind != BL_ATEN_INTEGER || value.integer == NULL)
            return false;
        sizes[axis] = value.integer;
    }
    return true;
}

static bl_traced_tensor *trace_input(bl_tensor_trace *trace, PyObject *layout) {
    PyObject *sizes, *strides, *offset, *dtype_object;
    bl_shape shape;
    bl_dtype dtype;
    if (!PyArg_ParseTuple(layout, "O!O!OO", &PyTuple_Type, &sizes, &PyTuple_Type, &strides, &offset,
                          &dtype_object) ||
        !bl_torch_dtype_of(dtype_object, &dtype) || !read_sizes(trace->graph, sizes, shape.sizes))
        return NULL;
    shape.rank = (int)PyTuple_GET_SIZE(sizes);
    bl_access access = bl_access_dense(trace->graph->shapes, &shape);
    const bl_traced_tensor *input = read_sizes(trace->graph, strides, access.strides)
                                        ? bl_traced_input(trace, dtype, &shape, access.strides)
                                        : NULL;
    /* As memory of the trace's own, so that as_strided counts from its first element. */
    return input != NULL ? bl_traced_over(trace, input->storage->input, &shape, &input->layout) : NULL;
}

/* A gradient keeps its strides where it can, since autograd copies one that lacks the parameter's. */
static bool add_result(bl_tensor_trace *trace, bl_tensor_program *program, bl_traced_tensor *traced) {
    bl_tensor_spec *spec = &program->specs[program->spec_count++];
    *spec = (bl_tensor_spec){.kind = BL_SPEC_BY_AUTOGRAD,
                             .type = (PyTypeObject *)Py_NewRef(bl_torch.tensor_class)};
    if (traced == NULL)
        return true;
    int order[BL_MAX_RANK];
    const bl_size *const *strides =
        bl_traced_is_dense(trace->graph->shapes, &traced->shape, traced->layout.strides, order)
            ? traced->layout.strides
            : NULL;
    traced = bl_traced_new(trace, bl_traced_read(trace, traced), strides);
    if (traced == NULL)
        return false;
    spec->kind = BL_SPEC_ALLOCATE;
    spec->index = program->output_count++;
    spec->layout = bl_layout_of(traced);
    return bl_graph_add_output(trace->graph, traced->storage->contents) == BL_OK;
}

static bool trace_function(bl_tensor_recording *recording, backward *made, PyObject *function,
                           PyObject *layouts, bl_cause *cause) {
    bl_tensor_program *program = made->program;
    size_t count = (size_t)PyTuple_GET_SIZE(layouts);
    bl_traced_tensor **inputs =
        (bl_traced_tensor **)bl_arena_allocate(&recording->arena, (count + 1) * sizeof *inputs);
    made->layouts = bl_arena_allocate(&program->arena, (count + 1) * sizeof *made->layouts);
    program->bindings = bl_arena_allocate(&program->arena, (count + 1) * sizeof *program->bindings);
    if (inputs == NULL || made->layouts == NULL || program->bindings == NULL ||
        !bl_recording_prepare(recording))
        return false;
    recording->trace.is_backward = true;
    for (int index = 0; (size_t)index < count; index++) {
        inputs[index] = trace_input(&recording->trace, PyTuple_GET_ITEM(layouts, index));
        if (inputs[index] == NULL)
            return false;
        made->layouts[index] = bl_layout_of(inputs[index]);
        program->bindings[index] = (bl_binding){
            .kept = index, .slot = index, .element_bytes = bl_dtype_table[inputs[index]->dtype].bytes};
    }
    program->binding_count = program->slot_count = (int)count;
    bl_recorded_call call = {.recording = recording,
                             .callable = function,
                             .cause = cause,
                             .name = "backward",
                             .thread_state = made->thread_state};
    bl_traced_tensor **results;
    size_t result_count;
    if (!bl_replay_function(&call, inputs, count, &results, &result_count))
        return false;
    program->specs = bl_arena_allocate(&program->arena, (result_count + 1) * sizeof *program->specs);
    bool is_traced = program->specs != NULL;
    for (size_t index = 0; is_traced && index < result_count; index++)
        is_traced = add_result(&recording->trace, program, results[index]);
    for (size_t index = 0; is_traced && index < count; index++)
        is_traced = inputs[index]->storage->write_count == 0;
    return is_traced;
}

static bool build(const compiler *owner, backward *made, PyObject *function, PyObject *layouts,
                  bl_cause *cause) {
    bl_tensor_recording *recording = bl_tensors_begin(owner->shapes, &(bl_recorder_hooks){0},
                                                      &(bl_tensor_options){.debug = owner->verifies});
    const bl_shape_guard *guards;
    bl_error error = {0};
    bool is_built = recording != NULL && trace_function(recording, made, function, layouts, cause) &&
                    bl_program_compile_plan(recording, made->program, &error) == BL_OK &&
                    (made->lifetimes = bl_lifetimes_create(made->program)) != NULL &&
                    bl_shapes_guards(owner->shapes, &guards, &made->guard_count, &error) == BL_OK;
    if (is_built && made->guard_count > 0) {
        made->guards = bl_arena_copy(&made->program->arena, guards, made->guard_count * sizeof *guards);
        is_built = made->guards != NULL;
    }
    if (error.status != BL_OK)
        bl_blame(cause, BL_REASON_COMPILER_FAILURE, "%s", error.message);
    bl_tensors_end(recording);
    bl_shapes_clear_error(owner->shapes);
    return is_built;
}

static bool guards_hold(const backward *self, const int64_t *symbols) {
    for (size_t index = 0; index < self->guard_count; index++) {
        int64_t left, right;
        if (!bl_size_evaluate(self->guards[index].left, symbols, &left) ||
            !bl_size_evaluate(self->guards[index].right, symbols, &right) ||
            !bl_relation_holds(left, self->guards[index].relation, right))
            return false;
    }
    return true;
}

static bool inputs_fit(const backward *self, const int64_t *symbols, PyObject *tensors) {
    bool fit = PyList_GET_SIZE(tensors) == self->program->binding_count;
    for (int index = 0; fit && index < self->program->binding_count; index++) {
        PyObject *tensor = PyList_GET_ITEM(tensors, index);
        fit = tensor == Py_None
                  ? !bl_lifetimes_reads(self->lifetimes, index)
                  : bl_torch_is_tensor(tensor) &&
                        bl_layout_describes(&self->layouts[index], symbols, bl_impl(tensor)) &&
                        bl_impl_has_memory(bl_impl(tensor), self->program->bindings[index].element_bytes);
    }
    return fit;
}

static PyObject *run(PyObject *capsule, PyObject *arguments) {
    const backward *self = PyCapsule_GetPointer(capsule, NULL);
    PyObject *bytes, *tensors;
    if (!PyArg_ParseTuple(arguments, "SO!", &bytes, &PyList_Type, &tensors))
        return NULL;
    const int64_t *symbols = (const int64_t *)PyBytes_AS_STRING(bytes);
    bl_thread_state thread_state;
    bl_thread_state_read(&thread_state);
    if ((size_t)PyBytes_GET_SIZE(bytes) != self->program->symbol_count * sizeof *symbols ||
        !bl_thread_state_is_plain(&thread_state) ||
        !bl_settings_equal(bl_thread_state_settings(&thread_state), self->settings) ||
        !guards_hold(self, symbols) || !inputs_fit(self, symbols, tensors))
        return Py_NewRef(Py_None);
    return bl_run_backward(self->lifetimes, symbols, tensors);
}

static void destroy_backward(backward *self) {
    if (self != NULL)
        bl_tensor_program_destroy(self->program);
    bl_free(self);
}

static void release_backward(PyObject *capsule) {
    destroy_backward(PyCapsule_GetPointer(capsule, NULL));
}

/* Takes the reference to the capsule. */
static PyObject *bind(PyMethodDef *definition, PyObject *capsule) {
    PyObject *function = capsule != NULL ? PyCFunction_New(definition, capsule) : NULL;
    Py_XDECREF(capsule);
    return function;
}

static PyObject *compile(PyObject *capsule, PyObject *arguments) {
    static PyMethodDef definition = {"backward", run, METH_VARARGS, NULL};
    const compiler *owner = PyCapsule_GetPointer(capsule, NULL);
    PyObject *function, *layouts;
    if (!PyArg_ParseTuple(arguments, "OO!", &function, &PyTuple_Type, &layouts))
        return NULL;
    backward *made = bl_allocate(sizeof *made);
    bl_cause cause = {.detail = "its tensors have no native form"};
    if (made != NULL && (made->program = bl_allocate(sizeof *made->program)) != NULL) {
        made->program->shapes = bl_shapes_retain(owner->shapes);
        made->program->is_backward = made->program->takes_signals = true;
        made->thread_state = owner->thread_state;
        made->settings = bl_settings_read();
        PyObject *holder = build(owner, made, function, layouts, &cause)
                               ? PyCapsule_New(made, NULL, release_backward)
                               : NULL;
        if (holder != NULL)
            return bind(&definition, holder);
    }
    destroy_backward(made);
    return PyErr_Occurred() ? NULL : PyErr_Format(PyExc_NotImplementedError, "%s", cause.detail);
}

static void release_compiler(PyObject *capsule) {
    compiler *self = PyCapsule_GetPointer(capsule, NULL);
    bl_shapes_release(self->shapes);
    bl_free(self);
}

PyObject *bl_backward_compiler(bl_shapes *shapes, const bl_thread_state *thread_state, bool verifies) {
    static PyMethodDef definition = {"compile", compile, METH_VARARGS, NULL};
    compiler *self = bl_allocate(sizeof *self);
    if (self == NULL)
        return PyErr_NoMemory();
    PyObject *capsule = PyCapsule_New(self, NULL, release_compiler);
    if (capsule == NULL) {
        bl_free(self);
        return NULL;
    }
    *self = (compiler){bl_shapes_retain(shapes), *thread_state, verifies};
    return bind(&definition, capsule);
}
