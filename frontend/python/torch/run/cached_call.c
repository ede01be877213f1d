/* The cached call: makes the result tensors, runs the plan, and applies the effects on inputs. */
#include "frontend/python/cpython/signals.h"
#include "frontend/python/torch/abi/storage_watch.h"
#include "frontend/python/torch/abi/thread_state.h"
#include "frontend/python/torch/run/frozen_weights.h"
#include "frontend/python/torch/run/growth.h"
#include "frontend/python/torch/run/plan_run.h"
#include "frontend/python/torch/run/pytree.h"
#include "frontend/python/torch/run/random.h"

enum { LOCAL_WORDS = 512 };

typedef struct program_run {
    const bl_tensor_program *program;
    const int64_t *symbols;
    PyObject **fetched;        /* By binding, and then by test. */
    PyObject **objects;        /* By spec. */
    PyObject *const *adopters; /* NULL, but for bl_program_run_again. */
    void **inputs, **outputs;
    bl_storage_holds holds;
    bl_growth_step *growths;
    bl_signal_policy *policy;
    bool is_long, has_finished_plan;
} program_run;

/* False for memory that only eager knows what to do with: missing, or copied on write. It may be
 * misaligned, as weights that are mapped from a file often are. */
static bool bind_input(program_run *run, const bl_binding *binding, const bl_tensor_impl *impl) {
    char *data = bl_impl_data(impl, binding->element_bytes);
    run->inputs[binding->slot] = data;
    run->is_long |= bl_input_makes_long(run->program, impl);
    return (data != NULL || bl_body(impl)->element_count == 0) &&
           (!binding->is_written || bl_storage_prepare_write(impl->storage));
}

static void set_version(PyObject *tensor, uint32_t version) {
    if (version != 0 && bl_impl(tensor)->version != NULL)
        bl_impl(tensor)->version->value = version;
}

static PyObject *allocate(const program_run *run, const bl_tensor_spec *spec, const bl_extents *extents) {
    uint8_t *flags = &bl_torch_thread()->autograd->flags,
            before = bl_make_inference_tensors(flags, spec->is_inference);
    bl_tensor_handle handle = bl_allocate_tensor(spec->layout.dtype, spec->layout.shape.rank, extents);
    *flags = before;
    PyObject *tensor = handle != NULL ? bl_torch_wrap(handle, spec->type) : NULL;
    if (tensor != NULL) {
        run->outputs[spec->index] = bl_impl(tensor)->storage->data;
        set_version(tensor, spec->version);
    }
    return tensor;
}

static PyObject *make_view(const program_run *run, const bl_tensor_spec *spec, const bl_extents *extents) {
    const bl_tensor_impl *memory = spec->memory >= 0 ? bl_impl(run->fetched[spec->memory]) : NULL;
    if (spec->crosses_dtypes)
        return bl_view_with_dtype(run->objects[spec->index], &spec->layout, extents, memory);
    return bl_strided_view(run->objects[spec->index], spec->layout.shape.rank, extents->sizes,
                           extents->strides,
                           extents->offset + (memory != NULL ? bl_body(memory)->offset : 0));
}

/* A view from no_grad notes its base's version, and torch refuses its gradient if that has moved since. So it
 * is shown the version that an input will have after this call. */
static PyObject *make_view_after_writes(const program_run *run, const bl_tensor_spec *spec,
                                        const bl_extents *extents) {
    const bl_tensor_spec *base = &run->program->specs[spec->index];
    bool notes_version = spec->requires_grad && base->kind == BL_SPEC_INPUT && run->adopters == NULL;
    bl_version_impl *version = notes_version ? bl_impl(run->fetched[base->index])->version : NULL;
    if (version == NULL)
        return make_view(run, spec, extents);
    uint32_t moves = run->program->bindings[base->index].version_moves;
    version->value += moves;
    PyObject *view = make_view(run, spec, extents);
    version->value -= moves;
    return view;
}

static PyObject *make_alias(const program_run *run, const bl_tensor_spec *spec, const bl_extents *extents) {
    bl_thread_state saved;
    bl_thread_state_enter(&spec->thread_state, &saved);
    PyObject *alias = make_view_after_writes(run, spec, extents);
    bool is_plain = (PyObject *)spec->type == bl_torch.tensor_class;
    if (alias != NULL && spec->link == BL_LINK_DATA) {
        Py_SETREF(alias, bl_torch_get_data(alias));
        if (alias != NULL)
            set_version(alias, spec->version);
    }
    /* Detaching a view of an inference tensor would give it a version counter, and so let it be written. */
    bool is_finished = is_plain && spec->is_inference && !spec->requires_grad;
    if (alias != NULL && spec->link == BL_LINK_VIEW && !is_plain) {
        Py_SETREF(alias, PyObject_CallFunctionObjArgs(bl_torch.as_subclass, alias, spec->type, NULL));
    } else if (alias != NULL && spec->link != BL_LINK_VIEW && !is_finished) {
        PyObject *requires_grad = spec->requires_grad ? Py_True : Py_False;
        Py_SETREF(alias, PyObject_CallFunctionObjArgs(bl_torch.make_subclass, spec->type, alias,
                                                      requires_grad, NULL));
    }
    if (alias != NULL && spec->creation > 0 && spec->link == BL_LINK_VIEW) {
        PyObject *result = PyObject_CallFunction(bl_torch.set_creation, "Oi", alias, spec->creation);
        Py_SETREF(alias, result != NULL ? Py_NewRef(alias) : NULL);
        Py_XDECREF(result);
    }
    bl_thread_state_leave(&saved);
    return alias;
}

static PyObject *from_spec_number(void *context, PyObject *number) {
    const program_run *run = context;
    return Py_NewRef(run->objects[PyLong_AsLong(number)]);
}

static PyObject *make_wrapper(program_run *run, const bl_tensor_spec *spec) {
    bl_extents scratch;
    const bl_extents *extents = bl_layout_evaluate(&spec->layout, run->symbols, &scratch);
    if (extents == NULL)
        return PyErr_Format(PyExc_OverflowError, "the size of a %s overflows", spec->type->tp_name);
    int rank = spec->layout.shape.rank;
    bl_thread_state saved;
    bl_thread_state_enter(&spec->thread_state, &saved);
    PyObject *wrapper =
        PyObject_CallMethod(bl_torch.wrappers, "unflatten", "ONNN", PyTuple_GET_ITEM(spec->wrapping, 0),
                            bl_map_leaves(PyTuple_GET_ITEM(spec->wrapping, 1), from_spec_number, run),
                            bl_extents_tuple(extents->sizes, rank), bl_extents_tuple(extents->strides, rank));
    bl_thread_state_leave(&saved);
    return wrapper;
}

/* __tensor_unflatten__ may read its tensors' values, so wrappers are made after the plan has run. By then
 * nothing can be undone, and its exception goes to the caller. */
static bool make_wrappers(program_run *run, bool are_node_results) {
    for (int index = 0; index < run->program->spec_count; index++) {
        const bl_tensor_spec *spec = &run->program->specs[index];
        if (spec->kind != BL_SPEC_WRAP || spec->is_node_result != are_node_results)
            continue;
        Py_SETREF(run->objects[index], make_wrapper(run, spec));
        if (run->objects[index] == NULL)
            return false;
    }
    return true;
}

/* The step that the alias is the result of, or NULL. */
static bl_growth_step *growth_of_alias(const program_run *run, const bl_tensor_spec *alias) {
    const bl_tensor_spec *parent = &run->program->specs[alias->index];
    return parent->kind == BL_SPEC_GROW ? &run->growths[parent->index] : NULL;
}

static PyObject *materialize(const program_run *run, const bl_tensor_spec *spec) {
    if (spec->kind == BL_SPEC_WRAP || spec->kind == BL_SPEC_BY_AUTOGRAD)
        return Py_NewRef(Py_None);
    if (spec->kind == BL_SPEC_INPUT)
        return Py_NewRef(run->fetched[spec->index]);
    if (spec->kind == BL_SPEC_GROW)
        return bl_growth_result(&run->growths[spec->index]);
    bl_growth_step *growth = spec->kind == BL_SPEC_ALIAS ? growth_of_alias(run, spec) : NULL;
    if (growth != NULL && growth->has_room)
        return Py_NewRef(growth->object);
    bl_extents scratch;
    const bl_extents *extents = bl_layout_evaluate(&spec->layout, run->symbols, &scratch);
    if (extents == NULL)
        return NULL;
    if (spec->kind == BL_SPEC_ALLOCATE)
        return allocate(run, spec, extents);
    PyObject *alias = make_alias(run, spec, extents);
    if (growth != NULL)
        growth->object = alias;
    return alias;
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

/* Zero, or the label of the first test that fails. */
static int32_t test_objects(const program_run *run) {
    const bl_tensor_program *program = run->program;
    int32_t functions = bl_torch_disable_functions(), label = 0;
    for (int index = 0; label == 0 && index < program->test_count; index++) {
        PyObject *answer =
            PyObject_CallOneArg(program->tests[index].function, run->fetched[program->binding_count + index]);
        if (answer != Py_True)
            label = program->tests[index].label;
        Py_XDECREF(answer);
    }
    bl_torch_restore_functions(functions);
    bl_clear_own_error();
    return label;
}

static bool has_stale_cast(const program_run *run) {
    const bl_tensor_program *program = run->program;
    for (int index = 0; index < program->binding_count; index++) {
        bl_binding *binding = &program->bindings[index];
        PyObject *weight = run->fetched[index];
        if (binding->is_autocast && bl_may_have_cached_cast(bl_impl(weight)) &&
            (binding->is_written ||
             bl_cached_cast_is_stale(weight, &program->autocast_thread_state, &binding->checked_cast)))
            return true;
    }
    return false;
}

static bool run_plan(program_run *run) {
    bl_stored_weight **weights = NULL;
    if (run->program->has_frozen_weights &&
        (weights = bl_frozen_weights_acquire(run->program, &run->holds, run->inputs)) == NULL)
        return false;
    bl_run buffers = {.symbols = run->symbols, .inputs = run->inputs, .outputs = run->outputs};
    PyObject *draws = NULL;
    bool succeeded = bl_program_run_plan(run->program, buffers, run->is_long, &run->holds, run->policy,
                                         &draws, NULL) == BL_OK;
    if (weights != NULL)
        bl_frozen_weights_release(run->program, weights);
    if (succeeded || PyErr_Occurred())
        Py_XDECREF(draws);
    else
        bl_draws_hand_over(draws);
    return succeeded;
}

/* Gives each adopter the new tensor's data and history, and the new tensor's place in the run. */
static bool adopt(program_run *run, bool is_by_autograd) {
    for (int index = 0; index < run->program->spec_count; index++) {
        PyObject *adopter = run->adopters[index];
        if (adopter == NULL || (run->program->specs[index].kind == BL_SPEC_BY_AUTOGRAD) != is_by_autograd)
            continue;
        PyObject *result =
            PyObject_CallFunctionObjArgs(bl_torch.swap_impl, adopter, run->objects[index], NULL);
        if (result == NULL)
            return false;
        Py_DECREF(result);
        Py_SETREF(run->objects[index], Py_NewRef(adopter));
    }
    return true;
}

/* `tensors` has one for each spec. False with an exception. */
static bool build_autograd_nodes(const bl_tensor_program *program, const int64_t *symbols,
                                 PyObject **tensors) {
    PyObject *list = PyList_New(program->spec_count);
    if (list == NULL)
        return false;
    for (int index = 0; index < program->spec_count; index++)
        PyList_SET_ITEM(list, index, Py_NewRef(tensors[index]));
    bl_thread_state saved;
    bl_thread_state_enter(&program->autograd_thread_state, &saved);
    PyObject *result = PyObject_CallFunction(
        program->node_builder, "ON", list,
        PyBytes_FromStringAndSize((const char *)symbols,
                                  (Py_ssize_t)(program->symbol_count * sizeof *symbols)));
    bl_thread_state_leave(&saved);
    for (int index = 0; result != NULL && index < program->spec_count; index++)
        Py_SETREF(tensors[index], Py_NewRef(PyList_GET_ITEM(list, index)));
    Py_DECREF(list);
    Py_XDECREF(result);
    return result != NULL;
}

/* For a second run of the recorded call, which has already moved version counters and made wrappers. */
static bool finish_again(program_run *run) {
    return adopt(run, false) &&
           (run->program->node_builder == NULL ||
            build_autograd_nodes(run->program, run->symbols, run->objects)) &&
           adopt(run, true);
}

static bool finish(program_run *run, PyObject **results) {
    const bl_tensor_program *program = run->program;
    if (program->has_input_effects)
        apply_input_effects(run);
    if ((program->has_wrappers && !make_wrappers(run, true)) ||
        (program->node_builder != NULL && !build_autograd_nodes(program, run->symbols, run->objects)) ||
        (program->has_wrappers && !make_wrappers(run, false)))
        return false;
    for (int index = 0; index < program->result_count; index++)
        results[index] = Py_NewRef(run->objects[program->results[index]]);
    return true;
}

static inline bool hold_storages(program_run *run) {
    return !(run->is_long || run->program->may_yield) || bl_storage_holds_take_among_threads(&run->holds);
}

/* The holds come in between, since they would make every past look shared. */
static bool begin_growths(program_run *run) {
    run->growths = bl_growths_begin(run->program, run->symbols, run->fetched, run->inputs);
    if (run->growths == NULL || !hold_storages(run))
        return false;
    bl_growths_copy(run->program, run->growths, run->is_long);
    return true;
}

static bool bind_inputs(program_run *run, const intptr_t *kept) {
    const bl_tensor_program *program = run->program;
    bool succeeded = true;
    for (int index = 0; index < program->binding_count; index++) {
        const bl_binding *binding = &program->bindings[index];
        if (binding->slot >= 0)
            succeeded &= bind_input(run, binding, bl_impl(run->fetched[index]));
    }
    for (int index = 0; index < program->real_count; index++)
        run->inputs[program->reals[index].slot] = (void *)&kept[program->reals[index].kept];
    run->holds = (bl_storage_holds){run->fetched, program->binding_count, NULL};
    if (program->growth_count > 0)
        return succeeded && begin_growths(run);
    return succeeded && hold_storages(run);
}

/* Results are allocated before the plan runs, so that nothing can fail after it has written an input. */
static bool run_program(program_run *run, PyObject **results) {
    const bl_tensor_program *program = run->program;
    bool succeeded = true;
    int built = 0;
    for (; succeeded && built < program->spec_count; built++) {
        run->objects[built] = materialize(run, &program->specs[built]);
        succeeded = run->objects[built] != NULL;
    }
    if (!succeeded)
        bl_clear_own_error();
    else if (program->plan != NULL)
        succeeded = run_plan(run);
    run->has_finished_plan = succeeded;
    succeeded = succeeded && (run->adopters != NULL ? finish_again(run) : finish(run, results));
    for (int index = 0; index < built; index++)
        Py_XDECREF(run->objects[index]);
    return succeeded;
}

static inline bool fetch_and_run(const bl_tensor_program *program, const int64_t *symbols,
                                 const intptr_t *kept, PyObject *const *adopters, bl_signal_policy *policy,
                                 PyObject **results, int32_t *label) {
    void *local[LOCAL_WORDS];
    int test_count = adopters == NULL ? program->test_count : 0,
        fetched_count = program->binding_count + test_count;
    size_t count = (size_t)program->slot_count + program->output_count + fetched_count + program->spec_count;
    void **words = count <= LOCAL_WORDS ? local : (void **)bl_allocate(count * sizeof *words);
    if (words == NULL)
        return false;
    for (int slot = 0; slot < program->slot_count; slot++)
        words[slot] = NULL;
    program_run run = {.program = program,
                       .symbols = symbols,
                       .adopters = adopters,
                       .policy = policy,
                       .inputs = words,
                       .is_long = program->is_long};
    run.outputs = run.inputs + program->slot_count;
    run.fetched = (PyObject **)(run.outputs + program->output_count);
    run.objects = run.fetched + fetched_count;
    for (int index = 0; index < program->binding_count; index++)
        run.fetched[index] = Py_NewRef((PyObject *)kept[program->bindings[index].kept]);
    for (int index = 0; index < test_count; index++)
        run.fetched[program->binding_count + index] = Py_NewRef((PyObject *)kept[program->tests[index].kept]);
    bool succeeded = bind_inputs(&run, kept);
    *label = test_count > 0 ? test_objects(&run) : 0;
    succeeded = succeeded && *label == 0 && !program->always_fails &&
                !(program->has_autocast && has_stale_cast(&run)) && run_program(&run, results);
    if (!succeeded && run.has_finished_plan && !program->summary.is_repeatable)
        *label = BL_WRITES_REMAIN;
    if (run.growths != NULL)
        bl_growths_end(program, run.growths, run.fetched, succeeded);
    if (run.holds.handles != NULL)
        bl_storage_holds_release(&run.holds);
    for (int index = 0; index < fetched_count; index++)
        Py_DECREF(run.fetched[index]);
    if (words != local)
        bl_free((void *)words);
    return succeeded;
}

bool bl_tensor_program_run(const bl_tensor_program *program, const int64_t *symbols, const intptr_t *kept,
                           bl_signal_policy *policy, PyObject **results, int32_t *label) {
    return fetch_and_run(program, symbols, kept, NULL, policy, results, label);
}

bool bl_tensor_program_has_same_inputs(const bl_tensor_program *program, const intptr_t *kept,
                                       const intptr_t *other) {
    bool is_same = true;
    for (int index = 0; index < program->binding_count; index++)
        is_same &= kept[program->bindings[index].kept] == other[program->bindings[index].kept];
    for (int index = 0; index < program->real_count; index++)
        is_same &= kept[program->reals[index].kept] == other[program->reals[index].kept];
    return is_same;
}

bool bl_program_run_again(const bl_tensor_program *program, const int64_t *symbols, const intptr_t *kept,
                          PyObject *const *adopters) {
    int32_t label;
    bool succeeded = fetch_and_run(program, symbols, kept, adopters, NULL, NULL, &label);
    bl_clear_own_error();
    return succeeded;
}
