/* A plan in an object: a copy of its step table, and a function that evaluates its sizes and calls the
 * executor.
 *
 * Every target is little-endian with 64-bit pointers, as the host is. So a structure is copied as words, and
 * each pointer among them is replaced by the address of a copy of what it points to. */
#include "codegen/export/exporter.h"
#include "codegen/llvm/sizes.h"

typedef struct table_writer {
    bl_exporter *exporter;
    const bl_module *module;
    const bl_export_trace *trace;
} table_writer;

/* Zeroed memory that lasts as long as the exporter, or NULL. */
static void *take_memory(const table_writer *writer, size_t bytes) {
    void *memory = bl_arena_allocate(&writer->exporter->arena, bytes + 1);
    writer->exporter->is_out_of_memory |= memory == NULL;
    return memory;
}

static LLVMValueRef add_global(const table_writer *writer, LLVMValueRef contents) {
    LLVMValueRef global = LLVMAddGlobal(writer->module->module, LLVMTypeOf(contents), "plan");
    LLVMSetInitializer(global, contents);
    LLVMSetGlobalConstant(global, true);
    LLVMSetLinkage(global, LLVMPrivateLinkage);
    LLVMSetAlignment(global, sizeof(int64_t));
    return global;
}

static LLVMValueRef copy_bytes(const table_writer *writer, const void *data, size_t bytes) {
    if (data == NULL)
        return LLVMConstNull(writer->module->pointer);
    return add_global(writer, LLVMConstStringInContext2(writer->module->context, data, bytes, true));
}

/* The copy of an array of structures, while it is made. `words` is NULL if memory ran out. */
typedef struct image {
    const char *source;
    LLVMValueRef *words;
    size_t word_count;
} image;

static image begin_image(const table_writer *writer, const void *source, size_t bytes) {
    size_t count = bytes / sizeof(uint64_t);
    image copy = {source, (LLVMValueRef *)take_memory(writer, count * sizeof(LLVMValueRef)), count};
    for (size_t index = 0; copy.words != NULL && index < count; index++) {
        uint64_t word;
        memcpy(&word, copy.source + index * sizeof word, sizeof word);
        copy.words[index] = LLVMConstInt(writer->module->int64, word, false);
    }
    return copy;
}

/* `field` is the address of a pointer in the source. */
static void relocate(const table_writer *writer, const image *copy, const void *field, LLVMValueRef target) {
    if (copy->words != NULL)
        copy->words[(size_t)((const char *)field - copy->source) / sizeof(uint64_t)] =
            LLVMConstPtrToInt(target, writer->module->int64);
}

static LLVMValueRef finish_image(const table_writer *writer, const image *copy) {
    size_t count = copy->words != NULL ? copy->word_count : 0;
    return add_global(writer, LLVMConstArray2(writer->module->int64, copy->words, count));
}

/* The object numbers its inputs as its caller does, and not as the graph does. */
static LLVMValueRef copy_arguments(const table_writer *writer, const bl_plan_step *step) {
    size_t bytes = (size_t)step->argument_count * sizeof(bl_argument);
    bl_argument *arguments = take_memory(writer, bytes);
    for (int index = 0; arguments != NULL && index < step->argument_count; index++) {
        arguments[index] = step->arguments[index];
        if (arguments[index].place != BL_PLACE_INPUT)
            continue;
        int port = 0;
        while (writer->trace->inputs[port].index != arguments[index].index)
            port++;
        arguments[index].index = port;
    }
    return copy_bytes(writer, arguments, bytes);
}

static LLVMValueRef copy_steps(const table_writer *writer, const bl_plan_step *steps, size_t count) {
    image copy = begin_image(writer, steps, count * sizeof *steps);
    for (size_t index = 0; index < count; index++) {
        const bl_plan_step *step = &steps[index];
        size_t message_bytes = step->message != NULL ? strlen(step->message) + 1 : 0;
        relocate(writer, &copy, &step->arguments, copy_arguments(writer, step));
        relocate(writer, &copy, &step->message, copy_bytes(writer, step->message, message_bytes));
    }
    return finish_image(writer, &copy);
}

static void relocate_slot(const table_writer *writer, const image *copy, const bl_arena_slot *slot) {
    relocate(writer, copy, &slot->sizes,
             copy_bytes(writer, slot->sizes, (size_t)slot->size_count * sizeof *slot->sizes));
}

static LLVMValueRef copy_table(const table_writer *writer, const bl_plan *plan, const bl_export_code *code) {
    const bl_step_table *table = &plan->table;
    image slots = begin_image(writer, table->slots, table->slot_count * sizeof *table->slots);
    for (size_t index = 0; index < table->slot_count; index++)
        relocate_slot(writer, &slots, &table->slots[index]);
    image constants = begin_image(writer, table->constants, plan->constants.count * sizeof *table->constants);
    for (size_t index = 0; index < plan->constants.count; index++)
        relocate(writer, &constants, &table->constants[index].data, code->constants[index]);

    image copy = begin_image(writer, table, sizeof *table);
    relocate(writer, &copy, &table->steps, copy_steps(writer, table->steps, table->step_count));
    relocate(writer, &copy, &table->undo, copy_steps(writer, table->undo, table->undo_count));
    relocate(writer, &copy, &table->slots, finish_image(writer, &slots));
    relocate(writer, &copy, &table->constants, finish_image(writer, &constants));
    relocate(
        writer, &copy, &table->functions,
        add_global(writer, LLVMConstArray2(writer->module->pointer, code->functions, code->function_count)));
    relocate_slot(writer, &copy, &table->scratch);
    return finish_image(writer, &copy);
}

/* Returns a layout that has the value of each size. */
static LLVMValueRef emit_sizes(const table_writer *writer, const bl_plan *plan) {
    bl_emitter *emitter = &writer->exporter->emitter;
    LLVMValueRef layout = bl_stack_words(emitter, bl_layout_words(&plan->table));
    size_t bytes = plan->sizes.count * sizeof(int64_t);
    int64_t *constants = take_memory(writer, bytes);
    for (size_t index = 0; constants != NULL && index < plan->sizes.count; index++)
        constants[index] = plan->sizes.items[index]->value;
    LLVMBuildMemCpy(emitter->builder, layout, sizeof(int64_t), copy_bytes(writer, constants, bytes),
                    sizeof(int64_t), bl_int(emitter, (int64_t)bytes));
    LLVMValueRef symbols = bl_parameter(emitter, BL_RUN_STEPS_SYMBOLS);
    LLVMValueRef failed = LLVMConstNull(emitter->module->int1);
    for (size_t index = 0; index < plan->sizes.count; index++)
        if (!bl_size_is_constant(plan->sizes.items[index]))
            bl_store_nth_word(emitter, layout, index,
                              bl_emit_size(emitter, plan->sizes.items[index], symbols, &failed));
    bl_return_if(emitter, failed, bl_int32(emitter, BL_OVERFLOW));
    return layout;
}

LLVMValueRef bl_export_emit_run(bl_exporter *exporter, const bl_export_trace *trace, const bl_plan *plan,
                                const bl_export_code *code) {
    bl_emitter *emitter = &exporter->emitter;
    table_writer writer = {exporter, &exporter->module, trace};
    LLVMValueRef function = bl_export_begin_function(emitter, "run_steps", &bl_run_steps_prototype);
    LLVMValueRef layout = emit_sizes(&writer, plan);
    LLVMValueRef addresses = bl_stack_words(emitter, exporter->ports.count);
    for (size_t port = 0; port < exporter->ports.count; port++)
        bl_store_nth_word(emitter, addresses, port,
                          bl_load_nth_word(emitter, bl_parameter(emitter, BL_RUN_STEPS_SPANS), 2 * port));
    LLVMValueRef arguments[] = {
        copy_table(&writer, plan, code), layout, addresses,
        bl_field_address(emitter, addresses, (size_t)trace->input_count * sizeof(void *)),
        bl_parameter(emitter, BL_RUN_STEPS_HOST)};
    LLVMBuildRet(emitter->builder, bl_call_function(emitter, exporter->executor, arguments));
    return function;
}
