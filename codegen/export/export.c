#include "codegen/export/export.h"

#include <string.h>

#include "codegen/export/exporter.h"
#include "codegen/llvm/instruction_set.h"
#include "codegen/llvm/object.h"
#include "codegen/pipeline/compile.h"
#include "codegen/pipeline/emit.h"
#include "codegen/target/targets.h"
#include "ir/passes/passes.h"
#include "support/os/publish.h"
#include "version.h"

enum { LONGEST_NAME = 200 };
/* Code reaches its weights through 32-bit offsets, and the program needs some of that range too. */
#define MOST_CONSTANT_BYTES ((size_t)1900 << 20)

static bl_status no_memory(bl_error *error) {
    return bl_fail(error, BL_OUT_OF_MEMORY, "no memory to export");
}

static bool is_identifier(const char *name) {
    static const char allowed[] = "0123456789_abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";
    size_t length = strlen(name);
    return length > 0 && strspn(name, allowed) == length && (name[0] < '0' || name[0] > '9');
}

static bl_status link_executor(void *exporter, bl_error *error) {
    return bl_export_link_executor(exporter, error);
}

bl_status bl_exporter_create(const char *path, const char *target_name, bl_exporter **exporter,
                             bl_error *error) {
    const char *slash = strrchr(path, '/');
    const char *name = slash != NULL ? slash + 1 : path;
    if (strlen(name) > LONGEST_NAME)
        return bl_fail(error, BL_INVALID_ARGUMENT, "the name is longer than %d bytes", LONGEST_NAME);
    if (!is_identifier(name))
        return bl_fail(error, BL_INVALID_ARGUMENT, "the name '%s' is not a C identifier", name);
    const bl_target *target;
    BL_TRY(target_name != NULL ? bl_target_find(target_name, &target, error)
                               : bl_target_host(&target, error));
    bl_exporter *made = bl_allocate(sizeof *made);
    if (made == NULL)
        return no_memory(error);
    made->path = bl_arena_copy(&made->arena, path, strlen(path) + 1);
    bl_status status = made->path != NULL ? bl_module_create(&made->module, target, error) : no_memory(error);
    if (status == BL_OK)
        status = bl_module_work(&made->module, link_executor, made, error);
    if (status != BL_OK) {
        bl_exporter_destroy(made);
        return status;
    }
    made->emitter.module = &made->module;
    made->name = made->path + (name - path);
    *exporter = made;
    return BL_OK;
}

void bl_exporter_destroy(bl_exporter *exporter) {
    if (exporter == NULL)
        return;
    bl_module_destroy(&exporter->module);
    bl_arena_free(&exporter->arena);
    bl_free(exporter->ports.items);
    bl_free(exporter->variants.items);
    bl_free(exporter->kernels.items);
    bl_map_free(&exporter->constants);
    bl_free(exporter->description.items);
    bl_free(exporter);
}

static bl_status match_ports(bl_exporter *exporter, const bl_export_trace *trace, bl_error *error) {
    size_t input_count = (size_t)trace->input_count;
    size_t count = input_count + trace->graph->outputs.count;
    if (exporter->variants.count == 0) {
        exporter->input_count = trace->input_count;
        exporter->ports.count = 0;
    }
    bool agrees = exporter->input_count == trace->input_count;
    for (size_t index = 0; agrees && index < count; index++) {
        const bl_node *output = index < input_count ? NULL : trace->graph->outputs.items[index - input_count];
        bl_export_port port = output != NULL ? (bl_export_port){output->dtype, output->shape.rank, true}
                                             : (bl_export_port){trace->inputs[index].dtype,
                                                                trace->inputs[index].shape.rank, false};
        if (exporter->variants.count == 0 && !BL_APPEND(exporter->ports, port))
            return no_memory(error);
        agrees = index < exporter->ports.count && exporter->ports.items[index].dtype == port.dtype &&
                 exporter->ports.items[index].rank == port.rank;
    }
    if (!agrees || exporter->ports.count != count)
        return bl_fail(error, BL_UNSUPPORTED,
                       "two traces differ in the number, dtypes or ranks of their tensors");
    return BL_OK;
}

static bool is_callers(const bl_export_trace *trace, int graph_input) {
    for (int index = 0; index < trace->input_count; index++)
        if (trace->inputs[index].index == graph_input)
            return true;
    return false;
}

static bl_status freeze_weights(const bl_export_trace *trace, bl_error *error) {
    bl_graph *graph = trace->graph;
    for (size_t index = 0; index < graph->write_backs.count; index++)
        if (!is_callers(trace, graph->write_backs.items[index].input->index))
            return bl_fail(error, BL_UNSUPPORTED,
                           "the function writes to a tensor that is not one of its arguments");
    for (size_t index = 0; index < graph->nodes.count; index++) {
        bl_node *node = graph->nodes.items[index];
        if (node->op == BL_OP_HOST)
            return bl_fail(error, BL_UNSUPPORTED, "an object cannot make a host call");
        if (node->op != BL_OP_INPUT || is_callers(trace, node->index))
            continue;
        if (trace->weights[node->index] == NULL)
            return bl_fail(error, BL_INVALID_ARGUMENT, "input %d is neither an argument nor a weight",
                           node->index);
        for (int axis = 0; axis < node->shape.rank; axis++) {
            bl_shapes_specialize(graph->shapes, node->shape.sizes[axis]);
            node->shape.sizes[axis] = bl_size_simplify(graph->shapes, node->shape.sizes[axis]);
        }
        node->op = BL_OP_DATA;
        node->data = trace->weights[node->index];
    }
    return BL_OK;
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

LLVMValueRef bl_export_begin_function(bl_emitter *emitter, const char *name, const bl_prototype *prototype) {
    bl_emitter_start(emitter, emitter->module, name, prototype);
    LLVMSetLinkage(emitter->function, LLVMInternalLinkage);
    const bl_instruction_set *instructions = emitter->module->target->instructions;
    if (instructions->baseline_cpu != NULL) {
        LLVMAddTargetDependentFunctionAttr(emitter->function, "target-cpu", instructions->baseline_cpu);
        LLVMAddTargetDependentFunctionAttr(emitter->function, "target-features",
                                           instructions->baseline_features);
    }
    return emitter->function;
}

/* Traces share their kernels. NULL when memory ran out. */
static LLVMValueRef function_for(bl_exporter *exporter, const bl_kernel *kernel) {
    for (size_t index = 0; index < exporter->kernels.count; index++)
        if (memcmp((const void *)exporter->kernels.items[index].kernel, (const void *)kernel,
                   sizeof *kernel) == 0)
            return exporter->kernels.items[index].function;
    bl_emitted_kernel emitted = {bl_arena_copy(&exporter->arena, kernel, sizeof *kernel),
                                 bl_emit_kernel(&exporter->module, kernel, "kernel")};
    LLVMSetLinkage(emitted.function, LLVMInternalLinkage);
    return emitted.kernel != NULL && BL_APPEND(exporter->kernels, emitted) ? emitted.function : NULL;
}

static LLVMValueRef global_for(bl_exporter *exporter, const bl_constant *constant) {
    const bl_module *module = &exporter->module;
    LLVMValueRef contents = LLVMConstStringInContext2(module->context, constant->data, constant->bytes, true);
    LLVMValueRef global = bl_map_get(&exporter->constants, (uintptr_t)contents);
    if (global != NULL)
        return global;
    global = LLVMAddGlobal(module->module, LLVMTypeOf(contents), "weights");
    LLVMSetInitializer(global, contents);
    LLVMSetGlobalConstant(global, true);
    LLVMSetLinkage(global, LLVMPrivateLinkage);
    LLVMSetAlignment(global, BL_BUFFER_ALIGNMENT);
    exporter->constant_bytes += constant->bytes;
    return bl_map_set(&exporter->constants, (uintptr_t)contents, global) ? global : NULL;
}

/* Of the code that evaluates the plan's sizes and of its table. */
static size_t estimate_instructions(const bl_plan *plan) {
    enum { FOR_EACH_WORD = 16 };
    size_t words = 0;
    for (size_t index = 0; index < plan->sizes.count; index++)
        words += (size_t)plan->sizes.items[index]->weight;
    return (words + (plan->steps.count + plan->undo.count) * (sizeof(bl_plan_step) / sizeof(int64_t))) *
           FOR_EACH_WORD;
}

typedef struct planned_trace {
    bl_exporter *exporter;
    const bl_export_trace *trace;
    const bl_plan *plan;
    const bl_kernel_list *kernels;
} planned_trace;

static bl_status emit_variant(void *context, bl_error *error) {
    const planned_trace *planned = context;
    bl_exporter *exporter = planned->exporter;
    const bl_export_trace *trace = planned->trace;
    const bl_plan *plan = planned->plan;
    const bl_kernel_list *kernels = planned->kernels;
    BL_TRY(check_dynamic_axes(trace, error));
    LLVMValueRef *functions =
        (LLVMValueRef *)bl_arena_allocate(&exporter->arena, kernels->count * sizeof *functions);
    LLVMValueRef *constants =
        (LLVMValueRef *)bl_arena_allocate(&exporter->arena, plan->constants.count * sizeof *constants);
    if (functions == NULL || constants == NULL)
        return no_memory(error);
    for (size_t index = 0; index < kernels->count; index++) {
        BL_TRY(bl_module_make_room(&exporter->module, 0, 0, error));
        if ((functions[index] = function_for(exporter, kernels->items[index])) == NULL)
            return no_memory(error);
    }
    for (size_t index = 0; index < plan->constants.count; index++) {
        BL_TRY(bl_module_make_room(&exporter->module, 0, plan->constants.items[index].bytes, error));
        if ((constants[index] = global_for(exporter, &plan->constants.items[index])) == NULL)
            return no_memory(error);
        if (exporter->constant_bytes > MOST_CONSTANT_BYTES)
            return bl_fail(error, BL_UNSUPPORTED, "an object holds at most %zu MiB of weights",
                           MOST_CONSTANT_BYTES >> 20);
    }
    BL_TRY(bl_module_make_room(&exporter->module, estimate_instructions(plan), 0, error));
    bl_export_variant variant;
    BL_TRY(bl_export_emit_bind(exporter, trace, &variant.bind, error));
    variant.measure = bl_export_emit_measure(exporter, trace->graph);
    variant.run =
        bl_export_emit_run(exporter, trace, plan, &(bl_export_code){functions, constants, kernels->count});
    if (exporter->is_out_of_memory)
        return no_memory(error);
    BL_TRY(bl_export_describe(exporter, trace, error));
    int symbol_count = bl_shapes_symbol_count(trace->graph->shapes);
    if (symbol_count > exporter->most_symbols)
        exporter->most_symbols = symbol_count;
    return BL_APPEND(exporter->variants, variant) ? BL_OK : no_memory(error);
}

bl_status bl_exporter_add(bl_exporter *exporter, const bl_export_trace *trace, bl_error *error) {
    BL_TRY(match_ports(exporter, trace, error));
    BL_TRY(bl_graph_optimize(trace->graph, error));
    BL_TRY(freeze_weights(trace, error));
    bl_export_fix_loose_symbols(trace);
    bl_plan *plan = NULL;
    bl_kernel_list kernels;
    bl_compile_options options = {.verify = true, .folds_constants = true, .target = exporter->module.target};
    bl_status status = bl_plan_graph(trace->graph, &options, &plan, &kernels, error);
    if (status == BL_OK)
        status = bl_module_work(&exporter->module, emit_variant,
                                &(planned_trace){exporter, trace, plan, &kernels}, error);
    bl_kernel_list_free(&kernels);
    bl_plan_destroy(plan);
    return status;
}

/* It ends up in the .comment section, of the object and of whatever that is linked into. */
static void sign(const bl_module *module) {
    char text[64];
    int length = snprintf(text, sizeof text, "brushless %s, ABI %d", BL_VERSION, BL_ABI_VERSION);
    LLVMMetadataRef string = LLVMMDStringInContext2(module->context, text, (size_t)length);
    LLVMAddNamedMetadataOperand(
        module->module, "llvm.ident",
        LLVMMetadataAsValue(module->context, LLVMMDNodeInContext2(module->context, &string, 1)));
}

static bl_status finish_module(void *context, bl_error *error) {
    (void)error;
    bl_exporter *exporter = context;
    bl_export_emit_entries(exporter);
    sign(&exporter->module);
    return BL_OK;
}

bl_status bl_exporter_write(bl_exporter *exporter, bl_error *error) {
    if (exporter->variants.count == 0)
        return bl_fail(error, BL_INVALID_ARGUMENT, "there is no trace to export");
    BL_TRY(bl_module_make_room(&exporter->module, 0, 0, error));
    BL_TRY(bl_module_work(&exporter->module, finish_module, exporter, error));
    bl_export_text text = {0};
    if (!exporter->is_out_of_memory)
        bl_export_write_header(exporter, &text);
    bl_object code = {0};
    bl_status status = exporter->is_out_of_memory
                           ? no_memory(error)
                           : bl_module_compile(&exporter->module, BL_EFFORT_FULL, true, &code, error);
    if (status == BL_OK)
        status = bl_publish_files(exporter->path, (bl_file_contents){".o", code.bytes, code.size},
                                  (bl_file_contents){".h", text.items, text.count}, error);
    bl_free(code.bytes);
    bl_free(text.items);
    return status;
}
