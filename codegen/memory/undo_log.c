/* A run that fails must leave its inputs as they were, so a write to one that comes before a step that can
 * fail is logged. */
#include "codegen/memory/storage.h"

void bl_append_undo_log(bl_schedule *schedule, bl_stage *stage, const bl_value *store) {
    bl_algebra *algebra = &schedule->algebra;
    bl_stage *save = bl_schedule_new_stage(schedule, BL_STAGE_LOOPS, 0);
    bl_stage *restore = bl_schedule_new_stage(schedule, BL_STAGE_LOOPS, 0);
    const bl_buffer_view *target = &stage->body->accesses[store->access];
    bool is_scatter = store->op == BL_OP_SCATTER;
    bl_shape loops = stage->body->loops;
    for (int loop = 0; !is_scatter && loop < loops.rank; loop++)
        if (target->access.strides[loop] == algebra->zero)
            loops.sizes[loop] = algebra->one;
    const bl_size *count = bl_product_of(algebra, loops.sizes, loops.rank);
    bl_buffer_view log = {bl_schedule_new_buffer(schedule, store->dtype, count),
                          bl_access_in_order(algebra, &loops, NULL)};
    /* A scatter's displacements, or a masked store's mask. */
    bl_buffer_view selectors = {bl_schedule_new_buffer(schedule, is_scatter ? BL_INT64 : BL_BOOL, count),
                                log.access};
    if (bl_algebra_has_failed(algebra))
        return;
    int saved = BL_NO_VALUE, restored = BL_NO_VALUE;
    restore->body->loops = loops;
    if (store->op != BL_OP_UPDATE) {
        *save->body = *stage->body;
        save->body->values[store - stage->body->values].op = BL_OP_UNDEFINED;
        saved = store->operands[1];
        bl_loop_body_store(save->body, &selectors, saved, BL_NO_VALUE);
        restored = bl_loop_body_load(restore->body, &selectors, BL_NO_VALUE);
    }
    save->body->loops = loops;
    int old = bl_loop_body_load(save->body, target, is_scatter ? saved : BL_NO_VALUE);
    bl_loop_body_store(save->body, &log, old, BL_NO_VALUE);
    bl_loop_body_remove_dead_values(save->body);
    old = bl_loop_body_load(restore->body, &log, BL_NO_VALUE);
    bl_value put_back = bl_value_make(store->op, store->dtype, old, restored, BL_NO_VALUE);
    put_back.combiner = is_scatter ? BL_OVERWRITE : 0;
    bl_loop_body_add(restore->body, put_back, target);
    restore->body->is_ordered = is_scatter;
    restore->undone = stage;
    bl_schedule_append_quietly(schedule, save);
    bl_algebra_expect(algebra, BL_APPEND(schedule->undo, restore));
}
