/* The messages of checks on data. In Python a failed check ends in eager's own exception. An object has only
 * this text, so it says which inputs the data came from, and any fixed limit:
 *
 *     an index is out of range: it comes from tokens, and must be below 30522 */
#include "codegen/export/exporter.h"
#include "ir/graph/control.h"

enum { MOST_NAMED = 3 };

/* The first few of the caller's inputs that a node depends on. */
typedef struct ancestry {
    int count, ports[MOST_NAMED];
} ancestry;

static void add_port(ancestry *list, int port) {
    for (int index = 0; index < list->count; index++)
        if (list->ports[index] == port)
            return;
    if (port >= 0 && list->count < MOST_NAMED)
        list->ports[list->count++] = port;
}

/* Of `0 <= index & index < limit`, as lowering writes the check of an index. Otherwise NULL. */
static const bl_node *find_limit(const bl_node *condition) {
    for (int side = 0; condition->op == BL_OP_AND && side < 2; side++) {
        const bl_node *below = condition->operands[side], *above = condition->operands[1 - side];
        if (below->op != BL_OP_LESS || above->op != BL_OP_LESS_EQUAL ||
            below->operands[0] != above->operands[1])
            continue;
        const bl_node *limit =
            below->operands[1]->op == BL_OP_VIEW ? below->operands[1]->operands[0] : below->operands[1];
        return limit->op == BL_OP_CONSTANT && limit->dtype == BL_INT64 ? limit : NULL;
    }
    return NULL;
}

static bool reword(const bl_exporter *exporter, bl_graph *graph, bl_node *node, const ancestry *list) {
    char text[sizeof((bl_context *)NULL)->message];
    size_t length = (size_t)snprintf(text, sizeof text, "%s", node->message);
    for (int index = 0; index < list->count && length < sizeof text; index++)
        length += (size_t)snprintf(text + length, sizeof text - length, "%s%s",
                                   index == 0 ? ": it comes from " : " or ",
                                   exporter->ports.items[list->ports[index]].name);
    const bl_node *limit = find_limit(node->operands[0]);
    if (limit != NULL && length < sizeof text)
        (void)snprintf(text + length, sizeof text - length, ", and must be below %lld",
                       (long long)limit->constant.integer);
    return (node->message = bl_arena_copy(&graph->arena, text, strlen(text) + 1)) != NULL;
}

/* `outer` has the ancestry of the operands of `control`, if the graph is one of its bodies. */
static bool word_graph(const bl_exporter *exporter, const bl_kept_trace *trace, bl_graph *graph,
                       const bl_node *control, const ancestry *outer) {
    ancestry *lists = bl_allocate((graph->nodes.count + 1) * sizeof *lists);
    bool has_memory = lists != NULL;
    for (size_t id = 0; has_memory && id < graph->nodes.count; id++) {
        bl_node *node = graph->nodes.items[id];
        if (node->op == BL_OP_INPUT && control != NULL)
            lists[id] = outer[control->operands[node->index]->id];
        else if (node->op == BL_OP_INPUT)
            add_port(&lists[id], bl_port_of_input(exporter, trace, node->index));
        for (int position = 0; position < node->operand_count; position++) {
            const ancestry *operand = &lists[node->operands[position]->id];
            for (int index = 0; index < operand->count; index++)
                add_port(&lists[id], operand->ports[index]);
        }
        if (node->op == BL_OP_REQUIRE)
            has_memory = reword(exporter, graph, node, &lists[id]);
        for (int body = 0; has_memory && body < bl_body_count(node); body++)
            has_memory = word_graph(exporter, trace, node->control->bodies[body], node, lists);
    }
    bl_free(lists);
    return has_memory;
}

bl_status bl_export_word_requirements(const bl_exporter *exporter, const bl_kept_trace *trace,
                                      bl_error *error) {
    return word_graph(exporter, trace, trace->graph, NULL, NULL) ? BL_OK : bl_export_no_memory(error);
}
