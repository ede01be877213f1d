/* Computes a large value again where the program did, if to share it would hold too much memory.
 *
 * The builders share equal nodes. In two passes over chunks, that would hold each chunk's result from the
 * first pass until the second, where the program holds one at a time. So this pass adds up the values that
 * wait for a use from one of their repetitions to the next. Past a budget, that use gets a copy of the node
 * instead. No node is computed more often than the program computed it. */
#include "ir/graph/builder.h"
#include "ir/passes/passes.h"

enum {
    LEAST_COPIED_BYTES = 16 << 10,
    BUDGET_BYTES = 16 << 20, /* One value may wait whatever its size. */
    LONGEST_CHAIN = 256,     /* Of copies that are made for one use. It bounds the recursion. */
    MOST_OPERANDS = 8,
};

/* Times are those of bl_node_history. A copy has the id of its original until the pass ends. */
typedef struct node_state {
    bl_node *current; /* The node or its latest copy. */
    int64_t copies_left, last_use;
    int64_t waits_in; /* The stretch whose budget has paid for it. */
} node_state;

typedef struct limiter {
    bl_graph *graph;
    node_state *states;
    BL_ARRAY(bl_node *) nodes;
    int64_t now;
    /* Waits that overlap, one with the next, form a stretch. Stretches are numbered from 1. */
    int64_t stretch, stretch_end;
    double waiting_bytes;
} limiter;

static const bl_node *under_views(const bl_node *node) {
    while (node->op == BL_OP_VIEW)
        node = node->operands[0];
    return node;
}

/* Each operator that reads a weight repeats its cast, where eager casts it once or not at all. */
static bool casts_whole_input(const bl_node *node) {
    if (node->op != BL_OP_CAST)
        return false;
    const bl_node *source = node;
    while (source->op == BL_OP_CAST || source->op == BL_OP_VIEW)
        source = source->operands[0];
    return source->operand_count == 0 &&
           bl_shape_hinted_count(&node->shape) >= bl_shape_hinted_count(&source->shape);
}

static bool can_be_copied(const bl_node *node) {
    return node->history.repeat_count > 0 && node->operand_count > 0 &&
           node->operand_count <= MOST_OPERANDS && node->op != BL_OP_VIEW && node->op != BL_OP_RESULT &&
           bl_node_chain_root(node)->op != BL_OP_INPUT && bl_node_hinted_bytes(node) >= LEAST_COPIED_BYTES &&
           !casts_whole_input(node);
}

/* Whether so long a wait is about that between two repetitions, and not one that the program has too. */
static bool spans_a_repetition(const bl_node_history *history, int64_t wait) {
    int64_t span = history->last_built - history->first_built;
    return wait > 0 && wait <= 2 * span && 2 * wait * history->repeat_count >= span;
}

static bool fits_in_budget(limiter *pass, node_state *state) {
    if (pass->stretch == 0 || state->last_use >= pass->stretch_end) {
        pass->stretch++;
        pass->waiting_bytes = 0;
    }
    if (state->waits_in != pass->stretch) {
        double bytes = bl_node_hinted_bytes(state->current);
        if (pass->waiting_bytes > 0 && pass->waiting_bytes + bytes > BUDGET_BYTES)
            return false;
        pass->waiting_bytes += bytes;
        state->waits_in = pass->stretch;
    }
    pass->stretch_end = pass->now;
    return true;
}

/* Returns the node that stands for this one from now on. NULL when memory ran out. */
static bl_node *use(limiter *pass, const bl_node *node, int depth) {
    node_state *state = &pass->states[node->id];
    node = state->current;
    bool is_view = node->op == BL_OP_VIEW;
    bool is_copied = state->copies_left > 0 && depth < LONGEST_CHAIN &&
                     spans_a_repetition(&node->history, pass->now - state->last_use) &&
                     !fits_in_budget(pass, state);
    state->last_use = pass->now;
    if (!is_copied && !is_view)
        return state->current;
    bl_node *operands[MOST_OPERANDS] = {0};
    for (int index = 0; index < node->operand_count; index++)
        if ((operands[index] = use(pass, node->operands[index], depth + 1)) == NULL)
            return NULL;
    if (is_view && operands[0] == node->operands[0])
        return state->current;
    size_t operand_bytes = (size_t)node->operand_count * sizeof(bl_node *);
    bl_node *copy = bl_arena_copy(&pass->graph->arena, node, sizeof *node + operand_bytes);
    if (copy == NULL || !BL_APPEND(pass->nodes, copy))
        return NULL;
    for (int index = 0; index < node->operand_count; index++)
        copy->operands[index] = operands[index];
    state->copies_left--;
    return state->current = copy;
}

static bool copy_where_needed(limiter *pass) {
    const bl_graph *graph = pass->graph;
    for (size_t index = 0; index < graph->nodes.count; index++) {
        bl_node *node = graph->nodes.items[index];
        pass->states[index] = (node_state){node, can_be_copied(node) ? node->history.repeat_count : 0,
                                           .last_use = node->history.first_built};
    }
    /* An output is held anyway. */
    for (size_t index = 0; index < graph->outputs.count; index++)
        pass->states[under_views(graph->outputs.items[index])->id].copies_left = 0;
    for (size_t index = 0; index < graph->nodes.count; index++) {
        bl_node *node = graph->nodes.items[index];
        pass->now = node->history.first_built;
        for (int operand = 0; operand < node->operand_count; operand++) {
            bl_node *current = use(pass, node->operands[operand], 0);
            if (current == NULL)
                return false;
            node->operands[operand] = current;
        }
        if (!BL_APPEND(pass->nodes, node))
            return false;
    }
    return true;
}

bl_status bl_limit_sharing(bl_graph *graph, bl_error *error) {
    limiter pass = {.graph = graph, .states = bl_allocate(graph->nodes.count * sizeof *pass.states)};
    bool is_done = pass.states != NULL && copy_where_needed(&pass);
    bl_free(pass.states);
    if (!is_done) {
        bl_free((void *)pass.nodes.items);
        return bl_fail(error, BL_OUT_OF_MEMORY, "no memory to optimize the graph");
    }
    bl_free((void *)graph->nodes.items);
    graph->nodes = (__typeof__(graph->nodes)){pass.nodes.items, pass.nodes.count, pass.nodes.capacity};
    for (size_t index = 0; index < graph->nodes.count; index++)
        graph->nodes.items[index]->id = (int32_t)index;
    return bl_remove_dead_nodes(graph, error);
}
