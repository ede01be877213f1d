/* Dead code elimination. Outputs, write-backs and effects are the roots. */
#include "ir/passes/passes.h"

bl_status bl_remove_dead_nodes(bl_graph *graph, bl_error *error) {
    bool *is_live = bl_allocate(graph->nodes.count);
    if (is_live == NULL)
        return bl_fail(error, BL_OUT_OF_MEMORY, "no memory to find dead nodes");
    for (size_t index = 0; index < graph->outputs.count; index++)
        is_live[graph->outputs.items[index]->id] = true;
    for (size_t index = 0; index < graph->write_backs.count; index++)
        is_live[graph->write_backs.items[index].value->id] = true;
    for (size_t index = graph->nodes.count; index-- > 0;) {
        const bl_node *node = graph->nodes.items[index];
        is_live[index] |= (bl_op_table[node->op].flags & BL_HAS_EFFECT) != 0;
        for (int operand = 0; is_live[index] && operand < node->operand_count; operand++)
            is_live[node->operands[operand]->id] = true;
    }
    size_t kept = 0;
    for (size_t index = 0; index < graph->nodes.count; index++) {
        if (!is_live[index])
            continue;
        graph->nodes.items[kept] = graph->nodes.items[index];
        graph->nodes.items[kept]->id = (int32_t)kept;
        kept++;
    }
    graph->nodes.count = kept;
    bl_free(is_live);
    return BL_OK;
}
