/* The object as a whole: its runtime, the tables of runtime/standalone/object.h, and its symbols. */
#include "codegen/export/image.h"
#include "codegen/llvm/embedded.h"
#include "codegen/llvm/instruction_set.h"
#include "codegen/target/targets.h"
#include "version.h"

enum { TEXT_BYTES = 320 };
/* LLVM holds an object in memory several times over, and its formats have 32-bit sizes. */
#define MOST_WEIGHT_BYTES ((size_t)1900 << 20)
#define FEWEST_FAR_BYTES ((size_t)256 << 20)

const bl_export_entry bl_export_entries[] = {
    {"describe", "bl_interface *description", "Lists the inputs and the outputs."},
    {"measure", "const bl_tensor *inputs, bl_tensor *outputs, size_t *workspace_bytes, bl_context *context",
     "Tests the CPU, the inputs and any weights, and reads no data. It fills in all of each output but its "
     "data:\n"
     " * its `shape` must point to room for its rank. It gives the working memory that these inputs need, "
     "with\n"
     " * the context's host. Any but the inputs may be null."},
    {"reset", "const bl_tensor *inputs, bl_context *context",
     "Gives each input that is state the value that it had in the model. It ignores the others."},
    {"call", "const bl_tensor *inputs, bl_tensor *outputs, bl_context *context",
     "Tests everything, and fills the outputs' data. A null context means malloc and one thread."},
    {"check", "const bl_tensor *inputs", "The same as `measure`, with only the inputs."},
    {"shapes", "const bl_tensor *inputs, bl_tensor *outputs",
     "The same as `measure`, with only the tensors."},
    {"run", "const bl_tensor *inputs, bl_tensor *outputs, const bl_host *host",
     "The same as `call`, with only a host."},
    {0},
};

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

static const bl_size *port_size(const bl_exporter *exporter, const bl_kept_trace *trace, size_t port,
                                int axis) {
    return bl_size_simplify(trace->graph->shapes, bl_port_shape(exporter, trace, port)->sizes[axis]);
}

static int64_t listed_size(const bl_exporter *exporter, size_t port, int axis) {
    int64_t first = bl_port_shape(exporter, exporter->traces.items[0], port)->sizes[axis]->hint;
    for (size_t index = 0; index < exporter->traces.count; index++)
        if (!bl_size_is(port_size(exporter, exporter->traces.items[index], port, axis), first))
            return BL_VARYING_SIZE;
    return first;
}

static LLVMValueRef copy_ports(bl_exporter *exporter) {
    size_t count = exporter->ports.count;
    bl_port *ports = bl_export_allocate(exporter, count * sizeof *ports);
    int64_t(*shapes)[BL_MAX_RANK] = bl_export_allocate(exporter, count * sizeof *shapes);
    if (ports == NULL || shapes == NULL)
        count = 0;
    for (size_t index = 0; index < count; index++) {
        const bl_export_port *port = &exporter->ports.items[index];
        ports[index] = (bl_port){.dtype = bl_dtype_to_public(port->dtype),
                                 .ndim = port->rank,
                                 .bytes = (size_t)bl_dtype_table[port->dtype].bytes,
                                 .flags = port->flags};
        for (int axis = 0; axis < port->rank; axis++) {
            int64_t size = shapes[index][axis] = listed_size(exporter, index, axis);
            ports[index].bytes *= size == BL_VARYING_SIZE ? 0 : (size_t)size;
        }
    }
    bl_image copy = bl_image_begin(exporter, ports, count * sizeof *ports);
    for (size_t index = 0; index < count; index++) {
        bl_image_relocate(&copy, &ports[index].name,
                          bl_copy_text(exporter, exporter->ports.items[index].name));
        bl_image_relocate(
            &copy, &ports[index].shape,
            bl_copy_bytes(exporter, shapes[index], (size_t)ports[index].ndim * sizeof(int64_t)));
    }
    return bl_image_finish(&copy);
}

/* Gives the subject and the limit. The subject is the side that is no constant. */
static bl_bound restate_guard(const bl_shape_guard *guard, const bl_size **pair) {
    bool is_turned = bl_size_is_constant(guard->left);
    pair[0] = is_turned ? guard->right : guard->left;
    pair[1] = is_turned ? guard->left : guard->right;
    if (guard->relation == BL_EQUAL || guard->relation == BL_NOT_EQUAL)
        return guard->relation == BL_EQUAL ? BL_EXACTLY : BL_OTHER_THAN;
    return is_turned ? (guard->relation == BL_LESS ? BL_ABOVE : BL_AT_LEAST)
                     : (guard->relation == BL_LESS ? BL_BELOW : BL_AT_MOST);
}

/* Sets the trace's `guards` and `measure`. */
static bl_status emit_measure(const bl_image *traces, const bl_object_trace *copied,
                              const bl_kept_trace *trace, size_t size_count, bl_error *error) {
    bl_exporter *exporter = traces->exporter;
    bl_shapes *shapes = trace->graph->shapes;
    size_t count = size_count + 2 * trace->guard_count;
    const bl_size **sizes = (const bl_size **)bl_export_allocate(exporter, count * sizeof *sizes),
                  **next = sizes;
    bl_object_guard *guards = bl_export_allocate(exporter, trace->guard_count * sizeof *guards);
    const char **names = bl_export_name_symbols(exporter, trace);
    if (sizes == NULL || guards == NULL || exporter->is_out_of_memory)
        return bl_export_no_memory(error);
    for (size_t port = 0; port < exporter->ports.count; port++)
        for (int axis = 0; axis < exporter->ports.items[port].rank; axis++)
            if ((*next++ = port_size(exporter, trace, port, axis)) == NULL)
                return bl_export_no_memory(error);
    for (size_t index = 0; index < trace->guard_count; index++)
        guards[index].bound = restate_guard(&trace->guards[index], next + 2 * index);
    bl_image copy = bl_image_begin(exporter, guards, trace->guard_count * sizeof *guards);
    for (size_t index = 0; index < trace->guard_count; index++) {
        char symbols[TEXT_BYTES], subject[TEXT_BYTES];
        bl_spell_symbols(bl_size_format(next[2 * index], symbols, sizeof symbols), names,
                         (size_t)bl_shapes_symbol_count(shapes), subject, sizeof subject);
        bl_image_relocate(&copy, &guards[index].subject, bl_copy_text(exporter, subject));
    }
    bl_image_relocate(traces, &copied->guards, bl_image_finish(&copy));
    bl_image_relocate(traces, &copied->measure, bl_export_emit_sizes(exporter, trace, sizes, count));
    return BL_OK;
}

static bl_status emit_plans(const bl_image *traces, const bl_object_trace *copied, const bl_kept_trace *trace,
                            size_t cpu_count, bl_error *error) {
    bl_exporter *exporter = traces->exporter;
    bl_object_plan plans[BL_MOST_EXPORTED_CPUS] = {0};
    bl_image copy = bl_image_begin(exporter, plans, cpu_count * sizeof *plans);
    LLVMValueRef table = NULL, lay_out = NULL;
    /* Last first, so that a CPU with no plan of its own keeps that of the next. */
    for (size_t cpu = exporter->cpu_count; cpu-- > 0;) {
        const bl_plan *plan = trace->plans[cpu].plan;
        if (!exporter->cpus[cpu].is_used)
            continue;
        if (plan != NULL) {
            BL_TRY(bl_export_emit_plan(exporter, trace, cpu, &table, error));
            lay_out = bl_export_emit_sizes(exporter, trace, plan->sizes.items, plan->sizes.count);
        }
        cpu_count--;
        bl_image_relocate(&copy, &plans[cpu_count].table, table);
        bl_image_relocate(&copy, &plans[cpu_count].lay_out, lay_out);
    }
    bl_image_relocate(traces, &copied->plans, bl_image_finish(&copy));
    return BL_OK;
}

static bl_status emit_traces(const bl_image *whole, const bl_object_table *object, bl_error *error) {
    bl_exporter *exporter = whole->exporter;
    bl_object_trace *traces = bl_export_allocate(exporter, object->trace_count * sizeof *traces);
    if (traces == NULL)
        return bl_export_no_memory(error);
    for (size_t index = 0; index < object->trace_count; index++)
        traces[index].guard_count = exporter->traces.items[index]->guard_count;
    bl_image copy = bl_image_begin(exporter, traces, object->trace_count * sizeof *traces);
    for (size_t index = 0; index < object->trace_count; index++) {
        const bl_kept_trace *trace = exporter->traces.items[index];
        BL_TRY(emit_plans(&copy, &traces[index], trace, object->cpu_count, error));
        BL_TRY(emit_measure(&copy, &traces[index], trace, object->size_count, error));
    }
    bl_image_relocate(whole, &object->traces, bl_image_finish(&copy));
    return BL_OK;
}

static void emit_cpus(const bl_image *whole, const bl_object_table *object) {
    bl_exporter *exporter = whole->exporter;
    bl_emitter *emitter = &exporter->emitter;
    bl_object_cpu cpus[BL_MOST_EXPORTED_CPUS] = {0}, *next = cpus;
    bl_image copy = bl_image_begin(exporter, cpus, object->cpu_count * sizeof *cpus);
    for (const bl_export_cpu *cpu = exporter->cpus; cpu < exporter->cpus + exporter->cpu_count; cpu++) {
        if (!cpu->is_used)
            continue;
        bl_image_relocate(&copy, &next->name, bl_copy_text(exporter, cpu->target.name));
        bl_image_relocate(&copy, &next++->test,
                          bl_export_begin_function(emitter, "test_cpu", &(bl_prototype){{BL_NO_PARAMETER}}));
        cpu->target.instructions->emit_cpu_test(emitter, &cpu->target, cpu->is_extended);
        bl_emitter_finish(emitter, NULL);
    }
    bl_image_relocate(whole, &object->cpus, bl_image_finish(&copy));
    LLVMValueRef known = LLVMAddGlobal(exporter->module.module, exporter->module.int64, "known_cpu");
    LLVMSetLinkage(known, LLVMInternalLinkage);
    LLVMSetInitializer(known, LLVMConstNull(exporter->module.int64));
    bl_image_relocate(whole, &object->known_cpu, known);
}

static bl_status hold_weights(bl_exporter *exporter, LLVMValueRef *addresses, bl_error *error) {
    size_t count = exporter->stored.count, bytes = 0;
    for (size_t place = 0; place < count; place++)
        bytes += exporter->weights.items[exporter->stored.items[place]].bytes;
    if (bytes > MOST_WEIGHT_BYTES)
        return bl_fail(error, BL_UNSUPPORTED,
                       "an object holds at most %zu MiB of weights, and these are %zu: ask for a weight file",
                       MOST_WEIGHT_BYTES >> 20, bytes >> 20);
    /* x86-64 code reaches 2 GB of data. Only the table points to weights, so they can lie beyond that. */
    bool are_far = bytes >= FEWEST_FAR_BYTES && exporter->system->triple == NULL &&
                   exporter->module.target->instructions == &bl_x86_64;
    const uintptr_t *words = bl_export_allocate(exporter, count * sizeof *words);
    if (words == NULL)
        return bl_export_no_memory(error);
    bl_image copy = bl_image_begin(exporter, words, count * sizeof *words);
    for (size_t place = 0; place < count; place++) {
        const bl_export_weight *weight = &exporter->weights.items[exporter->stored.items[place]];
        LLVMValueRef global;
        BL_TRY(bl_copy_constant(exporter, &(bl_constant){weight->data, weight->bytes}, &global, error));
        if (are_far)
            LLVMSetSection(global, ".lrodata");
        bl_image_relocate(&copy, &words[place], global);
    }
    *addresses = bl_image_finish(&copy);
    return BL_OK;
}

static LLVMValueRef copy_starts(bl_exporter *exporter) {
    int64_t *starts = bl_export_allocate(exporter, exporter->input_count * sizeof *starts);
    for (size_t port = 0; starts != NULL && port < exporter->input_count; port++)
        if (exporter->ports.items[port].start != BL_NO_WEIGHT)
            starts[port] = exporter->weights.items[exporter->ports.items[port].start].place;
    return bl_copy_bytes(exporter, starts, exporter->input_count * sizeof *starts);
}

/* All but its pointers. */
static bl_object_table count_parts(const bl_exporter *exporter) {
    bl_object_table object = {.input_count = exporter->input_count,
                              .port_count = exporter->ports.count,
                              .trace_count = exporter->traces.count,
                              .weight_count = exporter->stored.count,
                              .file_header = exporter->file_header};
    for (size_t port = 0; port < exporter->ports.count; port++)
        object.size_count += (size_t)exporter->ports.items[port].rank;
    for (size_t index = 0; index < exporter->traces.count; index++)
        if (exporter->traces.items[index]->guard_count > object.most_guards)
            object.most_guards = exporter->traces.items[index]->guard_count;
    for (size_t cpu = 0; cpu < exporter->cpu_count; cpu++)
        object.cpu_count += exporter->cpus[cpu].is_used;
    return object;
}

/* Each object has a copy of its own. */
static bl_status link_runtime(const bl_module *module, bl_error *error) {
    if (!bl_link_embedded(module, BL_EMBEDDED_EXECUTOR))
        return bl_fail(error, BL_INTERNAL_ERROR, "LLVM failed to link the executor for %s",
                       module->target->triple);
    for (LLVMValueRef function = LLVMGetFirstFunction(module->module); function != NULL;
         function = LLVMGetNextFunction(function)) {
        if (LLVMIsDeclaration(function))
            continue;
        /* With a dot in its name, it cannot clash with one of the object's. */
        char name[TEXT_BYTES];
        size_t length;
        length = (size_t)snprintf(name, sizeof name, "runtime.%s", LLVMGetValueName2(function, &length));
        LLVMSetValueName2(function, name, length);
        LLVMSetLinkage(function, LLVMInternalLinkage);
    }
    return BL_OK;
}

static void emit_entry(bl_exporter *exporter, const char *suffix, LLVMValueRef table) {
    bl_emitter *emitter = &exporter->emitter;
    char name[TEXT_BYTES];
    (void)snprintf(name, sizeof name, "runtime.bl_object_%s", suffix);
    LLVMValueRef function = LLVMGetNamedFunction(exporter->module.module, name),
                 arguments[BL_MOST_PARAMETERS] = {table};
    bl_prototype prototype = {{BL_NO_PARAMETER}};
    for (unsigned index = 1; index < LLVMCountParams(function); index++)
        prototype.parameters[index - 1] = BL_POINTER_PARAMETER;
    (void)snprintf(name, sizeof name, "%s_%s", exporter->name, suffix);
    LLVMSetLinkage(bl_export_begin_function(emitter, name, &prototype), LLVMExternalLinkage);
    LLVMGetParams(emitter->function, arguments + 1);
    bl_emitter_finish(emitter, bl_call_function(emitter, function, arguments));
}

/* It ends up in the .comment section of an ELF object, and of whatever that is linked into. */
static void sign(const bl_module *module) {
    char text[64];
    int length = snprintf(text, sizeof text, "brushless %s, ABI %d", BL_VERSION, BL_ABI_VERSION);
    LLVMMetadataRef string = LLVMMDStringInContext2(module->context, text, (size_t)length);
    LLVMAddNamedMetadataOperand(
        module->module, "llvm.ident",
        LLVMMetadataAsValue(module->context, LLVMMDNodeInContext2(module->context, &string, 1)));
}

bl_status bl_export_emit_object(bl_exporter *exporter, const uintptr_t *offsets, bl_error *error) {
    BL_TRY(link_runtime(&exporter->module, error));
    bl_object_table object = count_parts(exporter);
    bl_image copy = bl_image_begin(exporter, &object, sizeof object);
    LLVMValueRef weights = NULL;
    if (offsets != NULL)
        weights = bl_copy_bytes(exporter, offsets, object.weight_count * sizeof *offsets);
    else
        BL_TRY(hold_weights(exporter, &weights, error));
    BL_TRY(emit_traces(&copy, &object, error));
    emit_cpus(&copy, &object);
    bl_image_relocate(&copy, &object.weights, weights);
    bl_image_relocate(&copy, &object.ports, copy_ports(exporter));
    bl_image_relocate(&copy, &object.starts, copy_starts(exporter));
    LLVMValueRef table = bl_image_finish(&copy);
    for (const bl_export_entry *entry = bl_export_entries; entry->name != NULL; entry++)
        emit_entry(exporter, entry->name, table);
    sign(&exporter->module);
    if (exporter->system->adapt != NULL)
        exporter->system->adapt(&exporter->module);
    return exporter->is_out_of_memory ? bl_export_no_memory(error) : BL_OK;
}
