/* A plan in an object: its kernels, and a copy of its step table. */
#include "codegen/export/image.h"
#include "codegen/pipeline/emit.h"

typedef struct table_writer {
    bl_exporter *exporter;
    const bl_kept_trace *trace;
    const bl_export_plan *planned;
    const bl_target *target;
} table_writer;

static void set_cpu(LLVMValueRef function, const bl_target *target) {
    static const char features[] = "target-features";
    LLVMSetLinkage(function, LLVMInternalLinkage);
    LLVMAddTargetDependentFunctionAttr(function, "target-cpu", target->cpu);
    /* The microkernels of an extension have named theirs. */
    if (LLVMGetStringAttributeAtIndex(function, LLVMAttributeFunctionIndex, features, strlen(features)) ==
        NULL)
        LLVMAddTargetDependentFunctionAttr(function, features, target->features);
}

/* Plans for one target share their kernels. NULL when memory ran out. */
static LLVMValueRef function_for(const table_writer *writer, const bl_kernel *kernel) {
    bl_exporter *exporter = writer->exporter;
    for (size_t index = 0; index < exporter->kernels.count; index++) {
        const bl_emitted_kernel *known = &exporter->kernels.items[index];
        if (known->level == writer->target->level && bl_kernel_equal(known->kernel, kernel))
            return known->function;
    }
    const bl_target *least = exporter->module.target;
    exporter->module.target = writer->target;
    bl_emitted_kernel emitted = {kernel, writer->target->level,
                                 bl_emit_kernel(&exporter->module, kernel, "kernel")};
    exporter->module.target = least;
    set_cpu(emitted.function, writer->target);
    return BL_APPEND(exporter->kernels, emitted) ? emitted.function : NULL;
}

static int32_t renumber_input(const table_writer *writer, int32_t input) {
    const bl_exporter *exporter = writer->exporter;
    int32_t weight = writer->planned->weights[input];
    return weight != BL_NO_WEIGHT ? (int32_t)exporter->ports.count + exporter->weights.items[weight].place
                                  : bl_port_of_input(exporter, writer->trace, input);
}

static LLVMValueRef copy_arguments(const table_writer *writer, const bl_plan_step *step) {
    size_t bytes = (size_t)step->argument_count * sizeof(bl_argument);
    bl_argument *arguments = bl_export_allocate(writer->exporter, bytes);
    for (int index = 0; arguments != NULL && index < step->argument_count; index++) {
        arguments[index] = step->arguments[index];
        if (arguments[index].place == BL_PLACE_INPUT)
            arguments[index].index = renumber_input(writer, arguments[index].index);
    }
    return bl_copy_bytes(writer->exporter, arguments, bytes);
}

static LLVMValueRef copy_steps(const table_writer *writer, const bl_plan_step *steps, size_t count) {
    bl_image copy = bl_image_begin(writer->exporter, steps, count * sizeof *steps);
    for (size_t index = 0; index < count; index++) {
        const bl_plan_step *step = &steps[index];
        bl_image_relocate(&copy, &step->arguments, copy_arguments(writer, step));
        bl_image_relocate(&copy, &step->message, bl_copy_text(writer->exporter, step->message));
    }
    return bl_image_finish(&copy);
}

static void relocate_slot(const bl_image *copy, const bl_arena_slot *slot) {
    bl_image_relocate(
        copy, &slot->sizes,
        bl_copy_bytes(copy->exporter, slot->sizes, (size_t)slot->size_count * sizeof *slot->sizes));
}

static LLVMValueRef copy_slots(bl_exporter *exporter, const bl_step_table *table) {
    bl_image slots = bl_image_begin(exporter, table->slots, table->slot_count * sizeof *table->slots);
    for (size_t index = 0; index < table->slot_count; index++)
        relocate_slot(&slots, &table->slots[index]);
    return bl_image_finish(&slots);
}

static bl_status copy_constants(bl_exporter *exporter, const bl_plan *plan, LLVMValueRef *result,
                                bl_error *error) {
    const bl_constant *constants = plan->constants.items;
    bl_image copy = bl_image_begin(exporter, constants, plan->constants.count * sizeof *constants);
    for (size_t index = 0; index < plan->constants.count; index++) {
        LLVMValueRef global;
        BL_TRY(bl_copy_constant(exporter, &constants[index], &global, error));
        bl_image_relocate(&copy, &constants[index].data, global);
    }
    *result = bl_image_finish(&copy);
    return BL_OK;
}

static bl_status emit_kernels(const table_writer *writer, LLVMValueRef *result, bl_error *error) {
    bl_exporter *exporter = writer->exporter;
    const bl_kernel_list *kernels = &writer->planned->kernels;
    /* Its pointers only hold the places of the functions. */
    bl_image functions =
        bl_image_begin(exporter, (const void *)kernels->items, kernels->count * sizeof *kernels->items);
    for (size_t index = 0; index < kernels->count; index++) {
        BL_TRY(bl_module_make_room(&exporter->module, 0, 0, error));
        LLVMValueRef function = function_for(writer, kernels->items[index]);
        if (function == NULL)
            return bl_export_no_memory(error);
        bl_image_relocate(&functions, (const void *)&kernels->items[index], function);
    }
    *result = bl_image_finish(&functions);
    return BL_OK;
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

bl_status bl_export_emit_plan(bl_exporter *exporter, const bl_kept_trace *trace, size_t cpu,
                              LLVMValueRef *result, bl_error *error) {
    table_writer writer = {exporter, trace, &trace->plans[cpu], &exporter->cpus[cpu].target};
    const bl_plan *plan = writer.planned->plan;
    const bl_step_table *table = &plan->table;
    LLVMValueRef functions = NULL, constants = NULL;
    BL_TRY(emit_kernels(&writer, &functions, error));
    BL_TRY(copy_constants(exporter, plan, &constants, error));
    BL_TRY(bl_module_make_room(&exporter->module, estimate_instructions(plan), 0, error));
    bl_image copy = bl_image_begin(exporter, table, sizeof *table);
    bl_image_relocate(&copy, &table->steps, copy_steps(&writer, table->steps, table->step_count));
    bl_image_relocate(&copy, &table->undo, copy_steps(&writer, table->undo, table->undo_count));
    bl_image_relocate(&copy, &table->slots, copy_slots(exporter, table));
    bl_image_relocate(&copy, &table->constants, constants);
    bl_image_relocate(&copy, &table->functions, functions);
    relocate_slot(&copy, &table->scratch);
    *result = bl_image_finish(&copy);
    return BL_OK;
}
