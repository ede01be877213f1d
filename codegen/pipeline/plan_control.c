/* The steps of a loop and of a branch. A loop keeps in registers the addresses that move from trip to trip:
 *
 *            jump to test, setting  left = T,         slice = xs,           old = h0,   new = A,      spare =
 * B test:  jump to end if left is zero the body, which reads slice and old, and writes new jump to test,
 * setting  left = left - 1,  slice = slice + row,  old = new,  new = spare,  spare = new end:   copy old to
 * A, which is the result
 *
 * So no trip copies a carried value. */
#include "codegen/pipeline/control.h"

typedef BL_ARRAY(bl_argument) argument_list;

typedef struct loop_builder {
    bl_planner *planner;
    const bl_stage *stage;
    int first_register;
    argument_list first, next; /* The registers' values, for the first trip and for each later one. */
} loop_builder;

static bl_argument *new_arguments(const bl_planner *planner, int count) {
    return bl_schedule_allocate(planner->schedule, (size_t)count * sizeof(bl_argument));
}

/* Returns its index. */
static size_t add_step(bl_planner *planner, bl_plan_step step, const bl_argument *arguments, size_t count) {
    bl_plan *plan = planner->plan;
    step.argument_count = (int32_t)count;
    step.arguments = count > 0 ? bl_arena_copy(&plan->arena, arguments, count * sizeof *arguments) : NULL;
    bl_algebra_expect(planner->algebra,
                      (count == 0 || step.arguments != NULL) && BL_APPEND(plan->steps, step));
    return plan->steps.count - 1;
}

/* Makes the jump go to the step that is added next. */
static void land_here(const bl_planner *planner, size_t jump) {
    if (!bl_algebra_has_failed(planner->algebra))
        planner->plan->steps.items[jump].target = (int32_t)planner->plan->steps.count;
}

static bl_argument number(bl_planner *planner, const bl_size *size) {
    return (bl_argument){.amount = bl_plan_amount(planner, size)};
}

static const bl_size *bytes_of(bl_algebra *algebra, const bl_node *node, int first_axis) {
    return bl_scaled(algebra,
                     bl_product_of(algebra, node->shape.sizes + first_axis, node->shape.rank - first_axis),
                     bl_dtype_table[node->dtype].bytes);
}

/* The body reads a known operand by itself, and may want only a packed copy of it in the plan. */
static bl_argument *place_operands(bl_planner *planner, const bl_stage *stage) {
    bl_argument *places = new_arguments(planner, stage->operand_count);
    for (int index = 0; places != NULL && index < stage->operand_count; index++)
        if (!bl_is_read_directly(stage->node, index, &stage->operands[index]))
            places[index] = bl_plan_place(planner, &stage->operands[index]);
    return places;
}

static void plan_body(bl_planner *planner, bl_schedule *inner, const bl_body_places *places) {
    bl_schedule *outer = planner->schedule;
    const bl_body_places *outer_places = planner->places;
    inner->algebra.error = outer->algebra.error;
    planner->schedule = inner;
    planner->algebra = &inner->algebra;
    planner->places = places;
    bl_plan_stages(planner);
    outer->algebra.error = inner->algebra.error;
    planner->schedule = outer;
    planner->algebra = &outer->algebra;
    planner->places = outer_places;
}

static void plan_branch(bl_planner *planner, const bl_stage *stage, const bl_argument *places) {
    const bl_control_stage *control = stage->control;
    size_t jump = add_step(planner, (bl_plan_step){.kind = BL_PLAN_STEP_JUMP_IF_FALSE}, places, 1);
    for (int way = 0; way < 2; way++) {
        plan_body(
            planner, stage->bodies[way],
            &(bl_body_places){places, places + control->first_result, places + control->first_slots[way]});
        size_t skipped = jump;
        if (way == 0)
            jump = add_step(planner, (bl_plan_step){.kind = BL_PLAN_STEP_JUMP}, NULL, 0);
        land_here(planner, skipped);
    }
}

/* The value of the register that is added `ahead` places after the next. */
static bl_argument coming_register(const loop_builder *loop, int ahead) {
    bl_planner *planner = loop->planner;
    return (bl_argument){BL_PLACE_REGISTER, loop->first_register + (int32_t)loop->first.count + ahead,
                         bl_plan_amount(planner, planner->algebra->zero)};
}

static bl_argument add_register(loop_builder *loop, bl_argument first, bl_argument next) {
    bl_argument value = coming_register(loop, 0);
    bl_algebra_expect(loop->planner->algebra, BL_APPEND(loop->first, first) && BL_APPEND(loop->next, next));
    return value;
}

static bl_argument add_counter(loop_builder *loop, bl_argument first, const bl_size *step) {
    return add_register(loop, first, bl_plan_beyond(loop->planner, coming_register(loop, 0), step));
}

/* A register that goes through the slices of a buffer. */
static bl_argument add_cursor(loop_builder *loop, bl_argument buffer, const bl_size *slice_bytes) {
    bl_algebra *algebra = loop->planner->algebra;
    const bl_node *node = loop->stage->node;
    if (!node->control->is_reversed)
        return add_counter(loop, buffer, slice_bytes);
    const bl_size *last = bl_plus(algebra, bl_trip_count(algebra, node), bl_number(algebra, -1));
    return add_counter(loop, bl_plan_beyond(loop->planner, buffer, bl_times(algebra, last, slice_bytes)),
                       bl_scaled(algebra, slice_bytes, -1));
}

/* Turns the places of the operands that move into registers, and gives each output of the body one. */
static void add_registers(loop_builder *loop, bl_argument *places, bl_argument *outputs) {
    bl_algebra *algebra = loop->planner->algebra;
    const bl_node *node = loop->stage->node;
    const bl_control_stage *control = loop->stage->control;
    const bl_argument *results = places + control->first_result;
    int carried_count = node->control->carried_count, output_count = 0;
    for (int index = carried_count; index < carried_count + node->control->sliced_count; index++)
        places[index] = add_cursor(loop, places[index], bytes_of(algebra, node->operands[index], 1));
    for (int index = 0; index < carried_count; index++) {
        if (control->stacked_twins[index] >= 0)
            continue;
        bl_argument written = add_register(loop, results[index], coming_register(loop, 1));
        add_register(loop, places[control->first_spare + index], written);
        places[index] = add_register(loop, places[index], written);
        outputs[output_count++] = written;
    }
    for (int index = carried_count; index < bl_result_count(node); index++) {
        bl_argument written = add_cursor(
            loop, results[index], bytes_of(algebra, node->control->bodies[0]->outputs.items[index], 0));
        for (int carried = 0; carried < carried_count; carried++)
            if (control->stacked_twins[carried] == index)
                places[carried] = add_register(loop, places[carried], written);
        outputs[output_count++] = written;
    }
}

static void count_trips(bl_plan_summary *summary, int64_t work_before, const bl_size *trip_count) {
    summary->has_unbounded_loop |= !bl_size_is_constant(trip_count);
    int64_t work = summary->work - work_before;
    if (trip_count != NULL && (__builtin_mul_overflow(work, trip_count->hint, &work) ||
                               __builtin_add_overflow(work, work_before, &summary->work)))
        summary->work = INT64_MAX;
}

static void add_loop_steps(loop_builder *loop, bl_argument *places, bl_argument *outputs) {
    bl_planner *planner = loop->planner;
    bl_algebra *algebra = planner->algebra;
    bl_plan *plan = planner->plan;
    const bl_node *node = loop->stage->node;
    const bl_control_stage *control = loop->stage->control;
    add_registers(loop, places, outputs);
    const bl_size *trip_count = node->control->trip_count != NULL ? bl_trip_count(algebra, node) : NULL;
    bl_argument tested = trip_count != NULL
                             ? add_counter(loop, number(planner, trip_count), bl_number(algebra, -1))
                             : places[0];
    planner->register_count += (int)loop->first.count;
    if (planner->register_count > plan->register_count)
        plan->register_count = planner->register_count;

    bl_plan_step jump = {.kind = BL_PLAN_STEP_JUMP,
                         .target = (int32_t)plan->steps.count + 1,
                         .first_register = loop->first_register};
    size_t entry = add_step(planner, jump, loop->first.items, loop->first.count);
    size_t test = add_step(
        planner,
        (bl_plan_step){.kind = trip_count != NULL ? BL_PLAN_STEP_JUMP_IF_ZERO : BL_PLAN_STEP_JUMP_IF_FALSE},
        &tested, 1);
    int64_t work_before = plan->summary.work;
    plan_body(planner, loop->stage->bodies[0],
              &(bl_body_places){places, outputs, places + control->first_slots[0]});
    count_trips(&plan->summary, work_before, trip_count);
    add_step(planner, jump, loop->next.items, loop->next.count);
    land_here(planner, test);
    for (int index = 0; index < node->control->carried_count; index++) {
        bl_argument copy[] = {places[control->first_result + index], places[index],
                              number(planner, bytes_of(algebra, node->operands[index], 0))};
        add_step(planner, (bl_plan_step){.kind = BL_PLAN_STEP_COPY}, copy, BL_COUNT_OF(copy));
    }
    if (!bl_algebra_has_failed(algebra))
        plan->steps.items[entry].last_step = (int64_t)plan->steps.count - 1;
    planner->register_count = loop->first_register;
}

void bl_plan_control(bl_planner *planner, const bl_stage *stage) {
    bl_argument *places = place_operands(planner, stage);
    bl_argument *outputs = new_arguments(planner, bl_result_count(stage->node));
    if (places == NULL || outputs == NULL)
        return;
    if (stage->node->op == BL_OP_BRANCH) {
        plan_branch(planner, stage, places);
        return;
    }
    loop_builder loop = {.planner = planner, .stage = stage, .first_register = planner->register_count};
    add_loop_steps(&loop, places, outputs);
    bl_free(loop.first.items);
    bl_free(loop.next.items);
}
