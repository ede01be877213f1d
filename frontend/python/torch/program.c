/* The cached call: makes the result tensors, runs the plan, and applies the effects on inputs. */
#include "frontend/python/torch/program.h"

#include "frontend/python/torch/ambient.h"
#include "frontend/python/torch/gradients.h"
#include "frontend/python/torch/host_calls.h"
#include "frontend/python/torch/leaves.h"
#include "frontend/python/torch/watch.h"

enum { LOCAL_WORDS = 512 };

typedef struct plan_run {
    const bl_tensor_program *program;
    const int64_t *symbols;
    PyThreadState *suspended; /* While the GIL is released. */
} plan_run;

typedef struct program_run {
    const bl_tensor_program *program;
    const int64_t *symbols;
    PyObject **fetched; /* By binding. */
    PyObject **objects; /* By recipe. */
    void **inputs, **outputs;
    bool is_long;
} program_run;

static void parallel_for(void *context, int64_t count, bl_task task, void *argument) {
    (void)context;
    bl_torch.parallel_for(0, count, 1, task, argument);
}

static void *allocate_arena(void *context, size_t bytes) {
    bl_tensor_handle *handle = (bl_tensor_handle *)context;
    *handle = bl_allocate_bytes((int64_t)bytes);
    return *handle != NULL ? (**handle)->storage->data : NULL;
}

static void release_arena(void *context, void *memory) {
    (void)memory;
    bl_torch.release(*(bl_tensor_handle *)context);
}

static bl_status call_host(void *context, int call, void *const *operands, void *const *results,
                           int result_count, bl_error *error) {
    plan_run *run = context;
    if (run->suspended != NULL)
        PyEval_RestoreThread(run->suspended);
    bool succeeded =
        bl_host_step_run(run->program->host_steps[call], run->symbols, operands, results, result_count);
    if (run->suspended != NULL)
        run->suspended = PyEval_SaveThread();
    return succeeded ? BL_OK
                     : bl_fail(error, BL_HOST_CALL_FAILED, "host call %d failed, or its result changed shape",
                               call);
}

bl_status bl_program_run_plan(const bl_tensor_program *program, bl_run run, bool is_long, bl_error *error) {
    PyObject *random_state = NULL;
    if (program->host_step_count > 0 && (random_state = bl_random_state()) == NULL)
        return bl_fail(error, BL_OUT_OF_MEMORY, "no memory for the generator's state");
    uint32_t thread_count = 1;
    if (is_long || program->symbol_count > 0)
        bl_torch.thread_count(&thread_count);
    bl_host host = {.parallel_for = thread_count > 1 ? parallel_for : NULL,
                    .thread_count = (int)thread_count};
    bl_tensor_handle arena = NULL;
    if (program->is_for_gradients) {
        host.context = (void *)&arena;
        host.allocate = allocate_arena;
        host.release = release_arena;
    }
    plan_run context = {program, run.symbols, NULL};
    run.host = &host;
    run.host_call = call_host;
    run.host_call_context = &context;
    bl_watch watch;
    if (bl_is_watched())
        bl_watch_begin(&watch, program->plan, &run);
    if (is_long)
        context.suspended = PyEval_SaveThread();
    bl_status status = bl_plan_run(program->plan, &run, error);
    if (context.suspended != NULL)
        PyEval_RestoreThread(context.suspended);
    if (run.watcher != NULL)
        bl_watch_end(&watch, status == BL_OK);
    if (status != BL_OK && random_state != NULL)
        bl_random_restore(random_state);
    Py_XDECREF(random_state);
    return status;
}

/* False for memory that only eager knows what to do with: missing, or copied on write. It may be
 * misaligned, as weights that are mapped from a file often are. */
static bool bind_input(program_run *run, const bl_binding *binding, const bl_tensor_impl *impl) {
    char *data = bl_impl_data(impl, binding->element_bytes);
    run->inputs[binding->slot] = data;
    run->is_long |= bl_input_makes_long(run->program, impl);
    return (data != NULL || bl_body(impl)->element_count == 0) &&
           !(binding->is_written && impl->storage->checks_writes);
}

static void set_version(PyObject *tensor, uint32_t version) {
    if (version != 0 && bl_impl(tensor)->version != NULL)
        bl_impl(tensor)->version->value = version;
}

static PyObject *allocate(const program_run *run, const bl_recipe *recipe, const bl_extents *extents) {
    /* A new tensor asks this flag alone whether it is an inference tensor. */
    uint8_t *flags = &bl_torch_thread()->autograd->flags, before = *flags;
    *flags = recipe->is_inference ? before | BL_INFERENCE_MODE : before & ~BL_INFERENCE_MODE;
    bl_tensor_handle handle = bl_allocate_tensor(recipe->layout.dtype, recipe->layout.shape.rank, extents);
    *flags = before;
    PyObject *tensor = handle != NULL ? bl_torch_wrap(handle, recipe->type) : NULL;
    if (tensor != NULL) {
        run->outputs[recipe->index] = bl_impl(tensor)->storage->data;
        set_version(tensor, recipe->version);
    }
    return tensor;
}

static PyObject *make_view(const program_run *run, const bl_recipe *recipe, const bl_extents *extents) {
    int64_t origin = recipe->memory >= 0 ? bl_body(bl_impl(run->fetched[recipe->memory]))->offset : 0;
    int rank = recipe->layout.shape.rank;
    PyObject *arguments[] = {run->objects[recipe->index], bl_extents_tuple(extents->sizes, rank),
                             bl_extents_tuple(extents->strides, rank),
                             PyLong_FromLongLong(origin + extents->offset)};
    bool is_complete = arguments[1] != NULL && arguments[2] != NULL && arguments[3] != NULL;
    PyObject *view = is_complete
                         ? PyObject_Vectorcall(bl_torch.as_strided, arguments, BL_COUNT_OF(arguments), NULL)
                         : NULL;
    for (size_t index = 1; index < BL_COUNT_OF(arguments); index++)
        Py_XDECREF(arguments[index]);
    return view;
}

static PyObject *make_alias(const program_run *run, const bl_recipe *recipe, const bl_extents *extents) {
    bl_ambient saved;
    bl_ambient_enter(&recipe->ambient, &saved);
    PyObject *alias = make_view(run, recipe, extents);
    bool is_plain = (PyObject *)recipe->type == bl_torch.tensor_class;
    if (alias != NULL && recipe->link == BL_LINK_DATA) {
        Py_SETREF(alias, bl_torch_get_data(alias));
        if (alias != NULL)
            set_version(alias, recipe->version);
    }
    /* Detaching a view of an inference tensor would give it a version counter, and so let it be written. */
    bool is_finished = is_plain && recipe->is_inference && !recipe->requires_grad;
    if (alias != NULL && recipe->link == BL_LINK_VIEW && !is_plain) {
        Py_SETREF(alias, PyObject_CallFunctionObjArgs(bl_torch.as_subclass, alias, recipe->type, NULL));
    } else if (alias != NULL && recipe->link != BL_LINK_VIEW && !is_finished) {
        PyObject *requires_grad = recipe->requires_grad ? Py_True : Py_False;
        Py_SETREF(alias, PyObject_CallFunctionObjArgs(bl_torch.make_subclass, recipe->type, alias,
                                                      requires_grad, NULL));
    }
    bl_ambient_leave(&saved);
    return alias;
}

static PyObject *from_recipe_number(void *context, PyObject *number) {
    const program_run *run = context;
    return Py_NewRef(run->objects[PyLong_AsLong(number)]);
}

static PyObject *make_wrapper(program_run *run, const bl_recipe *recipe) {
    bl_extents scratch;
    const bl_extents *extents = bl_layout_evaluate(&recipe->layout, run->symbols, &scratch);
    if (extents == NULL)
        return PyErr_Format(PyExc_OverflowError, "the size of a %s overflows", recipe->type->tp_name);
    int rank = recipe->layout.shape.rank;
    bl_ambient saved;
    bl_ambient_enter(&recipe->ambient, &saved);
    PyObject *wrapper =
        PyObject_CallMethod(bl_torch.wrappers, "unflatten", "ONNN", PyTuple_GET_ITEM(recipe->wrapping, 0),
                            bl_map_leaves(PyTuple_GET_ITEM(recipe->wrapping, 1), from_recipe_number, run),
                            bl_extents_tuple(extents->sizes, rank), bl_extents_tuple(extents->strides, rank));
    bl_ambient_leave(&saved);
    return wrapper;
}

/* A class may look at its tensors' values, so wrappers are made last. By then nothing can be undone, and an
 * exception from __tensor_unflatten__ goes to the caller. */
static bool make_wrappers(program_run *run) {
    for (int index = 0; index < run->program->recipe_count; index++) {
        if (run->program->recipes[index].kind != BL_RECIPE_WRAP)
            continue;
        Py_SETREF(run->objects[index], make_wrapper(run, &run->program->recipes[index]));
        if (run->objects[index] == NULL)
            return false;
    }
    return true;
}

static PyObject *follow_recipe(const program_run *run, const bl_recipe *recipe) {
    if (recipe->kind == BL_RECIPE_WRAP || recipe->kind == BL_RECIPE_WIRED)
        return Py_NewRef(Py_None);
    if (recipe->kind == BL_RECIPE_INPUT)
        return Py_NewRef(run->fetched[recipe->index]);
    bl_extents scratch;
    const bl_extents *extents = bl_layout_evaluate(&recipe->layout, run->symbols, &scratch);
    if (extents == NULL)
        return NULL;
    return recipe->kind == BL_RECIPE_ALLOCATE ? allocate(run, recipe, extents)
                                              : make_alias(run, recipe, extents);
}

static void apply_input_effects(const program_run *run) {
    int32_t functions = bl_torch_disable_functions();
    for (int index = 0; index < run->program->binding_count; index++) {
        const bl_binding *binding = &run->program->bindings[index];
        bl_version_impl *version = bl_impl(run->fetched[index])->version;
        if (binding->version_moves > 0 && version != NULL)
            version->value += binding->version_moves;
        /* The guards cover all that torch tests here. */
        if (binding->replacement >= 0 &&
            bl_torch_set_data(run->fetched[index], run->objects[binding->replacement]) < 0)
            PyErr_WriteUnraisable(run->fetched[index]);
    }
    bl_torch_restore_functions(functions);
}

/* All that can fail comes before the plan, which undoes its own writes. */
static bool run_program(program_run *run, const intptr_t *kept, PyObject **results) {
    const bl_tensor_program *program = run->program;
    bool succeeded = true;
    for (int index = 0; index < program->binding_count; index++) {
        const bl_binding *binding = &program->bindings[index];
        run->fetched[index] = Py_NewRef((PyObject *)kept[binding->kept]);
        if (binding->slot >= 0)
            succeeded &= bind_input(run, binding, bl_impl(run->fetched[index]));
    }
    for (int index = 0; index < program->real_count; index++)
        run->inputs[program->reals[index].slot] = (void *)&kept[program->reals[index].kept];
    int built = 0;
    for (; succeeded && built < program->recipe_count; built++) {
        run->objects[built] = follow_recipe(run, &program->recipes[built]);
        succeeded = run->objects[built] != NULL;
    }
    if (succeeded && program->plan != NULL) {
        bl_run buffers = {.symbols = run->symbols, .inputs = run->inputs, .outputs = run->outputs};
        succeeded = bl_program_run_plan(program, buffers, run->is_long, NULL) == BL_OK;
    }
    if (!succeeded && PyErr_Occurred() && PyErr_ExceptionMatches(PyExc_Exception))
        PyErr_Clear();
    if (succeeded && program->has_input_effects)
        apply_input_effects(run);
    if (succeeded && program->wiring != NULL)
        succeeded = bl_connect_gradients(program, run->symbols, run->objects);
    if (succeeded && program->has_wrappers)
        succeeded = make_wrappers(run);
    for (int index = 0; succeeded && index < program->result_count; index++)
        results[index] = Py_NewRef(run->objects[program->results[index]]);
    for (int index = 0; index < built; index++)
        Py_XDECREF(run->objects[index]);
    for (int index = 0; index < program->binding_count; index++)
        Py_DECREF(run->fetched[index]);
    return succeeded;
}

bool bl_tensor_program_run(const bl_tensor_program *program, const int64_t *symbols, const intptr_t *kept,
                           PyObject **results) {
    void *local[LOCAL_WORDS];
    size_t count =
        (size_t)program->slot_count + program->output_count + program->binding_count + program->recipe_count;
    void **words = count <= LOCAL_WORDS ? local : (void **)bl_allocate(count * sizeof *words);
    if (words == NULL)
        return false;
    for (int slot = 0; slot < program->slot_count; slot++)
        words[slot] = NULL;
    program_run run = {.program = program, .symbols = symbols, .inputs = words, .is_long = program->is_long};
    run.outputs = run.inputs + program->slot_count;
    run.fetched = (PyObject **)(run.outputs + program->output_count);
    run.objects = run.fetched + program->binding_count;
    bool succeeded = run_program(&run, kept, results);
    if (words != local)
        bl_free((void *)words);
    return succeeded;
}
