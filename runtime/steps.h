/* What a plan is made of. */
#ifndef BL_RUNTIME_STEPS_H
#define BL_RUNTIME_STEPS_H

#include "ir/shapes/shapes.h"
#include "runtime/plan.h"
#include "runtime/step_table.h"
#include "runtime/weight_store.h"
#include "support/memory.h"

struct bl_plan {
    bl_shapes *shapes;
    bl_arena arena; /* Owns what the arrays point to. */
    BL_ARRAY(const bl_size *) sizes;
    BL_ARRAY(bl_plan_step) steps;
    BL_ARRAY(bl_plan_step) undo;
    BL_ARRAY(bl_arena_slot) slots;
    BL_ARRAY(bl_constant) constants;
    bl_weight_table weights;
    bl_arena_slot scratch;
    bl_arena_slot
        largest_tensor; /* Of those that the program allocates, though the plan may never store them. */
    int register_count;
    bl_plan_summary summary;
    bool is_fenced;         /* In a run, each slot ends at a protected page. */
    bool has_outside_slots; /* As in the table. */
    bl_plan_notes notes;

    /* From bl_plan_finish. */
    const int64_t *fixed_layout; /* NULL if any size is symbolic. */
    bl_step_table table;         /* The arrays above. Whoever loads the code adds its functions. */

    /* From whoever loads the code. */
    void *code;
    void (*release_code)(void *code);
};

/* Retains `shapes`. NULL when memory ran out. */
bl_plan *bl_plan_create(bl_shapes *shapes);
/* Works out once what does not change between runs. */
bl_status bl_plan_finish(bl_plan *plan, bl_error *error);

bl_status bl_plan_lay_out(const bl_plan *plan, const int64_t *symbols, int64_t *layout, bl_error *error);

#endif
