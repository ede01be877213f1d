#include "frontend/python/torch/record/compile.h"

#include "codegen/pipeline/compile.h"
#include "frontend/python/torch/abi/thread_state.h"
#include "frontend/python/torch/record/autograd.h"
#include "frontend/python/torch/record/debug.h"
#include "frontend/python/torch/record/determinism.h"
#include "frontend/python/torch/record/freeze.h"
#include "frontend/python/torch/record/growth.h"
#include "frontend/python/torch/record/transforms.h"
#include "frontend/python/torch/run/profiling.h"

/* Below this much work, handing the GIL over and waking threads cost more than they give. */
enum { LONG_WORK = 1 << 15 };

static bool copy_exit(bl_tensor_recording *recording, const bl_tensor_exit *exit,
                      bl_tensor_program *program) {
    bl_arena *arena = &program->arena;
    program->specs = bl_allocate_array(arena, exit->specs, (size_t)exit->spec_count, sizeof *exit->specs);
    program->results =
        bl_allocate_array(arena, exit->results, (size_t)exit->result_count, sizeof *exit->results);
    program->bindings =
        bl_allocate_array(arena, exit->bindings, (size_t)exit->binding_count, sizeof *exit->bindings);
    program->reals = bl_allocate_array(arena, NULL, recording->reals.count, sizeof *program->reals);
    program->host_steps = (bl_host_step **)bl_allocate_array(
        arena, (const void *)recording->host_steps.items, exit->host_step_count, sizeof *program->host_steps);
    program->tests = bl_allocate_array(arena, NULL, recording->object_guards.count, sizeof *program->tests);
    if (program->tests == NULL || program->specs == NULL || program->results == NULL ||
        program->bindings == NULL || program->reals == NULL || program->host_steps == NULL)
        return false;
    program->result_count = exit->result_count;
    program->binding_count = exit->binding_count;
    program->output_count = exit->output_count;
    program->slot_count = recording->trace.graph != NULL ? recording->trace.graph->input_count : 0;
    for (; program->spec_count < exit->spec_count; program->spec_count++) {
        const bl_tensor_spec *spec = &program->specs[program->spec_count];
        Py_INCREF(spec->type);
        Py_XINCREF(spec->wrapping);
        program->may_yield |= spec->kind == BL_SPEC_ALIAS;
        program->has_wrappers |= spec->wrapping != NULL;
    }
    for (; (size_t)program->host_step_count < exit->host_step_count; program->host_step_count++)
        recording->host_steps.items[program->host_step_count] = NULL;
    for (; (size_t)program->real_count < recording->reals.count; program->real_count++)
        program->reals[program->real_count].slot = recording->reals.items[program->real_count].slot;
    for (int index = 0; index < program->binding_count; index++)
        program->has_input_effects |=
            program->bindings[index].version_moves > 0 || program->bindings[index].replacement >= 0;
    for (int index = 0; index < program->binding_count; index++)
        program->has_autocast |= program->bindings[index].is_autocast;
    program->autocast_thread_state = recording->autocast_thread_state;
    program->may_yield |=
        program->has_autocast || exit->host_step_count > 0 || recording->object_guards.count > 0;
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

/* Weights that are being trained would have to be packed again for every call. */
static bool freezes(const bl_tensor_recording *recording, const bl_tensor_program *program) {
    return recording->options.freeze && program->node_builder == NULL;
}

/* Deterministic mode runs the program again, on results that exist already. */
static bool may_grow(const bl_tensor_recording *recording, const bl_tensor_program *program) {
    return program->call_goes_on && program->node_builder == NULL && !program->has_wrappers &&
           !recording->is_deterministic && bl_part_is_on(BL_PART_GROWTH);
}

bl_status bl_program_compile_plan(bl_tensor_recording *recording, bl_tensor_program *program,
                                  bl_error *error) {
    bl_compile_options options = {.verify = recording->options.debug,
                                  .folds_constants = freezes(recording, program),
                                  .is_interruptible = true,
                                  .thread_count = bl_modelled_core_count(),
                                  .has_outside_slots = program->is_backward};
    if (may_grow(recording, program) && (options.growths = bl_plan_growths(recording, program)) == NULL)
        return bl_fail(error, BL_OUT_OF_MEMORY, "no memory for a compiled segment");
    options.growth_count = program->growth_count;
    program->is_for_gradients = program->is_backward || program->node_builder != NULL;
    BL_TRY(bl_compile_graph(recording->trace.graph, &options, &program->plan, error));
    bl_plan_summary summary = bl_plan_summarize(program->plan);
    program->summary.kernels = summary.kernel_count;
    program->is_long = summary.work >= LONG_WORK || summary.has_unbounded_loop;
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
    program->autograd_thread_state = bl_thread_state_for_autograd(&recording->tape_thread_state);
    BL_TRY(bl_make_node_builder(recording, exit, &program->node_builder, error));
    if (!copy_exit(recording, exit, program))
        return bl_fail(error, BL_OUT_OF_MEMORY, "no memory for a compiled segment");
    bl_status status = graph != NULL ? close_graph(recording, exit, &has_work) : BL_OK;
    if (status != BL_OK)
        return bl_fail(error, status, "%s", graph->error.message);
    if (!has_work)
        return BL_OK;
    const bl_comparison *comparison =
        recording->options.debug ? bl_comparison_prepare(recording, exit) : NULL;
    if (freezes(recording, program))
        bl_freeze_inputs(recording, program);
    BL_TRY(bl_program_compile_plan(recording, program, error));
    bl_prepare_frozen_weights(recording, program);
    if (comparison != NULL)
        BL_TRY(bl_comparison_run(comparison, recording, program, error));
    bl_cause cause = {.reason = BL_REASON_DETERMINISTIC};
    if (recording->writes_cast_weight)
        bl_blame(&cause, BL_REASON_OPAQUE_OPERATOR,
                 "a weight is written after autocast has cast it, in the same block");
    program->always_fails = recording->writes_cast_weight ||
                            (recording->is_deterministic && !bl_adopt_results(recording, exit, program));
    if (program->always_fails)
        recording->hooks.note(recording->hooks.context, &cause);
    return BL_OK;
}

bl_status bl_tensors_compile(bl_tensor_recording *recording, const bl_tensor_exit *exit, bool call_goes_on,
                             bl_tensor_program **program, bl_error *error) {
    *program = bl_allocate(sizeof **program);
    if (*program == NULL)
        return bl_fail(error, BL_OUT_OF_MEMORY, "no memory for a compiled segment");
    (*program)->shapes = bl_shapes_retain(recording->shapes);
    (*program)->call_goes_on = call_goes_on;
    bl_tensor_exit extended = *exit;
    PyObject *suspension = bl_suspend_transform(recording);
    bl_status status = compile_program(recording, &extended, *program, error);
    Py_XDECREF(suspension);
    (*program)->takes_signals = true;
    for (int index = 0; index < (*program)->host_step_count; index++)
        bl_host_step_forget_draws((*program)->host_steps[index]);
    if (status != BL_OK) {
        bl_tensor_program_destroy(*program);
        *program = NULL;
    }
    return status;
}
