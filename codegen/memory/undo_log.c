/* A run that fails must leave its inputs as they were, so a write to one that comes before a step that can
 * fail is logged. */
#include "codegen/memory/storage.h"

void bl_append_undo_log(bl_schedule *schedule, bl_stage *stage, const bl_value *store) {
    bl_algebra *algebra = &schedule->algebra;
    bl_stage *save = bl_schedule_new_stage(schedule, BL_STAGE_LOOPS, 0);
    bl_stage *restore = bl_schedule_new_stage(schedule, BL_STAGE_LOOPS, 0);
    const bl_layout *target = &stage->program->accesses[store->access];
    bool is_scatter = store->op == BL_OP_SCATTER;
    bl_shape loops = stage->program->loops;
    for (int loop = 0; !is_scatter && loop < loops.rank; loop++)
        if (target->access.strides[loop] == algebra->zero)
            loops.sizes[loop] = algebra->one;
    const bl_size *count = bl_product_of(algebra, loops.sizes, loops.rank);
    bl_layout log = {bl_schedule_new_buffer(schedule, store->dtype, count),
                     bl_access_in_order(algebra, &loops, NULL)};
    /* A scatter's displacements, or a masked store's mask. */
    bl_layout selectors = {bl_schedule_new_buffer(schedule, is_scatter ? BL_INT64 : BL_BOOL, count),
                           log.access};
    if (bl_algebra_has_failed(algebra))
        return;
    int saved = BL_NO_VALUE, restored = BL_NO_VALUE;
    restore->program->loops = loops;
    if (store->op != BL_OP_UPDATE) {
        *save->program = *stage->program;
        save->program->values[store - stage->program->values].op = BL_OP_UNDEFINED;
        saved = store->operands[1];
        bl_program_store(save->program, &selectors, saved, BL_NO_VALUE);
        restored = bl_program_load(restore->program, &selectors, BL_NO_VALUE);
    }
    save->program->loops = loops;
    int old = bl_program_load(save->program, target, is_scatter ? saved : BL_NO_VALUE);
    bl_program_store(save->program, &log, old, BL_NO_VALUE);
    bl_program_remove_dead_values(save->program);
    old = bl_program_load(restore->program, &log, BL_NO_VALUE);
    bl_value put_back = bl_value_make(store->op, store->dtype, old, restored, BL_NO_VALUE);
    put_back.combiner = is_scatter ? BL_OVERWRITE : 0;
    bl_program_add(restore->program, put_back, target);
    restore->program->is_ordered = is_scatter;
    restore->undone = stage;
    bl_schedule_append_quietly(schedule, save);
    bl_algebra_expect(algebra, BL_APPEND(schedule->undo, restore));
}
