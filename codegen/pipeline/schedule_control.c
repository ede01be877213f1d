/* Makes the stage of a loop or a branch, and the schedules of its bodies. */
#include "codegen/gemm/gemm.h"
#include "codegen/loops/fuse.h"
#include "codegen/memory/storage.h"
#include "codegen/pipeline/control.h"
#include "codegen/pipeline/passes.h"
#include "ir/passes/passes.h"

static void find_stacked_twins(const bl_node *node, int *twins) {
    const bl_graph *body = node->control->bodies[0];
    int carried_count = node->control->carried_count;
    for (int carried = 0; carried < carried_count; carried++) {
        twins[carried] = -1;
        for (int stacked = carried_count; stacked < bl_result_count(node); stacked++)
            if (body->outputs.items[stacked] == body->outputs.items[carried])
                twins[carried] = stacked;
    }
}

static void drop_twin_outputs(bl_graph *graph, const int *twins, int carried_count) {
    size_t kept = 0;
    for (size_t index = 0; index < graph->outputs.count; index++)
        if (index >= (size_t)carried_count || twins[index] < 0)
            graph->outputs.items[kept++] = graph->outputs.items[index];
    graph->outputs.count = kept;
}

/* NULL when memory ran out. */
static bl_schedule *schedule_body(bl_enclosure *enclosure, const bl_control_stage *control,
                                  const bl_graph *source) {
    bl_schedule *outer = enclosure->schedule, *inner = bl_schedule_allocate(outer, sizeof *inner);
    bl_graph *graph = bl_graph_create_body(outer->graph);
    if (inner == NULL ||
        !bl_algebra_expect(&outer->algebra, graph != NULL && BL_APPEND(outer->bodies, inner)))
        return NULL;
    *inner = (bl_schedule){.algebra = outer->algebra,
                           .target = outer->target,
                           .stays_here = outer->stays_here,
                           .caches = outer->caches,
                           .thread_count = outer->thread_count,
                           .is_fenced = outer->is_fenced,
                           .graph = graph,
                           .weights = outer->weights,
                           .schedule_control = bl_schedule_control,
                           .enclosure = enclosure};
    bl_error *error = &inner->algebra.error;
    if (bl_expand_graph(source, graph, error) == BL_OK && bl_limit_sharing(graph, error) == BL_OK) {
        drop_twin_outputs(graph, control->stacked_twins, enclosure->node->control->carried_count);
        bl_schedule_graph(inner, bl_schedule_contraction);
    }
    if (!bl_algebra_has_failed(&inner->algebra))
        bl_assign_storage(inner);
    inner->enclosure = NULL;
    if (!bl_algebra_has_failed(&outer->algebra))
        outer->algebra.error = *error;
    return inner;
}

static void add_operand(bl_enclosure *enclosure, bl_buffer_view view) {
    bl_algebra_expect(&enclosure->schedule->algebra, BL_APPEND(enclosure->operands, view));
}

static void add_buffer(bl_enclosure *enclosure, bl_dtype dtype, const bl_size *count) {
    bl_schedule *schedule = enclosure->schedule;
    add_operand(enclosure, (bl_buffer_view){bl_schedule_new_buffer(schedule, dtype, count),
                                            {.offset = schedule->algebra.zero}});
}

static void add_results(bl_enclosure *enclosure, bl_control_stage *control) {
    bl_algebra *algebra = &enclosure->schedule->algebra;
    const bl_node *node = enclosure->node;
    bl_node *const *outputs = node->control->bodies[0]->outputs.items;
    control->first_result = (int)enclosure->operands.count;
    for (int index = 0; index < bl_result_count(node); index++) {
        const bl_size *count = bl_count_of(algebra, &outputs[index]->shape);
        bool is_stacked = node->op == BL_OP_LOOP && index >= node->control->carried_count;
        add_buffer(enclosure, outputs[index]->dtype,
                   is_stacked ? bl_times(algebra, count, bl_trip_count(algebra, node)) : count);
    }
    control->first_spare = (int)enclosure->operands.count;
    for (int index = 0; index < node->control->carried_count; index++)
        add_buffer(enclosure, outputs[index]->dtype,
                   control->stacked_twins[index] < 0 ? bl_count_of(algebra, &outputs[index]->shape)
                                                     : algebra->zero);
}

static void add_slots(bl_enclosure *enclosure, const bl_schedule *body) {
    bl_algebra *algebra = &enclosure->schedule->algebra;
    for (int slot = 0; slot < body->slot_count; slot++) {
        const bl_size *bytes = algebra->zero;
        for (size_t index = 0; index < body->buffers.count; index++) {
            const bl_buffer *buffer = body->buffers.items[index];
            if (buffer->place == BL_PLACE_SLOT && buffer->index == slot)
                bytes = bl_at_least(algebra, bytes, bl_buffer_end(algebra, buffer));
        }
        add_buffer(enclosure, BL_UINT8, bytes);
    }
}

static void append_stage(const bl_enclosure *enclosure, const bl_control_stage *control,
                         bl_schedule *const *bodies) {
    bl_schedule *schedule = enclosure->schedule;
    bl_stage *stage = bl_schedule_new_stage(schedule, BL_STAGE_CONTROL, (int)enclosure->operands.count);
    if (stage == NULL)
        return;
    for (int index = 0; index < stage->operand_count; index++)
        stage->operands[index] = enclosure->operands.items[index];
    stage->node = enclosure->node;
    stage->control = control;
    stage->read_count = control->first_result;
    for (int way = 0; way < bl_body_count(stage->node); way++)
        stage->bodies[way] = bodies[way];
    bl_schedule_append(schedule, stage);
    for (const bl_node *result = stage->node; (result = schedule->nodes[result->id].next_result) != NULL;) {
        bl_node_state *state = &schedule->nodes[result->id];
        state->layout = state->dense =
            (bl_buffer_view){stage->operands[control->first_result + result->index].buffer,
                             bl_access_in_order(&schedule->algebra, &result->shape, NULL)};
    }
}

void bl_schedule_control(bl_schedule *schedule, bl_node *node) {
    bl_control_stage *control = bl_schedule_allocate(schedule, sizeof *control);
    int *twins = bl_schedule_allocate(schedule, (size_t)node->control->carried_count * sizeof *twins);
    if (control == NULL || twins == NULL)
        return;
    control->stacked_twins = twins;
    find_stacked_twins(node, twins);
    bl_schedule *bodies[2] = {0};
    bl_enclosure enclosure = {.schedule = schedule, .node = node};
    for (int index = 0; index < node->operand_count; index++)
        add_operand(&enclosure, bl_place_densely(schedule, node->operands[index]));
    for (int way = 0; way < bl_body_count(node) && !bl_algebra_has_failed(&schedule->algebra); way++)
        bodies[way] = schedule_body(&enclosure, control, node->control->bodies[way]);
    if (!bl_algebra_has_failed(&schedule->algebra)) {
        add_results(&enclosure, control);
        for (int way = 0; way < 2 && bodies[way] != NULL; way++) {
            control->first_slots[way] = (int)enclosure.operands.count;
            add_slots(&enclosure, bodies[way]);
        }
        append_stage(&enclosure, control, bodies);
    }
    bl_free(enclosure.operands.items);
}
