#include "runtime/standalone/object.h"

#include "runtime/executor.h"
#include "runtime/standalone/checks.h"

#if __STDC_HOSTED__
#include <stdlib.h>
#else
void *malloc(size_t bytes);
void free(void *memory);
#endif

/* One call, from the test of its inputs on. */
typedef struct request {
    const bl_object_table *object;
    const bl_tensor *inputs;
    bl_tensor *outputs;
    bl_context *context;
    size_t *workspace_bytes; /* NULL if nobody asks. */

    const bl_object_plan *plan;
    const int64_t *input_sizes, *output_sizes;
} request;

static bl_status refuse_null(bl_context *context, const char *what) {
    return bl_refuse(context, BL_INVALID_ARGUMENT, "the $ are null", &what, NULL);
}

/* The count of CPUs if none suits. */
static size_t find_cpu(const bl_object_table *object) {
    uint64_t known = atomic_load_explicit(object->known_cpu, memory_order_relaxed);
    if (known > 0)
        return known - 1;
    size_t index = 0;
    while (index < object->cpu_count && object->cpus[index].test() != 0)
        index++;
    atomic_store_explicit(object->known_cpu, index + 1, memory_order_relaxed);
    return index;
}

/* Tests the CPU and the inputs, and goes on with the plan for them, whose sizes live on this stack frame. */
static bl_status with_plan(request call, bl_status (*proceed)(const request *call)) {
    const bl_object_table *object = call.object;
    size_t cpu = find_cpu(object), count = 0;
    call.context->message[0] = '\0';
    if (cpu == object->cpu_count)
        return bl_refuse(call.context, BL_UNSUPPORTED, "this CPU lacks the instructions of $",
                         &object->cpus[cpu - 1].name, NULL);
    if (object->input_count > 0 && call.inputs == NULL)
        return refuse_null(call.context, "inputs");
    int64_t input_sizes[object->size_count + 1], values[object->size_count + 2 * object->most_guards + 1];
    for (size_t port = 0; port < object->input_count; port++) {
        BL_TRY(bl_check_form(&object->ports[port], &call.inputs[port], BL_GUARD_FAILED, call.context));
        for (int axis = 0; axis < object->ports[port].ndim; axis++)
            input_sizes[count++] = call.inputs[port].shape[axis];
    }
    const bl_object_trace *trace;
    BL_TRY(bl_choose_trace(object, call.inputs, input_sizes, values, &trace, call.context));
    call.plan = &trace->plans[cpu];
    call.input_sizes = input_sizes;
    call.output_sizes = values + count;
    return proceed(&call);
}

static bl_status describe_outputs(const request *call) {
    const bl_object_table *object = call->object;
    const bl_port *ports = object->ports + object->input_count;
    size_t count = object->port_count - object->input_count;
    for (size_t index = 0; index < count; index++)
        if (ports[index].ndim > 0 && call->outputs[index].shape == NULL)
            return bl_refuse(call->context, BL_INVALID_ARGUMENT, "the shape of $ is null", &ports[index].name,
                             NULL);
    const int64_t *size = call->output_sizes;
    for (size_t index = 0; index < count; index++) {
        bl_tensor *output = &call->outputs[index];
        *output = (bl_tensor){
            output->data, {BL_CPU, 0}, ports[index].ndim, ports[index].dtype, output->shape, NULL, 0};
        for (int axis = 0; axis < output->ndim; axis++)
            output->shape[axis] = *size++;
    }
    return BL_OK;
}

static bl_status start_execution(const request *call, const bl_run *run, int64_t *layout,
                                 bl_execution *state) {
    const bl_step_table *table = call->plan->table;
    if (call->plan->lay_out(call->input_sizes, layout) == 0 && bl_lay_out_slots(table, layout) &&
        bl_execution_start(state, table, run, layout) && state->arena_bytes < INT64_MAX - BL_BUFFER_ALIGNMENT)
        return BL_OK;
    bl_refuse(call->context, BL_OVERFLOW, "the size of the working memory does not fit in 64 bits", NULL,
              NULL);
    return BL_OVERFLOW;
}

/* With room to align it. */
static size_t workspace_bytes_of(const bl_execution *state) {
    return (size_t)state->arena_bytes + BL_BUFFER_ALIGNMENT;
}

static bl_status measure(const request *call) {
    if (call->context->weights != NULL)
        BL_TRY(bl_check_weights(call->object, call->context));
    if (call->workspace_bytes != NULL) {
        int64_t layout[bl_layout_words(call->plan->table)];
        bl_run run = {.host = call->context->host};
        bl_execution state;
        BL_TRY(start_execution(call, &run, layout, &state));
        *call->workspace_bytes = workspace_bytes_of(&state);
    }
    return call->outputs != NULL ? describe_outputs(call) : BL_OK;
}

static bl_status execute_in(char *memory, bl_execution *state, bl_context *context) {
    intptr_t words[BL_MAX_KERNEL_ARGUMENTS];
    bl_execution_place(state, memory + -(uintptr_t)memory % BL_BUFFER_ALIGNMENT, words);
    bl_status status = bl_execution_run(state, NULL);
    if (status == BL_OK)
        return BL_OK;
    bl_execution_undo(state);
    return bl_refuse(context, status, "$", &state->table->steps[state->step_index].message, NULL);
}

static bl_status execute(bl_execution *state, bl_context *context) {
    const bl_host *host = context->host;
    size_t bytes = workspace_bytes_of(state);
    if (context->workspace != NULL)
        return context->workspace_bytes >= bytes
                   ? execute_in(context->workspace, state, context)
                   : bl_refuse(context, BL_OUT_OF_MEMORY,
                               "the workspace has # bytes, and these inputs need #", NULL,
                               BL_NUMBERS((int64_t)context->workspace_bytes, (int64_t)bytes));
    bool is_hosts = host != NULL && host->allocate != NULL;
    char *memory = is_hosts ? host->allocate(host->context, bytes) : malloc(bytes);
    if (memory == NULL)
        return bl_refuse(context, BL_OUT_OF_MEMORY, "no memory for a workspace of # bytes", NULL,
                         BL_NUMBERS((int64_t)bytes));
    bl_status status = execute_in(memory, state, context);
    if (!is_hosts)
        free(memory);
    else if (host->release != NULL)
        host->release(host->context, memory);
    return status;
}

static bl_span span_of(const void *memory, size_t bytes) {
    return (bl_span){(uintptr_t)memory, memory != NULL ? (uintptr_t)memory + bytes : 0};
}

static bl_status find_tensors(const request *call, void **addresses) {
    const bl_object_table *object = call->object;
    bl_context *context = call->context;
    bl_span spans[object->port_count + 2];
    const int64_t *sizes = call->output_sizes;
    if (object->port_count > object->input_count && call->outputs == NULL)
        return refuse_null(context, "outputs");
    for (size_t index = 0; index < object->port_count; index++) {
        const bl_port *port = &object->ports[index];
        bool is_output = index >= object->input_count;
        const bl_tensor *tensor =
            is_output ? &call->outputs[index - object->input_count] : &call->inputs[index];
        if (is_output) {
            if (bl_check_form(port, tensor, BL_INVALID_ARGUMENT, context) != BL_OK ||
                bl_check_sizes(port, tensor, sizes, BL_INVALID_ARGUMENT, context) != BL_OK)
                return BL_INVALID_ARGUMENT;
            sizes += port->ndim;
        }
        BL_TRY(bl_check_data(port, tensor, &spans[index], context));
        addresses[index] = (void *)spans[index].begin;
    }
    spans[object->port_count] = span_of(context->workspace, context->workspace_bytes);
    spans[object->port_count + 1] = span_of(context->weights, object->file_header.bytes);
    return bl_check_overlaps(object, spans, context);
}

static void *find_weight(const bl_object_table *object, const bl_context *context, size_t index) {
    return (void *)((uintptr_t)context->weights + object->weights[index]);
}

static bl_status run_plan(const request *call) {
    const bl_object_table *object = call->object;
    void *addresses[object->port_count + object->weight_count + 1];
    BL_TRY(bl_check_weights(object, call->context));
    BL_TRY(find_tensors(call, addresses));
    for (size_t index = 0; index < object->weight_count; index++)
        addresses[object->port_count + index] = find_weight(object, call->context, index);
    int64_t layout[bl_layout_words(call->plan->table)];
    bl_run run = {
        .inputs = addresses, .outputs = addresses + object->input_count, .host = call->context->host};
    bl_execution state;
    BL_TRY(start_execution(call, &run, layout, &state));
    return execute(&state, call->context);
}

bl_status bl_object_describe(const bl_object_table *object, bl_interface *description) {
    if (description == NULL)
        return BL_INVALID_ARGUMENT;
    size_t cpu = find_cpu(object);
    *description = (bl_interface){.input_count = (int32_t)object->input_count,
                                  .output_count = (int32_t)(object->port_count - object->input_count),
                                  .inputs = object->ports,
                                  .outputs = object->ports + object->input_count,
                                  .weight_bytes = object->file_header.bytes,
                                  .target = cpu < object->cpu_count ? object->cpus[cpu].name : NULL};
    return BL_OK;
}

bl_status bl_object_measure(const bl_object_table *object, const bl_tensor *inputs, bl_tensor *outputs,
                            size_t *workspace_bytes, bl_context *context) {
    request call = {object, inputs, outputs, context != NULL ? context : &(bl_context){0},
                    .workspace_bytes = workspace_bytes};
    return with_plan(call, measure);
}

bl_status bl_object_call(const bl_object_table *object, const bl_tensor *inputs, bl_tensor *outputs,
                         bl_context *context) {
    request call = {object, inputs, outputs, .context = context != NULL ? context : &(bl_context){0}};
    return with_plan(call, run_plan);
}

static bl_status find_state(const bl_port *port, const bl_tensor *tensor, bl_span *span,
                            bl_context *context) {
    *span = (bl_span){0, 0};
    if (!(port->flags & BL_PORT_IS_STATE))
        return BL_OK;
    BL_TRY(bl_check_form(port, tensor, BL_GUARD_FAILED, context));
    BL_TRY(bl_check_sizes(port, tensor, port->shape, BL_GUARD_FAILED, context));
    return bl_check_data(port, tensor, span, context);
}

static bl_status reset(const bl_object_table *object, const bl_tensor *inputs, bl_context *context) {
    bl_span spans[object->input_count + 1];
    context->message[0] = '\0';
    if (object->input_count > 0 && inputs == NULL)
        return refuse_null(context, "inputs");
    BL_TRY(bl_check_weights(object, context));
    for (size_t index = 0; index < object->input_count; index++)
        BL_TRY(find_state(&object->ports[index], &inputs[index], &spans[index], context));
    for (size_t index = 0; index < object->input_count; index++) {
        void *state = (void *)spans[index].begin;
        size_t bytes = spans[index].end - spans[index].begin;
        if (bytes > 0 && (object->ports[index].flags & BL_PORT_STARTS_AT_ZERO))
            __builtin_memset(state, 0, bytes);
        else if (bytes > 0)
            __builtin_memcpy(state, find_weight(object, context, (size_t)object->starts[index]), bytes);
    }
    return BL_OK;
}

bl_status bl_object_reset(const bl_object_table *object, const bl_tensor *inputs, bl_context *context) {
    return reset(object, inputs, context != NULL ? context : &(bl_context){0});
}

bl_status bl_object_check(const bl_object_table *object, const bl_tensor *inputs) {
    return bl_object_measure(object, inputs, NULL, NULL, NULL);
}

bl_status bl_object_shapes(const bl_object_table *object, const bl_tensor *inputs, bl_tensor *outputs) {
    BL_TRY(bl_object_measure(object, inputs, outputs, NULL, NULL));
    return outputs != NULL || object->port_count == object->input_count ? BL_OK : BL_INVALID_ARGUMENT;
}

bl_status bl_object_run(const bl_object_table *object, const bl_tensor *inputs, bl_tensor *outputs,
                        const bl_host *host) {
    return bl_object_call(object, inputs, outputs, &(bl_context){.host = host});
}
