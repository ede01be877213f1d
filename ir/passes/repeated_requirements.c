/* A requirement that has passed would pass again. Each layer that writes to a cache tests the same positions,
 * and every test after the first write would make the plan log its writes. */
#include "ir/passes/passes.h"
#include "ir/passes/rewrite.h"

static bool matches(const bl_rewriter *rewriter, const bl_node *node) {
    const bl_node *const *first_requirements = rewriter->context;
    return node->op == BL_OP_REQUIRE && first_requirements[node->operands[0]->id] != node;
}

static bl_node *build(const bl_rewriter *rewriter, const bl_node *node) {
    (void)node;
    return bl_graph_integer(rewriter->graph, BL_BOOL, 1);
}

bl_status bl_drop_repeated_requirements(bl_graph *graph, bl_error *error) {
    /* By the id of the condition. */
    const bl_node **first = (const bl_node **)bl_allocate((graph->nodes.count + 1) * sizeof *first);
    if (first == NULL)
        return bl_fail(error, BL_OUT_OF_MEMORY, "no memory to optimize the graph");
    for (size_t index = graph->nodes.count; index-- > 0;)
        if (graph->nodes.items[index]->op == BL_OP_REQUIRE)
            first[graph->nodes.items[index]->operands[0]->id] = graph->nodes.items[index];
    bl_status status = bl_rewrite_graph(graph, &(bl_rewrite){matches, build, (const void *)first}, error);
    bl_free((void *)first);
    return status;
}
