#include "runtime/plan.h"

#include "runtime/executor.h"
#include "runtime/steps.h"
#include "support/os/address_space.h"

/* Beside the work on a tensor of this size, two system calls cost nothing. */
enum { LEAST_PROBED_BYTES = 64 << 20 };

bl_plan *bl_plan_create(bl_shapes *shapes) {
    bl_plan *plan = bl_allocate(sizeof *plan);
    if (plan != NULL)
        plan->shapes = bl_shapes_retain(shapes);
    return plan;
}

void bl_plan_destroy(bl_plan *plan) {
    if (plan == NULL)
        return;
    if (plan->release_code != NULL)
        plan->release_code(plan->code);
    bl_shapes_release(plan->shapes);
    bl_arena_free(&plan->arena);
    bl_free((void *)plan->sizes.items);
    bl_free(plan->steps.items);
    bl_free(plan->undo.items);
    bl_free(plan->slots.items);
    bl_free(plan->constants.items);
    bl_weight_table_free(&plan->weights);
    bl_free(plan);
}

bl_plan_summary bl_plan_summarize(const bl_plan *plan) {
    return plan->summary;
}

const bl_plan_notes *bl_plan_notes_of(const bl_plan *plan) {
    return &plan->notes;
}

int64_t bl_plan_slot_bytes(const bl_plan *plan, int slot, const int64_t *symbols) {
    int64_t greatest = 0, bytes;
    for (int index = 0; index < plan->slots.items[slot].size_count; index++) {
        if (!bl_size_evaluate(plan->sizes.items[plan->slots.items[slot].sizes[index]], symbols, &bytes))
            return -1;
        greatest = bytes > greatest ? bytes : greatest;
    }
    return greatest;
}

bl_status bl_plan_lay_out(const bl_plan *plan, const int64_t *symbols, int64_t *layout, bl_error *error) {
    bool fits = true;
    for (size_t index = 0; fits && index < plan->sizes.count; index++) {
        const bl_size *size = plan->sizes.items[index];
        layout[index] = size->value;
        fits = size->kind == BL_SIZE_CONSTANT || bl_size_evaluate(size, symbols, &layout[index]);
    }
    fits = fits && bl_lay_out_slots(&plan->table, layout);
    int64_t largest = fits ? bl_arena_slot_bytes(&plan->largest_tensor, layout) : 0;
    if (largest >= LEAST_PROBED_BYTES && !bl_could_allocate((size_t)largest))
        return bl_fail(error, BL_OUT_OF_MEMORY, "no memory for a tensor of %lld bytes", (long long)largest);
    return fits ? BL_OK : bl_fail(error, BL_OVERFLOW, "a size does not fit in 64 bits");
}

bl_status bl_plan_finish(bl_plan *plan, bl_error *error) {
    bl_step_table *table = &plan->table;
    *table = (bl_step_table){.steps = plan->steps.items,
                             .undo = plan->undo.items,
                             .slots = plan->slots.items,
                             .constants = plan->constants.items,
                             .step_count = plan->steps.count,
                             .undo_count = plan->undo.count,
                             .slot_count = plan->slots.count,
                             .size_count = plan->sizes.count,
                             .scratch = plan->scratch,
                             .has_outside_slots = plan->has_outside_slots};
    for (size_t index = 0; index < plan->steps.count; index++) {
        const bl_plan_step *step = &plan->steps.items[index];
        if (step->argument_count > table->word_count)
            table->word_count = step->argument_count;
        if (step->kind == BL_PLAN_STEP_KERNEL) {
            const bl_size *work = plan->sizes.items[step->work];
            if (!bl_size_is_constant(work) || work->value / BL_WORK_PER_THREAD > 1)
                table->may_use_threads = true;
        }
    }
    table->word_count += plan->register_count;
    for (size_t index = 0; index < plan->sizes.count; index++)
        if (!bl_size_is_constant(plan->sizes.items[index]))
            return BL_OK;
    int64_t *layout = bl_arena_allocate(&plan->arena, bl_layout_words(table) * sizeof *layout);
    if (layout == NULL)
        return bl_fail(error, BL_OUT_OF_MEMORY, "no memory for a plan's layout");
    plan->fixed_layout = layout;
    return bl_plan_lay_out(plan, NULL, layout, error);
}
