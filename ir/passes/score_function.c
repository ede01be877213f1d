#include "ir/passes/score_function.h"

#include "ir/graph/builder.h"

enum { MOST_VISITS = 256 };

typedef struct search {
    const bl_rewriter *rewriter;
    const bl_node *scores;
    int use_count, visits;
} search;

static bool keeps_positions(const search *state, const bl_node *node) {
    return (bl_op_table[node->op].flags & BL_ELEMENTWISE) ||
           bl_regroups_matrices(state->rewriter->graph->shapes, node);
}

static int place_of(const bl_score_function *function, const bl_node *node) {
    int place = function->count - 1;
    while (place >= 0 && function->nodes[place] != node)
        place--;
    return place;
}

/* Adds the node if it depends on the product, and counts the uses that the added nodes make of each other. */
static void collect(search *state, const bl_node *node, bl_score_function *function, int *uses) {
    if (node->id < function->nodes[0]->id || place_of(function, node) >= 0 || !keeps_positions(state, node) ||
        ++state->visits > MOST_VISITS)
        return;
    bool depends = false;
    for (int index = 0; index < node->operand_count; index++) {
        collect(state, node->operands[index], function, uses);
        depends |= place_of(function, node->operands[index]) >= 0;
    }
    if (!depends || function->count == BL_MOST_SCORE_NODES)
        return;
    for (int index = 0; index < node->operand_count; index++) {
        int place = place_of(function, node->operands[index]);
        if (place >= 0)
            uses[place]++;
    }
    function->nodes[function->count++] = node;
}

/* A node that the walk has missed shows as a use that is not counted. */
static bool is_function_of(search *state, const bl_node *product, bl_score_function *found) {
    int uses[BL_MOST_SCORE_NODES] = {0};
    *found = (bl_score_function){{product}, 1};
    collect(state, state->scores, found, uses);
    uses[found->count - 1] += state->use_count;
    bool is_private = found->nodes[found->count - 1] == state->scores;
    for (int place = 0; is_private && place < found->count; place++)
        is_private = uses[place] == state->rewriter->uses[found->nodes[place]->id];
    return is_private;
}

static bool find_product(search *state, const bl_node *node, bl_score_function *found) {
    if (node->op == BL_OP_MATMUL)
        return node->dtype == state->scores->dtype && is_function_of(state, node, found);
    if (!keeps_positions(state, node) || ++state->visits > MOST_VISITS)
        return false;
    for (int index = 0; index < node->operand_count; index++)
        if (find_product(state, node->operands[index], found))
            return true;
    return false;
}

bool bl_match_score_function(const bl_rewriter *rewriter, const bl_node *scores, int use_count,
                             bl_score_function *found) {
    return find_product(&(search){.rewriter = rewriter, .scores = scores, .use_count = use_count}, scores,
                        found);
}

bl_node *bl_build_score_function(const bl_rewriter *rewriter, const bl_score_function *function) {
    bl_node *built[BL_MOST_SCORE_NODES] = {NULL};
    for (int place = 0; place < function->count; place++) {
        bl_node header = *function->nodes[place], *operands[3];
        for (int index = 0; index < header.operand_count; index++) {
            const bl_node *old = function->nodes[place]->operands[index];
            operands[index] =
                place_of(function, old) >= 0 ? built[place_of(function, old)] : bl_rebuilt(rewriter, old);
        }
        if (place == 0)
            header.op = BL_OP_SCORES;
        if ((built[place] = bl_graph_emit(rewriter->graph, &header, operands)) == NULL)
            return NULL;
    }
    return built[function->count - 1];
}
