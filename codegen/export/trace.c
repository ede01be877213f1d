/* Taking over a trace from a frontend, and planning it. */
#include "codegen/export/exporter.h"
#include "codegen/gemm/format.h"
#include "codegen/pipeline/compile.h"
#include "ir/passes/passes.h"

static const char *keep_name(bl_exporter *exporter, const char *name) {
    return bl_arena_copy(&exporter->arena, name, strlen(name) + 1);
}

static bool is_zero(const char *bytes, size_t count) {
    return count == 0 || (bytes[0] == 0 && memcmp(bytes, bytes + 1, count - 1) == 0);
}

static bl_status describe_state(bl_exporter *exporter, const bl_export_input *input, bl_export_port *port,
                                bl_error *error) {
    port->flags = BL_PORT_IS_STATE;
    size_t bytes = (size_t)bl_shape_hinted_count(&input->shape) * bl_dtype_table[input->dtype].bytes;
    if (is_zero(input->start, bytes)) {
        port->flags |= BL_PORT_STARTS_AT_ZERO;
        return BL_OK;
    }
    if (input->dynamic_axes != 0)
        return bl_fail(error, BL_UNSUPPORTED, "%s is state with a dynamic size, so it must start as zeros",
                       input->name);
    port->start = bl_export_add_tensor(exporter, &(bl_export_tensor){input->start, &input->shape, NULL},
                                       input->dtype, bytes);
    return port->start != BL_NO_WEIGHT ? BL_OK : bl_export_no_memory(error);
}

static bl_export_port port_of(const bl_export_trace *trace, size_t index) {
    if (index < (size_t)trace->input_count) {
        const bl_export_input *input = &trace->inputs[index];
        return (bl_export_port){input->name, input->dtype, input->shape.rank, 0, BL_NO_WEIGHT};
    }
    index -= (size_t)trace->input_count;
    const bl_node *output = trace->graph->outputs.items[index];
    return (bl_export_port){trace->output_names[index], output->dtype, output->shape.rank, BL_PORT_IS_WRITTEN,
                            BL_NO_WEIGHT};
}

static bl_status take_ports(bl_exporter *exporter, const bl_export_trace *trace, bl_error *error) {
    exporter->input_count = (size_t)trace->input_count;
    exporter->ports.count = 0;
    for (size_t index = 0; index < exporter->input_count + trace->graph->outputs.count; index++) {
        bl_export_port port = port_of(trace, index);
        if (index < exporter->input_count && trace->inputs[index].start != NULL)
            BL_TRY(describe_state(exporter, &trace->inputs[index], &port, error));
        if ((port.name = keep_name(exporter, port.name)) == NULL || !BL_APPEND(exporter->ports, port))
            return bl_export_no_memory(error);
    }
    return BL_OK;
}

static bl_status match_ports(const bl_exporter *exporter, const bl_export_trace *trace, bl_error *error) {
    bool agrees = exporter->input_count == (size_t)trace->input_count &&
                  exporter->ports.count == exporter->input_count + trace->graph->outputs.count;
    for (size_t index = 0; agrees && index < exporter->ports.count; index++) {
        bl_export_port port = port_of(trace, index), known = exporter->ports.items[index];
        agrees = known.dtype == port.dtype && known.rank == port.rank && strcmp(known.name, port.name) == 0;
    }
    return agrees ? BL_OK
                  : bl_fail(error, BL_UNSUPPORTED,
                            "two traces differ in the names, dtypes or ranks of their tensors");
}

/* The graph outlives the recording, so it must borrow nothing. */
static bl_status detach(bl_graph *graph, bl_error *error) {
    graph->origin = NULL;
    for (size_t index = 0; index < graph->nodes.count; index++) {
        bl_node *node = graph->nodes.items[index];
        node->origin = NULL;
        if (node->op == BL_OP_HOST)
            return bl_fail(error, BL_UNSUPPORTED, "an object cannot make a host call");
        if (node->op == BL_OP_DATA &&
            (node->data = bl_arena_copy(&graph->arena, node->data, (size_t)bl_node_hinted_bytes(node))) ==
                NULL)
            return bl_export_no_memory(error);
    }
    for (size_t index = 0; index < graph->bodies.count; index++)
        BL_TRY(detach(graph->bodies.items[index], error));
    return BL_OK;
}

static bl_status take_graph(bl_exporter *exporter, bl_graph *source, bl_kept_trace *kept, bl_error *error) {
    kept->graph = bl_graph_create(source->shapes);
    if (kept->graph == NULL || !BL_APPEND(exporter->graphs, kept->graph)) {
        bl_graph_destroy(kept->graph);
        return bl_export_no_memory(error);
    }
    bl_graph empty = *kept->graph;
    *kept->graph = *source;
    *source = empty;
    bl_shapes_set_location(source->shapes, NULL, 0);
    BL_TRY(bl_graph_optimize(kept->graph, error));
    return detach(kept->graph, error);
}

static bl_status take_weights(bl_exporter *exporter, const bl_export_trace *trace, bl_kept_trace *kept,
                              bl_error *error) {
    const bl_graph *graph = kept->graph;
    for (size_t index = 0; index < graph->write_backs.count; index++)
        if (bl_port_of_input(exporter, kept, graph->write_backs.items[index].input->index) < 0)
            return bl_fail(error, BL_UNSUPPORTED,
                           "the function writes to a tensor that is not one of its arguments");
    while (kept->weights.count < (size_t)graph->input_count)
        if (!BL_APPEND(kept->weights, BL_NO_WEIGHT))
            return bl_export_no_memory(error);
    for (size_t index = 0; index < graph->nodes.count; index++) {
        bl_node *node = graph->nodes.items[index];
        if (node->op != BL_OP_INPUT || bl_port_of_input(exporter, kept, node->index) >= 0)
            continue;
        if (trace->weights[node->index].data == NULL)
            return bl_fail(error, BL_INVALID_ARGUMENT, "input %d is neither an argument nor a weight",
                           node->index);
        for (int axis = 0; axis < node->shape.rank; axis++) {
            bl_shapes_specialize(graph->shapes, node->shape.sizes[axis]);
            node->shape.sizes[axis] = bl_size_simplify(graph->shapes, node->shape.sizes[axis]);
        }
        int32_t weight = bl_export_add_tensor(exporter, &trace->weights[node->index], node->dtype,
                                              (size_t)bl_node_hinted_bytes(node));
        if ((kept->weights.items[node->index] = weight) == BL_NO_WEIGHT)
            return bl_export_no_memory(error);
    }
    return BL_OK;
}

/* Nothing is derived from the weights of a file, so that it suits every target and every release. */
static void freeze_weights(const bl_exporter *exporter, const bl_kept_trace *trace) {
    for (size_t index = 0; index < trace->graph->nodes.count; index++) {
        bl_node *node = trace->graph->nodes.items[index];
        int32_t weight = node->op == BL_OP_INPUT ? trace->weights.items[node->index] : BL_NO_WEIGHT;
        node->is_frozen = weight != BL_NO_WEIGHT && !exporter->has_weight_file &&
                          !exporter->weights.items[weight].stays_plain;
    }
}

/* Folding turns some rows of the plan's table into inputs of the graph, which later plans find there. */
static bl_status number_weights(bl_exporter *exporter, bl_kept_trace *trace, bl_export_plan *planned,
                                bl_error *error) {
    const bl_weight_table *table = &planned->plan->weights;
    size_t first = (size_t)table->first_input, count = first + table->rows.count;
    if ((planned->weights = bl_arena_allocate(&exporter->arena, (count + 1) * sizeof *planned->weights)) ==
        NULL)
        return bl_export_no_memory(error);
    for (size_t input = 0; input < count; input++) {
        int32_t weight = input < first ? trace->weights.items[input]
                                       : bl_export_add_derived(exporter, &table->rows.items[input - first],
                                                               planned->weights);
        planned->weights[input] = weight;
        if (input >= first && (weight == BL_NO_WEIGHT || (input < (size_t)trace->graph->input_count &&
                                                          !BL_APPEND(trace->weights, weight))))
            return bl_export_no_memory(error);
    }
    return BL_OK;
}

static bl_status plan_for(bl_exporter *exporter, bl_kept_trace *trace, size_t cpu, bl_error *error) {
    bl_export_plan *planned = &trace->plans[cpu];
    bl_compile_options options = {
        .verify = true, .folds_constants = true, .target = &exporter->cpus[cpu].target};
    freeze_weights(exporter, trace);
    BL_TRY(bl_plan_graph(trace->graph, &options, &planned->plan, &planned->kernels, error));
    if (!BL_APPEND(exporter->plans, planned->plan)) {
        bl_plan_destroy(planned->plan);
        return bl_export_no_memory(error);
    }
    return number_weights(exporter, trace, planned, error);
}

static bool uses_extension(const bl_target *target, const bl_kernel_list *kernels) {
    for (size_t index = 0; index < kernels->count; index++) {
        const bl_gemm_format *format = &target->formats[kernels->items[index]->microkernel.format];
        if (format->features != NULL && format->runs_here == NULL)
            return true;
    }
    return false;
}

static void forget_plans(bl_kept_trace *trace) {
    for (size_t cpu = 0; cpu < BL_COUNT_OF(trace->plans); cpu++) {
        bl_kernel_list_free(&trace->plans[cpu].kernels);
        trace->plans[cpu].plan = NULL;
    }
}

static bl_status keep_guards(bl_exporter *exporter, bl_kept_trace *trace, bl_error *error) {
    bl_shapes *shapes = trace->graph->shapes;
    const bl_shape_guard *guards;
    BL_TRY(bl_shapes_guards(shapes, &guards, &trace->guard_count, error));
    trace->guards = bl_export_allocate(exporter, trace->guard_count * sizeof *guards);
    trace->symbols =
        bl_export_allocate(exporter, (size_t)bl_shapes_symbol_count(shapes) * sizeof *trace->symbols);
    if (exporter->is_out_of_memory)
        return bl_export_no_memory(error);
    for (size_t index = 0; index < trace->guard_count; index++)
        trace->guards[index] = guards[index];
    return BL_OK;
}

bl_status bl_export_plan_trace(bl_exporter *exporter, bl_kept_trace *trace, bl_error *error) {
    forget_plans(trace);
    for (size_t cpu = 0; cpu < exporter->cpu_count; cpu++) {
        BL_TRY(plan_for(exporter, trace, cpu, error));
        bl_export_plan *planned = &trace->plans[cpu];
        if (exporter->cpus[cpu].is_extended &&
            !uses_extension(&exporter->cpus[cpu].target, &planned->kernels)) {
            trace->plans[++cpu] = *planned;
            *planned = (bl_export_plan){0};
        } else {
            exporter->cpus[cpu].is_used = true;
        }
    }
    return keep_guards(exporter, trace, error);
}

void bl_kept_trace_free(bl_kept_trace *trace) {
    forget_plans(trace);
    bl_free(trace->weights.items);
}

static bl_status check_dynamic_axes(const bl_export_trace *trace, bl_error *error) {
    for (int index = 0; index < trace->input_count; index++) {
        const bl_export_input *input = &trace->inputs[index];
        for (int axis = 0; axis < input->shape.rank; axis++) {
            const bl_size *size = bl_size_simplify(trace->graph->shapes, input->shape.sizes[axis]);
            if ((input->dynamic_axes >> axis & 1) && bl_size_is_constant(size))
                return bl_fail(error, BL_UNSUPPORTED, "axis %d of %s is marked dynamic, but %s %lld", axis,
                               input->name,
                               size->value < 2 ? "an example needs a size of at least 2, not"
                                               : "the program fixes it at",
                               (long long)size->value);
        }
    }
    return BL_OK;
}

static bl_status keep_trace(bl_exporter *exporter, const bl_export_trace *trace, bl_kept_trace *kept,
                            bl_error *error) {
    bool is_first = exporter->traces.count == 0;
    BL_TRY(is_first ? take_ports(exporter, trace, error) : match_ports(exporter, trace, error));
    if ((kept->inputs = bl_export_allocate(exporter, exporter->input_count * sizeof *kept->inputs)) == NULL)
        return bl_export_no_memory(error);
    for (size_t port = 0; port < exporter->input_count; port++)
        kept->inputs[port] =
            (bl_export_input){.shape = trace->inputs[port].shape, .index = trace->inputs[port].index};
    BL_TRY(take_graph(exporter, trace->graph, kept, error));
    if (is_first)
        exporter->file_header.arithmetic = bl_hash_arithmetic(kept->graph);
    BL_TRY(take_weights(exporter, trace, kept, error));
    bl_export_fix_loose_symbols(exporter, kept);
    BL_TRY(bl_export_word_requirements(exporter, kept, error));
    BL_TRY(bl_export_plan_trace(exporter, kept, error));
    if (is_first)
        BL_TRY(check_dynamic_axes(trace, error));
    if (!BL_APPEND(exporter->traces, kept))
        return bl_export_no_memory(error);
    for (size_t index = 0; index < kept->graph->write_backs.count; index++) {
        int port = bl_port_of_input(exporter, kept, kept->graph->write_backs.items[index].input->index);
        exporter->ports.items[port].flags |= BL_PORT_IS_WRITTEN;
    }
    return BL_OK;
}

bl_status bl_exporter_add(bl_exporter *exporter, const bl_export_trace *trace, bl_error *error) {
    bl_kept_trace *kept = bl_export_allocate(exporter, sizeof *kept);
    if (kept == NULL)
        return bl_export_no_memory(error);
    bl_status status = keep_trace(exporter, trace, kept, error);
    if (status != BL_OK)
        bl_kept_trace_free(kept);
    return status;
}
