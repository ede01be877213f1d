/* Finds the largest constant expressions, and replaces each by a leaf. With m, v and w frozen,
 *
 *     (x - m) * view(w / sqrt(v + eps))    becomes    (x - m) * view(folded)
 *
 * Nothing is reassociated, so every value is the one that a kernel would have computed. */
#include "ir/passes/fold_constants.h"

#include "ir/graph/builder.h"
#include "ir/graph/control.h"
#include "ir/passes/passes.h"

/* An elementwise result that is both this large and this many times its sources, as a broadcast or a mask
 * from iotas can be, costs less to compute inside its consumer than to store and load. */
enum { LARGE_BYTES = 4 << 20, MOST_GROWTH = 4 };

typedef struct node_state {
    bool is_constant, is_folded;
    double source_bytes;       /* Of the largest buffer that fused loops would read to compute it. */
    const bl_node *copied_for; /* The root of the expression that `copy` belongs to. */
    bl_node *copy;
} node_state;

typedef struct folder {
    bl_graph *graph;
    node_state *states;
    /* Of the expression that is being cut out. */
    bl_graph *part;
    const bl_origin *origin; /* Of its first named input. Profiles give the folded value that name. */
    BL_ARRAY(const bl_node *) pending;
    BL_ARRAY(int32_t) inputs;
    BL_ARRAY(uint64_t) fingerprint;
} folder;

static bool has_constant_sizes(const bl_node *node) {
    bool has_access = bl_op_has_access(node->op);
    bool is_constant = !has_access || bl_size_is_constant(node->access.offset);
    for (int axis = 0; has_access && axis < bl_node_access_shape(node)->rank; axis++)
        is_constant &= bl_size_is_constant(node->access.strides[axis]);
    for (int axis = 0; axis < node->shape.rank; axis++)
        is_constant &= bl_size_is_constant(node->shape.sizes[axis]);
    return is_constant;
}

/* These are the ops whose attributes `note_attributes` knows. */
static bool is_foldable(const bl_node *node) {
    switch (node->op) {
    case BL_OP_INPUT:
        return node->is_frozen;
    case BL_OP_CONSTANT:
    case BL_OP_DATA:
    case BL_OP_UNDEFINED:
    case BL_OP_IOTA:
    case BL_OP_REDUCE:
    case BL_OP_SCAN:
    case BL_OP_SORT:
    case BL_OP_FOURIER:
    case BL_OP_MATMUL:
    case BL_OP_RAGGED_MATMUL:
    case BL_OP_DEQUANTIZING_MATMUL:
    case BL_OP_CONVOLUTION:
    case BL_OP_ATTENTION:
    case BL_OP_ROUND_GROUPS:
    case BL_OP_QUANTIZED_MATMUL:
    case BL_OP_REQUIRE:
        return true;
    default:
        return bl_op_has_access(node->op) || (bl_op_table[node->op].flags & BL_ELEMENTWISE);
    }
}

static void classify(const folder *pass, const bl_node *node) {
    node_state *state = &pass->states[node->id];
    state->is_constant = is_foldable(node) && has_constant_sizes(node);
    for (int index = 0; index < node->operand_count; index++) {
        const node_state *operand = &pass->states[node->operands[index]->id];
        state->is_constant &= operand->is_constant;
        if (operand->source_bytes > state->source_bytes)
            state->source_bytes = operand->source_bytes;
    }
    double bytes = bl_node_hinted_bytes(node);
    if (bl_op_table[node->op].flags & BL_ELEMENTWISE)
        state->is_constant &= bytes <= LARGE_BYTES || bytes <= MOST_GROWTH * state->source_bytes;
    else if (node->op != BL_OP_VIEW && node->op != BL_OP_CONSTANT && node->op != BL_OP_IOTA)
        state->source_bytes = bytes;
}

static const bl_node *under_view(const bl_node *node) {
    return node->op == BL_OP_VIEW ? node->operands[0] : node;
}

/* Loops widen halves and int8 as they load them, and so does a GEMM its second operand. */
static bool widens_for_free(const bl_node *user, int position) {
    if (user->op == BL_OP_MATMUL || user->op == BL_OP_RAGGED_MATMUL || user->op == BL_OP_CONVOLUTION)
        return position == 1;
    return user->op != BL_OP_HOST && !bl_op_is_control(user->op) && user->op != BL_OP_ATTENTION;
}

static bool is_cast_iota(const bl_node *node) {
    return node->op == BL_OP_CAST && under_view(node->operands[0])->op == BL_OP_IOTA;
}

/* A view, a free widening or argmax's indices stay in the graph, since to fold them would only take more
 * memory. */
static void mark_for_folding(const folder *pass, const bl_node *node, bool may_widen) {
    if (!pass->states[node->id].is_constant)
        return;
    node = under_view(node);
    if (may_widen && bl_node_is_widening(node))
        node = under_view(node->operands[0]);
    pass->states[node->id].is_folded = node->operand_count > 0 && !(may_widen && is_cast_iota(node));
}

/* Marks the constants that the rest of the graph reads. */
static void mark_frontier(const folder *pass) {
    const bl_graph *graph = pass->graph;
    for (size_t index = 0; index < graph->outputs.count; index++)
        mark_for_folding(pass, graph->outputs.items[index], true);
    for (size_t index = graph->nodes.count; index-- > 0;) {
        const bl_node *node = graph->nodes.items[index];
        node_state *state = &pass->states[index];
        state->is_folded |= state->is_constant && node->op == BL_OP_REQUIRE;
        for (int position = 0; !state->is_constant && position < node->operand_count; position++) {
            const bl_node *operand = node->operands[position];
            /* A chain of updates works in place. Folding its start would make each run copy the whole. */
            if (position == 0 && bl_op_writes(node->op) && bl_op_writes(operand->op))
                pass->states[operand->id].is_constant = false;
            mark_for_folding(pass, operand, widens_for_free(node, position));
        }
    }
}

static bool note(folder *pass, uint64_t word) {
    return BL_APPEND(pass->fingerprint, word);
}

static bool note_bytes(folder *pass, const void *memory, size_t bytes) {
    bool is_noted = true;
    for (size_t offset = 0; is_noted && offset < bytes; offset += sizeof(uint64_t)) {
        uint64_t word = 0;
        memcpy(&word, (const char *)memory + offset,
               bytes - offset < sizeof word ? bytes - offset : sizeof word);
        is_noted = note(pass, word);
    }
    return is_noted;
}

/* Moves a size to the expression's own shape environment. */
static bool move_size(folder *pass, const bl_size **size) {
    int64_t value = (*size)->value;
    *size = bl_size_constant(pass->part->shapes, value);
    return *size != NULL && note(pass, (uint64_t)value);
}

static bool note_attributes(folder *pass, const bl_node *node, bl_node *header) {
    if (bl_op_has_access(node->op)) {
        bool is_moved = move_size(pass, &header->access.offset);
        for (int axis = 0; is_moved && axis < bl_node_access_shape(node)->rank; axis++)
            is_moved = move_size(pass, &header->access.strides[axis]);
        return is_moved;
    }
    switch (node->op) {
    case BL_OP_INPUT:
        header->index = pass->part->input_count++;
        header->is_frozen = false;
        return BL_APPEND(pass->inputs, node->index);
    case BL_OP_CONSTANT:
        return note(pass, (uint64_t)node->constant.integer);
    case BL_OP_REDUCE:
    case BL_OP_SCAN:
        return note(pass, node->axes);
    case BL_OP_SORT:
        return note(pass, node->sort_method);
    case BL_OP_FOURIER:
        return note(pass, node->is_inverse);
    case BL_OP_CONVOLUTION:
        return note_bytes(pass, &node->window, sizeof node->window);
    case BL_OP_ATTENTION:
        return note(pass, node->attention_flags);
    case BL_OP_DEQUANTIZING_MATMUL:
        return note(pass, node->rounding);
    case BL_OP_ROUND_GROUPS:
        return note(pass, node->is_rotated);
    case BL_OP_QUANTIZED_MATMUL:
        return note(pass, (uint64_t)node->quantized.k) && note(pass, (uint64_t)node->quantized.bits);
    default:
        return true;
    }
}

/* Its operands have been copied. */
static bl_node *copy_node(folder *pass, const bl_node *node) {
    enum { MOST_OPERANDS = 8 };
    bl_node header = *node, *operands[MOST_OPERANDS];
    if (pass->origin == NULL && bl_node_is_known(node))
        pass->origin = node->origin;
    const int kind[] = {node->op, node->dtype, node->combiner, node->shape.rank, node->operand_count};
    bool is_noted = node->operand_count <= MOST_OPERANDS && note_bytes(pass, kind, sizeof kind);
    for (int index = 0; is_noted && index < node->operand_count; index++) {
        operands[index] = pass->states[node->operands[index]->id].copy;
        is_noted = note(pass, (uint64_t)operands[index]->id);
    }
    for (int axis = 0; is_noted && axis < node->shape.rank; axis++)
        is_noted = move_size(pass, &header.shape.sizes[axis]);
    return is_noted && note_attributes(pass, node, &header) ? bl_graph_emit(pass->part, &header, operands)
                                                            : NULL;
}

/* Copies in postorder, which does not depend on the rest of the graph, so that traces agree on fingerprints.
 */
static bool copy_expression(folder *pass, const bl_node *root) {
    pass->pending.count = pass->inputs.count = pass->fingerprint.count = 0;
    pass->origin = NULL;
    bool is_copied = BL_APPEND(pass->pending, root);
    while (is_copied && pass->pending.count > 0) {
        const bl_node *node = pass->pending.items[pass->pending.count - 1];
        int next = 0;
        while (next < node->operand_count && pass->states[node->operands[next]->id].copied_for == root)
            next++;
        if (next < node->operand_count) {
            is_copied = BL_APPEND(pass->pending, node->operands[next]);
            continue;
        }
        pass->pending.count--;
        pass->states[node->id].copied_for = root;
        pass->states[node->id].copy = copy_node(pass, node);
        is_copied = pass->states[node->id].copy != NULL;
    }
    /* An expression with no inputs is evaluated at once, and its data, which may be whole weights, is not
     * compared. */
    for (size_t index = 0; is_copied && pass->inputs.count > 0 && index < pass->part->nodes.count; index++) {
        const bl_node *node = pass->part->nodes.items[index];
        is_copied =
            node->op != BL_OP_DATA || note_bytes(pass, node->data, (size_t)bl_node_hinted_bytes(node));
    }
    return is_copied && (root->op == BL_OP_REQUIRE ||
                         bl_graph_add_output(pass->part, pass->states[root->id].copy) == BL_OK);
}

static void replace_by_leaf(const folder *pass, bl_node *node, bl_folded_value value) {
    bl_node leaf = {.op = BL_OP_DATA,
                    .dtype = node->dtype,
                    .id = node->id,
                    .shape = node->shape,
                    .origin = pass->origin,
                    .data = value.data};
    if (node->op == BL_OP_REQUIRE) {
        leaf.op = BL_OP_CONSTANT;
        leaf.constant.integer = 1;
    } else if (value.data == NULL) {
        leaf.op = BL_OP_INPUT;
        leaf.index = value.input;
        leaf.is_frozen = true;
        pass->graph->input_count = value.input + 1;
    }
    *node = leaf;
}

static bl_status fold_node(folder *pass, bl_node *node, bl_constant_evaluator evaluate, void *context,
                           bl_error *error) {
    bl_shapes *shapes = bl_shapes_create(false);
    pass->part = shapes != NULL ? bl_graph_create(shapes) : NULL;
    bl_status status;
    bl_folded_value value = {0};
    if (pass->part != NULL && copy_expression(pass, node)) {
        bl_constant_expression expression = {
            pass->part, pass->inputs.items,
            node->op == BL_OP_REQUIRE ? 0 : (size_t)bl_node_hinted_bytes(node), pass->fingerprint.items,
            pass->fingerprint.count * sizeof(uint64_t)};
        status = evaluate(context, &expression, &value, error);
    } else {
        status = bl_fail(error, BL_OUT_OF_MEMORY, "no memory to fold constants");
    }
    if (status == BL_OK)
        replace_by_leaf(pass, node, value);
    bl_graph_destroy(pass->part);
    bl_shapes_release(shapes);
    return status;
}

bl_status bl_fold_constants(bl_graph *graph, bl_constant_evaluator evaluate, void *context, bl_error *error) {
    BL_TRY(bl_remove_dead_nodes(graph, error));
    folder pass = {.graph = graph, .states = bl_allocate(graph->nodes.count * sizeof *pass.states)};
    if (pass.states == NULL)
        return bl_fail(error, BL_OUT_OF_MEMORY, "no memory to fold constants");
    for (size_t index = 0; index < graph->nodes.count; index++)
        classify(&pass, graph->nodes.items[index]);
    mark_frontier(&pass);
    bl_status status = BL_OK;
    bl_error failure = {0};
    for (size_t index = 0; status == BL_OK && index < graph->nodes.count; index++) {
        if (pass.states[index].is_folded)
            status = fold_node(&pass, graph->nodes.items[index], evaluate, context, &failure);
    }
    bl_free(pass.states);
    bl_free((void *)pass.pending.items);
    bl_free(pass.inputs.items);
    bl_free(pass.fingerprint.items);
    if (status != BL_OK && status != BL_BAD_DATA)
        return bl_fail(error, status, "%s", failure.message);
    return bl_remove_dead_nodes(graph, error);
}
