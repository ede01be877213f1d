/* Works out how to rebuild the tensors that outlive a segment, and compiles the graph that fills them. */
#include "codegen/pipeline/compile.h"
#include "frontend/python/cpython/signals.h"
#include "frontend/python/torch/determinism.h"
#include "frontend/python/torch/gradients.h"
#include "frontend/python/torch/host_calls.h"
#include "frontend/python/torch/leaves.h"
#include "frontend/python/torch/program.h"
#include "frontend/python/torch/tape.h"
#include "frontend/python/torch/thread_state.h"
#include "frontend/python/torch/wrappers.h"
#include "ir/graph/views.h"

/* Below this much work, handing the GIL over and waking threads cost more than they give. */
enum { LONG_WORK = 1 << 15 };

typedef struct exit_builder {
    bl_tensor_recording *recording;
    BL_ARRAY(bl_recipe) recipes;
    BL_ARRAY(bl_final_contents) outputs;
    bl_map numbers;       /* One more than the recipe's number, by the address of a record. */
    bl_map real_storages; /* Under the debug setting, by the address of a traced storage. */
} exit_builder;

static int add_recipe(exit_builder *builder, const bl_recipe *recipe) {
    return BL_APPEND(builder->recipes, *recipe) ? (int)builder->recipes.count - 1 : -1;
}

static const void *copy_expected(exit_builder *builder, const char *data, int64_t bytes) {
    bl_tensor_recording *recording = builder->recording;
    if (!recording->options.debug || recording->is_incomparable || data == NULL || bytes <= 0)
        return NULL;
    return bl_arena_copy(&recording->arena, data, (size_t)bytes);
}

/* Whether a new tensor of this layout has exactly the storage's elements. */
static bool fills_storage(bl_shapes *shapes, const bl_traced_tensor *traced) {
    const bl_size *count = bl_shape_element_count(shapes, &traced->storage->contents->shape);
    const bl_size *one = bl_size_constant(shapes, 1), *span = one;
    for (int axis = 0; axis < traced->shape.rank; axis++) {
        const bl_size *last = bl_size_subtract(shapes, traced->shape.sizes[axis], one);
        span = bl_size_add(shapes, span, bl_size_multiply(shapes, last, traced->layout.strides[axis]));
    }
    const bl_size *own = bl_shape_element_count(shapes, &traced->shape);
    if (count == NULL || span == NULL || own == NULL || !bl_size_is(traced->layout.offset, 0))
        return false;
    if (own->hint == 0)
        return bl_shapes_decide(shapes, count, BL_EQUAL, own) && bl_shapes_specialize(shapes, own) == 0;
    return bl_shapes_decide(shapes, span, BL_EQUAL, count);
}

static int add_allocation(exit_builder *builder, bl_recipe recipe, const bl_traced_tensor *traced) {
    bl_shapes *shapes = builder->recording->shapes;
    bl_node *contents = traced->storage->contents;
    const bl_size *count = bl_shape_element_count(shapes, &contents->shape);
    if (count == NULL || contents->dtype != traced->dtype)
        return -1;
    const bl_storage_impl *real = bl_map_get(&builder->real_storages, (uintptr_t)traced->storage);
    int64_t bytes = count->hint * bl_dtype_table[contents->dtype].bytes;
    const void *expected =
        real != NULL && real->bytes >= bytes ? copy_expected(builder, real->data, bytes) : NULL;
    recipe.kind = BL_RECIPE_ALLOCATE;
    recipe.index = (int)builder->outputs.count;
    if (!BL_APPEND(builder->outputs, (bl_final_contents){contents, expected}))
        return -1;
    if (fills_storage(shapes, traced))
        return add_recipe(builder, &recipe);
    bl_recipe whole = recipe;
    if (!bl_layout_flat(shapes, contents, &whole.layout))
        return -1;
    whole.history = NULL;
    whole.record = NULL;
    whole.type = (PyTypeObject *)bl_torch.tensor_class;
    recipe.kind = BL_RECIPE_ALIAS;
    recipe.link = BL_LINK_DETACHED;
    recipe.index = add_recipe(builder, &whole);
    return recipe.index >= 0 ? add_recipe(builder, &recipe) : -1;
}

static int recipe_for_object(exit_builder *builder, PyObject *tensor);

static PyObject *to_recipe_number(void *context, PyObject *tensor) {
    int number = recipe_for_object(context, tensor);
    return number >= 0 ? PyLong_FromLong(number) : NULL;
}

/* The program may have given the wrapper other tensors since it was made, so it is flattened again. */
static int add_wrapping(exit_builder *builder, bl_recipe recipe, const bl_record *record) {
    PyObject *flattened = bl_wrapper_flatten(record->wrapper), *numbers = NULL;
    if (flattened != NULL && bl_forms_equal(bl_flattened_form(flattened), record->form))
        numbers = bl_map_leaves(bl_flattened_tensors(flattened), to_recipe_number, builder);
    recipe.kind = BL_RECIPE_WRAP;
    recipe.wrapping = numbers != NULL ? PyTuple_Pack(2, record->form, numbers) : NULL;
    bool is_held = recipe.wrapping != NULL && bl_recording_hold(builder->recording, recipe.wrapping);
    Py_XDECREF(recipe.wrapping);
    Py_XDECREF(numbers);
    Py_XDECREF(flattened);
    bl_clear_own_error();
    return is_held ? add_recipe(builder, &recipe) : -1;
}

/* Returns the recipe's number, or -1. A tensor that only lends its memory to another needs no history. */
static int recipe_for(exit_builder *builder, const bl_record *record, bool needs_history) {
    int number = (int)(intptr_t)bl_map_get(&builder->numbers, (uintptr_t)record) - 1;
    if (number >= 0 && needs_history)
        builder->recipes.items[number].history = record->history;
    if (number >= 0)
        return number;
    bl_recipe recipe = {.memory = record->memory != NULL ? record->memory->index : -1,
                        .link = record->link,
                        .layout = bl_layout_of(record->traced),
                        .type = record->type,
                        .requires_grad = record->requires_grad && record->history == NULL,
                        .record = record,
                        .traced = record->traced,
                        .history = needs_history ? record->history : NULL,
                        .is_inference = record->is_inference,
                        .version = record->counter->moves,
                        .thread_state = record->thread_state};
    if (record->input != NULL) {
        recipe.kind = BL_RECIPE_INPUT;
        recipe.index = record->input->index;
        number = add_recipe(builder, &recipe);
    } else if (record->wrapper != NULL) {
        number = add_wrapping(builder, recipe, record);
    } else if (record->link == BL_LINK_NONE) {
        number = add_allocation(builder, recipe, record->traced);
    } else {
        recipe.kind =
            record->history != NULL && record->link == BL_LINK_VIEW ? BL_RECIPE_WIRED : BL_RECIPE_ALIAS;
        recipe.index = recipe_for(builder, record->parent, record->link == BL_LINK_VIEW);
        number = recipe.index >= 0 ? add_recipe(builder, &recipe) : -1;
    }
    return number >= 0 && bl_map_set(&builder->numbers, (uintptr_t)record, (void *)((intptr_t)number + 1))
               ? number
               : -1;
}

static int recipe_for_object(exit_builder *builder, PyObject *tensor) {
    bl_cause cause;
    const bl_record *record = bl_record_find(builder->recording, tensor, &cause);
    if (record == NULL)
        return -1;
    const bl_storage *storage = record->traced->storage;
    if (builder->recording->options.debug && storage != NULL &&
        !bl_map_set(&builder->real_storages, (uintptr_t)storage, bl_impl(tensor)->storage))
        return -1;
    return recipe_for(builder, record, true);
}

static bool bind_input(exit_builder *builder, const bl_input *input, bl_binding *binding,
                       bl_final_contents *final) {
    *binding = (bl_binding){
        .slot = -1, .is_used = input->is_used, .version_moves = input->counter.moves, .replacement = -1};
    if (input->is_used) {
        binding->slot = input->storage->input->index;
        binding->element_bytes = bl_dtype_table[input->storage->input->dtype].bytes;
        binding->is_written = bl_input_is_written(input);
    }
    if (binding->is_written)
        *final = (bl_final_contents){input->storage->contents,
                                     copy_expected(builder, input->begin, input->end - input->begin)};
    if (input->replacement == NULL)
        return true;
    /* A source whose own data is set may have changed by then, so an alias is made of it beforehand. */
    const bl_record *source = input->replacement->parent;
    bool source_changes = source->input != NULL && source->input->replacement != NULL;
    binding->replacement = recipe_for(builder, source_changes ? input->replacement : source, true);
    return binding->replacement >= 0;
}

static void *allocate_array(bl_arena *arena, const void *items, size_t count, size_t item_bytes) {
    void *array = bl_arena_allocate(arena, (count + 1) * item_bytes);
    if (array != NULL && items != NULL)
        memcpy(array, items, count * item_bytes);
    return array;
}

static bool fill_exit(exit_builder *builder, bl_tensor_exit *exit, PyObject *const *tensors, size_t count) {
    bl_tensor_recording *recording = builder->recording;
    bl_arena *arena = &recording->arena;
    exit->results = allocate_array(arena, NULL, count, sizeof *exit->results);
    for (size_t index = 0; exit->results != NULL && index < count; index++) {
        exit->results[index] = recipe_for_object(builder, tensors[index]);
        if (exit->results[index] < 0)
            return false;
    }
    exit->bindings = allocate_array(arena, NULL, recording->inputs.count, sizeof *exit->bindings);
    exit->inputs = allocate_array(arena, NULL, recording->inputs.count, sizeof *exit->inputs);
    if (exit->results == NULL || exit->bindings == NULL || exit->inputs == NULL)
        return false;
    for (size_t index = 0; index < recording->inputs.count; index++) {
        if (!bind_input(builder, recording->inputs.items[index], &exit->bindings[index],
                        &exit->inputs[index]))
            return false;
    }
    if (recording->trace.graph != NULL)
        exit->mark = bl_tensor_trace_mark(&recording->trace);
    exit->call_count = recording->call_count;
    exit->tape_length = bl_tape_length(recording);
    exit->host_step_count = recording->host_steps.count;
    exit->native_count = recording->native_count;
    exit->result_count = (int)count;
    exit->binding_count = (int)recording->inputs.count;
    exit->recipe_count = (int)builder->recipes.count;
    exit->output_count = (int)builder->outputs.count;
    exit->recipes =
        allocate_array(arena, builder->recipes.items, builder->recipes.count, sizeof *exit->recipes);
    exit->outputs =
        allocate_array(arena, builder->outputs.items, builder->outputs.count, sizeof *exit->outputs);
    return exit->recipes != NULL && exit->outputs != NULL;
}

bl_tensor_exit *bl_tensors_mark_exit(bl_tensor_recording *recording, PyObject *const *tensors, size_t count) {
    exit_builder builder = {.recording = recording};
    bl_tensor_exit *exit = bl_arena_allocate(&recording->arena, sizeof *exit);
    bool is_filled = exit != NULL && fill_exit(&builder, exit, tensors, count);
    bl_free(builder.recipes.items);
    bl_free(builder.outputs.items);
    bl_map_free(&builder.numbers);
    bl_map_free(&builder.real_storages);
    return is_filled ? exit : NULL;
}

static bool copy_exit(bl_tensor_recording *recording, const bl_tensor_exit *exit,
                      bl_tensor_program *program) {
    bl_arena *arena = &program->arena;
    program->recipes =
        allocate_array(arena, exit->recipes, (size_t)exit->recipe_count, sizeof *exit->recipes);
    program->results =
        allocate_array(arena, exit->results, (size_t)exit->result_count, sizeof *exit->results);
    program->bindings =
        allocate_array(arena, exit->bindings, (size_t)exit->binding_count, sizeof *exit->bindings);
    program->reals = allocate_array(arena, NULL, recording->reals.count, sizeof *program->reals);
    program->host_steps = (bl_host_step **)allocate_array(arena, (const void *)recording->host_steps.items,
                                                          exit->host_step_count, sizeof *program->host_steps);
    program->tests = allocate_array(arena, NULL, recording->object_guards.count, sizeof *program->tests);
    if (program->tests == NULL || program->recipes == NULL || program->results == NULL ||
        program->bindings == NULL || program->reals == NULL || program->host_steps == NULL)
        return false;
    program->result_count = exit->result_count;
    program->binding_count = exit->binding_count;
    program->output_count = exit->output_count;
    program->slot_count = recording->trace.graph != NULL ? recording->trace.graph->input_count : 0;
    for (; program->recipe_count < exit->recipe_count; program->recipe_count++) {
        const bl_recipe *recipe = &program->recipes[program->recipe_count];
        Py_INCREF(recipe->type);
        Py_XINCREF(recipe->wrapping);
        program->may_yield |= recipe->kind == BL_RECIPE_ALIAS;
        program->has_wrappers |= recipe->wrapping != NULL;
    }
    for (; (size_t)program->host_step_count < exit->host_step_count; program->host_step_count++)
        recording->host_steps.items[program->host_step_count] = NULL;
    for (; (size_t)program->real_count < recording->reals.count; program->real_count++)
        program->reals[program->real_count].slot = recording->reals.items[program->real_count].slot;
    for (int index = 0; index < program->binding_count; index++)
        program->has_input_effects |=
            program->bindings[index].version_moves > 0 || program->bindings[index].replacement >= 0;
    program->may_yield |= exit->host_step_count > 0 || recording->object_guards.count > 0;
    program->summary.is_repeatable = !program->has_input_effects;
    for (int index = 0; index < program->binding_count; index++)
        program->summary.is_repeatable &= !program->bindings[index].is_written;
    for (int index = 0; index < program->host_step_count; index++)
        program->summary.is_repeatable &= !bl_host_step_is_random(program->host_steps[index]);
    program->summary.native_ops = (int)exit->native_count;
    program->summary.host_ops = (int)exit->host_step_count;
    for (; (size_t)program->test_count < recording->object_guards.count; program->test_count++)
        program->tests[program->test_count].function =
            Py_NewRef(recording->object_guards.items[program->test_count].test);
    return true;
}

/* NULL with no exception. */
static PyObject *refer_to_storage(PyObject *tensor) {
    int32_t functions = bl_torch_disable_functions();
    PyObject *storage = PyObject_CallOneArg(bl_torch.untyped_storage, tensor);
    bl_torch_restore_functions(functions);
    PyObject *reference = storage != NULL ? PyWeakref_NewRef(storage, NULL) : NULL;
    Py_XDECREF(storage);
    bl_clear_own_error();
    return reference;
}

/* Only now is it known which parameters the segment leaves alone. Optimization folds the nodes again. */
static void freeze_parameters(const bl_tensor_recording *recording, bl_tensor_program *program) {
    for (int index = 0; index < program->binding_count; index++) {
        const bl_input *input = recording->inputs.items[index];
        bl_binding *binding = &program->bindings[index];
        if (!binding->is_used || bl_input_is_written(input) || input->counter.moves > 0 ||
            input->replacement != NULL || input->begin == input->end ||
            !PyObject_TypeCheck(input->object, (PyTypeObject *)bl_torch.parameter_class))
            continue;
        bl_node *node = input->storage->input;
        const bl_tensor_impl *impl = bl_impl(input->object);
        if (!bl_size_is_constant(node->shape.sizes[0]) ||
            bl_impl_data(impl, binding->element_bytes) != input->begin)
            continue;
        binding->frozen_storage = refer_to_storage(input->object);
        if (binding->frozen_storage == NULL)
            continue;
        node->op = BL_OP_DATA;
        node->data = input->begin;
        binding->slot = -1;
    }
}

static bl_status close_graph(const bl_tensor_recording *recording, const bl_tensor_exit *exit,
                             bool *has_work) {
    bl_graph *graph = recording->trace.graph;
    for (int index = 0; index < exit->output_count; index++)
        BL_TRY(bl_graph_add_output(graph, exit->outputs[index].node));
    for (int index = 0; index < exit->binding_count; index++) {
        if (exit->bindings[index].is_written)
            BL_TRY(bl_graph_add_write_back(graph, recording->inputs.items[index]->storage->input,
                                           exit->inputs[index].node));
    }
    *has_work = graph->outputs.count > 0 || graph->write_backs.count > 0;
    for (size_t index = 0; !*has_work && index < graph->nodes.count; index++)
        *has_work = (bl_op_table[graph->nodes.items[index]->op].flags & BL_HAS_EFFECT) != 0;
    return BL_OK;
}

bl_status bl_program_compile_plan(bl_tensor_recording *recording, bl_tensor_program *program,
                                  bl_error *error) {
    bl_compile_options options = {.verify = recording->options.debug,
                                  .is_interruptible = true,
                                  .has_outside_slots = program->is_backward};
    program->is_for_gradients = program->is_backward || program->wiring != NULL;
    BL_TRY(bl_compile_graph(recording->trace.graph, &options, &program->plan, error));
    bl_plan_summary summary = bl_plan_summarize(program->plan);
    program->summary.kernels = summary.kernel_count;
    program->is_long = summary.work >= LONG_WORK;
    program->symbol_count = bl_shapes_symbol_count(recording->shapes);
    return BL_OK;
}

static bl_status compile_program(bl_tensor_recording *recording, bl_tensor_exit *exit,
                                 bl_tensor_program *program, bl_error *error) {
    bl_graph *graph = recording->trace.graph;
    bool has_work = false;
    if (graph != NULL)
        bl_tensor_trace_rewind(&recording->trace, exit->mark);
    program->symbol_count = bl_shapes_symbol_count(recording->shapes);
    program->wiring_thread_state = bl_thread_state_for_autograd(&recording->tape_thread_state);
    BL_TRY(bl_wire_gradients(recording, exit, &program->wiring, error));
    if (!copy_exit(recording, exit, program))
        return bl_fail(error, BL_OUT_OF_MEMORY, "no memory for a compiled segment");
    bl_status status = graph != NULL ? close_graph(recording, exit, &has_work) : BL_OK;
    if (status != BL_OK)
        return bl_fail(error, status, "%s", graph->error.message);
    if (!has_work)
        return BL_OK;
    const bl_comparison *comparison =
        recording->options.debug ? bl_comparison_prepare(recording, exit) : NULL;
    if (recording->options.freeze && program->wiring == NULL)
        freeze_parameters(recording, program);
    BL_TRY(bl_program_compile_plan(recording, program, error));
    if (comparison != NULL)
        BL_TRY(bl_comparison_run(comparison, recording, program, error));
    program->always_fails = recording->is_deterministic && !bl_adopt_results(recording, exit, program);
    if (program->always_fails)
        recording->hooks.note(recording->hooks.context, &(bl_cause){.reason = BL_REASON_DETERMINISTIC});
    return BL_OK;
}

bl_status bl_tensors_compile(bl_tensor_recording *recording, const bl_tensor_exit *exit,
                             bl_tensor_program **program, bl_error *error) {
    *program = bl_allocate(sizeof **program);
    if (*program == NULL)
        return bl_fail(error, BL_OUT_OF_MEMORY, "no memory for a compiled segment");
    (*program)->shapes = bl_shapes_retain(recording->shapes);
    bl_tensor_exit extended = *exit;
    bl_status status = compile_program(recording, &extended, *program, error);
    (*program)->takes_signals = true;
    for (int index = 0; index < (*program)->host_step_count; index++)
        bl_host_step_forget_draws((*program)->host_steps[index]);
    if (status != BL_OK) {
        bl_tensor_program_destroy(*program);
        *program = NULL;
    }
    return status;
}

bl_tensor_summary bl_tensor_program_summarize(const bl_tensor_program *program) {
    return program->summary;
}

void bl_tensor_program_destroy(bl_tensor_program *program) {
    if (program == NULL)
        return;
    if (program->plan != NULL)
        bl_plan_destroy(program->plan);
    for (int index = 0; index < program->recipe_count; index++) {
        Py_DECREF(program->recipes[index].type);
        Py_XDECREF(program->recipes[index].wrapping);
    }
    for (int index = 0; index < program->binding_count; index++)
        Py_XDECREF(program->bindings[index].frozen_storage);
    for (int index = 0; index < program->test_count; index++)
        Py_DECREF(program->tests[index].function);
    Py_XDECREF(program->wiring);
    for (int index = 0; index < program->host_step_count; index++)
        bl_host_step_destroy(program->host_steps[index]);
    bl_shapes_release(program->shapes);
    bl_arena_free(&program->arena);
    bl_free(program);
}
