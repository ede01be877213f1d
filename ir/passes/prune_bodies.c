/* Optimizes the bodies of loops and branches, less the results that nothing reads and the operands that only
 * those needed. A carried value that is not read afterwards may still be needed by the next trip. */
#include "ir/graph/control.h"
#include "ir/passes/passes.h"

enum { DROPPED = -1 };

/* Each array holds DROPPED, or else zero and later the new number. */
typedef struct numbering {
    int *results, *operands;
    bool *is_live; /* By the id of a node of the body at hand. */
} numbering;

/* Returns whether it has found that another carried value is needed. */
static bool keep_what_is_needed(const bl_node *node, const bl_graph *body, const numbering *numbers) {
    bool has_grown = false;
    for (size_t index = 0; index < body->outputs.count; index++)
        numbers->is_live[body->outputs.items[index]->id] |= numbers->results[index] != DROPPED;
    for (size_t index = body->nodes.count; index-- > 0;) {
        const bl_node *inner = body->nodes.items[index];
        if (!numbers->is_live[index] && !(bl_op_table[inner->op].flags & BL_HAS_EFFECT))
            continue;
        for (int operand = 0; operand < inner->operand_count; operand++)
            numbers->is_live[inner->operands[operand]->id] = true;
        if (inner->op != BL_OP_INPUT)
            continue;
        numbers->operands[inner->index] = 0;
        if (inner->index < node->control->carried_count && numbers->results[inner->index] == DROPPED) {
            numbers->results[inner->index] = 0;
            has_grown = true;
        }
    }
    return has_grown;
}

static bool find_needs(const bl_graph *graph, const bl_node *node, numbering *numbers) {
    const bl_control *control = node->control;
    for (size_t index = (size_t)node->id; index < graph->nodes.count; index++) {
        const bl_node *reader = graph->nodes.items[index];
        if (reader->op == BL_OP_RESULT && reader->operands[0] == node)
            numbers->results[reader->index] = 0;
    }
    if (node->op == BL_OP_BRANCH)
        numbers->operands[0] = 0;
    else if (control->trip_count == NULL)
        numbers->results[0] = 0;
    for (int way = 0; way < bl_body_count(node); way++) {
        numbers->is_live = bl_allocate(control->bodies[way]->nodes.count + 1);
        if (numbers->is_live == NULL)
            return false;
        while (keep_what_is_needed(node, control->bodies[way], numbers))
            continue;
        bl_free(numbers->is_live);
    }
    for (int index = 0; index < control->carried_count; index++)
        numbers->operands[index] = numbers->results[index];
    return true;
}

/* Closes the gaps in `nodes`, and returns how many are left. */
static int compact(bl_node **nodes, int count, int *numbers) {
    int kept = 0;
    for (int index = 0; index < count; index++) {
        if (numbers[index] == DROPPED)
            continue;
        nodes[kept] = nodes[index];
        numbers[index] = kept++;
    }
    return kept;
}

static int count_kept(const int *numbers, int count) {
    int kept = 0;
    for (int index = 0; index < count; index++)
        kept += numbers[index] != DROPPED;
    return kept;
}

static bl_status renumber(bl_graph *graph, bl_node *node, const numbering *numbers, bl_error *error) {
    bl_control *control = node->control;
    control->sliced_count = count_kept(numbers->operands + control->carried_count, control->sliced_count);
    control->carried_count = count_kept(numbers->operands, control->carried_count);
    node->operand_count = compact(node->operands, node->operand_count, numbers->operands);
    for (int way = 0; way < bl_body_count(node); way++) {
        bl_graph *body = control->bodies[way];
        body->outputs.count =
            (size_t)compact(body->outputs.items, (int)body->outputs.count, numbers->results);
        BL_TRY(bl_remove_dead_nodes(body, error));
        for (size_t index = 0; index < body->nodes.count; index++)
            if (body->nodes.items[index]->op == BL_OP_INPUT)
                body->nodes.items[index]->index = numbers->operands[body->nodes.items[index]->index];
        body->input_count = node->operand_count;
    }
    for (size_t index = (size_t)node->id; index < graph->nodes.count; index++) {
        bl_node *reader = graph->nodes.items[index];
        if (reader->op == BL_OP_RESULT && reader->operands[0] == node)
            reader->index = numbers->results[reader->index];
    }
    return BL_OK;
}

static bl_status prune(bl_graph *graph, bl_node *node, bl_error *error) {
    int count = bl_result_count(node) + node->operand_count;
    int *memory = bl_allocate(((size_t)count + 1) * sizeof *memory);
    for (int index = 0; memory != NULL && index < count; index++)
        memory[index] = DROPPED;
    numbering numbers = {memory, memory != NULL ? memory + bl_result_count(node) : NULL, NULL};
    bl_status status = memory != NULL && find_needs(graph, node, &numbers)
                           ? renumber(graph, node, &numbers, error)
                           : bl_fail(error, BL_OUT_OF_MEMORY, "no memory to optimize the graph");
    bl_free(memory);
    for (int way = 0; status == BL_OK && way < bl_body_count(node); way++)
        status = bl_graph_optimize(node->control->bodies[way], error);
    return status == BL_OK ? bl_remove_dead_nodes(graph, error) : status;
}

/* Last first, since a loop that loses an operand may leave an earlier loop's result unread. */
bl_status bl_prune_bodies(bl_graph *graph, bl_error *error) {
    for (size_t index = graph->nodes.count; index-- > 0;) {
        bl_node *node = graph->nodes.items[index];
        if (node->op == BL_OP_PARAMETER)
            return bl_fail(error, BL_INVALID_GRAPH, "a value from inside a loop is used after it");
        if (bl_op_is_control(node->op)) {
            BL_TRY(prune(graph, node, error));
            index = (size_t)node->id;
        }
    }
    return BL_OK;
}
