/* Loops and branches, from nodes to steps.
 *
 * Each body is scheduled by itself, and the whole is one stage of the enclosing schedule. That stage's
 * buffers are all the memory that the bodies touch, their temporaries included, so the memory planner needs
 * to know nothing more of it. In the plan the bodies' steps lie in line, between jumps. */
#ifndef BL_CODEGEN_PIPELINE_CONTROL_H
#define BL_CODEGEN_PIPELINE_CONTROL_H

#include "codegen/loops/planner.h"
#include "ir/graph/control.h"

/* The stage's operands are the node's, those that its bodies have added, the results, a spare buffer for each
 * carried value, and the bodies' slots. */
typedef struct bl_control_stage {
    int first_result, first_spare, first_slots[2];
    /* By carried value: an equal stacked result, or -1. The body stores it only there. */
    int *stacked_twins;
} bl_control_stage;

static inline const bl_size *bl_trip_count(bl_algebra *algebra, const bl_node *loop) {
    const bl_size *count = bl_size_simplify(algebra->shapes, loop->control->trip_count);
    return bl_algebra_expect(algebra, count != NULL) ? count : algebra->one;
}

/* schedule_control.c */
void bl_schedule_control(bl_schedule *schedule, bl_node *node);

/* plan_control.c: appends the stage's steps. */
void bl_plan_control(bl_planner *planner, const bl_stage *stage);
/* build_plan.c: appends those of the planner's schedule. */
void bl_plan_stages(bl_planner *planner);

#endif
