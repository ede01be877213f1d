#include "codegen/pipeline/compile.h"

#include <stdlib.h>
#include <string.h>

#include "codegen/dump.h"
#include "codegen/gemm/gemm.h"
#include "codegen/memory/storage.h"
#include "codegen/pipeline/control.h"
#include "codegen/pipeline/fold.h"
#include "codegen/pipeline/loader.h"
#include "codegen/pipeline/passes.h"
#include "codegen/target/targets.h"
#include "ir/passes/passes.h"
#include "support/os/cpus.h"
#include "support/os/float_mode.h"
#include "support/os/process.h"

void bl_kernel_list_free(bl_kernel_list *kernels) {
    for (size_t index = 0; index < kernels->count; index++)
        bl_free(kernels->items[index]);
    bl_free((void *)kernels->items);
    *kernels = (bl_kernel_list){0};
}

static bl_status choose_target(const bl_compile_options *options, const bl_target **target, bl_error *error) {
    *target = options->target;
    return *target != NULL ? BL_OK : bl_target_host(target, error);
}

static bool wants_fences(void) {
    const char *setting = getenv("BRUSHLESS_FENCE");
    return setting != NULL && strcmp(setting, "1") == 0;
}

static bl_status check_pass(const bl_schedule *schedule, bl_error *error) {
    const bl_error *failure = &schedule->algebra.error;
    return failure->status == BL_OK ? BL_OK : bl_fail(error, failure->status, "%s", failure->message);
}

/* A tensor that is too large to allocate must fail the run, even if it is fused away or never read. One of a
 * constant size has been allocated already, while the program was recorded. */
static void list_tensor_sizes(const bl_graph *graph, bl_schedule *schedule) {
    bl_algebra *algebra = &schedule->algebra;
    for (size_t index = 0; index < graph->nodes.count; index++) {
        const bl_node *node = graph->nodes.items[index];
        if (!node->is_allocated)
            continue;
        const bl_size *bytes =
            bl_scaled(algebra, bl_count_of(algebra, &node->shape), bl_dtype_table[node->dtype].bytes);
        if (!bl_size_is_constant(bytes))
            bl_algebra_expect(algebra, BL_APPEND(schedule->tensor_bytes, bytes));
    }
}

static bl_status run_passes(bl_graph *graph, const bl_compile_options *options, bl_graph *expanded,
                            bl_schedule *schedule, bl_plan *plan, bl_kernel_list *kernels, bl_error *error) {
    BL_TRY(choose_target(options, &schedule->target, error));
    schedule->stays_here = options->stays_here;
    schedule->caches =
        options->stays_here ? bl_machine_caches(schedule->target->caches) : schedule->target->caches;
    schedule->thread_count = options->thread_count;
    if (schedule->thread_count == 0)
        schedule->thread_count = options->stays_here ? bl_usable_cpus()->count : 1;
    schedule->is_interruptible = options->is_interruptible;
    schedule->is_fenced = plan->is_fenced = options->stays_here && wants_fences();
    schedule->has_outside_slots = plan->has_outside_slots = options->has_outside_slots && !plan->is_fenced;
    BL_TRY(bl_algebra_start(&schedule->algebra, graph->shapes, error));
    if (options->stays_here)
        list_tensor_sizes(graph, schedule);
    BL_TRY(bl_grow_in_place(graph, options->growths, options->growth_count, error));
    BL_TRY(bl_graph_optimize(graph, error));
    schedule->weights = &plan->weights;
    plan->weights.first_input = graph->input_count;
    if (options->folds_constants)
        BL_TRY(bl_fold_graph(graph, &plan->weights, options->verify, error));
    if (bl_dump_requested("graph"))
        bl_graph_print(graph, bl_dump_stream());
    if (options->verify)
        BL_TRY(bl_graph_verify(graph, "optimize", error));
    BL_TRY(bl_expand_graph(graph, expanded, error));
    /* Expansion lays some weights out anew. */
    if (options->folds_constants)
        BL_TRY(bl_fold_graph(expanded, &plan->weights, options->verify, error));
    BL_TRY(bl_limit_sharing(expanded, error));
    if (options->verify)
        BL_TRY(bl_graph_verify(expanded, "expand", error));
    bl_schedule_graph(schedule, bl_schedule_contraction);
    BL_TRY(check_pass(schedule, error));
    bl_assign_storage(schedule);
    BL_TRY(check_pass(schedule, error));
    if (bl_dump_requested("schedule"))
        bl_schedule_print(schedule, bl_dump_stream());
    bl_build_plan(schedule, plan, kernels);
    BL_TRY(check_pass(schedule, error));
    bl_keep_read_weights(plan);
    BL_TRY(bl_write_notes(schedule, kernels, plan, error));
    return bl_plan_finish(plan, error);
}

bl_status bl_plan_graph(bl_graph *graph, const bl_compile_options *options, bl_plan **plan,
                        bl_kernel_list *kernels, bl_error *error) {
    BL_USE_IEEE_FLOAT_MODE();
    *kernels = (bl_kernel_list){0};
    *plan = bl_plan_create(graph->shapes);
    bl_graph *expanded = bl_graph_create(graph->shapes);
    bl_schedule schedule = {.graph = expanded, .schedule_control = bl_schedule_control};
    bl_status status = *plan != NULL && expanded != NULL
                           ? run_passes(graph, options, expanded, &schedule, *plan, kernels, error)
                           : bl_fail(error, BL_OUT_OF_MEMORY, "no memory for a plan");
    bl_schedule_free(&schedule);
    bl_graph_destroy(expanded);
    if (status != BL_OK) {
        bl_plan_destroy(*plan);
        *plan = NULL;
    }
    return status;
}

bl_status bl_compile_graph(bl_graph *graph, const bl_compile_options *options, bl_plan **plan,
                           bl_error *error) {
    bl_compile_options chosen = options != NULL ? *options : (bl_compile_options){0};
    *plan = NULL;
    BL_TRY(choose_target(&chosen, &chosen.target, error));
    if (!bl_target_runs_here(chosen.target))
        return bl_fail(error, BL_UNSUPPORTED, "this CPU cannot run code for the target that was asked for");
    chosen.stays_here = true;
    double start = bl_milliseconds();
    bl_kernel_list kernels;
    bl_status status = bl_plan_graph(graph, &chosen, plan, &kernels, error);
    double planned = bl_milliseconds();
    if (status == BL_OK)
        status = bl_load_kernels(*plan, kernels.items, kernels.count, chosen.target, chosen.verify, error);
    if (status == BL_OK && bl_dump_requested("time"))
        (void)fprintf(bl_dump_stream(),
                      "%zu nodes, %zu steps, %zu functions: %.2f ms to plan, %.2f ms to load\n",
                      graph->nodes.count, (*plan)->steps.count, kernels.count, planned - start,
                      bl_milliseconds() - planned);
    bl_kernel_list_free(&kernels);
    if (status != BL_OK) {
        bl_plan_destroy(*plan);
        *plan = NULL;
    }
    return status;
}
