#include "ir/graph/control.h"

#include "ir/graph/builder.h"
#include "ir/graph/views.h"

struct bl_arm {
    bl_graph *body;
    bl_node **operands; /* One for each input of the body. */
};

typedef struct node_state {
    bool is_inside, is_live;
    bl_node *copy;
} node_state;

typedef struct cutter {
    bl_graph *graph, *body;
    size_t first_node;
    node_state *states;
    BL_ARRAY(bl_node *) operands;
} cutter;

static bl_node *no_memory(bl_graph *graph) {
    return bl_graph_fail(graph, BL_OUT_OF_MEMORY, "no memory for the body of a loop or a branch");
}

bl_node *bl_graph_parameter(bl_graph *graph, bl_dtype dtype, const bl_shape *shape) {
    return bl_graph_emit(graph, &(bl_node){.op = BL_OP_PARAMETER, .dtype = dtype, .shape = *shape}, NULL);
}

static bool has_effect(const bl_node *node) {
    return (bl_op_table[node->op].flags & BL_HAS_EFFECT) != 0;
}

/* A branch keeps all its work, since it may not be taken. A loop keeps what changes from trip to trip. */
static void classify(const cutter *cut, bool keeps_all, bl_node *const *outputs, int output_count) {
    const bl_graph *graph = cut->graph;
    for (size_t index = cut->first_node; index < graph->nodes.count; index++) {
        const bl_node *node = graph->nodes.items[index];
        bool is_inside =
            has_effect(node) || node->op == BL_OP_PARAMETER || (keeps_all && node->operand_count > 0);
        for (int operand = 0; operand < node->operand_count; operand++)
            is_inside |= cut->states[node->operands[operand]->id].is_inside;
        cut->states[index].is_inside = is_inside;
    }
    for (int index = 0; index < output_count; index++)
        cut->states[outputs[index]->id].is_live = true;
    for (size_t index = graph->nodes.count; index-- > cut->first_node;) {
        const bl_node *node = graph->nodes.items[index];
        cut->states[index].is_live |= has_effect(node);
        for (int operand = 0; cut->states[index].is_live && operand < node->operand_count; operand++)
            cut->states[node->operands[operand]->id].is_live = true;
    }
}

/* Makes `node` an input of the body, which is given `operand`. */
static bl_node *add_input(cutter *cut, const bl_node *node, bl_node *operand) {
    cut->body->origin = node->origin;
    return cut->states[node->id].copy = BL_APPEND(cut->operands, operand)
                                            ? bl_graph_input(cut->body, node->dtype, &node->shape)
                                            : no_memory(cut->body);
}

/* Kernels compute these as they read, so to store one outside the body would only take memory. */
static bool is_free(const bl_node *node) {
    return node->op == BL_OP_VIEW || node->op == BL_OP_CONSTANT || node->op == BL_OP_UNDEFINED ||
           node->op == BL_OP_SIZE || node->op == BL_OP_IOTA || bl_node_is_widening(node);
}

static bl_node *copy_of(cutter *cut, bl_node *node) {
    node_state *state = &cut->states[node->id];
    if (state->copy != NULL)
        return state->copy;
    if (!state->is_inside && !is_free(node))
        return add_input(cut, node, node);
    if (node->op == BL_OP_HOST || node->op == BL_OP_PARAMETER)
        return bl_graph_fail(cut->body, BL_UNSUPPORTED,
                             "a body calls the host, or reads another's parameter");
    bl_node **operands = (bl_node **)bl_arena_allocate(&cut->body->arena,
                                                       ((size_t)node->operand_count + 1) * sizeof *operands);
    if (operands == NULL)
        return no_memory(cut->body);
    for (int index = 0; index < node->operand_count; index++)
        operands[index] = copy_of(cut, node->operands[index]);
    cut->body->origin = node->origin;
    return state->copy = bl_graph_emit(cut->body, node, operands);
}

static bool copy_body(cutter *cut, const bl_loop_parts *parts) {
    const bl_graph *graph = cut->graph;
    for (int index = 0; index < parts->carried_count + parts->sliced_count; index++)
        add_input(cut, parts->parameters[index], parts->operands[index]);
    for (size_t index = cut->first_node; index < graph->nodes.count; index++)
        if (cut->states[index].is_inside && cut->states[index].is_live)
            copy_of(cut, graph->nodes.items[index]);
    for (int index = 0; index < parts->carried_count + parts->stacked_count; index++)
        bl_graph_add_output(cut->body, copy_of(cut, parts->outputs[index]));
    return cut->body->error.status == BL_OK;
}

/* The originals stay behind as dead nodes, which an effect never is. */
static void erase_effects(const cutter *cut) {
    for (size_t index = cut->first_node; index < cut->graph->nodes.count; index++) {
        bl_node *node = cut->graph->nodes.items[index];
        if (has_effect(node) || (node->op == BL_OP_RESULT && cut->states[index].is_inside)) {
            node->op = BL_OP_UNDEFINED;
            node->operand_count = 0;
        }
    }
}

static bool are_built(bl_node *const *nodes, int count) {
    for (int index = 0; index < count; index++)
        if (nodes[index] == NULL)
            return false;
    return true;
}

static bl_arm *cut_body(bl_graph *graph, const bl_loop_parts *parts, bool keeps_all) {
    int parameter_count = parts->carried_count + parts->sliced_count;
    int output_count = parts->carried_count + parts->stacked_count;
    if (!are_built(parts->parameters, parameter_count) || !are_built(parts->operands, parameter_count) ||
        !are_built(parts->outputs, output_count))
        return NULL;
    cutter cut = {.graph = graph,
                  .body = bl_graph_create_body(graph),
                  .first_node = parts->first_node,
                  .states = bl_allocate(graph->nodes.count * sizeof *cut.states)};
    bl_arm *arm = bl_arena_allocate(&graph->arena, sizeof *arm);
    if (arm != NULL && cut.body != NULL && cut.states != NULL) {
        classify(&cut, keeps_all, parts->outputs, output_count);
        if (copy_body(&cut, parts) && BL_APPEND(cut.operands, NULL))
            *arm = (bl_arm){cut.body, (bl_node **)bl_arena_copy(&graph->arena, (void *)cut.operands.items,
                                                                cut.operands.count * sizeof(bl_node *))};
        else if (cut.body->error.status != BL_OK)
            bl_graph_fail(graph, cut.body->error.status, "%s", cut.body->error.message);
    }
    bool is_cut = arm != NULL && arm->operands != NULL;
    if (is_cut)
        erase_effects(&cut);
    else
        no_memory(graph);
    bl_free(cut.states);
    bl_free((void *)cut.operands.items);
    return is_cut ? arm : NULL;
}

static bool have_one_type(bl_shapes *shapes, const bl_node *left, const bl_node *right) {
    return left->dtype == right->dtype && bl_shape_same(shapes, &left->shape, &right->shape);
}

static bool is_one_bool(bl_shapes *shapes, const bl_node *node) {
    return node->dtype == BL_BOOL && bl_size_is(bl_shape_element_count(shapes, &node->shape), 1);
}

/* Whether the body's input is the operand, or a slice of it. */
static bool takes_operand(bl_shapes *shapes, const bl_node *node, const bl_node *input) {
    const bl_control *control = node->control;
    if (input->index >= node->operand_count)
        return false;
    bl_node expected = *input;
    if (input->index >= control->carried_count &&
        input->index < control->carried_count + control->sliced_count) {
        if (input->shape.rank == BL_MAX_RANK)
            return false;
        expected.shape = (bl_shape){input->shape.rank + 1, {control->trip_count}};
        for (int axis = 0; axis < input->shape.rank; axis++)
            expected.shape.sizes[axis + 1] = input->shape.sizes[axis];
    }
    return have_one_type(shapes, &expected, node->operands[input->index]);
}

static const char *check_loop(bl_shapes *shapes, const bl_node *node) {
    const bl_control *control = node->control;
    for (int index = 0; index < control->carried_count; index++)
        if (!have_one_type(shapes, node->operands[index], control->bodies[0]->outputs.items[index]))
            return "a carried value changes its dtype or shape";
    if (control->trip_count != NULL)
        return control->trip_count->hint >= 0 ? NULL : "its count of trips is negative";
    if (control->sliced_count > 0 || bl_result_count(node) > control->carried_count)
        return "it slices or stacks, with no count of trips";
    return control->carried_count > 0 && is_one_bool(shapes, node->operands[0])
               ? NULL
               : "its condition is not one bool";
}

static const char *check_branch(bl_shapes *shapes, const bl_node *node) {
    bl_graph *const *bodies = node->control->bodies;
    bool agrees = bodies[0]->outputs.count == bodies[1]->outputs.count;
    for (size_t index = 0; agrees && index < bodies[0]->outputs.count; index++)
        agrees = have_one_type(shapes, bodies[0]->outputs.items[index], bodies[1]->outputs.items[index]);
    if (!agrees)
        return "its ways differ in the count, dtypes or shapes of their results";
    return is_one_bool(shapes, node->operands[0]) ? NULL : "its predicate is not one bool";
}

const char *bl_check_control(bl_shapes *shapes, const bl_node *node) {
    const char *broken = node->op == BL_OP_LOOP ? check_loop(shapes, node) : check_branch(shapes, node);
    for (int way = 0; broken == NULL && way < bl_body_count(node); way++) {
        const bl_graph *body = node->control->bodies[way];
        for (size_t index = 0; index < body->nodes.count; index++)
            if (body->nodes.items[index]->op == BL_OP_INPUT &&
                !takes_operand(shapes, node, body->nodes.items[index]))
                return "an operand does not fit its body";
    }
    return broken;
}

static bl_node *emit_control(bl_graph *graph, bl_op op, const bl_control *control, bl_node *const *operands,
                             int operand_count) {
    bl_node header = {.op = op, .dtype = BL_BOOL, .operand_count = operand_count};
    header.control = bl_arena_copy(&graph->arena, control, sizeof *control);
    bl_node *node = header.control != NULL ? bl_graph_emit(graph, &header, operands) : no_memory(graph);
    const char *broken = node != NULL ? bl_check_control(graph->shapes, node) : NULL;
    return broken == NULL
               ? node
               : bl_graph_fail(graph, BL_INVALID_GRAPH, "a %s is invalid: %s", bl_op_table[op].text, broken);
}

bl_node *bl_graph_loop(bl_graph *graph, const bl_loop_parts *parts) {
    const bl_arm *arm = cut_body(graph, parts, false);
    if (arm == NULL)
        return NULL;
    bl_control control = {
        {arm->body}, parts->trip_count, parts->carried_count, parts->sliced_count, parts->is_reversed};
    return emit_control(graph, BL_OP_LOOP, &control, arm->operands, arm->body->input_count);
}

bl_arm *bl_graph_arm(bl_graph *graph, size_t first_node, bl_node *const *outputs, int output_count) {
    return cut_body(
        graph, &(bl_loop_parts){.first_node = first_node, .stacked_count = output_count, .outputs = outputs},
        true);
}

/* Puts the arm's operands after the `count` that there are, and returns how many there are then. */
static int append_operands(const bl_arm *arm, bl_node **operands, int count) {
    bl_graph *body = arm->body;
    for (size_t index = 0; index < body->nodes.count; index++) {
        bl_node *node = body->nodes.items[index];
        if (node->op != BL_OP_INPUT)
            continue;
        operands[count + node->index] = arm->operands[node->index];
        node->index += count;
    }
    return body->input_count += count;
}

bl_node *bl_graph_branch(bl_graph *graph, bl_node *predicate, const bl_arm *if_true, const bl_arm *if_false) {
    if (predicate == NULL || if_true == NULL || if_false == NULL)
        return NULL;
    size_t room = 1 + (size_t)if_true->body->input_count + (size_t)if_false->body->input_count;
    bl_node **operands = (bl_node **)bl_arena_allocate(&graph->arena, room * sizeof *operands);
    if (operands == NULL)
        return no_memory(graph);
    operands[0] = predicate;
    int count = append_operands(if_false, operands, append_operands(if_true, operands, 1));
    return emit_control(graph, BL_OP_BRANCH, &(bl_control){.bodies = {if_true->body, if_false->body}},
                        operands, count);
}

bl_node *bl_graph_result(bl_graph *graph, bl_node *control, int index) {
    if (control == NULL)
        return NULL;
    if (!bl_op_is_control(control->op) || index < 0 || index >= bl_result_count(control))
        return bl_graph_fail(graph, BL_INVALID_GRAPH, "%s has no result %d", bl_op_table[control->op].text,
                             index);
    const bl_node *output = control->control->bodies[0]->outputs.items[index];
    bl_node header = {.op = BL_OP_RESULT, .dtype = output->dtype, .index = index, .operand_count = 1};
    if (control->op == BL_OP_LOOP && index >= control->control->carried_count) {
        if (output->shape.rank == BL_MAX_RANK)
            return bl_graph_fail(graph, BL_UNSUPPORTED, "a stacked result has too many axes");
        header.shape.sizes[header.shape.rank++] = control->control->trip_count;
    }
    for (int axis = 0; axis < output->shape.rank; axis++)
        header.shape.sizes[header.shape.rank++] = output->shape.sizes[axis];
    return bl_graph_emit(graph, &header, &control);
}
